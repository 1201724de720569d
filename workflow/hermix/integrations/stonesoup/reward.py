"""A Stone Soup reward function: the expected reduction in the tracks' entropy."""

import copy
import itertools
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any

from stonesoup.base import Property
from stonesoup.predictor import Predictor
from stonesoup.sensor.sensor import Sensor
from stonesoup.sensormanager.reward import RewardFunction
from stonesoup.types.detection import TrueDetection
from stonesoup.types.groundtruth import GroundTruthState
from stonesoup.types.hypothesis import SingleHypothesis
from stonesoup.types.mixture import GaussianMixture
from stonesoup.types.state import ParticleState
from stonesoup.types.track import Track
from stonesoup.updater.kalman import ExtendedKalmanUpdater
from stonesoup.updater.particle import ParticleUpdater

from hermix.integrations.stonesoup.actions import Config, list_sensors, predict_sensors
from hermix.integrations.stonesoup.field_of_view import find_reproduced_class
from hermix.integrations.stonesoup.gain import compute_gain
from hermix.integrations.stonesoup.observations import Observation, observe_tracks
from hermix.integrations.stonesoup.states import (
    PredictedTrack,
    list_tracks,
    predict_components,
    predict_track,
)

_VECTORISED_SAMPLE_COUNT = 512
_SCALAR_SAMPLE_COUNT = 32  # Each is one truth passed to the sensor's `measure`.


class InformationGainReward(RewardFunction):
    """The expected reduction in the entropy of all tracks, in nats.

    Each Gaussian component is detected with the probability that it lies in the field of view,
    and is measured through the sensor's model, linearised at its mean. As in a Kalman tracker, a
    miss reweights the components of a mixture but does not reshape them. Particles gain the mean
    KL divergence of their updated weights, times the probability of a detection. Each track's gain
    is weighted by its existence. Association is assumed to be known, and clutter is ignored.

    Parameters
    ----------
    predictor : Predictor or None
        Predicts each Gaussian component, or the particles, to the time of the measurement. None
        suits states that are constant or already predicted.
    tol : float
        The absolute error allowed in each track's entropy integrals, in nats.
    sample_count : int, optional
        The Sobol points per component with which its detection probability is estimated: a power
        of two. The default is 512, or 32 if a sensor is not Stone Soup's own or overrides what it
        detects.
    return_tracks : bool
        Return the reward and the updated tracks, as Stone Soup's tree-search managers require.
        Each update is by a noise-free measurement of the mean, as in Stone Soup's own rewards.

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

    predictor: Predictor = Property(doc="Predicts each component of a track.")
    tol: float = Property(default=1e-2, doc="The error allowed in each track's entropy, in nats.")
    sample_count: int = Property(default=None, doc="The Sobol points per Gaussian component.")
    return_tracks: bool = Property(default=False, doc="Whether to return the updated tracks too.")

    def __call__(
        self, config: Config, tracks: Collection[Track], metric_time: datetime, *_: Any, **__: Any
    ) -> Any:
        """Return the reward of one configuration. No argument is modified.

        Parameters
        ----------
        config : mapping from sensor or platform to its sequence of actions
        tracks : collection of Track, or GaussianMixture
            Their latest states are Gaussians, Gaussian mixtures or particles. A `GaussianMixture`
            in place of the collection is a GM-PHD intensity: each component is a weighted target.
        metric_time : datetime
            The time at which the actions end and the sensors measure.

        Returns
        -------
        float, or a tuple of it and a set of Track if `return_tracks` is set

        Raises
        ------
        ValueError
            If a track has another kind of state, or does not match a sensor's model.
        hermix.ToleranceError
            If the entropy of a mixture cannot be computed to within `tol`.
        """
        sensors = predict_sensors(config, list_sensors(config), metric_time)
        predicted = self.predict_tracks(tracks, metric_time, sensors)
        reward = self.sum_gains(
            predicted, [observe_tracks(sensor, predicted, metric_time) for sensor in sensors]
        )
        if not self.return_tracks:
            return reward
        return reward, {
            self._update_track(track, sensors, metric_time) for track in list_tracks(tracks)
        }

    def predict_tracks(
        self, tracks: Collection[Track], timestamp: datetime, sensors: Collection[Sensor]
    ) -> list[PredictedTrack]:
        """Predict each track to `timestamp`, and sample it as finely as `sensors` allow."""
        sample_count = self.sample_count
        if sample_count is None:
            are_vectorised = all(map(find_reproduced_class, sensors))
            sample_count = _VECTORISED_SAMPLE_COUNT if are_vectorised else _SCALAR_SAMPLE_COUNT
        return [
            predict_track(self.predictor, track, timestamp, sample_count)
            for track in list_tracks(tracks)
        ]

    def sum_gains(
        self, tracks: Sequence[PredictedTrack], by_sensor: Iterable[list[list[Observation]]]
    ) -> float:
        """Return the reward, from each sensor's observations of each track."""
        pairs = zip(tracks, group_by_track(len(tracks), by_sensor), strict=True)
        return float(sum(compute_gain(*pair, self.tol).item() for pair in pairs))

    def _update_track(self, track: Any, sensors: Sequence[Sensor], timestamp: datetime) -> Track:
        track = copy.copy(track) if isinstance(track, Track) else Track([track])
        states = predict_components(self.predictor, track, timestamp)
        updater = (
            ParticleUpdater if isinstance(states[0], ParticleState) else ExtendedKalmanUpdater
        )(None)
        for index, sensor in itertools.product(range(len(states)), sensors):
            truth = GroundTruthState(states[index].mean, timestamp, metadata=track.metadata)
            for detection in sensor.measure({truth}, noise=False):
                if isinstance(detection, TrueDetection):
                    states[index] = updater.update(SingleHypothesis(states[index], detection))
        is_mixture = isinstance(track.state, GaussianMixture)
        track.append(GaussianMixture(states) if is_mixture else states[0])
        return track


def group_by_track(
    track_count: int, by_sensor: Iterable[list[list[Observation]]]
) -> list[list[Observation]]:
    """Return all sensors' observations of each track."""
    sensors = list(by_sensor)
    return [[item for lists in sensors for item in lists[index]] for index in range(track_count)]
