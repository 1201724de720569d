"""The total variation distance, ½ ∫ |p - q|."""

from hermix.cubature.estimate import Estimate
from hermix.cubature.planner import MAX_EVALUATIONS, estimate_measure
from hermix.measures.f_divergence import define_symmetric_divergence
from hermix.mixture.gaussian_mixture import GaussianMixture

TOTAL_VARIATION = define_symmetric_divergence(lambda u: (1 - u * u) / (1 + u * u))


def estimate_total_variation(
    p: GaussianMixture,
    q: GaussianMixture,
    *,
    tol: float = 1e-3,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the total variation distance ½ ∫ |p - q|, to within `tol`.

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
        From 0 to 1: the largest difference between the probabilities that p and q give one event.

    Raises
    ------
    ValueError
        If the dimensions differ, or the batches do not broadcast.
    ToleranceError
        If `tol` needs more than `max_evaluations`.

    Examples
    --------
    >>> p, q = GaussianMixture([1], [0], [1]), GaussianMixture([1], [2], [1])
    >>> print(f"{estimate_total_variation(p, q):.2f}")
    0.68
    """
    return estimate_measure(TOTAL_VARIATION, (p, q), tol, max_evaluations)
