"""Pairwise KL divergences in up to three dimensions, on one lattice that all pairs share.

Each mixture's density is then evaluated once, and the sums for all pairs are a matrix product.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial.distance import cdist

from hermix._progress import iterate_blocks
from hermix._typing import Array, Shape
from hermix.cubature.componentwise.integrands import PRUNED_FRACTION
from hermix.kernels.cubature import lattice
from hermix.kernels.cubature.adaptive import ROUNDING_ERROR
from hermix.kernels.runtime.elementary import MIN_EXPONENT
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import MAX_WHITENED_MEAN, GaussianMixture
from hermix.mixture.pairing import broadcast_indices

_MIN_REUSE = 4  # Pairs per mixture.
_BLOCK_ELEMENTS = 2**19
_REFINEMENT_FACTOR = 3  # In the number of nodes.
_MAX_CELL_COUNT = 2**21
_MAX_EMPTY_RATIO = 8  # Of the cells in the bounding box to the cells that the budget allows.
_MIN_RADIUS, _RADIUS_STEP = 4.0, 0.25  # In standard deviations.
_MAX_LOG_WEIGHT = 745  # The magnitude of the logarithm of the smallest float.

# The cost model, in density evaluations.
_NODES_PER_TERM = 300, 6000, 30_000  # Typical of term-by-term integration, by dimension.
_NODE_OVERHEAD = 8
_PRODUCT_COST = 0.1


class _Region(NamedTuple):
    """Balls that hold nearly all the mass of each p, in the coordinates u of x = axes · u."""

    axes: Array
    centres: Array
    radii: Array
    tail_error: float
    p_cell_widths: Array  # For each mixture, the width that resolves its narrowest component.
    q_cell_widths: Array


def can_share_lattice(p: GaussianMixture, q: GaussianMixture, batch_shape: Shape) -> bool:
    """Return whether the pairs form a matrix that reuses each mixture, in few enough dimensions."""
    pair_count, p_count, q_count = map(math.prod, (batch_shape, p.batch_shape, q.batch_shape))
    is_reused = pair_count > _MIN_REUSE * (p_count + q_count) and p_count * q_count == pair_count
    return is_reused and p.dimension <= lattice.MAX_DIMENSION


def integrate_divergence_matrix(
    p: GaussianMixture, q: GaussianMixture, batch_shape: Shape, tol: float, max_evaluations: float
) -> Array:
    """Return the flat values and errors, shape (2, pairs), of pairs that can share a lattice.

    The lattice is refined while that is cheaper than integrating the remaining pairs term by term.
    Their errors exceed the tolerance, and are infinite where the lattice missed a component.
    """
    p_count, q_count = math.prod(p.batch_shape), math.prod(q.batch_shape)
    pair_indices = broadcast_indices(p, batch_shape), broadcast_indices(q, batch_shape)
    p, q = (g[np.unravel_index(np.arange(math.prod(g.batch_shape)), g.batch_shape)] for g in (p, q))
    if (region := _find_region(p, q, tol)) is None:
        return np.full((2, p_count * q_count), [[math.nan], [math.inf]])
    p_cost, q_cost = p.n_components + _NODE_OVERHEAD, q.n_components + _NODE_OVERHEAD
    pair_cost = p.n_components * (p_cost + q.n_components) * _NODES_PER_TERM[p.dimension - 1]
    resolving_widths = np.minimum.outer(region.p_cell_widths, region.q_cell_widths)
    refinement = _REFINEMENT_FACTOR ** (1 / p.dimension)
    cell_width = max(resolving_widths.min(), np.median(resolving_widths) / refinement)
    results = np.full((2, p_count, q_count), [[[0.0]], [[math.inf]]])
    while (is_pending := ~(results[1] <= tol * np.maximum(1, results[0]))).any():
        rows, columns = (np.flatnonzero(is_pending.any(axis=axis)) for axis in (1, 0))
        node_cost = len(rows) * (p_cost + _PRODUCT_COST * len(columns)) + len(columns) * q_cost
        budget = is_pending.sum() * min(pair_cost, max_evaluations)
        if (cells := _list_cells(region, cell_width, budget / (LANE_COUNT * node_cost))) is None:
            break
        block = np.ix_(rows, columns)
        values, errors = _sum_on_lattice(p[rows], q[columns], region, cells, cell_width)
        is_improved = (cell_width <= resolving_widths[block]) & (errors < results[1][block])
        results[:, *block] = np.where(is_improved, [values, errors], results[:, *block])
        cell_width /= refinement
    return results[:, *pair_indices]


def _find_region(p: GaussianMixture, q: GaussianMixture, tol: float) -> _Region | None:
    """Return None if the components' scales or locations differ too much for one lattice."""
    variances, rotation = np.linalg.eigh(p.covariances.mean(axis=(0, 1)))
    if not variances[0] > variances[-1] / MAX_WHITENED_MEAN**2:
        return None
    axes, whitening = rotation * np.sqrt(variances), rotation.T / np.sqrt(variances)[:, None]
    means = [g.means @ whitening.T for g in (p, q)]
    singular_values = [np.linalg.svdvals(whitening @ g.cholesky) for g in (p, q)]
    min_scales = [values[..., -1].min(axis=1) for values in singular_values]
    min_scale = min(scales.min() for scales in min_scales)
    if not max(np.abs(array).max() for array in means) < MAX_WHITENED_MEAN * min_scale:
        return None
    max_scales = singular_values[0][..., 0].ravel()
    diameter = np.ptp(np.concatenate(means, axis=None)) + max_scales.max()
    # In the tails, |log p - log q| grows no faster than this many times a standard log-density.
    tail_factor = _MAX_LOG_WEIGHT + p.dimension * (diameter / min_scale) ** 2
    radius = _MIN_RADIUS
    while (tail_error := tail_factor * lattice.bound_tail_error(radius)) > PRUNED_FRACTION * tol:
        radius += _RADIUS_STEP
    p_widths, q_widths = (lattice.get_max_cell_width(p.dimension) * s for s in min_scales)
    centres = means[0].reshape(-1, p.dimension)
    return _Region(axes, centres, radius * max_scales, tail_error, p_widths, q_widths)


