"""A trapezoid rule with one node per lane in each cubic cell, and its error estimate.

The nodes of all cells form a lattice. On a smooth integrand its error falls exponentially with
the spacing. Every fourth lane forms a coarser sublattice, and the largest deviation of the four
sublattices is a conservative error estimate that needs no extra evaluation.
"""

import math

import numpy as np

from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import LANE_COUNT, SimdVector, extract_lane, sum_lanes

MAX_DIMENSION = 3  # For small mixtures. A kernel density estimate may have one more.

SUBLATTICE_COUNT = 4
_MAX_SUBLATTICE_SPACING = 1.1  # In standard deviations. A Gaussian cannot lie between such nodes.

# The generators make both lattices as uniform as possible. The irrational shift keeps a
# symmetric integrand from making the sublattices agree by coincidence.
_GENERATORS = np.array([[1, 0, 0, 0], [1, 13, 0, 0], [1, 4, 10, 0], [1, 4, 6, 13]])
_SHIFT = np.sqrt([2, 3, 5, 7])
OFFSETS = ((_GENERATORS[..., None] * np.arange(LANE_COUNT) + _SHIFT[:, None]) / LANE_COUNT) % 1
"""The position of each lane's node in the unit cell: OFFSETS[dimension - 1, axis, lane]."""


def get_max_cell_width(dimension: int) -> float:
    """Return the largest cell width, in standard deviations, that resolves a Gaussian."""
    return float(_MAX_SUBLATTICE_SPACING * (LANE_COUNT / SUBLATTICE_COUNT) ** (1 / dimension))


def choose_radius(tolerance: float) -> float:
    """Return a radius, in standard deviations, whose tail error is well within `tolerance`."""
    return math.sqrt(20 + 2 * math.log(1 / min(max(tolerance, 1e-16), 1e-2)))


def bound_tail_error(radius: float) -> float:
    """Bound the integral beyond `radius` of an integrand that grows like a log-density."""
    return radius**3 * math.exp(-(radius**2) / 2)


@compile_inline
def sum_sublattice(sums: SimdVector, index: int) -> float:
    """Return one sublattice's estimate of the sum of the lanes."""
    total = 0.0
    for lane in range(index, LANE_COUNT, SUBLATTICE_COUNT):
        total += SUBLATTICE_COUNT * extract_lane(sums, lane)
    return total


@compile_inline
def reduce_lattice_sums(sums: SimdVector) -> tuple[float, float]:
    """Return the sum of the lanes, and the largest deviation of a sublattice's sum from it."""
    total, error = sum_lanes(sums), 0.0
    for index in range(SUBLATTICE_COUNT):
        error = max(error, abs(sum_sublattice(sums, index) - total))
    return total, error
