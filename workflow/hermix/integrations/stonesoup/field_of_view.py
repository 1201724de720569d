"""The fields of view of Stone Soup's own sensors, for many states and rotations at once."""

import math
from functools import cache
from typing import Any

import numpy as np
from stonesoup.sensor.passive import PassiveElevationBearing
from stonesoup.sensor.radar import radar
from stonesoup.sensor.sensor import Sensor
from stonesoup.types.array import StateVectors
from stonesoup.types.state import ParticleState

from hermix._typing import Array

TILTING_RADAR = radar.RadarRotatingElevationBearingRange
ROTATING_RADARS = radar.RadarRotatingBearingRange, radar.RadarRotatingBearing, TILTING_RADAR
_OCCLUDED_SENSORS = radar.RadarBearingRange, radar.RadarBearing, *ROTATING_RADARS[:2]
_PLANAR_SENSORS = *_OCCLUDED_SENSORS, radar.RadarBearingRangeRate2D
_REPRODUCED_SENSORS = (
    *_PLANAR_SENSORS,
    TILTING_RADAR,
    radar.RadarElevationBearingRange,
    radar.RadarBearingRangeRate,
    radar.RadarElevationBearingRangeRate,
    PassiveElevationBearing,
)
_REPRODUCED_MEMBERS = "measure", "is_detectable", "is_visible", "measurement_model"
_CHUNK_ELEMENTS = 2**15  # Pairs of a rotation and a state, whose temporaries then stay in cache.


def find_reproduced_class(sensor: Sensor) -> type | None:
    """Return the Stone Soup class whose detections `sensor` inherits unchanged, if there is one."""
    is_patched = not vars(sensor).keys().isdisjoint(_REPRODUCED_MEMBERS)
    sensor_class: Any = type(sensor)
    return None if is_patched else _find_base_class(sensor_class)


@cache
def _find_base_class(sensor_class: type) -> type | None:
    for cls in _REPRODUCED_SENSORS:
        if all(getattr(sensor_class, n, None) is getattr(cls, n) for n in _REPRODUCED_MEMBERS):
            return cls
    return None


def compute_offsets(sensor: Sensor, model: Any, states: Array) -> Array:
    """Return the positions (3, N) of `states` (N, n) from the sensor. A planar sensor has z = 0."""
    axis_count = 2 if find_reproduced_class(sensor) in _PLANAR_SENSORS else 3
    origin = np.asarray(model.translation_offset, dtype=float)[:axis_count]
    offsets = np.zeros((3, len(states)))
    offsets[:axis_count] = states.T[list(model.mapping[:axis_count])] - origin
    return offsets


def detect_states(sensor: Any, model: Any, states: Array, rotations: Array) -> Array:
    """Return which `states` (N, n) are detectable, shape (A, N).

    `model` is the sensor's measurement model, and each of `rotations` (A, 3, 3) stands in for its
    rotation matrix. `find_reproduced_class(sensor)` must not be None.
    """
    cls, offsets = find_reproduced_class(sensor), compute_offsets(sensor, model, states)
    is_detectable = np.empty((len(rotations), len(states)), dtype=bool)
    step = max(_CHUNK_ELEMENTS // len(states), 1)
    for first in range(0, len(rotations), step):
        x, y, z = rotations[first : first + step].swapaxes(0, 1) @ offsets
        horizontal_ranges = np.sqrt(x * x + y * y)
        ranges = horizontal_ranges if cls in _PLANAR_SENSORS else np.linalg.norm(offsets, axis=0)
        chunk = is_detectable[first : first + step]
        chunk[:] = ranges <= getattr(sensor, "max_range", math.inf)
        if cls in ROTATING_RADARS:  # Comparing cosines needs no wrapping of angles.
            chunk &= x >= math.cos(min(float(sensor.fov_angle) / 2, math.pi)) * horizontal_ranges
        if cls is TILTING_RADAR:
            chunk &= abs(z) <= math.sin(min(float(sensor.vertical_extent), math.pi) / 2) * ranges
    if cls in _OCCLUDED_SENSORS and sensor.obstacles:
        particles = ParticleState(StateVectors(states.T), log_weight=np.zeros(len(states)))
        is_detectable &= sensor.is_visible(particles)
    return is_detectable
