"""The Gaussian mixture that every method in hermix takes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_parallel
from hermix._typing import Array, Shape
from hermix._validation import (
    broadcast_batch_shapes,
    flatten_batch_axes,
    validate_finite_array,
    validate_integer,
)
from hermix.kernels.gaussian.density import (
    estimate_density_time_ns,
    fill_log_densities,
    fill_whitened_points,
)
from hermix.kernels.gaussian.layout import get_triangle_indices, unpack_cholesky_factors
from hermix.kernels.gaussian.packing import PackedMixtures, pack_covariances, pack_factors
from hermix.kernels.runtime.simd import LANE_COUNT
from hermix.mixture import operations
from hermix.mixture.covariance import (
    Covariance,
    DiagonalCovariance,
    FullCovariance,
    TiedCovariance,
    get_covariance_class,
)
from hermix.mixture.validation import (
    broadcast_parameters,
    check_packing,
    validate_coordinates,
    validate_dimension,
)

MAX_WHITENED_MEAN = 1e6
"""Beyond this many standard deviations, whitening would round a mean by more than 1e-10."""

_BANDWIDTH_LIMITS = 1e-150, 1e150  # The square of each is still a normal float.


class _Whitening(NamedTuple):
    """A tied mixture in the coordinates S⁻¹(x - centre), where its covariance is the identity."""

    transforms: Array  # (mixtures, row length): a packed component with that centre and factor
    log_determinants: Array  # (mixtures,): log |S|
    mixture: GaussianMixture


class GaussianMixture:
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

    __slots__ = ("_batch_shape", "_covariance", "_means", "_packed", "_weights", "_whitening")

    _batch_shape: Shape
    _weights: Array  # (mixtures, K)
    _means: Array  # (mixtures, K, d)
    _covariance: Covariance
    _packed: Array | None  # The cache that the kernels read.
    _whitening: _Whitening | None

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
    ) -> None:
        structure = get_covariance_class(covariance_type)
        self._batch_shape, weights, self._means, values = broadcast_parameters(
            weights, means, covariances, structure
        )
        self._covariance = structure(values, *self._means.shape[1:])
        self._whitening = self._compute_whitening(weights) if structure is TiedCovariance else None
        if self._whitening:
            self._weights, self._packed = self._whitening.mixture._weights, None
        else:
            self._store_packed(self._covariance.pack_components(weights, self._means))

    @classmethod
    def from_cholesky(cls, weights: ArrayLike, means: ArrayLike, factors: ArrayLike) -> Self:
        """Build a mixture from the lower Cholesky factors of its covariances.

        The factors are used as given, so they can represent covariances that are too
        ill-conditioned to factorise. Operations that form new covariances, such as `marginal`,
        `combine_mixtures` and the Jensen–Shannon divergence, raise ValueError for those.

        Parameters
        ----------
        weights : array_like, shape (..., K)
        means : array_like, shape (..., K, d)
        factors : array_like, shape (..., K, d, d)
            Lower triangular, with a positive diagonal.

        Returns
        -------
        GaussianMixture

        Raises
        ------
        ValueError
            If a factor is not lower triangular, or a parameter is invalid.

        Examples
        --------
        >>> GaussianMixture.from_cholesky([1], [[0, 0]], [[[2, 0], [1, 1]]]).covariances
        array([[[4., 2.],
                [2., 2.]]])
        """
        g = object.__new__(cls)
        g._batch_shape, weights, g._means, factors = broadcast_parameters(
            weights, means, validate_finite_array("factors", factors), FullCovariance
        )
        if np.triu(factors, 1).any() or (np.diagonal(factors, axis1=2, axis2=3) < 0).any():
            raise ValueError("factors must be lower triangular, with a positive diagonal")
        entries = factors[..., *get_triangle_indices(g.dimension)].copy()
        g._store_packed(pack_factors(weights, g._means, entries), covariance_name="factors")
        g._covariance = FullCovariance(factors @ factors.mT, *g._means.shape[1:])
        g._whitening = None
        return g

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """Convert a fitted scikit-learn mixture or Gaussian `KernelDensity`.

        A `BayesianGaussianMixture` gives the mixture of its posterior-mean parameters. Its own
        `score_samples` is instead a variational expectation of the log-density, which does not
        integrate to one, so it differs from `log_density`.

        Parameters
        ----------
        model : GaussianMixture, BayesianGaussianMixture or KernelDensity of scikit-learn

        Returns
        -------
        GaussianMixture
            With the model's covariance type, which is "tied" for a `KernelDensity`.

        Raises
        ------
        ValueError
            If the model is not fitted, or its kernel is not Gaussian with the Euclidean metric.

        Examples
        --------
        >>> from sklearn.neighbors import KernelDensity
        >>> GaussianMixture.from_sklearn(KernelDensity(bandwidth=0.5).fit([[0, 0], [1, 2]]))
        GaussianMixture(n_components=2, dimension=2, covariance_type='tied')
        """
        if hasattr(model, "covariances_"):
            return cls(model.weights_, model.means_, model.covariances_, model.covariance_type)
        if not hasattr(model, "bandwidth_"):
            raise ValueError(
                f"model must be a scikit-learn mixture or KernelDensity after its fit(), not "
                f"{model!r:.60}"
            )
        if model.kernel != "gaussian" or model.metric not in ("euclidean", "l2"):
            raise ValueError(
                f"model must have kernel='gaussian' and metric='euclidean', not "
                f"kernel={model.kernel!r} and metric={model.metric!r}"
            )
        tree = model.tree_
        return cls.from_samples(tree.data, model.bandwidth_, weights=tree.sample_weight)

    @classmethod
    def from_kde(cls, kde: Any) -> Self:
        """Convert a SciPy kernel density estimate, with its weights and bandwidth.

        Parameters
        ----------
        kde : scipy.stats.gaussian_kde

        Returns
        -------
        GaussianMixture
            With covariance type "tied".

        Raises
        ------
        ValueError
            If `kde` is of another type.

        Examples
        --------
        >>> from scipy.stats import gaussian_kde
        >>> GaussianMixture.from_kde(gaussian_kde([0.0, 1.0, 3.0])).n_components
        3
        """
        if not hasattr(kde, "dataset"):
            raise ValueError(f"kde must be a scipy.stats.gaussian_kde, not {type(kde).__name__}")
        return cls(kde.weights, kde.dataset.T, kde.covariance, "tied")

    @classmethod
    def from_samples(
        cls, samples: ArrayLike, bandwidth: ArrayLike, *, weights: ArrayLike | None = None
    ) -> Self:
        """Build a kernel density estimate, with one Gaussian component at each sample.

        Parameters
        ----------
        samples : array_like, shape (..., n, d), or (n,) in one dimension
        bandwidth : float or array_like, shape (d,)
            The components' standard deviation, in the samples' units.
        weights : array_like, shape (..., n), optional

        Returns
        -------
        GaussianMixture
            With covariance type "tied".

        Raises
        ------
        ValueError
            If a sample is not finite, or `bandwidth` is not positive.

        Examples
        --------
        >>> GaussianMixture.from_samples([0, 1, 5], bandwidth=0.5).mean
        array([2.])
        """
        points = validate_finite_array("samples", samples)
        points = points if points.ndim > 1 else points.reshape(-1, 1)
        sample_count, dimension = points.shape[-2:]
        deviations = validate_finite_array("bandwidth", bandwidth)
        low, high = _BANDWIDTH_LIMITS
        is_in_range = (low <= deviations) & (deviations <= high)
        if deviations.shape not in ((), (dimension,)) or not is_in_range.all():
            raise ValueError(
                f"bandwidth must be one standard deviation from {low} to {high}, or one for each "
                f"of the {dimension} coordinates, not {bandwidth!r}"
            )
        validate_dimension(sample_count, dimension)
        weights = np.ones(sample_count) if weights is None else weights
        return cls(weights, points, deviations**2 * np.eye(dimension), "tied")

    @property
    def batch_shape(self) -> Shape:
        """The leading axes; () for a single mixture."""
        return self._batch_shape

    @property
    def n_components(self) -> int:
        """K, including components of zero weight."""
        return self._means.shape[1]

    @property
    def dimension(self) -> int:
        """The number of coordinates, d."""
        return self._means.shape[2]

    @property
    def covariance_type(self) -> str:
        """One of "full", "tied", "diag" and "spherical"."""
        return self._covariance.type_name

    @property
    def weights(self) -> Array:
        """The normalised weights, shape (..., K)."""
        return self._make_readonly_view(self._weights)

    @property
    def means(self) -> Array:
        """The components' means, shape (..., K, d)."""
        return self._make_readonly_view(self._means)

    @property
    def covariances(self) -> Array:
        """The components' covariance matrices, shape (..., K, d, d) for every covariance type."""
        return self._make_readonly_view(self._covariance.to_matrices())

    @property
    def compact_covariances(self) -> Array:
        """The covariances as they are stored, in the shape that `covariance_type` sets."""
        return self._make_readonly_view(self._covariance.values)

    @property
    def cholesky(self) -> Array:
        """The covariances' lower Cholesky factors, shape (..., K, d, d)."""
        factors = unpack_cholesky_factors(get_packed_components(self), self.dimension)
        return self._make_readonly_view(factors)

    @property
    def mean(self) -> Array:
        """The mixture's mean, shape (..., d)."""
        return (self.weights[..., None, :] @ self.means)[..., 0, :]

    @property
    def covariance(self) -> Array:
        """The mixture's covariance, shape (..., d, d)."""
        offsets = self.means - self.mean[..., None, :]
        between = (self.weights[..., None] * offsets).mT @ offsets
        within = self._make_readonly_view(self._covariance.compute_mean(self._weights))
        return within + (between + between.mT) / 2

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
            x = _whiten_points(transforms, x, batch_shape)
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
        generator = np.random.default_rng(rng)
        counts = generator.multinomial(size, self.weights).ravel()
        indices = np.repeat(np.arange(len(counts)), counts).reshape(len(self._means), size)
        indices = generator.permuted(indices, axis=1)
        normals = generator.standard_normal((*indices.shape, self.dimension))
        points = self._means.reshape(-1, self.dimension)[indices]
        packed = get_packed_components(whiten_tied(self)[0])
        points += self._covariance.transform_normals(normals, indices, packed)
        return points.reshape(*self._batch_shape, size, self.dimension)

    def marginal(self, coordinates: Sequence[int]) -> Self:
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
        >>> GaussianMixture([1], [[5, 7]], [np.eye(2)]).marginal([1]).means
        array([[7.]])
        """
        axes = validate_coordinates(coordinates, self.dimension)
        covariances = self._make_readonly_view(self._covariance.select_coordinates(axes))
        return type(self)(
            self.weights, self.means.take(axes, axis=-1), covariances, self.covariance_type
        )

    apply_linear_map = operations.apply_linear_map
    condition_on = operations.condition_on
    reduce_components = operations.reduce_components
    split_along_directions = operations.split_along_directions
    split_components = operations.split_components

    def __getitem__(self, index: Any) -> Self:
        indices = np.arange(len(self._means)).reshape(self._batch_shape)[index]
        return self._select_mixtures(indices.ravel(), indices.shape)

    def __iter__(self) -> Iterator[Self]:
        if not self._batch_shape:
            raise TypeError("a mixture with batch_shape () cannot be iterated over")
        return map(self.__getitem__, range(self._batch_shape[0]))

    def __repr__(self) -> str:
        fields = f"n_components={self.n_components}, dimension={self.dimension}"
        if self._batch_shape:
            fields += f", batch_shape={self._batch_shape}"
        if self.covariance_type != "full":
            fields += f", covariance_type={self.covariance_type!r}"
        return f"GaussianMixture({fields})"

    def _select_mixtures(self, flat_indices: Array, batch_shape: Shape) -> Self:
        g = object.__new__(type(self))
        g._batch_shape = batch_shape
        g._weights, g._means = self._weights[flat_indices], self._means[flat_indices]
        values = self._covariance.values[flat_indices]
        g._covariance = type(self._covariance)(values, self.n_components, self.dimension)
        g._packed = None if self._packed is None else self._packed[flat_indices]
        g._whitening = self._whitening and _Whitening(
            self._whitening.transforms[flat_indices],
            self._whitening.log_determinants[flat_indices],
            self._whitening.mixture._select_mixtures(flat_indices, batch_shape),
        )
        return g

    def _store_packed(self, packed: PackedMixtures, covariance_name: str = "covariances") -> None:
        check_packing(packed, self._batch_shape, covariance_name)
        self._weights, self._packed = packed.weights, packed.components

    def _compute_whitening(self, weights: Array) -> _Whitening | None:
        """Whiten a tied mixture. Return None if that gains nothing, or would lose digits."""
        if self.dimension == 1:
            return None
        means = validate_finite_array("means", self.means)
        centres = np.partition(self._means, self.n_components // 2, axis=1)
        centres = centres[:, self.n_components // 2, None].copy()  # Medians ignore outliers.
        shared = pack_covariances(
            np.ones((len(centres), 1)), centres, self._covariance.values[:, None]
        )
        check_packing(shared, self._batch_shape)
        transforms = shared.components[:, 0]
        whitened = _whiten_points(self._make_readonly_view(transforms), means, self._batch_shape)
        if not np.abs(whitened).max(initial=0) <= MAX_WHITENED_MEAN:
            return None
        factors = unpack_cholesky_factors(transforms, self.dimension)
        weights = self._make_readonly_view(weights)
        return _Whitening(
            transforms,
            np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1),
            GaussianMixture(
                weights, whitened.reshape(means.shape), np.ones_like(weights), "spherical"
            ),
        )

    def _make_readonly_view(self, array: Array) -> Array:
        view = array.reshape(self._batch_shape + array.shape[1:])
        view.setflags(write=False)
        return view


def _whiten_points(transforms: Array, points: Array, batch_shape: Shape) -> Array:
    """Return S⁻¹(x - centre) with one flat batch axis, for points of shape (..., n, d)."""
    points = flatten_batch_axes(points, batch_shape, 2)
    transforms, out = flatten_batch_axes(transforms, batch_shape, 1), np.empty_like(points)
    point_count, time_ns = out.size // out.shape[2], out.size * out.shape[2]
    run_parallel(fill_whitened_points, point_count, time_ns, transforms, points, out)
    return out


def validate_mixture(name: str, value: Any) -> GaussianMixture:
    """Return `value`, or raise ValueError if it is not a hermix mixture."""
    if not isinstance(value, GaussianMixture):
        package = type(value).__module__.partition(".")[0]
        converter = {
            "stonesoup": "hermix.integrations.stonesoup.convert_state",
            "sklearn": "GaussianMixture.from_sklearn",
            "scipy": "GaussianMixture.from_kde",
        }.get(package)
        hint = f" from {package}; convert it with {converter}" if converter else ""
        raise ValueError(
            f"{name} must be a hermix.GaussianMixture, not {type(value).__name__}{hint}"
        )
    return value


def whiten_tied(g: GaussianMixture) -> tuple[GaussianMixture, Array | float]:
    """Return a mixture with the same entropy up to a constant, and that constant.

    A tied mixture gives a spherical one with unit variances, and log |S| in the batch's shape.
    Any other gives (g, 0.0), as does a tied one with d = 1 or with means beyond MAX_WHITENED_MEAN.
    """
    if whitening := validate_mixture("g", g)._whitening:
        return whitening.mixture, whitening.log_determinants.reshape(g._batch_shape)[()]
    return g, 0.0


def has_diagonal_rows(g: GaussianMixture) -> bool:
    """Return whether the packed components of `g` omit their off-diagonal entries."""
    return isinstance(g._covariance, DiagonalCovariance) and g.dimension > 1


def get_packed_components(g: GaussianMixture, batch_shape: Shape | None = None) -> Array:
    """Return the rows for a kernel, shape (mixtures, K, length), broadcast to `batch_shape`.

    A tied mixture has one full row per component here, which `whiten_tied` avoids.
    """
    if (packed := validate_mixture("g", g)._packed) is None:
        packed = g._packed = g._covariance.pack_components(g._weights, g._means).components
    if batch_shape is None or batch_shape == g._batch_shape:
        return packed
    return flatten_batch_axes(g._make_readonly_view(packed), batch_shape, 2)


def get_packed_covariances(g: GaussianMixture, batch_shape: Shape | None = None) -> Array:
    """Return the matrices that accompany the packed rows: (mixtures, K, d, d).

    Diagonal rows need none, and give shape (mixtures, K, 0, 0).
    """
    if has_diagonal_rows(g):
        matrices = np.empty((*g._weights.shape, 0, 0))
    else:
        matrices = flatten_batch_axes(g._covariance.to_matrices(), (len(g._means),), 3)
    if batch_shape is None or batch_shape == g._batch_shape:
        return matrices
    return flatten_batch_axes(g._make_readonly_view(matrices), batch_shape, 3)
