"""Experiments: tuning, common random numbers, verdicts, and the built-in problems' models."""

from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hermix
from hermix.problems import bearing_only, multi_target, search
from hermix.problems.catalogue import EXPERIMENTS, assemble_experiment
from hermix.problems.experiment import TunedPolicy
from hermix.problems.general_policies import list_general_policies
from hermix.reporting.animation import build_animation
from hermix.reporting.figures.problems import plot_problem_errors, plot_problem_trial
from hermix.reporting.problems import build_problem_tables, render_problem_page
from hermix.seeding import create_rng
from hermix.settings.config import Settings, SettingsError
from hermix.settings.problems import BUILT_IN_PROBLEMS, PLANNING_POLICIES, Problems
from hermix.settings.studies import Bootstrap
from hermix.studies.problems.comparison import compare_policies
from hermix.studies.problems.diagnostics import explain_missing_detections
from hermix.studies.problems.results import merge_batches
from hermix.studies.problems.trials import list_group_policies, simulate_experiment
from hermix.studies.problems.tuning import (
    check_tuning_budget,
    rank_variants,
    select_best_variants,
    tune_policies,
)
from hermix.studies.statistics.paired import assign_verdicts, estimate_required_trials
from hermix.tracking import GaussianSumTracker, Metric, draw_trials, simulate_trials
from hermix.tracking.policies import minimise_entropy, select_predicted_action
from hermix.tracking.recorded_truth import RecordedTruth
from hermix.tracking.simulation import iterate_revisits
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
    tuning, batches, simulate = [], [], partial(simulate_experiment, experiment)
    for group in ("built-in", *experiment.policies):
        policies = list_group_policies(experiment, group)
        tuning.append(tune_policies(simulate, policies, 0, range(1, tuning_trial_count + 1)))
        variants = select_best_variants(policies, rank_variants(tuning[-1:]))
        for trials in batched(range(1, trial_count + 1), batch_size, strict=False):
            batches.append(simulate_experiment(experiment, variants, 0, trials))
    return merge_batches(batches, metrics or {}).assign(rank_variants(tuning))


def create_own_experiment(truth=None, tracker=None, **options):
    truth, tracker = truth or RandomWalk(1, revisit_count=12), tracker or create_kalman_filter(1)
    models = {"truth": truth, "sensor": BeamSensor, "tracker": tracker}
    return assemble_experiment(None, models, **options)


def run_own_experiment(trial_count=30, metrics=None, batch_size=100, **options):
    experiment = create_own_experiment(**options)
    return run_experiment(experiment, trial_count, trial_count, metrics, batch_size)


@pytest.fixture(scope="module")
def result():
    trials = run_own_experiment(
        policies={"tuned": TunedPolicy(select_offset_action, {"offset": [4, 0, -5]})},
        metrics={"hits": Metric(lambda r: r["detected"].sum(axis=(1, 2)), "hits", better="higher")},
    )
    return compare_policies(trials, 0, Bootstrap(resamples=500), ["tuned"])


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
    is_selected = (result.contender == "entropy") & (result.reference == "random")
    verdicts = result.verdict.isel(comparison=is_selected).squeeze()
    actual = verdicts.sel(metric=["mean_error", "hits", "median_nees"]).values.tolist()
    assert actual == ["wins", "wins", ""]


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ([-2, -3, -1], ["wins", "loses"]),
        ([2, 1, 3], ["loses", "wins"]),
        ([0, 0, 0], ["equivalent"] * 2),
        ([0, -5, 5], ["equivalent"] * 2),
        ([2, -1, 5.1], ["unresolved"] * 2),
        ([-2, -5.1, 1], ["unresolved"] * 2),
        ([1, np.nan, np.nan], ["unresolved"] * 2),
    ],
)
def test_verdicts_follow_interval_direction_and_margin(interval, expected):
    better, reference_mean = np.array(["lower", "higher"]), np.array(-100)
    assert assign_verdicts(np.array([interval]), better, reference_mean).tolist() == expected


def test_required_trials_make_a_normal_interval_exclude_zero():
    means, deviation = np.array([-0.3, 0.11, 0]), 2
    radius = 1.96 * deviation / 50**0.5
    counts = estimate_required_trials(means[:, None] + [0, -radius, radius], np.array(50))
    assert_array_equal(counts, [171, 1270, np.nan])  # The ceiling of (1.96 · 2 / mean)².


def test_summary_uses_tuning_scores_and_own_baselines(result):
    def list_summary_rows(trials, own_policies):
        compared = compare_policies(trials, 0, Bootstrap(resamples=100), own_policies)
        return [tuple(row[1:4]) for row in build_problem_tables({"own": compared})[0].rows]

    trials = result.drop_dims(["comparison", "statistic"])
    assert list_summary_rows(trials, ["tuned", "random"])[-1] == ("your policy", "tuned", "random")
    assert list_summary_rows(trials, ["tuned"])[0][::2] == ("selected policy", "predicted")
    # Reversing the tuning scores selects another baseline, although it loses the reported trials.
    trials = trials.assign(variant_rank=-trials.variant_rank)
    assert list_summary_rows(trials, ["tuned"])[-1] == ("your policy", "tuned", "random")


