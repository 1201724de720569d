"""Chernoff bounds on E[log(1 + f/f')] under a Gaussian, for weighted Gaussians f and f'.

For 0 < s ≤ 1, log(1 + r) ≤ rˢ/s. In the Gaussian's standardised coordinates y, log(f/f') is
quadratic, so E[(f/f')ˢ] has a closed form wherever it is finite.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import (
    LOG_2PI,
    compute_dot_product,
    compute_squared_distance,
    factorise_component,
    is_well_conditioned,
    whiten_axis,
)
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_cholesky_entry,
    get_full_row_length,
    get_mean_entry,
    get_reciprocal_scale,
    is_diagonal_row,
)
from hermix.kernels.gaussian.pairs import compute_scale_ratio
from hermix.kernels.runtime.jit import compile_inline, compile_subroutine
from hermix.kernels.runtime.simd import LANE_COUNT, as_lanes, broadcast_lanes

_MAX_EXPONENT = 0.5  # The Bhattacharyya exponent, which is optimal for equal covariances.
_EXPONENT_STEP = 3
_EXPONENT_COUNT = 6
_SOLVE_MARGIN = 1.01  # Covers the rounding in any solve that `is_well_conditioned` accepts.
_SOLVE_ROUNDING = 16 * 2.0**-52  # Times the condition number, it is a tighter margin.
_DISTANCE_MARGIN = 1e-12
_EARLY_EXIT_FRACTION = 0.01  # Of the target. A bound this small is not worth tightening.


class QuadraticForms(NamedTuple):
    """For slots 0 and 1, |δ + M y|² as the matrix MᵀM, the vector Mᵀδ and the number |δ|².

    Slot 2 is temporary. The matrix of a diagonal M is stored in its first row, and otherwise the
    lower triangle is valid. Rows are padded to whole SIMD vectors.
    """

    matrices: Array  # (3, d, padded d)
    vectors: Array  # (3, padded d)
    constants: Array  # (3,)
    row: Array  # A temporary packed component.
    matrix_lanes: Array  # A view of `matrices` as SIMD vectors.
    vector_lanes: Array


@compile_subroutine
def allocate_quadratic_forms(dimension: int) -> QuadraticForms:
    """Return uninitialised forms. Pages that diagonal components do not use stay unmapped."""
    block_count = (dimension + LANE_COUNT - 1) // LANE_COUNT
    matrices = np.empty((3, dimension, block_count * LANE_COUNT))
    vectors = np.empty((3, block_count * LANE_COUNT))
    return QuadraticForms(
        matrices,
        vectors,
        np.empty(3),
        np.empty(get_full_row_length(dimension)),
        as_lanes(matrices.reshape((3, dimension, block_count, LANE_COUNT))),
        as_lanes(vectors.reshape((3, block_count, LANE_COUNT))),
    )


@compile_inline
def is_diagonal_pair(first: Array, second: Array, dimension: int) -> bool:
    """Return whether both packed components omit their off-diagonal entries."""
    return is_diagonal_row(first, dimension) and is_diagonal_row(second, dimension)


@compile_inline
def fill_quadratic_form(component: Array, other: Array, forms: QuadraticForms, slot: int) -> None:
    """Store the squared Mahalanobis distance under `other`, in `component`'s coordinates."""
    fill_rotated_form(component, other, forms.matrices[2, :0], forms, slot)


@compile_inline
def fill_rotated_form(
    component: Array, other: Array, rotation: Array, forms: QuadraticForms, slot: int
) -> None:
    """Store that form as a function of y, where x = μ + S · `rotation` · y.

    A `rotation` without rows is the identity, and a diagonal pair must have no other.
    """
    matrices, lanes, dimension = forms.matrices, forms.matrix_lanes, forms.matrices.shape[1]
    offset, factor = forms.vectors[2, :dimension], matrices[2]
    forms.constants[slot] = compute_squared_distance(other, component, other, offset)
    if is_diagonal_pair(component, other, dimension):
        for i in range(dimension):
            ratio = compute_scale_ratio(component, other, dimension, i)
            matrices[slot, 0, i], forms.vectors[slot, i] = ratio * ratio, ratio * offset[i]
        return
    for i in range(dimension):
        for block in range(lanes.shape[2]):
            lanes[2, i, block] = broadcast_lanes(0.0)
        for j in range(i if is_diagonal_row(component, dimension) else 0, i + 1):
            entry = get_cholesky_entry(component, dimension, i, j)
            if len(rotation) == 0:
                factor[i, j] = entry
            for n in range(len(rotation)):
                factor[i, n] += entry * rotation[j, n]
    for block in range(lanes.shape[2] - 1, -1, -1):  # Each lane holds one column of M.
        columns = lanes[2, :, block]
        for i in range(dimension):
            whiten_axis(other, i, columns[i], columns)
        forms.vector_lanes[slot, block] = compute_dot_product(offset, columns)
        for i in range(block * LANE_COUNT, dimension):
            lanes[slot, i, block] = compute_dot_product(factor[:, i], columns)


