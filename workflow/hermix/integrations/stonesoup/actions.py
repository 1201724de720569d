"""Applying actions to copies of Stone Soup's sensors and platforms."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from stonesoup.movable import MovingMovable
from stonesoup.platform.base import PathBasedPlatform
from stonesoup.sensor.sensor import Sensor
from stonesoup.sensormanager.action import RealNumberActionGenerator

type Config = Mapping[Any, Sequence[Any]]
"""The actions of each sensor or platform."""


def list_sensors(actionables: Iterable[Any]) -> list[Sensor]:
    """Return the sensors among `actionables` and on their platforms, each once."""
    groups = ([item] if isinstance(item, Sensor) else item.sensors for item in actionables)
    return list(dict.fromkeys(sensor for group in groups for sensor in group))


def predict_sensors(config: Config, sensors: Sequence[Sensor], timestamp: datetime) -> list[Sensor]:
    """Return `sensors` at `timestamp`, after their own and their platforms' actions in `config`.

    A sensor that changes is copied. A platform that moves by itself follows its mean path.
    """
    config = {
        actionable: actions
        for actionable, actions in config.items()
        if any(sensor in sensors for sensor in list_sensors([actionable]))
    }
    controllers = [sensor.movement_controller for sensor in sensors]
    if not config and not any(isinstance(item, MovingMovable) for item in controllers):
        return list(sensors)
    # One memo keeps each copied sensor on its copied platform. Past states are shared, not copied.
    memo = {id(state): state for item in controllers if item for state in item.states[:-1]}
    for actionable, actions in config.items():
        predicted = copy.deepcopy(actionable, memo)
        if actions:
            predicted.add_actions(actions)
        predicted.act(timestamp, noise=False)
        if isinstance(predicted, PathBasedPlatform):
            predicted.move(timestamp)
    predicted_sensors = [copy.deepcopy(sensor, memo) for sensor in sensors]
    for sensor in predicted_sensors:
        controller = sensor.movement_controller
        # Stone Soup's `act` leaves these where they are.
        is_moving = isinstance(controller, MovingMovable) and controller.transition_model
        if is_moving and (controller.state.timestamp or timestamp) < timestamp:
            controller.move(timestamp, noise=False)
    return predicted_sensors


def create_action(generator: RealNumberActionGenerator, value: float) -> Any:
    """Return the action for `value`, clipped if it is outside the range of the generator."""
    return generator.action_from_value(value) or generator.action_from_value(
        min(max(value, float(generator.min)), float(generator.max))
    )
