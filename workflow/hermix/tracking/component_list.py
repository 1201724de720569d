"""The components of a batch of beliefs in one list, so that their number may vary by track."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.tracking.nodes import MIN_PROBABILITY, build_standard_nodes

LOG_PRUNING_THRESHOLD = -18.0
"""A component is dropped below this log-weight, relative to the heaviest of its track."""

_MIN_RELATIVE_VARIATION = 1e-9  # Probabilities that vary less leave a component's shape unchanged.


class Components(NamedTuple):
    """One row for each component."""

    track_indices: Array
    log_weights: Array
    means: Array
    factors: Array  # Square roots F of the covariances F Fᵀ, not necessarily triangular.


def list_components(belief: GaussianMixture) -> Components:
    """Return the components of positive weight, for a `belief` of batch shape (tracks,)."""
    indices = np.nonzero(belief.weights)
    log_weights = np.log(belief.weights[indices])
    return Components(indices[0], log_weights, belief.means[indices], belief.cholesky[indices])


def select_rows[Rows: tuple[Array, ...]](rows: Rows, indices: Array) -> Rows:
    """Index every array of a named tuple."""
    return type(rows)(*(array[indices] for array in rows))


def concatenate_rows[Rows: tuple[Array, ...]](parts: Sequence[Rows]) -> Rows:
    """Concatenate the corresponding arrays of several named tuples."""
    if len(parts) == 1:
        return parts[0]
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def compute_log_maxima(components: Components, track_count: int) -> Array:
    """Return the largest log-weight of each track, which is -inf if it has no component."""
    log_maxima = np.full(track_count, -np.inf)
    np.maximum.at(log_maxima, components.track_indices, components.log_weights)
    return log_maxima


def reduce_to_mixtures(components: Components, track_count: int, max_count: int) -> GaussianMixture:
    """Prune the negligible components, group the others by track, and merge to `max_count`."""
    log_maxima = compute_log_maxima(components, track_count)
    log_weights = components.log_weights - log_maxima[components.track_indices]
    kept = np.flatnonzero(log_weights > LOG_PRUNING_THRESHOLD)
    kept = kept[components.track_indices[kept].argsort(kind="stable")]
    counts = np.bincount(components.track_indices[kept])
    factors = components.factors[kept]
    # Each row is padded with copies of its last component, of weight 0.
    columns = np.arange(max(int(counts.max()), max_count))
    indices = np.minimum(columns - counts[:, None], -1) + counts.cumsum()[:, None]
    return GaussianMixture(
        np.exp(log_weights[kept])[indices] * (columns < counts[:, None]),
        components.means[kept].take(indices, axis=0),
        (factors @ factors.mT.copy()).take(indices, axis=0),
    ).reduce_components(max_count)


def transform_components(
    components: Components, log_factors: Array, means: Array, covariances: Array
) -> Components:
    """Scale the weights, and give each component new moments in its whitened coordinates."""
    return Components(
        components.track_indices,
        components.log_weights + log_factors,
        components.means + np.einsum("cij,cj->ci", components.factors, means),
        components.factors @ np.linalg.cholesky(covariances),
    )


def reweight_components(components: Components, probabilities: Array) -> Components:
    """Multiply each component by `probabilities` at its nodes, and match the moments.

    As in `compute_weighted_moments`, the covariance is shrunk towards the unweighted one.
    """
    dimension = components.means.shape[-1]
    nodes = build_standard_nodes(dimension)
    weights = probabilities + MIN_PROBABILITY
    masses = weights.mean(axis=1)
    components = components._replace(log_weights=components.log_weights + np.log(masses))
    if weights.shape[1] == 1:
        return components
    weights /= masses[:, None] * len(nodes)
    squared_norms = np.vecdot(weights, weights)
    indices = np.flatnonzero(squared_norms * len(nodes) > 1 + _MIN_RELATIVE_VARIATION)
    means, second_moments = _project_on_monomials(weights[indices], dimension)
    covariances = second_moments - means[:, :, None] * means[:, None]
    covariances += squared_norms[indices, None, None] ** 2 * (np.eye(dimension) - covariances)
    reshaped = transform_components(
        select_rows(components, indices), np.zeros(()), means, covariances
    )
    means, factors = components.means.copy(), components.factors.copy()
    means[indices], factors[indices] = reshaped.means, reshaped.factors
    return components._replace(means=means, factors=factors)


def split_along_features(components: Components, features: Array) -> Components:
    """Split each component along the direction in which its `features` vary most.

    `features` has shape (components, features, nodes). The direction is the top eigenvector of
    Σ (g gᵀ + M² / 2), where g and M are a feature's Hermite coefficients of degree 1 and 2. M finds
    the direction when a beam is centred on a component.
    """
    component_count, dimension = components.means.shape
    gradients, hessians = _project_on_monomials(features, dimension)
    rows = np.hstack([gradients, hessians.reshape(component_count, -1, dimension) / np.sqrt(2)])
    directions = np.linalg.eigh(rows.mT.copy() @ rows)[1][..., -1]
    children = _split_standard_normal()
    steps = np.einsum("cij,cj->ci", components.factors, directions)
    contraction = 1 - children.cholesky[0, 0, 0]
    factors = components.factors - contraction * steps[:, :, None] * directions[:, None]
    return Components(
        components.track_indices.repeat(children.n_components),
        (components.log_weights[:, None] + np.log(children.weights)).ravel(),
        (components.means[:, None] + children.means * steps[:, None]).reshape(-1, dimension),
        factors.repeat(children.n_components, axis=0),
    )


@cache
def _split_standard_normal() -> GaussianMixture:
    return GaussianMixture([1.0], [0.0], [1.0]).split_along_directions([1.0])


def _project_on_monomials(values: Array, dimension: int) -> tuple[Array, Array]:
    """Return Σ v ξ and Σ v ξ ξᵀ over the standard nodes ξ, for `values` of shape (..., nodes)."""
    nodes, shape = build_standard_nodes(dimension), values.shape[:-1]
    values, products = values.reshape(-1, len(nodes)), nodes[:, :, None] * nodes[:, None]
    return (
        (values @ nodes).reshape(*shape, dimension),
        (values @ products.reshape(len(nodes), -1)).reshape(*shape, dimension, dimension),
    )
