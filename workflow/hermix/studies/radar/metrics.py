"""The metrics of each trial, derived from its records, so a new one needs no simulation."""

import math
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.studies.datasets import concatenate_datasets, create_variable

MIN_OBJECTIVE_RANGE = 0.05  # Nats. The NRMSE of an objective with a smaller range is undefined.
TEMPORARY_LOSS_MISSES, TERMINAL_LOSS_MISSES = 3, 5


class Metric(NamedTuple):
    """The description of a metric, and the range of its possible values."""

    long_name: str
    units: str = "1"
    bounds: tuple[float, float] = (0, math.inf)


METRICS = {
    "detection_rate": Metric("detection rate", bounds=(0, 1)),
    "inside_gate_rate": Metric("inside-gate rate", bounds=(0, 1)),
    "beam_error": Metric("beam error", "beam width"),
    "position_rmse": Metric("position RMSE", "m"),
    "nees": Metric("tracker NEES"),
    "temporary_loss": Metric("temporary loss", bounds=(0, 1)),
    "terminal_loss": Metric("terminal loss", bounds=(0, 1)),
    "time_to_loss": Metric("time to loss, in revisits"),
    "beyond_box_rate": Metric("target beyond the box", bounds=(0, 1)),
    "predicted_clipped_rate": Metric("prediction beyond the box", bounds=(0, 1)),
    "evaluations": Metric("evaluations per step"),
    "regret": Metric("regret", "nat"),
    "action_error": Metric("action error"),
    "surrogate_rmse": Metric("surrogate RMSE", "nat"),
    "surrogate_nrmse": Metric("surrogate NRMSE"),
    "spearman": Metric("Spearman correlation", bounds=(-1, 1)),
    "nrmse_excluded": Metric("excluded from NRMSE", bounds=(0, 1)),
    "spearman_excluded": Metric("excluded from Spearman", bounds=(0, 1)),
}
# The metrics that are the mean of one record over the revisits, and that record's name.
_AVERAGED_RECORDS = {
    "detection_rate": "detected",
    "beyond_box_rate": "beyond_box",
    "predicted_clipped_rate": "predicted_clipped",
    "beam_error": "beam_error",
    "nees": "nees",
    "evaluations": "evaluations",
    "regret": "regret",
    "action_error": "action_error",
    "surrogate_rmse": "surrogate_rmse",
    "spearman": "spearman",
}


def compute_scenario_metrics(trial_files: Iterable[xr.Dataset]) -> xr.Dataset:
    """Reduce `trial_files`, ordered by trial cluster and then by policy, one at a time."""
    batches = groupby(map(compute_trial_metrics, trial_files), lambda part: part.cluster.values[0])
    return concatenate_datasets(
        [concatenate_datasets(list(parts), "policy") for _, parts in batches], "cluster"
    )


def compute_trial_metrics(records: xr.Dataset) -> xr.Dataset:
    """Return each of `METRICS` whose records exist, over (cluster, turn_rate, policy).

    The metrics of the fit are NaN for a policy without a surrogate, and `time_to_loss` is NaN for
    a trial without terminal loss.
    """
    detected, rmse = records.detected.values, records.surrogate_rmse.values
    objective_range = records.objective_range.values
    nrmse = rmse / np.where(objective_range < MIN_OBJECTIVE_RANGE, np.nan, objective_range)
    nan_without_surrogate = np.where(np.isnan(rmse), np.nan, 0)
    position_error = records.estimate.values[..., :2] - records.truth.values[:, :, None, :, :2]
    miss_counts = _count_consecutive_misses(detected)
    recovered = (miss_counts[..., :-1] >= TEMPORARY_LOSS_MISSES) & detected[..., 1:]
    is_lost = miss_counts[..., -1] >= TERMINAL_LOSS_MISSES
    by_revisit = {
        name: records[record].values
        for name, record in _AVERAGED_RECORDS.items()
        if record in records
    } | {
        "inside_gate_rate": records.beam_error.values <= records.gate_radius.item(),
        "surrogate_nrmse": nrmse,
        "nrmse_excluded": np.isnan(nrmse) + nan_without_surrogate,
        "spearman_excluded": np.isnan(records.spearman.values) + nan_without_surrogate,
    }
    values = {name: _compute_revisit_mean(series) for name, series in by_revisit.items()} | {
        "position_rmse": np.sqrt(_compute_revisit_mean((position_error**2).sum(axis=-1))),
        "temporary_loss": 1.0 * recovered.any(axis=-1),
        "terminal_loss": 1.0 * is_lost,
        "time_to_loss": np.where(is_lost, detected.shape[-1] + 1 - miss_counts[..., -1], np.nan),
    }
    dims = ["cluster", "turn_rate", "policy"]
    variables = {
        name: create_variable(dims, values[name], metric.long_name, metric.units)
        for name, metric in METRICS.items()
        if name in values
    }
    return xr.Dataset(variables, {dim: records[dim].variable for dim in dims})


def _compute_revisit_mean(values: Array) -> Array:
    """Average over the last axis, omitting NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(np.ascontiguousarray(values), axis=-1) / (~np.isnan(values)).sum(axis=-1)


def _count_consecutive_misses(detected: Array) -> Array:
    """Return, at each revisit, the number of revisits since the last detection."""
    revisit = np.arange(1, detected.shape[-1] + 1)
    return revisit - np.maximum.accumulate(revisit * detected, axis=-1)
