"""Intervals for an experiment's metrics, and a verdict on each paired difference."""

from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from hermix.settings.problems import PLANNING_POLICIES
from hermix.settings.studies import Bootstrap
from hermix.studies.datasets import create_variable
from hermix.studies.statistics.bootstrap import Resampler
from hermix.studies.statistics.paired import (
    assign_verdicts,
    compute_paired_interval,
    estimate_required_trials,
    subtract_paired,
)

type _Pair = tuple[str, str]  # A contender, and the reference that it is compared with.


def compare_policies(
    trials: xr.Dataset, seed: int, settings: Bootstrap, own_policies: Collection[str] = ()
) -> xr.Dataset:
    """Add intervals and verdicts to the merged trials of an experiment.

    Parameters
    ----------
    trials : xarray.Dataset
        The results of `merge_batches` and `rank_variants`.
    seed : int
    settings : Bootstrap
    own_policies : collection of str
        The names of the user's policies and baselines.

    Returns
    -------
    xarray.Dataset
        `trials` with `metric_interval`, `error_interval`, the `best_policy` and `best_baseline` of
        the tuning trials, and for each comparison the `difference` (`contender` minus `reference`),
        its `verdict`, its `trial_count` and the `required_trial_count` of an unresolved one.
    """
    resampler = Resampler(trials.sizes["trial"], seed, settings)
    values = trials.metric_value
    is_general = ~trials.is_baseline & ~trials.policy.isin(list(own_policies))
    general, baselines = (
        trials.policy[mask].values.tolist() for mask in (is_general, trials.is_baseline)
    )
    questions = _list_comparisons(trials, general, baselines, own_policies)
    contenders, references = np.array(list(questions)).T
    contender_values, reference_values = (
        values.sel(policy=names).values for names in (contenders, references)
    )
    scale = abs(values).median(["trial", "policy"]).values
    differences = subtract_paired(contender_values, reference_values, scale)
    intervals = compute_paired_interval(resampler, differences, scale)
    is_paired = ~np.isnan(differences)
    counts = is_paired.sum(axis=0)
    reference_means = reference_values.sum(axis=0, where=is_paired) / np.maximum(counts, 1)
    verdicts = assign_verdicts(intervals, trials.better.values, reference_means)
    required_counts = estimate_required_trials(intervals, counts)
    bounds = trials.metric_min.values[:, None], trials.metric_max.values[:, None]
    by_comparison = "comparison metric"
    variables: dict[str, tuple[Any, ...]] = {
        "best_policy": ("", _select_best(trials, general), "best general policy in tuning"),
        "best_baseline": ("", _select_best(trials, baselines), "best baseline in tuning"),
        "metric_interval": (
            "policy metric statistic",
            resampler.compute_interval(values.values).clip(*bounds),
            "mean of the metric, in metric_units",
        ),
        "error_interval": (
            "policy revisit statistic",
            resampler.compute_interval(trials.error.mean("target").values),
            f"mean {trials.error.long_name}",
            trials.error.units,
        ),
        "difference": (
            f"{by_comparison} statistic",
            intervals,
            "contender minus reference, in metric_units",
        ),
        "verdict": (by_comparison, verdicts, "outcome for the contender"),
        "trial_count": (by_comparison, counts, "trials in which both policies have a value"),
        "required_trial_count": (
            by_comparison,
            np.where(verdicts == "unresolved", required_counts, np.nan),
            "trials that would resolve the observed difference",
        ),
    }
    coordinates: dict[str, tuple[Any, ...]] = {
        "statistic": ("statistic", ["value", "low", "high"], "statistic"),
        "contender": ("comparison", contenders, "policy that is judged"),
        "reference": ("comparison", references, "policy that it is compared with"),
        "question": (
            "comparison",
            list(questions.values()),
            "why the summary shows it, if it does",
        ),
    }
    return trials.assign(
        {name: create_variable(*arguments) for name, arguments in variables.items()}
    ).assign_coords({name: create_variable(*arguments) for name, arguments in coordinates.items()})


def _list_comparisons(
    trials: xr.Dataset, general: list[str], baselines: list[str], own_policies: Collection[str]
) -> dict[_Pair, str]:
    """Return every pair to compare, with its label in the summary or else an empty string.

    Each policy is compared with every baseline, and with the general policies before it. Without
    baselines, every pair of policies is compared.
    """
    contenders = trials.policy[~trials.is_baseline].values.tolist()
    questions = {
        (name, reference): "" if baselines else "your policy"
        for index, name in enumerate(contenders)
        for reference in baselines + (general if baselines else contenders)[:index]
    }
    best_baseline = _select_best(trials, baselines)
    own_baselines = [name for name in baselines if name in own_policies] or [best_baseline]
    planning = [name for name in general if name in PLANNING_POLICIES]
    greedy = [name for name in general if name not in planning]
    selected = _select_best(trials, general)
    summary = {
        (selected, _find_strongest(trials, baselines)): "strongest baseline",
        (selected, best_baseline): "selected policy",
        (_select_best(trials, planning), _select_best(trials, greedy)): "planning ahead",
    } | {
        (name, baseline): "your policy"
        for name in contenders[len(general) :]
        for baseline in own_baselines
    }
    return questions | {pair: label for pair, label in summary.items() if pair in questions}


def _select_best(trials: xr.Dataset, names: list[str]) -> str:
    """Return the policy of `names` with the best score on the tuning trials, or else ""."""
    ranked_policies = trials.variant_policy.values[trials.variant_rank.values.argsort()]
    return next((str(name) for name in ranked_policies if name in names), "")


def _find_strongest(trials: xr.Dataset, names: list[str]) -> str:
    """Return the policy of `names` with the best main metric on the reported trials, or else ""."""
    main = trials.isel(metric=0)
    losses = main.metric_value.mean("trial") * (-1 if main.better == "higher" else 1)
    return min(names, key=lambda name: losses.sel(policy=name).item(), default="")
