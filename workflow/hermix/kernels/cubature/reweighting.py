"""Entropies of many reweightings of one mixture, on one lattice that covers the whole mixture.

The lattice is regular in the standardised coordinates of the heaviest component. The component
densities at its nodes serve every action, and the sublattices give each action's error.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.lattice import OFFSETS, reduce_lattice_sums
from hermix.kernels.gaussian.components import LOG_2PI, apply_cholesky, compute_squared_distance
from hermix.kernels.gaussian.density import allocate_workspace, compute_component_log_density
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.gaussian.pairs import bound_scale_ratio
from hermix.kernels.integrands.responsibilities import (
    compute_entropy_density,
    multiply_probabilities,
)
from hermix.kernels.runtime.elementary import exp, maximum
from hermix.kernels.runtime.jit import compile_kernel, compile_subroutine
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    is_greater_in_all_lanes,
)

_PRUNED_MASS = 1e-3  # As a fraction of the tolerance.
_PRUNED_ERROR = 0.05  # Likewise: that mass times a log-density of at most 50.
_REFINEMENT_FACTOR = 2.5  # In the number of nodes.


class LatticeRule(NamedTuple):
    """The lattice's geometry in standard deviations, its limits, and the integrand.

    With g_P = Σ P_j w_j N_j and φ(p) = -p log p, the integrand is
    φ(g_P) + miss_coefficient · φ(g - g_P) + prior_coefficient · φ(g).
    """

    dimension: int
    max_cell_width: float
    radius: float
    tolerance: float
    max_node_count: float
    miss_coefficient: float
    prior_coefficient: float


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


@compile_kernel
def integrate_reweightings(
    start: int, stop: int, mixtures: Array, probabilities: Array, rule: LatticeRule, out: Array
) -> None:
    """Fill `out` (2, mixtures, actions) with integrals and errors, where the lattice is affordable.

    `probabilities` has shape (mixtures, actions, K). The error excludes the tails.
    """
    dimension, (_, action_count, component_count) = rule.dimension, probabilities.shape
    workspace, offsets = allocate_workspace(dimension), as_lanes(OFFSETS)[dimension - 1]
    vectors = as_lanes(allocate_tile(4, max(action_count, component_count, dimension)))
    node, densities, detected = vectors[0, :dimension], vectors[1], vectors[2, :action_count]
    sums, indices = vectors[3], np.empty(component_count, np.int64)
    box, cell_counts = np.empty((2, dimension)), np.empty(dimension, np.int64)
    for b in range(start, stop):
        components = mixtures[b]
        frame = components[0]
        for component in components:
            frame = component if component[WEIGHT] > frame[WEIGHT] else frame
        log_jacobian = math.log(frame[WEIGHT]) - frame[LOG_PEAK] - dimension * LOG_2PI / 2
        cell_width = rule.max_cell_width / _fill_bounding_box(components, frame, rule.radius, box)
        max_error = math.inf
        while max_error > rule.tolerance:
            cell_count = 1.0
            for i in range(dimension):
                axis_count = np.ceil((box[1, i] - box[0, i]) / cell_width)
                cell_count, cell_counts[i] = cell_count * axis_count, axis_count
            if not cell_count * LANE_COUNT <= rule.max_node_count:
                break
            cell_volume = cell_width**dimension
            log_threshold = math.log(
                _PRUNED_MASS * rule.tolerance / (cell_count * cell_volume * component_count)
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
                prior_term = rule.prior_coefficient * compute_entropy_density(total)
                for action in range(action_count):
                    value = prior_term + compute_entropy_density(detected[action])
                    if rule.miss_coefficient:
                        missed = maximum(total - detected[action], 0.0)
                        value += rule.miss_coefficient * compute_entropy_density(missed)
                    sums[action] += value
            max_error = 0.0
            for action in range(action_count):
                integral, error = reduce_lattice_sums(sums[action] * (cell_volume / LANE_COUNT))
                # Undo the change of coordinates, in proportion to the integrand's mass.
                mass = 0.0
                for j in range(component_count):
                    mass += components[j, WEIGHT] * probabilities[b, action, j]
                mass += rule.miss_coefficient * (1 - mass) + rule.prior_coefficient
                out[0, b, action] = integral + mass * log_jacobian
                out[1, b, action] = error + _PRUNED_ERROR * rule.tolerance
                max_error = max(max_error, out[1, b, action])
            cell_width /= _REFINEMENT_FACTOR ** (1 / dimension)
