"""A moving observer measures only the bearing of a target, and chooses its own heading.

The state is (x, y, vx, vy) in m and m/s. The sensor state is the observer's position. The action
is a heading in rad, measured from the initial line of sight, which is the x axis.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.problems.experiment import Experiment, SensorMarker, TunedPolicy
from hermix.tracking.gaussian_sum import GaussianSumTracker
from hermix.tracking.metrics import Metric, Records, compute_final_error, compute_mean_error
from hermix.tracking.motion import build_noise_gain_matrix, build_transition_matrix
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import SensorModel, TruthModel
from hermix.tracking.step import Step

REVISIT_COUNT = 30
REVISIT_TIME = 60.0  # s
OBSERVER_SPEED = 5.0  # m/s, about 10 knots.
BEARING_NOISE = math.radians(1.5)
RANGE_LIMITS = 4e3, 20e3  # m, of the log-uniform initial range.
VELOCITY_DEVIATION = 2.0  # m/s on each axis.
ACCELERATION_NOISE = 5e-4  # m/s²

_RANGE_INTERVAL_COUNT = 6
_FISHER_HEADINGS = np.linspace(-math.pi, math.pi, 36, endpoint=False)[:, None]


def _build_motion(revisit_time: float) -> tuple[Array, Array]:
    """Return the transition matrix and the gain of unit process noise, for one revisit."""
    noise_gain = ACCELERATION_NOISE * build_noise_gain_matrix(revisit_time)
    return build_transition_matrix(0, revisit_time), noise_gain


class CruisingTarget(TruthModel):
    """A target of nearly constant velocity that starts on the x axis."""

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw the states, shape (revisits + 1, 4)."""
        initial_range = np.exp(rng.uniform(*np.log(RANGE_LIMITS)))
        states = [np.array([initial_range, 0, *rng.normal(0, VELOCITY_DEVIATION, 2)])]
        transition, noise_gain = _build_motion(REVISIT_TIME)
        for noise in rng.standard_normal((REVISIT_COUNT, 2)) @ noise_gain.T:
            states.append(transition @ states[-1] + noise)
        return np.array(states)


class BearingSensor(SensorModel):
    """A passive sensor on an observer of constant speed. It always detects."""

    lower, upper = (-math.pi,), (math.pi,)
    periodic_actions = (True,)
    measurement_periods = (2 * math.pi,)
    initial_state = (0.0, 0.0)
    revisit_time = REVISIT_TIME

    def apply_action(self, u: Array, sensor_states: Array) -> Array:
        """Move the observer for one revisit along the heading `u`."""
        directions = np.concatenate([np.cos(u), np.sin(u)], axis=-1)
        return sensor_states + OBSERVER_SPEED * self.revisit_time * directions

    def measure(self, states: Array, sensor_states: Array) -> Array:
        """Return the bearing from the observer."""
        x, y = (states[..., axis] - sensor_states[..., axis] for axis in range(2))
        return np.arctan2(y, x)[..., None]

    def compute_noise_covariance(self, states: Array, sensor_states: Array) -> Array:
        """Return the constant noise variance."""
        return np.array([[BEARING_NOISE**2]])


def draw_range_prior(state: Array, rng: np.random.Generator) -> GaussianMixture:
    """Measure one bearing of `state`, and place a component in each interval of range on it."""
    bearing = math.atan2(state[1], state[0]) + BEARING_NOISE * rng.standard_normal()
    edges = np.geomspace(*RANGE_LIMITS, _RANGE_INTERVAL_COUNT + 1)
    ranges, zeros = (edges[1:] + edges[:-1]) / 2, np.zeros(_RANGE_INTERVAL_COUNT)
    speeds = zeros + VELOCITY_DEVIATION
    deviations = np.column_stack([np.diff(edges) / 2, ranges * BEARING_NOISE, speeds, speeds])
    prior = GaussianMixture(
        zeros + 1, np.column_stack([ranges, zeros, zeros, zeros]), deviations**2, "diag"
    )
    cos, sin = math.cos(bearing), math.sin(bearing)
    return prior.apply_linear_map(np.kron(np.eye(2), [[cos, -sin], [sin, cos]]))


