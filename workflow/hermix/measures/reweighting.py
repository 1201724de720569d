"""The entropies of a mixture after a detection or a miss, as summands of a sensing objective.

An action detects component j with probability P_j, and P̄ = Σ w_j P_j.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix._validation import broadcast_shapes
from hermix.cubature.action_blocks import MAX_BLOCK_SIZE, count_actions
from hermix.cubature.componentwise import action_sampling
from hermix.cubature.estimate import Estimate
from hermix.cubature.linear_combination import LinearCombination, Summand, SummandGroups
from hermix.cubature.planner import integrate_request
from hermix.cubature.protocol import Measure, Request, Reweighting
from hermix.measures.entropy import build_entropy_summand, estimate_entropy_cost
from hermix.mixture.combination import select_components
from hermix.mixture.gaussian_mixture import GaussianMixture

# The share of the tolerance for the outcome beside H(X), for one action and for a full block.
_OUTCOME_SHARES = 0.25, 0.6


def build_detection_summand(sign: int, g: GaussianMixture, detection: Array) -> Summand:
    """Return `sign` · P̄ H(X | detection), for `detection` of shape (..., K or 1)."""
    if is_uniform_detection(detection):
        return build_entropy_summand(sign * detection[..., 0], g)
    form = Reweighting(detection)
    return _build_summand(sign, g, form, _separate_entropies(form))


def build_outcome_summand(g: GaussianMixture, detection: Array, prior_coefficient: int) -> Summand:
    """Return H(X | detection or miss) + c H(X), where c = `prior_coefficient` is 0 or -1."""
    if is_uniform_detection(detection):
        return build_entropy_summand(1 + prior_coefficient, g)
    form = Reweighting(detection, 1, prior_coefficient)
    if prior_coefficient:
        return _build_summand(1, g, form, _separate_entropies(form))
    return _build_summand(1, g, form, _separate_entropies(form), _separate_prior(detection))


def is_uniform_detection(detection: Array) -> bool:
    """Return whether every action detects all components with equal probability."""
    return bool((detection == detection[..., :1]).all())


def _build_summand(sign: int, g: GaussianMixture, form: Reweighting, *forms: Any) -> Summand:
    measure = Measure((form, *forms))
    batch_shape = broadcast_shapes(g.batch_shape, form.probabilities.shape[:-1])

    def integrate(tol: float, max_evaluations: float) -> Estimate:
        return integrate_request(Request(measure, (g,), batch_shape, tol, max_evaluations))

    return Summand(sign, integrate, g.dimension**2)


def _separate_entropies(form: Reweighting) -> LinearCombination:
    """Return the form with the entropy of one reweighted mixture for each outcome."""

    def build_groups(request: Request, select: Callable[[Any], Any]) -> SummandGroups:
        g, detection = select(*request.mixtures), select(form.probabilities)
        outcomes = [detection, 1 - detection][: 1 + form.miss_coefficient]
        summands = [
            build_entropy_summand(weights.sum(axis=-1), select_components(g, slice(None), weights))
            for weights in (g.weights * probabilities for probabilities in outcomes)
        ]
        return [summands, [build_entropy_summand(form.prior_coefficient, g)]]

    def estimate_cost(request: Request) -> float:
        return (1 + form.miss_coefficient) * estimate_entropy_cost(request.mixtures[0], request.tol)

    return LinearCombination(build_groups, estimate_cost)


def _separate_prior(detection: Array) -> LinearCombination:
    """Return the form that adds H(X) to H(X | outcome) - H(X), which is easy to sample."""

    def build_groups(request: Request, select: Callable[[Any], Any]) -> SummandGroups:
        g, block_size = select(*request.mixtures), count_actions(request)[1]
        share = float(np.interp(block_size, (1, MAX_BLOCK_SIZE), _OUTCOME_SHARES))
        change = _build_summand(1, g, Reweighting(select(detection), 1, -1))
        prior = build_entropy_summand(1, g)
        return [[prior._replace(share=1 - share)], [change._replace(share=share)]]

    def estimate_cost(request: Request) -> float:
        return action_sampling.estimate_cost(request, Reweighting(detection, 1, -1))

    return LinearCombination(build_groups, estimate_cost)
