"""Closed forms for two packed Gaussian components, full or diagonal.

A log-normaliser is the log-density of a component at its mean, without its weight.
"""

import math

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.components import (
    LOG_ZERO,
    compute_dot_product,
    compute_squared_distance,
    whiten_column,
)
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_cholesky_entry,
    get_reciprocal_scale,
    is_diagonal_row,
)
from hermix.kernels.runtime.jit import compile_inline, compile_subroutine

type PairWorkspace = tuple[Array, Array, Array]
"""A d × d matrix, a packed row and a vector of length d."""


@compile_subroutine
def allocate_pair_workspace(dimension: int, row_length: int) -> PairWorkspace:
    """Return a workspace whose row has `row_length` entries."""
    return np.empty((dimension, dimension)), np.empty(row_length), np.empty(dimension)


@compile_inline
def fill_log_normalisers(components: Array, log_normalisers: Array) -> None:
    """Compute each component's log-normaliser. That of a component of zero weight is arbitrary."""
    for k in range(len(components)):
        weight = components[k, WEIGHT]
        log_normalisers[k] = components[k, LOG_PEAK] - math.log(weight) if weight else 0.0


@compile_inline
def compute_scale_ratio(component: Array, other: Array, dimension: int, i: int) -> float:
    """Return entry (i, i) of S_other⁻¹ S_component."""
    scale = get_cholesky_entry(component, dimension, i, i)
    return scale * get_reciprocal_scale(other, dimension, i)


@compile_inline
def compute_expected_log_density(component: Array, other: Array, whitened: Array) -> float:
    """Return the expectation, under `component`, of the weighted log-density of `other`."""
    dimension = len(whitened)
    squared_distance = compute_squared_distance(other, component, other, whitened)
    if is_diagonal_row(component, dimension) and is_diagonal_row(other, dimension):
        for i in range(dimension):
            squared_distance += compute_scale_ratio(component, other, dimension, i) ** 2
    else:
        for column in range(dimension):
            whiten_column(other, component, column, whitened)
            squared_distance += compute_dot_product(whitened, whitened)
    return other[LOG_PEAK] - squared_distance / 2 if squared_distance < -LOG_ZERO else LOG_ZERO


@compile_inline
def bound_scale_ratio(component: Array, other: Array, columns: Array) -> float:
    """Bound ‖S_other⁻¹ S_component‖₂, the factor by which `other` is narrower in any direction."""
    for a in range(len(columns)):
        whiten_column(other, component, a, columns[a])
    max_row_sum = 0.0
    for a in range(len(columns)):
        row_sum = 0.0
        for b in range(len(columns)):
            row_sum += abs(compute_dot_product(columns[a], columns[b]))
        max_row_sum = max(max_row_sum, row_sum) if row_sum < math.inf else math.inf
    return math.sqrt(max_row_sum)