def _list_cells(region: _Region, cell_width: float, max_count: float) -> Array | None:
    """Return the lower corners of the cells that meet a ball, or None if there are too many."""
    lower = (region.centres - region.radii[:, None]).min(axis=0)
    counts = ((region.centres + region.radii[:, None]).max(axis=0) - lower) // cell_width + 1
    if not counts.prod() <= min(_MAX_EMPTY_RATIO * max_count, _MAX_CELL_COUNT):
        return None
    corners = lower + cell_width * np.indices(counts.astype(int)).reshape(len(lower), -1).T
    limits = region.radii + cell_width * math.sqrt(len(lower)) / 2
    blocks = np.array_split(corners, 1 + len(corners) * len(limits) // _BLOCK_ELEMENTS)
    cells = np.concatenate(
        [b[(cdist(b + cell_width / 2, region.centres) < limits).any(axis=1)] for b in blocks]
    )
    return cells if len(cells) <= max_count else None


def _sum_on_lattice(
    p: GaussianMixture, q: GaussianMixture, region: _Region, cells: Array, cell_width: float
) -> tuple[Array, Array]:
    """Return the divergence of each p from each q, and its error."""
    dimension, (p_count,), (q_count,) = p.dimension, p.batch_shape, q.batch_shape
    offsets = cell_width * lattice.OFFSETS[dimension - 1, :dimension].T
    sums = np.zeros((lattice.SUBLATTICE_COUNT, p_count, q_count))
    log_volume = np.linalg.slogdet(cell_width * region.axes)[1] + math.log(len(sums) / LANE_COUNT)
    block_size = max(_BLOCK_ELEMENTS // (LANE_COUNT * (p_count + q_count)), 64)
    for block in iterate_blocks(len(cells), block_size):
        for index in range(len(sums)):
            nodes = (cells[block, None] + offsets[index :: len(sums)]).reshape(-1, dimension)
            log_p, log_q = (g.log_density(nodes @ region.axes.T) for g in (p, q))
            masses = np.exp(np.maximum(log_p + log_volume, MIN_EXPONENT))
            sums[index] += np.vecdot(masses, log_p)[:, None] - masses @ log_q.T
    values = sums.mean(axis=0)
    rounding_error = _MAX_LOG_WEIGHT * ROUNDING_ERROR * (1 + np.abs(values))
    errors = np.abs(sums - values).max(axis=0) + region.tail_error + rounding_error
    return np.maximum(values, 0), errors
