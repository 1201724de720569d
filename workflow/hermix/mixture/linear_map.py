"""The image of a mixture under a linear map with Gaussian noise."""

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array
from hermix._validation import broadcast_batch_shapes, ignore_underflow, validate_finite_array
from hermix.mixture.covariance import Covariance, TiedCovariance
from hermix.mixture.parameters import MixtureParameters, build_mixture, get_covariance

_NOISE_ROUNDING = 1e-6  # Relative to the variances; above the rounding of float32.


@ignore_underflow
def apply_linear_map[Mixture: MixtureParameters](
    g: Mixture, matrix: ArrayLike, offset: ArrayLike = 0, noise: ArrayLike | None = None
) -> Mixture:
    """Return the distribution of `matrix` · x + `offset` + e, for x from g and Gaussian noise e.

    The leading axes of all the arguments broadcast.

    Parameters
    ----------
    matrix : array_like, shape (..., m, d)
    offset : float or array_like, shape (..., m)
    noise : array_like, shape (..., m, m), optional
        The covariance of e, symmetric and positive semidefinite.

    Returns
    -------
    GaussianMixture
        A tied mixture stays tied. A diagonal or spherical one keeps its structure if the map only
        selects and scales coordinates and `noise` is diagonal. Any other result is full.

    Raises
    ------
    ValueError
        If a shape or `noise` is invalid, or a covariance of the result is singular.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> g = GaussianMixture([1], [[1, 2]], [np.eye(2)])
    >>> total = g.apply_linear_map([[1, 1]], offset=10, noise=[[0.5]])
    >>> total.mean, total.covariance
    (array([13.]), array([[2.5]]))
    """
    dimension = g.dimension
    matrix = validate_finite_array("matrix", matrix)
    if matrix.ndim < 2 or matrix.shape[-1] != dimension or not matrix.shape[-2]:
        raise ValueError(f"matrix must have shape (..., m, {dimension}), not {matrix.shape}")
    size = matrix.shape[-2]
    offset = np.atleast_1d(validate_finite_array("offset", offset))
    if offset.shape[-1] not in (1, size):
        raise ValueError(f"offset must be a number or have shape (..., {size}), not {offset.shape}")
    errors = _build_noise_covariance(noise, size)
    broadcast_batch_shapes(
        g=g.batch_shape,
        matrix=matrix.shape[:-2],
        offset=offset.shape[:-1],
        noise=errors.values.shape[:-2],
    )
    covariance = get_covariance(g).apply_linear_map(matrix, errors)
    means = g.means @ matrix.mT + offset[..., None, :]
    try:
        return build_mixture(type(g), g.weights, means, covariance)
    except ValueError as error:
        raise ValueError(
            f"the mapped mixture is invalid: {error}; matrix must have independent rows, "
            f"or noise must be positive definite"
        ) from None


def multiply_factors(matrices: Array, g: MixtureParameters) -> Array:
    """Return M S for matrices M (..., K or 1, m, d) and the Cholesky factors S of `g`."""
    return get_covariance(g).multiply_factors(matrices)


def _build_noise_covariance(noise: ArrayLike | None, size: int) -> Covariance:
    """Validate `noise`, which may be singular."""
    if noise is None:
        return TiedCovariance(np.zeros((size, size)), 1, size, lambda: np.zeros((1, size, size)))
    matrices = validate_finite_array("noise", noise)
    if matrices.shape[-2:] != (size, size):
        raise ValueError(f"noise must have shape (..., {size}, {size}), not {matrices.shape}")
    deviations = np.sqrt(np.abs(matrices.diagonal(axis1=-2, axis2=-1)))
    deviations = np.where(deviations > 0, deviations, deviations.max(initial=0) * _NOISE_ROUNDING)
    scales = deviations[..., None] * deviations[..., None, :]
    correlations = matrices / np.where(scales > 0, scales, 1)
    is_asymmetric = (np.abs(correlations - correlations.mT) > _NOISE_ROUNDING).any()
    if is_asymmetric or (np.linalg.eigvalsh(correlations) < -_NOISE_ROUNDING * size).any():
        raise ValueError("noise must be symmetric and positive semidefinite")

    def compute_factors() -> Array:
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        roots = np.sqrt(np.where(eigenvalues > size * np.finfo(float).eps, eigenvalues, 0))
        return (deviations[..., None] * eigenvectors * roots[..., None, :])[..., None, :, :]

    return TiedCovariance(matrices, 1, size, compute_factors)
