"""The terms -w [log g(μ) + ½ tr(∇²log g(μ) C)] of the Taylor estimate of the entropy.

The `centres` supply w, μ and C, and the `mixtures` supply g. They differ after splitting.
"""

from hermix._typing import Array
from hermix.kernels.gaussian.components import (
    compute_dot_product,
    load_lanes,
    store_lanes,
    whiten_column,
)
from hermix.kernels.gaussian.density import (
    Workspace,
    allocate_workspace,
    compute_component_log_density,
    compute_mixture_log_density,
    find_max_log_peak,
)
from hermix.kernels.gaussian.layout import WEIGHT, is_diagonal_row
from hermix.kernels.gaussian.pairs import compute_scale_ratio
from hermix.kernels.runtime.elementary import MIN_EXPONENT, exp
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    select_greater,
    sum_lanes,
)


@compile_inline
def _compute_hessian_trace(
    centre: Array, components: Array, log_density: SimdVector, workspace: Workspace, vectors: Array
) -> SimdVector:
    """Return tr(∇²log g · C), as a sum of second derivatives along the columns of the factor S."""
    whitened, column, gradient = workspace[1], vectors[0], vectors[1]
    dimension = len(whitened)
    is_diagonal = is_diagonal_row(centre, dimension) and is_diagonal_row(components[0], dimension)
    total = broadcast_lanes(0.0)
    for a in range(dimension):
        gradient[a] = total
    for j in range(len(components)):
        log_ratio = compute_component_log_density(components[j], centre, workspace) - log_density
        responsibility = exp(log_ratio)
        for a in range(dimension):
            if is_diagonal:
                ratio = broadcast_lanes(compute_scale_ratio(centre, components[j], dimension, a))
                first_derivative = whitened[a] * ratio
                second_derivative = first_derivative * first_derivative - ratio * ratio
            else:
                whiten_column(components[j], centre, a, column)
                first_derivative = compute_dot_product(whitened, column)
                second_derivative = first_derivative * first_derivative - compute_dot_product(
                    column, column
                )
            total += select_greater(
                log_ratio, MIN_EXPONENT, responsibility * second_derivative, 0.0
            )
            gradient[a] += select_greater(
                log_ratio, MIN_EXPONENT, responsibility * first_derivative, 0.0
            )
    return total - compute_dot_product(gradient, gradient)


@compile_inline
def _compute_taylor_term(
    centre: Array, components: Array, order: int, workspace: Workspace, vectors: Array
) -> SimdVector:
    log_peak = find_max_log_peak(components)
    value = compute_mixture_log_density(components, log_peak, centre, workspace)
    if order:
        value += 0.5 * _compute_hessian_trace(centre, components, value, workspace, vectors)
    return select_greater(centre[WEIGHT], 0.0, 0.0 - centre[WEIGHT] * value, 0.0)


@compile_kernel
def expand_simd_centres(
    start: int, stop: int, mixtures: Array, centres: Array, dimension: int, order: int, out: Array
) -> None:
    """Fill `out` (mixtures, tiles) with sums of terms. An item is LANE_COUNT centres."""
    workspace, vectors = allocate_workspace(dimension), as_lanes(allocate_tile(2, dimension))
    tile = allocate_tile(1, centres.shape[2])[0]
    for item in range(start, stop):
        b, n = divmod(item, out.shape[1])
        load_lanes(centres[b], n * LANE_COUNT, tile)
        tile[WEIGHT, centres.shape[1] - n * LANE_COUNT :] = 0.0
        terms = _compute_taylor_term(as_lanes(tile), mixtures[b], order, workspace, vectors)
        out[b, n] = sum_lanes(terms)


@compile_kernel
def expand_simd_mixtures(
    start: int, stop: int, mixtures: Array, centres: Array, dimension: int, order: int, out: Array
) -> None:
    """Fill `out` (mixtures, 1) with estimates. An item is LANE_COUNT mixtures."""
    workspace, vectors = allocate_workspace(dimension), as_lanes(allocate_tile(2, dimension))
    mixture_tile = allocate_tile(*mixtures.shape[1:])
    centre_tile = allocate_tile(*centres.shape[1:])
    for first in range(start * LANE_COUNT, stop * LANE_COUNT, LANE_COUNT):
        load_lanes(mixtures.reshape((len(out), -1)), first, mixture_tile.reshape((-1, LANE_COUNT)))
        load_lanes(centres.reshape((len(out), -1)), first, centre_tile.reshape((-1, LANE_COUNT)))
        total = broadcast_lanes(0.0)
        for k in range(len(centre_tile)):
            centre = as_lanes(centre_tile)[k]
            total += _compute_taylor_term(centre, as_lanes(mixture_tile), order, workspace, vectors)
        store_lanes(total, out.reshape(-1), first)
