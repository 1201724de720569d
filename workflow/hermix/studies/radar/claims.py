"""The paper's claims about the radar benchmark (§10 and §11), and what each one measures."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.settings.studies import Bootstrap
from hermix.studies.claims import Claim, ClaimResult
from hermix.studies.radar.intervals import compute_strata, list_strata
from hermix.studies.radar.metrics import METRICS
from hermix.studies.radar.targets import MISFIT_UNITS, TAYLOR_TARGETS
from hermix.studies.statistics.bootstrap import MIN_CLUSTER_COUNT, Resampler
from hermix.studies.statistics.paired import subtract_paired
from hermix.studies.statistics.verdicts import (
    UNDEFINED,
    Condition,
    Context,
    Effect,
    IntervalEstimate,
    Level,
    RunCondition,
    Target,
    Verdict,
    estimate_replication_rate,
)

_PAPER_EVALUATIONS = {"hermite": 9, "taylor": 9, "grid": 81}
_PAPER_RATE_RANGE = ["2", "12"]


class Mean(NamedTuple):
    """The mean over trial clusters of `policy`'s `metric`, minus `baseline`'s if one is given."""

    metric: str
    policy: str
    baseline: str | None = None
    stratum: str = "all"

    def compute_cluster_values(self, metrics: xr.Dataset) -> Array:
        """Return the value in each trial cluster; NaN if `metrics` lacks the turn rates."""
        strata = list_strata(metrics)
        spans_paper_rates = [strata[1], strata[-2]] == _PAPER_RATE_RANGE
        if self.stratum not in strata or (self.stratum == "growth" and not spans_paper_rates):
            return np.full(metrics.sizes["cluster"], np.nan)
        levels = compute_strata(metrics[self.metric].values)[..., strata.index(self.stratum)]
        by_policy = dict(zip(metrics.policy.values, levels.T, strict=True))
        if self.baseline is None:
            return by_policy[self.policy]
        return subtract_paired(by_policy[self.policy], by_policy[self.baseline])

    def measure_estimate(self, metrics: xr.Dataset, resampler: Resampler) -> IntervalEstimate:
        """Return the mean and its interval."""
        interval = resampler.compute_interval(self.compute_cluster_values(metrics))
        if self.baseline is None:
            interval = interval.clip(*METRICS[self.metric].bounds)
        return IntervalEstimate(*interval)


class FavourableShare(NamedTuple):
    """The share of trial clusters in which Hermite's `metric` is below Taylor's."""

    metric: str

    def measure_estimate(self, metrics: xr.Dataset, resampler: Resampler) -> IntervalEstimate:
        """Return the share among the trial clusters in which the metric is defined."""
        reductions = _select_reduction(self.metric).compute_cluster_values(metrics)
        defined = reductions[~np.isnan(reductions)]
        return IntervalEstimate((defined > 0).mean()) if len(defined) else UNDEFINED


class SurrogateRange(NamedTuple):
    """The two surrogates' means of `metric`, where the paper does not say which is which."""

    metric: str

    def measure_estimate(self, metrics: xr.Dataset, resampler: Resampler) -> IntervalEstimate:
        """Return the mean of the two, with the smaller and the larger as limits."""
        means = metrics[self.metric].sel(policy=["hermite", "taylor"]).values.mean(axis=(0, 1))
        return IntervalEstimate(means.mean(), means.min(), means.max())


type Quantity = Mean | FavourableShare | SurrogateRange


def _select_increase(metric: str, stratum: str = "all") -> Mean:
    return Mean(metric, "hermite", "taylor", stratum)


def _select_reduction(metric: str) -> Mean:
    return Mean(metric, "taylor", "hermite")


