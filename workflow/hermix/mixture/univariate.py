"""The distribution function and the quantiles of a univariate mixture."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from hermix._parallel import run_parallel
from hermix._typing import Array, Shape
from hermix._validation import broadcast_batch_shapes, flatten_batch_axes, validate_real_array
from hermix.kernels.gaussian.univariate import fill_cdf, fill_quantiles
from hermix.mixture.packing import get_packed_components
from hermix.mixture.parameters import MixtureParameters

_CDF_TIME_NS, _QUANTILE_TIME_NS = 20, 250  # For one value and one component.


def compute_cdf(g: MixtureParameters, points: ArrayLike) -> Array:
    """Compute P(X ≤ point) for a univariate mixture, with full relative accuracy down to 1e-300.

    Parameters
    ----------
    points : float or array_like, shape (..., n)
        The leading axes broadcast against the batch. Infinite points are accepted.

    Returns
    -------
    ndarray, shape (..., n), or the batch's shape for one number

    Raises
    ------
    ValueError
        If the mixture has more than one dimension, or a point is NaN.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> GaussianMixture([1, 3], [-9, 9], [1, 1]).compute_cdf([-9, 0, 9]).round(3)
    array([0.125, 0.25 , 0.625])
    """
    indices, values, shape = _broadcast_values(g, "points", points, (-np.inf, np.inf))
    time_ns = values.size * g.n_components * _CDF_TIME_NS
    run_parallel(fill_cdf, values.size, time_ns, get_packed_components(g), indices, values)
    return values.reshape(shape)[()]


def compute_quantile(g: MixtureParameters, probabilities: ArrayLike) -> Array:
    """Invert `compute_cdf`, with full relative accuracy in the probability of the nearer tail.

    Parameters
    ----------
    probabilities : float or array_like, shape (..., n)
        From 0 to 1, which give -inf and inf. The leading axes broadcast against the batch.

    Returns
    -------
    ndarray, shape (..., n), or the batch's shape for one number

    Raises
    ------
    ValueError
        If the mixture has more than one dimension, or a probability is not from 0 to 1.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> GaussianMixture([1, 1], [-9, 9], [1, 1]).compute_quantile([0.025, 0.5, 0.975]).round(2)
    array([-10.64,   0.  ,  10.64])
    """
    indices, values, shape = _broadcast_values(g, "probabilities", probabilities, (0, 1))
    arguments = get_packed_components(g), indices, values, ndtri(values)
    time_ns = values.size * g.n_components * _QUANTILE_TIME_NS
    run_parallel(fill_quantiles, values.size, time_ns, *arguments)
    return values.reshape(shape)[()]


def _broadcast_values(
    g: MixtureParameters, name: str, argument: ArrayLike, limits: tuple[float, float]
) -> tuple[Array, Array, Shape]:
    """Return each row's mixture index, a copy of shape (rows, n), and the result's shape."""
    if g.dimension != 1:
        raise ValueError(
            f"the mixture's dimension must be 1, not {g.dimension}; select a coordinate with "
            f"marginal([coordinate])"
        )
    array = validate_real_array(name, argument)
    if not (is_valid := (limits[0] <= array) & (array <= limits[1])).all():
        raise ValueError(
            f"{name} must be from {limits[0]} to {limits[1]}, not {array[~is_valid][0]}"
        )
    batch_shape = broadcast_batch_shapes(mixture=g.batch_shape, **{name: array.shape[:-1]})
    values = flatten_batch_axes(np.array(array, ndmin=1), batch_shape, 1)
    indices = np.arange(math.prod(g.batch_shape)).reshape(g.batch_shape)
    return flatten_batch_axes(indices, batch_shape, 0), values, batch_shape + array.shape[-1:]
