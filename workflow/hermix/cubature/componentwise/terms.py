"""Integrate a sum of expectations, one under each component, in any dimension.

Each term has a part in closed form. `adaptive` integrates the rest by a lattice rule or by Sobol
nodes, in that component's own coordinates, so the components' scales may differ by any factor.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.cubature.componentwise.adaptive import (
    MIN_POINT_COUNT,
    Integrals,
    Integrand,
    integrate_to_tolerance,
)
from hermix.cubature.componentwise.integrands import PRUNED_FRACTION
from hermix.cubature.protocol import VALUE, Request
from hermix.kernels.gaussian.density import estimate_density_time_ns
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import whiten_tied
from hermix.mixture.pairing import diagonalise_pair, iterate_row_blocks


class ComponentwiseForm(NamedTuple):
    """The form Σ_k (analytic part + w_k E_k[integrand]).

    Attributes
    ----------
    build_integrand : callable
        Takes the packed components of each mixture, the dimension, the error that pruning may add,
        and `max_evaluations`.
    support_count : int
        Each component of this many leading mixtures has a term.
    neighbour_fraction : float
        The fraction of all the components that a term evaluates, before any is pruned.
    node_ratio : float
        Of a typical term's nodes to those of the entropy, in up to three dimensions.
    integrate : callable, optional
        Replaces `integrate_to_tolerance`, for an integrand that has its own pilot sample.
    """

    build_integrand: Callable[..., Integrand]
    support_count: int = 1
    neighbour_fraction: float = 1.0
    node_ratio: float = 1.0
    integrate: Callable[[Integrand, float, float], Integrals] | None = None


METHOD, FORM = "componentwise", ComponentwiseForm

MAX_COMPONENTS = 20_000  # The set-up compares every pair of components.

_LATTICE_NODE_COUNTS = 150, 1000, 6000  # Typical of one term, by dimension.
_POINTS_PER_TERM, _POINTS_PER_SUM = 4, 100  # Typical Sobol point counts, times tol.
_PAIR_TIME_NS, _NODE_TIME_NS = 60, 5  # To bound one pair's overlap, and to generate one node.
_SETUP_TIME_NS = 1e4  # Between that of a mixture in a batch, and that of a single call.
_PILOT_TOLERANCE_FACTOR = 16
_MAX_TOLERANCE_EXCESS = 1.5  # A pass that aimed at a looser tolerance had too low a resolution.


def estimate_cost(request: Request, form: ComponentwiseForm) -> float:
    """Return the typical time if no component is pruned, which grows as K²."""
    counts, dimension = [g.n_components for g in request.mixtures], request.dimension
    term_count = sum(counts[: form.support_count])
    if term_count * max(counts) > MAX_COMPONENTS**2:
        return math.inf
    node_count = (_POINTS_PER_TERM + _POINTS_PER_SUM / term_count) / request.tol
    node_count = max(node_count, MIN_POINT_COUNT)
    if dimension <= len(_LATTICE_NODE_COUNTS):
        node_count = min(node_count, _LATTICE_NODE_COUNTS[dimension - 1] * form.node_ratio)
    pair_time_ns = _PAIR_TIME_NS + node_count * estimate_density_time_ns(dimension)
    neighbour_count = form.neighbour_fraction * sum(counts)
    term_time_ns = neighbour_count * pair_time_ns + node_count * _NODE_TIME_NS
    return _SETUP_TIME_NS + term_count * term_time_ns


def describe_component_limit(mixtures: Sequence[GaussianMixture]) -> str:
    """Return the error message for mixtures that are too large for every integrator."""
    counts = dict(zip("pq" if len(mixtures) == 2 else "g", mixtures, strict=True))
    name = max(counts, key=lambda name: counts[name].n_components)
    count, total = counts[name].n_components, sum(g.n_components for g in mixtures)
    excess = f"{name}.n_components ({count}) is over the limit of {MAX_COMPONENTS}"
    if count <= MAX_COMPONENTS:  # Both mixtures then have terms.
        excess = (
            f"{name}.n_components ({count}) times the components of p and q together ({total}) is "
            f"over the limit of {MAX_COMPONENTS**2}"
        )
    return (
        f"{excess} for this dimension and these covariances; use fewer components, or in up to 64 "
        f"dimensions one covariance for all"
    )


def integrate(request: Request, form: ComponentwiseForm, indices: Array) -> Array:
    """Integrate the batch in blocks. A tied mixture is first made diagonal, which is faster."""
    log_determinants: Array | float = 0.0
    if len(request.mixtures) == 1:
        g, log_determinants = whiten_tied(*request.mixtures)
        mixtures: Sequence[GaussianMixture] = (g,)
    else:
        mixtures = diagonalise_pair(*request.mixtures)[:2]
    dimension, max_evaluations = request.dimension, request.max_evaluations
    pruned_error = PRUNED_FRACTION * request.compute_tolerance(0.0)
    results = np.empty((3, len(indices)))
    for block, rows in iterate_row_blocks(mixtures, request.batch_shape, indices):
        integrand = form.build_integrand(*rows, dimension, pruned_error, max_evaluations)
        if form.integrate:
            integrals = form.integrate(integrand, request.tol, max_evaluations)
        elif request.measure.compute_tolerance:
            integrals = _integrate_to_varying_tolerance(integrand, request)
        else:
            integrals = integrate_to_tolerance(integrand, request.tol, max_evaluations)
        results[0, block], results[1, block] = integrals.values, integrals.errors
        results[2, block] = integrals.evaluation_counts
    if mixtures[0] is not request.mixtures[0] and request.measure.log_determinant_coefficient:
        shifts = np.ravel(log_determinants)[indices]
        results[VALUE] += request.measure.log_determinant_coefficient * shifts
    return results


def _integrate_to_varying_tolerance(integrand: Integrand, request: Request) -> Integrals:
    """Integrate a bounded measure in passes. Each takes its tolerance from the previous value."""
    min_tolerance, terms = request.compute_tolerance(0.0), integrand.batch.terms
    pilot_tolerance = _PILOT_TOLERANCE_FACTOR * request.compute_tolerance(request.measure.limits[1])
    tolerances, is_pending = np.full(len(terms), pilot_tolerance), np.ones(len(terms), bool)
    best = None
    while True:
        batch = integrand.batch._replace(terms=terms.copy())
        latest = integrate_to_tolerance(
            integrand._replace(batch=batch),
            min_tolerance,
            request.max_evaluations,
            tolerances / min_tolerance,
        )
        if best is None:
            best = latest
        else:
            best.values[is_pending] = latest.values[is_pending]
            best.errors[is_pending] = latest.errors[is_pending]
            best.evaluation_counts[is_pending] += latest.evaluation_counts[is_pending]
        allowed = request.compute_tolerance(best.values)
        is_accepted = (best.errors <= allowed) & (tolerances <= _MAX_TOLERANCE_EXCESS * allowed)
        is_pending &= ~is_accepted & (best.errors <= tolerances)  # Otherwise the budget ran out.
        if not is_pending.any():
            return best
        terms["magnitude"][~is_pending] = terms["allocation_weight"][~is_pending] = 0
        lower_bounds = np.maximum(best.values - best.errors, best.values / 2)
        tolerances = np.minimum(request.compute_tolerance(lower_bounds), 0.9 * tolerances)
