"""Kernels for adaptive integration: lattice and Sobol sums of any integrand.

An integral is a sum of terms, each an expectation under one component. An integrand has one or
more outputs, of which the first is the value. Consecutive terms form a group, whose terms share
one accumulator for each output: scalar integrands use one group per term, and gradients, whose
outputs are many, use one per mixture.

Compiled code ignores Ctrl-C, so a kernel returns after a given number of density evaluations, and
the next call resumes from the terms' records. No result depends on where it returns.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature import sobol
from hermix.kernels.cubature.lattice import OFFSETS, reduce_lattice_sums
from hermix.kernels.gaussian.components import LOG_2PI, compute_dot_product
from hermix.kernels.gaussian.density import Workspace, allocate_workspace
from hermix.kernels.gaussian.layout import WEIGHT
from hermix.kernels.runtime.elementary import exp
from hermix.kernels.runtime.jit import (
    bind_functions,
    compile_inline,
    compile_subroutine,
    compile_template,
)
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    sum_lanes,
)

TERM = np.dtype(
    [
        ("analytic_part", float),  # The part of the value that is known in closed form.
        ("error", float),  # The pruned neighbours' bound, plus the error of a lattice rule.
        ("magnitude", float),  # The weight times the integrand's size; zero after a lattice sum.
        ("allocation_weight", float),  # Sobol points are allocated in proportion to it.
        ("scale_ratio", float),  # The component's scale over the integrand's smallest scale.
        ("evaluations_per_point", float),  # Density evaluations, including NODE_EVALUATIONS.
        ("pilot_mean", float),  # A first estimate of the integrated part.
        ("deviation", float),  # The weight times the integrand's standard deviation, roughly.
        ("log_density_size", float),  # The weight times the largest mean drop from a log-peak.
        ("control_index", int),  # The component of q in the control variate, or -1.
        ("variant", int),  # Selects among forms of the integrand that have the same integral.
        ("is_rotated", int),  # Whether the design has a rotation for its Sobol nodes.
        ("multiplicity", int),  # The term's Sobol points for each point of its group.
        ("reflection_count", int),  # Of each Sobol point, if the kernel has reflections.
        ("point_count", int),  # Sobol points so far, per replicate.
        ("cell_width", float),  # Of the current lattice, or 0 before the first.
        ("cell_index", int),  # The next cell of that lattice.
        ("other_count", int),  # Nodes per lane in all lattices, and in discarded Sobol samples.
    ]
)
GROUP = np.dtype(
    [
        ("variance", float),  # Of the Sobol estimate: the largest among the outputs.
        ("sample_variance", float),  # The same, without the lower bound from the previous estimate.
        ("point_count", int),  # Sobol points in that estimate, per replicate.
        ("requested_count", int),
        ("is_single", int),  # Whether the points are evaluated in single precision.
    ]
)
LATTICE, SOBOL = range(2)

MAX_REFLECTIONS = 32
MIN_POINT_COUNT = 128  # Of Sobol points, for each term.
NODE_EVALUATIONS = 8  # Generating a node costs about as much as this many density evaluations.
POINTS_PER_TOLERANCE = 8  # The minimum Sobol point count per unit of magnitude/tol.
ROUNDING_ERROR = 2e-15  # Relative to the magnitude of the summands.
STANDARD_ERRORS = 3.5

_LATTICE_TOLERANCE_FRACTION = 0.5
_MIN_LATTICE_BUDGET = 1024  # A lattice of this many nodes is always accepted.
_REFINEMENT_FACTOR = 2.5  # In the number of nodes.
_UNIT_BALL_VOLUMES = 2.0, math.pi, 4 * math.pi / 3
_MAX_VARIANCE_REDUCTION = 4


class IntegralBatch(NamedTuple):
    """The terms of a batch of integrals over p, whose integrands may also involve q."""

    terms: Array  # (mixtures, K), of TERM
    p_components: Array  # (mixtures, K, row length)
    q_components: Array  # (mixtures, K', row length), where K' may be 0
    neighbour_masks: Array  # (mixtures, K, ⌈(K + K')/8⌉): a bit for each component, p's first
    parameters: Array  # Integrand-specific: an integer array, or a named tuple of tables.
    dimension: int


class Accumulators(NamedTuple):
    """The integrated parts so far."""

    groups: Array  # (mixtures, groups), of GROUP
    integrals: Array  # (mixtures, groups, LATTICE or SOBOL, outputs)


class LatticeDesign(NamedTuple):
    """The lattices of a batch. Lengths are in standard deviations of each term's component."""

    max_cell_width: float
    radius: float
    tail_error: float  # Beyond the radius, relative to a term's magnitude.
    nodes_per_tolerance: float  # Sobol points are cheaper than more nodes per magnitude/tol.
    max_evaluations: float  # For one integral.
    max_call_evaluations: float  # A call returns after about this many.


