"""A k-d tree over the components of one mixture, and the log-density that skips distant ones.

The tree is a perfect binary tree in heap order: the root is node 1, and node n has the children 2n
and 2n + 1. Each leaf holds LEAF_SIZE consecutive components, and the last leaves may be empty.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_ZERO
from hermix.kernels.gaussian.density import allocate_workspace, compute_mixture_log_density
from hermix.kernels.gaussian.layout import get_mean_entry, set_mean_entry
from hermix.kernels.runtime.elementary import compute_log1p_ratio, exp, maximum, minimum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    as_lanes,
    broadcast_lanes,
    is_greater_in_all_lanes,
    sum_lanes,
)

LEAF_SIZE = LANE_COUNT
MAX_DEPTH = 64
ROOT = 1


class ComponentTree(NamedTuple):
    """A mixture whose every Gaussian is at most exp(log_peak - |(x - μ) / scales|² / 2)."""

    components: Array  # (K, row length), in the order of the leaves
    boxes: Array  # (nodes, d, 2): the lowest and highest mean under each node
    scales: Array  # (d,)
    log_peak: float


@compile_inline
def _partition_points(points: Array, order: Array, axis: int, rank: int) -> None:
    """Permute `points` and `order` so that the first `rank` points are the lowest on `axis`."""
    left, right = 0, len(points) - 1
    while left < right:
        pivot, i, j = points[rank, axis], left, right
        while i <= j:
            while points[i, axis] < pivot:
                i += 1
            while pivot < points[j, axis]:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for n in range(points.shape[1]):
                    points[i, n], points[j, n] = points[j, n], points[i, n]
                i, j = i + 1, j - 1
        left, right = i if j < rank else left, j if rank < i else right


@compile_kernel
def _split_nodes(points: Array, order: Array, boxes: Array) -> None:
    """Split each node on its widest axis, from the root down, and fill in its box."""
    level_start, node_size = ROOT, len(boxes) // 2 * LEAF_SIZE
    for node in range(ROOT, len(boxes)):
        if node == 2 * level_start:
            level_start, node_size = node, node_size // 2
        first = (node - level_start) * node_size
        members, widest_axis, max_width = points[first : first + node_size], 0, 0.0
        for axis in range(points.shape[1]):
            low, high = math.inf, -math.inf
            for n in range(len(members)):
                low, high = min(low, members[n, axis]), max(high, members[n, axis])
            boxes[node, axis, 0], boxes[node, axis, 1] = low, high
            if high - low > max_width:
                widest_axis, max_width = axis, high - low
        if node_size > LEAF_SIZE and len(members) > node_size // 2:
            _partition_points(members, order[first:], widest_axis, node_size // 2)


def partition_means(means: Array) -> tuple[Array, Array]:
    """Return the permutation that sorts `means`, shape (K, d), into leaves, and the boxes."""
    count, dimension = means.shape
    leaf_count = 1 << ((count - 1) // LEAF_SIZE).bit_length()
    # One vectorised sort is several times faster than the partitions that it makes trivial.
    order = means[:, 0].argsort() if dimension == 1 else np.arange(count)
    boxes = np.empty((2 * leaf_count, dimension, 2))
    _split_nodes(means.take(order, axis=0), order, boxes)
    return order, boxes


@compile_inline
def _compute_box_distance(
    tree: ComponentTree, node: int, anchor: Array, offsets: Array
) -> SimdVector:
    """Return the squared distance, in `tree.scales`, from each lane's point to a node's box."""
    total = broadcast_lanes(0.0)
    for i in range(len(offsets)):
        low = (tree.boxes[node, i, 0] - get_mean_entry(anchor, i)) - offsets[i]
        high = (get_mean_entry(anchor, i) - tree.boxes[node, i, 1]) + offsets[i]
        gap = maximum(maximum(low, high), 0.0) * (1 / tree.scales[i])
        total += gap * gap
    return total


@compile_inline
def find_next_leaf(
    tree: ComponentTree, stack: Array, depth: int, anchor: Array, offsets: Array, cutoff: SimdVector
) -> tuple[int, int, int]:
    """Continue a nearest-first search, whose pending nodes are `stack[:depth]`.

    The points are the mean of `anchor` plus `offsets`. Return the component range of the next leaf
    within the squared distance `cutoff` of any point, which is empty at the end, and the new depth.
    """
    first_leaf = len(tree.boxes) // 2
    while depth:
        depth -= 1
        node = stack[depth]
        is_empty = tree.boxes[node, 0, 0] > tree.boxes[node, 0, 1]
        distance = _compute_box_distance(tree, node, anchor, offsets)
        if is_empty or is_greater_in_all_lanes(distance, cutoff):
            continue
        if node >= first_leaf:
            first = (node - first_leaf) * LEAF_SIZE
            return first, min(first + LEAF_SIZE, len(tree.components)), depth
        difference = 0.0
        for child in range(2):
            distance = _compute_box_distance(tree, 2 * node + child, anchor, offsets)
            difference = sum_lanes(distance) - difference
        nearer_child = 2 * node + (difference < 0)
        stack[depth], stack[depth + 1] = nearer_child ^ 1, nearer_child
        depth += 2
    return 0, 0, 0


@compile_inline
def _add_logarithms(left: SimdVector, right: SimdVector) -> SimdVector:
    larger = maximum(left, right)
    ratio = exp(minimum(left, right) - larger)
    return larger + ratio * compute_log1p_ratio(ratio)


@compile_kernel
def fill_cell_log_densities(
    start: int,
    stop: int,
    tree: ComponentTree,
    corners: Array,
    offsets: Array,
    log_relative_errors: Array,
    log_absolute_error: float,
    out: Array,
) -> None:
    """Set out[n, lane] to the log-density at corners[n] + offsets[:, lane].

    The omitted density is within the larger of the cell's relative error and the absolute error.
    """
    dimension = corners.shape[1]
    workspace, anchor = allocate_workspace(dimension), np.zeros(tree.components.shape[1])
    stack, log_peak = np.empty(MAX_DEPTH, np.int64), broadcast_lanes(tree.log_peak)
    for i in range(dimension):
        workspace[0][i] = as_lanes(offsets)[i]
    for n in range(start, stop):
        for i in range(dimension):
            set_mean_entry(anchor, i, corners[n, i])
        log_density, stack[0], depth = broadcast_lanes(LOG_ZERO), ROOT, 1
        while depth:
            log_error = maximum(log_density + log_relative_errors[n], log_absolute_error)
            cutoff = 2.0 * (log_peak - log_error)
            first, end, depth = find_next_leaf(tree, stack, depth, anchor, workspace[0], cutoff)
            if first < end:
                leaf = tree.components[first:end]
                log_leaf = compute_mixture_log_density(leaf, log_peak, anchor, workspace)
                log_density = _add_logarithms(log_density, log_leaf)
        as_lanes(out)[n] = log_density
