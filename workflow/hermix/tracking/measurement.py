"""Validated calls to a sensor's methods, and its linearisation about a belief."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.nodes import (
    build_standard_nodes,
    compute_component_nodes,
    compute_weighted_moments,
)
from hermix.tracking.validation import call_method, format_method_name, validate_result
lazy from hermix.tracking.protocols import SensorModel

_DIFFERENCE_STEP = 1e-3  # In standard deviations of the component.
_MAX_CHUNK_SIZE = 2**16  # Nodes per call, so that temporaries stay in cache.


class MeasurementPrediction(NamedTuple):
    """A sensor linearised about each component of a belief, for several actions.

    The action axis has length 1 in any array that does not depend on the action. Actions then
    share their Kalman updates.
    """

    origins: Array  # (tracks, actions, m): the measurement from which `offsets` are taken
    offsets: Array  # (tracks, actions, K, m): each component's mean measurement, unwrapped
    jacobians: Array  # (tracks, actions, K, m, n)
    noise_covariances: Array  # (tracks, actions, K, m, m)
    detection_probabilities: Array  # (tracks, actions, K): the mean over each component

    @property
    def means(self) -> Array:
        """Each component's mean measurement, shape (tracks, actions, K, m)."""
        return self.origins[..., None, :] + self.offsets


class MeasurementMoments(NamedTuple):
    """Each component's measurement given a detection, for several actions.

    As in `MeasurementPrediction`, an axis has length 1 where an array does not depend on it.
    """

    origins: Array  # (tracks, actions, m): the measurement from which `offsets` are taken
    offsets: Array  # (tracks, actions, K, m): the mean, unwrapped
    covariances: Array  # (tracks, actions, K, m, m): without the noise
    noise_covariances: Array  # (tracks, actions, K, m, m)
    detection_probabilities: Array  # (tracks, actions, K): the mean of `node_probabilities`
    node_probabilities: Array  # (tracks, actions, K, nodes)


def subtract_measurements(sensor: SensorModel, first: Array, second: Array) -> Array:
    """Return ``first - second``, with each periodic coordinate wrapped to half a period."""
    difference = first - second
    for axis, period in enumerate(sensor.measurement_periods):
        if period:
            difference[..., axis] -= period * np.rint(difference[..., axis] / period)
    return difference


def evaluate_measurements(sensor: SensorModel, states: Array, sensor_states: Array) -> Array:
    """Call `sensor.measure`, and validate the result."""
    dimension = len(sensor.measurement_periods) or "m"
    return call_method(sensor, "measure", (states, sensor_states), (dimension,))


def evaluate_noise_covariances(
    sensor: SensorModel, states: Array, sensor_states: Array, dimension: int
) -> Array:
    """Call `sensor.compute_noise_covariance` for measurements of `dimension`, and validate it."""
    method_name = "compute_noise_covariance"
    covariances = call_method(sensor, method_name, (states, sensor_states), (dimension, dimension))
    try:
        GaussianMixture([1.0], np.zeros((1, dimension)), covariances[..., None, :, :])
    except ValueError:
        name = format_method_name(sensor, method_name)
        raise ValueError(f"{name} must return symmetric, positive definite matrices") from None
    return covariances


def evaluate_detection_probabilities(
    sensor: SensorModel, states: Array, sensor_states: Array
) -> Array:
    """Call `sensor.compute_detection_probability`, and validate the result."""
    method_name = "compute_detection_probability"
    probabilities = call_method(sensor, method_name, (states, sensor_states), ())
    if not 0 <= (minimum := probabilities.min()) <= (maximum := probabilities.max()) <= 1:
        raise ValueError(
            f"{format_method_name(sensor, method_name)} must return values from 0 to 1; "
            f"got {minimum:g} to {maximum:g}"
        )
    return probabilities


def evaluate_false_alarm_bounds(
    sensor: SensorModel, sensor_states: Array, dimension: int
) -> tuple[Array, Array]:
    """Call `sensor.compute_false_alarm_bounds`, and validate the result."""
    name = format_method_name(sensor, "compute_false_alarm_bounds")
    corners = [
        validate_result(name, corner, sensor_states.shape[:-1], (dimension,))
        for corner in sensor.compute_false_alarm_bounds(sensor_states)
    ]
    if len(corners) != 2 or (corners[0] >= corners[1]).any():
        raise ValueError(f"{name} must return (lower, upper), with lower < upper")
    return corners[0], corners[1]


