"""The log-density of a mixture, at one point per lane."""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import LOG_ZERO, load_lanes, store_lanes, whiten_axis
from hermix.kernels.gaussian.layout import LOG_PEAK, get_mean_entry
from hermix.kernels.runtime.elementary import MIN_EXPONENT, exp, log, maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    is_greater_in_all_lanes,
    select_greater,
)

type Workspace = tuple[Array, Array]
"""SIMD vectors for a point's offset from a mean, and for its whitened coordinates."""

_MIN_ACCURATE_SUM = math.exp(MIN_EXPONENT + 60)  # Far above the total of any clipped terms.


@compile_subroutine
def allocate_workspace(dimension: int) -> Workspace:
    """Return a workspace for points of `dimension` coordinates."""
    vectors = as_lanes(allocate_tile(2, dimension))
    return vectors[0], vectors[1]


@compile_inline
def _compute_unclipped_log_density(row: Array, anchor: Array, workspace: Workspace) -> SimdVector:
    offset, whitened = workspace
    squared_distance = broadcast_lanes(0.0)
    for i in range(len(whitened)):
        # The means are subtracted first, so a mixture far from the origin loses no digits.
        difference = (get_mean_entry(anchor, i) - get_mean_entry(row, i)) + offset[i]
        value = whiten_axis(row, i, difference, whitened)
        squared_distance += value * value
    return row[LOG_PEAK] - 0.5 * squared_distance


@compile_inline
def compute_component_log_density(row: Array, anchor: Array, workspace: Workspace) -> SimdVector:
    """Return log w N(x; μ, C) at x = the mean of `anchor` + the workspace's offset.

    The workspace receives S⁻¹(x - μ).
    """
    return maximum(_compute_unclipped_log_density(row, anchor, workspace), LOG_ZERO)


@compile_inline
def find_max_log_peak(components: Array) -> SimdVector:
    """Return the maximum of any one component's weighted log-density."""
    max_log_peak = broadcast_lanes(LOG_ZERO)
    for j in range(len(components)):
        max_log_peak = maximum(components[j, LOG_PEAK], max_log_peak)
    return max_log_peak


@compile_inline
def compute_mixture_log_density(
    components: Array, max_log_peak: SimdVector, anchor: Array, workspace: Workspace
) -> SimdVector:
    """Return log Σ w N(x; μ, C) at x = the mean of `anchor` + the workspace's offset.

    Shifting the exponents by `max_log_peak` needs one pass and cannot overflow. Only if the sum
    underflows is it recomputed, shifted by the largest term.
    """
    shift = max_log_peak - len(workspace[0]) / 2  # The mean log-density is d/2 below the peak.
    for is_second_pass in (False, True):
        total = broadcast_lanes(0.0)
        for j in range(len(components)):
            row = components[np.uint64(j)]
            total += exp(_compute_unclipped_log_density(row, anchor, workspace) - shift)
        if is_second_pass or is_greater_in_all_lanes(total, _MIN_ACCURATE_SUM):
            break
        largest = broadcast_lanes(LOG_ZERO)
        for j in range(len(components)):
            row = components[np.uint64(j)]
            largest = maximum(_compute_unclipped_log_density(row, anchor, workspace), largest)
        shift = select_greater(total, _MIN_ACCURATE_SUM, shift, largest)
    return shift + log(total)


@compile_kernel
def fill_log_densities(start: int, stop: int, mixtures: Array, points: Array, out: Array) -> None:
    """Fill `out`, shape (mixtures, points). An item is one tile of one mixture's points."""
    point_count, dimension = points.shape[1:]
    tile_count = -(-point_count // LANE_COUNT)
    point_tile = allocate_tile(1, dimension)[0]
    workspace = as_lanes(point_tile), allocate_workspace(dimension)[1]
    origin, max_log_peak = np.zeros(mixtures.shape[2]), broadcast_lanes(0.0)
    for item in range(start, stop):
        b, first = item // tile_count, item % tile_count * LANE_COUNT
        if first == 0 or item == start:
            max_log_peak = find_max_log_peak(mixtures[b])
        load_lanes(points[b % len(points)], first, point_tile)
        values = compute_mixture_log_density(mixtures[b], max_log_peak, origin, workspace)
        store_lanes(select_greater(values, LOG_ZERO, values, -math.inf), out[b], first)


@compile_kernel
def fill_whitened_points(start: int, stop: int, rows: Array, points: Array, out: Array) -> None:
    """Set out[b, n] = S_b⁻¹(points[b, n] - μ_b), for one packed component per batch index b."""
    point_count, dimension = points.shape[1:]
    for item in range(start, stop):
        b, n = divmod(item, point_count)
        for i in range(dimension):
            whiten_axis(rows[b], i, points[b, n, i] - get_mean_entry(rows[b], i), out[b, n])


def estimate_density_time_ns(dimension: int, is_diagonal: bool = False) -> float:
    """Return the approximate time of one component's density at one point."""
    return 0.4 + dimension * (5 if is_diagonal else dimension + 4) / 50
