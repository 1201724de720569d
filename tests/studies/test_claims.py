import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Scenario
from hermix.settings.studies import Bootstrap, Parzen, Planar
from hermix.studies.entropy.claims import evaluate_parzen_claims, evaluate_planar_claims
from hermix.studies.entropy.parzen import run_parzen_sweep
from hermix.studies.entropy.planar import run_planar_sweep
from hermix.studies.radar.claims import evaluate_counts, evaluate_replications
from hermix.studies.radar.coverage import measure_coverage
from hermix.studies.radar.intervals import compute_intervals
from hermix.studies.radar.metrics import compute_trial_metrics
from hermix.studies.radar.replications import (
    REPLICATED_POLICIES,
    merge_replications,
    run_replication,
)
from hermix.studies.radar.robustness import build_robustness_map
from hermix.studies.radar.trials import run_trials

SCENARIO, BOOTSTRAP = Scenario(revisits=15, turn_rates=[2, 12]), Bootstrap(resamples=500)


@pytest.fixture(scope="module")
def metrics():
    return compute_trial_metrics(run_trials(SCENARIO, POLICIES, 0, range(1, 13)))


def get_verdicts(results):
    return {result.claim.id: result.verdict for result in results}


def evaluate_pooled(*replications):
    results = evaluate_replications(merge_replications(replications), 0, BOOTSTRAP)
    return {result.claim.id: result for result in results}


def set_detection_gain(metrics, gain):
    """Return a copy of `metrics` in which Hermite's detection rate is Taylor's plus `gain`."""
    result = metrics.copy(deep=True)
    result.detection_rate.loc[{"policy": "hermite"}] = (
        metrics.detection_rate.sel(policy="taylor") + gain
    )
    return result


def test_replications_take_consecutive_trial_clusters(metrics):
    pooled = merge_replications(run_replication(SCENARIO, 0, 3, number) for number in (1, 2))
    assert pooled.replication.values.tolist() == [1, 1, 1, 2, 2, 2]
    expected = metrics.sel(policy=REPLICATED_POLICIES, cluster=slice(1, 6))
    xr.testing.assert_identical(pooled.drop_vars("replication"), expected)


def test_differences_are_paired(metrics):
    intervals = compute_intervals(set_detection_gain(metrics, 0.5), 0, BOOTSTRAP)
    pair = intervals.detection_rate_difference.sel(policy="hermite", baseline="taylor")
    assert_allclose(pair.sel(stratum=["all", "2", "12"]), 0.5)
    assert_allclose(pair.sel(stratum="growth"), 0, atol=1e-12)


def test_retained_metrics_omit_pairs_in_which_either_loses_the_track(metrics):
    gains = np.full((12, 2), 0.1)
    gains[0, 1], gains[1, 0] = 0.7, -0.3
    modified = set_detection_gain(metrics, gains)
    modified.terminal_loss[:] = 0
    modified.terminal_loss.loc[1, 12, "taylor"] = modified.terminal_loss.loc[2, 2, "hermite"] = 1
    modified.terminal_loss.loc[3, 2, "predicted"] = 1
    intervals = compute_intervals(modified, 0, BOOTSTRAP)
    pair = intervals.sel(policy="hermite", baseline="taylor", stratum="all", statistic="value")
    assert pair.retained_share == pytest.approx(22 / 24)
    assert pair.detection_rate_difference == pytest.approx(gains.mean())
    assert pair.detection_rate_retained_difference == pytest.approx(0.1)


def test_verdict_pools_replications_and_rate_evaluates_each_alone(metrics):
    replications = [set_detection_gain(metrics, gain) for gain in (0.058, 0.06, 0.07, 0.04)]
    result = evaluate_pooled(*replications)["detection_rises"]
    assert result.measured.value == pytest.approx(0.057)
    assert (result.verdict, result.replication_rate.value) == ("reproduced", 0.75)


def test_too_few_trial_clusters_leave_claims_unresolved(metrics):
    results = evaluate_pooled(metrics.isel(cluster=slice(4))).values()
    assert {r.verdict for r in results if r.claim.criterion.is_evidence} == {"unresolved"}


def test_radar_verdicts_flip_when_the_surrogates_swap(metrics):
    swapped = metrics.assign_coords(policy=["taylor", "hermite", *metrics.policy.values[2:]])
    before, after = (evaluate_pooled(*[run] * 5) for run in (metrics, swapped))
    for claim in ("nrmse_falls", "regret_falls", "all_clusters_regret"):
        assert before[claim].verdict in ("reproduced", "same direction")
        assert after[claim].verdict == "not reproduced"
    robustness = build_robustness_map([("a", metrics), ("b", swapped)], 0, BOOTSTRAP)
    assert robustness.standing.sel(claim="Regret falls").values.tolist() == ["holds", "reverses"]


def test_evaluation_counts_must_match_the_paper(metrics):
    assert evaluate_counts(metrics).verdict == "reproduced"
    miscounted = metrics.assign(evaluations=metrics.evaluations + (metrics.policy == "grid"))
    assert evaluate_counts(miscounted).verdict == "not reproduced"


def test_claims_about_absent_turn_rates_are_not_comparable(metrics):
    verdicts = get_verdicts(evaluate_pooled(metrics.assign_coords(turn_rate=[2, 11])).values())
    assert verdicts["detection_rises_at_12"] == verdicts["detection_gain_grows"] == "not comparable"


@pytest.mark.parametrize("confidence", [0.6, 0.95])
def test_measured_coverage_of_normal_gains_is_the_confidence(metrics, confidence):
    gains = np.random.default_rng(0).normal(size=(480, 2))
    pooled = set_detection_gain(merge_replications([metrics] * 40), gains)
    coverage = measure_coverage(pooled, 15, 0, Bootstrap(resamples=600, confidence=confidence))
    studentised, percentile = coverage.coverage.sel(id="detection_rises").values
    assert studentised == pytest.approx(confidence, abs=0.12 * (1 - confidence) ** 0.5)
    assert percentile < studentised


def test_planar_verdicts_follow_the_data():
    sweep = run_planar_sweep(Planar(points=31))
    assert float(abs(sweep.error.sel(estimator="gh41")).max()) == pytest.approx(9.836e-6, abs=1e-9)
    assert set(get_verdicts(evaluate_planar_claims(sweep)).values()) == {"reproduced"}
    corrupted = sweep.assign(error=abs(sweep.error) + 1, bounds=-sweep.bounds)
    assert set(get_verdicts(evaluate_planar_claims(corrupted)).values()) == {"not reproduced"}


def test_parzen_verdicts_follow_the_data():
    sweep = run_parzen_sweep(0, Parzen(points=17))
    assert set(get_verdicts(evaluate_parzen_claims(sweep)).values()) == {"reproduced"}
    corrupted = sweep.assign(
        error=xr.ones_like(sweep.error), least_entropy=sweep.cancelling_entropy
    )
    assert set(get_verdicts(evaluate_parzen_claims(corrupted)).values()) == {"not reproduced"}


def test_replications_without_intervals_resolve_no_claim_about_one_run(metrics):
    results = evaluate_pooled(*(metrics.isel(cluster=[n, n + 1]) for n in range(0, 12, 2)))
    assert results["all_clusters_surrogate_rmse"].verdict == "unresolved"
    assert all(np.isnan(result.replication_rate.value) for result in results.values())
