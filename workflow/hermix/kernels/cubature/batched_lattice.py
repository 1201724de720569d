"""Lattice sums over whole mixtures, for many reweightings of their components.

The lattice is regular in the standardised coordinates of the heaviest component. The component
densities at its nodes serve every action.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.lattice import OFFSETS, SUBLATTICE_COUNT, sum_sublattice
from hermix.kernels.gaussian.components import LOG_2PI, apply_cholesky, compute_squared_distance
from hermix.kernels.gaussian.density import allocate_workspace, compute_component_log_density
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.gaussian.pairs import bound_scale_ratio
from hermix.kernels.integrands.ratio_function import evaluate_ratio_function
from hermix.kernels.integrands.responsibilities import (
    compute_entropy_density,
    multiply_probabilities,
)
from hermix.kernels.runtime.elementary import exp, maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    is_greater_in_all_lanes,
)


class LatticeRule(NamedTuple):
    """The lattice's geometry in standard deviations, its limits, and the integrand.

    With g_P = Σ P_j w_j N_j and φ(p) = -p log p, the integrand is
    φ(g_P) + miss_coefficient · φ(g - g_P) + prior_coefficient · φ(g). If `polynomial` has any
    coefficients, it is instead g times that function of the ratio of g_P to g - g_P.
    """

    dimension: int
    radius: float
    max_skipped_mass: float
    max_node_count: float
    miss_coefficient: float
    prior_coefficient: float
    polynomial: Array
    max_cell_width: float


@compile_subroutine
def _fill_bounding_box(components: Array, frame: Array, radius: float, box: Array) -> float:
    """Fill `box` (2, d) in `frame`'s coordinates, and return the largest ratio of scales to it."""
    dimension, max_scale_ratio = box.shape[1], 1.0
    columns, centre = np.empty((dimension, dimension)), np.empty(dimension)
    box[:] = 0.0
    for component in components:
        if component[WEIGHT] == 0:
            continue
        max_scale_ratio = max(max_scale_ratio, bound_scale_ratio(frame, component, columns))
        bound_scale_ratio(component, frame, columns)  # Leaves the component's factor in `columns`.
        compute_squared_distance(frame, component, frame, centre)
        for i in range(dimension):
            variance = 0.0
            for j in range(dimension):
                variance += columns[j, i] ** 2
            box[0, i] = min(box[0, i], centre[i] - radius * math.sqrt(variance))
            box[1, i] = max(box[1, i], centre[i] + radius * math.sqrt(variance))
    return max_scale_ratio


@compile_inline
def _evaluate_integrand(rule: LatticeRule, total: SimdVector, detected: SimdVector) -> SimdVector:
    """Return the integrand of one action, without its prior term."""
    missed = maximum(total - detected, 0.0)
    if len(rule.polynomial):
        return total * evaluate_ratio_function(rule.polynomial, detected, missed)
    value = compute_entropy_density(detected)
    if rule.miss_coefficient:
        value += rule.miss_coefficient * compute_entropy_density(missed)
    return value


@compile_kernel
def sum_lattices(
    start: int,
    stop: int,
    mixture_indices: Array,
    mixtures: Array,
    probabilities: Array,
    rule: LatticeRule,
    out: Array,
    evaluation_counts: Array,
) -> bool:
    """Fill `out` (sublattices, mixtures, actions) for the indexed mixtures, and count evaluations.

    `probabilities` has shape (mixtures, actions, K). A mixture whose lattice would have too many
    nodes is skipped. Return whether any was not.
    """
    dimension, (_, action_count, component_count) = rule.dimension, probabilities.shape
    workspace, offsets = allocate_workspace(dimension), as_lanes(OFFSETS)[dimension - 1]
    vectors = as_lanes(allocate_tile(4, max(action_count, component_count, dimension)))
    node, densities, detected = vectors[0, :dimension], vectors[1], vectors[2, :action_count]
    sums, indices, has_sums = vectors[3], np.empty(component_count, np.int64), False
    box, cell_counts = np.empty((2, dimension)), np.empty(dimension, np.int64)
    for b in mixture_indices[start:stop]:
        components = mixtures[b]
        frame = components[0]
        for component in components:
            frame = component if component[WEIGHT] > frame[WEIGHT] else frame
        log_jacobian = math.log(frame[WEIGHT]) - frame[LOG_PEAK] - dimension * LOG_2PI / 2
        cell_width = rule.max_cell_width / _fill_bounding_box(components, frame, rule.radius, box)
        cell_count, cell_volume = 1.0, cell_width**dimension
        for i in range(dimension):
            axis_count = np.ceil((box[1, i] - box[0, i]) / cell_width)
            cell_count, cell_counts[i] = cell_count * axis_count, axis_count
        if not cell_count * LANE_COUNT <= rule.max_node_count:
            continue
        has_sums, evaluation_counts[b, 0] = True, cell_count * LANE_COUNT * component_count
        log_threshold = math.log(
            rule.max_skipped_mass / (cell_count * cell_volume * component_count)
        )
        for action in range(action_count):
            sums[action] = broadcast_lanes(0.0)
        for cell in range(int(cell_count)):
            remainder = cell
            for i in range(dimension):
                remainder, index = divmod(remainder, cell_counts[i])
                node[i] = box[0, i] + (index + offsets[i]) * cell_width
            apply_cholesky(frame, node, workspace[0])
            count, total = 0, broadcast_lanes(0.0)
            for j in range(component_count):
                log_density = compute_component_log_density(components[j], frame, workspace)
                if not is_greater_in_all_lanes(log_threshold - log_jacobian, log_density):
                    densities[count], indices[count] = exp(log_density + log_jacobian), j
                    total += densities[count]
                    count += 1
            if count == 0:
                continue
            multiply_probabilities(probabilities[b], indices[:count], densities, detected)
            prior_term = broadcast_lanes(0.0)
            if rule.prior_coefficient:
                prior_term = rule.prior_coefficient * compute_entropy_density(total)
            for action in range(action_count):
                sums[action] += prior_term + _evaluate_integrand(rule, total, detected[action])
        for action in range(action_count):
            # The change of coordinates shifts an entropy in proportion to its mass.
            mass = 0.0
            for j in range(component_count):
                mass += components[j, WEIGHT] * probabilities[b, action, j]
            mass += rule.miss_coefficient * (1 - mass) + rule.prior_coefficient
            for index in range(SUBLATTICE_COUNT):
                integral = sum_sublattice(sums[action], index) * (cell_volume / LANE_COUNT)
                shift = 0.0 if len(rule.polynomial) else mass * log_jacobian
                out[index, b, action] = integral + shift
    return has_sums
