"""Choosing actions with `minimise_objective`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import minimize

from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import minimise_objective
from hermix._typing import Array

_MINIMISATION = "minimising 1 or 1,000 objectives"
_LOOPED_PROBLEM_COUNT = 5  # COBYQA's time is proportional to the problem count, and extrapolated.
_DIMENSIONS_AND_BUDGETS = (2, 20), (4, 40), (8, 60)  # COBYQA uses the whole of each budget.


@register_benchmark("optimiser", Target(_MINIMISATION))
def benchmark_optimiser(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time `minimise_objective` against a loop over SciPy's COBYQA, at equal budgets."""
    for dimension, budget in _DIMENSIONS_AND_BUDGETS:
        yield from _time_minimisations(runner, dimension, budget)


def _time_minimisations(
    runner: BenchmarkRunner, dimension: int, budget: int
) -> Iterator[TimingResult]:
    batch_size = runner.scale_size(1000, minimum=_LOOPED_PROBLEM_COUNT)
    targets = runner.rng.uniform(-1.5, 1.5, (batch_size, 1, dimension))
    scales = runner.rng.uniform(0.5, 1.5, dimension)

    def evaluate_bowl(u: Array, target: Array) -> Array:
        return np.log(np.cosh(scales * (u - target))).sum(axis=-1)

    def run_hermix(target: Array) -> Array:
        objective = partial(evaluate_bowl, target=target)
        return minimise_objective(objective, [-2] * dimension, 2, budget).value

    def run_cobyqa() -> list[float]:
        arguments = {
            "method": "COBYQA",
            "bounds": [(-2, 2)] * dimension,
            "options": {"maxfev": budget},
        }
        return [
            minimize(evaluate_bowl, np.zeros(dimension), target[0], **arguments).fun
            for target in targets[:_LOOPED_PROBLEM_COUNT]
        ]

    np.testing.assert_array_less(np.median(run_hermix(targets)), 0.01)
    batch_seconds, single_seconds, loop_seconds = runner.time_calls(
        partial(run_hermix, targets), partial(run_hermix, targets[0]), run_cobyqa
    )
    case, cobyqa_seconds = (
        f"d = {dimension}, {budget} evaluations",
        loop_seconds / _LOOPED_PROBLEM_COUNT,
    )
    yield TimingResult(
        _MINIMISATION,
        f"{batch_size} objectives, {case}",
        batch_seconds,
        batch_size * cobyqa_seconds,
        "COBYQA",
    )
    yield TimingResult(
        _MINIMISATION, f"one objective, {case}", single_seconds, cobyqa_seconds, "COBYQA"
    )
