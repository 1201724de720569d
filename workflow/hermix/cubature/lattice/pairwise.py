"""A matrix of expectations in up to three dimensions, on one lattice that all pairs share.

Each mixture's density is then evaluated once, and the sums for all pairs are a matrix product.
"""

import math

import numpy as np
lazy from scipy.spatial.distance import cdist

from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.components import Components
from hermix.cubature.lattice.domain import Domain, create_domain, list_cells
from hermix.cubature.lattice.refinement import reduce_sublattices, refine_lattice
from hermix.cubature.protocol import Expectation, Request, allocate_results
from hermix.kernels.cubature import lattice
from hermix.kernels.runtime.elementary import MIN_EXPONENT
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.pairing import broadcast_indices

METHOD, FORM = "pairwise_lattice", Expectation

_MIN_REUSE = 4  # Pairs per mixture.
_BLOCK_ELEMENTS = 2**19
_MAX_EMPTY_RATIO = 8  # Of the cells in the components' boxes to the cells that the budget allows.
_FIRST_NODE_RATIO = 3  # Of the first lattice's nodes to those that the median pair needs.
_MIN_NODE_COUNTS = 100, 1000, 8000  # Of a lattice, by dimension.
# Costs at one node, in density evaluations: of a mixture's logarithm, and of a pair's product.
_NODE_OVERHEAD, _PRODUCT_COST = 8, 0.1
_EVALUATION_TIME_NS = 0.3


def estimate_cost(request: Request, form: Expectation) -> float:
    """Return the time for each pair on the smallest lattice, if the batch is a matrix."""
    if not (form.is_linear and request.batch_shape and request.dimension <= lattice.MAX_DIMENSION):
        return math.inf
    counts = [math.prod(g.batch_shape) for g in request.mixtures]
    pair_count = math.prod(request.batch_shape)
    if pair_count <= _MIN_REUSE * sum(counts) or pair_count != math.prod(counts):
        return math.inf
    evaluation_count = _MIN_NODE_COUNTS[request.dimension - 1] * _count_node_work(request, *counts)
    return evaluation_count * _EVALUATION_TIME_NS / pair_count


def _count_node_work(request: Request, p_count: int, q_count: int) -> float:
    p_cost, q_cost = (g.n_components + _NODE_OVERHEAD for g in request.mixtures)
    return p_count * p_cost + q_count * q_cost + p_count * q_count * _PRODUCT_COST


def integrate(request: Request, form: Expectation, indices: Array) -> Array:
    """Refine the lattice while that is cheaper than integrating the remaining pairs singly."""
    pairs = tuple(broadcast_indices(g, request.batch_shape)[indices] for g in request.mixtures)
    p, q = (
        g[np.unravel_index(np.arange(math.prod(g.batch_shape)), g.batch_shape)]
        for g in request.mixtures
    )
    domain = create_domain(request, [_pool_components(p), _pool_components(q)], 1, np.zeros(1))
    if domain is None:
        return allocate_results(len(indices))
    p_scales, q_scales = (
        deviations.reshape(g.weights.shape).min(axis=1)
        for g, deviations in zip((p, q), domain.min_deviations, strict=True)
    )
    # For each pair, the cell width that resolves its narrowest component.
    max_widths = lattice.get_max_cell_width(p.dimension) * np.minimum.outer(p_scales, q_scales)
    first_width = np.median(max_widths) / _FIRST_NODE_RATIO ** (1 / p.dimension)
    first_width = max(max_widths.min(), first_width)
    pair_budget = min(request.fallback_time_ns / _EVALUATION_TIME_NS, request.max_evaluations)

    def sum_lattice(spacing: float, is_pending: Array) -> Array | None:
        rows, columns = (np.flatnonzero(is_pending.any(axis=axis)) for axis in (1, 0))
        cell_work = LANE_COUNT * _count_node_work(request, len(rows), len(columns))
        width, pending_count = spacing * first_width, np.count_nonzero(is_pending)
        corners = _list_cells_in_balls(domain, width, pending_count * pair_budget / cell_work)
        if corners is None:
            return None
        sums = np.full((lattice.SUBLATTICE_COUNT, *is_pending.shape), math.nan)
        sums[:, rows[:, None], columns] = _sum_cells(
            form, p[rows], q[columns], domain, corners, width
        )
        sums[:, width > max_widths] = math.nan
        return reduce_sublattices(sums, len(corners) * cell_work / pending_count)

    is_pending = np.zeros(max_widths.shape, bool)
    is_pending[pairs] = True
    results = refine_lattice(request, sum_lattice, is_pending, domain.tail_error)
    return results[:, pairs[0], pairs[1]]


def _pool_components(g: GaussianMixture) -> Components:
    """Return the components of every mixture in the batch."""
    means = g.means.reshape(-1, g.dimension)
    return Components(g.weights.ravel(), means, g.cholesky.reshape(*means.shape, g.dimension))


def _list_cells_in_balls(domain: Domain, width: float, max_count: float) -> Array | None:
    """Return the cells that meet a ball around a component of p, or None if there are too many."""
    if (corners := list_cells(domain, width, _MAX_EMPTY_RATIO * max_count)) is None:
        return None
    _, means, factors = domain.mixtures[0]
    limits = domain.radius * np.linalg.matrix_norm(factors, ord=2)
    limits += width * math.sqrt(means.shape[1]) / 2
    blocks = np.array_split(corners, 1 + len(corners) * len(limits) // _BLOCK_ELEMENTS)
    corners = np.concatenate(
        [b[(cdist(b + width / 2, means) < limits).any(axis=1)] for b in blocks]
    )
    return corners if len(corners) <= max_count else None


def _sum_cells(
    form: Expectation,
    p: GaussianMixture,
    q: GaussianMixture,
    domain: Domain,
    corners: Array,
    width: float,
) -> Array:
    """Return the integral by each sublattice for each p and each q."""
    dimension, (p_count,), (q_count,) = p.dimension, p.batch_shape, q.batch_shape
    axes = np.linalg.inv(domain.transform)
    offsets = width * lattice.OFFSETS[dimension - 1, :dimension].T
    sums = np.zeros((lattice.SUBLATTICE_COUNT, p_count, q_count))
    log_volume = np.linalg.slogdet(width * axes)[1] + math.log(len(sums) / LANE_COUNT)
    block_size = max(_BLOCK_ELEMENTS // (LANE_COUNT * (p_count + q_count)), 64)
    p_coefficient, q_coefficient = form.evaluate(*np.eye(2))
    for block in iterate_blocks(len(corners), block_size):
        for index in range(len(sums)):
            nodes = (corners[block, None] + offsets[index :: len(sums)]).reshape(-1, dimension)
            log_p, log_q = (g.log_density(nodes @ axes.T) for g in (p, q))
            masses = np.exp(np.maximum(log_p + log_volume, MIN_EXPONENT))
            sums[index] += p_coefficient * np.vecdot(masses, log_p)[:, None]
            sums[index] += q_coefficient * (masses @ log_q.T)
    return sums
