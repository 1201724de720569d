"""Entropy by a fixed quadrature rule under each component: the paper's estimator (§6)."""

import math

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix._validation import validate_integer
from hermix.cubature.fixed.rules import NodeChunk, Rule, TensorRule
from hermix.cubature.fixed.tensor_grid import integrate_tensor_grid
from hermix.kernels.cubature.expectation import (
    integrate_simd_components,
    integrate_simd_mixtures,
    integrate_simd_nodes,
)
from hermix.kernels.gaussian.components import can_fit_in_lanes
from hermix.kernels.gaussian.density import estimate_density_time_ns
from hermix.kernels.gaussian.layout import sort_by_determinant
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components, whiten_tied

_TRANSPOSE_DISCOUNT = 0.9  # A layout that transposes components must save a tenth of the passes.


def gauss_hermite_entropy(g: GaussianMixture, order: int) -> Array:
    """Estimate the entropy by the paper's rule, -Σ w_k Σ ω_m log g(μ_k + S_k y_m).

    This reproduces the paper, and has no error control. Its error can exceed a nat when a narrow
    component lies inside a broad one. Use `entropy` for a value within a tolerance.

    Parameters
    ----------
    g : GaussianMixture
    order : int
        The number of Gauss–Hermite nodes on each axis.

    Returns
    -------
    ndarray
        In nats, with the batch's shape.

    Raises
    ------
    ValueError
        If `order` is not a positive integer, or the rule has more than 2²⁷ nodes.

    References
    ----------
    Shim, arXiv:2608.21467, §6.

    Examples
    --------
    >>> g = GaussianMixture([1, 1], [-2, 2], [1, 1])
    >>> print(f"{gauss_hermite_entropy(g, order=5):.4f}")
    2.0567
    """
    rule = TensorRule(order)
    g, log_determinants = whiten_tied(g)
    mixtures = get_packed_components(g)
    entropies = integrate_tensor_grid(mixtures, g.dimension, int(order))
    if entropies is None:
        entropies = _integrate_rule(rule, mixtures, g.dimension, telescoped=False)
    elif math.isnan(np.add.reduce(entropies)):
        is_nan = np.isnan(entropies)
        entropies[is_nan] = _integrate_rule(rule, mixtures[is_nan], g.dimension, telescoped=False)
    return entropies.reshape(g.batch_shape)[()] + log_determinants


def gauss_hermite_diagnostic(g: GaussianMixture, order: int) -> Array:
    """Compute the paper's convergence diagnostic, |H(order) - H(order + 2)|.

    Parameters
    ----------
    g : GaussianMixture
    order : int
        The lower of the two numbers of nodes on each axis.

    Returns
    -------
    ndarray
        In nats, with the batch's shape. It is not a bound on the error.

    Raises
    ------
    ValueError
        If `order` is not a positive integer, or a rule has more than 2²⁷ nodes.

    References
    ----------
    Shim, arXiv:2608.21467, §11.

    Examples
    --------
    >>> g = GaussianMixture([1, 1], [-2, 2], [1, 1])
    >>> print(f"{gauss_hermite_diagnostic(g, order=5):.3f}")
    0.008
    """
    higher_order = validate_integer("order", order, minimum=1) + 2
    return np.abs(gauss_hermite_entropy(g, higher_order) - gauss_hermite_entropy(g, order))


def quadrature_entropy(g: GaussianMixture, rule: Rule, *, telescoped: bool = False) -> Array:
    """Estimate the entropy with a given quadrature rule, and no error control.

    Parameters
    ----------
    g : GaussianMixture
    rule : TensorRule, SparseRule or SobolRule
        Applied under each component.
    telescoped : bool
        Integrate each component only against those of larger determinant. That halves the density
        evaluations, and is far more accurate when scales differ. The result is discontinuous,
        by up to the rule's error, where two determinants cross.

    Returns
    -------
    ndarray
        In nats, with the batch's shape.

    Raises
    ------
    ValueError
        If `rule` is of another type, or has more than 2²⁷ nodes.

    Examples
    --------
    >>> spike = GaussianMixture([1, 1], [0, 0], [1, 1e-4])
    >>> for telescoped in (False, True):
    ...     print(f"{quadrature_entropy(spike, TensorRule(5), telescoped=telescoped):.3f}")
    -1.435
    -0.243
    """
    g, log_determinants = whiten_tied(g)
    if not isinstance(rule, Rule):
        raise ValueError(f"rule must be a TensorRule, SparseRule or SobolRule, not {rule!r}")
    mixtures = get_packed_components(g)
    if telescoped:
        mixtures = sort_by_determinant(mixtures, g.dimension)
    entropies = _integrate_rule(rule, mixtures, g.dimension, telescoped=bool(telescoped))
    return entropies.reshape(g.batch_shape)[()] + log_determinants


def _integrate_rule(rule: Rule, mixtures: Array, dimension: int, *, telescoped: bool) -> Array:
    chunks = rule.generate_chunks(dimension)
    entropies = _integrate_chunk(next(chunks), mixtures, telescoped)
    for chunk in chunks:
        entropies += _integrate_chunk(chunk, mixtures, telescoped)
    return entropies


def _integrate_chunk(chunk: NodeChunk, mixtures: Array, telescoped: bool) -> Array:
    """Sum the terms over one chunk of nodes, with the layout that leaves the fewest lanes idle."""
    batch_size, component_count, _ = mixtures.shape
    node_count, dimension = chunk.rows.shape[0], chunk.rows.shape[1] - 1
    batch_tiles, component_tiles = -(-batch_size // LANE_COUNT), -(-component_count // LANE_COUNT)
    # The number of passes over a mixture's components, by what the lanes hold.
    node_passes = batch_size * component_count * -(-node_count // LANE_COUNT)
    component_passes = batch_size * component_tiles * node_count
    mixture_passes = batch_tiles * component_count * node_count
    pass_time_ns = LANE_COUNT * (component_count + 2) * estimate_density_time_ns(dimension)

    other_passes = node_passes if telescoped else min(node_passes, component_passes)
    if mixture_passes < _TRANSPOSE_DISCOUNT * other_passes and can_fit_in_lanes(mixtures):
        out, time_ns = np.empty(batch_size), mixture_passes * pass_time_ns
        arguments = mixtures, chunk.rows, telescoped, out
        run_parallel(integrate_simd_mixtures, batch_tiles, time_ns, *arguments)
        return out
    if component_passes < _TRANSPOSE_DISCOUNT * node_passes and not telescoped:
        out, time_ns = np.empty((batch_size, component_tiles)), component_passes * pass_time_ns
        run_parallel(integrate_simd_components, out.size, time_ns, mixtures, chunk.rows, out)
    else:
        out, time_ns = np.empty((batch_size, component_count)), node_passes * pass_time_ns
        arguments = mixtures, chunk.tiles, telescoped, out
        run_parallel(integrate_simd_nodes, out.size, time_ns, *arguments)
    return np.add.reduce(out, axis=1)
