"""The search over the actions of one sensor or platform, given those of all the others."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from stonesoup.sensor.action.base import AngleActionsGenerator
from stonesoup.sensor.action.dwell_action import DwellActionsGenerator
from stonesoup.sensor.action.tilt_action import TiltActionsGenerator
from stonesoup.sensor.sensor import Sensor
from stonesoup.sensormanager.action import ActionGenerator, RealNumberActionGenerator

import hermix
from hermix._typing import Array
from hermix.integrations.stonesoup.actions import (
    Config,
    create_action,
    list_sensors,
    predict_sensors,
)
from hermix.integrations.stonesoup.observations import Observation, observe_tracks
from hermix.integrations.stonesoup.reward import InformationGainReward, group_by_track
from hermix.integrations.stonesoup.states import list_components, list_tracks
from hermix.integrations.stonesoup.steering import RadarSteering, is_steerable

_MAX_ENUMERATED_COUNT = 64  # More real-valued actions than this go to the optimiser.
_EVALUATIONS_PER_AXIS = 15  # Besides the candidates.
_MAX_CANDIDATE_COUNT = 200


class Choice(NamedTuple):
    """The actions of every sensor and platform, and their reward."""

    config: Config
    reward: float
    observations: Mapping[Sensor, list[list[Observation]]]  # By the sensors chosen so far.


class ActionSearch:
    """The steps of coordinate ascent on a reward.

    For an `InformationGainReward`, the tracks are predicted once, and only the sensors that an
    action affects observe them again. Any other reward is called for each configuration.

    Attributes
    ----------
    generators : dict
        The action generators of each sensor or platform that has any.
    """

    def __init__(
        self, actionables: Sequence[Any], tracks: Any, timestamp: datetime, reward: Any
    ) -> None:
        self._actionables, self._tracks = actionables, tracks
        self._timestamp, self._reward = timestamp, reward
        self.generators = {
            actionable: sorted(generators, key=lambda generator: generator.attribute)
            for actionable in actionables
            if (generators := actionable.actions(timestamp))
        }
        self._is_information_gain = type(reward).__call__ is InformationGainReward.__call__
        if self._is_information_gain:
            self._predicted = reward.predict_tracks(tracks, timestamp, list_sensors(actionables))
        self._options: dict[Any, list[tuple[Any, ...]] | None] = {}
        # By sensor and by the identity of its platform's actions, which each entry keeps alive.
        self._steerings: dict[tuple[Any, ...], tuple[Config, RadarSteering | None]] = {}

    def create_initial_choice(self) -> Choice:
        """Return the default actions. A sensor with actions observes nothing until it is chosen."""
        config: Config = {
            actionable: tuple(map(_get_default_action, self.generators.get(actionable, ())))
            for actionable in self._actionables
        }
        sensors = [item for item in list_sensors(self._actionables) if item not in self.generators]
        return Choice(config, -math.inf, self._observe_tracks(config, sensors))

    def score_choice(self, choice: Choice) -> Choice:
        """Return `choice` with its reward."""
        if self._is_information_gain:
            reward = self._reward.sum_gains(self._predicted, choice.observations.values())
        else:
            reward = self._reward(choice.config, self._tracks, self._timestamp)
        # A reward with `return_tracks` gives a pair.
        return choice._replace(
            reward=np.asarray(reward[0] if isinstance(reward, tuple) else reward).item()
        )

    def select_actions(self, current: Choice, actionable: Any, choice_count: int) -> list[Choice]:
        """Return the best choices, in order, that differ from `current` in `actionable`."""
        if steering := self._prepare_steering(current.config, actionable):
            return self._steer_radar(current, actionable, steering, choice_count)

        def score_actions(actions: Sequence[Any]) -> Choice:
            return self._score_actions(current, actionable, tuple(actions))

        if actionable not in self._options:  # Listed once, since a generator may be random.
            self._options[actionable] = _list_options(self.generators[actionable])
        if (options := self._options[actionable]) is not None:
            choices = list(map(score_actions, options))
        else:
            candidates = self._list_candidates(current.config, actionable)
            choices = _optimise_actions(score_actions, self.generators[actionable], candidates)
        return sorted(choices, key=lambda choice: -choice.reward)[:choice_count]

    def _observe_tracks(
        self, config: Config, sensors: Sequence[Sensor]
    ) -> dict[Sensor, list[list[Observation]]]:
        if not self._is_information_gain:
            return {}
        predicted_sensors = predict_sensors(config, sensors, self._timestamp)
        return {
            sensor: observe_tracks(predicted, self._predicted, self._timestamp)
            for sensor, predicted in zip(sensors, predicted_sensors, strict=True)
        }

    def _score_actions(self, current: Choice, actionable: Any, actions: Sequence[Any]) -> Choice:
        """Score the `actions` of one actionable. A platform's sensors are steered for each move."""
        config, affected = {**current.config, actionable: actions}, list_sensors([actionable])
        steered = [item for item in affected if item is not actionable and item in self.generators]
        observations = {s: value for s, value in current.observations.items() if s not in affected}
        observations |= self._observe_tracks(config, [s for s in affected if s not in steered])
        choice = Choice(config, -math.inf, observations)
        for sensor in steered:
            (choice,) = self.select_actions(choice, sensor, choice_count=1)
        return choice if steered else self.score_choice(choice)

    def _prepare_steering(self, config: Config, sensor: Any) -> RadarSteering | None:
        if not (self._is_information_gain and isinstance(sensor, Sensor)):
            return None
        moves = {
            item: actions
            for item, actions in config.items()
            if not isinstance(item, Sensor) and sensor in item.sensors
        }
        if (key := (sensor, *map(id, moves.values()))) not in self._steerings:
            (moved,), generators = (
                predict_sensors(moves, [sensor], self._timestamp),
                self.generators[sensor],
            )
            steering = (
                RadarSteering(moved, generators, self._predicted)
                if is_steerable(moved, generators)
                else None
            )
            self._steerings[key] = moves, steering
        return self._steerings[key][1]

    def _steer_radar(
        self, current: Choice, sensor: Sensor, steering: RadarSteering, choice_count: int
    ) -> list[Choice]:
        others = {key: value for key, value in current.observations.items() if key is not sensor}
        by_track, choices = group_by_track(len(self._predicted), others.values()), []
        for index, reward in steering.rank_actions(by_track, self._reward.tol, choice_count):
            actions = steering.get_actions(index)
            if steering.is_tilting:  # Its measurement model depends on the action.
                choices.append(self._score_actions(current, sensor, actions))
            else:
                observations = others | {sensor: steering.select_observations(index)}
                choices.append(Choice({**current.config, sensor: actions}, reward, observations))
        return (
            sorted(choices, key=lambda choice: -choice.reward) if steering.is_tilting else choices
        )

    def _list_means(self) -> Array:
        """Return the tracks' component means (K, n), the heaviest first."""
        if self._is_information_gain:
            weights = [w for track in self._predicted for w in track.weights * track.existence]
            means = [mean for track in self._predicted for mean in track.samples.mean(axis=1)]
        else:
            groups = [list_components(track) for track in list_tracks(self._tracks)]
            weights = [weight for _, group in groups for weight in group]
            means = [np.ravel(state.mean) for group, _ in groups for state in group]
        return np.array(means, dtype=float)[np.argsort(np.negative(weights), kind="stable")]

    def _list_candidates(self, config: Config, actionable: Any) -> Array:
        """Return the current values, and those that point at each component or between two."""
        generators = self.generators[actionable]
        current = np.array([[float(generator.initial_value) for generator in generators]])
        is_angular = any(isinstance(generator, AngleActionsGenerator) for generator in generators)
        if not (is_angular and len(means := self._list_means()[:_MAX_CANDIDATE_COUNT])):
            return current
        (sensor,) = predict_sensors(config, [actionable], self._timestamp)
        origin = np.asarray(sensor.position, dtype=float).ravel()
        offsets = means[:, list(sensor.measurement_model.mapping)[: len(origin)]]
        offsets = offsets - origin[: offsets.shape[1]]
        directions = offsets / np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True), 1e-300)
        neighbours = (directions @ directions.T - 3 * np.eye(len(directions))).argmax(axis=1)
        x, y, *z = np.concatenate([directions, directions + directions[neighbours]]).T
        _, pitch, yaw = np.asarray(sensor.orientation, dtype=float).ravel()
        candidates = np.repeat(current, len(x), axis=0)
        for values, generator in zip(candidates.T, generators, strict=True):
            if isinstance(generator, DwellActionsGenerator):
                values[:] += (np.arctan2(y, x) - yaw - values + math.pi) % math.tau - math.pi
            elif isinstance(generator, TiltActionsGenerator) and z:
                values[:] = np.arctan2(z[0], np.hypot(x, y)) - pitch
        return np.concatenate([candidates, current])


