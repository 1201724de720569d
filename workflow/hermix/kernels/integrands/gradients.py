"""Gradients of the entropy and of KL as integrands, in the score form.

With z = S⁻¹(x - μ), the whitened scores of a component are 1 for log w, z for the mean and
(z zᵀ - I)/2 for the covariance. They are evaluated at the nodes of the value, which is output 0.

For the component whose node y it is, Stein's identities E[y f] = E[∇f] and
E[(y yᵀ - I) f] = E[y ∇fᵀ] give a pathwise form, which has less variance if f is smooth.
The collapsed form also removes the component's own score from ∇f, by parts. Its error in the
gradient for the mean then does not grow as 1/σ on an axis where the component is narrow.

A score layout is a row of integers that locates one mixture's scores among the outputs.
"""

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import (
    IntegralBatch,
    Neighbours,
    TermContext,
    allocate_term_buffers,
    compile_integrand,
    load_term,
)
from hermix.kernels.cubature.expectation import compute_log_density_at_node, compute_overlap_parts
from hermix.kernels.gaussian.components import (
    apply_transposed_cholesky,
    compute_dot_product,
    compute_squared_distance,
    solve_transposed_cholesky,
    whiten_column,
)
from hermix.kernels.gaussian.density import compute_component_log_density
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT, is_diagonal_row
from hermix.kernels.gaussian.pairs import compute_expected_log_density, compute_scale_ratio
from hermix.kernels.integrands.divergence import compute_divergence_residual
from hermix.kernels.integrands.entropy import compute_entropy_log_densities
from hermix.kernels.runtime.elementary import exp, log, maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import SimdVector, broadcast_lanes, select_greater

# The fields of a score layout. The stride is 0 if the components share one covariance.
LOCATION_START, COVARIANCE_START, COVARIANCE_STRIDE, COVARIANCE_FORM = range(4)
# Which entries of a covariance score are kept: the row-major lower triangle, the diagonal, its sum.
TRIANGLE, DIAGONAL, TRACE = range(3)
# The variants of a term: the form of its own component's gradient.
SCORE, PATHWISE, COLLAPSED = range(3)

_MAX_PATHWISE_DISTANCE = 100  # Beyond 2d, in a neighbour's expected squared Mahalanobis distance.
COLLAPSED_SCALE_RATIO = 0.1  # Of a component's Cholesky pivot to that of a neighbour.
_MIN_RESPONSIBILITY = 1e-6  # Below it, -log(1 - r)/r is 1 + r/2.


@compile_inline
def _add_outer_product(
    sums: Array, layout: Array, j: int, coefficient: SimdVector, z: Array, shift: float
) -> None:
    """Add `coefficient` · (z zᵀ - `shift` · I)/2 to the covariance score of component j."""
    index = np.uint64(layout[COVARIANCE_START] + j * layout[COVARIANCE_STRIDE])
    form, half = layout[COVARIANCE_FORM], 0.5 * coefficient
    for i in range(len(z)):
        scaled = half * z[i]
        for n in range(i if form == TRIANGLE else 0):
            sums[index] += scaled * z[n]
            index += np.uint64(1)
        sums[index] += scaled * z[i] - half * shift
        index += np.uint64(form != TRACE)


@compile_inline
def _add_scores(sums: Array, layout: Array, j: int, coefficient: SimdVector, z: Array) -> None:
    """Add `coefficient` times all the scores of component j."""
    start = layout[LOCATION_START] + j * (1 + len(z))
    sums[np.uint64(start)] += coefficient
    for i in range(len(z)):
        sums[np.uint64(start + 1 + i)] += coefficient * z[i]
    _add_outer_product(sums, layout, j, coefficient, z, 1.0)


@compile_inline
def _add_pathwise_scores(
    context: TermContext, node: Array, factors: tuple[SimdVector, ...], sums: Array
) -> None:
    """Add the component's own scores for a function, by Stein's identity.

    `factors` is (value, a, b, c). The function's gradient in y is a Sᵀv - b y, where the context's
    temporary holds v, and c I/2 is added to its covariance score.
    """
    value, slope, node_slope, shift = factors
    layout, k, gradient = context.parameters[0], context.component_index, context.temporary
    apply_transposed_cholesky(context.component, gradient)
    start, form = layout[LOCATION_START] + k * (1 + len(node)), layout[COVARIANCE_FORM]
    index = np.uint64(layout[COVARIANCE_START] + k * layout[COVARIANCE_STRIDE])
    sums[np.uint64(start)] += value
    for i in range(len(node)):
        entry = slope * gradient[i] - node_slope * node[i]
        sums[np.uint64(start + 1 + i)] += entry
        gradient[i] = 0.25 * entry
        for n in range(i if form == TRIANGLE else 0):
            sums[index] += gradient[i] * node[n] + gradient[n] * node[i]
            index += np.uint64(1)
        sums[index] += 0.5 * (entry * node[i] + shift)
        index += np.uint64(form != TRACE)


