"""The manager's dwell and tilt, against the reward on a 1° grid."""

import itertools
from datetime import datetime, timedelta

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


def compute_grid_maximum(tracks):
    """Score every dwell and tilt from angles in the beam's frame, and the isotropic Kalman gain."""
    dwells, tilts = np.radians(np.meshgrid(np.arange(-180, 180), np.arange(-90, 91))).reshape(2, -1)
    forward, up = (compute_direction(dwells, tilts + angle) for angle in (0, np.pi / 2))
    frames, rewards = np.stack([forward, np.cross(up, forward), up]), np.zeros(len(dwells))
    nodes = hermix.SobolRule(512).nodes_and_weights(3)[0]
    for track in tracks:
        mean, variance = np.ravel(track.mean), track.covar[0, 0]
        is_near = forward @ mean > 500 * np.cos(np.radians(18))
        x, y, z = frames[:, is_near] @ (mean + variance**0.5 * nodes).T
        slope = np.tan(HALF_WIDTH)
        probabilities = ((abs(y) <= slope * x) & (z * z <= slope**2 * (x * x + y * y))).mean(axis=1)
        cosines = np.sqrt(1 - (up[is_near] @ mean / 500) ** 2)
        deviations = 500 * NOISE[0], 500 * NOISE[1] * cosines, NOISE[2]
        rewards[is_near] += probabilities * sum(np.log1p(variance / d**2) for d in deviations) / 2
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
        assert choose_reward(create_radar(), tracks) == pytest.approx(
            compute_grid_maximum(tracks), rel=1e-4
        ), seed


def test_inclined_radar_attains_the_reward_of_each_of_its_own_actions():
    orientation, resolution = StateVector([0.4, 0.2, -0.3]), np.radians(7)
    radar = create_radar(orientation=orientation, resolution=resolution, rpm=5)
    tracks = [create_track(-25, 20, 400), create_track(-10, 9, 24), create_track(150, 0, 900)]
    options = itertools.product(*radar.actions(END_TIME))
    expected = max(REWARD({radar: actions}, tracks, END_TIME) for actions in options)
    assert choose_reward(radar, tracks) >= expected - 1e-6 > 3
