"""KL(p ‖ q) as an integrand: log p - log q under each component of p, less a control variate.

The control variate is log p_k - log q_c, where q_c is the component of q with the largest
expected log-density under p_k. What remains is log(p / p_k) - log(q / q_c), to which only the
components that compete with p_k or q_c contribute.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import (
    MIN_POINT_COUNT,
    NODE_EVALUATIONS,
    IntegralBatch,
    TermContext,
    allocate_term_buffers,
    load_term,
    mark_neighbour,
)
from hermix.kernels.cubature.expectation import compute_log_density_at_node
from hermix.kernels.cubature.lattice import MAX_DIMENSION
from hermix.kernels.cubature.reflections import compile_reflected_integrand
from hermix.kernels.gaussian.components import apply_cholesky
from hermix.kernels.gaussian.density import (
    compute_component_log_density,
    compute_mixture_log_density,
    find_max_log_peak,
)
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.gaussian.pairs import bound_scale_ratio, compute_expected_log_density
from hermix.kernels.gaussian.ratio_bounds import (
    allocate_quadratic_forms,
    bound_expected_log1p,
    fill_quadratic_form,
)
from hermix.kernels.runtime.elementary import maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    as_lanes,
    extract_lane,
    sum_lanes,
)

_TAIL_DEVIATIONS = 3
_MAX_LOG_PEAK_RATIO = 10  # A taller spike has too little volume to matter.
_CONTROL_PREFERENCE = 2  # The control variate is dropped only if that halves the variance.
_PILOT_STANDARD_ERRORS = 2
_LOG_RATIO, _RESIDUAL, _DENSITY_DROP = range(3)


@compile_inline
def compute_divergence_residual(
    context: TermContext, node: Array
) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Return log p - log q less any control variate at `node`, then log p and log q."""
    component, workspace = context.component, context.workspace
    p, q = context.p.components, context.q.components
    apply_cholesky(component, node, workspace[0])
    log_p = compute_mixture_log_density(p, find_max_log_peak(p), component, workspace)
    log_q = compute_mixture_log_density(q, find_max_log_peak(q), component, workspace)
    if context.control_index < 0:
        return log_p - log_q, log_p, log_q
    control = context.q_components[context.control_index]
    p_excess = log_p - compute_log_density_at_node(component[LOG_PEAK], node, len(node))
    q_excess = log_q - compute_component_log_density(control, component, workspace)
    return p_excess - q_excess, log_p, log_q


@compile_inline
def accumulate_divergence(
    context: TermContext, node: Array, weight: SimdVector, sums: Array
) -> None:
    """Accumulate the residual."""
    sums[0] += weight * compute_divergence_residual(context, node)[0]


DIVERGENCE_KERNELS = compile_reflected_integrand(accumulate_divergence)


@compile_kernel
def prepare_divergence_terms(
    start: int, stop: int, batch: IntegralBatch, max_pruned_error: float
) -> None:
    """Choose each term's control variate, and prune neighbours that add at most the given error."""
    dimension, p_count = batch.dimension, batch.terms.shape[1]
    forms, whitened = allocate_quadratic_forms(dimension), np.empty(dimension)
    columns = np.empty((min(dimension, MAX_DIMENSION), min(dimension, MAX_DIMENSION)))
    expected_logs = np.empty(p_count + batch.q_components.shape[1])
    for item in range(start, stop):
        b, k = divmod(item, p_count)
        term, p, q = batch.terms[b, k], batch.p_components[b], batch.q_components[b]
        component, weight = p[k], p[k, WEIGHT]
        if weight == 0:
            continue
        control_bit = p_count
        for bit in range(len(expected_logs)):
            other = p[bit] if bit < p_count else q[bit - p_count]
            expected_logs[bit] = compute_expected_log_density(component, other, whitened)
            if other[WEIGHT] == 0:
                expected_logs[bit] = -math.inf
            if bit > p_count and expected_logs[bit] > expected_logs[control_bit]:
                control_bit = bit
        term.control_index, term.scale_ratio = control_bit - p_count, 1.0
        own_expected_log = component[LOG_PEAK] - dimension / 2
        term.analytic_part = weight * (own_expected_log - expected_logs[control_bit])
        neighbour_count, max_bound = 0, max_pruned_error / weight
        for bit in range(len(expected_logs)):
            other = p[bit] if bit < p_count else q[bit - p_count]
            base_bit = k if bit < p_count else control_bit
            base = component if bit < p_count else q[term.control_index]
            if bit in (0, p_count):
                fill_quadratic_form(component, base, forms, 0)
            if other[WEIGHT] == 0:
                continue
            if bit != base_bit:
                mean_log_ratio = expected_logs[bit] - expected_logs[base_bit]
                rows = component, other, base
                bound = bound_expected_log1p(rows, mean_log_ratio, max_bound, forms)
                if bound <= max_bound:
                    term.error += weight * bound
                    continue
            mark_neighbour(batch.neighbour_masks[b, k], bit)
            neighbour_count += 1
            size = abs(other[LOG_PEAK] - component[LOG_PEAK]) + other[LOG_PEAK] - expected_logs[bit]
            term.log_density_size = max(term.log_density_size, 2 * weight * size)
            if dimension <= MAX_DIMENSION:
                scale_ratio = bound_scale_ratio(component, other, columns)
                term.scale_ratio = max(term.scale_ratio, scale_ratio)
        term.evaluations_per_point = NODE_EVALUATIONS + neighbour_count
        # With only p_k and q_c, the control variate is the whole term.
        term.magnitude = weight if neighbour_count > 2 else 0.0


