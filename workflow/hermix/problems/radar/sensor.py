"""The radar: a beam with Gaussian gain that measures range and azimuth."""

import math

import numpy as np

from hermix._typing import Array
from hermix._validation import broadcast_shapes
from hermix.cubature.fixed.rules import TensorRule
from hermix.kernels.filtering.radar import compute_polar_jacobians, integrate_beam_gain
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.settings.radar import Scenario
from hermix.surrogates.coordinates import CoordinateMap
from hermix.tracking.measurement import MeasurementPrediction, subtract_measurements
from hermix.tracking.protocols import SensorModel

# The parts of a sensor state. Each is a range in m and an azimuth in rad.
NOMINAL, OFFSET = slice(0, 2), slice(2, 4)


def convert_to_polar(states: Array) -> Array:
    """Return the range in m and the azimuth in rad of states that start with x and y."""
    polar = np.empty((*states.shape[:-1], 2))
    np.hypot(states[..., 0], states[..., 1], out=polar[..., 0])
    np.arctan2(states[..., 1], states[..., 0], out=polar[..., 1])
    return polar


class RadarSensor(SensorModel):
    """A beam with Gaussian gain, on a Swerling 1 target.

    The sensor state is the nominal action and the beam's offset from it. An action u sets the
    offset through `action_map`.

    Attributes
    ----------
    widths, deviations : ndarray, shape (2,)
        The beam's widths, and the measurement noise at its centre, in m and rad.
    action_map : CoordinateMap
    """

    measurement_periods = (0.0, 2 * math.pi)
    initial_state = (0.0, 0.0, 0.0, 0.0)

    def __init__(self, scenario: Scenario) -> None:
        self.lower, self.upper = (-scenario.box,) * 2, (scenario.box,) * 2
        widths = scenario.gate_width, math.radians(scenario.azimuth_width)
        self.widths = scenario.beam_scale * np.array(widths)
        self.deviations = np.array([scenario.range_noise, math.radians(scenario.azimuth_noise)])
        self.action_map = CoordinateMap(
            0, self.widths, scale=scenario.coordinate_scale, limit=scenario.coordinate_limit
        )
        self._noise_covariance = np.diag(self.deviations**2)
        self._scenario, self._snr = scenario, 10 ** (scenario.snr / 10)
        self._tiled_rule = next(TensorRule(scenario.detection_order).generate_chunks(2)).tiles

    def measure(self, states: Array, sensor_states: Array) -> Array:
        """Return the range and azimuth of `states`."""
        return convert_to_polar(states)

    def compute_beam_error(self, states: Array, sensor_states: Array) -> Array:
        """Return the distance from the beam's centre to `states`, in beam widths."""
        offsets = subtract_measurements(self, convert_to_polar(states), sensor_states[..., NOMINAL])
        return np.linalg.norm((offsets - sensor_states[..., OFFSET]) / self.widths, axis=-1)

    def compute_detection_probability(self, states: Array, sensor_states: Array) -> Array:
        """Return P_fa^(1 / (1 + SNR · gain))."""
        gains = self._compute_gain(states, sensor_states)
        return self._scenario.false_alarm ** (1 / (1 + self._snr * gains))

    def compute_noise_covariance(self, states: Array, sensor_states: Array) -> Array:
        """Return the noise covariance, which is constant unless `noise_follows_gain` is set."""
        if not self._scenario.noise_follows_gain:
            return self._noise_covariance.copy()
        return self._scale_noise(self._compute_gain(states, sensor_states))

    def prepare_state(
        self, sensor_states: Array, belief: GaussianMixture, previous_belief: GaussianMixture
    ) -> Array:
        """Set the nominal action to prediction + lag · (previous estimate - prediction)."""
        predicted, previous = convert_to_polar(np.array([belief.mean, previous_belief.mean]))
        nominal = predicted + self._scenario.lag * subtract_measurements(self, previous, predicted)
        return np.concatenate([nominal, np.zeros_like(nominal)], axis=-1)

    def apply_action(self, u: Array, sensor_states: Array) -> Array:
        """Keep the nominal action, and set the beam's offset from `u`."""
        result = np.empty((*broadcast_shapes(u.shape[:-1], sensor_states.shape[:-1]), 4))
        result[..., NOMINAL], result[..., OFFSET] = sensor_states[..., NOMINAL], self.action_map(u)
        return result

    def compute_pointing_action(self, measurements: Array, sensor_states: Array) -> Array:
        """Return the u of each range and azimuth, which is infinite beyond the map's limit."""
        offsets = subtract_measurements(self, measurements, sensor_states[..., NOMINAL])
        return self.action_map.inverse(offsets)

    def predict_measurement(
        self, belief: GaussianMixture, sensor_states: Array
    ) -> MeasurementPrediction:
        """Linearise in closed form, and average the detection probability by quadrature.

        With `noise_follows_gain`, the noise follows the mean gain given a detection.
        """
        origins, means = sensor_states[:, :1, NOMINAL], belief.means.copy()
        offsets = subtract_measurements(self, convert_to_polar(means), origins)
        jacobians, covariances = compute_polar_jacobians(means, belief.covariances.copy())
        beam = self.widths, self._snr, math.log(self._scenario.false_alarm)
        detection_probabilities, gains = integrate_beam_gain(
            offsets, covariances, sensor_states[..., OFFSET].copy(), self._tiled_rule, beam
        )
        if not self._scenario.noise_follows_gain:
            gains = np.ones_like(gains[:, :1])
        return MeasurementPrediction(
            origins,
            offsets[:, None],
            jacobians[:, None],
            self._scale_noise(gains),
            detection_probabilities,
        )

    def _compute_gain(self, states: Array, sensor_states: Array) -> Array:
        return np.exp(-0.5 * self.compute_beam_error(states, sensor_states) ** 2)

    def _scale_noise(self, gains: Array) -> Array:
        factors = (1 + self._snr) / (1 + self._snr * gains)
        return factors[..., None, None] * self._noise_covariance
