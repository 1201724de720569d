"""The error control between the rounds of Sobol sampling: sum each integral, and extend it."""

import math
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import (
    LATTICE,
    MAX_REFLECTIONS,
    MIN_POINT_COUNT,
    POINTS_PER_TOLERANCE,
    ROUNDING_ERROR,
    SOBOL,
    STANDARD_ERRORS,
    Accumulators,
)
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import LANE_COUNT

INTEGRAL = np.dtype(
    [
        ("value", float),
        ("error", float),
        ("evaluation_count", float),
        ("tolerance", float),
        ("resolution", float),  # The tolerance that the minimum point count supports.
        ("points_per_weight", float),  # Per unit of allocation weight; 0 before the first round.
    ]
)

_ALLOCATION_GROWTH = 1.5  # Per round.
_FALLBACK_BUDGET_DIVISOR = 100
_SINGLE_ROUNDING_ERROR = 2.0**-23  # Relative to the size of the log-densities.
_SINGLE_ROUNDING_FRACTION = 0.1  # Of the tolerance. Above it, double precision is used.
_ELEMENTARY_SIZE = 20  # The elementary functions round like a log-density of this size.
_VARIANCE_RATIO_PER_AXIS = 0.004  # Of Sobol points with control variates, to random points.
_MAX_VARIANCE_RATIO = 0.2
_RESTART_ERROR_RATIO = 1.5  # Of the sampling error to its budget. Above it, doubling is too slow.


@compile_kernel
def plan_round(
    terms: Array,
    accumulators: Accumulators,
    integrals: Array,
    dimension: int,
    max_evaluations: float,
    has_reflections: bool,
) -> tuple[float, float]:
    """Update `integrals`, of INTEGRAL, and request points for those outside their tolerance.

    Return the density evaluations that are outstanding in double and in single precision.
    """
    groups, outputs = accumulators.groups, accumulators.integrals
    group_size, double_work, single_work = terms.shape[1] // groups.shape[1], 0.0, 0.0
    for b in range(len(terms)):
        integral = integrals[b]
        if integral.points_per_weight == 0:
            _set_minimum_counts(
                integral, terms[b], groups[b], outputs.shape[3] > 1, max_evaluations
            )
            if has_reflections:
                _choose_reflections(integral, terms[b], groups[b], dimension)
        value = variance = work = other_work = 0.0
        error = ROUNDING_ERROR * dimension
        for k in range(terms.shape[1]):
            term, g, part = terms[b, k], k // group_size, 0.0
            if k % group_size == 0:
                part = outputs[b, g, LATTICE, 0] + outputs[b, g, SOBOL, 0]
                variance += groups[b, g].variance
            value += term.analytic_part + part
            error += term.error + ROUNDING_ERROR * (abs(term.analytic_part) + abs(part))
            work += LANE_COUNT * term.point_count * term.evaluations_per_point
            other_work += LANE_COUNT * term.other_count * term.evaluations_per_point
        sampling_error, budget = STANDARD_ERRORS * math.sqrt(variance), integral.tolerance - error
        is_over_budget = integral.resolution > integral.tolerance
        integral.value, integral.evaluation_count = value, work + other_work
        integral.error = error + max(sampling_error, integral.resolution if is_over_budget else 0.0)
        # Stop as soon as even an error that falls as 1/points would exceed `max_evaluations`.
        is_feasible = work * sampling_error < max_evaluations * budget and not is_over_budget
        while True:
            outstanding = _count_outstanding_evaluations(terms[b], groups[b])
            is_active = sampling_error > budget and is_feasible
            if outstanding or not (is_active and integral.points_per_weight < math.inf):
                break
            is_far = has_reflections and sampling_error > _RESTART_ERROR_RATIO * budget
            if is_far and terms[b, 0].reflection_count < min(2 * dimension, MAX_REFLECTIONS):
                _reset_sample(terms[b], groups[b], dimension)
            else:
                _increase_counts(integral, terms[b], groups[b], outputs.shape[3] > 1)
        if groups[b, 0].is_single:
            single_work += outstanding
        else:
            double_work += outstanding
    return double_work, single_work


