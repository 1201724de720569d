"""Every dwell and tilt that one of Stone Soup's rotating radars can reach, scored in one batch."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from stonesoup.functions import rotx, roty, rotz
from stonesoup.sensor.action.dwell_action import DwellActionsGenerator
from stonesoup.sensor.action.tilt_action import TiltActionsGenerator
from stonesoup.sensor.sensor import Sensor
from stonesoup.types.array import StateVector
from stonesoup.types.state import ParticleState

from hermix._typing import Array
from hermix.integrations.stonesoup.actions import create_action
from hermix.integrations.stonesoup.field_of_view import (
    ROTATING_RADARS,
    TILTING_RADAR,
    compute_offsets,
    detect_states,
    find_reproduced_class,
)
from hermix.integrations.stonesoup.gain import compute_gain
from hermix.integrations.stonesoup.observations import Measurement, Observation
from hermix.integrations.stonesoup.states import PredictedTrack

_TIE_TOLERANCE = 1e-9  # In nats, in radians, and in steps of a generator's resolution.


def is_steerable(sensor: Any, generators: Sequence[Any]) -> bool:
    """Return whether `RadarSteering` applies to `sensor`, whose generators are sorted by name."""
    cls = find_reproduced_class(sensor) if isinstance(sensor, Sensor) else None
    if cls not in ROTATING_RADARS or type(sensor).act is not Sensor.act:
        return False
    expected = [DwellActionsGenerator, *[TiltActionsGenerator] * (cls is TILTING_RADAR)]
    if list(map(type, generators)) != expected:
        return False
    # A planar radar's measurement is independent of its dwell only if the radar is level.
    return cls is TILTING_RADAR or not np.asarray(sensor.orientation, dtype=float)[:2].any()


class RadarSteering:
    """A radar's observation of each track for every action. Actions are indices into one grid.

    `sensor` is at the position from which it will measure, and has not rotated yet.
    """

    def __init__(
        self, sensor: Any, generators: Sequence[Any], tracks: Sequence[PredictedTrack]
    ) -> None:
        self._sensor, self._model = sensor, sensor.measurement_model
        self._generators, self._tracks = generators, tracks
        self.is_tilting = len(generators) == 2
        self._centred_dwells, iterated_dwells = _list_dwell_changes(generators[0])
        self._dwells = np.concatenate([self._centred_dwells, iterated_dwells])
        self._tilts = _list_tilt_changes(generators[1]) if self.is_tilting else np.zeros(1)
        roll, pitch, yaw = np.asarray(self._model.rotation_offset, dtype=float).ravel()
        self._rotations = rotz(-yaw - self._dwells).transpose(2, 0, 1)
        if self.is_tilting:
            tilts = rotx(-roll) @ roty(pitch + self._tilts).transpose(2, 0, 1)
            self._rotations = (tilts[:, None] @ self._rotations).reshape(-1, 3, 3)
        self._boresights = np.ascontiguousarray(self._rotations[:, 0])
        self._actions: dict[int, tuple[Any, ...]] = {}
        self._views = [self._observe_track(track) for track in tracks]

    def rank_actions(
        self, others: Sequence[Sequence[Observation]], tol: float, count: int
    ) -> list[tuple[int, float]]:
        """Return the best actions and their rewards, given the other sensors' observations."""
        rewards, alignments = np.zeros((2, len(self._rotations)))
        for track, other_observations, (indices, observation, cosines) in zip(
            self._tracks, others, self._views, strict=True
        ):
            gains = compute_gain(track, [*other_observations, observation], tol)
            increments = gains[:-1] - gains[-1] if len(gains) > 1 else 0
            rewards += gains[-1]
            rewards[indices] += increments
            # A hard field of view gives plateaus. Of equal rewards, prefer the action that is
            # centred on the tracks that it observes, or else nearest to tracks out of its reach.
            alignments += _TIE_TOLERANCE * track.existence * cosines
            alignments[indices] += increments * cosines[indices]
        deficits = np.rint((rewards.max() - rewards) / _TIE_TOLERANCE)
        count = min(count, len(rewards))
        (best,) = np.nonzero(deficits <= np.partition(deficits, count - 1)[count - 1])
        order = best[np.lexsort([-alignments[best], deficits[best]])][:count]
        return [(index, rewards[index]) for index in order]

    def get_actions(self, index: int) -> tuple[Any, ...]:
        """Return Stone Soup's actions for an index of the grid, cached."""
        if index not in self._actions:
            self._actions[index] = self._convert_index(index)
        return self._actions[index]

    def _convert_index(self, index: int) -> tuple[Any, ...]:
        tilt_index, dwell_index = divmod(index, len(self._dwells))
        generator, iterated_index = self._generators[0], dwell_index - len(self._centred_dwells)
        if iterated_index < 0:
            dwell = create_action(
                generator, float(generator.initial_value) + self._dwells[dwell_index]
            )
        else:
            dwell = next(itertools.islice(generator, iterated_index, None))
        if not self.is_tilting:
            return (dwell,)
        generator = self._generators[1]
        return dwell, create_action(
            generator, float(generator.initial_value) + self._tilts[tilt_index]
        )

    def select_observations(self, index: int) -> list[list[Observation]]:
        """Return a planar radar's observations of each track after one action."""
        return [
            [Observation(measurement, is_detected[:-1][indices == index])]
            for indices, (measurement, is_detected), _ in self._views
        ]

    def _observe_track(self, track: PredictedTrack) -> tuple[Array, Observation, Array]:
        """Return the actions that may detect `track`, their observation, and all actions' cosines.

        The observation has one more row, which stands for every other action.
        """
        sensor, model, measurement = self._sensor, self._model, Measurement(self._model, track)
        states = track.samples.reshape(-1, track.samples.shape[-1])
        offsets = compute_offsets(sensor, model, states)
        directions = offsets / np.maximum(np.linalg.norm(offsets, axis=0), _TIE_TOLERANCE)
        centre = directions.reshape(3, len(track.weights), -1).mean(axis=2) @ track.weights
        length = max(math.hypot(*centre), _TIE_TOLERANCE)
        cosines, radius = (
            self._boresights @ centre,
            _compute_angle((centre @ directions).min() / length),
        )
        radius += self._compute_beam_radius() + _TIE_TOLERANCE**0.5
        (indices,) = np.nonzero((cosines >= length * math.cos(radius)) | (radius >= math.pi))
        rotations = self._rotations[indices]
        is_detected = np.zeros((len(indices) + 1, len(states)), dtype=bool)
        is_detected[:-1] = detect_states(sensor, model, states, rotations)
        if self.is_tilting:
            measurement = self._measure_from_tilts(track, centre, rotations)
        elif not isinstance(track.belief, ParticleState):  # Stone Soup's are finite differences.
            derivatives = _differentiate_spherical(
                compute_offsets(sensor, model, track.belief.means).T
            )
            measurement.jacobians = np.zeros((len(derivatives), model.ndim_meas, model.ndim_state))
            measurement.jacobians[..., model.mapping[:2]] = derivatives[
                :, 1 : 1 + model.ndim_meas, :2
            ]
        return (
            indices,
            Observation(measurement, is_detected.reshape(-1, *track.samples.shape[:2])),
            cosines,
        )

    def _compute_beam_radius(self) -> float:
        """Return the largest angle between the boresight and a detectable direction."""
        cosine = math.cos(min(float(self._sensor.fov_angle) / 2, math.pi))
        if self.is_tilting and cosine > 0:
            cosine *= math.cos(min(float(self._sensor.vertical_extent), math.pi) / 2)
        return _compute_angle(cosine)

    def _measure_from_tilts(
        self, track: PredictedTrack, centre: Array, rotations: Array
    ) -> Measurement:
        """Return a tilting radar's measurement, whose angles are in a frame that rotates with it.

        A single Gaussian is linearised in each action's frame. Any other belief is measured in the
        frame that points at `centre`, which changes its gain little within a narrow beam.
        """
        model, (x, y, z) = copy.copy(self._model), centre
        angles = [
            float(model.rotation_offset[0, 0]),
            math.atan2(z, math.hypot(x, y)),
            math.atan2(y, x),
        ]
        model.rotation_offset = StateVector(angles)
        measurement = Measurement(model, track)
        if len(track.weights) == 1 and not isinstance(track.belief, ParticleState):
            offset = compute_offsets(self._sensor, model, track.belief.means)[:, 0]
            jacobians = np.zeros((len(rotations) + 1, 3, model.ndim_state))
            jacobians[:-1, :, list(model.mapping)] = (
                _differentiate_spherical(rotations @ offset) @ rotations
            )
            measurement.information = measurement.compute_information(jacobians)
        return measurement


