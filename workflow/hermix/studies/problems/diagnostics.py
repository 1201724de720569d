"""Checks of an experiment: the entropy policy's regret, and why a sensor may detect nothing."""

import itertools
from dataclasses import replace

import numpy as np

from hermix._typing import Array
from hermix.tracking.measurement import evaluate_detection_probabilities
from hermix.tracking.objectives import EntropyChange
from hermix.tracking.policies import minimise_entropy
from hermix.tracking.problem import Problem
from hermix.tracking.regret import compute_regret
from hermix.tracking.simulation import create_initial_state, iterate_revisits
from hermix.tracking.step import Step
from hermix.tracking.trials import Trials

REGRET_TRIAL_COUNT, REGRET_REVISIT_STRIDE = 10, 4
_MIN_DETECTION_PROBABILITY = 0.01


def measure_regret(problem: Problem, trials: Trials) -> Array:
    """Return the entropy policy's regret in nats, for each trial at every fourth revisit."""
    if not isinstance(problem.objective, EntropyChange):
        problem = replace(problem, objective=EntropyChange())
    revisits = iterate_revisits(problem, trials, minimise_entropy)
    sampled_revisits = itertools.islice(revisits, 0, None, REGRET_REVISIT_STRIDE)
    return np.transpose([compute_regret(revisit.step, revisit.u) for revisit in sampled_revisits])


def create_first_step(problem: Problem, trials: Trials) -> Step:
    """Return the step of the first revisit."""
    return Step(problem, create_initial_state(problem, trials), trials.draws.policy_uniforms[0])


def explain_missing_detections(problem: Problem, trials: Trials) -> str:
    """Return the likely cause if no policy detects anything, from the true initial states."""
    step = create_first_step(problem, trials)
    states = trials.states[0].reshape(len(step.random), -1, trials.prior.dimension)
    actions = step.compute_pointing_action(states) if step.can_point else step.grid
    sensor_states = step.apply_action(step.clip(actions))
    probabilities = evaluate_detection_probabilities(
        problem.sensor, states[:, :, None], sensor_states[:, None]
    )
    example = np.array2string(states[0, 0], precision=4, separator=", ")
    if np.max(probabilities) >= _MIN_DETECTION_PROBABILITY:
        return (
            f"The sensor can detect the targets, but no policy looks at them. Check that the "
            f"tracker's prior covers the true states, such as {example}."
        )
    is_outside = (actions < step.lower) | (actions > step.upper)
    if is_outside.any():
        *index, axis = np.argwhere(is_outside)[0]
        return (
            f"The targets lie outside the sensor's box of actions. Pointing at one needs "
            f"{actions[*index, axis]:.6g} on action axis {axis}, which runs from "
            f"{step.lower[axis]:.6g} to {step.upper[axis]:.6g}. Check the origin and the units of "
            f"the truth, and the sensor's lower and upper."
        )
    return (
        f"At the first revisit, no action that was tried detects a target with a probability "
        f"above {_MIN_DETECTION_PROBABILITY}. Check compute_detection_probability, and the units "
        f"of the true states, such as {example}."
    )
