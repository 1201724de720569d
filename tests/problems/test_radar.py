import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.stats import spearmanr

import hermix
import oracles
from hermix.problems.radar.diagnostics import compute_diagnostics, compute_spearman
from hermix.problems.radar.problem import create_radar_problem, draw_radar_trials
from hermix.problems.radar.sensor import convert_to_polar
from hermix.settings.radar import Scenario
from hermix.tracking import Step, draw_trials
from hermix.tracking.measurement import predict_numerically
from hermix.tracking.motion import build_noise_gain_matrix, build_transition_matrix
from hermix.tracking.policies import minimise_entropy, plan_two_steps
from hermix.tracking.simulation import create_initial_state


def create_step(scenario, estimates):
    problem = create_radar_problem(scenario)
    trials = draw_trials(problem, np.random.default_rng(0).spawn(len(estimates)))
    trials = trials._replace(prior=problem.tracker.create_prior(np.array(estimates)))
    return Step(problem, create_initial_state(problem, trials), np.zeros((len(estimates), 2)))


@pytest.mark.parametrize("turn_rate", [0, 6, -40])
def test_transition_matrix_solves_turn_equation(turn_rate):
    w = np.radians(turn_rate)
    generator = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, -w], [0, 0, w, 0]])
    assert_allclose(build_transition_matrix(turn_rate, 2.5), expm(2.5 * generator), atol=1e-12)


@pytest.mark.parametrize("use_protocol", [False, True])
def test_target_turns_as_configured(use_protocol):
    scenario, rngs = Scenario(truth_noise=0, turn_rates=[4]), np.random.default_rng(0).spawn(40)
    if use_protocol:
        states = draw_trials(create_radar_problem(scenario), rngs).states
    else:
        states = draw_radar_trials(scenario, rngs).states
    headings = np.degrees(np.unwrap(np.arctan2(states[..., 3], states[..., 2]), axis=0))
    turn_rates = np.diff(headings, axis=0) / scenario.revisit_time
    assert_allclose(np.hypot(states[..., 2], states[..., 3]), 250)
    assert set(turn_rates.sum(axis=0).round(6)) == {-60, 60}
    assert set((abs(turn_rates) > 1).argmax(axis=0) + 2) == set(range(3, 9))


@pytest.mark.parametrize("follows_gain", [False, True])
@pytest.mark.parametrize("u", [(0, 0), (1.5, -1), (-0.6, 0.9)])
def test_objective_matches_monte_carlo(u, follows_gain):
    rng, scenario = np.random.default_rng(1), Scenario(noise_follows_gain=follows_gain)
    step = create_step(scenario, [[15e3, 9e3, 200, -150]])
    belief = oracles.MixtureArrays(
        step.belief.weights[0], step.belief.means[0], step.belief.covariances[0]
    )
    beam = step.apply_action([u]).reshape(2, 2).sum(axis=0)

    states = np.array(
        [rng.multivariate_normal(m, c, 40_000) for m, c in zip(*belief[1:], strict=True)]
    )
    errors = (convert_to_polar(states) - beam) / [300, np.radians(0.86)]
    gains = np.exp(-0.5 * (errors**2).sum(axis=-1))
    probabilities = 1e-6 ** (1 / (1 + 1000 * gains))
    detection, gain = probabilities.mean(axis=1), np.average(gains, axis=1, weights=probabilities)
    factors = 1001 / (1 + 1000 * gain) if follows_gain else np.ones(3)
    noises = factors[:, None, None] * np.diag([15, np.radians(0.045)]) ** 2
    means = belief.means[:, None]
    jacobians = (convert_to_polar(means + np.eye(4)) - convert_to_polar(means - np.eye(4))).mT / 2

    def compute_mean_entropy(measurements):
        sensor = jacobians, noises, convert_to_polar(belief.means), detection
        parameters = zip(
            *(oracles.compute_posterior(belief, *sensor, z) for z in measurements), strict=True
        )
        return hermix.entropy(hermix.GaussianMixture(*parameters).marginal([0, 1])).value.mean()

    weights = belief.weights * detection
    total = weights.sum()
    measurements = [
        rng.multivariate_normal(convert_to_polar(states[k, index]), noises[k])
        for index, k in enumerate(rng.choice(3, 800, p=weights / total))
    ]
    expected = total * compute_mean_entropy(measurements) + (1 - total) * compute_mean_entropy(
        [None]
    )
    # About 1% of the objective's range: its rules have low orders, and the beam's edge is sharp.
    assert step.objective([u]).item() == pytest.approx(expected, abs=0.04)


