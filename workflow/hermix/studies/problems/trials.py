"""One batch of an experiment's trials as a dataset: the records of each revisit, and metrics."""

import itertools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.problems.experiment import Experiment, PolicyEntry
from hermix.problems.general_policies import list_general_policies
from hermix.seeding import create_rng
from hermix.settings.problems import ENTROPY_POLICY, PLANNING_POLICIES
from hermix.settings.radar import BUILT_IN_GROUP
from hermix.studies.datasets import Variable, create_variable
from hermix.studies.problems.diagnostics import (
    REGRET_TRIAL_COUNT,
    create_first_step,
    explain_missing_detections,
    measure_regret,
)
from hermix.studies.problems.example import describe_example
from hermix.studies.problems.results import (
    RECORDS,
    REPORTED_STUDY,
    create_batch_coordinates,
    tabulate_metrics,
)
from hermix.studies.runner import NamedPolicy, simulate_policies
from hermix.tracking.metrics import CONTEXT_METRICS
from hermix.tracking.policies import select_predicted_action
from hermix.tracking.problem import Problem
from hermix.tracking.simulation import Revisit, record_estimates
from hermix.tracking.trials import Trials, draw_trials

_TRIALS_PER_TASK = 200  # Amortises the Python overhead of each revisit.


def list_group_policies(experiment: Experiment, group: str) -> dict[str, PolicyEntry]:
    """Return the policies that share a job. Each planning or user's policy is its own group."""
    policies = {**list_general_policies(experiment), **experiment.baselines}
    if group != BUILT_IN_GROUP:
        return {group: {**policies, **experiment.policies}[group]}
    trials = _draw_batch(experiment.problem, 0, REPORTED_STUDY, [1])
    can_point = create_first_step(experiment.problem, trials).can_point
    return {
        name: policy
        for name, policy in policies.items()
        if name not in PLANNING_POLICIES and (can_point or policy is not select_predicted_action)
    }


def simulate_experiment(
    experiment: Experiment,
    policies: Sequence[NamedPolicy],
    seed: int,
    trials: Sequence[int],
    study: str = REPORTED_STUDY,
) -> xr.Dataset:
    """Simulate each of `policies` on common random numbers.

    With `seed` and `study`, each index in `trials` selects a random stream. The result has the
    records over (trial, policy, revisit, ...), and `metric_value` over (trial, policy, metric).

    Examples
    --------
    >>> from hermix.problems.bearing_only import create_experiment
    >>> east = "east", lambda step: 0 * step.random
    >>> simulate_experiment(create_experiment(), [east], 0, [1, 2]).error.shape
    (2, 1, 30, 1)
    """
    batches = [
        _draw_batch(experiment.problem, seed, study, indices)
        for indices in itertools.batched(trials, _TRIALS_PER_TASK, strict=False)
    ]
    position = experiment.get_position(batches[0].prior.dimension)
    results = simulate_policies(experiment.problem, policies, batches, _record_revisit)
    beliefs = np.stack([records.pop("belief")[0] for records in results])
    for records in results:
        records["error"] = experiment.compute_error(records)
    descriptions = RECORDS | {"error": ("target", experiment.error_label, experiment.units)}
    variables = {
        name: create_variable(
            f"trial policy revisit {dimensions}",
            np.stack([records[name] for records in results], axis=1),
            *description,
        )
        for name, (dimensions, *description) in descriptions.items()
    }
    variables["truth"] = create_variable(
        "trial revisit target state", results[0]["truth"], "true state"
    )
    names = [name for name, _ in policies]
    if study == REPORTED_STUDY and trials[0] == 1:
        sensor_states = variables["sensor_state"].values[0]
        variables |= describe_example(experiment, batches[0], beliefs, sensor_states)
        if ENTROPY_POLICY in names:
            variables |= _run_diagnostics(experiment.problem, seed, trials)
    revisit_count = len(batches[0].states)
    coordinates = create_batch_coordinates(trials, names, experiment.baselines, revisit_count) | {
        "position": create_variable("position", position, "state coordinate of the position")
    }
    metrics = tabulate_metrics({**experiment.metrics, **CONTEXT_METRICS}, results)
    dataset = metrics.assign(variables).assign_coords(coordinates)
    return dataset.assign_attrs(description=experiment.description)


def _draw_batch(problem: Problem, seed: int, study: str, indices: Sequence[int]) -> Trials:
    return draw_trials(problem, [create_rng(seed, study, index) for index in indices])


def _record_revisit(revisit: Revisit) -> dict[str, Array]:
    """Return the records of one revisit, with an axis of targets even for a single target.

    `belief` holds the posterior of the batch's first trial only.
    """
    records = record_estimates(revisit) | {"truth": revisit.states}
    if revisit.states.ndim == 2:
        records |= {key: records[key][:, None] for key in ("truth", "estimate", "nees", "detected")}
    belief = np.empty(1, object)
    belief[0] = revisit.posterior[np.arange(records["truth"].shape[1])]
    return records | {"sensor_state": revisit.sensor_states, "belief": belief}


def _run_diagnostics(problem: Problem, seed: int, trials: Sequence[int]) -> dict[str, Variable]:
    batch = _draw_batch(problem, seed, REPORTED_STUDY, trials[:REGRET_TRIAL_COUNT])
    return {
        "regret": create_variable(
            "regret_trial regret_revisit",
            measure_regret(problem, batch),
            "entropy policy's objective above that of a dense search",
            "nat",
        ),
        "no_detection_cause": create_variable(
            "", explain_missing_detections(problem, batch), "likely cause, if nothing is detected"
        ),
    }
