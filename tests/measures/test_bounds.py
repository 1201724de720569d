import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix import GaussianMixture


@pytest.mark.parametrize(
    ("batch_size", "count", "dimension"), [(40, 3, 2), (3, 14, 1), (3, 6, 4), (1, 1, 2)]
)
def test_bounds_match_oracle(batch_size, count, dimension):
    arrays = oracles.draw_mixture(
        np.random.default_rng(batch_size), count, dimension, (batch_size,)
    )
    bounds = hermix.entropy_bounds(GaussianMixture(*arrays))
    pairwise = np.transpose(
        [oracles.compute_pairwise_bounds(g) for g in oracles.unbatch_mixtures(arrays)]
    )
    merged = np.transpose([oracles.list_merged_bounds(g) for g in oracles.unbatch_mixtures(arrays)])
    assert_allclose(
        [bounds.jensen, bounds.bhattacharyya, bounds.kullback_leibler], pairwise, 0, 1e-11
    )
    expected = [merged[0], merged.min(axis=0), merged[-1]]
    assert_allclose([bounds.basic, bounds.refined, bounds.single_gaussian], expected, 0, 1e-11)


@pytest.mark.parametrize("separation", [1, 1e6, 1e9, 1e100])
def test_single_gaussian_bound_is_accurate_at_large_separation(separation):
    g = GaussianMixture([1, 1], [[0, 0], [separation, separation]], [np.eye(2)] * 2)
    expected = np.log(2 * np.pi * np.e) + np.log1p(separation**2 / 2) / 2
    assert hermix.entropy_bounds(g).single_gaussian == pytest.approx(expected, abs=1e-11)


def test_single_gaussian_bound_is_accurate_for_collinear_means():
    positions = 1e9 * np.array([0, 1, 3, 7])
    g = GaussianMixture(np.ones(4), np.outer(positions, [1, 2, -2]), [np.eye(3)] * 4)
    expected = (3 * np.log(2 * np.pi * np.e) + np.log1p(9 * positions.var())) / 2
    assert hermix.entropy_bounds(g).single_gaussian == pytest.approx(expected, abs=1e-9)
