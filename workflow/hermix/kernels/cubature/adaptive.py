"""Kernels for adaptive integration: lattice and Sobol sums of any integrand.

An integral is a sum of terms, each an expectation under one component. An integrand has one or
more outputs, of which the first is the value. Consecutive terms form a group, whose terms share
one accumulator for each output: scalar integrands use one group per term, and gradients, whose
outputs are many, use one per mixture.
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
    compile_kernel,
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
        ("pilot_mean", float),  # A first estimate of the integrated part, and its variance.
        ("pilot_variance", float),
        ("control_index", int),  # The component of q in the control variate, or -1.
        ("variant", int),  # Selects among forms of the integrand that have the same integral.
        ("is_rotated", int),  # Whether the design has a rotation for its Sobol nodes.
        ("multiplicity", int),  # The term's Sobol points for each point of its group.
    ]
)
GROUP = np.dtype(
    [
        ("variance", float),  # Of the Sobol estimate: the largest among the outputs.
        ("point_count", int),  # Sobol points so far, per replicate.
    ]
)
LATTICE, SOBOL = range(2)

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


class SobolDesign(NamedTuple):
    """The Sobol nodes of a batch. Term k of every integral uses stream k."""

    direction_numbers: Array
    scale: float  # Of the normal distribution that is sampled.
    node_table: Array  # (K, points, d + 1, lanes): each stream's first nodes, possibly none
    rotations: Array  # (mixtures, K, d, d), for the terms that are rotated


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
    """The kernels of this module, compiled for one integrand."""

    integrate_lattice: Callable[..., Any]
    add_sobol_points: Callable[..., Any]


def compile_integrand(integrand: Callable[..., None]) -> IntegrationKernels:
    """Return the kernels for an inline function with the signature of `accumulate_integrand`."""
    accumulate = compile_inline(bind_functions(_accumulate_points, accumulate_integrand=integrand))
    return IntegrationKernels(
        compile_template(_integrate_lattice, accumulate_integrand=integrand),
        compile_template(
            _add_sobol_points, accumulate_integrand=integrand, accumulate_points=accumulate
        ),
    )


accumulate_integrand: Callable[[TermContext, Array, SimdVector, Array], None]
"""`(context, node, weight, sums)`: add `weight` times each output at `node` to `sums`.

