"""Select the integrators for a measure, and run them until its tolerance is met.

This is the only fallback loop. Each integrator states where it applies and how long it takes, so
no other module chooses an algorithm.
"""

import math
from operator import itemgetter
from typing import Any

import numpy as np

from hermix._typing import Array, Shape
from hermix._validation import ignore_underflow, validate_positive_float
from hermix.cubature import linear_combination
from hermix.cubature.componentwise import action_sampling, terms
from hermix.cubature.estimate import CLOSED_FORM, Estimate, check_tolerance
from hermix.cubature.lattice import batched, pairwise, sparse
from hermix.cubature.monte_carlo import binned_sampling, nested_sampling, tile_sampling
from hermix.cubature.protocol import (
    ERROR,
    EVALUATION_COUNT,
    MAX_SMALL_COMPONENTS,
    VALUE,
    Integrator,
    Measure,
    Request,
)
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.pairing import find_mirrored_pairs, find_unequal_pairs, validate_pair
from hermix.mixture.parameters import validate_mixture

MAX_EVALUATIONS = 2e10
_MAX_PLAN_COUNT = 256

INTEGRATORS: list[Integrator] = [
    terms,
    action_sampling,
    batched,
    pairwise,
    sparse,
    tile_sampling,
    binned_sampling,
    nested_sampling,
    linear_combination,
]


def validate_budget(tol: float, max_evaluations: float) -> tuple[float, float]:
    """Return both arguments as floats, or raise ValueError if one is not positive and finite."""
    return (
        validate_positive_float("tol", tol),
        validate_positive_float("max_evaluations", max_evaluations),
    )


def create_request(
    measure: Measure, mixtures: tuple[GaussianMixture, ...], tol: float, max_evaluations: float
) -> Request:
    """Validate the arguments of a measure of one mixture `g`, or of two mixtures `p` and `q`."""
    budget = validate_budget(tol, max_evaluations)
    if len(mixtures) == 1:
        return Request(measure, mixtures, validate_mixture("g", *mixtures).batch_shape, *budget)
    return Request(measure, mixtures, validate_pair(*mixtures), *budget)


def estimate_measure(
    measure: Measure, mixtures: tuple[GaussianMixture, ...], tol: float, max_evaluations: float
) -> Estimate:
    """Return a measure within its tolerance, or raise ToleranceError."""
    request = create_request(measure, mixtures, tol, max_evaluations)
    estimate = integrate_request(request)
    return check_tolerance(estimate, request.compute_tolerance(estimate.value))


def list_candidates(request: Request) -> list[tuple[float, Integrator, Any]]:
    """Return the cost, integrator and form of each way to compute `request`, cheapest first."""
    measure, mixtures, batch_shape, tol, max_evaluations, _ = request
    shapes = [(g.n_components, g.covariance_type, g.batch_shape) for g in mixtures]
    key = *shapes, request.dimension, batch_shape, tol, max_evaluations
    if candidates := measure.plans.get(key):
        return candidates
    candidates = [
        (cost, integrator, form)
        for form in measure.forms
        for integrator in INTEGRATORS
        if isinstance(form, integrator.FORM)
        and (cost := integrator.estimate_cost(request, form)) < math.inf
    ]
    candidates.sort(key=itemgetter(0))
    if max(shapes)[0] <= MAX_SMALL_COMPONENTS:  # Planning would be a third of such a call.
        if len(measure.plans) >= _MAX_PLAN_COUNT:
            measure.plans.clear()
        measure.plans[key] = candidates
    return candidates


def estimate_request_cost(request: Request) -> float:
    """Return the time in nanoseconds of the cheapest integrator, for one index."""
    return min((cost for cost, _, _ in list_candidates(request)), default=math.inf)


@ignore_underflow
def integrate_request(request: Request) -> Estimate:
    """Return the best estimate within the budget, whether or not it is within the tolerance."""
    measure, batch_shape = request.measure, request.batch_shape
    size = math.prod(batch_shape)
    pending = np.arange(size)
    if measure.is_divergence:
        pending = find_unequal_pairs(request.mixtures[0], request.mixtures[1], batch_shape)
    sources = None
    if measure.is_symmetric and size > 1:
        sources = find_mirrored_pairs(request.mixtures[0], request.mixtures[1], batch_shape)
        pending = pending[sources[pending] == pending]
    results, methods = _run_candidates(request, pending, size)
    if sources is not None:
        results, methods = results[:, sources], methods[sources]
    if measure.limits != (-math.inf, math.inf):
        results[VALUE] = np.minimum(
            np.maximum(results[VALUE], measure.limits[0]), measure.limits[1]
        )
    return build_estimate(results, methods, batch_shape)


def _run_candidates(request: Request, pending: Array, size: int) -> tuple[Array, Array]:
    """Run each integrator on the indices that are still pending, and keep the smaller errors."""
    results, methods = np.zeros((3, size)), np.empty(size, object)
    methods[:] = CLOSED_FORM
    if not len(pending):
        return results, methods
    if not (candidates := list_candidates(request)):
        if any(isinstance(form, terms.FORM) for form in request.measure.forms):
            raise ValueError(terms.describe_component_limit(request.mixtures))
        raise ValueError(f"no integrator accepts this measure for {request.mixtures}")
    measure, mixtures, batch_shape, tol, remaining_evaluations, _ = request
    for rank, (_, integrator, form) in enumerate(candidates, start=1):
        fallback_time_ns = candidates[rank][0] if rank < len(candidates) else math.inf
        attempt = Request(
            measure, mixtures, batch_shape, tol, remaining_evaluations, fallback_time_ns
        )
        outcome = integrator.integrate(attempt, form, pending)
        if len(pending) == size and rank == 1:
            results, methods[:] = outcome, integrator.METHOD
        else:
            is_better = ~(outcome[ERROR] > results[ERROR, pending]) | (rank == 1)
            results[:EVALUATION_COUNT, pending[is_better]] = outcome[:EVALUATION_COUNT, is_better]
            results[EVALUATION_COUNT, pending] += outcome[EVALUATION_COUNT]
            methods[pending[is_better]] = integrator.METHOD
        if rank == len(candidates):
            break
        is_met = outcome[ERROR] <= request.compute_tolerance(outcome[VALUE])
        if np.count_nonzero(is_met) == len(pending):
            break
        pending = pending[~is_met]
        remaining_evaluations = request.max_evaluations - results[EVALUATION_COUNT, pending].max()
        if remaining_evaluations <= 0:
            break
    return results, methods


def build_estimate(results: Array, methods: Array, batch_shape: Shape) -> Estimate:
    """Reshape flat results, shape (3, indices), and the name of each index's method."""
    if not batch_shape:
        value, error, count = results[VALUE, 0], results[ERROR, 0], results[EVALUATION_COUNT, 0]
        return Estimate(value, error, method=methods[0], evaluation_count=int(count))
    values, errors, counts = results.reshape(3, *batch_shape)
    return Estimate(
        values, errors, method=methods.reshape(batch_shape), evaluation_count=counts.astype(int)
    )
