"""The inner product ∫ p q = Σ w_i w_j N(μ_i; μ_j, C_i + C_j) of two packed mixtures."""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_ZERO, compute_squared_distance
from hermix.kernels.gaussian.layout import WEIGHT, get_reciprocal_scale
from hermix.kernels.gaussian.sums import factorise_sum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel

_MAX_PEAK = 1e100


@compile_inline
def _compute_peak(first: Array, second: Array, row: Array, dimension: int) -> tuple[float, float]:
    """Return m and e with m eᵉ = w_first w_second / |S_row|.

    e is zero unless m would be out of range, since a logarithm's rounding grows with its size.
    """
    peak = first[WEIGHT] * second[WEIGHT]
    for i in range(dimension):
        peak *= get_reciprocal_scale(row, dimension, i) if peak > 1 / _MAX_PEAK else 0.0
    if 1 / _MAX_PEAK < peak < _MAX_PEAK:
        return peak, 0.0
    exponent = math.log(first[WEIGHT]) + math.log(second[WEIGHT])
    for i in range(dimension):
        exponent += math.log(get_reciprocal_scale(row, dimension, i))
    return 1.0, exponent


@compile_kernel
def fill_inner_products(
    start: int,
    stop: int,
    p: Array,
    q: Array,
    indices: Array,
    is_square: bool,
    dimension: int,
    out: Array,
    is_cancelled: Array,
) -> None:
    """Set column n of `out` to m and e, with m eᵉ = (2π)^(d/2) ∫ p q.

    Column n of `indices` selects the two mixtures. `is_square` says that they are the same.
    """
    matrix, row = np.empty((dimension, dimension)), np.empty(p.shape[2])
    whitened = np.empty(dimension)
    for n in range(start, stop):
        total, shift = 0.0, LOG_ZERO
        for i in range(p.shape[1]):
            first, subtotal = p[indices[0, n], i], 0.0  # Subtotals limit the growth of rounding.
            for j in range(0 if is_cancelled[0] else i + 1 if is_square else q.shape[1]):
                second = q[indices[1, n], j]
                if first[WEIGHT] == 0 or second[WEIGHT] == 0:
                    continue
                factorise_sum(first, second, (1.0, 1.0), row, matrix)
                peak, exponent = _compute_peak(first, second, row, dimension)
                exponent -= compute_squared_distance(row, first, second, whitened) / 2
                if exponent > shift:
                    scale = math.exp(shift - exponent)
                    total, subtotal, shift = total * scale, subtotal * scale, exponent
                subtotal += (2 if is_square and j < i else 1) * peak * math.exp(exponent - shift)
            total += subtotal
        out[0, n], out[1, n] = total, shift
