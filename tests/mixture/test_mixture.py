import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import mixture
from sklearn.neighbors import KernelDensity

import hermix
import oracles
from hermix import GaussianMixture

IDENTITY = np.eye(2)


@pytest.mark.parametrize(("count", "dimension"), [(1, 1), (3, 2), (70, 3), (4, 64)])
def test_log_density_matches_the_oracle(count, dimension):
    rng = np.random.default_rng(count)
    arrays = oracles.draw_mixture(rng, count, dimension, (3,))
    points = 3 * rng.normal(size=(45, dimension))
    expected = [oracles.compute_log_density(g, points) for g in oracles.unbatch_mixtures(arrays)]
    assert_allclose(GaussianMixture(*arrays).log_density(points), expected, rtol=1e-12)


def test_points_broadcast_against_the_batch():
    rng = np.random.default_rng(0)
    g = GaussianMixture(*oracles.draw_mixture(rng, 3, 2, (4,)))
    points = rng.normal(size=(5, 1, 7, 2))
    values = g.log_density(points)
    assert values.shape == (5, 4, 7)
    assert_array_equal(values[:, 2], g[2].log_density(points[:, 0]))


def test_log_density_far_in_the_tail():
    assert GaussianMixture([1, 1], [0, 1], [1, 1]).log_density(45) == pytest.approx(-969.612086)


def test_samples_have_the_mixtures_moments():
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(1), 3, 2, (2,)))
    points = g.sample(200_000, rng=0)
    assert_allclose(points.mean(axis=1), g.mean, atol=0.02)
    assert_allclose([np.cov(p.T) for p in points], g.covariance, atol=0.06)
    assert_array_equal(points, g.sample(200_000, rng=0))


def test_marginal_matches_numerical_integration():
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(2), 3, 2))
    x = np.linspace(-20, 20, 4001)
    joint = np.exp(g.log_density(np.column_stack([x, np.full_like(x, 0.3)])))
    assert np.exp(g.marginal([1]).log_density(0.3)) == pytest.approx(np.trapezoid(joint, x))


def test_mixture_is_immutable_and_picklable():
    means = np.zeros((1, 2))
    g = GaussianMixture([1], means, [IDENTITY])
    means += 1
    assert not g.means.any()
    with pytest.raises(ValueError, match="read-only"):
        g.means[0] = 1
    with pytest.raises(AttributeError):
        g.weights = [1]
    assert_array_equal(pickle.loads(pickle.dumps(g)).covariances, [IDENTITY])


@pytest.mark.parametrize("weights", [np.full(3, 1 / 3, np.float32), [0.333] * 3, [1e308] * 3])
def test_weights_are_normalised(weights):
    assert_allclose(GaussianMixture(weights, [0, 1, 2], [1, 1, 1]).weights, 1 / 3, rtol=1e-15)


def test_array_likes_give_the_same_entropy():
    expected = GaussianMixture(
        [0.5, 0.25, 0.25], [[0.0], [2.0], [4.0]], [[[1.0]], [[2.0]], [[3.0]]]
    )
    readonly = np.array([1.0, 2, 3])
    readonly.flags.writeable = False
    for g in (
        GaussianMixture((2, 1, 1), [0, 2, 4], [1, 2, 3]),
        GaussianMixture([2, 1, 1], np.arange(6.0)[::2], readonly),
        GaussianMixture([2, 1, 1], np.array([0, 2, 4], ">f4"), readonly),
    ):
        assert hermix.entropy(g).value == hermix.entropy(expected).value


