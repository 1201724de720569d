import itertools
from dataclasses import astuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracles
from hermix import GaussianMixture, entropy_bounds
from hermix.mixture.combination import combine_mixtures, select_components, stack_mixtures
from hermix.mixture.conditioning import condition_on
from hermix.mixture.linear_map import apply_linear_map
from hermix.mixture.reduction import reduce_components
from hermix.mixture.splitting import split_along_directions, split_components

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
PLANAR = GaussianMixture([1, 1], [[0, 0], [1, 2]], [np.eye(2)] * 2)


def draw_mixture(covariance_type, count=4, batch_shape=(2,), seed=0):
    rng = np.random.default_rng(seed)
    parameters, _ = oracles.draw_structured_mixture(rng, covariance_type, count, 3, batch_shape)
    return GaussianMixture(*parameters)


def assert_equal_moments(actual, expected):
    assert_allclose(actual.mean, expected.mean, atol=1e-12)
    assert_allclose(actual.covariance, expected.covariance, atol=1e-12)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_conditional_density_is_joint_over_marginal(covariance_type):
    g, points = draw_mixture(covariance_type), np.random.default_rng(1).normal(size=(5, 1, 1, 3))
    conditional = condition_on(g, [2, 0], points[..., 0, [2, 0]])
    expected = g.log_density(points) - g.marginal([2, 0]).log_density(points[..., [2, 0]])
    assert_allclose(conditional.log_density(points[..., [1]]), expected, atol=1e-11)
    assert (conditional.covariance_type, conditional.batch_shape) == (covariance_type, (5, 2))


def test_conditioning_accepts_distant_values_and_mixed_units():
    assert_allclose(condition_on(PLANAR, [0], 1e4).weights, [0, 1])
    g, scales = draw_mixture("full"), np.array([1e-100, 1e100, 1])
    expected = condition_on(g, [0, 1], [0.5, 1])
    actual = condition_on(apply_linear_map(g, np.diag(scales)), [0, 1], scales[:2] * [0.5, 1])
    assert_equal_moments(actual, expected)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("shift", [0, 1e-9])
def test_conditioning_on_a_distant_value_keeps_the_weights_accurate(covariance_type, shift):
    covariances = {
        "full": [[[2, 0.3], [0.3, 1]], [[7, -1.1], [-1.1, 1]]],
        "tied": [[2, 0.3], [0.3, 1]],
        "diag": [[2, 1], [7, 1]],
        "spherical": [1, 1],
    }[covariance_type]
    g = GaussianMixture([0.3, 0.7], [[-1, 0], [1, shift]], covariances, covariance_type)
    expected = np.array([0.3, 0.7 * np.exp(shift * 1e9)])
    assert_allclose(g.condition_on([1], 1e9).weights, expected / expected.sum(), rtol=1e-12)


@pytest.mark.parametrize(
    "operation",
    [
        lambda g: g.condition_on([0], 1e4),
        lambda g: g.apply_linear_map([[1e-200, 1]]),
        lambda g: g.split_components(2).split_along_directions([1e-200, 1]).reduce_components(1),
        lambda g: combine_mixtures([g, g], [1e-10, 1]).marginal([1]),
        lambda g: GaussianMixture.from_cholesky(g.weights, g.means, [[[1, 0], [1e-200, 1]]] * 2),
    ],
)
def test_operations_ignore_harmless_underflow(operation):
    g = GaussianMixture([1, 1e-310], [[0, 0], [0.3, 0.7]], [np.eye(2)] * 2)
    expected = operation(g)
    with np.errstate(all="raise"):
        assert_allclose(operation(g).covariance, expected.covariance)


THIN_MAP = np.array([[1, 0, 0], [0.7, 1e-8, 0], [0.2, 0, 1]])


