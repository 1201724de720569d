import pickle

import numpy as np
import openturns
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import corpus
import hermix
import oracles
from hermix import GaussianMixture
from integrators import compute_with_each_integrator

ANISOTROPIC_MIXTURE = GaussianMixture(
    [1, 1], np.zeros((2, 2)), [np.diag([1, 1e-4]), np.diag([1e-4, 1])]
)
ESTIMATORS = {
    "entropy": lambda g: hermix.entropy(g, 1e-9).value,
    "paper": lambda g: hermix.gauss_hermite_entropy(g, 5),
    "telescoped": lambda g: hermix.quadrature_entropy(g, hermix.TensorRule(5), telescoped=True),
    "taylor": hermix.taylor_entropy,
    "lower": lambda g: hermix.entropy_bounds(g).lower,
    "refined": lambda g: hermix.entropy_bounds(g).refined,
    "upper": lambda g: hermix.entropy_bounds(g).upper,
}
parametrise_estimators = pytest.mark.parametrize("estimate", ESTIMATORS.values(), ids=ESTIMATORS)


@pytest.fixture(params=range(30))
def arrays(request):
    """A seeded mixture with 1 to 8 components in 2 to 5 dimensions."""
    rng = np.random.default_rng(request.param)
    return oracles.draw_mixture(rng, rng.integers(1, 9), rng.integers(2, 6))


def draw_spherical_mixture(count, dimension=4, seed=0):
    rng = np.random.default_rng(seed)
    means, variances = rng.normal(size=(count, dimension)), rng.lognormal(size=count)
    return GaussianMixture(np.ones(count), means, variances, "spherical")


@pytest.mark.parametrize(
    ("g", "expected"),
    [
        (GaussianMixture([1, 1], [998, 1002], [1, 1]), 2.051658727),
        (GaussianMixture([1, 1], [1e9 - 2, 1e9 + 2], [1, 1]), 2.051658727),
        (GaussianMixture([1], [[0, 0]], [np.diag([1e6, 1e-6])]), 2.837877066),
        (GaussianMixture([1, 1], [0, 0], [1, 1e-4]), -0.243033061),
        (GaussianMixture([1, 1], [-1e200, 1e200], [1, 1]), 2.112085714),
    ],
)
def test_entropy_at_extreme_scales(g, expected):
    assert float(hermix.entropy(g)) == pytest.approx(expected, abs=1e-3)
    assert float(hermix.entropy(g, 1e-9)) == pytest.approx(expected, abs=2e-9)


def test_entropy_of_crossing_thin_components():
    assert float(hermix.entropy(ANISOTROPIC_MIXTURE)) == pytest.approx(-1.0864, abs=1e-3)


@pytest.mark.parametrize(("db", "bits"), [(-10, 0.0687433134), (0, 0.485944154), (10, 0.996756328)])
@pytest.mark.parametrize("method", [hermix.entropy, hermix.reference_entropy])
def test_capacity_of_the_binary_gaussian_channel(db, bits, method):
    amplitude = 10 ** (db / 20)
    nats = float(method(GaussianMixture([1, 1], [-amplitude, amplitude], [1, 1]), 1e-10))
    assert (nats - np.log(2 * np.pi * np.e) / 2) / np.log(2) == pytest.approx(bits, abs=1e-9)


@pytest.mark.parametrize("method", [hermix.entropy, hermix.reference_entropy])
def test_entropy_matches_openturns(method):
    arrays = oracles.draw_mixture(np.random.default_rng(0), 3, 2)
    parts = [
        openturns.Normal(mean, openturns.CovarianceMatrix(covariance))
        for mean, covariance in zip(arrays.means, arrays.covariances, strict=True)
    ]
    expected = openturns.Mixture(parts, arrays.weights).computeEntropy()
    assert float(method(GaussianMixture(*arrays), 1e-7)) == pytest.approx(expected, abs=1e-6)


@parametrise_estimators
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_scaling_moves_the_entropy_by_its_logarithm(estimate, scale):
    weights, means, covariances = oracles.draw_mixture(np.random.default_rng(1), 3, 2)
    scaled = estimate(GaussianMixture(weights, means * scale, covariances * scale**2))
    unscaled = estimate(GaussianMixture(weights, means, covariances))
    assert scaled == pytest.approx(unscaled + 2 * np.log(scale), abs=1e-8)


@parametrise_estimators
def test_zero_weights_are_ignored(estimate):
    batch = GaussianMixture([[0, 0, 1], [1, 0, 1]] * 20, [0, 1e9, 2], [1, 1e-9, 3])
    unbatched = GaussianMixture([1], [2], [3]), GaussianMixture([1, 1], [0, 2], [1, 3])
    assert_allclose(estimate(batch), [estimate(g) for g in unbatched] * 20, atol=1e-9)
    assert estimate(batch[0]) == pytest.approx(oracles.compute_normal_entropy(np.array([[3.0]])))


@parametrise_estimators
def test_an_empty_batch_gives_an_empty_result(estimate):
    assert estimate(GaussianMixture(np.ones((0, 2)), [[0], [1]], np.ones((2, 1, 1)))).shape == (0,)


