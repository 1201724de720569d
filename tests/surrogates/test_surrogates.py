import itertools
import math
from functools import partial

import chaospy
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

from hermix import CoordinateMap, HermiteSurrogate, TaylorSurrogate, TensorRule

pytestmark = pytest.mark.filterwarnings("ignore:::numpoly", "ignore:::chaospy")


def create_random_polynomials(rng, dimension, degree, batch_size):
    """Return sums of powers of random affine forms, which have every term and any curvature."""
    forms = rng.normal(size=(batch_size, dimension, 12))
    offsets, signs = rng.normal(size=(2, batch_size, 1, 12))
    return lambda u: (signs * (u @ forms / dimension + offsets) ** degree).sum(axis=-1)


def evaluate_smooth_objective(u):
    return np.sin(u[:, 0] + 0.3) * np.exp(0.4 * u[:, -1]) + np.cos(u.sum(axis=1))


def fit_chaospy_quadrature(objective, dimension, degree, **options):
    normal = chaospy.Iid(chaospy.Normal(), dimension)
    nodes, weights = chaospy.generate_quadrature(degree, normal, rule="gaussian", **options)
    basis = chaospy.generate_expansion(degree, normal)
    return chaospy.fit_quadrature(basis, nodes, weights, objective(nodes.T).ravel()), normal


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("dimension", "degree"), [(1, 5), (2, 2), (3, 4), (8, 2)])
def test_fit_recovers_polynomials_within_degree(dimension, degree, sparse):
    rng = np.random.default_rng(degree)
    objective = create_random_polynomials(rng, dimension, degree, 3)
    points = rng.normal(size=(20, dimension))
    surrogate = HermiteSurrogate.fit(objective, dimension, degree=degree, sparse=sparse)
    assert_allclose(surrogate(points), objective(points), atol=1e-9)
    assert_allclose(surrogate.estimate_error(objective), np.zeros(3), atol=1e-10)


def test_sparse_quadratic_in_eight_dimensions_has_145_nodes():
    assert len(HermiteSurrogate.fit(evaluate_smooth_objective, 8, sparse=True).nodes) == 145


@pytest.mark.parametrize(("dimension", "degree"), [(2, 2), (3, 3)])
def test_fit_gradient_moments_and_sobol_indices_match_chaospy(dimension, degree):
    expected, normal = fit_chaospy_quadrature(evaluate_smooth_objective, dimension, degree)
    surrogate = HermiteSurrogate.fit(evaluate_smooth_objective, dimension, degree=degree)
    points = np.random.default_rng(0).normal(size=(10, dimension))
    assert_allclose(surrogate(points), expected(*points.T), atol=1e-10)
    expected_gradients = chaospy.gradient(expected)(*points.T).T
    assert_allclose(surrogate.evaluate_gradient(points), expected_gradients, atol=1e-10)
    assert_allclose(surrogate.mean, chaospy.E(expected, normal), atol=1e-10)
    assert_allclose(surrogate.variance, chaospy.Var(expected, normal), atol=1e-10)
    first_order, total = chaospy.Sens_m(expected, normal), chaospy.Sens_t(expected, normal)
    assert_allclose(surrogate.first_order_sobol_indices, first_order, atol=1e-10)
    assert_allclose(surrogate.total_sobol_indices, total, atol=1e-10)


def test_sparse_fit_matches_chaospy_on_polynomials():
    # On other functions they differ: chaospy applies one sparse quadrature to every term.
    rng = np.random.default_rng(1)
    objective, points = create_random_polynomials(rng, 4, 2, 1), rng.normal(size=(10, 4))
    expected, _ = fit_chaospy_quadrature(objective, 4, 2, sparse=True)
    actual = HermiteSurrogate.fit(objective, 4, sparse=True)
    assert_allclose(actual(points)[0], expected(*points.T), atol=1e-9)


