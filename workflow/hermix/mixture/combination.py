"""Mixtures assembled from the components of others."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import broadcast_batch_shapes, ignore_underflow, validate_finite_array
from hermix.mixture.covariance import concatenate_components, concatenate_covariances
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
    parts = [validate_mixture(f"mixtures[{i}]", g) for i, g in enumerate(mixtures)]
    if len(dimensions := {g.dimension for g in parts}) != 1:
        raise ValueError(
            f"mixtures must be one or more mixtures of equal dimension, not of dimensions "
            f"{sorted(dimensions)}"
        )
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
