"""The quadratic model of a trust region, fitted to scattered evaluations, and its minimiser.

The model is the posterior mean of a Gaussian process on offsets s from the centre. Its covariance
function has one term for each degree of the Taylor series, so it is defined for any number of
points, and distant points inform it only as far as the terms above degree 2 allow.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.runtime.jit import compile_inline, compile_subroutine

_GRADIENT_SCALE = 12.0  # The prior deviation of the gradient, in curvatures × radii.
_ISOTROPIC_VARIANCE = 6.0  # The prior variance of the coefficient of |s|².
_CUBIC_VARIANCE = 0.07  # The prior variance of the cubic terms, at unit radius.
_CUBIC_EXPONENT = 0.25  # A small radius is evidence of a short length scale.
_QUARTIC_VARIANCE = 1.5  # Of |s|⁴, relative to the square of the cubic variance.
_REMAINDER_VARIANCE = 0.015  # The uncorrelated remainder, relative to the cubic terms.
_OUTLIER_THRESHOLD = 60.0  # The largest squared innovation, relative to the mean of nearer points.
_JITTER = 1e-12
_RESIDUAL_TOLERANCE = 1e-12  # Conjugate gradients stop at this relative squared residual.


class LocalModel(NamedTuple):
    """The arrays of one model, for at most m points in d dimensions."""

    position: Array  # (d,): of the centre, in the box.
    offsets: Array  # (m, d): the points, relative to the centre, nearest first.
    differences: Array  # (m,): their values, relative to the centre's.
    squared_norms: Array  # (m,)
    cholesky: Array  # (m, m): the factor L of the points' covariance.
    whitened: Array  # (d + 1, m): L⁻¹ times each column of `offsets`, and times `differences`.
    gradient: Array  # (d,)
    hessian: Array  # (d, d)
    gradient_variances: Array  # (d,): posterior variances, as fractions of the prior's.
    workspace: Array  # (4, d)


@compile_subroutine
def allocate_model(max_point_count: int, dimension: int) -> LocalModel:
    """Return an uninitialised model."""
    return LocalModel(
        np.empty(dimension),
        np.empty((max_point_count, dimension)),
        np.empty(max_point_count),
        np.empty(max_point_count),
        np.empty((max_point_count, max_point_count)),
        np.empty((dimension + 1, max_point_count)),
        np.empty(dimension),
        np.empty((dimension, dimension)),
        np.empty(dimension),
        np.empty((4, dimension)),
    )


@compile_inline
def _sum_products(left: Array, right: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@compile_inline
def _factorise_covariance(model: LocalModel, point_count: int, radius: float) -> None:
    """Fill `cholesky` and `whitened`, one point at a time.

    A value that the nearer points predict badly lies beyond a discontinuity or in another basin.
    Its variance is raised until its innovation equals the threshold, which bounds its influence.
    """
    offsets, norms, cholesky = model.offsets, model.squared_norms, model.cholesky
    dimension, innovations = offsets.shape[1], model.whitened[-1]
    linear_variance = (_GRADIENT_SCALE * radius) ** 2
    cubic_variance = _CUBIC_VARIANCE * radius**-_CUBIC_EXPONENT
    innovation_sum = 0.0
    for i in range(point_count):
        covariance = 0.0
        for j in range(i + 1):
            inner, radial = _sum_products(offsets[i], offsets[j], dimension), norms[i] * norms[j]
            higher_terms = inner * (inner**2 + radial)
            higher_terms += _QUARTIC_VARIANCE * cubic_variance * radial**2
            covariance = inner * (linear_variance + inner) + _ISOTROPIC_VARIANCE * radial
            covariance += cubic_variance * higher_terms
            remainder = covariance - _sum_products(cholesky[i], cholesky[j], j)
            cholesky[i, j] = remainder / cholesky[j, j] if j < i else remainder
        variance = max(cholesky[i, i], 0.0) + _JITTER * covariance
        variance += _REMAINDER_VARIANCE * cubic_variance * norms[i] ** 3
        innovation = model.differences[i] - _sum_products(cholesky[i], innovations, i)
        if i > dimension and innovation_sum > 0:
            variance = max(variance, innovation**2 * i / (_OUTLIER_THRESHOLD * innovation_sum))
        cholesky[i, i] = math.sqrt(variance)
        innovations[i] = innovation / cholesky[i, i]
        innovation_sum += innovations[i] ** 2
        for axis in range(dimension):
            column = model.whitened[axis]
            column[i] = (offsets[i, axis] - _sum_products(cholesky[i], column, i)) / cholesky[i, i]


@compile_inline
def fit_model(model: LocalModel, point_count: int, radius: float) -> None:
    """Fit `gradient`, `hessian` and `gradient_variances` to the first `point_count` points."""
    _factorise_covariance(model, point_count, radius)
    dimension, weights = model.offsets.shape[1], model.whitened[-1]
    linear_variance = (_GRADIENT_SCALE * radius) ** 2
    for axis in range(dimension):
        column = model.whitened[axis]
        model.gradient[axis] = linear_variance * _sum_products(column, weights, point_count)
        explained = linear_variance * _sum_products(column, column, point_count)
        model.gradient_variances[axis] = 1 - explained
        for other_axis in range(dimension):
            model.hessian[axis, other_axis] = 0.0
    for i in range(point_count - 1, -1, -1):  # Back substitution gives each point's weight.
        weight = weights[i] / model.cholesky[i, i]
        for j in range(i):
            weights[j] -= weight * model.cholesky[i, j]
        for axis in range(dimension):
            model.hessian[axis, axis] += 2 * weight * _ISOTROPIC_VARIANCE * model.squared_norms[i]
            factor = 2 * weight * model.offsets[i, axis]
            for other_axis in range(dimension):
                model.hessian[axis, other_axis] += factor * model.offsets[i, other_axis]


@compile_inline
def minimise_model(model: LocalModel, extents: Array, radius: float, step: Array) -> float:
    """Write a `step` within `radius` and the box [0, extents], and return the model's decrease.

    This is truncated conjugate gradients, restarted whenever a coordinate reaches its bound.
    """
    dimension, centre, workspace = len(extents), model.position, model.workspace
    residual, direction, product, is_free = workspace[0], workspace[1], workspace[2], workspace[3]
    for i in range(dimension):
        step[i], direction[i], residual[i], is_free[i] = 0.0, 0.0, -model.gradient[i], 1.0
    tolerance = _RESIDUAL_TOLERANCE * _sum_products(residual, residual, dimension)
    decrease, previous_norm = 0.0, math.inf
    for _ in range(3 * dimension):
        squared_norm = 0.0
        for i in range(dimension):
            squared_norm += is_free[i] * residual[i] ** 2
        if not squared_norm > tolerance:
            break
        for i in range(dimension):
            direction[i] = is_free[i] * residual[i] + squared_norm / previous_norm * direction[i]
        for i in range(dimension):
            product[i] = _sum_products(model.hessian[i], direction, dimension)
        curvature = _sum_products(direction, product, dimension)
        alignment = _sum_products(step, direction, dimension)
        direction_norm = _sum_products(direction, direction, dimension)
        slack = max(radius**2 - _sum_products(step, step, dimension), 0.0)
        max_length = (math.sqrt(alignment**2 + direction_norm * slack) - alignment) / direction_norm
        length = min(squared_norm / curvature, max_length) if curvature > 0 else max_length
        blocking_axis = -1
        for i in range(dimension):
            distance = (extents[i] if direction[i] > 0 else 0.0) - centre[i] - step[i]
            if direction[i] != 0 and distance / direction[i] < length:
                length, blocking_axis = max(distance / direction[i], 0.0), i
        decrease += length * (squared_norm - length * curvature / 2)
        for i in range(dimension):
            step[i] += length * direction[i]
            residual[i] -= length * product[i]
        previous_norm = squared_norm
        if blocking_axis >= 0:
            is_free[blocking_axis], previous_norm = 0.0, math.inf
        elif length == max_length:
            break
    return decrease
