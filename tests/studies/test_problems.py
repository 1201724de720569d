"""Experiments: tuning, common random numbers, verdicts, and the built-in problems' models."""

from dataclasses import replace
from itertools import batched

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hermix
from hermix.problems import bearing_only, multi_target, search
from hermix.problems.catalogue import EXPERIMENTS, assemble_experiment
from hermix.problems.experiment import TunedPolicy
from hermix.reporting.figures.problems import plot_problem_errors, plot_problem_trial
from hermix.reporting.problems import build_problem_tables
from hermix.settings.config import Settings, SettingsError
from hermix.settings.problems import BUILT_IN_PROBLEMS
from hermix.settings.studies import Bootstrap
from hermix.studies.problems.comparison import assign_verdicts, compare_policies
from hermix.studies.problems.results import merge_batches
from hermix.studies.problems.trials import list_group_policies, simulate_experiment
from hermix.studies.problems.tuning import rank_variants, select_best_variants, tune_policies
from hermix.tracking import Metric, simulate_trials
from hermix.tracking.policies import select_predicted_action
from hermix.tracking.recorded_truth import RecordedTruth
from sensing_models import (
    BeamSensor,
    RandomWalk,
    create_first_step,
    create_kalman_filter,
    draw_test_trials,
)


def select_offset_action(step, offset):
    return step.clip(step.predicted + offset)


def run_experiment(experiment, trial_count, tuning_trial_count=1, metrics=None, batch_size=100):
    """Do what the workflow's tuning, trial and merging jobs do."""
    tuning, batches = [], []
    for group in ("built-in", *experiment.policies):
        policies = list_group_policies(experiment, group)
        tuning.append(tune_policies(experiment, policies, 0, range(1, tuning_trial_count + 1)))
        variants = select_best_variants(policies, rank_variants(tuning[-1:]))
        for trials in batched(range(1, trial_count + 1), batch_size, strict=False):
            batches.append(simulate_experiment(experiment, variants, 0, trials))
    return merge_batches(batches, metrics or {}).assign(rank_variants(tuning))


def run_own_experiment(trial_count=30, metrics=None, batch_size=100, **options):
    truth = RandomWalk(1, revisit_count=12)
    models = {"truth": truth, "sensor": BeamSensor, "tracker": create_kalman_filter(1)}
    experiment = assemble_experiment(None, models, **options)
    return run_experiment(experiment, trial_count, 30, metrics, batch_size)


@pytest.fixture(scope="module")
def result():
    trials = run_own_experiment(
        policies={"tuned": TunedPolicy(select_offset_action, {"offset": [4, 0, -5]})},
        metrics={"hits": Metric(lambda r: r["detected"].sum(axis=(1, 2)), "hits", better="higher")},
    )
    return compare_policies(trials, 0, Bootstrap(resamples=500))


def test_tuning_selects_best_variant_on_other_trials(result):
    assert result.variant_chosen.values[-3:].tolist() == [False, True, False]
    errors = result.metric_value.sel(metric="mean_error")
    assert result.variant_score[-2] != errors.sel(policy="tuned").mean()
    # The chosen variant is the policy `predicted`, on the same random numbers.
    assert_array_equal(errors.sel(policy="tuned"), errors.sel(policy="predicted"))


def test_metrics_follow_from_records(result):
    errors = abs(result.estimate - result.truth).squeeze(drop=True).mean("revisit")
    assert_allclose(result.metric_value.sel(metric="mean_error"), errors)


def test_entropy_wins_against_random_pointing(result):
    verdicts = result.verdict.isel(comparison=result.reference == "random").squeeze()
    actual = verdicts.sel(metric=["mean_error", "hits", "median_nees"]).values.tolist()
    assert actual == ["wins", "wins", ""]


def test_verdicts_follow_interval_and_direction():
    intervals = np.array([[[-2, -3, -1]], [[2, 1, 3]], [[0, 0, 0]], [[1, np.nan, np.nan]]])
    assert assign_verdicts(intervals, np.array(["lower", "higher"])).tolist() == [
        ["wins", "loses"],
        ["loses", "wins"],
        ["ties", "ties"],
        ["unresolved", "unresolved"],
    ]


def test_results_do_not_depend_on_threads_batches_or_other_policies(result):
    with hermix.threads(3):
        estimates = run_own_experiment(batch_size=17).estimate
    xr.testing.assert_equal(estimates, result.estimate.sel(policy=estimates.policy))


