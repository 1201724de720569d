"""Expectations over large mixtures in up to four dimensions, in time linear in K.

One lattice covers the mixtures. Only the cells near a component are visited, and each cell
evaluates only the components that matter to it.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.components import (
    NEGLIGIBLE_FRACTION,
    Components,
    close_gaps,
    has_equal_covariances,
    integrate_each,
)
from hermix.cubature.lattice.cell_density import (
    CellDensity,
    Omission,
    count_evaluations,
    create_cell_density,
)
from hermix.cubature.lattice.domain import create_domain, list_cells
from hermix.cubature.lattice.refinement import get_min_tolerance, reduce_sublattices, refine_lattice
from hermix.cubature.protocol import MAX_SMALL_COMPONENTS, VALUE, Expectation, Request
from hermix.kernels.cubature.lattice import MAX_DIMENSION, SUBLATTICE_COUNT, get_max_cell_width
from hermix.kernels.runtime.simd import LANE_COUNT

METHOD, FORM = "sparse_lattice", Expectation

# Typical times in nanoseconds, by dimension: of the set-up and the empty cells, and per component.
_FIXED_TIMES = 3e5, 5e5, 8e5, 4e6
_COMPONENT_TIMES = 10, 150, 1e3, 1.5e4
_UNEQUAL_TIME_FACTOR = 20  # Without a shared covariance, densities do not factorise by axis.
_EVALUATION_TIME_NS = 0.25
# The lattice resolves a Gaussian in cells up to 4^(1/3) times wider than its sublattices do. Their
# aliasing, which is the error estimate, averages out over many components.
_WIDTH_FACTOR = 1.45
_CHUNK_CELL_COUNT = 2**12
_TYPICAL_LOG_DENSITY = 10  # In magnitude. Omitted mass changes an integral by this factor more.
_MAX_LOG_RATIO = 6.0  # Where log p/q is larger, q is evaluated again, to a relative error.


def estimate_cost(request: Request, form: Expectation) -> float:
    """Return the typical time. Components of very different scales take longer."""
    index = request.dimension - 1
    if form.coordinates or index >= len(_FIXED_TIMES):
        return math.inf
    time_ns = _FIXED_TIMES[index]
    time_ns += _COMPONENT_TIMES[index] * sum([g.n_components for g in request.mixtures])
    large = [g for g in request.mixtures if g.n_components > MAX_SMALL_COMPONENTS]
    if large and all(map(has_equal_covariances, large)):
        return time_ns
    return _UNEQUAL_TIME_FACTOR * time_ns if index < MAX_DIMENSION or not large else math.inf


def integrate(request: Request, form: Expectation, indices: Array) -> Array:
    """Integrate each index on a lattice of its own."""
    return integrate_each(partial(_integrate_mixtures, request, form), request, indices)


def _integrate_mixtures(
    request: Request, form: Expectation, mixtures: Sequence[Components]
) -> Array | None:
    tolerance = get_min_tolerance(request)
    if form.support_count == len(mixtures):
        mixtures = close_gaps(mixtures, tolerance)
    domain = create_domain(request, mixtures, form.support_count, mixtures[0].find_centre())
    if domain is None:
        return None
    first_width = _WIDTH_FACTOR * get_max_cell_width(request.dimension) * domain.min_deviation
    remaining = min(request.max_evaluations, request.fallback_time_ns / _EVALUATION_TIME_NS)
    densities: list[CellDensity] = []

    def sum_lattice(spacing: float, _: Array) -> Array | None:
        nonlocal remaining
        width = spacing * first_width
        if (corners := list_cells(domain, width, remaining / LANE_COUNT)) is None:
            return None
        evaluation_count = sum(
            count_evaluations(len(g.weights), len(corners), reach / width)
            for g, reach in zip(domain.mixtures, domain.reaches, strict=True)
        )
        if (remaining := remaining - evaluation_count) < 0:
            return None
        densities[:] = densities or map(create_cell_density, domain.mixtures)
        sums = _sum_cells(form, densities, corners, width, tolerance)
        return reduce_sublattices(sums, evaluation_count)

    results = refine_lattice(request, sum_lattice, np.ones((1, 1), bool), domain.tail_error).ravel()
    if coefficient := request.measure.log_determinant_coefficient:
        results[VALUE] -= coefficient * np.linalg.slogdet(domain.transform)[1]
    return results


def _sum_cells(
    form: Expectation, densities: Sequence[CellDensity], corners: Array, width: float, tol: float
) -> Array:
    """Return the integral by each sublattice, shape (SUBLATTICE_COUNT, 1, 1)."""
    (cell_count, dimension), sums = corners.shape, np.zeros(LANE_COUNT)
    log_error = math.log(NEGLIGIBLE_FRACTION * tol / _TYPICAL_LOG_DENSITY)
    omission = Omission(log_error, log_error - math.log(cell_count * width**dimension))
    for block in iterate_blocks(cell_count, _CHUNK_CELL_COUNT):
        chunk = corners[block]
        if form.support_count < len(densities):
            logs = _evaluate_uncovered_pair(densities, chunk, width, omission)
        else:
            logs = [each.evaluate_to_absolute_error(chunk, width, omission) for each in densities]
        values = form.evaluate(*logs)
        for log_density in logs[: form.support_count]:
            sums += (np.exp(log_density) * values).sum(axis=0)
    node_volume = width**dimension * SUBLATTICE_COUNT / LANE_COUNT
    return sums.reshape(-1, SUBLATTICE_COUNT, 1, 1).sum(axis=0) * (node_volume / form.support_count)


def _evaluate_uncovered_pair(
    densities: Sequence[CellDensity], corners: Array, width: float, omission: Omission
) -> list[Array]:
    """Return log p and log q. An error in q changes p log q by that error times p / q."""
    (p, q), q_omission = densities, Omission(*(limit - _MAX_LOG_RATIO for limit in omission))
    log_p = p.evaluate_to_absolute_error(corners, width, omission)
    log_q = q.evaluate_to_absolute_error(corners, width, q_omission)
    log_q = np.maximum(log_q, q_omission.log_density)
    # Far from q, even the lightest component of p can decide the divergence.
    is_needed = log_p > min(omission.log_density, p.min_log_peak + omission.log_mass)
    is_small = log_q <= np.maximum(log_p - _MAX_LOG_RATIO, q_omission.log_density)
    if len(cells := np.flatnonzero((is_needed & is_small).any(axis=1))):
        # An error in log q counts in proportion to p.
        log_errors = (omission.log_density - log_p[cells].max(axis=1)).clip(omission.log_mass, 0)
        log_q[cells] = q.evaluate_to_relative_error(corners[cells], width, log_errors)
    return [log_p, log_q]
