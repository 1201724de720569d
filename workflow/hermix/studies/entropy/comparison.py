"""Errors of the estimators along a parameter sweep, for the paper's two entropy benchmarks."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.cubature.fixed.gauss_hermite import gauss_hermite_entropy
from hermix.cubature.fixed.reference import reference_entropy
from hermix.cubature.fixed.taylor import taylor_entropy
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.studies.datasets import create_variable
from hermix.studies.parallel import map_parallel

type Method = Callable[[GaussianMixture], Array]

_TASK_COUNT = 8

METHODS: dict[str, Method] = {
    "taylor2": partial(taylor_entropy, order=2),
    "gh3": partial(gauss_hermite_entropy, order=3),
    "gh5": partial(gauss_hermite_entropy, order=5),
}


def compare_estimators(g: GaussianMixture, dim: str, methods: Mapping[str, Method]) -> xr.Dataset:
    """Evaluate `methods` and the reference on a one-axis batch, whose dimension is named `dim`."""
    chunks = np.array_split(np.arange(g.batch_shape[0]), min(_TASK_COUNT, *g.batch_shape))
    reference = np.concatenate(
        map_parallel(lambda indices: reference_entropy(g[indices]).value, chunks)
    )
    values = np.array([method(g) for method in methods.values()])
    return xr.Dataset(
        {
            "reference": create_variable(dim, reference, "entropy by adaptive integration", "nat"),
            "entropy": create_variable(["estimator", dim], values, "estimated entropy", "nat"),
            "error": create_variable(
                ["estimator", dim], values - reference, "estimate minus reference", "nat"
            ),
        },
        {"estimator": create_variable("estimator", list(methods), "entropy method")},
    )