def test_tables_and_figures_show_one_dimensional_problem(result):
    summary, metrics, *_ = build_problem_tables({"own": result})
    assert summary.rows[0][3] == "predicted"
    assert_allclose(metrics.rows[0][1].value, result.metric_value[:, 0, 0].mean())
    truth_line = plot_problem_trial(result).axes[0].lines[1]
    assert_array_equal(truth_line.get_ydata(), result.truth[0].squeeze())
    assert len(plot_problem_errors(result).axes[0].lines) == result.sizes["policy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": {"bad": lambda r: r["error"]}}, r"'bad' must return shape \(2,\)"),
        ({"policies": {"random": select_predicted_action}}, "'random' is a built-in policy"),
        ({"metrics": {"mine": Metric(np.ravel, "mine", better="Lower")}}, "got 'Lower'"),
        ({"metrics": {"mean_error": np.ravel}}, "'mean_error' is a built-in metric"),
        ({"position": [1]}, "position must list state coordinates from 0 to 0"),
    ],
)
def test_invalid_experiment_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run_own_experiment(2, **options)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"sensor": "a.py:b"}, "needs truth and tracker, or a base"),
        ({"base": "search", "sensor": "a.py"}, "sensor: should be path/to/file.py:name"),
        ({"base": "search", "truth": "a.csv"}, "needs columns"),
        ({"base": "search", "censor": "a.py:b"}, "did you mean 'sensor'"),
        ({"base": "search", "policies": {"entropy": "a.py:b"}}, "'entropy' is built in"),
    ],
)
def test_invalid_config_entry_is_named(entry, message):
    with pytest.raises(SettingsError, match=rf"problems\.own\.mine.*{message}"):
        Settings.parse_config({"problems": {"own": {"mine": entry}}})


@pytest.mark.parametrize("name", BUILT_IN_PROBLEMS)
def test_built_in_tracker_is_consistent_with_its_truth_and_sensor(name):
    experiment = EXPERIMENTS[name]()
    trials = draw_test_trials(experiment.problem, 60)
    trials = trials._replace(states=trials.states[:8])
    for entry in experiment.baselines.values():
        *_, policy = entry.list_variants().values() if isinstance(entry, TunedPolicy) else [entry]
        nees = simulate_trials(experiment.problem, trials, policy)["nees"]
        assert_allclose(nees.mean(), trials.prior.dimension, rtol=0.35)


@pytest.mark.parametrize("name", BUILT_IN_PROBLEMS)
@pytest.mark.parametrize("target_count", [1, 2])
def test_baselines_accept_recorded_targets(name, target_count):
    truth, rng = EXPERIMENTS[name]().problem.truth, np.random.default_rng(0)
    paths = [truth.sample_states(rng)[:3] for _ in range(target_count)]
    recording = np.hstack([path.reshape(3, -1, path.shape[-1])[:, :1] for path in paths])
    experiment = assemble_experiment(name, {"truth": RecordedTruth(recording[None])})
    trials = run_experiment(experiment, 2)
    assert_array_equal(trials.truth, [recording[1:]] * 2)
    assert trials.metric_value.notnull().all()


def test_acquisition_time_needs_error_to_stay_small():
    errors = np.array([[900, 10, 900, 10], [10, 10, 10, 10], [10, 10, 10, 900]])[..., None]
    assert search.compute_acquisition_time({"error": errors}).tolist() == [4, 1, 5]


def test_largest_covariance_skips_lost_track():
    step = create_first_step(multi_target.create_experiment().problem, 1)
    covariances = np.multiply.outer([1e2, 1e4, 1e8, 1e3, 1e1], np.eye(4))[:, None]
    step.belief = hermix.GaussianMixture([1], step.belief.mean[..., None, :], covariances)
    action = multi_target.select_largest_covariance(step, snr=20, max_deviation=1000)
    assert_allclose(action, step.predicted[:, 1])


def test_invalid_action_error_names_the_policy():
    experiment = replace(bearing_only.create_experiment(), baselines={})
    experiment = replace(experiment, policies={"mine": lambda step: step.random + 99})
    with pytest.raises(ValueError, match="policy 'mine': a policy must return u from"):
        run_experiment(experiment, 1)


def test_fisher_policy_crosses_line_of_sight():
    problem = bearing_only.create_experiment().problem
    prior = hermix.GaussianMixture([1], [[8e3, 0, 0, 0]], [np.diag([4e6, 1e2, 1e-4, 1e-4])])
    tracker = type(problem.tracker)(np.eye(4), np.zeros((4, 4)), prior)
    step = create_first_step(replace(problem, tracker=tracker), 1)
    heading = bearing_only.select_fisher_heading(step, horizon=4)
    assert 60 <= abs(np.degrees(heading.item())) <= 90


def test_position_that_would_mislabel_the_error_is_refused():
    with pytest.raises(ValueError, match=r"defines its error on position \(0, 1\)"):
        assemble_experiment("multi_target", {}, position=(2, 3))
