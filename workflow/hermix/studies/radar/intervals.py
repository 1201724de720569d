"""The means and paired differences of a scenario's metrics, with confidence intervals."""

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.settings.studies import Bootstrap
from hermix.studies.datasets import create_variable
from hermix.studies.radar.metrics import METRICS
from hermix.studies.statistics.bootstrap import Resampler
from hermix.studies.statistics.paired import compute_paired_interval, subtract_paired

BASELINES = ["taylor", "hermite", "predicted"]


def compute_intervals(metrics: xr.Dataset, seed: int, settings: Bootstrap) -> xr.Dataset:
    """Summarise each metric over the trial clusters.

    Parameters
    ----------
    metrics : Dataset
        Metrics over (cluster, turn_rate, policy), including the policies in `BASELINES`.
    seed : int
        The root seed.
    settings : Bootstrap
        The method, the number of resamples and the confidence level.

    Returns
    -------
    Dataset
        For each metric NAME: the mean `NAME`, `NAME_median`, the paired `NAME_difference` and
        `NAME_by_cluster`; and `NAME_retained` and `NAME_retained_difference`, on the pairs of
        trials in which neither the policy nor the baseline has terminal loss. A `stratum` is one
        turn rate, the mean of `all` within each trial cluster, or `growth`: the value at the
        highest turn rate minus that at the lowest.
    """
    resampler = Resampler(metrics.sizes["cluster"], seed, settings)
    baselines = [metrics.indexes["policy"].get_loc(name) for name in BASELINES]
    is_lost = metrics.terminal_loss.values.astype(bool)
    nan_if_lost = np.where(is_lost[..., None] | is_lost[:, :, None, baselines], np.nan, 0)
    variables = {}
    for name, metric in metrics.items():
        _, label, units, _, bounds = METRICS[str(name)]
        levels = compute_strata(metric.values)
        differences = subtract_paired(levels[:, :, None], levels[:, None, baselines])
        means = resampler.compute_interval(levels)
        means[:, :-1] = means[:, :-1].clip(*bounds)
        retained = metric.values[..., None] + nan_if_lost
        retained_differences = compute_strata(retained - metric.values[:, :, None, baselines])
        summaries = {
            "": ("policy stratum statistic", means, label),
            "_median": (
                "policy",
                metric.to_series().groupby("policy", sort=False).median(),
                f"median over trials of {label}",
            ),
            "_difference": (
                "policy baseline stratum statistic",
                compute_paired_interval(resampler, differences),
                f"{label}, policy minus baseline",
            ),
            "_by_cluster": (
                "cluster policy baseline",
                differences[..., 0],
                f"{label}, policy minus baseline",
            ),
            "_retained": (
                "policy baseline statistic",
                resampler.compute_interval(compute_strata(retained)[..., 0]).clip(*bounds),
                f"{label}, where policy and baseline both keep the track",
            ),
            "_retained_difference": (
                "policy baseline stratum statistic",
                compute_paired_interval(resampler, retained_differences),
                f"{label}, policy minus baseline, where both keep the track",
            ),
        }
        for suffix, summary in summaries.items():
            variables[f"{name}{suffix}"] = create_variable(*summary, units)
    variables["retained_share"] = create_variable(
        "policy baseline",
        np.isfinite(nan_if_lost).mean(axis=(0, 1)),
        "share of the pairs of trials in which both keep the track",
    )
    coordinates = {
        "cluster": metrics.cluster.variable,
        "policy": metrics.policy.variable,
        "baseline": create_variable("baseline", BASELINES, "policy that is subtracted"),
        "stratum": create_variable("stratum", list_strata(metrics), "turn rates", "degree/s"),
        "statistic": create_variable(
            "statistic", ["value", "low", "high"], "mean, or limit of its interval"
        ),
        "confidence": create_variable("", settings.confidence, "confidence level"),
    }
    return xr.Dataset(variables, coordinates)


def list_strata(metrics: xr.Dataset) -> list[str]:
    """List the labels of the last axis of `compute_strata`."""
    return ["all", *(f"{rate:g}" for rate in metrics.turn_rate.values), "growth"]


def compute_strata(values: Array) -> Array:
    """Convert `values` of shape (cluster, turn_rate, ...) to shape (cluster, ..., stratum)."""
    by_rate = np.moveaxis(values, 1, -1)
    with np.errstate(invalid="ignore"):
        overall = np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1)
    growth = by_rate[..., -1:] - by_rate[..., :1]
    return np.concatenate([overall[..., None], by_rate, growth], axis=-1)
