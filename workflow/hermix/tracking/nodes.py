"""Equally weighted nodes on Gaussian components, and the moments of reweighted nodes."""

from functools import cache

import numpy as np

from hermix._typing import Array
from hermix.cubature.fixed.rules import SobolRule

MIN_PROBABILITY = 1e-30
"""Added to probabilities, so that an outcome of probability 0 still has a posterior."""

_MIN_NODE_COUNT = 64


@cache
def build_standard_nodes(dimension: int) -> Array:
    """Return equally weighted nodes, shape (nodes, dimension), with mean 0 and covariance I.

    They are antithetic Sobol points, which resolve the edge of a beam in any direction.
    """
    pair_count = max(_MIN_NODE_COUNT // 2, 2 << dimension.bit_length())
    points = SobolRule(pair_count).nodes_and_weights(dimension)[0]
    eigenvalues, eigenvectors = np.linalg.eigh(points.T @ points / len(points))
    points = points @ (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T
    return np.concatenate([points, -points])


@cache
def build_affine_basis(dimension: int) -> Array:
    """Return a row of ones above the transposed standard nodes. The rows are orthogonal."""
    nodes = build_standard_nodes(dimension)
    return np.vstack([np.ones(len(nodes)), nodes.T])


def compute_component_nodes(means: Array, factors: Array) -> Array:
    """Map the standard nodes to Gaussians with Cholesky `factors`, giving shape (..., nodes, n).

    The node axis is contiguous in memory, which makes a model's elementwise arithmetic fast.
    """
    basis = build_affine_basis(dimension := means.shape[-1])
    coefficients = np.concatenate([means[..., None], factors], axis=-1).reshape(-1, 1 + dimension)
    return (coefficients @ basis).reshape(*means.shape, basis.shape[1]).mT


def compute_weighted_moments(probabilities: Array, points: Array) -> tuple[Array, Array, Array]:
    """Return the mean of `probabilities`, and the mean and covariance of `points` under them.

    The shapes are (..., nodes) and (..., nodes, d), and `points` should be centred near 0. The
    covariance is shrunk towards the unweighted one by 1 / (effective sample size)², so it keeps
    its rank when few nodes carry the weight, and is exact for constant `probabilities`.
    """
    node_count, columns = points.shape[-2], points.mT
    weights = probabilities + np.full(node_count, MIN_PROBABILITY)
    totals = weights.sum(axis=-1, keepdims=True)
    weights /= totals
    weighted_columns = columns * weights[..., None, :]
    means = weighted_columns.sum(axis=-1)
    covariances = weighted_columns @ points - means[..., None] * means[..., None, :]
    centred = columns - columns.mean(axis=-1, keepdims=True)
    shrinkage = (np.vecdot(weights, weights) ** 2)[..., None, None]
    covariances += shrinkage * (centred @ centred.mT / node_count - covariances)
    return totals[..., 0] / node_count, means, covariances
