"""The closed loop: predict, choose an action, observe and update."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix._validation import validate_finite_array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.surrogates.polynomial import Surrogate
from hermix.tracking.measurement import (
    evaluate_detection_probabilities,
    evaluate_false_alarm_bounds,
    evaluate_measurements,
    evaluate_noise_covariances,
)
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import Policy, SensorModel
from hermix.tracking.step import LoopState, Step
from hermix.tracking.trials import RandomDraws, Trials

_BOUND_TOLERANCE = 5e-10  # As a fraction of the box's width.


class Revisit(NamedTuple):
    """The outcome of one iteration of the closed loop."""

    step: Step
    u: Array  # (trials, a)
    surrogate: Surrogate | None  # the policy's, if it returned one
    evaluations: int  # the policy's objective evaluations, for each trial
    states: Array  # (trials, [targets], n): the truth
    sensor_states: Array  # (trials, s)
    detected: Array  # (trials, [targets]): excludes false alarms
    posterior: GaussianMixture  # batch (tracks,)


type Recorder = Callable[[Revisit], Mapping[str, Array]]
"""Returns named arrays with a leading axis of trials."""


def record_estimates(revisit: Revisit) -> dict[str, Array]:
    """Return the records that every problem has."""
    posterior, states = revisit.posterior, revisit.states
    estimates = posterior.mean
    errors = (estimates - states.reshape(estimates.shape))[..., None]
    nees = (errors * np.linalg.solve(posterior.covariance, errors)).sum(axis=(1, 2))
    return {
        "estimate": estimates.reshape(states.shape),
        "nees": nees.reshape(states.shape[:-1]),
        "u": revisit.u,
        "detected": revisit.detected,
        "evaluations": np.full(len(states), revisit.evaluations),
    }


def simulate_trials(
    problem: Problem, trials: Trials, policy: Policy | type, recorder: Recorder = record_estimates
) -> dict[str, Array]:
    """Run a batch of trials under one policy.

    Parameters
    ----------
    problem : Problem
    trials : Trials
        From `draw_trials`.
    policy : callable or class
        A class is instantiated once, so it can keep state between revisits.
    recorder : callable, optional
        Selects the records of each `Revisit`.

    Returns
    -------
    dict of str to ndarray
        Each record, with shape (trials, revisits, ...).

    Raises
    ------
    ValueError
        If the policy or a model breaks its protocol.

    Examples
    --------
    >>> from hermix.problems.search import create_experiment
    >>> from hermix.tracking import draw_trials
    >>> problem = create_experiment().problem
    >>> trials = draw_trials(problem, [np.random.default_rng(0)])
    >>> simulate_trials(problem, trials, lambda step: step.predicted)["u"].shape
    (1, 40, 2)
    """
    records = [recorder(revisit) for revisit in iterate_revisits(problem, trials, policy)]
    return {name: np.stack([record[name] for record in records], axis=1) for name in records[0]}


def create_initial_state(problem: Problem, trials: Trials) -> LoopState:
    """Return the state of the loop before the first revisit."""
    _, trial_count, *target_shape, _ = trials.states.shape
    return LoopState(
        belief=trials.prior,
        sensor_states=np.tile(problem.initial_sensor_state, (trial_count, 1)),
        revisit=0,
        last_detection=np.zeros(trials.prior.batch_shape, dtype=int),
        target_shape=tuple(target_shape),
    )


def iterate_revisits(problem: Problem, trials: Trials, policy: Policy | type) -> Iterator[Revisit]:
    """Run the closed loop, and yield each revisit. The arguments are as in `simulate_trials`."""
    choose_action = policy() if isinstance(policy, type) else policy
    state = create_initial_state(problem, trials)
    memory: dict[Any, Any] = {}
    for index, states in enumerate(trials.states):
        draws = RandomDraws(*(array[index] for array in trials.draws))
        step = Step(problem, state, draws.policy_uniforms.copy())
        step.memory = memory
        u, surrogate = select_action(choose_action, step)
        evaluations, sensor_states = step.evaluations, step.apply_action(u[:, None])
        detected, measurements = _simulate_measurements(
            problem.sensor, states, sensor_states, draws
        )
        state = step.update_tracks(sensor_states, measurements)
        yield Revisit(
            step=step,
            u=u,
            surrogate=surrogate,
            evaluations=evaluations,
            states=states,
            sensor_states=state.sensor_states,
            detected=detected.reshape(states.shape[:-1]),
            posterior=state.belief,
        )


def select_action(policy: Policy, step: Step) -> tuple[Array, Surrogate | None]:
    """Call `policy`, and return its validated u and the surrogate that it fitted, if any."""
    (lower, upper), result = step.problem.bounds, policy(step)
    surrogate = None
    if isinstance(result, Surrogate):
        surrogate, result = result, result.minimise(lower, upper).point
    u = validate_finite_array("the policy's u", result).copy()
    if u.shape != (shape := (len(step.sensor_states), len(lower))):
        raise ValueError(f"a policy must return u of shape {shape}; got {u.shape}")
    margin = _BOUND_TOLERANCE * (upper - lower)
    if (is_outside := (u < lower - margin) | (u > upper + margin)).any():
        raise ValueError(
            f"a policy must return u from {lower} to {upper}; got "
            f"{u[is_outside.any(axis=1).argmax()]}. Use step.clip."
        )
    return u, surrogate


def _simulate_measurements(
    sensor: SensorModel, states: Array, sensor_states: Array, draws: RandomDraws
) -> tuple[Array, Array]:
    """Return the detection flags, (tracks,), and the measurements, (tracks, returns, m)."""
    states = states.reshape(-1, states.shape[-1])
    sensor_states = sensor_states[:, 0].repeat(len(states) // len(sensor_states), axis=0)
    detected = draws.detection_uniforms < evaluate_detection_probabilities(
        sensor, states, sensor_states
    )
    dimension = draws.measurement_normals.shape[-1]
    covariances = evaluate_noise_covariances(sensor, states, sensor_states, dimension)
    noise = (np.linalg.cholesky(covariances) * draws.measurement_normals[:, None]).sum(axis=-1)
    measurements = evaluate_measurements(sensor, states, sensor_states) + noise
    measurements = np.where(detected[:, None], measurements, np.nan)[:, None]
    if not sensor.false_alarm_rate:
        return detected, measurements
    lower, upper = evaluate_false_alarm_bounds(sensor, sensor_states, dimension)
    false_alarms = lower[:, None] + (upper - lower)[:, None] * draws.false_alarm_uniforms
    measurements = np.concatenate([measurements, false_alarms], axis=1)
    # Sorting puts NaN last, and hides which row came from the target.
    order = measurements[..., :1].argsort(axis=1)
    return detected, np.take_along_axis(measurements, order, axis=1)
