"""The manager's dwell and tilt, against the reward on a 1° grid."""

import itertools
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import pytest
from stonesoup.sensor.radar.radar import RadarRotatingElevationBearingRange
from stonesoup.types.state import GaussianState, StateVector
from stonesoup.types.track import Track

import hermix
from hermix.integrations.stonesoup import HermiteSensorManager, InformationGainReward

START_TIME = datetime(2025, 1, 1)
END_TIME = START_TIME + timedelta(seconds=1)
REWARD = InformationGainReward(None)
NOISE = np.array([np.radians(0.5), np.radians(0.5), 1])
HALF_WIDTH = np.radians(10)
NEAR_COSINE = np.cos(np.radians(18))  # The beam's half-diagonal, plus 4.8 standard deviations.


def create_radar(**overrides):
    properties = {
        "position_mapping": (0, 1, 2),
        "noise_covar": np.diag(NOISE**2),
        "position": StateVector([0, 0, 0]),
        "dwell_centre": StateVector([0.0]),
        "tilt_centre": StateVector([0.0]),
        "rpm": 30,
        "fov_angle": 2 * HALF_WIDTH,
        "vertical_extent": 2 * HALF_WIDTH,
    }
    radar = RadarRotatingElevationBearingRange(**properties | overrides)
    radar.timestamp = START_TIME
    return radar


def compute_direction(bearing, elevation):
    horizontal = np.cos(elevation)
    return np.stack(
        [horizontal * np.cos(bearing), horizontal * np.sin(bearing), np.sin(elevation)], -1
    )


def create_track(bearing, elevation, variance):
    mean = 500 * compute_direction(*np.radians([bearing, elevation]))
    return Track([GaussianState(mean, variance * np.eye(3), START_TIME)])


def choose_reward(radar, tracks):
    manager = HermiteSensorManager({radar}, reward_function=REWARD)
    (config,) = manager.choose_actions(tracks, END_TIME)
    return REWARD(config, tracks, END_TIME)


@cache
def get_grid_frames():
    """Return the forward, left and up axes of the beam for each dwell and tilt, shape (3, A, 3)."""
    dwells, tilts = np.radians(np.meshgrid(np.arange(-180, 180), np.arange(-90, 91))).reshape(2, -1)
    forward, up = (compute_direction(dwells, tilts + angle) for angle in (0, np.pi / 2))
    return np.stack([forward, np.cross(up, forward), up])


def compute_isotropic_gain(variance, elevation_cosines):
    deviations = 500 * NOISE[0], 500 * NOISE[1] * elevation_cosines, NOISE[2]
    return sum(np.log1p(variance / deviation**2) for deviation in deviations) / 2


def compute_grid_maximum(tracks, lower_bound=0):
    """Score every action that could exceed `lower_bound`, from angles in the beam's frame."""
    means = np.array([np.ravel(track.mean) for track in tracks])
    variances = np.array([track.covar[0, 0] for track in tracks])
    are_near = get_grid_frames()[0] @ means.T > 500 * NEAR_COSINE
    is_scored = are_near @ compute_isotropic_gain(variances, NEAR_COSINE) > lower_bound
    frames, rewards = get_grid_frames()[:, is_scored], np.zeros(is_scored.sum())
    nodes, slope = hermix.SobolRule(512).nodes_and_weights(3)[0], np.tan(HALF_WIDTH)
    for mean, variance, is_near in zip(means, variances, are_near[is_scored].T, strict=True):
        x, y, z = frames[:, is_near] @ (mean + variance**0.5 * nodes).T
        is_detected = (abs(y) <= slope * x) & (z * z <= slope**2 * (x * x + y * y))
        cosines = np.sqrt(1 - (frames[2, is_near] @ mean / 500) ** 2)
        rewards[is_near] += is_detected.mean(axis=1) * compute_isotropic_gain(variance, cosines)
    return rewards.max()


def test_beam_is_aimed_between_two_tracks():
    tracks = [create_track(-2, 20, 22), create_track(7, 7, 24)]
    assert choose_reward(create_radar(), tracks) == pytest.approx(
        compute_grid_maximum(tracks), rel=1e-4
    )
    assert compute_grid_maximum(tracks) > 1.9 * compute_grid_maximum(tracks[1:])


@pytest.mark.parametrize("scene_count", [3, pytest.param(200, marks=pytest.mark.long)])
def test_manager_attains_the_grid_maximum_in_random_scenes(scene_count):
    for seed in range(scene_count):
        rng = np.random.default_rng(seed)
        bearing_limit = rng.choice([30, 90, 180])
        parameters = rng.uniform([-bearing_limit, -20, 1], [bearing_limit, 60, 50], (8, 3))
        tracks = list(itertools.starmap(create_track, parameters))
        reward = choose_reward(create_radar(), tracks)
        assert reward == pytest.approx(compute_grid_maximum(tracks, 0.999 * reward), rel=1e-4), seed


def test_inclined_radar_attains_the_reward_of_each_of_its_own_actions():
    orientation, resolution = StateVector([0.4, 0.2, -0.3]), np.radians(7)
    radar = create_radar(orientation=orientation, resolution=resolution, rpm=5)
    tracks = [create_track(-25, 20, 400), create_track(-10, 9, 24), create_track(150, 0, 900)]
    options = itertools.product(*radar.actions(END_TIME))
    expected = max(REWARD({radar: actions}, tracks, END_TIME) for actions in options)
    assert choose_reward(radar, tracks) >= expected - 1e-6 > 3
