"""An aircraft locates a radio source from its signal strength, among obstacles that attenuate it.

The state is the source's position (x, y) in m, and the measurement is the received power in dB.
The sensor state is the aircraft's position. The action is its heading in rad, from the x axis.
"""

import math
from functools import cache

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.problems.experiment import Experiment, SensorMarker, TunedPolicy
from hermix.tracking.gaussian_sum import GaussianSumTracker
from hermix.tracking.metrics import Metric, compute_final_error, compute_mean_error
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import SensorModel, TruthModel
from hermix.tracking.step import Step

REVISIT_COUNT = 30
REVISIT_TIME = 10.0  # s
SPEED, ALTITUDE = 20.0, 100.0  # m/s and m: a small fixed-wing aircraft.
HALF_WIDTH = 1500.0  # m, of the square that holds the source. The aircraft starts at a corner.
PATH_LOSS_EXPONENT = 2.5  # Between free space, 2, and a suburb, about 3.
SHADOWING = 3.0  # dB: the standard deviation of the measurement noise.
ATTENUATION = 0.02  # dB per m of ground track through an obstacle, so 12 dB across the largest.
DRIFT = 1.0  # m per revisit: the standard deviation of a random walk on each axis.
OBSTACLES = ((-600.0, -300.0, 300.0), (700.0, -700.0, 250.0), (200.0, 700.0, 300.0))
"""The centre (x, y) and the radius of each disc, in m. The tracker and the policies know them."""

_PRIOR_GRID_SIZE = 4
_FISHER_HEADINGS = np.linspace(-math.pi, math.pi, 36, endpoint=False)[:, None]
_FISHER_OFFSETS = np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]])


@cache
def build_prior() -> GaussianMixture:
    """Return a nearly uniform distribution over the square, which the tracker knows."""
    spacing = 2 * HALF_WIDTH / _PRIOR_GRID_SIZE
    axis = np.arange(-HALF_WIDTH, HALF_WIDTH, spacing) + spacing / 2
    means = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    return GaussianMixture(
        np.ones(len(means)), means, np.full(len(means), 0.4 * spacing) ** 2, "spherical"
    )


class RadioSource(TruthModel):
    """A nearly stationary source, at a position drawn from the prior."""

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw the positions, shape (revisits + 1, 2)."""
        steps = DRIFT * rng.standard_normal((REVISIT_COUNT, 2))
        return np.vstack([build_prior().sample(1, rng=rng), steps]).cumsum(axis=0)


class PowerSensor(SensorModel):
    """An omnidirectional receiver on an aircraft of constant speed. It always detects."""

    lower, upper = (-math.pi,), (math.pi,)
    periodic_actions = (True,)
    initial_state = (-HALF_WIDTH, -HALF_WIDTH)

    def apply_action(self, u: Array, sensor_states: Array) -> Array:
        """Fly for one revisit along the heading `u`."""
        directions = np.concatenate([np.cos(u), np.sin(u)], axis=-1)
        return sensor_states + SPEED * REVISIT_TIME * directions

    def measure(self, states: Array, sensor_states: Array) -> Array:
        """Return the power, relative to that at 1 m: the path loss plus the obstacles' loss."""
        # Single precision is faster, and its error of 0.01 dB at most is far below the noise.
        # np.clip is faster than np.maximum with a scalar.
        aircraft = sensor_states.astype(np.float32)
        x, y = (states[..., axis].astype(np.float32) - aircraft[..., axis] for axis in range(2))
        squared_distances = x * x + y * y
        distances = np.sqrt(squared_distances + 1e-6)
        x /= distances
        y /= distances
        losses = 5 * PATH_LOSS_EXPONENT / math.log(10) * np.log(squared_distances + ALTITUDE**2)
        for centre_x, centre_y, radius in OBSTACLES:
            offset_x, offset_y = centre_x - aircraft[..., 0], centre_y - aircraft[..., 1]
            # The ground track's line is inside the disc from midpoint - half_chord to the sum.
            midpoints = x * offset_x + y * offset_y
            squared_tangents = offset_x**2 + offset_y**2 - radius**2
            half_chords = np.sqrt(np.clip(midpoints * midpoints - squared_tangents, 0, np.inf))
            lengths = np.minimum(midpoints + half_chords, distances)
            lengths -= np.clip(midpoints - half_chords, 0, np.inf)
            losses += ATTENUATION * np.clip(lengths, 0, np.inf)
        return np.negative(losses, dtype=float)[..., None]

    def compute_noise_covariance(self, states: Array, sensor_states: Array) -> Array:
        """Return the constant noise variance."""
        return np.array([[SHADOWING**2]])


