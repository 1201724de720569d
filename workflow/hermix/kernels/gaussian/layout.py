"""The packed form of a weighted Gaussian component: one row of floats or of SIMD vectors.

A row holds the weight, the log of the weighted density at the mean, the mean, the reciprocal
diagonal of the Cholesky factor S, and the entries of S. A kernel then streams through one array,
and moving a component into a lane is one copy.

A full row stores the lower triangle of S. A diagonal row stores only its diagonal, and is
recognised by its length, so one compiled kernel serves both. No other module computes an offset.
"""

from functools import lru_cache

import numpy as np

from hermix._typing import Array
from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import SimdVector

WEIGHT, LOG_PEAK, MEAN = 0, 1, 2

# Indices are unsigned, which removes numba's test for indexing from the end.


def get_row_length(dimension: int, is_diagonal: bool = False) -> int:
    """Return the number of entries in a row."""
    return MEAN + 2 * dimension + (dimension if is_diagonal else dimension * (dimension + 1) // 2)


@lru_cache(maxsize=8)
def get_triangle_indices(dimension: int) -> tuple[Array, Array]:
    """Return the rows and columns of a lower triangle, in the order in which a row stores it."""
    return np.tril_indices(dimension)


def unpack_means(rows: Array, dimension: int) -> Array:
    """Return the means, shape (..., d), of rows of shape (..., length)."""
    return rows[..., MEAN : MEAN + dimension]


def unpack_cholesky_factors(rows: Array, dimension: int) -> Array:
    """Return the factors S, shape (..., d, d), of full or diagonal rows of shape (..., length)."""
    entries = rows[..., MEAN + 2 * dimension :]
    is_diagonal = entries.shape[-1] == dimension
    indices = np.diag_indices(dimension) if is_diagonal else get_triangle_indices(dimension)
    factors = np.zeros((*rows.shape[:-1], dimension, dimension))
    factors[..., *indices] = entries
    return factors


def sort_by_determinant(rows: Array, dimension: int) -> Array:
    """Sort rows of shape (mixtures, K, length) by decreasing determinant within each mixture."""
    log_precisions = np.log(rows[..., MEAN + dimension : MEAN + 2 * dimension]).sum(axis=-1)
    return rows[np.arange(len(rows))[:, None], log_precisions.argsort(kind="stable")]


@compile_inline
def get_full_row_length(dimension: int) -> int:
    """Return `get_row_length(dimension)` in compiled code."""
    return MEAN + 2 * dimension + (dimension * (dimension + 1) >> 1)


@compile_inline
def is_diagonal_row(row: Array, dimension: int) -> bool:
    """Return whether the row omits the off-diagonal entries of S."""
    return len(row) < MEAN + 2 * dimension + (dimension * (dimension + 1) >> 1)


@compile_inline
def get_mean_entry(row: Array, i: int) -> SimdVector:
    """Return μ[i]."""
    return row[np.uint64(MEAN + i)]


@compile_inline
def set_mean_entry(row: Array, i: int, value: SimdVector) -> None:
    """Set μ[i]."""
    row[np.uint64(MEAN + i)] = value


@compile_inline
def get_reciprocal_scale(row: Array, dimension: int, i: int) -> SimdVector:
    """Return 1 / S[i, i]."""
    return row[np.uint64(MEAN + dimension + i)]


@compile_inline
def get_cholesky_index(row: Array, dimension: int, i: int, j: int) -> int:
    """Return the index of S[i, j] in the row, for j ≤ i. In a diagonal row, j must equal i."""
    start = 0 if is_diagonal_row(row, dimension) else i * (i + 1) >> 1
    return np.uint64(MEAN + 2 * dimension + start + j)  # type: ignore[return-value]


@compile_inline
def get_cholesky_entry(row: Array, dimension: int, i: int, j: int) -> SimdVector:
    """Return S[i, j], for j ≤ i. In a diagonal row, j must equal i."""
    return row[get_cholesky_index(row, dimension, i, j)]


@compile_inline
def set_scale(row: Array, dimension: int, i: int, scale: SimdVector) -> None:
    """Set S[i, i] and its reciprocal."""
    row[get_cholesky_index(row, dimension, i, i)] = scale
    row[np.uint64(MEAN + dimension + i)] = 1.0 / scale
