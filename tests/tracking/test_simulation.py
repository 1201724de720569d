"""The closed loop with users' models: its statistics, and the errors for broken protocols."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hermix import GaussianMixture
from hermix.tracking import GaussianSumTracker, Problem, simulate_trials
from hermix.tracking.policies import minimise_entropy, plan_two_steps, select_predicted_action
from sensing_models import BeamSensor, create_problem, draw_test_trials


@pytest.mark.parametrize(("shape", "dimension"), [((1,), 1), ((5,), 3), ((3, 2), 2)])
def test_kalman_filter_is_consistent_in_any_dimension(shape, dimension):
    problem = create_problem(*shape, sensor=BeamSensor(dimension, width=1e6))
    records = simulate_trials(problem, draw_test_trials(problem, 400), select_predicted_action)
    assert records["estimate"].shape == (400, 3, *shape)
    assert_allclose(records["nees"].mean(), shape[-1], rtol=0.12)
    assert_allclose(records["detected"].mean(), 0.9, atol=0.03)


def test_gaussian_sum_is_consistent_with_false_alarms():
    def draw_prior(state, rng):
        return GaussianMixture([1], state + 2 * rng.standard_normal(1), [4])

    tracker = GaussianSumTracker([[1]], [[0.09]], draw_prior)
    problem = create_problem(1, sensor=BeamSensor(false_alarm_rate=1.5), tracker=tracker)
    records = simulate_trials(problem, draw_test_trials(problem, 600), select_predicted_action)
    assert_allclose(records["nees"].mean(), 1, rtol=0.15)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (2, 3)])
def test_two_step_policy_accepts_any_number_of_targets(shape):
    problem = create_problem(*shape, sensor=BeamSensor(2))
    records = simulate_trials(problem, draw_test_trials(problem), plan_two_steps)
    assert records["u"].shape == (3, 3, 2)
    assert records["detected"].mean() > 0.2


@pytest.mark.parametrize(
    ("role", "method", "function", "message"),
    [
        ("truth", "sample_states", lambda rng: np.zeros(4), "got (4,)"),
        ("truth", "sample_states", lambda rng: np.full((4, 2), np.nan), "must be finite"),
        ("sensor", "measure", lambda x, s: x[..., 0].T[0], "must return shape"),
        ("sensor", "measure", lambda x, s: x[:, 5], "failed on arguments of shape (1, 2)"),
        ("sensor", "compute_noise_covariance", lambda x, s: np.eye(2), "1, 1); got (2, 2)"),
        ("sensor", "compute_noise_covariance", lambda x, s: -np.eye(1), "positive definite"),
        ("sensor", "compute_detection_probability", lambda x, s: 1.5, "from 0 to 1; got 1.5"),
        ("sensor", "compute_detection_probability", lambda x, s: x * 0, "must return shape"),
        ("sensor", "compute_cost", lambda s: s, "must return shape"),
        ("sensor", "apply_action", lambda u, s: np.zeros(3), "1); got (3,)"),
        ("sensor", "compute_pointing_action", lambda z, s: np.zeros(2), "1); got (2,)"),
        ("tracker", "initialise_belief", lambda x, rng: x, "dimension 2; got ndarray"),
        ("tracker", "predict", lambda belief: belief[0], "got batch shape () and dimension 2"),
        ("tracker", "update", lambda *arguments: None, "batch shape (3,) and dimension 2"),
    ],
)
def test_broken_method_is_named_with_its_shape(role, method, function, message):
    problem = create_problem(2)
    model = getattr(problem, role)
    setattr(model, method, function)
    pattern = rf"{type(model).__name__}\.{method}.*{re.escape(message)}"
    with pytest.raises(ValueError, match=pattern):
        simulate_trials(problem, draw_test_trials(problem), minimise_entropy)


def test_missing_members_are_listed():
    problem = create_problem(2)
    with pytest.raises(ValueError, match="tracker object lacks initialise_belief, predict, update"):
        Problem(problem.truth, problem.sensor, object())