@compile_inline
def _set_minimum_counts(
    integral: Any, terms: Array, groups: Array, is_grouped: bool, max_evaluations: float
) -> None:
    """Request the minimum point count, or 1% of `max_evaluations` if it would exceed that limit."""
    unit_work = 0.0
    for k in range(len(terms)):
        unit_work += POINTS_PER_TOLERANCE * terms[k].magnitude * terms[k].evaluations_per_point
    integral.resolution = integral.tolerance
    if unit_work > max_evaluations * integral.tolerance:
        integral.resolution = unit_work / (max_evaluations / _FALLBACK_BUDGET_DIVISOR)
    integral.points_per_weight = POINTS_PER_TOLERANCE / integral.resolution
    for k in range(len(terms)):
        term = terms[k]
        if not term.magnitude > 0:
            continue
        count = _round_up_point_count(integral.points_per_weight * term.magnitude)
        # A term gets its minimum from its group's first two points per replicate.
        term.multiplicity = count >> 1 if is_grouped else 1
        groups[0 if is_grouped else k].requested_count = 2 if is_grouped else count


@compile_inline
def _increase_counts(integral: Any, terms: Array, groups: Array, is_grouped: bool) -> None:
    """Extend the terms in fixed proportions.

    Following each term's measured variance would bias the sum, since a term that has missed a
    rare feature would get no more points.
    """
    integral.points_per_weight *= _ALLOCATION_GROWTH
    for g in range(len(groups)):
        group, points = groups[g], integral.points_per_weight * terms[g].allocation_weight
        if is_grouped or points > LANE_COUNT * group.requested_count:
            group.requested_count *= 2


@compile_inline
def _choose_reflections(integral: Any, terms: Array, groups: Array, dimension: int) -> None:
    """Set the precision, and enough reflections for the minimum point count to be likely to do."""
    rounding_error = variance = 0.0
    for k in range(len(terms)):
        if terms[k].magnitude > 0:
            rounding_error += _estimate_rounding_error(terms[k])
            variance += terms[k].deviation ** 2 / (LANE_COUNT * groups[k].requested_count)
    variance *= min(_VARIANCE_RATIO_PER_AXIS * dimension, _MAX_VARIANCE_RATIO)
    excess = variance * (STANDARD_ERRORS / integral.tolerance) ** 2
    reflection_count = _round_up_reflection_count(excess, dimension)
    is_single = rounding_error <= _SINGLE_ROUNDING_FRACTION * integral.tolerance
    for k in range(len(terms)):
        terms[k].reflection_count, groups[k].is_single = reflection_count, is_single
        if is_single and terms[k].magnitude > 0:
            terms[k].error += _estimate_rounding_error(terms[k])
        # If the minimum is likely to do, rounding it up to a power of two is wasted time.
        step = groups[k].requested_count >> 3
        if step > 1 and excess < min(dimension, MAX_REFLECTIONS / 2):
            count = integral.points_per_weight * terms[k].magnitude / LANE_COUNT
            groups[k].requested_count = step * math.ceil(count / step)


@compile_inline
def _reset_sample(terms: Array, groups: Array, dimension: int) -> None:
    """Discard a sample that had too few reflections, and request one with all of them."""
    for k in range(len(terms)):
        term, group = terms[k], groups[k]
        term.reflection_count = _round_up_reflection_count(math.inf, dimension)
        term.other_count += term.point_count
        if group.requested_count:
            group.requested_count = _round_up_point_count(float(LANE_COUNT * group.requested_count))
        term.point_count = group.point_count = 0
        group.sample_variance = 0.0


@compile_inline
def _round_up_reflection_count(min_count: float, dimension: int) -> int:
    count = 2
    while count < min(min_count, 2 * dimension, MAX_REFLECTIONS):
        count *= 2
    return count


@compile_inline
def _estimate_rounding_error(term: Any) -> float:
    size = term.log_density_size + _ELEMENTARY_SIZE * min(term.magnitude, 1.0)
    return _SINGLE_ROUNDING_ERROR * size


@compile_inline
def _round_up_point_count(point_count: float) -> int:
    """Return the points per replicate: a power of two that also gives MIN_POINT_COUNT in all."""
    count = MIN_POINT_COUNT // LANE_COUNT
    while count < min(point_count / LANE_COUNT, 2.0**60):
        count *= 2
    return count


@compile_inline
def _count_outstanding_evaluations(terms: Array, groups: Array) -> float:
    """Count each reflection as a quarter of an evaluation, which is about its share of the time."""
    group_size, work = len(terms) // len(groups), 0.0
    for k in range(len(terms)):
        term = terms[k]
        count = term.multiplicity * groups[k // group_size].requested_count - term.point_count
        work += count * (LANE_COUNT * term.evaluations_per_point * (1 + term.reflection_count / 4))
    return work
