"""A structured mixture gives the results of the equal mixture with full matrices."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hermix
import oracles
from hermix import GaussianMixture

STRUCTURES = ["tied", "diag", "spherical"]


def draw_pair(covariance_type, dimension, batch=(2,), seed=0):
    rng = np.random.default_rng([seed, dimension])
    arguments, dense = oracles.draw_structured_mixture(rng, covariance_type, 3, dimension, batch)
    return GaussianMixture(*arguments), GaussianMixture(*dense)


@pytest.mark.parametrize("dimension", [1, 2, 5])
@pytest.mark.parametrize("covariance_type", STRUCTURES)
def test_members_match_the_full_mixture(covariance_type, dimension):
    g, full = draw_pair(covariance_type, dimension)
    for name in ("weights", "means", "covariances", "cholesky", "mean", "covariance"):
        assert_allclose(getattr(g, name), getattr(full, name), atol=1e-14)
    points = np.random.default_rng(1).normal(size=(4, 1, 7, dimension))
    assert_allclose(g.log_density(points), full.log_density(points), rtol=1e-12)
    assert_allclose(g[1].log_density(points), full[1].log_density(points), rtol=1e-12)
    assert_allclose(g.sample(9, rng=0), full.sample(9, rng=0), atol=1e-13)
    assert_allclose(g.marginal([-1]).covariances, full.marginal([-1]).covariances)
    assert g.marginal([-1]).covariance_type == g[0].covariance_type == covariance_type
    copy = GaussianMixture(g.weights, g.means, g.compact_covariances, g.covariance_type)
    assert_array_equal(copy.covariances, g.covariances)


@pytest.mark.parametrize("dimension", [1, 2, 5])
@pytest.mark.parametrize("covariance_type", STRUCTURES)
def test_entropy_matches_the_full_mixture(covariance_type, dimension):
    g, full = draw_pair(covariance_type, dimension)
    assert_allclose(hermix.entropy(g).value, hermix.entropy(full).value, atol=1e-3)
    for telescoped in (False, True):
        actual, expected = (
            hermix.quadrature_entropy(mixture, hermix.TensorRule(3), telescoped=telescoped)
            for mixture in (g, full)
        )
        assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("types", list(itertools.product(["full", *STRUCTURES], repeat=2)))
def test_divergence_matches_the_full_mixtures(types):
    (p, full_p), (q, full_q) = draw_pair(types[0], 4, (2, 1)), draw_pair(types[1], 4, seed=1)
    expected = hermix.kl_divergence(full_p, full_q).value
    assert_allclose(hermix.kl_divergence(p, q).value, expected, rtol=2e-3, atol=2e-3)


def test_tied_mixture_keeps_its_digits_when_whitening_would_not():
    means = np.array([[0, 0], [0, 1e3], [0, -1e3], [1e15 - 2, 0], [1e15 + 2, 0]])
    near = np.where(means > 1e14, means - 1e15 + 1e3, means)
    entropies = [
        hermix.entropy(GaussianMixture(np.ones(5), m, 3 * np.eye(2), "tied"), 1e-9).value
        for m in (means, near)
    ]
    assert entropies[0] == pytest.approx(entropies[1], abs=2e-9)


@pytest.mark.parametrize("covariance_type", STRUCTURES)
def test_no_matrix_is_allocated_per_component(covariance_type):
    count, dimension = 100, 200
    covariances = {
        "tied": np.eye(dimension),
        "diag": np.ones((count, dimension)),
        "spherical": np.ones(count),
    }[covariance_type]
    means = np.random.default_rng(2).normal(size=(count, dimension))

    def compute_measures():
        p, q = (
            GaussianMixture(np.ones(count), m, covariances, covariance_type)
            for m in (means, means + 0.1)
        )
        return hermix.entropy(p).value, hermix.kl_divergence(p, q).value

    compute_measures()  # Compiling allocates too.
    tracemalloc.start()
    values = compute_measures()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    separated_entropy = np.log(count) + oracles.compute_normal_entropy(np.eye(dimension))
    assert_allclose(values, [separated_entropy, dimension * 0.1**2 / 2], atol=1e-3)
    assert peak_bytes < count * dimension**2 * 8 / 4


@pytest.mark.parametrize(
    ("covariance_type", "covariances", "message"),
    [
        ("diag", [[1, 1], [1, -1]], "component 1.*not positive definite"),
        ("diag", [[1, np.nan], [1, 1]], "component 0.*finite"),
        ("spherical", [1, 0], "component 1.*singular"),
        ("tied", [[1, 2], [2, 1]], "not positive definite"),
        ("tied", [1, 1], r"\(\.\.\., d, d\) for covariance_type='tied'"),
        ("diagonal", [1, 1], "covariance_type must be one of"),
    ],
)
def test_invalid_covariances_raise_value_error(covariance_type, covariances, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture([1, 1], np.zeros((2, 2)), covariances, covariance_type)
