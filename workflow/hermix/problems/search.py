"""Search for one drifting target, under a prior of twelve modes, with misses and false alarms.

The state, the measurement and the action are each a position (x, y) in m.
"""

from functools import cache

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.problems.experiment import Experiment, SensorMarker, TunedPolicy
from hermix.tracking.gaussian_sum import GaussianSumTracker
from hermix.tracking.metrics import Metric, Records, compute_final_error
from hermix.tracking.policies import list_candidates, minimise_over_actions, select_minimum
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import SensorModel, TruthModel
from hermix.tracking.step import Step

REVISIT_COUNT = 40
HALF_WIDTH = 10_000.0  # m, of the square search area.
DRIFT = 30.0  # m per revisit: the standard deviation of a random walk on each axis.
BEAM_WIDTH = 700.0  # m: the standard deviation of the Gaussian footprint.
PEAK_DETECTION_PROBABILITY = 0.8
MEASUREMENT_NOISE = 100.0  # m
FALSE_ALARM_RADIUS = 3 * BEAM_WIDTH
ACQUISITION_RADIUS = 500.0  # m

# The weight, the centre and the standard deviations in x and y of each mode. Lengths are in km.
_MODES = np.array(
    [
        [3, -7.0, 6.0, 0.9, 0.5],
        [2, -2.5, 7.5, 0.4, 0.4],
        [1, 3.0, 6.5, 0.6, 0.8],
        [2, 7.5, 7.0, 0.5, 0.5],
        [1, -6.5, 0.5, 0.4, 0.7],
        [4, -1.5, 2.0, 1.0, 0.9],
        [2, 1.0, 0.0, 0.5, 0.4],
        [3, 6.5, 1.0, 0.5, 1.0],
        [2, -7.5, -6.0, 0.7, 0.7],
        [1, -2.0, -5.0, 0.4, 0.4],
        [3, 2.5, -7.0, 1.0, 0.4],
        [1, 7.5, -5.5, 0.8, 0.6],
    ]
)


@cache
def build_prior() -> GaussianMixture:
    """Return the distribution of the initial position, which the tracker knows."""
    variances = (1000 * _MODES[:, 3:]) ** 2
    return GaussianMixture(_MODES[:, 0], 1000 * _MODES[:, 1:3], variances[..., None] * np.eye(2))


class DriftingTarget(TruthModel):
    """A random walk from a position drawn from the prior."""

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw the positions, shape (revisits + 1, 2)."""
        steps = DRIFT * rng.standard_normal((REVISIT_COUNT, 2))
        return np.vstack([build_prior().sample(1, rng=rng), steps]).cumsum(axis=0)


class SearchSensor(SensorModel):
    """A steerable Gaussian footprint that measures position."""

    lower, upper = (-HALF_WIDTH, -HALF_WIDTH), (HALF_WIDTH, HALF_WIDTH)
    false_alarm_rate = 0.2

    def measure(self, states: Array, sensor_states: Array) -> Array:
        """Return the position."""
        return states[..., :2]

    def compute_noise_covariance(self, states: Array, sensor_states: Array) -> Array:
        """Return the constant noise covariance."""
        return MEASUREMENT_NOISE**2 * np.eye(2)

    def compute_detection_probability(self, states: Array, sensor_states: Array) -> Array:
        """Return the peak probability times the footprint's gain."""
        exponents = (states[..., 0] - sensor_states[..., 0]) ** 2
        exponents += (states[..., 1] - sensor_states[..., 1]) ** 2
        exponents *= -0.5 / BEAM_WIDTH**2
        # The limit avoids subnormal numbers, which are many times slower.
        return PEAK_DETECTION_PROBABILITY * np.exp(np.clip(exponents, -60, 0))

    def compute_false_alarm_bounds(self, sensor_states: Array) -> tuple[Array, Array]:
        """Return a square about the footprint's centre."""
        return sensor_states - FALSE_ALARM_RADIUS, sensor_states + FALSE_ALARM_RADIUS


