"""Labelled and out-of-core batches of mixtures, as xarray datasets.

A dataset has the variables `weights`, `means` and `covariances`. Dimensions are matched by name,
in any order:

- The components' dimension is `component`, or else the last one of `weights`.
- The coordinates' dimension is `axis`, or else the last one of `means` that `weights` lacks.
  Univariate mixtures may omit it.
- The dimensions of `covariances` set the covariance type: (component, axis, other_axis) is "full",
  (axis, other_axis) is "tied", (component, axis) is "diag", and (component,) is "spherical".
- All other dimensions form the batch, and broadcast between the three variables.

A value is missing if it is NaN, netCDF's default fill value, or outside the variable's valid range.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from hermix import GaussianMixture, entropy

type _Variable = xr.Variable[Any, Any, Any]

VARIABLE_NAMES = "weights", "means", "covariances"

_COVARIANCE_DIMS = {
    "full": ("component", "axis", "other_axis"),
    "tied": ("axis", "other_axis"),
    "diag": ("component", "axis"),
    "spherical": ("component",),
}
_FLOAT_FILL_VALUE = 9.969209968386869e36
_INTEGER_FILL_VALUES = {
    "int16": -32767,
    "int32": -2147483647,
    "uint16": 65535,
    "uint32": 2**32 - 1,
    "int64": 2 - 2**63,
}
_REFERENCE_ATTRIBUTES = "bounds", "climatology", "formula_terms"  # They name other CF variables.


class _Parameters(NamedTuple):
    """The three variables, and the dimensions of each that describe one mixture."""

    arrays: list[_Variable]
    core_dims: list[list[Hashable]]
    covariance_type: str
    batch_sizes: dict[Hashable, int]


def estimate_entropy(dataset: xr.Dataset, tol: float = 1e-3, **options: Any) -> xr.Dataset:
    """Estimate the entropy of each mixture of a dataset, to within `tol`.

    Parameters
    ----------
    dataset : xarray.Dataset
        With `weights`, `means` and `covariances`, laid out as this module describes.
    tol : float
        The absolute error allowed, in nats.
    **options
        Passed to `hermix.entropy`, such as `max_evaluations`.

    Returns
    -------
    xarray.Dataset
        `entropy` and `error` in nats, with the batch's dimensions and coordinates. They are lazy
        if the input is chunked, and NaN for a missing mixture (see `map_mixtures`).

    Raises
    ------
    ValueError
        If the dimensions or a mixture are invalid.
    ToleranceError
        If `tol` is out of reach. For chunked input, errors in the values arise at `compute()`.

    Examples
    --------
    >>> dataset = xr.Dataset(
    ...     {
    ...         "weights": ("component", [1, 1]),
    ...         "means": (("time", "component"), [[0, 0], [-2, 2]]),
    ...         "covariances": ("component", [1, 1]),
    ...     },
    ...     coords={"time": [10, 20]},
    ... )
    >>> print(f"{estimate_entropy(dataset).entropy.sel(time=20).item():.2f}")
    2.05
    """
    entropy(GaussianMixture([1], [0], [1]), tol, **options)  # Rejects bad options before compute().

    def estimate_block(g: GaussianMixture) -> tuple[ArrayLike, ArrayLike]:
        estimate = entropy(g, tol, **options)
        return estimate.value, estimate.error

    long_names = {"entropy": "entropy", "error": "estimated error of the entropy"}
    attributes = {
        name: {"long_name": long_name, "units": "1", "unit_name": "nat"}
        for name, long_name in long_names.items()
    }
    return map_mixtures(estimate_block, dataset, attributes)


def map_mixtures(
    function: Callable[[GaussianMixture], Sequence[ArrayLike]],
    dataset: xr.Dataset,
    outputs: Mapping[str, Mapping[str, Any]],
) -> xr.Dataset:
    """Apply a batched function to the mixtures of a dataset, one dask chunk at a time.

    A mixture is missing if its weights, its means or its covariances are all missing, as under a
    land mask. Its outputs are NaN.

    Parameters
    ----------
    function : callable
        Takes a batch of mixtures, and returns one array of the batch's shape for each output.
    dataset : xarray.Dataset
    outputs : mapping
        The name and the attributes of each output.

    Returns
    -------
    xarray.Dataset
        With the batch's dimensions and coordinates. It is lazy if `dataset` is chunked.

    Raises
    ------
    ValueError
        If the dimensions or a mixture are invalid.

    Examples
    --------
    >>> from hermix import entropy_bounds
    >>> g = GaussianMixture([1, 1], [[0, 0], [-9, 9]], np.ones((2, 2)))
    >>> dataset = convert_mixture(g, ["time"])
    >>> bounds = map_mixtures(lambda g: [entropy_bounds(g).upper], dataset, {"upper": {}})
    >>> bounds.upper.dims, bounds.upper.values.round(2)
    (('time',), array([1.42, 2.11]))
    """
    parameters = _find_parameters(dataset)
    core_ndims = [len(dims) for dims in parameters.core_dims]
    batch_dims, covariance_type = list(parameters.batch_sizes), parameters.covariance_type

    def evaluate_block(*blocks: Any) -> Any:
        indices = blocks[: len(batch_dims)]
        results = np.full((len(outputs), *np.broadcast_shapes(*map(np.shape, indices))), np.nan)
        arrays, is_missing = _fill_missing(blocks[len(batch_dims) :], core_ndims, covariance_type)
        if results.size and not is_missing.all():
            try:
                values = function(_build_mixture(arrays, core_ndims, covariance_type))
            except ValueError as error:
                if indices:
                    pairs = zip(batch_dims, indices, strict=True)
                    origin = ", ".join(f"{dim}={index.min()}" for dim, index in pairs)
                    error.args = (f"{error} (batch indices count from {origin})",)
                raise
            results[...] = [np.where(is_missing, np.nan, value) for value in values]
        return tuple(results) if len(outputs) > 1 else results[0]

    # The indices come first, so they set the order of the batch dimensions.
    indices = [xr.Variable([dim], np.arange(n)) for dim, n in parameters.batch_sizes.items()]
    arrays = [
        mask_missing_values(array.chunk(dict.fromkeys(dims, -1)) if array.chunks else array)
        for array, dims in zip(parameters.arrays, parameters.core_dims, strict=True)
    ]
    results = xr.apply_ufunc(
        evaluate_block,
        *indices,
        *arrays,
        input_core_dims=[[]] * len(indices) + parameters.core_dims,
        output_core_dims=[[]] * len(outputs),
        dask="parallelized",
        output_dtypes=[float] * len(outputs),
        keep_attrs=False,
    )
    variables = {
        name: (result.dims, result.data, dict(outputs[name]))
        for name, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True)
    }
    coordinates = {
        name: coordinate.variable
        for name, coordinate in dataset.coords.items()
        if set(coordinate.dims) <= set(batch_dims)
    }
    for coordinate in list(coordinates.values()):
        text = " ".join(
            str((coordinate.encoding | coordinate.attrs).get(key)) for key in _REFERENCE_ATTRIBUTES
        )
        coordinates |= {name: dataset.variables[name] for name in text.split() if name in dataset}
    return xr.Dataset(variables, coordinates)


def mask_missing_values(array: _Variable) -> _Variable:
    """Replace by NaN what netCDF and CF define as missing, and xarray leaves as numbers.

    Those are the default fill value of the stored type, and values outside the valid range.

    Examples
    --------
    >>> variable = xr.Variable("x", [1, 9.969209968386869e36, -1], {"valid_min": 0})
    >>> mask_missing_values(variable).values
    array([ 1., nan, nan])
    """
    if array.dtype.kind not in "fiu":
        return array
    encoding, attributes = array.encoding, array.attrs
    stored, fill_value = array, _FLOAT_FILL_VALUE
    if (dtype := np.dtype(encoding.get("dtype", float))).kind in "iu":
        stored = (
            (array - encoding.get("add_offset", 0)) / encoding.get("scale_factor", 1.0)
        ).round()
        fill_value = (
            np.nan if "_FillValue" in encoding else _INTEGER_FILL_VALUES.get(dtype.name, np.nan)
        )
    limits = attributes.get("valid_min", -np.inf), attributes.get("valid_max", np.inf)
    low, high = attributes.get("valid_range", limits)
    return array.where((stored != float(fill_value)) & (stored >= low) & (stored <= high))


def convert_dataset(dataset: xr.Dataset) -> GaussianMixture:
    """Load a dataset as a batch of mixtures, with the axes of `get_batch_sizes`.

    Parameters
    ----------
    dataset : xarray.Dataset

    Returns
    -------
    GaussianMixture

    Raises
    ------
    ValueError
        If the dimensions or a mixture are invalid.

    Examples
    --------
    >>> convert_dataset(convert_mixture(GaussianMixture([1, 1], [0, 3], [1, 2]))).mean
    array([1.5])
    """
    parameters = _find_parameters(dataset)
    arrays = [
        mask_missing_values(array).set_dims([*parameters.batch_sizes, *dims]).values
        for array, dims in zip(parameters.arrays, parameters.core_dims, strict=True)
    ]
    core_ndims = [len(dims) for dims in parameters.core_dims]
    return _build_mixture(arrays, core_ndims, parameters.covariance_type)


def convert_mixture(g: GaussianMixture, batch_dims: Sequence[str] | None = None) -> xr.Dataset:
    """Describe a batch of mixtures as a dataset, keeping its covariance type.

    Parameters
    ----------
    g : GaussianMixture
    batch_dims : sequence of str, optional
        The names of the batch axes. The default is batch_0, batch_1 and so on.

    Returns
    -------
    xarray.Dataset

    Raises
    ------
    ValueError
        If `batch_dims` does not have one name for each batch axis.

    Examples
    --------
    >>> convert_mixture(GaussianMixture.from_samples([[0, 0], [1, 2]], 0.5)).covariances.dims
    ('axis', 'other_axis')
    """
    if batch_dims is None:
        batch_dims = [f"batch_{axis}" for axis in range(len(g.batch_shape))]
    if len(batch_dims) != len(g.batch_shape):
        raise ValueError(f"batch_dims must name each axis of {g.batch_shape}; got {batch_dims!r}")
    variables = {
        "weights": (("component",), g.weights),
        "means": (("component", "axis"), g.means),
        "covariances": (_COVARIANCE_DIMS[g.covariance_type], g.compact_covariances),
    }
    return xr.Dataset(
        {
            name: ((*batch_dims, *dims), values, {"long_name": f"component {name}", "units": "1"})
            for name, (dims, values) in variables.items()
        }
    )


def get_batch_sizes(dataset: xr.Dataset) -> dict[Hashable, int]:
    """Return the dimensions that index the mixtures of a dataset, without loading it.

    Parameters
    ----------
    dataset : xarray.Dataset

    Returns
    -------
    dict
        The size of each batch dimension, in the order of the results.

    Raises
    ------
    ValueError
        If the dimensions are invalid or ambiguous.

    Examples
    --------
    >>> get_batch_sizes(convert_mixture(GaussianMixture([1], [[[0]], [[1]]], [[[1]]]), ["time"]))
    {'time': 2}
    """
    return _find_parameters(dataset).batch_sizes


def _find_parameters(dataset: xr.Dataset) -> _Parameters:
    """Identify the role of each dimension, by the rules in the module's docstring."""
    if not (isinstance(dataset, xr.Dataset) and set(VARIABLE_NAMES) <= dataset.variables.keys()):
        found = list(dataset) if isinstance(dataset, xr.Dataset) else type(dataset).__name__
        raise ValueError(f"dataset must have the variables {VARIABLE_NAMES}; got {found}")
    weights, means, covariances = (
        dataset.variables[name].to_base_variable() for name in VARIABLE_NAMES
    )
    # netCDF allows a matrix to use one dimension twice, but xarray cannot compute with that.
    covariances.dims = tuple(
        "other_axis" if dim in covariances.dims[:index] else dim
        for index, dim in enumerate(covariances.dims)
    )
    component = "component" if "component" in weights.dims or not weights.dims else weights.dims[-1]
    if component not in weights.dims or component not in means.dims:
        raise ValueError(
            f"weights and means must share a dimension of components; got {weights.dims} and "
            f"{means.dims}"
        )
    axis_dims = _find_axis_dims(weights, means, covariances, component)
    component_dims = [component] if component in covariances.dims else []
    covariance_dims = component_dims + axis_dims[1:]
    covariance_type = ("spherical", "diag", "full" if component_dims else "tied")[
        len(axis_dims[1:])
    ]
    core_dims = [[component], [component, *axis_dims[:1]], covariance_dims]
    variables = [weights, means, covariances]
    batch_sizes = [
        {dim: size for dim, size in variable.sizes.items() if dim not in dims}
        for variable, dims in zip(variables, core_dims, strict=True)
    ]
    merged_sizes = {
        dim: size
        for sizes in sorted(batch_sizes, key=len, reverse=True)
        for dim, size in sizes.items()
    }
    if misplaced := merged_sizes.keys() & {*axis_dims, "axis", "other_axis"}:
        raise ValueError(
            f"the dimensions {sorted(misplaced, key=str)} do not fit weights {weights.dims}, means "
            f"{means.dims} and covariances {covariances.dims}"
        )
    if not component_dims and covariance_type != "tied":  # All components share these variances.
        variables[2] = covariances.set_dims(
            {component: weights.sizes[component], **covariances.sizes}
        )
        covariance_dims.insert(0, component)
    return _Parameters(variables, core_dims, covariance_type, merged_sizes)


