"""Linear algebra on batches of Cholesky factors."""

import numpy as np

from hermix._typing import Array


def compute_triangular_factors(factors: Array) -> Array:
    """Return the Cholesky factor of F Fᵀ, for F of shape (..., m, n ≥ m), without forming F Fᵀ."""
    lower = np.linalg.qr(factors.mT, mode="r").mT
    return lower * np.copysign(1, lower.diagonal(axis1=-2, axis2=-1))[..., None, :]


def invert_factors(factors: Array) -> Array:
    """Return the inverses of Cholesky factors, whose rows may differ in scale."""
    scales = np.abs(factors).max(axis=-1, keepdims=True)
    return np.linalg.inv(factors / scales) / scales.mT