def draw_thin_mixture(covariance_type):
    """Return a mixture, and its image under THIN_MAP, whose covariances are singular in floats."""
    g = draw_mixture(covariance_type)
    if covariance_type == "full":
        factors = THIN_MAP @ g.cholesky
        return g, GaussianMixture.from_cholesky(g.weights, g.means @ THIN_MAP.T, factors)
    return g, g.apply_linear_map(THIN_MAP)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(
    ("operation", "thin_operation"),
    [
        (lambda g: g, None),
        (lambda g: g[1], None),
        (lambda g: stack_mixtures([g, g[1]]), None),
        (lambda g: g.reduce_components(2), None),
        (lambda g: combine_mixtures([g, g[0]], [1, 2]), None),
        (lambda g: select_components(g, np.array([[0, 2], [3, 1]]), np.ones(2)), None),
        (lambda g: g, lambda g: g.marginal([2, 1, 0]).marginal([2, 1, 0])),
        (
            lambda g: g.split_along_directions([0, 1e-8, 0]),
            lambda g: g.split_along_directions([-0.7, 1, 0]),
        ),
        (
            lambda g: g.split_components(3, coordinates=[0]),
            lambda g: g.split_components(3, coordinates=[0]),
        ),
        (
            lambda g: g.apply_linear_map(np.eye(3), noise=np.diag([0, 1, 0])),
            lambda g: g.apply_linear_map(np.eye(3), noise=np.diag([0, 1e-16, 0])),
        ),
    ],
)
def test_operations_keep_thin_components(covariance_type, operation, thin_operation):
    g, thin = draw_thin_mixture(covariance_type)
    expected, actual = operation(g), (thin_operation or operation)(thin)
    inverse = np.linalg.inv(THIN_MAP)
    assert_allclose(inverse @ actual.cholesky, expected.cholesky, atol=1e-6)
    assert_allclose(actual.sample(5, rng=0) @ inverse.T, expected.sample(5, rng=0), atol=1e-6)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_conditioning_and_bounds_keep_thin_components(covariance_type):
    g, thin = draw_thin_mixture(covariance_type)
    expected, actual = g.condition_on([0], 0.5), thin.condition_on([0], 0.5)
    assert_allclose(actual.cholesky / [[1e-8], [1]], expected.cholesky, atol=1e-6)
    assert thin.covariance_type == ("tied" if covariance_type == "tied" else "full")
    expected, actual = (np.array(astuple(entropy_bounds(h))) for h in (g, thin))
    assert_allclose(actual, expected + np.log(1e-8), atol=1e-6)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(
    ("matrix", "noise", "expected_types"),
    [
        ([[1, 2, 0], [0, 1, -1]], [[1, 1], [1, 1]], ["full", "tied", "full", "full"]),
        ([[1, 2, 0], [0, 0, 3]], [[0, 0], [0, 1]], ["full", "tied", "diag", "diag"]),
        ([[0, 2, 0], [-2, 0, 0]], np.eye(2), COVARIANCE_TYPES),
    ],
)
def test_linear_map_transforms_each_component(covariance_type, matrix, noise, expected_types):
    g, matrix, offsets = draw_mixture(covariance_type), np.array(matrix), np.ones((3, 1, 2))
    mapped = apply_linear_map(g, matrix, offsets, noise)
    assert_allclose(mapped.means[2], g.means @ matrix.T + 1, atol=1e-12)
    assert_allclose(mapped.covariances[2], matrix @ g.covariances @ matrix.T + noise, atol=1e-12)
    assert mapped.covariance_type == expected_types[COVARIANCE_TYPES.index(covariance_type)]


@pytest.mark.parametrize("types", [*itertools.combinations_with_replacement(COVARIANCE_TYPES, 2)])
def test_combined_density_is_weighted_sum(types):
    p, q = draw_mixture(types[0]), draw_mixture(types[1], 2, (), seed=1)
    points = np.random.default_rng(2).normal(size=(6, 3))
    combined = combine_mixtures([p, q], [3, 1])
    expected = 0.75 * np.exp(p.log_density(points)) + 0.25 * np.exp(q.log_density(points))
    assert_allclose(np.exp(combined.log_density(points)), expected)
    assert combined.covariance_type == (types[0] if types[0] in ("diag", "spherical") else "full")


def test_stacked_mixtures_keep_their_densities():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        types = rng.choice(COVARIANCE_TYPES, rng.integers(1, 4)).tolist()
        shapes = [[(), (1,), (3,), (2, 1)][index] for index in rng.integers(4, size=len(types))]
        parts = [
            draw_mixture(name, rng.integers(1, 6), shape, rng)
            for name, shape in zip(types, shapes, strict=True)
        ]
        stack, points = stack_mixtures(iter(parts)), rng.normal(size=(4, 3))
        expected = np.broadcast_arrays(*(g.log_density(points) for g in parts))
        assert_allclose(stack.log_density(points), np.stack(expected), rtol=1e-12)
        assert stack.n_components == max(g.n_components for g in parts)
        assert stack.covariance_type == types[0] or len(set(types)) > 1


