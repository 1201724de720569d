"""The expected posterior entropy by nested fixed rules, with one outcome in each lane.

The outcomes are a miss, then each hypothesis's measurement nodes. Detection probabilities change
only the posteriors' weights, so the component densities at the nodes are tabulated once for all
actions that share a model. An action then costs no exponential, and at most one logarithm per node.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.expectation import evaluate_node
from hermix.kernels.filtering.kalman import compute_kalman_update, compute_log_likelihood
from hermix.kernels.gaussian.components import (
    LOG_ZERO,
    apply_cholesky,
    compute_dot_product,
    factorise_component,
    is_well_conditioned,
)
from hermix.kernels.gaussian.density import (
    Workspace,
    allocate_workspace,
    compute_component_log_density,
)
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    get_full_row_length,
    get_mean_entry,
    set_mean_entry,
)
from hermix.kernels.runtime.elementary import exp, log, maximum, minimum, split_exponent
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    is_greater_in_all_lanes,
    select_greater,
    sum_lanes,
)

# The attributes of a posterior component that do not depend on the detection probabilities.
_LIKELIHOOD, _NODE_WEIGHT, _IS_MISS = range(3)
_MISS, _DETECTION = range(2)
_MIN_WEIGHT = 1e-290  # Keeps the posterior of an outcome of zero probability finite.
_MIN_DENSITY = 1e-300  # Keeps the logarithm of an empty sum finite.
_MAX_SHARED_ACTIONS = 128  # Bounds the table of posterior weights.
# A component's density ratios above _MIN_RATIO keep a product of _MAX_FACTORS scaled densities from
# underflowing, unless that component's weight, which multiplies the error, is below 1e-26.
_MAX_FACTORS, _MIN_RATIO = 4, 1e-50
_RATIO_TOLERANCE = 1e-14  # The rounding error of a ratio of node weights.


class ModelBatch(NamedTuple):
    """Beliefs with their linear sensors. The kernels need leading axes (models, K)."""

    weights: Array
    means: Array
    covariances: Array
    jacobians: Array
    predicted: Array
    noises: Array


class NestedRule(NamedTuple):
    """The two quadrature rules, each with a row per node: its coordinates, then its weight."""

    marginal_axes: Array
    entropy_nodes: Array
    measurement_nodes: Array
    telescoped: bool


@compile_inline
def _pack_marginal(covariance: Array, axes: Array, marginal: Array, row: Array) -> None:
    for i in range(len(axes)):
        for j in range(i + 1):
            marginal[i, j] = covariance[axes[i], axes[j]]
    factorise_component(1.0, marginal, row)


@compile_inline
def _find_sorted_index(rows: Array, k: int) -> int:
    """Return the index of row k in a stable sort of unit-weight rows by decreasing determinant."""
    sorted_index = 0
    for j in range(len(rows)):
        is_tied = rows[j, LOG_PEAK] == rows[k, LOG_PEAK]
        sorted_index += rows[j, LOG_PEAK] < rows[k, LOG_PEAK] or (is_tied and j < k)
    return sorted_index


@compile_subroutine
def _fill_posteriors(
    models: ModelBatch, b: int, rule: NestedRule, posteriors: Array, attributes: Array, order: Array
) -> bool:
    """Fill the unit-weight posterior components of every outcome of model `b`, broadest first.

    `order[_MISS]` and `order[_DETECTION]` receive the hypothesis at each sorted index. Return
    False if a Kalman update is ill-conditioned. `attributes` must start as zeros.
    """
    means, covariances, predicted = models.means[b], models.covariances[b], models.predicted[b]
    axes, nodes = rule.marginal_axes, rule.measurement_nodes
    component_count, measurement_dimension = predicted.shape
    rows = np.zeros((2, component_count, posteriors.shape[1]))
    marginal = np.empty((len(axes), len(axes)))
    updates = [
        compute_kalman_update(covariances[k], models.jacobians[b, k], models.noises[b, k])
        for k in range(component_count)
    ]
    for k in range(component_count):
        _pack_marginal(covariances[k], axes, marginal, rows[_MISS, k])
        _pack_marginal(updates[k][2], axes, marginal, rows[_DETECTION, k])
        if not (
            is_well_conditioned(updates[k][0], measurement_dimension)
            and is_well_conditioned(rows[_DETECTION, k], len(axes))
        ):
            return False
    for k in range(component_count):
        for kind in (_MISS, _DETECTION):
            order[kind, _find_sorted_index(rows[kind], k)] = k
            for i in range(len(axes)):
                # Means are relative to the first, so no precision is lost far from the origin.
                set_mean_entry(rows[kind, k], i, means[k, axes[i]] - means[0, axes[i]])

    outcomes = allocate_tile(4, max(measurement_dimension, 2))
    offsets, residual = as_lanes(outcomes)[0], as_lanes(outcomes)[1, :measurement_dimension]
    whitened = as_lanes(outcomes)[2, :measurement_dimension]
    sources, node_weights = outcomes[3, 0], outcomes[3, 1]
    offset, source, node = np.empty(measurement_dimension), 0, -1
    for first in range(0, len(posteriors), component_count):
        for lane in range(LANE_COUNT):  # Lanes past the last outcome have no source.
            sources[lane] = source if source < component_count and node >= 0 else -1
            k, node_weights[lane] = min(source, component_count - 1), nodes[node, -1]
            apply_cholesky(updates[k][0], nodes[node], offset)
            for a in range(measurement_dimension):
                outcomes[0, a, lane] = predicted[k, a] - predicted[0, a] + offset[a]
            source, node = (source, node + 1) if node + 1 < len(nodes) else (source + 1, 0)
        for slot in range(first, first + component_count):
            k, row = order[_DETECTION, slot - first], as_lanes(posteriors)[slot]
            innovation, gain, _ = updates[k]
            for a in range(measurement_dimension):
                residual[a] = offsets[a] - (predicted[k, a] - predicted[0, a])
            for entry in range(len(row)):
                row[entry] = broadcast_lanes(rows[_DETECTION, k, entry])
            for i in range(len(axes)):
                correction = compute_dot_product(residual, gain[axes[i]])
                set_mean_entry(row, i, get_mean_entry(row, i) + correction)
            log_likelihood = compute_log_likelihood(innovation, residual, whitened)
            as_lanes(attributes)[_LIKELIHOOD, slot] = log_likelihood
            for lane in range(LANE_COUNT):
                attributes[_NODE_WEIGHT, slot, lane] = node_weights[lane] * (sources[lane] == k)
    for slot in range(component_count):  # The first outcome is the miss.
        for entry in range(posteriors.shape[1]):
            posteriors[slot, entry, 0] = rows[_MISS, order[_MISS, slot], entry]
        attributes[_LIKELIHOOD, slot, 0] = 0.0
        attributes[_NODE_WEIGHT, slot, 0] = attributes[_IS_MISS, slot, 0] = 1.0
    for first in range(0, len(posteriors), component_count):
        _convert_to_ratios(as_lanes(attributes)[_LIKELIHOOD, first : first + component_count])
    return True


@compile_inline
def _convert_to_ratios(logarithms: Array) -> SimdVector:
    """Replace each log x by x / max x, and return log max x."""
    log_maximum = broadcast_lanes(LOG_ZERO)
    for j in range(len(logarithms)):
        log_maximum = maximum(logarithms[j], log_maximum)
    for j in range(len(logarithms)):
        logarithms[j] = exp(logarithms[j] - log_maximum)
    return log_maximum


@compile_inline
def _tabulate_densities(
    component: Array, neighbours: Array, nodes: Array, workspace: Workspace, densities: Array
) -> None:
    """Fill a row per node of `component`: the neighbours' scaled densities, then the log-scale."""
    for m in range(len(nodes)):
        apply_cholesky(component, nodes[m], workspace[0])
        for j in range(len(neighbours)):
            densities[m, j] = compute_component_log_density(neighbours[j], component, workspace)
        densities[m, -1] = _convert_to_ratios(densities[m, : len(neighbours)])


