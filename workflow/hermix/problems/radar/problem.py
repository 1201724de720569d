"""Assemble the radar's models and trials from a scenario."""

from collections.abc import Sequence

import numpy as np

from hermix._typing import Array
from hermix.problems.radar.sensor import RadarSensor
from hermix.problems.radar.truth import TurningTarget, draw_clusters
from hermix.settings.radar import Scenario
from hermix.tracking.imm import InteractingMultipleModel
from hermix.tracking.motion import build_noise_gain_matrix, build_transition_matrix
from hermix.tracking.objectives import PosteriorEntropy
from hermix.tracking.problem import Problem
from hermix.tracking.trials import RandomDraws, Trials


def create_radar_problem(scenario: Scenario) -> Problem:
    """Return the radar's truth model, sensor, tracker and objective for `scenario`."""
    objective = PosteriorEntropy(
        coordinates=(0, 1) if scenario.entropy_of == "position" else None,
        order=scenario.entropy_order,
        measurement_order=scenario.measurement_order,
        telescoped=scenario.telescoped,
    )
    models = TurningTarget(scenario), RadarSensor(scenario), create_radar_tracker(scenario)
    return Problem(*models, objective, scenario)


def create_radar_tracker(scenario: Scenario) -> InteractingMultipleModel:
    """Return the filter with one coordinated-turn model for each of `scenario.hypotheses`."""
    noise_gain = scenario.tracker_noise * build_noise_gain_matrix(scenario.revisit_time)
    return InteractingMultipleModel(
        build_transition_matrix(scenario.hypotheses, scenario.revisit_time),
        noise_gain @ noise_gain.T,
        _get_initial_deviations(scenario),
        initial_weights=scenario.initial_weights,
        stay_probability=scenario.stay_probability,
    )


def draw_radar_trials(scenario: Scenario, rngs: Sequence[np.random.Generator]) -> Trials:
    """Draw one trial cluster from each generator, with its turn rates in consecutive trials."""
    truth, draws = TurningTarget(scenario), draw_clusters(scenario, rngs)
    states = truth.compute_trajectories(draws)
    states[0] += (_get_initial_deviations(scenario) * draws.estimate_normals)[:, None]
    states = truth.rotate_states(states).reshape(len(states), -1, 4)
    normals, uniforms = (
        array.swapaxes(0, 1).repeat(len(scenario.turn_rates), axis=1)
        for array in (draws.normals, draws.uniforms)
    )
    return Trials(
        prior=create_radar_tracker(scenario).create_prior(states[0]),
        states=states[1:],
        draws=RandomDraws(
            detection_uniforms=uniforms[..., 0],
            measurement_normals=normals[..., 2:],
            false_alarm_uniforms=np.empty((*uniforms.shape[:2], 0, 2)),
            policy_uniforms=uniforms[..., 1:],
        ),
    )


def _get_initial_deviations(scenario: Scenario) -> Array:
    return np.repeat([scenario.position_error, scenario.velocity_error], 2)
