"""A Stone Soup reward function: the expected reduction in the tracks' entropy."""

import copy
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from stonesoup.base import Property
from stonesoup.predictor import Predictor
from stonesoup.sensor.sensor import Sensor, SimpleSensor
from stonesoup.sensormanager.reward import RewardFunction
from stonesoup.types.track import Track

from hermix.integrations.stonesoup.field_of_view import is_vectorised
from hermix.integrations.stonesoup.gain import (
    PredictedTrack,
    build_observations,
    compute_gain,
    sample_belief,
)
from hermix.integrations.stonesoup.states import predict_belief

type Config = Mapping[Any, Sequence[Any]]
"""The actions of each sensor or platform."""

_VECTORISED_SAMPLE_COUNT = 512
_SCALAR_SAMPLE_COUNT = 32  # Each costs one call of `is_detectable`.


class InformationGainReward(RewardFunction):
    """The expected reduction in the entropy of all tracks, in nats.

    Each Gaussian component is detected with the probability that it lies in the field of view,
    and is measured through the sensor's model, linearised at its mean. As in a Kalman tracker, a
    miss reweights the components of a mixture but does not reshape them. Association is assumed
    to be known, and clutter is ignored.

    Parameters
    ----------
    predictor : Predictor
        Predicts each Gaussian component to the time of the measurement.
    tol : float
        The absolute error allowed in each track's entropy integrals, in nats.
    sample_count : int, optional
        The Sobol points per component with which its detection probability is estimated: a power
        of two. The default is 512, or 32 if a sensor defines its own `is_detectable`.

    Examples
    --------
    >>> import numpy as np
    >>> from stonesoup.models.transition.linear import RandomWalk
    >>> from stonesoup.models.transition.linear import CombinedLinearGaussianTransitionModel
    >>> from stonesoup.predictor.kalman import KalmanPredictor
    >>> from stonesoup.sensor.radar.radar import RadarBearingRange
    >>> from stonesoup.types.state import GaussianState, StateVector
    >>> time = datetime(2025, 1, 1)
    >>> predictor = KalmanPredictor(CombinedLinearGaussianTransitionModel([RandomWalk(1)] * 2))
    >>> radar = RadarBearingRange((0, 1), np.diag([1e-4, 1]), position=StateVector([0, 0]))
    >>> track = Track([GaussianState([100, 0], 3 * np.eye(2), time)])
    >>> round(InformationGainReward(predictor)({radar: []}, {track}, time), 3)  # log 4
    1.386
    """

    predictor: Predictor = Property(doc="Predicts each Gaussian component of a track.")
    tol: float = Property(default=1e-2, doc="The error allowed in each track's entropy, in nats.")
    sample_count: int = Property(default=None, doc="The Sobol points per Gaussian component.")

    def __call__(
        self, config: Config, tracks: Collection[Track], metric_time: datetime, *_: Any, **__: Any
    ) -> float:
        """Return the reward of one configuration. No argument is modified.

        Parameters
        ----------
        config : mapping from sensor or platform to its sequence of actions
        tracks : collection of Track
            Their latest states are Gaussians or Gaussian mixtures.
        metric_time : datetime
            The time at which the actions end and the sensors measure.

        Returns
        -------
        float

        Raises
        ------
        ValueError
            If a track is not Gaussian, or a sensor is not a `SimpleSensor`.
        hermix.ToleranceError
            If the entropy of a mixture cannot be computed to within `tol`.
        """
        sensors = apply_actions(config, metric_time).values()
        predicted_tracks = self.predict_tracks(tracks, metric_time, sensors)
        observations = [build_observations(sensor, predicted_tracks) for sensor in sensors]
        return sum(
            compute_gain(track, track_observations, self.tol).item()
            for track, *track_observations in zip(predicted_tracks, *observations, strict=True)
        )

    def predict_tracks(
        self, tracks: Collection[Track], timestamp: datetime, sensors: Collection[Sensor]
    ) -> list[PredictedTrack]:
        """Predict each track to `timestamp`, and sample it as finely as `sensors` allow."""
        for sensor in sensors:
            if not isinstance(sensor, SimpleSensor):
                raise ValueError(
                    "each sensor must be a SimpleSensor, which has is_detectable and a "
                    f"measurement_model, not {type(sensor).__name__}"
                )
        sample_count = self.sample_count
        if sample_count is None:
            are_vectorised = all(map(is_vectorised, sensors))
            sample_count = _VECTORISED_SAMPLE_COUNT if are_vectorised else _SCALAR_SAMPLE_COUNT
        return [
            sample_belief(predict_belief(self.predictor, track, timestamp), sample_count)
            for track in tracks
        ]


def apply_actions(config: Config, timestamp: datetime) -> dict[Sensor, Sensor]:
    """Map each sensor of `config` to a copy that has acted, with its platform, to `timestamp`."""
    memo: dict[int, Any] = {}  # Keeps each copied sensor mounted on its copied platform.
    copies = {actionable: copy.deepcopy(actionable, memo) for actionable in config}
    for actionable, actions in config.items():
        copies[actionable].add_actions(actions)
        copies[actionable].act(timestamp, noise=False)
    return {key: value for key, value in copies.items() if isinstance(key, Sensor)}
