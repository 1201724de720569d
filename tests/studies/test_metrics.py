"""Each metric's value, against a direct calculation from the truth and the policy's own view."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hermix
from hermix.settings.radar import Scenario
from hermix.studies.radar.metrics import compute_trial_metrics
from hermix.studies.radar.trials import run_trials

SCENARIO = Scenario(revisits=12, turn_rates=[10], gate_radius=0.5)
WIDTHS = np.array([SCENARIO.gate_width, np.radians(SCENARIO.azimuth_width)])
GRID = np.stack(np.meshgrid(*[np.linspace(-2, 2, 9)] * 2), axis=-1).reshape(-1, 2)


@pytest.fixture(scope="module")
def trial():
    """Run a noisy policy. Return the records, the metrics, and each revisit's step."""
    steps = []

    def select_action(step):
        steps.append(step)
        return step.clip(step.predicted + step.random / 4)

    with hermix.threads(1):
        records = run_trials(SCENARIO, {"noisy": select_action}, 0, range(1, 7))
    return records.squeeze(), compute_trial_metrics(records).squeeze(), steps


def compute_target_offsets(records, origins):
    """Return the target's range and azimuth relative to `origins`, in beam widths."""
    x, y = records.truth.values[..., 0], records.truth.values[..., 1]
    return (np.stack([np.hypot(x, y), np.arctan2(y, x)], axis=-1) - origins) / WIDTHS


def map_to_beam_offsets(u):
    return SCENARIO.coordinate_limit * np.tanh(
        SCENARIO.coordinate_scale * u / SCENARIO.coordinate_limit
    )


def test_position_rmse_is_root_mean_square_distance(trial):
    records, metrics, _ = trial
    error = records.estimate - records.truth
    distances = np.hypot(error.sel(state="x"), error.sel(state="y"))
    assert_allclose(metrics.position_rmse, np.linalg.norm(distances, axis=1) / np.sqrt(12))


def test_inside_gate_rate_counts_beam_errors_up_to_gate_radius(trial):
    records, metrics, _ = trial
    errors = np.linalg.norm(compute_target_offsets(records, records.action.values), axis=-1)
    assert 0 < (errors <= 0.5).mean() < 1
    assert_allclose(metrics.beam_error, errors.mean(axis=1))
    assert_allclose(metrics.inside_gate_rate, (errors <= 0.5).mean(axis=1))


def test_beyond_box_rate_counts_targets_beyond_the_farthest_beam(trial):
    records, metrics, _ = trial
    nominal = records.action.values - WIDTHS * map_to_beam_offsets(records.u.values)
    offsets = compute_target_offsets(records, nominal)
    is_beyond = (abs(offsets) > map_to_beam_offsets(SCENARIO.box)).any(axis=-1)
    assert 0 < is_beyond.mean() < 1
    assert_allclose(metrics.beyond_box_rate, is_beyond.mean(axis=1))


def test_action_error_and_regret_are_relative_to_best_of_grid_and_choice(trial):
    records, metrics, steps = trial
    distances, regrets, trials = [], [], np.arange(6)
    for step, u in zip(steps, records.u.transpose("revisit", ...).values, strict=True):
        candidates = np.concatenate([u[:, None], np.tile(GRID, (6, 1, 1))], axis=1)
        values = step.objective(candidates)
        distances.append(np.linalg.norm(candidates[trials, values.argmin(axis=1)] - u, axis=1))
        regrets.append(values[:, 0] - values.min(axis=1))
    assert 0 < np.count_nonzero(distances) < np.size(distances)
    assert_allclose(metrics.action_error, np.mean(distances, axis=0))
    assert_allclose(metrics.regret, np.mean(regrets, axis=0), atol=1e-12)


def test_losses_are_counted_from_runs_of_misses():
    policies = {"nominal": lambda step: 0 * step.random}
    records = run_trials(SCENARIO, policies, 0, range(4), diagnostics=False)
    outcomes = ["+++---++++++", "++--+--+----", "+++++++-----", "---+--------"]
    records.detected.values.flat = [outcome == "+" for outcome in "".join(outcomes)]
    metrics = compute_trial_metrics(records).squeeze()
    assert_allclose(metrics.temporary_loss, [1, 0, 0, 1])
    assert_allclose(metrics.terminal_loss, [0, 0, 1, 1])
    assert_allclose(metrics.time_to_loss, [np.nan, np.nan, 8, 5])
    assert_allclose(12 * metrics.detection_rate, [9, 4, 7, 1])
