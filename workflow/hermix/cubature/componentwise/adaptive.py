"""Integrate any integrand to a tolerance: the error control behind every `Estimate`.

A term uses a lattice rule if one that resolves its narrowest feature is cheap, and Sobol
replicates otherwise. Agreement of successive results is not a safe stopping criterion, since they
can all miss a narrow feature. So each rule has a minimum resolution, set before any result exists.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.kernels.cubature import lattice, sobol
from hermix.kernels.cubature.adaptive import (
    GROUP,
    NODE_EVALUATIONS,
    POINTS_PER_TOLERANCE,
    Accumulators,
    IntegralBatch,
    IntegrationKernels,
    SobolDesign,
    sum_terms,
)
from hermix.kernels.runtime.simd import LANE_COUNT, allocate_aligned

MIN_POINT_COUNT = 128
_ALLOCATION_GROWTH = 1.5  # Per round.
_FALLBACK_BUDGET_DIVISOR = 100
_MIN_TABLE_REUSE = 4  # Nodes are tabulated if at least this many integrals use them.
_MAX_TABLE_ELEMENTS = 2**22
_COORDINATE_TIME_NS = 3


class Integrand(NamedTuple):
    """A batch of integrals, with the compiled function that evaluates them.

    Attributes
    ----------
    batch : IntegralBatch
        Each term's analytic part, magnitude and neighbours.
    kernels : IntegrationKernels
    evaluation_time_ns : float
        The approximate time of one density evaluation.
    output_count : int
        The first output is the value. The tolerance applies to each output.
    tail_factor : float
        By how much the integrand can exceed a log-density in the tails.
    widening : float
        Sobol nodes are scaled by 1 + `widening`/d. Heavier tails benefit from more.
    rotations : ndarray, shape (mixtures, K, d, d), optional
        Applied to the Sobol nodes of the terms that are marked `is_rotated`.
    """

    batch: IntegralBatch
    kernels: IntegrationKernels
    evaluation_time_ns: float
    output_count: int = 1
    tail_factor: float = 1.0
    widening: float = 0.3
    rotations: Array | None = None


class Integrals(NamedTuple):
    """The results for a batch."""

    values: Array  # (mixtures,), including the analytic parts
    errors: Array  # (mixtures,): the largest among the outputs
    outputs: Array  # (mixtures, groups, LATTICE or SOBOL, outputs), without analytic parts
    evaluation_counts: Array  # (mixtures,)


def integrate_to_tolerance(
    integrand: Integrand, tol: float, max_evaluations: float, scales: Array | float = 1.0
) -> Integrals:
    """Integrate each mixture to `tol` · `scales`, within about `max_evaluations`.

    The returned error exceeds the tolerance where that fails. The terms are modified.
    """
    batch, tolerances = integrand.batch, np.empty(len(integrand.batch.terms))
    tolerances[...] = tol * scales
    terms, dimension = batch.terms, batch.dimension
    accumulators = _allocate_accumulators(integrand)
    if dimension <= lattice.MAX_DIMENSION:
        geometry, node_count = _plan_lattice(dimension, tol, integrand.tail_factor)
        evaluation_count = terms.size * (terms.shape[1] + NODE_EVALUATIONS) * node_count
        arguments = batch, accumulators.integrals, tolerances, max_evaluations, geometry
        time_ns = evaluation_count * integrand.evaluation_time_ns / 2
        run_parallel(
            integrand.kernels.integrate_lattice, accumulators.groups.size, time_ns, *arguments
        )
    totals = np.empty((3, len(terms)))
    if sum_terms(terms, accumulators, dimension, totals):
        _integrate_sobol(integrand, accumulators, tolerances, max_evaluations, totals)
    point_counts = np.maximum(accumulators.groups["point_count"] * LANE_COUNT, MIN_POINT_COUNT)
    counts = np.vecdot(np.broadcast_to(point_counts, terms.shape), terms["evaluations_per_point"])
    return Integrals(totals[0], totals[1] + totals[2], accumulators.integrals, counts)


@lru_cache(maxsize=64)
def _plan_lattice(
    dimension: int, tol: float, tail_factor: float
) -> tuple[tuple[float, ...], float]:
    """Return the largest cell width, the radius and the tail error, and a typical node count."""
    radius = lattice.choose_radius(tol / tail_factor)
    tail_error = tail_factor * lattice.bound_tail_error(radius)
    geometry = lattice.get_max_cell_width(dimension), radius, tail_error
    return geometry, (4 * radius) ** dimension


def estimate_pilot_variances(integrand: Integrand) -> Array:
    """Return each integral's sampling variance at the minimum point count, to compare variants."""
    terms, accumulators = integrand.batch.terms, _allocate_accumulators(integrand)
    terms["multiplicity"], groups = terms["magnitude"] > 0, accumulators.groups
    replicate_sums = np.zeros((*groups.shape, integrand.output_count, LANE_COUNT))
    requested, design = np.full(groups.shape, float(MIN_POINT_COUNT)), _create_design(integrand)
    time_ns = MIN_POINT_COUNT * terms["evaluations_per_point"].sum() * integrand.evaluation_time_ns
    arguments = integrand.batch, accumulators, replicate_sums, requested, design
    run_parallel(integrand.kernels.add_sobol_points, groups.size, time_ns, *arguments)
    return groups["variance"].sum(axis=1)


