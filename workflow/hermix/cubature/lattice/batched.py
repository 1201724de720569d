"""Integrals over batches of small mixtures in up to three dimensions, with one lattice for each.

Every component is evaluated at every node, so this suits components of comparable scale that
overlap. All the actions of a `Reweighting` share those densities.
"""

import math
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
from hermix.kernels.cubature.lattice import MAX_DIMENSION, get_max_cell_width
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.packing import get_packed_components
from hermix.mixture.pairing import iterate_row_blocks


class WholeEntropy(NamedTuple):
    """The form -∫ g log g, in which one set of nodes serves all the components."""


class WholeDivergence(NamedTuple):
    """The form ∫ p log(p/q), in which one set of nodes serves all the components."""


type Form = Reweighting | DensityRatio | WholeEntropy | WholeDivergence

METHOD, FORM = "batched_lattice", (Reweighting, DensityRatio, WholeEntropy, WholeDivergence)

_MIN_TOLERANCE = 1e-10
_COMPONENT_COUNTS = range(2, 256)  # One component has a closed form, and more suit `sparse`.
_MIN_EXTENT = 12  # Of the lattice on each axis, in standard deviations.
_TYPICAL_COMPONENTS = 16
_OCCUPANCY = 0.3  # The fraction of the pairs of a cell and a component that are not skipped.
_RATIO_NODE_TIMES_NS = 5, 1  # For two mixtures: per node, and per node and component.
# Of KL's typical time to its best case. It limits how long `pairwise` may take for a matrix.
_DIVERGENCE_TIME_RATIO = 25
_MIN_COVERAGE = 0.6  # Components that cover less of their box have nearly a closed form.
_MAX_LOG_DENSITY = 10  # In magnitude, where components are skipped.
_NO_POLYNOMIAL, _NO_ROWS = np.empty(0), np.empty((0, 0, 0))


def _estimate_node_time_ns(request: Request) -> float:
    if len(request.mixtures) == 1:
        return _OCCUPANCY * estimate_node_time_ns(request)
    component_count = sum([g.n_components for g in request.mixtures])
    return _OCCUPANCY * (_RATIO_NODE_TIMES_NS[0] + _RATIO_NODE_TIMES_NS[1] * component_count)


def estimate_cost(request: Request, form: Form) -> float:
    """Return the time of a small lattice. One that proves too large is not evaluated."""
    if (dimension := request.dimension) > MAX_DIMENSION or request.tol < _MIN_TOLERANCE:
        return math.inf
    counts = [g.n_components for g in request.mixtures]
    if isinstance(form, (WholeEntropy, WholeDivergence)) and max(counts) not in _COMPONENT_COUNTS:
        return math.inf
    node_count = LANE_COUNT * (_MIN_EXTENT / get_max_cell_width(dimension)) ** dimension
    if len(counts) > 1:  # Many components are narrow, compared with their spread.
        node_count *= max(sum(counts) / _TYPICAL_COMPONENTS, 1)
    if isinstance(form, WholeDivergence):
        node_count *= _DIVERGENCE_TIME_RATIO
    return node_count * _estimate_node_time_ns(request)


def integrate(request: Request, form: Form, indices: Array) -> Array:
    """Integrate each index whose lattice takes less time than the fallback."""
    if isinstance(form, Reweighting):
        mixtures = get_packed_components(request.mixtures[0])

        def integrate_chunk(mixture_indices: Array, probabilities: Array) -> Array:
            return _integrate_rows(request, form, mixtures[mixture_indices], probabilities)

        return integrate_blocks(integrate_chunk, request, form, indices)
    results = np.empty((3, len(indices), 1))
    for block, (p_rows, *q_rows) in iterate_row_blocks(
        request.mixtures, request.batch_shape, indices
    ):
        is_ratio = isinstance(form, DensityRatio)
        rows = combine_rows(p_rows, q_rows.pop(), request.dimension) if is_ratio else p_rows
        is_from_p = np.zeros((len(rows), 1, rows.shape[1]))
        is_from_p[..., : p_rows.shape[1]] = 1.0
        results[:, block] = _integrate_rows(request, form, rows, is_from_p, *q_rows)
    return results[..., 0]


def _integrate_rows(
    request: Request, form: Form, rows: Array, probabilities: Array, q_rows: Array = _NO_ROWS
) -> Array:
    """Return results of shape (3, mixtures, actions), for probabilities (mixtures, actions, K)."""
    (radius, tail_error), node_time_ns = choose_tail(request), _estimate_node_time_ns(request)
    negligible_error, dimension = (
        NEGLIGIBLE_FRACTION * get_min_tolerance(request),
        request.dimension,
    )
    miss_coefficient, prior_coefficient = form[1:] if isinstance(form, Reweighting) else (0, 0)
    min_coverage = _MIN_COVERAGE if isinstance(form, (WholeEntropy, WholeDivergence)) else 0.0
    polynomial = _NO_POLYNOMIAL
    if isinstance(form, DensityRatio):
        polynomial, fit_error = fit_polynomial(form, negligible_error)
    component_count = rows.shape[1] + q_rows.shape[1]
    max_node_count = min(
        request.fallback_time_ns / node_time_ns, request.max_evaluations / component_count
    )

    def sum_lattice(spacing: float, is_pending: Array) -> Array | None:
        rule = LatticeRule(
            dimension,
            radius,
            negligible_error / _MAX_LOG_DENSITY,
            max_node_count,
            min_coverage,
            float(miss_coefficient),
            float(prior_coefficient),
            spacing * get_max_cell_width(dimension),
        )
        results = np.empty((3, *is_pending.shape))
        arguments = is_pending, rows, q_rows, probabilities, polynomial, rule, results
        time_ns = is_pending.size * max_node_count * node_time_ns / 4
        if not any(run_parallel(sum_lattices, len(rows), time_ns, *arguments)):
            return None
        if len(polynomial):
            results[ERROR] += fit_error
        return results

    is_pending = np.empty(probabilities.shape[:2], bool)
    is_pending.fill(True)  # Faster than np.ones.
    return refine_lattice(request, sum_lattice, is_pending, tail_error)
