"""The radar's records, which compare each action with the objective on the 9 × 9 grid.

No policy sees them, and they do not count as evaluations.
"""

from typing import cast

import numpy as np

from hermix._typing import Array
from hermix.problems.radar.sensor import NOMINAL, OFFSET, RadarSensor
from hermix.surrogates.polynomial import Surrogate
from hermix.tracking.simulation import Revisit, record_estimates
from hermix.tracking.step import Step

_GRID_RECORDS = "regret", "action_error", "objective_range", "surrogate_rmse", "spearman"


def record_radar_revisit(revisit: Revisit, *, diagnostics: bool = True) -> dict[str, Array]:
    """Return the estimates, the beam's pointing error and the diagnostics of one revisit."""
    step, sensor_states = revisit.step, revisit.sensor_states
    sensor = cast(RadarSensor, step.problem.sensor)
    target_u, predicted_u = (
        step.compute_pointing_action(revisit.states),
        step.compute_pointing_action(step.belief.mean),
    )
    records = {
        **record_estimates(revisit),
        "weights": revisit.posterior.weights,
        "action": sensor_states[:, NOMINAL] + sensor_states[:, OFFSET],
        "beam_error": sensor.compute_beam_error(revisit.states, sensor_states),
        "beyond_box": np.abs(target_u).max(axis=1) > step.scenario.box,
        "predicted_clipped": np.abs(predicted_u).max(axis=1) > step.scenario.box,
    }
    if diagnostics:
        return records | compute_diagnostics(step, revisit.u, revisit.surrogate)
    return records | dict.fromkeys(_GRID_RECORDS, np.full(len(revisit.u), np.nan))


def compute_diagnostics(step: Step, u: Array, surrogate: Surrogate | None) -> dict[str, Array]:
    """Score actions `u` and the fit of `surrogate`. Without a surrogate, the fit is NaN."""
    if step.is_grid_evaluated:
        grid_values, chosen_values = step.objective(step.grid), step.objective(u[:, None])[:, 0]
    else:  # In one call, all actions share their Kalman updates.
        values = step.objective(np.hstack([np.tile(step.grid, (len(u), 1, 1)), u[:, None]]))
        grid_values, chosen_values = values[:, :-1], values[:, -1]
    regret = np.maximum(chosen_values - grid_values.min(axis=1), 0)
    distances = np.linalg.norm(u - step.grid[grid_values.argmin(axis=1)], axis=1)
    rmse = correlation = np.full(len(u), np.nan)
    if surrogate:
        fitted_values = surrogate(step.grid)
        rmse = np.sqrt(((fitted_values - grid_values) ** 2).mean(axis=1))
        correlation = compute_spearman(fitted_values, grid_values)
    return {
        "regret": regret,
        "action_error": np.where(regret > 0, distances, 0),  # In a tie, u itself is the best.
        "objective_range": np.ptp(grid_values, axis=1),
        "surrogate_rmse": rmse,
        "spearman": correlation,
    }


def compute_spearman(first: Array, second: Array) -> Array:
    """Correlate ranks along the last axis. The result is NaN where either input is constant."""
    a, b = _compute_centred_ranks(first), _compute_centred_ranks(second)
    with np.errstate(invalid="ignore"):
        return (a * b).sum(axis=-1) / np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))


def _compute_centred_ranks(values: Array) -> Array:
    """Return the number of smaller values minus the number of larger ones, which ties share."""
    # scipy.stats.rankdata would add a second of imports to every job.
    order = values.argsort(axis=-1)
    is_increase = np.diff(np.take_along_axis(values, order, axis=-1), axis=-1) > 0
    indices = np.arange(1, values.shape[-1])
    ranks = np.zeros(values.shape)
    ranks[..., 1:] += np.maximum.accumulate(is_increase * indices, axis=-1)
    ranks[..., -2::-1] -= np.maximum.accumulate(is_increase[..., ::-1] * indices, axis=-1)
    np.put_along_axis(ranks, order, ranks.copy(), axis=-1)
    return ranks
