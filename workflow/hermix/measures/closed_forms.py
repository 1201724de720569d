"""Distances that follow exactly from the inner product ⟨p, q⟩ = ∫ p q of two mixtures."""

import math
from collections.abc import Callable

import numpy as np

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix._validation import ignore_underflow
from hermix.kernels.gaussian.components import LOG_2PI, LOG_ZERO
from hermix.kernels.gaussian.products import fill_products_scalar, fill_products_simd
from hermix.mixture.covariance import TiedCovariance
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import convert_to_full, get_packed_components, has_diagonal_rows
from hermix.mixture.pairing import (
    broadcast_indices,
    find_mirrored_pairs,
    find_unequal_pairs,
    validate_pair,
)
from hermix.mixture.parameters import build_mixture, get_covariance

_CONVOLUTION_TIME_NS = 4e5  # The fixed cost of `_compute_tied_product`.
_MAX_SIMD_DIMENSION = 48
_FIRST_PAIR = np.zeros((2, 1), int)


def compute_cauchy_schwarz_divergence(p: GaussianMixture, q: GaussianMixture) -> Array:
    """Compute the Cauchy–Schwarz divergence -log(⟨p, q⟩ / (‖p‖ ‖q‖)), in closed form.

    Parameters
    ----------
    p, q : GaussianMixture
        Of equal dimension. Their batches broadcast, so `g[:, None]` and `g` give a pairwise matrix.

    Returns
    -------
    ndarray
        Not negative, symmetric, and unchanged by an affine map of both mixtures.

    Raises
    ------
    ValueError
        If the dimensions differ, or the batches do not broadcast.

    Examples
    --------
    >>> p, q = GaussianMixture([1], [0], [1]), GaussianMixture([1], [2], [1])
    >>> print(f"{compute_cauchy_schwarz_divergence(p, q):.3f}")
    1.000
    """

    def combine_products(mantissas: Array, exponents: Array) -> Array:
        log_ratios = np.log(mantissas[:2] / mantissas[2]) + (exponents[:2] - exponents[2])
        return np.maximum((log_ratios[0] + log_ratios[1]) / 2, 0.0)

    return _compute_distance(p, q, combine_products)


def compute_l2_distance(p: GaussianMixture, q: GaussianMixture) -> Array:
    """Compute the distance ‖p - q‖ = √∫ (p - q)², in closed form.

    Parameters
    ----------
    p, q : GaussianMixture
        Of equal dimension. Their batches broadcast, so `g[:, None]` and `g` give a pairwise matrix.

    Returns
    -------
    ndarray
        Zero for equal parameters. Otherwise its square is rounded relative to ‖p‖² + ‖q‖², so it
        resolves distances down to about 1e-7 ‖p‖.

    Raises
    ------
    ValueError
        If the dimensions differ, or the batches do not broadcast.

    Examples
    --------
    >>> p, q = GaussianMixture([1], [0], [1]), GaussianMixture([1], [2], [1])
    >>> print(f"{compute_l2_distance(p, q):.3f}")
    0.597
    """

    def combine_products(mantissas: Array, exponents: Array) -> Array:
        shift = exponents.max(axis=0)
        p_square, q_square, product = mantissas * np.exp(exponents - shift)
        square = np.maximum((p_square - product) + (q_square - product), 0)
        with np.errstate(divide="ignore"):
            return np.exp((np.log(square) + shift - p.dimension * LOG_2PI / 2) / 2)

    return _compute_distance(p, q, combine_products)


@ignore_underflow
def _compute_distance(
    p: GaussianMixture, q: GaussianMixture, combine_products: Callable[[Array, Array], Array]
) -> Array:
    """Apply `combine_products` to ⟨p, p⟩, ⟨q, q⟩ and ⟨p, q⟩, once for each unordered pair."""
    batch_shape = validate_pair(p, q)
    values = np.zeros(math.prod(batch_shape))
    if not values.size:
        return values.reshape(batch_shape)
    pairs = find_unequal_pairs(p, q, batch_shape)
    if values.size == 1:  # The indexing below would take most of the time.
        if len(pairs):
            products = [_compute_products(a, b, _FIRST_PAIR) for a, b in ((p, p), (q, q), (p, q))]
            values = combine_products(*np.array(products).swapaxes(0, 1))
        return values.reshape(batch_shape)[()]
    sources = find_mirrored_pairs(p, q, batch_shape)
    pairs = pairs[sources[pairs] == pairs]
    indices = np.array([broadcast_indices(g, batch_shape)[pairs] for g in (p, q)])
    squares = [
        _compute_products(g, g, np.array([np.arange(math.prod(g.batch_shape))] * 2))[:, own]
        for g, own in zip((p, q), indices, strict=True)
    ]
    values[pairs] = combine_products(*np.stack([*squares, _compute_products(p, q, indices)], 1))
    return values[sources].reshape(batch_shape)[()]


def _compute_products(p: GaussianMixture, q: GaussianMixture, indices: Array) -> Array:
    """Return rows m and e with m eᵉ = (2π)^(d/2) ⟨p, q⟩, for each column of flat `indices`."""
    dimension, is_diagonal = p.dimension, has_diagonal_rows(p) and has_diagonal_rows(q)
    term_time_ns = 5 + 5 * dimension + (0 if is_diagonal else dimension**3 / 6)
    time_ns = p.n_components * q.n_components * term_time_ns
    out = np.empty(indices.shape)
    if time_ns > _CONVOLUTION_TIME_NS and "tied" in (p.covariance_type, q.covariance_type):
        for n, (i, j) in enumerate(indices.T):
            pair = p[np.unravel_index(i, p.batch_shape)], q[np.unravel_index(j, q.batch_shape)]
            out[:, n] = _compute_tied_product(*pair)
        return out
    rows = (get_packed_components(g if is_diagonal else convert_to_full(g)) for g in (p, q))
    arguments, count = (*rows, indices, dimension, out), out.shape[1]
    kernel = fill_products_simd if dimension <= _MAX_SIMD_DIMENSION else fill_products_scalar
    run_parallel(kernel, count, count * time_ns, *arguments, is_cancellable=True)
    return out


def _compute_tied_product(p: GaussianMixture, q: GaussianMixture) -> tuple[float, float]:
    """Convolve one mixture with the tied one's component, and evaluate it at that one's means."""
    if not isinstance(shared := get_covariance(p), TiedCovariance):
        return _compute_tied_product(q, p)
    covariance = get_covariance(q).apply_linear_map(np.eye(q.dimension), shared)
    log_densities = build_mixture(type(q), q.weights, q.means, covariance).log_density(p.means)
    is_used = p.weights > 0
    log_terms = np.maximum(np.log(p.weights[is_used]) + log_densities[is_used], LOG_ZERO)
    return np.exp(log_terms - log_terms.max()).sum(), log_terms.max() + p.dimension * LOG_2PI / 2
