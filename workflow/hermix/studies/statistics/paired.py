"""Differences between two policies on the same trials."""

import numpy as np

from hermix._typing import Array
from hermix.studies.statistics.bootstrap import Resampler

EQUIVALENCE_MARGIN = 0.05
"""The fraction of the reference's mean within which a difference is of no consequence."""

_ROUNDING_ERROR = 1e-12  # As a fraction of `scale`, the typical size of the values.


def subtract_paired(values: Array, references: Array, scale: Array | float = 1) -> Array:
    """Return `values` minus `references`, with differences that are rounding error set to zero."""
    return _remove_rounding_error(values - references, scale)


def compute_paired_interval(
    resampler: Resampler, differences: Array, scale: Array | float = 1
) -> Array:
    """Return (mean, low, high) of `differences`, whose first axis is the trial cluster."""
    return _remove_rounding_error(
        resampler.compute_interval(differences), np.expand_dims(scale, -1)
    )


def assign_verdicts(intervals: Array, better: Array, reference_means: Array) -> Array:
    """Return "wins", "loses", "equivalent" or "unresolved" for each (mean, low, high).

    A difference wins or loses if its interval excludes 0, and is otherwise equivalent if the
    interval is within `EQUIVALENCE_MARGIN` of `reference_means`. The verdict is empty where
    `better`, which is "lower" or "higher" for each metric, is empty.

    Examples
    --------
    >>> assign_verdicts(np.array([[-2, -3, -1], [1, -1, 3]]), np.array("lower"), np.array(100))
    array(['wins', 'equivalent'], dtype='<U10')
    """
    low, high, is_lower_better = intervals[..., 1], intervals[..., 2], better == "lower"
    conditions = {
        "": better == "",
        "wins": np.where(is_lower_better, high < 0, low > 0),
        "loses": np.where(is_lower_better, low > 0, high < 0),
        "equivalent": np.maximum(-low, high) <= EQUIVALENCE_MARGIN * abs(reference_means),
    }
    return np.select(list(conditions.values()), list(conditions), "unresolved")


def estimate_required_trials(intervals: Array, trial_counts: Array) -> Array:
    """Return the trial count at which each (mean, low, high) would just exclude 0.

    The interval's width is taken to fall as the square root of the count, about the same mean.
    The result is NaN without an interval, and for a mean of 0.
    """
    means, low, high = np.moveaxis(intervals, -1, 0)
    radii = np.where(means > 0, means - low, high - means)
    return np.floor(trial_counts * (radii / np.where(means == 0, np.nan, means)) ** 2) + 1


def _remove_rounding_error(differences: Array, scale: Array | float) -> Array:
    """Set rounding error to zero, or its sign would decide whether an interval includes zero."""
    return np.where(abs(differences) < _ROUNDING_ERROR * scale, 0.0, differences)
