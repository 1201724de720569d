"""Lattice sums over whole mixtures, for many reweightings of their components.

The lattice is regular in a frame that standardises the components' mean covariance. Their densities
at its nodes serve every action. Along a row of cells a log-density is quadratic, so each density
follows from the previous one by two multiplications, in just the cells where it is not negligible.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.lattice import OFFSETS, reduce_lattice_sums
from hermix.kernels.gaussian.components import (
    apply_cholesky,
    compute_dot_product,
    compute_squared_distance,
)
from hermix.kernels.gaussian.density import compute_mixture_log_density, find_max_log_peak
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT, get_cholesky_entry
from hermix.kernels.gaussian.pairs import bound_scale_ratio, compute_expected_log_density
from hermix.kernels.gaussian.sums import factorise_sum
from hermix.kernels.integrands.ratio_function import evaluate_ratio_function
from hermix.kernels.integrands.responsibilities import (
    compute_entropy_density,
    multiply_probabilities,
)
from hermix.kernels.runtime.elementary import exp, maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
)

_MAX_SEGMENT_LENGTH = 32  # In cells. It bounds the rounding error of the recurrence.
_SEGMENT_VECTORS = 2048  # The densities of a row's segment then fit in the L2 cache.
_TAIL_MASS_FACTOR = 8  # Up to d = 3 and r = 9, the mass beyond radius r is under this · exp(-r²/2).


class LatticeRule(NamedTuple):
    """The lattice's geometry in standard deviations, its limits, and the integrand.

    With g_P = Σ P_j w_j N_j and φ(p) = -p log p, the integrand is
    φ(g_P) + miss_coefficient · φ(g - g_P) + prior_coefficient · φ(g). If the polynomial has any
    coefficients, it is instead g times that function of the ratio of g_P to g - g_P. With a second
    mixture q, it is g log(g/q).
    """

    dimension: int
    radius: float
    max_skipped_mass: float
    max_node_count: float
    min_coverage: float  # Of the box by the components' own boxes. Below it, they are mostly apart.
    miss_coefficient: float
    prior_coefficient: float
    max_cell_width: float


class _Geometry(NamedTuple):
    """Each component's whitened coordinates z = δ + M y, where y are the frame's coordinates."""

    columns: Array  # (K, d, d): the transpose of M, which is lower triangular
    centres: Array  # (K, 2, d): δ, and the largest change of each z within half a cell
    limits: Array  # (K, 3): the log-peak, the |z|² beyond which it is skipped, and a ratio's decay
    box: Array  # (2, d): the lowest and the highest y


@compile_inline
def _fill_frame(components: Array, frame: Array, matrix: Array) -> float:
    """Give `frame` the heaviest mean and the mean covariance, and return log |S| of its factor."""
    heaviest = 0
    for j in range(len(components)):
        heaviest = j if components[j, WEIGHT] > components[heaviest, WEIGHT] else heaviest
    for entry in range(len(frame)):
        frame[entry] = components[heaviest, entry]
    total_weight, log_determinant = frame[WEIGHT], 0.0
    for j in range(len(components)):
        if j != heaviest and components[j, WEIGHT] > 0:
            total_weight += components[j, WEIGHT]
            fraction = components[j, WEIGHT] / total_weight
            factorise_sum(frame, components[j], (1 - fraction, fraction), frame, matrix)
    for i in range(len(matrix)):
        log_determinant += math.log(get_cholesky_entry(frame, len(matrix), i, i))
    return log_determinant


@compile_inline
def _refine_norm_bound(columns: Array, bound: float) -> float:
    """Bound a matrix's 2-norm by the mean and deviation of its squared singular values."""
    dimension, mean, mean_square = len(columns), 0.0, 0.0
    for i in range(dimension):
        for a in range(dimension):
            product = compute_dot_product(columns[i], columns[a])
            mean += (i == a) * product / dimension
            mean_square += product * product / dimension
    candidate = math.sqrt(mean + math.sqrt((dimension - 1) * abs(mean_square - mean * mean)))
    return candidate if candidate < bound else bound


@compile_inline
def _bound_log_ratio(component: Array, q: Array, whitened: Array) -> float:
    """Bound the mean under `component` of its log-ratio to `q`. Without a `q`, return 1."""
    max_expected_log = -math.inf if len(q) else math.inf
    for j in range(len(q)):
        expected_log = compute_expected_log_density(component, q[j], whitened)
        max_expected_log = max(max_expected_log, expected_log)
    return max(component[LOG_PEAK] - math.log(component[WEIGHT]) - max_expected_log, 1.0)


