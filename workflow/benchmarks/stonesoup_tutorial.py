"""The setting of Stone Soup's single-sensor management tutorial, with common random numbers.

A rotating radar with a 30° field of view tracks three targets of nearly constant velocity. Run
`python -m benchmarks.stonesoup_tutorial` to compare the two managers; it takes about 20 minutes.
"""

import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from scipy.stats import ttest_rel
from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
from stonesoup.hypothesiser.distance import DistanceHypothesiser
from stonesoup.measures import Mahalanobis
from stonesoup.metricgenerator.ospametric import OSPAMetric
from stonesoup.models.transition.linear import (
    CombinedLinearGaussianTransitionModel,
    ConstantVelocity,
)
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.sensor.radar.radar import RadarRotatingBearingRange
from stonesoup.sensormanager import BruteForceSensorManager, SensorManager
from stonesoup.sensormanager.reward import UncertaintyRewardFunction
from stonesoup.types.groundtruth import GroundTruthState
from stonesoup.types.state import GaussianState, StateVector
from stonesoup.types.track import Track
from stonesoup.updater.kalman import ExtendedKalmanUpdater

from hermix._typing import Array
from hermix.integrations.stonesoup import HermiteSensorManager, InformationGainReward

SEED_COUNT = 20
START_TIME = datetime(2025, 1, 1)
TIME_STEP = timedelta(seconds=1)
STEP_COUNT = 49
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


def create_hermite_manager(radar: RadarRotatingBearingRange) -> SensorManager:
    """Return hermix's manager, with default settings."""
    return HermiteSensorManager({radar}, reward_function=InformationGainReward(PREDICTOR))


def create_brute_force_manager(radar: RadarRotatingBearingRange) -> SensorManager:
    """Return the tutorial's manager."""
    reward_function = UncertaintyRewardFunction(PREDICTOR, UPDATER)
    return BruteForceSensorManager({radar}, reward_function=reward_function)


def run_trial(
    create_manager: Callable[..., SensorManager], seed: int, step_count: int = STEP_COUNT
) -> tuple[Array, Array]:
    """Return the OSPA distance after each step, and the CPU seconds of each `choose_actions`."""
    rng, radar, states = np.random.default_rng(seed), create_radar(), INITIAL_STATES
    manager, tracks = create_manager(radar), create_tracks()
    associator = GNNWith2DAssignment(
        DistanceHypothesiser(PREDICTOR, UPDATER, Mahalanobis(), missed_distance=5)
    )
    transition = np.asarray(TRANSITION_MODEL.matrix(time_interval=TIME_STEP))
    process_cholesky = np.linalg.cholesky(TRANSITION_MODEL.covar(time_interval=TIME_STEP))
    distances, cpu_seconds = np.empty((2, step_count))
    for step in range(step_count):
        timestamp = START_TIME + (step + 1) * TIME_STEP
        states = states @ transition.T + rng.standard_normal(states.shape) @ process_cholesky.T
        truths = [GroundTruthState(state, timestamp) for state in states]
        noises = rng.standard_normal((len(truths), 2)) * NOISE_DEVIATIONS

        start = time.process_time()
        (config,) = manager.choose_actions(tracks, timestamp)
        cpu_seconds[step] = time.process_time() - start
        radar.add_actions(config[radar])
        radar.act(timestamp)

        detections = [
            detection
            for truth, noise in zip(truths, noises, strict=True)
            for detection in radar.measure({truth}, noise=noise[:, None])
        ]
        for track, hypothesis in associator.associate(tracks, detections, timestamp).items():
            track.append(UPDATER.update(hypothesis) if hypothesis else hypothesis.prediction)
        estimates = [track.state for track in tracks]
        distances[step] = OSPAMetric(c=40, p=1).compute_OSPA_distance(estimates, truths).value
    return distances, cpu_seconds


def format_comparison(hermite_trials: Array, brute_force_trials: Array) -> str:
    """Summarise paired results of `run_trial`, each of shape (seeds, 2, steps)."""
    lines = []
    for name, trials in ("hermix", hermite_trials), ("brute force", brute_force_trials):
        distances = trials[:, 0].mean(axis=1)
        lines.append(
            f"{name}: OSPA mean {distances.mean():.3f}, median {np.median(distances):.3f}, "
            f"maximum {distances.max():.3f}; {1e3 * trials[:, 1].mean():.1f} ms per step"
        )
    paired = hermite_trials[:, 0].mean(axis=1), brute_force_trials[:, 0].mean(axis=1)
    low, high = ttest_rel(*paired).confidence_interval()
    differences = np.subtract(*paired)
    lines.append(
        f"OSPA difference: {differences.mean():.3f}, 95% interval [{low:.3f}, {high:.3f}], "
        f"negative for {np.count_nonzero(differences < 0)} of {len(differences)} seeds"
    )
    return "\n".join(lines)


if __name__ == "__main__":
    run_trial(create_hermite_manager, seed=0, step_count=1)  # Loads the compiled kernels.
    results = [
        np.array([run_trial(create_manager, seed) for seed in range(SEED_COUNT)])
        for create_manager in (create_hermite_manager, create_brute_force_manager)
    ]
    print(format_comparison(*results))
