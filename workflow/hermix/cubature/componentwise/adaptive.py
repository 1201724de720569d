"""Integrate a sum of expectations, one under each component of a mixture, to a tolerance.

A term uses a lattice rule if one that resolves its narrowest feature is cheap, and Sobol
replicates otherwise. Agreement of successive results is not a safe stopping criterion, since they
can all miss a narrow feature. So each rule has a minimum resolution, set before any result exists.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.kernels.cubature import lattice, sobol
from hermix.kernels.cubature.adaptive import (
    GROUP,
    MIN_POINT_COUNT,
    NODE_EVALUATIONS,
    POINTS_PER_TOLERANCE,
    Accumulators,
    IntegralBatch,
    IntegrationKernels,
    LatticeDesign,
    SobolDesign,
)
from hermix.kernels.cubature.rounds import INTEGRAL, plan_round
from hermix.kernels.runtime.simd import LANE_COUNT, allocate_aligned

_MAX_CALL_TIME_NS = 1e8  # A kernel returns to Python, which handles Ctrl-C, about this often.
_LATTICE_BREAK_EVEN_TOLERANCE = 6e-5
_MIN_TABLE_REUSE = 4  # Nodes are tabulated if at least this many integrals use them.
_MAX_TABLE_ELEMENTS = 2**22
_COORDINATE_TIME_NS = 3
_MAX_UNALIGNED_OUTPUTS = 16  # For so few, aligning the sums takes longer than it saves.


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
    evaluation_counts: Array  # (mixtures,): densities at nodes, not counting reflections


def integrate_to_tolerance(
    integrand: Integrand, tol: float, max_evaluations: float, scales: Array | float = 1.0
) -> Integrals:
    """Integrate each mixture to `tol` · `scales`, within about `max_evaluations`.

    The returned error exceeds the tolerance where that fails. The terms are modified.
    """
    batch, integrals = integrand.batch, np.zeros(len(integrand.batch.terms), INTEGRAL)
    integrals["tolerance"] = tol * scales
    terms, dimension, kernels = batch.terms, batch.dimension, integrand.kernels
    accumulators, lane_sums = _allocate_accumulators(integrand)
    state, group_count = (batch, accumulators, lane_sums), accumulators.groups.size
    samplers: Any = kernels.add_sobol_points, kernels.add_single_precision_points
    has_reflections, design = samplers[1] is not None, None
    max_call_evaluations = _MAX_CALL_TIME_NS / integrand.evaluation_time_ns
    if dimension <= lattice.MAX_DIMENSION:
        geometry, node_count = _plan_lattice(dimension, tol, integrand.tail_factor, has_reflections)
        evaluation_count = terms.size * (terms.shape[1] + NODE_EVALUATIONS) * node_count
        time_ns = evaluation_count * integrand.evaluation_time_ns / 2
        lattice_design = LatticeDesign(*geometry, float(max_evaluations), max_call_evaluations)
        arguments: tuple[Any, ...] = *state, integrals["tolerance"].copy(), lattice_design
        while any(run_parallel(kernels.integrate_lattice, group_count, time_ns, *arguments)):
            time_ns = max(time_ns, _MAX_CALL_TIME_NS)
    plan = terms, accumulators, integrals, dimension, float(max_evaluations), has_reflections
    while any(evaluation_counts := plan_round(*plan)):
        design = design or _create_design(integrand)
        if len(terms) >= _MIN_TABLE_REUSE and not has_reflections:
            point_counts = accumulators.groups["requested_count"] * terms["multiplicity"]
            design = _extend_node_table(design, point_counts)
        is_single = evaluation_counts[1] > 0
        time_ns = evaluation_counts[is_single] * integrand.evaluation_time_ns
        arguments = *state, SobolDesign(*design[:-1], is_single)
        run_parallel(samplers[is_single], group_count, time_ns, *arguments)
    return Integrals(
        integrals["value"],
        integrals["error"],
        accumulators.integrals,
        integrals["evaluation_count"],
    )


@lru_cache(maxsize=64)
def _plan_lattice(
    dimension: int, tol: float, tail_factor: float, has_reflections: bool
) -> tuple[tuple[float, float, float, float], float]:
    """Return the first four fields of a `LatticeDesign`, and a typical node count."""
    radius = lattice.choose_radius(tol / tail_factor)
    tail_error = tail_factor * lattice.bound_tail_error(radius)
    # With reflections the minimum point count suffices at a loose tolerance, and takes less time
    # than a lattice of as many nodes, which has to be refined.
    ratio = min(math.sqrt(_LATTICE_BREAK_EVEN_TOLERANCE / tol), 2) if has_reflections else 2
    node_limit = float(ratio * POINTS_PER_TOLERANCE)
    geometry = lattice.get_max_cell_width(dimension), radius, tail_error, node_limit
    return geometry, (4 * radius) ** dimension


def estimate_pilot_variances(integrand: Integrand) -> Array:
    """Return each integral's sampling variance at the minimum point count, to compare variants."""
    terms = integrand.batch.terms.copy()
    accumulators, lane_sums = _allocate_accumulators(integrand)
    terms["multiplicity"], groups = terms["magnitude"] > 0, accumulators.groups
    groups["requested_count"] = point_count = MIN_POINT_COUNT // LANE_COUNT
    time_ns = MIN_POINT_COUNT * terms["evaluations_per_point"].sum() * integrand.evaluation_time_ns
    batch = integrand.batch._replace(terms=terms)
    arguments = batch, accumulators, lane_sums, _create_design(integrand)
    while (groups["point_count"] < point_count).any():
        run_parallel(integrand.kernels.add_sobol_points, groups.size, time_ns, *arguments)
    return groups["variance"].sum(axis=1)


