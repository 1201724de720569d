"""Five manoeuvring targets share one radar beam, with known association.

The state is (x, y, vx, vy) in m and m/s, and the measurement is range in m and azimuth in rad.
The action is the beam's range and azimuth, and its dwell time in ms.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.problems.experiment import Experiment, SensorMarker, TunedPolicy
from hermix.tracking.imm import InteractingMultipleModel
from hermix.tracking.metrics import Metric, Records, compute_mean_error
from hermix.tracking.motion import build_noise_gain_matrix, build_transition_matrix
from hermix.tracking.policies import select_target
from hermix.tracking.problem import Problem
from hermix.tracking.protocols import SensorModel, TruthModel
from hermix.tracking.step import Step

TARGET_COUNT, REVISIT_COUNT = 5, 50
REVISIT_TIME = 1.0  # s
TURN_RATES = (6.0, 0.0, -6.0)  # °/s
STAY_PROBABILITY = 0.93  # That a turn rate persists for one revisit.
ACCELERATION_NOISE = 3.0  # m/s²
BEAM_WIDTHS = (300.0, math.radians(0.86))  # Standard deviations of the gain, as in `paper`.
REFERENCE_SNR, REFERENCE_RANGE, REFERENCE_DWELL = 100.0, 25_000.0, 5.0  # 20 dB at 25 km in 5 ms.
FALSE_ALARM_PROBABILITY = 1e-6
LOSS_RADIUS = 1000.0  # m: a track with a larger error is lost, and its error is capped.
# A millisecond of dwell is priced at 2.5 m of mean error. One nat reduces the error of one track in
# five by about half, for about five revisits. At an error of 100 m, it is therefore worth 50 m.
DWELL_PRICE_METRES, DWELL_PRICE_NATS = 2.5, 0.05


def convert_to_cartesian(polar: Array) -> Array:
    """Return (x, y) for an array that starts with range and azimuth on its last axis."""
    return polar[..., :1] * np.stack([np.cos(polar[..., 1]), np.sin(polar[..., 1])], axis=-1)


class ManoeuvringTargets(TruthModel):
    """Independent targets whose turn rates follow a Markov chain, which the tracker knows."""

    def sample_states(self, rng: np.random.Generator) -> Array:
        """Draw the states, shape (revisits + 1, targets, 4)."""
        positions = rng.uniform([20e3, -math.pi / 6], [35e3, math.pi / 6], (TARGET_COUNT, 2))
        velocities = rng.uniform([100, -math.pi], [250, math.pi], (TARGET_COUNT, 2))
        shape, mode_count = (REVISIT_COUNT, TARGET_COUNT), len(TURN_RATES)
        jumps = rng.integers(1, mode_count, shape) * (rng.random(shape) > STAY_PROBABILITY)
        modes = (rng.integers(mode_count, size=TARGET_COUNT) + jumps.cumsum(axis=0)) % mode_count
        transitions = build_transition_matrix(TURN_RATES, REVISIT_TIME)[modes]
        accelerations = ACCELERATION_NOISE * rng.standard_normal((*shape, 2))
        noises = accelerations @ build_noise_gain_matrix(REVISIT_TIME).T
        states = [np.hstack([convert_to_cartesian(positions), convert_to_cartesian(velocities)])]
        for transition, noise in zip(transitions, noises, strict=True):
            states.append(np.matvec(transition, states[-1]) + noise)
        return np.array(states)


def compute_snr(ranges: Array, dwell_times: Array | float) -> Array:
    """Return the signal-to-noise ratio at the beam's centre, by the radar equation."""
    return REFERENCE_SNR * (dwell_times / REFERENCE_DWELL) * ((REFERENCE_RANGE / ranges) ** 2) ** 2


