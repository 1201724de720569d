"""The Gaussian-sum tracker against a dense grid filter and the Kalman filter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

from hermix import GaussianMixture
from hermix.problems.bearing_only import BEARING_NOISE, BearingSensor
from hermix.tracking import GaussianSumTracker
from sensing_models import BeamSensor, create_kalman_filter

DRIFT = 0.15


def build_grid(lower, upper, point_count):
    axes = np.linspace(lower, upper, point_count).T
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)


def compute_likelihood(sensor, points, action, returns):
    """Sum over which return, if any, comes from the target; the others are false alarms."""
    detection = sensor.compute_detection_probability(points, action)
    intensities = [
        sensor.false_alarm_rate / (6 * sensor.width) ** len(z) * (abs(z - action) < 3).all()
        for z in returns
    ]
    likelihood = (1 - detection) * np.prod(intensities)
    for index, z in enumerate(returns):
        density = np.exp(-0.5 * ((z - points) / sensor.noise) ** 2) / sensor.noise
        others = np.prod(np.delete(intensities, index))
        likelihood += detection * (density / np.sqrt(2 * np.pi)).prod(axis=-1) * others
    return likelihood


def compute_total_variation(belief, points, masses):
    densities = np.exp(belief.log_density(points.reshape(-1, points.shape[-1])))
    return abs(densities / densities.sum() - masses.ravel() / masses.sum()).sum() / 2


def compare_filters(dimension, seed, **options):
    """Return the total variation between the two filters after each of ten random revisits."""
    rng, sensor = np.random.default_rng(seed), BeamSensor(dimension, false_alarm_rate=0.5)
    means = rng.uniform(-3, 3, (3, dimension))
    prior = GaussianMixture([3, 2, 1], means, np.multiply.outer([2, 1, 0.5], np.eye(dimension)))
    tracker = GaussianSumTracker(np.eye(dimension), DRIFT**2 * np.eye(dimension), prior, **options)
    points = build_grid([-10] * dimension, [10] * dimension, 201)
    masses = np.exp(prior.log_density(points.reshape(-1, dimension))).reshape(points.shape[:-1])
    belief, state, distances = prior[None], prior.sample(1, rng=rng)[0], []
    for _ in range(10):
        state = state + DRIFT * rng.standard_normal(dimension)
        action = prior.sample(1, rng=rng)[0]
        returns = list(action + rng.uniform(-3, 3, (rng.poisson(0.5), dimension)))
        if rng.random() < sensor.compute_detection_probability(state, action):
            returns.append(state + sensor.noise * rng.standard_normal(dimension))
        masses = gaussian_filter(masses, DRIFT / 0.1, mode="constant", truncate=8)
        masses *= compute_likelihood(sensor, points, action, returns)
        measurements = np.array([[*returns, np.full(dimension, np.nan)]])
        belief = tracker.update(tracker.predict(belief), measurements, sensor, action[None])
        assert belief.n_components == options["max_components"]
        distances.append(compute_total_variation(belief[0], points, masses))
    return np.array(distances)


@pytest.mark.parametrize(("dimension", "limit"), [(1, 0.02), (2, 0.06)])
def test_misses_and_false_alarms_converge_to_grid_filter(dimension, limit):
    coarse, fine = (
        np.array([compare_filters(dimension, seed, **options) for seed in range(6)])
        for options in (
            {"max_components": 24},
            {"max_components": 96, "split_depth": 4, "split_tolerance": 1e-5},
        )
    )
    assert coarse.mean() < limit
    assert coarse.max() < 2 * limit
    assert fine.mean() < 0.7 * coarse.mean()


def test_splitting_lets_a_miss_cut_a_hole_in_one_component():
    prior, sensor = GaussianMixture([1], [0], [9]), BeamSensor()
    points, action = build_grid([-15], [15], 601), np.zeros(1)
    masses = np.exp(prior.log_density(points)) * compute_likelihood(sensor, points, action, [])
    distances = []
    for depth in (0, 4):
        tracker = GaussianSumTracker([[1]], [[0]], prior, split_depth=depth)
        belief = tracker.update(prior[None], np.full((1, 1, 1), np.nan), sensor, action[None])
        distances.append(compute_total_variation(belief[0], points, masses))
    assert distances[0] > 0.15
    assert distances[1] < 0.03


@pytest.mark.parametrize("bearing", [0.3, np.pi])
def test_nonlinear_update_matches_grid_filter(bearing):
    mean = 5 * np.array([np.cos(bearing), np.sin(bearing)])
    prior, points = GaussianMixture([1], [mean], [np.eye(2)]), build_grid(mean - 5, mean + 5, 401)
    errors = np.angle((points @ [1, 1j]) * np.exp(-1j * (bearing + 0.2))) / BEARING_NOISE
    masses = np.exp(prior.log_density(points.reshape(-1, 2)) - errors.ravel() ** 2 / 2)
    tracker = GaussianSumTracker(np.eye(2), np.eye(2), prior, split_depth=4)
    measurement = np.angle([[[np.exp(1j * (bearing + 0.2))]]])
    belief = tracker.update(prior[None], measurement, BearingSensor(), np.zeros((1, 2)))
    assert compute_total_variation(belief[0], points, masses) < 0.06


def test_linear_sensor_that_always_detects_gives_kalman_filter():
    rng, sensor = np.random.default_rng(0), BeamSensor(2, width=1e9)
    factors = rng.standard_normal((4, 1, 3, 3))
    belief = GaussianMixture([1], rng.standard_normal((4, 1, 3)), factors @ factors.mT)
    arguments = rng.standard_normal((4, 1, 2)), sensor, np.zeros((4, 2))
    actual, expected = (
        tracker.update(tracker.predict(belief), *arguments)
        for tracker in (
            GaussianSumTracker(np.eye(3), 0.09 * np.eye(3), belief[0]),
            create_kalman_filter(3),
        )
    )
    assert_allclose(actual.mean, expected.mean, atol=1e-9)
    assert_allclose(actual.covariance, expected.covariance, atol=1e-9)


def test_tracks_are_updated_independently():
    prior, sensor = GaussianMixture([1, 2], [-2, 2], [1, 4]), BeamSensor(false_alarm_rate=1)
    tracker = GaussianSumTracker([[1]], [[0.1]], prior, max_components=5)
    measurements = np.array([[np.nan, np.nan], [0.5, 2.5], [40, np.nan]])[..., None]
    actions = np.array([[-2.0], [1.0], [7.0]])
    together = tracker.update(prior[None][[0, 0, 0]], measurements, sensor, actions)
    for index in range(3):
        alone = tracker.update(prior[None], measurements[[index]], sensor, actions[[index]])
        assert_allclose(together.mean[index], alone.mean[0], atol=1e-9)
        assert_allclose(together.covariance[index], alone.covariance[0], atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"process_noise": np.eye(2)}, r"shape \(n, n\); got \(1, 1\) and \(2, 2\)"),
        ({"max_components": 10**6}, "max_components must be an integer from 1 to 1024"),
        ({"split_depth": 30}, "split_depth must be an integer from 0 to 6"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    defaults = {"transition": [[1]], "process_noise": [[1]], "prior": None}
    with pytest.raises(ValueError, match=message):
        GaussianSumTracker(**defaults | arguments)
