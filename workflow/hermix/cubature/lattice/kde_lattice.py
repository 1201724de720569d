"""Integrals over one or two large mixtures in up to three dimensions, in time linear in K.

One lattice covers the mixtures. Only the cells near a component are visited, and each cell
evaluates only the components that matter to it.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.kde_components import (
    NEGLIGIBLE_FRACTION,
    Components,
    compute_envelope,
    is_rounding_negligible,
)
from hermix.cubature.lattice.kde_cells import CellDensity, count_evaluations, create_cell_density
from hermix.kernels.cubature import lattice
from hermix.kernels.cubature.adaptive import ROUNDING_ERROR
from hermix.kernels.runtime.simd import LANE_COUNT

_MAX_CELL_COUNT = 3e7
# The lattice resolves a Gaussian in cells up to 4^(1/3) times wider than its sublattices do. Their
# aliasing, which is the error estimate, averages out over many components.
_WIDTH_FACTOR = 1.45
_MAX_INTERVAL_CELL_COUNT = 256  # In a shorter interval, finding the empty cells saves no time.
_CHUNK_CELL_COUNT = 2**16
_MAX_CONDITION_NUMBER = 1e8  # Of one mean covariance relative to the other.
_MIN_ERROR = 100 * ROUNDING_ERROR  # Relative. A finer lattice cannot reduce an error below this.
_TYPICAL_LOG_DENSITY = 10  # In magnitude. Omitted mass changes an integral by this factor more.
_MAX_LOG_RATIO = 6.0  # Where log p/q is larger, q is evaluated again, to a relative error.
# Beyond this many evaluations per pair of components, integrating term by term is faster.
_MAX_EVALUATIONS_PER_PAIR = 200


class LatticeIntegrand(NamedTuple):
    """A function of the mixtures' log-densities."""

    evaluate: Callable[..., Array]
    # It vanishes outside the first mixture, and depends on the second's log-density however low
    # that is. Its tolerance is relative above 1.
    is_divergence: bool = False
    # Its integral increases by the log-determinant of a linear map. Otherwise it is invariant.
    is_entropy: bool = False


def integrate_on_lattice(
    integrand: LatticeIntegrand, mixtures: Sequence[Components], tol: float, max_evaluations: float
) -> tuple[float, float] | None:
    """Return the best integral within `max_evaluations` and its error, or None if there is none."""
    if (transform := _choose_transform(mixtures)) is None:
        return None
    centre, dimension = mixtures[0].find_centre(), len(transform)
    mixtures = [g.apply_transform(transform, centre) for g in mixtures]
    supports = mixtures[:1] if integrand.is_divergence else mixtures
    min_variance = min(map(_compute_min_variance, mixtures))
    min_deviation = math.sqrt(max(min_variance, 1e-300))
    if not all(is_rounding_negligible(g.means, tol, min_deviation) for g in supports):
        return None
    envelopes = [compute_envelope(g) for g in mixtures]
    # In the tails of the first mixture, the second's log-density falls this many times faster.
    tail_factor = (envelopes[0].max() / min_deviation) ** 2 if integrand.is_divergence else 1
    radius = lattice.choose_radius(tol / tail_factor)
    component_count = sum(len(g.weights) for g in mixtures)
    remaining = min(max_evaluations, _MAX_EVALUATIONS_PER_PAIR * component_count**2)
    width = _WIDTH_FACTOR * lattice.get_max_cell_width(dimension) * min_deviation
    densities: list[CellDensity] = []
    result = None
    while True:
        reaches = [radius / width * envelope for envelope in envelopes]  # In cells.
        if (corners := _list_cells(supports, reaches, width, remaining)) is None:
            return result
        costs = [
            count_evaluations(len(g.weights), len(corners), reach)
            for g, reach in zip(mixtures, reaches, strict=True)
        ]
        if (remaining := remaining - sum(costs)) < 0:
            return result
        densities = densities or [create_cell_density(g) for g in mixtures]
        value, error = _sum_cells(integrand, densities, corners, width, tol)
        if integrand.is_entropy:
            value -= np.linalg.slogdet(transform)[1]
        scale = max(1, value) if integrand.is_divergence else 1
        error += scale * tail_factor * lattice.bound_tail_error(radius) + NEGLIGIBLE_FRACTION * tol
        result = value, error + _MIN_ERROR * (1 + abs(value))
        if error <= max(tol * scale, _MIN_ERROR * (1 + abs(value))):
            return result
        width /= 2 ** (1 / dimension)


