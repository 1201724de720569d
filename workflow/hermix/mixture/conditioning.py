"""Marginal and conditional distributions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hermix._validation import (
    broadcast_batch_shapes,
    validate_finite_array,
)
from hermix.mixture.parameters import (
    MixtureParameters,
    build_mixture,
    get_covariance,
)
from hermix.mixture.validation import (
    validate_coordinates,
)


def compute_marginal[Mixture: MixtureParameters](g: Mixture, coordinates: Sequence[int]) -> Mixture:
    """Return the marginal distribution of some coordinates.

    Parameters
    ----------
    coordinates : sequence of int
        Distinct coordinates, in the order that the result has them.

    Returns
    -------
    GaussianMixture
        With the same covariance type.

    Raises
    ------
    ValueError
        If a coordinate is repeated or out of range.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> GaussianMixture([1], [[5, 7]], [np.eye(2)]).marginal([1]).means
    array([[7.]])
    """
    axes = validate_coordinates(coordinates, g.dimension)
    covariance = get_covariance(g).select_coordinates(axes)
    return build_mixture(type(g), g.weights, g.means.take(axes, axis=-1), covariance)


def condition_on[Mixture: MixtureParameters](
    g: Mixture, coordinates: Sequence[int], values: ArrayLike
) -> Mixture:
    """Return the distribution of the other coordinates, given the values of some.

    Parameters
    ----------
    coordinates : sequence of int
        The c observed coordinates, a proper subset of `range(g.dimension)`.
    values : array_like, shape (..., c)
        The leading axes broadcast against the batch. A number is accepted if c is 1.

    Returns
    -------
    GaussianMixture
        Over the other coordinates in increasing order, with the same covariance type.

    Raises
    ------
    ValueError
        If `coordinates` is invalid or lists every coordinate, or `values` has the wrong shape.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> g = GaussianMixture([1, 1], [[-1, -5], [1, 5]], [np.eye(2), np.eye(2)])
    >>> g.condition_on([0], [[0], [1]]).weights.round(2)
    array([[0.5 , 0.5 ],
           [0.12, 0.88]])
    """
    observed = validate_coordinates(coordinates, g.dimension)
    others = list_other_coordinates(observed, g.dimension)
    points, count = np.atleast_1d(validate_finite_array("values", values)), len(observed)
    if points.shape[-1] != count:
        raise ValueError(f"values must have shape (..., {count}), not {points.shape}")
    broadcast_batch_shapes(g=g.batch_shape, values=points.shape[:-1])
    residuals = points[..., None, :] - g.means[..., observed]
    whitened, deviations, shifts, covariance = get_covariance(g).condition(
        observed, others, residuals
    )
    with np.errstate(divide="ignore", over="ignore"):
        log_weights = np.log(g.weights) - (np.log(deviations) + whitened**2 / 2).sum(axis=-1)
    if np.isinf(log_maximum := log_weights.max(axis=-1, keepdims=True)).any():
        raise ValueError("values must be within 1e154 standard deviations of some component")
    return build_mixture(
        type(g), np.exp(log_weights - log_maximum), g.means[..., others] + shifts, covariance
    )


def list_other_coordinates(
    coordinates: list[int], dimension: int, name: str = "coordinates"
) -> list[int]:
    """Return the complement of `coordinates`, or raise ValueError if it is empty."""
    if not (others := sorted(set(range(dimension)).difference(coordinates))):
        raise ValueError(f"{name} must be a proper subset of range({dimension}); got {coordinates}")
    return others
