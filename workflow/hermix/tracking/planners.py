"""Policies that minimise an expected loss on sampled outcomes, now or several revisits ahead."""

import math

import numpy as np

from hermix._typing import Array
from hermix._validation import validate_integer
from hermix.optimisation.optimiser import generate_samples
from hermix.tracking.forecast import Forecast
from hermix.tracking.losses import ExpectedLoss
from hermix.tracking.pointing import compute_state_pointing
from hermix.tracking.policies import select_minimum
from hermix.tracking.step import Step

_STATE_ERROR = ExpectedLoss()
_MAX_HORIZON = 64
_MAX_CHECKPOINT_COUNT = 4
_AIM_COUNT = 8  # Samples of one target at which the sensor tries to point.
_SWEEP_FRACTIONS = np.array([0, 1 / 3, 2 / 3, 1])  # Of the box, along one axis.
_BRANCH_COUNT = 4  # First actions that the rollout compares, for a sensor that points.
_FIRST_ACTIONS_PER_AXIS, _SECOND_ACTIONS_PER_AXIS = 8, 5  # For a sensor that cannot point.
_STENCIL_OFFSETS = np.array([-0.7, -0.3, 0.3, 0.7])  # In spacings of the first actions.
_FIRST_LEG_FRACTION = 1 / 8  # Of the horizon, rounded up.


def minimise_loss(
    step: Step,
    *,
    loss: ExpectedLoss = _STATE_ERROR,
    lead_time: int = 0,
    cost_weight: float | None = None,
) -> Array:
    """Choose the action of least expected loss after this revisit.

    The parameters are those of `plan_rollout`, with a horizon of 1.
    """
    return plan_rollout(step, horizon=1, loss=loss, lead_time=lead_time, cost_weight=cost_weight)


def plan_rollout(
    step: Step,
    *,
    horizon: int = 4,
    loss: ExpectedLoss = _STATE_ERROR,
    lead_time: int = 0,
    cost_weight: float | None = None,
) -> Array:
    """Choose the first action of the plan with the least expected loss over `horizon` revisits.

    Each plan is simulated on the same trajectories, which are sampled from the belief. A sensor
    that points completes each of the best first actions by visiting the other candidates in turn.
    Any other sensor holds a first action for an eighth of the horizon, and then a second one.

    Parameters
    ----------
    step : Step
    horizon : int
        The number of revisits in a plan, at most 64. For a sensor that points, it is reduced to the
        number of candidates.
    loss : ExpectedLoss
        By default, the root-mean-square error of the whole state.
    lead_time : int
        Take the loss of the state this many revisits later, which rewards measuring its velocity.
    cost_weight : float, optional
        One nat of the sensor's cost is worth this times the median loss of a trial's targets. By
        default, it is worth one unit of loss.

    Returns
    -------
    ndarray, shape (trials, a)

    Raises
    ------
    ValueError
        If `horizon`, `lead_time` or `cost_weight` is out of range.

    Examples
    --------
    Each revisit of each plan counts as one evaluation.

    >>> from hermix.problems.source_localisation import create_experiment
    >>> from hermix.tracking import draw_trials
    >>> from hermix.tracking.simulation import iterate_revisits
    >>> problem = create_experiment().problem
    >>> trials = draw_trials(problem, [np.random.default_rng(0)])
    >>> next(iterate_revisits(problem, trials, plan_rollout)).evaluations
    176
    """
    horizon = validate_integer("horizon", horizon, minimum=1, maximum=_MAX_HORIZON)
    lead_time = validate_integer("lead_time", lead_time, minimum=0, maximum=_MAX_HORIZON)
    if cost_weight is not None and not 0 <= cost_weight < math.inf:
        raise ValueError(f"cost_weight must be finite and not negative; got {cost_weight}")
    can_point = step.can_point
    if can_point:
        target_count = step.last_detection[0].size
        horizon = min(horizon, target_count * (1 + _count_extra_aims(target_count)))
    revisits = np.ceil(np.linspace(0, horizon, _MAX_CHECKPOINT_COUNT + 1)[1:]).astype(int)
    checkpoints = sorted({1, *revisits} if can_point else {*revisits})
    forecast = Forecast(step, loss, checkpoints, lead_time=lead_time, cost_weight=cost_weight)
    return (_plan_visits if can_point else _plan_legs)(forecast, horizon)


def _count_extra_aims(target_count: int) -> int:
    """Return the samples of each target that are candidates, since its mean may lie in no mode."""
    return _AIM_COUNT // target_count if target_count <= _BRANCH_COUNT else 0


