"""Refine a whole-domain lattice until its integrals are within their tolerance."""

from collections.abc import Callable
from itertools import count

import numpy as np

from hermix._typing import Array
from hermix.cubature.components import NEGLIGIBLE_FRACTION
from hermix.cubature.protocol import ERROR, EVALUATION_COUNT, Request, allocate_results
from hermix.kernels.cubature.adaptive import ROUNDING_ERROR
from hermix.kernels.cubature.lattice import SUBLATTICE_COUNT, bound_tail_error, choose_radius

_REFINEMENT_FACTOR = 2.5  # In the number of nodes.
_MIN_ERROR = 100 * ROUNDING_ERROR  # Relative. A finer lattice cannot reduce an error below this.

type SumFunction = Callable[[float, Array], tuple[Array, Array | float] | None]
"""Sums the pending integrals on a lattice whose spacing is the given fraction of the first one's.

It returns the estimate of each sublattice, shape (SUBLATTICE_COUNT, *shape), which is NaN where
there is none, and the evaluation counts. It returns None if that lattice is too expensive.
"""


def get_min_tolerance(request: Request) -> float:
    """Return the error allowed in the smallest integral, which sets how much may be omitted."""
    return float(request.compute_tolerance(0.0))


def choose_tail(request: Request, tail_factor: float = 1.0) -> tuple[float, float]:
    """Return the radius of the domain around each component, and the integral beyond it.

    The radius is in standard deviations. In the tails, the integrand grows `tail_factor` times as
    fast as the component's own log-density.
    """
    radius = choose_radius(get_min_tolerance(request) / tail_factor)
    return radius, tail_factor * bound_tail_error(radius)


def refine_lattice(
    request: Request, sum_sublattices: SumFunction, is_pending: Array, tail_error: float
) -> Array:
    """Return the best results, shape (3, *shape), where `is_pending` is true.

    The largest deviation of a coarser sublattice from the whole lattice estimates the error.
    """
    results = allocate_results(*is_pending.shape)
    min_tolerance = get_min_tolerance(request)
    for level in count():
        outcome = sum_sublattices(_REFINEMENT_FACTOR ** (-level / request.dimension), is_pending)
        if outcome is None:
            break
        values = outcome[0].sum(axis=0) / SUBLATTICE_COUNT
        tolerances, min_errors = request.compute_tolerance(values), _MIN_ERROR * (1 + abs(values))
        errors = abs(outcome[0] - values).max(axis=0)
        # A divergence's tails grow with its value, so they keep their share of its tolerance.
        errors += tolerances * (tail_error / min_tolerance + NEGLIGIBLE_FRACTION)
        np.copyto(results[:2], [values, errors + min_errors], where=errors < results[ERROR])
        results[EVALUATION_COUNT] += outcome[1] * is_pending
        is_pending = is_pending & ~(errors <= np.maximum(tolerances - min_errors, min_errors))
        if not np.count_nonzero(is_pending):
            break
    return results
