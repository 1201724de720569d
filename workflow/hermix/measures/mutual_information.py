"""The mutual information between blocks of coordinates: a signed sum of marginal entropies."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.cubature.estimate import Estimate
from hermix.cubature.linear_combination import LinearCombination, Summand, SummandGroups
from hermix.cubature.planner import (
    MAX_EVALUATIONS,
    estimate_measure,
    estimate_request_cost,
    integrate_request,
    validate_budget,
)
from hermix.cubature.protocol import Expectation, Measure, Request
from hermix.measures.entropy import build_entropy_summand, estimate_entropy_cost
from hermix.mixture.conditioning import list_other_coordinates
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.parameters import validate_mixture
from hermix.mixture.validation import validate_coordinates

# For a kernel density estimate, the marginals of up to this many dimensions are far cheaper on a
# lattice than by sampling, so each needs only this share of the tolerance.
_MAX_LATTICE_DIMENSION, _LATTICE_SHARE = 3, 1 / 8


class _Marginal(NamedTuple):
    """The sorted axes of a marginal, and the sign of its entropy in the sum."""

    sign: int
    axes: tuple[int, ...]


def mutual_information(
    g: GaussianMixture,
    coordinates: Sequence[int],
    tol: float = 1e-3,
    *,
    other: Sequence[int] | None = None,
    given: Sequence[int] | None = None,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the mutual information between two blocks of coordinates, to within `tol`.

    Parameters
    ----------
    g : GaussianMixture
    coordinates : sequence of int
        The first block.
    tol : float
        The absolute error allowed, in nats.
    other : sequence of int, optional
        The second block. By default, all coordinates outside `coordinates` and `given`.
    given : sequence of int, optional
        A third block, to condition on. Coordinates in no block are marginalised out.
    max_evaluations : float
        The approximate limit on component densities evaluated for one mixture.

    Returns
    -------
    Estimate
        I(coordinates; other | given) in nats, with the batch's shape.

    Raises
    ------
    ValueError
        If the blocks overlap, one of the first two is empty, or a coordinate is out of range.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    Examples
    --------
    Three coordinates share one bit, which the third reveals.

    >>> g = GaussianMixture([1, 1], [[-9, -9, -9], [9, 9, 9]], [np.eye(3), np.eye(3)])
    >>> print(f"{mutual_information(g, [0], other=[1]).value / np.log(2):.2f} bit")
    1.00 bit
    >>> print(f"{mutual_information(g, [0], other=[1], given=[2]).value / np.log(2):.2f} bit")
    0.00 bit
    """
    if np.iterable(tol) and not isinstance(tol, str):
        raise ValueError(
            f"tol must be a number, not {tol!r}; to name the second block, pass other={tol!r}"
        )
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    dimension = validate_mixture("g", g).dimension
    first = validate_coordinates(coordinates, dimension)
    is_conditional = given is not None and np.size(given) > 0
    condition = validate_coordinates(given, dimension, "given") if is_conditional else []
    if other is None:
        name = "coordinates with given" if condition else "coordinates"
        second = list_other_coordinates(first + condition, dimension, name)
    else:
        second = validate_coordinates(other, dimension, "other")
    if len(set(every := first + second + condition)) < len(every):
        raise ValueError(
            f"coordinates, other and given must be disjoint; got {first}, {second} and {condition}"
        )
    blocks = [(1, first + condition), (1, second + condition), (-1, every)]
    blocks += [(-1, condition)] if condition else []
    used_axes = sorted(every)
    marginals = tuple(
        _Marginal(sign, tuple(map(used_axes.index, sorted(axes)))) for sign, axes in blocks
    )
    joint = _select_axes(g, used_axes)
    return estimate_measure(_define_measure(marginals), (joint,), tol, max_evaluations)


@lru_cache(maxsize=256)  # So that repeated calls share the measure's plans.
def _define_measure(marginals: tuple[_Marginal, ...]) -> Measure:
    return Measure((_separate_entropies(marginals), _sample_jointly(marginals)), (0.0, math.inf))


def _select_axes(g: GaussianMixture, sorted_axes: Sequence[int]) -> GaussianMixture:
    return g if len(sorted_axes) == g.dimension else g.marginal(sorted_axes)


def _build_summands(g: GaussianMixture, marginals: Sequence[_Marginal]) -> list[Summand]:
    return [build_entropy_summand(sign, _select_axes(g, axes)) for sign, axes in marginals]


def _separate_entropies(marginals: Sequence[_Marginal]) -> LinearCombination:
    """Return the form with one entropy for each marginal."""

    def build_groups(request: Request, select: Callable[[Any], Any]) -> SummandGroups:
        return [[summand] for summand in _build_summands(select(*request.mixtures), marginals)]

    def estimate_cost(request: Request) -> float:
        (g,), tol = request.mixtures, request.tol / len(marginals)
        return sum(estimate_entropy_cost(_select_axes(g, axes), tol) for _, axes in marginals)

    return LinearCombination(build_groups, estimate_cost)


def _sample_jointly(marginals: Sequence[_Marginal]) -> LinearCombination:
    """Return the form in which the larger marginals are one expectation, so that errors cancel."""
    sampled = [m for m in marginals if len(m.axes) > _MAX_LATTICE_DIMENSION]
    others = [m for m in marginals if len(m.axes) <= _MAX_LATTICE_DIMENSION]

    def combine_logarithms(*log_densities: Array) -> Array:
        return np.tensordot([-m.sign for m in sampled], log_densities, axes=1)

    coordinates = [list(m.axes) for m in sampled]
    measure = Measure((Expectation(combine_logarithms, coordinates=coordinates),))

    def build_groups(request: Request, select: Callable[[Any], Any]) -> SummandGroups:
        g = select(*request.mixtures)

        def integrate_sampled(tol: float, _: float) -> Estimate:
            budget = request.max_evaluations  # It applies to each density.
            return integrate_request(Request(measure, (g,), g.batch_shape, tol, budget))

        return [
            [Summand(1, integrate_sampled, 1)],
            *([s._replace(share=_LATTICE_SHARE)] for s in _build_summands(g, others)),
        ]

    def estimate_cost(request: Request) -> float:
        return estimate_request_cost(request._replace(measure=measure)) if sampled else math.inf

    return LinearCombination(build_groups, estimate_cost)
