"""The dynamics and the telescope of `orbit_custody`."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from hermix.problems import orbit_custody as orbit
from sensing_models import create_first_step


def test_propagation_matches_adaptive_integrator():
    def compute_derivative(time, state):
        return np.r_[state[3:], -398_600.4418 * state[:3] / np.linalg.norm(state[:3]) ** 3]

    states = orbit.OrbitingObjects().sample_states(np.random.default_rng(0))[::16].reshape(-1, 6)
    expected = [solve_ivp(compute_derivative, (0, 450), x, rtol=1e-11).y[:, -1] for x in states]
    errors = np.abs(orbit.propagate_orbits(states) - expected)
    assert errors[:, :3].max() < 0.01
    assert errors[:, 3:].max() < 1e-5


def test_field_of_view_is_hard_and_ends_at_elevation_limit():
    sensor, time = orbit.Telescope(), 7200.0
    site, longitude = orbit.compute_site_position(np.array(time)), 7.292115e-5 * time
    for declination, offset, expected in [
        (30, 0.09, 0.9),
        (30, 0.11, 0),
        (-44, 0, 0.9),
        (-46, 0, 0),
    ]:
        direction = orbit.compute_direction(np.array(longitude), np.radians(declination + offset))
        sensor_state = sensor.apply_action(
            np.array([longitude, np.radians(declination)]), np.full(7, time - 450)
        )
        state = site + 30_000 * direction
        assert sensor.compute_detection_probability(state, sensor_state) == expected
        assert_allclose(
            sensor.measure(state, sensor_state), [longitude, np.radians(declination + offset)]
        )


def test_round_robin_starts_with_first_object_in_view():
    step = create_first_step(orbit.create_experiment().problem)
    u = orbit.select_round_robin(step, retry=False)
    assert_array_equal(u, step.predicted[:, 0])
    assert step.compute_detection_probability(u[:, None])[..., 0].min() > 0.8
