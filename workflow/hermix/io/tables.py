"""Delimited text tables, as spreadsheets and scripts save them."""

import csv
import io
import re
import statistics
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.io.files import FileError, StrPath

_MAX_BYTES = 2**26
_SAMPLE_LINE_COUNT = 200
# In order of priority: a comma or a space can also occur within a number.
_DELIMITERS = "\t", ";", "|", ",", " "
_MISSING_VALUES = {"na", "n/a", "#n/a", "nan", "null"}
_HASH_LABEL = re.compile(r"#\w")
_UNITS = re.compile(r"[(\[].*")


def _compile_number_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group_mark} '’]\d{{3}})+)"
    mantissa = rf"(?:{integer}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return re.compile(rf"[+-]?{mantissa}(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TRANSLATIONS = {
    ".": str.maketrans("", "", ", '’"),
    ",": str.maketrans(",", ".", ". '’"),
}


class TextTable(NamedTuple):
    """The header and the data rows of a file, as stripped text.

    `empty_row_lines` lists the lines between data rows that have delimiters and no value.
    """

    path: StrPath
    delimiter: str
    header: list[str]
    line_numbers: list[int]
    rows: list[list[str]]
    empty_row_lines: list[int]

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` in the header, ignoring case and units."""
        keys = [_normalise_name(name) for name in self.header]
        for name in names:
            if self.header.count(name) == 1:
                return self.header.index(name)
            if keys.count(key := _normalise_name(name)) > 1:
                raise FileError(f"{self.path} has several columns named {name!r}; rename one")
            if key in keys:
                return keys.index(key)
        return None

    def create_error(self, row_index: int, column_index: int, problem: str) -> FileError:
        """Return an error that names the line, the column and the value of a cell."""
        return FileError(
            f"{self.path}, line {self.line_numbers[row_index]}: {self.header[column_index]} is "
            f"{self.rows[row_index][column_index]!r:.60}, {problem}"
        )

    def parse_numbers(self, column_indices: Sequence[int]) -> Array:
        """Return columns as finite floats, shape (rows, columns), with one decimal mark for all."""
        cells = [row[index] for row in self.rows for index in column_indices]

        def create_cell_error(cell_index: int, problem: str) -> FileError:
            row_index, column = divmod(cell_index, len(column_indices))
            return self.create_error(row_index, column_indices[column], problem)

        readings, failures = [], []
        for mark, pattern in _NUMBER_PATTERNS.items():
            failure = next((i for i, cell in enumerate(cells) if not pattern.fullmatch(cell)), None)
            if failure is None:
                readings.append(np.array([float(c.translate(_TRANSLATIONS[mark])) for c in cells]))
            else:
                failures.append(failure)
        if not readings:
            if _has_number([cells[max(failures)]]):
                raise create_cell_error(max(failures), "but earlier cells use another decimal mark")
            raise create_cell_error(max(failures), "which is not a number")
        for index in np.flatnonzero(readings[0] != readings[-1]).tolist():
            if "," in cells[index] or self.delimiter == ";":
                raise create_cell_error(
                    index,
                    "where the mark may separate decimals or thousands; write 4 decimal places",
                )
        for index in np.flatnonzero(np.isinf(readings[0])).tolist():
            raise create_cell_error(index, "which overflows a float")
        return readings[0].reshape(len(self.rows), -1)


def read_table(path: StrPath) -> TextTable:
    """Read a table with a header, skipping title rows, comments, a row of units and empty rows.

    Raises `FileError` if there is no header or no data, or a row has more cells than the header
    or could be either a comment or data.
    """
    text = _read_text(path)
    sample = [line for line in text.splitlines()[-_SAMPLE_LINE_COUNT:] if line.strip()] or [""]
    try:
        delimiter = next((d for d in _DELIMITERS if _count_cells(sample, d) > 1), ",")
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise FileError(f"cannot read {path}: {error}; check its quotation marks") from error
    rows = {number: row for number, row in lines if any(row)}
    header_line, first_line = _find_header(path, rows)
    header = rows[header_line]
    if header[0].startswith("#"):  # As numpy.savetxt writes it.
        header = header[1:] if header[0] == "#" and delimiter == " " else header
        header = [header[0].lstrip("# "), *header[1:]]
    for number, row in rows.items():
        if number > header_line and len(row) == len(header):
            if _HASH_LABEL.match(row[0]) and _has_number(row):
                raise FileError(
                    f"{path}, line {number}: {row[0]!r:.60} may be data or start a comment; "
                    f"remove the # from a label, or put a space after it for a comment"
                )
            if number < first_line and not _MISSING_VALUES.isdisjoint(map(str.casefold, row)):
                first_line = number  # It is not a row of units.
    data = {
        number: row
        for number, row in rows.items()
        if number >= first_line and row != header and not row[0].startswith("#")
    }
    for number, row in data.items():
        if any(row[len(header) :]):
            raise FileError(
                f"{path}, line {number}: the row has {len(row)} cells and the header "
                f"{len(header)}; quote any cell that contains {delimiter!r}"
            )
        row.extend([""] * (len(header) - len(row)))
    last_line = max(data, default=0)
    empty_row_lines = [
        number
        for number, row in lines
        if header_line < number < last_line and len(row) > 1 and not any(row) and delimiter != " "
    ]
    return TextTable(path, delimiter, header, list(data), list(data.values()), empty_row_lines)


def _read_text(path: StrPath) -> str:
    try:
        if (byte_count := Path(path).stat().st_size) > _MAX_BYTES:
            raise FileError(f"{path} has {byte_count >> 20} MB; the limit is {_MAX_BYTES >> 20} MB")
        # Bytes of another encoding can occur only in labels, where they stay distinct.
        text = Path(path).read_text("utf-8-sig", "backslashreplace")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise FileError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def _count_cells(lines: Sequence[str], delimiter: str) -> int:
    """Return the most common number of cells in a line."""
    return statistics.mode(map(len, csv.reader(lines, delimiter=delimiter)))


def _find_header(path: StrPath, rows: dict[int, list[str]]) -> tuple[int, int]:
    """Return the line numbers of the header and of the first data row.

    The data start at the first row of typical width that holds a number. The header is the widest
    row before it: the first such row, or the last comment if only comments are that wide.
    """
    widths = {number: sum(map(bool, row)) for number, row in rows.items()}
    typical_width = statistics.median_low(widths.values() or [0])
    candidates: list[tuple[int, bool, int]] = []
    for number, row in rows.items():
        is_comment = row[0].startswith("#")
        # A header may leave the column of row indices unnamed.
        has_header = bool(candidates) and max(candidates)[0] >= typical_width - 1
        if _has_number(row) and not is_comment and (has_header or widths[number] >= typical_width):
            if not has_header:
                raise FileError(f"{path}, line {number}: add a header row that names the columns")
            return abs(max(candidates)[2]), number
        width = min(widths[number], typical_width)
        candidates.append((width, not is_comment, number if is_comment else -number))
    raise FileError(f"{path} has no row of numbers")


def _has_number(row: Sequence[str]) -> bool:
    return any(pattern.fullmatch(cell) for cell in row for pattern in _NUMBER_PATTERNS.values())


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", _UNITS.sub("", name)).casefold()
