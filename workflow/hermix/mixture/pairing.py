"""Prepare two mixtures for a divergence: common coordinates, and blocks of their joint batch."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array, Shape
from hermix._validation import broadcast_batch_shapes
from hermix.mixture.factors import invert_factors
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components
from hermix.mixture.parameters import MAX_WHITENED_MEAN, get_covariance, validate_mixture

_BLOCK_COMPONENTS = 2**16  # Components integrated at once, which bounds a batch's memory.
_BLOCK_ELEMENTS = 2**23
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
        whitening, factor = np.eye(p.dimension), _get_tied_factor(tied)
    else:
        whitening = invert_factors(_get_tied_factor(q))
        factor = whitening @ _get_tied_factor(p)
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


def _get_tied_factor(g: GaussianMixture) -> Array:
    factors: Any = get_covariance(g).factors
    return factors[..., 0, :, :]


def find_unequal_pairs(p: GaussianMixture, q: GaussianMixture, batch_shape: Shape) -> Array:
    """Return the flat indices of the joint batch at which `p` and `q` have different parameters."""
    indices = np.arange(math.prod(batch_shape))
    if (p.n_components, p.covariance_type) != (q.n_components, q.covariance_type):
        return indices
    is_equal = np.ravel(p.means[..., 0, 0] == q.means[..., 0, 0])
    if not np.count_nonzero(is_equal):
        return indices
    p_indices, q_indices = broadcast_indices(p, batch_shape), broadcast_indices(q, batch_shape)
    for p_values, q_values in zip(_list_parameters(p), _list_parameters(q), strict=True):
        is_same = p_values[p_indices[is_equal]] == q_values[q_indices[is_equal]]
        is_equal[is_equal] = is_same.all(axis=1)
    return indices[~is_equal]


def find_mirrored_pairs(p: GaussianMixture, q: GaussianMixture, batch_shape: Shape) -> Array:
    """Return, for each flat index, the first one that pairs the same two mixtures in either order.

    Mixtures are recognised as the same if `p` and `q` are one batch, in any two shapes.
    """
    p_indices, q_indices = broadcast_indices(p, batch_shape), broadcast_indices(q, batch_shape)
    p_count = math.prod(p.batch_shape)
    is_same_batch = p_count == math.prod(q.batch_shape) and all(
        map(np.array_equal, _list_parameters(p), _list_parameters(q), strict=True)
    )
    if not is_same_batch:
        return np.arange(len(p_indices))
    keys = np.minimum(p_indices, q_indices) * p_count + np.maximum(p_indices, q_indices)
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _list_parameters(g: GaussianMixture) -> list[Array]:
    """Return arrays of shape (mixtures, values) that determine each mixture exactly."""
    covariance = get_covariance(g)
    scales = covariance.values if covariance.factors is None else covariance.factors
    return [array.reshape(math.prod(g.batch_shape), -1) for array in (g.weights, g.means, scales)]


def get_block_size(components: Array) -> int:
    """Return how many of these packed mixtures to integrate at once."""
    _, component_count, row_length = components.shape
    return max(min(_BLOCK_COMPONENTS, _BLOCK_ELEMENTS // row_length) // component_count, 1)


def iterate_row_blocks(
    mixtures: Sequence[GaussianMixture],
    batch_shape: Shape,
    indices: Array,
    max_block_size: int = _BLOCK_COMPONENTS,
) -> Iterator[tuple[slice, list[Array]]]:
    """Yield slices of the flat `indices`, each with the packed components of every mixture."""
    packed = [get_packed_components(g) for g in mixtures]
    if not batch_shape and len(indices):
        yield slice(1), packed
        return
    own_indices = [broadcast_indices(g, batch_shape)[indices] for g in mixtures]
    for block in iterate_blocks(len(indices), min(max_block_size, *map(get_block_size, packed))):
        pairs = zip(packed, own_indices, strict=True)
        yield block, [rows.take(selection[block], axis=0) for rows, selection in pairs]


def broadcast_indices(g: GaussianMixture, batch_shape: Shape) -> Array:
    """Return the flat index into the batch of `g` for each flat index into `batch_shape`."""
    indices = np.arange(math.prod(g.batch_shape))
    if g.batch_shape == batch_shape:
        return indices
    return np.broadcast_to(indices.reshape(g.batch_shape), batch_shape).ravel()
