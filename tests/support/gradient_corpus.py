"""Adversarial mixtures with independent references for the whitened gradients.

The references are not telescoped. With u = (1, z), each derivative is an entry of a moment
matrix E[f u uᵀ], which is integrated on the panels of `corpus` for each block. The matrices of
independent blocks then combine in closed form.
"""

import itertools
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

import corpus
from oracles import compute_component_log_densities, compute_log_density, compute_normal_entropy


class WhitenedGradient(NamedTuple):
    log_weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def compute_unweighted_log_densities(g, points):
    return compute_component_log_densities(g._replace(weights=np.ones_like(g.weights)), points)


def integrate_moments(g, points, masses):
    """Return Σ mass · u uᵀ for each component, given masses of shape (K, points)."""
    offsets = points.T - g.means[..., None]
    whitened = np.linalg.solve(np.linalg.cholesky(g.covariances), offsets)
    u = np.concatenate([np.ones_like(whitened[:, :1]), whitened], axis=1)
    return (u * masses[:, None]) @ u.mT


def multiply_moments(first, second):
    """Return the moment matrix of the product of two measures."""
    size = len(first)
    result = block_diag(first * second[0, 0], second[1:, 1:] * first[0, 0])
    result[:size, size:] = np.outer(first[0], second[0, 1:])
    result[size:, :size] = result[:size, size:].T
    return result


def add_moments(first, second):
    """Return E[(f₁ + f₂) u uᵀ] under a standard normal, where each f depends on its own block."""
    first_identity, second_identity = np.eye(len(first)), np.eye(len(second))
    return multiply_moments(first, second_identity) + multiply_moments(first_identity, second)


def combine_blocks(combine, block_moments, padding_moments):
    rows = itertools.product(*block_moments, [padding_moments])
    return np.array([reduce(combine, row) for row in rows])


def convert_moments(moments, blocks, matrix, shift):
    """Convert weighted moment matrices to gradients whitened by the assembled Cholesky factors."""
    g, _ = corpus.assemble_mixture(blocks, matrix, shift)
    unmapped, _ = corpus.assemble_mixture(blocks, np.eye(len(matrix)), 0)
    rotations, triangles = np.linalg.qr((matrix @ np.linalg.cholesky(unmapped.covariances)).mT)
    rotations = rotations * np.sign(np.diagonal(triangles, axis1=1, axis2=2))[:, None]
    masses = moments[:, 0, 0]
    covariances = (moments[:, 1:, 1:] - masses[:, None, None] * np.eye(len(matrix))) / 2
    return WhitenedGradient(
        masses - g.weights * masses.sum(),
        np.vecmat(moments[:, 0, 1:], rotations),
        rotations.mT @ covariances @ rotations,
    )


def draw_entropy_case(rng):
    dimension = int(rng.choice([1, 2, 2, 2, 3, 3, 4, 5, 8, 16]))
    blocks = corpus.draw_entropy_blocks(rng, round(corpus.draw_log_uniform(rng, 100)), dimension)
    block_moments = []
    for block in blocks:
        points, weights = corpus.build_mixture_rule(block, block)
        masses = weights * np.exp(compute_unweighted_log_densities(block, points))
        masses *= -compute_log_density(block, points)
        block_moments.append(integrate_moments(block, points, masses))
    matrix, shift = corpus.draw_affine_map(rng, dimension)
    g, padding = corpus.assemble_mixture(blocks, matrix, shift)
    padding_moments = np.diag(compute_normal_entropy(np.eye(padding)) + np.r_[0, [1] * padding])
    moments = g.weights[:, None, None] * combine_blocks(add_moments, block_moments, padding_moments)
    value = moments[:, 0, 0].sum() + np.linalg.slogdet(matrix)[1]
    return [g], value, [convert_moments(moments, blocks, matrix, shift)]


def draw_divergence_case(rng):
    dimension = int(rng.choice([1, 2, 2, 3, 4, 8, 16]))
    p_blocks, q_blocks = corpus.draw_divergence_blocks(rng, dimension)
    p_moments, q_moments = [], []
    for p, q in zip(p_blocks, q_blocks, strict=True):
        points, weights = corpus.build_mixture_rule(p, q, order=8)
        log_ratios = compute_log_density(p, points) - compute_log_density(q, points)
        masses = weights * np.exp(compute_unweighted_log_densities(p, points)) * log_ratios
        p_moments.append(integrate_moments(p, points, masses))
        log_masses = compute_unweighted_log_densities(q, points) + log_ratios
        q_moments.append(
            integrate_moments(q, points, weights * q.weights[:, None] * np.exp(log_masses))
        )
    mapping = corpus.draw_affine_map(rng, dimension)
    (p, padding), (q, _) = (corpus.assemble_mixture(b, *mapping) for b in (p_blocks, q_blocks))
    identity = np.eye(1 + padding)
    p_moments = p.weights[:, None, None] * combine_blocks(add_moments, p_moments, 0 * identity)
    q_moments = -combine_blocks(multiply_moments, q_moments, identity)
    gradients = [
        convert_moments(p_moments, p_blocks, *mapping),
        convert_moments(q_moments, q_blocks, *mapping),
    ]
    return [p, q], p_moments[:, 0, 0].sum(), gradients
