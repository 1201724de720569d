"""A Stone Soup sensor manager that maximises the expected information gain."""

from collections.abc import Collection
from datetime import datetime
from numbers import Integral
from typing import Any

import numpy as np
from stonesoup.base import Property
from stonesoup.sensor.sensor import Sensor
from stonesoup.sensormanager import SensorManager
from stonesoup.types.track import Track

from hermix.integrations.stonesoup.reward import InformationGainReward
from hermix.integrations.stonesoup.search import ActionSearch

_MAX_SWEEP_COUNT = 4


class HermiteSensorManager(SensorManager):
    """A sensor manager that maximises an `InformationGainReward`, predicting each track once.

    Every dwell centre that a rotating planar radar can reach is scored in one batch. Other
    real-valued actions are chosen by `hermix.minimise_objective`, starting from the directions of
    the tracks, and discrete actions are enumerated. Several sensors and platforms are optimised in
    turn, each given the actions of the others, so the cost is not exponential in their number.

    Parameters
    ----------
    sensors : set of SimpleSensor
    platforms : set of Platform
    reward_function : InformationGainReward
    take_sensors_from_platforms : bool
        Whether to manage the sensors of `platforms` too.

    Examples
    --------
    >>> from datetime import timedelta
    >>> from stonesoup.models.transition.linear import RandomWalk
    >>> from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel
    >>> from stonesoup.predictor.kalman import KalmanPredictor
    >>> from stonesoup.sensor.radar.radar import RadarRotatingBearingRange
    >>> from stonesoup.types.state import GaussianState, StateVector
    >>> radar = RadarRotatingBearingRange(
    ...     position_mapping=(0, 1), noise_covar=np.diag([1e-4, 1]), position=StateVector([0, 0]),
    ...     dwell_centre=StateVector([0.0]), rpm=60, fov_angle=np.radians(30),
    ... )
    >>> radar.timestamp = start = datetime(2025, 1, 1)
    >>> predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([RandomWalk(1)] * 2))
    >>> manager = HermiteSensorManager({radar}, reward_function=InformationGainReward(predictor))
    >>> track = Track([GaussianState([0, 100], np.eye(2), start)])
    >>> (config,) = manager.choose_actions({track}, start + timedelta(seconds=1))
    >>> round(config[radar][0].target_value.degrees)
    90
    """

    reward_function: InformationGainReward = Property(default=None, doc="The reward to maximise.")

    def choose_actions(
        self,
        tracks: Collection[Track],
        timestamp: datetime,
        nchoose: int = 1,
        return_reward: bool = False,
        **_: Any,
    ) -> Any:
        """Choose the actions of every sensor and platform. None of them is made to act.

        Parameters
        ----------
        tracks : collection of Track
            Their latest states are Gaussians or Gaussian mixtures.
        timestamp : datetime
            The time at which the actions end and the sensors measure.
        nchoose : int
            The maximum number of configurations. Each runner-up differs from the best in the
            actions of one sensor, or of one platform and its sensors.
        return_reward : bool
            Also return the rewards, as `BruteForceSensorManager` does.

        Returns
        -------
        list of dict, or a tuple of that list and an array of rewards
            Best first. Each dict maps every sensor and platform to its tuple of actions.

        Raises
        ------
        ValueError
            If `reward_function` is not an `InformationGainReward`, `nchoose` is not a positive
            integer, a track is not Gaussian, or a sensor is not a `SimpleSensor`.
        hermix.ToleranceError
            If the entropy of a mixture cannot be computed to within the reward's `tol`.
        """
        if not isinstance(self.reward_function, InformationGainReward):
            raise ValueError(
                "reward_function must be an InformationGainReward, not "
                f"{type(self.reward_function).__name__}"
            )
        if not (isinstance(nchoose, Integral) and nchoose >= 1):
            raise ValueError(f"nchoose must be an integer of at least 1, not {nchoose!r}")
        actionables = sorted(self.actionables, key=_compute_sort_key)
        controllable = [actionable for actionable in actionables if actionable.actions(timestamp)]
        predicted_tracks = self.reward_function.predict_tracks(tracks, timestamp, self.sensors)
        search = ActionSearch(actionables, predicted_tracks, timestamp, self.reward_function.tol)

        pending, choices = list(controllable), []
        for _sweep in range(_MAX_SWEEP_COUNT):
            for actionable in controllable:
                if actionable in pending:
                    previous_reward = choices[0].reward if choices else -np.inf
                    choices = search.select_actions(actionable, nchoose)
                    if choices[0].reward > previous_reward + self.reward_function.tol:
                        pending = list(controllable)
                    pending.remove(actionable)
        choices = choices or [search.score_current_config()]
        configs = [choice.config for choice in choices]
        rewards = np.array([choice.reward for choice in choices])
        return (configs, rewards) if return_reward else configs


def _compute_sort_key(actionable: Any) -> tuple[bool, list[float]]:
    """Order platforms before sensors, then by position, since a set's order varies between runs."""
    return isinstance(actionable, Sensor), np.ravel(actionable.position).tolist()
