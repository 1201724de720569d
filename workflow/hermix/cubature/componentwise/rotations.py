"""Rotate a divergence's Sobol nodes so that their first axes are the integrand's steepest.

A standard normal is invariant under rotation, so no result is biased. Sobol points are most
uniform on their first axes, and in many dimensions log p - log q often depends on few directions.
"""

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import STANDARD_ERRORS, IntegralBatch
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    get_row_length,
    unpack_cholesky_factors,
    unpack_means,
)

_MIN_DIMENSION = 8
_GRADIENT_POINT_COUNT = 128
_MIN_POINTS_PER_TERM = 300_000  # With fewer, finding the rotations could cost more than they save.
_MIN_EVALUATIONS = 3e7
_MAX_BLOCK_ELEMENTS = 2**22


def select_rotations(batch: IntegralBatch, tolerances: Array) -> Array | None:
    """Mark the terms of each expensive integral as rotated, and return (mixtures, K, d, d).

    Return None if no integral is expensive.
    """
    terms, dimension = batch.terms, batch.dimension
    row_length = min(batch.p_components.shape[2], batch.q_components.shape[2])
    if dimension < _MIN_DIMENSION or row_length < get_row_length(dimension):
        return None
    deviations = terms["deviation"].sum(axis=1)
    point_counts = (STANDARD_ERRORS * deviations / tolerances) ** 2  # For plain Monte Carlo.
    is_expensive = (point_counts > _MIN_POINTS_PER_TERM * terms.shape[1]) & (
        point_counts * terms["evaluations_per_point"].mean(axis=1) > _MIN_EVALUATIONS
    )
    if not is_expensive.any():
        return None
    rotations = np.empty((*terms.shape, dimension, dimension))
    nodes = np.random.default_rng(0).standard_normal((_GRADIENT_POINT_COUNT, dimension))
    for b in np.flatnonzero(is_expensive):
        p, q = batch.p_components[b], batch.q_components[b]
        factors = unpack_cholesky_factors(p, dimension)
        p_whitenings = np.linalg.inv(factors)
        q_whitenings = np.linalg.inv(unpack_cholesky_factors(q, dimension))
        for k in np.flatnonzero(terms["magnitude"][b]):
            points = unpack_means(p[k], dimension) + nodes @ factors[k].T
            control_index = terms["control_index"][b, k]
            own_index = int(k) if control_index >= 0 else -1
            gradients = _compute_gradients(p, p_whitenings, points, own_index)
            gradients -= _compute_gradients(q, q_whitenings, points, control_index)
            gradients = gradients @ factors[k]
            if np.isfinite(gradients).all():
                rotations[b, k] = np.linalg.svd(gradients, full_matrices=True).Vh.T
                terms["is_rotated"][b, k] = True
    return rotations


def _compute_gradients(rows: Array, whitenings: Array, points: Array, control_index: int) -> Array:
    """Return the gradient of the mixture's log-density, less that of one component if given."""
    block_count = min(len(rows) * points.size // _MAX_BLOCK_ELEMENTS + 1, len(points))
    blocks = np.array_split(points, block_count)
    return np.concatenate([_compute_block(rows, whitenings, x, control_index) for x in blocks])


@np.errstate(all="ignore")  # The caller discards gradients that overflow.
def _compute_block(rows: Array, whitenings: Array, points: Array, control_index: int) -> Array:
    whitened = (points - unpack_means(rows, points.shape[1])[:, None]) @ whitenings.mT
    log_densities = rows[:, LOG_PEAK, None] - np.vecdot(whitened, whitened) / 2
    responsibilities = np.exp(log_densities - np.logaddexp.reduce(log_densities))
    if control_index >= 0:
        responsibilities[control_index] -= 1
    return -((responsibilities[..., None] * whitened) @ whitenings).sum(axis=0)
