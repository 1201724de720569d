"""One telescope with a hard field of view keeps custody of eight objects in two-body orbits.

The state is the inertial position and velocity, in km and km/s. The measurement and the action
are each a right ascension and a declination from the telescope, in rad. The sensor state is the
time in s, the telescope's position and its unit boresight.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.problems.experiment import Experiment, SensorMarker, TunedPolicy
from hermix.tracking.gaussian_sum import GaussianSumTracker
from hermix.tracking.metrics import Metric, Records, compute_mean_error
from hermix.tracking.policies import select_target
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import SensorModel, TruthModel
from hermix.tracking.step import Step

OBJECT_COUNT, REVISIT_COUNT = 8, 32
REVISIT_TIME = 450.0  # s, so that a trial lasts four hours of one night.
GRAVITATIONAL_PARAMETER = 398_600.4418  # km³/s²
EARTH_RADIUS, EARTH_ROTATION_RATE = 6378.137, 7.292115e-5  # km and rad/s
LATITUDE, MIN_ELEVATION = math.radians(30), math.radians(15)
RADIUS_LIMITS = 20_000.0, 42_164.0  # km: from below the navigation orbits to geosynchronous.
FIELD_RADIUS = math.radians(0.1)  # 63 km at the range of a geosynchronous object.
DETECTION_PROBABILITY = 0.9  # Inside the field of view.
ANGLE_NOISE = math.radians(2 / 3600)
INITIAL_DEVIATIONS = np.repeat([5.0, 5e-4], 3)  # km and km/s: a typical catalogue entry.
MAX_AGE_FACTOR = 3.0  # Each object's deviations are scaled log-uniformly, by up to this either way.
ACCELERATION_NOISE = 1e-8  # km/s²: solar radiation pressure on light debris.
LOSS_RADIUS = 50.0  # km: an object with a larger error is lost, and its error is capped.

TIME, SITE, BORESIGHT = slice(0, 1), slice(1, 4), slice(4, 7)  # The parts of a sensor state.

_NOISE_GAIN = ACCELERATION_NOISE * np.kron([[REVISIT_TIME**2 / 2], [REVISIT_TIME]], np.eye(3))


def propagate_orbits(states: Array) -> Array:
    """Return `states`, shape (..., 6), one revisit later, by a Runge–Kutta–Nyström step.

    Its error is under 10 m for these orbits. The truth and the tracker both use it.
    """

    def compute_velocity_change(positions: Array) -> Array:
        squared_radii = (positions * positions).sum(axis=0)
        cubed_radii = squared_radii * np.sqrt(squared_radii)
        return positions * (-GRAVITATIONAL_PARAMETER * REVISIT_TIME / cubed_radii)

    positions, velocities = np.split(np.moveaxis(states, -1, 0).copy(), 2)
    first = compute_velocity_change(positions)
    second = compute_velocity_change(positions + REVISIT_TIME / 2 * (velocities + first / 4))
    third = compute_velocity_change(positions + REVISIT_TIME * (velocities + second / 2))
    positions += REVISIT_TIME * (velocities + (first + 2 * second) / 6)
    velocities += (first + 4 * second + third) / 6
    return np.moveaxis(np.concatenate([positions, velocities]), 0, -1)


def compute_direction(right_ascensions: Array, declinations: Array | float) -> Array:
    """Return inertial unit vectors, shape (..., 3)."""
    cos, sin = np.cos(declinations), np.sin(declinations) + 0 * right_ascensions
    return np.stack([cos * np.cos(right_ascensions), cos * np.sin(right_ascensions), sin], axis=-1)


def compute_site_position(times: Array) -> Array:
    """Return the telescope's inertial position in km, shape (..., 3), at `times` in s."""
    return EARTH_RADIUS * compute_direction(EARTH_ROTATION_RATE * times, LATITUDE)


