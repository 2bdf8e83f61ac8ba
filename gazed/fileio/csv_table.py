"""Read CSV tables in the dialects that spreadsheets produce, and write them safely for spreadsheets."""

import csv
import functools
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gazed.errors import GazedError
from gazed.fileio.atomic_write import write_atomically
from gazed.fileio.config_loader import open_text, quote_text

MAX_LINE_LENGTH = 1 << 16
MAX_LINES_BEFORE_HEADER = 50
MAX_COUNT = 10**15  # float64 represents every integer up to this value
DELIMITERS = ",;\t|"

_MISSING_VALUES = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "none"))
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is an integer or a fraction, by locale
_WORD = re.compile(r"[^\W_]+")
# This also matches after each character at which a spreadsheet with another delimiter would split the cell.
_FORMULA_START = re.compile(r'(?:^|(?<=[;\t\n]))(?=(?:[^\S\t\n]|")*[-+=@])')


@dataclass(slots=True)
class _TableFormat:
    path: Path
    delimiter: str
    column_indices: dict[str, int]
    decimal_separators: set[str] = field(default_factory=set)  # those that occurred in an unambiguous number
    ambiguity_errors: dict[str, GazedError] = field(default_factory=dict)  # the first one for each separator

    def check_decimal_separators(self) -> None:
        """Raise GazedError for an ambiguous number such as 1,234, unless another number uses the same character as its
        decimal separator.
        """
        may_use_decimal_comma = self.delimiter == ";" or "," in self.decimal_separators
        for separator, error in self.ambiguity_errors.items():
            if separator not in self.decimal_separators and (separator == "," or may_use_decimal_comma):
                raise error


