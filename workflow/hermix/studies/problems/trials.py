"""One batch of an experiment's trials as a dataset: the records of each revisit, and metrics."""

import itertools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.problems.experiment import Experiment, PolicyEntry
from hermix.problems.general_policies import list_general_policies
from hermix.seeding import create_rng
from hermix.settings.problems import PLANNING_POLICIES
from hermix.settings.radar import BUILT_IN_GROUP
from hermix.studies.datasets import Variable, create_variable
from hermix.studies.problems.results import RECORDS, tabulate_metrics
from hermix.studies.runner import NamedPolicy, simulate_policies
from hermix.tracking.metrics import CONTEXT_METRICS
from hermix.tracking.policies import select_predicted_action
from hermix.tracking.simulation import Revisit, create_initial_state, record_estimates
from hermix.tracking.step import Step
from hermix.tracking.trials import Trials, draw_trials

_TRIALS_PER_TASK = 100  # Amortises the Python overhead of each revisit.


def list_group_policies(experiment: Experiment, group: str) -> dict[str, PolicyEntry]:
    """Return the policies that share a job. Each planning or user's policy is its own group."""
    policies = {**list_general_policies(experiment), **experiment.baselines}
    if group != BUILT_IN_GROUP:
        return {group: {**policies, **experiment.policies}[group]}
    trials = draw_trials(experiment.problem, [create_rng(0, "problems", 1)])
    state = create_initial_state(experiment.problem, trials)
    can_point = Step(experiment.problem, state, trials.draws.policy_uniforms[0]).can_point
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
    study: str = "problems",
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
        draw_trials(experiment.problem, [create_rng(seed, study, index) for index in indices])
        for indices in itertools.batched(trials, _TRIALS_PER_TASK, strict=False)
    ]
    position = experiment.get_position(batches[0].prior.dimension)
    results = simulate_policies(experiment.problem, policies, batches, _record_revisit)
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
    if trials[0] == 1:
        variables |= _describe_example(experiment, batches[0], variables["sensor_state"].values[0])
    names = [name for name, _ in policies]
    coordinates = {
        "trial": create_variable("trial", trials, "trial"),
        "policy": create_variable("policy", names, "policy"),
        "is_baseline": create_variable(
            "policy", [name in experiment.baselines for name in names], "whether it is a baseline"
        ),
        "revisit": create_variable("revisit", np.arange(len(batches[0].states)) + 1, "revisit"),
        "position": create_variable("position", position, "state coordinate of the position"),
    }
    metrics = tabulate_metrics({**experiment.metrics, **CONTEXT_METRICS}, results)
    dataset = metrics.assign(variables).assign_coords(coordinates)
    return dataset.assign_attrs(description=experiment.description)


def _record_revisit(revisit: Revisit) -> dict[str, Array]:
    """Return the records of one revisit, with an axis of targets even for a single target."""
    records = record_estimates(revisit) | {"truth": revisit.states}
    if revisit.states.ndim == 2:
        records |= {key: records[key][:, None] for key in ("truth", "estimate", "nees", "detected")}
    return records | {"sensor_state": revisit.sensor_states}


def _describe_example(
    experiment: Experiment, trials: Trials, sensor_states: Array
) -> dict[str, Variable]:
    """Return what the figure of the first trial needs beyond the records."""
    target_count = trials.states[0, 0].size // trials.prior.dimension
    prior = trials.prior[:target_count]
    variables = {
        "prior_mean": create_variable(
            "target component state", prior.means, "component mean in the first trial's prior"
        ),
        "prior_covariance": create_variable(
            "target component state other_state",
            prior.covariances,
            "component covariance in the first trial's prior",
        ),
    }
    if marker := experiment.sensor_marker:
        variables["sensor_position"] = create_variable(
            "policy revisit plane_axis",
            marker.locate(sensor_states),
            marker.label,
            experiment.units,
        )
    return variables
