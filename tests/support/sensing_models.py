"""Small models of any dimension for the tests of the closed loop."""

import numpy as np

from hermix.tracking import (
    InteractingMultipleModel,
    Problem,
    SensorModel,
    Step,
    TruthModel,
    draw_trials,
)
from hermix.tracking.simulation import create_initial_state


class RandomWalk(TruthModel):
    def __init__(self, *shape, revisit_count=3):
        self.shape = revisit_count + 1, *shape

    def sample_states(self, rng):
        return 0.3 * rng.standard_normal(self.shape).cumsum(axis=0)


class BeamSensor(SensorModel):
    """Measures the first m coordinates, within a Gaussian beam about the action."""

    def __init__(self, dimension=1, width=1.0, noise=0.3, false_alarm_rate=0.0):
        self.lower, self.upper = (-8.0,) * dimension, (8.0,) * dimension
        self.width, self.noise, self.false_alarm_rate = width, noise, false_alarm_rate

    def measure(self, states, sensor_states):
        return states[..., : len(self.lower)]

    def compute_noise_covariance(self, states, sensor_states):
        return self.noise**2 * np.eye(len(self.lower))

    def compute_detection_probability(self, states, sensor_states):
        offsets = (states[..., : len(self.lower)] - sensor_states) / self.width
        return 0.9 * np.exp(-0.5 * (offsets**2).sum(axis=-1))

    def compute_false_alarm_bounds(self, sensor_states):
        return sensor_states - 3 * self.width, sensor_states + 3 * self.width


def create_kalman_filter(dimension):
    return InteractingMultipleModel(np.eye(dimension), 0.09 * np.eye(dimension), np.ones(dimension))


def create_problem(*shape, sensor=None, tracker=None):
    tracker = tracker or create_kalman_filter(shape[-1])
    return Problem(RandomWalk(*shape), sensor or BeamSensor(), tracker)


def draw_test_trials(problem, trial_count=3):
    return draw_trials(problem, np.random.default_rng(0).spawn(trial_count))


def create_first_step(problem, trial_count=3):
    trials = draw_test_trials(problem, trial_count)
    return Step(problem, create_initial_state(problem, trials), trials.draws.policy_uniforms[0])
