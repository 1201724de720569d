"""A bounded function of the ratio of two densities p and q, as an integrand under (p + q)/2.

`IntegralBatch.p_components` holds (p + q)/2, with the components of q last, and `q_components`
repeats those. `parameters` holds the function's Chebyshev coefficients. A term's `variant` is 0 if
its component belongs to p, and 1 if it belongs to q.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import (
    NODE_EVALUATIONS,
    IntegralBatch,
    TermContext,
    compile_integrand,
    mark_neighbour,
)
from hermix.kernels.cubature.expectation import compute_log_density_at_node
from hermix.kernels.cubature.lattice import MAX_DIMENSION
from hermix.kernels.gaussian.components import apply_cholesky, is_well_conditioned
from hermix.kernels.gaussian.density import compute_component_log_density
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.gaussian.pairs import (
    allocate_pair_workspace,
    bound_scale_ratio,
    compute_log_overlaps,
    fill_log_normalisers,
)
from hermix.kernels.runtime.elementary import MIN_EXPONENT, exp, maximum, minimum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import SimdVector, broadcast_lanes, sqrt


@compile_inline
def evaluate_ratio_function(coefficients: Array, p: SimdVector, q: SimdVector) -> SimdVector:
    """Return a Chebyshev series on [0, 1] at √(min(p, q) / max(p, q)), by Clenshaw's recurrence."""
    twice_x = 4.0 * sqrt(minimum(p, q) / maximum(p, q)) - 2.0
    current = following = broadcast_lanes(0.0)
    for n in range(len(coefficients) - 1, 0, -1):
        current, following = twice_x * current + (coefficients[np.uint64(n)] - following), current
    return 0.5 * twice_x * current + (coefficients[0] - following)


@compile_inline
def _sum_densities(context: TermContext, rows: Array, log_reference: SimdVector) -> SimdVector:
    """Return the density of `rows` at the workspace's offset, divided by exp(`log_reference`)."""
    total = broadcast_lanes(0.0)
    for j in range(len(rows)):
        row = rows[np.uint64(j)]
        log_density = compute_component_log_density(row, context.component, context.workspace)
        total += exp(minimum(log_density - log_reference, -MIN_EXPONENT / 2))
    return total


@compile_inline
def accumulate_ratio(context: TermContext, node: Array, weight: SimdVector, sums: Array) -> None:
    """Accumulate the function. Both densities are relative to that of the term's own component."""
    apply_cholesky(context.component, node, context.workspace[0])
    log_own = compute_log_density_at_node(context.component[LOG_PEAK], node, len(node))
    p = _sum_densities(context, context.p.components, log_own) + (1.0 - context.variant)
    q = _sum_densities(context, context.q.components, log_own) + float(context.variant)
    sums[0] += weight * evaluate_ratio_function(context.parameters, p, q)


RATIO_KERNELS = compile_integrand(accumulate_ratio)


@compile_kernel
def prepare_ratio_terms(
    start: int,
    stop: int,
    batch: IntegralBatch,
    covariances: Array,
    disjoint_value: float,
    max_pruned_error: float,
) -> None:
    """Fill in each term, pruning the neighbours that add at most `max_pruned_error` each.

    `disjoint_value` is the function's value where only one of p and q has any density.
    """
    dimension, (_, component_count, row_length) = batch.dimension, batch.p_components.shape
    q_count = batch.q_components.shape[1]
    p_count, log_normalisers = component_count - q_count, np.empty(component_count)
    workspace = allocate_pair_workspace(dimension, row_length)
    for item in range(start, stop):
        b, k = divmod(item, component_count)
        components, term = batch.p_components[b], batch.terms[b, k]
        weight = components[k, WEIGHT]
        if k == 0 or item == start:
            fill_log_normalisers(components, log_normalisers)
        term.variant, term.control_index, term.scale_ratio = k >= p_count, -1, 1.0
        term.evaluations_per_point, opposite_bound = NODE_EVALUATIONS, 0.0
        for j in range(component_count):
            if j == k or weight * components[j, WEIGHT] == 0:
                continue
            _, log_affinity = compute_log_overlaps(
                components, covariances[b], log_normalisers, k, j, workspace
            )
            bound = 2 * math.sqrt(weight * components[j, WEIGHT])
            bound *= math.exp(log_affinity) if is_well_conditioned(workspace[1], dimension) else 1
            if bound <= max_pruned_error:
                term.error += bound
                continue
            mark_neighbour(batch.neighbour_masks[b, k], j if j < p_count else j + q_count)
            opposite_bound += bound if (j < p_count) != (k < p_count) else 0.0
            term.evaluations_per_point += 1
            if dimension <= MAX_DIMENSION:
                scale_ratio = bound_scale_ratio(components[k], components[j], workspace[0])
                term.scale_ratio = max(term.scale_ratio, scale_ratio)
        if opposite_bound:
            term.magnitude = weight
            term.allocation_weight = math.sqrt(weight * min(opposite_bound, weight))
        else:
            term.analytic_part = weight * disjoint_value
