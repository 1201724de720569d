"""The closed-form distances, the univariate CDF and quantile, and stacking."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats

import hermix
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import GaussianMixture
from hermix._typing import Array

type Parameters = tuple[Array, Array, Array]


def _integrate_product(p: Parameters, q: Parameters) -> Array:
    """Return ∫ p q, with one batched Cholesky factorisation and forward substitution."""
    offsets = p[1][..., None, :] - q[1][..., None, :, :]
    factors = np.linalg.cholesky(p[2][..., None, :, :] + q[2][..., None, :, :, :])
    for i in range(dimension := offsets.shape[-1]):
        offsets[..., i] /= factors[..., i, i]
        offsets[..., i + 1 :] -= factors[..., i + 1 :, i] * offsets[..., i, None]
    densities = np.exp(-np.vecdot(offsets, offsets) / 2) / factors.diagonal(0, -2, -1).prod(-1)
    return np.vecdot(p[0], np.matvec(densities, q[0])) / (2 * math.pi) ** (dimension / 2)


def _compute_divergence_with_numpy(p: Parameters, q: Parameters) -> Array:
    squares = _integrate_product(p, p) * _integrate_product(q, q)
    return np.log(squares) / 2 - np.log(_integrate_product(p, q))


def _compute_distance_with_scipy(p: stats.gaussian_kde, q: stats.gaussian_kde) -> float:
    return math.sqrt(p.integrate_kde(p) + q.integrate_kde(q) - 2 * p.integrate_kde(q))


@register_benchmark("distances", Target("Cauchy–Schwarz divergence"), Target("L2 distance of KDEs"))
def benchmark_distances(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the two distances, which share their kernel, against NumPy and SciPy."""
    for size, count, dimension in [(1, 5, 2), (2000, 3, 1), (300, 8, 3), (1, 150, 6), (10, 10, 16)]:
        batch_size, component_count = runner.scale_size(size), runner.draw_size(count)
        p, q = (runner.draw_mixtures(component_count, dimension, batch_size) for _ in range(2))
        mixtures = GaussianMixture(*p), GaussianMixture(*q)
        yield runner.compare_timings(
            "Cauchy–Schwarz divergence",
            f"batch {batch_size}, K {component_count}, d {dimension}",
            partial(hermix.compute_cauchy_schwarz_divergence, *mixtures),
            {"NumPy": partial(_compute_divergence_with_numpy, p, q)},
        )
    for size, dimension in [(2000, 1), (500, 2), (2000, 5)]:
        shape = dimension, runner.scale_size(runner.draw_size(size), minimum=20)
        kdes = [stats.gaussian_kde(runner.rng.normal(mean, 1, shape)) for mean in (0, 0.5)]
        yield runner.compare_timings(
            "L2 distance of KDEs",
            f"{shape[1]} samples, d {dimension}",
            partial(hermix.compute_l2_distance, *map(GaussianMixture.from_kde, kdes)),
            {"SciPy": partial(_compute_distance_with_scipy, *kdes)},
        )


def _call_method(name: str, parameters: Parameters, values: Array) -> Array:
    weights, means, covariances = parameters
    return getattr(GaussianMixture(weights, means, covariances), name)(values)


def _call_scipy_method(name: str, parameters: Parameters, values: Array) -> list[Array]:
    results = []
    for weights, means, variances in zip(*parameters, strict=True):
        pairs = zip(means.ravel(), np.sqrt(variances.ravel()), strict=True)
        mixture = stats.Mixture([stats.Normal(mu=m, sigma=s) for m, s in pairs], weights=weights)
        results.append(getattr(mixture, name)(values))
    return results


@register_benchmark(
    "quantiles", Target("univariate CDF", "worst", 20), Target("univariate quantiles", "worst", 20)
)
def benchmark_quantiles(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time batches of univariate mixtures against `scipy.stats.Mixture` in a loop."""
    for size, count, value_count in [(30, 3, 3), (10, 10, 99), (5, 40, 19)]:
        batch_size, component_count = runner.scale_size(size, minimum=2), runner.draw_size(count)
        parameters = runner.draw_mixtures(component_count, 1, batch_size)
        values = runner.rng.random(value_count)
        for workload, name, scipy_name in [
            ("univariate CDF", "compute_cdf", "cdf"),
            ("univariate quantiles", "compute_quantile", "icdf"),
        ]:
            yield runner.compare_timings(
                workload,
                f"batch {batch_size}, K {component_count}, {value_count} values",
                partial(_call_method, name, parameters, values),
                {"SciPy": partial(_call_scipy_method, scipy_name, parameters, values)},
            )


@register_benchmark("stacking", declare_check("stacking mixtures", 1))
def benchmark_stacking(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Check that stacking mixtures takes no longer than constructing them did."""
    counts = runner.rng.integers(1, 9, runner.scale_size(500, minimum=20))
    parameters = [runner.draw_mixtures(count, 3) for count in counts]
    mixtures = [GaussianMixture(*arrays) for arrays in parameters]
    seconds = runner.time_calls(
        partial(hermix.stack_mixtures, mixtures),
        lambda: [GaussianMixture(*arrays) for arrays in parameters],
    )
    case = f"{len(counts)} mixtures, d 3"
    yield TimingResult("stacking mixtures", case, seconds[0], seconds[1], "their construction")
