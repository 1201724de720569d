"""The radar's linearised measurement, and its detection probability over a Gaussian target."""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.filtering.kalman import add_congruence_product
from hermix.kernels.runtime.elementary import exp
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import allocate_tile, as_lanes, broadcast_lanes, sum_lanes

_SEARCH_LENGTH = 16  # Preceding actions that are compared; more than a row of the 9 × 9 grid.


@compile_kernel
def compute_polar_jacobians(means: Array, covariances: Array) -> tuple[Array, Array]:
    """Return the Jacobians of (range, azimuth), and the covariances projected through them.

    `means` has shape (tracks, K, n), with x and y first.
    """
    track_count, component_count, dimension = means.shape
    jacobians = np.zeros((track_count, component_count, 2, dimension))
    projected_covariances = np.zeros((track_count, component_count, 2, 2))
    for track, k in np.ndindex(track_count, component_count):
        x, y, jacobian = means[track, k, 0], means[track, k, 1], jacobians[track, k]
        distance = math.hypot(x, y)
        jacobian[0, 0], jacobian[0, 1] = x / distance, y / distance
        jacobian[1, 0], jacobian[1, 1] = -y / distance**2, x / distance**2
        add_congruence_product(jacobian, covariances[track, k], projected_covariances[track, k])
    return jacobians, projected_covariances


@compile_inline
def _find_equal_offsets(beam_offsets: Array, sources: Array) -> None:
    """Set `sources[action, axis]` to an early action with the same offset on that axis."""
    for action in range(len(sources)):
        for axis in range(2):
            sources[action, axis] = action
            for other in range(action - 1, max(action - _SEARCH_LENGTH, 0) - 1, -1):
                if beam_offsets[other, axis] == beam_offsets[action, axis]:
                    sources[action, axis] = sources[other, axis]
                    break


@compile_kernel
def integrate_beam_gain(
    offsets: Array,
    covariances: Array,
    beam_offsets: Array,
    tiled_rule: Array,
    beam: tuple[Array, float, float],
) -> tuple[Array, Array]:
    """Return the mean detection probability, and the mean gain given a detection.

    The targets have `offsets` (tracks, K, 2) and `covariances` (tracks, K, 2, 2) in range and
    azimuth, and `beam_offsets` has shape (tracks, actions, 2). `beam` holds the two widths, the
    signal-to-noise ratio and the log false-alarm probability. Each result is (tracks, actions, K).
    """
    rule, (widths, snr, log_false_alarm) = as_lanes(tiled_rule), beam
    shape = len(offsets), beam_offsets.shape[1], offsets.shape[1]
    detection_probabilities, mean_gains = np.empty(shape), np.empty(shape)
    # The gain is a product over the two axes, and the actions of a grid share their factors.
    factors = as_lanes(allocate_tile(2 * shape[1], len(rule)))
    sources = np.empty((shape[1], 2), np.int64)
    for track, k in np.ndindex(offsets.shape[:2]):
        if k == 0:
            _find_equal_offsets(beam_offsets[track], sources)
        cholesky_00 = math.sqrt(covariances[track, k, 0, 0])
        cholesky_10 = covariances[track, k, 1, 0] / cholesky_00 if cholesky_00 else 0.0
        cholesky_11 = math.sqrt(max(covariances[track, k, 1, 1] - cholesky_10**2, 0.0))
        for action in range(shape[1]):
            for axis in range(2):
                if sources[action, axis] == action:
                    offset = offsets[track, k, axis] - beam_offsets[track, action, axis]
                    slope_0, slope_1 = (cholesky_10, cholesky_11) if axis else (cholesky_00, 0.0)
                    for tile in range(len(rule)):
                        error = offset + slope_0 * rule[tile, 0] + slope_1 * rule[tile, 1]
                        factors[2 * action + axis, tile] = exp(
                            error * error * (-0.5 / widths[axis] ** 2)
                        )
            range_row, azimuth_row = 2 * sources[action, 0], 2 * sources[action, 1] + 1
            probability_sum, gain_sum = broadcast_lanes(0.0), broadcast_lanes(0.0)
            for tile in range(len(rule)):
                gain = factors[range_row, tile] * factors[azimuth_row, tile]
                probability = rule[tile, 2] * exp(log_false_alarm / (1.0 + snr * gain))
                probability_sum += probability
                gain_sum += probability * gain
            total = detection_probabilities[track, action, k] = sum_lanes(probability_sum)
            mean_gains[track, action, k] = sum_lanes(gain_sum) / total
    return detection_probabilities, mean_gains
