"""The Gaussian mixture that every method in hermix takes."""

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_interruptibly, run_parallel
from hermix._typing import Array
from hermix._validation import (
    broadcast_batch_shapes,
    flatten_batch_axes,
    validate_finite_array,
    validate_integer,
)
from hermix.kernels.gaussian.density import estimate_density_time_ns, fill_log_densities
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture import conditioning, converters, linear_map, reduction, splitting, univariate
from hermix.mixture.packing import get_packed_components, has_diagonal_rows, whiten_tied
from hermix.mixture.parameters import MixtureParameters, get_covariance, whiten_points

type _Converter = classmethod[GaussianMixture, ..., GaussianMixture]


class GaussianMixture(MixtureParameters):
    """An immutable mixture of K Gaussians in d dimensions, or a batch of them.

    The leading axes of the parameters broadcast against each other, and indexing selects mixtures
    from that batch. In one dimension, means and variances may omit their axes of length d.

    Parameters
    ----------
    weights : array_like, shape (..., K)
        Not negative and not all zero. They are normalised, so counts are accepted.
    means : array_like, shape (..., K, d)
    covariances : array_like
        Symmetric and positive definite, in the shape that `covariance_type` sets.
    covariance_type : {"full", "tied", "diag", "spherical"}
        As in scikit-learn, the shape is (..., K, d, d), (..., d, d), (..., K, d) or (..., K).

    Raises
    ------
    ValueError
        If the shapes disagree, or a value is invalid. The message names the component.

    Examples
    --------
    >>> g = GaussianMixture([2, 1, 1], [-1, 0, 3], [1, 0.25, 4])
    >>> g.weights, g.mean
    (array([0.5 , 0.25, 0.25]), array([0.25]))
    >>> GaussianMixture([1, 1], [[0, 0], [3, 3]], [1, 4], covariance_type="spherical")
    GaussianMixture(n_components=2, dimension=2, covariance_type='spherical')
    """

    __slots__ = ()

    from_sklearn: _Converter = classmethod(converters.convert_sklearn)
    from_kde: _Converter = classmethod(converters.convert_kde)
    from_samples: _Converter = classmethod(converters.convert_samples)
    compute_cdf = univariate.compute_cdf
    compute_quantile = univariate.compute_quantile
    marginal = conditioning.compute_marginal
    condition_on = conditioning.condition_on
    apply_linear_map = linear_map.apply_linear_map
    split_components = splitting.split_components
    split_along_directions = splitting.split_along_directions
    reduce_components = reduction.reduce_components

    def log_density(self, points: ArrayLike) -> Array:
        """Evaluate the logarithm of the density.

        Parameters
        ----------
        points : array_like, shape (..., n, d)
            The leading axes broadcast against the batch. A single point may have shape (d,). In
            one dimension, a number or a flat list is accepted.

        Returns
        -------
        ndarray, shape (..., n)

        Raises
        ------
        ValueError
            If a point is not finite, or has the wrong dimension.

        Examples
        --------
        >>> GaussianMixture([1, 1], [0, 1], [1, 1]).log_density([0, 45]).round(3)
        array([  -1.138, -969.612])
        """
        x = validate_finite_array("points", points)
        if self.dimension == 1 and x.ndim < 2:
            x = x[..., None]
        if x.shape[-1:] != (self.dimension,):
            raise ValueError(f"points must have shape (..., n, {self.dimension}), not {x.shape}")
        if x.ndim == 1:
            return self.log_density(x[None])[..., 0][()]
        batch_shape = broadcast_batch_shapes(mixture=self._batch_shape, points=x.shape[:-2])
        point_count = x.shape[-2]
        if self._batch_shape == () != batch_shape:
            flat_points = x.reshape(-1, self.dimension)
            return self.log_density(flat_points).reshape(*batch_shape, point_count)
        g, log_determinants = whiten_tied(self)
        if self._whitening:
            transforms = self._make_readonly_view(self._whitening.transforms)
            x = whiten_points(transforms, x, batch_shape)
        else:  # Points without batch axes are shared, not copied for each mixture.
            x = flatten_batch_axes(x, x.shape[:-2] and batch_shape, 2)
        packed = get_packed_components(g, batch_shape)
        out = np.empty((len(packed), point_count))
        tile_count = len(packed) * -(-point_count // LANE_COUNT)
        density_time_ns = estimate_density_time_ns(g.dimension, has_diagonal_rows(g))
        time_ns = tile_count * LANE_COUNT * (g.n_components + 4) * density_time_ns
        run_parallel(fill_log_densities, tile_count, time_ns, packed, x, out)
        out = out.reshape(*batch_shape, point_count)
        return out - np.expand_dims(log_determinants, -1) if self._whitening else out

    def sample(self, size: int, *, rng: np.random.Generator | int | None = None) -> Array:
        """Draw independent points from each mixture.

        Parameters
        ----------
        size : int
            The number of points.
        rng : numpy.random.Generator or int, optional

        Returns
        -------
        ndarray, shape (..., size, d)

        Raises
        ------
        ValueError
            If `size` is not a non-negative integer.

        Examples
        --------
        >>> GaussianMixture([1, 1], [0, 1], [1, 1]).sample(5, rng=0).shape
        (5, 1)
        """
        size = validate_integer("size", size, minimum=0)
        time_ns = len(self._means) * size * 100 * self.dimension
        return run_interruptibly(self._draw_points, time_ns, size, np.random.default_rng(rng))

    def _draw_points(self, size: int, generator: np.random.Generator) -> Array:
        counts = generator.multinomial(size, self.weights).ravel()
        indices = np.repeat(np.arange(len(counts)), counts).reshape(len(self._means), size)
        indices = generator.permuted(indices, axis=1)
        normals = generator.standard_normal((*indices.shape, self.dimension))
        points = self._means.reshape(-1, self.dimension)[indices]
        points += get_covariance(self).transform_normals(normals, indices)
        return points.reshape(*self._batch_shape, size, self.dimension)