def test_closed_form_prediction_matches_numerical_linearisation():
    step = create_step(Scenario(), [[15e3, 9e3, 200, -150], [-2e4, 400, 0, -150]])
    actual = step.predict_measurement(step.grid)
    expected = predict_numerically(step.problem.sensor, step.belief, step.apply_action(step.grid))
    assert_allclose(actual.jacobians, expected.jacobians, rtol=1e-6, atol=1e-12)
    assert_allclose(np.exp(1j * actual.means), np.exp(1j * expected.means), atol=1e-9)
    assert_allclose(actual.noise_covariances, expected.noise_covariances)
    assert_allclose(actual.detection_probabilities, expected.detection_probabilities, atol=0.02)


def test_tracker_is_consistent_when_its_model_is_true():
    rng, scenario, track_count = np.random.default_rng(2), Scenario(beam_scale=10), 2000
    problem, duration = create_radar_problem(scenario), scenario.revisit_time
    tracker, sensor = problem.tracker, problem.sensor
    states = np.tile([-40e3, 0, 0, 250], (track_count, 1))  # Many tracks cross ±180°.
    belief = tracker.create_prior(states + [30, 30, 10, 10] * rng.normal(size=(track_count, 4)))
    modes = rng.choice(3, track_count, p=[0.25, 0.5, 0.25])
    for _ in range(12):
        modes = (modes + rng.choice(3, track_count, p=[0.9, 0.05, 0.05])) % 3
        states = np.matvec(build_transition_matrix(np.array([6, 0, -6])[modes], duration), states)
        states += 15 * rng.normal(size=(track_count, 2)) @ build_noise_gain_matrix(duration).T
        measurements = convert_to_polar(states) + sensor.deviations * rng.normal(size=(2000, 2))
        measurements[rng.random(track_count) < 0.1] = np.nan
        belief = tracker.predict(belief)
        # A distant beam has one detection probability for all components.
        belief = tracker.update(belief, measurements[:, None], sensor, np.zeros((track_count, 4)))
        errors = (belief.mean - states)[..., None]
        # Both are means over 2,000 tracks, with standard errors of 0.07 and 0.01.
        nees = errors.mT @ np.linalg.solve(belief.covariance, errors)
        assert nees.mean() == pytest.approx(4, abs=0.3)
        assert belief.weights.max(axis=1).mean() == pytest.approx(
            (belief.weights.argmax(axis=1) == modes).mean(), abs=0.04
        )


def test_action_error_and_regret_refer_to_best_of_grid_and_choice():
    step = create_step(Scenario(), [[15e3, 9e3, 200, -150]] * 3)
    step.objective = lambda u: np.zeros((3, 1)) + ((u - np.array([0.6, -1.0])) ** 2).sum(axis=-1)
    # The best grid point is (0.5, -1), with value 0.01. The last action is better than it.
    actual = compute_diagnostics(step, np.array([[-1, 1], [0.5, -1], [0.6, -1]]), None)
    assert_allclose(actual["action_error"], [2.5, 0, 0])
    assert_allclose(actual["regret"], [1.6**2 + 4 - 0.01, 0, 0])
    assert_allclose(actual["objective_range"], 2.6**2 + 9 - 0.01)


def test_spearman_matches_scipy_with_ties_and_is_nan_for_constant():
    first, second = np.random.default_rng(3).integers(6, size=(2, 5, 81)).astype(float)
    expected = [spearmanr(a, b).statistic for a, b in zip(first, second, strict=True)]
    assert_allclose(compute_spearman(first, second), expected)
    assert np.isnan(compute_spearman(first, np.ones_like(second))).all()


def test_general_planners_apply_to_radar():
    step = create_step(Scenario(), [[15e3, 9e3, 200, -150], [2e4, 0, -250, 0]])
    values = step.objective(minimise_entropy(step)[:, None])[:, 0]
    assert (values < step.objective(step.grid).min(axis=1) + 0.01).all()
    assert (step.compute_detection_probability(plan_two_steps(step)[:, None]) > 0.9).all()


@pytest.mark.parametrize("order", [3, 4])
def test_objective_does_not_depend_on_other_actions(order):
    step = create_step(Scenario(entropy_order=order), [[15e3, 9e3, 200, -150]])
    actions = np.vstack([step.grid, step.grid[::-1]])  # More than share one table of densities.
    expected = np.hstack([step.objective([action]) for action in actions])
    np.testing.assert_array_equal(step.objective(actions), expected)
