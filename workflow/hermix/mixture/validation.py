"""Validation of a mixture's parameters: their shapes, and the messages for invalid values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array, Shape
from hermix._validation import (
    broadcast_batch_shapes,
    format_element_name,
    validate_integer,
    validate_real_array,
)
from hermix.kernels.gaussian import packing
from hermix.mixture.covariance import Covariance, get_covariance_class

MAX_DIMENSION = 1024

_ERROR_MESSAGES = {
    packing.BAD_WEIGHT: ("weights", "must be finite and not negative"),
    packing.BAD_MEAN: ("means", "must be finite"),
    packing.BAD_COVARIANCE: ("covariances", "must be finite"),
    packing.ASYMMETRIC: ("covariances", "is not symmetric"),
    packing.NOT_DEFINITE: ("covariances", "is singular or not positive definite"),
}


def resolve_parameter_shapes(
    weights: Shape, means: Shape, covariances: Shape, covariance_type: str = "full"
) -> tuple[Shape, tuple[Shape, Shape, Shape]]:
    """Interpret the shapes of a mixture's parameters as `GaussianMixture` does, without values.

    An adapter needs this for arrays that are traced or lazy.

    Parameters
    ----------
    weights, means, covariances : tuple of int
        The shapes of the arguments.
    covariance_type : {"full", "tied", "diag", "spherical"}

    Returns
    -------
    batch_shape : tuple of int
    shapes : tuple
        The three shapes with every axis present, and with as many batch axes as `batch_shape`.

    Raises
    ------
    ValueError
        If the shapes disagree.

    Examples
    --------
    >>> resolve_parameter_shapes((2,), (3, 2), (2,))
    ((3,), ((1, 2), (3, 2, 1), (1, 2, 1, 1)))
    """
    structure = get_covariance_class(covariance_type)
    means, covariances = _complete_shapes(weights, means, covariances, structure)
    core_ndim = len(structure.core_axes)
    batch_shape = broadcast_batch_shapes(
        weights=weights[:-1], means=means[:-2], covariances=covariances[:-core_ndim]
    )

    def pad_shape(shape: Shape, core_ndim: int) -> Shape:
        return (1,) * (len(batch_shape) + core_ndim - len(shape)) + shape

    shapes = pad_shape(weights, 1), pad_shape(means, 2), pad_shape(covariances, core_ndim)
    return batch_shape, shapes


def broadcast_parameters(
    weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, structure: type[Covariance]
) -> tuple[Shape, Array, Array, Array]:
    """Return the batch shape, and a copy of each parameter with one flat batch axis."""
    weights = validate_real_array("weights", weights)
    means = validate_real_array("means", means)
    covariances = validate_real_array("covariances", covariances)
    if not _has_valid_shapes(weights.shape, means.shape, covariances.shape, structure):
        shapes = _complete_shapes(weights.shape, means.shape, covariances.shape, structure)
        means, covariances = means.reshape(shapes[0]), covariances.reshape(shapes[1])
    validate_dimension(*means.shape[-2:])
    core_ndim = len(structure.core_axes)
    if weights.ndim == 1 and means.ndim == 2 and covariances.ndim == core_ndim:
        return (), weights[None].copy(), means[None].copy(), covariances[None].copy()
    batch_shape = broadcast_batch_shapes(
        weights=weights.shape[:-1],
        means=means.shape[:-2],
        covariances=covariances.shape[:-core_ndim],
    )
    return (
        batch_shape,
        _copy_to_flat_batch(weights, batch_shape, 1),
        _copy_to_flat_batch(means, batch_shape, 2),
        _copy_to_flat_batch(covariances, batch_shape, core_ndim),
    )


def _copy_to_flat_batch(array: Array, batch_shape: Shape, core_ndim: int) -> Array:
    core_shape = array.shape[-core_ndim:]
    copy = np.empty(batch_shape + core_shape)
    copy[...] = array
    return copy if len(batch_shape) == 1 else copy.reshape(-1, *core_shape)


def _complete_shapes(
    weights: Shape, means: Shape, covariances: Shape, structure: type[Covariance]
) -> tuple[Shape, Shape]:
    """Return the shapes of the means and the covariances with all their axes."""
    if weights[-1:] == (0,):
        raise ValueError("weights is empty: a mixture needs at least one component")
    if _has_valid_shapes(weights, means, covariances, structure):
        return means, covariances
    expanded = _expand_univariate(weights, means, covariances, structure)
    if not _has_valid_shapes(weights, *expanded, structure):
        raise ValueError(
            f"weights, means and covariances must have shapes (..., K), (..., K, d) and "
            f"(..., {', '.join(structure.core_axes)}) for covariance_type="
            f"{structure.type_name!r}, not {weights}, {means} and {covariances}"
        )
    return expanded


def _has_valid_shapes(
    weights: Shape, means: Shape, covariances: Shape, structure: type[Covariance]
) -> bool:
    if len(means) < 2 or weights[-1:] != means[-2:-1] or not weights[-1]:
        return False
    core_shape = structure.get_core_shape(*means[-2:])
    return covariances[-len(core_shape) :] == core_shape


def _expand_univariate(
    weights: Shape, means: Shape, covariances: Shape, structure: type[Covariance]
) -> tuple[Shape, Shape]:
    """Add the axes of length d = 1 that univariate means and variances may omit."""
    component_axis = weights[-1:]
    # Means of shape (K, K) could instead be multivariate, with the wrong covariance_type.
    is_ambiguous = means[-2:] == 2 * component_axis and means not in (weights, covariances)
    has_coordinate_axis = means[-2:] == (*component_axis, 1)
    if not (is_ambiguous or has_coordinate_axis) or means == weights:
        means += (1,)
    if means[-1:] == (1,) and not _has_valid_shapes(weights, means, covariances, structure):
        covariances += (1,) * structure.core_axes.count("d")
    return means, covariances


def validate_dimension(component_count: int, dimension: int) -> None:
    """Raise ValueError unless `dimension` is within the limit."""
    if not 0 < dimension <= MAX_DIMENSION:
        raise ValueError(
            f"got {component_count} components in {dimension} dimensions, but d must be from 1 "
            f"to {MAX_DIMENSION}; coordinates belong on the last axis"
        )


def validate_coordinates(coordinates: Any, dimension: int, name: str = "coordinates") -> list[int]:
    """Return a non-empty list of distinct coordinates. Negative ones count from the end."""
    entries = list(coordinates) if np.iterable(coordinates) else [coordinates]
    limits = {"minimum": -dimension, "maximum": dimension - 1}
    axes = [validate_integer(f"each of {name}", entry, **limits) % dimension for entry in entries]
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"{name} must list one or more distinct axes, not {entries}")
    return axes


def check_packing(
    packed: packing.PackedMixtures, batch_shape: Shape, covariance_name: str = "covariances"
) -> None:
    """Raise a ValueError that names the first invalid parameter, if packing found one."""
    if packed.failure is None:
        return
    error_code, flat_index = packed.failure
    batch_index, component_index = divmod(flat_index, packed.weights.shape[1])
    index = np.unravel_index(batch_index, batch_shape)
    if error_code == packing.NO_WEIGHT:
        raise ValueError(f"{format_element_name('weights', index)} must not be all zero")
    name, constraint = _ERROR_MESSAGES[error_code]
    name = name.replace("covariances", covariance_name)
    element = format_element_name(name, (*index, component_index))
    raise ValueError(f"{element} (component {component_index}) {constraint}")
