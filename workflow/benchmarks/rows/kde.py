"""Kernel density estimates: against SciPy on a grid, and against the Sobol peer."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import rel_entr
from scipy.stats import gaussian_kde

import hermix
from benchmarks import sobol_measures
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.timing import TOLERANCE, BenchmarkRunner, TimingResult
from hermix import GaussianMixture
from hermix._typing import Array

_LOW_DIMENSION = "KL and Jensen–Shannon of KDEs, d ≤ 3"
_GROWTH = "KL and Jensen–Shannon of KDEs as they grow"
_HIGH_DIMENSION = "entropy, KL and mutual information of KDEs, d 4 to 13"

# In bandwidths. This is the coarsest grid that integrates one kernel's entropy to TOLERANCE.
_GRID_SPACING, _GRID_MARGIN = 1.4, 4
_MAX_GRID_EVALUATIONS = 1e7  # SciPy's time on a larger grid is extrapolated from a part of it.


def _sum_js_terms(p: Array, q: Array) -> float:
    return (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)).sum() / 2


_MEASURES: dict[str, tuple[Callable[..., hermix.Estimate], Callable[..., float]]] = {
    "KL": (hermix.kl_divergence, lambda p, q: rel_entr(p, np.maximum(q, 1e-300)).sum()),
    "Jensen–Shannon": (hermix.estimate_js_divergence, _sum_js_terms),
}


def _draw_samples(runner: BenchmarkRunner, count: int, dimension: int) -> tuple[Array, Array]:
    """Draw two samples from overlapping normal distributions with correlated coordinates."""
    x, y = runner.rng.standard_normal((2, count, dimension))
    mixing = np.eye(dimension) + 0.3 * np.eye(dimension)[::-1] * (dimension > 1)
    return x @ mixing, (1.2 * y + 0.5 / math.sqrt(dimension)) @ mixing


def _time_divergence(runner: BenchmarkRunner, name: str, x: Array, y: Array) -> TimingResult:
    """Time both sides from the samples, with Scott's bandwidth."""
    (measure, sum_terms), (count, dimension) = _MEASURES[name], x.shape
    factor = np.linalg.cholesky(gaussian_kde(x.T).covariance)
    support = np.linalg.solve(factor, (x if name == "KL" else np.r_[x, y]).T)
    axes = [
        np.arange(u.min() - _GRID_MARGIN, u.max() + _GRID_MARGIN, _GRID_SPACING) for u in support
    ]
    grid = factor @ np.reshape(np.meshgrid(*axes), (dimension, -1))
    volume = _GRID_SPACING**dimension * np.linalg.det(factor)

    def build_kde(samples: Array) -> GaussianMixture:
        covariance = np.atleast_2d(np.cov(samples.T)) * count ** (-2 / (4 + dimension))
        return GaussianMixture(np.ones(count), samples, covariance, "tied")

    def run_hermix() -> float:
        return float(measure(build_kde(x), build_kde(y), TOLERANCE))

    def run_scipy(points: Array) -> float:
        return volume * sum_terms(*(gaussian_kde(samples.T)(points) for samples in (x, y)))

    case = f"{name}, {count} samples, d {dimension}"
    if grid.shape[1] * count <= _MAX_GRID_EVALUATIONS:
        peers = {"SciPy": partial(run_scipy, grid)}
        return runner.compare_timings(_LOW_DIMENSION, case, run_hermix, peers, atol=2 * TOLERANCE)
    stride = grid.shape[1] // max(int(_MAX_GRID_EVALUATIONS / count), 2)
    fixed_seconds, part_seconds, seconds = (
        runner.time_once(call)
        for call in (
            partial(run_scipy, grid[:, :1]),
            partial(run_scipy, grid[:, ::stride]),
            run_hermix,
        )
    )
    growth = (grid.shape[1] - 1) / (grid[:, ::stride].shape[1] - 1)
    scipy_seconds = fixed_seconds + (part_seconds - fixed_seconds) * growth
    return TimingResult(_LOW_DIMENSION, case, seconds, scipy_seconds, "SciPy")


def _time_sizes(runner: BenchmarkRunner, name: str, dimension: int) -> Iterator[TimingResult]:
    """Time one measure from 1,000 samples, and its growth over the last step."""
    sizes = [1000, runner.draw_size(1e4), runner.draw_size(1e5), *[10**6] * (dimension == 2)]
    counts = [runner.scale_size(size, minimum=1000) for size in sizes]
    results = [_time_divergence(runner, name, *_draw_samples(runner, n, dimension)) for n in counts]
    yield from results
    linear_seconds = results[-2].hermix_seconds * counts[-1] / counts[-2]
    yield results[-1]._replace(
        workload=_GROWTH,
        baseline_seconds=linear_seconds,
        baseline="the previous size, scaled linearly",
    )


@register_benchmark("kde_divergences", Target(_LOW_DIMENSION), declare_check(_GROWTH, 2 / 3))
def benchmark_kde_divergences(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time KL and Jensen–Shannon against SciPy's `gaussian_kde` on a grid."""
    for name, dimension in itertools.product(_MEASURES, (1, 2, 3)):
        yield from _time_sizes(runner, name, dimension)


def _time_high_dimension(runner: BenchmarkRunner, name: str, dimension: int) -> TimingResult:
    x, y = _draw_samples(runner, runner.scale_size(5000, minimum=300), dimension)
    bandwidths, split = np.full(dimension, len(x) ** (-1 / (4 + dimension))), dimension // 2

    def estimate_measure(count: int | None = None) -> Array:
        p = GaussianMixture.from_samples(x[:count], bandwidths[0])
        if name == "KL":
            return hermix.kl_divergence(
                p, GaussianMixture.from_samples(y[:count], bandwidths[0])
            ).value
        return (
            hermix.entropy(p) if name == "entropy" else hermix.mutual_information(p, range(split))
        ).value

    def build_integrand() -> Callable[[Array], Array]:
        build = sobol_measures.build_kde_log_density
        log_p = build(x, bandwidths)
        if name == "entropy":
            return lambda points: -log_p(points)
        if name == "KL":
            log_q = build(y, bandwidths)
            return lambda points: log_p(points) - log_q(points)
        log_a, log_b = (build(x[:, axes], bandwidths[axes]) for axes in np.s_[:split, split:])
        return lambda points: log_p(points) - log_a(points[:split]) - log_b(points[split:])

    return runner.compare_with_sobol(
        _HIGH_DIMENSION,
        f"{name}, {len(x)} samples, d {dimension}",
        estimate_measure,
        sobol_measures.create_kde_peer(x, bandwidths, build_integrand),
        relative=name == "KL",
        warm_up=partial(estimate_measure, 300),
    )


@register_benchmark("kde_measures", Target(_HIGH_DIMENSION))
def benchmark_kde_measures(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time KDEs of 5,000 samples with Scott's bandwidth, where a grid is too large."""
    cases = [("entropy", 4), ("KL", 4), ("mutual information", 4), ("KL", 7), ("entropy", 13)]
    for name, dimension in cases[: runner.scale_size(len(cases), minimum=3)]:
        yield _time_high_dimension(runner, name, dimension)
