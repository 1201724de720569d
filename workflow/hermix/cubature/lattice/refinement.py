"""Refine a whole-domain lattice until its integrals are within their tolerance."""

from collections.abc import Callable
from itertools import count

import numpy as np

from hermix._typing import Array
from hermix.cubature.components import NEGLIGIBLE_FRACTION
from hermix.cubature.protocol import VALUE, Request, allocate_results
from hermix.kernels.cubature.lattice import bound_tail_error, choose_radius
from hermix.kernels.cubature.levels import merge_level

_REFINEMENT_FACTOR = 2.5  # In the number of nodes.


type SumFunction = Callable[[float, Array], Array | None]
"""Sums the pending integrals on a lattice whose spacing is the given fraction of the first one's.

It returns results like those of `reduce_sublattices`, or None if that lattice is too expensive.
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


def reduce_sublattices(sums: Array, evaluation_count: float) -> Array:
    """Return results of shape (3, *shape) from `sums` of shape (sublattices, *shape).

    The error is the largest deviation of a sublattice from their mean. NaN means no value.
    """
    values = sums.mean(axis=0)
    errors = abs(sums - values).max(axis=0)
    return np.array([values, errors, np.full(values.shape, evaluation_count)])


def refine_lattice(
    request: Request, sum_lattice: SumFunction, is_pending: Array, tail_error: float
) -> Array:
    """Return the best results, shape (3, rows, columns), where `is_pending` is true.

    That array is overwritten.
    """
    # A divergence's tails grow with its value, so they keep their share of its tolerance.
    omitted_fraction = tail_error / get_min_tolerance(request) + NEGLIGIBLE_FRACTION
    results, tolerances = np.empty((3, *is_pending.shape)), np.empty(is_pending.shape)
    for level in count():
        latest = sum_lattice(_REFINEMENT_FACTOR ** (-level / request.dimension), is_pending)
        if latest is None:
            return results if level else allocate_results(*is_pending.shape)
        tolerances[...] = request.compute_tolerance(latest[VALUE])
        if not merge_level(results, latest, level, tolerances, omitted_fraction, is_pending):
            break
    return results