@dataclass(slots=True)
class CsvRow:
    """One row of a table. A missing cell reads as empty."""

    table_format: _TableFormat
    line_number: int
    cells: list[str]

    def make_error(self, message: str) -> GazedError:
        return GazedError(f"{self.table_format.path}, line {self.line_number}: {message}")

    def make_cell_error(self, column: str, message: str) -> GazedError:
        cell_text = self.get_text(column)
        return self.make_error(f"{column} is {quote_text(cell_text) if cell_text else 'empty'}; {message}")

    def get_text(self, column: str) -> str:
        try:
            return self.cells[self.table_format.column_indices[column]].strip()
        except LookupError:
            return ""

    def parse_optional_float(self, column: str) -> float | None:
        cell_text = self.get_text(column)
        if cell_text.lower() in _MISSING_VALUES:
            return None
        if not cell_text.isascii() or " " in cell_text or cell_text[-1].isalpha():
            cell_text = _normalize_number(cell_text, unit=column.rpartition("_")[2])
        try:
            value = float(cell_text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in cell_text:
            raise self.make_cell_error(column, "expected a finite decimal number, such as -12.5")
        decimal_separator = "," if "," in cell_text else "."
        table_format = self.table_format
        if decimal_separator not in table_format.decimal_separators and decimal_separator in cell_text:
            if not _AMBIGUOUS_NUMBER.fullmatch(cell_text):
                table_format.decimal_separators.add(decimal_separator)
            elif decimal_separator not in table_format.ambiguity_errors:
                message = (
                    f"remove the {decimal_separator!r} if it is a thousands separator, or append a 0 if it is decimal"
                )
                table_format.ambiguity_errors[decimal_separator] = self.make_cell_error(column, message)
        return value

    def parse_float(self, column: str) -> float:
        value = self.parse_optional_float(column)
        if value is None:
            raise self.make_cell_error(column, "expected a number")
        return value

    def parse_count(self, column: str) -> int:
        value = self.parse_float(column)
        if not 0 <= value <= MAX_COUNT or not value.is_integer() or _AMBIGUOUS_NUMBER.fullmatch(self.get_text(column)):
            raise self.make_cell_error(column, f"expected an integer from 0 to {MAX_COUNT:.0e}, without separators")
        return int(value)


def _normalize_number(number_text: str, unit: str) -> str:
    """Convert full-width digits and the minus sign to ASCII, and remove thousands spaces and the `unit` suffix."""
    normalized_text = (
        unicodedata.normalize("NFKC", number_text).replace("\N{MINUS SIGN}", "-").lower().removesuffix(unit).strip()
    )
    return re.sub(r"(?<=\d) (?=\d{3}\b)", "", normalized_text)


def read_table(path: Path, required_columns: Sequence[str]) -> Iterator[CsvRow]:
    """Yield the rows after the first line that contains all `required_columns`. Column names are lower case."""
    # A legacy code page differs from UTF-8 only in titles and comments, which are not parsed.
    with open_text(path, errors="replace") as file:
        lines = _limit_line_length(path, iter(lambda: file.readline(MAX_LINE_LENGTH), ""))
        header_line_number, delimiter, names = _find_header(path, lines, required_columns)
        table_format = _TableFormat(path, delimiter, {name: index for index, name in enumerate(names)})
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                repeats_header = cells and cells[0].lower() == names[0] and _normalize_names(cells) == names
                is_unit_row = reader.line_num == 1 and _is_unit_row(cells, names)
                if repeats_header or is_unit_row or not any(map(str.strip, cells)):
                    continue
                row = CsvRow(table_format, header_line_number + reader.line_num, cells)
                if cells[0].startswith("#"):
                    if cells[0].startswith("# ") or not any(cells[1:]):
                        continue
                    raise row.make_error(f"starts with {quote_text(cells[0])}; fix the cell, or use '# ' for a comment")
                if any(map(str.strip, cells[len(names) :])):
                    raise row.make_error(f"{len(cells)} cells for {len(names)} columns; check the delimiters")
                yield row
        except csv.Error as error:
            row = CsvRow(table_format, header_line_number + reader.line_num, [])
            raise row.make_error(f"not valid CSV: {error!s:.80}") from error
    table_format.check_decimal_separators()


def _limit_line_length(path: Path, lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        if len(line) >= MAX_LINE_LENGTH:
            raise GazedError(f"{path}: line length exceeds the limit of {MAX_LINE_LENGTH} characters")
        yield line.replace("\0", "\N{REPLACEMENT CHARACTER}")  # before Python 3.11, csv raises on a null character


def _find_header(path: Path, lines: Iterator[str], required_columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, the delimiter and the column names."""
    fewest_missing = list(required_columns)
    for line_number, line in enumerate(itertools.islice(lines, MAX_LINES_BEFORE_HEADER + 1), 1):
        for delimiter in DELIMITERS:
            names = _normalize_names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            missing_columns = [name for name in required_columns if name not in names]
            if not missing_columns:
                if duplicate_names := [
                    name for name, occurrence_count in Counter(names).items() if name and occurrence_count > 1
                ]:
                    raise GazedError(
                        f"{path}, line {line_number}: duplicate column name {quote_text(duplicate_names[0])}"
                    )
                return line_number, delimiter, names
            fewest_missing = min(fewest_missing, missing_columns, key=len)
    expected = f"expected the columns {', '.join(required_columns)}"
    if len(fewest_missing) == len(required_columns):
        raise GazedError(f"{path}: empty, not CSV, or has no header row; {expected}")
    raise GazedError(f"{path}: has no column {', '.join(fewest_missing)}; {expected}")


def _normalize_names(cells: list[str]) -> list[str]:
    """Convert header cells to snake case: `X (mm)` becomes `x_mm`."""
    return ["_".join(_WORD.findall(cell.lower())) for cell in cells]


def _is_unit_row(cells: list[str], names: list[str]) -> bool:
    """Return whether `cells` contains no digit, and a cell equals the unit suffix of its column name."""
    unit_name_pairs = zip(_normalize_names(cells), names, strict=False)
    return any(unit and name.endswith(f"_{unit}") for unit, name in unit_name_pairs) and not re.search(
        r"\d", "".join(cells)
    )


@contextmanager
def open_table_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Yield a function that writes one row. `path` is replaced atomically. None and NaN become empty cells."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        yield lambda row: writer.writerow(map(_format_cell, row))


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with open_table_writer(path, columns) as write_row:
        for row in rows:
            write_row(row)


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".") if math.isfinite(value) else None
    if isinstance(value, bool):
        return int(value)
    return escape_formula(value) if isinstance(value, str) else value


@functools.lru_cache(1024)
def escape_formula(cell_text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would evaluate `cell_text` as a formula."""
    # Before Python 3.13, csv does not quote a lone carriage return, and before 3.11 it raises on a null character.
    return _FORMULA_START.sub("'", cell_text.replace("\r", "\n").replace("\0", "\N{REPLACEMENT CHARACTER}"))