`compile_integrand` binds this name. The node is in the component's standardised coordinates.
"""
accumulate_points: Callable[..., None]
"""`_accumulate_points` for that integrand, which `compile_integrand` also binds."""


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
    integrals: Array,
    tolerances: Array,
    max_evaluations: float,
    geometry: tuple[float, float, float],
) -> None:
    """Integrate each term for which a lattice is cheaper than Sobol points.

    `start` and `stop` index the flattened (mixture, group) pairs.
    `geometry` holds the largest cell width, the radius, and the relative error beyond it.
    """
    max_cell_width, radius, tail_error = geometry
    dimension, term_count = batch.dimension, batch.terms.shape[1]
    group_size, output_count = term_count // integrals.shape[1], integrals.shape[3]
    buffers, offsets = allocate_term_buffers(batch), as_lanes(OFFSETS)[dimension - 1]
    node, corner = as_lanes(allocate_tile(1, dimension))[0], np.empty(dimension, np.int64)
    sums, totals = as_lanes(allocate_tile(1, output_count))[0], np.empty(output_count)
    unit_node_count = LANE_COUNT * _UNIT_BALL_VOLUMES[dimension - 1] * radius**dimension
    for item in range(start * group_size, stop * group_size):
        b, k = divmod(item, term_count)
        term, weight = batch.terms[b, k], batch.p_components[b, k, WEIGHT]
        if term.magnitude == 0:
            continue
        cell_width = max_cell_width / term.scale_ratio
        max_node_count = max_evaluations / (4 * term_count * term.evaluations_per_point)
        max_node_count = max(max_node_count, _MIN_LATTICE_BUDGET)
        sobol_point_count = 2 * POINTS_PER_TOLERANCE * term.magnitude / tolerances[b]
        sobol_point_count = max(sobol_point_count, _MIN_LATTICE_BUDGET)
        if unit_node_count > min(sobol_point_count, max_node_count) * cell_width**dimension:
            continue
        tolerance = _LATTICE_TOLERANCE_FRACTION * tolerances[b] * (weight + 1 / term_count) / 2
        tolerance = max(tolerance, 8 * ROUNDING_ERROR * term.magnitude)
        context, error = load_term(batch, b, k, buffers), math.inf
        while error > tolerance and (
            error == math.inf or unit_node_count <= max_node_count * cell_width**dimension
        ):
            for output in range(output_count):
                sums[output] = broadcast_lanes(0.0)
            half_width = math.ceil(radius / cell_width)
            for i in range(dimension):
                corner[i] = -half_width
            while corner[-1] < half_width:
                if _is_cell_in_ball(corner, cell_width, radius):
                    node_weight = _fill_cell_nodes(corner, offsets, cell_width, node)
                    accumulate_integrand(context, node, node_weight, sums)  # noqa: F821
                _advance_corner(corner, half_width)
            node_volume, error = weight * cell_width**dimension / LANE_COUNT, 0.0
            for output in range(output_count):
                totals[output], output_error = reduce_lattice_sums(sums[output] * node_volume)
                error = max(error, output_error)
            cell_width /= _REFINEMENT_FACTOR ** (1 / dimension)
        for output in range(output_count):
            integrals[b, k // group_size, LATTICE, output] += totals[output]
        term.error += error + term.magnitude * tail_error
        term.magnitude = term.allocation_weight = 0.0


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
    requested_point_counts: Array,
    design: SobolDesign,
) -> None:
    """Double the points of each flattened (mixture, group) pair up to the requested count."""
    group_count = accumulators.groups.shape[1]
    group_size = batch.terms.shape[1] // group_count
    buffers, tiles = allocate_term_buffers(batch), allocate_tile(3, batch.dimension + 1)
    for item in range(start, stop):
        b, g = divmod(item, group_count)
        group, sums = accumulators.groups[b, g], as_lanes(replicate_sums)[b, g]
        means, final_count = accumulators.integrals[b, g, SOBOL], max(group.point_count, 1)
        if group.point_count * LANE_COUNT >= requested_point_counts[b, g]:
            continue
        while final_count * LANE_COUNT < requested_point_counts[b, g]:
            final_count *= 2
        previous_variance = 0.0
        for point_count in (final_count // 2, final_count):
            for k in range(g * group_size, (g + 1) * group_size):
                multiplicity = batch.terms[b, k].multiplicity
                first, end = multiplicity * group.point_count, multiplicity * point_count
                if first == end:
                    continue
                context = load_term(batch, b, k, buffers)
                weight = context.component[WEIGHT] / multiplicity
                rotation = design.rotations[b, k, : batch.dimension * batch.terms[b, k].is_rotated]
                accumulate_points(context, design, rotation, (first, end), weight, tiles, sums)  # noqa: F821
            # Bound the variance below by a quarter of its value before `point_count` doubled. A
            # larger decrease is usually sampling error in the 32 replicates.
            variance = _reduce_replicates(sums, max(point_count, 1), means)
            group.variance = max(variance, previous_variance / _MAX_VARIANCE_REDUCTION)
            group.point_count, previous_variance = point_count, variance


def _accumulate_points(
    context: TermContext,
    design: SobolDesign,
    rotation: Array,
    index_range: tuple[int, int],
    weight: float,
    tiles: Array,
    sums: Array,
) -> None:
    """Accumulate a term's nodes in `index_range`, and generate those that the table lacks.

    `rotation` has no rows if the nodes are not rotated.
    """
    k, dimension, state_index = context.component_index, tiles.shape[1] - 1, 0
    table, state = as_lanes(design.node_table)[k], as_lanes(tiles)[0, :dimension]
    sobol.fill_shifts(k, tiles[0, :dimension])
    for n in range(index_range[0], index_range[1]):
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


@compile_kernel
def sum_terms(terms: Array, accumulators: Accumulators, dimension: int, totals: Array) -> bool:
    """Fill `totals` with each integral's value, deterministic error and sampling error.

    Return whether any term is still to be integrated.
    """
    groups, integrals = accumulators
    group_size, has_pending_terms = terms.shape[1] // groups.shape[1], False
    for b in range(len(terms)):
        value = error = variance = 0.0
        for k in range(terms.shape[1]):
            term, g, integral = terms[b, k], k // group_size, 0.0
            if k % group_size == 0:
                integral = integrals[b, g, LATTICE, 0] + integrals[b, g, SOBOL, 0]
                variance += groups[b, g].variance
            value += term.analytic_part + integral
            error += term.error + ROUNDING_ERROR * (abs(term.analytic_part) + abs(integral))
            has_pending_terms |= term.magnitude > 0
        totals[0, b], totals[1, b] = value, error + ROUNDING_ERROR * dimension
        totals[2, b] = STANDARD_ERRORS * math.sqrt(variance)
    return has_pending_terms
