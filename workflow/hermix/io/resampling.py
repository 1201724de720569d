"""Resample unevenly timed tracks to one time grid, and find the windows that a trial can take.

A *segment* is a run of one target's rows with no long gap. Interpolation stays within a segment.
"""

from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.io.files import FileError
from hermix.io.observations import Observations
from hermix.settings.recording import Recording
from hermix.tracking.recorded_truth import WindowedTruth

_DEFAULT_GAP_INTERVALS = 5  # The default `max_gap`, in median intervals between a target's rows.
_DEFAULT_REVISITS, _DEFAULT_TARGETS = 50, 10  # Upper limits of the defaults.
_MAX_CONFLICT_FRACTION = 0.1  # More rows that share a label and a time mean a wrong label.
_MAX_SPEED = 12e3  # m/s, above the escape velocity.
_MAX_SAMPLES = 2**23
_GRID_TOLERANCE = 1e-4  # In revisits. It absorbs the rounding of times.


class _Samples(NamedTuple):
    """The segments at the grid's times, one after another."""

    states: Array  # (samples, n)
    time_indices: Array  # (samples,): the index on the grid, which separate trials never share
    remaining_counts: Array  # (samples,): how many later samples the segment has
    previous_rows: Array  # (samples,): the last row that is not later than the sample
    next_rows: Array  # (samples,): the first row that is not earlier


def resample_observations(rows: Observations, settings: Recording) -> WindowedTruth:
    """Return the truth model of a recording with `settings.revisit_time`.

    Raises `FileError` if the labels are ambiguous, or no window has enough targets.
    """
    path, revisit_time = rows.source.table.path, float(settings.revisit_time or 0)
    order, omitted_counts = _select_rows(rows, settings.max_range)
    times, tracks = rows.times[order] - rows.times.min(), rows.tracks[order]
    times *= revisit_time if rows.counts_revisits else 1
    is_same_track = np.diff(tracks) == 0
    if not is_same_track.any():
        raise FileError(f"{path}: no target has two usable rows; check target_column and max_range")
    interval = np.median(np.diff(times)[is_same_track])
    max_gap = settings.max_gap or max(_DEFAULT_GAP_INTERVALS * interval, revisit_time)
    is_joined = is_same_track & (np.diff(times) <= max_gap + _GRID_TOLERANCE * revisit_time)
    if settings.origin:  # A receiver's glitch can put one row on another continent.
        distances = np.linalg.norm(np.diff(rows.states[order], axis=0), axis=1)
        is_joined &= distances < _MAX_SPEED * (np.diff(times) + 1)
    samples = _interpolate_segments(rows, order, times / revisit_time, is_joined, settings)

    # By default, at least half of the samples lie in segments that are long enough for a window.
    lengths = samples.remaining_counts[np.diff(samples.remaining_counts, prepend=0) >= 0]
    typical_length = int(np.median(np.repeat(lengths, lengths) if lengths.any() else [1]))
    revisit_count = settings.revisits or min(_DEFAULT_REVISITS, typical_length)
    first_samples = np.flatnonzero(samples.remaining_counts >= revisit_count)
    first_samples = first_samples[np.argsort(samples.time_indices[first_samples], kind="stable")]
    _, starts, counts = np.unique(
        samples.time_indices[first_samples], return_index=True, return_counts=True
    )
    typical_count = int(np.median(counts)) if len(counts) else 1
    target_count = settings.targets or min(_DEFAULT_TARGETS, typical_count)
    is_usable = counts >= target_count
    if not is_usable.any():
        raise FileError(
            f"{path}: no {revisit_count * revisit_time:g} s have {target_count} or more targets "
            f"throughout; the most is {counts.max(initial=0)}. The longest track without a gap of "
            f"over {max_gap:g} s lasts {lengths.max(initial=0) * revisit_time:g} s. Lower targets, "
            f"revisits or revisit_time, raise max_gap, or check the unit of time_column"
        )

    # A window spans the rows from the one before its first sample to the one after its last.
    used_samples = first_samples[np.repeat(is_usable, counts)]
    entries, exits = (
        np.bincount(indices, minlength=len(order) + 1)
        for indices in (
            samples.previous_rows[used_samples],
            samples.next_rows[used_samples + revisit_count] + 1,
        )
    )
    is_used = np.cumsum(entries - exits)[:-1] > 0
    omitted_counts["in no window"] = len(order) - int(is_used.sum())
    row_count = len(rows.times) + rows.incomplete_count
    omissions = ", ".join(
        f"{count:,} {reason}" for reason, count in omitted_counts.items() if count
    )
    description = (
        f"Each trial draws one of {is_usable.sum():,} overlapping windows of {revisit_count} "
        f"revisits, {revisit_time:g} s apart, and {target_count} of the targets present throughout "
        f"it. A gap of over {max_gap:.4g} s ends a track. The windows span {is_used.sum():,} of "
        f"the file's {row_count:,} rows ({is_used.sum() / row_count:.0%}), and "
        f"{len(np.unique(tracks[is_used])):,} of its {rows.tracks.max() + 1:,} targets. "
        f"Rows left out: {omissions or 'none'}."
    )
    if rows.ranges is not None:
        nearest, farthest = np.quantile(rows.ranges[order[is_used]], [0, 1]) / 1000
        description += f" The rows used lie {nearest:,.1f} to {farthest:,.1f} km from the origin."
    windows = np.column_stack([starts, starts + counts])[is_usable]
    return WindowedTruth(
        samples.states, windows, first_samples, revisit_count, target_count, description
    )


