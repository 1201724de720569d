"""Policies that apply to any problem."""

from collections.abc import Callable

import numpy as np

from hermix._typing import Array
from hermix.optimisation.optimiser import minimise_objective
from hermix.tracking.measurement import evaluate_detection_probabilities
from hermix.tracking.problem import build_grid
from hermix.tracking.step import Step

_EVALUATIONS_PER_AXIS = 8
_MAX_CANDIDATE_COUNT = 12
_SETTING_LEVELS = np.array([0.4, 0.9])  # Fractions of the box.
_SHARED_ACTION_COUNT = 2
_COARSE_GRID_SIZE = 5  # Points per axis, where the grid stays within _MAX_CANDIDATE_COUNT.
_MIN_OUTCOME_PROBABILITY = 1e-12  # A smaller probability is rounding error.


def select_minimum(actions: Array, values: Array) -> Array:
    """Return each trial's action of least value, from `actions` of shape (trials, actions, a)."""
    return actions[np.arange(len(actions)), values.argmin(axis=1)]


def search_grid(step: Step) -> Array:
    """Evaluate the objective on `step.grid`, and return the best point."""
    return step.grid[step.objective(step.grid).argmin(axis=1)]


def select_predicted_action(step: Step) -> Array:
    """Point at the predicted mean; with several targets, at each in turn."""
    return select_target(step.predicted, np.array([step.revisit - 1]))


def select_target(actions: Array, indices: Array) -> Array:
    """Select from `actions`, (trials, [targets], a), by `indices` modulo the target count."""
    actions = actions.reshape(len(actions), -1, actions.shape[-1])
    return actions[np.arange(len(actions)), indices % actions.shape[1]]


def choose_random_action(step: Step) -> Array:
    """Draw u uniformly from the box."""
    return step.lower + (step.upper - step.lower) * step.random