@pytest.mark.parametrize("name", ["mean", "variance", "total_sobol_indices", "relative_residual"])
def test_batched_statistics_equal_unbatched_statistics(name):
    rng = np.random.default_rng(2)
    points, values = rng.normal(size=(30, 3)), rng.normal(size=(2, 4, 30))
    batched = getattr(HermiteSurrogate.from_evaluations(points, values), name)
    unbatched = getattr(HermiteSurrogate.from_evaluations(points, values[1, 2]), name)
    assert_allclose(batched[1, 2], unbatched)


@pytest.mark.parametrize("shape", [(3,), (5, 3), (4, 5, 3)])
def test_batched_gradient_matches_central_differences(shape):
    rng, step = np.random.default_rng(3), 1e-5
    surrogate = HermiteSurrogate.fit(create_random_polynomials(rng, 3, 4, 4), 3, degree=4)
    points = rng.normal(size=shape)
    differences = [surrogate(points + h) - surrogate(points - h) for h in step * np.eye(3)]
    expected = np.stack(differences, axis=-1) / (2 * step)
    assert_allclose(surrogate.evaluate_gradient(points), expected, rtol=1e-6, atol=1e-6)


def test_constant_objective_has_zero_variance_and_undefined_sobol_indices():
    surrogate = HermiteSurrogate.fit(lambda u: np.full(len(u), 7.3), order=5)
    assert (surrogate.mean, surrogate.variance, surrogate.relative_residual) == (7.3, 0, 0)
    assert np.isnan(surrogate.first_order_sobol_indices).all()


def test_from_evaluations_matches_chaospy_regression():
    points, test_points = np.random.default_rng(4).normal(size=(2, 60, 3))
    values = evaluate_smooth_objective(points)
    basis = chaospy.generate_expansion(3, chaospy.Iid(chaospy.Normal(), 3))
    expected = chaospy.fit_regression(basis, points.T, values)
    actual = HermiteSurrogate.from_evaluations(points, values, degree=3)
    assert_allclose(actual(test_points), expected(*test_points.T), atol=1e-9)


def test_from_evaluations_with_quadrature_weights_equals_fit():
    nodes, weights = TensorRule(5).nodes_and_weights(2)
    values = evaluate_smooth_objective(nodes)
    actual = HermiteSurrogate.from_evaluations(nodes, values, degree=3, weights=weights)
    expected = HermiteSurrogate.fit(evaluate_smooth_objective, degree=3, order=5)
    assert_allclose(actual.coefficients, expected.coefficients, atol=1e-12)


def test_from_evaluations_residual_equals_explicit_leave_one_out_error():
    points = np.random.default_rng(5).normal(size=(12, 2))
    values = evaluate_smooth_objective(points)
    errors = [
        HermiteSurrogate.from_evaluations(points[~mask], values[~mask])(points[mask]) - values[mask]
        for mask in np.eye(len(points), dtype=bool)
    ]
    actual = HermiteSurrogate.from_evaluations(points, values).residual
    assert_allclose(actual, np.sqrt(np.mean(np.square(errors))))


@pytest.mark.parametrize(
    ("points", "values", "weights", "message"),
    [
        (np.eye(2), [1, 2], None, "at least 6 points of positive weight, not 2"),
        (np.outer(range(9), [1, 2]), range(9), None, "determine only 3 of the 6 coefficients"),
        (np.ones((9, 2)), range(8), None, r"values must have shape \(\.\.\., 9\)"),
        (np.ones((2, 9, 2)), range(9), None, r"points must have shape \(n, d\)"),
        ([], [], None, r"points must have shape \(n, d\)"),
        (range(4), [0, 1, np.nan, 3], None, r"values\[2\] must be finite"),
        (range(4), range(4), [1, 1, 1, -1], "weights must be non-negative"),
        (range(4), range(4), [1, 1], r"weights must have shape \(4,\)"),
    ],
)
def test_from_evaluations_rejects_invalid_input(points, values, weights, message):
    with pytest.raises(ValueError, match=message):
        HermiteSurrogate.from_evaluations(points, values, weights=weights)