def select_fixed_heading(step: Step, *, angle: float) -> Array:
    """Hold a constant heading, at `angle` degrees to the initial line of sight."""
    return np.full_like(step.random, math.radians(angle))


def select_zigzag_heading(step: Step, *, angle: float, leg_length: int) -> Array:
    """Alternate between headings of ± `angle` degrees, every `leg_length` revisits."""
    return select_fixed_heading(step, angle=angle * (-1) ** ((step.revisit - 1) // leg_length))


def select_fisher_heading(step: Step, *, horizon: int) -> Array:
    """Choose the heading that, held for `horizon` revisits, gives most information on position.

    The belief is replaced by one Gaussian. The criterion is the determinant of the position block
    of the posterior Cramér–Rao bound, at the predicted mean.
    """
    shape = len(step.random), -1, 1, 4  # Trials, targets, headings and state coordinates.
    means, covariances = step.belief.mean.reshape(shape), step.belief.covariance.reshape(*shape, 4)
    observers = step.sensor_states[:, None, None]
    transition, noise_gain = _build_motion(
        getattr(step.problem.sensor, "revisit_time", REVISIT_TIME)
    )
    for _ in range(horizon):
        observers = step.problem.sensor.apply_action(_FISHER_HEADINGS, observers)
        x, y = np.moveaxis(means[..., :2] - observers, -1, 0)
        jacobians = np.stack([-y, x, 0 * x, 0 * x], axis=-1) / (x * x + y * y)[..., None]
        cross = np.matvec(covariances, jacobians)
        variances = np.vecdot(jacobians, cross) + BEARING_NOISE**2
        bounds = covariances - cross[..., None] * (cross / variances[..., None])[..., None, :]
        means = means @ transition.T
        covariances = transition @ bounds @ transition.T + noise_gain @ noise_gain.T
    return _FISHER_HEADINGS[np.linalg.det(bounds[..., :2, :2]).prod(axis=1).argmin(axis=1)]


def compute_range_error(records: Records) -> Array:
    """Return the absolute error in the range from the observer."""
    estimated, actual = (
        np.linalg.norm(records[name][..., :2] - records["sensor_state"][:, :, None], axis=-1)
        for name in ("estimate", "truth")
    )
    return np.abs(estimated - actual)


def create_experiment(revisit_time: float = REVISIT_TIME) -> Experiment:
    """Return the `bearing_only` problem. Another `revisit_time`, in s, needs another truth."""
    sensor = BearingSensor()
    sensor.revisit_time = revisit_time
    transition, noise_gain = _build_motion(revisit_time)
    tracker = GaussianSumTracker(
        transition, noise_gain @ noise_gain.T, draw_range_prior, max_components=8
    )
    return Experiment(
        Problem(CruisingTarget(), sensor, tracker),
        description=(
            "An observer at 10 knots measures only the bearing of a moving target, once a minute, "
            "and chooses its heading. The range is unknown, from 4 to 20 km, until it manoeuvres."
        ),
        baselines={
            "zigzag": TunedPolicy(
                select_zigzag_heading, {"angle": (30, 50, 70), "leg_length": (4, 7, 10)}
            ),
            "fisher": TunedPolicy(select_fisher_heading, {"horizon": (1, 2, 4, 8)}),
            "straight": TunedPolicy(select_fixed_heading, {"angle": (0, 30, 60, 90)}),
        },
        metrics={
            "mean_error": Metric(compute_mean_error, "mean range error", "m"),
            "final_error": Metric(compute_final_error, "final range error", "m"),
        },
        position=(0, 1),
        error_function=compute_range_error,
        error_label="range error",
        units="m",
        axis_names=("along the first bearing", "across the first bearing"),
        sensor_marker=SensorMarker("observer", lambda sensor_states: sensor_states, is_path=True),
    )
