"""The Hellinger distance. Its square, ½ ∫ (√p - √q)², is what is integrated."""

from dataclasses import replace

import numpy as np

from hermix._typing import Array
from hermix.cubature.estimate import Estimate, check_tolerance
from hermix.cubature.planner import MAX_EVALUATIONS, create_request, integrate_request
from hermix.measures.f_divergence import define_symmetric_divergence
from hermix.mixture.gaussian_mixture import GaussianMixture


def _compute_squared_tolerance(tol: float, squares: Array) -> Array:
    """Return the error in the squared distance that keeps its square root within `tol`."""
    return tol * np.fmax(2 * np.sqrt(np.abs(squares)) - tol, tol)


SQUARED_HELLINGER = define_symmetric_divergence(
    lambda u: (1 - u) ** 2 / (1 + u * u), compute_tolerance=_compute_squared_tolerance
)


def estimate_hellinger_distance(
    p: GaussianMixture,
    q: GaussianMixture,
    *,
    tol: float = 1e-3,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the Hellinger distance √(1 - ∫ √(pq)), to within `tol`.

    Parameters
    ----------
    p, q : GaussianMixture
        Of equal dimension. Their batches broadcast, so `g[:, None]` and `g` give a pairwise matrix.
    tol : float
        The absolute error allowed.
    max_evaluations : float
        The approximate limit on component densities evaluated for one pair.

    Returns
    -------
    Estimate
        From 0 to 1. It is a metric. A distance near 0 takes longer, since its square is integrated.

    Raises
    ------
    ValueError
        If the dimensions differ, or the batches do not broadcast.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    Examples
    --------
    >>> p, q = GaussianMixture([1], [0], [1]), GaussianMixture([1], [2], [1])
    >>> print(f"{estimate_hellinger_distance(p, q):.2f}")
    0.63
    """
    request = create_request(SQUARED_HELLINGER, (p, q), tol, max_evaluations)
    square = integrate_request(request)
    value = np.sqrt(square.value)
    below, above = np.sqrt(
        [np.maximum(square.value - square.error, 0), square.value + square.error]
    )
    distance = replace(square, value=value, error=np.maximum(value - below, above - value))
    return check_tolerance(distance, request.tol)
