"""The paper's entropy terms on a tensor grid, with far fewer exponentials than nodes.

At the node y of component k, log(f_j / f_k) is a quadratic in y. Its exponential is therefore a
product of one factor for each axis and one for each pair of axes. On a grid of order Q in m axes,
that takes O(m²Q²) exponentials and about two multiplications per node.

Only the last m axes, the inner ones, are factorised, so that their grid stays in cache. The nodes
of the outer axes are enumerated. A term whose density ratios overflow is NaN.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.expectation import compute_log_density_at_node
from hermix.kernels.gaussian.components import (
    apply_cholesky,
    load_lanes,
)
from hermix.kernels.gaussian.density import (
    Workspace,
    allocate_workspace,
    compute_component_log_density,
)
from hermix.kernels.gaussian.layout import (
    LOG_PEAK,
    WEIGHT,
    get_cholesky_entry,
    get_mean_entry,
    get_reciprocal_scale,
    is_diagonal_row,
)
from hermix.kernels.runtime.elementary import MIN_EXPONENT, exp, log, maximum, minimum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel, compile_subroutine
from hermix.kernels.runtime.simd import (
    LANE_COUNT,
    SimdVector,
    allocate_tile,
    as_lanes,
    broadcast_lanes,
    is_greater_in_all_lanes,
    select_greater,
    sum_lanes,
)

_NEGLIGIBLE_EXPONENT = -45.0  # Thousands of such ratios add less than the rounding of 1.
_MAX_MAGNITUDE = 590.0  # Of the sum of all |exponents|. It keeps every partial product in range.
_MAX_EXPONENT = 705.0
_MAX_PRODUCT = math.exp(_MAX_EXPONENT - 1)

# The loops are short, so index arithmetic matters: arrays are flat, and indices are unsigned.
_index = np.uint64


class InnerGrid(NamedTuple):
    """The grid of the inner axes, whose last axis runs fastest."""

    axis_nodes: Array  # (Q,), increasing and symmetric
    nodes: Array  # (Qᵐ, m)
    products: Array  # The distinct positive products of two of `axis_nodes`.
    product_indices: Array  # (Q²,): 0 for a zero product, and 2n + 1 or 2n + 2 for ±products[n]
    group_members: Array  # (Qᵐ,): node indices. The members of a group have equal weights.
    group_ends: Array  # (groups,): indices into `group_members`
    group_weights: Array  # (groups,)
    row_length: int  # max(Qᵐ⁻¹, Q)


class _Buffers(NamedTuple):
    """SIMD vectors for one term, with flattened shapes."""

    offset: Array  # (d,): the outer node's offset from the mean of component k
    columns: Array  # (m + 1, d): the inner columns of S_j⁻¹ S_k, then the whitened outer node
    coefficients: Array  # (m, m + 1): the quadratic ones at i ≤ n, then the linear one
    axis_factors: Array  # (m, row length)
    pair_factors: Array  # (m, m, 1 + 2 products)
    sums: Array  # (Qᵐ,): Σ_j f_j / f_k
    workspace: Workspace


@compile_subroutine
def _allocate_buffers(dimension: int, grid: InnerGrid) -> _Buffers:
    node_count, axis_count = grid.nodes.shape
    pair_factors = as_lanes(allocate_tile(1, axis_count**2 * (1 + 2 * len(grid.products))))[0]
    for n in range(len(pair_factors)):
        pair_factors[n] = broadcast_lanes(1.0)
    return _Buffers(
        as_lanes(allocate_tile(1, dimension))[0],
        as_lanes(allocate_tile(1, (axis_count + 1) * dimension))[0],
        as_lanes(allocate_tile(1, axis_count * (axis_count + 1)))[0],
        as_lanes(allocate_tile(1, axis_count * grid.row_length))[0],
        pair_factors,
        as_lanes(allocate_tile(1, node_count))[0],
        allocate_workspace(dimension),
    )


@compile_inline
def _expand_log_ratio(
    component: Array, other: Array, sizes: tuple[int, int], buffers: _Buffers
) -> tuple[SimdVector, SimdVector]:
    """Fill in the coefficients. Return the squared norms of the last column and of the others."""
    (dimension, axis_count), columns = sizes, buffers.columns
    is_full, first_axis = not is_diagonal_row(other, dimension), dimension - axis_count
    squared_distance, last = broadcast_lanes(0.0), axis_count * dimension
    for i in range(dimension):
        value = (get_mean_entry(component, i) - get_mean_entry(other, i)) + buffers.offset[i]
        for r in range(i if is_full else 0):
            value -= get_cholesky_entry(other, dimension, i, r) * columns[_index(last + r)]
        value *= get_reciprocal_scale(other, dimension, i)
        columns[_index(last + i)] = value
        squared_distance += value * value
    total_norm = broadcast_lanes(0.0)
    for n in range(axis_count):
        axis, start = first_axis + n, n * dimension
        stop = dimension if is_full else axis + 1
        squared_norm, linear = broadcast_lanes(0.0), broadcast_lanes(0.0)
        for i in range(axis, stop):
            value = get_cholesky_entry(component, dimension, i, axis)
            for r in range(axis, i):
                value -= get_cholesky_entry(other, dimension, i, r) * columns[_index(start + r)]
            value *= get_reciprocal_scale(other, dimension, i)
            columns[_index(start + i)] = value
            squared_norm += value * value
            linear -= value * columns[_index(last + i)]
        buffers.coefficients[_index(n * (axis_count + 1) + n)] = 0.5 - 0.5 * squared_norm
        buffers.coefficients[_index(n * (axis_count + 1) + axis_count)] = linear
        total_norm += squared_norm
        for i in range(n):
            value = broadcast_lanes(0.0)
            for r in range(axis, stop):
                value -= columns[_index(start + r)] * columns[_index(i * dimension + r)]
            buffers.coefficients[_index(i * (axis_count + 1) + n)] = value
    return squared_distance, total_norm


@compile_inline
def _bound_terms(
    coefficients: Array, axis_count: int, max_node: float
) -> tuple[SimdVector, SimdVector]:
    """Bound the sum of the non-constant terms over the grid, and the sum of their magnitudes."""
    bound, magnitude = broadcast_lanes(0.0), broadcast_lanes(0.0)
    for i in range(axis_count):
        for n in range(i, axis_count + 1):
            term = coefficients[i * (axis_count + 1) + n] * (
                max_node if n == axis_count else max_node**2
            )
            absolute_term = maximum(0.0 - term, term)
            bound += maximum(0.0, term) if n == i else absolute_term
            magnitude += absolute_term
    return bound, magnitude


@compile_inline
def _fill_factors(
    constant: SimdVector, axis_count: int, grid: InnerGrid, buffers: _Buffers
) -> None:
    """Exponentiate each term at each node of its axes. The first axis includes `constant`."""
    coefficients, pair_length = buffers.coefficients, 1 + 2 * len(grid.products)
    row_length = grid.row_length
    for i in range(axis_count):
        start = i * (axis_count + 1)
        for q in range(len(grid.axis_nodes)):
            y, index = grid.axis_nodes[q], _index(i * row_length + q)
            if i > 0 and y == 0:
                buffers.axis_factors[index] = broadcast_lanes(1.0)
                continue
            slope = coefficients[_index(start + i)] * y + coefficients[_index(start + axis_count)]
            buffers.axis_factors[index] = exp(slope * y + constant if i == 0 else slope * y)
        for n in range(i + 1, axis_count):
            for p in range(len(grid.products)):
                factor = exp(coefficients[_index(start + n)] * grid.products[p])
                index = _index((i * axis_count + n) * pair_length + 2 * p + 1)
                buffers.pair_factors[index] = factor
                buffers.pair_factors[index + _index(1)] = 1.0 / factor


@compile_inline
def _add_products(axis_count: int, grid: InnerGrid, buffers: _Buffers) -> None:
    """Add the product of the factors at each inner node to the sums.

    Step i fixes axis i. Row n of `axis_factors` then has the factors of axis n for each node of
    the fixed axes, and row i + 1 also includes those axes' own. Rows expand in place, backwards.
    """
    factors, sums, order = buffers.axis_factors, buffers.sums, len(grid.axis_nodes)
    row_length, pair_length, prefix_count = grid.row_length, 1 + 2 * len(grid.products), 1
    for q in range(order if axis_count == 1 else 0):
        sums[q] += factors[q]
    for i in range(axis_count - 1):
        for n in range(i + 1, axis_count):
            pair_start = (i * axis_count + n) * pair_length
            for prefix in range(prefix_count - 1, -1, -1):
                source = n * row_length + prefix * order
                for q_fixed in range(order - 1, -1, -1):
                    node = prefix * order + q_fixed
                    scale = factors[_index(i * row_length + node)]
                    for q in range(order):
                        pair = pair_start + grid.product_indices[_index(q_fixed * order + q)]
                        value = factors[_index(source + q)] * buffers.pair_factors[_index(pair)]
                        if i == axis_count - 2:
                            sums[_index(node * order + q)] += value * scale
                        elif n == i + 1:
                            factors[_index(n * row_length + node * order + q)] = value * scale
                        else:
                            factors[_index(n * row_length + node * order + q)] = value
        prefix_count *= order


@compile_inline
def _add_directly(
    component: Array, other: Array, outer_node: Array, grid: InnerGrid, buffers: _Buffers
) -> None:
    """Add the density ratios with one exponential per node, where single factors could overflow."""
    workspace, dimension = buffers.workspace, len(outer_node) - 1
    node, first_axis = workspace[1], dimension - grid.nodes.shape[1]
    for m in range(len(grid.nodes)):
        for i in range(dimension):
            inner = grid.nodes[m, i - first_axis] if i >= first_axis else 0.0
            node[i] = broadcast_lanes(outer_node[i] + inner)
        log_own = compute_log_density_at_node(component[LOG_PEAK], node, dimension)
        apply_cholesky(component, node, workspace[0])
        log_ratio = compute_component_log_density(other, component, workspace) - log_own
        log_ratio = select_greater(component[WEIGHT], 0.0, log_ratio, 0.0)
        buffers.sums[m] += exp(minimum(log_ratio, _MAX_EXPONENT))


@compile_inline
def _compute_term(
    component: Array, mixture: Array, k: int, outer_node: Array, grid: InnerGrid, buffers: _Buffers
) -> SimdVector:
    """Return -w Σ ω log g over the nodes that have the outer coordinates of `outer_node`.

    `outer_node` has d coordinates, of which the inner ones are zero, and then its weight. k is the
    index of `component` in `mixture`, or -1 if that differs between the lanes.
    """
    dimension, axis_count, sums = len(outer_node) - 1, grid.nodes.shape[1], buffers.sums
    apply_cholesky(component, outer_node, buffers.offset)
    log_own = compute_log_density_at_node(component[LOG_PEAK], outer_node, dimension)
    log_divisor = select_greater(component[WEIGHT], 0.0, log_own, math.inf)
    max_node = grid.axis_nodes[-1]
    max_squared_norm = axis_count * max_node**2
    for m in range(len(sums)):
        sums[m] = broadcast_lanes(1.0 if k >= 0 else 0.0)
    for j in range(len(mixture)):
        if j == k:
            continue
        other = mixture[j]
        distance, norm = _expand_log_ratio(component, other, (dimension, axis_count), buffers)
        log_peak_ratio = other[LOG_PEAK] - log_divisor
        constant = log_peak_ratio - 0.5 * distance
        # A cheap bound, by the Cauchy–Schwarz inequality, passes most pairs.
        magnitude = (
            maximum(log_peak_ratio, 0.0 - log_peak_ratio) + distance + norm * max_squared_norm
        )
        if not is_greater_in_all_lanes(_MAX_MAGNITUDE - 0.5 * max_squared_norm, magnitude):
            bound, magnitude = _bound_terms(buffers.coefficients, axis_count, max_node)
            margin = constant + bound - _NEGLIGIBLE_EXPONENT
            if is_greater_in_all_lanes(0.0, margin):
                continue
            magnitude = select_greater(
                0.0, margin, 0.0, magnitude + maximum(constant, 0.0 - constant)
            )
            if not is_greater_in_all_lanes(_MAX_MAGNITUDE, magnitude):
                _add_directly(component, other, outer_node, grid, buffers)
                continue
            constant = select_greater(0.0, margin, MIN_EXPONENT, constant)
            for n in range(len(buffers.coefficients)):
                buffers.coefficients[n] = select_greater(0.0, margin, 0.0, buffers.coefficients[n])
        _fill_factors(constant, axis_count, grid, buffers)
        _add_products(axis_count, grid, buffers)
    # The inner nodes have mean |y|² = m. Nodes of equal weight share one logarithm.
    total, first = log_own - 0.5 * axis_count, 0
    for group in range(len(grid.group_ends)):
        product = sums[_index(grid.group_members[_index(first)])]
        for member in range(first + 1, grid.group_ends[group]):
            product *= sums[_index(grid.group_members[_index(member)])]
        log_product = select_greater(_MAX_PRODUCT, product, log(product), math.nan)
        total, first = total + grid.group_weights[group] * log_product, grid.group_ends[group]
    return 0.0 - component[WEIGHT] * outer_node[dimension] * total


@compile_kernel
def integrate_grid_by_mixtures(
    start: int, stop: int, mixtures: Array, outer_nodes: Array, out: Array, arrays: tuple[Any, ...]
) -> None:
    """Fill `out`, shape (tiles, lanes), with entropies. An item is LANE_COUNT mixtures."""
    (batch_size, component_count, row_length), grid = mixtures.shape, InnerGrid(*arrays)
    buffers = _allocate_buffers(outer_nodes.shape[1] - 1, grid)
    tile = allocate_tile(component_count, row_length)
    mixture = as_lanes(tile)
    flat_mixtures, flat_tile = mixtures.reshape((batch_size, -1)), tile.reshape((-1, LANE_COUNT))
    for first in range(start * LANE_COUNT, stop * LANE_COUNT, LANE_COUNT):
        load_lanes(flat_mixtures, first, flat_tile)
        entropies = broadcast_lanes(0.0)
        for k in range(component_count):
            for n in range(len(outer_nodes)):
                entropies += _compute_term(mixture[k], mixture, k, outer_nodes[n], grid, buffers)
        as_lanes(out)[first // LANE_COUNT] = entropies


@compile_kernel
def integrate_grid_by_terms(
    start: int, stop: int, mixtures: Array, outer_nodes: Array, out: Array, arrays: tuple[Any, ...]
) -> None:
    """Fill `out`, shape (mixtures, tiles). A lane is a component with one of its outer nodes."""
    (_, component_count, row_length), grid = mixtures.shape, InnerGrid(*arrays)
    node_count, node_length = outer_nodes.shape
    buffers = _allocate_buffers(node_length - 1, grid)
    rows, nodes = allocate_tile(1, row_length)[0], allocate_tile(1, node_length)[0]
    for item in range(start, stop):
        b, tile = divmod(item, out.shape[1])
        k, n = divmod(tile * LANE_COUNT, node_count)
        for lane in range(LANE_COUNT):
            for entry in range(row_length):
                rows[entry, lane] = mixtures[b, min(k, component_count - 1), entry]
            for entry in range(node_length):
                nodes[entry, lane] = outer_nodes[n, entry]
            if k >= component_count:
                rows[WEIGHT, lane] = 0.0
            k, n = (k + 1, 0) if n + 1 == node_count else (k, n + 1)
        terms = _compute_term(as_lanes(rows), mixtures[b], -1, as_lanes(nodes), grid, buffers)
        out[b, tile] = sum_lanes(terms)
