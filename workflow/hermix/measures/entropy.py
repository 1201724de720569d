"""The differential entropy, -E[log g]."""

import operator
from functools import partial

from hermix._typing import Array
from hermix.cubature.componentwise.integrands import build_entropy_integrand
from hermix.cubature.componentwise.terms import ComponentwiseForm
from hermix.cubature.estimate import Estimate
from hermix.cubature.lattice.batched import WholeEntropy
from hermix.cubature.linear_combination import Summand
from hermix.cubature.planner import (
    MAX_EVALUATIONS,
    estimate_measure,
    estimate_request_cost,
    integrate_request,
)
from hermix.cubature.protocol import Expectation, Measure, Request
from hermix.mixture.gaussian_mixture import GaussianMixture

_GENERAL_FORMS = (
    ComponentwiseForm(build_entropy_integrand, neighbour_fraction=0.5),
    Expectation(operator.neg),
)
ENTROPY = Measure((*_GENERAL_FORMS, WholeEntropy()), log_determinant_coefficient=1)
# A whole lattice states its best case and may then refuse, so its time predicts nothing.
_GENERAL_ENTROPY = Measure(_GENERAL_FORMS)


def entropy(
    g: GaussianMixture, tol: float = 1e-3, *, max_evaluations: float = MAX_EVALUATIONS
) -> Estimate:
    """Compute the differential entropy, in nats, to within `tol`.

    Each mixture of a batch gets only the work that it needs, and the same result on every call.

    Parameters
    ----------
    g : GaussianMixture
    tol : float
        The absolute tolerance.
    max_evaluations : float
        The approximate limit on component-density evaluations for one mixture, set-up included.

    Returns
    -------
    Estimate
        `value` and `error`, with the batch's shape.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> spike_and_slab = GaussianMixture([1, 1], [0, 0], [1, 1e-4])
    >>> print(f"{entropy(spike_and_slab, tol=1e-9).value:.8f}")
    -0.24303306
    """
    return estimate_measure(ENTROPY, (g,), tol, max_evaluations)


def integrate_entropy(g: GaussianMixture, tol: float, max_evaluations: float) -> Estimate:
    """Return the best estimate of the entropy, whether or not its error is within `tol`."""
    return integrate_request(Request(ENTROPY, (g,), g.batch_shape, tol, max_evaluations))


def estimate_entropy_cost(g: GaussianMixture, tol: float) -> float:
    """Return the planner's time in nanoseconds for the entropy of one mixture like `g`."""
    return estimate_request_cost(
        Request(_GENERAL_ENTROPY, (g,), g.batch_shape, tol, MAX_EVALUATIONS)
    )


def build_entropy_summand(coefficient: Array | float, g: GaussianMixture) -> Summand:
    """Return `coefficient` times the entropy of `g`. More dimensions get more of the tolerance."""
    return Summand(coefficient, partial(integrate_entropy, g), g.dimension**2)
