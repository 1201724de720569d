"""Sobol samples and sums for a detection probability that is a Python function of the state.

Each lane is an independently shifted replicate, and a row is one point in every lane. A kernel
fills rows of states, the caller evaluates the function on them, and another kernel adds the
results into per-lane sums. φ(p) denotes -p log p.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.sobol import advance_sobol_state, fill_shifts, transform_to_normal
from hermix.kernels.integrands.responsibilities import compute_entropy_density
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import LANE_COUNT, allocate_tile, as_lanes, broadcast_lanes

# Sobol stream indices. Quarter i of a posterior's sample uses _FIRST_POSTERIOR_STREAM + i.
_JOINT_STREAM, _MEASUREMENT_STREAM, _FIRST_POSTERIOR_STREAM = 0, 2**20, 2**40


class CanonicalModels(NamedTuple):
    """Hypotheses in the coordinates in which the sensor is diagonal; leading axes (models, K).

    With u and e standard normal, x = mean + state_axes · u, and the measurement is
    z = predicted + measurement_axes · (gains * u + e). `gains` has length m, and is zero beyond n.
    """

    weights: Array
    means: Array
    state_axes: Array
    gains: Array
    predicted: Array
    measurement_axes: Array
    inverse_measurement_axes: Array
    log_noise_peaks: Array  # The log-density of the noise at zero.
    log_measurement_peaks: Array  # The log-density of z at `predicted`.


@compile_inline
def _fill_cumulative_sums(weights: Array, out: Array) -> None:
    total = 0.0
    for k in range(len(weights)):
        total += weights[k]
        out[k] = total


@compile_inline
def _select_component(cumulative_weights: Array, sobol_state: float) -> int:
    """Invert the cumulative weights at a Sobol coordinate, which is a float in [1, 2)."""
    threshold = (sobol_state - 1.0) * cumulative_weights[-1]
    first, length = 0, len(cumulative_weights)
    while length > 1:
        half = length >> 1
        first += half * (cumulative_weights[first + half - 1] <= threshold)
        length -= half
    return first


@compile_inline
def _apply_affine_map(offset: Array, matrix: Array, vector: Array, out: Array) -> None:
    for i in range(len(offset)):
        total = offset[i]
        for j in range(len(offset)):
            total += matrix[i, j] * vector[j]
        out[i] = total


@compile_kernel
def sample_joint(
    start: int,
    stop: int,
    models: CanonicalModels,
    direction_numbers: Array,
    first_row: int,
    out: tuple[Array, Array, Array],
) -> None:
    """Sample (x, z) from each model, with the Sobol points from index `first_row`.

    `out` receives the states (models, n, points), the measurements (models, m, points) and two
    terms (2, models, points) under the sampled hypothesis: log p(z | x), and the control variate
    log p(z | x) - log p(z) less its expectation given x.
    """
    states, measurements, terms = out
    n, m = states.shape[1], measurements.shape[1]
    tile = allocate_tile(2, 1 + n + m)
    sobol_state, normals = as_lanes(tile[0]), as_lanes(tile[1])
    cumulative_weights, canonical = np.empty(models.weights.shape[1]), np.empty(m)
    for b in range(start, stop):
        _fill_cumulative_sums(models.weights[b], cumulative_weights)
        fill_shifts(_JOINT_STREAM, tile[0])
        advance_sobol_state(sobol_state, direction_numbers, 0, first_row)
        for row in range(states.shape[2] // LANE_COUNT):
            transform_to_normal(sobol_state[1:], normals[1:])
            for lane in range(LANE_COUNT):
                k = _select_component(cumulative_weights, tile[0, 0, lane])
                point, u = row * LANE_COUNT + lane, tile[1, 1:, lane]
                squared_noise = control_variate = 0.0
                for a in range(m):
                    gain, noise = models.gains[b, k, a], u[n + a]
                    signal = gain * u[a]
                    canonical[a] = signal + noise
                    squared_noise += noise * noise
                    excess = noise * noise - 1
                    control_variate += (2 * signal * noise - gain**2 * excess) / (1 + gain**2)
                terms[0, b, point] = models.log_noise_peaks[b, k] - squared_noise / 2
                terms[1, b, point] = control_variate / 2
                _apply_affine_map(
                    models.means[b, k], models.state_axes[b, k], u, states[b, :, point]
                )
                _apply_affine_map(
                    models.predicted[b, k],
                    models.measurement_axes[b, k],
                    canonical,
                    measurements[b, :, point],
                )
            index = first_row + row
            advance_sobol_state(sobol_state, direction_numbers, index, index + 1)


@compile_inline
def _condition_on_measurement(
    models: CanonicalModels, b: int, measurement: Array, canonical_means: Array, cumulative: Array
) -> None:
    """Fill each hypothesis's posterior mean of u, and the cumulative posterior weights."""
    max_log_likelihood = -math.inf
    for k in range(len(cumulative)):
        log_likelihood = models.log_measurement_peaks[b, k] if models.weights[b, k] else -math.inf
        for a in range(len(measurement)):
            canonical, gain = 0.0, models.gains[b, k, a]
            for c in range(len(measurement)):
                residual = measurement[c] - models.predicted[b, k, c]
                canonical += models.inverse_measurement_axes[b, k, a, c] * residual
            scaled = canonical / (1 + gain * gain)
            canonical_means[k, a] = gain * scaled
            log_likelihood -= canonical * scaled / 2
        cumulative[k], max_log_likelihood = log_likelihood, max(max_log_likelihood, log_likelihood)
    for k in range(len(cumulative)):
        cumulative[k] = models.weights[b, k] * math.exp(cumulative[k] - max_log_likelihood)
    _fill_cumulative_sums(cumulative, cumulative)


