"""Set up the entropy and the KL divergence of packed mixtures for the error control."""

import math
from functools import lru_cache

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix.cubature.componentwise.adaptive import (
    MIN_POINT_COUNT,
    Integrals,
    Integrand,
    integrate_to_tolerance,
)
from hermix.cubature.componentwise.rotations import select_rotations
from hermix.kernels.cubature.adaptive import NODE_EVALUATIONS, TERM, IntegralBatch
from hermix.kernels.gaussian.density import estimate_density_time_ns
from hermix.kernels.gaussian.layout import get_row_length
from hermix.kernels.integrands.divergence import (
    DIVERGENCE_KERNELS,
    estimate_tolerance_scales,
    prepare_divergence_terms,
    run_pilot_sample,
)
from hermix.kernels.integrands.entropy import ENTROPY_KERNELS, prepare_entropy_terms
from hermix.kernels.runtime.simd import LANE_COUNT

PRUNED_FRACTION = 0.1
"""The pruned neighbours add at most this fraction of the tolerance."""

_PAIR_EVALUATIONS = 50  # Bounding one pair's overlap costs about this many density evaluations.
_MIN_SETUP_BUDGET = 1e5  # This much set-up takes microseconds, and is always allowed.
_MAX_SCALE_EXCESS = 2
_NO_PARAMETERS = np.empty(0)


def build_entropy_integrand(
    components: Array, dimension: int, pruned_error: float, max_evaluations: float
) -> Integrand:
    """Set up the telescoped sum, pruning overlaps that total at most `pruned_error` nats.

    If the set-up alone would exceed `max_evaluations`, all overlap is counted as error.
    """
    batch = _allocate_batch(components, np.empty((len(components), 0, 0)), dimension)
    terms, pair_count = batch.terms, components.shape[1] ** 2 / 2
    evaluation_time_ns = _estimate_evaluation_time_ns(batch)
    setup_budget = max(max_evaluations, _MIN_SETUP_BUDGET)
    is_within_budget = pair_count * _PAIR_EVALUATIONS <= setup_budget
    max_pair_error = pruned_error / pair_count if is_within_budget else math.inf
    time_ns = len(terms) * pair_count * estimate_pair_time_ns(batch)
    run_parallel(prepare_entropy_terms, terms.size, time_ns, batch, max_pair_error)
    if (pair_count + NODE_EVALUATIONS * terms.shape[1]) * MIN_POINT_COUNT > setup_budget:
        for b in np.flatnonzero(_is_minimum_over_budget(terms, setup_budget)):
            terms[b] = 0
            first = b * terms.shape[1]
            prepare_entropy_terms(first, first + terms.shape[1], batch, math.inf)
    return Integrand(batch, ENTROPY_KERNELS, evaluation_time_ns)


def build_divergence_integrand(
    p_components: Array,
    q_components: Array,
    dimension: int,
    pruned_error: float,
    max_evaluations: float,
) -> Integrand:
    """Set up KL(p ‖ q), pruning components that total at most `pruned_error` nats.

    If the set-up alone would exceed `max_evaluations`, the error is infinite.
    """
    batch = _allocate_batch(p_components, q_components, dimension)
    terms, evaluation_time_ns = batch.terms, _estimate_evaluation_time_ns(batch)
    pair_count = terms.shape[1] * (terms.shape[1] + q_components.shape[1])
    setup_budget = max(max_evaluations, _MIN_SETUP_BUDGET)
    if pair_count * _PAIR_EVALUATIONS > setup_budget:
        terms["error"] = math.inf
        return Integrand(batch, DIVERGENCE_KERNELS, evaluation_time_ns)
    time_ns = len(terms) * pair_count * estimate_pair_time_ns(batch)
    run_parallel(prepare_divergence_terms, terms.size, time_ns, batch, pruned_error / pair_count)
    if (pair_count + NODE_EVALUATIONS * terms.shape[1]) * MIN_POINT_COUNT > setup_budget:
        is_over_budget = _is_minimum_over_budget(terms, setup_budget)
        terms["magnitude"][is_over_budget], terms["error"][is_over_budget] = 0, math.inf
    run_parallel(run_pilot_sample, terms.size, time_ns, batch, _draw_pilot_nodes(dimension))
    return Integrand(batch, DIVERGENCE_KERNELS, evaluation_time_ns)


