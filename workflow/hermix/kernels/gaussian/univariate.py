"""The distribution function of a univariate mixture, and its inverse.

Each kernel overwrites `values`, of shape (batch, n), whose row b belongs to `mixtures[indices[b]]`.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.layout import (
    WEIGHT,
    get_cholesky_entry,
    get_mean_entry,
    get_reciprocal_scale,
)
from hermix.kernels.runtime.jit import compile_inline, compile_kernel

_SQRT_HALF, _INVERSE_SQRT_2PI = math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)
_MAX_DEVIATIONS = 39.0  # A normal tail beyond this underflows to zero.
_ROUNDING = 2.0**-51


@compile_kernel
def fill_cdf(start: int, stop: int, mixtures: Array, indices: Array, values: Array) -> None:
    """Replace each point by the probability below it."""
    for item in range(start, stop):
        b, n = divmod(item, values.shape[1])
        below = above = 0.0
        for row in mixtures[indices[b]]:
            z = (values[b, n] - get_mean_entry(row, 0)) * get_reciprocal_scale(row, 1, 0)
            tail = 0.5 * row[WEIGHT] * math.erfc(_SQRT_HALF * abs(z))
            below += tail if z < 0 else row[WEIGHT] - tail
            above += row[WEIGHT] - tail if z < 0 else tail
        values[b, n] = below if below < above else 1 - above


@compile_inline
def _compute_residual(rows: Array, sign: float, x: float, target: float) -> tuple[float, float]:
    """Return P(`sign` · X ≤ x) - `target`, which is zero within rounding, and its derivative."""
    # Whole weights are summed apart from the tails, which alone locate a quantile between modes.
    weights = tails = density = magnitude = 0.0
    for row in rows:
        reciprocal_scale = get_reciprocal_scale(row, 1, 0)
        z = (x - sign * get_mean_entry(row, 0)) * reciprocal_scale
        weights += row[WEIGHT] if z > 0 else 0.0
        if abs(z) < _MAX_DEVIATIONS:
            tail = 0.5 * row[WEIGHT] * math.erfc(_SQRT_HALF * abs(z))
            tails += -tail if z > 0 else tail
            density += row[WEIGHT] * _INVERSE_SQRT_2PI * math.exp(-z * z / 2) * reciprocal_scale
            magnitude += tail * (1 + z * z)
    residual = (weights - target) + tails
    return residual if abs(residual) > _ROUNDING * magnitude else 0.0, density


@compile_inline
def _solve_lower_tail(rows: Array, sign: float, target: float, normal_quantile: float) -> float:
    """Return x with P(`sign` · X ≤ x) = `target`, by Newton's method on the logarithm."""
    low, high, x = math.inf, -math.inf, 0.0
    for row in rows:  # The components' own quantiles bracket the result.
        if row[WEIGHT] > 0:
            own = sign * get_mean_entry(row, 0) + get_cholesky_entry(row, 1, 0, 0) * normal_quantile
            low, high, x = min(low, own), max(high, own), x + row[WEIGHT] * own
    x, step, previous_step = min(max(x, low), high), math.inf, math.inf
    while low < high:
        residual, density = _compute_residual(rows, sign, x, target)
        if residual == 0:
            break
        low, high = (low, x) if residual > 0 else (x, high)
        candidate = x - math.log1p(residual / target) * (target + residual) / density
        if candidate == x:
            candidate = np.nextafter(x, low if residual > 0 else high)
        # Bisection replaces a step that leaves the bracket, or that converges more slowly.
        if not (low < candidate < high and abs(candidate - x) < previous_step / 2):
            candidate = low / 2 + high / 2
        if not low < candidate < high:
            break
        x, step, previous_step = candidate, abs(candidate - x), step
    return x


@compile_kernel
def fill_quantiles(
    start: int, stop: int, mixtures: Array, indices: Array, values: Array, normal_quantiles: Array
) -> None:
    """Replace each probability by its quantile. An upper tail is the lower one of -X."""
    for item in range(start, stop):
        b, n = divmod(item, values.shape[1])
        sign, target = (1.0, values[b, n]) if values[b, n] <= 0.5 else (-1.0, 1 - values[b, n])
        normal_quantile = sign * normal_quantiles[b, n]
        values[b, n] = sign * _solve_lower_tail(mixtures[indices[b]], sign, target, normal_quantile)