def _allocate_accumulators(integrand: Integrand) -> tuple[Accumulators, Array]:
    """Return zeroed accumulators, and the sums of each lane: (mixtures, groups, outputs, lanes)."""
    terms, output_count = integrand.batch.terms, integrand.output_count
    shape = terms.shape if output_count == 1 else (len(terms), 1)
    allocate = allocate_aligned if output_count > _MAX_UNALIGNED_OUTPUTS else np.zeros
    lane_sums = allocate((*shape, output_count, LANE_COUNT))
    return Accumulators(np.zeros(shape, GROUP), np.zeros((*shape, 2, output_count))), lane_sums


def _create_design(integrand: Integrand) -> SobolDesign:
    dimension, shape = integrand.batch.dimension, integrand.batch.terms.shape
    return SobolDesign(
        sobol.generate_direction_numbers(dimension),
        1 + integrand.widening / dimension,
        np.empty((shape[1], 0, dimension + 1, LANE_COUNT)),
        np.empty((*shape, 0, 0)) if integrand.rotations is None else integrand.rotations,
        _MAX_CALL_TIME_NS / integrand.evaluation_time_ns,
        is_single=False,
    )


def _extend_node_table(design: SobolDesign, point_counts: Array) -> SobolDesign:
    """Tabulate the nodes that several integrals need. Generating them is most of a term's cost."""
    stream_count, length, *node_shape = design.node_table.shape
    shared_count = np.partition(point_counts.max(axis=1), -_MIN_TABLE_REUSE)[-_MIN_TABLE_REUSE]
    max_length = _MAX_TABLE_ELEMENTS // (stream_count * math.prod(node_shape))
    new_length = min(int(shared_count), max_length)
    if new_length <= length:
        return design
    table = allocate_aligned((stream_count, new_length, *node_shape))
    arguments = design.direction_numbers, design.scale, table
    run_parallel(sobol.fill_node_table, stream_count, table.size * _COORDINATE_TIME_NS, *arguments)
    return design._replace(node_table=table)
