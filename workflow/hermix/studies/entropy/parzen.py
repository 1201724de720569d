"""The one-dimensional Parzen benchmark (§7)."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from hermix.cubature.fixed.reference import reference_entropy
from hermix.cubature.fixed.taylor import taylor_entropy
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.seeding import create_rng
from hermix.settings.studies import Parzen
from hermix.studies.datasets import create_variable
from hermix.studies.entropy.comparison import METHODS, compare_estimators


def run_parzen_sweep(seed: int, settings: Parzen) -> xr.Dataset:
    """Sweep the entropy of the residuals X - bY over b, and find its minimum."""
    rng, a = create_rng(seed, "parzen"), settings.gain
    source = GaussianMixture(
        settings.source_weights, settings.source_means, np.square(settings.source_deviations)
    )
    x = source.sample(settings.samples, rng=rng)
    y = a * x + settings.noise * rng.standard_normal(x.shape)

    def build_residual_kde(b: ArrayLike) -> GaussianMixture:
        return GaussianMixture.from_samples(x - np.multiply.outer(b, y), settings.kernel_width)

    def compute_entropy(b: float) -> float:
        return float(reference_entropy(build_residual_kde(b), tol=1e-10))

    b = np.linspace(settings.lowest, settings.highest, settings.points)
    sweep = compare_estimators(
        build_residual_kde(b), "b", {"taylor0": partial(taylor_entropy, order=0), **METHODS}
    )
    best, spacing = b[sweep.reference.values.argmin()], b[1] - b[0]
    minimum = minimize_scalar(
        compute_entropy, bounds=(best - spacing, best + spacing), options={"xatol": 1e-7}
    )
    variance = (1 - a * b) ** 2 * source.covariance.item() + (b * settings.noise) ** 2
    return sweep.assign_coords(b=create_variable("b", b, "coefficient b")).assign(
        scale_diagnostic=create_variable(
            "b", (np.log(2 * np.pi * variance) + 1) / 2, "entropy of a Gaussian residual", "nat"
        ),
        minimiser=create_variable("", minimum.x, "b of minimum entropy"),
        least_entropy=create_variable("", minimum.fun, "minimum entropy", "nat"),
        cancelling=create_variable("", 1 / a, "b that cancels the input, 1/a"),
        cancelling_entropy=create_variable("", compute_entropy(1 / a), "entropy at b = 1/a", "nat"),
    )
