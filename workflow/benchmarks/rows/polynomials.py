"""Fitting and minimising Hermite surrogates."""

from collections.abc import Iterator
from functools import partial

import chaospy
import numpy as np

from benchmarks.library_peers import compute_chaospy_minima
from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import HermiteSurrogate
from hermix._typing import Array


@register_benchmark("surrogates", Target("fitting and minimising surrogates"))
def benchmark_surrogates(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time fitting and minimising against chaospy with scipy.optimize."""

    def time_batch(batch_size: int) -> TimingResult:
        centres = runner.rng.uniform(-1.5, 1.5, (2, batch_size, 1))
        cache: dict[bytes, Array] = {}

        def objective(u: Array) -> Array:  # Cached, so that neither side is timed on it.
            if u.tobytes() not in cache:
                cache[u.tobytes()] = np.sqrt(4 + ((u.T[:, None] - centres) ** 2).sum(axis=0))
            return cache[u.tobytes()]

        return runner.compare_timings(
            "fitting and minimising surrogates",
            f"{batch_size} quadratics",
            lambda: HermiteSurrogate.fit(objective).minimise(-2, 2).value,
            {"chaospy": partial(compute_chaospy_minima, objective)},
            atol=1e-6,
        )

    yield time_batch(1)
    yield time_batch(runner.scale_size(1000))


@register_benchmark("sensitivity", Target("sensitivity analysis"))
def benchmark_sensitivity(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time a fit to existing evaluations, its gradients and its Sobol indices, against chaospy."""
    for dimension, degree, point_count in (2, 2, 50), (3, 3, 500):
        yield from _time_sensitivity(runner, dimension, degree, point_count)


def _time_sensitivity(
    runner: BenchmarkRunner, dimension: int, degree: int, point_count: int
) -> Iterator[TimingResult]:
    points = runner.rng.standard_normal((point_count, dimension))
    values = np.logaddexp(0, points @ runner.rng.standard_normal(dimension))
    basis = chaospy.generate_expansion(
        degree, chaospy.Iid(chaospy.Normal(), dimension), normed=True
    )
    fit = partial(HermiteSurrogate.from_evaluations, points, values, degree=degree)
    fit_chaospy = partial(chaospy.fit_regression, basis, points.T, values)
    case = f"d = {dimension}, degree {degree}, {point_count} points"
    yield runner.compare_timings(
        "sensitivity analysis",
        f"gradients, {case}",
        lambda: fit().evaluate_gradient(points),
        {"chaospy": lambda: chaospy.gradient(fit_chaospy())(*points.T).T},
    )
    yield runner.compare_timings(
        "sensitivity analysis",
        f"Sobol indices, {case}",
        lambda: fit().total_sobol_indices,
        {"chaospy": lambda: chaospy.TotalOrderSobol(basis, fit_chaospy(retall=1)[1])},
    )