def remove_pruned_components(integrand: Integrand) -> tuple[Integrand, Array]:
    """Drop the components of q that no term of a divergence uses, and return the others' indices.

    The terms are modified.
    """
    batch, p_count = integrand.batch, integrand.batch.terms.shape[1]
    bit_count, controls = p_count + batch.q_components.shape[1], batch.terms["control_index"]
    bits = np.unpackbits(batch.neighbour_masks, axis=-1, count=bit_count, bitorder="little")
    used = np.union1d(np.flatnonzero(bits[..., p_count:].any(axis=(0, 1))), controls[controls >= 0])
    controls[controls >= 0] = used.searchsorted(controls[controls >= 0])
    bits = bits.take(np.concatenate([np.arange(p_count), p_count + used]), axis=-1)
    batch = batch._replace(
        q_components=batch.q_components.take(used, axis=1),
        neighbour_masks=np.packbits(bits, axis=-1, bitorder="little"),
    )
    return integrand._replace(batch=batch), used


def integrate_to_relative_tolerance(
    integrand: Integrand, tol: float, max_evaluations: float
) -> Integrals:
    """Integrate a divergence to `tol` · max(1, value), taking its size from the pilot sample."""
    terms = integrand.batch.terms
    scales = estimate_tolerance_scales(terms)
    rotations = select_rotations(integrand.batch, tol * scales)
    if rotations is not None:
        integrand = integrand._replace(rotations=rotations)
    if not np.count_nonzero(scales > 1):
        return integrate_to_tolerance(integrand, tol, max_evaluations)
    batch = integrand.batch._replace(terms=terms.copy())
    integrals = integrate_to_tolerance(
        integrand._replace(batch=batch), tol, max_evaluations, scales
    )
    # Where the pilot overestimated the value, the tolerance and the resolution were too coarse.
    actual_scales = np.maximum(1, integrals.values)
    is_inaccurate = (integrals.errors > tol * actual_scales) & (scales > actual_scales)
    if (is_repeated := is_inaccurate | (scales > _MAX_SCALE_EXCESS * actual_scales)).any():
        terms["magnitude"][~is_repeated] = terms["allocation_weight"][~is_repeated] = 0
        scales = np.fmax(1, integrals.values - 2 * integrals.errors)
        repeated = integrate_to_tolerance(integrand, tol, max_evaluations, scales)
        for result, replacement in zip(integrals, repeated, strict=True):
            result[is_repeated] = replacement[is_repeated]
    return integrals


def _allocate_batch(p_components: Array, q_components: Array, dimension: int) -> IntegralBatch:
    shape = p_components.shape[:2]
    mask_bytes = -(-(shape[1] + q_components.shape[1]) // 8)
    neighbour_masks = np.zeros((*shape, mask_bytes), np.uint8)
    return IntegralBatch(
        np.zeros(shape, TERM),
        p_components,
        q_components,
        neighbour_masks,
        _NO_PARAMETERS,
        dimension,
    )


def _estimate_evaluation_time_ns(batch: IntegralBatch) -> float:
    row_length = max(batch.p_components.shape[2], batch.q_components.shape[2])
    return estimate_density_time_ns(batch.dimension, row_length < get_row_length(batch.dimension))


def estimate_pair_time_ns(batch: IntegralBatch) -> float:
    """Return the approximate time of a closed form for two components, which is cubic if full."""
    row_length = max(batch.p_components.shape[2], batch.q_components.shape[2])
    is_diagonal = row_length < get_row_length(batch.dimension)
    return 100 + row_length * (2 if is_diagonal else batch.dimension)


def _is_minimum_over_budget(terms: Array, max_evaluations: float) -> Array:
    evaluations = ((terms["magnitude"] > 0) * terms["evaluations_per_point"]).sum(axis=1)
    return MIN_POINT_COUNT * evaluations > max_evaluations


@lru_cache(maxsize=32)
def _draw_pilot_nodes(dimension: int) -> Array:
    shape = MIN_POINT_COUNT // LANE_COUNT, dimension, LANE_COUNT
    return np.random.default_rng(0).standard_normal(shape)
