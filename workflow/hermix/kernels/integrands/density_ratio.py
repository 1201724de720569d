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
    mark_neighbour,
)
from hermix.kernels.cubature.expectation import compute_log_density_at_node
from hermix.kernels.cubature.lattice import MAX_DIMENSION
from hermix.kernels.cubature.reflections import compile_reflected_integrand
from hermix.kernels.gaussian.components import apply_cholesky
from hermix.kernels.gaussian.density import compute_component_log_density
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.gaussian.pairs import bound_scale_ratio
from hermix.kernels.gaussian.ratio_bounds import (
    allocate_quadratic_forms,
    bound_affinity,
    fill_own_form,
)
from hermix.kernels.integrands.ratio_function import evaluate_ratio_function
from hermix.kernels.runtime.elementary import MIN_EXPONENT, exp, minimum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import SimdVector, broadcast_lanes

_DEVIATION_RATIO = 0.2  # Of a typical term's `deviation` to its allocation weight.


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


RATIO_KERNELS = compile_reflected_integrand(accumulate_ratio)


@compile_kernel
def prepare_ratio_terms(
    start: int,
    stop: int,
    batch: IntegralBatch,
    disjoint_value: float,
    max_pruned_error: float,
) -> None:
    """Fill in each term, pruning the neighbours that add at most `max_pruned_error` each.

    `disjoint_value` is the function's value where only one of p and q has any density.
    """
    dimension, component_count = batch.dimension, batch.terms.shape[1]
    q_count, forms = batch.q_components.shape[1], allocate_quadratic_forms(dimension)
    columns = np.empty((min(dimension, MAX_DIMENSION), min(dimension, MAX_DIMENSION)))
    p_count = component_count - q_count
    for item in range(start, stop):
        b, k = divmod(item, component_count)
        components, term = batch.p_components[b], batch.terms[b, k]
        weight = components[k, WEIGHT]
        fill_own_form(components[k], forms)
        term.variant, term.control_index, term.scale_ratio = k >= p_count, -1, 1.0
        term.evaluations_per_point, opposite_bound = NODE_EVALUATIONS, 0.0
        for j in range(component_count):
            if j == k or weight * components[j, WEIGHT] == 0:
                continue
            affinity, size = bound_affinity(
                components[k], components[j], max_pruned_error / 2, forms
            )
            bound = 2 * affinity
            if bound <= max_pruned_error:
                term.error += bound
                continue
            mark_neighbour(batch.neighbour_masks[b, k], j if j < p_count else j + q_count)
            opposite_bound += bound if (j < p_count) != (k < p_count) else 0.0
            term.evaluations_per_point += 1
            term.log_density_size = max(term.log_density_size, weight * size)
            if dimension <= MAX_DIMENSION:
                scale_ratio = bound_scale_ratio(components[k], components[j], columns)
                term.scale_ratio = max(term.scale_ratio, scale_ratio)
        if opposite_bound:
            term.magnitude = weight
            term.allocation_weight = math.sqrt(weight * min(opposite_bound, weight))
            term.deviation = _DEVIATION_RATIO * term.allocation_weight
        else:
            term.analytic_part = weight * disjoint_value
