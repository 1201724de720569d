"""Linear combinations of entropies, to one tolerance."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.cubature.componentwise.marginal_entropies import (
    Marginal,
    can_share_sample,
    integrate_marginal_entropies,
)
from hermix.cubature.estimate import Estimate, unpack_estimate
from hermix.measures.information import integrate_entropy, store_best_results
from hermix.mixture.gaussian_mixture import GaussianMixture

_MIN_COST_RATIO = 1 / 8  # A much smaller part of the tolerance could be unreachable.


class Summand(NamedTuple):
    """A coefficient, at most 1 in magnitude, times an integral of (tol, max_evaluations)."""

    coefficient: Array | float
    integrate: Callable[[float, float], Estimate]
    dimension: int


def build_entropy_summand(coefficient: Array | float, g: GaussianMixture) -> Summand:
    """Return `coefficient` times the entropy of `g`."""
    return Summand(coefficient, partial(integrate_entropy, g), g.dimension)


def integrate_sum(
    groups: Sequence[Sequence[Summand]], tol: float, max_evaluations: float
) -> Estimate:
    """Return the sum of all summands and its error, without checking that error against `tol`.

    A group's summands have one dimension and share one part of the tolerance, so their absolute
    coefficients must total at most 1. The parts follow the squared dimension, as an index of cost.
    """
    groups = [
        [summand for summand in group if np.count_nonzero(summand.coefficient)] for group in groups
    ]
    summands = [summand for group in groups for summand in group]
    min_cost = _MIN_COST_RATIO * max((summand.dimension**2 for summand in summands), default=0)
    total_cost = sum(max(group[0].dimension ** 2, min_cost) for group in groups if group)
    value: Any = np.float64(0)
    error = value
    for coefficient, integrate, dimension in summands:
        fraction = max(dimension**2, min_cost) / total_cost
        estimate = integrate(fraction * tol, max_evaluations / len(summands))
        value = value + coefficient * estimate.value
        error = error + abs(coefficient) * estimate.error
    return Estimate(value, error)


def sum_marginal_entropies(
    g: GaussianMixture, blocks: Sequence[tuple[int, list[int]]], tol: float, max_evaluations: float
) -> Estimate:
    """Return Σ sign · H(g's marginal on axes) over `blocks`, and its unchecked error."""
    used_axes = sorted({axis for _, axes in blocks for axis in axes})
    joint = _select_axes(g, used_axes)
    indexed = [(sign, [used_axes.index(axis) for axis in sorted(axes)]) for sign, axes in blocks]
    marginals = [Marginal(sign, axes, _select_axes(joint, axes)) for sign, axes in indexed]

    def integrate_separately(mixtures: Sequence[GaussianMixture]) -> Estimate:
        pairs = zip(blocks, mixtures, strict=True)
        groups = [[build_entropy_summand(sign, mixture)] for (sign, _), mixture in pairs]
        return integrate_sum(groups, tol, max_evaluations)

    parts = [marginal.mixture for marginal in marginals]
    if not can_share_sample(joint, len(marginals), max_evaluations / 2):
        return integrate_separately(parts)
    results = integrate_marginal_entropies(joint, marginals, tol, max_evaluations / 2)
    if len(indices := np.flatnonzero(~(results[1] <= tol))):
        if len(indices) < results.shape[1]:
            parts = [part[np.unravel_index(indices, g.batch_shape)] for part in parts]
        total = integrate_separately(parts)
        store_best_results(results, indices, np.reshape([total.value, total.error], (2, -1)))
    return unpack_estimate(results, g.batch_shape)


def _select_axes(g: GaussianMixture, sorted_axes: list[int]) -> GaussianMixture:
    return g if len(sorted_axes) == g.dimension else g.marginal(sorted_axes)
