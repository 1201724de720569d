import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hermix
from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import BUILT_IN_POLICIES, Scenario
from hermix.studies.datasets import concatenate_datasets
from hermix.studies.radar.metrics import compute_trial_metrics
from hermix.studies.radar.trials import run_trials

SHORT_SCENARIO = {"revisits": 12, "turn_rates": [2, 12]}


def run_short_trials(policies=POLICIES, clusters=(1, 2, 3), **overrides):
    return run_trials(Scenario(**SHORT_SCENARIO | overrides), policies, 0, clusters)


def test_evaluations_are_counted_and_diagnostics_are_not():
    counts = run_short_trials().evaluations.mean(["cluster", "turn_rate", "revisit"])
    assert tuple(counts.policy.values) == BUILT_IN_POLICIES
    assert_array_equal(counts, [9, 9, 81, 0, 0, 8])


@pytest.mark.parametrize(
    "overrides", [{}, {"turn_rates": [6]}, {"noise_follows_gain": True, "telescoped": True}]
)
def test_records_are_independent_of_batch_and_thread_count(overrides):
    with hermix.threads(7):
        batched = run_short_trials(clusters=range(1, 10), **overrides)
    with hermix.threads(1):
        unbatched = concatenate_datasets(
            [run_short_trials(clusters=[n], **overrides) for n in range(1, 10)], "cluster"
        )
    xr.testing.assert_identical(batched, unbatched)


def test_crossing_180_degrees_gives_the_rotated_metrics():
    east, west = (
        run_short_trials(clusters=range(1, 7)),
        run_short_trials(clusters=range(1, 7), bearing=180),
    )
    assert (np.diff(np.sign(west.truth.sel(state="y"))) != 0).any()
    # A flat objective leaves ties, whose ranks rounding decides.
    metrics = [compute_trial_metrics(records).drop_vars("spearman") for records in (east, west)]
    xr.testing.assert_allclose(*metrics, atol=1e-6)


def test_without_lag_the_nominal_action_is_the_prediction():
    records = run_short_trials(lag=0)
    assert_allclose(records.action.sel(policy="nominal"), records.action.sel(policy="predicted"))
    assert not records.regret.sel(policy="grid").any()


def test_flat_objective_is_excluded_and_counted():
    metrics = compute_trial_metrics(
        run_short_trials(beam_scale=0.01, lag=2, position_error=1, tracker_noise=0.01)
    )
    fitted = metrics.sel(policy="hermite")
    assert (fitted.nrmse_excluded == 1).all()
    assert (fitted.spearman_excluded > 0).all()
    assert (fitted.terminal_loss == 1).all()


def test_policy_class_is_instantiated_per_batch():
    class CountingPolicy:
        call_count = 0

        def __call__(self, step):
            self.call_count += 1
            return np.full_like(step.random, self.call_count / 10)

    with hermix.threads(3):
        u = run_short_trials({"counting": CountingPolicy}).u
    assert (u == u.revisit / 10).all()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda step: step.random + 5, "must return u from"),
        (lambda step: [0, 0], "shape"),
        (lambda step: step.random * np.nan, "finite"),
        (lambda step: step.objective([0, 0]), "u must have shape"),
    ],
)
def test_invalid_policy_action_raises_value_error(policy, message):
    with pytest.raises(ValueError, match=message):
        run_short_trials({"invalid": policy})


def test_skipping_diagnostics_changes_no_other_record():
    expected = run_short_trials()
    actual = run_trials(Scenario(**SHORT_SCENARIO), POLICIES, 0, (1, 2, 3), diagnostics=False)
    skipped = ["regret", "action_error", "objective_range", "surrogate_rmse", "spearman"]
    assert actual[skipped].to_dataarray().isnull().all()
    xr.testing.assert_identical(actual.drop_vars(skipped), expected.drop_vars(skipped))


def test_nees_and_predicted_clipped_match_the_beliefs_that_policies_see():
    steps = []

    def record_step(step):
        steps.append(step)
        return step.predicted

    with hermix.threads(1):
        records = run_short_trials({"recording": record_step}, turn_rates=[12]).squeeze()
    for revisit, next_step in enumerate(steps[1:], start=1):
        posterior, actual = next_step.previous_belief, records.sel(revisit=revisit)
        errors = posterior.mean - actual.truth.values
        expected = np.einsum("ti,tij,tj->t", errors, np.linalg.inv(posterior.covariance), errors)
        assert_allclose(actual.nees, expected)
    assert 0 < records.predicted_clipped.mean() < 1
    assert_array_equal(records.predicted_clipped, (abs(records.u) == 2).any("axis"))


def test_tasks_survive_pickling(monkeypatch):
    def map_pickled(function, tasks):
        return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(t))) for t in tasks]

    expected = run_short_trials()
    monkeypatch.setattr("hermix.studies.runner.map_parallel", map_pickled)
    xr.testing.assert_identical(run_short_trials(), expected)
