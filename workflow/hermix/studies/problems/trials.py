"""Trials of any experiment as a dataset: the records of each revisit, and the metrics."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix._validation import validate_real_array
from hermix.problems.experiment import Experiment, PolicyEntry, TunedPolicy
from hermix.seeding import create_rng
from hermix.settings.problems import ENTROPY_POLICY, LOOKAHEAD_POLICY
from hermix.studies.datasets import Variable, create_variable
from hermix.studies.runner import map_parallel
from hermix.tracking.metrics import CONTEXT_METRICS, Metric, Records
from hermix.tracking.policies import minimise_entropy, plan_two_steps, select_predicted_action
from hermix.tracking.protocols import Policy
from hermix.tracking.simulation import (
    Revisit,
    create_initial_state,
    record_estimates,
    simulate_trials,
)
from hermix.tracking.step import Step
from hermix.tracking.trials import Trials, draw_trials

type _NamedPolicy = tuple[str, Policy | type]

_TRIALS_PER_TASK = 25  # Constant, so that no result depends on the number of cores.
# The trailing dimensions and the long name of each record.
_RECORDS = {
    "estimate": ("target state", "estimated state after the update"),
    "nees": ("target", "normalised estimation error squared after the update"),
    "detected": ("target", "whether the target was detected"),
    "u": ("axis", "chosen action"),
    "sensor_state": ("sensor_axis", "sensor state after the action"),
    "evaluations": ("", "objective evaluations that the policy used"),
}


def run_experiment(
    experiment: Experiment,
    seed: int,
    trial_count: int,
    *,
    tuning_trial_count: int = 50,
    lookahead: bool = True,
) -> xr.Dataset:
    """Tune the baselines, then simulate every policy on common random numbers.

    Parameters
    ----------
    experiment : Experiment
    seed : int
        With its index, it selects each trial's random stream.
    trial_count, tuning_trial_count : int
        The numbers of reported trials, and of separate trials for each `TunedPolicy`.
    lookahead : bool
        Whether to run the two-step policy.

    Returns
    -------
    xarray.Dataset
        The records with dimensions (trial, policy, revisit, ...), `metric_value` with dimensions
        (trial, policy, metric), and the score of each variant tried in tuning.

    Raises
    ------
    ValueError
        If a model, a policy or a metric breaks its protocol.

    Examples
    --------
    >>> from hermix.problems.bearing_only import create_experiment
    >>> trials = run_experiment(create_experiment(), 0, 2, tuning_trial_count=1, lookahead=False)
    >>> trials.policy.values.tolist()
    ['entropy', 'zigzag', 'fisher', 'straight']
    """
    batches = _draw_batches(experiment, seed, "problems", trial_count)
    position = experiment.get_position(batches[0].prior.dimension)
    baselines = _list_applicable_baselines(experiment, batches[0])
    entries: dict[str, PolicyEntry] = {ENTROPY_POLICY: minimise_entropy}
    entries |= {LOOKAHEAD_POLICY: plan_two_steps} if lookahead else {}
    entries |= {**experiment.policies, **baselines}
    policies, tuning = _select_best_variants(experiment, entries, seed, tuning_trial_count)
    results = _simulate_policies(experiment, list(policies.items()), batches)

    variables = {
        name: create_variable(
            f"trial policy revisit {dimensions}",
            np.stack([records[name] for records in results], axis=1),
            long_name,
        )
        for name, (dimensions, long_name) in _RECORDS.items()
    }
    variables["error"] = create_variable(
        "trial policy revisit target",
        np.stack([records["error"] for records in results], axis=1),
        experiment.error_label,
        experiment.units,
    )
    variables["truth"] = create_variable(
        "trial revisit target state", results[0]["truth"], "true state"
    )
    metrics = {**experiment.metrics, **CONTEXT_METRICS}
    values = [[_compute_metric(m, records) for m in metrics.values()] for records in results]
    variables["metric_value"] = create_variable(
        "trial policy metric", np.moveaxis(np.array(values), -1, 0), "metric, in metric_units"
    )
    variables |= _describe_example(experiment, batches[0], variables["sensor_state"].values[0])
    trial_count, revisit_count = results[0]["evaluations"].shape
    labels, units, directions = zip(*(metric[1:] for metric in metrics.values()), strict=True)
    coordinates = {
        "trial": create_variable("trial", np.arange(trial_count) + 1, "trial"),
        "policy": create_variable("policy", list(policies), "policy"),
        "is_baseline": create_variable(
            "policy", [name in baselines for name in policies], "whether it is a baseline"
        ),
        "revisit": create_variable("revisit", np.arange(revisit_count) + 1, "revisit"),
        "metric": create_variable("metric", list(metrics), "metric"),
        "metric_label": create_variable("metric", labels, "description of the metric"),
        "metric_units": create_variable("metric", units, "units of the metric"),
        "better": create_variable("metric", [d or "" for d in directions], "better direction"),
        "position": create_variable("position", position, "state coordinate of the position"),
    }
    return xr.Dataset(variables | tuning, coordinates, {"description": experiment.description})


def _draw_batches(experiment: Experiment, seed: int, study: str, trial_count: int) -> list[Trials]:
    return [
        draw_trials(experiment.problem, [create_rng(seed, study, index) for index in indices])
        for indices in itertools.batched(range(1, trial_count + 1), _TRIALS_PER_TASK, strict=False)
    ]


def _list_applicable_baselines(experiment: Experiment, trials: Trials) -> dict[str, PolicyEntry]:
    """Return the baselines, without `select_predicted_action` if the sensor cannot point."""
    state = create_initial_state(experiment.problem, trials)
    can_point = Step(experiment.problem, state, trials.draws.policy_uniforms[0]).can_point
    return {
        name: policy
        for name, policy in experiment.baselines.items()
        if can_point or policy is not select_predicted_action
    }


def _select_best_variants(
    experiment: Experiment, entries: Mapping[str, PolicyEntry], seed: int, trial_count: int
) -> tuple[dict[str, Policy | type], dict[str, Variable]]:
    """Replace each `TunedPolicy` by its best variant, and describe every variant's score."""
    variants = {
        (name, label): variant
        for name, entry in entries.items()
        if isinstance(entry, TunedPolicy)
        for label, variant in entry.list_variants().items()
    }
    batches = _draw_batches(experiment, seed, "problems tuning", trial_count if variants else 0)
    metric = next(iter(experiment.metrics.values()))
    named_variants = [(name, variant) for (name, _), variant in variants.items()]
    results = _simulate_policies(experiment, named_variants, batches)
    scores = np.array([np.nanmean(_compute_metric(metric, records)) for records in results])
    keys, best_keys = list(variants), dict[str, tuple[str, str]]()
    for index in np.argsort(-scores if metric.better == "higher" else scores, kind="stable"):
        best_keys.setdefault(keys[index][0], keys[index])
    policies = {
        name: variants[best_keys[name]] if isinstance(entry, TunedPolicy) else entry
        for name, entry in entries.items()
    }
    names, labels = np.array(keys, dtype=str).reshape(-1, 2).T
    is_chosen = np.array([key in best_keys.values() for key in keys], dtype=bool)
    return policies, {
        "variant_policy": create_variable("variant", names, "policy that is tuned"),
        "variant_arguments": create_variable("variant", labels, "arguments of the policy"),
        "variant_score": create_variable("variant", scores, metric.label, metric.units),
        "variant_chosen": create_variable("variant", is_chosen, "whether the variant is used"),
    }