@compile_inline
def _compute_responsibility(
    context: TermContext, row: Array, log_density: SimdVector
) -> SimdVector:
    """Return a component's fraction of the density. The workspace receives its whitened offset."""
    log_component = compute_component_log_density(row, context.component, context.workspace)
    return exp(log_component - log_density)


@compile_inline
def _add_precision_product(context: TermContext, row: Array, factor: SimdVector) -> None:
    """Add `factor` · C⁻¹(x - μ) to the temporary, from the whitened offset in the workspace."""
    whitened = context.workspace[1]
    solve_transposed_cholesky(row, whitened)
    for i in range(len(whitened)):
        context.temporary[i] += factor * whitened[i]


@compile_inline
def _add_neighbour_scores(
    context: TermContext,
    neighbours: Neighbours,
    log_density: SimdVector,
    coefficient: SimdVector,
    sums: Array,
    layout: Array,
) -> None:
    """Add `coefficient` times each neighbour's scores, weighted by its responsibility.

    Unless the variant is SCORE, the temporary receives the negative gradient of `log_density`.
    """
    for i in range(len(context.temporary)):
        context.temporary[i] = broadcast_lanes(0.0)
    for n in range(len(neighbours.indices)):
        row, j = neighbours.components[n], neighbours.indices[n]
        responsibility = _compute_responsibility(context, row, log_density)
        if j == context.control_index:  # Its own expected scores are added in closed form.
            responsibility -= 1.0
        _add_scores(sums, layout, j, coefficient * responsibility, context.workspace[1])
        if context.variant != SCORE:
            _add_precision_product(context, row, responsibility)


@compile_inline
def accumulate_entropy_gradient(
    context: TermContext, node: Array, weight: SimdVector, sums: Array
) -> None:
    """Accumulate the negative overlap and its whitened gradient."""
    log_component, log_neighbours = compute_entropy_log_densities(context, node)
    own_part, neighbour_part = compute_overlap_parts(log_component - log_neighbours)
    layout, negative_weight = context.parameters[0], 0.0 - weight
    sums[0] += negative_weight * (own_part + neighbour_part)
    coefficient = negative_weight * neighbour_part
    _add_neighbour_scores(context, context.p, log_neighbours, coefficient, sums, layout)
    value, zero = negative_weight * own_part, broadcast_lanes(0.0)
    if context.variant == SCORE:
        _add_scores(sums, layout, context.component_index, value, node)
        return
    slope = weight * (1.0 - exp(0.0 - own_part))
    factors = value, slope, slope, zero
    if context.variant == COLLAPSED:
        factors = value, 0.0 - coefficient, zero, coefficient
    _add_pathwise_scores(context, node, factors, sums)


@compile_inline
def accumulate_divergence_gradient(
    context: TermContext, node: Array, weight: SimdVector, sums: Array
) -> None:
    """Accumulate the residual of KL, and its whitened gradients for p and for q."""
    residual, log_p, log_q = compute_divergence_residual(context, node)
    sums[0] += weight * residual
    _add_neighbour_scores(context, context.q, log_q, 0.0 - weight, sums, context.parameters[1])
    if context.variant == SCORE:
        _add_scores(sums, context.parameters[0], context.component_index, weight * residual, node)
        return
    own = exp(compute_log_density_at_node(context.component[LOG_PEAK], node, len(node)) - log_p)
    has_control, scale = 1.0 * (context.control_index >= 0), broadcast_lanes(1.0)
    factors = weight * residual, weight, weight * (own - has_control), broadcast_lanes(0.0)
    if context.variant == COLLAPSED:
        others = maximum(1.0 - own, 2.0**-53)
        scale = select_greater(own, _MIN_RESPONSIBILITY, (0.0 - log(others)) / own, 1.0 + 0.5 * own)
        factors = factors[0], weight, factors[3], weight * (scale * others + (has_control - 1))
    for n in range(len(context.p.indices)):
        if context.p.indices[n] != context.component_index:
            row = context.p.components[n]
            responsibility = _compute_responsibility(context, row, log_p)
            _add_precision_product(context, row, 0.0 - scale * responsibility)
    _add_pathwise_scores(context, node, factors, sums)


