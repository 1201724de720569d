"""The inner product ∫ p q = Σ w_i w_j N(μ_i; μ_j, C_i + C_j) of two packed mixtures.

A value is held as m and e, for m eᵉ. The factor of a term moves into e only if m would leave its
range, since the rounding of an exponent grows with its size and the L2 distance subtracts products.
"""

import math
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_ZERO, whiten_axis
from hermix.kernels.gaussian.layout import WEIGHT, get_mean_entry, get_reciprocal_scale
from hermix.kernels.gaussian.sums import factorise_sum
from hermix.kernels.runtime.elementary import exp, maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    cast_like,
    select_greater,
)

_MAX_MANTISSA = 2.0**300
_STEP, _LOG_STEP = _MAX_MANTISSA**2, 2 * math.log(_MAX_MANTISSA)

type Scaled = tuple[SimdVector, SimdVector]


@compile_inline
def _limit_mantissa(mantissa: SimdVector, exponent: SimdVector) -> Scaled:
    sign = select_greater(mantissa, _MAX_MANTISSA, 1.0, 0.0)
    sign = select_greater(1 / _MAX_MANTISSA, mantissa, -1.0, sign)
    factor = select_greater(sign, 0.0, 1 / _STEP, select_greater(0.0, sign, _STEP, 1.0))
    return mantissa * factor, exponent + sign * _LOG_STEP


@compile_inline
def _add_scaled(left: Scaled, right: Scaled) -> Scaled:
    shift = maximum(left[1], right[1])
    ratio = cast_like(exp(broadcast_lanes((left[1] - shift) + (right[1] - shift))), shift)
    total = select_greater(
        left[1], right[1], left[0] + right[0] * ratio, left[0] * ratio + right[0]
    )
    return total, shift


@compile_inline
def _compute_term(vectors: Array, dimension: int, row_length: int) -> Scaled:
    """Return the term of the rows in `vectors[0]` and `vectors[1]`. The others are workspace."""
    first, second, row = vectors[0, :row_length], vectors[1, :row_length], vectors[2, :row_length]
    matrix, whitened = vectors[3, : dimension**2], vectors[4, :dimension]
    factorise_sum(first, second, (1.0, 1.0), row, matrix.reshape((dimension, dimension)))
    distance = 0.0 * first[WEIGHT]
    mantissa, exponent = _limit_mantissa(first[WEIGHT], distance)
    weight, exponent = _limit_mantissa(second[WEIGHT], exponent)
    mantissa, exponent = _limit_mantissa(mantissa * weight, exponent)
    for i in range(dimension):
        z = whiten_axis(row, i, get_mean_entry(first, i) - get_mean_entry(second, i), whitened)
        mantissa, exponent = _limit_mantissa(
            mantissa * get_reciprocal_scale(row, dimension, i), exponent
        )
        distance += z * z
    exponent = maximum(exponent - 0.5 * distance, LOG_ZERO)
    return mantissa, select_greater(mantissa, 0.0, exponent, LOG_ZERO)


@compile_inline
def _fill_products(start: int, stop: int, arguments: Any, tiles: Array, vectors: Array) -> None:
    """Fill the products. A lane is one component of q, and `vectors` is `tiles` without lanes."""
    p, q, indices, dimension, out, is_cancelled = arguments
    (_, q_count, row_length), lane_count = q.shape, tiles.shape[2]
    for n in range(start, stop):
        out[0, n], out[1, n] = 0.0, LOG_ZERO
    for first in range(start * q_count, stop * q_count, lane_count):
        used_count = min(lane_count, stop * q_count - first)
        pairs = range(first // q_count, (first + used_count - 1) // q_count + 1)
        for lane in range(used_count):
            n, j = divmod(first + lane, q_count)
            for entry in range(row_length):
                tiles[1, entry, lane] = q[indices[1, n], j, entry]
        total = 0.0 * vectors[1, WEIGHT], 0.0 * vectors[1, WEIGHT] + LOG_ZERO
        for i in range(0 if is_cancelled[0] else p.shape[1]):
            for n in pairs:
                row, low = p[indices[0, n], i], max(n * q_count - first, 0)
                for entry in range(row_length):
                    for lane in range(low, min((n + 1) * q_count - first, lane_count)):
                        tiles[0, entry, np.uint64(lane)] = row[entry]
            total = _add_scaled(total, _compute_term(vectors, dimension, row_length))
        vectors[4, 0], vectors[4, 1] = total
        for lane in range(used_count):
            n, subtotal = (first + lane) // q_count, (tiles[4, 0, lane], tiles[4, 1, lane])
            out[0, n], out[1, n] = _add_scaled((out[0, n], out[1, n]), subtotal)


@compile_kernel
def fill_products_simd(start: int, stop: int, *arguments: Any) -> None:
    """Set column n of `out` to m and e, with m eᵉ = (2π)^(d/2) ∫ p q.

    The arguments are p, q, indices, dimension, out and is_cancelled. Column n of `indices` selects
    the two mixtures.
    """
    tiles = allocate_tile(5, arguments[0].shape[2] + arguments[3] ** 2)
    _fill_products(start, stop, arguments, tiles, as_lanes(tiles))


@compile_kernel
def fill_products_scalar(start: int, stop: int, *arguments: Any) -> None:
    """Do the same with one lane, for rows so long that a tile would not fit in the cache."""
    entries = np.zeros((5, arguments[0].shape[2] + arguments[3] ** 2))
    _fill_products(start, stop, arguments, entries.reshape((5, -1, 1)), entries)