@cache
def list_raster_cells(cell_count: int) -> Array:
    """Return the `cell_count` lattice points of highest prior density, in raster order.

    The lattice's spacing is two beam widths, and the density is smoothed by the footprint.
    """
    axis = np.arange(-HALF_WIDTH, HALF_WIDTH, 2 * BEAM_WIDTH) + BEAM_WIDTH
    cells = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    smoothed = build_prior().apply_linear_map(np.eye(2), noise=BEAM_WIDTH**2 * np.eye(2))
    return cells[np.sort(np.argsort(-smoothed.log_density(cells), kind="stable")[:cell_count])]


def compute_expected_detections(step: Step, u: Array) -> Array:
    """Sum the detection probabilities of `u` over the targets, giving (trials, actions)."""
    return step.compute_detection_probability(u).reshape(*u.shape[:2], -1).sum(axis=-1)


def apply_confirmation(step: Step, actions: Array, threshold: float) -> Array:
    """Replace `actions` by the best candidate where its detection probability is high enough."""
    candidates = list_candidates(step)
    probabilities = compute_expected_detections(step, candidates)
    is_confirming = probabilities.max(axis=1, keepdims=True) > threshold
    return np.where(is_confirming, select_minimum(candidates, -probabilities), actions)


def select_raster_cell(step: Step, *, cell_count: int, threshold: float) -> Array:
    """Visit the likeliest cells in turn, except to confirm a detection."""
    cell = list_raster_cells(cell_count)[(step.revisit - 1) % cell_count]
    return apply_confirmation(step, cell, threshold)


def select_random_cell(step: Step, *, cell_count: int, threshold: float) -> Array:
    """Visit one of the likeliest cells at random, except to confirm a detection."""
    cells = list_raster_cells(cell_count)[(step.random[:, 0] * cell_count).astype(int)]
    return apply_confirmation(step, cells, threshold)


def select_max_detection(step: Step) -> Array:
    """Maximise the detection probability, with the entropy policy's optimiser and budget."""
    return minimise_over_actions(step, lambda u: -compute_expected_detections(step, u))


def compute_acquisition_time(records: Records) -> Array:
    """Return the revisit from which the error stays within `ACQUISITION_RADIUS`.

    A trial that ends outside it counts as the number of revisits plus 1.
    """
    is_outside = records["error"].max(axis=2) > ACQUISITION_RADIUS
    return (is_outside * np.arange(1, is_outside.shape[1] + 1)).max(axis=1) + 1


def create_experiment() -> Experiment:
    """Return the `search` problem with its baselines and metrics."""
    tracker = GaussianSumTracker(np.eye(2), DRIFT**2 * np.eye(2), build_prior(), max_components=24)
    # A threshold below the prior's best detection probability, 0.05, would never scan.
    grid = {"cell_count": (9, 14, 20), "threshold": (0.06, 0.1, 0.15)}
    return Experiment(
        Problem(DriftingTarget(), SearchSensor(), tracker),
        description=(
            "One drifting target lies under a prior of twelve modes, spread over 20 km. Each "
            "revisit points a footprint 700 m wide. Misses reshape the belief, and false alarms "
            "occur. The raster and random scans visit only the prior's densest cells, and stop "
            "to confirm a likely detection."
        ),
        baselines={
            "most_probable": select_max_detection,
            "raster": TunedPolicy(select_raster_cell, grid),
            "random": TunedPolicy(select_random_cell, grid),
        },
        metrics={
            "acquisition_time": Metric(compute_acquisition_time, "time to acquire", "revisits"),
            "final_error": Metric(compute_final_error, "final error", "m"),
        },
        position=(0, 1),
        units="m",
        axis_names=("east", "north"),
        sensor_marker=SensorMarker("beam centre", lambda sensor_states: sensor_states),
    )