def test_taylor_coefficients_equal_derivatives():
    surrogate = TaylorSurrogate.fit(lambda u: np.exp(u @ [1, 2]), step=1e-4)
    assert_allclose(surrogate.monomials, [1, 1, 2, 0.5, 2, 2], rtol=1e-6)


@pytest.mark.parametrize(("dimension", "degree"), [(1, 2), (2, 2), (4, 2), (1, 6), (2, 4), (3, 3)])
def test_minimum_is_no_higher_than_grid_search_with_local_refinement(dimension, degree):
    objective = create_random_polynomials(np.random.default_rng(dimension), dimension, degree, 12)
    surrogate = HermiteSurrogate.fit(objective, dimension, degree=degree)
    minimum = surrogate.minimise(-2, 1.5)
    assert ((minimum.point >= -2) & (minimum.point <= 1.5)).all()
    assert_allclose(surrogate(minimum.point[:, None])[:, 0], minimum.value, atol=1e-9)
    grid = np.array(list(itertools.product(np.linspace(-2, 1.5, 11), repeat=dimension)))
    assert (minimum.gap <= 1e-8 * np.ptp(objective(grid), axis=1)).all()
    for n, start in enumerate(grid[objective(grid).argmin(axis=1)]):
        reference = minimize(
            lambda u, n=n: objective(u[None])[n, 0], start, bounds=[(-2, 1.5)] * dimension
        )
        assert minimum.value[n] <= reference.fun + 1e-7 * (1 + abs(reference.fun))


@pytest.mark.parametrize("surrogate_class", [HermiteSurrogate, TaylorSurrogate])
def test_minimum_of_constant_objective_is_nominal_action(surrogate_class):
    assert_array_equal(surrogate_class.fit(lambda u: np.full(len(u), 7.3)).minimise().point, 0)


def test_minimise_names_reversed_bounds():
    with pytest.raises(ValueError, match=r"lower\[1\] \(3\) must not exceed upper\[1\] \(2\)"):
        HermiteSurrogate.fit(evaluate_smooth_objective).minimise([0, 3], 2)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_relative_residual_equals_relative_rms_error_under_normal(scale):
    # The term He_2k of exp(-u²/10) has a variance proportional to C(2k, k) / 144^k.
    variances = [math.comb(2 * k, k) / 144**k for k in range(1, 30)]
    expected = math.sqrt(sum(variances[4:]) / sum(variances))
    surrogate = HermiteSurrogate.fit(
        lambda u: scale * np.exp(-0.1 * u[:, 0] ** 2), dimension=1, degree=8, order=20
    )
    assert_allclose(surrogate.relative_residual, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("dimension", "order", "sparse"),
    [(2, 5, False), (4, 5, False), (2, 3, True), (4, 4, True), (8, 3, True)],
)
def test_relative_residual_tracks_monte_carlo_error(dimension, order, sparse):
    def evaluate_softplus(u):
        return np.logaddexp(0, u.sum(axis=1) / math.sqrt(dimension) + 0.3)

    surrogate = HermiteSurrogate.fit(evaluate_softplus, dimension, order=order, sparse=sparse)
    points = np.random.default_rng(6).normal(size=(10_000, dimension))
    values = evaluate_softplus(points)
    expected = np.sqrt(np.mean((surrogate(points) - values) ** 2)) / values.std()
    assert 0.5 < surrogate.relative_residual / expected < 2


@pytest.mark.parametrize(
    "objective",
    [lambda u: abs(u).sum(1), lambda u: (u > 0.3).sum(1), lambda u: np.sin(3 * u).sum(1)],
)
@pytest.mark.parametrize(
    ("fit", "has_residual"),
    [
        (TaylorSurrogate.fit, False),
        (HermiteSurrogate.fit, False),
        (partial(HermiteSurrogate.fit, order=4), False),
        (partial(HermiteSurrogate.fit, order=5), True),
        (partial(HermiteSurrogate.fit, sparse=True), True),
    ],
)
def test_poor_fit_of_an_additive_function_is_never_reported_as_good(objective, fit, has_residual):
    surrogate, points = fit(objective), np.random.default_rng(7).normal(size=(100_000, 2))
    expected = np.sqrt(np.mean((surrogate(points) - objective(points)) ** 2))
    expected /= objective(points).std()
    assert surrogate.estimate_error(objective, 20_000) == pytest.approx(expected, rel=0.05)
    assert 0.5 < surrogate.estimate_error(objective) / expected < 2
    if has_residual:
        assert 0.4 < surrogate.relative_residual / expected < 2.5
    else:
        assert np.isnan([surrogate.residual, surrogate.relative_residual]).all()