class OrbitingObjects(TruthModel):
    """Objects in nearly circular prograde orbits, which start high in the telescope's sky."""

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw the states, shape (revisits + 1, objects, 6)."""
        longitudes, latitudes, headings = np.radians(
            rng.uniform([-30, -5, -40], [30, 35, 40], (OBJECT_COUNT, 3))
        ).T
        radii = rng.uniform(*RADIUS_LIMITS, (OBJECT_COUNT, 1))
        speeds = np.sqrt(GRAVITATIONAL_PARAMETER / radii) * rng.uniform(0.97, 1.03, radii.shape)
        up = compute_direction(longitudes, latitudes)
        east = compute_direction(longitudes + math.pi / 2, 0.0)
        courses = np.cos(headings)[:, None] * east + np.sin(headings)[:, None] * np.cross(up, east)
        states = [np.hstack([radii * up, speeds * courses])]
        for noise in rng.standard_normal((REVISIT_COUNT, OBJECT_COUNT, 3)) @ _NOISE_GAIN.T:
            states.append(propagate_orbits(states[-1]) + noise)
        return np.array(states)


class Telescope(SensorModel):
    """A telescope on the rotating Earth, with a circular field of view and an elevation limit."""

    lower, upper = (-math.pi, -math.pi / 2), (math.pi, math.pi / 2)
    periodic_actions = (True, False)
    measurement_periods = (2 * math.pi, 0.0)
    initial_state = (0.0, *compute_site_position(np.zeros(())), 0.0, 0.0, 0.0)

    def apply_action(self, u: Array, sensor_states: Array) -> Array:
        """Advance the time and point along `u`. Below the elevation limit, the boresight is 0."""
        times = sensor_states[..., TIME] + REVISIT_TIME
        sites = compute_site_position(times[..., 0])
        boresights = compute_direction(u[..., 0], u[..., 1])
        is_above_limit = np.vecdot(boresights, sites) > EARTH_RADIUS * math.sin(MIN_ELEVATION)
        result = np.empty((*is_above_limit.shape, len(self.initial_state)))
        result[..., TIME], result[..., SITE] = times, sites
        result[..., BORESIGHT] = boresights * is_above_limit[..., None]
        return result

    def measure(self, states: Array, sensor_states: Array) -> Array:
        """Return the right ascension and the declination from the telescope."""
        x, y, z = _compute_lines_of_sight(states, sensor_states)
        angles = [np.arctan2(y, x), np.arctan2(z, np.sqrt(x * x + y * y))]
        return np.moveaxis(np.array(angles), 0, -1)

    def compute_pointing_action(self, measurements: Array, sensor_states: Array) -> Array:
        """Point along the measured direction."""
        return measurements

    def compute_noise_covariance(self, states: Array, sensor_states: Array) -> Array:
        """Return the constant noise covariance."""
        return ANGLE_NOISE**2 * np.eye(2)

    def compute_detection_probability(self, states: Array, sensor_states: Array) -> Array:
        """Return a constant inside the field of view, and 0 outside it."""
        x, y, z = _compute_lines_of_sight(states, sensor_states)
        boresights = sensor_states[..., BORESIGHT] / math.cos(FIELD_RADIUS)
        projections = x * boresights[..., 0] + y * boresights[..., 1] + z * boresights[..., 2]
        return DETECTION_PROBABILITY * (projections * abs(projections) > x * x + y * y + z * z)


def _compute_lines_of_sight(states: Array, sensor_states: Array) -> list[Array]:
    """Return the x, y and z of the vectors from the telescope to `states`."""
    return [states[..., axis] - sensor_states[..., SITE.start + axis] for axis in range(3)]


def draw_catalogue_prior(state: Array, rng: np.random.Generator) -> GaussianMixture:
    """Draw a catalogue entry of random age for an object whose true state is `state`."""
    deviations = INITIAL_DEVIATIONS * MAX_AGE_FACTOR ** rng.uniform(-1, 1)
    mean = state + deviations * rng.standard_normal(6)
    return GaussianMixture([1.0], mean[None], np.diag(deviations**2)[None])


def list_visible_objects(step: Step) -> tuple[Array, Array]:
    """Return the action for each object, (trials, objects, 2), and whether it is high enough."""
    means = step.belief.mean.reshape(len(step.random), -1, 6)
    actions = step.clip(step.compute_pointing_action(means))
    sensor_states = step.apply_action(actions)
    return actions, step.problem.sensor.compute_detection_probability(means, sensor_states) > 0


def select_round_robin(step: Step, *, retry: bool) -> Array:
    """Visit the visible objects in turn; with `retry`, the one whose last detection is oldest."""
    actions, is_visible = list_visible_objects(step)
    if retry:
        revisits = np.where(is_visible, step.last_detection.reshape(is_visible.shape), np.inf)
        return select_target(actions, revisits.argmin(axis=1))
    ranks = (step.revisit - 1) % np.maximum(is_visible.sum(axis=1, keepdims=True), 1)
    return select_target(actions, (is_visible.cumsum(axis=1) > ranks).argmax(axis=1))


def select_largest_covariance(step: Step, *, range_weight: float, max_deviation: float) -> Array:
    """Visit the visible object of largest position variance, up to `max_deviation` km.

    The variance along the line of sight, which one image does not measure, has `range_weight`.
    """
    actions, is_visible = list_visible_objects(step)
    covariances = step.belief.covariance.reshape(*is_visible.shape, 6, 6)[..., :3, :3]
    directions = compute_direction(actions[..., 0], actions[..., 1])
    range_variances = np.vecdot(directions, np.matvec(covariances, directions))
    variances = covariances.trace(axis1=-2, axis2=-1) - (1 - range_weight) * range_variances
    priorities = np.where(variances > max_deviation**2, -variances, variances)
    return select_target(actions, np.where(is_visible, priorities, -np.inf).argmax(axis=1))


def compute_capped_error(records: Records) -> Array:
    """Return the position error, capped at `LOSS_RADIUS`."""
    differences = (records["estimate"] - records["truth"])[..., :3]
    return np.minimum(np.linalg.norm(differences, axis=-1), LOSS_RADIUS)


def count_retained_objects(records: Records) -> Array:
    """Count the objects whose last error is below `LOSS_RADIUS`."""
    return (records["error"][:, -1] < LOSS_RADIUS).sum(axis=1)


def create_experiment() -> Experiment:
    """Return the `orbit_custody` problem with its baselines and metrics."""
    tracker = GaussianSumTracker(
        propagate_orbits,
        _NOISE_GAIN @ _NOISE_GAIN.T,
        draw_catalogue_prior,
        max_components=2,
        split_depth=1,
        split_tolerance=1e-2,
    )
    grid = {"range_weight": (0, 0.03, 0.2, 1), "max_deviation": (50, 500)}
    return Experiment(
        Problem(OrbitingObjects(), Telescope(), tracker),
        description=(
            "One telescope with a field of view 0.2° wide keeps custody of eight objects in high "
            "orbits for four hours, while the Earth rotates and some objects set. Each revisit "
            "takes one image. An object's error is capped at 50 km, where it counts as lost."
        ),
        baselines={
            "largest_covariance": TunedPolicy(select_largest_covariance, grid),
            "round_robin": TunedPolicy(select_round_robin, {"retry": (False, True)}),
        },
        metrics={
            "mean_error": Metric(compute_mean_error, "position error", "km"),
            "objects_retained": Metric(count_retained_objects, "objects retained", better="higher"),
        },
        position=(0, 1, 2),
        error_function=compute_capped_error,
        units="km",
        axis_names=("inertial x", "inertial y"),
        sensor_marker=SensorMarker(
            "telescope", lambda sensor_states: sensor_states[..., SITE][..., :2], is_path=True
        ),
    )
