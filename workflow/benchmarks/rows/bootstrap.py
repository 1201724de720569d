"""Bootstrap intervals of many metrics over the same trial clusters."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats

from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix._typing import Array
from hermix.settings.studies import Bootstrap
from hermix.studies.statistics.bootstrap import Resampler

_WORKLOAD = "bootstrap intervals"
_SCIPY_BATCH_ELEMENTS = 2**20  # Keeps SciPy's resamples in the cache.


@register_benchmark("bootstrap", Target(_WORKLOAD))
def benchmark_bootstrap(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time studentised intervals against SciPy's percentile intervals, which need no variances."""
    settings = Bootstrap(resamples=runner.scale_size(Bootstrap().resamples, minimum=500))

    def compute_limits(values: Array) -> Array:
        return Resampler(values.shape[1], 0, settings).compute_interval(values.T)[:, 1:].T

    def compute_scipy_limits(values: Array) -> Array:
        result = stats.bootstrap(
            [values],
            np.mean,
            axis=1,
            n_resamples=settings.resamples,
            batch=max(_SCIPY_BATCH_ELEMENTS // values.size, 1),
            method="percentile",
            rng=0,
        )
        return np.array(result.confidence_interval)

    for cluster_count, metric_count in [(50, 500), (1000, 50)]:
        values = runner.rng.normal(size=(metric_count, cluster_count))
        yield runner.compare_timings(
            _WORKLOAD,
            f"{metric_count} metrics, {cluster_count} trial clusters",
            partial(compute_limits, values),
            {"SciPy": partial(compute_scipy_limits, values)},
            atol=cluster_count**-0.5,  # One standard error.
        )
