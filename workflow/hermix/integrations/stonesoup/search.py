"""The search over the actions of one sensor or platform, given those of all the others."""

import itertools
import math
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from stonesoup.sensor.action.base import AngleActionsGenerator
from stonesoup.sensor.action.dwell_action import DwellActionsGenerator
from stonesoup.sensor.action.tilt_action import TiltActionsGenerator
from stonesoup.sensor.sensor import Sensor
from stonesoup.sensormanager.action import RealNumberActionGenerator

import hermix
from hermix._typing import Array
from hermix.integrations.stonesoup.field_of_view import (
    compute_local_positions,
    is_rotation_invariant,
)
from hermix.integrations.stonesoup.gain import (
    Observation,
    PredictedTrack,
    build_observations,
    compute_gain,
)
from hermix.integrations.stonesoup.reward import Config, apply_actions

_EVALUATIONS_PER_AXIS = 15  # Besides the candidates.
_MAX_CANDIDATE_COUNT = 200
_TIE_TOLERANCE = 1e-9  # In nats, and in steps of a generator's resolution.


class Choice(NamedTuple):
    """The actions of every sensor and platform, and their reward."""

    config: Config
    reward: float


class ActionSearch:
    """Coordinate ascent on the reward, starting from every default action."""

    def __init__(
        self,
        actionables: Sequence[Any],
        tracks: Sequence[PredictedTrack],
        timestamp: datetime,
        tol: float,
    ) -> None:
        self._tracks, self._timestamp, self._tol = tracks, timestamp, tol
        self._config: Config = dict.fromkeys(actionables, ())
        self._sensors = [item for item in actionables if isinstance(item, Sensor)]
        self._observations: dict[Sensor, list[Observation]] = {}  # A cache, for `_config`.

    def select_actions(self, actionable: Any, choice_count: int) -> list[Choice]:
        """Set the best actions of `actionable`, and return the best choices in order."""
        generators = sorted(actionable.actions(self._timestamp), key=lambda item: item.attribute)
        if len(generators) == 1 and is_rotation_invariant(actionable):
            choices = self._score_rotations(actionable, generators[0], choice_count)
        else:
            # The current actions compete too, so that no sweep lowers the reward.
            choices = [self.score_current_config()] if self._config[actionable] else []
            if all(isinstance(generator, RealNumberActionGenerator) for generator in generators):
                choices += self._search_real_actions(actionable, generators)
            else:
                options = itertools.product(*generators)
                choices += [self._score_actions(actionable, actions) for actions in options]
            choices.sort(key=lambda choice: -choice.reward)
        self._set_config(choices[0].config, actionable)
        return choices[:choice_count]

    def score_current_config(self) -> Choice:
        """Return the current actions, and their reward."""
        return Choice(self._config, self._compute_gains({}).sum())

    def _list_affected_sensors(self, actionable: Any) -> list[Sensor]:
        mounted = [actionable] if isinstance(actionable, Sensor) else actionable.sensors
        return [sensor for sensor in self._sensors if sensor in mounted]

    def _predict_sensors(self, config: Config, sensors: Sequence[Sensor]) -> dict[Sensor, Sensor]:
        """Apply the actions that `config` has for `sensors` and for their platforms."""
        relevant_config = {
            actionable: actions
            for actionable, actions in config.items()
            if any(sensor in sensors for sensor in self._list_affected_sensors(actionable))
        }
        return apply_actions(relevant_config, self._timestamp)

    def _compute_gains(self, replacements: dict[Sensor, list[Observation]]) -> Array:
        """Return the gains (tracks, actions), with the observations of some sensors replaced."""
        for sensor in self._sensors:
            if sensor not in replacements and sensor not in self._observations:
                predicted_sensor = self._predict_sensors(self._config, [sensor])[sensor]
                self._observations[sensor] = build_observations(predicted_sensor, self._tracks)
        observations = (self._observations | replacements).values()
        gains = [
            compute_gain(track, track_observations, self._tol)
            for track, *track_observations in zip(self._tracks, *observations, strict=True)
        ]
        return np.array(np.broadcast_arrays(*gains)) if gains else np.zeros((0, 1))

    def _set_config(self, config: Config, changed_actionable: Any) -> None:
        self._config = config
        for sensor in self._list_affected_sensors(changed_actionable):
            self._observations.pop(sensor, None)

    def _score_actions(self, actionable: Any, actions: Sequence[Any]) -> Choice:
        """Set and score `actions`. A platform's sensors are optimised for each move."""
        self._set_config({**self._config, actionable: tuple(actions)}, actionable)
        choice = None
        for sensor in self._list_affected_sensors(actionable):
            if sensor is not actionable and sensor.actions(self._timestamp):
                (choice,) = self.select_actions(sensor, choice_count=1)
        return choice or self.score_current_config()

    def _score_rotations(
        self, sensor: Sensor, generator: DwellActionsGenerator, choice_count: int
    ) -> list[Choice]:
        """Score every reachable dwell centre in one batch, and return the best."""
        centred_rotations, iterated_rotations = _list_rotations(generator)
        rotations = np.concatenate([centred_rotations, iterated_rotations])
        initial_value = float(generator.initial_value)
        hold_action = _create_action(generator, initial_value)  # The default action rotates.
        unrotated = self._predict_sensors({**self._config, sensor: [hold_action]}, [sensor])[sensor]
        gains = self._compute_gains(
            {sensor: build_observations(unrotated, self._tracks, rotations)}
        )
        rewards = np.broadcast_to(gains.sum(axis=0), rotations.shape)

        # A hard field of view gives plateaus. Of equal rewards, prefer the dwell that is centred on
        # the tracks that it observes, or else nearest to tracks that are out of reach.
        model, alignments = unrotated.measurement_model, np.zeros(len(rotations))
        for track, track_gains in zip(self._tracks, gains, strict=True):
            x, y = compute_local_positions(model, track.belief.means).T
            cosines = np.cos(np.arctan2(y, x) - rotations[:, None]) @ track.belief.weights
            alignments += (track_gains - track_gains.min() + _TIE_TOLERANCE) * cosines
        order = np.lexsort([-alignments, np.round((rewards.max() - rewards) / _TIE_TOLERANCE)])
        choices = []
        for index in order[:choice_count]:
            if index < len(centred_rotations):
                action = _create_action(generator, initial_value + rotations[index])
            else:
                action = next(itertools.islice(generator, index - len(centred_rotations), None))
            choices.append(Choice({**self._config, sensor: (action,)}, rewards[index]))
        return choices

    def _search_real_actions(self, actionable: Any, generators: Sequence[Any]) -> list[Choice]:
        """Return each distinct choice that `minimise_objective` evaluates."""
        choices: list[Choice] = []

        @cache
        def compute_loss(values: tuple[float, ...]) -> float:
            actions = list(map(_create_action, generators, values, strict=True))
            choices.append(self._score_actions(actionable, actions))
            return -choices[-1].reward

        def evaluate_points(points: Array) -> list[float]:
            rounded = [tuple(map(_round_value, generators, row, strict=True)) for row in points]
            return [compute_loss(values) for values in rounded]

        candidates = self._list_candidates(actionable, generators)
        lower, upper = np.array([_get_bounds(generator) for generator in generators]).T
        budget = len(candidates) + _EVALUATIONS_PER_AXIS * len(generators)
        hermix.minimise_objective(evaluate_points, lower, upper, budget, candidates)
        return choices

    def _list_candidates(self, actionable: Any, generators: Sequence[Any]) -> Array:
        """Return the values that point a sensor at each component, then the current values."""
        current = np.array([[float(generator.initial_value) for generator in generators]])
        if not (self._tracks and any(isinstance(g, AngleActionsGenerator) for g in generators)):
            return current
        sensor = self._predict_sensors(self._config, [actionable])[actionable]
        weights = np.concatenate([track.belief.weights for track in self._tracks])
        means = np.concatenate([track.belief.means for track in self._tracks])
        means = means[np.argsort(-weights, kind="stable")[:_MAX_CANDIDATE_COUNT]]
        origin = np.asarray(sensor.position, dtype=float).ravel()
        mapping = list(sensor.measurement_model.mapping)
        x, y, *z = (means[:, mapping] - origin[: len(mapping)]).T
        _, pitch, yaw = np.asarray(sensor.orientation, dtype=float).ravel()
        candidates = np.repeat(current, len(means), axis=0)
        for values, generator in zip(candidates.T, generators, strict=True):
            if isinstance(generator, DwellActionsGenerator):
                values[:] += (np.arctan2(y, x) - yaw - values + math.pi) % math.tau - math.pi
            elif isinstance(generator, TiltActionsGenerator) and z:
                values[:] = np.arctan2(z[0], np.hypot(x, y)) - pitch
        return np.concatenate([candidates, current])


