"""Prepare two mixtures for a divergence: common coordinates, and blocks of their joint batch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array, Shape
from hermix._validation import broadcast_batch_shapes
from hermix.mixture.gaussian_mixture import (
    MAX_WHITENED_MEAN,
    GaussianMixture,
    get_packed_components,
    validate_mixture,
)

_MAX_CONDITION_NUMBER = 1e5  # Of the ratio of the factors. The SVD then keeps 11 digits.


class MixturePair(NamedTuple):
    """Two mixtures in the coordinates `transform` · (x - centre), which leave KL unchanged."""

    p: GaussianMixture
    q: GaussianMixture
    transform: Array | None  # (..., d, d), or None for the original coordinates


def validate_pair(p: GaussianMixture, q: GaussianMixture) -> Shape:
    """Return the joint batch shape, or raise ValueError if `p` and `q` cannot be compared."""
    if validate_mixture("p", p).dimension != validate_mixture("q", q).dimension:
        raise ValueError(f"p.dimension ({p.dimension}) must equal q.dimension ({q.dimension})")
    return broadcast_batch_shapes(p=p.batch_shape, q=q.batch_shape)


def diagonalise_pair(p: GaussianMixture, q: GaussianMixture) -> MixturePair:
    """Make both mixtures diagonal, if one is tied and the other is tied or spherical."""
    types = {p.covariance_type, q.covariance_type}
    if types not in ({"tied"}, {"tied", "spherical"}) or p.dimension == 1:
        return MixturePair(p, q, None)
    if len(types) == 2:  # A rotation keeps the spherical mixture spherical.
        tied = p if p.covariance_type == "tied" else q
        whitening, factor = np.eye(p.dimension), np.linalg.cholesky(tied.compact_covariances)
    else:
        whitening = np.linalg.inv(np.linalg.cholesky(q.compact_covariances))
        factor = whitening @ np.linalg.cholesky(p.compact_covariances)
    rotation, deviations, _ = np.linalg.svd(factor)
    transform, centre = rotation.mT @ whitening, np.median(p.means, axis=-2, keepdims=True)
    p_means, q_means = ((g.means - centre) @ transform.mT for g in (p, q))
    variances = deviations[..., None, :] ** 2
    p_variances, q_variances = (
        g.compact_covariances[..., None] if g.covariance_type == "spherical" else variances
        for g in (p, q)
    )
    if len(types) == 1:
        q_variances = np.ones(1)
    min_variance = min(p_variances.min(initial=math.inf), q_variances.min(initial=math.inf))
    max_mean = max(np.abs(p_means).max(initial=0), np.abs(q_means).max(initial=0))
    is_well_conditioned = (deviations[..., 0] <= _MAX_CONDITION_NUMBER * deviations[..., -1]).all()
    if not (is_well_conditioned and max_mean <= MAX_WHITENED_MEAN * math.sqrt(min_variance)):
        return MixturePair(p, q, None)
    p_means, p_variances = np.broadcast_arrays(p_means, p_variances)
    q_means, q_variances = np.broadcast_arrays(q_means, q_variances)
    return MixturePair(
        GaussianMixture(p.weights, p_means, p_variances, "diag"),
        GaussianMixture(q.weights, q_means, q_variances, "diag"),
        transform,
    )


def find_unequal_pairs(p: GaussianMixture, q: GaussianMixture, batch_shape: Shape) -> Array:
    """Return the flat indices of the joint batch at which `p` and `q` have different parameters."""
    indices = np.arange(math.prod(batch_shape))
    if (p.n_components, p.covariance_type) != (q.n_components, q.covariance_type):
        return indices
    is_equal = np.ravel(p.means[..., 0, 0] == q.means[..., 0, 0])
    if not np.count_nonzero(is_equal):
        return indices
    for name in ("weights", "means", "compact_covariances"):
        if is_equal.any():
            p_values, q_values = (
                getattr(g, name).reshape(math.prod(g.batch_shape), -1)[
                    broadcast_indices(g, batch_shape)[is_equal]
                ]
                for g in (p, q)
            )
            is_equal[is_equal] = (p_values == q_values).all(axis=1)
    return indices[~is_equal]


def iterate_pair_blocks(
    pair: MixturePair, batch_shape: Shape, indices: Array, block_size: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield slices of the flat `indices`, each with the packed components of p and of q."""
    p_indices, q_indices = [
        indices if g.batch_shape == batch_shape else broadcast_indices(g, batch_shape)[indices]
        for g in pair[:2]
    ]
    for block in iterate_blocks(len(indices), block_size):
        p_components = get_packed_components(pair.p).take(p_indices[block], axis=0)
        yield block, p_components, get_packed_components(pair.q).take(q_indices[block], axis=0)


def broadcast_indices(g: GaussianMixture, batch_shape: Shape) -> Array:
    """Return the flat index into the batch of `g` for each flat index into `batch_shape`."""
    indices = np.arange(math.prod(g.batch_shape))
    if g.batch_shape == batch_shape:
        return indices
    return np.broadcast_to(indices.reshape(g.batch_shape), batch_shape).ravel()
