"""The signal model of `source_localisation`, and its baselines."""

import numpy as np
from numpy.testing import assert_allclose

from hermix.problems import source_localisation as source
from hermix.tracking.simulation import iterate_revisits
from sensing_models import create_first_step, draw_test_trials


def test_attenuation_matches_numerical_line_integral():
    states, aircraft = np.random.default_rng(0).uniform(-1500, 1500, (2, 200, 2))
    points = aircraft + np.linspace(0, 1, 4001)[:, None, None] * (states - aircraft)
    fractions = sum(
        (np.linalg.norm(points - [x, y], axis=-1) < radius).mean(axis=0)
        for x, y, radius in source.OBSTACLES
    )
    distances = np.linalg.norm(states - aircraft, axis=-1)
    expected = -25 * np.log10(np.hypot(distances, 100)) - 0.02 * fractions * distances
    assert (fractions > 0).mean() > 0.2
    assert_allclose(source.PowerSensor().measure(states, aircraft)[:, 0], expected, atol=0.05)


def test_lawnmower_follows_its_legs():
    problem = source.create_experiment().problem
    revisits = iterate_revisits(
        problem,
        draw_test_trials(problem, 1),
        lambda step: source.select_lawnmower_heading(step, half_width=600, leg_count=3),
    )
    path = np.array([revisit.sensor_states[0] for revisit in revisits])
    for point in [(0, -600), (600, -300), (0, 0), (-600, 300), (0, 600)]:
        assert np.linalg.norm(path - point, axis=1).min() < 150


def test_aircraft_flies_at_the_mean():
    step = create_first_step(source.create_experiment().problem, 1)
    assert_allclose(np.degrees(source.select_spiral_heading(step, angle=20)), 65)
