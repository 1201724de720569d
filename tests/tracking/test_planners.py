"""The expected loss on sampled trajectories, and the policies that minimise it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hermix import GaussianMixture
from hermix.problems import multi_target
from hermix.problems.experiment import Experiment, list_variants
from hermix.problems.general_policies import list_general_policies
from hermix.tracking import (
    ExpectedLoss,
    GaussianSumTracker,
    SensorModel,
    Tracker,
    draw_trials,
    simulate_trials,
)
from hermix.tracking.forecast import Forecast
from hermix.tracking.losses import create_objective
from hermix.tracking.planners import minimise_loss, plan_rollout
from hermix.tracking.sampling import sample_belief, sample_trajectories
from hermix.tracking.simulation import iterate_revisits
from sensing_models import BeamSensor, create_first_step, create_problem, draw_test_trials

TRANSITION = np.array([[1.0, 1], [0, 1]])
PRIOR = GaussianMixture([1], [[3, -1]], [[[2, 0.5], [0.5, 1]]])


class ReliableSensor(BeamSensor):
    compute_detection_probability = SensorModel.compute_detection_probability


class Walker(SensorModel):
    """Moves by up to 1 per revisit, and measures fairly well at -1 but precisely beyond 2."""

    lower, upper, initial_state = (-1.0,), (1.0,), (0.0,)

    def apply_action(self, u, sensor_states):
        return sensor_states + u

    def measure(self, states, sensor_states):
        return states

    def compute_noise_covariance(self, states, sensor_states):
        return np.exp(np.interp(sensor_states, [-1, 0, 1, 2], [2, 5, 5, -9]))[..., None]


def test_plan_of_linear_sensor_has_kalman_covariances():
    tracker = GaussianSumTracker(TRANSITION, np.zeros((2, 2)), PRIOR)
    step = create_first_step(create_problem(2, sensor=ReliableSensor(), tracker=tracker), 1)
    forecast = Forecast(step, ExpectedLoss(), [1, 3], lead_time=0, cost_weight=None)
    prior, posterior, changes = PRIOR.covariance, PRIOR.covariance, []
    for _ in range(3):
        prior, posterior = (TRANSITION @ matrix @ TRANSITION.T for matrix in (prior, posterior))
        posterior = np.linalg.inv(np.linalg.inv(posterior) + np.diag([1 / 0.09, 0]))
        changes.append(np.sqrt(posterior.trace()) - np.sqrt(prior.trace()))
    plans = forecast.extend_plans(None, np.zeros((1, 1, 1)), 3)
    assert_allclose(forecast.evaluate_plans(plans), changes[0] + 2 * changes[2], rtol=1e-6)
    assert step.evaluations == 3


def test_expected_error_of_beam_matches_grid():
    belief, sensor = GaussianMixture([1, 3], [-2, 1], [0.5, 1]), BeamSensor()
    points, actions = np.linspace(-8, 8, 2001)[:, None], np.array([[-2.0], [0], [1.5], [30]])
    masses, expected = np.exp(belief.log_density(points)) * 0.008, []
    for action in actions:
        detected = masses * sensor.compute_detection_probability(points, action)
        missed = masses - detected
        variance, miss_variance = (np.cov(points.T, aweights=w, ddof=0) for w in (detected, missed))
        expected.append(
            detected.sum() / np.sqrt(1 / variance + 1 / 0.09) + missed.sum() * miss_variance**0.5
        )
    actual = ExpectedLoss().evaluate_actions(sensor, belief[None], actions[None])[0]
    assert_allclose(actual + belief.covariance.item() ** 0.5, expected, atol=0.02)


def test_angle_is_unwrapped_across_its_branch_cut():
    class AngleSensor(ReliableSensor):
        measurement_periods = (6.0,)

        def measure(self, states, sensor_states):
            return states % 6

    belief, actions = GaussianMixture([[1]], [[[0]]], [[[[0.16]]]]), np.zeros((1, 1, 1))
    assert_allclose(ExpectedLoss().evaluate_actions(AngleSensor(), belief, actions), 0.24 - 0.4)


def test_tracker_without_sample_motion_is_sampled_through_predict():
    class DoublingTracker(Tracker):
        initialise_belief = update = None

        def predict(self, belief):
            return belief.apply_linear_map(2 * np.eye(2), noise=np.eye(2))

    rng, belief = np.random.default_rng(0), PRIOR[None]
    samples = sample_belief(belief, 4000, rng)
    states = sample_trajectories(DoublingTracker(), belief, samples, 2, rng)[0, 1]
    assert_allclose(np.cov(states), 4 * PRIOR.covariance + np.eye(2), atol=0.25)


def test_rollout_forgoes_an_immediate_gain():
    step = create_first_step(create_problem(1, sensor=Walker()))
    assert (minimise_loss(step) < -0.9).all()
    assert (plan_rollout(step, horizon=8) > 0.5).all()


def test_forecast_avoids_location_that_a_miss_excluded():
    problem = create_problem(1, sensor=BeamSensor(width=0.7))
    trials = draw_test_trials(problem)
    trials.draws.detection_uniforms[:] = 1
    variances = []

    def record_variances(step):
        forecast = Forecast(step, ExpectedLoss(), [1], lead_time=0, cost_weight=None)
        variances.append(forecast.select_trajectories(64).var(axis=2).ravel())
        return step.predicted

    list(iterate_revisits(problem, trials, record_variances))
    points = np.linspace(-8, 8, 1001)
    masses = np.exp(-(points**2) / 2.18) * (1 - 0.9 * np.exp(-(points**2) / 0.98))
    expected = np.cov(points, aweights=masses, ddof=0) + 0.09
    assert expected > 1.4 * 1.18  # The tracker's variance, which the miss leaves unchanged.
    assert_allclose(variances[1], expected, rtol=0.15)


def test_cost_weight_shortens_dwell():
    step = create_first_step(multi_target.create_experiment().problem)
    free, costly = (minimise_loss(step, cost_weight=weight)[:, 2] for weight in (0, 10))
    assert (free == 20).all()
    assert (costly < 5).all()


@pytest.mark.parametrize("policy", [minimise_loss, partial(plan_rollout, lead_time=1)])
@pytest.mark.parametrize("shape", [(3,), (2, 3), (6, 2)])
def test_trial_does_not_depend_on_its_batch(policy, shape):
    problem = create_problem(*shape, sensor=BeamSensor(2))
    together, alone = (
        simulate_trials(problem, draw_trials(problem, rngs), policy)
        for rngs in (np.random.default_rng(0).spawn(5), np.random.default_rng(0).spawn(5)[-1:])
    )
    assert 0 < together["detected"].mean() < 1
    assert_array_equal(together["u"][-1:], alone["u"])


def test_own_function_selects_the_target():
    def compute_positive_variance(means, covariances):
        return (means[..., 0] > 0) * covariances[..., 0, 0]

    class TwoTargets:
        def sample_states(self, rng):
            return np.tile([[-5.0], [5]], (2, 1, 1))

    def draw_prior(state, rng):
        return GaussianMixture([1], state, [0.3 if state[0] > 0 else 1])

    problem = replace(
        create_problem(1, tracker=GaussianSumTracker([[1]], [[0]], draw_prior)),
        truth=TwoTargets(),
        objective=create_objective(compute_positive_variance),
    )
    signs = {
        name: np.sign(
            next(iter(list_variants(entry).values()))(create_first_step(problem, 1))
        ).item()
        for name, entry in list_general_policies(Experiment(problem, "", {})).items()
    }
    assert signs == {"entropy": -1, "own_objective": 1, "position_error": -1, "rollout": 1}


@pytest.mark.parametrize(
    ("create_arguments", "message"),
    [
        (lambda: {"horizon": 0}, "horizon must be an integer from 1 to 64"),
        (lambda: {"cost_weight": -1}, "cost_weight must be"),
        (lambda: {"loss": create_objective("error")}, "objective must be information_gain"),
        (lambda: {"loss": ExpectedLoss(np.add)}, "the objective add"),
    ],
)
def test_invalid_arguments_are_named(create_arguments, message):
    with pytest.raises(ValueError, match=message):
        plan_rollout(create_first_step(create_problem(1)), **create_arguments())
