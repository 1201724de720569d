"""The coordinates of a lattice that covers several mixtures, and the cells that it needs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.cubature.components import Components, is_rounding_negligible
from hermix.cubature.lattice.refinement import choose_tail, get_min_tolerance
from hermix.cubature.protocol import Request

_MAX_CELL_COUNT = 3e7
_MAX_INTERVAL_CELL_COUNT = 256  # In a shorter interval, finding the empty cells saves no time.
_MAX_SCALE_RATIO = 1e4  # Among the axes, of one mixture's mean factor relative to the other's.


class Domain(NamedTuple):
    """Mixtures in coordinates where their components are as nearly spherical as possible."""

    transform: Array  # (d, d): from the original coordinates
    mixtures: list[Components]
    support_count: int  # The lattice covers this many leading mixtures.
    min_deviations: list[Array]  # For each factor of each mixture, in its narrowest direction.
    min_deviation: float
    radius: float  # Of the region around each component, in its standard deviations.
    reaches: list[Array]  # For each mixture, the half-widths of a box that holds every such region.
    tail_error: float


def create_domain(
    request: Request, mixtures: Sequence[Components], support_count: int, centre: Array
) -> Domain | None:
    """Return None if the components' scales or locations differ too much for one lattice."""
    if (transform := _choose_transform(mixtures)) is None:
        return None
    mixtures = [g.apply_transform(transform, centre) for g in mixtures]
    min_deviations = [_compute_min_deviations(g) for g in mixtures]
    min_deviation = float(min(deviations.min() for deviations in min_deviations))
    max_error = get_min_tolerance(request) * min_deviation
    for g in mixtures[:support_count]:
        if not is_rounding_negligible(g.means, transform, max_error):
            return None
    envelopes = [g.compute_envelope() for g in mixtures]
    # In the tails of the first mixture, the log-density of an uncovered one falls faster.
    tail_factor = (envelopes[0].max() / min_deviation) ** 2 if support_count < len(mixtures) else 1
    radius, tail_error = choose_tail(request, tail_factor)
    reaches = [radius * envelope for envelope in envelopes]
    return Domain(
        transform,
        mixtures,
        support_count,
        min_deviations,
        min_deviation,
        radius,
        reaches,
        tail_error,
    )


def _choose_transform(mixtures: Sequence[Components]) -> Array | None:
    """Return a matrix that diagonalises each mean covariance, and whitens the narrower one."""
    if all(g.factors.size == 1 for g in mixtures):  # Scalars need no factorisation.
        deviations = [g.factors.item() for g in mixtures]
        is_well_conditioned = max(deviations) <= _MAX_SCALE_RATIO * min(deviations)
        return np.array([[1 / min(deviations)]]) if is_well_conditioned else None
    first, *others = (g.compute_mean_factor() for g in mixtures)
    transform = np.linalg.inv(first)
    for factor in others:
        rotation, ratios, _ = np.linalg.svd(transform @ factor)
        if not ratios[0] <= _MAX_SCALE_RATIO * ratios[-1]:
            return None
        transform = rotation.T @ transform / np.minimum(ratios, 1)[:, None]
    return transform


def _compute_min_deviations(g: Components) -> Array:
    """Return each factor's least standard deviation. A shared covariance must be diagonal."""
    if g.has_shared_factor:
        return g.compute_deviations().min(axis=1)
    return np.sqrt(np.maximum(np.linalg.eigvalsh(g.factors @ g.factors.mT)[:, 0], 0))


def list_cells(domain: Domain, width: float, max_count: float) -> Array | None:
    """Return the lower corners of the cells near a component, or None if there are too many."""
    mixtures = domain.mixtures[: domain.support_count]
    reaches = [reach / width for reach in domain.reaches[: domain.support_count]]
    if len(reaches[0]) == 1:
        margin = max(reach[0] for reach in reaches)
        first = math.floor(min(g.means.min() for g in mixtures) / width - margin)
        last = math.floor(max(g.means.max() for g in mixtures) / width + margin)
        if last - first < min(_MAX_INTERVAL_CELL_COUNT, max_count):
            return np.arange(first, last + 1)[:, None] * width
    indices = [np.floor(g.means.T / width, order="C") for g in mixtures]
    margins = np.ceil(np.max(reaches, axis=0))
    origin = np.min([index.min(axis=1) for index in indices], axis=0) - margins
    shape = np.max([index.max(axis=1) for index in indices], axis=0) + margins + 1 - origin
    if np.log2(shape).sum() > 62:
        return None
    # Each cell is one integer key. The keys of the means are dilated along one axis at a time.
    shape, max_count = shape.astype(np.int64), min(_MAX_CELL_COUNT, max_count)
    strides, parts = np.cumprod([1, *shape[:0:-1]])[::-1], []
    for index, reach in zip(indices, reaches, strict=True):
        keys = _sort_unique(strides @ (index - origin[:, None]).astype(np.int64))
        for stride, step_count in zip(strides, np.ceil(reach), strict=True):
            if len(keys) * (2 * step_count + 1) > _MAX_CELL_COUNT or len(keys) > max_count:
                return None
            keys = _sort_unique(
                keys + stride * np.arange(-step_count, step_count + 1, dtype=int)[:, None]
            )
        parts.append(keys)
    keys = _sort_unique(np.concatenate(parts))
    if len(keys) > max_count:
        return None
    return (np.column_stack(np.unravel_index(keys, shape)) + origin) * width


def _sort_unique(keys: Array) -> Array:
    """Return the distinct keys. Sorting is several times faster than the hashing of np.unique."""
    keys = np.sort(keys, axis=None)
    return keys[np.append(True, keys[1:] != keys[:-1])]
