"""The storage of a batch of mixtures: construction, attributes and indexing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_parallel
from hermix._typing import Array, Shape
from hermix._validation import flatten_batch_axes, ignore_underflow, validate_finite_array
from hermix.kernels.gaussian.density import fill_whitened_points
from hermix.kernels.gaussian.layout import get_triangle_indices, unpack_cholesky_factors
from hermix.kernels.gaussian.packing import PackedMixtures, pack_factors
from hermix.mixture.covariance import (
    Covariance,
    FullCovariance,
    TiedCovariance,
    get_covariance_class,
)
from hermix.mixture.validation import broadcast_parameters, check_packing

MAX_WHITENED_MEAN = 1e6
"""Beyond this many standard deviations, whitening would round a mean by more than 1e-10."""


class _Whitening(NamedTuple):
    """A tied mixture in the coordinates S⁻¹(x - centre), where its covariance is the identity."""

    transforms: Array  # (mixtures, row length): a packed component with that centre and factor
    log_determinants: Array  # (mixtures,): log |S|
    mixture: Any  # The whitened mixture, of the same class


class MixtureParameters:
    """The validated parameters of a flat batch of mixtures, and their packed form.

    `GaussianMixture` is its only subclass. The operations that it binds as methods depend on this
    class alone, so their modules need not import it.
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
        self._set_parameters(weights, means, covariances, get_covariance_class(covariance_type))

    def _set_parameters(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        structure: type[Covariance],
        compute_factors: Callable[[], Array] | None = None,
    ) -> None:
        self._batch_shape, weights, self._means, values = broadcast_parameters(
            weights, means, covariances, structure
        )
        covariance = self._covariance = structure(values, *self._means.shape[1:])
        if compute_factors:  # This copy is discarded once the packed rows hold the factors.
            covariance = structure(
                values,
                self.n_components,
                self.dimension,
                lambda: flatten_batch_axes(compute_factors(), self._batch_shape, 3),
            )
        is_tied = structure is TiedCovariance
        self._whitening = self._compute_whitening(weights, covariance) if is_tied else None
        if self._whitening:
            self._weights, self._packed = self._whitening.mixture._weights, None
        else:
            self._store_packed(covariance.pack_components(weights, self._means))

    @classmethod
    @ignore_underflow
    def from_cholesky(cls, weights: ArrayLike, means: ArrayLike, factors: ArrayLike) -> Self:
        """Build a mixture from the lower Cholesky factors of its covariances.

        The factors are used as given, so they can represent covariances that are too
        ill-conditioned to factorise. Every operation and measure keeps them.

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
        >>> from hermix import GaussianMixture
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
        entries = factors[..., *get_triangle_indices(g.dimension)]
        g._store_packed(pack_factors(weights, g._means, entries), covariance_name="factors")
        g._covariance = FullCovariance(factors @ factors.mT, *g._means.shape[1:])
        g._whitening = None
        return g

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
        factors = unpack_cholesky_factors(self._get_packed(), self.dimension)
        return self._make_readonly_view(factors)

    @property
    @ignore_underflow
    def mean(self) -> Array:
        """The mixture's mean, shape (..., d)."""
        return (self.weights[..., None, :] @ self.means)[..., 0, :]

    @property
    @ignore_underflow
    def covariance(self) -> Array:
        """The mixture's covariance, shape (..., d, d)."""
        offsets = self.means - self.mean[..., None, :]
        between = (self.weights[..., None] * offsets).mT @ offsets
        within = self._make_readonly_view(self._covariance.compute_mean(self._weights))
        return within + (between + between.mT) / 2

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

    def _get_packed(self) -> Array:
        if self._packed is None:  # A whitened tied mixture has rows only on request.
            entries = get_covariance(self).factors[..., *get_triangle_indices(self.dimension)]
            entries = entries.reshape(len(self._means), 1, entries.shape[-1])
            self._packed = pack_factors(self._weights, self._means, entries).components
        return self._packed

    def _compute_whitening(self, weights: Array, covariance: Covariance) -> _Whitening | None:
        """Whiten a tied mixture. Return None if that gains nothing, or would lose digits."""
        if self.dimension == 1:
            return None
        means = validate_finite_array("means", self.means)
        centres = np.partition(self._means, self.n_components // 2, axis=1)
        centres = centres[:, self.n_components // 2, None].copy()  # Medians ignore outliers.
        shared = covariance.pack_components(np.ones((len(centres), 1)), centres)
        check_packing(shared, self._batch_shape)
        transforms = shared.components[:, 0]
        whitened = whiten_points(self._make_readonly_view(transforms), means, self._batch_shape)
        if not np.abs(whitened).max(initial=0) <= MAX_WHITENED_MEAN:
            return None
        factors = unpack_cholesky_factors(transforms, self.dimension)
        weights = self._make_readonly_view(weights)
        return _Whitening(
            transforms,
            np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1),
            type(self)(weights, whitened.reshape(means.shape), np.ones_like(weights), "spherical"),
        )

    def _make_readonly_view(self, array: Array) -> Array:
        view = array.reshape(self._batch_shape + array.shape[1:])
        view.setflags(write=False)
        return view


def whiten_points(transforms: Array, points: Array, batch_shape: Shape) -> Array:
    """Return S⁻¹(x - centre) with one flat batch axis, for points of shape (..., n, d)."""
    points = flatten_batch_axes(points, batch_shape, 2)
    transforms, out = flatten_batch_axes(transforms, batch_shape, 1), np.empty_like(points)
    point_count, time_ns = out.size // out.shape[2], out.size * out.shape[2]
    run_parallel(fill_whitened_points, point_count, time_ns, transforms, points, out)
    return out


def validate_mixture[Mixture](name: str, value: Mixture) -> Mixture:
    """Return `value`, or raise ValueError if it is not a hermix mixture."""
    if not isinstance(value, MixtureParameters):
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


def get_covariance(g: MixtureParameters) -> Covariance:
    """Return the covariances of `g` with its batch axes and its Cholesky factors."""
    structure = type(g._covariance)

    def unpack_factors() -> Array:
        rows = g._whitening.transforms[:, None] if g._whitening else g._get_packed()
        rows = rows[:, :1] if structure is TiedCovariance else rows
        return g._make_readonly_view(unpack_cholesky_factors(rows, g.dimension))

    return structure(g.compact_covariances, g.n_components, g.dimension, unpack_factors)


def build_mixture[Mixture: MixtureParameters](
    cls: type[Mixture], weights: Array, means: Array, covariance: Covariance
) -> Mixture:
    """Build the result of an operation. The leading axes of the arguments broadcast."""
    g = object.__new__(cls)
    g._set_parameters(
        weights, means, covariance.values, type(covariance), covariance.compute_factors
    )
    return g