def _simulate_policies(
    experiment: Experiment, policies: Sequence[_NamedPolicy], batches: Sequence[Trials]
) -> list[Records]:
    """Return the records of each policy, over all batches."""
    tasks = itertools.product(policies, batches)
    results = map_parallel(partial(_simulate_task, experiment), tasks)
    return [
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in itertools.batched(results, len(batches) or 1, strict=True)
    ]


def _simulate_task(experiment: Experiment, task: tuple[_NamedPolicy, Trials]) -> Records:
    (name, policy), trials = task
    try:
        records = simulate_trials(experiment.problem, trials, policy, _record_revisit)
    except ValueError as error:
        raise ValueError(f"in a trial of the policy {name!r}: {error}") from error
    return records | {"error": experiment.compute_error(records)}


def _record_revisit(revisit: Revisit) -> dict[str, Array]:
    """Return the records of one revisit, with an axis of targets even for a single target."""
    records = record_estimates(revisit) | {"truth": revisit.states}
    if revisit.states.ndim == 2:
        records |= {key: records[key][:, None] for key in ("truth", "estimate", "nees", "detected")}
    return records | {"sensor_state": revisit.sensor_states}


def _compute_metric(metric: Metric, records: Records) -> Array:
    name, shape = f"the metric {metric.label!r}", records["error"].shape[:1]
    copies = {key: array.copy() for key, array in records.items()}
    values = validate_real_array(name, metric.compute(copies))
    if values.shape != shape:
        raise ValueError(f"{name} must return shape {shape}, one per trial; got {values.shape}")
    if np.isinf(values).any():
        raise ValueError(f"{name} must return finite values, or NaN to omit a trial; got inf")
    return values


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
