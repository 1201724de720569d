import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import corpus
import hermix
import kde_corpus
from hermix import GaussianMixture
from hermix.cubature.components import Components
from hermix.cubature.componentwise import terms
from hermix.cubature.lattice import cell_density
from hermix.cubature.monte_carlo import tile_sampling
from hermix.kernels.cubature import lattice
from integrators import collect_error_ratios
from kde_corpus import Kde


@pytest.fixture
def without_fallback(monkeypatch):
    """Make every mixture too large for the term-by-term algorithm."""
    monkeypatch.setattr(terms, "MAX_COMPONENTS", 255)


def draw_normal_kde(seed, count, dimension, bandwidth):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=count)
    samples = rng.normal(size=(count, dimension))
    return Kde(weights / weights.sum(), samples, bandwidth**2 * np.eye(dimension))


def compute_error_ratios(seed, dimension, tol=1e-3):
    p, q, entropy, kl, js = kde_corpus.draw_case(
        np.random.default_rng([seed, dimension]), dimension
    )
    p, q = p.to_mixture(), q.to_mixture()
    cases = [
        (lambda: hermix.entropy(p, tol), entropy, tol),
        (lambda: hermix.kl_divergence(p, q, tol), kl, tol * max(1, kl)),
    ]
    if np.isfinite(js):
        cases.append((lambda: hermix.estimate_js_divergence(p, q, tol), js, tol))
    return np.concatenate(list(collect_error_ratios(cases).values()))


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize(
    ("dimension", "tol"),
    [(1, 1e-3), (1, 1e-8), (2, 1e-3), (2, 1e-6), (3, 1e-3), (4, 4e-3), (13, 4e-3)],
)
def test_corpus_slice_is_within_tolerance(dimension, tol):
    assert max(compute_error_ratios(seed, dimension, tol).max() for seed in range(2)) <= 1


@pytest.mark.long
@pytest.mark.parametrize("dimensions", [(1, 2, 3) * 30, tuple(range(4, 14)) * 4])
def test_corpus_is_within_tolerance(dimensions):
    ratios = [compute_error_ratios(1000 + n, dimension) for n, dimension in enumerate(dimensions)]
    corpus.assert_error_ratios(f"KDE, d from {dimensions[0]}", np.concatenate(ratios))


@pytest.mark.long
def test_100_000_samples_are_accepted_in_bounded_memory():
    rng = np.random.default_rng(0)
    blocks = [
        Kde(np.full(10, 0.1), rng.normal(size=(10, d)), np.eye(d) / 4) for d in (2, 2, 2, 1, 1)
    ]
    expected = sum(kde_corpus.integrate_on_grid(block, block, 0.1)[0] for block in blocks)
    g = kde_corpus.multiply_kdes(blocks).to_mixture()
    tracemalloc.start()
    try:
        assert float(hermix.entropy(g)) == pytest.approx(expected, abs=1e-3)
        assert tracemalloc.get_traced_memory()[1] < 5e8
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize(("dimension", "bandwidth", "spacing"), [(2, 0.4, 0.25), (3, 0.9, 0.6)])
def test_weighted_kdes_match_a_grid_sum(dimension, bandwidth, spacing):
    p, q = draw_normal_kde(0, 256, dimension, bandwidth), draw_normal_kde(1, 9, dimension, 1)
    expected = kde_corpus.integrate_on_grid(p, q, spacing, radius=5)
    p, q = p.to_mixture(), q.to_mixture()
    estimates = (
        hermix.entropy(p, 1e-5),
        hermix.kl_divergence(p, q, 1e-5),
        hermix.estimate_js_divergence(p, q, 1e-5),
    )
    assert_allclose(list(map(float, estimates)), expected, rtol=0, atol=1e-5)


@pytest.mark.usefixtures("without_fallback")
def test_variable_bandwidths_match_a_grid_sum():
    rng = np.random.default_rng(0)
    weights = np.r_[rng.random(300), np.zeros(5)]
    g = GaussianMixture(weights, rng.normal(size=305), rng.uniform(0.05, 0.5, 305) ** 2)
    logs = g.log_density(np.arange(-9, 9, 0.004))
    assert float(hermix.entropy(g, 1e-9)) == pytest.approx(-0.004 * np.exp(logs) @ logs, abs=1e-9)


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("dimension", [1, 3, 5])
@pytest.mark.parametrize("distance", [300, 1e9])
def test_distant_copy_adds_one_bit(dimension, distance):
    samples = draw_normal_kde(0, 256, dimension, 1).samples
    g, copy = (GaussianMixture.from_samples(samples + shift, 1) for shift in (0, distance))
    both = GaussianMixture.from_samples(np.r_[g.means, copy.means], 1)
    assert hermix.entropy(both).value - hermix.entropy(g).value == pytest.approx(
        np.log(2), abs=2e-3
    )
    assert float(hermix.kl_divergence(g, both)) == pytest.approx(np.log(2), abs=1e-3)
    assert float(hermix.estimate_js_divergence(g, copy)) == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("dimension", [2, 6])
