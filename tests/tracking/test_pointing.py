"""Pointing from the sensor state of the coming measurement, and what a policy may read."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hermix.tracking import SensorModel, simulate_trials
from hermix.tracking.policies import select_predicted_action
from sensing_models import BeamSensor, create_first_step, create_problem, draw_test_trials


class DriftingMount(SensorModel):
    """The sensor state is the pointing direction and the time. The scene drifts by 20 a revisit."""

    lower, upper, initial_state = (-70.0,), (90.0,), (3.0, 0.0)

    def __init__(self, *, is_action_relative, is_measurement_relative):
        self.action_origin, self.measurement_origin = is_action_relative, is_measurement_relative

    def apply_action(self, u, sensor_states):
        return sensor_states * [self.action_origin, 1] + u * [1, 0] + [0, 1]

    def measure(self, states, sensor_states):
        return states + (sensor_states @ [-self.measurement_origin, 20])[..., None]

    def compute_pointing_action(self, measurements, sensor_states):
        return (
            measurements + (self.measurement_origin - self.action_origin) * sensor_states[..., :1]
        )

    def compute_noise_covariance(self, states, sensor_states):
        return np.eye(1)

    def compute_detection_probability(self, states, sensor_states):
        return 0.98 * (abs(states[..., 0] + sensor_states @ [-1, 20]) < 5)


@pytest.mark.parametrize("is_action_relative", [False, True])
@pytest.mark.parametrize("is_measurement_relative", [False, True])
def test_pointing_uses_time_of_measurement(is_action_relative, is_measurement_relative):
    sensor = DriftingMount(
        is_action_relative=is_action_relative, is_measurement_relative=is_measurement_relative
    )
    problem = create_problem(1, sensor=sensor)
    step = create_first_step(problem)
    assert_allclose(step.apply_action(step.predicted[:, None])[..., 0], step.belief.mean + 20)
    records = simulate_trials(problem, draw_test_trials(problem, 300), select_predicted_action)
    assert_allclose(records["detected"].mean(), 0.98, atol=0.015)


def test_pointing_allows_for_motion_that_the_action_causes():
    class MovingCamera(BeamSensor):
        """The action and the sensor state are the platform's position and the relative aim."""

        def measure(self, states, sensor_states):
            return states - sensor_states[..., :1]

        def compute_pointing_action(self, measurements, sensor_states):
            return np.insert(measurements, 0, 2.0, axis=-1)

        def compute_detection_probability(self, states, sensor_states):
            return np.exp(-((states[..., 0] - sensor_states.sum(axis=-1)) ** 2))

    step = create_first_step(create_problem(1, sensor=MovingCamera(2)))
    assert_allclose(step.predicted.sum(axis=1), step.belief.mean[:, 0])


def test_policy_cannot_read_truth():
    step = create_first_step(create_problem(1))
    for problem in (step.problem, step.predict_next_step(step.predicted).problem):
        assert not vars(problem.truth)
        with pytest.raises(ValueError, match=r"a policy cannot read step\.problem\.truth"):
            problem.truth.sample_states(np.random.default_rng(0))


def test_invalid_periodic_actions_are_named():
    sensor = BeamSensor(2)
    sensor.periodic_actions = (6.28, 0)
    with pytest.raises(ValueError, match="periodic_actions must hold True or False for each"):
        create_first_step(create_problem(2, sensor=sensor))
