"""Progress bars for long-running commands."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def show_progress(items: Iterable[T], description: str, item_count: int | None = None) -> Iterable[T]:
    """Return `items`, showing a progress bar during the iteration if standard error is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console  # imported lazily, so that a non-interactive call starts faster
    from rich.progress import track

    return track(items, description, item_count, console=Console(stderr=True), transient=True)