def test_the_bounds_bracket_the_entropy(arrays):
    g = GaussianMixture(*arrays)
    estimate, bounds = hermix.entropy(g), hermix.entropy_bounds(g)
    assert bounds.lower - 1e-3 <= estimate.value <= bounds.upper + 1e-3


def test_reported_error_covers_the_distance_to_a_finer_estimate(arrays):
    g = GaussianMixture(*arrays)
    coarse, fine = hermix.entropy(g, 0.03), hermix.entropy(g)
    assert abs(coarse.value - fine.value) <= coarse.error + fine.error


def test_repeating_and_reordering_components_changes_nothing(arrays):
    doubled = GaussianMixture(*(np.concatenate([part[::-1], part]) for part in arrays))
    g = GaussianMixture(*arrays)
    assert float(hermix.entropy(doubled)) == pytest.approx(float(hermix.entropy(g)), abs=2e-3)
    assert float(hermix.kl_divergence(g, doubled)) <= 1e-3


def test_cross_entropy_to_the_matched_gaussian_is_its_entropy(arrays):
    p = GaussianMixture(*arrays)
    q = GaussianMixture([1], [p.mean], [p.covariance])
    tolerance = 1e-3 * max(1, float(hermix.kl_divergence(p, q)))
    expected = oracles.compute_normal_entropy(p.covariance)
    assert float(hermix.cross_entropy(p, q)) == pytest.approx(expected, abs=tolerance)


def test_known_divergence_and_information():
    p, q = GaussianMixture([0.4, 0.6], [-1, 1.5], [0.5, 1]), GaussianMixture([1], [0], [2])
    assert float(hermix.kl_divergence(p, q, 1e-9)) == pytest.approx(0.126945106, abs=2e-9)
    correlated = GaussianMixture([1], [[0, 0]], [[[1, 0.6], [0.6, 1]]])
    assert float(hermix.mutual_information(correlated, [0])) == pytest.approx(-np.log(0.8))


@pytest.mark.parametrize("dimension", [2, 6])
def test_entropy_is_identical_batched_and_unbatched(dimension):
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(2), 4, dimension, (2, 3)))
    unbatched = [[hermix.entropy(g[i, j]).value for j in range(3)] for i in range(2)]
    assert_array_equal(hermix.entropy(g).value, unbatched)


@pytest.mark.parametrize(("dimension", "outlier"), [(1, 0), (1, 1e7), (2, 0), (2, 1e4)])
def test_kde_entropy_matches_a_grid_sum(dimension, outlier):
    points = np.random.default_rng(3).normal(size=(300, dimension))
    arrays = oracles.MixtureArrays(
        np.full(300, 1 / 300), points, np.tile(0.09 * np.eye(dimension), (300, 1, 1))
    )
    grid = np.stack(np.meshgrid(*[np.arange(-7, 7, 0.08)] * dimension), -1).reshape(-1, dimension)
    logs = oracles.compute_log_density(arrays, grid)
    expected = -(0.08**dimension) * np.exp(logs) @ logs
    if outlier:
        points, expected = np.r_[points, points + outlier], expected + np.log(2)
    g = GaussianMixture.from_samples(points, 0.3)
    for tol in (1e-3, 1e-6):
        assert float(hermix.entropy(g, tol)) == pytest.approx(expected, abs=tol)


def test_tolerance_error_carries_the_best_estimate():
    arrays, expected = corpus.draw_concentric_mixture(np.random.default_rng(0), 3, 8, 2.0)
    with pytest.raises(hermix.ToleranceError, match="raise tol or max_evaluations") as caught:
        hermix.entropy(GaussianMixture(*arrays), 1e-9, max_evaluations=1e7)
    best = pickle.loads(pickle.dumps(caught.value)).estimate
    assert abs(best.value - expected) <= best.error < 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hermix.entropy(ANISOTROPIC_MIXTURE, 0), "tol must be a positive"),
        (lambda: hermix.entropy([1, 2]), "GaussianMixture"),
        (
            lambda: hermix.kl_divergence(ANISOTROPIC_MIXTURE, ANISOTROPIC_MIXTURE.marginal([0])),
            r"p.dimension \(2\) must equal q.dimension \(1\)",
        ),
        (lambda: hermix.entropy(draw_spherical_mixture(20_001)), "limit"),
    ],
)
def test_invalid_argument_raises_value_error_that_names_it(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_large_kde_accepts_an_outlier():
    points = np.random.default_rng(5).normal(size=30_000)
    without_outlier, with_outlier = (
        hermix.entropy(GaussianMixture.from_samples(np.r_[points, outlier], 0.1)).value
        for outlier in (20, 1e30)
    )
    assert with_outlier == pytest.approx(without_outlier, abs=1e-6)


def test_the_divergence_of_two_gaussians_is_exact():
    p, q = (GaussianMixture([1], np.zeros((1, 5)), [v * np.eye(5)]) for v in (1, 2))
    expected = 2.5 * (np.log(2) - 0.5)
    assert hermix.kl_divergence(p, q, tol=1e-12).value == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("covariance_type", ["full", "spherical"])
def test_divergence_of_equal_mixtures_is_zero_at_any_tolerance(covariance_type):
    covariances = [np.eye(4), 2 * np.eye(4)] if covariance_type == "full" else [1, 2]
    p, q = (GaussianMixture([1, 1], np.zeros((2, 4)), covariances, covariance_type) for _ in "pq")
    assert hermix.kl_divergence(p, q, tol=1e-300) == hermix.Estimate(0, 0)


def test_pairwise_divergences_match_single_calls():
    g = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(6), 3, 2, (4,)))
    expected = [[hermix.kl_divergence(p, q).value for q in g] for p in g]
    assert_array_equal(hermix.kl_divergence(g[:, None], g).value, expected)
    assert (np.diag(expected) == 0).all()


