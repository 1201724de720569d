import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import oracles
from hermix import GaussianMixture, compute_cauchy_schwarz_divergence, compute_l2_distance

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]


def compute_log_product(p, q):
    """Return log ⟨p, q⟩ from dense matrices, for mixtures that are well conditioned."""
    offsets, sums = p.means[:, None] - q.means, p.covariances[:, None] + q.covariances
    distances = np.vecdot(offsets, np.linalg.solve(sums, offsets[..., None])[..., 0])
    with np.errstate(divide="ignore"):
        log_weights = np.log(p.weights)[:, None] + np.log(q.weights)
    return logsumexp(log_weights - (distances + np.linalg.slogdet(2 * np.pi * sums)[1]) / 2)


def assert_matches_formulas(p, q, images=None, log_determinant=0, rtol=1e-11):
    """Check the distances of `images`, which are p and q under an affine map."""
    log_products = np.array([compute_log_product(*pair) for pair in ((p, p), (q, q), (p, q))])
    divergence = compute_cauchy_schwarz_divergence(*images or (p, q))
    assert_allclose(divergence, log_products @ [0.5, 0.5, -1], rtol=rtol, atol=1e-12)
    log_norm = (log_products.max() - log_determinant) / 2
    square = (compute_l2_distance(*images or (p, q)) / np.exp(log_norm)) ** 2
    assert_allclose(square, np.exp(log_products - log_products.max()) @ [1, 1, -2], rtol, 1e-12)


def draw_hostile_mixture(rng, covariance_type, dimension):
    count = rng.choice([1, 2, 7, 8 if dimension > 5 else 110])
    (_, means, covariances, _), _ = oracles.draw_structured_mixture(
        rng, covariance_type, count, dimension
    )
    weights = 10 ** rng.uniform(-rng.choice([1, 30, 300]), 0, count)
    weights[1:] *= rng.random(count - 1) > 0.2
    scales = 10 ** rng.uniform(-4, 4, () if covariance_type == "tied" else count)
    covariances = (covariances.T * scales).T
    return GaussianMixture(weights, means * 10 ** rng.uniform(-2, 3), covariances, covariance_type)


@pytest.mark.parametrize(
    ("case_count", "dimensions"),
    [(40, [1, 2, 3, 5, 24]), pytest.param(200, [1, 2, 3, 5, 24, 49], marks=pytest.mark.long)],
)
def test_hostile_cases_match_the_formulas(case_count, dimensions):
    for seed in range(case_count):
        rng = np.random.default_rng(seed)
        dimension = rng.choice(dimensions)
        p, q = (
            draw_hostile_mixture(rng, name, dimension) for name in rng.choice(COVARIANCE_TYPES, 2)
        )
        assert_matches_formulas(p, q)
        matrix = np.diag(2.0 ** (rng.integers(-300, 300, dimension) // dimension))
        if is_thin := dimension > 1 and seed % 2:
            matrix[1, :2] = matrix[1, 1] * np.array([0.7, 1e-8])
        images = p.apply_linear_map(matrix), q.apply_linear_map(matrix)
        log_determinant = np.log(matrix.diagonal()).sum()
        assert_matches_formulas(p, q, images, log_determinant, 1e-5 if is_thin else 1e-11)


def test_distances_match_numerical_integration():
    rng, axis = np.random.default_rng(0), np.linspace(-14, 14, 281)
    p, q = (GaussianMixture(*oracles.draw_mixture(rng, count, 2)) for count in (2, 3))
    points = np.array(list(itertools.product(axis, axis)))
    p_values, q_values = (np.exp(g.log_density(points)) for g in (p, q))
    cosine = p_values @ q_values / np.linalg.norm(p_values) / np.linalg.norm(q_values)
    assert_allclose(compute_cauchy_schwarz_divergence(p, q), -np.log(cosine))
    assert_allclose(compute_l2_distance(p, q), 0.1 * np.linalg.norm(p_values - q_values))


def test_kernel_density_estimates_match_scipy():
    rng = np.random.default_rng(1)
    p, q = (stats.gaussian_kde(rng.normal(mean, 1, (2, 300))) for mean in (0, 0.3))
    expected = np.sqrt(p.integrate_kde(p) + q.integrate_kde(q) - 2 * p.integrate_kde(q))
    assert_allclose(compute_l2_distance(*map(GaussianMixture.from_kde, (p, q))), expected, 1e-11)


@pytest.mark.parametrize("count", [3, 120])
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("function", [compute_cauchy_schwarz_divergence, compute_l2_distance])
def test_pairwise_matrix_is_symmetric_and_equals_single_calls(function, covariance_type, count):
    rng = np.random.default_rng(2)
    g = GaussianMixture(*oracles.draw_structured_mixture(rng, covariance_type, count, 2, (3,))[0])
    matrix = function(g[:, None], g)
    assert_array_equal(matrix, matrix.T)
    assert_array_equal(matrix.diagonal(), 0)
    assert_allclose(matrix, [[function(p, q) for q in g] for p in g], rtol=1e-11)
    assert function(g[:0], g[0]).shape == (0,)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("shift", [1e-3, 1e-6, 1e-12])
def test_nearly_equal_mixtures_are_resolved_to_rounding(scale, shift):
    p, q = (GaussianMixture([1], [scale * mean], [scale**2]) for mean in (0, shift))
    norm = (4 * np.pi * scale**2) ** -0.25
    square = (compute_l2_distance(p, q) / norm) ** 2
    assert_allclose(square, -2 * np.expm1(-(shift**2) / 4), rtol=1e-12, atol=1e-15)
    assert_allclose(compute_cauchy_schwarz_divergence(p, q), shift**2 / 4, atol=1e-15)
