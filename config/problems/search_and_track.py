"""A simulation on Stone Soup's own models and tracker. docs/stonesoup-comparison.md runs it."""

from datetime import datetime

import numpy as np
from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
from stonesoup.hypothesiser.distance import DistanceHypothesiser
from stonesoup.initiator.simple import SimpleMeasurementInitiator
from stonesoup.measures import Euclidean, Mahalanobis
from stonesoup.metricgenerator.ospametric import GOSPAMetric
from stonesoup.models.clutter import ClutterModel
from stonesoup.models.transition import linear
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.sensor.radar.radar import RadarRotatingBearingRange
from stonesoup.sensormanager import GreedySensorManager, RandomSensorManager
from stonesoup.sensormanager.reward import UncertaintyRewardFunction
from stonesoup.simulator.simple import MultiTargetGroundTruthSimulator
from stonesoup.types.state import GaussianState, StateVector
from stonesoup.types.track import Track
from stonesoup.types.update import Update
from stonesoup.updater.kalman import ExtendedKalmanUpdater

from hermix.integrations.stonesoup import HermiteSensorManager, InformationGainReward

START_TIME, STEP_COUNT = datetime(2025, 1, 1), 40  # Steps of 1 s.
MOTION = linear.CombinedLinearGaussianTransitionModel([linear.ConstantVelocity(1)] * 2)
PREDICTOR, UPDATER = KalmanPredictor(MOTION), ExtendedKalmanUpdater(None)
BIRTH = GaussianState([0] * 4, np.diag([1000, 10, 1000, 10]) ** 2, START_TIME)  # m and m/s.
SECTOR_BEARINGS = np.radians(np.arange(5, 360, 60))  # A beam holds exactly one of them.


def create_hermite_manager(radar):
    """Maximise the information gain."""
    return HermiteSensorManager({radar}, reward_function=InformationGainReward(PREDICTOR))


def create_greedy_manager(radar):
    """Maximise the reduction in covariance. Rounding keeps a set's order from deciding ties."""
    reward = UncertaintyRewardFunction(PREDICTOR, UPDATER)
    return GreedySensorManager({radar}, reward_function=lambda *args: round(reward(*args), 6))


def create_random_manager(radar):
    """Point at random."""
    return RandomSensorManager({radar})


def create_radar(seed):
    """Return a radar with a 60° beam. Its clutter is 3 returns per step over the whole area."""
    uniform = np.random.default_rng(seed).uniform  # Stone Soup's default has no seed.
    radar = RadarRotatingBearingRange(
        position=StateVector([0, 0]),
        position_mapping=(0, 2),
        ndim_state=4,
        noise_covar=np.diag([np.radians(0.5), 10]) ** 2,
        dwell_centre=StateVector([0.0]),
        fov_angle=np.radians(60),
        resolution=np.radians(15),
        rpm=30,
        clutter_model=ClutterModel(3, uniform, ((-3000, 3000),) * 2),
    )
    radar.timestamp = START_TIME
    return radar


def create_search_state(bearing, time):
    """Return a stand-in for a sector's undetected targets, as uncertain as a new track."""
    mean = [1000 * np.cos(bearing), 0, 1000 * np.sin(bearing), 0]
    return GaussianState(mean, 100 * np.eye(4), time)


def run_trial(create_manager, seed):
    """One radar finds and tracks targets that appear and disappear, among clutter."""
    simulator = MultiTargetGroundTruthSimulator(
        MOTION, BIRTH, birth_rate=0.1, death_probability=0.02, initial_number_targets=5
    )
    simulator.number_steps = STEP_COUNT + 1
    truth = [(time, [path.state for path in paths]) for time, paths in simulator]
    manager = create_manager(radar := create_radar(seed))
    associator = GNNWith2DAssignment(DistanceHypothesiser(PREDICTOR, UPDATER, Mahalanobis(), 4))
    initiator = SimpleMeasurementInitiator(BIRTH)
    gospa = GOSPAMetric(c=100, p=1, measure=Euclidean((0, 2)))
    sectors = {bearing: create_search_state(bearing, START_TIME) for bearing in SECTOR_BEARINGS}
    miss_counts, results = {}, []  # The consecutive misses of each track while in the beam.

    for time, targets in truth[1:]:
        candidates = [*miss_counts, *(Track([state]) for state in sectors.values())]
        (config,) = manager.choose_actions(candidates, time)
        radar.add_actions(config[radar])
        radar.act(time)
        for bearing, state in sectors.items():
            if radar.is_detectable(state):
                sectors[bearing] = create_search_state(bearing, time)

        measured = radar.measure(dict.fromkeys(targets).keys())  # An ordered set.
        detections = sorted(measured, key=lambda detection: detection.state_vector[1, 0])
        for track, hypothesis in associator.associate(list(miss_counts), detections, time).items():
            if hypothesis:
                track.append(UPDATER.update(hypothesis))
                detections.remove(hypothesis.measurement)
                miss_counts[track] = 0
            else:
                track.append(hypothesis.prediction)
                miss_counts[track] += bool(radar.is_detectable(track.state))
        miss_counts = {track: count for track, count in miss_counts.items() if count < 2}
        for detection in detections:
            miss_counts |= dict.fromkeys(initiator.initiate({detection}, time), 0)

        confirmed = [
            track.state
            for track in miss_counts
            if sum(isinstance(state, Update) for state in track) >= 2
        ]
        has_states = confirmed or targets
        results.append(has_states and gospa.compute_gospa_metric(confirmed, targets)[0].value)

    return {
        label: [result[key] if result else 0 for result in results]
        for label, key in [
            ("GOSPA (m)", "distance"),
            ("localisation cost (m)", "localisation"),
            ("missed-target cost (m)", "missed"),
            ("false-track cost (m)", "false"),
        ]
    }
