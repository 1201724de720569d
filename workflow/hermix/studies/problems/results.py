"""The dataset of an experiment's trials: its records, its metrics, and the merging of batches."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import xarray as xr

from hermix.studies.datasets import Variable, concatenate_datasets, create_variable
from hermix.tracking.metrics import Metric, Records, create_metric

REPORTED_STUDY, TUNING_STUDY = "problems", "problems tuning"  # They select the random streams.
RECORDS: dict[str, tuple[str, ...]] = {
    "estimate": ("target state", "estimated state after the update"),
    "nees": ("target", "normalised estimation error squared after the update"),
    "detected": ("target", "whether the target was detected"),
    "u": ("axis", "chosen action"),
    "sensor_state": ("sensor_axis", "sensor state after the action"),
    "evaluations": ("", "objective evaluations that the policy used"),
}
"""The dimensions after (trial, policy, revisit), and the long name, of each record."""

_FILL_VALUES = {"detected": False, "evaluations": 0, "belief": 0.0}  # Other variables get NaN.


def create_batch_coordinates(
    trials: Sequence[int], policies: Sequence[str], baselines: Collection[str], revisit_count: int
) -> dict[str, Variable]:
    """Return the coordinates that every batch of trials has."""
    is_baseline = [name in baselines for name in policies]
    return {
        "trial": create_variable("trial", trials, "trial"),
        "policy": create_variable("policy", policies, "policy"),
        "is_baseline": create_variable("policy", is_baseline, "whether it is a baseline"),
        "revisit": create_variable("revisit", np.arange(revisit_count) + 1, "revisit"),
    }


def tabulate_metrics(metrics: Mapping[str, Metric], results: Sequence[Records]) -> xr.Dataset:
    """Return `metric_value` and the description of each metric, from each policy's records."""
    values = [
        [metric.compute_values(records) for metric in metrics.values()] for records in results
    ]
    _, labels, units, directions, bounds = zip(*metrics.values(), strict=True)
    coordinates = {
        "metric": create_variable("metric", list(metrics), "metric"),
        "metric_label": create_variable("metric", labels, "description of the metric"),
        "metric_units": create_variable("metric", units, "units of the metric"),
        "better": create_variable("metric", [d or "" for d in directions], "better direction"),
        "metric_min": create_variable("metric", np.array(bounds, float)[:, 0], "lower bound"),
        "metric_max": create_variable("metric", np.array(bounds, float)[:, 1], "upper bound"),
    }
    variable = create_variable(
        "trial policy metric", np.moveaxis(np.array(values), -1, 0), "metric, in metric_units"
    )
    return xr.Dataset({"metric_value": variable}, coordinates)


def merge_batches(batches: Iterable[xr.Dataset], own_metrics: Mapping[str, Any]) -> xr.Dataset:
    """Join `batches`, ordered by policy group and then by trial, and add the user's metrics.

    The metrics and records of a policy that ran on fewer trials are NaN in the others.
    """
    metrics = {name: create_metric(name, metric) for name, metric in own_metrics.items()}
    batches = _pad_datasets(list(batches), "revisit")
    for batch in batches:
        if (names := batch.metric.values.tolist()) != batches[0].metric.values.tolist():
            raise ValueError(
                f"the policy {batch.policy.item(0)!r} has the metrics {names} from trial "
                f"{batch.trial.item(0)}, but the first has {batches[0].metric.values.tolist()}"
            )
    groups = [
        _append_metrics(concatenate_datasets(list(parts), "trial"), metrics)
        for _, parts in groupby(batches, lambda batch: batch.policy.values[0])
    ]
    # The first group has every trial, and so supplies the variables that no policy changes.
    groups[1:] = [g[[name for name in g if "policy" in g[name].dims]] for g in groups[1:]]
    trials = concatenate_datasets(_pad_datasets(groups, "trial", "belief_component"), "policy")
    return trials.sortby("is_baseline")


def _pad_datasets(datasets: Sequence[xr.Dataset], *dimensions: str) -> list[xr.Dataset]:
    """Extend each of `dimensions`, whose index counts from 1, to its largest size."""
    indices = {
        name: max((dataset[name].variable for dataset in datasets), key=len)
        for name in dimensions
        if name in datasets[0].dims
    }
    return [dataset.reindex(indices, copy=False, fill_value=_FILL_VALUES) for dataset in datasets]


def _append_metrics(trials: xr.Dataset, metrics: Mapping[str, Metric]) -> xr.Dataset:
    if not metrics:
        return trials
    if clashes := metrics.keys() & set(trials.metric.values):
        raise ValueError(f"{min(clashes)!r} is a built-in metric; choose another name")
    results = [
        {name: trials.sel(policy=policy)[name].values for name in (*RECORDS, "error", "truth")}
        for policy in trials.policy.values
    ]
    built_in = trials.metric_value.drop_vars(trials.error.coords, errors="ignore").to_dataset()
    table = concatenate_datasets([built_in, tabulate_metrics(metrics, results)], "metric")
    return trials.drop_dims("metric").assign(table)
