"""Closed-form bounds on the entropy of packed mixtures, full or diagonal."""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_2PI, factorise_component
from hermix.kernels.gaussian.layout import (
    WEIGHT,
    get_cholesky_entry,
    get_mean_entry,
    is_diagonal_row,
)
from hermix.kernels.gaussian.merging import (
    MergeState,
    allocate_merge_state,
    compute_basic_bound,
    load_merge_state,
    merge_greedily,
)
from hermix.kernels.gaussian.pairs import (
    PairWorkspace,
    allocate_pair_workspace,
    compute_expected_log_density,
    compute_log_overlaps,
)
from hermix.kernels.runtime.jit import compile_inline, compile_kernel

_MIN_DETERMINANT = 1e-4  # Of a correlation matrix. Above it, rounding changes a bound by < 1e-11.


@compile_inline
def _compute_pairwise_bounds(
    state: MergeState, component_count: int, sums: Array, workspace: PairWorkspace
) -> tuple[float, float, float]:
    """Return the Jensen, Bhattacharyya and Kullback–Leibler bounds."""
    rows, covariances, log_normalisers = state
    whitened = workspace[2]
    half_dimension = len(whitened) / 2
    # Each sum is relative to the component's term with itself, so it starts from its weight.
    for i in range(component_count):
        sums[i, :] = rows[i, WEIGHT]
        for j in range(i):
            log_product, log_coefficient = compute_log_overlaps(
                rows, covariances, log_normalisers, i, j, workspace
            )
            coefficient = math.exp(log_coefficient)
            for k, other in ((i, j), (j, i)):
                log_ratio = log_product - log_normalisers[k] + half_dimension * math.log(2.0)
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


@compile_inline
def _add_outer_product(factor: Array, vector: Array) -> None:
    """Add v vᵀ to Uᵀ U, by Givens rotations of the upper triangular `factor`. v is overwritten."""
    for i in range(len(vector)):
        if vector[i]:
            norm = math.sqrt(factor[i, i] ** 2 + vector[i] ** 2)
            cosine, sine = factor[i, i] / norm, vector[i] / norm
            for j in range(i, len(vector)):
                entry = factor[i, j]
                factor[i, j] = cosine * entry + sine * vector[j]
                vector[j] = cosine * vector[j] - sine * entry


@compile_inline
def _compute_single_gaussian_bound(rows: Array, workspace: PairWorkspace) -> float:
    """Return the entropy of the Gaussian with the mixture's covariance.

    The covariance is accumulated as a Cholesky factor. As a matrix it would lose the components'
    own widths to rounding once their means are 1e8 standard deviations apart.
    """
    factor, mean, vector = workspace
    dimension = len(vector)
    factor[:] = 0.0
    for row in rows:
        for j in range(dimension):
            if is_diagonal_row(row, dimension):
                scale = get_cholesky_entry(row, dimension, j, j)
                factor[j, j] = math.sqrt(factor[j, j] ** 2 + row[WEIGHT] * scale**2)
                continue
            for i in range(dimension):
                entry = get_cholesky_entry(row, dimension, i, j) if i >= j else 0.0
                vector[i] = math.sqrt(row[WEIGHT]) * entry
            _add_outer_product(factor, vector)
    # Welford's recurrence adds the scatter of the means, relative to the first.
    total_weight = rows[0, WEIGHT]
    mean[:dimension] = 0.0
    for row in rows[1:]:
        fraction = row[WEIGHT] / (total_weight + row[WEIGHT])
        for i in range(dimension):
            offset = get_mean_entry(row, i) - get_mean_entry(rows[0], i) - mean[i]
            mean[i] += fraction * offset
            vector[i] = math.sqrt(total_weight * fraction) * offset
        _add_outer_product(factor, vector)
        total_weight += row[WEIGHT]
    bound = dimension * (LOG_2PI + 1) / 2
    for i in range(dimension):
        bound += math.log(factor[i, i])
    return bound if bound > -math.inf else math.inf  # A variance overflowed.


@compile_inline
def _is_merger_accurate(state: MergeState, row: Array) -> bool:
    """Return whether the first component has a full matrix whose determinant is accurate."""
    covariance = state.covariances[0]
    return len(covariance) > 0 and factorise_component(1.0, covariance, row) > _MIN_DETERMINANT


@compile_kernel
def fill_bounds(
    start: int, stop: int, mixtures: Array, covariances: Array, dimension: int, out: Array
) -> None:
    """Fill `out` (6, mixtures) in the order of the fields of `hermix.Bounds`."""
    state = allocate_merge_state(mixtures, covariances)
    sums = np.empty((mixtures.shape[1], 3))
    workspace = allocate_pair_workspace(dimension, mixtures.shape[2])
    for b in range(start, stop):
        component_count = load_merge_state(mixtures[b], covariances[b], state)
        out[0, b], out[1, b], out[2, b] = _compute_pairwise_bounds(
            state, component_count, sums, workspace
        )
        out[3, b] = compute_basic_bound(state, component_count, dimension)
        remaining_count, min_bound = merge_greedily(state, component_count, 1, workspace)
        if remaining_count == 1 and _is_merger_accurate(state, workspace[1]):
            out[5, b] = compute_basic_bound(state, 1, dimension)
        else:
            load_merge_state(mixtures[b], covariances[b], state)
            out[5, b] = _compute_single_gaussian_bound(state.rows[:component_count], workspace)
        out[4, b] = min(min_bound, out[5, b])
