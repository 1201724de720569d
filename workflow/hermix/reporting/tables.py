"""One definition of a table, for HTML (`macros.html.j2`), CSV and LaTeX."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import Template
from typing import Any, NamedTuple

from pylatexenc.latexencode import unicode_to_latex

DEFAULT_DIGITS = 3

_FORMULA_PREFIXES = ("=", "+", "-", "@")  # A spreadsheet evaluates text that starts with these.
_MAX_FLOAT_ROWS = 25
_MAX_LINE_LENGTH, _MAX_WRAPPED_WIDTH, _COLUMN_GAP = 80, 24, 3  # In characters of LaTeX text.
_PDFLATEX_CHARACTER = re.compile("[ -~¡-ňŊ-žΑ-ΡΣ-Ωα-ω–—‘’“”…‰€←-↔−√∝∞≈≠≤≥]")
_LATEX_BY_CHARACTER = {"−": "$-$", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
_FLOAT_LATEX = Template(r"""% Needs \usepackage{array,booktabs} and \usepackage[T1]{fontenc}.
\begin{table}\centering\footnotesize
\caption{$caption}
\begin{tabular}{$columns}
$header
$body
\end{tabular}
\end{table}
""")
_LONG_LATEX = Template(r"""% Needs \usepackage{array,booktabs,longtable}
% and \usepackage[T1]{fontenc}.
{\footnotesize
\begin{longtable}{$columns}
\caption{$caption}\\
$header
\endfirsthead
$header
\midrule
\endhead
$body
\end{longtable}}
""")


class Interval(NamedTuple):
    """A cell with a value and, where they are not NaN, its interval and a median."""

    value: float
    low: float = math.nan
    high: float = math.nan
    median: float = math.nan


class Tag(str):
    """A cell of text that a page shows as a coloured label, such as a verdict."""

    __slots__ = ()


type Cell = str | float | Interval


@dataclass(frozen=True)
class Table:
    r"""A table. All text is escaped for each format, so it may come from a user.

    Attributes
    ----------
    name : str
        The stem of the table's files in `results/tables`.
    caption : str
        The caption.
    columns : sequence of str
        The column headers.
    rows : sequence of sequences
        The cells: text, a `Tag`, a number or an `Interval`. NaN is shown as an empty cell.
    grouped : bool
        Whether HTML and LaTeX show the first column as a subheading above each run of rows.
    digits : mapping
        The significant digits in HTML and LaTeX by column header; 3 by default. CSV has 10.

    Examples
    --------
    >>> table = Table("gains", "Gains.", ["Policy", "Gain"], [["a_1", Interval(0.5, 0.25, 1)]])
    >>> print(table.format_csv(), end="")
    Policy,Gain,Gain low,Gain high
    a_1,0.5,0.25,1
    >>> r"{a\_1} & 0.5 [0.25, 1] \\" in table.format_latex()
    True
    """

    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    grouped: bool = False
    digits: Mapping[str, int] = field(default_factory=dict)

    def describe_columns(self) -> list[tuple[str, bool, int]]:
        """Return the header, whether it is numeric, and the digits of each displayed column."""
        return [
            (
                header,
                any(not isinstance(row[index], str) for row in self.rows),
                self.digits.get(header, DEFAULT_DIGITS),
            )
            for index, header in enumerate(self.columns)
        ][self.grouped :]

    def iterate_groups(self) -> Iterator[tuple[str, list[Sequence[Cell]]]]:
        """Yield each subheading, which is empty unless `grouped`, and its displayed rows."""
        groups = itertools.groupby(self.rows, lambda row: str(row[0]) if self.grouped else "")
        for heading, rows in groups:
            yield heading, [row[self.grouped :] for row in rows]

    def format_csv(self) -> str:
        """Return the table as CSV, with one column for each part of an `Interval`."""
        columns: list[list[Any]] = []
        for index, header in enumerate(self.columns):
            cells = [row[index] for row in self.rows]
            intervals = [cell for cell in cells if isinstance(cell, Interval)]
            columns.append([header, *(c.value if isinstance(c, Interval) else c for c in cells)])
            has_median = any(not math.isnan(cell.median) for cell in intervals)
            for part in ["low", "high", "median"][: 2 * bool(intervals) + has_median]:
                columns.append([f"{header} {part}", *(getattr(cell, part, "") for cell in cells)])
        buffer = io.StringIO()
        rows = zip(*(map(_format_csv_cell, column) for column in columns), strict=True)
        csv.writer(buffer, lineterminator="\n").writerows(rows)
        return buffer.getvalue()

    def format_latex(self) -> str:
        """Return the table as a LaTeX float, or as a `longtable` if it may exceed a page."""
        headers, numeric_flags, digits = zip(*self.describe_columns(), strict=True)
        text_rows = [headers]
        lines = [r"\toprule", _format_latex_row(headers)]
        for heading, rows in self.iterate_groups():
            lines.append(r"\midrule")
            if heading:
                title = _encode_latex(heading)
                lines.append(rf"\multicolumn{{{len(headers)}}}{{l}}{{\textbf{{{title}}}}} \\")
            for row in rows:
                text_rows.append(tuple(map(_format_text_cell, row, digits, strict=True)))
                lines.append(_format_latex_row(text_rows[-1]))
        return (_LONG_LATEX if len(self.rows) > _MAX_FLOAT_ROWS else _FLOAT_LATEX).substitute(
            caption=_encode_latex(self.caption),
            columns=_format_latex_columns(text_rows, numeric_flags),
            header="\n".join(lines[:2]),
            body="\n".join([*lines[2:], r"\bottomrule"]),
        )


def format_table_files(tables: Iterable[Table]) -> Iterator[str]:
    """Yield the CSV and then the LaTeX of each of `tables`."""
    for table in tables:
        yield from (table.format_csv(), table.format_latex())


def format_number(value: Any, digits: int = DEFAULT_DIGITS) -> str:
    """Format `value` to `digits` significant digits, or in full from 1e3 to 1e6. NaN is empty."""
    number = float(value) + 0.0  # Adding zero converts -0.0 to 0.0.
    if math.isnan(number):
        return ""
    text = f"{number:.0f}" if 10**digits - 0.5 <= abs(number) < 1e6 else f"{number:.{digits}g}"
    return text.replace("-", "−")


def format_label(name: str, units: str) -> str:
    """Append `units` to `name` in parentheses, unless they are 1."""
    return name if units == "1" else f"{name} ({units})"


def format_limits(low: Any, high: Any, digits: int = DEFAULT_DIGITS) -> str:
    """Format an interval as "[low, high]". It is empty if a limit is NaN or the two are equal."""
    return f"[{format_number(low, digits)}, {format_number(high, digits)}]" if low < high else ""


def _format_csv_cell(cell: str | float) -> str:
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip().startswith(_FORMULA_PREFIXES) else cell
    return "" if math.isnan(cell) else f"{cell:.10g}"


def _format_text_cell(cell: Cell, digits: int) -> str:
    if isinstance(cell, str):
        return cell
    value, low, high, _ = cell if isinstance(cell, Interval) else Interval(cell)
    return f"{format_number(value, digits)} {format_limits(low, high, digits)}"


def _encode_latex(text: str) -> str:
    """Escape `text`. pdfLaTeX shows the code point of a character that its fonts lack."""
    parts = []
    for character in unicodedata.normalize("NFC", " ".join(text.split())):
        if _PDFLATEX_CHARACTER.fullmatch(character):
            latex = unicode_to_latex(character, unknown_char_warning=False)
            parts.append(_LATEX_BY_CHARACTER.get(character, latex))
        else:
            literal = character if character.isprintable() else ""
            parts.append(rf"\ifdefined\Umathchar {literal}\else[U+{ord(character):04X}]\fi{{}}")
    return re.sub("-(?=-)", "-{}", "".join(parts))


def _format_latex_row(texts: Sequence[str]) -> str:
    first, *others = map(_encode_latex, texts)
    # The braces stop a leading [ or * from being read as an argument of the previous line's \\.
    return " & ".join([f"{{{first}}}", *others]) + r" \\"


def _format_latex_columns(rows: Sequence[Sequence[str]], numeric_flags: Sequence[bool]) -> str:
    """Return the column specification. If the rows would exceed the line, every column wraps."""
    columns = list(zip(*rows, strict=True))
    if sum(max(map(len, texts)) + _COLUMN_GAP for texts in columns) <= _MAX_LINE_LENGTH:
        return "".join("r" if is_numeric else "l" for is_numeric in numeric_flags)
    widths = []
    for texts in columns:
        word_length = max(map(len, " ".join(texts).split()), default=0)
        mean_length = sum(map(len, texts)) / len(texts)
        widths.append(_COLUMN_GAP + max(word_length, min(mean_length, _MAX_WRAPPED_WIDTH)))
    return "".join(
        rf">{{\ragged{'left' if is_numeric else 'right'}\arraybackslash}}"
        rf"p{{\dimexpr{math.floor(1000 * width / sum(widths)) / 1000}\linewidth-2\tabcolsep}}"
        for width, is_numeric in zip(widths, numeric_flags, strict=True)
    )
