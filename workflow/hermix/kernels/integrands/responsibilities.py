"""Integrands that are bounded functions of the responsibilities r_j(x) = w_j N_j(x) / g(x).

With φ(p) = -p log p, the entropy of g is its basic bound less E[Σ φ(r_j)]. Each term averages the
same bounded function under one component, so its variance is small where components overlap.

The kernels read their tables from `IntegralBatch.parameters`, and `q_components[b, 0, 0]` holds the
index of mixture b in those tables.
"""

from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature import sobol
from hermix.kernels.cubature.adaptive import TermContext, compile_integrand
from hermix.kernels.gaussian.components import LOG_ZERO, apply_cholesky
from hermix.kernels.gaussian.density import (
    Workspace,
    allocate_workspace,
    compute_component_log_density,
)
from hermix.kernels.gaussian.layout import is_diagonal_row
from hermix.kernels.gaussian.pairs import compute_expected_log_density
from hermix.kernels.gaussian.ratio_bounds import allocate_quadratic_forms, fill_quadratic_form
from hermix.kernels.runtime.elementary import MIN_EXPONENT, exp, log, maximum
from hermix.kernels.runtime.jit import compile_inline, compile_kernel
from hermix.kernels.runtime.simd import SimdVector, allocate_tile, as_lanes, broadcast_lanes

CONTROLS_PER_MARGINAL = 5
DETECTION_ENTROPY, OUTCOME_ENTROPY, COMPONENT_ENTROPIES = range(3)
"""The outputs of the reweighting integrand: φ(p) or φ(p) + φ(1 - p) per action, or each φ(r_j)."""

_TILE_LENGTH = 96  # This many SIMD vectors fit in the L1 cache.


class MarginalTables(NamedTuple):
    """V marginals of each mixture, and the control variates of their signed sum of entropies.

    With l_j the weighted log-density, and A the confusion matrix,
    s_i = l_i - Σ_j A[i, j] · l_j compares component i
    with those that overlap it. With t_i = s_i - E_i[s_i], a marginal's control variates are
    Σ r_i t_i, Σ r_i (t_i² - E_i[t_i²]), and Σ r_i a_i for three centred statistics a. All have mean
    zero, since E[r_i f] = w_i E_i[f].
    """

    signs: Array  # (V,)
    sizes: Array  # (V, 2): each marginal's dimension and row length
    axes: Array  # (V, d), padded
    components: Array  # (mixtures, V, K, row length), padded
    confusion_matrices: Array  # (mixtures, V, K, K), whose rows sum to 1
    statistics: Array  # (mixtures, V, K, CONTROLS_PER_MARGINAL): E_i[s_i], E_i[t_i²], each a_i
    coefficients: Array  # (mixtures, V · CONTROLS_PER_MARGINAL)
    scratch: Array  # (4, length, LANE_COUNT), private to one call


class ActionTables(NamedTuple):
    """Detection probabilities P_j for blocks of actions. At a state, p = Σ r_j P_j."""

    output_type: int
    probabilities: Array  # (blocks, actions, K)
    slopes: Array  # (blocks, actions): the coefficient of p as a control variate
    scratch: Array  # (4, length, LANE_COUNT), private to one call


@compile_inline
def compute_entropy_density(p: SimdVector) -> SimdVector:
    """Return φ(p) = -p log p, which is zero at p = 0."""
    return 0.0 - p * log(p)


@compile_inline
def _normalise_densities(logarithms: Array, responsibilities: Array) -> None:
    """Replace weighted log-densities by log r, and fill `responsibilities` with r."""
    log_maximum, total = broadcast_lanes(LOG_ZERO), broadcast_lanes(0.0)
    for j in range(len(logarithms)):
        log_maximum = maximum(logarithms[j], log_maximum)
    for j in range(len(logarithms)):
        logarithms[j] = maximum(logarithms[j] - log_maximum, MIN_EXPONENT)
        responsibilities[j] = exp(logarithms[j])
        total += responsibilities[j]
    reciprocal, log_total = 1.0 / total, log(total)
    for j in range(len(logarithms)):
        logarithms[j] -= log_total
        responsibilities[j] *= reciprocal


