"""Plan the factorised evaluation of the paper's rule: which axes, and what the lanes hold."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.cubature.fixed.rules import build_tensor_grid, get_gauss_hermite_rule
from hermix.kernels.cubature.tensor_grid import (
    InnerGrid,
    integrate_grid_by_mixtures,
    integrate_grid_by_terms,
)
from hermix.kernels.gaussian.components import can_fit_in_lanes
from hermix.kernels.runtime.simd import LANE_COUNT

_MAX_ORDER = 21  # Beyond this, the factors of ordinary mixtures overflow at the outermost nodes.
_MAX_INNER_NODE_COUNT = 750  # Their sums then stay in the L2 cache.
_MAX_OUTER_NODE_COUNT = 2**16
_MAX_GROUP_SIZE = 16  # Nodes that share a logarithm. Their product overflows above e⁷⁰⁰.
_EXP_COST = 13  # Costs are in operations on one SIMD vector.
_CALL_COST = 2000  # Of this kernel's longer argument list and buffers.
_OPERATION_TIME_NS = 2.5


class _Plan(NamedTuple):
    cost: float
    has_mixture_lanes: bool
    outer_nodes: Array
    inner_grid: tuple[Any, ...]  # A plain tuple, which numba dispatches on much faster.


def integrate_tensor_grid(mixtures: Array, dimension: int, order: int) -> Array | None:
    """Return the paper's estimate for packed mixtures, or None if factorising saves no time.

    An estimate is NaN if its density ratios overflow.
    """
    batch_size, component_count, _ = mixtures.shape
    plan = _choose_plan(batch_size, component_count, dimension, order, can_fit_in_lanes(mixtures))
    if plan is None:
        return None
    if plan.has_mixture_lanes:
        kernel, item_count = integrate_grid_by_mixtures, _count_tiles(batch_size)
        out = np.empty((item_count, LANE_COUNT))
    else:
        kernel = integrate_grid_by_terms
        out = np.empty((batch_size, _count_tiles(component_count * len(plan.outer_nodes))))
        item_count = out.size
    arguments = mixtures, plan.outer_nodes, out, plan.inner_grid
    run_parallel(kernel, item_count, plan.cost * _OPERATION_TIME_NS, *arguments)
    return out.ravel()[:batch_size] if plan.has_mixture_lanes else np.add.reduce(out, axis=1)


def _count_tiles(count: int) -> int:
    return -(-count // LANE_COUNT)


@lru_cache(maxsize=64)
def _choose_plan(
    batch_size: int, component_count: int, dimension: int, order: int, fits_in_lanes: bool
) -> _Plan | None:
    if not 2 <= order <= _MAX_ORDER:
        return None
    candidates = []
    for axis_count in range(1, min(dimension, int(math.log(_MAX_INNER_NODE_COUNT, order))) + 1):
        if (outer_count := order ** (dimension - axis_count)) > _MAX_OUTER_NODE_COUNT:
            continue
        pair_cost, term_cost = _estimate_costs(dimension, order, axis_count)
        term_count = component_count * outer_count
        gather_cost = 3 * (dimension**2 / 2 + 3 * dimension + 3)
        tile_cost = component_count * pair_cost + term_cost
        cost = batch_size * _count_tiles(term_count) * (tile_cost + gather_cost)
        candidates.append((cost, False, axis_count))
        if fits_in_lanes:  # This layout skips each component's ratio to itself.
            cost = _count_tiles(batch_size) * term_count * (tile_cost - pair_cost)
            candidates.append((cost, True, axis_count))
    direct_tiles = (
        _count_tiles(batch_size * component_count * order**dimension) if candidates else 0
    )
    direct_cost = direct_tiles * _estimate_direct_cost(component_count, dimension)
    if not candidates or min(candidates)[0] + _CALL_COST > direct_cost:
        return None
    cost, has_mixture_lanes, axis_count = min(candidates)
    return _Plan(cost, has_mixture_lanes, *_build_grids(dimension, order, axis_count))


def _estimate_costs(dimension: int, order: int, axis_count: int) -> tuple[float, float]:
    """Return the cost of one pair of components, and the further cost of one term."""
    node_count, product_count = order**axis_count, math.comb(order // 2 + 1, 2)
    exp_count: float = axis_count * (order - order % 2) + order % 2
    exp_count += math.comb(axis_count, 2) * product_count * 1.3  # With their reciprocals.
    setup_cost = 20 + dimension * (dimension / 3 + 3) + axis_count**2 * (axis_count / 2 + 4)
    product_cost = 2.5 * node_count * (1 + (axis_count - 2) * 1.2 / order)
    term_cost = 40 + dimension * (dimension / 2 + 2) + 3 * node_count
    return setup_cost + _EXP_COST * exp_count + max(product_cost, 2 * order), term_cost


def _estimate_direct_cost(component_count: int, dimension: int) -> float:
    """Return the cost of a mixture's log-density at one node, with one exponential each."""
    whitening_cost = dimension * (dimension / 4 + 3)
    return component_count * (_EXP_COST + whitening_cost) + 2 * _EXP_COST + whitening_cost


@lru_cache(maxsize=16)
def _build_grids(dimension: int, order: int, axis_count: int) -> tuple[Array, tuple[Any, ...]]:
    outer_nodes, outer_weights = build_tensor_grid((order,) * (dimension - axis_count))
    inner_zeros = np.zeros((len(outer_nodes), axis_count))
    axis_nodes = get_gauss_hermite_rule(order)[0]
    signed_products = np.outer(axis_nodes, axis_nodes)
    products = np.unique(signed_products[signed_products > 0])
    ranks = np.searchsorted(products, np.abs(signed_products))
    product_indices = np.where(signed_products, 2 * ranks + 1 + (signed_products < 0), 0)
    nodes, weights = build_tensor_grid((order,) * axis_count)
    # Nodes have equal weights if they differ only in the signs and the order of coordinates.
    classes = np.unique(np.sort(np.abs(nodes), axis=1), axis=0, return_inverse=True)[1]
    members = classes.argsort(kind="stable")
    rank_in_class = np.arange(len(nodes)) - np.searchsorted(classes[members], classes[members])
    starts = np.flatnonzero(rank_in_class % _MAX_GROUP_SIZE == 0)
    grid = InnerGrid(
        axis_nodes=axis_nodes,
        nodes=nodes,
        products=products,
        product_indices=product_indices.ravel(),
        group_members=members,
        group_ends=np.append(starts[1:], len(nodes)),
        group_weights=weights[members[starts]],
        row_length=max(len(nodes) // order, order),
    )
    return np.column_stack([outer_nodes, inner_zeros, outer_weights]), tuple(grid)
