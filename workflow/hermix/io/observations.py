"""The rows of a trajectory file as labelled times and states, in s, m and rad."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymap3d

from hermix._typing import Array
from hermix.io.files import FileError, StrPath
from hermix.io.tables import Columns, TextTable, has_number, open_table
from hermix.io.units import DEGREE, RAW, Column, Unit, find_column, parse_unit
from hermix.settings.recording import Origin, Recording

_TIME_NAMES = "time", "t", "timestamp", "seconds", "datetime", "basedatetime"
_REVISIT_NAMES = "revisit", "step"
_FRAME_NAMES = "frame", "frame_id"
_TARGET_NAMES = "icao24", "mmsi", "target", "target_id", "track_id", "track", "id"
_TRIAL_NAMES = "trial", "trial_id", "run", "run_id"
_TIME_LIKE_NAME = re.compile(
    r"time|epoch|elapsed|frame|^(?:t|ms|min(?:ute)?s?|hours?|sec(?:ond)?s?|date|utc)(?![a-z])", re.I
)
_LABEL_LIKE_NAME = re.compile(
    r"(?i:call.?sign|icao|mmsi|name|label|vessel|flight|vehicle|object)|[_ ]id$|I[dD]$"
)
_LATITUDE_NAME = re.compile(r"latitude|(?<![a-z])lat(?![a-z])", re.I)
_LONGITUDE_NAME = re.compile(r"longitude|(?<![a-z])(lon|long|lng)(?![a-z])", re.I)
_MAX_UNIX_SECONDS = 1e11  # The year 5138. A larger time probably counts ms, μs or ns.
_MAX_LABEL_STEP_RATIO = 0.25  # Grouping by a label shortens the mean step at least this much.
_AIS_MISSING_POSITION = 181, 91  # Longitude and latitude.


class Observations(NamedTuple):
    """The rows of a file, each array with a leading axis of rows.

    `tracks` numbers the pairs of trial and target, in the order of their labels. `times` is in
    revisits if `counts_revisits`. `states` is NaN where AIS marks a position as not available,
    and `incomplete_count` further rows are omitted. `assumptions` lists the units that the file
    does not state. `ranges` is the distance from the origin, if there is one.
    """

    source: Columns
    states: Array
    ranges: Array | None
    times: Array
    trials: Array
    tracks: Array
    is_angle: list[bool]
    time_index: int | None
    target_index: int | None
    counts_revisits: bool
    incomplete_count: int
    assumptions: list[str]


def read_observations(path: StrPath, settings: Recording, *, needs_seconds: bool) -> Observations:
    """Read the columns that `settings` selects. `needs_seconds` refuses a mere count of frames.

    Rows with a missing value are omitted if the recording is resampled, and an error otherwise.
    """
    table = open_table(path)
    state_columns = [_require_column(table, "columns", name) for name in settings.columns]
    state_indices = [column.column_index for column in state_columns]
    time, counts_revisits = _find_time_column(table, settings, state_indices, needs_seconds)
    trial, target = find_column(table, *_TRIAL_NAMES), None
    if settings.target_column is None:
        target = find_column(table, *_TARGET_NAMES)
    elif settings.target_column:
        target = _require_column(table, "target_column", settings.target_column)
    time_index, trial_index, target_index = (
        column.column_index if column else None for column in (time, trial, target)
    )
    indices = [i for i in (*state_indices, time_index, trial_index, target_index) if i is not None]
    may_have_label = target is None and settings.target_column is None
    source = table.read_columns(range(len(table.header)) if may_have_label else indices)
    row_count = len(source.line_numbers)
    if time is None and source.empty_row_lines:
        line = source.empty_row_lines[0]
        raise FileError(f"{path}, line {line}: the row has no values; fill or delete it")
    if time and settings.revisit_time:
        source = source.remove_incomplete_rows(indices)
        if not len(source.line_numbers):
            raise FileError(f"{path} has no row with a time, a label and every one of columns")

    has_dates = time_index is not None and bool(
        settings.time_format or not has_number(source.cells[time_index][:10].tolist())
    )
    time_indices = [] if time_index is None or has_dates else [time_index]
    numbers = source.parse_numbers(state_indices + time_indices)
    assumptions: list[str] = []
    states, is_angle = _convert_states(
        source, numbers[:, : len(state_indices)], state_columns, settings.origin, assumptions
    )
    trials, targets = _rank_labels(source, trial_index), _rank_labels(source, target_index)
    tracks = np.unique(trials * (targets.max() + 1) + targets, return_inverse=True)[1]
    if time is None:
        times = pd.Series(tracks).groupby(tracks).cumcount().to_numpy(float)
    elif has_dates:
        times = _parse_dates(source, time.column_index, settings.time_format)
    elif counts_revisits or settings.frame_rate:
        times = numbers[:, -1] / (settings.frame_rate or 1)
    else:
        times = _convert_times(source, numbers[:, -1], time, assumptions)
    if may_have_label:
        _check_for_labels(source, indices, states, np.lexsort((times, trials)))
    return Observations(
        source=source,
        states=states[:, : len(state_indices)],
        ranges=np.linalg.norm(states, axis=1) if settings.origin else None,
        times=times,
        trials=trials,
        tracks=tracks,
        is_angle=is_angle,
        time_index=time_index,
        target_index=target_index,
        counts_revisits=counts_revisits,
        incomplete_count=row_count - len(states),
        assumptions=assumptions,
    )


def _require_column(table: TextTable, key: str, name: str) -> Column:
    if (column := find_column(table, name, is_time=key == "time_column")) is None:
        raise FileError(
            f"{table.path} has no column {name!r}; set {key} from its header, {table.header!r:.400}"
        )
    return column


def _find_time_column(
    table: TextTable, settings: Recording, state_indices: list[int], needs_seconds: bool
) -> tuple[Column | None, bool]:
    """Return the column that orders the rows, and whether it only counts revisits."""
    column = None
    if settings.time_column:
        column = _require_column(table, "time_column", settings.time_column)
    elif settings.time_column is None:
        names = _FRAME_NAMES if settings.frame_rate else _TIME_NAMES + _REVISIT_NAMES + _FRAME_NAMES
        column = find_column(table, *names, is_time=True)
    if column is None:
        for index, name in enumerate(table.header if settings.time_column is None else []):
            if index not in state_indices and _TIME_LIKE_NAME.search(name):
                raise FileError(
                    f"{table.path} has no column named time, but {name!r:.60} may be one; set "
                    f"time_column to its name, or to '' if each row is one revisit"
                )
        for key in ("add_velocities", "frame_rate", "time_format"):
            if getattr(settings, key) and not (key == "add_velocities" and settings.revisit_time):
                raise FileError(f"{table.path} needs a time_column, because {key} is set")
        return None, True
    if settings.frame_rate or column.unit or settings.time_format:
        return column, False
    is_frame = column.name.casefold().startswith("frame")
    if is_frame and needs_seconds:
        raise FileError(
            f"{table.path}: the column {column.name!r} counts frames, which gives no time in s; "
            f"set frame_rate to the number of frames per second"
        )
    return column, is_frame or column.name.casefold() in _REVISIT_NAMES


def _require_unit(table: TextTable, key: str, column: Column, *quantities: str) -> Unit:
    unit = parse_unit(column.unit)
    if unit is None or unit.quantity.partition("/")[0] not in quantities:
        example = (
            "s" if quantities == ("time",) else "deg" if quantities == ("angle",) else "0.02 m"
        )
        raise FileError(
            f"{table.path}: the unit {column.unit!r} of {column.name!r} is no known unit of "
            f"{' or '.join(quantities)}. In {key}, give its size, as in '{column.name} ({example})'"
        )
    return unit


def _convert_states(
    source: Columns, numbers: Array, columns: list[Column], origin: Origin | None, notes: list[str]
) -> tuple[Array, list[bool]]:
    """Return the states in SI units, and which coordinates are angles. Append to `notes`."""
    units = []
    for axis, column in enumerate(columns):
        is_geodetic = origin is not None and axis < 2
        is_degrees = any(name.search(column.name) for name in (_LATITUDE_NAME, _LONGITUDE_NAME))
        is_degrees |= column.name.lower() in ("x", "y") and parse_unit(column.unit) == (
            "angle",
            DEGREE,
        )
        if is_degrees and not origin and column.unit != RAW:
            raise FileError(
                f"{source.table.path}: {column.name!r} holds degrees; set origin to the sensor's "
                f"latitude and longitude, which converts them to m"
            )
        if column.unit in ("", RAW):
            units.append(Unit("", DEGREE if is_geodetic else 1))
            default_unit = "degrees" if is_geodetic else "SI units"
            notes += [] if column.unit else [f"{column.name} in {default_unit}"]
        else:
            quantities = ["angle"] if is_geodetic else ["length"] if origin else ["length", "angle"]
            units.append(_require_unit(source.table, "columns", column, *quantities))
    if origin:
        numbers = numbers * [
            unit.scale / size for unit, size in zip(units, (DEGREE, DEGREE, 1), strict=False)
        ]
        return _convert_geodetic(source, numbers, columns, origin), [False] * len(columns)
    return numbers * [unit.scale for unit in units], [unit.quantity == "angle" for unit in units]


def _convert_geodetic(
    source: Columns, numbers: Array, columns: list[Column], origin: Origin
) -> Array:
    """Return east, north and up. Without an altitude, up is that of a point at the origin's."""
    if _LATITUDE_NAME.search(columns[0].name) or _LONGITUDE_NAME.search(columns[1].name):
        raise FileError(
            f"{source.table.path}: columns must start with longitude and then latitude; got "
            f"{columns[0].name!r} and {columns[1].name!r}"
        )
    numbers[(numbers[:, :2] == _AIS_MISSING_POSITION).any(axis=1)] = np.nan
    if len(invalid := np.argwhere(np.abs(numbers[:, :2]) > (360, 90))):
        row_index, axis = invalid[0]
        problem = f"which is no {('longitude', 'latitude')[axis]} in degrees"
        raise source.create_error(row_index, columns[axis].column_index, problem)
    altitudes = numbers[:, 2] if len(columns) == 3 else origin.altitude
    reference = origin.latitude, origin.longitude, origin.altitude
    return np.column_stack(
        pymap3d.geodetic2enu(numbers[:, 1], numbers[:, 0], altitudes, *reference)
    )


