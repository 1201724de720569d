"""Linear algebra on batches of Cholesky factors."""

import numpy as np

from hermix._parallel import run_interruptibly
from hermix._typing import Array
from hermix.kernels.gaussian.layout import get_triangle_indices

_MIN_RELATIVE_PIVOT = 1e-12  # Of a row's largest entry. A smaller pivot keeps under four digits.


def compute_triangular_factors(factors: Array) -> Array:
    """Return the Cholesky factor of F Fᵀ, for F of shape (..., m, n ≥ m), without forming F Fᵀ."""
    time_ns = factors.size * factors.shape[-2]
    lower = run_interruptibly(lambda: np.linalg.qr(factors.mT, mode="r"), time_ns).mT
    return lower * np.copysign(1, lower.diagonal(axis1=-2, axis2=-1))[..., None, :]


def compute_factor_entries(factors: Array) -> Array:
    """Return the lower triangles of `compute_triangular_factors`, in the order of a packed row.

    A pivot that is lost to rounding is set to zero, so that packing reports a singular matrix.
    """
    lower = compute_triangular_factors(factors)
    pivots, axes = lower.diagonal(axis1=-2, axis2=-1), np.arange(lower.shape[-1])
    is_small = pivots < _MIN_RELATIVE_PIVOT * np.abs(lower).max(axis=-1)
    is_exact = pivots == factors.diagonal(axis1=-2, axis2=-1)  # The row was already triangular.
    lower[..., axes, axes] = np.where(is_small & ~is_exact, 0, pivots)
    return lower[..., *get_triangle_indices(len(axes))]


def invert_factors(factors: Array) -> Array:
    """Return the inverses of Cholesky factors, whose rows may differ in scale."""
    scales = np.abs(factors).max(axis=-1, keepdims=True)
    return (
        run_interruptibly(np.linalg.inv, factors.size * factors.shape[-1], factors / scales)
        / scales.mT
    )


def solve_triangular(factors: Array, vectors: Array) -> Array:
    """Return S⁻¹v for Cholesky factors S. Each step of the substitution covers the whole batch."""
    solution = vectors / factors.diagonal(axis1=-2, axis2=-1)
    for i in range(1, vectors.shape[-1]):
        known = np.einsum("...j,...j", factors[..., i, :i], solution[..., :i])
        solution[..., i] = (vectors[..., i] - known) / factors[..., i, i]
    return solution
