"""Entropy as a sum of expectations under each component, by a fixed quadrature rule.

`compute_entropy_term` holds the formula. The three kernels differ only in what the lanes hold
(nodes, components or whole mixtures), so that every shape of input fills them.

A rule is an array with one row per node: its coordinates, then its weight.
"""

from hermix._typing import Array
from hermix.kernels.gaussian.components import apply_cholesky, load_lanes, store_lanes
from hermix.kernels.gaussian.density import (
    Workspace,
    allocate_workspace,
    compute_mixture_log_density,
    find_max_log_peak,
)
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.runtime.elementary import (
    MIN_EXPONENT,
    compute_log1p_ratio,
    exp,
    maximum,
    minimum,
)
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    select_greater,
    sum_lanes,
)


@compile_inline
def compute_log_density_at_node(log_peak: SimdVector, node: Array, dimension: int) -> SimdVector:
    """Return a component's weighted log-density at one of its own standardised nodes."""
    value = broadcast_lanes(log_peak)
    for i in range(dimension):
        value -= 0.5 * node[i] * node[i]
    return value


@compile_inline
def _expand_log_ratio(log_ratio: SimdVector) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Return s = min(r, 1/r), log1p(s)/s and log1p(1/s), for any `log_ratio` = log r."""
    log_ratio = minimum(log_ratio, -MIN_EXPONENT)
    magnitude = maximum(log_ratio, 0.0 - log_ratio)
    small = exp(0.0 - magnitude)
    ratio = compute_log1p_ratio(small)
    return small, ratio, magnitude + small * ratio


@compile_inline
def compute_overlap_parts(log_ratio: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return log1p(1/r) and log1p(r)/r, whose sum is `compute_overlap(log_ratio)`."""
    small, ratio, log1p_large = _expand_log_ratio(log_ratio)
    return (
        select_greater(log_ratio, 0.0, small * ratio, log1p_large),
        select_greater(log_ratio, 0.0, small * log1p_large, ratio),
    )


@compile_inline
def compute_overlap(log_ratio: SimdVector) -> SimdVector:
    """Return the telescoped integrand log1p(1/r) + log1p(r)/r, for any `log_ratio` = log r."""
    small, ratio, log1p_large = _expand_log_ratio(log_ratio)
    return select_greater(log_ratio, 0.0, small * (ratio + log1p_large), log1p_large + ratio)


@compile_inline
def evaluate_node(
    log_peak: SimdVector, node: Array, log_density: SimdVector, telescoped: bool
) -> SimdVector:
    """Return one node's weighted contribution to a term.

    `log_density` is that of the whole mixture, or of the broader components if `telescoped`.
    """
    dimension, value = len(node) - 1, log_density
    if telescoped:
        log_ratio = compute_log_density_at_node(log_peak, node, dimension) - log_density
        value = compute_overlap(log_ratio) + log_peak - dimension / 2
    return 0.0 - node[dimension] * value


@compile_inline
def compute_entropy_term(
    component: Array, mixture: Array, k: int, rule: Array, telescoped: bool, workspace: Workspace
) -> SimdVector:
    """Return the entropy term of `component`, which has index k in `mixture`.

    The paper's term is -w E[log g]. The telescoped term is w (H(N) - log w - E[overlap]), against
    the components before k, which must be the broader ones.
    """
    neighbours = mixture[:k] if telescoped else mixture
    total, max_log_peak = broadcast_lanes(0.0), find_max_log_peak(neighbours)
    for m in range(len(rule)):
        node = rule[m]
        apply_cholesky(component, node, workspace[0])
        log_density = compute_mixture_log_density(neighbours, max_log_peak, component, workspace)
        total += evaluate_node(component[LOG_PEAK], node, log_density, telescoped)
    return component[WEIGHT] * total


@compile_kernel
def integrate_simd_nodes(
    start: int, stop: int, mixtures: Array, rule_tiles: Array, telescoped: bool, out: Array
) -> None:
    """Fill `out`, shape (mixtures, components), with terms. An item is one component."""
    rule = as_lanes(rule_tiles)
    workspace = allocate_workspace(rule.shape[1] - 1)
    for item in range(start, stop):
        b, k = divmod(item, mixtures.shape[1])
        term = compute_entropy_term(mixtures[b, k], mixtures[b], k, rule, telescoped, workspace)
        out[b, k] = sum_lanes(term)


@compile_kernel
def integrate_simd_components(
    start: int, stop: int, mixtures: Array, rule: Array, out: Array
) -> None:
    """Fill `out`, shape (mixtures, tiles), with sums of the paper's terms. An item is a tile."""
    workspace = allocate_workspace(rule.shape[1] - 1)
    tile = allocate_tile(1, mixtures.shape[2])[0]
    for item in range(start, stop):
        b, n = divmod(item, out.shape[1])
        load_lanes(mixtures[b], n * LANE_COUNT, tile)
        tile[WEIGHT, mixtures.shape[1] - n * LANE_COUNT :] = 0.0
        terms = compute_entropy_term(as_lanes(tile), mixtures[b], 0, rule, False, workspace)
        out[b, n] = sum_lanes(terms)


@compile_kernel
def integrate_simd_mixtures(
    start: int, stop: int, mixtures: Array, rule: Array, telescoped: bool, out: Array
) -> None:
    """Fill `out`, shape (mixtures,), with entropies. An item is LANE_COUNT mixtures."""
    batch_size, component_count, row_length = mixtures.shape
    workspace = allocate_workspace(rule.shape[1] - 1)
    tile = allocate_tile(component_count, row_length)
    mixture = as_lanes(tile)
    flat_mixtures, flat_tile = mixtures.reshape((batch_size, -1)), tile.reshape((-1, LANE_COUNT))
    for first in range(start * LANE_COUNT, stop * LANE_COUNT, LANE_COUNT):
        load_lanes(flat_mixtures, first, flat_tile)
        entropies = broadcast_lanes(0.0)
        for k in range(component_count):
            entropies += compute_entropy_term(mixture[k], mixture, k, rule, telescoped, workspace)
        store_lanes(entropies, out, first)
