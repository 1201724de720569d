"""Kernel density estimates: against SciPy on a grid, and against release 0.1.0."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
from scipy.special import rel_entr
from scipy.stats import gaussian_kde

import hermix
from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import TOLERANCE, BenchmarkRunner, TimingResult
from hermix import GaussianMixture
from hermix._typing import Array

_LOW_DIMENSION = "KL and Jensen–Shannon of KDEs, d ≤ 3"
_GROWTH = "KL and Jensen–Shannon of KDEs as they grow"
_HIGH_DIMENSION = "entropy, KL and information of a KDE, d = 4"
_HIGHEST_DIMENSION = "entropy, KL and information of a KDE, d 5 to 13"
_TARGET_RATIO = 20

# In bandwidths. This is the coarsest grid that integrates one kernel's entropy to TOLERANCE.
_GRID_SPACING, _GRID_MARGIN = 1.4, 4
_MAX_GRID_EVALUATIONS = 1e7  # SciPy's time on a larger grid is extrapolated from a part of it.

_P, _Q = (f"hermix.GaussianMixture.from_samples({name}, h)" for name in "xy")
_BUDGET = "max_evaluations=1e13"  # The release refuses some cases with its default.
_CALLS = {
    "entropy": f"hermix.entropy({_P}, {_BUDGET})",
    "KL": f"hermix.kl_divergence({_P}, {_Q}, {_BUDGET})",
    "information": f"hermix.mutual_information({_P}, range(x.shape[1] // 2), {_BUDGET})",
}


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
    """Time one measure from 1,000 to 10⁶ samples, and its growth over the last step."""
    sizes = 1000, runner.draw_size(1e4), runner.draw_size(1e5), 10**6
    counts = [runner.scale_size(size, minimum=1000) for size in sizes]
    results = [_time_divergence(runner, name, *_draw_samples(runner, n, dimension)) for n in counts]
    yield from results
    linear_seconds = results[-2].hermix_seconds * counts[-1] / counts[-2]
    yield results[-1]._replace(
        workload=_GROWTH, baseline_seconds=linear_seconds, baseline="linear time"
    )


def _time_against_release(
    runner: BenchmarkRunner, workload: str, cases: Iterable[tuple[str, int]]
) -> Iterator[TimingResult]:
    """Time each measure and dimension. The release is stopped once the target is exceeded."""
    for name, dimension in cases:
        x, y = _draw_samples(runner, runner.scale_size(5000, minimum=300), dimension)
        bandwidth = len(x) ** (-1 / (4 + dimension))
        yield runner.compare_with_release(
            workload,
            f"{name}, {len(x)} samples, d {dimension}",
            f"{_CALLS[name]}.value",
            {"x": x, "y": y, "h": bandwidth},
            atol=4 * TOLERANCE,
            warm_up_variables={"x": x[:256], "y": y[:256], "h": 1.0},
            max_ratio=1.25 * _TARGET_RATIO,
        )


@register_benchmark(
    "kde_divergences", Target(_LOW_DIMENSION, "worst", 2), Target(_GROWTH, "worst", 2 / 3)
)
def benchmark_kde_divergences(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time KL and Jensen–Shannon against SciPy's `gaussian_kde` on a grid."""
    for name, dimension in itertools.product(_MEASURES, (1, 2, 3)):
        yield from _time_sizes(runner, name, dimension)


@register_benchmark("kde_measures", Target(_HIGH_DIMENSION, "worst", _TARGET_RATIO))
def benchmark_kde_measures(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the cases in which release 0.1.0 can be stopped after about twenty seconds."""
    cases = itertools.product(_CALLS, [4])
    return _time_against_release(runner, _HIGH_DIMENSION, cases)


@register_benchmark(
    "kde_dimensions", Target(_HIGHEST_DIMENSION, "worst", _TARGET_RATIO), run_by_default=False
)
def benchmark_kde_dimensions(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the remaining cases, in which release 0.1.0 takes minutes each."""
    cases = itertools.product(_CALLS, (int(runner.rng.integers(5, 13)), 13))
    return _time_against_release(runner, _HIGHEST_DIMENSION, cases)