def test_planning_policy_is_compared_on_its_own_trials():
    experiment = create_own_experiment()
    names = "entropy", PLANNING_POLICIES[0], "random"
    simulate = partial(simulate_experiment, experiment)
    policies = dict(
        zip(names, [select_predicted_action, *[experiment.baselines["random"]] * 2], strict=True)
    )
    batches = [
        simulate([(name, policies[name]) for name in group], 0, range(1, count + 1))
        for group, count in [(names[::2], 30), (names[1:2], 20)]
    ]
    ranking = rank_variants([tune_policies(simulate, policies, 0, [1, 2, 3])])
    result = compare_policies(merge_batches(batches, {}).assign(ranking), 0, Bootstrap())
    main = result.isel(metric=0, comparison=result.question == "planning ahead").squeeze()
    values = main.metric_value[:20]
    differences = values.sel(policy=names[1]) - values.sel(policy="entropy")
    assert main.trial_count == 20
    expected = stats.ttest_1samp(differences, 0).confidence_interval()
    assert_allclose(main.difference, [differences.mean(), *expected], rtol=0.15)


@pytest.mark.parametrize("name", BUILT_IN_PROBLEMS)
def test_built_in_policies_share_one_tuning_budget(name):
    experiment, budget = EXPERIMENTS[name](), Problems().tuning_variants
    check_tuning_budget({**list_general_policies(experiment), **experiment.baselines}, budget)
    with pytest.raises(ValueError, match=r"'mine'.*problems\.tuning_variants; its grid has 21"):
        check_tuning_budget({"mine": TunedPolicy(print, {"gain": range(21)})}, budget)


def test_animation_shows_the_first_trials_belief_and_footprint(result):
    animation, trial = build_animation(result), result.isel(trial=0, target=0, state=0, axis=0)
    assert animation["labels"] == ["revisit", "state coordinate 0"]
    assert_allclose(np.array(animation["truth"])[:, 0].T, [result.revisit, trial.truth], 1e-7)
    for frames in animation["policies"]:
        records = trial.sel(policy=frames["name"])
        weights, _, means, *_ = np.array(frames["beliefs"])[:, 0].T
        assert_allclose((weights * means).sum(axis=0), records.estimate, rtol=1e-6)
        positions = np.linspace(*records.footprint_corner.values[:, :, 1].T, 32, axis=1)
        expected = 0.9 * np.exp(-0.5 * (positions - records.u.values[:, None]) ** 2)
        assert_allclose(records.footprint[:, 0], expected, atol=1e-6)


def test_regret_agrees_with_a_grid_search(result):
    problem = create_own_experiment().problem
    trials = draw_trials(problem, [create_rng(0, "problems", index) for index in (1, 2)])
    revisit = list(iterate_revisits(problem, trials, minimise_entropy))[4]
    minima = revisit.step.objective(np.linspace(-8, 8, 801)[:, None]).min(axis=1)
    expected = revisit.step.objective(revisit.u[:, None])[:, 0] - minima
    assert_allclose(result.regret[:2, 1], expected.clip(0), atol=1e-3)
    assert f"at {result.regret.size} decisions" in render_test_page(result)


def render_test_page(result):
    settings = Problems().model_dump() | {"seed": 0, "bootstrap": Bootstrap().model_dump()}
    figures = "problem_trial", "problem_errors"
    settings["captions"] = dict.fromkeys(figures, "")
    return render_problem_page(settings, {"own": result}, {f"{f}_own": b"" for f in figures})


def test_page_starts_with_notice_if_recording_is_outside_the_box(result):
    truth = RecordedTruth(np.full((1, 3, 1, 1), 500.0))
    trials = run_experiment(create_own_experiment(truth=truth), 2)
    page = render_test_page(compare_policies(trials, 0, Bootstrap(resamples=100)))
    first_paragraph = page[page.index("<p>") : page.index("</p>")]
    assert "own: no policy detected anything" in first_paragraph
    assert "needs 500 on action axis 0, which runs from -8 to 8" in first_paragraph
    assert "no policy detected" not in render_test_page(result)


def test_missing_detections_are_attributed_to_a_wrong_prior():
    tracker = GaussianSumTracker(np.eye(1), np.eye(1), hermix.GaussianMixture([1], [900], [1]))
    problem = create_own_experiment(tracker=tracker).problem
    assert "prior covers" in explain_missing_detections(problem, draw_test_trials(problem))


def test_results_do_not_depend_on_threads_batches_or_other_policies(result):
    with hermix.threads(3):
        estimates = run_own_experiment(batch_size=17).estimate
    xr.testing.assert_equal(estimates, result.estimate.sel(policy=estimates.policy))


def test_tables_and_figures_show_one_dimensional_problem(result):
    _, metrics, *_ = build_problem_tables({"own": result})
    assert_allclose(metrics.rows[0][2].value, result.metric_value[:, 0, 0].mean())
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
        ({"base": "search", "objective": "entropy"}, "should be information_gain, position_error"),
        ({"base": "search", "baselines": {"a": "a.py:b"}, "policies": {"a": "a.py:b"}}, "both"),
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