@compile_kernel
def mark_pathwise_terms(start: int, stop: int, batch: IntegralBatch) -> None:
    """Select the pathwise or the collapsed form for each term that has no narrow neighbour.

    Next to a narrow one the integrand is steep in a small region, which a sample could miss.
    """
    whitened, buffers = np.empty(batch.dimension), allocate_term_buffers(batch)
    max_distance = 2 * batch.dimension + _MAX_PATHWISE_DISTANCE
    for item in range(start, stop):
        b, k = divmod(item, batch.terms.shape[1])
        context, term = load_term(batch, b, k, buffers), batch.terms[b, k]
        variant, is_smooth = PATHWISE, True
        for rows in (context.p.components, context.q.components):
            for n in range(len(rows)):
                expected_log = compute_expected_log_density(context.component, rows[n], whitened)
                is_smooth &= 2 * (rows[n, LOG_PEAK] - expected_log) <= max_distance
                for i in range(batch.dimension):
                    ratio = compute_scale_ratio(context.component, rows[n], batch.dimension, i)
                    variant = COLLAPSED if ratio < COLLAPSED_SCALE_RATIO else variant
        term.variant = variant if is_smooth else SCORE


ENTROPY_GRADIENT_KERNELS = compile_integrand(accumulate_entropy_gradient)
DIVERGENCE_GRADIENT_KERNELS = compile_integrand(accumulate_divergence_gradient)


@compile_kernel
def add_basic_bound_gradients(batch: IntegralBatch, outputs: Array) -> None:
    """Add the whitened gradient of the entropy's analytic part to `outputs` (mixtures, outputs).

    A multiple of the weights, which normalisation cancels, is left out of the log-weight scores.
    """
    layout, zeros = batch.parameters[0], np.zeros(batch.dimension)
    for b, k in np.ndindex(batch.terms.shape):
        start = layout[LOCATION_START] + k * (1 + batch.dimension)
        outputs[b, start] += batch.terms[b, k]["analytic_part"]
        _add_outer_product(outputs[b], layout, k, batch.p_components[b, k, WEIGHT], zeros, -1.0)


@compile_kernel
def add_control_gradients(start: int, stop: int, batch: IntegralBatch, outputs: Array) -> None:
    """Add the whitened gradients of each term's control variate, w_k KL(p_k ‖ q_c).

    With δ = S_c⁻¹(μ_k - μ_c) and M = S_c⁻¹ S_k, those of p_k are Mᵀδ and (MᵀM - I)/2, and those
    of q_c are -δ and -(δδᵀ + MMᵀ - I)/2.
    """
    dimension, p_layout, q_layout = batch.dimension, batch.parameters[0], batch.parameters[1]
    offset, columns = np.empty(dimension), np.empty((dimension, dimension))
    has_triangle = TRIANGLE in (p_layout[COVARIANCE_FORM], q_layout[COVARIANCE_FORM])
    for item in range(start * batch.terms.shape[1], stop * batch.terms.shape[1]):
        b, k = divmod(item, batch.terms.shape[1])
        term, component, sums = batch.terms[b, k], batch.p_components[b, k], outputs[b]
        c, weight = term.control_index, component[WEIGHT]
        if c < 0 or weight == 0:
            continue
        control, location = batch.q_components[b, c], p_layout[LOCATION_START] + k * (1 + dimension)
        compute_squared_distance(control, component, control, offset)
        _add_scores(sums, q_layout, c, -weight, offset)
        sums[location] += term.analytic_part
        is_diagonal = is_diagonal_row(component, dimension) and is_diagonal_row(control, dimension)
        if is_diagonal and not has_triangle:  # The diagonal of M then acts as its only column.
            ratios = columns[0]
            for i in range(dimension):
                ratios[i] = compute_scale_ratio(component, control, dimension, i)
                sums[location + 1 + i] += weight * ratios[i] * offset[i]
            _add_outer_product(sums, p_layout, k, weight, ratios, 1.0)
            _add_outer_product(sums, q_layout, c, -weight, ratios, 0.0)
            continue
        for i in range(dimension):
            whiten_column(control, component, i, columns[i])
            sums[location + 1 + i] += weight * compute_dot_product(columns[i], offset)
        for i in range(dimension):
            _add_outer_product(sums, q_layout, c, -weight, columns[i], 0.0)
            for n in range(dimension):
                offset[n] = columns[n, i]
            _add_outer_product(sums, p_layout, k, weight, offset, 1.0 if i == 0 else 0.0)
