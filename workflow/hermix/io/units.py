"""The units in column names, such as `x (km)`, `time [ms]` or `Latitude_degrees`."""

import math
import re
from typing import NamedTuple

from hermix.io.files import FileError
from hermix.io.tables import TextTable

DEGREE = math.pi / 180
RAW = "raw"
"""In place of a unit in the config, it selects a column's numbers as they are."""


class Unit(NamedTuple):
    """A quantity, such as "length" or "length/time", and the unit's size in m, s and rad."""

    quantity: str
    scale: float


_UNITS = {
    name: Unit(quantity, scale)
    for quantity, scale, names in (
        ("length", 1, "m metre metres meter meters"),
        ("length", 1e3, "km"),
        ("length", 1e-2, "cm"),
        ("length", 1e-3, "mm"),
        ("length", 0.3048, "ft feet"),
        ("length", 1609.344, "mi"),
        ("length", 1852, "nmi NM"),
        ("length/time", 1, "mps"),
        ("length/time", 1852 / 3600, "kn kt kts knot knots"),
        ("length/time", 1609.344 / 3600, "mph"),
        ("angle", 1, "rad radians"),
        ("angle", DEGREE, "° deg degree degrees degrees_east degrees_north °e °n"),
        ("time", 1, "s sec secs second seconds"),
        ("time", 1e-3, "ms milliseconds"),
        ("time", 1e-6, "us μs microseconds"),
        ("time", 1e-9, "ns nanoseconds"),
        ("time", 60, "min mins minute minutes"),
        ("time", 3600, "h hr hour hours"),
        ("time", 86400, "day days"),
    )
    for name in names.split()
}
_UNIT = re.compile(r"(?:(\d*\.?\d+(?:e[+-]?\d+)?) +)?([^/]+?) *(?:/ *([a-z]+)(\^?2|²)?)?")
_BRACKETED_UNIT = re.compile(r"(.+?)[ _]*[(\[](?!\d+[)\]])([^(\[]*)[)\]]")  # Not as in x[0].
_SUFFIX_UNIT = re.compile(r"(.+)[ _]([^ _]+)")


class Column(NamedTuple):
    """A column's index, its name without a unit, and its unit, which is empty if none is given."""

    column_index: int
    name: str
    unit: str


def parse_unit(text: str) -> Unit | None:
    """Return the unit for text such as "km", "ft/min" or "0.02 m", or None if it is unknown.

    Examples
    --------
    >>> parse_unit("36 km/h")
    Unit(quantity='length/time', scale=10.0)
    """
    if not (match := _UNIT.fullmatch(text.strip())):
        return None
    factor, numerator, denominator, square = match.groups()
    unit = _UNITS.get(numerator) or _UNITS.get(numerator.casefold())
    divisor, power = _UNITS.get(denominator or "s"), bool(denominator) + bool(square)
    if not unit or not divisor or divisor.quantity != "time" or float(factor or 1) == 0:
        return None
    scale = float(factor or 1) * unit.scale / divisor.scale**power
    return Unit(unit.quantity + "/time" * power, scale)


def find_column(table: TextTable, *names: str, is_time: bool = False) -> Column | None:
    """Return the first of `names` that the header has, ignoring case, separators and units.

    A unit in brackets after one of `names` supplies what the file omits.
    """
    columns = []
    for index, label in enumerate(table.header):
        name, unit = _split_unit(label, is_time)
        columns.append(Column(index, name, unit or table.units[index]))
    for full_name in names:
        name, unit = _split_unit(full_name, is_time)
        # Try the closest spelling first, since a file may have both x_ft and x_m.
        for requested_name, given_unit in ((full_name, ""), (name, unit)):
            labels = list(zip(columns, table.header, strict=True))
            matches = (
                [column for column, label in labels if label == requested_name]
                or [column for column, label in labels if _is_same_name(label, requested_name)]
                or [column for column in columns if _is_same_name(column.name, requested_name)]
            )
            if len(matches) > 1:
                raise FileError(f"{table.path} has several columns named {name!r}; rename one")
            if matches:
                return _apply_unit(table, matches[0], given_unit)
    return None


def _apply_unit(table: TextTable, column: Column, unit: str) -> Column:
    stated_unit = parse_unit(column.unit)
    if unit not in ("", RAW) and stated_unit and parse_unit(unit) != stated_unit:
        raise FileError(
            f"{table.path} gives {column.name!r} in {column.unit}, but the config says {unit}; "
            f"remove the unit from the config"
        )
    return column._replace(unit=unit or column.unit)


def _split_unit(label: str, is_time: bool) -> tuple[str, str]:
    if match := _BRACKETED_UNIT.fullmatch(label):
        return match[1], match[2].strip()
    match = _SUFFIX_UNIT.fullmatch(label)
    if match and (unit := parse_unit(match[2])) and (unit.quantity == "time") == is_time:
        return match[1], match[2]  # So x_min is no x in minutes.
    return label, ""


def _is_same_name(first: str, second: str) -> bool:
    return len({re.sub(r"[\s_-]+", "", name).casefold() for name in (first, second)}) == 1
