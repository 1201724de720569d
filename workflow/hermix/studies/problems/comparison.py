"""Intervals for an experiment's metrics, and a verdict on each paired difference."""

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.settings.problems import ENTROPY_POLICY
from hermix.settings.studies import Bootstrap
from hermix.studies.datasets import create_variable
from hermix.studies.statistics.bootstrap import Resampler
from hermix.studies.statistics.paired import compute_paired_interval, subtract_paired


def compare_policies(trials: xr.Dataset, seed: int, settings: Bootstrap) -> xr.Dataset:
    """Add intervals and verdicts to the result of `merge_batches`.

    The entropy policy is compared with each baseline, and every other policy with it.

    Parameters
    ----------
    trials : xarray.Dataset
    seed : int
    settings : Bootstrap

    Returns
    -------
    xarray.Dataset
        `trials` with `metric_interval`, `error_interval`, `best_baseline`, and for each comparison
        the `difference` (`contender` minus `reference`) and its `verdict`.
    """
    resampler = Resampler(trials.sizes["trial"], seed, settings)
    values = trials.metric_value
    pairs = [
        (ENTROPY_POLICY, name) if is_baseline else (name, ENTROPY_POLICY)
        for name, is_baseline in zip(trials.policy.values, trials.is_baseline.values, strict=True)
        if name != ENTROPY_POLICY
    ]
    pairs.sort(key=lambda pair: pair[0] != ENTROPY_POLICY)
    contenders, references = np.array(pairs).T
    scale = abs(values).mean(["trial", "policy"]).values
    paired_values = (values.sel(policy=names).values for names in (contenders, references))
    differences = compute_paired_interval(resampler, subtract_paired(*paired_values, scale), scale)
    bounds = trials.metric_min.values[:, None], trials.metric_max.values[:, None]
    means = values.isel(metric=0, policy=trials.is_baseline.values).mean("trial")
    best_index = np.argsort(-means.values if trials.better[0] == "higher" else means.values)[0]
    return trials.assign(
        best_baseline=create_variable(
            "",
            str(means.policy.values[best_index]),
            "baseline with the best mean of the first metric",
        ),
        metric_interval=create_variable(
            "policy metric statistic",
            resampler.compute_interval(values.values).clip(*bounds),
            "mean of the metric, in metric_units",
        ),
        error_interval=create_variable(
            "policy revisit statistic",
            resampler.compute_interval(trials.error.mean("target").values),
            f"mean {trials.error.long_name}",
            trials.error.units,
        ),
        difference=create_variable(
            "comparison metric statistic", differences, "contender minus reference, in metric_units"
        ),
        verdict=create_variable(
            "comparison metric",
            assign_verdicts(differences, trials.better.values),
            "outcome for the contender",
        ),
    ).assign_coords(
        statistic=create_variable("statistic", ["value", "low", "high"], "statistic"),
        contender=create_variable("comparison", contenders, "policy that is judged"),
        reference=create_variable("comparison", references, "policy that it is compared with"),
    )


def assign_verdicts(intervals: Array, better: Array) -> Array:
    """Return "wins", "ties" or "loses" for each (value, low, high) in `intervals`.

    A difference ties if its interval includes 0. It is "unresolved" without an interval, and has
    an empty verdict where `better`, which is "lower" or "higher" for each metric, is empty.

    Examples
    --------
    >>> assign_verdicts(np.array([[-2, -3, -1], [1, -1, 3]]), np.array(["lower", "higher"]))
    array(['wins', 'ties'], dtype='<U10')
    """
    low, high, is_lower_better = intervals[..., 1], intervals[..., 2], better == "lower"
    conditions = {
        "": better == "",
        "unresolved": np.isnan(low),
        "wins": np.where(is_lower_better, high < 0, low > 0),
        "loses": np.where(is_lower_better, low > 0, high < 0),
    }
    return np.select(list(conditions.values()), list(conditions), "ties")