def _iterate_claims() -> Iterator[tuple[Claim, Quantity]]:
    """Yield each claim and its quantity, which is positive in the direction of a claimed effect."""
    names = {name: metric.label for name, metric in METRICS.items()}
    for metric, value in TAYLOR_TARGETS.items():
        target = Target(IntervalEstimate(value), MISFIT_UNITS[metric])
        text = f"Taylor's {names[metric]}"
        yield Claim(f"taylor_{metric}", 10, text, target), Mean(metric, "taylor")
    for metric, value, margin in [
        ("surrogate_rmse", 0.5610, 0.25 * 0.5610),
        ("spearman", 0.9464, 0.03),
        ("detection_rate", 0.9429, 0.02),
    ]:
        level = Level(IntervalEstimate(value), margin)
        text = f"Hermite's {names[metric]} is as printed"
        yield Claim(f"hermite_{metric}", 10, text, level), Mean(metric, "hermite")
    effect = Effect(IntervalEstimate(0.6824, 0.6610, 0.7043))
    yield Claim("nrmse_falls", 10, "NRMSE falls", effect), _select_reduction("surrogate_nrmse")
    all_clusters_criterion = RunCondition(
        "equal to 1", lambda share: share.value == 1, IntervalEstimate(1)
    )
    for metric in ("surrogate_rmse", "surrogate_nrmse", "regret", "action_error"):
        text = f"All trial clusters favour Hermite on {names[metric]} (their share)"
        yield (
            Claim(f"all_clusters_{metric}", 10, text, all_clusters_criterion),
            FavourableShare(metric),
        )
    for claim_id, text, stratum, paper in [
        ("detection_rises", "Detection rises", "all", (0.0579, 0.0510, 0.0650)),
        ("detection_rises_at_2", "Detection rises at 2 °/s", "2", (0.037,)),
        ("detection_rises_at_12", "Detection rises at 12 °/s", "12", (0.091,)),
        (
            "detection_gain_grows",
            "The gain in detection grows from 2 to 12 °/s",
            "growth",
            (0.054,),
        ),
    ]:
        claim = Claim(claim_id, 10, text, Effect(IntervalEstimate(*paper)))
        yield claim, _select_increase("detection_rate", stratum)
    for claim_id, text, quantity in [
        ("inside_gate_rises", "The inside-gate rate rises", _select_increase("inside_gate_rate")),
        ("beam_error_falls", "Beam error falls", _select_reduction("beam_error")),
        ("regret_falls", "Regret falls", _select_reduction("regret")),
    ]:
        yield Claim(claim_id, 11, text, Effect()), quantity
    no_effect_criterion = RunCondition(
        "interval includes 0", IntervalEstimate.contains_zero, needs_interval=True
    )
    text = "No clear effect on temporary loss (its fall)"
    yield (
        Claim("temporary_loss", 10, text, no_effect_criterion),
        _select_reduction("temporary_loss"),
    )
    text = "Share of epochs excluded from NRMSE (the two surrogates' mean and range)"
    context = Context(IntervalEstimate(0.01295, 0.0115, 0.0144))
    yield Claim("nrmse_excluded", 10, text, context), SurrogateRange("nrmse_excluded")
    for metric in ("terminal_loss", "position_rmse"):
        text = f"The fall in {names[metric]} is less resolved"
        yield Claim(metric, 11, text, Context()), _select_reduction(metric)


RADAR_CLAIMS = list(_iterate_claims())


def evaluate_run(metrics: xr.Dataset, resampler: Resampler) -> list[ClaimResult]:
    """Evaluate `RADAR_CLAIMS` on one run of any scenario, by its own estimates and intervals."""
    results = []
    for claim, quantity in RADAR_CLAIMS:
        measured = quantity.measure_estimate(metrics, resampler)
        verdict = claim.criterion.evaluate_run(measured)
        is_too_small = isinstance(claim.criterion, RunCondition) and not _has_intervals(metrics)
        if is_too_small and verdict != Verdict.NOT_COMPARABLE:
            verdict = Verdict.UNRESOLVED
        results.append(ClaimResult(claim, measured, verdict))
    return results


def _has_intervals(metrics: xr.Dataset) -> bool:
    return metrics.sizes["cluster"] >= MIN_CLUSTER_COUNT


def evaluate_replications(pooled: xr.Dataset, seed: int, settings: Bootstrap) -> list[ClaimResult]:
    """Evaluate `RADAR_CLAIMS` on `pooled` metrics, which have the coordinate `replication`."""
    replications = [metrics for _, metrics in pooled.groupby("replication")]
    resampler = Resampler(replications[0].sizes["cluster"], seed, settings)
    runs = [evaluate_run(metrics, resampler) for metrics in replications]
    overall = evaluate_run(pooled, Resampler(pooled.sizes["cluster"], seed, settings))
    results = []
    for (claim, measured, _, _), *run_results in zip(overall, *runs, strict=True):
        verdicts = [result.verdict for result in run_results]
        verdict = claim.criterion.evaluate_pooled(measured, verdicts, settings.confidence)
        is_defined = _has_intervals(replications[0]) and not np.isnan(measured.value)
        has_rate = claim.criterion.is_evidence and is_defined
        rate = estimate_replication_rate(verdicts, settings.confidence) if has_rate else UNDEFINED
        results.append(ClaimResult(claim, measured, verdict, rate))
    return results


def evaluate_counts(metrics: xr.Dataset) -> ClaimResult:
    """Evaluate the deterministic claim about evaluations per step, on a run that has `grid`."""
    means = metrics.evaluations.mean(["cluster", "turn_rate"])
    counts = {policy: means.sel(policy=policy).item() for policy in _PAPER_EVALUATIONS}
    criterion = Condition(
        "9, 9 and 81 for hermite, taylor and grid",
        lambda _: counts == _PAPER_EVALUATIONS,
        IntervalEstimate(_PAPER_EVALUATIONS["hermite"]),
    )
    claim = Claim("evaluations", 10, "Evaluations per step are 9, 9 and 81 (Hermite's)", criterion)
    measured = IntervalEstimate(counts["hermite"])
    return ClaimResult(claim, measured, criterion.evaluate_run(measured))
