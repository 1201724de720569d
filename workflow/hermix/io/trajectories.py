"""True trajectories from a CSV file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from hermix._typing import Array
from hermix.io.files import FileError, StrPath
from hermix.io.tables import TextTable, read_table

_TIME_NAMES = "time", "t", "timestamp", "time_s", "t_s", "seconds", "datetime"
_REVISIT_NAMES = "revisit", "step", "frame"
_TIME_LIKE_NAME = re.compile(
    r"time|epoch|elapsed|^(?:t|ms|min(?:ute)?s?|hours?|sec(?:ond)?s?|date|utc)(?![a-z])", re.I
)
_TARGET_NAMES = "target", "target_id", "track", "track_id", "id"
_TRIAL_NAMES = "trial", "trial_id", "run", "run_id"
_SPACING_TOLERANCE = 0.05  # Relative to the time step; it allows for rounded times.
_STEP_TOLERANCE = 0.005  # Relative; rounding averages out of the mean time step.


def read_trajectories(
    path: StrPath,
    columns: Sequence[str],
    *,
    add_velocities: bool = False,
    revisit_time: float | None = None,
) -> Array:
    r"""Read evenly spaced true states, with one row for each trial, target and time.

    Optional columns named time, target and trial identify the rows, which may then be in any
    order. A column named revisit, step or frame may count the revisits in place of time. Names
    ignore case and units in brackets. Other columns are ignored.

    Parameters
    ----------
    path : str or path
    columns : sequence of str
        The columns that form the state, in order.
    add_velocities : bool
        Append the derivative of each of `columns` with respect to time, by finite differences.
    revisit_time : float, optional
        The time step in s that the tracker assumes. A file with another time step is refused.

    Returns
    -------
    ndarray, shape (trials, revisits + 1, targets, n)

    Raises
    ------
    FileError
        If a column is missing, a cell is invalid, or the times are not those of one regular grid
        with a step of `revisit_time`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "track.csv")
    ...     _ = path.write_text("Time (s);X (m)\n0;1,5\n2;4,5\n")
    ...     read_trajectories(path, ["x"], add_velocities=True).squeeze().tolist()
    [[1.5, 1.5], [4.5, 1.5]]
    """
    table = read_table(path)
    indices = [_find_state_column(table, name) for name in columns]
    time_index = _find_time_column(table, indices)
    if counts_revisits := time_index is None:
        time_index = table.find_column(*_REVISIT_NAMES)
    if time_index is None and add_velocities:
        raise FileError(f"{path} needs a column named time, because add_velocities is set")
    if time_index is None and table.empty_row_lines:
        raise FileError(
            f"{path}, line {table.empty_row_lines[0]}: the row has no values; fill or delete it"
        )
    states, times = _parse_states_and_times(table, indices, time_index)
    trajectories = []
    for targets in _group_rows(table):
        rows = np.array(targets)  # (targets, revisits + 1)
        time_step = 1.0
        if time_index is not None:
            rows = np.take_along_axis(rows, times[rows].argsort(axis=1, kind="stable"), axis=1)
            time_step = _find_time_step(table, time_index, rows, times[rows])
            if counts_revisits and time_step == 1:
                time_step = revisit_time or 1.0
            if revisit_time and abs(time_step / revisit_time - 1) > _STEP_TOLERANCE:
                raise FileError(
                    f"{path} has a time step of {time_step:g}, but the tracker assumes "
                    f"{revisit_time:g} s; resample the file, or supply your own tracker"
                )
        parts = [states[rows.T]]
        if add_velocities:
            parts.append(np.gradient(parts[0], time_step, axis=0))
        trajectories.append(np.concatenate(parts, axis=-1))
    return np.array(trajectories)


def _find_state_column(table: TextTable, name: str) -> int:
    if (index := table.find_column(name)) is None:
        raise FileError(f"{table.path} has no column {name!r}; it has {table.header!r:.200}")
    return index


def _find_time_column(table: TextTable, state_indices: list[int]) -> int | None:
    """Return the time column's index. Refuse to ignore another column that may hold the time."""
    if (time_index := table.find_column(*_TIME_NAMES)) is None:
        for index, name in enumerate(table.header):
            if index not in state_indices and _TIME_LIKE_NAME.search(name):
                raise FileError(
                    f"{table.path} has no column named time, but {name!r:.60} may be one; rename "
                    f"it to time if it holds seconds or ISO 8601 times, and otherwise remove it"
                )
    return time_index


def _parse_states_and_times(
    table: TextTable, indices: list[int], time_index: int | None
) -> tuple[Array, Array]:
    """Return the states, and the times as numbers or in seconds. Absent times are empty."""
    if time_index is None:
        return table.parse_numbers(indices), np.empty(0)
    if ":" not in table.rows[0][time_index]:
        numbers = table.parse_numbers([*indices, time_index])
        return numbers[:, :-1], numbers[:, -1]
    seconds = []
    for row_index, row in enumerate(table.rows):
        try:
            time = datetime.fromisoformat(row[time_index])
        except ValueError:
            problem = "but must be a number or an ISO 8601 time such as 2027-01-31 12:00:00"
            raise table.create_error(row_index, time_index, problem) from None
        seconds.append(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    return table.parse_numbers(indices), np.array(seconds)


def _group_rows(table: TextTable) -> list[list[list[int]]]:
    """Return the row indices of each target of each trial, in the order of their labels."""
    label_indices = table.find_column(*_TRIAL_NAMES), table.find_column(*_TARGET_NAMES)
    trials: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row_index, row in enumerate(table.rows):
        for index in label_indices:
            if index is not None and not row[index]:
                raise table.create_error(row_index, index, "but every row needs a label")
        trial, target = ("" if index is None else row[index] for index in label_indices)
        trials[trial][target].append(row_index)
    groups = [
        [trials[trial][target] for target in _sort_labels(list(trials[trial]))]
        for trial in _sort_labels(list(trials))
    ]
    if len(target_counts := sorted({len(targets) for targets in groups})) > 1:
        raise FileError(f"{table.path}: trials must have equally many targets; got {target_counts}")
    by_length = sorted((rows for targets in groups for rows in targets), key=len)
    if not 2 <= len(by_length[0]) == len(by_length[-1]):
        names = " and ".join(repr(table.header[i]) for i in label_indices if i is not None)
        hint = f". Rows are grouped by {names}; rename a column that is no label" if names else ""
        raise FileError(
            f"{table.path}: every trajectory needs the same number of rows, at least 2. The one "
            f"at line {table.line_numbers[by_length[0][0]]} has {len(by_length[0])}, and the "
            f"longest has {len(by_length[-1])}{hint}"
        )
    return groups


def _sort_labels(labels: list[str]) -> list[str]:
    """Sort by length and then by text, which puts 2 before 10."""
    return sorted(labels, key=lambda label: (len(label), label))


def _find_time_step(table: TextTable, time_index: int, rows: Array, times: Array) -> float:
    """Return one trial's time step, after checking its sorted `times`, (targets, revisits + 1)."""
    steps = np.diff(times, axis=1)
    for row_index in rows[:, 1:][steps == 0]:
        problem = "which repeats; label each trajectory in a column named target or trial"
        raise table.create_error(row_index, time_index, problem)
    step = np.median(steps)
    is_invalid = np.abs(times - times[0]) > _SPACING_TOLERANCE * step
    is_invalid[:, 1:] |= np.abs(steps - step) > _SPACING_TOLERANCE * step
    for row_index in rows[is_invalid]:
        problem = f"but all targets need the same times, {step:g} apart; resample the trajectories"
        raise table.create_error(row_index, time_index, problem)
    return steps.mean()
