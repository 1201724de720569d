"""`step.objective` against a dense grid, for fields of view of any width."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import fourier_gaussian
from scipy.special import entr
from scipy.stats import multivariate_normal

from hermix import GaussianMixture
from hermix.tracking import GaussianSumTracker, SensorModel
from sensing_models import create_first_step, create_problem

PROFILES = {
    "disc": lambda offsets: 1.0 * ((offsets**2).sum(axis=-1) < 1),
    "square": lambda offsets: 1.0 * (np.abs(offsets).max(axis=-1) < 1),
    "beam": lambda offsets: np.exp(-(offsets**2).sum(axis=-1) / 2),
    "flat_top": lambda offsets: 1 / (1 + (offsets**2).sum(axis=-1) ** 5),
}
STANDARD_NORMAL = GaussianMixture([1], [[0, 0]], [np.eye(2)])


class FieldSensor(SensorModel):
    """Measures the coordinates `axes`, within a field of view about the action."""

    def __init__(self, profile, radius, noise, axes=(0, 1)):
        self.profile, self.radius, self.noise, self.axes = profile, radius, noise, list(axes)
        self.lower, self.upper = (-20.0,) * len(axes), (20.0,) * len(axes)

    def measure(self, states, sensor_states):
        return states[..., self.axes]

    def compute_noise_covariance(self, states, sensor_states):
        return self.noise**2 * np.eye(len(self.axes))

    def compute_detection_probability(self, states, sensor_states):
        return 0.9 * PROFILES[self.profile]((states[..., self.axes] - sensor_states) / self.radius)


def create_step(belief, sensor, trial_count=1):
    dimension = belief.dimension
    tracker = GaussianSumTracker(np.eye(dimension), np.zeros((dimension, dimension)), belief)
    return create_first_step(create_problem(dimension, sensor=sensor, tracker=tracker), trial_count)


def integrate_gain(belief, sensor, aim):
    """Sum the gain on a grid over the field of view, in the measured coordinates."""
    dimension, marginal = len(aim), belief.marginal(sensor.axes)
    extent = sensor.radius * {"beam": 4.5, "flat_top": 2.5}.get(sensor.profile, 1)
    cell_count = {1: 2000, 2: 100}[dimension]  # On each side of the aim, within the extent.
    spacing = min(extent, 7 + np.abs(aim).max()) / cell_count
    axis = spacing * (np.arange(-cell_count, cell_count) + 0.5)
    points = aim + np.stack(np.meshgrid(*[axis] * dimension), axis=-1)
    masses = spacing**dimension * sum(
        weight * multivariate_normal(mean, covariance).pdf(points)
        for weight, mean, covariance in zip(
            marginal.weights, marginal.means, marginal.covariances, strict=True
        )
    )
    p = 0.9 * PROFILES[sensor.profile]((points - aim) / sensor.radius)
    deviation = sensor.noise / spacing
    spectrum = np.fft.fftn(np.pad(masses * p, (0, int(8 * deviation) + 1)))
    detections = np.abs(np.fft.ifftn(fourier_gaussian(spectrum, deviation)))
    probability = detections.sum()
    gain = entr(1 - probability) - (masses * (entr(p) + entr(1 - p))).sum() + entr(detections).sum()
    return gain - probability * dimension / 2 * np.log(2 * np.pi * np.e * deviation**2)


def compute_error_ratios(belief, sensor, aims):
    """Return the objective's errors, as fractions of 5% or 0.003 nats."""
    expected = np.array([integrate_gain(belief, sensor, aim) for aim in aims])
    errors = -create_step(belief, sensor).objective(aims)[0] - expected
    return errors / np.maximum(0.05 * expected, 0.003)


def draw_case(seed):
    """Draw a belief whose measured coordinates have a deviation near 1, a sensor and six aims."""
    rng = np.random.default_rng(seed)
    axes, dimension = [((0,), 1), ((0, 1), 2), ((0, 1), 2), ((0, 2), 4), ((4, 1), 6)][seed % 5]
    count = rng.choice([1, 3, 8])
    factors = np.eye(dimension) + 0.3 * rng.normal(size=(count, dimension, dimension))
    covariances = factors @ factors.mT + 0.1 * np.eye(dimension)
    covariances *= rng.uniform(0.3, 1, (count, 1, 1)) / covariances[:, :1, :1]
    means = 0.7 * rng.normal(size=(count, dimension))
    belief = GaussianMixture(rng.uniform(0.1, 1, count), means, covariances)
    radius = np.exp(rng.uniform(np.log(0.05), np.log(3)))
    sensor = FieldSensor(rng.choice(list(PROFILES)), radius, radius / rng.choice([3, 7, 20]), axes)
    return belief, sensor, belief.mean[list(axes)] + rng.normal(0, 0.7 + radius, (6, len(axes)))


@pytest.mark.parametrize(
    ("radius", "expected"),
    [(1, [1.38, 1.34, 1.19, 1.03, 0.70]), (0.1, [0.038, 0.037, 0.031, 0.025, 0.014])],
)
def test_disc_on_standard_normal_has_known_gains(radius, expected):
    aims = np.array([[0, 0], [0.3, 0], [0.5, 0.5], [1, 0], [0, -1.5]])
    gains = -create_step(STANDARD_NORMAL, FieldSensor("disc", radius, radius / 7)).objective(aims)[
        0
    ]
    assert (np.abs(gains - expected) <= np.maximum(0.05 * np.array(expected), 0.003)).all()
    assert radius < 1 or gains.argmax() == 0


@pytest.mark.parametrize("case_count", [10, pytest.param(300, marks=pytest.mark.long)])
def test_objective_is_within_five_per_cent_of_a_dense_grid(case_count):
    ratios = np.abs([compute_error_ratios(*draw_case(seed)) for seed in range(case_count)])
    assert ratios.max() <= 1


def test_narrow_zoom_between_screening_states_is_resolved():
    class ZoomSensor(FieldSensor):
        def compute_detection_probability(self, states, sensor_states):
            return 0.9 * PROFILES["disc"](
                (states - sensor_states[..., :2]) / sensor_states[..., 2:]
            )

        def compute_pointing_action(self, measurements, sensor_states):
            return np.insert(measurements, 2, 10, axis=-1)

    sensor = ZoomSensor("disc", 0.2, 0.03)
    sensor.lower, sensor.upper = (-20, -20, 0.2), (20, 20, 10)
    step = create_step(STANDARD_NORMAL, sensor)
    expected = integrate_gain(STANDARD_NORMAL, sensor, np.array([0.5, 0.2]))
    assert step.can_point
    assert_allclose(-step.objective([[0.5, 0.2, 0.2]]), expected, rtol=0.05)


def test_value_does_not_depend_on_the_other_actions_or_trials():
    belief, sensor, aims = draw_case(3)
    together = create_step(belief, sensor, trial_count=3).objective(aims)
    for index, aim in enumerate(aims):
        assert_allclose(create_step(belief, sensor).objective([aim]), together[:1, [index]], 1e-12)
