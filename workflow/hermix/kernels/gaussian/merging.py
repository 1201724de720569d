"""Greedy moment-matched merging by Runnalls's cost, for mixture reduction and the refined bound.

Full rows come with their covariances, of which only the lower triangles are used. Diagonal rows
come with empty covariances, and merge into diagonal rows by matching each coordinate's variance.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import factorise_component, set_weight
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_cholesky_entry,
    get_mean_entry,
    is_diagonal_row,
    set_mean_entry,
    set_scale,
)
from hermix.kernels.gaussian.pairs import (
    PairWorkspace,
    allocate_pair_workspace,
    fill_log_normalisers,
)
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine

_UNKNOWN = -1  # The partner of a component whose minimum cost must be recomputed.


class MergeState(NamedTuple):
    """The components of one mixture, which merging overwrites."""

    rows: Array
    covariances: Array
    log_normalisers: Array


@compile_subroutine
def allocate_merge_state(mixtures: Array, covariances: Array) -> MergeState:
    """Return an uninitialised state for one mixture of a batch."""
    rows = np.empty(mixtures.shape[1:])
    return MergeState(rows, np.empty(covariances.shape[1:]), np.empty(len(rows)))


@compile_inline
def _store_component(state: MergeState, k: int, row: Array, covariance: Array) -> None:
    for entry in range(len(row)):
        state.rows[k, entry] = row[entry]
    for a in range(state.covariances.shape[1]):
        for b in range(a + 1):
            state.covariances[k, a, b] = covariance[a, b]


@compile_inline
def load_merge_state(rows: Array, covariances: Array, state: MergeState) -> int:
    """Copy the components of positive weight into `state`, and return their number."""
    component_count = 0
    for k in range(len(rows)):
        if rows[k, WEIGHT] > 0:
            _store_component(state, component_count, rows[k], covariances[k])
            component_count += 1
    fill_log_normalisers(state.rows[:component_count], state.log_normalisers)
    return component_count


@compile_inline
def _merge_pair(state: MergeState, i: int, j: int, workspace: PairWorkspace) -> float:
    """Put the merger of components i and j in `workspace`, and return its log-normaliser.

    The result is -inf if rounding makes the merged covariance singular.
    """
    rows, covariances = state.rows, state.covariances
    covariance, row, offset = workspace
    dimension, weight = len(offset), rows[i, WEIGHT] + rows[j, WEIGHT]
    fraction_i, fraction_j = rows[i, WEIGHT] / weight, rows[j, WEIGHT] / weight
    for a in range(dimension):
        offset[a] = get_mean_entry(rows[j], a) - get_mean_entry(rows[i], a)
        set_mean_entry(row, a, get_mean_entry(rows[i], a) + fraction_j * offset[a])
    if is_diagonal_row(row, dimension):
        for a in range(dimension):
            variance = fraction_i * get_cholesky_entry(rows[i], dimension, a, a) ** 2
            variance += fraction_j * get_cholesky_entry(rows[j], dimension, a, a) ** 2
            variance += fraction_j * fraction_i * offset[a] ** 2
            set_scale(row, dimension, a, math.sqrt(variance))
        set_weight(row, dimension, 1.0)
        return row[LOG_PEAK]
    for a in range(dimension):
        for b in range(a + 1):
            within = fraction_i * covariances[i, a, b] + fraction_j * covariances[j, a, b]
            covariance[a, b] = within + fraction_j * fraction_i * offset[a] * offset[b]
    return row[LOG_PEAK] if factorise_component(1.0, covariance, row) > 0 else -math.inf


@compile_inline
def _is_cost_above(state: MergeState, i: int, j: int, limit: float) -> bool:
    """Return True only if merging i and j costs more than `limit`, without a factorisation.

    With total weight w, the cost is at least w x / (2 + 2x), where x is the ratio of the variance
    between the two components to the variance within them, along any one coordinate.
    """
    rows, covariances = state.rows, state.covariances
    weight = rows[i, WEIGHT] + rows[j, WEIGHT]
    between_factor = rows[i, WEIGHT] * rows[j, WEIGHT] * (weight - 2 * limit)
    is_above = False
    for a in range(covariances.shape[1]):
        offset = get_mean_entry(rows[j], a) - get_mean_entry(rows[i], a)
        within = rows[i, WEIGHT] * covariances[i, a, a] + rows[j, WEIGHT] * covariances[j, a, a]
        is_above |= between_factor * offset * offset > 2 * limit * weight * within
    return is_above


@compile_inline
def _find_partner(
    state: MergeState, component_count: int, i: int, workspace: PairWorkspace
) -> tuple[float, int]:
    """Return the minimum cost of merging component i with another, and that other's index."""
    rows, log_normalisers = state.rows, state.log_normalisers
    min_cost, partner = math.inf, _UNKNOWN
    for j in range(component_count):
        if j != i and not _is_cost_above(state, i, j, min_cost):
            merged = _merge_pair(state, i, j, workspace)
            cost = rows[i, WEIGHT] * (log_normalisers[i] - merged)
            cost += rows[j, WEIGHT] * (log_normalisers[j] - merged)
            if partner == _UNKNOWN or cost < min_cost:
                min_cost, partner = cost, j
    return min_cost, partner