@compile_inline
def _fill_geometry(
    components: Array,
    q: Array,
    frame: Array,
    log_jacobian: float,
    rule: LatticeRule,
    geometry: _Geometry,
) -> float:
    """Fill `geometry`, and return the cell width that resolves the narrowest component.

    The width is NaN if the components cover less than `rule.min_coverage` of the box.
    """
    (columns, centres, limits, box), dimension, max_scale_ratio = geometry, rule.dimension, 1.0
    coverage = 0.0
    for i in range(dimension):
        box[0, i] = box[1, i] = 0.0
    for j in range(len(q)):
        if q[j, WEIGHT] > 0:
            scale_ratio = bound_scale_ratio(frame, q[j], columns[0])
            max_scale_ratio = max(max_scale_ratio, _refine_norm_bound(columns[0], scale_ratio))
    for j in range(len(components)):
        component, limits[j, 1] = components[j], 0.0
        if component[WEIGHT] == 0:
            continue
        # Where log(g/q) is large, even a small mass matters, so the component reaches further.
        log_ratio = _bound_log_ratio(component, q, centres[j, 0])
        radius = math.sqrt(rule.radius**2 + 2 * math.log(max(component[WEIGHT] * log_ratio, 1.0)))
        bound_scale_ratio(component, frame, columns[j])  # Leaves its factor in `columns`.
        compute_squared_distance(frame, component, frame, centres[j, 0])
        volume = 1.0
        for i in range(dimension):
            variance = 0.0
            for a in range(dimension):
                variance += columns[j, a, i] ** 2
            box[0, i] = min(box[0, i], centres[j, 0, i] - radius * math.sqrt(variance))
            box[1, i] = max(box[1, i], centres[j, 0, i] + radius * math.sqrt(variance))
            volume *= 2 * radius * math.sqrt(variance)
        coverage += volume
        scale_ratio = bound_scale_ratio(frame, component, columns[j])
        max_scale_ratio = max(max_scale_ratio, _refine_norm_bound(columns[j], scale_ratio))
        compute_squared_distance(component, frame, component, centres[j, 0])
        mass_ratio = len(components) * component[WEIGHT] * log_ratio / rule.max_skipped_mass
        limits[j, 0] = component[LOG_PEAK] + log_jacobian
        limits[j, 1] = 2 * math.log(_TAIL_MASS_FACTOR * mass_ratio)
    for i in range(dimension):
        coverage /= box[1, i] - box[0, i]
    if coverage < rule.min_coverage:
        return math.nan
    cell_width = rule.max_cell_width / max_scale_ratio
    for j in range(len(components)):
        limits[j, 2] = math.exp(-((columns[j, -1, -1] * cell_width) ** 2))
        for i in range(dimension):
            centres[j, 1, i] = 0.0
            for a in range(i + 1):
                centres[j, 1, i] += abs(columns[j, a, i]) * cell_width / 2
    return cell_width


@compile_inline
def _find_cell_range(
    geometry: _Geometry, j: int, centre: Array, cell_width: float
) -> tuple[float, float]:
    """Return the range of cells on the last axis, from `centre`, where component j matters."""
    slack, reach, value = geometry.limits[j, 1], 0.0, 0.0
    for i in range(np.uint64(len(centre))):
        slack -= max(abs(value) - reach, 0.0) ** 2
        if not slack > 0:
            return 0.0, 0.0
        value, reach = geometry.centres[j, 0, i], geometry.centres[j, 1, i]
        for a in range(i + np.uint64(1)):
            value += geometry.columns[j, a, i] * centre[a]
    reach, step = reach + math.sqrt(slack), geometry.columns[j, -1, -1] * cell_width
    return np.ceil((-reach - value) / step), np.ceil((reach - value) / step)


@compile_inline
def _start_recurrence(
    geometry: _Geometry, j: int, node: Array, shift: float, cell_width: float
) -> tuple[SimdVector, SimdVector, float]:
    """Return the density at `node` + `shift` on the last axis, and the recurrence's two ratios."""
    log_density, slope = broadcast_lanes(geometry.limits[j, 0]), geometry.columns[j, -1, -1]
    value = broadcast_lanes(0.0)
    for i in range(np.uint64(len(node))):
        log_density -= 0.5 * value * value
        value = broadcast_lanes(geometry.centres[j, 0, i])
        for a in range(i + np.uint64(1)):
            value += geometry.columns[j, a, i] * node[a]
    value, step = value + slope * shift, slope * cell_width
    density = exp(log_density - 0.5 * value * value)
    return density, exp(-step * (value + 0.5 * step)), geometry.limits[j, 2]


@compile_inline
def _evaluate_integrand(
    rule: LatticeRule, polynomial: Array, total: SimdVector, detected: SimdVector
) -> SimdVector:
    """Return the integrand of one action, without its prior term."""
    missed = maximum(total - detected, 0.0)
    if len(polynomial):
        return total * evaluate_ratio_function(polynomial, detected, missed)
    value = compute_entropy_density(detected)
    if rule.miss_coefficient:
        value += rule.miss_coefficient * compute_entropy_density(missed)
    return value