@compile_inline
def _evaluate_marginals(
    tables: MarginalTables, b: int, k: int, workspace: Workspace, controls: Array
) -> SimdVector:
    """Return Σ sign · Σ r log r at the workspace's offset from mean k, and fill `controls`."""
    scratch, component_count = as_lanes(tables.scratch), tables.components.shape[2]
    logarithms, responsibilities = scratch[0, :component_count], scratch[1, :component_count]
    value = broadcast_lanes(0.0)
    for v in range(len(tables.signs)):
        dimension, row_length, rows = (
            tables.sizes[v, 0],
            tables.sizes[v, 1],
            tables.components[b, v],
        )
        offset, anchor = scratch[2, :dimension], rows[k, :row_length]
        for i in range(dimension):
            offset[i] = workspace[0][tables.axes[v, i]]
        for j in range(component_count):
            logarithms[j] = compute_component_log_density(
                rows[j, :row_length], anchor, (offset, workspace[1][:dimension])
            )
        _normalise_densities(logarithms, responsibilities)
        first = v * CONTROLS_PER_MARGINAL
        for n in range(CONTROLS_PER_MARGINAL):
            controls[first + n] = broadcast_lanes(0.0)
        for i in range(component_count):
            confusion_matrices, statistics = (
                tables.confusion_matrices[b, v, i],
                tables.statistics[b, v, i],
            )
            score = logarithms[i] - statistics[0]
            for j in range(component_count):
                score -= confusion_matrices[np.uint64(j)] * logarithms[np.uint64(j)]
            controls[first] += responsibilities[i] * score
            controls[first + 1] += responsibilities[i] * (score * score - statistics[1])
            for n in range(2, CONTROLS_PER_MARGINAL):
                controls[first + n] += responsibilities[i] * statistics[n]
            value += tables.signs[v] * responsibilities[i] * logarithms[i]
    return value


@compile_inline
def accumulate_marginals(
    context: TermContext, node: Array, weight: SimdVector, sums: Array
) -> None:
    """Accumulate the integrated part of the signed sum of entropies, less its control variates."""
    tables: Any = context.parameters
    b, controls = int(context.q_components[0, 0]), as_lanes(tables.scratch)[3]
    apply_cholesky(context.component, node, context.workspace[0])
    value = _evaluate_marginals(tables, b, context.component_index, context.workspace, controls)
    for n in range(tables.coefficients.shape[1]):
        value -= tables.coefficients[b, n] * controls[n]
    sums[0] += weight * value


MARGINAL_KERNELS = compile_integrand(accumulate_marginals)


@compile_kernel
def sample_controls(
    start: int,
    stop: int,
    mixtures: Array,
    tables: MarginalTables,
    direction_numbers: Array,
    out: Array,
) -> None:
    """Fill `out` (mixtures, K, rows, controls + 1, lanes) with the controls, then the integrand."""
    dimension, component_count = direction_numbers.shape[1], mixtures.shape[1]
    tiles, workspace = allocate_tile(2, dimension), allocate_workspace(dimension)
    state, node, samples = as_lanes(tiles[0]), as_lanes(tiles[1]), as_lanes(out)
    for b in range(start, stop):
        for k in range(component_count):
            sobol.fill_shifts(component_count + k, tiles[0])  # The integral uses streams below K.
            for row in range(samples.shape[2]):
                sobol.transform_to_normal(state, node)
                apply_cholesky(mixtures[b, k], node, workspace[0])
                sample = samples[b, k, row]
                sample[-1] = _evaluate_marginals(tables, b, k, workspace, sample)
                sobol.advance_sobol_state(state, direction_numbers, row, row + 1)