def _plan_visits(forecast: Forecast, horizon: int) -> Array:
    """Plan for a sensor that points, at the means of the targets or at their samples."""
    step, aims = forecast.step, forecast.means[:, :, None]
    if extra_count := _count_extra_aims(aims.shape[1]):
        aims = np.concatenate([aims, forecast.select_trajectories(extra_count)], axis=2)
    aims = aims.reshape(len(aims), -1, *aims.shape[3:])  # (trials, candidates, revisits, n)
    rows = np.arange(len(aims))[:, None]
    candidates = step.clip(step.compute_pointing_action(aims[:, :, 0]))
    order = forecast.evaluate_actions(candidates).argsort(axis=1, kind="stable")
    offsets = _sweep_axes(forecast, candidates[rows, order[:, :1]])
    u = step.clip(candidates[rows, order[:, :1]] + offsets)
    if horizon > 1:
        # Each schedule moves one of the best candidates to the front of that order.
        ranks = np.arange(order.shape[1])
        schedules = order[:, np.argsort(ranks != ranks[:_BRANCH_COUNT, None], kind="stable")]
        first_actions = step.clip(candidates[rows, schedules[..., 0]] + offsets)
        plans = forecast.extend_plans(None, first_actions)
        for index in range(1, horizon):
            states = aims[rows, schedules[..., index], index]
            actions = step.clip(compute_state_pointing(step.problem, states, plans[:, :, -1]))
            plans = forecast.extend_plans(plans, step.clip(actions + offsets))
        best = forecast.evaluate_plans(plans).argmin(axis=1, keepdims=True)
        order, u = order[rows, best], first_actions[rows, best]
    targets = order[:, 0] // (1 + extra_count)
    states = forecast.select_trajectories(_AIM_COUNT)[rows[:, 0], targets, :, 0]
    actions = step.clip(step.clip(step.compute_pointing_action(states)) + offsets)
    actions = np.hstack([u, actions])
    return select_minimum(actions, forecast.evaluate_actions(actions))


def _sweep_axes(forecast: Forecast, u: Array) -> Array:
    """Return the best change of `u`, (trials, 1, a), in axes such as a dwell time or a zoom.

    The change is 0 unless the action has more coordinates than the measurement.
    """
    step, best = forecast.step, u
    if len(step.lower) > step.measurement_dimension:
        for axis, (lower, upper) in enumerate(zip(step.lower, step.upper, strict=True)):
            actions = best.repeat(1 + len(_SWEEP_FRACTIONS), axis=1)
            actions[:, 1:, axis] = lower + (upper - lower) * _SWEEP_FRACTIONS
            best = select_minimum(actions, forecast.evaluate_actions(actions))[:, None]
    return best - u


def _plan_legs(forecast: Forecast, horizon: int) -> Array:
    """Plan two legs of constant action, and then refine the action of the first."""
    step, first_length = forecast.step, math.ceil(_FIRST_LEG_FRACTION * horizon)
    dimension, trial_count = len(step.lower), len(step.random)

    def select_best_pair(first: Array, second: Array) -> tuple[Array, Array, Array]:
        plans = forecast.extend_plans(None, first, first_length)
        values = forecast.evaluate_plans(
            forecast.extend_plans(plans, second, horizon - first_length)
        )
        return select_minimum(first, values), select_minimum(second, values), values.min(axis=1)

    first = _list_box_actions(step, _FIRST_ACTIONS_PER_AXIS * dimension)
    second = _list_box_actions(step, _SECOND_ACTIONS_PER_AXIS * dimension if horizon > 1 else 1)
    pairs = first.repeat(len(second), axis=0), np.tile(second, (len(first), 1))
    u, second, value = select_best_pair(*(np.tile(p, (trial_count, 1, 1)) for p in pairs))
    spacings = np.diag(step.upper - step.lower) / len(first) ** (1 / dimension)
    stencil = u[:, None] + np.kron(_STENCIL_OFFSETS[:, None], spacings)
    wrapped = (stencil - step.lower) % (step.upper - step.lower) + step.lower
    stencil = step.clip(np.where(step.periodic, wrapped, stencil))
    refined_u, _, refined_value = select_best_pair(
        stencil, second[:, None].repeat(stencil.shape[1], axis=1)
    )
    return np.where((refined_value < value)[:, None], refined_u, u)


def _list_box_actions(step: Step, count: int) -> Array:
    """Return `count` actions that fill the box. Periodic axes rotate from revisit to revisit."""
    fractions = generate_samples(count, len(step.lower))
    fractions[:, 0] = (np.arange(count) + 0.5) / count
    rotations = step.periodic * generate_samples(step.revisit, 1)[-1] / count
    return step.lower + (step.upper - step.lower) * ((fractions + rotations) % 1)