def test_estimate_error_rejects_an_objective_of_another_batch_shape():
    surrogate = HermiteSurrogate.fit(lambda u: u.T)
    with pytest.raises(ValueError, match=r"must return shape \(2, 32\)"):
        surrogate.estimate_error(lambda u: u[:, 0])


def test_from_evaluations_works_in_the_units_of_the_inputs():
    mean, scale, slopes = np.array([[0.06, 200, 5], [0.003, 10, 1], [1000, 0.1, 1]])
    points = np.random.default_rng(8).normal(mean, scale, (80, 3))
    unscaled = HermiteSurrogate.from_evaluations(points, points @ slopes)
    for name in ("mean", "variance", "first_order_sobol_indices", "total_sobol_indices"):
        with pytest.raises(ValueError, match="pass input_mean and input_scale"):
            getattr(unscaled, name)
    surrogate = HermiteSurrogate.from_evaluations(
        points, points @ slopes, input_mean=mean, input_scale=scale
    )
    assert_allclose([surrogate.mean, surrogate.variance], [85, 11])
    assert_allclose(surrogate.total_sobol_indices, np.array([9, 1, 1]) / 11)
    assert_allclose([surrogate(mean), unscaled(mean)], 85)
    assert_allclose(surrogate.evaluate_gradient(mean), slopes)
    assert_allclose(surrogate.minimise().point, mean - 2 * scale)
    assert_allclose(surrogate.minimise([0.05, 190, 4], [0.07, 210, 6]).value, 73)
    assert surrogate.relative_residual + surrogate.estimate_error(lambda x: x @ slopes) < 1e-12


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0], [0, 0.3]], "input_scale"),
        (2 * np.eye(2), "input_scale"),
        ([[1, 0.8], [0, 0.6]], "correlated"),
    ],
)
def test_moments_reject_points_from_another_normal(matrix, message):
    points = np.random.default_rng(9).normal(size=(200, 2)) @ matrix
    with pytest.raises(ValueError, match=message):
        _ = HermiteSurrogate.from_evaluations(points, points[:, 0]).variance


@pytest.mark.parametrize("point_count", [6, 30, 500])
def test_moments_accept_standard_normal_samples(point_count):
    for points in np.random.default_rng(10).normal(size=(50, point_count, 4)):
        surrogate = HermiteSurrogate.from_evaluations(points, points[:, 0], degree=1)
        assert surrogate.variance == pytest.approx(1)


def test_relative_residual_detects_discontinuity():
    gated = HermiteSurrogate.fit(lambda u: np.hypot(*u.T) > 1, order=5)
    smooth = HermiteSurrogate.fit(lambda u: np.logaddexp(0, u @ [0.5, 0.3]), order=5)
    assert smooth.relative_residual < 0.05 < 0.4 < gated.relative_residual


def test_coordinate_map_is_injective_and_bounded():
    action_map, coordinates = CoordinateMap([5], [2], scale=1.1), np.linspace(-30, 30, 101)
    actions = action_map(coordinates)
    assert abs(actions - 5).max() < 12
    assert_allclose(action_map.inverse(actions), coordinates, atol=1e-9)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda u: 1.0, "all nodes at once"),
        (lambda u: u[:, 0] * np.nan, "finite"),
        ([1, 2], "must be a function, not list"),
    ],
)
def test_fit_rejects_invalid_objective(objective, message):
    with pytest.raises(ValueError, match=message):
        HermiteSurrogate.fit(objective)