@compile_kernel
def fill_expected_log_densities(
    start: int, stop: int, mixtures: Array, dimension: int, out: Array
) -> None:
    """Set out[b, i, j] to the expectation under component i of j's weighted log-density."""
    whitened = np.empty(dimension)
    for b in range(start, stop):
        for i in range(mixtures.shape[1]):
            for j in range(mixtures.shape[1]):
                out[b, i, j] = compute_expected_log_density(
                    mixtures[b, i], mixtures[b, j], whitened
                )


@compile_kernel
def fill_score_variances(
    start: int, stop: int, mixtures: Array, confusion_matrices: Array, dimension: int, out: Array
) -> None:
    """Set out[b, i] to the variance of s_i, a quadratic form in component i's standard normals."""
    forms = allocate_quadratic_forms(dimension)
    matrices, vectors = forms[0], forms[1]
    for b in range(start, stop):
        is_diagonal = is_diagonal_row(mixtures[b, 0], dimension)
        for i in range(mixtures.shape[1]):
            matrices[1, : 1 if is_diagonal else dimension], vectors[1] = 0.0, 0.0
            for j in range(mixtures.shape[1]):
                if confusion_matrices[b, i, j] == 0:
                    continue
                coefficient = confusion_matrices[b, i, j] - (i == j)
                fill_quadratic_form(mixtures[b, i], mixtures[b, j], forms, 0)
                for a in range(dimension):
                    vectors[1, a] += coefficient * vectors[0, a]
                    row = 0 if is_diagonal else a
                    for c in range(a if is_diagonal else 0, a + 1):
                        matrices[1, row, c] += coefficient * matrices[0, row, c]
            out[b, i] = 0.0
            for a in range(dimension):
                out[b, i] += vectors[1, a] ** 2
                for c in range(a if is_diagonal else 0, a + 1):
                    out[b, i] += matrices[1, 0 if is_diagonal else a, c] ** 2 / (1 + (a == c))


@compile_inline
def multiply_probabilities(probabilities: Array, indices: Array, values: Array, out: Array) -> None:
    """Set out[a] = Σ_j probabilities[a, indices[j]] · values[j], for non-empty `indices`."""
    for first in range(0, len(indices), _TILE_LENGTH):
        end = min(first + _TILE_LENGTH, len(indices))
        for action in range(len(out)):
            row, total = probabilities[action], out[action] if first else broadcast_lanes(0.0)
            for j in range(np.uint64(first), np.uint64(end)):
                total += row[np.uint64(indices[j])] * values[j]
            out[action] = total


@compile_inline
def accumulate_actions(context: TermContext, node: Array, weight: SimdVector, sums: Array) -> None:
    """Accumulate the outputs that `ActionTables.output_type` selects."""
    tables: Any = context.parameters
    b, scratch = int(context.q_components[0, 0]), as_lanes(tables.scratch)
    (neighbours, indices), component = context.p, context.component
    logarithms, responsibilities = scratch[0, : len(indices)], scratch[1, : len(indices)]
    apply_cholesky(component, node, context.workspace[0])
    for j in range(len(indices)):
        logarithms[j] = compute_component_log_density(neighbours[j], component, context.workspace)
    _normalise_densities(logarithms, responsibilities)
    if tables.output_type == COMPONENT_ENTROPIES:
        for j in range(len(indices)):
            sums[indices[j]] -= weight * responsibilities[j] * logarithms[j]
        return
    detected = scratch[2, : len(sums)]
    multiply_probabilities(tables.probabilities[b], indices, responsibilities, detected)
    for action in range(len(sums)):
        p = detected[action]
        value = compute_entropy_density(p) - tables.slopes[b, action] * p
        if tables.output_type == OUTCOME_ENTROPY:
            value += compute_entropy_density(maximum(1.0 - p, 0.0))
        sums[action] += weight * value


ACTION_KERNELS = compile_integrand(accumulate_actions)