@compile_inline
def _compute_posterior_weights(
    prior_weights: Array, detection: Array, order: Array, attributes: Array, weights: Array
) -> SimdVector:
    """Fill `weights` by Bayes's rule, and return the quadrature weight of each outcome."""
    probability, total = broadcast_lanes(0.0), broadcast_lanes(0.0)
    for j in range(len(weights)):
        miss_index, detection_index = order[_MISS, j], order[_DETECTION, j]
        miss_weight = prior_weights[miss_index] * (1 - detection[miss_index])
        detection_weight = prior_weights[detection_index] * detection[detection_index]
        prior = select_greater(attributes[_IS_MISS, j], 0.0, miss_weight, detection_weight)
        weights[j] = prior * attributes[_LIKELIHOOD, j] + _MIN_WEIGHT
        probability, total = probability + prior * attributes[_NODE_WEIGHT, j], total + weights[j]
    reciprocal = 1.0 / total
    for j in range(len(weights)):
        weights[j] *= reciprocal
    return probability


@compile_inline
def _sum_telescoped_terms(
    component: Array, weights: Array, nodes: Array, densities: Array
) -> SimdVector:
    """Return the entropy term of the component whose weight is last in `weights`."""
    k, total = len(weights) - 1, broadcast_lanes(0.0)
    log_peak = component[LOG_PEAK] + log(weights[k])
    for m in range(len(nodes)):
        density = broadcast_lanes(_MIN_DENSITY)
        for j in range(k):
            density += weights[j] * densities[m, j]
        total += evaluate_node(log_peak, nodes[m], log(density) + densities[m, -1], True)
    return total


