"""Delimited text tables, as spreadsheets and scripts save them."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.io.files import FileError, StrPath

_MAX_BYTES = 2**29
_SAMPLE_LINE_COUNT = 1000
# In order of priority: a comma or a space can also occur within a number.
_DELIMITERS = "\t", ";", "|", ",", " "
# An empty cell, a word for "missing", or a spreadsheet's error such as #DIV/0! or ####.
_MISSING_VALUE = re.compile(r"|na|n/a|nan|null|none|#n/a|#nv|#[\w/]+[!?]|##+", re.IGNORECASE)
_HASH_LABEL = re.compile(r"#\w")
_PLAIN_NUMBER_CHARACTERS = re.compile(r"[0-9.eE+-]*")
# Minus signs, special spaces and full-width forms. NFKC would also turn 10³ into 103.
_ASCII_FORMS = str.maketrans("\u2212\xa0\u2009\u202f\u3000", "-    ") | {
    code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)
}


def _compile_number_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group_mark} '’]\d{{3}})+)"
    mantissa = rf"(?:{integer}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return re.compile(rf"[+-]?{mantissa}(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TRANSLATIONS = {
    ".": str.maketrans("", "", ", '’"),
    ",": str.maketrans(",", ".", ". '’"),
}


class Columns(NamedTuple):
    """Some columns of a file's data rows, as stripped text keyed by column index.

    `empty_row_lines` lists the lines between data rows that have delimiters and no value.
    """

    table: TextTable
    cells: dict[int, Array]
    line_numbers: Array
    empty_row_lines: list[int]

    def create_error(self, row_index: int, column_index: int, problem: str) -> FileError:
        """Return an error that names the line, the column and the value of a cell."""
        return FileError(
            f"{self.table.path}, line {self.line_numbers[row_index]}: "
            f"{self.table.header[column_index]} is {self.cells[column_index][row_index]!r:.60}, "
            + problem
        )

    def remove_incomplete_rows(self, column_indices: Iterable[int]) -> Columns:
        """Return the rows that have a value in each of the given columns."""
        is_complete = np.ones(len(self.line_numbers), dtype=bool)
        for cells in map(self.cells.__getitem__, column_indices):
            candidates = {cell for cell in cells if not cell[-1:].isdigit()}
            if missing_values := set(filter(_MISSING_VALUE.fullmatch, candidates)):
                is_complete &= [cell not in missing_values for cell in cells]
        complete_cells = {index: cells[is_complete] for index, cells in self.cells.items()}
        return self._replace(cells=complete_cells, line_numbers=self.line_numbers[is_complete])

    def parse_numbers(self, column_indices: Sequence[int]) -> Array:
        """Return columns as finite floats, shape (rows, columns), with one decimal mark for all."""
        cells = np.column_stack([self.cells[index] for index in column_indices]).ravel()

        def create_cell_error(cell_index: int, problem: str) -> FileError:
            row_index, column = divmod(cell_index, len(column_indices))
            return self.create_error(row_index, column_indices[column], problem)

        readings, failures = [], []
        if self.table.delimiter != ";" and _PLAIN_NUMBER_CHARACTERS.fullmatch("".join(cells)):
            with suppress(ValueError):  # The patterns below are slower, and find the invalid cell.
                readings.append(cells.astype(float))
        for mark, pattern in () if readings else _NUMBER_PATTERNS.items():
            failure = next((i for i, cell in enumerate(cells) if not pattern.fullmatch(cell)), None)
            if failure is None:
                text = "\n".join(cells).translate(_TRANSLATIONS[mark])
                readings.append(np.array(list(map(float, text.split()))))
            else:
                failures.append(failure)
        if not readings:
            if has_number([cells[max(failures)]]):
                raise create_cell_error(max(failures), "but earlier cells use another decimal mark")
            raise create_cell_error(max(failures), "which is not a number")
        for index in np.flatnonzero(readings[0] != readings[-1]).tolist():
            if "," in cells[index] or self.table.delimiter == ";":
                raise create_cell_error(
                    index,
                    "where the mark may separate decimals or thousands; write 4 decimal places",
                )
        if np.isinf(readings[0]).any():
            raise create_cell_error(int(np.isinf(readings[0]).argmax()), "which overflows a float")
        return readings[0].reshape(-1, len(column_indices))


class TextTable(NamedTuple):
    """The layout of a file. `units` has the cells of a row of units, or empty strings."""

    path: StrPath
    delimiter: str
    header: list[str]
    units: list[str]
    first_line: int

    def read_columns(self, column_indices: Sequence[int]) -> Columns:
        """Read some columns, skipping comments, empty rows and repeats of the header.

        Raises `FileError` if a row has more cells than the header, or could be a comment or data.
        """
        width, select_cells = len(self.header), itemgetter(*column_indices, 0)
        cells: list[str] = []
        line_numbers, empty_row_lines = [], []
        with _open_lines(self.path) as lines:
            reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
            for row in reader:
                if reader.line_num < self.first_line:
                    continue
                if len(row) != width or row[0].strip()[:1] in ("", "#", self.header[0][:1]):
                    row[:] = map(str.strip, row)
                    if not any(row) and len(row) > 1 and self.delimiter != " ":
                        empty_row_lines.append(reader.line_num)
                    if not self._is_data_row(row, reader.line_num):
                        continue
                    row.extend([""] * (width - len(row)))
                cells += select_cells(row)[:-1]
                line_numbers.append(reader.line_num)
        array = np.array(list(map(str.strip, cells)), dtype=object).reshape(len(line_numbers), -1)
        return Columns(
            self,
            dict(zip(column_indices, array.T, strict=True)),
            np.array(line_numbers),
            [number for number in empty_row_lines if number < line_numbers[-1]],
        )

    def _is_data_row(self, row: list[str], line_number: int) -> bool:
        if not any(row) or row == self.header:
            return False
        if _is_comment(row, len(self.header)):
            if len(row) == len(self.header) and _HASH_LABEL.match(row[0]) and has_number(row):
                raise FileError(
                    f"{self.path}, line {line_number}: {row[0]!r:.60} may be data or start a "
                    f"comment; remove the # from a label, or put a space after it for a comment"
                )
            return False
        if any(row[len(self.header) :]):
            raise FileError(
                f"{self.path}, line {line_number}: the row has {len(row)} cells and the header "
                f"{len(self.header)}; quote any cell that contains {self.delimiter!r}"
            )
        return True


def open_table(path: StrPath) -> TextTable:
    """Find a table's delimiter, its header below any title rows, and its row of units.

    Raises `FileError` if there is no header or no data.
    """
    with _open_lines(path) as lines:
        sample = list(itertools.islice(lines, _SAMPLE_LINE_COUNT))
        if "\0" in "".join(sample):
            raise FileError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
        data_lines = [line for line in sample if line.strip() and line[0] != "#"] or [""]
        delimiter = next((d for d in _DELIMITERS if _count_cells(data_lines, d) > 1), ",")
        reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        numbered_rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    rows = {number: row for number, row in numbered_rows if any(row)}
    header_line, numbers_line = _find_header(path, rows)
    header = rows[header_line]
    if header[0].startswith("#"):  # As numpy.savetxt writes it.
        header = header[1:] if header[0] == "#" and delimiter == " " else header
        header = [header[0].lstrip("# "), *header[1:]]
    units, first_line = [""] * len(header), header_line + 1
    for number, row in rows.items():
        if header_line < number < numbers_line and not _is_comment(row, len(header)):
            if not any(cell and _MISSING_VALUE.fullmatch(cell) for cell in row):
                cells = [cell.strip("()[]-") for cell in row]
                units, first_line = (cells + units)[: len(header)], number + 1
            break
    return TextTable(path, delimiter, header, units, first_line)


def has_number(cells: Sequence[str]) -> bool:
    """Return whether any of `cells` is a number, with either decimal mark."""
    return any(pattern.fullmatch(cell) for cell in cells for pattern in _NUMBER_PATTERNS.values())


@contextmanager
def _open_lines(path: StrPath) -> Iterator[Iterator[str]]:
    try:
        if (byte_count := Path(path).stat().st_size) > _MAX_BYTES:
            raise FileError(f"{path} has {byte_count >> 20} MB; the limit is {_MAX_BYTES >> 20} MB")
        # Bytes of another encoding can occur only in labels, where they stay distinct.
        with Path(path).open(encoding="utf-8-sig", errors="backslashreplace") as file:
            yield (line if line.isascii() else line.translate(_ASCII_FORMS) for line in file)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except csv.Error as error:
        raise FileError(f"cannot read {path}: {error}; check its quotation marks") from error


def _is_comment(row: Sequence[str], width: int) -> bool:
    """Return whether a row starts with #, other than as a spreadsheet's error value."""
    return row[0].startswith("#") and not (len(row) == width and _MISSING_VALUE.fullmatch(row[0]))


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
        if has_number(row) and not is_comment and (has_header or widths[number] >= typical_width):
            if not has_header:
                raise FileError(f"{path}, line {number}: add a header row that names the columns")
            return abs(max(candidates)[2]), number
        width = min(widths[number], typical_width)
        candidates.append((width, not is_comment, number if is_comment else -number))
    raise FileError(f"{path} has no row of numbers")
