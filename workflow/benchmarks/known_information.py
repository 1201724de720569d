"""Samples of distributions whose mutual information is known, in nats."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import entr

type Samples = tuple[Any, Any, float]  # x, y and their mutual information.

_GRID, _GRID_STEP = np.linspace(-12, 12, 1201, retstep=True)


def _draw_independent(first: Any, second: Any, rng: np.random.Generator, size: int) -> Samples:
    return first.rvs(size, random_state=rng), second.rvs(size, random_state=rng), 0.0


def _draw_gaussian(correlation: float, rng: np.random.Generator, size: int) -> Samples:
    x, noise = rng.normal(size=(2, size))
    variance = 1 - correlation**2
    return x, correlation * x + variance**0.5 * noise, -np.log(variance) / 2


def _draw_skewed(rng: np.random.Generator, size: int) -> Samples:
    x, y, information = _draw_gaussian(0.7, rng, size)
    return np.exp(2 * x), y**3, information


def _draw_columns(rng: np.random.Generator, size: int) -> Samples:
    x = rng.normal(size=(size, 3))
    return x, x[:, :2] + x[:, 2:] + rng.normal(size=(size, 2)), np.log(8) / 2


def _draw_student(rng: np.random.Generator, size: int) -> Samples:
    joint = stats.multivariate_t(shape=[[1, 0.5], [0.5, 1]], df=3)
    x, y = joint.rvs(size, random_state=rng).T
    return x, y, 2 * stats.t(3).entropy() - joint.entropy()


def _draw_uniform_noise(rng: np.random.Generator, size: int) -> Samples:
    x, noise = rng.random((2, size))
    return x, x + noise / 2, 1 / 4 + np.log(2)


def _compute_channel_information(outputs: Any, deviation: float) -> float:
    """Return the information between equally likely `outputs` and their sum with normal noise."""
    density = stats.norm.pdf(_GRID[:, None], outputs, deviation).mean(axis=1)
    return entr(density).sum() * _GRID_STEP - stats.norm(scale=deviation).entropy()


def _draw_function(function: Any, deviation: float, rng: np.random.Generator, size: int) -> Samples:
    x, outputs = rng.uniform(-1, 1, size), function(np.arange(-0.998, 1, 0.004))
    y = function(x) + deviation * rng.normal(size=size)
    return x, y, _compute_channel_information(outputs, deviation)


def _draw_clusters(rng: np.random.Generator, size: int) -> Samples:
    centres = np.array([[-3, 0], [0, 3], [3, -1.5]])
    x, y = (rng.choice(centres, size) + rng.normal(size=(size, 2))).T
    x_densities, y_densities = stats.norm.pdf(_GRID[:, None], centres.T[:, None])
    joint = x_densities @ y_densities.T / 3 * _GRID_STEP**2
    return x, y, entr(joint.sum(axis=0)).sum() + entr(joint.sum(axis=1)).sum() - entr(joint).sum()


def _draw_classes(spacing: float, rng: np.random.Generator, size: int) -> Samples:
    labels = rng.integers(3, size=size)
    information = _compute_channel_information(spacing * np.arange(3), 1)
    return spacing * labels + rng.normal(size=size), labels, max(information, 0)


DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, int], Samples]] = {
    "independent, normal": partial(_draw_gaussian, 0),
    "independent, skewed": partial(_draw_independent, stats.lognorm(1), stats.expon()),
    "independent, heavy tails": partial(_draw_independent, stats.t(2), stats.cauchy()),
    "independent, uniform": partial(_draw_independent, stats.uniform(), stats.uniform()),
    "independent, three classes": partial(_draw_classes, 0),
    "correlation 0.3": partial(_draw_gaussian, 0.3),
    "correlation 0.9": partial(_draw_gaussian, 0.9),
    "correlation 0.7, skewed": _draw_skewed,
    "three columns and two": _draw_columns,
    "Student's t": _draw_student,
    "three clusters": _draw_clusters,
    "parabola": partial(_draw_function, np.square, 0.15),
    "sine": partial(_draw_function, lambda x: np.sin(6 * x), 0.3),
    "uniform noise": _draw_uniform_noise,
    "three classes": partial(_draw_classes, 1.5),
}
