"""Chernoff bounds on E[log(1 + f/f')] under a Gaussian, for weighted Gaussians f and f'.

For 0 < s ≤ 1, log(1 + r) ≤ rˢ/s. In the Gaussian's standardised coordinates y, log(f/f') is
quadratic, so E[(f/f')ˢ] has a closed form wherever it is finite.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import (
    LOG_2PI,
    compute_dot_product,
    compute_squared_distance,
    factorise_component,
    is_well_conditioned,
    whiten_axis,
    whiten_column,
)
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    get_full_row_length,
    get_reciprocal_scale,
    is_diagonal_row,
)
from hermix.kernels.gaussian.pairs import compute_scale_ratio
from hermix.kernels.runtime.jit import compile_inline, compile_subroutine

_MAX_EXPONENT = 0.5  # The Bhattacharyya exponent, which is optimal for equal covariances.
_EXPONENT_STEP = 3
_EXPONENT_COUNT = 6
_SOLVE_MARGIN = 1.01  # Covers the rounding in any solve that `is_well_conditioned` accepts.
_SOLVE_ROUNDING = 16 * 2.0**-52  # Times the condition number, it is a tighter margin.
_DISTANCE_MARGIN = 1e-12

type QuadraticForms = tuple[Array, Array, Array, Array]
"""For slots 0 and 1, |δ + M y|² as the matrix MᵀM, the vector Mᵀδ and the number |δ|².

Slot 2 and a packed row are temporary. The matrix of a diagonal M is stored in its first row.
"""


@compile_subroutine
def allocate_quadratic_forms(dimension: int) -> QuadraticForms:
    """Return uninitialised forms. Pages that diagonal components do not use stay unmapped."""
    matrices, vectors = np.empty((3, dimension, dimension)), np.empty((3, dimension))
    return matrices, vectors, np.empty(3), np.empty(get_full_row_length(dimension))


@compile_inline
def _is_diagonal_pair(first: Array, second: Array, dimension: int) -> bool:
    return is_diagonal_row(first, dimension) and is_diagonal_row(second, dimension)


@compile_subroutine
def fill_quadratic_form(component: Array, other: Array, forms: QuadraticForms, slot: int) -> None:
    """Store the squared Mahalanobis distance under `other`, in `component`'s coordinates."""
    matrices, vectors, constants, _ = forms
    dimension, columns, offset = vectors.shape[1], matrices[2], vectors[2]
    constants[slot] = compute_squared_distance(other, component, other, offset)
    for i in range(dimension):
        if _is_diagonal_pair(component, other, dimension):
            ratio = compute_scale_ratio(component, other, dimension, i)
            matrices[slot, 0, i], vectors[slot, i] = ratio * ratio, ratio * offset[i]
            continue
        whiten_column(other, component, i, columns[i])
        vectors[slot, i] = compute_dot_product(columns[i], offset)
        for j in range(i + 1):  # Column i is zero above row i.
            matrices[slot, i, j] = compute_dot_product(columns[i, i:], columns[j, i:])


@compile_inline
def _integrate_gaussian(forms: QuadraticForms, exponent: float, is_diagonal: bool) -> float:
    """Return an upper bound on log E[exp(-s (Q₁(y) - Q₁(0) - Q₀(y) + Q₀(0)) / 2)]."""
    matrices, vectors, _, row = forms
    dimension, precision, whitened = vectors.shape[1], matrices[2], vectors[2]
    if is_diagonal:
        log_determinant, determinant, squared_norm = 0.0, 1.0, 0.0
        for i in range(dimension):
            pivot = 1 + exponent * (matrices[1, 0, i] - matrices[0, 0, i])
            if not pivot > 0:
                return math.inf
            squared_norm += (exponent * (vectors[1, i] - vectors[0, i])) ** 2 / pivot
            determinant *= pivot
            if not 1e-100 < determinant < 1e100:
                log_determinant, determinant = log_determinant + math.log(determinant), 1.0
        return (_SOLVE_MARGIN * squared_norm - log_determinant - math.log(determinant)) / 2
    trace, max_reciprocal = 0.0, 0.0
    for i in range(dimension):
        trace += 1 + exponent * (matrices[1, i, i] + matrices[0, i, i])
        for j in range(i + 1):
            precision[i, j] = (i == j) + exponent * (matrices[1, i, j] - matrices[0, i, j])
    factorise_component(1.0, precision, row)
    if not is_well_conditioned(row, dimension):
        return math.inf
    for i in range(dimension):
        whiten_axis(row, i, exponent * (vectors[1, i] - vectors[0, i]), whitened)
        max_reciprocal = max(max_reciprocal, get_reciprocal_scale(row, dimension, i))
    margin = min(1 + _SOLVE_ROUNDING * trace * max(max_reciprocal**2, 2.0), _SOLVE_MARGIN)
    squared_norm = compute_dot_product(whitened, whitened)
    return margin * squared_norm / 2 + row[LOG_PEAK] + dimension * LOG_2PI / 2


@compile_inline
def bound_expected_log1p(
    rows: tuple[Array, Array, Array], mean_log_ratio: float, target: float, forms: QuadraticForms
) -> float:
    """Return a bound within `target` on E[log(1 + other/base)] under `component`, or infinity.

    `rows` is (component, other, base), and slot 0 of `forms` holds the form of `base`.
    """
    component, other, base = rows
    constants, exponent, log_target = forms[2], _MAX_EXPONENT, math.log(target)
    is_diagonal = _is_diagonal_pair(component, other, forms[1].shape[1])
    for attempt in range(_EXPONENT_COUNT):
        if not exponent * mean_log_ratio < log_target:  # By Jensen, no smaller exponent succeeds.
            break
        if attempt == 0:
            fill_quadratic_form(component, other, forms, 1)
        log_ratio = other[LOG_PEAK] - base[LOG_PEAK] - (constants[1] - constants[0]) / 2
        log_ratio += _DISTANCE_MARGIN * (constants[0] + constants[1])
        log_moment = exponent * log_ratio + _integrate_gaussian(forms, exponent, is_diagonal)
        bound = math.exp(log_moment) / exponent
        if bound <= target:
            return bound
        exponent /= _EXPONENT_STEP
    return math.inf
