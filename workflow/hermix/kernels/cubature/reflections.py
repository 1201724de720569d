"""Sobol sums of a function of two log-sum-exps, with many reflections of each node.

In a component's standardised coordinates y, the log-ratio of any two components is a quadratic:
a sum of monomials y_i y_j, where y_d = 1. With R reflections, a power of two, axis i has the class
R/2 + i mod R/2, axis d has class 0, and a monomial has the XOR of its axes' classes. Reflection r
negates each axis whose class shares an odd number of bits with r. The quadratic's R values are
then the Walsh–Hadamard transform of its sums over each class, and cost little more than one value.

Each reflected node is a standard normal too. Their mean cancels every monomial outside class 0, so
it has about 1/R of the variance of one node. Control variates remove most of the rest, which is in
the squares y_i²: see `_subtract_controls`.

The same source is compiled for single and for double precision.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature import sobol
from hermix.kernels.cubature.adaptive import (
    MAX_REFLECTIONS,
    IntegralBatch,
    IntegrationKernels,
    SobolDesign,
    TermContext,
    compile_lattice,
    compile_sampler,
)
from hermix.kernels.cubature.expectation import compute_overlap
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.gaussian.ratio_bounds import (
    QuadraticForms,
    allocate_quadratic_forms,
    fill_rotated_form,
    is_diagonal_pair,
)
from hermix.kernels.integrands.ratio_function import evaluate_ratio_function
from hermix.kernels.runtime.elementary import exp, log, maximum, minimum
from hermix.kernels.runtime.jit import compile_inline, compile_subroutine
from hermix.kernels.runtime.simd import (
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    cast_like,
    select_by_precision,
    select_greater,
    sum_lanes,
)

_BLOCK_SIZE = 4  # Quadratics are evaluated this many at a time, so that they share each monomial.
_MAX_LOG_RATIO = 60.0  # Its exponential is finite in single precision.
_SAMPLES_PER_SLOPE = 8  # Per point of each replicate: 31 samples, of which a slope needs about 4.
_CANCELLATION_MARGIN = 4e-15  # Rounding then cannot raise a thin component above its true density.


class _Buffers(NamedTuple):
    """The working memory of one call. Coefficients and vectors have the call's precision."""

    forms: QuadraticForms
    indices: Array  # Rows for i and j of each y_i y_j, sorted by class, and for each class's end
    base: Array  # (monomials,): the coefficients of the log-density that is subtracted
    coefficients: Array  # (blocks, monomials, _BLOCK_SIZE)
    shifts: Array  # (d, lanes): the Sobol state
    node: Array  # d + 1 vectors
    moments: Array  # (3, d) vectors: weighted sums of h = y_i² - 1, h² and h · integrand
    log_ratios: Array  # (_BLOCK_SIZE, R) vectors
    log_sums: Array  # (4, R) vectors: the largest exponent and the scaled sum for p, then for q


@compile_subroutine
def _allocate_buffers(batch: IntegralBatch, dtype: Any) -> _Buffers:
    p, q, dimension = batch.p_components, batch.q_components, batch.dimension
    monomial_count = max(p.shape[2], q.shape[2])  # A packed row has a few more entries than that.
    block_count = (p.shape[1] + q.shape[1]) // _BLOCK_SIZE + 1
    return _Buffers(
        allocate_quadratic_forms(dimension),
        np.empty((3, monomial_count + MAX_REFLECTIONS), np.uint32),
        np.empty(monomial_count),
        np.zeros((block_count, monomial_count, _BLOCK_SIZE), dtype),
        allocate_tile(1, dimension, np.float64)[0],
        as_lanes(allocate_tile(1, dimension + 1, dtype))[0],
        as_lanes(allocate_tile(3, dimension, dtype)),
        as_lanes(allocate_tile(_BLOCK_SIZE, MAX_REFLECTIONS, dtype)),
        as_lanes(allocate_tile(4, MAX_REFLECTIONS, dtype)),
    )


@compile_subroutine
def _allocate_single_buffers(batch: IntegralBatch) -> _Buffers:
    return _allocate_buffers(batch, np.float32)


@compile_subroutine
def _allocate_double_buffers(batch: IntegralBatch) -> _Buffers:
    return _allocate_buffers(batch, np.float64)


@compile_inline
def _list_monomials(buffers: _Buffers, reflection_count: int, is_diagonal: bool) -> int:
    """Fill `indices`, and return the number of monomials. The first is 1."""
    indices, dimension, period = buffers.indices, len(buffers.shifts), reflection_count >> 1
    indices[0, 0] = indices[1, 0] = dimension
    count = 1
    for label in range(reflection_count):
        if label >= period:
            for j in range(label - period, dimension, period):
                indices[0, count], indices[1, count] = dimension, j
                count += 1
        elif label == 0 or not is_diagonal:
            for i in range(dimension):
                for j in range(i if is_diagonal else (i ^ label) & (period - 1), i + 1, period):
                    indices[0, count], indices[1, count] = i, j
                    count += 1
        indices[2, label] = count
    return count


