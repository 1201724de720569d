"""Whitened gradients among an integrand's outputs, and their conversion to a user's parameters."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hermix._typing import Array
from hermix.kernels.gaussian.layout import (
    MEAN,
    WEIGHT,
    get_row_length,
    get_triangle_indices,
    unpack_cholesky_factors,
)
from hermix.kernels.integrands import gradients
from hermix.mixture.factors import invert_factors
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.parameters import get_covariance

MAX_PARAMETER_COUNT = 4_000_000  # Of one mixture or pair. Each takes 256 bytes of replicates.


@dataclass(frozen=True)
class MixtureGradient:
    """The derivatives of a quantity H with respect to a mixture's parameters.

    Attributes
    ----------
    log_weights : ndarray, shape (..., K)
        With respect to the logarithms of the unnormalised weights, so they sum to zero.
    means : ndarray, shape (..., K, d)
    covariances : ndarray
        In the shape of the mixture's `compact_covariances`. A matrix G is symmetric, with
        dH = tr(G dC).
    factors : ndarray, shape (..., K, d, d), or None
        With respect to the lower Cholesky factors, if `covariance_type` is "full". It stays
        accurate for factors whose covariances are nearly singular.
    """

    log_weights: Array
    means: Array
    covariances: Array
    factors: Array | None = None


class ScoreLayout(NamedTuple):
    """The integers that the kernels read, and the index after the mixture's last score."""

    location_start: int
    covariance_start: int
    covariance_stride: int
    covariance_form: int
    end: int