@compile_inline
def compute_basic_bound(state: MergeState, component_count: int, dimension: int) -> float:
    """Return Σ w (H(N) - log w) over the first `component_count` components."""
    bound = 0.0
    for k in range(component_count):
        weight = state.rows[k, WEIGHT]
        bound += weight * (dimension / 2 - state.log_normalisers[k] - math.log(weight))
    return bound


@compile_subroutine
def merge_greedily(
    state: MergeState, component_count: int, target_count: int, workspace: PairWorkspace
) -> tuple[int, float]:
    """Merge down to `target_count` components, stopping early at a numerically singular merger.

    Return the number of components left and the minimum basic bound along the way.

    Each component stores its minimum cost and that partner. When the partner is merged, the stored
    cost is still a lower bound, so the search is deferred until it is the smallest of all.
    """
    rows, covariances, log_normalisers = state
    dimension = len(workspace[2])
    costs, partners = np.full(component_count, -math.inf), np.full(component_count, _UNKNOWN)
    min_bound = compute_basic_bound(state, component_count, dimension)
    while component_count > target_count:
        if component_count == 2:  # The only pair needs no search.
            partners[0], partners[1] = 1, 0
        i = int(costs[:component_count].argmin())
        while partners[i] == _UNKNOWN:
            costs[i], partners[i] = _find_partner(state, component_count, i, workspace)
            i = int(costs[:component_count].argmin())
        target, removed, last = min(i, partners[i]), max(i, partners[i]), component_count - 1
        log_normaliser = _merge_pair(state, target, removed, workspace)
        if log_normaliser == -math.inf:
            break
        weight = rows[target, WEIGHT] + rows[removed, WEIGHT]
        _store_component(state, target, workspace[1], workspace[0])
        _store_component(state, removed, rows[last], covariances[last])
        rows[target, WEIGHT] = weight
        log_normalisers[target], log_normalisers[removed] = log_normaliser, log_normalisers[last]
        costs[removed], partners[removed] = costs[last], partners[last]
        for k in range(last):
            if partners[k] in (target, removed):
                partners[k] = _UNKNOWN
            elif partners[k] == last:
                partners[k] = removed
        costs[target], partners[target] = -math.inf, _UNKNOWN
        component_count = last
        min_bound = min(min_bound, compute_basic_bound(state, component_count, dimension))
    return component_count, min_bound


@compile_kernel
def reduce_mixtures(
    start: int, stop: int, mixtures: Array, covariances: Array, out: tuple[Array, Array, Array]
) -> bool:
    """Fill `out` with the weights, means and covariances of reduced mixtures of full rows.

    Unused components copy the first, with zero weight. Return False at a singular merger.
    """
    weights, means, reduced_covariances = out
    _, target_count, dimension = means.shape
    state = allocate_merge_state(mixtures, covariances)
    workspace = allocate_pair_workspace(dimension, mixtures.shape[2])
    for b in range(start, stop):
        component_count = load_merge_state(mixtures[b], covariances[b], state)
        component_count, _ = merge_greedily(state, component_count, target_count, workspace)
        if component_count > target_count:
            return False
        for k in range(target_count):
            source = k if k < component_count else 0
            weights[b, k] = state.rows[k, WEIGHT] if k < component_count else 0.0
            for i in range(dimension):
                means[b, k, i] = get_mean_entry(state.rows[source], i)
                for j in range(dimension):
                    reduced_covariances[b, k, i, j] = state.covariances[
                        source, max(i, j), min(i, j)
                    ]
    return True
