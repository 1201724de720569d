"""Linear algebra on one packed component. Entries may be floats or SIMD vectors."""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_cholesky_entry,
    get_cholesky_index,
    get_mean_entry,
    get_reciprocal_scale,
    is_diagonal_row,
    set_scale,
)
from hermix.kernels.runtime.elementary import log
from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    broadcast_lanes,
    cast_like,
    extract_lane,
    select_greater,
    sqrt,
)

LOG_2PI = math.log(2 * math.pi)

LOG_ZERO = -1e300
"""Represents log 0. It is finite, so subtracting it or multiplying it by zero gives no NaN."""

_RESCALE_THRESHOLD = 2.0**300
_LOG_RESCALE_FACTOR = 2 * math.log(_RESCALE_THRESHOLD)
_MIN_RELATIVE_PIVOT = 1e-13  # Rounding then changes a log-determinant by up to about 0.001.
_MAX_SHORT_ROW_LENGTH = 8  # Up to this length, a copy is faster with the lanes innermost.
_CACHE_BYTES = 2**19


@compile_inline
def apply_cholesky(row: Array, node: Array, offset: Array) -> None:
    """Set offset = S · node."""
    dimension = len(offset)
    for i in range(dimension):
        total = get_cholesky_entry(row, dimension, i, i) * node[i]
        for j in range(0 if is_diagonal_row(row, dimension) else i):
            total += get_cholesky_entry(row, dimension, i, j) * node[j]
        offset[i] = total


@compile_inline
def apply_transposed_cholesky(row: Array, vector: Array) -> None:
    """Replace `vector` by Sᵀ · vector."""
    dimension = len(vector)
    for i in range(dimension):
        total = get_cholesky_entry(row, dimension, i, i) * vector[i]
        for j in range(i + 1, 0 if is_diagonal_row(row, dimension) else dimension):
            total += get_cholesky_entry(row, dimension, j, i) * vector[j]
        vector[i] = total


@compile_inline
def solve_transposed_cholesky(row: Array, vector: Array) -> None:
    """Replace `vector` by S⁻ᵀ · vector."""
    dimension = len(vector)
    for i in range(dimension - 1, -1, -1):
        value = vector[i]
        for j in range(i + 1, 0 if is_diagonal_row(row, dimension) else dimension):
            value -= get_cholesky_entry(row, dimension, j, i) * vector[j]
        vector[i] = value * get_reciprocal_scale(row, dimension, i)


@compile_inline
def whiten_axis(row: Array, i: int, value: SimdVector, whitened: Array) -> SimdVector:
    """Store and return entry i of S⁻¹v, given `value` = v[i] and the entries before it."""
    dimension = len(whitened)
    for j in range(0 if is_diagonal_row(row, dimension) else i):
        value -= get_cholesky_entry(row, dimension, i, j) * whitened[j]
    value *= get_reciprocal_scale(row, dimension, i)
    whitened[i] = value
    return value


@compile_inline
def whiten_column(row: Array, source: Array, column: int, whitened: Array) -> None:
    """Set `whitened` to one column of S⁻¹ S_source."""
    dimension, zero = len(whitened), 0.0 * source[WEIGHT]
    for i in range(column):
        whitened[i] = zero
    for i in range(column, dimension):
        is_stored = i == column or not is_diagonal_row(source, dimension)
        value = get_cholesky_entry(source, dimension, i, column) if is_stored else zero
        whiten_axis(row, i, value, whitened)


@compile_inline
def compute_dot_product(left: Array, right: Array) -> SimdVector:
    """Return the inner product of two non-empty vectors."""
    total = left[0] * right[0]
    for i in range(1, len(left)):
        total += left[i] * right[i]
    return total


@compile_inline
def compute_squared_distance(row: Array, first: Array, second: Array, whitened: Array) -> float:
    """Return the squared Mahalanobis distance between two rows' means, under `row`'s covariance.

    `whitened` receives S⁻¹(μ_first - μ_second).
    """
    squared_distance = 0.0
    for i in range(len(whitened)):
        difference = get_mean_entry(first, i) - get_mean_entry(second, i)
        squared_distance += whiten_axis(row, i, difference, whitened) ** 2
    return squared_distance if squared_distance < -LOG_ZERO else -LOG_ZERO


