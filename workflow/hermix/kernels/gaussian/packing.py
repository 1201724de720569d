"""Validate the parameters of mixtures, and pack their components into rows."""

import math
from typing import NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.kernels.gaussian.components import (
    factorise_component,
    load_lanes,
    set_weight,
    whiten_axis,
)
from hermix.kernels.gaussian.layout import (
    MEAN,
    WEIGHT,
    get_cholesky_entry,
    get_cholesky_index,
    get_mean_entry,
    get_row_length,
    set_mean_entry,
    set_scale,
)
from hermix.kernels.runtime.elementary import maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import (
    SimdVector,
    allocate_tile,
    as_lanes,
    is_greater_in_all_lanes,
    select_greater,
    sqrt,
)

# Error codes. Of several for one component, the largest is reported.
VALID, BAD_WEIGHT, NO_WEIGHT, NOT_DEFINITE, ASYMMETRIC, BAD_COVARIANCE, BAD_MEAN = range(7)

_MAX_SIMD_DIMENSION = 16  # Above this, a tile of components does not fit in the L2 cache.
_ASYMMETRY_TOLERANCE = 1e-4  # In a correlation: well above the rounding of float32 arithmetic.
_MIN_EIGENVALUE = 4 * 2.0**-52  # Of a correlation matrix, per dimension.
_OVERFLOW_SCALE = 2.0**-64

type ValidationResult = tuple[int, int]
"""An error code, and the index of the invalid component in the flattened batch."""


class PackedMixtures(NamedTuple):
    """The result of packing. The arrays are meaningful only if `failure` is None."""

    weights: Array  # (mixtures, K), normalised
    components: Array  # (mixtures, K, row length)
    failure: ValidationResult | None


def pack_covariances(
    weights: Array, means: Array, covariances: Array, min_eigenvalue: float = 0.0
) -> PackedMixtures:
    """Pack mixtures with full covariances, which are symmetrised in place.

    A matrix is NOT_DEFINITE if an eigenvalue of its correlation matrix may be lost to rounding, or
    may be below `min_eigenvalue`.
    """
    batch_size, component_count, dimension = means.shape
    normalised_weights = np.empty_like(weights)
    components = np.empty((batch_size, component_count, get_row_length(dimension)))
    kernel = _pack_simd if dimension <= _MAX_SIMD_DIMENSION else _pack_scalar
    time_ns = weights.size * (10 + dimension**2 * (2 + dimension / 16))
    min_eigenvalue = max(min_eigenvalue, _MIN_EIGENVALUE * dimension)
    arrays = weights, means, covariances, normalised_weights, components
    results = run_parallel(kernel, batch_size, time_ns, min_eigenvalue, *arrays)
    return PackedMixtures(normalised_weights, components, _find_failure(results))


def pack_factors(weights: Array, means: Array, entries: Array) -> PackedMixtures:
    """Pack mixtures from the diagonals, or the row-major lower triangles, of Cholesky factors.

    `entries` has shape (mixtures, K, length), or (mixtures, 1, length) for a shared factor.
    """
    if entries.shape[1] < means.shape[1] or not entries.flags.carray:
        entries = np.broadcast_to(entries, (*weights.shape, entries.shape[2])).copy()
    batch_size, component_count, dimension = means.shape
    normalised_weights = np.empty_like(weights)
    row_length = get_row_length(dimension, is_diagonal=entries.shape[2] == dimension)
    components = np.empty((batch_size, component_count, row_length))
    arrays = weights, means, entries, normalised_weights, components
    results = run_parallel(_pack_entries, batch_size, 3 * components.size, *arrays)
    return PackedMixtures(normalised_weights, components, _find_failure(results))


def _find_failure(results: list[ValidationResult]) -> ValidationResult | None:
    for result in results:
        if result[0] != VALID:
            return result
    return None


@compile_inline
def _normalise_weights(weights: Array, out: Array) -> ValidationResult:
    total, scale = 0.0, 1.0
    for k in range(len(weights)):
        if not 0 <= weights[k] < math.inf:
            return BAD_WEIGHT, k
        total += weights[k]
    if total == math.inf:
        total, scale = 0.0, _OVERFLOW_SCALE
        for weight in weights:
            total += weight * scale
    for k in range(len(weights)):
        out[k] = weights[k] * scale / total
    return VALID if total else NO_WEIGHT, 0


@compile_inline
def _flag_nonfinite(value: SimdVector, error_code: int) -> SimdVector:
    return select_greater(1.0, 0.0 * value, VALID, error_code)


@compile_inline
def _make_symmetric(covariance: Array, deviations: Array) -> SimdVector:
    """Symmetrise `covariance`, fill `deviations` from its diagonal, and return an error code."""
    error_code = _flag_nonfinite(covariance[0, 0], BAD_COVARIANCE)
    for i in range(len(deviations)):
        deviations[i] = sqrt(covariance[i, i])
        for j in range(i + 1):
            asymmetry = covariance[j, i] - covariance[i, j]
            magnitude = maximum(asymmetry, 0.0 - asymmetry)
            tolerance = _ASYMMETRY_TOLERANCE * deviations[i] * deviations[j]
            error_code = maximum(
                error_code, select_greater(magnitude, tolerance, ASYMMETRIC, VALID)
            )
            error_code = maximum(error_code, _flag_nonfinite(asymmetry, BAD_COVARIANCE))
            covariance[i, j] = covariance[j, i] = covariance[i, j] + 0.5 * asymmetry
    return error_code