def _select_rows(rows: Observations, max_range: float | None) -> tuple[Array, dict[str, int]]:
    """Return the indices of the usable rows by track and time, and how many others there are."""
    order = np.lexsort((rows.times, rows.tracks))
    order = order[~np.isnan(rows.states[order, 0])]
    counts = {"with a missing value": rows.incomplete_count + len(rows.times) - len(order)}
    if max_range and rows.ranges is not None:
        is_distant = rows.ranges[order] > max_range
        order, counts["beyond max_range"] = order[~is_distant], int(is_distant.sum())
    is_repeat = (np.diff(rows.tracks[order]) == 0) & (np.diff(rows.times[order]) == 0)
    conflicts = order[1:][is_repeat & np.diff(rows.states[order], axis=0).any(axis=1)]
    limit = 0 if rows.target_index is None else _MAX_CONFLICT_FRACTION * len(order)
    if len(conflicts) > limit and rows.time_index is not None:
        problem = "which repeats with another position; set target_column to the targets' labels"
        raise rows.source.create_error(conflicts[0], rows.time_index, problem)
    counts["that repeat a target's time"] = int(is_repeat.sum())
    return np.delete(order, 1 + np.flatnonzero(is_repeat)), counts


def _interpolate_segments(
    rows: Observations, order: Array, times: Array, is_joined: Array, settings: Recording
) -> _Samples:
    """Interpolate linearly at each whole number in `times`, which are in revisits.

    `is_joined` says whether each of the rows `order` and the next are in one segment.
    """
    has_next, has_previous = np.append(is_joined, False), np.insert(is_joined, 0, False)
    spans = np.where(has_next, np.diff(times, append=0), 0)
    # A row has the grid times up to the next row. The last of a segment has at most its own.
    first_indices = np.ceil(times - _GRID_TOLERANCE)
    stop_indices = np.where(
        has_next, np.roll(first_indices, -1), np.floor(times + _GRID_TOLERANCE) + 1
    )
    if (sample_count := (stop_indices - first_indices).sum()) > _MAX_SAMPLES:
        raise FileError(
            f"{rows.source.table.path} resamples to {sample_count:,.0f} states, over the limit of "
            f"{_MAX_SAMPLES:,}; raise revisit_time, or check the unit of the time_column"
        )
    counts = (stop_indices - first_indices).astype(int)
    sources = np.repeat(np.arange(len(order)), counts)
    indices = np.arange(len(sources)) + (first_indices - np.cumsum(counts) + counts)[sources]

    states = rows.states[order]
    changes = _wrap_angles(np.roll(states, -1, axis=0) - states, rows.is_angle)
    slopes = np.divide(changes, spans[:, None], np.zeros_like(changes), where=has_next[:, None])
    parts = [states[sources] + (indices - times[sources])[:, None] * slopes[sources]]
    segments = np.cumsum(~has_previous)[sources]
    remaining_counts = np.searchsorted(segments, segments, "right") - np.arange(len(sources)) - 1
    if settings.add_velocities:  # Central differences, or one-sided at the ends of a segment.
        is_inner = (remaining_counts > 0)[:, None]
        steps = is_inner * _wrap_angles(np.roll(parts[0], -1, axis=0) - parts[0], rows.is_angle)
        step_counts = np.maximum(1, is_inner + np.roll(is_inner, 1).astype(int))
        parts.append((steps + np.roll(steps, 1, axis=0)) / (step_counts * settings.revisit_time))
    time_indices = indices + rows.trials[order][sources] * (np.ceil(times.max()) + 1)
    next_rows = sources + (has_next[sources] & (indices - times[sources] > _GRID_TOLERANCE))
    return _Samples(np.hstack(parts), time_indices, remaining_counts, sources, next_rows)


def _wrap_angles(differences: Array, is_angle: list[bool]) -> Array:
    return np.where(is_angle, (differences + np.pi) % (2 * np.pi) - np.pi, differences)
