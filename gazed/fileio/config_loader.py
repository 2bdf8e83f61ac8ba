"""Load TOML and JSON into validated structs. Each error is one line with the file, the key and the cause."""

import codecs
import difflib
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec
import msgspec.inspect

from gazed.errors import GazedError

MAX_FILE_BYTES = 1 << 20
MAX_NESTING_DEPTH = 16
MAX_QUOTED_LENGTH = 60

_NESTING_MESSAGE = f"nesting depth exceeds the limit of {MAX_NESTING_DEPTH} levels"
# Rejected before parsing: the TOML parser's time and memory are quadratic in the length of a dotted key.
_DEEP_DOTTED_KEY = re.compile(
    r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*)""" + f"{{{MAX_NESTING_DEPTH}}}"
)

T = TypeVar("T")


class StrictStruct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of user-written settings. `__post_init__` may raise ValueError with the key and the cause."""


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open UTF-8 text, or UTF-16 text with a byte order mark, with universal newlines."""
    try:
        with path.open("rb") as file:
            is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            yield io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", errors)
    except OSError as error:
        raise GazedError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise GazedError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_text(path: Path) -> str:
    """Return the content of a user-editable text file of at most `MAX_FILE_BYTES`."""
    with open_text(path) as file:
        file_text = file.read(MAX_FILE_BYTES + 1)
    if len(file_text) > MAX_FILE_BYTES:
        raise GazedError(f"{path}: file size exceeds the limit of {MAX_FILE_BYTES} bytes")
    return file_text


def quote_text(text: str) -> str:
    """Quote `text` for an error message, truncated to `MAX_QUOTED_LENGTH` characters.

    Non-printable characters are escaped.
    """
    return repr(text[:MAX_QUOTED_LENGTH])


def read_toml(path: Path) -> dict[str, Any]:
    toml_text = read_text(path)
    if _DEEP_DOTTED_KEY.search(toml_text):
        raise GazedError(f"{path}: {_NESTING_MESSAGE}")
    try:
        return msgspec.toml.decode(toml_text)
    except RecursionError as error:
        raise GazedError(f"{path}: {_NESTING_MESSAGE}") from error
    except (msgspec.DecodeError, ValueError) as error:  # ValueError: an integer exceeds Python's digit limit
        position_match = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        excerpt = ": " + quote_text(toml_text.split("\n")[int(position_match[1]) - 1]) if position_match else ""
        raise GazedError(f"{path}: not valid TOML: {error}{excerpt}") from error


def load_json(path: Path, struct_type: type[T], description: str) -> T:
    """Load and validate a JSON file. `description` names its content in error messages, such as "a profile"."""
    json_bytes = read_text(path).encode()
    try:
        decoded_value = msgspec.json.decode(json_bytes)
    except RecursionError as error:
        raise GazedError(f"{path}: {_NESTING_MESSAGE}") from error
    except msgspec.DecodeError as error:
        message = _escape_non_printable(str(error))
        if position_match := re.search(r"\(byte (\d+)\)$", message):
            line_index = json_bytes.count(b"\n", 0, int(position_match[1]))
            line = json_bytes.split(b"\n")[line_index].decode().strip()
            message = f"{message[: position_match.start()]}(at line {line_index + 1}): {quote_text(line)}"
        raise GazedError(f"{path}: expected {description} in JSON format: {message}") from error
    return convert_to_struct(decoded_value, struct_type, str(path))


def load_toml(path: Path, struct_type: type[T]) -> T:
    return convert_to_struct(read_toml(path), struct_type, str(path))


def convert_to_struct(decoded_value: object, struct_type: type[T], origin: str) -> T:
    """Validate built-in `decoded_value` against `struct_type`. `origin` is the prefix of the error message."""
    try:
        if violation := _find_invalid_value(decoded_value, MAX_NESTING_DEPTH):
            raise msgspec.ValidationError("{} - at `${}`".format(*violation))
        return msgspec.convert(decoded_value, struct_type)
    except msgspec.ValidationError as error:
        message = _format_validation_error(str(error), struct_type)
        raise GazedError(f"{origin}: {_escape_non_printable(message)}") from error


def _find_invalid_value(value: object, remaining_depth: int) -> tuple[str, str] | None:
    """Return the error message and key path of the first invalid element of `value`, or None.

    Non-finite floats, integers above 64 bits and nesting deeper than `remaining_depth` are invalid, although msgspec
    accepts them.
    """
    if isinstance(value, float):
        return None if math.isfinite(value) else (f"Expected a finite number, got {value}", "")
    if isinstance(value, int):
        return None if value.bit_length() <= 64 else ("integer exceeds 64 bits", "")
    if isinstance(value, (dict, list, tuple)):
        if not remaining_depth:
            return _NESTING_MESSAGE, ""
        for key, child_value in value.items() if isinstance(value, dict) else enumerate(value):
            if violation := _find_invalid_value(child_value, remaining_depth - 1):
                return violation[0], (f".{key}" if isinstance(value, dict) else f"[{key}]") + violation[1]
    return None


def _escape_non_printable(message: str) -> str:
    return message if message.isprintable() else repr(message)[1:-1]


def _format_validation_error(message: str, struct_type: type) -> str:
    """Prefix msgspec's `message` with the key path.

    If `message` reports an invalid key or value, append the valid ones.
    """
    error_detail, _, location = message.partition(" - at `$")
    key_path = location.rstrip("`").lstrip(".")
    if unknown_field := re.fullmatch(r"Object contains unknown field `(.*)`", error_detail, re.DOTALL):
        key = unknown_field[1][:MAX_QUOTED_LENGTH]
        valid_keys = list(_get_field_types(_resolve_types(struct_type, key_path)))
        key_path = f"{key_path}.{key}" if key_path else key
        if close_matches := difflib.get_close_matches(key.lower(), valid_keys, 1):
            error_detail = f"unknown key; did you mean {close_matches[0]}?"
        else:
            error_detail = (
                f"unknown key; use one of: {', '.join(valid_keys)}" if valid_keys else "unknown key; remove it"
            )
    elif error_detail.startswith("Invalid enum value "):
        error_detail = (
            f"{error_detail[: 2 * MAX_QUOTED_LENGTH]}; use {_list_valid_values(_resolve_types(struct_type, key_path))}"
        )
    return f"{key_path}: {error_detail}" if key_path else error_detail


def _list_valid_values(candidate_types: list[msgspec.inspect.Type]) -> str:
    literals_text = ", ".join(
        str(value) for candidate_type in candidate_types for value in getattr(candidate_type, "values", ())
    )
    accepts_number = any(
        isinstance(candidate_type, msgspec.inspect.FloatType | msgspec.inspect.IntType)
        for candidate_type in candidate_types
    )
    return f"a number, or {literals_text}" if accepts_number else f"one of: {literals_text}"


def _resolve_types(struct_type: type, key_path: str) -> list[msgspec.inspect.Type]:
    """Return the element types that are allowed at a `key_path` such as `leds[0].position_mm`."""
    candidate_types = _unwrap_type(msgspec.inspect.type_info(struct_type))
    for key in re.findall(r"[A-Za-z_]\w*", key_path):
        candidate_types = _unwrap_type(_get_field_types(candidate_types).get(key, msgspec.inspect.AnyType()))
    return candidate_types


def _get_field_types(candidate_types: list[msgspec.inspect.Type]) -> dict[str, msgspec.inspect.Type]:
    return {
        field.encode_name: field.type
        for candidate_type in candidate_types
        for field in getattr(candidate_type, "fields", ())
    }


def _unwrap_type(declared_type: msgspec.inspect.Type) -> list[msgspec.inspect.Type]:
    """Flatten unions, annotations and collections to their element types."""
    if isinstance(declared_type, msgspec.inspect.UnionType):
        return [element_type for member_type in declared_type.types for element_type in _unwrap_type(member_type)]
    if isinstance(declared_type, msgspec.inspect.Metadata):
        return _unwrap_type(declared_type.type)
    return _unwrap_type(declared_type.item_type) if hasattr(declared_type, "item_type") else [declared_type]
