"""Closed-form bounds on the entropy of packed mixtures, full or diagonal."""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_2PI, compute_squared_distance, set_weight
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_cholesky_entry,
    get_full_row_length,
    get_mean_entry,
    is_diagonal_row,
    set_scale,
)
from hermix.kernels.gaussian.merging import (
    MergeState,
    allocate_merge_state,
    compute_basic_bound,
    load_merge_state,
    merge_greedily,
)
from hermix.kernels.gaussian.pairs import compute_expected_log_density
from hermix.kernels.gaussian.sums import add_outer_product, factorise_sum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine


@compile_inline
def _compute_pairwise_bounds(
    state: MergeState, component_count: int, sums: Array
) -> tuple[float, float, float]:
    """Return the Jensen, Bhattacharyya and Kullback–Leibler bounds."""
    rows, log_normalisers, is_cancelled = state.rows, state.log_normalisers, state.is_cancelled
    matrix, row, whitened = state.workspace
    half_dimension = len(whitened) / 2
    # Each sum is relative to the component's term with itself, so it starts from its weight.
    for i in range(component_count):
        sums[i, :] = rows[i, WEIGHT]
        for j in range(0 if is_cancelled[0] else i):
            factorise_sum(rows[i], rows[j], (0.5, 0.5), row, matrix)
            set_weight(row, len(whitened), 1.0)
            squared_distance = compute_squared_distance(row, rows[i], rows[j], whitened)
            mean_log_normaliser = (log_normalisers[i] + log_normalisers[j]) / 2
            coefficient = math.exp(row[LOG_PEAK] - mean_log_normaliser - squared_distance / 8)
            for k, other in ((i, j), (j, i)):
                log_ratio = row[LOG_PEAK] - log_normalisers[k] - squared_distance / 4
                expectation = compute_expected_log_density(rows[k], rows[other], whitened)
                sums[k, 0] += rows[other, WEIGHT] * math.exp(log_ratio)
                sums[k, 1] += rows[other, WEIGHT] * coefficient
                sums[k, 2] += math.exp(expectation - log_normalisers[k] + half_dimension)
    jensen = bhattacharyya = kullback_leibler = 0.0
    for i in range(component_count):
        weight, log_normaliser = rows[i, WEIGHT], log_normalisers[i]
        jensen += weight * (half_dimension * math.log(2.0) - log_normaliser - math.log(sums[i, 0]))
        bhattacharyya += weight * (half_dimension - log_normaliser - math.log(sums[i, 1]))
        kullback_leibler += weight * (half_dimension - log_normaliser - math.log(sums[i, 2]))
    return jensen, bhattacharyya, kullback_leibler


@compile_subroutine
def _compute_single_gaussian_bound(rows: Array, dimension: int) -> float:
    """Return the entropy of the Gaussian with the covariance of a mixture of diagonal rows."""
    total, mean = np.zeros(get_full_row_length(dimension)), np.zeros(dimension)
    vector, total_weight = np.empty(dimension), 0.0
    for i in range(dimension):
        variance = 0.0
        for row in rows:
            variance += row[WEIGHT] * get_cholesky_entry(row, dimension, i, i) ** 2
        set_scale(total, dimension, i, math.sqrt(variance))
    # Welford's recurrence adds the scatter of the means, relative to the first.
    for row in rows:
        fraction = row[WEIGHT] / (total_weight + row[WEIGHT])
        for i in range(dimension):
            offset = get_mean_entry(row, i) - get_mean_entry(rows[0], i) - mean[i]
            mean[i] += fraction * offset
            vector[i] = math.sqrt(total_weight * fraction) * offset
        add_outer_product(total, vector)
        total_weight += row[WEIGHT]
    bound = dimension * (LOG_2PI + 1) / 2
    for i in range(dimension):
        bound += math.log(get_cholesky_entry(total, dimension, i, i))
    return bound if bound > -math.inf else math.inf  # A variance overflowed.


@compile_kernel
def fill_bounds(
    start: int, stop: int, mixtures: Array, dimension: int, out: Array, is_cancelled: Array
) -> None:
    """Fill `out` (6, mixtures) in the order of the fields of `hermix.Bounds`."""
    state = allocate_merge_state(mixtures, dimension, is_cancelled)
    sums = np.empty((mixtures.shape[1], 3))
    for b in range(start, stop):
        component_count = load_merge_state(mixtures[b], state)
        out[0, b], out[1, b], out[2, b] = _compute_pairwise_bounds(state, component_count, sums)
        out[3, b], out[5, b] = compute_basic_bound(state, component_count), math.inf
        is_diagonal = is_diagonal_row(state.rows[0], dimension)
        if is_diagonal:
            out[5, b] = _compute_single_gaussian_bound(state.rows[:component_count], dimension)
        remaining_count, min_bound = merge_greedily(state, component_count, 1)
        if remaining_count == 1 and not is_diagonal:
            out[5, b] = compute_basic_bound(state, 1)
        out[4, b] = min(min_bound, out[5, b])
