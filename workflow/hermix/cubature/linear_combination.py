"""Integrate a linear combination of measures, by dividing the tolerance among its summands."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.cubature.estimate import Estimate
from hermix.cubature.protocol import Request


class Summand(NamedTuple):
    """A coefficient, at most 1 in magnitude, times another measure."""

    coefficient: Array | float
    integrate: Callable[[float, float], Estimate]  # Of `tol` and `max_evaluations`.
    share: float  # Its part of the tolerance, relative to the other summands.


type SummandGroups = Sequence[Sequence[Summand]]
"""The summands of a group get one part of the tolerance, so their coefficients total at most 1."""


class LinearCombination(NamedTuple):
    """The form Σ coefficient · measure."""

    # Receives the request, and a function that selects the pending members of a mixture or of an
    # array of shape (..., K).
    build_groups: Callable[[Request, Callable[[Any], Any]], SummandGroups]
    estimate_cost: Callable[[Request], float]


METHOD, FORM = "linear_combination", LinearCombination

_MIN_SHARE_RATIO = 1 / 8  # A much smaller part of the tolerance could be unreachable.


def estimate_cost(request: Request, form: LinearCombination) -> float:
    """Return the time of all the summands."""
    return form.estimate_cost(request)


def integrate(request: Request, form: LinearCombination, indices: Array) -> Array:
    """Return the sums at `indices`. For a whole batch, a mixture that it shares is used once."""
    is_whole_batch = len(indices) == math.prod(request.batch_shape)

    def select_pending(item: Any) -> Any:
        if is_whole_batch:
            return item
        if not isinstance(item, np.ndarray):
            return request.select_mixture(item, indices)
        broadcast = np.broadcast_to(item, request.batch_shape + item.shape[-1:])
        return broadcast[np.unravel_index(indices, request.batch_shape)]

    groups = form.build_groups(request, select_pending)
    total = integrate_sum(groups, request.tol, request.max_evaluations)
    results = np.empty((3, *(request.batch_shape if is_whole_batch else indices.shape)))
    results[0], results[1], results[2] = total.value, total.error, total.evaluation_count
    return results.reshape(3, -1)


def integrate_sum(groups: SummandGroups, tol: float, max_evaluations: float) -> Estimate:
    """Return the sum of all summands and its error, without checking that error against `tol`."""
    groups = [
        [summand for summand in group if np.count_nonzero(summand.coefficient)] for group in groups
    ]
    summands = [summand for group in groups for summand in group]
    min_share = _MIN_SHARE_RATIO * max((summand.share for summand in summands), default=0)
    total_share = sum(max(group[0].share, min_share) for group in groups if group)
    value: Any = np.float64(0)
    error, evaluation_count = value, 0
    for coefficient, integrate_summand, share in summands:
        fraction = max(share, min_share) / total_share
        estimate = integrate_summand(fraction * tol, max_evaluations / len(summands))
        value = value + coefficient * estimate.value
        error = error + abs(coefficient) * estimate.error
        evaluation_count = evaluation_count + estimate.evaluation_count
    return Estimate(value, error, method=METHOD, evaluation_count=evaluation_count)
