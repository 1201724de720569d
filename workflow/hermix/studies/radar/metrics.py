"""The metrics of each trial, derived from its records, so a new one needs no simulation."""

import math
from collections.abc import Iterable
from itertools import groupby

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.studies.datasets import concatenate_datasets, create_variable
from hermix.tracking.metrics import Metric, Records

MIN_OBJECTIVE_RANGE = 0.05  # Nats. The NRMSE of an objective with a smaller range is undefined.
TEMPORARY_LOSS_MISSES, TERMINAL_LOSS_MISSES = 3, 5
_NON_NEGATIVE, _FRACTION = (0, math.inf), (0, 1)


def _average_record(
    name: str, label: str, units: str = "1", bounds: tuple[float, float] = _NON_NEGATIVE
) -> Metric:
    """Return the metric that is the mean of the record `name` over the revisits."""
    return Metric(lambda records: _compute_revisit_mean(records[name]), label, units, None, bounds)


def _compute_position_rmse(records: Records) -> Array:
    errors = records["estimate"][..., :2] - records["truth"][:, :, None, :, :2]
    return np.sqrt(_compute_revisit_mean((errors**2).sum(axis=-1)))


def _compute_temporary_loss(records: Records) -> Array:
    is_lost = records["miss_count"][..., :-1] >= TEMPORARY_LOSS_MISSES
    return 1.0 * (is_lost & records["detected"][..., 1:]).any(axis=-1)


def _compute_terminal_loss(records: Records) -> Array:
    return 1.0 * (records["miss_count"][..., -1] >= TERMINAL_LOSS_MISSES)


def _compute_time_to_loss(records: Records) -> Array:
    counts = records["miss_count"]
    return np.where(_compute_terminal_loss(records), counts.shape[-1] + 1 - counts[..., -1], np.nan)


METRICS = {
    "detection_rate": _average_record("detected", "detection rate", bounds=_FRACTION),
    "inside_gate_rate": _average_record("inside_gate", "inside-gate rate", bounds=_FRACTION),
    "beam_error": _average_record("beam_error", "beam error", "beam width"),
    "position_rmse": Metric(_compute_position_rmse, "position RMSE", "m", bounds=_NON_NEGATIVE),
    "nees": _average_record("nees", "tracker NEES"),
    "temporary_loss": Metric(_compute_temporary_loss, "temporary loss", bounds=_FRACTION),
    "terminal_loss": Metric(_compute_terminal_loss, "terminal loss", bounds=_FRACTION),
    "time_to_loss": Metric(
        _compute_time_to_loss, "time to loss, in revisits", "1", "higher", _NON_NEGATIVE
    ),
    "beyond_box_rate": _average_record("beyond_box", "target beyond the box", bounds=_FRACTION),
    "predicted_clipped_rate": _average_record(
        "predicted_clipped", "prediction beyond the box", bounds=_FRACTION
    ),
    "evaluations": _average_record("evaluations", "evaluations per step"),
    "regret": _average_record("regret", "regret", "nat"),
    "action_error": _average_record("action_error", "action error"),
    "surrogate_rmse": _average_record("surrogate_rmse", "surrogate RMSE", "nat"),
    "surrogate_nrmse": _average_record("nrmse", "surrogate NRMSE"),
    "spearman": _average_record("spearman", "Spearman correlation", bounds=(-1, 1)),
    "nrmse_excluded": _average_record("nrmse_excluded", "excluded from NRMSE", bounds=_FRACTION),
    "spearman_excluded": _average_record(
        "spearman_excluded", "excluded from Spearman", bounds=_FRACTION
    ),
}


def compute_scenario_metrics(trial_files: Iterable[xr.Dataset]) -> xr.Dataset:
    """Reduce `trial_files`, ordered by trial cluster and then by policy, one at a time."""
    batches = groupby(map(compute_trial_metrics, trial_files), lambda part: part.cluster.values[0])
    return concatenate_datasets(
        [concatenate_datasets(list(parts), "policy") for _, parts in batches], "cluster"
    )


def compute_trial_metrics(records: xr.Dataset) -> xr.Dataset:
    """Return each of `METRICS` over (cluster, turn_rate, policy).

    The metrics of the fit are NaN for a policy without a surrogate, and `time_to_loss` is NaN for
    a trial without terminal loss.
    """
    arrays = {str(name): variable.values for name, variable in records.items()}
    rmse, objective_range = arrays["surrogate_rmse"], arrays["objective_range"]
    nrmse = rmse / np.where(objective_range < MIN_OBJECTIVE_RANGE, np.nan, objective_range)
    nan_without_surrogate = np.where(np.isnan(rmse), np.nan, 0)
    arrays |= {
        "miss_count": _count_consecutive_misses(arrays["detected"]),
        "inside_gate": arrays["beam_error"] <= arrays["gate_radius"],
        "nrmse": nrmse,
        "nrmse_excluded": np.isnan(nrmse) + nan_without_surrogate,
        "spearman_excluded": np.isnan(arrays["spearman"]) + nan_without_surrogate,
    }
    dims = ["cluster", "turn_rate", "policy"]
    variables = {
        name: create_variable(dims, metric.compute(arrays), metric.label, metric.units)
        for name, metric in METRICS.items()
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
