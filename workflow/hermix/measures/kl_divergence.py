"""The Kullback–Leibler divergence, E_p[log p - log q], and the cross-entropy."""

import math
import operator

import numpy as np

from hermix.cubature.componentwise.integrands import (
    build_divergence_integrand,
    integrate_to_relative_tolerance,
)
from hermix.cubature.componentwise.terms import ComponentwiseForm
from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.cubature.lattice.batched import WholeDivergence
from hermix.cubature.planner import (
    MAX_EVALUATIONS,
    create_request,
    estimate_measure,
    integrate_request,
)
from hermix.cubature.protocol import Expectation, Measure
from hermix.measures.entropy import integrate_entropy
from hermix.mixture.gaussian_mixture import GaussianMixture

KL_DIVERGENCE = Measure(
    forms=(
        ComponentwiseForm(
            build_divergence_integrand, node_ratio=5, integrate=integrate_to_relative_tolerance
        ),
        Expectation(operator.sub, is_linear=True),
        WholeDivergence(),
    ),
    limits=(0.0, math.inf),
    compute_tolerance=lambda tol, values: tol * np.fmax(1.0, values),
    is_divergence=True,
)


def kl_divergence(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the Kullback–Leibler divergence KL(p ‖ q), in nats, to within `tol` · max(1, KL).

    Parameters
    ----------
    p, q : GaussianMixture
        Of the same dimension. Their batch shapes broadcast.
    tol : float
        The tolerance: absolute up to KL = 1, and relative above.
    max_evaluations : float
        The approximate limit on component-density evaluations for one pair, set-up included.

    Returns
    -------
    Estimate
        `value` and `error`, with the broadcast batch shape. Both are 0 where p equals q.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> p, q = GaussianMixture([0.4, 0.6], [-1, 1.5], [0.5, 1]), GaussianMixture([1], [0], [2])
    >>> print(f"{kl_divergence(p, q, tol=1e-9).value:.8f}")
    0.12694511
    """
    return estimate_measure(KL_DIVERGENCE, (p, q), tol, max_evaluations)


def cross_entropy(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute -∫ p log q = H(p) + KL(p ‖ q), in nats, to within `tol` · max(1, KL).

    Parameters
    ----------
    p, q : GaussianMixture
        Of the same dimension. Their batch shapes broadcast.
    tol : float
        The tolerance: absolute up to KL = 1, and relative to KL above.
    max_evaluations : float
        The approximate limit on component-density evaluations for each of H and KL.

    Returns
    -------
    Estimate
        `value` and `error`, with the broadcast batch shape.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> p, q = GaussianMixture([1, 1], [-2, 2], [1, 1]), GaussianMixture([1], [0], [5])
    >>> print(f"{cross_entropy(p, q).value:.2f}")
    2.22
    """
    request = create_request(KL_DIVERGENCE, (p, q), tol, max_evaluations)
    divergence = integrate_request(request._replace(tol=request.tol / 2))
    p_entropy = integrate_entropy(p, request.tol / 2, request.max_evaluations)
    estimate = Estimate(
        p_entropy.value + divergence.value,
        p_entropy.error + divergence.error,
        method=divergence.method,
        evaluation_count=p_entropy.evaluation_count + divergence.evaluation_count,
    )
    return check_tolerance(estimate, request.compute_tolerance(divergence.value))
