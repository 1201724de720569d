"""Differences between two policies on the same trials."""

import numpy as np

from hermix._typing import Array
from hermix.studies.statistics.bootstrap import Resampler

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


def _remove_rounding_error(differences: Array, scale: Array | float) -> Array:
    """Set rounding error to zero, or its sign would decide whether an interval includes zero."""
    return np.where(abs(differences) < _ROUNDING_ERROR * scale, 0.0, differences)