def _differentiate_spherical(positions: Array) -> Array:
    """Return the Jacobians (A, 3, 3) of elevation, bearing and range at `positions` (A, 3)."""
    x, y, z = positions.T
    horizontal = np.maximum(np.hypot(x, y), _TIE_TOLERANCE)
    ranges = np.hypot(horizontal, z)
    elevation = np.array([-x * z, -y * z, horizontal**2]) / (horizontal * ranges**2)
    bearing = np.array([-y, x, 0 * z]) / horizontal**2
    return np.array([elevation, bearing, positions.T / ranges]).transpose(2, 0, 1)


def _compute_angle(cosine: float) -> float:
    return math.acos(min(max(cosine, -1), 1))


def _list_steps(generator: Any, lower: float, upper: float) -> Array:
    """Return the multiples of the resolution from `lower` to `upper`, smallest magnitude first."""
    resolution = float(generator.resolution)
    first, last = (
        sign * math.floor(sign * limit / resolution + _TIE_TOLERANCE)
        for sign, limit in ((-1, lower), (1, upper))
    )
    return resolution * np.array(sorted(range(first, last + 1), key=abs))


def _list_tilt_changes(generator: TiltActionsGenerator) -> Array:
    initial = float(generator.initial_value)
    return _list_steps(generator, float(generator.min) - initial, float(generator.max) - initial)


def _list_dwell_changes(generator: DwellActionsGenerator) -> tuple[Array, Array]:
    """Return the rotations that `action_from_value` gives, and any others that iteration gives.

    Iteration steps from the generator's lower limit, so its grid can lie between those rotations.
    """
    resolution, limit = float(generator.resolution), float(generator.angle_delta)
    centred = _list_steps(generator, -min(limit, math.pi), min(limit, math.pi))
    step_count = limit / resolution
    has_offset_grid = abs(step_count - round(step_count)) > _TIE_TOLERANCE
    iterated_count = math.floor(2 * min(limit, math.pi) / resolution + _TIE_TOLERANCE) + 1
    return centred, resolution * np.arange(iterated_count * has_offset_grid) - limit