def _convert_times(source: Columns, numbers: Array, column: Column, notes: list[str]) -> Array:
    if column.unit:
        return numbers * _require_unit(source.table, "time_column", column, "time").scale
    if np.abs(numbers).max() > _MAX_UNIX_SECONDS:
        problem = f"too large for s; add a unit to time_column, as in '{column.name} (ms)'"
        raise source.create_error(int(np.abs(numbers).argmax()), column.column_index, problem)
    notes += [] if column.name.casefold() == "seconds" else [f"{column.name} in s"]
    return numbers


def _parse_dates(source: Columns, index: int, time_format: str | None) -> Array:
    """Return the seconds since the earliest date. A date without a time zone is in UTC."""
    codes, texts = pd.factorize(source.cells[index])
    texts = texts if time_format else np.array([text.removesuffix(" UTC") for text in texts])
    dates = pd.to_datetime(texts, format=time_format or "ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        problem = f"which does not match time_format, {time_format!r}"
        if not time_format:
            problem = (
                "but must be a number or an ISO 8601 time such as 2027-01-31 12:00:00; for another "
                "form, set time_format, as in '%d/%m/%Y %H:%M:%S'"
            )
        raise source.create_error(int(dates.isna()[codes].argmax()), index, problem)
    return (dates - dates.min()).total_seconds().to_numpy()[codes]


def _rank_labels(source: Columns, index: int | None) -> Array:
    """Return each row's label as a rank, by length and then by text, which puts 2 before 10."""
    if index is None:
        return np.zeros(len(source.line_numbers), dtype=int)
    codes, labels = pd.factorize(source.cells[index])
    if "" in (labels := list(labels)):
        row_index = int(np.argmax(codes == labels.index("")))
        raise source.create_error(row_index, index, "but every row needs a label")
    order = sorted(range(len(labels)), key=lambda code: (len(labels[code]), labels[code]))
    return np.argsort(order)[codes]


def _check_for_labels(
    source: Columns, used_indices: list[int], states: Array, order: Array
) -> None:
    """Refuse to read one trajectory if a column's name or its values suggest several."""
    states = np.nan_to_num(states[order])
    step_lengths = np.linalg.norm(np.diff(states, axis=0), axis=1)
    for index in sorted(source.cells.keys() - used_indices):
        codes, labels = pd.factorize(source.cells[index][order])
        if not 1 < len(labels) <= max(2, len(codes) // 2) or len(labels) == len(codes):
            continue
        grouping = np.argsort(codes, kind="stable")
        steps = np.diff(states[grouping], axis=0)[np.diff(codes[grouping]) == 0]
        is_shorter = (
            np.linalg.norm(steps, axis=1).mean() < _MAX_LABEL_STEP_RATIO * step_lengths.mean()
        )
        if is_shorter or _LABEL_LIKE_NAME.search(source.table.header[index]):
            raise FileError(
                f"{source.table.path}: the column {source.table.header[index]!r:.60} may label "
                f"{len(labels)} targets; set target_column to its name, or to '' for one target"
            )
