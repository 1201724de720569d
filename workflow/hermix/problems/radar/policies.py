"""The radar's built-in policies."""

import numpy as np

from hermix._typing import Array
from hermix.surrogates.hermite import HermiteSurrogate
from hermix.surrogates.polynomial import Surrogate
from hermix.surrogates.taylor import TaylorSurrogate
from hermix.tracking.policies import search_grid, select_minimum, select_predicted_action
from hermix.tracking.protocols import Policy
from hermix.tracking.step import Step

_STENCIL_OFFSETS = 0.5 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
_HYPOTHESIS_COUNT = 3


def fit_hermite_surrogate(step: Step) -> Surrogate:
    """Project the objective on quadratics, from the 3 × 3 Gauss–Hermite nodes."""
    return HermiteSurrogate.fit(step.objective)


def fit_taylor_surrogate(step: Step) -> Surrogate:
    """Expand the objective about the nominal action, by central differences."""
    return TaylorSurrogate.fit(step.objective, step=step.scenario.taylor_step)


def select_nominal_action(step: Step) -> Array:
    """Return u = 0."""
    return np.zeros_like(step.random)


def refine_best_hypothesis(step: Step) -> Array:
    """Evaluate the predicted mean and the likeliest hypotheses, then a stencil about the best."""
    order = np.argsort(-step.belief.weights, axis=1, kind="stable")[:, :_HYPOTHESIS_COUNT, None]
    candidates = np.hstack([step.predicted[:, None], np.take_along_axis(step.hypotheses, order, 1)])
    values = step.objective(candidates)
    stencil = step.clip(select_minimum(candidates, values)[:, None] + _STENCIL_OFFSETS)
    return select_minimum(
        np.hstack([candidates, stencil]), np.hstack([values, step.objective(stencil)])
    )


POLICIES: dict[str, Policy] = {
    "hermite": fit_hermite_surrogate,
    "taylor": fit_taylor_surrogate,
    "grid": search_grid,
    "nominal": select_nominal_action,
    "predicted": select_predicted_action,
    "refined": refine_best_hypothesis,
}
