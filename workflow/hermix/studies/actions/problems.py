"""Random objectives with known minima, on the box [-BOUND, BOUND]ᵈ."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr

from hermix._typing import Array

BOUND = 2.0
_MODE_COUNT = 10
_MAX_MODE_COORDINATE = 1.7
_BEAM_WIDTH = 0.25  # The beam's standard deviation in two dimensions. It grows as √d.
_PEAK_DETECTION_PROBABILITY = 0.95

# The shapes of the objectives. Each takes v = A(u - target), the action u's offset from the target
# under a random matrix A, and has its minimum of 0 at v = 0.
_PROFILES: dict[str, Callable[[Array], Array]] = {
    "bowl": lambda v: np.log(np.cosh(v)).sum(axis=-1),
    "well": lambda v: -np.expm1(-(v**2).mean(axis=-1) / 2),
    "valley": lambda v: np.sqrt(1 + v**2 @ np.geomspace(0.1, 10, v.shape[-1])) - 1,
    "kink": lambda v: abs(v).sum(axis=-1),
    "gate": lambda v: (v**2).mean(axis=-1) / 4 + ((v**2).mean(axis=-1) > 0.5),
    "ripple": lambda v: (v**2 / 4 + np.sin(2 * v) ** 2).mean(axis=-1),
}
MULTIMODAL_KINDS = "ripple", "search", "blind_search"
KINDS = (*_PROFILES, "search", "blind_search")


class ActionProblem(NamedTuple):
    """An objective whose minimum is 0, and the information that an optimiser starts with."""

    objective: Callable[[Array], Array]
    regret_unit: float  # The regret of u = 0; for a search, that of an action that gains nothing.
    candidates: Array  # The optimiser's starting actions, shape (candidates, dimension).


def draw_problem(rng: np.random.Generator, kind: str, dimension: int) -> ActionProblem:
    """Draw a problem of one of `KINDS`. Only "search" has candidates: the belief's modes."""
    no_candidates = np.empty((0, dimension))
    if kind not in _PROFILES:
        problem = _draw_search_problem(rng, dimension)
        return problem if kind == "search" else problem._replace(candidates=no_candidates)
    target = rng.uniform(-1.5, 1.5, dimension)
    rotation = np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
    matrix = rotation * rng.uniform(0.5, 1.5, dimension)

    def evaluate_objective(u: Array) -> Array:
        return _PROFILES[kind]((u - target) @ matrix)

    nominal_value = float(evaluate_objective(np.zeros(dimension)))
    return ActionProblem(evaluate_objective, nominal_value, no_candidates)


def _draw_search_problem(rng: np.random.Generator, dimension: int) -> ActionProblem:
    """Point a Gaussian beam at a belief of narrow modes, among which a detection discriminates."""
    modes = rng.uniform(-_MAX_MODE_COORDINATE, _MAX_MODE_COORDINATE, (_MODE_COUNT, dimension))
    weights = rng.dirichlet(np.full(_MODE_COUNT, 2.0))
    measurement_gains = rng.uniform(
        0.5, 2, _MODE_COUNT
    )  # The gain of a detection in each mode, nats.
    beam_variance = _BEAM_WIDTH**2 * dimension / 2

    def compute_gain(u: Array) -> Array:
        squared_distances = ((u[..., None, :] - modes) ** 2).sum(axis=-1)
        detection = _PEAK_DETECTION_PROBABILITY * np.exp(-squared_distances / (2 * beam_variance))
        miss_information = entr(1 - detection @ weights) - entr(1 - detection) @ weights
        return miss_information + detection @ (weights * measurement_gains + entr(weights))

    best_gain, bounds = -math.inf, [(-BOUND, BOUND)] * dimension
    for mode in modes:
        result = minimize(lambda u: -compute_gain(u), mode, bounds=bounds, tol=1e-13)
        best_gain = max(best_gain, -result.fun)
    return ActionProblem(lambda u: best_gain - compute_gain(u), best_gain, modes)
