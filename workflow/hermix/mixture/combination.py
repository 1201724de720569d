"""Mixtures assembled from the components of others."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import broadcast_batch_shapes, ignore_underflow, validate_finite_array
from hermix.mixture.covariance import (
    concatenate_components,
    concatenate_covariances,
    stack_covariances,
)
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.parameters import build_mixture, get_covariance, validate_mixture


@ignore_underflow
def combine_mixtures(
    mixtures: Iterable[GaussianMixture], weights: ArrayLike | None = None
) -> GaussianMixture:
    """Return the weighted sum of mixtures, with their components in order.

    Parameters
    ----------
    mixtures : sequence of GaussianMixture
        M mixtures of one dimension. Their batch shapes broadcast.
    weights : array_like, shape (..., M), optional
        Not negative and not all zero. They are normalised, and equal by default.

    Returns
    -------
    GaussianMixture
        With the most compact covariance type that the types of all the mixtures allow.

    Raises
    ------
    ValueError
        If `mixtures` is empty, the dimensions differ, or `weights` is invalid.

    Examples
    --------
    >>> p, q = GaussianMixture([1, 1], [-1, 1], [1, 1]), GaussianMixture([1], [9], [1])
    >>> combine_mixtures([p, q], weights=[4, 1]).weights
    array([0.4, 0.4, 0.2])
    """
    parts = _validate_mixtures(mixtures)
    scales = np.ones(len(parts)) if weights is None else validate_finite_array("weights", weights)
    if scales.shape[-1:] != (len(parts),) or (scales < 0).any():
        raise ValueError(f"weights must be {len(parts)} non-negative numbers, not {weights!r}")
    shapes = {f"mixtures[{i}]": g.batch_shape for i, g in enumerate(parts)}
    broadcast_batch_shapes(**shapes, weights=scales.shape[:-1])
    return build_mixture(
        GaussianMixture,
        concatenate_components([scales[..., i, None] * g.weights for i, g in enumerate(parts)], 1),
        concatenate_components([g.means for g in parts], 2),
        concatenate_covariances([get_covariance(g) for g in parts]),
    )


@ignore_underflow
def stack_mixtures(mixtures: Iterable[GaussianMixture]) -> GaussianMixture:
    """Return a batch of the given mixtures, along a new first axis.

    Parameters
    ----------
    mixtures : sequence of GaussianMixture
        Of one dimension. Their batch shapes broadcast.

    Returns
    -------
    GaussianMixture
        With the largest number of components, and the most compact covariance type that fits all.
        A smaller mixture is padded with copies of its last component, of zero weight.

    Raises
    ------
    ValueError
        If `mixtures` is empty, the dimensions differ, or the batches do not broadcast.

    Examples
    --------
    >>> p, q = GaussianMixture([1, 1], [-1, 1], [1, 1]), GaussianMixture([1], [9], [1])
    >>> stack_mixtures([p, q]).weights
    array([[0.5, 0.5],
           [1. , 0. ]])
    """
    parts = _validate_mixtures(mixtures)
    broadcast_batch_shapes(**{f"mixtures[{i}]": g.batch_shape for i, g in enumerate(parts)})
    counts = np.array([[g.n_components] for g in parts])
    positions = np.arange(counts.max())
    indices = counts.cumsum(axis=0) - counts + np.minimum(positions, counts - 1)
    stack = build_mixture(
        GaussianMixture,
        concatenate_components([g.weights for g in parts], 1)[..., indices] * (positions < counts),
        concatenate_components([g.means for g in parts], 2)[..., indices, :],
        stack_covariances([get_covariance(g) for g in parts], indices),
    )
    return stack[*np.moveaxis(np.indices(stack.batch_shape), -1, 1)]  # The new axis was last.


def _validate_mixtures(mixtures: Iterable[GaussianMixture]) -> list[GaussianMixture]:
    parts = [validate_mixture(f"mixtures[{i}]", g) for i, g in enumerate(mixtures)]
    if len(dimensions := {g.dimension for g in parts}) != 1:
        raise ValueError(
            f"mixtures must be one or more mixtures of equal dimension, not of dimensions "
            f"{sorted(dimensions)}"
        )
    return parts


def select_components(
    g: GaussianMixture, indices: Array | slice, weights: Array
) -> GaussianMixture:
    """Return the indexed components of `g` with new weights, keeping the covariance type.

    An index array of shape (C, K') adds a last batch axis of length C. `weights` is unnormalised,
    and broadcasts against the result's shape (..., K'). A row of zeros gives equal weights.
    """
    weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1.0)
    covariance = get_covariance(g).select_components(indices)
    return build_mixture(GaussianMixture, weights, g.means[..., indices, :], covariance)