def compute_linear_model(
    sensor: SensorModel, belief: GaussianMixture, sensor_states: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the origins, offsets, Jacobians and noise covariances of a `MeasurementPrediction`.

    The Jacobians are central differences. `sensor_states` has shape (tracks, actions, s).
    """
    means, sensor_states = belief.means[:, None], sensor_states[:, :, None]
    origins, measurements = _measure_means(sensor, belief.weights, means, sensor_states)
    dimension = measurements.shape[-1]

    steps = _DIFFERENCE_STEP * np.sqrt(np.diagonal(belief.covariances, 0, -2, -1))[:, None]
    displacements = steps[..., None] * np.eye(belief.dimension)
    forward, backward = (
        evaluate_measurements(sensor, means[..., None, :] + shift, sensor_states[..., None, :])
        for shift in (displacements, -displacements)
    )
    jacobians = (subtract_measurements(sensor, forward, backward) / (2 * steps[..., None])).mT
    noise_covariances = evaluate_noise_covariances(sensor, means, sensor_states, dimension)
    return (
        origins[:, :, 0],
        subtract_measurements(sensor, measurements, origins),
        jacobians,
        noise_covariances + np.zeros((*means.shape[:-1], 1, 1)),
    )


def iterate_chunks(belief: GaussianMixture, sensor_states: Array) -> Iterator[slice]:
    """Yield slices of the tracks, each with about `_MAX_CHUNK_SIZE` nodes over all actions."""
    track_count, action_count = sensor_states.shape[:2]
    node_count = action_count * belief.n_components * len(build_standard_nodes(belief.dimension))
    length = max(_MAX_CHUNK_SIZE // node_count, 1)
    return (slice(start, start + length) for start in range(0, track_count, length))


def compute_mean_detection(
    sensor: SensorModel, belief: GaussianMixture, sensor_states: Array
) -> Array:
    """Average the detection probability over each component, giving (tracks, actions, K)."""
    averages = np.empty((*sensor_states.shape[:2], belief.n_components))
    factors = belief.cholesky  # Each access unpacks the whole batch.
    for chunk in iterate_chunks(belief, sensor_states):
        nodes = compute_component_nodes(belief.means[chunk], factors[chunk])
        arguments = nodes[:, None], sensor_states[chunk, :, None, None]
        averages[chunk] = evaluate_detection_probabilities(sensor, *arguments).mean(axis=-1)
    return averages


def compute_measurement_moments(
    sensor: SensorModel, belief: GaussianMixture, sensor_states: Array, chunk: slice = slice(None)
) -> MeasurementMoments:
    """Weight the nodes of the tracks in `chunk` by their detection probabilities.

    `sensor_states` has shape (tracks, actions, s).
    """
    means, sensor_states = belief.means[chunk, None], sensor_states[chunk, :, None]
    nodes = compute_component_nodes(means, belief.cholesky[chunk, None])
    origins, centres = _measure_means(sensor, belief.weights[chunk], means, sensor_states)
    arguments = sensor, nodes, sensor_states[..., None, :]
    deviations = subtract_measurements(
        sensor, evaluate_measurements(*arguments) + 0 * nodes[..., :1], centres[..., None, :]
    )
    node_probabilities = evaluate_detection_probabilities(*arguments)
    probabilities, offsets, covariances = compute_weighted_moments(node_probabilities, deviations)
    return MeasurementMoments(
        origins[:, :, 0],
        offsets + subtract_measurements(sensor, centres, origins),
        covariances,
        evaluate_noise_covariances(sensor, means, sensor_states, centres.shape[-1]),
        probabilities,
        node_probabilities,
    )


def _measure_means(
    sensor: SensorModel, weights: Array, means: Array, sensor_states: Array
) -> tuple[Array, Array]:
    """Return the measurement of the heaviest component's mean, and that of every mean."""
    measurements = evaluate_measurements(sensor, means, sensor_states) + 0 * means[..., :1]
    heaviest = weights.argmax(axis=1)[:, None, None, None]
    return np.take_along_axis(measurements, heaviest, axis=2), measurements


def predict_numerically(
    sensor: SensorModel, belief: GaussianMixture, sensor_states: Array
) -> MeasurementPrediction:
    """Predict the measurement numerically, for `sensor_states` of shape (tracks, actions, s)."""
    return MeasurementPrediction(
        *compute_linear_model(sensor, belief, sensor_states),
        compute_mean_detection(sensor, belief, sensor_states),
    )
