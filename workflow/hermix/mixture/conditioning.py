"""Marginal and conditional distributions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hermix._validation import broadcast_batch_shapes, ignore_underflow, validate_finite_array
from hermix.mixture.parameters import MixtureParameters, build_mixture, get_covariance
from hermix.mixture.validation import validate_coordinates

_MIN_ACCURATE_LOG_WEIGHT = -1e4  # Below this, rounding changes a weight by more than 1e-12.


@ignore_underflow
def compute_marginal[Mixture: MixtureParameters](
    self: Mixture, coordinates: Sequence[int]
) -> Mixture:
    """Return the marginal distribution of some coordinates.

    Parameters
    ----------
    coordinates : sequence of int
        Distinct coordinates, in the order that the result has them.

    Returns
    -------
    GaussianMixture
        With the same covariance type.

    Raises
    ------
    ValueError
        If a coordinate is repeated or out of range.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> GaussianMixture([1], [[5, 7]], [np.eye(2)]).marginal([1]).means
    array([[7.]])
    """
    axes = validate_coordinates(coordinates, self.dimension)
    covariance = get_covariance(self).select_coordinates(axes)
    return build_mixture(type(self), self.weights, self.means.take(axes, axis=-1), covariance)


@np.errstate(all="ignore")  # Zero weights have no logarithm, and distant values overflow.
def condition_on[Mixture: MixtureParameters](
    g: Mixture, coordinates: Sequence[int], values: ArrayLike
) -> Mixture:
    """Return the distribution of the other coordinates, given the values of some.

    Parameters
    ----------
    coordinates : sequence of int
        The c observed coordinates, a proper subset of `range(g.dimension)`.
    values : array_like, shape (..., c)
        The leading axes broadcast against the batch. A number is accepted if c is 1.

    Returns
    -------
    GaussianMixture
        Over the other coordinates in increasing order, with the same covariance type.

    Raises
    ------
    ValueError
        If `coordinates` is invalid or lists every coordinate, or `values` has the wrong shape.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> g = GaussianMixture([1, 1], [[-1, -5], [1, 5]], [np.eye(2), np.eye(2)])
    >>> g.condition_on([0], [[0], [1]]).weights.round(2)
    array([[0.5 , 0.5 ],
           [0.12, 0.88]])
    """
    observed = validate_coordinates(coordinates, g.dimension)
    others = list_other_coordinates(observed, g.dimension)
    points, count = np.atleast_1d(validate_finite_array("values", values)), len(observed)
    if points.shape[-1] != count:
        raise ValueError(f"values must have shape (..., {count}), not {points.shape}")
    broadcast_batch_shapes(g=g.batch_shape, values=points.shape[:-1])
    is_ordered = observed == list(range(count))
    ordered = get_covariance(g if is_ordered else compute_marginal(g, observed + others))
    whiten, deviations, gains, covariance = ordered.condition_on_leading(count)
    log_priors = np.log(g.weights) - np.log(deviations).sum(axis=-1)
    observed_means, means = g.means[..., observed], g.means[..., others]
    whitened = whiten(points[..., None, :] - observed_means)
    log_weights = log_priors - np.vecdot(whitened, whitened) / 2
    if not np.isfinite(log_maximum := log_weights.max(axis=-1, keepdims=True)).all():
        raise ValueError("values must be within 1e154 standard deviations of some component")
    if log_maximum.min(initial=0) < _MIN_ACCURATE_LOG_WEIGHT:
        # Relative to the most probable component, |z|² - |z₀|² = (z - z₀)(z + z₀). The difference
        # is formed from those of the factors and of the means, which are zero where they agree.
        best = log_weights.argmax(axis=-1)[..., None, None]
        best_mean = np.take_along_axis(np.broadcast_to(observed_means, whitened.shape), best, -2)
        best_whitened = np.take_along_axis(whitened, best, -2)
        differences = whiten(points[..., None, :] - best_mean) - best_whitened
        differences = differences + whiten(best_mean - observed_means)
        log_ratios = -np.vecdot(differences, whitened + best_whitened) / 2
        log_weights = np.where(np.isfinite(log_weights), log_priors + log_ratios, -np.inf)
        log_maximum = log_weights.max(axis=-1, keepdims=True)
    means = means if gains is None else means + np.einsum("...ij,...j", gains, whitened)
    return build_mixture(type(g), np.exp(log_weights - log_maximum), means, covariance)


def list_other_coordinates(
    coordinates: list[int], dimension: int, name: str = "coordinates"
) -> list[int]:
    """Return the complement of `coordinates`, or raise ValueError if it is empty."""
    if not (others := sorted(set(range(dimension)).difference(coordinates))):
        raise ValueError(f"{name} must be a proper subset of range({dimension}); got {coordinates}")
    return others