def _find_axis_dims(
    weights: _Variable, means: _Variable, covariances: _Variable, component: Hashable
) -> list[Hashable]:
    """Return the coordinates' dimension in `means`, then those in `covariances`; [] if d = 1."""
    candidates = [dim for dim in means.dims if dim not in weights.dims]
    if not candidates:
        return []
    axis = "axis" if "axis" in candidates else candidates[-1]
    unshared_dims = [
        dim
        for dim, size in covariances.sizes.items()
        if dim not in (*weights.dims, *means.dims) and size == means.sizes[axis]
    ]
    unshared_dims.sort(key=lambda dim: dim == "other_axis")
    is_shared = axis in covariances.dims
    covariance_dims = [axis, *unshared_dims[-1:]] if is_shared else unshared_dims[-2:]
    if axis == "axis" or len(covariance_dims) == 2:
        return [axis, *covariance_dims]
    if means.dims[-1] == component:
        return []
    if unshared_dims:
        return [axis, *covariance_dims]
    raise ValueError(
        f"dimension {axis!r} of means is ambiguous: if it indexes the coordinates, rename it to "
        f"'axis'; if the mixtures are univariate, make {component!r} the last dimension of means"
    )


def _fill_missing(
    arrays: Sequence[Any], core_ndims: Sequence[int], covariance_type: str
) -> tuple[Sequence[Any], Any]:
    """Return the arrays with standard normals in place of missing mixtures, and their mask."""
    is_missing: Any = np.False_
    for array, core_ndim in zip(arrays, core_ndims, strict=True):
        if array.dtype.kind == "f":
            is_missing = is_missing | np.isnan(array).all(axis=tuple(range(-core_ndim, 0)))
    if not is_missing.any():
        return arrays, is_missing
    is_matrix = covariance_type in ("full", "tied")
    fill_values = (
        np.arange(arrays[0].shape[-1]) == 0,
        0,
        np.eye(arrays[2].shape[-1]) if is_matrix else 1,
    )
    return [
        np.where(is_missing[..., *[None] * core_ndim], fill_value, array)
        for array, core_ndim, fill_value in zip(arrays, core_ndims, fill_values, strict=True)
    ], is_missing


def _build_mixture(
    arrays: Sequence[Any], core_ndims: Sequence[int], covariance_type: str
) -> GaussianMixture:
    weights, means, covariances = arrays
    means = means if core_ndims[1] == 2 else means[..., None]
    return GaussianMixture(weights, means, covariances, covariance_type)
