"""Which states a Stone Soup sensor detects, evaluated for many states at once."""

import math
from typing import Any

import numpy as np
from stonesoup.sensor.passive import PassiveElevationBearing
from stonesoup.sensor.radar import radar
from stonesoup.sensor.sensor import SimpleSensor
from stonesoup.types.array import StateVectors
from stonesoup.types.groundtruth import GroundTruthState
from stonesoup.types.state import ParticleState

from hermix._typing import Array

# The `is_detectable` methods that this module reproduces. Most of them take one state per call.
_ROTATING_PLANAR_RADARS = radar.RadarRotatingBearingRange, radar.RadarRotatingBearing
_OCCLUDED_SENSORS = radar.RadarBearingRange, radar.RadarBearing, *_ROTATING_PLANAR_RADARS
_AZIMUTH_LIMITED_SENSORS = radar.RadarRotatingElevationBearingRange, *_ROTATING_PLANAR_RADARS
_VECTORISED_SENSORS = (
    *_OCCLUDED_SENSORS,
    radar.RadarElevationBearingRange,
    radar.RadarRotatingElevationBearingRange,
    radar.RadarBearingRangeRate,
    radar.RadarBearingRangeRate2D,
    radar.RadarElevationBearingRangeRate,
    PassiveElevationBearing,
)


def is_vectorised(sensor: SimpleSensor) -> bool:
    """Return whether `detect_states` handles `sensor` without a Python call for each state."""
    return _has_member_of(sensor, "is_detectable", _VECTORISED_SENSORS)


def is_rotation_invariant(sensor: SimpleSensor) -> bool:
    """Return whether a change of `dwell_centre` only subtracts that change from every bearing."""
    return (
        all(
            _has_member_of(sensor, name, _ROTATING_PLANAR_RADARS)
            for name in ("is_detectable", "measurement_model", "act")
        )
        and not np.asarray(sensor.orientation, dtype=float)[:2].any()
    )


def compute_local_positions(model: Any, states: Array) -> Array:
    """Return the positions (..., 2 or 3) of `states` (..., n) in a measurement model's frame."""
    axis_count = len(model.mapping)
    origin = np.asarray(model.translation_offset, dtype=float)[:axis_count, 0]
    rotation = np.asarray(model.rotation_matrix, dtype=float)[:axis_count, :axis_count]
    return (states[..., list(model.mapping)] - origin) @ rotation.T


def detect_states(
    sensor: SimpleSensor,
    model: Any,
    states: Array,
    rotations: Array,
) -> Array:
    """Return which `states` (N, n) are detectable after each of A `rotations`, shape (A, N).

    `model` is the sensor's measurement model. `rotations` are added to its dwell centre, and must
    be [0] unless `is_rotation_invariant(sensor)`.
    """
    if not is_vectorised(sensor):
        truths = [GroundTruthState(state, timestamp=sensor.timestamp) for state in states]
        return np.array([[np.all(sensor.is_detectable(truth)) for truth in truths]])
    positions = compute_local_positions(model, states)
    ranges = np.linalg.norm(positions, axis=1)
    is_detectable = ranges <= getattr(sensor, "max_range", math.inf)
    if _has_member_of(sensor, "is_detectable", _OCCLUDED_SENSORS) and sensor.obstacles:
        particles = ParticleState(StateVectors(states.T), log_weight=np.zeros(len(states)))
        is_detectable &= sensor.is_visible(particles)
    if not _has_member_of(sensor, "is_detectable", _AZIMUTH_LIMITED_SENSORS):
        return is_detectable[None]
    horizontal_ranges = np.hypot(positions[:, 0], positions[:, 1])
    if positions.shape[1] == 3:
        elevations = np.arctan2(positions[:, 2], horizontal_ranges)
        is_detectable &= abs(elevations) <= float(sensor.vertical_extent) / 2
    # Comparing cosines needs no wrapping of angles.
    boresights = np.stack([np.cos(rotations), np.sin(rotations)], axis=1)
    min_cosine = math.cos(min(float(sensor.fov_angle) / 2, math.pi))
    return is_detectable & (boresights @ positions[:, :2].T >= min_cosine * horizontal_ranges)


def _has_member_of(sensor: SimpleSensor, name: str, classes: tuple[type, ...]) -> bool:
    """Return whether the sensor's class has member `name` of one of `classes`, not overridden."""
    member = getattr(type(sensor), name, None)
    return any(member is getattr(cls, name) for cls in classes)
