"""Entropy, divergence and mutual information against peers of equal accuracy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.library_peers import build_sklearn_mixture, compute_openturns_entropy
from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import TOLERANCE, BenchmarkRunner, TimingResult
from hermix import Estimate, GaussianMixture, entropy, kl_divergence, mutual_information
from hermix._typing import Array
from hermix.studies.entropy.planar import build_planar_mixture


def _time_entropy(runner: BenchmarkRunner, component_count: int, dimension: int) -> TimingResult:
    arrays = runner.draw_mixtures(component_count, dimension)
    model = build_sklearn_mixture(*arrays)
    return runner.compare_with_monte_carlo(
        "entropy, d ≤ 3" if dimension <= 3 else "entropy, d 8 to 64",
        f"K {component_count}, d {dimension}",
        lambda: entropy(GaussianMixture(*arrays), TOLERANCE),
        lambda sample_count: -model.score_samples(model.sample(sample_count)[0]),
    )


def _time_divergence(runner: BenchmarkRunner, component_count: int, dimension: int) -> TimingResult:
    p_arrays, q_arrays = (runner.draw_mixtures(component_count, dimension) for _ in range(2))
    p, q = build_sklearn_mixture(*p_arrays), build_sklearn_mixture(*q_arrays)

    def draw_terms(sample_count: int) -> Array:
        points = p.sample(sample_count)[0]
        return p.score_samples(points) - q.score_samples(points)

    return runner.compare_with_monte_carlo(
        "kl_divergence",
        f"K {component_count}, d {dimension}",
        lambda: kl_divergence(GaussianMixture(*p_arrays), GaussianMixture(*q_arrays), TOLERANCE),
        draw_terms,
        relative=True,
    )


def _time_information(
    runner: BenchmarkRunner, component_count: int, dimension: int
) -> TimingResult:
    weights, means, covariances = arrays = runner.draw_mixtures(component_count, dimension)
    joint = build_sklearn_mixture(*arrays)
    marginals = [
        (build_sklearn_mixture(weights, means[:, axes], covariances[:, axes, axes]), axes)
        for axes in (slice(dimension // 2), slice(dimension // 2, None))
    ]

    def draw_terms(sample_count: int) -> Array:
        points = joint.sample(sample_count)[0]
        return joint.score_samples(points) - sum(
            marginal.score_samples(points[:, axes]) for marginal, axes in marginals
        )

    return runner.compare_with_monte_carlo(
        "mutual_information",
        f"K {component_count}, d {dimension}",
        lambda: mutual_information(GaussianMixture(*arrays), range(dimension // 2), TOLERANCE),
        draw_terms,
    )


@register_benchmark(
    "sampling",
    Target("entropy, d ≤ 3", "median", 10_000),
    Target("entropy, d 8 to 64", "median", 500),
    Target("kl_divergence", "median", 100),
    Target("mutual_information", "median", 100),
)
def benchmark_sampling(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time overlapping mixtures of 2 to 10 components against scikit-learn's sampler."""
    for time_case, dimensions, repeats in [
        (_time_entropy, (1, 2, 3), 7),
        (_time_entropy, (8, 16, 32, 64), 3),
        (_time_divergence, (1, 2, 3, 8, 16), 3),
        (_time_information, (2, 3, 4, 8, 16), 3),
    ]:
        for dimension in dimensions * runner.scale_size(repeats):
            yield time_case(runner, int(runner.rng.integers(2, 11)), dimension)


@register_benchmark(
    "integration",
    Target("entropy to 1e-6", "worst", 100),
    Target("kernel estimate as it grows", "worst", 10 / 15),
)
def benchmark_integration(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the paper's planar mixtures against OpenTURNS, and the entropy of a growing KDE."""

    def time_planar_mixture(c: float) -> TimingResult:
        g = build_planar_mixture(c)
        arrays = g.weights, g.means, g.covariances
        return runner.compare_timings(
            "entropy to 1e-6",
            f"c = {c:g}",
            lambda: entropy(GaussianMixture(*arrays), 1e-6).value,
            {"OpenTURNS": partial(compute_openturns_entropy, *arrays, 1e-6)},
            atol=2e-6,
        )

    def estimate_kde_entropy(samples: Array) -> Estimate:
        bandwidth = len(samples) ** (-1 / (4 + samples.shape[1]))
        return entropy(GaussianMixture.from_samples(samples, bandwidth))

    yield from map(time_planar_mixture, np.linspace(-3, 3, runner.scale_size(5)))
    for dimension in (1, 2):
        samples = runner.rng.standard_normal((runner.scale_size(1e5, minimum=3000), dimension))
        large_seconds, small_seconds = runner.time_calls(
            partial(estimate_kde_entropy, samples), partial(estimate_kde_entropy, samples[::10])
        )
        yield TimingResult(
            "kernel estimate as it grows",
            f"{len(samples)} points, d {dimension}",
            large_seconds,
            10 * small_seconds,
            "ten of a tenth the size",
        )
