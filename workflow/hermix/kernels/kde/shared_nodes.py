"""The log-density of a mixture of unit Gaussians at every sum of a point and a node.

For a point u, a node y and a mean v, all relative to a local centre,

    exp(-|u + y - v|² / 2) = exp(-|u - v|² / 2) · exp(v·y) · exp(-u·y - |y|² / 2).

The sum over v is therefore a matrix product. A tile of points and a tile of nodes need two
exponentials per lane and mean, and one multiply-add for each of their LANE_COUNT² combinations.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_ZERO
from hermix.kernels.gaussian.density import allocate_workspace, compute_mixture_log_density
from hermix.kernels.gaussian.layout import LOG_PEAK, get_mean_entry, set_mean_entry
from hermix.kernels.kde.component_tree import MAX_DEPTH, ROOT, ComponentTree, find_next_leaf
from hermix.kernels.runtime.elementary import exp, log, maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    is_greater_in_all_lanes,
    sqrt,
)

_BLOCK_SIZE = 32  # Means per step of the product. Both factors then fit in the L1 cache.
_MAX_EXPONENT = 280.0  # Of |v·y|. Terms that `exp` clips are then below e⁻⁴⁰ of the sum.
_DIRECT_COST = 12  # The time of direct evaluation, relative to the matrix product.


@compile_inline
def _compute_squared_distance(row: Array, anchor: Array, offsets: Array) -> SimdVector:
    total = broadcast_lanes(0.0)
    for i in range(len(offsets)):
        difference = offsets[i] + (get_mean_entry(anchor, i) - get_mean_entry(row, i))
        total += difference * difference
    return total


@compile_inline
def _find_largest_terms(
    tree: ComponentTree, stack: Array, anchor: Array, offsets: Array, max_log_peak: float
) -> SimdVector:
    """Return the largest weighted log-density of any one component at each point."""
    largest, stack[0], depth = broadcast_lanes(LOG_ZERO), ROOT, 1
    while depth:
        cutoff = 2.0 * (max_log_peak - largest)
        first, end, depth = find_next_leaf(tree, stack, depth, anchor, offsets, cutoff)
        for j in range(first, end):
            row = tree.components[j]
            distance = _compute_squared_distance(row, anchor, offsets)
            largest = maximum(row[LOG_PEAK] - 0.5 * distance, largest)
    return largest


@compile_inline
def _list_neighbours(
    tree: ComponentTree, stack: Array, anchor: Array, offsets: Array, cutoff: SimdVector, out: Array
) -> int:
    """Index the components within the squared distance `cutoff` of any point, and count them."""
    count, stack[0], depth = 0, ROOT, 1
    while depth:
        first, end, depth = find_next_leaf(tree, stack, depth, anchor, offsets, cutoff)
        for j in range(first, end):
            row = tree.components[j]
            if not is_greater_in_all_lanes(_compute_squared_distance(row, anchor, offsets), cutoff):
                out[count] = j
                count += 1
    return count


@compile_inline
def _set_centroid(components: Array, indices: Array, dimension: int, row: Array) -> None:
    """Set the mean of `row` to the centroid of about LANE_COUNT of the indexed components."""
    sampled = indices[:: len(indices) // LANE_COUNT + 1]
    for i in range(dimension):
        total = 0.0
        for j in range(len(sampled)):
            total += get_mean_entry(components[sampled[j]], i)
        set_mean_entry(row, i, total / len(sampled))


@compile_inline
def _multiply_factors(
    components: Array,
    neighbours: Array,
    points: tuple[Array, Array, SimdVector, Array],
    nodes: Array,
    factors: Array,
    sums: Array,
) -> bool:
    """Add Σ_v w exp(-|u - v|² / 2 - shift) exp(v·y) to `sums`. Return False on overflow.

    `points` is (anchor, offsets, shift, origin). In v·y, v is relative to the mean of `origin`.
    """
    anchor, offsets, shift, origin = points
    point_factors, node_factors = as_lanes(factors[0]), as_lanes(factors[1])
    max_exponent = broadcast_lanes(0.0)
    for first in range(0, len(neighbours), _BLOCK_SIZE):
        block = neighbours[first : first + _BLOCK_SIZE]
        for j in range(len(block)):
            row = components[block[j]]
            distance = _compute_squared_distance(row, anchor, offsets)
            point_factors[j] = exp((row[LOG_PEAK] - shift) - 0.5 * distance)
        for tile in range(len(nodes)):
            for j in range(len(block)):
                row, exponent = components[block[j]], broadcast_lanes(0.0)
                for i in range(len(offsets)):
                    exponent += (get_mean_entry(row, i) - get_mean_entry(origin, i)) * nodes[
                        tile, i
                    ]
                max_exponent = maximum(max_exponent, exponent)
                node_factors[j] = exp(exponent)
            for m in range(LANE_COUNT):
                total = sums[tile, m]
                for j in range(len(block)):
                    total += point_factors[j] * factors[1, j, m]
                sums[tile, m] = total
        if not is_greater_in_all_lanes(_MAX_EXPONENT, max_exponent):
            return False
    return True


@compile_kernel
def fill_shared_log_densities(
    start: int,
    stop: int,
    tree: ComponentTree,
    points: Array,
    nodes: Array,
    limits: tuple[float, float],
    out: Array,
) -> int:
    """Set out[t, r, m, n] to the log-density at points[t, :, n] + nodes[t, r, :, m].

    Each tile of nodes must contain the negative of each of its nodes. `limits` has the largest
    log-peak of a component, and the log of the relative error in the density. Return the work, in
    pairs of a point and a component per tile of nodes.
    """
    dimension, (max_log_peak, log_error) = points.shape[1], limits
    workspace, anchor = allocate_workspace(dimension), np.zeros(tree.components.shape[1])
    offsets, factors = allocate_workspace(dimension)[0], allocate_tile(2, _BLOCK_SIZE)
    stack, indices = np.empty(MAX_DEPTH, np.int64), np.empty(len(tree.components), np.uint64)
    origin, work = np.zeros(len(anchor)), 0
    for t in range(start, stop):
        tile_nodes, sums, max_squared_norm = nodes[t], as_lanes(out[t]), 0.0
        for i in range(dimension):
            set_mean_entry(anchor, i, points[t, i, 0])
            offsets[i] = as_lanes(points[t])[i] - points[t, i, 0]
        for r in range(len(sums)):
            for m in range(LANE_COUNT):
                squared_norm, sums[r, m] = 0.0, broadcast_lanes(0.0)
                for i in range(dimension):
                    squared_norm += tile_nodes[r, i, m] ** 2
                max_squared_norm = max(max_squared_norm, squared_norm)
        # At any node, the largest term is at least exp(max_log_peak - reach² / 2). All components
        # beyond `radius` together add less than the permitted fraction of that.
        largest = _find_largest_terms(tree, stack, anchor, offsets, max_log_peak)
        max_norm = math.sqrt(max_squared_norm)
        reach = sqrt(maximum(2.0 * (max_log_peak - largest), 0.0)) + max_norm
        radius = sqrt(reach * reach + 2 * (tree.log_peak - max_log_peak - log_error)) + max_norm
        count = _list_neighbours(tree, stack, anchor, offsets, radius * radius, indices)
        neighbours, located_points = indices[:count], (anchor, offsets, largest, origin)
        _set_centroid(tree.components, neighbours, dimension, origin)
        is_factorised = _multiply_factors(
            tree.components, neighbours, located_points, as_lanes(tile_nodes), factors, sums
        )
        rows = np.empty((0 if is_factorised else count, len(origin)))
        for j in range(len(rows)):
            for entry in range(len(origin)):
                rows[j, entry] = tree.components[neighbours[j], entry]
        for r in range(len(sums)):
            for m in range(LANE_COUNT):
                exponent = largest
                for i in range(dimension):
                    y = tile_nodes[r, i, m]
                    difference = get_mean_entry(anchor, i) - get_mean_entry(origin, i)
                    exponent -= y * (offsets[i] + (difference + 0.5 * y))
                    workspace[0][i] = offsets[i] + y
                if is_factorised:
                    sums[r, m] = log(sums[r, m]) + exponent
                else:
                    peak = broadcast_lanes(max_log_peak)
                    sums[r, m] = compute_mixture_log_density(rows, peak, anchor, workspace)
        work += LANE_COUNT * len(sums) * count * (1 if is_factorised else _DIRECT_COST)
    return work
