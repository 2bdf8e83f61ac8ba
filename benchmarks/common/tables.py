"""Prints results as Markdown tables, one row at a time, so that a long run shows partial results."""

from collections.abc import Sequence


def print_table_header(*columns: str) -> None:
    print_table_row(*columns)
    print("|---" * len(columns) + "|")


def print_table_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def format_percentage(flags: Sequence[bool]) -> str:
    """Return the percentage of true `flags`, or a dash if `flags` is empty."""
    return f"{100 * sum(flags) / len(flags):.1f}" if flags else "-"