def test_combined_kernel_density_estimates_stay_compact():
    p, q, r = (GaussianMixture.from_samples(np.eye(3), width) for width in (1, 1, 2))
    assert combine_mixtures([p, q]).covariance_type == "tied"
    assert combine_mixtures([p, r]).covariance_type == "diag"


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("coordinates", [None, [2, 1]])
def test_splitting_preserves_moments_and_narrows_widest_component(covariance_type, coordinates):
    g = draw_mixture(covariance_type)
    split = split_components(g, 60, coordinates=coordinates)
    assert split.n_components == 184
    assert_equal_moments(split, g)
    before, after = (
        np.linalg.eigvalsh(h.marginal(coordinates or range(3)).covariances).max()
        for h in (g, split)
    )
    assert after < before
    assert split.covariance_type == ("diag" if covariance_type in ("diag", "spherical") else "full")


def test_directional_split_narrows_each_direction():
    g, directions = draw_mixture("full"), np.random.default_rng(3).normal(size=(4, 3))
    directions[0] = 0
    split = split_along_directions(g, directions)
    assert_equal_moments(split, g)
    before, after = (
        np.vecdot(np.matvec(covariances, directions), directions)
        for covariances in (g.covariances, split.covariances[:, ::4])
    )
    assert_allclose(after, 0.3405 * before, rtol=1e-3)
    assert_allclose(split.covariances[:, 0], g.covariances[:, 0])


@pytest.mark.parametrize("max_components", [1, 5, 11])
def test_reduction_matches_exhaustive_greedy_search(max_components):
    expected = oracles.draw_mixture(np.random.default_rng(4), 14, 2, separation=3)
    actual = reduce_components(GaussianMixture(*expected), max_components)
    while (count := len(expected.weights)) > max_components:
        pairs = itertools.combinations(range(count), 2)
        expected = min(
            (oracles.merge_pair(expected, *pair) for pair in pairs),
            key=lambda g: g.weights @ oracles.compute_normal_entropy(g.covariances),
        )
    points = np.random.default_rng(5).normal(size=(9, 2))
    assert_allclose(actual.log_density(points), oracles.compute_log_density(expected, points))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_reduction_preserves_moments(covariance_type):
    g = draw_mixture(covariance_type, 30)
    assert_equal_moments(reduce_components(g, 4), g)
    assert reduce_components(g, 30) is g


def test_reduction_drops_zero_weights_without_merging():
    reduced = reduce_components(GaussianMixture([0, 1, 0, 3], [9, 1, 9, 2], [1, 1, 1, 1]), 3)
    assert_allclose(reduced.weights, [0.25, 0.75, 0])
    assert_allclose(reduced.means[:2, 0], [1, 2])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (condition_on, (PLANAR, [0, 1], [0, 0]), "proper subset"),
        (condition_on, (PLANAR, [0], [1, 2]), r"values must have shape \(\.\.\., 1\)"),
        (condition_on, (PLANAR, [0], 1e200), "standard deviations"),
        (apply_linear_map, (PLANAR, np.eye(3)), "matrix must have shape"),
        (apply_linear_map, (PLANAR, np.ones((2, 2))), "independent rows"),
        (apply_linear_map, (PLANAR, np.eye(2), [1, 2, 3]), "offset"),
        (apply_linear_map, (PLANAR, np.eye(2), 0, -0.1 * np.eye(2)), "semidefinite"),
        (apply_linear_map, (PLANAR, np.eye(2), 0, [[1, 1], [0, 1]]), "symmetric"),
        (combine_mixtures, ([],), "one or more"),
        (combine_mixtures, ([PLANAR, PLANAR.marginal([0])],), r"dimensions \[1, 2\]"),
        (combine_mixtures, ([PLANAR, PLANAR], [1, -1]), "weights"),
        (combine_mixtures, ([PLANAR, PLANAR], [0, 0]), "weights"),
        (stack_mixtures, ([],), "one or more"),
        (stack_mixtures, ([PLANAR, "q"],), r"mixtures\[1\] must be"),
        (split_components, (PLANAR, -1), "splits"),
        (split_along_directions, (PLANAR, [1, 0, 0]), "directions"),
        (reduce_components, (PLANAR, 0), "max_components"),
        (
            reduce_components,
            (GaussianMixture([1, 1], [[0, 0], [1e200, 1e200]], [np.eye(2)] * 2), 1),
            "raise max_components",
        ),
    ],
)
def test_invalid_argument_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
