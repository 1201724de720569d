"""Integrands that are bounded functions of the responsibilities r_j(x) = w_j N_j(x) / g(x).

With φ(p) = -p log p, the entropy of g is its basic bound less E[Σ φ(r_j)]. Each term averages the
same bounded function under one component, so its variance is small where components overlap.

The kernels read their tables from `IntegralBatch.parameters`, and `q_components[b, 0, 0]` holds the
index of mixture b in those tables.
"""

from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.adaptive import TermContext, compile_integrand
from hermix.kernels.gaussian.components import LOG_ZERO, apply_cholesky
from hermix.kernels.gaussian.density import (
    compute_component_log_density,
)
from hermix.kernels.runtime.elementary import MIN_EXPONENT, exp, log, maximum
from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import SimdVector, as_lanes, broadcast_lanes

DETECTION_ENTROPY, OUTCOME_ENTROPY, COMPONENT_ENTROPIES = range(3)
"""The outputs of the reweighting integrand: φ(p) or φ(p) + φ(1 - p) per action, or each φ(r_j)."""

_TILE_LENGTH = 96  # This many SIMD vectors fit in the L1 cache.


class ActionTables(NamedTuple):
    """Detection probabilities P_j for blocks of actions. At a state, p = Σ r_j P_j."""

    output_type: int
    probabilities: Array  # (blocks, actions, K)
    slopes: Array  # (blocks, actions): the coefficient of p as a control variate
    scratch: Array  # (3, length, LANE_COUNT), private to one call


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