def _get_default_action(generator: ActionGenerator) -> Any:
    if type(generator).default_action is ActionGenerator.default_action:  # It is optional.
        return next(iter(generator))
    return generator.default_action


def _list_options(generators: Sequence[Any]) -> list[tuple[Any, ...]] | None:
    """Return every combination of actions, or None for too many that are all real-valued."""
    if not all(isinstance(generator, RealNumberActionGenerator) for generator in generators):
        return list(itertools.product(*generators))
    axes = [list(itertools.islice(item, _MAX_ENUMERATED_COUNT + 1)) for item in generators]
    is_small = math.prod(map(len, axes)) <= _MAX_ENUMERATED_COUNT
    return list(itertools.product(*axes)) if is_small else None


def _optimise_actions(
    score_actions: Callable[[Sequence[Any]], Choice], generators: Sequence[Any], candidates: Array
) -> list[Choice]:
    """Return each distinct choice that `minimise_objective` evaluates."""
    choices: list[Choice] = []

    @cache
    def compute_loss(values: tuple[float, ...]) -> float:
        choices.append(score_actions(list(map(create_action, generators, values, strict=True))))
        return -choices[-1].reward

    def evaluate_points(points: Array) -> list[float]:
        rounded = [tuple(map(_round_value, generators, row, strict=True)) for row in points]
        return [compute_loss(values) for values in rounded]

    lower, upper = np.array([_get_bounds(generator) for generator in generators]).T
    budget = len(candidates) + _EVALUATIONS_PER_AXIS * len(generators)
    hermix.minimise_objective(
        evaluate_points, lower, upper, budget, np.clip(candidates, lower, upper)
    )
    return choices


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