class DwellRadar(SensorModel):
    """A Gaussian beam on Swerling 1 targets. A longer dwell detects and measures better."""

    lower, upper = (5e3, -math.pi / 2, 1.0), (50e3, math.pi / 2, 20.0)
    measurement_periods = (0.0, 2 * math.pi)

    def measure(self, states: Array, sensor_states: Array) -> Array:
        """Return range and azimuth."""
        x, y = states[..., 0], states[..., 1]
        return np.moveaxis(np.array([np.sqrt(x * x + y * y), np.arctan2(y, x)]), 0, -1)

    def compute_noise_covariance(self, states: Array, sensor_states: Array) -> Array:
        """Return the squared beam widths over twice the signal-to-noise ratio."""
        snr = compute_snr(np.hypot(states[..., 0], states[..., 1]), sensor_states[..., 2])
        return np.diag(np.square(BEAM_WIDTHS)) / (2 * snr[..., None, None])

    def compute_detection_probability(self, states: Array, sensor_states: Array) -> Array:
        """Return P_fa^(1 / (1 + SNR · gain))."""
        # Single precision is several times faster, and resolves 1e-4 of the beam's widths.
        x, y = (states[..., axis].astype(np.float32) for axis in range(2))
        beams, ranges = sensor_states.astype(np.float32), np.sqrt(x * x + y * y)
        exponents = (ranges - beams[..., 0]) ** 2 * (-0.5 / BEAM_WIDTHS[0] ** 2)
        exponents -= (np.arctan2(y, x) - beams[..., 1]) ** 2 * (0.5 / BEAM_WIDTHS[1] ** 2)
        # The limit avoids subnormal numbers, which are many times slower.
        snr = compute_snr(ranges, 1.0) * beams[..., 2] * np.exp(np.clip(exponents, -60, 0))
        return np.exp(math.log(FALSE_ALARM_PROBABILITY) / (1 + snr)).astype(float)

    def compute_cost(self, sensor_states: Array) -> Array:
        """Return the price of the dwell time, in nats."""
        return DWELL_PRICE_NATS * sensor_states[..., 2]

    def compute_pointing_action(self, measurements: Array, sensor_states: Array) -> Array:
        """Centre the beam on `measurements`, and dwell until the reference SNR is reached."""
        dwell_times = REFERENCE_SNR / compute_snr(measurements[..., :1], 1.0)
        return np.concatenate([measurements, dwell_times], axis=-1)


def select_target_action(step: Step, indices: Array, snr: float) -> Array:
    """Point at the indexed target of each trial, and dwell until the SNR is `snr` dB."""
    actions = select_target(step.compute_pointing_action(step.belief.mean), indices)
    return step.clip(actions * [1, 1, 10 ** (snr / 10) / REFERENCE_SNR])


def select_round_robin(step: Step, *, snr: float) -> Array:
    """Visit the targets in a fixed order."""
    return select_target_action(step, np.array([step.revisit - 1]), snr)


def select_largest_covariance(step: Step, *, snr: float, max_deviation: float) -> Array:
    """Visit the track of largest position variance, ignoring any beyond `max_deviation` m."""
    variances = step.belief.covariance[..., :2, :2].trace(axis1=-2, axis2=-1)
    priorities = np.where(variances > max_deviation**2, -variances, variances)
    return select_target_action(step, priorities.reshape(len(priorities), -1).argmax(axis=1), snr)


def compute_capped_error(records: Records) -> Array:
    """Return the position error, capped at `LOSS_RADIUS`."""
    differences = (records["estimate"] - records["truth"])[..., :2]
    return np.minimum(np.linalg.norm(differences, axis=-1), LOSS_RADIUS)


def count_retained_tracks(records: Records) -> Array:
    """Count the tracks whose last error is below `LOSS_RADIUS`."""
    return (records["error"][:, -1] < LOSS_RADIUS).sum(axis=1)


def compute_mean_dwell(records: Records) -> Array:
    """Average the dwell time over the revisits."""
    return records["u"][..., 2].mean(axis=1)


def compute_total_cost(records: Records) -> Array:
    """Return the mean error plus the price of the mean dwell time, in m."""
    return compute_mean_error(records) + DWELL_PRICE_METRES * compute_mean_dwell(records)


def create_experiment(revisit_time: float = REVISIT_TIME) -> Experiment:
    """Return the `multi_target` problem. Another `revisit_time`, in s, needs another truth."""
    noise_gain = ACCELERATION_NOISE * build_noise_gain_matrix(revisit_time)
    tracker = InteractingMultipleModel(
        build_transition_matrix(TURN_RATES, revisit_time),
        noise_gain @ noise_gain.T,
        initial_deviations=[30, 30, 10, 10],
        stay_probability=STAY_PROBABILITY,
    )
    snr_values = (20, 23, 26, 29, 32)
    return Experiment(
        Problem(ManoeuvringTargets(), DwellRadar(), tracker),
        description=(
            "Five manoeuvring targets share one radar beam. Each revisit chooses a range, an "
            "azimuth and a dwell time. The total cost is the position error plus 2.5 m for each "
            "millisecond of dwell. A track's error is capped at 1 km, where it counts as lost."
        ),
        baselines={
            "largest_covariance": TunedPolicy(
                select_largest_covariance,
                {"snr": snr_values, "max_deviation": (250, 350, 500, 1000)},
            ),
            "round_robin": TunedPolicy(select_round_robin, {"snr": snr_values}),
        },
        metrics={
            "total_cost": Metric(compute_total_cost, "total cost", "m"),
            "tracks_retained": Metric(count_retained_tracks, "tracks retained", better="higher"),
            "mean_error": Metric(compute_mean_error, "position error", "m"),
            "dwell": Metric(compute_mean_dwell, "dwell used", "ms"),
        },
        position=(0, 1),
        error_function=compute_capped_error,
        units="m",
        axis_names=("east", "north"),
        sensor_marker=SensorMarker("beam centre", convert_to_cartesian),
    )
