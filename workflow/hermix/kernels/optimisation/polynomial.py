"""Global minimisation of polynomials over boxes.

Both kernels take monomial coefficients (problems, terms), exponents (terms, d) and boxes
(problems, 2, d), and fill each row of `results` with the minimiser, its value and the optimality
gap. While a kernel runs, that row is the incumbent: the best point so far, and its value.
"""

import heapq
import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import compute_dot_product
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine

_MAX_BOX_COUNT = 100_000
_RELATIVE_GAP = 1e-9
_COORDINATE_DESCENT_SWEEPS = 8
_REFINEMENT_STEPS = 60
_REFINEMENT_CONTRACTION = 0.8
_MIN_CURVATURE = 1e-300  # Avoids 0 / 0 on an axis along which the polynomial is constant.
_LOWER, _UPPER, _FREE = range(3)  # The state of one coordinate on a face of the box.


@compile_inline
def _evaluate_polynomial(monomials: Array, powers: Array, point: Array) -> float:
    """Evaluate a polynomial without its constant term, which would round away small differences."""
    total = 0.0
    for term in range(1, len(powers)):
        value = monomials[term]
        for axis in range(len(point)):
            for _ in range(powers[term, axis]):
                value *= point[axis]
        total += value
    return total


@compile_inline
def _fill_quadratic_system(monomials: Array, dimension: int, system: Array) -> None:
    """Write the Hessian and the gradient at the origin to `system`, as the rows [H | g]."""
    term = 1 + dimension
    for i in range(dimension):
        system[i, dimension] = monomials[1 + i] if len(monomials) > 1 else 0.0
        for j in range(i, dimension):
            value = monomials[term] if term < len(monomials) else 0.0
            system[i, j] = system[j, i] = 2 * value if i == j else value
            term += 1


@compile_inline
def _solve_stationary_point(system: Array, face: Array, point: Array, workspace: Array) -> bool:
    """Set the free coordinates of `point` to the quadratic's stationary point on `face`.

    Return False, with `point` unchanged, if the quadratic is not strictly convex on `face`.
    """
    dimension = len(point)
    for i in range(dimension):
        for j in range(dimension + 1):
            workspace[i, j] = system[i, j]
    for i in range(dimension):
        if face[i] == _FREE:
            if not workspace[i, i] > 0:
                return False
            for row in range(i + 1, dimension):
                ratio = workspace[row, i] / workspace[i, i]
                for j in range(dimension + 1):
                    workspace[row, j] -= ratio * workspace[i, j]
    for i in range(dimension - 1, -1, -1):
        if face[i] == _FREE:
            derivative = workspace[i, dimension]
            for j in range(dimension):
                if j > i or face[j] != _FREE:
                    derivative += workspace[i, j] * point[j]
            point[i] = -derivative / workspace[i, i]
    return True


@compile_inline
def _update_incumbent(
    monomials: Array, powers: Array, box: Array, point: Array, incumbent: Array
) -> None:
    """Clip `point` to `box`, and store it in `incumbent` if its value is lower."""
    for i in range(len(point)):
        point[i] = min(max(point[i], box[0, i]), box[1, i])
    value = _evaluate_polynomial(monomials, powers, point)
    if value < incumbent[len(point)]:
        incumbent[len(point)] = value
        for i in range(len(point)):
            incumbent[i] = point[i]


@compile_inline
def _is_inside(point: Array, box: Array) -> bool:
    is_inside = True
    for i in range(len(point)):
        is_inside &= box[0, i] <= point[i] <= box[1, i]
    return is_inside


@compile_inline
def _advance_face(face: Array) -> bool:
    """Decrement `face` as a base-3 number. Return False after the last face."""
    for i in range(len(face)):
        if face[i] != _LOWER:
            face[i] -= 1
            return True
        face[i] = _FREE
    return False


@compile_kernel
def minimise_quadratics(
    start: int, stop: int, monomials: Array, powers: Array, boxes: Array, results: Array
) -> None:
    """Test the interior, then every face: a minimum is a vertex, or stationary on a convex face."""
    dimension = powers.shape[1]
    system, workspace = np.empty((dimension, dimension + 1)), np.empty((dimension, dimension + 1))
    face, point = np.empty(dimension, np.int64), np.empty(dimension)
    for n in range(start, stop):
        _fill_quadratic_system(monomials[n], dimension, system)
        results[n, dimension] = math.inf
        face[:] = _FREE
        if _solve_stationary_point(system, face, point, workspace) and _is_inside(point, boxes[n]):
            _update_incumbent(monomials[n], powers, boxes[n], point, results[n])
        else:
            point[:] = 0.0  # The origin is the nominal action. Testing it first makes it win ties.
            _update_incumbent(monomials[n], powers, boxes[n], point, results[n])
            while _advance_face(face):
                for i in range(dimension):
                    point[i] = boxes[n, min(face[i], _UPPER), i]
                is_convex = _solve_stationary_point(system, face, point, workspace)
                if is_convex and _is_inside(point, boxes[n]):
                    _update_incumbent(monomials[n], powers, boxes[n], point, results[n])
        results[n, dimension] += monomials[n, 0]


