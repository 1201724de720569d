"""Kernel density estimates whose entropy and divergences have independent references.

A univariate reference is a fine trapezoid sum. A multivariate KDE is a product of independent
blocks of one or two coordinates, under an affine map, so its measures are sums over the blocks.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logsumexp

import corpus
from hermix import GaussianMixture

SAMPLERS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2.5, shape).clip(-12, 12),
    "uniform": lambda rng, shape: rng.uniform(-2, 2, shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "integers": lambda rng, shape: rng.poisson(1.5, shape).astype(float),
    "two modes": lambda rng, shape: rng.normal(size=shape) * 0.4 + rng.choice([-2, 2], shape),
}


class Kde(NamedTuple):
    weights: np.ndarray
    samples: np.ndarray
    covariance: np.ndarray

    def to_mixture(self):
        return GaussianMixture(*self, "tied")


def draw_kde(rng, count, dimension, bandwidth):
    samples = SAMPLERS[rng.choice(list(SAMPLERS))](rng, (count, dimension))
    weights = rng.exponential(size=count) ** rng.choice([0, 0, 1, 2])
    factor = bandwidth * corpus.draw_rotation(rng, dimension) * rng.uniform(0.8, 1.25, dimension)
    return Kde(weights / weights.sum(), samples + rng.normal() * 0.5, factor @ factor.T)


def compute_log_density(kde, points):
    whitening = np.linalg.inv(np.linalg.cholesky(kde.covariance))
    samples, points = kde.samples @ whitening.T, points @ whitening.T
    log_peaks = np.log(kde.weights) + np.log(whitening.diagonal() / np.sqrt(2 * np.pi)).sum()
    log_peaks -= (samples**2).sum(axis=1) / 2
    chunks = np.array_split(points, len(points) * len(samples) // 2**17 + 1)
    logs = [logsumexp(chunk @ samples.T + log_peaks, axis=1) for chunk in chunks]
    return np.concatenate(logs) - (points**2).sum(axis=1) / 2


def integrate_on_grid(p, q, spacing, radius=7):
    """Return H(p), KL(p ‖ q) and their Jensen–Shannon divergence. Lengths are in bandwidths."""
    deviations = np.sqrt(np.linalg.eigvalsh([p.covariance, q.covariance]))
    samples, step = np.r_[p.samples, q.samples], spacing * deviations.min()
    margin = radius * deviations.max()
    axes = [np.arange(column.min() - margin, column.max() + margin, step) for column in samples.T]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))
    log_p, log_q = compute_log_density(p, points), compute_log_density(q, points)
    log_mean = np.logaddexp(log_p, log_q) - np.log(2)
    p_masses, q_masses = np.exp([log_p, log_q]) * step ** len(axes)
    js = (p_masses @ (log_p - log_mean) + q_masses @ (log_q - log_mean)) / 2
    return np.array([-p_masses @ log_p, p_masses @ (log_p - log_q), js])


def multiply_kdes(blocks):
    indices = np.array(list(itertools.product(*(range(len(b.weights)) for b in blocks)))).T
    pairs = list(zip(blocks, indices, strict=True))
    return Kde(
        np.prod([block.weights[index] for block, index in pairs], axis=0),
        np.hstack([block.samples[index] for block, index in pairs]),
        block_diag(*(block.covariance for block in blocks)),
    )


def transform_kde(kde, matrix, offset=0):
    return Kde(kde.weights, kde.samples @ matrix.T + offset, matrix @ kde.covariance @ matrix.T)


def draw_case(rng, dimension):
    """Return p, q, H(p), KL(p ‖ q), and the Jensen–Shannon divergence in one dimension or NaN."""
    block_dimensions = [1] * dimension
    if dimension >= 3 and rng.random() < 0.5:
        block_dimensions[:2] = [2]
    # Only the first blocks have several samples, so that their product has at most about 1,000.
    active_count = min(len(block_dimensions), rng.integers(2, 6))
    count = int(np.ceil(rng.uniform(260, 500) ** (1 / active_count)))
    p_blocks, q_blocks, expected = [], [], np.zeros(3)
    for index, block_dimension in enumerate(block_dimensions):
        size = count if index < active_count else 1
        bandwidth = 1 / corpus.draw_log_uniform(rng, 10 if dimension == 1 else 3)
        ratio = 2 ** (rng.uniform(-1, 1) / np.sqrt(dimension))
        p_blocks.append(draw_kde(rng, size, block_dimension, bandwidth))
        q_blocks.append(draw_kde(rng, size + (index == 0), block_dimension, bandwidth * ratio))
        if size == 1:
            q_blocks[-1] = q_blocks[-1]._replace(samples=p_blocks[-1].samples + 0.05)
        spacing = 0.05 if block_dimension == 1 else 0.25
        expected += integrate_on_grid(p_blocks[-1], q_blocks[-1], spacing)
    matrix = corpus.draw_rotation(rng, dimension) * 10 ** rng.uniform(-1.5, 1.5, dimension)
    matrix, offset = matrix @ corpus.draw_rotation(rng, dimension), rng.normal(size=dimension) * 100
    p, q = (transform_kde(multiply_kdes(b), matrix, offset) for b in (p_blocks, q_blocks))
    entropy = expected[0] + np.linalg.slogdet(matrix)[1]
    return p, q, entropy, expected[1], expected[2] if dimension == 1 else np.nan