def _choose_transform(mixtures: Sequence[Components]) -> Array | None:
    """Return a matrix that diagonalises each mean covariance, and whitens the narrower one."""
    if all(g.covariances.size == 1 for g in mixtures):  # Scalars need no factorisation.
        variances = [g.covariances.item() for g in mixtures]
        is_well_conditioned = max(variances) <= _MAX_CONDITION_NUMBER * min(variances)
        return np.array([[min(variances) ** -0.5]]) if is_well_conditioned else None
    first, *others = (np.linalg.cholesky(g.covariances.mean(axis=0)) for g in mixtures)
    transform = np.linalg.inv(first)
    for factor in others:
        rotation, deviations, _ = np.linalg.svd(transform @ factor)
        if not deviations[0] <= math.sqrt(_MAX_CONDITION_NUMBER) * deviations[-1]:
            return None
        transform = rotation.T @ transform / np.minimum(deviations, 1)[:, None]
    return transform


def _compute_min_variance(g: Components) -> float:
    """Return the least variance in any direction. Equal covariances must be diagonal."""
    if len(g.covariances) == 1:
        return float(min(g.covariances[0].diagonal()))
    return float(np.linalg.eigvalsh(g.covariances).min())


def _list_cells(
    mixtures: Sequence[Components], reaches: Sequence[Array], width: float, max_evaluations: float
) -> Array | None:
    """Return the corners of the cells within reach of a mean, or None if there are too many."""
    if len(reaches[0]) == 1:
        margin = max(reach[0] for reach in reaches[: len(mixtures)])
        first = math.floor(min(g.means.min() for g in mixtures) / width - margin)
        last = math.floor(max(g.means.max() for g in mixtures) / width + margin)
        if last - first < _MAX_INTERVAL_CELL_COUNT:
            return np.arange(first, last + 1)[:, None] * width
    indices = [np.floor(g.means.T / width, order="C") for g in mixtures]
    margins = np.ceil(np.max(reaches[: len(mixtures)], axis=0))
    origin = np.min([index.min(axis=1) for index in indices], axis=0) - margins
    shape = np.max([index.max(axis=1) for index in indices], axis=0) + margins + 1 - origin
    if np.log2(shape).sum() > 62:
        return None
    shape, max_count = shape.astype(np.int64), min(_MAX_CELL_COUNT, max_evaluations)
    strides, parts = np.cumprod([1, *shape[:0:-1]])[::-1], []
    for index, reach in zip(indices, reaches, strict=False):
        keys = _sort_unique(strides @ (index - origin[:, None]).astype(np.int64))
        for stride, step_count in zip(strides, np.ceil(reach), strict=True):
            if len(keys) * (2 * step_count + 1) > max_count:
                return None
            keys = _sort_unique(
                keys + stride * np.arange(-step_count, step_count + 1, dtype=int)[:, None]
            )
        parts.append(keys)
    keys = _sort_unique(np.concatenate(parts))
    return (np.column_stack(np.unravel_index(keys, shape)) + origin) * width


def _sort_unique(keys: Array) -> Array:
    """Return the distinct keys. Sorting is several times faster than the hashing of np.unique."""
    keys = np.sort(keys, axis=None)
    return keys[np.append(True, keys[1:] != keys[:-1])]


def _sum_cells(
    integrand: LatticeIntegrand,
    densities: Sequence[CellDensity],
    corners: Array,
    width: float,
    tol: float,
) -> tuple[float, float]:
    """Return the lattice sum and its error estimate."""
    (cell_count, dimension), sums = corners.shape, np.zeros(LANE_COUNT)
    log_error = math.log(NEGLIGIBLE_FRACTION * tol / _TYPICAL_LOG_DENSITY)
    log_floor = log_error - math.log(cell_count * width**dimension)
    for block in iterate_blocks(cell_count, _CHUNK_CELL_COUNT):
        chunk = corners[block]
        if integrand.is_divergence:
            logs = _evaluate_divergence_pair(densities, chunk, width, log_error, log_floor)
        else:
            logs = [each.evaluate_to_absolute_error(chunk, width, log_floor) for each in densities]
        sums += integrand.evaluate(*logs).sum(axis=0)
    return lattice.estimate_from_lanes(sums * width**dimension / LANE_COUNT)


def _evaluate_divergence_pair(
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
