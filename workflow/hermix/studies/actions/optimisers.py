"""`minimise_objective` against SciPy's COBYQA, with equal budgets and starting information."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.optimize import OptimizeResult, minimize

from hermix._typing import Array
from hermix.optimisation.optimiser import generate_samples, minimise_objective
from hermix.seeding import create_rng
from hermix.studies.actions.problems import (
    BOUND,
    KINDS,
    MULTIMODAL_KINDS,
    ActionProblem,
    draw_problem,
)
from hermix.studies.datasets import create_variable
from hermix.studies.parallel import map_parallel

BUDGETS = 30, 50, 100
MIN_REGRET = 1e-9  # Smaller relative regrets count as equal.


class CobyqaSetting(NamedTuple):
    """COBYQA's radii, and the number of starts: candidates, then space-filling points."""

    initial_radius: float
    final_radius: float = 1e-8
    min_start_count: int = 1


_LOCAL_SETTINGS = CobyqaSetting(0.5), CobyqaSetting(1.2)
_MULTISTART_SETTINGS = (
    CobyqaSetting(0.1, min_start_count=10),
    CobyqaSetting(0.3, final_radius=0.02, min_start_count=16),
)


def compare_optimisers(seed: int, dimensions: Sequence[int], problem_count: int) -> xr.Dataset:
    """Measure median relative regrets. COBYQA's is that of its best setting in each cell."""
    cases = itertools.product(KINDS, dimensions, range(problem_count))
    regrets = map_parallel(lambda case: _measure_regrets(seed, *case), cases)
    medians = [
        np.median(cell, axis=0) for cell in itertools.batched(regrets, problem_count, strict=True)
    ]
    table = np.reshape(
        [(cell[0], cell[1:].min(axis=0)) for cell in medians],
        (len(KINDS), len(dimensions), 2, len(BUDGETS)),
    )
    coordinates = {
        "problem_kind": create_variable("problem_kind", KINDS, "kind of objective"),
        "problem_dimension": create_variable("problem_dimension", dimensions, "action dimension"),
        "optimiser": create_variable("optimiser", ["minimise_objective", "cobyqa"], "optimiser"),
        "budget": create_variable("budget", BUDGETS, "objective evaluations"),
    }
    variable = create_variable(list(coordinates), table, "median relative regret")
    return xr.Dataset({"optimiser_regret": variable}, coordinates)


def _measure_regrets(seed: int, kind: str, dimension: int, index: int) -> Array:
    """Return the regret at each budget: a row for hermix, then one for each COBYQA setting."""
    problem = draw_problem(create_rng(seed, "optimisers", dimension, index), kind, dimension)
    rows = [
        [
            minimise_objective(problem.objective, -BOUND, BOUND, budget, problem.candidates).value
            for budget in BUDGETS
        ]
    ]
    for setting in _LOCAL_SETTINGS + _MULTISTART_SETTINGS * (kind in MULTIMODAL_KINDS):
        best_values = run_cobyqa(problem, max(BUDGETS), setting)
        rows.append([best_values[:budget][-1] for budget in BUDGETS])
    return np.maximum(np.array(rows) / problem.regret_unit, MIN_REGRET)


def run_cobyqa(problem: ActionProblem, budget: int, setting: CobyqaSetting) -> Array:
    """Return the least value after each evaluation, so that a smaller budget gives a prefix.

    COBYQA runs from each start in order of value, and then from further space-filling points,
    until the regret is negligible. A repeated point is not counted.
    """
    dimension = problem.candidates.shape[1]
    values: dict[bytes, float] = {}

    def evaluate_point(u: Array) -> float:
        return values.setdefault(u.tobytes(), float(problem.objective(u)))

    def is_finished() -> bool:
        return len(values) >= budget or min(values.values()) < MIN_REGRET * problem.regret_unit

    def stop_if_finished(intermediate_result: OptimizeResult) -> None:
        if is_finished():
            raise StopIteration

    samples = BOUND * (2 * generate_samples(budget, dimension) - 1)
    starts = np.concatenate([problem.candidates, samples])
    start_count = max(setting.min_start_count, len(problem.candidates))
    options = {"initial_tr_radius": setting.initial_radius, "final_tr_radius": setting.final_radius}
    for start in [*sorted(starts[:start_count], key=evaluate_point), *starts[start_count:]]:
        if is_finished():
            break
        minimize(
            evaluate_point,
            start,
            method="COBYQA",
            bounds=[(-BOUND, BOUND)] * dimension,
            callback=stop_if_finished,
            options=options,
        )
    return np.minimum.accumulate(list(values.values())[:budget])
