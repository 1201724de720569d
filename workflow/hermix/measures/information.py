"""Entropy, KL divergence and cross-entropy to a stated tolerance."""

import math
from functools import partial

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array, Shape
from hermix._validation import validate_positive_float
from hermix.cubature import kde
from hermix.cubature.componentwise.adaptive import integrate_to_tolerance
from hermix.cubature.componentwise.integrands import (
    PRUNED_FRACTION,
    build_divergence_integrand,
    build_entropy_integrand,
    integrate_to_relative_tolerance,
)
from hermix.cubature.estimate import Estimate, check_tolerance, unpack_estimate
from hermix.cubature.lattice.divergence_matrix import can_share_lattice, integrate_divergence_matrix
from hermix.mixture.gaussian_mixture import (
    GaussianMixture,
    get_packed_components,
    get_packed_covariances,
    validate_mixture,
    whiten_tied,
)
from hermix.mixture.pairing import (
    diagonalise_pair,
    find_unequal_pairs,
    iterate_pair_blocks,
    validate_pair,
)

MAX_EVALUATIONS = 2e10
MAX_COMPONENTS = 20_000
_BLOCK_COMPONENTS = 2**16  # Components integrated at once, which bounds a batch's memory.
_BLOCK_ELEMENTS = 2**23


def entropy(
    g: GaussianMixture, tol: float = 1e-3, *, max_evaluations: float = MAX_EVALUATIONS
) -> Estimate:
    """Compute the differential entropy, in nats, to within `tol`.

    Each mixture of a batch gets only the work that it needs, and the same result on every call.

    Parameters
    ----------
    g : GaussianMixture
    tol : float
        The absolute tolerance.
    max_evaluations : float
        The approximate limit on component-density evaluations for one mixture, set-up included.

    Returns
    -------
    Estimate
        `value` and `error`, with the batch's shape.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> spike_and_slab = GaussianMixture([1, 1], [0, 0], [1, 1e-4])
    >>> print(f"{entropy(spike_and_slab, tol=1e-9).value:.8f}")
    -0.24303306
    """
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    return check_tolerance(integrate_entropy(g, tol, max_evaluations), tol)


