"""The true states and random numbers of a batch of trials, which all policies share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import pdtrik

from hermix._typing import Array
from hermix._validation import validate_finite_array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.measurement import evaluate_measurements
from hermix.tracking.problem import Problem
from hermix.tracking.validation import format_method_name, validate_belief

_FALSE_ALARM_TAIL = 1e-4  # The Poisson count is truncated where its tail falls below this.


class RandomDraws(NamedTuple):
    """The random numbers of each revisit. Every array has a leading axis of revisits."""

    detection_uniforms: Array  # (tracks,): a detection occurs if this is below its probability
    measurement_normals: Array  # (tracks, m)
    false_alarm_uniforms: Array  # (tracks, false alarms, m): NaN beyond the number drawn
    policy_uniforms: Array  # (trials, a)


class Trials(NamedTuple):
    """Everything in a batch of trials that does not depend on the policy."""

    prior: GaussianMixture  # batch (tracks,), with the targets of a trial consecutive
    states: Array  # (revisits, trials, n) or (revisits, trials, targets, n)
    draws: RandomDraws


def draw_trials(problem: Problem, rngs: Sequence[np.random.Generator]) -> Trials:
    """Draw one trial from each random generator.

    Parameters
    ----------
    problem : Problem
    rngs : sequence of numpy.random.Generator

    Returns
    -------
    Trials

    Raises
    ------
    ValueError
        If a model returns the wrong shape, or the shapes differ between trials.

    Examples
    --------
    >>> from hermix.problems.search import create_experiment
    >>> draw_trials(create_experiment().problem, np.random.default_rng(0).spawn(3)).states.shape
    (40, 3, 2)
    """
    # Separate streams keep each kind of draw unchanged when another model is replaced.
    truth_rngs, prior_rngs, draw_rngs = zip(*(rng.spawn(3) for rng in rngs), strict=True)
    states = _sample_states(problem, truth_rngs)
    dimension = states.shape[-1]
    initial_states = states[0].reshape(len(rngs), -1, dimension)
    priors = [
        validate_belief(
            problem.tracker,
            "initialise_belief",
            problem.tracker.initialise_belief(state, rng),
            (),
            dimension,
        )
        for trial_states, rng in zip(initial_states.copy(), prior_rngs, strict=True)
        for state in trial_states
    ]
    if len(counts := {prior.n_components for prior in priors}) > 1:
        raise ValueError(
            f"{format_method_name(problem.tracker, 'initialise_belief')} must always return the "
            f"same number of components; got {sorted(counts)}. Pad with components of weight 0."
        )
    parameters = [(p.weights, p.means, p.covariances) for p in priors]
    weights, means, covariances = zip(*parameters, strict=True)
    probe = evaluate_measurements(
        problem.sensor, initial_states[0, :1], problem.initial_sensor_state[None]
    )
    shape = len(states) - 1, initial_states.shape[1], probe.shape[-1]
    draws = zip(*(_draw_random_numbers(problem, rng, shape) for rng in draw_rngs), strict=True)
    return Trials(
        GaussianMixture(weights, means, covariances),
        states[1:],
        RandomDraws(*(np.concatenate(arrays, axis=1) for arrays in draws)),
    )


def _sample_states(problem: Problem, rngs: Sequence[np.random.Generator]) -> Array:
    name = format_method_name(problem.truth, "sample_states")
    paths = [validate_finite_array(f"{name}(...)", problem.truth.sample_states(r)) for r in rngs]
    shapes = sorted({path.shape for path in paths})
    if len(shapes) > 1 or paths[0].ndim not in (2, 3) or len(paths[0]) < 2 or not paths[0].size:
        raise ValueError(
            f"{name} must return shape (revisits + 1, n) or (revisits + 1, targets, n), the same "
            f"in every trial; got {' and '.join(map(str, shapes[:2]))}"
        )
    return np.stack(paths, axis=1)


def _draw_random_numbers(
    problem: Problem, rng: np.random.Generator, shape: tuple[int, int, int]
) -> RandomDraws:
    """Draw one trial's random numbers, for `shape` = (revisits, targets, m)."""
    detection_rng, noise_rng, false_alarm_rng, policy_rng = rng.spawn(4)
    max_count = _compute_poisson_quantile(problem.sensor.false_alarm_rate)
    counts = false_alarm_rng.poisson(problem.sensor.false_alarm_rate, (*shape[:2], 1))
    false_alarm_uniforms = false_alarm_rng.random((*shape[:2], max_count, shape[2]))
    false_alarm_uniforms[np.arange(max_count) >= counts] = np.nan
    return RandomDraws(
        detection_rng.random(shape[:2]),
        noise_rng.standard_normal(shape),
        false_alarm_uniforms,
        policy_rng.random((shape[0], 1, len(problem.sensor.lower))),
    )


def _compute_poisson_quantile(rate: float) -> int:
    """Return the least count that a Poisson variable exceeds with less than _FALSE_ALARM_TAIL."""
    return int(np.ceil(pdtrik(1 - _FALSE_ALARM_TAIL, rate))) if rate else 0