@compile_inline
def _integrate_gaussian(forms: QuadraticForms, exponent: float, is_diagonal: bool) -> float:
    """Return an upper bound on log E[exp(-s (Q₁(y) - Q₁(0) - Q₀(y) + Q₀(0)) / 2)]."""
    matrices, vectors, row, dimension = forms[0], forms[1], forms.row, forms[0].shape[1]
    precision, whitened = matrices[2], vectors[2, :dimension]
    if is_diagonal:
        log_determinant, determinant, squared_norm = 0.0, 1.0, 0.0
        for i in range(dimension):
            pivot = 1 + exponent * (matrices[1, 0, i] - matrices[0, 0, i])
            if not pivot > 0:
                return math.inf
            condition = (1 + exponent * (matrices[1, 0, i] + matrices[0, 0, i])) / pivot
            square = (exponent * (vectors[1, i] - vectors[0, i])) ** 2
            squared_norm += (1 + _SOLVE_ROUNDING * condition) * square / pivot
            determinant *= pivot
            if not 1e-100 < determinant < 1e100:
                log_determinant, determinant = log_determinant + math.log(determinant), 1.0
        return (squared_norm - log_determinant - math.log(determinant)) / 2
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
def bound_ratio_moment(
    rows: tuple[Array, Array, Array], exponent: float, forms: QuadraticForms
) -> float:
    """Bound E[(other/base)^`exponent`] under `component`, where `rows` is (component, other, base).

    Slot 0 of `forms` holds the form of `base`, and slot 1 that of `other`. Overflow gives NaN.
    """
    (component, other, base), constants = rows, forms.constants
    is_diagonal = is_diagonal_pair(component, other, forms.matrices.shape[1])
    log_ratio = other[LOG_PEAK] - base[LOG_PEAK] - (constants[1] - constants[0]) / 2
    log_ratio += _DISTANCE_MARGIN * (constants[0] + constants[1])
    return math.exp(exponent * log_ratio + _integrate_gaussian(forms, exponent, is_diagonal))


@compile_inline
def bound_expected_log1p(
    rows: tuple[Array, Array, Array], mean_log_ratio: float, target: float, forms: QuadraticForms
) -> float:
    """Return a bound within `target` on E[log(1 + other/base)] under `component`, or infinity.

    `rows` is (component, other, base), and slot 0 of `forms` holds the form of `base`.
    """
    exponent, log_target = _MAX_EXPONENT, math.log(target)
    for attempt in range(_EXPONENT_COUNT):
        if not exponent * mean_log_ratio < log_target:  # By Jensen, no smaller exponent succeeds.
            break
        if attempt == 0:
            fill_quadratic_form(rows[0], rows[1], forms, 1)
        bound = bound_ratio_moment(rows, exponent, forms) / exponent
        if bound <= target:
            return bound
        exponent /= _EXPONENT_STEP
    return math.inf


@compile_inline
def fill_own_form(component: Array, forms: QuadraticForms) -> None:
    """Store |y|² in slot 0."""
    dimension = forms.matrices.shape[1]
    is_diagonal = is_diagonal_pair(component, component, dimension)
    for i in range(dimension):
        for j in range(0 if is_diagonal else i):
            forms.matrices[0, i, j] = 0.0
        forms.matrices[0, 0 if is_diagonal else i, i], forms.vectors[0, i] = 1.0, 0.0
    forms.constants[0] = 0.0


@compile_inline
def _bound_diagonal_affinity(first: Array, second: Array, dimension: int, target: float) -> float:
    """Bound the affinity of two diagonal components, from only as many axes as `target` needs.

    Each axis multiplies the Bhattacharyya coefficient by at most exp(-Δμ² / (4σ² + 4σ'²)).
    """
    scale, exponent = math.sqrt(first[WEIGHT] * second[WEIGHT]), 0.0
    limit = 4 * math.log(scale / (_EARLY_EXIT_FRACTION * target))
    for i in range(dimension):
        offset = get_mean_entry(first, i) - get_mean_entry(second, i)
        variance = get_cholesky_entry(first, dimension, i, i) ** 2
        exponent += offset * offset / (variance + get_cholesky_entry(second, dimension, i, i) ** 2)
        if exponent > limit:
            break
    return scale * math.exp(-exponent / 4)


@compile_inline
def bound_affinity(
    component: Array, other: Array, target: float, forms: QuadraticForms
) -> tuple[float, float]:
    """Return √(w w') times a bound on the Bhattacharyya coefficient, and the log-ratio's size.

    Slot 0 must hold `fill_own_form`. The coefficient is at most exp(-|δ|² / (4 + 4 ‖M‖²)), and is
    computed only if that leaves the result above `target`. No covariance is formed, so nearly
    singular factors lose no accuracy.
    """
    dimension, trace = forms.matrices.shape[1], 0.0
    is_diagonal = is_diagonal_pair(component, other, dimension)
    if is_diagonal:
        bound = _bound_diagonal_affinity(component, other, dimension, target)
        if bound <= _EARLY_EXIT_FRACTION * target:
            return bound, 0.0
    fill_quadratic_form(component, other, forms, 1)
    distance = forms.constants[1]
    for i in range(dimension):
        trace += forms.matrices[1, 0 if is_diagonal else i, i]
    trace = trace if trace < math.inf else math.inf  # Overflow can give NaN.
    bound = math.sqrt(component[WEIGHT] * other[WEIGHT]) * math.exp(-distance / (4 + 4 * trace))
    if bound > target:
        exact = component[WEIGHT] * bound_ratio_moment((component, other, component), 0.5, forms)
        bound = exact if exact < bound else bound
    size = abs(other[LOG_PEAK] - component[LOG_PEAK]) + (distance + trace + dimension) / 2
    return bound, size
