import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix import GaussianMixture


@pytest.mark.parametrize(("batch_size", "count", "dimension"), [(70, 3, 2), (1, 40, 1), (2, 4, 5)])
@pytest.mark.parametrize(("order", "splits"), [(0, 0), (2, 0), (2, 1)])
def test_taylor_matches_oracle(batch_size, count, dimension, order, splits):
    arrays = oracles.draw_mixture(
        np.random.default_rng(batch_size), count, dimension, (batch_size,)
    )
    expected = [
        oracles.compute_taylor_entropy(g, order, oracles.split_components(g, splits))
        for g in oracles.unbatch_mixtures(arrays)
    ]
    assert_allclose(
        hermix.taylor_entropy(GaussianMixture(*arrays), order, splits), expected, 0, 1e-11
    )


@pytest.mark.parametrize("ratio", [1e4, 1e8])
def test_splitting_preserves_minor_axes_of_badly_scaled_covariance(ratio):
    scales = np.array([1, 1 / ratio, ratio])
    correlations = np.array([[1, 0.5, 0.3], [0.5, 1, 0.4], [0.3, 0.4, 1]])
    g = GaussianMixture([1], np.zeros((1, 3)), [correlations * np.outer(scales, scales)])
    bias = hermix.taylor_entropy(g) - hermix.taylor_entropy(g, splits=1)
    assert bias == pytest.approx((1 - 0.9273) / 2, abs=1e-4)


def test_split_bias_equals_variance_deficit_of_split_table():
    g = GaussianMixture([1], [0], [1])
    bias = hermix.taylor_entropy(g, 2) - hermix.taylor_entropy(g, 2, splits=1)
    assert bias == pytest.approx((1 - 0.9273) / 2, abs=1e-4)


@pytest.mark.parametrize("dimension", [2, 4])
def test_taylor_with_20_splits_matches_oracle(dimension):
    # Four components and then their 16 children are split, so the order among ties is immaterial.
    rng = np.random.default_rng(dimension)
    arrays = oracles.draw_mixture(rng, 4, dimension, (3,))
    axes = np.linalg.eigh(arrays.covariances).eigenvectors
    variances = rng.uniform(1, 1.3, (3, 4, 1, dimension)) * [1, 0.5, 0.2, 0.1][:dimension]
    arrays = arrays._replace(covariances=axes * variances @ axes.mT)
    expected = [
        oracles.compute_taylor_entropy(g, 2, oracles.split_components(g, 20))
        for g in oracles.unbatch_mixtures(arrays)
    ]
    actual = hermix.taylor_entropy(GaussianMixture(*arrays), splits=20)
    assert_allclose(actual, expected, atol=1e-10, rtol=0)