@compile_kernel
def run_pilot_sample(start: int, stop: int, batch: IntegralBatch, node_tiles: Array) -> None:
    """Estimate each term's mean and magnitude, and drop a control variate that adds variance."""
    nodes, buffers = as_lanes(node_tiles), allocate_term_buffers(batch)
    point_count = len(nodes) * LANE_COUNT
    moments = np.empty((3, 2))  # The mean and the mean square of each quantity.
    for item in range(start, stop):
        b, k = divmod(item, batch.terms.shape[1])
        term = batch.terms[b, k]
        if term.magnitude == 0:
            continue
        context = load_term(batch, b, k, buffers)
        component, control = context.component, context.q_components[term.control_index]
        for quantity in range(3):
            moments[quantity, 0] = moments[quantity, 1] = 0.0
        for n in range(len(nodes)):
            residual = compute_divergence_residual(context, nodes[n])[0]
            log_control = compute_component_log_density(control, component, context.workspace)
            log_own = compute_log_density_at_node(component[LOG_PEAK], nodes[n], batch.dimension)
            _add_moments(residual + (log_own - log_control), point_count, moments[_LOG_RATIO])
            _add_moments(residual, point_count, moments[_RESIDUAL])
            _add_moments(control[LOG_PEAK] - log_control, point_count, moments[_DENSITY_DROP])
        weight, chosen = component[WEIGHT], moments[_RESIDUAL]
        if _CONTROL_PREFERENCE * _get_variance(moments[_LOG_RATIO]) < _get_variance(chosen):
            chosen, term.control_index, term.analytic_part = moments[_LOG_RATIO], -1, 0.0
        term.pilot_mean = weight * chosen[0]
        term.deviation = weight * math.sqrt(_get_variance(chosen))
        term.allocation_weight = weight * max(1.0, math.sqrt(chosen[1]))
        drop_deviation = math.sqrt(_get_variance(moments[_DENSITY_DROP]))
        tail_magnitude = _estimate_tail_magnitude(context, control, drop_deviation)
        term.magnitude = max(term.allocation_weight, weight * tail_magnitude)


@compile_kernel
def estimate_tolerance_scales(terms: Array) -> Array:
    """Return a low estimate of max(1, KL) for each integral, from the pilot sample."""
    scales = np.empty(len(terms))
    for b in range(len(terms)):
        value = variance = 0.0
        for term in terms[b]:
            value += term.analytic_part + term.pilot_mean
            variance += term.deviation**2 / MIN_POINT_COUNT
        scales[b] = 1.0
        for scale in (value - _PILOT_STANDARD_ERRORS * math.sqrt(variance), value / 2):
            if scale > scales[b]:  # False for NaN.
                scales[b] = scale
    return scales


@compile_inline
def _add_moments(values: SimdVector, point_count: int, moments: Array) -> None:
    moments[0] += sum_lanes(values) / point_count
    moments[1] += sum_lanes(values * values) / point_count


@compile_inline
def _get_variance(moments: Array) -> float:
    return max(moments[1] - moments[0] * moments[0], 0.0)


@compile_inline
def _estimate_tail_magnitude(context: TermContext, control: Array, drop_deviation: float) -> float:
    """Estimate the magnitude of log p - log q in low-probability regions that the pilot misses.

    Those are the peaks of narrow components, and tails where another component of q exceeds
    `control`. `drop_deviation` is the standard deviation of the log-density of `control`.
    """
    log_peak_ratio = maximum(
        find_max_log_peak(context.p.components) - context.component[LOG_PEAK],
        find_max_log_peak(context.q.components) - control[LOG_PEAK],
    )
    tail_gain = _TAIL_DEVIATIONS * drop_deviation if len(context.q.components) > 1 else 0.0
    return tail_gain + min(extract_lane(log_peak_ratio, 0), _MAX_LOG_PEAK_RATIO)
