"""The target's motion, and the random numbers that the trials of a trial cluster share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.settings.radar import Scenario
from hermix.tracking.motion import build_noise_gain_matrix, build_transition_matrix
from hermix.tracking.protocols import TruthModel


class ClusterDraws(NamedTuple):
    """The random numbers of each trial cluster, which has one trial for each turn rate."""

    manoeuvre_uniforms: Array  # (clusters, 3): the heading, and the turn's sign and start
    estimate_normals: Array  # (clusters, 4): the error of the initial estimate
    normals: Array  # (clusters, revisits, 4): the acceleration, then the measurement noise
    uniforms: Array  # (clusters, revisits, 3): one for detection, then two for the policy


def draw_clusters(scenario: Scenario, rngs: Sequence[np.random.Generator]) -> ClusterDraws:
    """Draw one trial cluster's random numbers from each generator."""
    # Separate streams keep each kind of draw common to scenarios of any length.
    draws = [
        (
            setup_rng.random(3),
            setup_rng.standard_normal(4),
            normal_rng.standard_normal((scenario.revisits, 4)),
            uniform_rng.random((scenario.revisits, 3)),
        )
        for setup_rng, normal_rng, uniform_rng in (rng.spawn(3) for rng in rngs)
    ]
    return ClusterDraws(*map(np.array, zip(*draws, strict=True)))


@dataclass(frozen=True)
class TurningTarget(TruthModel):
    """A target with white acceleration, and one turn of random sign and start."""

    scenario: Scenario

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw one trajectory, at a turn rate chosen uniformly from the scenario's."""
        trajectories = self.compute_trajectories(draw_clusters(self.scenario, [rng]))
        return self.rotate_states(trajectories[:, 0, rng.integers(trajectories.shape[2])])

    def compute_trajectories(self, draws: ClusterDraws) -> Array:
        """Return states (revisits + 1, clusters, turn rates, 4) that start on the x axis."""
        scenario = self.scenario
        headings, signs, starts = draws.manoeuvre_uniforms.T
        start_count = scenario.latest_turn - scenario.earliest_turn + 1
        first_revisits = scenario.earliest_turn + (starts * start_count).astype(int)
        elapsed = np.arange(1, scenario.revisits + 1)[:, None] - first_revisits
        is_turning = (elapsed >= 0) & (elapsed < scenario.turn_length)
        turn_rates = np.where(signs < 0.5, 1, -1)[:, None] * scenario.turn_rates
        turning, straight = (
            build_transition_matrix(rates, scenario.revisit_time)
            for rates in (turn_rates, 0 * turn_rates)
        )
        noise_gain = build_noise_gain_matrix(scenario.revisit_time)
        process_noise = scenario.truth_noise * draws.normals[..., :2] @ noise_gain.T

        states = np.zeros((scenario.revisits + 1, *turn_rates.shape, 4))
        states[0, ..., 0] = scenario.distance
        states[0, ..., 2] = scenario.speed * np.cos(2 * np.pi * headings)[:, None]
        states[0, ..., 3] = scenario.speed * np.sin(2 * np.pi * headings)[:, None]
        for index in range(scenario.revisits):
            transitions = np.where(is_turning[index, :, None, None, None], turning, straight)
            propagated = (transitions @ states[index, ..., None])[..., 0]
            states[index + 1] = propagated + process_noise[:, index, None]
        return states

    def rotate_states(self, states: Array) -> Array:
        """Rotate `states` about the radar, from the x axis to the scenario's `bearing`."""
        rotation = build_transition_matrix(self.scenario.bearing, 1.0)[2:, 2:]
        return states @ np.kron(np.eye(2), rotation).T
