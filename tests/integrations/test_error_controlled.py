"""The error-controlled adapters, in both frameworks."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from frameworks import JAX, LONG_JAX, TORCH, draw_mixture

TOL = 1e-7
# The adapter's function, the library's, the number of mixtures, and further arguments.
MEASURES = {
    "cross-entropy": ("estimate_cross_entropy", "cross_entropy", 2, []),
    "js": ("estimate_js_divergence", "estimate_js_divergence", 2, []),
    "bald": ("estimate_label_information", "estimate_label_information", 1, []),
    "classes": ("estimate_label_information", "estimate_label_information", 1, [list("aba")]),
    "information": ("estimate_mutual_information", "mutual_information", 1, [[1]]),
}


def draw_arrays(rng, covariance_type, batch=(), dimension=2):
    if covariance_type == "cholesky":
        logits, means, factors = draw_mixture(rng, 3, dimension, full=True, batch=batch)
        return [np.exp(logits), means, factors]
    return list(oracles.draw_structured_mixture(rng, covariance_type, 3, dimension, batch)[0][:3])


def build_mixture(arrays, covariance_type):
    if covariance_type == "cholesky":
        return hermix.GaussianMixture.from_cholesky(*arrays)
    return hermix.GaussianMixture(*arrays, covariance_type)


def check_against_differences(framework, name, types):
    """Compare a directional derivative with a difference quotient of the library's value."""
    adapter_name, library_name, count, arguments = MEASURES[name]
    rng, types = np.random.default_rng(0), types[:count]
    batches = [(2,), ()]
    mixtures, ends = (
        [draw_arrays(rng, t, b) for t, b in zip(types, batches, strict=False)] for _ in range(2)
    )
    directions = [
        [b - a for a, b in zip(*pair, strict=True)] for pair in zip(mixtures, ends, strict=True)
    ]

    def compute_value(step):
        moved = [
            build_mixture([a + step * b for a, b in zip(g, direction, strict=True)], t)
            for g, direction, t in zip(mixtures, directions, types, strict=True)
        ]
        return getattr(hermix, library_name)(*moved, *arguments, tol=TOL / 10).value

    function = getattr(framework.adapter, adapter_name)
    values, gradients = framework.compute_gradients(
        lambda *g: function(*g, *arguments, tol=TOL, covariance_type=types), *mixtures
    )
    assert_allclose(values, compute_value(0), atol=20 * TOL)
    derivative = sum(
        sum(map(np.vdot, *pair, strict=True)) for pair in zip(gradients, directions, strict=True)
    )
    expected = (compute_value(1e-3) - compute_value(-1e-3)).sum() / 2e-3
    assert derivative == pytest.approx(expected, abs=1e-3, rel=1e-3)


@pytest.mark.parametrize("framework", [TORCH, LONG_JAX])
@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize(
    "types", ["full diag", "cholesky tied", "tied tied", "diag spherical", "spherical cholesky"]
)
def test_combinations_match_the_library(framework, name, types):
    check_against_differences(framework, name, tuple(types.split()))


@pytest.mark.parametrize("framework", [JAX])
@pytest.mark.parametrize("name", ["js", "classes", "information"])
def test_combinations_of_cholesky_factors_match_the_library(framework, name):
    check_against_differences(framework, name, ("cholesky", "diag"))


@pytest.mark.parametrize("framework", [TORCH, LONG_JAX])
def test_conditional_information_matches_the_library(framework):
    arrays, blocks = (
        draw_arrays(np.random.default_rng(0), "cholesky", dimension=4),
        {"other": [0], "given": [-1]},
    )
    function = partial(framework.adapter.estimate_mutual_information, covariance_type="cholesky")
    value, _ = framework.compute_gradients(lambda g: function(g, [2], **blocks), arrays)
    expected = hermix.mutual_information(build_mixture(arrays, "cholesky"), [2], **blocks)
    assert_allclose(value, expected.value, atol=2e-3)


@pytest.mark.parametrize("framework", [JAX, TORCH])
def test_float32_factors_keep_the_entropy_of_an_ill_conditioned_covariance(framework):
    """The product of the factors has a condition number of 1e12, and is singular in float32."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 50)))[0]
    factor = np.linalg.qr((rotation * np.logspace(0, -6, 50)).T, mode="r").T
    factor = (factor * np.sign(factor.diagonal())).astype(np.float32)
    g = [np.ones(1, np.float32), np.zeros((1, 50), np.float32), factor[None]]
    function = partial(framework.adapter.estimate_entropy, covariance_type="cholesky")
    value, ((_, _, gradient),) = framework.compute_gradients(function, g)
    assert_allclose(value, 25 * np.log(2 * np.pi * np.e) - 150 * np.log(10), atol=1e-3)
    assert_allclose(factor.T @ gradient[0], factor.T / factor.diagonal(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("framework", [JAX, TORCH])
def test_nan_row_affects_only_itself(framework):
    arrays = draw_arrays(np.random.default_rng(0), "full", batch=(3,))
    expected = hermix.estimate_entropy_gradient(hermix.GaussianMixture(*arrays))
    arrays[1][1, 0, 0] = np.nan
    values, ((_, gradients, _),) = framework.compute_gradients(
        framework.adapter.estimate_entropy, arrays
    )
    assert np.isnan(values[1])
    assert np.isnan(gradients[1]).all()
    assert_allclose(values[::2], expected.value[::2], atol=1e-3)
    assert_allclose(gradients[::2], expected.means[::2], atol=1e-3)


@pytest.mark.parametrize("framework", [JAX, TORCH])
def test_errors_name_their_cause(framework):
    adapter, g = framework.adapter, ([1, 1], [[0, 0], [1, 1]], [1, 1])
    spherical = {"covariance_type": "spherical"}
    for message, call in {
        "component 1": lambda: adapter.estimate_entropy([1, 1], [0, 0], [1, -1]),
        "tol cannot be met": lambda: adapter.estimate_entropy(
            [1, 1], np.zeros((2, 8)), [1, 2], 1e-12, **spherical
        ),
        "three arrays": lambda: adapter.estimate_kl_divergence(g[:2], g),
        "tol must be": lambda: adapter.estimate_entropy(g, tol=0, **spherical),
        "tol is a keyword": lambda: adapter.estimate_entropy(g, 0.1),
        "covariance_type must be": lambda: adapter.estimate_entropy(g, covariance_type="factor"),
        "2 entries": lambda: adapter.estimate_label_information(g, [0], **spherical),
        "disjoint": lambda: adapter.estimate_mutual_information(g, [0], other=[0], **spherical),
        "from 0 to 1": lambda: adapter.estimate_mutual_information(g, [2], **spherical),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