@pytest.mark.parametrize("shift", [1, 1e4])
def test_divergence_to_a_gaussian_has_a_closed_form(dimension, shift):
    p = draw_normal_kde(0, 300, dimension, 0.8).to_mixture()
    mean, variances = np.full(dimension, shift), np.linspace(0.5, 3, dimension)
    moments = p.covariance.diagonal() + (p.mean - mean) ** 2
    expected = (np.log(2 * np.pi * variances) + moments / variances).sum() / 2
    # A second component of negligible weight makes the covariances unequal.
    for weights in ([1, 0], [1, 1e-12]):
        q = GaussianMixture(weights, [mean, mean], [variances, variances / 2], "diag")
        assert float(hermix.cross_entropy(p, q, 4e-3)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("dimension", [1, 3, 4])
@pytest.mark.parametrize(("weight", "distance"), [(1e-3, 1e2), (1e-12, 1e6)])
def test_light_outlier_decides_the_divergence(dimension, weight, distance):
    q = draw_normal_kde(0, 300, dimension, 1).to_mixture()
    outlier = np.full(dimension, distance)
    p = GaussianMixture.from_samples(
        [*q.means, outlier], 1, weights=[*q.weights * (1 - weight), weight]
    )
    nodes, node_weights = hermix.TensorRule(6).nodes_and_weights(dimension)
    log_ratios = p.log_density(outlier + nodes) - q.log_density(outlier + nodes)
    expected = (1 - weight) * np.log1p(-weight) + weight * node_weights @ log_ratios
    assert float(hermix.kl_divergence(p, q)) == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.usefixtures("without_fallback")
def test_isolated_kernels_have_the_entropy_of_a_label_and_a_kernel():
    g = GaussianMixture.from_samples(draw_normal_kde(0, 400, 8, 1).samples, 0.01)
    assert float(hermix.entropy(g)) == pytest.approx(np.log(400) + 4 * np.log(2e-4 * np.pi * np.e))


@pytest.mark.parametrize(("bandwidth", "width"), [(0.05, 0.6), (0.3, 0.01), (40, 500)])
def test_binned_density_matches_a_direct_sum(bandwidth, width):
    rng = np.random.default_rng(0)
    samples, weights = 7 + rng.standard_t(5, 2000), rng.dirichlet(np.full(2000, 0.3))
    g = GaussianMixture.from_samples(samples, bandwidth, weights=weights)
    density = cell_density.create_cell_density(Components.from_mixture(g))
    assert type(density) is not cell_density.CellDensity
    corners = width * np.arange(-30, 60)[:, None]
    nodes = corners + width * lattice.OFFSETS[0, 0]
    expected = norm.pdf(nodes[..., None], samples, bandwidth) @ weights
    actual = np.exp(
        density.evaluate_to_absolute_error(corners, width, cell_density.Omission(-45, -40))
    )
    assert_allclose(actual, expected, rtol=1e-12, atol=1e-15)


def test_shared_nodes_match_direct_evaluation_when_factors_overflow():
    samples = np.random.default_rng(0).normal(size=(64, 4)) * np.tile([[1], [200]], (32, 1))
    for means in (samples, samples[::2].repeat(2, axis=0)):
        g = GaussianMixture.from_samples(means, 1)
        components = Components.from_mixture(g)
        density = tile_sampling.LogDensity(components, [0, 1, 2, 3])
        nodes = np.random.default_rng(1).normal(size=(2, 16, 4)) * 1.5
        logs, _ = tile_sampling._prepare_density(components, density, 1e-9)(nodes)
        points = means.reshape(2, 1, 32, 4) - nodes[:, :, None]
        assert_allclose(logs[:, 0, 1], g.log_density(points), rtol=0, atol=1e-9)


@pytest.mark.usefixtures("without_fallback")
@pytest.mark.parametrize("extra_dimension", [1, 4])
def test_information_matches_that_of_the_dependent_block(extra_dimension):
    rng = np.random.default_rng(0)
    pair = kde_corpus.transform_kde(draw_normal_kde(0, 30, 2, 0.5), np.array([[1, 0], [1, 1]]))
    marginals = [
        Kde(pair.weights, pair.samples[:, [i]], pair.covariance[[i]][:, [i]]) for i in (0, 1)
    ]
    first, second, joint = (kde_corpus.integrate_on_grid(k, k, 0.3)[0] for k in (*marginals, pair))
    extras = [kde_corpus.draw_kde(rng, 3, extra_dimension, 1) for _ in range(2)]
    g = kde_corpus.multiply_kdes([extras[0], pair, extras[1]]).to_mixture()
    estimate = hermix.mutual_information(g, range(extra_dimension + 1), 3e-3)
    assert float(estimate) == pytest.approx(first + second - joint, abs=3e-3)


@pytest.mark.parametrize("dimension", [1, 4])
def test_batch_and_thread_count_do_not_change_results(dimension):
    g = GaussianMixture.from_samples(np.random.default_rng(0).normal(size=(2, 256, dimension)), 1)
    with hermix.threads(3):
        matrix = hermix.kl_divergence(g[:, None], g, 0.01).value
    with hermix.threads(1):
        assert_array_equal(matrix, [[hermix.kl_divergence(p, q, 0.01).value for q in g] for p in g])


@pytest.mark.parametrize("dimension", [1, 3, 4])
def test_insufficient_budget_evaluates_no_density(monkeypatch, dimension):
    for module in (cell_density, tile_sampling):
        monkeypatch.setattr(module, "run_parallel", lambda *_: pytest.fail("a kernel ran"))
    p, q = (draw_normal_kde(seed, 25_000, dimension, 0.2).to_mixture() for seed in (0, 1))
    with pytest.raises(hermix.ToleranceError, match="raise tol or max_evaluations"):
        hermix.kl_divergence(p, q, max_evaluations=1e6)


def test_loose_tolerance_accepts_a_kde_too_large_to_sample_whole():
    line = draw_normal_kde(0, 20, 1, 0.5)
    expected = kde_corpus.integrate_on_grid(line, line, 0.1)[0] + 2 * np.log(np.pi * np.e / 2)
    samples = np.tile(line.samples * np.eye(1, 5), (1000, 1))
    g = GaussianMixture.from_samples(samples, 0.5, weights=np.tile(line.weights, 1000))
    with pytest.raises(hermix.ToleranceError, match="raise tol"):
        hermix.entropy(g, max_evaluations=1e7)
    estimate = hermix.entropy(g, 2, max_evaluations=1e7)
    assert abs(estimate.value - expected) <= estimate.error < 1


@pytest.mark.long
def test_four_dimensional_kdes_use_the_lattice():
    rng = np.random.default_rng(0)
    blocks = [Kde(np.full(500, 0.002), rng.normal(size=(500, 2)), np.eye(2) / 16) for _ in "ab"]
    expected = sum(kde_corpus.integrate_on_grid(block, block, 0.3)[0] for block in blocks)
    estimate = hermix.entropy(kde_corpus.multiply_kdes(blocks).to_mixture())
    assert (estimate.method, estimate.value) == (
        "sparse_lattice",
        pytest.approx(expected, abs=1e-3),
    )


def test_oversized_mixture_without_an_algorithm_names_the_limit():
    variances = np.linspace(1, 2, 25_000)
    g = GaussianMixture(variances, np.zeros((25_000, 4)), variances, "spherical")
    with pytest.raises(ValueError, match=r"g.n_components \(25000\) is over the limit"):
        hermix.entropy(g)


def test_divergence_from_a_gaussian_to_a_large_kde_matches_monte_carlo():
    p = GaussianMixture([1], np.zeros((1, 8)), [1], "spherical")
    q, points = draw_normal_kde(0, 25_000, 8, 0.6).to_mixture(), p.sample(4000, rng=0)
    ratios = p.log_density(points) - q.log_density(points)
    tracemalloc.start()
    try:
        actual = float(hermix.kl_divergence(p, q, 0.02))
        assert tracemalloc.get_traced_memory()[1] < 3e8
    finally:
        tracemalloc.stop()
    assert actual == pytest.approx(ratios.mean(), abs=0.02 + 3 * ratios.std() / len(ratios) ** 0.5)


@pytest.mark.usefixtures("without_fallback")
def test_unreachable_tolerance_gives_a_best_estimate():
    p, _, expected, *_ = kde_corpus.draw_case(np.random.default_rng(0), 5)
    with pytest.raises(hermix.ToleranceError) as caught:
        hermix.entropy(p.to_mixture(), 1e-7)
    assert abs(caught.value.estimate.value - expected) <= caught.value.estimate.error < 0.02


@pytest.mark.usefixtures("without_fallback")
def test_a_dominant_kernel_needs_no_larger_budget():
    samples = np.random.default_rng(0).normal(size=(1024, 4))
    g = GaussianMixture.from_samples(samples, 0.5, weights=np.r_[1, np.full(1023, 1e-12)])
    estimate = hermix.entropy(g, max_evaluations=1e7)
    assert estimate.value == pytest.approx(2 * np.log(np.pi * np.e / 2), abs=1e-3)


@pytest.mark.usefixtures("without_fallback")
def test_samples_in_a_subspace_need_no_larger_budget():
    line = draw_normal_kde(0, 2048, 1, 0.5)
    g = GaussianMixture.from_samples(line.samples * np.eye(1, 13), 0.5, weights=line.weights)
    expected = kde_corpus.integrate_on_grid(line, line, 0.1)[0] + 6 * np.log(np.pi * np.e / 2)
    assert hermix.entropy(g, 4e-3, max_evaluations=3e7).value == pytest.approx(expected, abs=4e-3)
