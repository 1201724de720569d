"""Integrals over batches of small mixtures in up to three dimensions, with one lattice for each.

Every component is evaluated at every node, so this suits components of comparable scale that
overlap. All the actions of a `Reweighting` share those densities.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.cubature.action_blocks import estimate_node_time_ns, integrate_blocks
from hermix.cubature.components import NEGLIGIBLE_FRACTION
from hermix.cubature.density_ratio import DensityRatio, combine_rows, fit_polynomial
from hermix.cubature.lattice.refinement import choose_tail, get_min_tolerance, refine_lattice
from hermix.cubature.protocol import ERROR, Request, Reweighting
from hermix.kernels.cubature.batched_lattice import LatticeRule, sum_lattices
from hermix.kernels.cubature.lattice import MAX_DIMENSION, SUBLATTICE_COUNT, get_max_cell_width
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.packing import get_packed_components
from hermix.mixture.pairing import iterate_row_blocks


class WholeEntropy(NamedTuple):
    """The form -∫ g log g, in which one set of nodes serves all the components."""


type Form = Reweighting | DensityRatio | WholeEntropy

METHOD, FORM = "batched_lattice", (Reweighting, DensityRatio, WholeEntropy)

_MIN_TOLERANCE = 1e-10
_ENTROPY_COMPONENT_COUNTS = range(16, 256)  # Other integrators are faster for fewer or more.
_MIN_EXTENT = 12  # Of the lattice on each axis, in standard deviations.
_TYPICAL_COMPONENTS = 16
_OCCUPANCY = 0.3  # The fraction of the pairs of a cell and a component that are not skipped.
_RATIO_NODE_TIMES_NS = 5, 1  # For a `DensityRatio`: per node, and per node and component.
_MAX_LOG_DENSITY = 10  # In magnitude, where components are skipped.


def _estimate_node_time_ns(request: Request, form: Form) -> float:
    if not isinstance(form, DensityRatio):
        return _OCCUPANCY * estimate_node_time_ns(request)
    component_count = sum(g.n_components for g in request.mixtures)
    return _OCCUPANCY * (_RATIO_NODE_TIMES_NS[0] + _RATIO_NODE_TIMES_NS[1] * component_count)


def estimate_cost(request: Request, form: Form) -> float:
    """Return the time of a small lattice. One that proves too large is not evaluated."""
    if (dimension := request.dimension) > MAX_DIMENSION or request.tol < _MIN_TOLERANCE:
        return math.inf
    component_count = request.mixtures[0].n_components
    if isinstance(form, WholeEntropy) and component_count not in _ENTROPY_COMPONENT_COUNTS:
        return math.inf
    node_count = LANE_COUNT * (_MIN_EXTENT / get_max_cell_width(dimension)) ** dimension
    if isinstance(form, DensityRatio):  # Many components are narrow, compared with their spread.
        node_count *= max(sum([g.n_components for g in request.mixtures]) / _TYPICAL_COMPONENTS, 1)
    return node_count * _estimate_node_time_ns(request, form)


def integrate(request: Request, form: Form, indices: Array) -> Array:
    """Integrate each index whose lattice takes less time than the fallback."""
    if isinstance(form, Reweighting):
        rows = get_packed_components(request.mixtures[0])

        def integrate_chunk(mixture_indices: Array, probabilities: Array) -> Array:
            return _integrate_rows(request, form, rows[mixture_indices], probabilities)

        return integrate_blocks(integrate_chunk, request, form, indices)
    results = np.empty((3, len(indices)))
    for block, parts in iterate_row_blocks(request.mixtures, request.batch_shape, indices):
        rows = combine_rows(parts[0], parts[1], request.dimension) if len(parts) > 1 else parts[0]
        is_from_first = np.zeros((len(rows), 1, rows.shape[1]))
        is_from_first[..., : parts[0].shape[1]] = 1
        results[:, block] = _integrate_rows(request, form, rows, is_from_first)[..., 0]
    return results


def _integrate_rows(request: Request, form: Form, rows: Array, probabilities: Array) -> Array:
    """Return results of shape (3, mixtures, actions), for probabilities (mixtures, actions, K)."""
    (radius, tail_error), node_time_ns = choose_tail(request), _estimate_node_time_ns(request, form)
    negligible_error = NEGLIGIBLE_FRACTION * get_min_tolerance(request)
    coefficients = form[1:] if isinstance(form, Reweighting) else (0, 0)
    polynomial, fit_error = np.empty(0), 0.0
    if isinstance(form, DensityRatio):
        polynomial, fit_error = fit_polynomial(form, negligible_error)
    max_node_count = min(
        request.fallback_time_ns / node_time_ns, request.max_evaluations / rows.shape[1]
    )
    create_rule = partial(
        LatticeRule,
        request.dimension,
        radius,
        negligible_error / _MAX_LOG_DENSITY,
        max_node_count,
        float(coefficients[0]),
        float(coefficients[1]),
        polynomial,
    )

    def sum_sublattices(spacing: float, is_pending: Array) -> tuple[Array, Array] | None:
        sums = np.full((SUBLATTICE_COUNT, *is_pending.shape), math.nan)
        counts, indices = np.zeros((len(rows), 1)), is_pending.any(axis=1).nonzero()[0].copy()
        rule = create_rule(spacing * get_max_cell_width(request.dimension))
        time_ns = len(indices) * is_pending.shape[1] * max_node_count * node_time_ns / 4
        arguments = indices, rows, probabilities, rule, sums, counts
        has_sums = any(run_parallel(sum_lattices, len(indices), time_ns, *arguments))
        return (sums, counts) if has_sums else None

    is_pending = np.ones(probabilities.shape[:2], bool)
    results = refine_lattice(request, sum_sublattices, is_pending, tail_error)
    results[ERROR] += fit_error
    return results
