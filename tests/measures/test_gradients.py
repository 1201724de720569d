import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hermix
import oracles
from hermix import GaussianMixture

TYPES = ["full", "tied", "diag", "spherical"]
STEP = 1e-4


def draw_arguments(covariance_type, dimension, seed=0, batch=()):
    rng = np.random.default_rng([seed, dimension])
    return oracles.draw_structured_mixture(rng, covariance_type, 3, dimension, batch)


def assert_matches_central_differences(gradient, arguments, compute_value, atol):
    """Compare the derivative along one random direction for each kind of parameter."""
    weights, means, covariances, covariance_type = arguments
    rng = np.random.default_rng(1)
    for index, name in enumerate(("log_weights", "means", "covariances")):
        direction = rng.normal(size=arguments[index].shape)
        if index == 2 and covariance_type in ("full", "tied"):
            direction = direction + direction.swapaxes(-1, -2)
        values = []
        for step in (STEP, -STEP):
            parameters = [np.log(weights), means, covariances]
            parameters[index] = parameters[index] + step * direction
            g = GaussianMixture(np.exp(parameters[0]), *parameters[1:], covariance_type)
            values.append(compute_value(g))
        expected = (values[0] - values[1]) / (2 * STEP)
        assert getattr(gradient, name).shape == direction.shape
        assert np.vdot(getattr(gradient, name), direction) == pytest.approx(expected, abs=atol)


@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_entropy_gradient_matches_central_differences(covariance_type, dimension):
    arguments, _ = draw_arguments(covariance_type, dimension)
    gradient = hermix.estimate_entropy_gradient(GaussianMixture(*arguments), 1e-8)

    def compute_entropy(g):
        return hermix.entropy(g, 1e-11).value

    assert gradient.value == pytest.approx(compute_entropy(GaussianMixture(*arguments)), abs=1e-8)
    assert_matches_central_differences(gradient, arguments, compute_entropy, 1e-5)


@pytest.mark.parametrize("types", list(itertools.product(TYPES, repeat=2)))
def test_kl_gradient_matches_central_differences(types):
    p_arguments, q_arguments = draw_arguments(types[0], 2)[0], draw_arguments(types[1], 2, 1)[0]
    p, q = GaussianMixture(*p_arguments), GaussianMixture(*q_arguments)
    gradient = hermix.estimate_kl_gradient(p, q, 1e-7)

    def compute_kl(p, q):
        return hermix.kl_divergence(p, q, 1e-10).value

    assert gradient.value == pytest.approx(compute_kl(p, q), rel=1e-6)
    assert_matches_central_differences(gradient.p, p_arguments, lambda g: compute_kl(g, q), 1e-3)
    assert_matches_central_differences(gradient.q, q_arguments, lambda g: compute_kl(p, g), 1e-3)


def test_gradient_of_one_gaussian_is_half_its_precision():
    _, means, covariances = oracles.draw_mixture(np.random.default_rng(2), 1, 6)
    gradient = hermix.estimate_entropy_gradient(GaussianMixture([1], means, covariances), 1e-12)
    assert_allclose(gradient.covariances, np.linalg.inv(covariances) / 2, atol=1e-12)
    assert not gradient.means.any()


@pytest.mark.parametrize("dimension", [2, 5])
@pytest.mark.parametrize("covariance_type", TYPES)
def test_batched_gradients_match_single_calls(covariance_type, dimension):
    g = GaussianMixture(*draw_arguments(covariance_type, dimension, batch=(2,))[0])
    entropy, divergence = (
        hermix.estimate_entropy_gradient(g, 0.01),
        hermix.estimate_kl_gradient(g[:, None], g, 0.01),
    )
    single_entropy = hermix.estimate_entropy_gradient(g[1], 0.01)
    single_divergence = hermix.estimate_kl_gradient(g[1], g[0], 0.01)
    for name in ("log_weights", "means", "covariances"):
        assert_allclose(getattr(entropy, name)[1], getattr(single_entropy, name), atol=1e-12)
        actual, expected = getattr(divergence.q, name), getattr(single_divergence.q, name)
        assert_allclose(actual[1, 0], expected, atol=1e-9)
        assert not actual[0, 0].any()  # KL(g ‖ g) is a minimum.
    assert_allclose(entropy.log_weights.sum(axis=-1), 0, atol=1e-14)


def test_zero_weight_component_has_a_zero_gradient():
    g = GaussianMixture([1, 0, 1], [0, 1e9, 2], [1, 1e-9, 3])
    reduced = GaussianMixture([1, 1], [0, 2], [1, 3])
    gradient, expected = (hermix.estimate_entropy_gradient(m, 1e-6) for m in (g, reduced))
    assert_allclose(gradient.means[[0, 2]], expected.means, atol=1e-6)
    assert_array_equal([gradient.log_weights[1], *gradient.means[1]], 0)


def test_tolerance_error_carries_the_best_gradient():
    g = GaussianMixture(*draw_arguments("full", 5)[0])
    with pytest.raises(hermix.ToleranceError) as caught:
        hermix.estimate_entropy_gradient(g, 1e-9, max_evaluations=1e8)
    assert caught.value.estimate.means.shape == (3, 5)
