"""The action study: surrogates and optimisers, as the action dimension grows."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from scipy.optimize import minimize

from hermix._typing import Array
from hermix.seeding import create_rng
from hermix.settings.studies import Actions
from hermix.studies.actions.optimisers import compare_optimisers
from hermix.studies.actions.problems import BOUND, draw_problem
from hermix.studies.datasets import create_variable
from hermix.studies.parallel import map_parallel
from hermix.surrogates.hermite import HermiteSurrogate
from hermix.surrogates.polynomial import Surrogate
from hermix.surrogates.taylor import TaylorSurrogate

_KINDS = "bowl", "well", "kink", "gate"
_TEST_POINT_COUNT = 1000
_FITS: dict[str, Callable[..., Surrogate]] = {
    "taylor": TaylorSurrogate.fit,
    "hermite": HermiteSurrogate.fit,
    "sparse_2": partial(HermiteSurrogate.fit, sparse=True),
    "sparse_4": partial(HermiteSurrogate.fit, sparse=True, degree=4),
}


def run_action_study(seed: int, settings: Actions) -> xr.Dataset:
    """Compare the surrogates, and the optimisers in the lowest, middle and highest dimension."""
    dimensions = sorted(set(settings.dimensions))
    subset = sorted({dimensions[0], dimensions[(len(dimensions) - 1) // 2], dimensions[-1]})
    surrogates = _compare_surrogates(seed, dimensions, settings.problems)
    return surrogates.assign(compare_optimisers(seed, subset, settings.problems))


def _compare_surrogates(seed: int, dimensions: list[int], problem_count: int) -> xr.Dataset:
    """Measure each surrogate's error and regret, and COBYQA's regret on the same budget."""
    cases = itertools.product(_KINDS, dimensions, range(problem_count))
    scores = np.reshape(
        map_parallel(lambda case: _score_surrogates(seed, *case), cases),
        (len(_KINDS), len(dimensions), problem_count, len(_FITS), 5),
    )
    dims, medians = "objective dimension surrogate", np.median(scores, axis=2)
    variables = {
        "evaluations": create_variable(dims, medians[..., 0], "objective evaluations"),
        "error": create_variable(
            dims, medians[..., 1], "median RMS error over the objective's deviation"
        ),
        "residual": create_variable(dims, medians[..., 2], "median relative residual at the nodes"),
        "regret": create_variable(
            dims, medians[..., 3], "median regret over that of the nominal action"
        ),
        "cobyqa_regret": create_variable(
            dims, medians[..., 4], "the same for COBYQA on this budget"
        ),
    }
    coordinates = {
        "objective": create_variable("objective", list(_KINDS), "kind of objective"),
        "dimension": create_variable("dimension", dimensions, "action dimension"),
        "surrogate": create_variable("surrogate", list(_FITS), "surrogate"),
    }
    return xr.Dataset(variables, coordinates)


def _score_surrogates(seed: int, kind: str, dimension: int, problem: int) -> list[list[float]]:
    rng = create_rng(seed, "actions", dimension, problem)
    evaluate_objective, nominal, _ = draw_problem(rng, kind, dimension)
    points = rng.uniform(-BOUND, BOUND, (_TEST_POINT_COUNT, dimension))
    exact = evaluate_objective(points)
    fits = [fit(evaluate_objective, dimension) for fit in _FITS.values()]
    cobyqa_values = _run_cobyqa(evaluate_objective, dimension, max(len(fit.nodes) for fit in fits))
    return [
        [
            len(fit.nodes),
            np.sqrt(np.mean((fit(points) - exact) ** 2)) / exact.std(),
            float(fit.relative_residual),
            float(evaluate_objective(fit.minimise(-BOUND, BOUND).point) / nominal),
            cobyqa_values[: len(fit.nodes)][-1] / nominal,
        ]
        for fit in fits
    ]


def _run_cobyqa(objective: Callable[[Array], Array], dimension: int, budget: int) -> Array:
    """Return the least value after each evaluation. A smaller budget gives a prefix of it."""
    values: list[float] = []

    def record_value(u: Array) -> float:
        values.append(float(objective(u)))
        return values[-1]

    bounds = [(-BOUND, BOUND)] * dimension
    options = {"maxfev": budget, "final_tr_radius": 1e-4}
    minimize(record_value, np.zeros(dimension), method="COBYQA", bounds=bounds, options=options)
    return np.minimum.accumulate(values)
