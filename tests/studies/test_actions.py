import numpy as np
import pytest

import hermix
from hermix.studies.actions.optimisers import CobyqaSetting, compare_optimisers, run_cobyqa
from hermix.studies.actions.problems import BOUND, KINDS, draw_problem


def create_grid(points_per_axis):
    axis = np.linspace(-BOUND, BOUND, points_per_axis)
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_minimum_of_each_objective_is_zero(kind):
    problem = draw_problem(np.random.default_rng(0), kind, dimension=2)
    assert -1e-9 < problem.objective(create_grid(401)).min() / problem.regret_unit < 1e-2
    assert len(problem.candidates) == (10 if kind == "search" else 0)


def test_cobyqa_starts_from_the_best_candidate_within_its_budget():
    problem, points = draw_problem(np.random.default_rng(1), "search", dimension=2), []

    def record_point(u):
        points.append(tuple(u))
        return problem.objective(u)

    values = run_cobyqa(problem._replace(objective=record_point), 14, CobyqaSetting(0.1))
    candidate_values = problem.objective(problem.candidates)
    np.testing.assert_array_equal(
        points[:11], [*problem.candidates, points[candidate_values.argmin()]]
    )
    assert len(values) == len(set(points)) == 14
    assert values[9] == pytest.approx(candidate_values.min())


@pytest.mark.long
def test_optimiser_has_no_more_regret_than_cobyqa_on_unimodal_objectives():
    regrets = compare_optimisers(seed=11, dimensions=[2, 5], problem_count=50).optimiser_regret
    regrets = regrets.sel(problem_kind=["bowl", "well", "valley", "gate"])
    assert (regrets.sel(optimiser="minimise_objective") <= regrets.sel(optimiser="cobyqa")).all()


def test_ten_mode_search_attains_most_of_the_best_information_gain():
    rng = np.random.default_rng(2)
    modes = rng.uniform(-1.7, 1.7, (10, 1, 10, 2))
    belief = hermix.GaussianMixture(
        rng.dirichlet([2] * 10, (10, 1)), modes, np.full((10, 1, 10), 1e-3), "spherical"
    )

    def compute_loss(u):
        squared_distances = ((u[..., None, :] - modes) ** 2).sum(axis=-1)
        detection = 0.95 * np.exp(-squared_distances / (2 * 0.25**2))
        return hermix.expected_posterior_entropy(
            belief, np.eye(2), 1e-3 * np.eye(2), detection, order=3
        )

    prior_entropy = compute_loss(np.full((1, 2), 100))[:, 0]
    best_gain = prior_entropy - compute_loss(create_grid(31)).min(axis=1)
    minimum = hermix.minimise_objective(compute_loss, -BOUND, BOUND, 50, candidates=modes[:, 0])
    assert ((prior_entropy - minimum.value) / best_gain).min() > 0.95