@compile_subroutine
def _transform_to_unit_box(
    monomials: Array, powers: Array, lower_power_indices: Array, box: Array
) -> Array:
    """Return the coefficients of (polynomial - constant term) with `box` mapped to [-1, 1]ᵈ."""
    local = monomials.copy()
    local[0] = 0.0
    degree = powers[-1, -1]
    for axis in range(box.shape[1]):
        centre, half_width = (box[0, axis] + box[1, axis]) / 2, (box[1, axis] - box[0, axis]) / 2
        for division in range(degree):  # Repeated synthetic division shifts the origin.
            for term in range(len(local) - 1, 0, -1):
                if powers[term, axis] > division:
                    local[lower_power_indices[axis, term]] += centre * local[term]
        for term in range(len(local)):
            for _ in range(powers[term, axis]):
                local[term] *= half_width
    return local


@compile_subroutine
def _compute_lower_bound(
    monomials: Array, powers: Array, lower_power_indices: Array, box: Array, incumbent: Array
) -> tuple[float, int]:
    """Return a lower bound of the polynomial on `box`, and the axis on which to bisect `box`.

    Terms above degree 2 are bounded one by one, and the rest by a convex relaxation, whose
    approximate minimiser updates `incumbent`. The axis is the one that loosens the bound most.
    """
    dimension = box.shape[1]
    local = _transform_to_unit_box(monomials, powers, lower_power_indices, box)
    bound, branching_scores = local[0], np.zeros(dimension)
    for term in range((dimension + 1) * (dimension + 2) // 2, len(local)):
        is_odd = False
        for axis in range(dimension):
            is_odd |= powers[term, axis] % 2 == 1
            branching_scores[axis] += abs(local[term]) * powers[term, axis]
        bound -= abs(local[term]) if is_odd else max(-local[term], 0.0)

    system, workspace = np.empty((dimension, dimension + 1)), np.empty((dimension, dimension + 1))
    _fill_quadratic_system(local, dimension, system)
    point = np.zeros(dimension)
    if not _solve_stationary_point(system, np.full(dimension, _FREE), point, workspace):
        # Adding shift · (t² - 1) / 2 ≤ 0 on each axis makes the Hessian diagonally dominant.
        for i in range(dimension):
            shift = -system[i, i]
            for j in range(dimension):
                shift += abs(system[i, j]) if j != i else 0.0
            shift = max(shift, 0.0)
            system[i, i] += shift
            bound -= shift / 2
            branching_scores[i] += shift
    for _ in range(_COORDINATE_DESCENT_SWEEPS):
        for i in range(dimension):
            point[i] = 0.0
            derivative = system[i, dimension] + compute_dot_product(point, system[i])
            point[i] = min(max(-derivative / max(system[i, i], _MIN_CURVATURE), -1.0), 1.0)
    for i in range(dimension):  # A convex function lies above its tangent plane at any point.
        hessian_product = compute_dot_product(point, system[i])
        derivative = system[i, dimension] + hessian_product
        slack = abs(derivative) + derivative * point[i]
        bound += (system[i, dimension] + hessian_product / 2) * point[i] - slack
        branching_scores[i] += slack
    for i in range(dimension):
        point[i] = box[0, i] + (point[i] + 1) / 2 * (box[1, i] - box[0, i])
    _update_incumbent(monomials, powers, box, point, incumbent)
    return bound, int(branching_scores.argmax())


@compile_subroutine
def _refine_incumbent(
    monomials: Array, powers: Array, lower_power_indices: Array, box: Array, incumbent: Array
) -> None:
    """Minimise locally, over a contracting sequence of boxes centred on `incumbent`."""
    neighbourhood = box.copy()
    for step in range(_REFINEMENT_STEPS):
        for i in range(box.shape[1]):
            half_width = (box[1, i] - box[0, i]) * _REFINEMENT_CONTRACTION**step / 2
            neighbourhood[0, i] = max(incumbent[i] - half_width, box[0, i])
            neighbourhood[1, i] = min(incumbent[i] + half_width, box[1, i])
        _compute_lower_bound(monomials, powers, lower_power_indices, neighbourhood, incumbent)


@compile_kernel
def run_branch_and_bound(
    start: int,
    stop: int,
    monomials: Array,
    powers: Array,
    boxes: Array,
    results: Array,
    lower_power_indices: Array,
) -> None:
    """Bisect the box with the least lower bound until the gap is within `_RELATIVE_GAP`."""
    dimension = powers.shape[1]
    for n in range(start, stop):
        polynomial, incumbent = (monomials[n], powers, lower_power_indices), results[n]
        local = _transform_to_unit_box(*polynomial, boxes[n])
        gap_tolerance = _RELATIVE_GAP * math.sqrt(compute_dot_product(local[1:], local[1:]))
        incumbent[dimension] = math.inf
        subboxes = [boxes[n].copy()]
        bound, axis = _compute_lower_bound(*polynomial, subboxes[0], incumbent)
        _refine_incumbent(*polynomial, boxes[n], incumbent)
        queue = [(bound, axis, 0)]
        while queue[0][0] < incumbent[dimension] - gap_tolerance and len(subboxes) < _MAX_BOX_COUNT:
            _, axis, index = heapq.heappop(queue)
            subboxes.append(subboxes[index].copy())
            midpoint = (subboxes[index][0, axis] + subboxes[index][1, axis]) / 2
            subboxes[index][1, axis] = subboxes[-1][0, axis] = midpoint
            for child in (index, len(subboxes) - 1):
                bound, axis = _compute_lower_bound(*polynomial, subboxes[child], incumbent)
                heapq.heappush(queue, (bound, axis, child))
        _refine_incumbent(*polynomial, boxes[n], incumbent)
        incumbent[dimension + 1] = max(incumbent[dimension] - queue[0][0], 0.0)
        incumbent[dimension] += monomials[n, 0]