@compile_kernel
def sum_lattices(
    start: int,
    stop: int,
    is_pending: Array,
    mixtures: Array,
    q_mixtures: Array,
    probabilities: Array,
    polynomial: Array,
    rule: LatticeRule,
    out: Array,
) -> bool:
    """Fill `out`, shape (3, mixtures, actions), with values, errors and evaluation counts.

    `probabilities` has shape (mixtures, actions, K), and `q_mixtures` may be empty. A mixture is
    skipped, with infinite errors, if no action `is_pending` or its lattice would have too many
    nodes. Return whether any was not.
    """
    dimension, (_, action_count, component_count) = rule.dimension, probabilities.shape
    length = max(min(_SEGMENT_VECTORS // component_count, _MAX_SEGMENT_LENGTH), 1)
    vectors = as_lanes(allocate_tile(4, max(action_count, dimension, length)))
    node, detected, sums = vectors[0, :dimension], vectors[1, :action_count], vectors[2]
    totals, offsets = vectors[3], as_lanes(OFFSETS)
    q_vectors = as_lanes(allocate_tile(2, dimension))
    workspace = q_vectors[0], q_vectors[1]
    densities = as_lanes(allocate_tile(length, 1 if action_count == 1 else component_count))
    indices, counts = np.empty((length, component_count), np.int64), np.zeros(length, np.int64)
    frame, centre, has_sums = np.empty(mixtures.shape[2]), np.empty(dimension), False
    box, cell_counts = np.empty((2, dimension)), np.zeros(dimension, np.int64)
    geometry = _Geometry(
        np.empty((component_count, dimension, dimension)),
        np.empty((component_count, 2, dimension)),
        np.empty((component_count, 3)),
        box,
    )
    for b in range(start, stop):
        is_needed = False
        for action in range(action_count):
            out[0, b, action], out[1, b, action], out[2, b, action] = math.nan, math.inf, 0.0
            is_needed |= is_pending[b, action]
        if not is_needed:
            continue
        components, q = mixtures[b], q_mixtures[b] if len(q_mixtures) else mixtures[b, :0]
        log_jacobian = _fill_frame(components, frame, geometry.columns[0])
        cell_width = _fill_geometry(components, q, frame, log_jacobian, rule, geometry)
        cell_count, cell_volume = 1.0, cell_width**dimension
        for i in range(dimension):
            axis_count = np.ceil((box[1, i] - box[0, i]) / cell_width)
            cell_count, cell_counts[i] = cell_count * axis_count, axis_count
        if not 0 < cell_count * LANE_COUNT <= rule.max_node_count:
            continue
        has_sums, evaluation_count, row_length = True, 0, cell_counts[-1]
        max_log_peak = find_max_log_peak(q)
        for action in range(action_count):
            sums[action] = broadcast_lanes(0.0)
        segment_count = (row_length + length - 1) // length
        for segment in range(int(cell_count) // row_length * segment_count):
            remainder, first, corner = (
                segment // segment_count,
                segment % segment_count * length,
                0.0,
            )
            for i in range(dimension):
                remainder, index = divmod(remainder, cell_counts[i])
                corner = box[0, i] + (index if i < dimension - 1 else first) * cell_width
                centre[i] = corner + cell_width / 2
                node[i] = corner + offsets[dimension - 1, i] * cell_width
            segment_length = min(length, row_length - first)
            for j in range(component_count):
                low, high = _find_cell_range(geometry, j, centre, cell_width)
                low, high = max(low, 0), min(high, segment_length)
                if not low < high:
                    continue
                density, ratio, decay = _start_recurrence(
                    geometry, j, node, low * cell_width, cell_width
                )
                for n in range(np.uint64(low), np.uint64(high)):
                    totals[n] += density
                    if action_count == 1:  # Its sum then needs no stored densities.
                        densities[n, 0] += probabilities[b, 0, j] * density
                    else:
                        count = np.uint64(counts[n])
                        densities[n, count], indices[n, count] = density, j
                    density, ratio, counts[n] = density * ratio, ratio * decay, counts[n] + 1
            for n in range(segment_length):
                active, total, prior_term = indices[n, : counts[n]], totals[n], broadcast_lanes(0.0)
                if len(active) == 0:
                    continue
                if action_count == 1:
                    detected[0] = densities[n, 0]
                else:
                    multiply_probabilities(probabilities[b], active, densities[n], detected)
                evaluation_count += LANE_COUNT * (len(active) + len(q))
                counts[n], totals[n], densities[n, 0] = 0, prior_term, prior_term
                if rule.prior_coefficient:
                    prior_term = rule.prior_coefficient * compute_entropy_density(total)
                if len(q):  # The sum is then that of -g log(g/q), and is negated below.
                    node[-1] = corner + (n + offsets[dimension - 1, dimension - 1]) * cell_width
                    apply_cholesky(frame, node, workspace[0])
                    log_q = compute_mixture_log_density(q, max_log_peak, frame, workspace)
                    prior_term = total * (log_q + log_jacobian)
                for action in range(action_count):
                    term = _evaluate_integrand(rule, polynomial, total, detected[action])
                    sums[action] += prior_term + term
        for action in range(action_count):
            # The change of coordinates shifts an entropy in proportion to its mass.
            mass = 0.0
            for j in range(component_count):
                mass += components[j, WEIGHT] * probabilities[b, action, j]
            mass += rule.miss_coefficient * (1 - mass) + rule.prior_coefficient
            value, error = reduce_lattice_sums(sums[action] * (cell_volume / LANE_COUNT))
            if not len(polynomial):
                value = -value if len(q) else value + mass * log_jacobian
            out[0, b, action], out[1, b, action], out[2, b, action] = value, error, evaluation_count
    return has_sums
