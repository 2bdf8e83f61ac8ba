"""Format human-editable TOML: one line for each vector, and optional comments, which TOML libraries lack."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any


def format_toml(root_table: Mapping[str, Any], header: str, comments: Mapping[str, str] | None = None) -> str:
    """Return `root_table` as TOML below the comment `header`.

    `comments` is indexed by dotted key, such as `leds.0.position_mm`.
    """
    header_lines = [f"# {line}" for line in header.splitlines()]
    return "\n".join([*header_lines, *_format_table(root_table, "", "", comments or {})]) + "\n"


def _format_table(
    table: Mapping[str, Any], name_prefix: str, comment_prefix: str, comments: Mapping[str, str]
) -> Iterator[str]:
    """Yield the key-value pairs of `table`, then its subtables. None values and empty tables are omitted."""
    table_lines = []
    for key, value in table.items():
        name = key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)
        child_prefix = f"{name_prefix}{name}."
        if isinstance(value, Mapping):
            if lines := list(_format_table(value, child_prefix, f"{comment_prefix}{key}.", comments)):
                table_lines += ["", f"[{name_prefix}{name}]", *lines] if lines[0] else lines
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            for index, item in enumerate(value):
                table_lines += ["", f"[[{name_prefix}{name}]]"]
                table_lines += _format_table(item, child_prefix, f"{comment_prefix}{key}.{index}.", comments)
        elif value is not None and value != ():
            comment = comments.get(comment_prefix + key)
            yield f"{name} = {json.dumps(value, ensure_ascii=False)}" + (f"  # {comment}" if comment else "")
    yield from table_lines