@compile_kernel
def sample_posteriors(
    start: int,
    stop: int,
    models: CanonicalModels,
    direction_numbers: Array,
    first_row: int,
    inner_count: int,
    states: Array,
) -> None:
    """Fill `states` (models, n, points) from the posteriors of sampled measurements.

    Row r is point r % `inner_count` of the posterior given measurement r // `inner_count`. Each
    quarter of a posterior's points has its own shifts, so the quarters are independent.
    """
    n, (_, component_count, m) = states.shape[1], models.gains.shape
    outer_tile, inner_tile = allocate_tile(2, 1 + m), allocate_tile(2, 1 + n)
    outer, inner = as_lanes(outer_tile), as_lanes(inner_tile)
    prior, posteriors = np.empty(component_count), np.empty((LANE_COUNT, component_count))
    canonical_means = np.empty((LANE_COUNT, component_count, m))
    canonical, measurement = np.empty(m), np.empty(m)
    for b in range(start, stop):
        _fill_cumulative_sums(models.weights[b], prior)
        deviations = 1 / np.sqrt(1 + models.gains[b] ** 2)
        for row in range(states.shape[2] // LANE_COUNT):
            outer_index, inner_index = divmod(first_row + row, inner_count)
            if row == 0 or inner_index == 0:
                fill_shifts(_MEASUREMENT_STREAM, outer_tile[0])
                advance_sobol_state(outer[0], direction_numbers, 0, outer_index)
                transform_to_normal(outer[0, 1:], outer[1, 1:])
                for lane in range(LANE_COUNT):
                    k = _select_component(prior, outer_tile[0, 0, lane])
                    for a in range(m):
                        canonical[a] = outer_tile[1, 1 + a, lane] / deviations[k, a]
                    axes = models.measurement_axes[b, k]
                    _apply_affine_map(models.predicted[b, k], axes, canonical, measurement)
                    _condition_on_measurement(
                        models, b, measurement, canonical_means[lane], posteriors[lane]
                    )
            quarter, point_index = divmod(first_row + row, inner_count // 4)
            if row == 0 or point_index == 0:
                fill_shifts(_FIRST_POSTERIOR_STREAM + quarter, inner_tile[0])
                advance_sobol_state(inner[0], direction_numbers, 0, point_index)
            transform_to_normal(inner[0, 1:], inner[1, 1:])
            for lane in range(LANE_COUNT):
                k = _select_component(posteriors[lane], inner_tile[0, 0, lane])
                u, state = inner_tile[1, 1:, lane], states[b, :, row * LANE_COUNT + lane]
                for a in range(min(m, n)):
                    u[a] = canonical_means[lane, k, a] + deviations[k, a] * u[a]
                _apply_affine_map(models.means[b, k], models.state_axes[b, k], u, state)
            advance_sobol_state(inner[0], direction_numbers, point_index, point_index + 1)


@compile_kernel
def accumulate_joint_terms(
    start: int, stop: int, detection: Array, log_ratios: Array, model_indices: Array, out: Array
) -> None:
    """Add P and P · log_ratio - φ(1 - P) over rows, into `out` (actions, 2, lanes)."""
    probabilities, ratios, sums = as_lanes(detection), as_lanes(log_ratios), as_lanes(out)
    for action in range(start, stop):
        probability_sum = term_sum = broadcast_lanes(0.0)
        for row in range(probabilities.shape[1]):
            p = probabilities[action, row]
            probability_sum += p
            term_sum += p * ratios[model_indices[action], row] - compute_entropy_density(1.0 - p)
        sums[action, 0] += probability_sum
        sums[action, 1] += term_sum


@compile_kernel
def accumulate_jensen_gaps(
    start: int, stop: int, detection: Array, first_row: int, inner_count: int, out: Array
) -> None:
    """Add up φ(mean of P) - mean of φ(P) over posteriors, for three sizes of inner sample.

    `out[action, :3]` receives the sums with each posterior's `inner_count` points taken whole, in
    halves and in quarters. `out[action, 3:]` holds the four quarters' partial means between calls.
    """
    probabilities, all_sums = as_lanes(detection), as_lanes(out)
    quarter_count = inner_count // 4
    for action in range(start, stop):
        sums, quarters = all_sums[action, :3], all_sums[action, 3:]
        total = broadcast_lanes(0.0)
        for row in range(probabilities.shape[1]):
            p, inner_index = probabilities[action, row], (first_row + row) % inner_count
            total += compute_entropy_density(p)
            quarters[inner_index // quarter_count] += p * (1 / quarter_count)
            if inner_index < inner_count - 1:
                continue
            first, second = 0.5 * (quarters[0] + quarters[1]), 0.5 * (quarters[2] + quarters[3])
            sums[0] += compute_entropy_density(0.5 * (first + second))
            sums[1] += 0.5 * (compute_entropy_density(first) + compute_entropy_density(second))
            for quarter in range(4):
                sums[2] += 0.25 * compute_entropy_density(quarters[quarter])
                quarters[quarter] = broadcast_lanes(0.0)
        for level in range(3):
            sums[level] -= total * (1 / inner_count)
