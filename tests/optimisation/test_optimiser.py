import numpy as np
import pytest
from scipy.optimize import lsq_linear

import hermix


def record_calls(objective):
    calls = []

    def evaluate_and_record(points):
        calls.append((points.copy(), np.array(objective(points))))
        return calls[-1][1]

    return evaluate_and_record, calls


def evaluate_bowl(points):
    return np.log(np.cosh(points - 0.3)).sum(axis=-1)


def create_wells(centres, depths, width):
    def evaluate_wells(points):
        squared_distances = ((points[..., None, :] - centres[..., None, :, :]) ** 2).sum(axis=-1)
        return -(depths[..., None, :] * np.exp(-squared_distances / (2 * width**2))).sum(axis=-1)

    return evaluate_wells


@pytest.mark.parametrize("seed", range(40))
def test_result_is_the_best_evaluated_point_within_box_and_budget(seed):
    rng = np.random.default_rng(seed)
    dimension, budget = int(rng.integers(1, 7)), int(rng.integers(3, 90))
    lower = rng.normal(0, 10.0 ** rng.integers(-3, 4), dimension)
    upper = lower + rng.choice([0, 1e-6, 1, 1e3], dimension)
    candidates = rng.normal(lower, 1, (rng.integers(0, 4), dimension))
    objective, calls = record_calls(
        [
            evaluate_sines := lambda u: np.sin(3 * u).sum(axis=-1),
            lambda u: np.floor(evaluate_sines(u)),
            lambda u: rng.standard_normal(len(u)),
            lambda u: np.zeros(len(u)),
        ][seed % 4]
    )
    is_periodic = (seed % 3 == 0) & (rng.random(dimension) < 0.5)
    candidates = np.where(is_periodic, candidates.clip(lower, upper), candidates)
    minimum = hermix.minimise_objective(
        objective, lower, upper, budget, candidates, periodic=is_periodic
    )
    points, values = map(np.concatenate, zip(*calls, strict=True))
    assert len(points) == budget
    assert ((lower <= points) & (points <= upper)).all()
    np.testing.assert_array_equal(points[: len(candidates)], candidates.clip(lower, upper))
    np.testing.assert_array_equal(minimum.point, points[values.argmin()])
    assert (minimum.value, minimum.gap) == (values.min(), np.inf)


@pytest.mark.parametrize("dimension", [1, 2, 3, 5, 8])
def test_bounded_quadratic_matches_scipy(dimension):
    rng = np.random.default_rng(dimension)
    matrix, target = rng.normal(size=(3 * dimension, dimension)), rng.normal(0, 1.5, dimension)
    minimum = hermix.minimise_objective(
        lambda u: (((u - target) @ matrix.T) ** 2).sum(axis=-1), [-1] * dimension, 1, 30 * dimension
    )
    expected = lsq_linear(matrix, matrix @ target, bounds=(-1, 1), method="bvls").x
    np.testing.assert_allclose(minimum.point, expected, atol=1e-4)


def test_batch_equals_separate_calls_for_any_thread_count():
    rng = np.random.default_rng(0)
    centres, depths = rng.uniform(-2, 2, (2, 300, 4, 2)), rng.uniform(0.3, 1, (2, 300, 4))
    with hermix.threads(2):
        batch = hermix.minimise_objective(create_wells(centres, depths, 0.5), [-2, -2], 2)
    assert (batch.point.shape, batch.value.shape) == ((2, 300, 2), (2, 300))
    for index in [(0, 0), (1, 17), (1, 299)]:
        objective = create_wells(centres[index], depths[index], 0.5)
        single = hermix.minimise_objective(objective, [-2, -2], 2)
        np.testing.assert_array_equal(batch.point[index], single.point)


def test_bounds_may_differ_between_problems():
    minimum = hermix.minimise_objective(evaluate_bowl, [[-1, -1], [1, -1]], [[1, 0], [2, 1]])
    np.testing.assert_allclose(minimum.point, [[0.3, 0], [1, 0.3]], atol=1e-5)


def test_empty_batch_gives_empty_result():
    minimum = hermix.minimise_objective(evaluate_bowl, np.zeros((0, 2)), 1)
    assert (minimum.point.shape, minimum.value.shape) == ((0, 2), (0,))


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_units_of_points_and_values_do_not_matter(scale):
    minimum = hermix.minimise_objective(
        lambda u: scale * (5 + evaluate_bowl(u / [scale, 1])), [-scale, -1], [scale, 1]
    )
    np.testing.assert_allclose(minimum.point / [scale, 1], 0.3, atol=1e-5)


