"""Build HTML and SVG strings. Every string that is not already `Markup` is escaped."""

import html
from collections.abc import Iterable
from typing import TypeAlias

Content: TypeAlias = "str | Iterable[Content] | None"


class Markup(str):
    """A string that is inserted into a page without escaping."""


def join_markup(*child_nodes: Content) -> Markup:
    return Markup("".join(map(_escape_content, child_nodes)))


def render_element(name: str, /, *child_nodes: Content, **attributes: str | float | None) -> Markup:
    """Return the element `name`. Content and attributes that are None are omitted.

    In attribute names, outer underscores are removed (`class_`) and inner ones become hyphens (`text_anchor`).
    """
    attribute_text = "".join(
        f' {key.strip("_").replace("_", "-")}="{html.escape(value) if isinstance(value, str) else round(value, 1)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{attribute_text}>{join_markup(*child_nodes)}</{name}>")


def _escape_content(node: Content) -> str:
    if isinstance(node, str):
        return node if isinstance(node, Markup) else html.escape(node)
    return "" if node is None else join_markup(*node)