def kl_divergence(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute the Kullback–Leibler divergence KL(p ‖ q), in nats, to within `tol` · max(1, KL).

    Parameters
    ----------
    p, q : GaussianMixture
        Of the same dimension. Their batch shapes broadcast.
    tol : float
        The tolerance: absolute up to KL = 1, and relative above.
    max_evaluations : float
        The approximate limit on component-density evaluations for one pair, set-up included.

    Returns
    -------
    Estimate
        `value` and `error`, with the broadcast batch shape. Both are 0 where p equals q.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> p, q = GaussianMixture([0.4, 0.6], [-1, 1.5], [0.5, 1]), GaussianMixture([1], [0], [2])
    >>> print(f"{kl_divergence(p, q, tol=1e-9).value:.8f}")
    0.12694511
    """
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    divergence = integrate_divergence(p, q, tol, max_evaluations)
    return check_tolerance(divergence, tol * np.maximum(1, divergence.value))


def cross_entropy(
    p: GaussianMixture,
    q: GaussianMixture,
    tol: float = 1e-3,
    *,
    max_evaluations: float = MAX_EVALUATIONS,
) -> Estimate:
    """Compute -∫ p log q = H(p) + KL(p ‖ q), in nats, to within `tol` · max(1, KL).

    Parameters
    ----------
    p, q : GaussianMixture
        Of the same dimension. Their batch shapes broadcast.
    tol : float
        The tolerance: absolute up to KL = 1, and relative to KL above.
    max_evaluations : float
        The approximate limit on component-density evaluations for each of H and KL.

    Returns
    -------
    Estimate
        `value` and `error`, with the broadcast batch shape.

    Raises
    ------
    ToleranceError
        If `tol` needs more than `max_evaluations`. Its `estimate` is the best that was found.
    ValueError
        If an argument is invalid.

    Examples
    --------
    >>> p, q = GaussianMixture([1, 1], [-2, 2], [1, 1]), GaussianMixture([1], [0], [5])
    >>> print(f"{cross_entropy(p, q).value:.2f}")
    2.22
    """
    tol, max_evaluations = validate_budget(tol, max_evaluations)
    divergence = integrate_divergence(p, q, tol / 2, max_evaluations)
    p_entropy = integrate_entropy(p, tol / 2, max_evaluations)
    estimate = Estimate(p_entropy.value + divergence.value, p_entropy.error + divergence.error)
    return check_tolerance(estimate, tol * np.maximum(1, divergence.value))


def validate_budget(tol: float, max_evaluations: float) -> tuple[float, float]:
    """Return both arguments as floats, or raise ValueError if one is not positive and finite."""
    return (
        validate_positive_float("tol", tol),
        validate_positive_float("max_evaluations", max_evaluations),
    )


def validate_component_count(name: str, g: GaussianMixture) -> None:
    """Raise ValueError if `g` has too many components for work that is quadratic in K."""
    if g.n_components > MAX_COMPONENTS:
        raise ValueError(
            f"{name}.n_components ({g.n_components}) is over the limit of {MAX_COMPONENTS}, which "
            f"only a kernel density estimate within max_evaluations may exceed; use fewer"
        )


def integrate_entropy(g: GaussianMixture, tol: float, max_evaluations: float) -> Estimate:
    """Return the best estimate of the entropy, whether or not its error is within `tol`."""
    indices = np.arange(math.prod(validate_mixture("g", g).batch_shape))
    if g.n_components < kde.MIN_COMPONENTS:
        results = _integrate_entropy_terms(g, indices, tol, max_evaluations)
    else:
        integrate = partial(kde.integrate_entropy, tol=tol, max_evaluations=max_evaluations)
        results = kde.integrate_batch(integrate, [g], g.batch_shape, indices)
        if len(pending := find_pending_indices(results[1], tol, g=g)):
            store_best_results(
                results, pending, _integrate_entropy_terms(g, pending, tol, max_evaluations)
            )
    return unpack_estimate(results, g.batch_shape)


def find_pending_indices(
    errors: Array, tolerance: Array | float, **mixtures: GaussianMixture
) -> Array:
    """Return the indices at which to integrate term by term, after the KDE algorithms."""
    for name, g in mixtures.items():
        if g.n_components > MAX_COMPONENTS:
            if np.isnan(errors).any():
                validate_component_count(name, g)
            return np.arange(0)
    return np.flatnonzero(~(errors <= tolerance))


def store_best_results(results: Array, indices: Array, candidates: Array) -> None:
    """Replace the values and errors at `indices` by `candidates`, unless those are worse."""
    is_worse = candidates[1] > results[1, indices]
    results[:, indices] = np.where(is_worse, results[:, indices], candidates)


def _integrate_entropy_terms(
    g: GaussianMixture, indices: Array, tol: float, max_evaluations: float
) -> Array:
    whitened, log_determinants = whiten_tied(g)
    components, covariances = get_packed_components(whitened), get_packed_covariances(whitened)
    results, block_size = np.empty((2, len(indices))), get_block_size(components)
    for block in iterate_blocks(len(indices), block_size):
        selection = block if len(indices) == len(components) else indices[block]
        integrand = build_entropy_integrand(
            components[selection],
            covariances[selection],
            g.dimension,
            PRUNED_FRACTION * tol,
            max_evaluations,
        )
        values, errors, _ = integrate_to_tolerance(integrand, tol, max_evaluations)
        results[0, block], results[1, block] = values, errors
    if whitened is not g:
        results[0] += np.ravel(log_determinants)[indices]
    return results


def integrate_divergence(
    p: GaussianMixture, q: GaussianMixture, tol: float, max_evaluations: float
) -> Estimate:
    """Return the best estimate of KL(p ‖ q), whether or not its error is within tolerance."""
    batch_shape = validate_pair(p, q)
    results, indices = np.zeros((2, math.prod(batch_shape))), find_unequal_pairs(p, q, batch_shape)
    integrate_terms = partial(_integrate_divergence_terms, p, q, batch_shape, tol, max_evaluations)
    is_matrix = can_share_lattice(p, q, batch_shape)
    if len(indices) and (is_matrix or max(p.n_components, q.n_components) >= kde.MIN_COMPONENTS):
        integrate = partial(kde.integrate_kl_divergence, tol=tol, max_evaluations=max_evaluations)
        results[:, indices] = kde.integrate_batch(integrate, [p, q], batch_shape, indices)
        if is_matrix:
            matrix = integrate_divergence_matrix(p, q, batch_shape, tol, max_evaluations)
            store_best_results(results, indices, matrix[:, indices])
        tolerances = tol * np.maximum(1, results[0])
        # The work is only linear in the components of q.
        mixtures = {"p": p} if p.n_components < kde.MIN_COMPONENTS else {"p": p, "q": q}
        if len(pending := find_pending_indices(results[1], tolerances, **mixtures)):
            store_best_results(results, pending, integrate_terms(pending))
    elif len(indices):
        results[:, indices] = integrate_terms(indices)
    return unpack_estimate(np.maximum(results, 0), batch_shape)


def _integrate_divergence_terms(
    p: GaussianMixture,
    q: GaussianMixture,
    batch_shape: Shape,
    tol: float,
    max_evaluations: float,
    indices: Array,
) -> Array:
    pair, results = diagonalise_pair(p, q), np.empty((2, len(indices)))
    block_size = min([get_block_size(get_packed_components(g)) for g in pair[:2]])
    for block, p_rows, q_rows in iterate_pair_blocks(pair, batch_shape, indices, block_size):
        integrand = build_divergence_integrand(
            p_rows, q_rows, p.dimension, PRUNED_FRACTION * tol, max_evaluations
        )
        values, errors, _ = integrate_to_relative_tolerance(integrand, tol, max_evaluations)
        results[0, block], results[1, block] = values, errors
    return results


def get_block_size(components: Array) -> int:
    """Return how many of these packed mixtures to integrate at once."""
    _, component_count, row_length = components.shape
    return max(min(_BLOCK_COMPONENTS, _BLOCK_ELEMENTS // row_length) // component_count, 1)
