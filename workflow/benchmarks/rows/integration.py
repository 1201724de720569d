"""The entropy to six decimals against OpenTURNS, and its growth with the size of a KDE."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.library_peers import compute_openturns_entropy
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import Estimate, GaussianMixture, entropy
from hermix._typing import Array
from hermix.studies.entropy.planar import build_planar_mixture


@register_benchmark(
    "integration",
    Target("entropy to 1e-6"),
    declare_check("entropy of a KDE as it grows", 2 / 3),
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
            "entropy of a KDE as it grows",
            f"{len(samples)} points, d {dimension}",
            large_seconds,
            10 * small_seconds,
            "10 times the time for a tenth of the samples",
        )
