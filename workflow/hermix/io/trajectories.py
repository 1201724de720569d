"""A truth model from a file of recorded trajectories. docs/recordings.md describes the format."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix.io.files import FileError, StrPath
from hermix.io.observations import Observations, read_observations
from hermix.io.resampling import resample_observations
from hermix.settings.recording import Recording
from hermix.tracking.recorded_truth import RecordedTruth, WindowedTruth

_SPACING_TOLERANCE = 0.05  # Relative to the time step; it allows for rounded times.
_STEP_TOLERANCE = 0.005  # Relative; rounding averages out of the mean time step.
_RESAMPLING_HINT = "set revisit_time to resample the recording"


def read_recording(
    path: StrPath, *, tracker_revisit_time: float | None = None, **keys: Any
) -> RecordedTruth | WindowedTruth:
    r"""Read true states from a table with one row for each target and time.

    With `revisit_time`, the tracks are resampled, and each trial takes a time window of them.
    Without it, every track must have the same evenly spaced times, and a trial takes all of them.

    Parameters
    ----------
    path : str or path
    tracker_revisit_time : float, optional
        The time step in s that the tracker assumes if `revisit_time` is not given.
    **keys
        The keys of `hermix.settings.recording.Recording`, such as `columns`.

    Returns
    -------
    RecordedTruth or WindowedTruth
        Its `description` says how much of the file it uses, and which units it assumes.

    Raises
    ------
    FileError
        If a column is missing, a cell is invalid, or the file is ambiguous.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "track.csv"
    >>> _ = path.write_text("Time (min);X (km)\n0;1,5\n1;4,5\n")
    >>> read_recording(path, columns=["x"], add_velocities=True).trajectories.squeeze().tolist()
    [[1500.0, 50.0], [4500.0, 50.0]]
    """
    settings = Recording(**keys)
    needs_seconds = bool(settings.add_velocities or settings.revisit_time or tracker_revisit_time)
    observations = read_observations(path, settings, needs_seconds=needs_seconds)
    truth: RecordedTruth | WindowedTruth
    if settings.revisit_time:
        truth = resample_observations(observations, settings)
    else:
        trajectories = _stack_tracks(observations, settings.add_velocities, tracker_revisit_time)
        truth = RecordedTruth(trajectories, f"Trials use all {len(observations.times):,} rows.")
    sentences = [f"The recording is {Path(path).name}.", truth.description]
    if observations.assumptions:
        assumptions = ", ".join(observations.assumptions)
        sentences.append(f"Where the file states no unit, it is read with {assumptions}.")
    return replace(truth, description=" ".join(sentences))


def _stack_tracks(rows: Observations, add_velocities: bool, revisit_time: float | None) -> Array:
    """Return evenly spaced tracks with the shape (trials, revisits + 1, targets, n)."""
    indices = _group_rows(rows)
    if np.isnan(rows.states).any():
        line = rows.source.line_numbers[np.isnan(rows.states).any(axis=1).argmax()]
        raise FileError(
            f"{rows.source.table.path}, line {line}: the position is not available; "
            + _RESAMPLING_HINT
        )
    time_steps = np.ones(len(indices))
    if rows.time_index is not None:
        time_steps = _find_time_steps(rows, rows.time_index, indices)
    if rows.counts_revisits:
        time_steps[time_steps == 1] = revisit_time or 1
    if revisit_time and (errors := np.abs(time_steps / revisit_time - 1)).max() > _STEP_TOLERANCE:
        raise FileError(
            f"{rows.source.table.path} has a time step of {time_steps[errors.argmax()]:g}, but the "
            f"tracker assumes {revisit_time:g} s; {_RESAMPLING_HINT}"
        )
    parts = [rows.states[indices.swapaxes(1, 2)]]
    if add_velocities:
        unwrapped = np.where(rows.is_angle, np.unwrap(parts[0], axis=1), parts[0])
        parts.append(np.gradient(unwrapped, axis=1) / time_steps[:, None, None, None])
    return np.concatenate(parts, axis=-1)


def _group_rows(rows: Observations) -> Array:
    """Return the row indices with the shape (trials, targets, revisits + 1), in time order."""
    path, order = rows.source.table.path, np.lexsort((rows.times, rows.tracks))
    _, first_rows, lengths = np.unique(rows.tracks, return_index=True, return_counts=True)
    if len(target_counts := np.unique(np.bincount(rows.trials[first_rows]))) > 1:
        raise FileError(
            f"{path}: the trials have {target_counts.tolist()} targets; make them equal, or "
            + _RESAMPLING_HINT
        )
    if not 2 <= lengths.min() == lengths.max():
        label = "" if rows.target_index is None else rows.source.table.header[rows.target_index]
        line = rows.source.line_numbers[first_rows[lengths.argmin()]]
        raise FileError(
            f"{path}: the trajectory at line {line} has {lengths.min()} rows, and the longest has "
            f"{lengths.max()}. For targets that come and go, {_RESAMPLING_HINT}"
            + (label and f". If {label!r} does not label the targets, set target_column")
        )
    return order.reshape(-1, target_counts[0], lengths[0])


def _find_time_steps(rows: Observations, time_index: int, indices: Array) -> Array:
    """Return each trial's time step, after checking that its targets share even times."""
    times = rows.times[indices]
    steps = np.diff(times)
    if (steps == 0).any():
        problem = "which repeats; set target_column to the column that labels the targets"
        raise rows.source.create_error(indices[..., 1:][steps == 0][0], time_index, problem)
    medians = np.median(steps, axis=(1, 2), keepdims=True)
    is_invalid = np.abs(times - times[:, :1]) > _SPACING_TOLERANCE * medians
    is_invalid[..., 1:] |= np.abs(steps - medians) > _SPACING_TOLERANCE * medians
    if is_invalid.any():
        step = medians[is_invalid.any(axis=(1, 2))][0].item()
        problem = f"but all targets need the same times, {step:g} apart; {_RESAMPLING_HINT}"
        raise rows.source.create_error(indices[is_invalid][0], time_index, problem)
    return steps.mean(axis=(1, 2))
