"""The density of unit Gaussians at the nodes of lattice cells, with a leaf of means in the lanes.

A cell's nodes are equally spaced on each axis. At x + nh, a Gaussian's factor for that axis is

    exp(-x² / 2) · exp(-xh)ⁿ · exp(-n²h² / 2),

so a mean needs d + 1 exponentials per cell, and about d multiplications per node.
"""

import numpy as np

from hermix._typing import Array
from hermix.kernels.kde.component_tree import MAX_DEPTH, ROOT
from hermix.kernels.runtime.elementary import exp, maximum, minimum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    sum_lanes,
)


@compile_inline
def _add_leaf(
    leaf: Array, origin: Array, axes: Array, ranks: Array, radius: float, powers: Array, sums: Array
) -> None:
    """Add one leaf's densities to `sums`, without their factors exp(-n²h² / 2)."""
    dimension, squared_distance = len(origin), broadcast_lanes(0.0)
    first_ratio = broadcast_lanes(0.0)
    for i in range(dimension):
        spacing, count = axes[i, 0], int(axes[i, 1])
        x = origin[i] - leaf[i]
        squared_distance += x * x
        # Clipping keeps the powers finite. It changes only densities that are negligible.
        ratio = exp(minimum(maximum(x, -radius - spacing * count), radius) * -spacing)
        power = broadcast_lanes(1.0)
        if i == 0:
            first_ratio = ratio
            continue
        for n in range(count):
            powers[i, n] = power
            power *= ratio
    value = leaf[dimension] * exp(-0.5 * squared_distance)
    for n in range(LANE_COUNT):
        term = value
        for i in range(1, dimension):
            term *= powers[i, ranks[i, n]]
        sums[n] += term
        value *= first_ratio


@compile_kernel
def fill_cell_densities(
    start: int,
    stop: int,
    leaves: Array,
    boxes: Array,
    origins: Array,
    geometry: tuple[Array, Array, float],
    out: Array,
) -> None:
    """Set out[c, n] to Σ w exp(-|x - μ|² / 2) at node n of cell c, to within exp(-radius² / 2).

    `leaves` has shape (leaves, d + 1, lanes): the means, then the weights. `geometry` is (axes,
    ranks, radius), where axes[i] is the spacing and the number of distinct values on axis i. Node n
    is at origins[c] + spacings · ranks[:, n], and ranks[0, n] must be n.
    """
    (axes, ranks, radius), dimension = geometry, origins.shape[1]
    powers, sums = (
        as_lanes(allocate_tile(dimension, LANE_COUNT)),
        as_lanes(allocate_tile(1, LANE_COUNT))[0],
    )
    stack, first_leaf, squared_offsets = (
        np.empty(MAX_DEPTH, np.int64),
        len(boxes) // 2,
        np.zeros(LANE_COUNT),
    )
    for i in range(dimension):
        for n in range(LANE_COUNT):
            squared_offsets[n] += (axes[i, 0] * ranks[i, n]) ** 2
    node_factors = exp(-0.5 * as_lanes(squared_offsets.reshape((1, LANE_COUNT)))[0])
    for cell in range(start, stop):
        for n in range(LANE_COUNT):
            sums[n] = broadcast_lanes(0.0)
        origin, stack[0], depth = origins[cell], ROOT, 1
        while depth:
            depth -= 1
            node, squared_distance = stack[depth], 0.0
            for i in range(dimension):
                end = origin[i] + axes[i, 0] * (axes[i, 1] - 1)
                gap = max(boxes[node, i, 0] - end, origin[i] - boxes[node, i, 1], 0.0)
                squared_distance += gap * gap
            if squared_distance > radius * radius:
                continue
            if node >= first_leaf:
                _add_leaf(
                    as_lanes(leaves)[node - first_leaf], origin, axes, ranks, radius, powers, sums
                )
            else:
                stack[depth], stack[depth + 1] = 2 * node + 1, 2 * node
                depth += 2
        for n in range(LANE_COUNT):
            out[cell, n] = sum_lanes(sums[n])
        as_lanes(out)[cell] *= node_factors
