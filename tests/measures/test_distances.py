"""The Hellinger distance and the total variation. `test_sensing_corpus` has their hostile cases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erf

import hermix
import oracles
from hermix import GaussianMixture, estimate_hellinger_distance, estimate_total_variation


@pytest.mark.parametrize("dimension", [1, 3, 6])
def test_shifted_gaussians_have_closed_forms(dimension):
    distances = np.array([0, 0.01, 0.3, 2, 60])
    means = distances[:, None, None] * np.full(dimension, dimension**-0.5)
    g = GaussianMixture([1], means, [1], "spherical")
    expected = np.sqrt(-np.expm1(-(distances**2) / 8))
    assert_allclose(estimate_hellinger_distance(g[0], g), expected, atol=1e-3)
    assert_allclose(estimate_total_variation(g[0], g), erf(distances / 8**0.5), atol=1e-3)


def test_small_tolerance_is_met_in_one_dimension():
    p, q = GaussianMixture([1], [0], [1]), GaussianMixture([1], [0], [4])
    crossing = np.sqrt(8 / 3 * np.log(2))
    variation = erf(crossing / 2**0.5) - erf(crossing / 8**0.5)
    assert float(estimate_total_variation(p, q, tol=1e-7)) == pytest.approx(variation, abs=1e-7)
    distance = np.sqrt(1 - 0.8**0.5)
    assert float(estimate_hellinger_distance(p, q, tol=1e-7)) == pytest.approx(distance, abs=1e-7)


@pytest.mark.parametrize("types", ["diag full", "tied tied", "spherical tied", "full spherical"])
@pytest.mark.parametrize("measure", [estimate_hellinger_distance, estimate_total_variation])
def test_structured_covariances_match_full_ones(measure, types):
    rng = np.random.default_rng(0)
    pairs = [oracles.draw_structured_mixture(rng, name, 3, 4, (2,)) for name in types.split()]
    structured, full = ([GaussianMixture(*pair[i]) for pair in pairs] for i in (0, 1))
    assert_allclose(measure(*structured), measure(*full), atol=2e-3)


@pytest.mark.parametrize("dimension", [1, 2, 4, 6])
def test_kdes_that_differ_on_one_axis_match_a_grid_sum(dimension):
    rng = np.random.default_rng(0)
    first, others = rng.normal(size=(2, 16)), rng.normal(size=(16, dimension - 1))
    p, q = (
        GaussianMixture.from_samples(np.c_[samples.repeat(16), np.tile(others, (16, 1))], 0.5)
        for samples in first
    )
    grid = np.arange(-8, 8, 0.002)
    a, b = (np.exp(GaussianMixture.from_samples(x, 0.5).log_density(grid)) * 0.002 for x in first)
    distance = np.sqrt(1 - np.sqrt(a * b).sum())
    assert float(estimate_hellinger_distance(p, q, tol=2e-3)) == pytest.approx(distance, abs=2e-3)
    variation = np.abs(a - b).sum() / 2
    assert float(estimate_total_variation(p, q, tol=2e-3)) == pytest.approx(variation, abs=2e-3)


def test_unreachable_tolerance_carries_the_distance_and_not_its_square():
    p, q = (GaussianMixture([1], np.full((1, 4), mean), [1], "spherical") for mean in (0, 0.5))
    with pytest.raises(hermix.ToleranceError) as caught:
        estimate_hellinger_distance(p, q, tol=1e-9, max_evaluations=1e7)
    best = caught.value.estimate
    assert abs(best.value - np.sqrt(-np.expm1(-1 / 8))) <= best.error < 0.1