def build_score_layout(g: GaussianMixture, start: int) -> ScoreLayout:
    """Place the scores of `g` from output index `start`, or raise ValueError if too many."""
    dimension, is_tied = g.dimension, g.covariance_type == "tied"
    form, length = {
        "diag": (gradients.DIAGONAL, dimension),
        "spherical": (gradients.TRACE, 1),
    }.get(g.covariance_type, (gradients.TRIANGLE, dimension * (dimension + 1) // 2))
    covariance_start = start + g.n_components * (1 + dimension)
    end = covariance_start + length * (1 if is_tied else g.n_components)
    if end > MAX_PARAMETER_COUNT:
        raise ValueError(
            f"the gradient has {end} entries, over the limit of {MAX_PARAMETER_COUNT}; use fewer "
            f"components, or covariance_type='diag'"
        )
    return ScoreLayout(start, covariance_start, 0 if is_tied else length, form, end)


def select_scores(
    layout: ScoreLayout, g: GaussianMixture, components: Array
) -> tuple[ScoreLayout, Array]:
    """Return a layout for only `components`, and the index of its scores among all those of `g`."""
    start, covariance_start, stride, form, end = layout
    locations = np.arange(covariance_start - start).reshape(g.n_components, -1)[components]
    covariances = np.arange(covariance_start - start, end - start)
    if stride:
        covariances = covariances.reshape(-1, stride)[components]
    indices = np.concatenate([locations.ravel(), covariances.ravel()])
    return ScoreLayout(start, start + locations.size, stride, form, start + len(indices)), indices


def remove_net_translation(
    scores: Array, errors: Array, dimension: int, *mixtures: tuple[Array, ScoreLayout]
) -> None:
    """Make the gradients for the means sum to zero, where some component is much the narrowest.

    `mixtures` holds the packed components and the layout of each. Moving all their means together
    changes nothing, so the true sum is zero. In the user's units an error grows as 1/σ. This
    orthogonal projection of the whitened scores gives a component that alone is narrow in some
    direction the small error of the broad ones.
    """
    reciprocal_scales = slice(MEAN + dimension, MEAN + 2 * dimension)
    pivots = np.concatenate([rows[..., reciprocal_scales] for rows, _ in mixtures], axis=1)
    if not pivots.size or pivots.min() >= gradients.COLLAPSED_SCALE_RATIO * pivots.max():
        return
    is_used = np.concatenate([rows[..., WEIGHT, None] > 0 for rows, _ in mixtures], axis=1)
    largest = pivots.max(axis=1, where=is_used, initial=0, keepdims=True)
    is_collapsed = (is_used & (pivots < gradients.COLLAPSED_SCALE_RATIO * largest)).any(axis=(1, 2))
    if not len(indices := np.flatnonzero(is_collapsed)):
        return
    views = [_get_locations(scores, layout, dimension)[..., 1:] for _, layout in mixtures]
    means = np.concatenate([view[indices] for view in views], axis=1)
    if all(rows.shape[2] < get_row_length(dimension) for rows, _ in mixtures):
        basis = (pivots * is_used / largest)[indices]
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        excess = basis * (basis * means).sum(axis=1, keepdims=True)
    else:
        factors = [unpack_cholesky_factors(rows[indices], dimension) for rows, _ in mixtures]
        whitenings = invert_factors(np.concatenate(factors, axis=1)) * is_used[indices, ..., None]
        basis = np.linalg.qr(whitenings.reshape(len(indices), -1, dimension)).Q
        excess = np.matvec(basis, np.vecmat(means.reshape(len(indices), -1), basis))
        excess = excess.reshape(means.shape)
    # The projection of an error is no longer than the error. Anything more is rounding.
    is_error = (excess**2).mean(axis=(1, 2)) <= errors[indices] ** 2
    parts = np.split(means - excess, [views[0].shape[1]], axis=1)
    for view, part in zip(views, parts, strict=False):
        view[indices[is_error]] = part[is_error]


def _get_locations(outputs: Array, layout: ScoreLayout, dimension: int) -> Array:
    """Return a view of each component's scores for its log-weight and mean: (..., K, 1 + d)."""
    locations = outputs[..., layout.location_start : layout.covariance_start]
    shape = *outputs.shape[:-1], locations.shape[-1] // (1 + dimension), 1 + dimension
    return locations.reshape(shape, copy=False)


def convert_scores(
    outputs: Array, layout: ScoreLayout, g: GaussianMixture, transform: Array | None = None
) -> MixtureGradient:
    """Convert whitened gradients, shape (..., outputs), to the mixture's own parameters.

    `transform` is the linear map, if any, that made `g` diagonal before it was integrated. The
    result may overwrite `outputs` and share its memory.
    """
    locations, covariances = _get_locations(outputs, layout, g.dimension), g.compact_covariances
    log_weights, means = locations[..., 0], locations[..., 1:]
    log_weights = log_weights - g.weights * log_weights.sum(axis=-1, keepdims=True)
    entries = outputs[..., layout.covariance_start : layout.end]
    factors: Any = get_covariance(g).factors
    match g.covariance_type:
        case "diag":
            entries = entries.reshape(means.shape)
            means /= np.sqrt(covariances)
            entries /= covariances
            return MixtureGradient(log_weights, means, entries)
        case "spherical":
            means = means if transform is None else means @ transform  # It is a rotation.
            means /= np.sqrt(covariances)[..., None]
            return MixtureGradient(log_weights, means, entries / covariances)
        case "tied":
            if transform is None:
                whitening = invert_factors(factors[..., 0, :, :])
            else:
                deviations = np.linalg.norm(transform @ factors[..., 0, :, :], axis=-1)
                whitening = transform / deviations[..., None]
            matrices, _ = _transform_matrices(entries, whitening)
            return MixtureGradient(log_weights, means @ whitening, matrices)
        case _:
            whitening = invert_factors(factors)
            entries = entries.reshape(*means.shape[:-1], layout.covariance_stride)
            matrices, halves = _transform_matrices(entries, whitening)
            means = np.vecmat(means, whitening)
            return MixtureGradient(log_weights, means, matrices, np.tril(2 * halves))


def _transform_matrices(triangles: Array, whitening: Array) -> tuple[Array, Array]:
    """Return Wᵀ G W and Wᵀ G, for symmetric matrices G given by their row-major lower triangles."""
    dimension = whitening.shape[-1]
    rows, columns = get_triangle_indices(dimension)
    matrices = np.empty((*triangles.shape[:-1], dimension, dimension))
    matrices[..., rows, columns] = matrices[..., columns, rows] = triangles
    halves = whitening.mT @ matrices
    matrices = halves @ whitening
    return (matrices + matrices.mT) / 2, halves