class SobolDesign(NamedTuple):
    """The Sobol nodes of a batch. Term k of every integral uses stream k."""

    direction_numbers: Array
    scale: float  # Of the normal distribution that is sampled.
    node_table: Array  # (K, points, d + 1, lanes): each stream's first nodes, possibly none
    rotations: Array  # (mixtures, K, d, d), for the terms that are rotated
    max_evaluations: float  # A call returns after about this many.
    is_single: bool  # A call advances the groups that have this precision.


class Neighbours(NamedTuple):
    """The components of one mixture that a term involves, copied so that they are contiguous."""

    components: Array
    indices: Array  # Of each one in its mixture.


class TermContext(NamedTuple):
    """The inputs of `accumulate_integrand` for one term."""

    component_index: int
    component: Array
    p: Neighbours
    q: Neighbours
    q_components: Array
    control_index: int
    variant: int
    parameters: Array
    workspace: Workspace
    temporary: Array  # d SIMD vectors


class IntegrationKernels(NamedTuple):
    """The kernels of this module, compiled for one integrand.

    An integrand has a single-precision kernel if and only if its Sobol kernels have reflections.
    """

    integrate_lattice: Callable[..., Any]
    add_sobol_points: Callable[..., Any]
    add_single_precision_points: Callable[..., Any] | None = None


def compile_integrand(integrand: Callable[..., None]) -> IntegrationKernels:
    """Return the kernels for an inline function with the signature of `accumulate_integrand`."""
    accumulate = compile_inline(bind_functions(_accumulate_points, accumulate_integrand=integrand))
    sampler = compile_sampler(_allocate_node_tiles, accumulate, accumulate_integrand=integrand)
    return IntegrationKernels(compile_lattice(integrand), sampler)


def compile_lattice(integrand: Callable[..., None]) -> Callable[..., Any]:
    """Return only the lattice kernel of `compile_integrand`."""
    return compile_template(_integrate_lattice, accumulate_integrand=integrand)


def compile_sampler(
    allocate: Callable[..., Any], accumulate: Callable[..., None], **dependencies: Any
) -> Callable[..., Any]:
    """Return a Sobol kernel, from functions like `_allocate_node_tiles` and `_accumulate_points`.

    `dependencies` are further functions whose source belongs in the kernel's cache key.
    """
    return compile_template(
        _add_sobol_points, allocate_points=allocate, accumulate_points=accumulate, **dependencies
    )


accumulate_integrand: Callable[[TermContext, Array, SimdVector, Array], None]
"""`(context, node, weight, sums)`: add `weight` times each output at `node` to `sums`.

`compile_integrand` binds this name. The node is in the component's standardised coordinates.
"""
allocate_points: Callable[[IntegralBatch], Any]
accumulate_points: Callable[..., None]
"""`compile_sampler` binds these two names."""


@compile_inline
def mark_neighbour(mask: Array, bit: int) -> None:
    """Set one bit of a term's neighbour mask."""
    mask[bit >> 3] |= 1 << (bit & 7)


@compile_inline
def _gather_neighbours(
    components: Array, mask: Array, first_bit: int, buffer: Array, indices: Array
) -> int:
    """Copy the marked components and their indices, and return their count."""
    count = 0
    for j in range(len(components)):
        bit = first_bit + j
        if mask[bit >> 3] >> (bit & 7) & 1:
            for entry in range(components.shape[1]):
                buffer[count, entry] = components[j, entry]
            indices[count] = j
            count += 1
    return count


type TermBuffers = tuple[Neighbours, Neighbours, Workspace, Array]


@compile_subroutine
def load_term(batch: IntegralBatch, b: int, k: int, buffers: TermBuffers) -> TermContext:
    """Return the context of term k of integral b. It is valid until `buffers` is reused."""
    (p_buffer, p_indices), (q_buffer, q_indices), workspace, temporary = buffers
    p, q, mask = batch.p_components[b], batch.q_components[b], batch.neighbour_masks[b, k]
    p_count = _gather_neighbours(p, mask, 0, p_buffer, p_indices)
    q_count = _gather_neighbours(q, mask, len(p), q_buffer, q_indices)
    return TermContext(
        k,
        p[k],
        Neighbours(p_buffer[:p_count], p_indices[:p_count]),
        Neighbours(q_buffer[:q_count], q_indices[:q_count]),
        q,
        batch.terms[b, k].control_index,
        batch.terms[b, k].variant,
        batch.parameters,
        workspace,
        temporary,
    )


