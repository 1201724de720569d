"""An example sensor. Name it under problems.own in config.yaml; see docs/your-problem.md."""

import numpy as np

from hermix.tracking import SensorModel


class Camera(SensorModel):
    """An overhead camera. The action is its centre (x, y) and its field's radius, in m."""

    lower, upper = (-10_000, -10_000, 500), (10_000, 10_000, 3000)

    def measure(self, states, sensor_states):
        """Return the position."""
        return states[..., :2]

    def compute_noise_covariance(self, states, sensor_states):
        """Return a variance that grows with the field of view."""
        return (0.1 * sensor_states[..., 2, None, None]) ** 2 * np.eye(2)

    def compute_detection_probability(self, states, sensor_states):
        """Return a probability that falls with distance, and with the field's radius."""
        x, y, radius = np.moveaxis(sensor_states, -1, 0)
        squared_distance = (states[..., 0] - x) ** 2 + (states[..., 1] - y) ** 2
        return 450 / radius / (1 + (squared_distance / radius**2) ** 3)

    def compute_pointing_action(self, measurements, sensor_states):
        """Centre a field of radius 1 km on each measurement."""
        return np.insert(measurements, 2, 1000, axis=-1)
