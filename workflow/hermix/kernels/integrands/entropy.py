"""The entropy as an integrand: each term is the telescoped overlap with broader components."""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import (
    NODE_EVALUATIONS,
    IntegralBatch,
    TermContext,
    mark_neighbour,
)
from hermix.kernels.cubature.expectation import compute_log_density_at_node, compute_overlap
from hermix.kernels.cubature.lattice import MAX_DIMENSION
from hermix.kernels.cubature.reflections import compile_reflected_integrand
from hermix.kernels.gaussian.components import apply_cholesky
from hermix.kernels.gaussian.density import compute_mixture_log_density, find_max_log_peak
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.gaussian.pairs import bound_scale_ratio, fill_log_normalisers
from hermix.kernels.gaussian.ratio_bounds import (
    allocate_quadratic_forms,
    bound_affinity,
    fill_own_form,
)
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import SimdVector

_OVERLAP_FACTOR = 2 * math.log(2)  # Times the weighted Bhattacharyya coefficient, it is a bound.


@compile_inline
def compute_entropy_log_densities(
    context: TermContext, node: Array
) -> tuple[SimdVector, SimdVector]:
    """Return the weighted log-density at `node` of the component, and of its neighbours."""
    component, neighbours, workspace = context.component, context.p.components, context.workspace
    apply_cholesky(component, node, workspace[0])
    return (
        compute_log_density_at_node(component[LOG_PEAK], node, len(node)),
        compute_mixture_log_density(
            neighbours, find_max_log_peak(neighbours), component, workspace
        ),
    )


@compile_inline
def accumulate_entropy(context: TermContext, node: Array, weight: SimdVector, sums: Array) -> None:
    """Accumulate the negative overlap."""
    log_component, log_neighbours = compute_entropy_log_densities(context, node)
    sums[0] += weight * (0.0 - compute_overlap(log_component - log_neighbours))


ENTROPY_KERNELS = compile_reflected_integrand(accumulate_entropy)


@compile_kernel
def prepare_entropy_terms(
    start: int, stop: int, batch: IntegralBatch, max_pruned_error: float
) -> None:
    """Fill in each term, pruning the neighbours that add at most `max_pruned_error` each.

    If `max_pruned_error` is infinite, no pair is examined, and the error bounds all overlap.
    """
    dimension, component_count = batch.dimension, batch.terms.shape[1]
    forms, log_normalisers = allocate_quadratic_forms(dimension), np.empty(component_count)
    columns = np.empty((min(dimension, MAX_DIMENSION), min(dimension, MAX_DIMENSION)))
    for item in range(start, stop):
        b, k = divmod(item, component_count)
        components, term = batch.p_components[b], batch.terms[b, k]
        weight = components[k, WEIGHT]
        if k == 0 or item == start:
            fill_log_normalisers(components, log_normalisers)
        if weight == 0:
            continue
        term.control_index = -1
        term.analytic_part = weight * (dimension / 2 - components[k, LOG_PEAK])
        if max_pruned_error == math.inf:
            term.error = -weight * math.log(weight)
            continue
        term.evaluations_per_point, term.scale_ratio, total_bound = NODE_EVALUATIONS, 1.0, 0.0
        fill_own_form(components[k], forms)
        for j in range(component_count):
            is_tied = log_normalisers[j] == log_normalisers[k]
            is_broader = j < k if is_tied else log_normalisers[j] < log_normalisers[k]
            if not (is_broader and components[j, WEIGHT] > 0):
                continue
            # The term is subadditive in its neighbours, and component j adds at most `bound`.
            target = max_pruned_error / _OVERLAP_FACTOR
            affinity, size = bound_affinity(components[k], components[j], target, forms)
            bound = _OVERLAP_FACTOR * affinity
            if bound <= max_pruned_error:
                term.error += bound
                continue
            mark_neighbour(batch.neighbour_masks[b, k], j)
            term.magnitude, total_bound = weight, total_bound + bound
            term.log_density_size = max(term.log_density_size, weight * size)
            term.evaluations_per_point += 1
            if dimension <= MAX_DIMENSION:
                scale_ratio = bound_scale_ratio(components[k], components[j], columns)
                term.scale_ratio = max(term.scale_ratio, scale_ratio)
        term.allocation_weight = term.deviation = math.sqrt(weight * min(total_bound, weight))