@pytest.mark.parametrize(
    ("weights", "means", "second", "message"),
    [
        ([1, -1], 0, IDENTITY, r"weights\[1\].*not negative"),
        ([np.nan, 1], 0, IDENTITY, r"weights\[0\].*finite"),
        ([1, np.inf], 0, IDENTITY, r"weights\[1\].*finite"),
        ([0, 0], 0, IDENTITY, "all zero"),
        ([], 0, IDENTITY, "at least one component"),
        ([1, 1, 1], 0, IDENTITY, "must have shapes"),
        (["a", "b"], 0, IDENTITY, "weights must be .* real numbers"),
        ([1, 1], np.nan, IDENTITY, r"means\[0\].*finite"),
        ([1, 1], 0, [[2, 5], [0, 2]], "component 1.*not symmetric"),
        ([1, 1], 0, [[1, 1], [1, 1]], "component 1.*singular"),
        ([1, 1], 0, np.outer([0.1, 0.7], [0.1, 0.7]), "component 1.*singular"),
        ([1, 1], 0, [[1, 2], [2, 1]], "component 1.*not positive definite"),
    ],
)
def test_invalid_parameter_raises_value_error_that_names_it(weights, means, second, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(weights, np.full((2, 2), means), [IDENTITY, second])


@pytest.mark.parametrize("dimension", [3, 17])
@pytest.mark.parametrize("index", [(0, 0), (6, 1), (6, 2), (12, 4)])
def test_invalid_component_is_reported_at_its_batch_index(dimension, index):
    covariances = np.tile(np.eye(dimension), (13, 5, 1, 1))
    covariances[index][:2, :2] = 1
    with pytest.raises(ValueError, match=r"covariances\[{}, {}\].*singular".format(*index)):
        GaussianMixture(np.ones(5), np.zeros((5, dimension)), covariances)


@pytest.mark.parametrize("dimension", [1, 16, 17])
@pytest.mark.parametrize("variance", [1e-300, 1e-30, 1e30, 1e300])
def test_log_density_is_finite_when_the_peak_overflows(dimension, variance):
    means = np.outer([0, 1e3 * variance**0.5], np.ones(dimension))
    g = GaussianMixture([1, 1e-320], means, [variance * np.eye(dimension)] * 2)
    peaks = np.log(g.weights) - dimension * np.log(2 * np.pi * variance) / 2
    assert_allclose(g.log_density(means), peaks, rtol=1e-13)


def test_asymmetry_from_rounding_is_accepted():
    covariance = np.array([[2, 0.3], [np.nextafter(np.float32(0.3), np.float32(1)), 1]], np.float32)
    (stored,) = GaussianMixture([1], [[0, 0]], [covariance]).covariances
    assert_array_equal(stored, stored.T)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_from_sklearn(covariance_type):
    points = np.random.default_rng(3).normal(size=(200, 3)) * [1, 2, 3]
    model = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(points)
    assert_allclose(
        GaussianMixture.from_sklearn(model).log_density(points), model.score_samples(points)
    )


def test_bayesian_mixture_converts_to_the_inverse_of_the_mean_precision():
    points = np.random.default_rng(3).normal(size=(40, 2))
    model = mixture.BayesianGaussianMixture(n_components=2, random_state=0).fit(points)
    precisions = np.linalg.inv(GaussianMixture.from_sklearn(model).covariances)
    assert_allclose(precisions, model.precisions_)


def test_from_kde_and_from_samples():
    rng = np.random.default_rng(4)
    points = rng.normal(size=(50, 2))
    kde = stats.gaussian_kde(points.T, weights=rng.random(50))
    assert_allclose(GaussianMixture.from_kde(kde).log_density(points), kde.logpdf(points.T))
    expected = stats.norm.pdf(0.5, points[:, 0], 0.3).mean()
    assert GaussianMixture.from_samples(points[:, 0], 0.3).log_density(0.5) == pytest.approx(
        np.log(expected)
    )


@pytest.mark.parametrize("batch_size", [1, 3, 5])
def test_univariate_batch_with_shared_weights(batch_size):
    rng = np.random.default_rng(5)
    means, variances = rng.normal(size=(batch_size, 3)), rng.uniform(1, 2, (batch_size, 3))
    g = GaussianMixture([1, 2, 3], means, variances)
    assert (g.batch_shape, g.dimension) == ((batch_size,), 1)
    assert_array_equal(g.means[..., 0], means)
    assert_array_equal(g.covariances[..., 0, 0], variances)


def test_spherical_shapes_without_covariance_type_raise_value_error():
    with pytest.raises(ValueError, match="covariance_type='full'"):
        GaussianMixture([1, 1], [[0, 0], [1, 1]], [1, 2])


def test_from_sklearn_converts_kernel_density():
    rng = np.random.default_rng(6)
    points = rng.normal(size=(40, 2))
    model = KernelDensity(bandwidth="scott").fit(points, sample_weight=rng.random(40))
    g = GaussianMixture.from_sklearn(model)
    assert_allclose(g.log_density(points), model.score_samples(points))
    with pytest.raises(ValueError, match="kernel='tophat'"):
        GaussianMixture.from_sklearn(KernelDensity(kernel="tophat").fit(points))
    with pytest.raises(ValueError, match=r"fit\(\)"):
        GaussianMixture.from_sklearn(KernelDensity())


def test_from_cholesky_keeps_a_factor_whose_covariance_is_singular_in_floats():
    factor = [[1, 0], [1, 1e-12]]
    g = GaussianMixture.from_cholesky([1, 1], [[0, 0], [0, 0]], [factor, factor])
    assert float(hermix.entropy(g)) == pytest.approx(np.log(2 * np.pi * np.e * 1e-12), abs=1e-3)


@pytest.mark.parametrize("factor", [[[1, 1], [0, 1]], [[1, 0], [0, -1]], [[1, 0], [1, 0]]])
def test_from_cholesky_rejects_invalid_factors(factor):
    with pytest.raises(ValueError, match="factors"):
        GaussianMixture.from_cholesky([1], [[0, 0]], [factor])


def test_disabled_jit_raises_a_clear_error(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    command = [sys.executable, "-c", "import hermix; hermix.entropy"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "NUMBA_DISABLE_JIT is set; unset it" in result.stderr
