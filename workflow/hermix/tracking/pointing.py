"""The actions that point a sensor at states, or at locations in measurement space."""

import numpy as np

from hermix._typing import Array
from hermix.tracking.measurement import evaluate_detection_probabilities, evaluate_measurements
from hermix.tracking.problem import Problem
from hermix.tracking.validation import call_method, format_method_name, validate_result

# Fractions of the box without symmetry, so that no coordinate is equal at all three by chance.
_PROBE_FRACTIONS = np.array([[0.13], [0.58], [0.91]])


def apply_actions(problem: Problem, u: Array, sensor_states: Array) -> Array:
    """Call `sensor.apply_action`, and return its validated result with all leading axes."""
    result = call_method(
        problem.sensor, "apply_action", (u, sensor_states), sensor_states.shape[-1:]
    )
    leading_shape = np.broadcast_shapes(u.shape[:-1], sensor_states.shape[:-1])
    return np.broadcast_to(result, leading_shape + result.shape[-1:]).copy()


def advance_uncontrolled_state(problem: Problem, sensor_states: Array) -> Array:
    """Advance the coordinates of `sensor_states`, (..., s), that no action affects, like a clock.

    The other coordinates keep their values, to which a relative action refers.
    """
    lower, upper = problem.bounds
    probes = lower + (upper - lower) * _PROBE_FRACTIONS ** np.sqrt(np.arange(len(lower)) + 1)
    probes = probes.reshape((1,) * (sensor_states.ndim - 1) + probes.shape)
    results = apply_actions(problem, probes, sensor_states[..., None, :])
    return np.where(np.ptp(results, axis=-2) == 0, results[..., 0, :], sensor_states)


def compute_measurement_pointing(
    problem: Problem, measurements: Array, pointing_states: Array
) -> Array:
    """Return the unclipped actions, for `pointing_states` from `advance_uncontrolled_state`."""
    sensor = problem.sensor
    u = np.asarray(sensor.compute_pointing_action(measurements, pointing_states))
    leading_shape = np.broadcast_shapes(measurements.shape[:-1], pointing_states.shape[:-1])
    # An unreachable location may have infinite coordinates, which clipping accepts.
    validate_result(
        format_method_name(sensor, "compute_pointing_action"),
        np.where(np.isinf(u), 0.0, u),
        leading_shape,
        problem.bounds[0].shape,
    )
    return u + np.zeros((*leading_shape, 1))


def compute_state_pointing(problem: Problem, states: Array, sensor_states: Array) -> Array:
    """Return the unclipped actions that, applied to `sensor_states`, point at `states`.

    Both arrays have equally many leading axes. If the action itself changes the measurement, as
    when it also moves the platform, the sensor points again from the resulting state, and keeps
    that correction where it raises the detection probability.
    """
    sensor, pointing_states = problem.sensor, advance_uncontrolled_state(problem, sensor_states)
    measurements = evaluate_measurements(sensor, states, pointing_states)
    u = compute_measurement_pointing(problem, measurements, pointing_states)
    next_states = apply_actions(problem, u.clip(*problem.bounds), sensor_states)
    next_measurements = evaluate_measurements(sensor, states, next_states)
    if (next_measurements == measurements).all():
        return u
    corrected_u = compute_measurement_pointing(problem, next_measurements, pointing_states)
    corrected_states = apply_actions(problem, corrected_u.clip(*problem.bounds), sensor_states)
    probabilities, corrected_probabilities = (
        evaluate_detection_probabilities(sensor, states, candidates)
        for candidates in (next_states, corrected_states)
    )
    return np.where((corrected_probabilities > probabilities)[..., None], corrected_u, u)
