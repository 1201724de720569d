"""Scrambled Sobol points, with an independently shifted replicate in each lane."""

import math
from functools import lru_cache

import numpy as np

from hermix._typing import Array
from hermix.kernels.runtime.elementary import compute_normal_quantile, exp
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import LANE_COUNT, allocate_tile, as_lanes, cast_like

_NET_BITS = 20


@lru_cache(maxsize=32)
def generate_direction_numbers(dimension: int) -> Array:
    """Return the direction numbers, shape (bits, dimension), as the mantissas of floats.

    After 2²⁰ points they are random, which repeats the net with fresh shifts.
    """
    from scipy.stats.qmc import Sobol  # noqa: PLC0415 (importing scipy.stats takes a second)

    generator = np.random.default_rng(dimension)
    direction_numbers = generator.integers(2**52, size=(62, dimension))
    sequence = Sobol(dimension, bits=32, rng=generator)
    origin = (sequence.random() * 2**52).astype(np.int64)
    for bit in range(_NET_BITS):  # In Gray-code order, point 2ⁿ⁺¹ - 1 is direction n alone.
        sequence.fast_forward(2**bit - 1)
        direction_numbers[bit] = (sequence.random() * 2**52).astype(np.int64) ^ origin
    return direction_numbers


@compile_inline
def fill_shifts(stream: int, shifts: Array) -> None:
    """Fill a (dimension, LANE_COUNT) tile with random floats in [1, 2), by the SplitMix64 hash."""
    for axis in range(len(shifts)):
        for n in range(LANE_COUNT):
            z = np.uint64((stream * len(shifts) + axis) * LANE_COUNT + n + 1)
            z *= np.uint64(0x9E3779B97F4A7C15)
            z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            shifts[axis, n] = 1.0 + ((z ^ z >> np.uint64(31)) >> np.uint64(12)) * 2.0**-52


@compile_inline
def advance_sobol_state(
    state: Array, direction_numbers: Array, old_index: int, new_index: int
) -> None:
    """Move `state`, a float in [1, 2) per axis and lane, from `old_index` to `new_index`."""
    changed_bits, bit = (old_index ^ old_index >> 1) ^ (new_index ^ new_index >> 1), 0
    while changed_bits:
        if changed_bits & 1:
            for axis in range(len(state)):
                state[axis] = state[axis] ^ direction_numbers[bit, axis]
        changed_bits, bit = changed_bits >> 1, bit + 1


@compile_inline
def transform_to_normal(state: Array, node: Array) -> None:
    """Set `node` to the standard normal quantiles of the current point."""
    for axis in range(len(state)):
        node[axis] = compute_normal_quantile(state[axis] - 1.0)


@compile_inline
def transform_to_weighted_node(
    state: Array, scale: float, node: Array, fold_count: int = 0
) -> None:
    """Set `node` to a point of N(0, scale² I), followed by its importance weight for N(0, I).

    A scale above 1 makes the integrand vanish at the unit cube's faces, where it is otherwise
    unbounded, and Sobol sums then converge faster. Of the first `fold_count` axes, axis 0 and each
    power of two cover only their negative half, for an integrand that is symmetric in them.
    """
    log_weight = cast_like(len(state) * math.log(scale), node[0])
    for axis in range(len(state)):
        length = 0.5 if axis < fold_count and axis & (axis - 1) == 0 else 1.0
        quantile = compute_normal_quantile(cast_like((state[axis] - 1.0) * length, log_weight))
        log_weight -= 0.5 * (scale * scale - 1) * quantile * quantile
        node[axis] = scale * quantile
    node[len(state)] = exp(log_weight)


@compile_kernel
def fill_node_table(
    start: int, stop: int, direction_numbers: Array, scale: float, table: Array
) -> None:
    """Fill `table`, shape (streams, points, d + 1, lanes), with weighted nodes, by stream."""
    shifts = allocate_tile(1, direction_numbers.shape[1])[0]
    state, nodes = as_lanes(shifts), as_lanes(table)
    for stream in range(start, stop):
        fill_shifts(stream, shifts)
        for n in range(table.shape[1]):
            transform_to_weighted_node(state, scale, nodes[stream, n])
            advance_sobol_state(state, direction_numbers, n, n + 1)
