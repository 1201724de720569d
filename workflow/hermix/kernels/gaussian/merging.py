"""Greedy moment-matched merging by Runnalls's cost, for mixture reduction and the refined bound.

Diagonal rows merge into diagonal rows, by matching each coordinate's variance.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_2PI, set_weight
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_cholesky_entry,
    get_mean_entry,
    is_diagonal_row,
    set_mean_entry,
)
from hermix.kernels.gaussian.pairs import (
    PairWorkspace,
    allocate_pair_workspace,
)
from hermix.kernels.gaussian.sums import add_outer_product, factorise_sum
from hermix.kernels.runtime.elementary import log
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    select_greater,
)

_UNKNOWN = -1  # The partner of a component whose minimum cost must be recomputed.
_MIN_SIMD_COUNT, _MAX_SIMD_DIMENSION = 4, 32  # Beyond these, costs are computed one at a time.
_MIN_DETERMINANT = 1e-9  # Of a correlation matrix. Above it, rounding changes a cost by under 1e-6.
_MIN_PRODUCT = 1e-300
_index = np.uint64  # An unsigned index needs no test for indexing from the end.


class MergeState(NamedTuple):
    """The components of one mixture, which merging overwrites."""

    rows: Array
    variances: Array  # (K, d)
    log_normalisers: Array
    moments: Array  # (tiles or 0, length, lanes): weight, log-normaliser, mean and lower triangle
    costs: Array  # (1, tiles + d² + d, lanes): a cost for each component, then workspace
    workspace: PairWorkspace
    is_cancelled: Array  # See `run_parallel`.


@compile_subroutine
def allocate_merge_state(mixtures: Array, dimension: int, is_cancelled: Array) -> MergeState:
    """Return an uninitialised state for one mixture of a batch."""
    rows = np.empty(mixtures.shape[1:])
    variances, log_normalisers = np.empty((len(rows), dimension)), np.empty(len(rows))
    workspace = allocate_pair_workspace(dimension, rows.shape[1])
    has_moments = dimension <= _MAX_SIMD_DIMENSION and not is_diagonal_row(rows[0], dimension)
    tile_count = -(-len(rows) // LANE_COUNT) if has_moments and len(rows) >= _MIN_SIMD_COUNT else 0
    moments = allocate_tile(tile_count, rows.shape[1] - dimension)
    costs = allocate_tile(1, tile_count + dimension * (dimension + 1) if tile_count else 0)
    return MergeState(rows, variances, log_normalisers, moments, costs, workspace, is_cancelled)


@compile_inline
def _store_component(state: MergeState, k: int, row: Array, log_normaliser: float) -> None:
    dimension = state.variances.shape[1]
    for entry in range(len(row)):
        state.rows[k, entry] = row[entry]
    for a in range(dimension):
        variance = 0.0
        for b in range(a if is_diagonal_row(row, dimension) else 0, a + 1):
            variance += get_cholesky_entry(row, dimension, a, b) ** 2
        state.variances[k, a] = variance
    state.log_normalisers[k] = log_normaliser
    if len(state.moments):
        moments, entry = state.moments[k // LANE_COUNT, :, k % LANE_COUNT], 2 + dimension
        moments[0], moments[1] = row[WEIGHT], log_normaliser
        for a in range(dimension):
            moments[2 + a] = get_mean_entry(row, a)
            for b in range(a + 1):
                total = 0.0
                for c in range(b + 1):
                    total += get_cholesky_entry(row, dimension, a, c) * get_cholesky_entry(
                        row, dimension, b, c
                    )
                moments[entry], entry = total, entry + 1


@compile_inline
def load_merge_state(rows: Array, state: MergeState) -> int:
    """Copy the components of positive weight into `state`, and return their number."""
    component_count = 0
    for row in rows:
        if row[WEIGHT] > 0:
            _store_component(state, component_count, row, row[LOG_PEAK] - math.log(row[WEIGHT]))
            component_count += 1
    return component_count


@compile_inline
def _merge_pair(state: MergeState, i: int, j: int) -> float:
    """Put the merger of components i and j in the workspace's row, and return its log-normaliser.

    The result is -inf if a variance overflows.
    """
    first, second, (matrix, row, offset) = state.rows[i], state.rows[j], state.workspace
    weight = first[WEIGHT] + second[WEIGHT]
    fractions = first[WEIGHT] / weight, second[WEIGHT] / weight
    factorise_sum(first, second, fractions, row, matrix)
    for a in range(len(offset)):
        difference = get_mean_entry(second, a) - get_mean_entry(first, a)
        set_mean_entry(row, a, get_mean_entry(first, a) + fractions[1] * difference)
        offset[a] = math.sqrt(fractions[0] * fractions[1]) * difference
    add_outer_product(row, offset)
    for a in range(len(offset)):
        if not get_cholesky_entry(row, len(offset), a, a) < math.inf:
            return -math.inf
    set_weight(row, len(offset), 1.0)
    return row[LOG_PEAK]


@compile_inline
def _is_cost_above(state: MergeState, i: int, j: int, limit: float) -> bool:
    """Return True only if merging i and j costs more than `limit`, without a factorisation.

    With total weight w, the cost is at least w x / (2 + 2x), where x is the ratio of the variance
    between the two components to the variance within them, along any one coordinate.
    """
    rows, variances = state.rows, state.variances
    weight = rows[i, WEIGHT] + rows[j, WEIGHT]
    between_factor = rows[i, WEIGHT] * rows[j, WEIGHT] * (weight - 2 * limit)
    is_above = False
    for a in range(variances.shape[1]):
        offset = get_mean_entry(rows[j], a) - get_mean_entry(rows[i], a)
        within = rows[i, WEIGHT] * variances[i, a] + rows[j, WEIGHT] * variances[j, a]
        is_above |= between_factor * offset * offset > 2 * limit * weight * within
    return is_above


@compile_inline
def _estimate_costs(
    own: Array, others: Array, variances: Array, log_peak: float, workspace: Array
) -> SimdVector:
    """Return the costs of merging one component with a tile of others, from their `moments`.

    This is an LDLᵀ factorisation of the merged matrices, so a lane is NaN where that is inaccurate.
    `log_peak` is the log-normaliser of the diagonal matrix of the component's `variances`.
    """
    dimension, weight = len(variances), own[0] + others[0]
    own_fraction = own[0] / weight
    fraction = others[0] / weight
    offsets, entry = workspace[dimension * dimension :], 2 + dimension
    determinant = diagonal_product = broadcast_lanes(1.0)  # Both relative to `variances`.
    for a in range(dimension):
        offsets[a] = others[_index(2 + a)] - own[_index(2 + a)]
        scaled_offset = own_fraction * fraction * offsets[a]
        # Row a of the workspace receives row a of L D, then 1 / D[a]; column a receives that of Lᵀ.
        for b in range(a + 1):
            value = own_fraction * own[_index(entry)] + fraction * others[_index(entry)]
            value, entry = value + scaled_offset * offsets[b], entry + 1
            if b == a:
                diagonal_product *= value * (1 / variances[a])
            for c in range(b):
                value -= workspace[_index(a * dimension + c)] * workspace[_index(c * dimension + b)]
            if b < a:
                workspace[_index(a * dimension + b)] = value
                workspace[_index(b * dimension + a)] = value * workspace[_index(b * dimension + b)]
        determinant *= select_greater(value, 0.0, value * (1 / variances[a]), 0.0)
        if a + 1 < dimension:
            workspace[_index(a * dimension + a)] = 1.0 / value
    merged = log_peak - 0.5 * log(determinant)
    costs = own[0] * (own[1] - merged) + others[0] * (others[1] - merged)
    return select_greater(
        determinant, _MIN_DETERMINANT * diagonal_product + _MIN_PRODUCT, costs, math.nan
    )


@compile_inline
def _find_partner(state: MergeState, component_count: int, i: int) -> tuple[float, int]:
    """Return the minimum cost of merging component i with another, and that other's index."""
    rows, log_normalisers = state.rows, state.log_normalisers
    min_cost, partner = math.inf, _UNKNOWN
    has_estimates = len(state.moments) > 0 and component_count >= _MIN_SIMD_COUNT
    if has_estimates:
        own, vectors = state.moments[i // LANE_COUNT, :, i % LANE_COUNT], as_lanes(state.costs)[0]
        variances, log_peak = state.variances[i], 0.0
        for variance in variances:
            log_peak -= (LOG_2PI + math.log(variance)) / 2
        for tile in range(-(-component_count // LANE_COUNT)):
            others, workspace = as_lanes(state.moments)[tile], vectors[len(state.moments) :]
            vectors[tile] = _estimate_costs(own, others, variances, log_peak, workspace)
    estimates = state.costs.reshape(-1)
    for j in range(component_count):
        cost = estimates[j] if has_estimates else math.nan
        if j == i or (cost >= min_cost and partner != _UNKNOWN):
            continue
        if math.isnan(cost):
            if _is_cost_above(state, i, j, min_cost):
                continue
            merged = _merge_pair(state, i, j)
            cost = rows[i, WEIGHT] * (log_normalisers[i] - merged)
            cost += rows[j, WEIGHT] * (log_normalisers[j] - merged)
        if partner == _UNKNOWN or cost < min_cost:
            min_cost, partner = cost, j
    return min_cost, partner


@compile_inline
def _compute_bound_term(state: MergeState, k: int) -> float:
    weight, dimension = state.rows[k, WEIGHT], state.variances.shape[1]
    return weight * (dimension / 2 - state.log_normalisers[k] - math.log(weight))


@compile_inline
def compute_basic_bound(state: MergeState, component_count: int) -> float:
    """Return Σ w (H(N) - log w) over the first `component_count` components."""
    bound = 0.0
    for k in range(component_count):
        bound += _compute_bound_term(state, k)
    return bound


@compile_inline
def _find_minimum(values: Array) -> int:
    """Return the index of the first minimum. It runs and compiles faster than numba's `argmin`."""
    index, minimum = 0, values[0]
    for k in range(1, len(values)):
        if values[k] < minimum:
            index, minimum = k, values[k]
    return index


@compile_subroutine
def merge_greedily(state: MergeState, component_count: int, target_count: int) -> tuple[int, float]:
    """Merge down to `target_count` components, stopping early if a variance overflows.

    Return the number of components left and the minimum basic bound along the way.

    Each component stores its minimum cost and that partner. When the partner is merged, the stored
    cost is still a lower bound, so the search is deferred until it is the smallest of all.
    """
    rows, log_normalisers = state.rows, state.log_normalisers
    costs, partners = np.full(component_count, -math.inf), np.full(component_count, _UNKNOWN)
    bound = min_bound = compute_basic_bound(state, component_count)
    while component_count > target_count:
        if component_count == 2:  # The only pair needs no search.
            partners[0], partners[1] = 1, 0
        i = _find_minimum(costs[:component_count])
        while partners[i] == _UNKNOWN:
            if state.is_cancelled[0]:
                return component_count, min_bound
            costs[i], partners[i] = _find_partner(state, component_count, i)
            i = _find_minimum(costs[:component_count])
        target, removed, last = min(i, partners[i]), max(i, partners[i]), component_count - 1
        log_normaliser = _merge_pair(state, target, removed)
        if log_normaliser == -math.inf:
            break
        bound -= _compute_bound_term(state, target) + _compute_bound_term(state, removed)
        merger = state.workspace[1]
        merger[WEIGHT] = rows[target, WEIGHT] + rows[removed, WEIGHT]
        _store_component(state, target, merger, log_normaliser)
        _store_component(state, removed, rows[last], log_normalisers[last])
        bound += _compute_bound_term(state, target)
        costs[removed], partners[removed] = costs[last], partners[last]
        for k in range(last):
            if partners[k] in (target, removed):
                partners[k] = _UNKNOWN
            elif partners[k] == last:
                partners[k] = removed
        costs[target], partners[target] = -math.inf, _UNKNOWN
        component_count = last
        min_bound = min(min_bound, bound)
    return component_count, min_bound


@compile_kernel
def reduce_mixtures(
    start: int, stop: int, mixtures: Array, dimension: int, out: Array, is_cancelled: Array
) -> bool:
    """Fill `out` with the weights, means and factors of reduced mixtures, as packed rows.

    Unused rows copy the first, with zero weight. Return False if a variance overflows.
    """
    state, target_count = allocate_merge_state(mixtures, dimension, is_cancelled), out.shape[1]
    for b in range(start, stop):
        component_count = load_merge_state(mixtures[b], state)
        component_count, _ = merge_greedily(state, component_count, target_count)
        if component_count > target_count:
            return False
        for k in range(target_count):
            for entry in range(out.shape[2]):
                out[b, k, entry] = state.rows[k if k < component_count else 0, entry]
        out[b, component_count:, WEIGHT] = 0.0
    return True
