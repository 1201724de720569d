"""The setting of Stone Soup's sensor-management tutorials.

Rotating radars with a 30° field of view track three targets of nearly constant velocity.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from stonesoup.models.transition.linear import (
    CombinedLinearGaussianTransitionModel,
    ConstantVelocity,
)
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.sensor.radar.radar import RadarRotatingBearingRange
from stonesoup.sensormanager import BruteForceSensorManager, GreedySensorManager, SensorManager
from stonesoup.sensormanager.reward import UncertaintyRewardFunction
from stonesoup.types.angle import Angle
from stonesoup.types.state import GaussianState, StateVector
from stonesoup.types.track import Track
from stonesoup.updater.kalman import ExtendedKalmanUpdater

from hermix.integrations.stonesoup import HermiteSensorManager, InformationGainReward

START_TIME = datetime(2025, 1, 1)
TIME_STEP = timedelta(seconds=1)
INITIAL_STATES = np.array([[0, 1, 0, 1], [0, -1, 10, -1], [0, 1, 20, -1]], dtype=float)
NOISE_DEVIATIONS = np.array([np.radians(0.5), 1.0])
TRANSITION_MODEL = CombinedLinearGaussianTransitionModel([ConstantVelocity(0.005)] * 2)
PREDICTOR = KalmanPredictor(TRANSITION_MODEL)
UPDATER = ExtendedKalmanUpdater(measurement_model=None)


def create_radar(
    position: Sequence[float] | None = (10, 0),
    cls: type = RadarRotatingBearingRange,
    **overrides: Any,
) -> RadarRotatingBearingRange:
    """Return the tutorial's radar. With no `position`, it can be mounted on a platform."""
    properties = {
        "position": position and StateVector(position),
        "position_mapping": (0, 2),
        "noise_covar": np.diag(NOISE_DEVIATIONS**2),
        "ndim_state": 4,
        "rpm": 60,
        "fov_angle": np.radians(30),
        "dwell_centre": StateVector([0.0]),
    }
    radar = cls(**properties | overrides)
    radar.timestamp = START_TIME
    return radar


def create_tracks() -> list[Track]:
    """Return the tutorial's priors, which are offset from the true states."""
    prior_means = INITIAL_STATES * [1, 1.2, 1, 1.2] + [0, 0, 0.1, 0]
    return [Track([GaussianState(mean, np.eye(4) / 2, START_TIME)]) for mean in prior_means]


def create_radars(sensor_count: int, resolution: float) -> set[RadarRotatingBearingRange]:
    """Return the radars of the multi-sensor tutorial, with a `resolution` in degrees."""
    angle = Angle(np.radians(resolution))
    return {create_radar((10, 50 * index), resolution=angle) for index in range(sensor_count)}


def create_manager(name: str, radars: set[RadarRotatingBearingRange]) -> SensorManager:
    """Return the manager `hermix`, or Stone Soup's `greedy` or `brute_force`, with defaults."""
    if name == "hermix":
        return HermiteSensorManager(radars, reward_function=InformationGainReward(PREDICTOR))
    cls = {"greedy": GreedySensorManager, "brute_force": BruteForceSensorManager}[name]
    return cls(radars, reward_function=UncertaintyRewardFunction(PREDICTOR, UPDATER))


def choose_first_actions(manager: SensorManager) -> Any:
    """Plan the first step for new tracks, so that no cached prediction is reused."""
    return manager.choose_actions(create_tracks(), START_TIME + TIME_STEP)
