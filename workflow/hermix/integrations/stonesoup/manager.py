"""A Stone Soup sensor manager that maximises the expected information gain."""

import itertools
from collections.abc import Collection
from datetime import datetime
from numbers import Integral
from typing import Any

import numpy as np
from stonesoup.sensor.sensor import Sensor
from stonesoup.sensormanager import SensorManager
from stonesoup.types.track import Track

from hermix.integrations.stonesoup.search import ActionSearch

_MAX_SWEEP_COUNT = 4


class HermiteSensorManager(SensorManager):
    """A sensor manager that optimises its sensors and platforms in turn, each given the others.

    With an `InformationGainReward`, each track is predicted once, and every dwell and tilt that a
    rotating radar can reach is scored in one batch. Other real-valued actions, if there are more
    than 64, are chosen by `hermix.minimise_objective`, starting from the directions of the tracks.
    All remaining actions are enumerated.

    Parameters
    ----------
    sensors : set of Sensor
    platforms : set of Platform
    reward_function : callable
        An `InformationGainReward`, or any other Stone Soup reward, such as a composite one.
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
    >>> from hermix.integrations.stonesoup import InformationGainReward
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
            Their latest states are Gaussians, Gaussian mixtures or particles.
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
            If `reward_function` is missing, `nchoose` is not a positive integer, or a track has
            another kind of state or does not match a sensor's model.
        hermix.ToleranceError
            If the entropy of a mixture cannot be computed to within the reward's `tol`.
        """
        if not callable(self.reward_function):
            raise ValueError(
                "reward_function must be a reward, such as InformationGainReward(predictor), not "
                f"{self.reward_function!r}"
            )
        if not (isinstance(nchoose, Integral) and nchoose >= 1):
            raise ValueError(f"nchoose must be an integer of at least 1, not {nchoose!r}")
        actionables = sorted(self.actionables, key=_compute_sort_key)
        search = ActionSearch(actionables, tracks, timestamp, self.reward_function)
        tol = getattr(self.reward_function, "tol", 0)  # A smaller improvement starts no new sweep.
        choices, pending = [search.create_initial_choice()], list(search.generators)
        for sweep, actionable in itertools.product(range(_MAX_SWEEP_COUNT), search.generators):
            if actionable in pending:
                candidates = search.select_actions(choices[0], actionable, nchoose)
                improvement = candidates[0].reward - choices[0].reward
                if improvement > tol:
                    pending = list(search.generators)
                if sweep == 0 or improvement >= 0:
                    choices = candidates
                pending.remove(actionable)
        if not search.generators:
            choices = [search.score_choice(choices[0])]
        configs = [choice.config for choice in choices]
        rewards = np.array([choice.reward for choice in choices])
        return (configs, rewards) if return_reward else configs


def _compute_sort_key(actionable: Any) -> tuple[bool, list[float]]:
    """Order platforms before sensors, then by position, since a set's order varies between runs."""
    return isinstance(actionable, Sensor), np.ravel(actionable.position).tolist()
