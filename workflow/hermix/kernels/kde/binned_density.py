"""The density of unit Gaussians in one dimension, from the moments of their means in bins.

For a mean at offset δ from its bin's centre, and a point at offset u,

    exp(-(u - δ)² / 2) = exp(-u² / 2) · Σ δⁿ Heₙ(u) / n!,

so a bin needs only Σ w δⁿ, and the means need no sorting. This is the fast Gauss transform of
Greengard and Strain (SIAM Journal on Scientific and Statistical Computing 12(1), 1991).
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.runtime.elementary import exp
from hermix.kernels.runtime.jit import compile_kernel
from hermix.kernels.runtime.simd import as_lanes, broadcast_lanes

BIN_WIDTH = 0.5  # In standard deviations.
_TERM_COUNT = 16  # By Cramér's inequality, the remainder is below 1e-16 of a Gaussian's peak.
_POWERS_PER_STEP = 4


@compile_kernel
def compute_bin_coefficients(positions: Array, weights: Array, bin_count: int) -> Array:
    """Return Σ w δⁿ / n! for each bin and n. Bin b holds the `positions` from b · BIN_WIDTH."""
    coefficients = np.zeros((bin_count, _TERM_COUNT))
    for k in range(len(positions)):
        index = np.uint64(positions[k] / BIN_WIDTH)
        offset, term = positions[k] - (index + 0.5) * BIN_WIDTH, weights[k]
        square = offset * offset
        for n in range(0, _TERM_COUNT, _POWERS_PER_STEP):  # Shortens the chain of products.
            coefficients[index, n] += term
            coefficients[index, n + 1] += term * offset
            coefficients[index, n + 2] += term * square
            coefficients[index, n + 3] += term * square * offset
            term *= square * square
    factorial = 1.0
    for n in range(1, _TERM_COUNT):
        factorial *= n
        for row in range(bin_count):
            coefficients[row, n] /= factorial
    return coefficients


@compile_kernel
def fill_binned_densities(
    start: int, stop: int, coefficients: Array, radius: float, nodes: Array, out: Array
) -> None:
    """Set `out` to Σ w exp(-(x - μ)² / 2) at `nodes`, to within exp(-radius² / 2).

    Both arrays have shape (cells, lanes). The nodes have the origin of the binned positions.
    """
    for cell in range(start, stop):
        low, high = math.inf, -math.inf
        for lane in range(nodes.shape[1]):
            low, high = min(low, nodes[cell, lane]), max(high, nodes[cell, lane])
        first = min(max((low - radius) / BIN_WIDTH, 0.0), len(coefficients))
        end = min(max((high + radius) / BIN_WIDTH + 1, 0.0), len(coefficients))
        total = broadcast_lanes(0.0)
        for index in range(int(first), int(end)):
            if coefficients[index, 0]:
                u = as_lanes(nodes)[cell] - (index + 0.5) * BIN_WIDTH
                current = following = broadcast_lanes(0.0)
                for n in range(_TERM_COUNT - 1, -1, -1):  # Clenshaw's recurrence.
                    step = coefficients[index, n] + u * current - (n + 1.0) * following
                    current, following = step, current
                total += exp(-0.5 * u * u) * current
        as_lanes(out)[cell] = total