def list_candidates(step: Step) -> Array:
    """Return promising actions, shape (trials, candidates, a).

    They point at the heaviest components of each target. For a sensor that cannot point, they are
    a coarse grid, or in over three dimensions the centres of the box's faces.
    """
    trial_count, dimension = step.random.shape
    if step.can_point:
        weights = step.belief.weights.reshape(trial_count, -1, step.belief.n_components)
        actions = step.hypotheses.reshape(*weights.shape, dimension)
        count = max(_MAX_CANDIDATE_COUNT // weights.shape[1], 1)
        order = np.argsort(-weights, axis=-1, kind="stable")[..., :count, None]
        return np.take_along_axis(actions, order, axis=2).reshape(trial_count, -1, dimension)
    point_count = min(int(_MAX_CANDIDATE_COUNT ** (1 / dimension)), _COARSE_GRID_SIZE)
    if point_count > 1:
        actions = build_grid(step.lower, step.upper, point_count)
    else:
        fractions = (1 + np.vstack([np.eye(dimension), -np.eye(dimension)])) / 2
        actions = step.lower + (step.upper - step.lower) * fractions
    return np.tile(actions, (trial_count, 1, 1))


def _vary_settings(step: Step, candidates: Array) -> Array:
    """Return `candidates`, followed by copies with other values of each setting.

    The settings, such as a dwell time, are the axes of u beyond the measurement's dimension. They
    are those that least reduce the detection probability of the states that the sensor points at.
    """
    trial_count, dimension = step.random.shape
    if not step.can_point or (setting_count := dimension - step.measurement_dimension) <= 0:
        return candidates
    levels = step.lower + (step.upper - step.lower) * _SETTING_LEVELS[:, None]
    is_varied = np.eye(dimension, dtype=bool)[:, None, None]
    hypotheses = step.hypotheses.reshape(trial_count, 1, -1, 1, dimension)
    variants = np.where(is_varied, levels, hypotheses)  # (trials, axes, hypotheses, levels, a)
    sensor_states = step.apply_action(variants.reshape(trial_count, -1, dimension))
    probabilities = evaluate_detection_probabilities(
        step.problem.sensor,
        step.belief.means.reshape(*hypotheses.shape[:-1], -1),
        sensor_states.reshape(*variants.shape[:-1], -1),
    )
    scores = np.broadcast_to(probabilities, variants.shape[:-1]).sum(axis=(2, 3))
    axes = scores.argsort(axis=1, kind="stable")[:, -setting_count:]
    variants = np.where(is_varied[axes], levels[:, None], candidates[:, None, None])
    return np.hstack([candidates, variants.reshape(trial_count, -1, dimension)])


def _list_shared_actions(step: Step) -> Array:
    """Return the actions between two targets that are most likely to detect both."""
    means, (trial_count, dimension) = step.belief.mean, step.random.shape
    if not step.can_point or means.ndim < 3 or means.shape[1] < 2:
        return np.empty((trial_count, 0, dimension))
    pairs = means[:, np.transpose(np.triu_indices(means.shape[1], 1))]  # (trials, pairs, 2, n)
    actions = _vary_settings(step, step.clip(step.compute_pointing_action(pairs.mean(axis=2))))
    pairs = np.tile(pairs, (1, actions.shape[1] // pairs.shape[1], 1, 1))
    arguments = step.problem.sensor, pairs, step.apply_action(actions)[:, :, None]
    scores = np.broadcast_to(evaluate_detection_probabilities(*arguments), pairs.shape[:-1])
    order = np.argsort(-scores.prod(axis=2), axis=1, kind="stable")[:, :_SHARED_ACTION_COUNT, None]
    return np.take_along_axis(actions, order, axis=1)


def minimise_over_actions(step: Step, function: Callable[[Array], Array]) -> Array:
    """Minimise a function of u from `list_candidates`, with 8 more evaluations for each axis.

    Each candidate is also tried with other values of any setting that does not point the sensor.
    With several targets, so are actions that point between two of them.
    """
    candidates = np.hstack(
        [_vary_settings(step, list_candidates(step)), _list_shared_actions(step)]
    )
    budget = candidates.shape[1] + _EVALUATIONS_PER_AXIS * len(step.lower)
    arguments = function, step.lower, step.upper, budget, candidates
    return minimise_objective(*arguments, periodic=step.periodic).point


def minimise_entropy(step: Step) -> Array:
    """Minimise `step.objective` with `hermix.minimise_objective`, from `list_candidates`.

    Parameters
    ----------
    step : Step

    Returns
    -------
    ndarray, shape (trials, a)

    Examples
    --------
    >>> from hermix.problems.search import create_experiment
    >>> from hermix.tracking import draw_trials
    >>> from hermix.tracking.simulation import iterate_revisits
    >>> problem = create_experiment().problem
    >>> trials = draw_trials(problem, [np.random.default_rng(0)])
    >>> next(iterate_revisits(problem, trials, minimise_entropy)).evaluations
    28
    """
    return minimise_over_actions(step, step.create_search_objective())


def plan_two_steps(step: Step, *, branch_count: int = 4) -> Array:
    """Minimise this step's objective plus the expected minimum of the next step's.

    Parameters
    ----------
    step : Step
    branch_count : int
        The number of first actions compared: that of `minimise_entropy`, and the best candidates.

    Returns
    -------
    ndarray, shape (trials, a)

    Notes
    -----
    Each first action has two outcomes: a miss, and `step.predict_detection`. The second action is
    the best of `list_candidates`.
    """
    actions = np.hstack([minimise_entropy(step)[:, None], list_candidates(step)])
    values = step.objective(actions)
    order = values.argsort(axis=1, kind="stable")[:, :branch_count]
    actions = np.take_along_axis(actions, order[..., None], axis=1)
    values = np.take_along_axis(values, order, axis=1)

    probabilities = step.compute_detection_probability(actions).reshape(*values.shape, -1)
    max_probabilities = probabilities.max(axis=-1)
    measurements = step.predict_detection(actions)
    # With several targets, the detection is of those that the action favours.
    is_missed = probabilities < max_probabilities[..., None] / 2
    measurements[is_missed.reshape(measurements.shape[:-1])] = np.nan
    for outcome, weights in ((measurements, max_probabilities), (None, 1 - max_probabilities)):
        if weights.max() > _MIN_OUTCOME_PROBABILITY:
            next_step = step.predict_next_step(actions, outcome)
            next_values = next_step.objective(list_candidates(next_step)).min(axis=1)
            values += weights * next_values.reshape(values.shape)
    return select_minimum(actions, values)
