"""The objective, the lookahead and the general policies."""

from importlib import import_module
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hermix
from hermix.tracking import EntropyChange, GaussianSumTracker, SensorModel, simulate_trials
from hermix.tracking.objectives import PosteriorEntropy
from hermix.tracking.policies import list_candidates, minimise_entropy, plan_two_steps
from hermix.tracking.regret import compute_regret
from hermix.tracking.simulation import iterate_revisits
from sensing_models import BeamSensor, create_first_step, create_problem, draw_test_trials


@pytest.mark.parametrize("dimension", [1, 2, 3, 6])
def test_entropy_change_of_gaussian_has_closed_form(dimension):
    step = create_first_step(create_problem(7, sensor=BeamSensor(dimension, width=1e9)))
    expected = -0.9 * dimension / 2 * np.log(1 + 1.09 / 0.09)
    assert_allclose(step.objective(np.zeros((2, dimension))), expected, atol=1e-6)


@pytest.mark.parametrize("dimension", [1, 2])
def test_entropy_change_matches_error_controlled_gain(dimension):
    rng, sensor = np.random.default_rng(dimension), BeamSensor(dimension)
    covariances = np.multiply.outer([0.3, 0.6, 1, 2], np.eye(3))
    belief = hermix.GaussianMixture([1, 2, 3, 4], rng.uniform(-3, 3, (4, 3)), covariances)
    actions = rng.uniform(-3, 3, (12, dimension))
    expected = hermix.estimate_information_gain(
        belief,
        np.eye(dimension, 3),
        0.09 * np.eye(dimension),
        lambda states: sensor.compute_detection_probability(states, actions[:, None]),
        tol=0.01,
    ).value
    actual = -EntropyChange().evaluate_actions(sensor, belief[None], actions[None])[0]
    assert_allclose(actual, expected, atol=0.05)


@pytest.mark.parametrize(
    ("objective", "rtol"),
    # A fixed rule adds exactly. The gain samples all targets to one error, and is specified to 5%.
    [(PosteriorEntropy(), 1e-7), (EntropyChange(), 0.05)],
)
def test_objective_sums_targets_and_adds_cost(objective, rtol):
    class CostlySensor(BeamSensor):
        def compute_cost(self, sensor_states):
            return 2 * sensor_states[..., 0]

    costly_step, free_step = (
        create_first_step(create_problem(4, 2, sensor=sensor)).replace_objective(objective)
        for sensor in (CostlySensor(), BeamSensor())
    )
    actions = np.tile([[0.5], [-1.0]], (3, 1, 1))
    parts = [
        objective.evaluate_actions(BeamSensor(), free_step.belief[:, i], actions) for i in range(4)
    ]
    without_cost = free_step.objective(actions)
    assert_allclose(costly_step.objective(actions), without_cost + 2 * actions[..., 0])
    assert_allclose(without_cost, sum(parts), rtol=rtol)


def test_search_objective_agrees_with_the_objective():
    step = create_first_step(create_problem(4, 2))
    actions = np.linspace(step.lower, step.upper, 41)
    evaluate, expected = step.create_search_objective(), step.objective(actions)
    actual = np.hstack([evaluate(actions[:20]), evaluate(actions[20:])])
    assert (abs(actual - expected) < 0.02 - 0.05 * expected.min(axis=1, keepdims=True)).all()
    assert step.evaluations == 82


def test_nested_evaluations_are_counted():
    def evaluate_two_steps(step):
        actions = np.tile([[-1.0], [0.0], [1.0], [2.0]], (3, 1, 1))
        step.objective(actions)
        step.predict_next_step(actions).objective([[0.0], [1.0]])
        return actions[:, 0]

    problem = create_problem(2)
    records = simulate_trials(problem, draw_test_trials(problem), evaluate_two_steps)
    assert_array_equal(records["evaluations"], 12)


@pytest.mark.parametrize("shape", [(2,), (3, 2)])
def test_predicted_step_after_miss_equals_next_step(shape):
    problem = create_problem(*shape, sensor=BeamSensor(width=2.0))
    trials = draw_test_trials(problem)
    trials.draws.detection_uniforms[:] = 1
    first, second, _ = iterate_revisits(problem, trials, lambda step: step.random)
    next_step = first.step.predict_next_step(first.u)
    assert next_step.revisit == second.step.revisit == 2
    assert_allclose(next_step.objective(next_step.grid), second.step.objective(next_step.grid))


