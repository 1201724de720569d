"""The Jensen–Shannon divergence."""

import math
from collections.abc import Callable
from typing import Any

from scipy.special import entr

from hermix._typing import Array
from hermix.cubature.componentwise.terms import MAX_COMPONENTS
from hermix.cubature.estimate import Estimate
from hermix.cubature.linear_combination import LinearCombination, SummandGroups
from hermix.cubature.planner import MAX_EVALUATIONS, estimate_measure
from hermix.cubature.protocol import Request
from hermix.measures.entropy import build_entropy_summand, estimate_entropy_cost
from hermix.measures.f_divergence import define_symmetric_divergence
from hermix.mixture.combination import combine_mixtures
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.pairing import diagonalise_pair


def _evaluate_ratio(u: Array) -> Array:
    return math.log(2) - entr(1 / (1 + u * u)) - entr(u * u / (1 + u * u))


def _build_entropies(request: Request, select: Callable[[Any], Any]) -> SummandGroups:
    # Two tied mixtures would otherwise combine into a full one.
    p, q, _ = diagonalise_pair(*map(select, request.mixtures))
    return [
        [build_entropy_summand(1.0, combine_mixtures([p, q]))],
        [build_entropy_summand(-0.5, p), build_entropy_summand(-0.5, q)],
    ]


def _estimate_entropies_cost(request: Request) -> float:
    """Return the time of three entropies. That of (p + q)/2 is up to twice those of p and q."""
    if max(g.n_components for g in request.mixtures) > MAX_COMPONENTS / 2:
        return math.inf
    return 3 * sum(estimate_entropy_cost(g, request.tol / 4) for g in request.mixtures)


JS_DIVERGENCE = define_symmetric_divergence(
    _evaluate_ratio, LinearCombination(_build_entropies, _estimate_entropies_cost)
)


def estimate_js_divergence(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the Jensen–Shannon divergence H((p + q)/2) - (H(p) + H(q))/2, to within `tol`.

    Parameters
    ----------
    p, q : GaussianMixture
        Of equal dimension. Their batches broadcast, so `g[:, None]` and `g` give a pairwise matrix.
    tol : float
        The absolute error allowed, in nats.
    max_evaluations : float
        The approximate limit on component densities evaluated for one pair.

    Returns
    -------
    Estimate
        From 0 to log 2 nats, with the broadcast batch shape. Its square root is a metric.

    Raises
    ------
    ValueError
        If the dimensions differ, or the batches do not broadcast.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    References
    ----------
    Lin, "Divergence measures based on the Shannon entropy", IEEE Transactions on Information
    Theory 37(1), 1991.

    Examples
    --------
    >>> g = GaussianMixture([1], [[[0]], [[2]], [[50]]], [[[1]]])
    >>> estimate_js_divergence(g[:, None], g).value.round(2)
    array([[0.  , 0.34, 0.69],
           [0.34, 0.  , 0.69],
           [0.69, 0.69, 0.  ]])
    """
    return estimate_measure(JS_DIVERGENCE, (p, q), tol, max_evaluations)