def _allocate_accumulators(integrand: Integrand) -> Accumulators:
    terms = integrand.batch.terms
    shape = terms.shape if integrand.output_count == 1 else (len(terms), 1)
    return Accumulators(np.zeros(shape, GROUP), np.zeros((*shape, 2, integrand.output_count)))


def _create_design(integrand: Integrand) -> SobolDesign:
    dimension, shape = integrand.batch.dimension, integrand.batch.terms.shape
    return SobolDesign(
        sobol.generate_direction_numbers(dimension),
        1 + integrand.widening / dimension,
        np.empty((shape[1], 0, dimension + 1, LANE_COUNT)),
        np.empty((*shape, 0, 0)) if integrand.rotations is None else integrand.rotations,
    )


def _integrate_sobol(
    integrand: Integrand,
    accumulators: Accumulators,
    tolerances: Array,
    max_evaluations: float,
    totals: Array,
) -> None:
    """Add points to the pending terms, in rounds, until each integral is within its tolerance.

    The allocation among the terms is fixed beforehand. Following each term's measured variance
    would bias the sum, since a term that has missed a rare feature would get no more points.
    """
    batch, groups = integrand.batch, accumulators.groups
    terms, magnitudes = batch.terms, batch.terms["magnitude"]
    # If the minimum point count exceeds `max_evaluations`, use 1% of that budget, and report the
    # tolerance that this sample supports (`resolutions`) as a lower bound on the error.
    unit_work = POINTS_PER_TOLERANCE * (magnitudes * terms["evaluations_per_point"]).sum(axis=1)
    is_over_budget = unit_work > max_evaluations * tolerances
    fallback_resolutions = unit_work / (max_evaluations / _FALLBACK_BUDGET_DIVISOR)
    resolutions = np.where(is_over_budget, fallback_resolutions, tolerances)
    min_point_counts = POINTS_PER_TOLERANCE * magnitudes / resolutions[:, None]
    requested = np.where(magnitudes > 0, np.maximum(min_point_counts, MIN_POINT_COUNT), 0)
    is_grouped = groups.shape != terms.shape
    if is_grouped:  # Each term gets its minimum from the group's first two points per replicate.
        terms["multiplicity"] = _round_up_to_power_of_two(requested / (2 * LANE_COUNT))
        requested = np.full(groups.shape, 2.0 * LANE_COUNT)
    else:
        terms["multiplicity"] = 1
    costs = terms["multiplicity"] * terms["evaluations_per_point"]
    costs = costs.sum(axis=1, keepdims=True) if is_grouped else costs
    points_per_weight = POINTS_PER_TOLERANCE / resolutions
    replicate_sums = np.zeros((*groups.shape, integrand.output_count, LANE_COUNT))
    design = _create_design(integrand)
    while True:
        if len(terms) >= _MIN_TABLE_REUSE:
            design = _extend_node_table(design, requested * terms["multiplicity"])
        time_ns = np.vdot(requested, costs) * integrand.evaluation_time_ns
        arguments = batch, accumulators, replicate_sums, requested, design
        run_parallel(integrand.kernels.add_sobol_points, groups.size, time_ns, *arguments)
        sum_terms(terms, accumulators, batch.dimension, totals)
        error_budgets, sampling_errors = tolerances - totals[1], totals[2]
        if (sampling_errors <= error_budgets).all():
            break
        work = LANE_COUNT * (groups["point_count"] * costs).sum(axis=1)
        # Stop as soon as even an error that falls as 1/points would exceed `max_evaluations`.
        is_feasible = (work * sampling_errors < max_evaluations * error_budgets) & ~is_over_budget
        is_active = (sampling_errors > error_budgets) & is_feasible
        if not is_active.any():
            break
        points_per_weight *= _ALLOCATION_GROWTH
        if is_grouped:
            requested = 2.0 * LANE_COUNT * groups["point_count"] * is_active[:, None]
        else:
            requested = terms["allocation_weight"] * (points_per_weight * is_active)[:, None]
    totals[2] = np.where(is_over_budget, np.maximum(totals[2], resolutions), totals[2])


def _extend_node_table(design: SobolDesign, point_counts: Array) -> SobolDesign:
    """Tabulate the nodes that several integrals need. Generating them is most of a term's cost."""
    stream_count, length, *node_shape = design.node_table.shape
    shared_count = np.partition(point_counts.max(axis=1), -_MIN_TABLE_REUSE)[-_MIN_TABLE_REUSE]
    max_length = _MAX_TABLE_ELEMENTS // (stream_count * math.prod(node_shape))
    new_length = min(int(_round_up_to_power_of_two(shared_count / LANE_COUNT)), max_length)
    if new_length <= length:
        return design
    table = allocate_aligned((stream_count, new_length, *node_shape))
    arguments = design.direction_numbers, design.scale, table
    run_parallel(sobol.fill_node_table, stream_count, table.size * _COORDINATE_TIME_NS, *arguments)
    return design._replace(node_table=table)


def _round_up_to_power_of_two(values: Array) -> Array:
    """Round up values of at least 1, and keep zeros."""
    return (values > 0) * 2 ** np.ceil(np.log2(np.maximum(values, 1)))