def test_branches_are_consecutive_and_record_detections():
    step = create_first_step(create_problem(2, 1))
    measurements = np.full((3, 2, 2, 1), np.nan)
    measurements[:, 1, 0] = 5
    next_step = step.predict_next_step(np.zeros((3, 2, 1)), measurements)
    assert_array_equal(next_step.last_detection, [[0, 0], [1, 0]] * 3)
    posterior, prior = step.compute_posterior(np.zeros((3, 2, 1)), measurements), step.belief.mean
    assert_allclose(posterior.mean[::2], prior)
    assert_allclose(posterior.mean[1::2, 0], prior[:, 0] + 1.09 / 1.18 * (5 - prior[:, 0]))


def test_detection_predictions_have_closed_form():
    step = create_first_step(create_problem(2, 1))
    actions, means = np.array([[-0.5], [1.0]]), step.belief.mean[:, None, :, 0]
    offsets = actions - means
    expected = 0.9 / np.sqrt(2.09) * np.exp(-(offsets**2) / (2 * 2.09))
    assert_allclose(step.compute_detection_probability(actions), expected, atol=0.02)
    assert_allclose(
        step.predict_detection(actions)[..., 0], means + offsets * 1.09 / 2.09, atol=0.1
    )


def test_minimise_entropy_finds_heaviest_narrow_mode():
    prior = hermix.GaussianMixture([2, 5, 3], [-6, 1.234, 7], [0.01] * 3)
    tracker = GaussianSumTracker([[1]], [[0]], prior)
    step = create_first_step(create_problem(1, sensor=BeamSensor(width=0.3), tracker=tracker))
    assert_allclose(minimise_entropy(step), 1.234, atol=0.02)


class Walker(SensorModel):
    """Moves by up to 1 per revisit, and measures fairly well at -1 but precisely at 2."""

    lower, upper, initial_state = (-1.0,), (1.0,), (0.0,)

    def apply_action(self, u, sensor_states):
        return sensor_states + u

    def measure(self, states, sensor_states):
        return states

    def compute_noise_covariance(self, states, sensor_states):
        return np.exp(np.interp(sensor_states, [-1, 0, 1, 2], [0, 3, 3, -9]))[..., None]


def test_two_step_policy_forgoes_an_immediate_gain():
    step = create_first_step(create_problem(1, sensor=Walker()))
    assert not step.can_point
    assert_allclose(minimise_entropy(step), -1)
    assert_allclose(plan_two_steps(step, branch_count=6), 1)


@pytest.mark.parametrize(("dimension", "count"), [(1, 5), (2, 9), (3, 8), (5, 10)])
def test_candidates_of_sensor_that_cannot_point_lie_in_box(dimension, count):
    sensor = Walker()
    sensor.lower, sensor.upper = np.zeros(dimension), np.arange(1.0, dimension + 1)
    candidates = list_candidates(create_first_step(create_problem(1, sensor=sensor)))
    assert len(np.unique(candidates[0], axis=0)) == count
    assert_array_equal(candidates.min(axis=(0, 1)), sensor.lower)
    assert_array_equal(candidates.max(axis=(0, 1)), sensor.upper)


def test_regret_equals_the_excess_over_a_fine_grid():
    step = create_first_step(create_problem(3, 1, sensor=BeamSensor(width=0.3)))
    u, grid = np.full((3, 1), 4.0), np.linspace(-4, 4, 401)[:, None]
    expected = step.objective(u[:, None])[:, 0] - step.objective(grid).min(axis=1)
    assert (expected > 0.3).all()
    assert_allclose(compute_regret(step, u), expected, atol=0.02)


@pytest.mark.parametrize(
    ("name", "trial_count", "revisit_count"),
    [("multi_target", 3, 12)]
    + [
        pytest.param(name, 10, 50, marks=pytest.mark.long)
        for name in (
            "search",
            "multi_target",
            "bearing_only",
            "source_localisation",
            "orbit_custody",
        )
    ],
)
def test_mean_regret_of_entropy_policy_is_small(name, trial_count, revisit_count):
    problem = import_module(f"hermix.problems.{name}").create_experiment().problem
    revisits = iterate_revisits(problem, draw_test_trials(problem, trial_count), minimise_entropy)
    regrets = [compute_regret(r.step, r.u) for r in islice(revisits, 5, revisit_count, 6)]
    print(f"{name}: mean regret {np.mean(regrets):.4f}, worst {np.max(regrets):.3f}")
    assert np.mean(regrets) < 0.03
