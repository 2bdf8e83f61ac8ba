"""Stores items under user-supplied names. A name is never interpreted as a path: it maps to one file in a directory."""

import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Generic, TypeVar
from urllib.parse import unquote

from msgspec import Meta

from gazed.errors import GazedError
from gazed.fileio.atomic_write import make_private_directory, remove_file
from gazed.fileio.config_loader import StrictStruct

MAX_FILES = 1000
MAX_NAME_CHARACTERS = 60  # at up to four UTF-8 bytes each, the file name stays within the limit of 255 bytes
# Not printable, but required to write Persian, Indic scripts and emoji.
ZERO_WIDTH_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARACTERS)]
Item = TypeVar("Item")


class Named(StrictStruct, frozen=True):
    name: Name

    def __post_init__(self) -> None:
        check_name(self.name)


def check_name(name: str) -> None:
    if not _is_printable(name):
        raise ValueError("name: must be a single line of printable text, and not only whitespace")


def encode_file_stem(name: str) -> str:
    """Percent-encode `/`, `%` and a leading `.` in `name`. The inverse is `decode_item_name`."""
    return re.sub(r"^\.|[/%]", lambda match: f"%{ord(match[0]):02X}", name)


def decode_item_name(path: Path) -> str:
    return unquote(path.stem)


def list_named_files(directory: Path, suffix: str) -> list[Path]:
    """Return the regular files in `directory` that end in `suffix`, except hidden (temporary) and unprintable ones."""
    try:
        with os.scandir(directory) as directory_entries:
            file_names = [
                directory_entry.name
                for directory_entry in directory_entries
                if directory_entry.name.endswith(suffix) and directory_entry.is_file()
            ]
    except FileNotFoundError:
        return []
    except OSError as error:
        raise GazedError(f"{directory}: {error.strerror}") from error
    return [directory / name for name in file_names if not name.startswith(".") and _is_printable(name)]


class NamedFileStore(Generic[Item]):
    """A directory with one JSON file per item. Every method blocks on disk I/O.

    Error messages use `item_label` for an item, and refer the user to the control method `list_method`.
    """

    def __init__(
        self,
        directory: Path,
        item_label: str,
        list_method: str,
        load_file: Callable[[Path], Item],
        save_file: Callable[[Item, Path], None],
    ) -> None:
        self._directory = directory
        self._item_label = item_label
        self._list_method = list_method
        self._load_file = load_file
        self._save_file = save_file

    def list_names(self) -> list[str]:
        return sorted(self._scan_directory())

    def load_item(self, name: str) -> Item:
        return self._load_file(self._find_path(name))

    def save_item(self, name: str, item: Item) -> None:
        paths_by_name = self._scan_directory()
        if name not in paths_by_name and len(paths_by_name) >= MAX_FILES:
            raise GazedError(f"the limit of {MAX_FILES} {self._item_label}s is reached; delete one first")
        make_private_directory(self._directory)
        self._save_file(item, paths_by_name.get(name, self._directory / f"{encode_file_stem(name)}.json"))

    def delete_item(self, name: str) -> None:
        remove_file(self._find_path(name))

    def _find_path(self, name: str) -> Path:
        if not (path := self._scan_directory().get(name)):
            raise GazedError(f"there is no {self._item_label} named {name!r}; call {self._list_method} to list them")
        return path

    def _scan_directory(self) -> dict[str, Path]:
        """Map names to paths. A manually copied file need not be encoded as `encode_file_stem` would encode it."""
        return {decode_item_name(path): path for path in list_named_files(self._directory, ".json")}


def _is_printable(text: str) -> bool:
    """Like `str.isprintable`, but accept zero-width joiners and all Unicode spaces, and reject blank text."""
    if not text.isprintable():
        text = "".join(
            character
            for character in text
            if character not in ZERO_WIDTH_JOINERS and unicodedata.category(character) != "Zs"
        )
    return text.isprintable() and bool(text.strip())
