"""Construction of self-describing result datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

type Variable = xr.Variable[Any, Any, Any]


def create_variable(
    dims: str | Sequence[Any], values: Any, long_name: str, units: str = "1"
) -> Variable:
    """Return a variable with `long_name` and `units`. `dims` may be space-separated names."""
    names = dims.split() if isinstance(dims, str) else dims
    return xr.Variable(names, np.asarray(values), {"long_name": long_name, "units": units})


def concatenate_datasets(datasets: Sequence[xr.Dataset], dim: str) -> xr.Dataset:
    """Concatenate the variables that have the dimension `dim`. All others must be equal."""
    return xr.concat(
        datasets, dim, data_vars="minimal", coords="minimal", compat="equals", join="exact"
    )
