"""Cholesky factors of sums of covariances, by orthogonal transformations of the terms' factors.

Forming the matrices would square the condition number, and lose a component that is thinner than
about 1e-6 of its length.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.layout import (
    get_cholesky_entry,
    get_cholesky_index,
    is_diagonal_row,
    set_scale,
)
from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import sqrt


@compile_inline
def factorise_sum(
    first: Array, second: Array, fractions: tuple[float, float], row: Array, matrix: Array
) -> None:
    """Set the factor in `row` to that of f₀ C_first + f₁ C_second, for `fractions` (f₀, f₁).

    The three rows are all full or all diagonal, and hold floats or SIMD vectors.
    `matrix` is a d × d workspace.
    """
    dimension = len(matrix)
    if is_diagonal_row(row, dimension):
        for i in range(dimension):
            a = get_cholesky_entry(first, dimension, i, i)
            b = get_cholesky_entry(second, dimension, i, i)
            set_scale(row, dimension, i, sqrt(fractions[0] * a * a + fractions[1] * b * b))
        return
    first_scale, second_scale = math.sqrt(fractions[0]), math.sqrt(fractions[1])
    for i in range(dimension):
        for j in range(i + 1):
            matrix[i, j] = second_scale * get_cholesky_entry(second, dimension, i, j)
    # Householder reflection i moves row i of `matrix` into the first factor's diagonal entry.
    for i in range(dimension):
        pivot = first_scale * get_cholesky_entry(first, dimension, i, i)
        variance, reflector = pivot * pivot, matrix[i, : i + 1]
        for j in range(len(reflector)):
            variance += reflector[j] * reflector[j]
        scale = sqrt(variance)
        set_scale(row, dimension, i, scale)
        reciprocal, head_reciprocal = 1 / scale, 1 / (pivot + scale)
        for r in range(i + 1, dimension):
            entry = first_scale * get_cholesky_entry(first, dimension, r, i)
            remainder, product = matrix[np.uint64(r)], entry * pivot
            for j in range(len(reflector)):
                product += remainder[j] * reflector[j]
            row[get_cholesky_index(row, dimension, r, i)] = product * reciprocal
            multiplier = (entry + product * reciprocal) * head_reciprocal
            for j in range(len(reflector)):
                remainder[j] -= multiplier * reflector[j]


@compile_inline
def add_outer_product(row: Array, vector: Array) -> None:
    """Add v vᵀ to the covariance of `row` by Givens rotations, which overwrite `vector`.

    A diagonal row receives only the diagonal of v vᵀ.
    """
    dimension = len(vector)
    for i in range(dimension):
        pivot = get_cholesky_entry(row, dimension, i, i)
        scale = math.sqrt(pivot * pivot + vector[i] * vector[i])
        cosine, sine = pivot / scale, vector[i] / scale
        set_scale(row, dimension, i, scale)
        for r in range(i + 1, 0 if is_diagonal_row(row, dimension) else dimension):
            entry = get_cholesky_entry(row, dimension, r, i)
            row[get_cholesky_index(row, dimension, r, i)] = cosine * entry + sine * vector[r]
            vector[r] = cosine * vector[r] - sine * entry