@compile_inline
def _compute_inverse_trace(row: Array, deviations: Array, whitened: Array) -> SimdVector:
    """Return the trace of the inverse of the correlation matrix."""
    total = 0.0 * deviations[0]
    for column in range(len(whitened)):
        for i in range(len(whitened)):
            entry = whiten_axis(row, i, deviations[i] * (1.0 if i == column else 0.0), whitened)
            total += entry * entry
    return total


@compile_inline
def _validate_and_factorise(
    row: Array, covariance: Array, deviations: Array, whitened: Array, min_eigenvalue: float
) -> SimdVector:
    """Complete a row that has its weight and mean, and return its error code."""
    error_code = _make_symmetric(covariance, deviations)
    for i in range(len(whitened)):
        error_code = maximum(error_code, _flag_nonfinite(get_mean_entry(row, i), BAD_MEAN))
    # Rounding can let a singular matrix factorise, whatever its scaling. The least eigenvalue is
    # at least the determinant divided by e, so most matrices need no further test.
    determinant = factorise_component(row[WEIGHT], covariance, row)
    if not is_greater_in_all_lanes(determinant, math.e * min_eigenvalue):
        inverse_trace = _compute_inverse_trace(row, deviations, whitened)
        singularity_ratio = inverse_trace * min_eigenvalue
        error_code = maximum(
            error_code, select_greater(1.0, singularity_ratio, VALID, NOT_DEFINITE)
        )
    return error_code


@compile_inline
def _store_tile(tile: Array, rows: Array) -> None:
    for entry in range(rows.shape[1]):
        for lane in range(len(rows)):
            rows[lane, entry] = tile[entry, lane]


@compile_inline
def _pack_tiles(
    start: int,
    stop: int,
    min_eigenvalue: float,
    arrays: tuple[Array, ...],
    tiles: Array,
    vectors: Array,
) -> ValidationResult:
    """Pack one tile of components at a time. `vectors` is a view of `tiles` without its lanes.

    The three tiles hold the rows, the covariances, and temporary values.
    """
    (batch_size, component_count, dimension), lane_count = arrays[1].shape, tiles.shape[2]
    row_count = batch_size * component_count
    means = arrays[1].reshape((row_count, dimension))
    covariances = arrays[2].reshape((row_count, dimension * dimension))
    weights = arrays[3].reshape((row_count, 1))
    rows = arrays[4].reshape((row_count, arrays[4].shape[2]))
    covariance = vectors[1, : dimension * dimension].reshape((dimension, dimension))
    deviations, whitened = vectors[2, :dimension], vectors[2, dimension : 2 * dimension]
    b = start
    for first in range(start * component_count, stop * component_count, lane_count):
        end = min(first + lane_count, stop * component_count)
        while b * component_count < end:
            error_code, k = _normalise_weights(arrays[0][b], arrays[3][b])
            if error_code:
                return error_code, b * component_count + k
            b += 1
        load_lanes(weights[:end], first, tiles[0, WEIGHT:])
        load_lanes(means[:end], first, tiles[0, MEAN:])
        load_lanes(covariances[:end], first, tiles[1])
        vectors[2, 0] = _validate_and_factorise(
            vectors[0], covariance, deviations, whitened, min_eigenvalue
        )
        if not is_greater_in_all_lanes(1.0, vectors[2, 0]):
            for lane in range(lane_count):
                if tiles[2, 0, lane]:
                    return int(tiles[2, 0, lane]), first + lane
        _store_tile(tiles[0], rows[first:end])
        _store_tile(tiles[1], covariances[first:end])
    return VALID, 0


@compile_kernel
def _pack_simd(start: int, stop: int, min_eigenvalue: float, *arrays: Array) -> ValidationResult:
    tiles = allocate_tile(3, arrays[4].shape[2] + arrays[1].shape[2] ** 2)
    return _pack_tiles(start, stop, min_eigenvalue, arrays, tiles, as_lanes(tiles))


@compile_kernel
def _pack_scalar(start: int, stop: int, min_eigenvalue: float, *arrays: Array) -> ValidationResult:
    entries = np.zeros((3, arrays[4].shape[2] + arrays[1].shape[2] ** 2))
    return _pack_tiles(start, stop, min_eigenvalue, arrays, entries.reshape((3, -1, 1)), entries)


@compile_kernel
def _pack_entries(start: int, stop: int, *arrays: Array) -> ValidationResult:
    weights, means, entries, normalised_weights, components = arrays
    _, component_count, dimension = means.shape
    for b in range(start, stop):
        error_code, k = _normalise_weights(weights[b], normalised_weights[b])
        if error_code:
            return error_code, b * component_count + k
        for k in range(component_count):
            row, index = components[b, k], b * component_count + k
            first_entry = np.int64(get_cholesky_index(row, dimension, 0, 0))
            for n in range(entries.shape[2]):
                if not math.isfinite(entries[b, k, n]):
                    return BAD_COVARIANCE, index
                row[first_entry + n] = entries[b, k, n]
            for i in range(dimension):
                scale = get_cholesky_entry(row, dimension, i, i)
                if not math.isfinite(means[b, k, i]):
                    return BAD_MEAN, index
                if not scale * scale > 0 < scale:
                    return NOT_DEFINITE, index
                set_mean_entry(row, i, means[b, k, i])
                set_scale(row, dimension, i, scale)
            set_weight(row, dimension, normalised_weights[b, k])
    return VALID, 0
