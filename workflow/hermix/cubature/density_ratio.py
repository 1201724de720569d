"""The form of a bounded divergence that is symmetric in p and q.

The kernels evaluate its function as a polynomial, so one compiled kernel serves every such measure.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from hermix._typing import Array
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_triangle_indices,
    unpack_cholesky_factors,
)

_DEGREES = 8, 12, 16, 24, 32, 48, 64
_CHECK_POINTS = (1 - np.cos(np.linspace(0, np.pi, 1000))) / 2


class DensityRatio(NamedTuple):
    """The form ∫ function(u) · (p + q)/2, where u = √(min(p, q) / max(p, q)).

    `function` maps [0, 1] into [0, 1], and is smooth inside that interval. It changes by at most
    2√δ when p / (p + q) changes by δ, which bounds the effect of omitting a component.
    """

    function: Callable[[Any], Any]

    def evaluate(self, log_p: Array, log_q: Array) -> Array:
        """Return the function at these log-densities."""
        return self.function(np.exp(-0.5 * np.abs(log_p - log_q)))


@lru_cache(maxsize=64)
def fit_polynomial(form: DensityRatio, max_error: float) -> tuple[Array, float]:
    """Return Chebyshev coefficients on [0, 1], and their error, which may exceed `max_error`."""
    for degree in _DEGREES:
        series = Chebyshev.interpolate(form.function, degree, domain=[0, 1])
        error = float(np.abs(series(_CHECK_POINTS) - form.function(_CHECK_POINTS)).max())
        if error <= max_error:
            break
    return series.coef, error


def combine_rows(p_rows: Array, q_rows: Array, dimension: int) -> Array:
    """Return the packed components of (p + q)/2. Beside full rows, diagonal ones become full."""
    parts = [p_rows, q_rows]
    if p_rows.shape[2] != q_rows.shape[2]:
        rows = parts[index := int(q_rows.shape[2] < p_rows.shape[2])]
        entries = unpack_cholesky_factors(rows, dimension)[..., *get_triangle_indices(dimension)]
        parts[index] = np.concatenate([rows[..., :-dimension], entries], axis=-1)
    combined = np.concatenate(parts, axis=1)
    combined[..., WEIGHT] /= 2
    combined[..., LOG_PEAK] -= math.log(2)
    return combined
