"""The same methods in batched NumPy, as a skilled user would write them.

Each takes weights (B, K), means (B, K, d) and covariances (B, K, d, d).
"""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from hermix._typing import Array

_CHUNK_ELEMENTS = 2**17  # Elements of the largest temporary, which then stays in cache.
LOG_2PI = np.log(2 * np.pi)


def apply_in_chunks(function: Callable[..., Array], size: float, *arrays: Array) -> Array:
    """Apply a function to chunks of mixtures that each need `size` temporary elements."""
    step = max(int(_CHUNK_ELEMENTS / size), 1)
    parts = range(0, len(arrays[0]), step)
    return np.concatenate([function(*(a[n : n + step] for a in arrays)) for n in parts], axis=-1)


@cache
def get_tensor_rule(order: int, dimension: int) -> tuple[Array, Array]:
    """Return the nodes (N, d) and weights (N,) of the Gauss–Hermite tensor rule, cached."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    indices = np.array(list(itertools.product(range(order), repeat=dimension)))
    return nodes[indices], (weights / weights.sum())[indices].prod(axis=1)


def _factorise_covariances(covariances: Array) -> tuple[Array, Array, Array]:
    """Return the Cholesky factors, their inverses, and the log-density at each mean."""
    dimension = covariances.shape[-1]
    factors = np.linalg.cholesky(covariances) if dimension > 1 else np.sqrt(covariances)
    inverses = np.linalg.inv(factors) if dimension > 1 else 1 / factors
    log_normalisers = (
        -np.log(factors.diagonal(axis1=-2, axis2=-1)).sum(axis=-1) - dimension * LOG_2PI / 2
    )
    return factors, inverses, log_normalisers


def _log_sum_exp(logs: Array, axis: int) -> Array:
    largest = logs.max(axis=axis, keepdims=True)
    logs -= largest
    return np.log(np.exp(logs, out=logs).sum(axis=axis)) + largest.squeeze(axis)


def compute_gauss_hermite(weights: Array, means: Array, covariances: Array, order: int) -> Array:
    """Compute the paper's estimate, whitening all nodes for all components in one product."""
    _, component_count, dimension = means.shape
    nodes, node_weights = get_tensor_rule(order, dimension)

    def estimate_chunk(weights: Array, means: Array, covariances: Array) -> Array:
        size = len(weights)
        factors, inverses, log_normalisers = _factorise_covariances(covariances)
        points = (factors @ nodes.T + means[..., None]).swapaxes(1, 2).reshape(size, dimension, -1)
        points = np.concatenate([points, np.ones_like(points[:, :1])], axis=1)
        maps = np.concatenate([inverses, -inverses @ means[..., None]], axis=-1) * 0.5**0.5
        maps, peaks = (
            maps.reshape(size, -1, dimension + 1),
            (np.log(weights) + log_normalisers)[..., None],
        )
        log_g, step = (
            np.empty((size, points.shape[-1])),
            max(_CHUNK_ELEMENTS // (component_count * dimension), 1),
        )
        for first in range(0, points.shape[-1], step):
            whitened = (maps @ points[..., first : first + step]).reshape(
                size, component_count, dimension, -1
            )
            logs = np.einsum("bkin,bkin->bkn", whitened, whitened)
            log_g[:, first : first + step] = _log_sum_exp(np.subtract(peaks, logs, out=logs), 1)
        return -(weights * (log_g.reshape(size, component_count, -1) @ node_weights)).sum(axis=1)

    return apply_in_chunks(
        estimate_chunk, component_count**2 * dimension * len(nodes), weights, means, covariances
    )


def compute_taylor(weights: Array, means: Array, covariances: Array) -> Array:
    """Compute the second-order estimate."""
    size, component_count, _ = means.shape
    _, inverses, log_normalisers = _factorise_covariances(covariances)
    precisions = inverses.mT @ inverses
    differences = means[:, None] - means[:, :, None]  # (B, j, k, d): mean k minus mean j
    gradients = differences @ precisions
    logs = (np.log(weights) + log_normalisers)[..., None] - np.einsum(
        "bjki,bjki->bjk", differences, gradients
    ) / 2
    log_g = _log_sum_exp(logs.copy(), 1)
    responsibilities = np.exp(logs - log_g[:, None]).mT
    gradients = gradients.swapaxes(1, 2)
    mean_gradient = responsibilities[:, :, None] @ gradients
    hessians = (
        gradients.mT * responsibilities[:, :, None]
    ) @ gradients - mean_gradient.mT * mean_gradient
    hessians -= (responsibilities @ precisions.reshape(size, component_count, -1)).reshape(
        hessians.shape
    )
    return -(weights * (log_g + np.einsum("bkij,bkij->bk", hessians, covariances) / 2)).sum(axis=1)


def compute_bounds(weights: Array, means: Array, covariances: Array) -> Array:
    """Compute the best lower and upper bound, from the same six as hermix."""
    dimension = means.shape[-1]
    _, inverses, log_normalisers = _factorise_covariances(covariances)
    precisions, log_weights = inverses.mT @ inverses, np.log(weights)[:, None]
    differences = means[:, :, None] - means[:, None]
    _, joint, joint_log_normalisers = _factorise_covariances(
        covariances[:, :, None] + covariances[:, None]
    )
    squares = (np.einsum("...ij,...j->...i", joint, differences) ** 2).sum(axis=-1)
    entropies = (dimension / 2 - log_normalisers)[..., None]
    middle = (log_normalisers[:, :, None] + log_normalisers[:, None] - dimension * np.log(2)) / 2
    cross = np.einsum("bjmn,bimn->bij", precisions, covariances)
    cross += np.einsum("bijm,bjmn,bijn->bij", differences, precisions, differences)
    jensen, bhattacharyya, divergence = (
        -(weights * _log_sum_exp(log_weights + logs, 2)).sum(axis=1)
        for logs in (
            joint_log_normalisers - squares / 2,
            joint_log_normalisers - middle - squares / 4 - entropies,
            log_normalisers[:, None] - cross / 2,
        )
    )
    refined = _compute_refined_bound(weights, means, covariances, log_normalisers)
    return np.array([np.maximum(jensen, bhattacharyya), np.minimum(divergence, refined)])


def _compute_refined_bound(
    weights: Array, means: Array, covariances: Array, log_normalisers: Array
) -> Array:
    """Merge greedily, with a table of costs of which each merge updates one row."""
    (size, component_count, dimension), batch_indices = means.shape, np.arange(len(means))
    parts = [array.copy() for array in (weights, means, covariances, log_normalisers)]
    is_active = np.ones((size, component_count), bool)

    def evaluate_merges(i: Array) -> tuple[list[Array], Array]:
        (w, m, c, log_normaliser), (w_i, m_i, c_i, log_normaliser_i) = (
            parts,
            (part[batch_indices, i, None] for part in parts),
        )
        fraction, difference = (w / (w + w_i))[..., None], m - m_i
        between_covariance = (fraction * (1 - fraction) * difference)[..., None] * difference[
            ..., None, :
        ]
        merged = c_i + fraction[..., None] * (c - c_i) + between_covariance
        merged_log_normaliser = -(np.linalg.slogdet(merged)[1] + dimension * LOG_2PI) / 2
        cost = w * (log_normaliser - merged_log_normaliser) + w_i * (
            log_normaliser_i - merged_log_normaliser
        )
        is_candidate = is_active & (np.arange(component_count) != i[:, None])
        return [w + w_i, m_i + fraction * difference, merged, merged_log_normaliser], np.where(
            is_candidate, cost, np.inf
        )

    def compute_basic_bound() -> Array:
        return (is_active * parts[0] * (dimension / 2 - parts[3] - np.log(parts[0]))).sum(axis=1)

    costs, minimum_bound = (
        np.stack([evaluate_merges(np.full(size, i))[1] for i in range(component_count)], axis=1),
        compute_basic_bound(),
    )
    for _ in range(component_count - 1):
        i, j = np.divmod(costs.reshape(size, -1).argmin(axis=1), component_count)
        for part, merged in zip(parts, evaluate_merges(i)[0], strict=True):
            part[batch_indices, i] = merged[batch_indices, j]
        is_active[batch_indices, j] = False
        costs[batch_indices, j] = costs[batch_indices, :, j] = np.inf
        costs[batch_indices, i] = costs[batch_indices, :, i] = evaluate_merges(i)[1]
        minimum_bound = np.minimum(minimum_bound, compute_basic_bound())
    return minimum_bound
