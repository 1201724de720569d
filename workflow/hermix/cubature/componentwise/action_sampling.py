"""A `Reweighting` in any dimension, from one Sobol sample that many actions share.

An action detects a state x with probability p(x) = Σ r_j(x) P_j, where r are the responsibilities.
With φ(p) = -p log p, the sampled functions are bounded:

    P̄ H(X | detection) = Σ w_j P_j (H(N_j) - log w_j) - Σ P_j E[φ(r_j)] + E[φ(p)] - φ(P̄),
    H(X | detection or miss) - H(X) = E[φ(p) + φ(1 - p)] - φ(P̄) - φ(1 - P̄).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logit

from hermix._typing import Array
from hermix.cubature.action_blocks import (
    ACTION_TIME_NS,
    PRODUCT_TIME_NS,
    estimate_node_time_ns,
    integrate_blocks,
)
from hermix.cubature.componentwise.adaptive import (
    MIN_POINT_COUNT,
    Integrand,
    integrate_to_tolerance,
)
from hermix.cubature.componentwise.integrands import PRUNED_FRACTION, build_entropy_integrand
from hermix.cubature.protocol import VALUE, Request, Reweighting
from hermix.kernels.cubature.adaptive import (
    NODE_EVALUATIONS,
    TERM,
    Accumulators,
    IntegralBatch,
    IntegrationKernels,
)
from hermix.kernels.gaussian.layout import LOG_PEAK, WEIGHT
from hermix.kernels.integrands.responsibilities import (
    ACTION_KERNELS,
    COMPONENT_ENTROPIES,
    DETECTION_ENTROPY,
    OUTCOME_ENTROPY,
    ActionTables,
)
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components, whiten_tied

METHOD, FORM = "action_sampling", Reweighting

_MAX_COMPONENTS = 2048
_MIN_TOLERANCE = 1e-5  # Below it, only separate entropies converge fast enough.
# The typical point count times tol, by the coefficients of the miss and of the prior.
_POINTS_PER_TOLERANCE = {(0, 0): 96, (1, -1): 24}
# Pruning a pair changes these integrands by at most 7 + 2 log K times its bound for the entropy.
_PRUNING_FACTOR = 7 + 2 * math.log(_MAX_COMPONENTS)
_ISOLATED_MAGNITUDE = 1e-9  # Positive, so that the term gets the minimum number of points.
_PROBABILITY_MARGIN = 0.02  # Limits the slope of the control variate.


def estimate_cost(request: Request, form: Reweighting) -> float:
    """Return the typical time, for the two combinations in which H(X) itself does not appear."""
    component_count = request.mixtures[0].n_components
    if component_count > _MAX_COMPONENTS or request.tol < _MIN_TOLERANCE:
        return math.inf
    point_count = _POINTS_PER_TOLERANCE.get(form[1:], math.inf) / request.tol
    return max(point_count, 2 * MIN_POINT_COUNT * component_count) * estimate_node_time_ns(request)


def integrate(request: Request, form: Reweighting, indices: Array) -> Array:
    """Sample each block of actions."""
    g, log_determinants = whiten_tied(*request.mixtures)
    tol, max_evaluations = request.tol, request.max_evaluations

    def sample_detection(mixture_indices: Array, probabilities: Array) -> Array:
        detected, labels = (
            _sample_actions(g, mixture_indices, probabilities, kind, tol / 2, max_evaluations / 2)
            for kind in (DETECTION_ENTROPY, COMPONENT_ENTROPIES)
        )
        rows = get_packed_components(g)[mixture_indices]
        shifts = np.broadcast_to(log_determinants, g.batch_shape).reshape(-1, 1)[mixture_indices]
        entropies = rows[..., WEIGHT] * (g.dimension / 2 - rows[..., LOG_PEAK] + shifts)
        labels[VALUE] = np.matvec(probabilities, entropies) - labels[VALUE]
        return detected + labels

    def sample_outcome(mixture_indices: Array, probabilities: Array) -> Array:
        arguments = OUTCOME_ENTROPY, tol, max_evaluations
        return _sample_actions(g, mixture_indices, probabilities, *arguments)

    sample = sample_outcome if form.miss_coefficient else sample_detection
    return integrate_blocks(sample, request, form, indices)


def _sample_actions(
    g: GaussianMixture,
    indices: Array,
    probabilities: Array,
    output_type: int,
    tol: float,
    max_evaluations: float,
) -> Array:
    """Return E[φ(p)], E[φ(p) + φ(1 - p)] or Σ P_j E[φ(r_j)] as results (3, blocks, actions).

    Block b has the flat mixture index `indices[b]`, and `probabilities[b]` of shape (actions, K).
    """
    mixtures, repeats = np.unique(indices, return_inverse=True)
    pruned = build_entropy_integrand(
        get_packed_components(g)[mixtures],
        g.dimension,
        PRUNED_FRACTION * tol / _PRUNING_FACTOR,
        max_evaluations,
    )
    integrand = _build_integrand(pruned, repeats, probabilities, output_type)
    integrals = integrate_to_tolerance(integrand, tol, max_evaluations)
    outputs = integrals.outputs.sum(axis=(1, 2))
    if output_type == COMPONENT_ENTROPIES:
        values = np.matvec(probabilities, outputs)
    else:
        means = np.matvec(probabilities, integrand.batch.p_components[..., WEIGHT])
        values = outputs + _get_tables(integrand.batch).slopes * means
    errors, counts = integrals.errors[:, None], integrals.evaluation_counts[:, None]
    return np.array(np.broadcast_arrays(values, errors, counts))


def _build_integrand(
    pruned: Integrand, indices: Array, probabilities: Array, output_type: int
) -> Integrand:
    """Set up the indexed mixtures of an entropy integrand, with its neighbours made mutual."""
    source, (_, action_count, component_count) = pruned.batch, probabilities.shape
    is_neighbour = np.unpackbits(source.neighbour_masks, -1, component_count, bitorder="little")
    is_neighbour = is_neighbour | is_neighbour.mT | np.eye(component_count, dtype=np.uint8)
    components = source.p_components[indices]
    tables: Any = ActionTables(
        output_type,
        probabilities,
        _choose_slopes(components[:, None, :, WEIGHT], probabilities, output_type),
        scratch=np.empty((3, max(action_count, component_count), LANE_COUNT)),
    )
    masks = np.zeros((*components.shape[:2], component_count // 8 + 1), np.uint8)
    masks[..., : -(-component_count // 8)] = np.packbits(is_neighbour, -1, "little")[indices]
    block_indices = np.arange(len(indices), dtype=float).reshape(-1, 1, 1)
    terms = np.zeros(components.shape[:2], TERM)
    terms["magnitude"] = terms["allocation_weight"] = components[..., WEIGHT]
    batch = IntegralBatch(terms, components, block_indices, masks, tables, source.dimension)
    batch.terms["error"] = _PRUNING_FACTOR * source.terms["error"][indices]
    neighbour_counts = is_neighbour.sum(axis=-1)[indices]
    batch.terms["evaluations_per_point"] = NODE_EVALUATIONS + neighbour_counts
    for name in ("magnitude", "allocation_weight"):  # An isolated component's term is constant.
        batch.terms[name][neighbour_counts == 1] *= _ISOLATED_MAGNITUDE
    kernel, output_count = ACTION_KERNELS.add_sobol_points, action_count
    time_ns = pruned.evaluation_time_ns
    if output_type == COMPONENT_ENTROPIES:
        kernel, output_count = _add_component_points, component_count
    else:
        time_ns += action_count * (PRODUCT_TIME_NS + ACTION_TIME_NS / component_count)
    # The integrands are bounded, so the importance weights of wider nodes would only add variance.
    return Integrand(batch, _create_kernels(kernel), time_ns, output_count, widening=0.0)


def _create_kernels(add_sobol_points: Callable[..., None]) -> IntegrationKernels:
    """Return kernels that give each call its own scratch memory, and use no lattice.

    A lattice under a broad component would have to resolve every narrower one.
    """

    def skip_lattice(*_: Any) -> None:
        pass

    def add_points(start: int, stop: int, batch: IntegralBatch, *arguments: Any) -> None:
        tables: Any = _get_tables(batch)._replace(scratch=np.empty_like(_get_tables(batch).scratch))
        add_sobol_points(start, stop, batch._replace(parameters=tables), *arguments)

    return IntegrationKernels(skip_lattice, add_points)


def _choose_slopes(weights: Array, probabilities: Array, output_type: int) -> Array:
    """Return the integrand's derivative in p, between P̄ and the mass of a skewed P."""
    means = np.vecdot(weights, probabilities)
    deviations = probabilities - means[..., None]
    squares = weights * deviations**2
    shifts = np.vecdot(squares, deviations) / (4 * squares.sum(axis=-1) + np.finfo(float).eps)
    p = np.clip(means + shifts, _PROBABILITY_MARGIN, 1 - _PROBABILITY_MARGIN)
    return -logit(p) if output_type == OUTCOME_ENTROPY else -1 - np.log(p)


def _add_component_points(
    start: int, stop: int, batch: IntegralBatch, accumulators: Accumulators, *arguments: Any
) -> None:
    """Sample each E[φ(r_j)], and report the largest variance of an action's sum over j."""
    groups, tables = accumulators.groups[start:stop, 0], _get_tables(batch)
    previous_counts, previous_variances = groups["point_count"].copy(), groups["variance"].copy()
    ACTION_KERNELS.add_sobol_points(start, stop, batch, accumulators, *arguments)
    is_new = groups["point_count"] > previous_counts  # The kernel may have returned early.
    counts = groups["point_count"][is_new]
    replicates = tables.probabilities[start:stop][is_new] @ arguments[0][start:stop, 0][is_new]
    variances = replicates.var(axis=-1, ddof=1).max(axis=-1) / LANE_COUNT
    # As in the kernel, a variance that falls faster than 1 / points² is usually sampling error.
    floors = previous_variances[is_new] * (previous_counts[is_new] / counts) ** 2
    groups["variance"][is_new] = np.maximum(variances / counts**2, floors)


def _get_tables(batch: IntegralBatch) -> ActionTables:
    tables: Any = batch.parameters
    return tables
