"""A report's page, and the blocks that go on it."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from gazed import __version__
from gazed.analysis.reports.markup import Content, Markup, join_markup, render_element
from gazed.fileio.atomic_write import write_atomically

STYLE = Path(__file__).with_name("report.css")
HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    f'<meta name="generator" content="gazed {__version__}">'
)


def render_page(title: str, subtitle: str, *content: Content) -> Markup:
    head = render_element(
        "head",
        HEAD,
        render_element("title", f"{title} · {subtitle}"),
        render_element("style", Markup(STYLE.read_text())),
    )
    body = render_element(
        "body",
        render_element("h1", title),
        render_note(subtitle),
        content,
        render_element("footer", f"Made by gazed {__version__}"),
    )
    return join_markup(Markup("<!doctype html>"), render_element("html", head, body, lang="en"))


def write_page(path: Path, whole: Markup) -> None:
    with write_atomically(path) as draft:
        draft.write_text(whole, "utf-8", "replace")  # a file's name need not be text


def render_section(title: str, *content: Content) -> Markup:
    return render_element("section", render_element("h2", title), content)


def render_note(*content: Content) -> Markup:
    return render_element("p", content, class_="note")


def render_warning(*content: Content) -> Markup:
    return render_element("p", content, class_="warning")


def render_key_metrics(figures: Iterable[tuple[str, str]]) -> Markup:
    """Large figures in a row: each one's value, then its name."""
    return render_element(
        "div",
        (render_element("div", render_element("strong", value), name) for value, name in figures),
        class_="headlines",
    )


def render_columns(*blocks: Content) -> Markup:
    return render_element("div", blocks, class_="columns")


def render_figure(title: str, *content: Content) -> Markup:
    return render_element("figure", render_element("figcaption", title), content)


def render_table(columns: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    """The first column is set to the left, and the others, as numbers, to the right."""
    head = render_element("thead", render_element("tr", (render_element("th", column) for column in columns)))
    body = render_element("tbody", (render_element("tr", (render_element("td", cell) for cell in row)) for row in rows))
    return render_element("div", render_element("table", head, body), class_="table")


def format_number(value: float | None, unit: str = "", decimals: int = 2) -> str:
    """A dash stands for None and NaN."""
    if value is None or not math.isfinite(value):
        return "—"
    return f"{round(value, decimals) + 0.0:.{decimals}f}{unit}"  # adding 0 takes the sign off -0


def format_percent(share: float | None, decimals: int = 0) -> str:
    return format_number(None if share is None else 100 * share, "%", decimals)
