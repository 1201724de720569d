"""How far an action's objective is above the minimum that a dense search finds."""

import numpy as np

from hermix._typing import Array
from hermix.optimisation.optimiser import generate_samples, move_into_box
from hermix.tracking.step import Step

_SAMPLE_COUNT = 128  # Space-filling actions in the first round.
_AXIS_LEVELS = np.array([0.0, 0.15, 0.4, 0.7, 1.0])  # Fractions of the box.
_MAX_HYPOTHESIS_COUNT = 32
_START_COUNT, _ROUND_COUNT, _NEIGHBOUR_COUNT = 4, 8, 24
_MIN_STEP, _MAX_STEP = 1e-4, 0.3  # Fractions of the box.


def compute_regret(step: Step, u: Array) -> Array:
    """Return the objective at `u` less its minimum over about 1,000 actions, shape (trials,).

    The search shares no logic with `minimise_objective`. It evaluates space-filling actions, and
    those that point at each component with one axis varied over the box. It then perturbs `u` and
    the best of those, by steps of every scale.

    Parameters
    ----------
    step : Step
        The search adds to its `evaluations`.
    u : ndarray, shape (trials, a)

    Returns
    -------
    ndarray
        In nats, and never negative.
    """
    (trial_count, dimension), widths = u.shape, step.upper - step.lower
    samples = step.lower + widths * generate_samples(_SAMPLE_COUNT, dimension)
    starts = np.tile(samples[:, None], (trial_count, 1, 1, 1))
    starts, values = _select_best(step, starts)
    if step.can_point:
        pointed, pointed_values = _select_best(step, _vary_hypotheses(step))
        starts, values = np.hstack([starts, pointed]), np.hstack([values, pointed_values])
    order = values.argsort(axis=1, kind="stable")[:, : _START_COUNT - 1, None]
    starts = np.hstack([u[:, None], np.take_along_axis(starts, order, axis=1)])
    rng = np.random.default_rng(0)
    for _ in range(_ROUND_COUNT):
        shape = _NEIGHBOUR_COUNT, dimension
        steps = np.exp(rng.uniform(np.log(_MIN_STEP), np.log(_MAX_STEP), shape))
        steps *= rng.choice([-1, 1], shape)
        steps[0] = 0
        neighbours = starts[:, :, None] + widths * steps
        starts, values = _select_best(
            step, move_into_box(neighbours, step.lower, step.upper, step.periodic)
        )
    return np.maximum(step.objective(u[:, None])[:, 0] - values.min(axis=1), 0)


def _vary_hypotheses(step: Step) -> Array:
    """Return the heaviest components' actions and their variants, (trials, them, variants, a)."""
    trial_count, dimension = step.random.shape
    order = np.argsort(-step.belief.weights.reshape(trial_count, -1), axis=1, kind="stable")
    actions = step.hypotheses.reshape(trial_count, -1, 1, dimension)
    actions = np.take_along_axis(actions, order[:, :_MAX_HYPOTHESIS_COUNT, None, None], axis=1)
    levels = step.lower + (step.upper - step.lower) * _AXIS_LEVELS[:, None, None]
    variants = np.where(np.eye(dimension, dtype=bool), levels, actions[:, :, None])
    return np.concatenate([actions, variants.reshape(*actions.shape[:2], -1, dimension)], axis=2)


def _select_best(step: Step, actions: Array) -> tuple[Array, Array]:
    """Return the best action and value of each group of `actions`, (trials, groups, n, a)."""
    flat_actions = actions.reshape(len(actions), -1, actions.shape[-1])
    values = step.objective(flat_actions).reshape(actions.shape[:-1])
    best = np.take_along_axis(actions, values.argmin(axis=2)[..., None, None], axis=2)
    return best[:, :, 0], values.min(axis=2)