def test_candidates_locate_a_well_that_samples_miss():
    centres = np.array([[-1.2, 0.7], [1.3, -0.4], [0.2, 1.6]])
    objective = create_wells(centres, np.array([0.5, 1, 0.8]), width=0.05)
    minimum = hermix.minimise_objective(objective, -2, 2, 40, candidates=centres + 0.03)
    np.testing.assert_allclose(minimum.point, centres[1], atol=1e-3)


def test_search_leaves_a_local_minimum_at_the_only_candidate():
    centres = np.array([[-1.0, -1.0], [1.0, 1.2]])
    objective = create_wells(centres, np.array([0.5, 1]), width=0.4)
    minimum = hermix.minimise_objective(objective, -2, 2, 50, candidates=centres[0])
    np.testing.assert_allclose(minimum.point, centres[1], atol=1e-3)


@pytest.mark.parametrize("width", [1 / 150, 1 / 1000])
def test_slow_axis_is_searched_beside_narrow_ones(width):
    rng = np.random.default_rng(0)
    centres = rng.uniform(0.1, 0.9, (100, 1, 3))

    def evaluate_beam(points):
        offsets = points - centres
        gains = np.exp(-((offsets[..., :2] / width) ** 2).sum(axis=-1) / 2)
        return -gains * (1 - offsets[..., 2] ** 2)

    candidates = centres + rng.normal(0, width / 2, centres.shape)
    candidates[..., 2] = rng.random((100, 1))
    minimum = hermix.minimise_objective(evaluate_beam, 0, 1, 50, candidates)
    assert (minimum.value + 1).mean() < 0.01


def test_search_crosses_the_bounds_of_a_periodic_axis():
    def evaluate_beam(points):
        return -np.exp(50 * (np.cos(points[..., 0] - 3.1) - 1) - (points[..., 1] - 0.5) ** 2)

    objective, calls = record_calls(evaluate_beam)
    box = [-np.pi, 0], [np.pi, 1]
    minimum = hermix.minimise_objective(objective, *box, 25, [3.3, 0.3], periodic=[True, False])
    np.testing.assert_allclose(calls[0][0][0], [3.3 - 2 * np.pi, 0.3])
    np.testing.assert_allclose(minimum.point, [3.1, 0.5], atol=0.01)
    assert all(((box[0] <= points) & (points <= box[1])).all() for points, _ in calls)


def test_objective_may_overwrite_its_argument():
    def evaluate_and_overwrite(points):
        points -= 0.3
        return (points**2).sum(axis=-1)

    minimum = hermix.minimise_objective(evaluate_and_overwrite, -1, 1)
    np.testing.assert_allclose(minimum.point, [0.3], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lower": [0, 2]}, r"lower\[1\] \(2\) must not exceed upper\[1\] \(1\)"),
        ({"upper": np.inf}, "upper must be finite"),
        ({"lower": np.zeros(65)}, "1 to 64 axes, not 65"),
        ({"max_evaluations": 0}, "max_evaluations must be an integer from 1 to 10000"),
        ({"max_evaluations": 2, "candidates": np.zeros((3, 2))}, r"number of candidates \(3\)"),
        ({"candidates": [[0, np.nan]]}, r"candidates\[0, 1\] must be finite"),
        ({"lower": [0], "upper": [1], "candidates": [0.2, 0.5]}, r"shape \(..., k, 1\)"),
        ({"candidates": [[0], [1]]}, r"candidates must have shape \(..., k, 2\)"),
        ({"periodic": [0]}, r"periodic must be one bool or 2 of them, not \[0\]"),
        ({"objective": 3}, "objective must be a function"),
        ({"objective": lambda u: u[..., 0] * np.nan}, "objective's values.* must be finite"),
        ({"objective": np.sum}, "objective must take all nodes at once"),
        ({"objective": lambda u: np.ones((3, *u.shape[:-1]))}, r"must return shape \(3, 1\)"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    defaults = {"objective": evaluate_bowl, "lower": [0, 0], "upper": 1}
    with pytest.raises(ValueError, match=message):
        hermix.minimise_objective(**defaults | arguments)