@compile_inline
def _sum_log_densities(
    weights: Array, nodes: Array, densities: Array, max_factors: int
) -> SimdVector:
    """Return the weighted sum over the nodes of the log of the scaled mixture density.

    Nodes are sorted by decreasing weight. A run of equal weights shares the logarithm of its
    product, and so does a run with a quarter of that weight, as in the rule of order 3. The
    product's exponent is split off after `max_factors` factors, to prevent underflow.
    """
    total, exponent, product = broadcast_lanes(0.0), broadcast_lanes(0.0), broadcast_lanes(1.0)
    m = 0
    while m < len(nodes):
        node_weight, stop = nodes[m, -1], min(m + max_factors, len(nodes))
        while m < stop and nodes[m, -1] == node_weight:
            product *= compute_dot_product(weights, densities[m])
            m += 1
        ratio = node_weight / nodes[m, -1] if m < len(nodes) else 0.0
        if ratio == 1 or abs(ratio - 4) < _RATIO_TOLERANCE:
            shift, product = split_exponent(product)
            exponent += shift
            if ratio != 1:
                exponent, product = 4.0 * exponent, (product * product) * (product * product)
        else:
            total += node_weight * (log(product) + math.log(2.0) * exponent)
            exponent, product = broadcast_lanes(0.0), broadcast_lanes(1.0)
    return total


@compile_kernel
def accumulate_posterior_entropies(
    start: int,
    stop: int,
    models: ModelBatch,
    rule: NestedRule,
    model_indices: Array,
    detection: Array,
    out: Array,
    first_slot: int,
    stop_slot: int,
) -> int:
    """Add the terms of a range of slots to each action's expected posterior entropy in `out`.

    A slot is one component of the posteriors of LANE_COUNT outcomes.

    Action e has model `model_indices[e]` and probabilities `detection[e]`. Consecutive actions of
    one model share their Kalman updates and densities. Return the first action whose update is
    ill-conditioned, or -1.
    """
    component_count, dimension = models.weights.shape[1], len(rule.marginal_axes)
    nodes, telescoped = rule.entropy_nodes, rule.telescoped
    tile_count = component_count * len(rule.measurement_nodes) // LANE_COUNT + 1
    slot_count = component_count * tile_count
    posterior_tile = allocate_tile(slot_count, get_full_row_length(dimension))
    attribute_tile = allocate_tile(3, slot_count)
    posteriors, attributes = as_lanes(posterior_tile), as_lanes(attribute_tile)
    order = np.empty((2, component_count), np.int64)
    densities = as_lanes(allocate_tile(len(nodes), component_count + 1))
    # Each action's posterior weights, and last the quadrature weight of the outcome.
    weights = as_lanes(allocate_tile(min(stop - start, _MAX_SHARED_ACTIONS), component_count + 1))
    workspace = allocate_workspace(dimension)
    while start < stop:
        b, end = model_indices[start], start + 1
        while end < min(stop, start + len(weights)) and model_indices[end] == b:
            end += 1
        if not _fill_posteriors(models, b, rule, posterior_tile, attribute_tile, order):
            return start
        prior_weights = models.weights[b]
        for slot in range(first_slot, stop_slot):
            k = slot % component_count
            component, first = posteriors[slot], slot - k
            neighbours = posteriors[first : first + (k if telescoped else component_count)]
            _tabulate_densities(component, neighbours, nodes, workspace, densities)
            log_scale, min_ratio = broadcast_lanes(0.0), broadcast_lanes(1.0)
            for m in range(0 if telescoped else len(nodes)):
                log_scale += nodes[m, -1] * densities[m, -1]
                min_ratio = minimum(densities[m, k], min_ratio)
            max_factors = _MAX_FACTORS if is_greater_in_all_lanes(min_ratio, _MIN_RATIO) else 1
            for e in range(start, end):
                row = weights[e - start]
                if k == 0 or slot == first_slot:
                    row[-1] = _compute_posterior_weights(
                        prior_weights, detection[e], order, attributes[:, first:], row[:-1]
                    )
                if telescoped:
                    total = _sum_telescoped_terms(component, row[: k + 1], nodes, densities)
                else:
                    total = (
                        0.0
                        - log_scale
                        - _sum_log_densities(row[:-1], nodes, densities, max_factors)
                    )
                out[e] += sum_lanes(row[-1] * row[k] * total)
        start = end
    return -1
