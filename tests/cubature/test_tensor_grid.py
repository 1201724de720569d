import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix import GaussianMixture
from hermix.cubature.fixed import tensor_grid
from hermix.mixture.packing import get_packed_components

# Batch size, component count, dimension and order. They cover both layouts of the lanes, with and
# without outer axes.
SHAPES = [
    (3000, 2, 1, 3),
    (200, 3, 2, 4),
    (64, 3, 3, 5),
    (32, 2, 7, 3),
    (32, 2, 10, 2),
    (1, 60, 2, 7),
    (2, 5, 5, 4),
    (1, 3, 8, 3),
]


def compute_factorised(g, order):
    return tensor_grid.integrate_tensor_grid(get_packed_components(g), g.dimension, order)


def compute_directly(g, order):
    return hermix.quadrature_entropy(g, hermix.TensorRule(order))


@pytest.mark.parametrize(("size", "count", "dimension", "order"), SHAPES)
def test_factorised_rule_matches_the_oracle(size, count, dimension, order):
    arrays = oracles.draw_mixture(np.random.default_rng(size), count, dimension, (size,))
    mixtures = oracles.unbatch_mixtures(arrays)[-2:]
    expected = [oracles.compute_gauss_hermite_entropy(g, order) for g in mixtures]
    assert_allclose(compute_factorised(GaussianMixture(*arrays), order)[-2:], expected, 0, 1e-12)


@pytest.mark.parametrize("covariance_type", ["tied", "diag", "spherical"])
@pytest.mark.parametrize(("size", "count"), [(64, 3), (1, 30)])
def test_structured_covariances_match_full_ones(covariance_type, size, count):
    rng = np.random.default_rng(0)
    structured, full = oracles.draw_structured_mixture(rng, covariance_type, count, 4, (size,))
    expected = compute_directly(GaussianMixture(*full), 3)
    assert_allclose(
        hermix.gauss_hermite_entropy(GaussianMixture(*structured), 3), expected, 0, 1e-12
    )


@pytest.mark.parametrize(("size", "count", "dimension", "order"), SHAPES)
@pytest.mark.parametrize(
    ("scale_decades", "separation", "weight_decades"),
    [(0, 30, 0), (0.5, 3, 3), (3, 1, 0), (40, 1, 0), (0, 1e160, 0), (0, 1, 400)],
)
def test_extreme_parameters_match_direct_evaluation(
    size, count, dimension, order, scale_decades, separation, weight_decades
):
    rng = np.random.default_rng(size)
    weights, means, covariances = oracles.draw_mixture(rng, count, dimension, (size,), separation)
    weights[:, 1:] *= 10 ** -rng.uniform(0, weight_decades, (size, count - 1))
    scales = 10 ** rng.uniform(-scale_decades, scale_decades, (size, count, 1, 1))
    g = GaussianMixture(weights, means, covariances * scales**2)
    assert_allclose(
        hermix.gauss_hermite_entropy(g, order), compute_directly(g, order), 1e-12, 1e-11
    )


def test_separated_and_zero_weight_components_need_no_fallback():
    weights, means, covariances = oracles.draw_mixture(np.random.default_rng(0), 4, 3, (64,))
    weights[::3, 0], means[::2, 1], covariances[::5, 2] = 0, 1e6, 1e-4 * np.eye(3)
    g = GaussianMixture(weights, means, covariances)
    assert_allclose(compute_factorised(g, 3), compute_directly(g, 3), 0, 1e-12)
