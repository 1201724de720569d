"""What a measure declares, and what an integrator provides.

A measure lists its *forms*: equivalent ways to write its value. An integrator handles one type of
form, whichever measure it belongs to. `planner` selects among them by their estimated times.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from hermix._typing import Array, Shape
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.pairing import broadcast_indices

VALUE, ERROR, EVALUATION_COUNT = range(3)
"""The rows of the array that an integrator returns."""

MAX_SMALL_COMPONENTS = 32
"""Up to this count, a cost estimate uses a mixture's shapes and covariance type, but no value."""


@dataclass(frozen=True, eq=False, slots=True)
class Measure:
    """A quantity that is computed by integrating over one or two mixtures.

    Attributes
    ----------
    forms : tuple
        Ways to write the integral, such as an `Expectation`.
    limits : tuple of float
        The range of the integral, to which a result is clipped.
    log_determinant_coefficient : float
        Under x -> Ax + b, the integral increases by this times log |det A|.
    compute_tolerance : callable, optional
        Maps `tol` and the integrals to the errors allowed. It must not decrease as an integral
        grows. By default the error allowed is `tol`.
    is_divergence : bool
        Whether it is exactly 0 for two equal mixtures.
    is_symmetric : bool
        Whether exchanging the two mixtures leaves it unchanged.
    """

    forms: tuple[Any, ...]
    limits: tuple[float, float] = (-math.inf, math.inf)
    log_determinant_coefficient: float = 0.0
    compute_tolerance: Callable[[float, Any], Any] | None = None
    is_divergence: bool = False
    is_symmetric: bool = False
    plans: dict[Any, Any] = field(default_factory=dict, init=False)  # The planner's cache.


class Expectation(NamedTuple):
    """The form E[evaluate(log p(x), ...)], with one argument for each mixture of the request.

    Attributes
    ----------
    evaluate : callable
        An elementwise function of arrays of log-densities.
    support_count : int
        x is drawn from the mean of this many leading mixtures. `evaluate` may grow like the
        log-density of any later mixture, which is therefore needed however small it is.
    coordinates : sequence of lists of int, optional
        If given, the arguments are the log-densities of these marginals of the first mixture.
    is_linear : bool
        Whether `evaluate` is a linear function of two log-densities.
    """

    evaluate: Callable[..., Array]
    support_count: int = 1
    coordinates: Sequence[list[int]] | None = None
    is_linear: bool = False


class Reweighting(NamedTuple):
    """The form P̄ H(X | detection) + miss_coefficient (1 - P̄) H(X | miss) + prior_coefficient H(X).

    An action detects component j with probability P_j, and P̄ = Σ w_j P_j. `probabilities` has shape
    (..., K), and broadcasts against the mixture's batch.
    """

    probabilities: Array
    miss_coefficient: int = 0
    prior_coefficient: int = 0


class Request(NamedTuple):
    """A measure of a batch of mixtures, with the accuracy and the work that are allowed."""

    measure: Measure
    mixtures: tuple[GaussianMixture, ...]
    batch_shape: Shape
    tol: float
    max_evaluations: float  # For each index of the batch.
    # The estimated time of the next integrator, for each index. An integrator whose true cost
    # appears only after its set-up skips the indices that would take longer.
    fallback_time_ns: float = math.inf

    @property
    def dimension(self) -> int:
        """The number of coordinates of each mixture."""
        return self.mixtures[0].dimension

    def compute_tolerance(self, values: Any) -> Any:
        """Return the errors allowed in integrals that have these values."""
        rule = self.measure.compute_tolerance
        return self.tol if rule is None else rule(self.tol, values)

    def select_mixture(self, g: GaussianMixture, indices: Array) -> GaussianMixture:
        """Return the members of `g` at flat indices of the request's batch."""
        if not g.batch_shape:
            return g
        return g[np.unravel_index(broadcast_indices(g, self.batch_shape)[indices], g.batch_shape)]


class Integrator(Protocol):
    """An algorithm for one type of form. Each is a module that defines these four names."""

    METHOD: str  # Its name in `Estimate.method`.
    FORM: Any  # The class of the forms that it accepts.

    def estimate_cost(self, request: Request, form: Any) -> float:
        """Return the time in nanoseconds for one index, or infinity if it does not apply."""

    def integrate(self, request: Request, form: Any, indices: Array) -> Array:
        """Return the values, errors and evaluation counts at flat `indices`, shape (3, indices).

        An error exceeds the tolerance if the budget is too small, and is infinite if there is no
        value at all.
        """


def allocate_results(*shape: int) -> Array:
    """Return results of shape (3, *shape) with no values, infinite errors and no evaluations."""
    results = np.empty((3, *shape))
    results[VALUE], results[ERROR], results[EVALUATION_COUNT] = math.nan, math.inf, 0
    return results