@compile_subroutine
def allocate_term_buffers(batch: IntegralBatch) -> TermBuffers:
    """Return the memory that `load_term` fills."""
    p_shape, q_shape = batch.p_components.shape[1:], batch.q_components.shape[1:]
    return (
        Neighbours(np.empty(p_shape), np.empty(p_shape[0], np.int64)),
        Neighbours(np.empty(q_shape), np.empty(q_shape[0], np.int64)),
        allocate_workspace(batch.dimension),
        allocate_workspace(batch.dimension)[0],
    )


def _integrate_lattice(
    start: int,
    stop: int,
    batch: IntegralBatch,
    accumulators: Accumulators,
    lane_sums: Array,
    tolerances: Array,
    design: LatticeDesign,
) -> bool:
    """Integrate each term for which a lattice is cheaper than Sobol points.

    `start` and `stop` index the flattened (mixture, group) pairs. Return whether work remains.
    """
    max_cell_width, radius, tail_error = design.max_cell_width, design.radius, design.tail_error
    max_evaluations, remaining_evaluations = design.max_evaluations, design.max_call_evaluations
    integrals, dimension, term_count = accumulators.integrals, batch.dimension, batch.terms.shape[1]
    group_size, output_count = term_count // integrals.shape[1], integrals.shape[3]
    buffers, offsets = allocate_term_buffers(batch), as_lanes(OFFSETS)[dimension - 1]
    node, corner = as_lanes(allocate_tile(1, dimension))[0], np.empty(dimension, np.int64)
    unit_node_count = LANE_COUNT * _UNIT_BALL_VOLUMES[dimension - 1] * radius**dimension
    totals = np.empty(output_count)
    for item in range(start * group_size, stop * group_size):
        b, k = divmod(item, term_count)
        term, weight = batch.terms[b, k], batch.p_components[b, k, WEIGHT]
        if term.magnitude == 0:
            continue
        max_node_count = max_evaluations / (4 * term_count * term.evaluations_per_point)
        max_node_count = max(max_node_count, _MIN_LATTICE_BUDGET)
        if term.cell_width == 0:
            sobol_point_count = design.nodes_per_tolerance * term.magnitude / tolerances[b]
            node_count = min(max(sobol_point_count, _MIN_LATTICE_BUDGET), max_node_count)
            if not unit_node_count <= node_count * (max_cell_width / term.scale_ratio) ** dimension:
                continue
            term.cell_width = max_cell_width / term.scale_ratio
        tolerance = _LATTICE_TOLERANCE_FRACTION * tolerances[b] * (weight + 1 / term_count) / 2
        tolerance = max(tolerance, 8 * ROUNDING_ERROR * term.magnitude)
        context, sums = load_term(batch, b, k, buffers), as_lanes(lane_sums)[b, k // group_size]
        while True:
            cell_width, half_width = term.cell_width, math.ceil(radius / term.cell_width)
            index = term.cell_index
            for i in range(dimension):
                index, corner[i] = index // (2 * half_width), index % (2 * half_width) - half_width
            while corner[-1] < half_width:
                if remaining_evaluations <= 0:
                    return True
                if _is_cell_in_ball(corner, cell_width, radius):
                    node_weight = _fill_cell_nodes(corner, offsets, cell_width, node)
                    accumulate_integrand(context, node, node_weight, sums)  # noqa: F821
                    remaining_evaluations -= LANE_COUNT * term.evaluations_per_point
                    term.other_count += 1
                _advance_corner(corner, half_width)
                term.cell_index += 1
            node_volume, error = weight * cell_width**dimension / LANE_COUNT, 0.0
            for output in range(output_count):
                totals[output], output_error = reduce_lattice_sums(sums[output] * node_volume)
                error, sums[output] = max(error, output_error), broadcast_lanes(0.0)
            term.cell_width, term.cell_index = cell_width / _REFINEMENT_FACTOR ** (1 / dimension), 0
            is_within_budget = unit_node_count <= max_node_count * term.cell_width**dimension
            if not (error > tolerance and is_within_budget):
                break
        for output in range(output_count):
            integrals[b, k // group_size, LATTICE, output] += totals[output]
        term.error += error + term.magnitude * tail_error
        term.magnitude = term.allocation_weight = 0.0
    return False


@compile_inline
def _is_cell_in_ball(corner: Array, cell_width: float, radius: float) -> bool:
    """Return whether any point of the cell is within `radius` of the origin."""
    squared_distance = 0
    for i in range(len(corner)):
        squared_distance += max(corner[i], -1 - corner[i]) ** 2
    return squared_distance * cell_width**2 < radius**2


@compile_inline
def _fill_cell_nodes(corner: Array, offsets: Array, cell_width: float, node: Array) -> SimdVector:
    """Set `node` to the cell's lattice points, and return the standard normal density there."""
    log_density = broadcast_lanes(-0.5 * len(node) * LOG_2PI)
    for i in range(len(node)):
        node[i] = (corner[i] + offsets[i]) * cell_width
        log_density -= 0.5 * node[i] * node[i]
    return exp(log_density)


@compile_inline
def _advance_corner(corner: Array, half_width: int) -> None:
    corner[0] += 1
    for i in range(len(corner) - 1):
        if corner[i] == half_width:
            corner[i], corner[i + 1] = -half_width, corner[i + 1] + 1


def _add_sobol_points(
    start: int,
    stop: int,
    batch: IntegralBatch,
    accumulators: Accumulators,
    replicate_sums: Array,
    design: SobolDesign,
) -> None:
    """Double the points of each flattened (mixture, group) pair up to its requested count."""
    group_count, remaining_evaluations = accumulators.groups.shape[1], design.max_evaluations
    group_size = batch.terms.shape[1] // group_count
    buffers, point_buffers = allocate_term_buffers(batch), allocate_points(batch)  # noqa: F821
    for item in range(start, stop):
        b, g = divmod(item, group_count)
        group, sums = accumulators.groups[b, g], as_lanes(replicate_sums)[b, g]
        while group.point_count < group.requested_count and group.is_single == design.is_single:
            point_count = 2 * group.point_count or group.requested_count >> 1
            for k in range(g * group_size, (g + 1) * group_size):
                term = batch.terms[b, k]
                cost = LANE_COUNT * term.evaluations_per_point * (1 + term.reflection_count / 4)
                while term.point_count < term.multiplicity * point_count:
                    if remaining_evaluations <= 0:
                        return
                    count = term.multiplicity * (point_count - group.point_count)
                    while count > 1 and count * cost > design.max_evaluations:
                        count >>= 1
                    end = min(term.point_count + count, term.multiplicity * point_count)
                    context = load_term(batch, b, k, buffers)
                    rotation = design.rotations[b, k, : batch.dimension * term.is_rotated]
                    accumulate_points(context, term, design, rotation, end, point_buffers, sums)  # noqa: F821
                    term.point_count = end
                    remaining_evaluations -= cost * (count + batch.dimension / 4)  # With set-up.
            # Bound the variance below by a quarter of its value before `point_count` doubled. A
            # larger decrease is usually sampling error in the 32 replicates.
            variance = _reduce_replicates(sums, point_count, accumulators.integrals[b, g, SOBOL])
            group.variance = max(variance, group.sample_variance / _MAX_VARIANCE_REDUCTION)
            group.point_count, group.sample_variance = point_count, variance


@compile_subroutine
def _allocate_node_tiles(batch: IntegralBatch) -> Array:
    return allocate_tile(3, batch.dimension + 1)


def _accumulate_points(
    context: TermContext,
    term: Any,
    design: SobolDesign,
    rotation: Array,
    end: int,
    tiles: Array,
    sums: Array,
) -> None:
    """Accumulate a term's Sobol points up to `end`, and generate those that the table lacks.

    `rotation` has no rows if the nodes are not rotated.
    """
    weight = context.component[WEIGHT] / term.multiplicity
    k, dimension, state_index = context.component_index, tiles.shape[1] - 1, 0
    table, state = as_lanes(design.node_table)[k], as_lanes(tiles)[0, :dimension]
    sobol.fill_shifts(k, tiles[0, :dimension])
    for n in range(term.point_count, end):
        node = table[n] if n < len(table) else as_lanes(tiles)[1]
        if n >= len(table):
            sobol.advance_sobol_state(state, design.direction_numbers, state_index, n)
            sobol.transform_to_weighted_node(state, design.scale, node)
            state_index = n
        node_weight, rotated = weight * node[dimension], as_lanes(tiles)[2]
        for i in range(len(rotation)):
            rotated[i] = compute_dot_product(rotation[i], node)
        coordinates = rotated if len(rotation) else node
        accumulate_integrand(context, coordinates[:dimension], node_weight, sums)  # noqa: F821


@compile_inline
def _reduce_replicates(sums: Array, point_count: int, means: Array) -> float:
    """Set each output's mean over the replicates, and return the largest variance of a mean."""
    max_sum_of_squares = 0.0
    for output in range(len(sums)):
        replicates = sums[output] * (1 / point_count)
        means[output] = sum_lanes(replicates) / LANE_COUNT
        deviations = replicates - means[output]
        sum_of_squares = sum_lanes(deviations * deviations)
        if not sum_of_squares <= max_sum_of_squares:
            max_sum_of_squares = sum_of_squares if sum_of_squares >= 0 else math.inf
    return max_sum_of_squares / LANE_COUNT / (LANE_COUNT - 1)
