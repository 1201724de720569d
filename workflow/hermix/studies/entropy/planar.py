"""The two-dimensional benchmark (§8)."""

from dataclasses import asdict
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from hermix.cubature.fixed.gauss_hermite import gauss_hermite_entropy
from hermix.cubature.fixed.taylor import taylor_entropy
from hermix.measures.bounds import entropy_bounds
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.settings.studies import Planar
from hermix.studies.datasets import create_variable
from hermix.studies.entropy.comparison import METHODS, compare_estimators

_TABULATED_POSITIONS = [-3.0, -1.0, 1.0, 3.0]


def build_planar_mixture(c: ArrayLike) -> GaussianMixture:
    """Build the paper's five components, the last of them at (c, c)."""
    means = np.zeros((*np.shape(c), 5, 2))
    means[..., :4, :] = np.array([[0, 0], [3, 2], [1, -0.5], [2.5, 1.5]])
    means[..., 4, :] = np.expand_dims(c, -1)
    variances = np.array([[0.16, 1], [1, 0.16], [0.5, 0.5], [0.5, 0.5], [0.5, 0.5]])
    return GaussianMixture(np.ones(5), means, variances[..., None] * np.eye(2))


def run_planar_sweep(settings: Planar) -> xr.Dataset:
    """Sweep the estimates and the bounds over c, and tabulate the density at a few values."""
    c = np.linspace(-3, 3, settings.points)
    g = build_planar_mixture(c)
    methods = METHODS | {
        "split_taylor2": partial(taylor_entropy, splits=settings.splits),
        "gh41": partial(gauss_hermite_entropy, order=41),
    }
    bounds = asdict(entropy_bounds(g))
    axis_values = np.linspace(-5.5, 6, 116)
    points = np.stack(np.meshgrid(axis_values, axis_values), axis=-1).reshape(-1, 2)
    density = np.exp(build_planar_mixture(_TABULATED_POSITIONS).log_density(points)).reshape(
        -1, len(axis_values), len(axis_values)
    )
    return (
        compare_estimators(g, "c", methods)
        .assign(
            bounds=create_variable("bound c", list(bounds.values()), "bound on the entropy", "nat"),
            density=create_variable("shown y x", density, "density of the mixture"),
        )
        .assign_coords(
            c=create_variable("c", c, "position c of the fifth component"),
            bound=create_variable("bound", list(bounds), "type of bound"),
            shown=create_variable(
                "shown", _TABULATED_POSITIONS, "c at which the density is tabulated"
            ),
            x=create_variable("x", axis_values, "first coordinate"),
            y=create_variable("y", axis_values, "second coordinate"),
        )
    )
