"""Gaussian processes that predict whether a candidate will be accepted."""

import warnings

import numpy as np
import xarray as xr
from scipy.special import ndtr
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from hermix._typing import Array
from hermix.studies.ensemble.population import ParameterSpace

_COMPRESSION_SCALE = 4.0  # Misfits beyond this many units are compressed logarithmically.
# The cost of a fit is cubic in its point count. Only the coarse process optimises its kernel.
_MAX_COARSE_POINTS, _MAX_TRAINING_POINTS = 400, 2500


class Emulator:
    """A Gaussian process for one target's compressed misfit, and a coarse one on fewer points."""

    def __init__(self, points: Array, misfits: Array, standard_errors: Array) -> None:
        values = _transform_misfits(misfits)
        noise = standard_errors**2 / (1 + (misfits / _COMPRESSION_SCALE) ** 2) + 1e-6
        length_scales = np.full(points.shape[1], 2.0)
        kernel = ConstantKernel(20.0, (1e-2, 1e4)) * Matern(length_scales, (0.1, 100), nu=2.5)
        kernel += WhiteKernel(0.3, (1e-2, 1e2))
        subset = _select_indices(len(points), _MAX_COARSE_POINTS)
        self._coarse = GaussianProcessRegressor(kernel, alpha=noise[subset])
        # The length scale of a feature without effect reaches its bound, which gives a warning.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._coarse.fit(points[subset], values[subset])
        subset = _select_indices(len(points), _MAX_TRAINING_POINTS)
        self._fine = GaussianProcessRegressor(
            self._coarse.kernel_, alpha=noise[subset], optimizer=None
        ).fit(points[subset], values[subset])
        # The smallest errors are those of complete simulations, which decide acceptance.
        self._simulation_variance = np.quantile(standard_errors, 0.05) ** 2

    def predict_acceptance(self, points: Array, tolerance: float, is_coarse: bool) -> Array:
        """Return the probability that the misfit at each of `points` is within `tolerance`."""
        process = self._coarse if is_coarse else self._fine
        mean, deviation = process.predict(points, return_std=True)
        deviation = np.sqrt(deviation**2 + self._simulation_variance)
        limit, distance = _transform_misfits(np.array(tolerance)), np.abs(mean)
        return ndtr((limit - distance) / deviation) - ndtr((-limit - distance) / deviation)


def fit_emulators(space: ParameterSpace, population: xr.Dataset) -> list[Emulator]:
    """Fit one emulator for each target of `population`, omitting undefined misfits."""
    points = space.compute_features(population.quantiles.values)
    return [
        Emulator(points[defined], misfits[defined], errors[defined])
        for misfits, errors in zip(
            population.misfit.values.T, population.standard_error.values.T, strict=True
        )
        if (defined := np.isfinite(misfits + errors)).any()
    ]


def _select_indices(count: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def _transform_misfits(misfits: Array) -> Array:
    return _COMPRESSION_SCALE * np.arcsinh(misfits / _COMPRESSION_SCALE)
