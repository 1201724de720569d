"""Nodes under Gaussian components, and their sums weighted by a detection probability P.

Nodes come in blocks of LANE_COUNT. A kernel fills the states, the caller evaluates P on them in
Python, and another kernel adds up the results. φ(p) denotes -p log p.
"""

import math
from typing import NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.runtime.elementary import log
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    sum_lanes,
)

_MIN_MASS = 1e-18  # Of a node that is binned.
_ROUNDING_OFFSET = 1.5 * 2.0**52  # Adding and subtracting it rounds to an integer.


class NodeBlocks(NamedTuple):
    """Blocks of standard normal nodes. Consecutive blocks form the segments that are summed."""

    table: Array  # (rows, n, LANE_COUNT)
    rows: Array  # (blocks,): each block's row of the table
    components: Array  # (blocks,): the component under which each block lies
    weights: Array  # (blocks,): of each node
    segment_starts: Array  # (segments + 1,): the first block of each segment, then the block count


class NodeMeasurements(NamedTuple):
    """The noise-free measurement of each node."""

    values: Array  # (m, blocks, LANE_COUNT)
    origins: Array  # (segments, m): subtracted from each segment's values
    periods: Array  # (m,): the difference is wrapped to half of this, unless it is 0


@compile_kernel
def align_factors(jacobians: Array, factors: Array) -> None:
    """Rotate the columns of each square root in `factors`, so that the measured ones come first.

    `jacobians`, shape (components, m, n), are with respect to the whitened state. Givens rotations
    make them lower triangular. Both arrays are overwritten.
    """
    component_count, measurement_dimension, dimension = jacobians.shape
    for k in range(component_count):
        for i in range(min(measurement_dimension, dimension)):
            for j in range(i + 1, dimension):
                if jacobians[k, i, j] == 0:
                    continue
                norm = math.hypot(jacobians[k, i, i], jacobians[k, i, j])
                cosine, sine = jacobians[k, i, i] / norm, jacobians[k, i, j] / norm
                for matrices in (jacobians, factors):
                    for row in range(matrices.shape[1]):
                        first, second = matrices[k, row, i], matrices[k, row, j]
                        matrices[k, row, i] = cosine * first + sine * second
                        matrices[k, row, j] = cosine * second - sine * first


@compile_kernel
def fill_states(blocks: NodeBlocks, means: Array, factors: Array, out: Array) -> None:
    """Set `out`, shape (d, blocks, LANE_COUNT), to mean + factor · node, for (d, n) factors."""
    nodes, states = as_lanes(blocks.table), as_lanes(out)
    for block in range(len(blocks.rows)):
        row, k = blocks.rows[block], blocks.components[block]
        for i in range(factors.shape[1]):
            offset = broadcast_lanes(0.0)
            for j in range(factors.shape[2]):
                offset += factors[k, i, j] * nodes[row, j]
            states[i, block] = offset + means[k, i]


@compile_inline
def _wrap_difference(difference: SimdVector, period: float) -> SimdVector:
    frequency = 1 / period if period else 0.0
    return difference - period * ((difference * frequency + _ROUNDING_OFFSET) - _ROUNDING_OFFSET)


@compile_kernel
def sum_detection_terms(
    blocks: NodeBlocks,
    detection: Array,
    measurements: NodeMeasurements,
    terms: Array,
    moments: Array,
) -> None:
    """Sum over the weighted nodes of each segment, for `detection` of shape (blocks, LANE_COUNT).

    `terms`, shape (4, segments), receives the sums of P, P², φ(P) and φ(1 - P). Unless it is empty,
    `moments`, shape (segments, 1 + m + n, 1 + m + n), receives the sum of P v vᵀ. The vector v
    holds 1, the node's measurement relative to the segment's origin, and the node itself.
    """
    probabilities, nodes, size = as_lanes(detection), as_lanes(blocks.table), moments.shape[1]
    tile, measurement_dimension = as_lanes(allocate_tile(size + 1, size)), len(measurements.values)
    vector, measured = tile[size], as_lanes(measurements.values)
    for segment in range(terms.shape[1]):
        total = squares = detection_entropy = miss_entropy = broadcast_lanes(0.0)
        for block in range(blocks.segment_starts[segment], blocks.segment_starts[segment + 1]):
            p, weight = probabilities[block], blocks.weights[block]
            total += weight * p
            squares += weight * p * p
            detection_entropy -= weight * p * log(p)
            miss_entropy -= weight * (1.0 - p) * log(1.0 - p)
            for i in range(size):
                if i == 0:
                    vector[i] = broadcast_lanes(1.0)
                elif i <= measurement_dimension:
                    difference = measured[i - 1, block] - measurements.origins[segment, i - 1]
                    vector[i] = _wrap_difference(difference, measurements.periods[i - 1])
                else:
                    vector[i] = nodes[blocks.rows[block], i - 1 - measurement_dimension]
                weighted = weight * p * vector[i]
                for j in range(i + 1):
                    tile[i, j] += weighted * vector[j]
        terms[0, segment], terms[1, segment] = sum_lanes(total), sum_lanes(squares)
        terms[2, segment] = sum_lanes(detection_entropy)
        terms[3, segment] = sum_lanes(miss_entropy)
        for i in range(size):
            for j in range(i + 1):
                moments[segment, i, j] = moments[segment, j, i] = sum_lanes(tile[i, j])
                tile[i, j] = broadcast_lanes(0.0)


@compile_inline
def _compute_spline_weights(position: float, cell_count: int) -> tuple[int, tuple[float, ...]]:
    """Return the first of four cells, and the cubic B-spline's value at each."""
    position = min(max(position, 1.0), cell_count - 3.0)
    cell = int(position)
    t = position - cell
    s = 1 - t
    second, third = 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2)
    return cell - 1, (s * s * s * (1 / 6), second, third, t * t * t * (1 / 6))


@compile_kernel
def bin_detections(
    blocks: NodeBlocks, detection: Array, positions: Array, model_indices: Array, grids: Array
) -> None:
    """Spread each node's weight times P over the cells about its position, for each action.

    The shapes are (actions, nodes) for `detection`, (m, models, nodes) for `positions`, and
    (actions, rows, columns) for `grids`. For m = 1 there is one row.
    """
    for action in range(len(detection)):
        model, grid = model_indices[action], grids[action]
        for node in range(detection.shape[1]):
            weight = blocks.weights[blocks.segment_starts[action] + node // LANE_COUNT]
            mass = weight * detection[action, node]
            if mass < _MIN_MASS:
                continue
            column, across = _compute_spline_weights(positions[-1, model, node], grid.shape[1])
            if len(positions) == 1:
                for j in range(4):
                    grid[0, np.uint64(column + j)] += mass * across[j]
                continue
            row, down = _compute_spline_weights(positions[0, model, node], grid.shape[0])
            for i in range(4):
                for j in range(4):
                    grid[np.uint64(row + i), np.uint64(column + j)] += mass * down[i] * across[j]