def test_max_evaluations_bounds_the_setup():
    p, q = draw_spherical_mixture(20_000, seed=1), draw_spherical_mixture(20_000, seed=2)
    with pytest.raises(hermix.ToleranceError) as caught:
        hermix.kl_divergence(p, q, max_evaluations=1e6)
    assert caught.value.estimate.error == np.inf  # No pair of components was examined.
    with pytest.raises(hermix.ToleranceError) as caught:
        hermix.entropy(p, max_evaluations=1e6)
    assert caught.value.estimate.error == pytest.approx(np.log(20_000))


def test_estimate_without_setup_covers_the_entropy():
    g = draw_spherical_mixture(80)
    with pytest.raises(hermix.ToleranceError) as caught:
        hermix.entropy(g, max_evaluations=1)
    best = caught.value.estimate
    assert 1 < abs(best.value - hermix.entropy(g, 0.01).value) <= best.error


def test_separated_components_give_a_closed_form_divergence():
    rng = np.random.default_rng(7)
    means, variances = rng.normal(size=(20, 256)), rng.uniform(0.5, 1.5, (20, 256))
    p, q = (GaussianMixture(np.ones(20), means + shift, variances, "diag") for shift in (0, 0.1))
    expected = (0.1**2 / variances).sum(axis=1).mean() / 2
    assert float(hermix.kl_divergence(p, q, 1e-8)) == pytest.approx(expected, rel=1e-8)


def test_foreign_mixture_error_names_its_converter():
    foreign_class = type("GaussianMixture", (), {"__module__": "stonesoup.types.mixture"})
    with pytest.raises(ValueError, match="convert_state"):
        hermix.entropy(foreign_class())


@pytest.mark.parametrize(("weight", "distance"), [(1e-3, 30), (1e-6, 300), (1e-8, 3000)])
def test_light_distant_component_counts_in_divergence(weight, distance):
    """Its mass is far below `tol`, but its log-ratio to q is large."""
    p = GaussianMixture([1 - weight, weight], [0, distance], [1, 1])
    expected = weight * (distance**2 / 2 + np.log(weight)) + (1 - weight) * np.log1p(-weight)
    values = compute_with_each_integrator(
        lambda: hermix.kl_divergence(p, GaussianMixture([1], [0], [1]))
    )
    assert_allclose(list(values.values()), expected, atol=1e-3)


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("scale", [1, 1e-100])
def test_divergence_matrix_matches_single_pairs(dimension, scale):
    weights, means, covariances = oracles.draw_mixture(
        np.random.default_rng(3), 3, dimension, (24,)
    )
    covariances += 2 * np.eye(dimension)
    covariances[0, 0] *= 1e-6  # The shared lattice cannot resolve this component.
    g = GaussianMixture(weights, scale * means, scale**2 * covariances)
    estimate = hermix.kl_divergence(g[:, None], g)
    matrix, is_shared = estimate.value, estimate.method == "pairwise_lattice"
    assert not is_shared[0].any()
    assert is_shared.mean() > 0.5
    assert not matrix.diagonal().any()
    indices = np.arange(24)
    for shift in (1, 7):
        expected = hermix.kl_divergence(g, g[indices - shift], tol=3e-4).value
        assert_allclose(matrix[indices, indices - shift], expected, rtol=1e-3, atol=1e-3)


def test_divergence_that_few_directions_dominate_needs_few_evaluations():
    p = oracles.MixtureArrays(np.ones(1), np.zeros((1, 2)), np.eye(2)[None])
    variances = np.array([[1, 1e-4], [1e-4, 1]])
    q = oracles.MixtureArrays(np.ones(2) / 2, np.zeros((2, 2)), variances[..., None] * np.eye(2))
    # -log q is min(x², y²)/2e-4 to within a few nats, and E[min(x², y²)] = 1 - 2/π.
    expected = (1 - 2 / np.pi) / 2e-4 + np.log(2 * 0.01) - 1 + (1 + 2 / np.pi) / 2
    mapping = corpus.draw_affine_map(np.random.default_rng(0), 32)
    p, q = (GaussianMixture(*corpus.assemble_mixture([g], *mapping)[0]) for g in (p, q))
    estimate = hermix.kl_divergence(p, q, max_evaluations=2e7)
    assert estimate.value == pytest.approx(expected, rel=1e-3)