def compute_heading(step: Step, destinations: Array) -> Array:
    """Return the headings, shape (trials, 1), from the aircraft to `destinations`."""
    x, y = (destinations - step.sensor_states).T
    return np.arctan2(y, x)[:, None]


def select_spiral_heading(step: Step, *, angle: float) -> Array:
    """Fly at `angle` degrees to the direction of the belief's mean, which gives a spiral."""
    means = step.belief.mean.reshape(len(step.random), -1, 2).mean(axis=1)
    return (compute_heading(step, means) + math.radians(angle) + math.pi) % math.tau - math.pi


def select_lawnmower_heading(step: Step, *, half_width: float, leg_count: int) -> Array:
    """Sweep a central square of `half_width` m in `leg_count` parallel legs, and then return."""
    rows = np.linspace(-half_width, half_width, leg_count).repeat(2)
    corners = np.column_stack([np.resize([-1, 1, 1, -1], len(rows)) * half_width, rows])
    route = np.vstack([PowerSensor.initial_state, corners, corners[-2::-1]])
    distances = np.r_[0, np.linalg.norm(np.diff(route, axis=0), axis=1).cumsum()]
    distance = step.revisit * SPEED * REVISIT_TIME
    return compute_heading(step, np.array([np.interp(distance, distances, x) for x in route.T]))


def select_fisher_heading(step: Step, *, horizon: int, criterion: str) -> Array:
    """Choose the heading that, held for `horizon` revisits, gives most Fisher information.

    The belief is replaced by one Gaussian, and the sensor is linearised at its mean, obstacles
    included. `criterion` is the "determinant" or the "trace" of the Cramér–Rao bound.
    """
    sensor, shape = step.problem.sensor, (len(step.random), -1, 1, 1, 2)
    states = step.belief.mean.reshape(shape) + 10 * _FISHER_OFFSETS  # Central differences, 20 m.
    information = np.linalg.inv(step.belief.covariance).reshape(*shape[:3], 2, 2)
    aircraft = step.sensor_states[:, None, None]
    for _ in range(horizon):
        aircraft = sensor.apply_action(_FISHER_HEADINGS, aircraft)
        gradients = sensor.measure(states, aircraft[..., None, :])[..., 0] @ _FISHER_OFFSETS / 20
        information = information + gradients[..., None] * gradients[..., None, :] / SHADOWING**2
    scores = 1 / np.linalg.det(information)
    if criterion == "trace":
        scores *= information.trace(axis1=-2, axis2=-1)
    return _FISHER_HEADINGS[scores.sum(axis=1).argmin(axis=1)]


def create_experiment() -> Experiment:
    """Return the `source_localisation` problem with its baselines and metrics."""
    tracker = GaussianSumTracker(
        np.eye(2), DRIFT**2 * np.eye(2), build_prior(), split_depth=1, split_tolerance=1e-3
    )
    return Experiment(
        Problem(RadioSource(), PowerSensor(), tracker),
        description=(
            "An aircraft at 20 m/s measures the signal strength of a radio source in a 3 km "
            "square, every 10 s, and chooses its heading. Each measurement confines the source to "
            "a ring, which three obstacles distort."
        ),
        baselines={
            "fly_at_mean": TunedPolicy(select_spiral_heading, {"angle": (-45, -20, 0, 20, 45)}),
            "fisher": TunedPolicy(
                select_fisher_heading,
                {"horizon": (1, 4, 8, 12), "criterion": ("determinant", "trace")},
            ),
            "lawnmower": TunedPolicy(
                select_lawnmower_heading, {"half_width": (600, 900), "leg_count": (2, 3)}
            ),
        },
        metrics={
            "mean_error": Metric(compute_mean_error, "mean position error", "m"),
            "final_error": Metric(compute_final_error, "final position error", "m"),
        },
        position=(0, 1),
        units="m",
        axis_names=("east", "north"),
        sensor_marker=SensorMarker("aircraft", lambda sensor_states: sensor_states, is_path=True),
    )