def _list_rotations(generator: DwellActionsGenerator) -> tuple[Array, Array]:
    """Return the rotations that `action_from_value` gives, smallest first, and any others.

    Iteration steps from the generator's lower limit, so its grid can lie between those rotations.
    """
    resolution, limit = float(generator.resolution), float(generator.angle_delta)
    step_count = min(limit, math.pi) / resolution
    max_step = math.floor(step_count + _TIE_TOLERANCE)
    centred = resolution * np.array(sorted(range(-max_step, max_step + 1), key=abs))
    has_offset_grid = limit < math.pi and step_count - max_step > _TIE_TOLERANCE
    iterated_count = math.floor(2 * step_count + _TIE_TOLERANCE) + 1 if has_offset_grid else 0
    return centred, resolution * np.arange(iterated_count) - limit


def _get_bounds(generator: RealNumberActionGenerator) -> tuple[float, float]:
    """Return the generator's range, limited to half a turn in each direction for an angle."""
    lower, upper = float(generator.min), float(generator.max)
    if isinstance(generator, AngleActionsGenerator):
        initial = float(generator.initial_value)
        return max(lower, initial - math.pi), min(upper, initial + math.pi)
    return lower, upper


def _round_value(generator: RealNumberActionGenerator, value: float) -> float:
    """Round an angle to the generator's resolution, so that equal actions are scored once."""
    if not isinstance(generator, AngleActionsGenerator):
        return value
    initial, resolution = float(generator.initial_value), float(generator.resolution)
    return initial + resolution * round((value - initial) / resolution)


def _create_action(generator: RealNumberActionGenerator, value: float) -> Any:
    """Return the action for `value`, clipped because a generator returns None out of range."""
    return generator.action_from_value(min(max(value, float(generator.min)), float(generator.max)))