@compile_inline
def _get_coefficient(forms: QuadraticForms, i: int, j: int, is_diagonal: bool) -> float:
    """Return the coefficient of y_i y_j in -|δ + M y|²/2, for slot 0 and any non-constant term."""
    if i == forms.matrices.shape[1]:
        return -forms.vectors[0, j]
    if i == j:
        return -0.5 * forms.matrices[0, np.uint32(0) if is_diagonal else i, j]
    return 0.0 if is_diagonal else -forms.matrices[0, i, j]


@compile_inline
def _load_log_ratios(
    context: TermContext, rotation: Array, monomial_count: int, buffers: _Buffers
) -> tuple[int, int]:
    """Fill `coefficients` with each neighbour's log-ratio to its base, first for p and then for q.

    The base is the term's component, or the control for q if there is one. It is not listed itself.
    Return the number of log-ratios for p, and their total number.
    """
    forms, base, component = buffers.forms, buffers.base, context.component
    count = p_count = 0
    for side in range(2 if len(context.q.indices) else 1):
        neighbours = context.q if side else context.p
        base_index = context.control_index if side else context.component_index
        base_row = context.q_components[base_index] if side and base_index >= 0 else component
        for n in range(-1, len(neighbours.indices)):
            if n >= 0 and neighbours.indices[n] == base_index:
                continue
            row = neighbours.components[n] if n >= 0 else base_row
            fill_rotated_form(component, row, rotation, forms, 0)
            is_diagonal = is_diagonal_pair(component, row, len(buffers.shifts))
            coefficients = buffers.coefficients[count // _BLOCK_SIZE, :, count % _BLOCK_SIZE]
            for m in range(monomial_count):
                if m == 0:
                    value = row[LOG_PEAK] - (0.5 + _CANCELLATION_MARGIN) * forms.constants[0]
                else:
                    value = _get_coefficient(
                        forms, buffers.indices[0, m], buffers.indices[1, m], is_diagonal
                    )
                if n < 0:
                    base[m] = value
                else:
                    coefficients[m] = value - base[m]
            count += n >= 0
        p_count = p_count if side else count
    return p_count, count


@compile_inline
def _sum_classes(buffers: _Buffers, block: int, reflection_count: int, zero: SimdVector) -> None:
    """Set `log_ratios` to the sum of each class of monomials, for one block of quadratics."""
    coefficients, indices = buffers.coefficients[block], buffers.indices
    node, out = buffers.node, buffers.log_ratios
    start = np.uint32(0)
    for label in range(reflection_count):
        first = second = third = fourth = zero
        for m in range(start, indices[2, label]):
            monomial = node[indices[0, m]] * node[indices[1, m]]
            first += coefficients[m, 0] * monomial
            second += coefficients[m, 1] * monomial
            third += coefficients[m, 2] * monomial
            fourth += coefficients[m, 3] * monomial
        out[0, label], out[1, label], out[2, label], out[3, label] = first, second, third, fourth
        start = indices[2, label]


@compile_inline
def _apply_hadamard_transform(values: Array) -> None:
    stride = np.uint64(1)
    while stride < len(values):
        for n in range(np.uint64(len(values) >> 1)):
            low = n + (n & -stride)
            left, right = values[low], values[low + stride]
            values[low], values[low + stride] = left + right, left - right
        stride += stride


@compile_inline
def _add_exponentials(exponents: Array, largest: Array, totals: Array) -> None:
    """Add each exp(exponent) to a sum that is stored as total · exp(largest). NaN adds nothing."""
    for r in range(np.uint64(len(exponents))):
        exponent, previous, total = exponents[r], largest[r], totals[r]
        largest[r] = maximum(exponent, previous)
        ratio = exp(minimum(exponent - previous, previous - exponent))
        totals[r] = select_greater(exponent, previous, total * ratio + 1.0, total + ratio)


@compile_inline
def _compute_reflection_mean(
    context: TermContext, counts: tuple[int, int], reflection_count: int, buffers: _Buffers
) -> SimdVector:
    """Return the integrand's mean over the reflections of the buffers' node.

    Without q it is that of `integrands.entropy`, with `parameters` that of `density_ratio`, and
    otherwise that of `divergence`.
    """
    (p_count, count), log_sums, zero = counts, buffers.log_sums, cast_like(0.0, buffers.node[0])
    has_q, is_ratio = len(context.q_components) > 0, len(context.parameters) > 0
    log_zero = zero + select_by_precision(zero, -1e300, -1e30)
    for side in range(1 + has_q):
        has_base = context.control_index >= 0 if side else has_q
        has_base = side == context.variant if is_ratio else has_base
        for r in range(np.uint64(reflection_count)):
            log_sums[2 * side, r] = zero if has_base else log_zero
            log_sums[2 * side + 1, r] = zero + 1.0
    for n in range(count):
        if n % _BLOCK_SIZE == 0:
            _sum_classes(buffers, n // _BLOCK_SIZE, reflection_count, zero)
        log_ratios, row = buffers.log_ratios[n % _BLOCK_SIZE, :reflection_count], 2 * (n >= p_count)
        _apply_hadamard_transform(log_ratios)
        _add_exponentials(log_ratios, log_sums[row], log_sums[row + 1])
    total = zero
    for r in range(np.uint64(reflection_count)):
        log_scale, p, q = log_sums[0, r], log_sums[1, r], log_sums[3, r]
        if is_ratio:
            q *= exp(minimum(log_sums[2, r] - log_scale, _MAX_LOG_RATIO))
            total += evaluate_ratio_function(context.parameters, p, q)
        elif has_q:
            total += (log_scale - log_sums[2, r]) + log(p / q)
        else:
            total -= compute_overlap(zero - (log_scale + log(p)))
    return total * (1 / reflection_count)


@compile_inline
def _sum_other_lanes(values: SimdVector) -> SimdVector:
    return sum_lanes(values) - values


@compile_inline
def _subtract_controls(
    total: SimdVector, total_weight: SimdVector, count: int, moments: Array
) -> SimdVector:
    """Correct the weighted sum of `count` points by the errors of the weights and of each y_i² - 1.

    Each replicate takes its regression coefficients from the other replicates, so none is biased.
    With few points, the coefficients shrink towards their mean over the axes.
    """
    mean, dimension = _sum_other_lanes(total) / _sum_other_lanes(total_weight), moments.shape[1]
    slope_sum = error_sum = product_sum = broadcast_lanes(0.0)
    for i in range(dimension):
        error, squares = broadcast_lanes(moments[0, i]), broadcast_lanes(moments[1, i])
        covariance = _sum_other_lanes(broadcast_lanes(moments[2, i])) - mean * _sum_other_lanes(
            error
        )
        slope = covariance / _sum_other_lanes(squares)
        slope_sum, error_sum = slope_sum + slope, error_sum + error
        product_sum += slope * error
    shrinkage = dimension / (dimension + _SAMPLES_PER_SLOPE * count)
    correction = shrinkage / dimension * slope_sum * error_sum + (1 - shrinkage) * product_sum
    return total - mean * (total_weight - count) - correction


@compile_inline
def accumulate_reflections(
    context: TermContext,
    term: Any,
    design: SobolDesign,
    rotation: Array,
    end: int,
    buffers: _Buffers,
    sums: Array,
) -> None:
    """Accumulate a term's Sobol points up to `end`, each with its reflections."""
    node, state, dimension = buffers.node, as_lanes(buffers.shifts), len(buffers.shifts)
    is_diagonal = len(buffers.base) < len(buffers.forms.row)
    monomial_count = _list_monomials(buffers, term.reflection_count, is_diagonal)
    counts = _load_log_ratios(context, rotation, monomial_count, buffers)
    sobol.fill_shifts(context.component_index, buffers.shifts)
    moments, state_index, total = buffers.moments, 0, broadcast_lanes(0.0)
    total_weight = total
    for i in range(dimension):
        moments[0, i] = moments[1, i] = moments[2, i] = cast_like(0.0, node[0])
    for n in range(term.point_count, end):
        sobol.advance_sobol_state(state, design.direction_numbers, state_index, n)
        # The reflections flip the folded axes independently, so their mean is symmetric in each.
        sobol.transform_to_weighted_node(state, design.scale, node, term.reflection_count >> 1)
        weight, state_index, node[dimension] = node[dimension], n, cast_like(1.0, node[0])
        value = _compute_reflection_mean(context, counts, term.reflection_count, buffers)
        total += broadcast_lanes(weight) * broadcast_lanes(value)
        total_weight += broadcast_lanes(weight)
        for i in range(np.uint64(dimension)):
            control = node[i] * node[i] - 1.0
            moments[0, i] += weight * control
            moments[1, i] += weight * control * control
            moments[2, i] += weight * control * value
    total = _subtract_controls(total, total_weight, end - term.point_count, moments)
    previous = sums[0] if term.point_count else broadcast_lanes(0.0)  # The sample may restart.
    sums[0] = previous + context.component[WEIGHT] * total


_SAMPLERS = [
    compile_sampler(allocate, accumulate_reflections)
    for allocate in (_allocate_double_buffers, _allocate_single_buffers)
]


def compile_reflected_integrand(integrand: Callable[..., None]) -> IntegrationKernels:
    """Return the kernels for an integrand that `_compute_reflection_mean` also evaluates."""
    return IntegrationKernels(compile_lattice(integrand), *_SAMPLERS)