@compile_inline
def set_weight(row: Array, dimension: int, weight: SimdVector) -> None:
    """Set the weight and the log-peak of a row whose scales are set."""
    # One logarithm serves all axes. The product is rescaled to keep it from overflowing.
    peak, rescale_count = weight, 0.0 * weight
    for i in range(dimension):
        if_not_large = select_greater(1 / _RESCALE_THRESHOLD, peak, -1.0, 0.0)
        rescale_sign = select_greater(peak, _RESCALE_THRESHOLD, 1.0, if_not_large)
        if_not_large = select_greater(0.0, rescale_sign, _RESCALE_THRESHOLD**2, 1.0)
        factor = select_greater(rescale_sign, 0.0, _RESCALE_THRESHOLD**-2, if_not_large)
        peak = peak * factor * get_reciprocal_scale(row, dimension, i)
        rescale_count = rescale_count + rescale_sign
    log_peak = cast_like(log(broadcast_lanes(peak)), peak) + (
        rescale_count * _LOG_RESCALE_FACTOR - 0.5 * dimension * LOG_2PI
    )
    row[WEIGHT], row[LOG_PEAK] = weight, select_greater(weight, 0.0, log_peak, LOG_ZERO)


@compile_inline
def factorise_component(weight: SimdVector, covariance: Array, row: Array) -> SimdVector:
    """Fill a full row, except its mean, from the lower triangle of `covariance`.

    Return the determinant of the correlation matrix, which is not above zero if the covariance
    is not positive definite.
    """
    dimension = len(covariance)
    determinant = 0.0 * weight + 1.0
    for i in range(dimension):
        start = get_cholesky_index(row, dimension, i, 0)
        entries = row[start : start + np.uint64(i)]
        pivot = covariance[i, i]
        for j in range(i):
            value = covariance[i, j]
            for n in range(j):
                value -= get_cholesky_entry(row, dimension, j, n) * entries[n]
            entries[j] = value * get_reciprocal_scale(row, dimension, j)
            pivot -= entries[j] * entries[j]
        determinant *= select_greater(pivot, 0.0, pivot / covariance[i, i], 0.0)
        set_scale(row, dimension, i, sqrt(pivot))
    set_weight(row, dimension, weight)
    return determinant


@compile_inline
def is_well_conditioned(row: Array, dimension: int) -> bool:
    """Return whether each squared Cholesky pivot is well above the rounding in its variance."""
    for i in range(0 if is_diagonal_row(row, dimension) else dimension):
        variance = 0.0
        for j in range(i + 1):
            variance += get_cholesky_entry(row, dimension, i, j) ** 2
        if not get_cholesky_entry(row, dimension, i, i) ** 2 > _MIN_RELATIVE_PIVOT * variance:
            return False
    return True


@compile_inline
def load_lanes(rows: Array, first: int, tile: Array) -> None:
    """Copy rows from index `first` into the lanes of a tile of shape (row length, lanes).

    Lanes past the last row repeat it, so they hold valid numbers.
    """
    chunk = rows[first : first + tile.shape[1]]
    copied_count = len(chunk) if rows.shape[1] <= _MAX_SHORT_ROW_LENGTH else 0
    for entry in range(rows.shape[1] if copied_count else 0):
        for lane in range(copied_count):
            tile[entry, lane] = chunk[lane, entry]
    for lane in range(copied_count, tile.shape[1]):
        source = np.uint64(min(lane, len(chunk) - 1))
        for entry in range(rows.shape[1]):
            tile[entry, lane] = chunk[source, entry]


@compile_inline
def store_lanes(values: SimdVector, destination: Array, first: int) -> None:
    """Copy the lanes to `destination[first:]`, stopping at its end."""
    for lane in range(min(LANE_COUNT, len(destination) - first)):
        destination[first + lane] = extract_lane(values, lane)


def can_fit_in_lanes(components: Array) -> bool:
    """Return whether LANE_COUNT of these packed mixtures fit in the L2 cache."""
    return components[:1].nbytes * LANE_COUNT <= _CACHE_BYTES
