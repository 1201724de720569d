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
from hermix.cubature.lattice.cell_density import CellDensity, count_evaluations, create_cell_density
from hermix.cubature.lattice.domain import create_domain, list_cells
from hermix.cubature.lattice.refinement import get_min_tolerance, refine_lattice
from hermix.cubature.protocol import VALUE, Expectation, Request
from hermix.kernels.cubature.lattice import SUBLATTICE_COUNT, get_max_cell_width
from hermix.kernels.runtime.simd import LANE_COUNT

METHOD, FORM = "sparse_lattice", Expectation

# Typical times in nanoseconds, by dimension: of the set-up and the empty cells, and per component.
_FIXED_TIMES = 1e6, 1e7, 5e7, 1e8
_COMPONENT_TIMES = 10, 1e3, 1e4, 4e4
_EVALUATION_TIME_NS = 0.25
_MAX_UNEQUAL_COMPONENTS = 256  # In four dimensions. A shared covariance is much cheaper there.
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
    counts = [g.n_components for g in request.mixtures]
    if index == len(_FIXED_TIMES) - 1:
        for g, count in zip(request.mixtures, counts, strict=True):
            if count > _MAX_UNEQUAL_COMPONENTS and not has_equal_covariances(g):
                return math.inf
    return _FIXED_TIMES[index] + sum(counts) * _COMPONENT_TIMES[index]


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

    def sum_sublattices(spacing: float, _: Array) -> tuple[Array, float] | None:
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
        return _sum_cells(form, densities, corners, width, tolerance), evaluation_count

    results = refine_lattice(request, sum_sublattices, np.ones(1, bool), domain.tail_error)[:, 0]
    if coefficient := request.measure.log_determinant_coefficient:
        results[VALUE] -= coefficient * np.linalg.slogdet(domain.transform)[1]
    return results


def _sum_cells(
    form: Expectation, densities: Sequence[CellDensity], corners: Array, width: float, tol: float
) -> Array:
    """Return the integral by each sublattice, shape (SUBLATTICE_COUNT, 1)."""
    (cell_count, dimension), sums = corners.shape, np.zeros(LANE_COUNT)
    log_error = math.log(NEGLIGIBLE_FRACTION * tol / _TYPICAL_LOG_DENSITY)
    log_floor = log_error - math.log(cell_count * width**dimension)
    for block in iterate_blocks(cell_count, _CHUNK_CELL_COUNT):
        chunk = corners[block]
        if form.support_count < len(densities):
            logs = _evaluate_uncovered_pair(densities, chunk, width, log_error, log_floor)
        else:
            logs = [each.evaluate_to_absolute_error(chunk, width, log_floor) for each in densities]
        values = form.evaluate(*logs)
        for log_density in logs[: form.support_count]:
            sums += (np.exp(log_density) * values).sum(axis=0)
    node_volume = width**dimension * SUBLATTICE_COUNT / LANE_COUNT
    return sums.reshape(-1, SUBLATTICE_COUNT, 1).sum(axis=0) * (node_volume / form.support_count)


def _evaluate_uncovered_pair(
    densities: Sequence[CellDensity],
    corners: Array,
    width: float,
    log_error: float,
    log_floor: float,
) -> list[Array]:
    """Return log p and log q. An error in q changes p log q by that error times p / q."""
    (p, q), q_floor = densities, log_floor - _MAX_LOG_RATIO
    log_p = p.evaluate_to_absolute_error(corners, width, log_floor)
    log_q = np.maximum(q.evaluate_to_absolute_error(corners, width, q_floor), q_floor)
    # Far from q, even the lightest component of p can decide the divergence.
    min_log_p = min(log_floor, p.min_log_peak + log_error)
    is_unresolved = (
        (log_p > min_log_p) & (log_q <= np.maximum(log_p - _MAX_LOG_RATIO, q_floor))
    ).any(axis=1)
    if is_unresolved.any():
        log_q[is_unresolved] = q.evaluate_to_relative_error(
            corners[is_unresolved], width, log_error
        )
    return [log_p, log_q]
