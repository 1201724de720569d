"""The covariance structures of a mixture, each stored in scikit-learn's shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, NamedTuple, override

import numpy as np

from hermix._typing import Array, Shape
from hermix._validation import broadcast_shapes
from hermix.kernels.gaussian.packing import PackedMixtures, pack_covariances, pack_factors
from hermix.mixture.factors import compute_factor_entries, solve_triangular

# Of a correlation matrix. Above it, forming F Fᵀ changes its log-determinant by under 1e-9.
_MIN_PRODUCT_EIGENVALUE = 1e-6


class Conditional(NamedTuple):
    """The effect of observing the first c coordinates on each component."""

    whiten: Callable[[Array], Array]  # Applies the inverse of their factor to (..., K or 1, c).
    deviations: Array  # (..., K or 1, c): the diagonal of that factor
    gains: Array | None  # (..., K or 1, d - c, c): from whitened residuals to the others' means
    covariance: Covariance  # Of the other coordinates


class Covariance(ABC):
    """The covariances of a batch of mixtures.

    Attributes
    ----------
    values : ndarray, shape (..., *core shape)
    component_count, dimension : int
    compute_factors : callable or None
        For the full and tied structures, returns F of shape (..., K or 1, d, n ≥ d) with F Fᵀ = C.
        `get_covariance` supplies the Cholesky factors, and each operation transforms them. They
        are needed only for components so thin that `values` has lost them to rounding.
    """

    type_name: ClassVar[str]
    core_axes: ClassVar[str]  # One letter for each axis after the batch: K or d.

    def __init__(
        self, values: Array, component_count: int, dimension: int, compute_factors: Any = None
    ) -> None:
        self.values, self.component_count, self.dimension = values, component_count, dimension
        self.compute_factors = compute_factors

    @cached_property
    def factors(self) -> Array:
        """The result of `compute_factors`."""
        return self.compute_factors()

    @classmethod
    @lru_cache(maxsize=256)
    def get_core_shape(cls, component_count: int, dimension: int) -> Shape:
        """Return the shape of one mixture's values."""
        return tuple([component_count if axis == "K" else dimension for axis in cls.core_axes])

    @property
    def variances(self) -> Array:
        """The diagonals, shape (..., K, d), without a copy."""
        return self.to_matrices().diagonal(axis1=-2, axis2=-1)

    def is_diagonal(self) -> bool:
        """Return whether the stored form shows that every matrix is diagonal."""
        return False

    def to_full(self) -> Covariance:
        """Return the same covariances with one matrix and one factor per component."""
        matrices = self.to_matrices()
        return FullCovariance(
            matrices,
            self.component_count,
            self.dimension,
            lambda: np.broadcast_to(self.multiply_factors(np.eye(self.dimension)), matrices.shape),
        )

    def apply_linear_map(self, matrix: Array, noise: Covariance) -> Covariance:
        """Return M C Mᵀ + N, for a `matrix` M of shape (..., m, d) and a tied `noise` N."""
        factors = self.multiply_factors(matrix[..., None, :, :])
        return self._build_dense(
            factors @ factors.mT + noise.values[..., None, :, :],
            lambda: concatenate_components([factors.mT, noise.factors.mT], 2).mT,
        )

    def _build_dense(self, matrices: Array, compute_factors: Callable[[], Array]) -> Covariance:
        """Return the structure for derived matrices of shape (..., K or 1, m, m)."""
        return FullCovariance(matrices, matrices.shape[-3], matrices.shape[-1], compute_factors)

    @abstractmethod
    def to_matrices(self) -> Array:
        """Return one matrix per component, shape (..., K, d, d). It may be a view."""

    @abstractmethod
    def compute_mean(self, weights: Array) -> Array:
        """Return Σ w_k C_k, shape (mixtures, d, d), for weights of shape (mixtures, K)."""

    @abstractmethod
    def multiply_factors(self, matrices: Array) -> Array:
        """Return M S for matrices M of shape (..., K or 1, m, d) and the Cholesky factors S."""

    @abstractmethod
    def select_coordinates(self, coordinates: list[int]) -> Covariance:
        """Return the covariances of the marginal on `coordinates`."""

    @abstractmethod
    def select_components(self, indices: Array | slice) -> Covariance:
        """Index the component axis. Indices of shape (C, K') add a last batch axis of length C."""

    @abstractmethod
    def condition_on_leading(self, count: int) -> Conditional:
        """Condition on the first `count` coordinates."""

    @abstractmethod
    def pack_components(self, weights: Array, means: Array) -> PackedMixtures:
        """Validate a flat batch of mixtures, and pack it for the kernels."""

    @abstractmethod
    def transform_normals(self, normals: Array, indices: Array) -> Array:
        """Map standard normals, shape (mixtures, n, d), to N(0, C) of the indexed components.

        `indices` has shape (mixtures, n), and indexes the components of the whole batch.
        """


class FullCovariance(Covariance):
    """One matrix per component."""

    type_name, core_axes = "full", "Kdd"

    @classmethod
    def from_factors(cls, factors: Array) -> Covariance:
        """Return the covariances F Fᵀ, for `factors` F of shape (..., K, d, n ≥ d)."""
        return cls(factors @ factors.mT, factors.shape[-3], factors.shape[-2], lambda: factors)

    @override
    def to_matrices(self) -> Array:
        return self.values

    @override
    def compute_mean(self, weights: Array) -> Array:
        return np.einsum("bk,bkij->bij", weights, self.values)

    @override
    def multiply_factors(self, matrices: Array) -> Array:
        return matrices @ self.factors

    @override
    def select_coordinates(self, coordinates: list[int]) -> Covariance:
        values = self.values.take(coordinates, axis=-2).take(coordinates, axis=-1)
        return type(self)(
            values,
            self.component_count,
            len(coordinates),
            lambda: self.factors.take(coordinates, axis=-2),
        )

    @override
    def select_components(self, indices: Array | slice) -> Covariance:
        return self._build_dense(
            self.values[..., indices, :, :], lambda: self.factors[..., indices, :, :]
        )

    @override
    def condition_on_leading(self, count: int) -> Conditional:
        observed, others = self.factors[..., :count, :count], self.factors[..., count:, count:]
        return Conditional(
            partial(solve_triangular, observed),
            observed.diagonal(axis1=-2, axis2=-1),
            self.factors[..., count:, :count],
            self._build_dense(others @ others.mT, lambda: others),
        )

    @override
    def pack_components(self, weights: Array, means: Array) -> PackedMixtures:
        # A tied matrix is repeated. Other values are passed as a view, to be symmetrised in place.
        matrices = self.values if self.values.ndim == 4 else self.values[:, None]
        if matrices.shape[1] < means.shape[1]:
            matrices = matrices.repeat(means.shape[1], axis=1)
        if self.compute_factors is None:
            return pack_covariances(weights, means, matrices)
        packed = pack_covariances(weights, means, matrices, _MIN_PRODUCT_EIGENVALUE)
        if packed.failure is None:
            return packed
        return pack_factors(weights, means, compute_factor_entries(self.factors))

    @override
    def transform_normals(self, normals: Array, indices: Array) -> Array:
        factors = self.factors.reshape(-1, self.dimension, self.dimension)
        offsets = np.zeros_like(normals)
        for axis in range(self.dimension):  # One axis at a time, to need no matrix per point.
            offsets += factors[indices, :, axis] * normals[..., axis, None]
        return offsets


class TiedCovariance(FullCovariance):
    """One matrix that all components share."""

    type_name, core_axes = "tied", "dd"

    @override
    def is_diagonal(self) -> bool:
        return np.count_nonzero(self.values) * self.dimension == self.values.size

    @override
    def _build_dense(self, matrices: Array, compute_factors: Callable[[], Array]) -> Covariance:
        matrix = matrices[..., 0, :, :]
        return TiedCovariance(matrix, self.component_count, matrix.shape[-1], compute_factors)

    @override
    def to_matrices(self) -> Array:
        shape = *self.values.shape[:-2], self.component_count, self.dimension, self.dimension
        return np.broadcast_to(self.values[..., None, :, :], shape)

    @override
    def compute_mean(self, weights: Array) -> Array:
        return self.values

    @override
    def select_components(self, indices: Array | slice) -> Covariance:
        *added_axes, component_count = np.arange(self.component_count)[indices].shape
        values, factors = self.values, self.factors
        if added_axes:
            values, factors = values[..., None, :, :], factors[..., None, :, :]
        return TiedCovariance(values, component_count, self.dimension, lambda: factors)

    @override
    def transform_normals(self, normals: Array, indices: Array) -> Array:
        return normals @ self.factors.reshape(-1, self.dimension, self.dimension).mT


class DiagonalCovariance(Covariance):
    """One variance per component and coordinate."""

    type_name, core_axes = "diag", "Kd"

    @property
    @override
    def variances(self) -> Array:
        return self.values

    @override
    def is_diagonal(self) -> bool:
        return True

    @override
    def to_matrices(self) -> Array:
        return self.variances[..., None] * np.eye(self.dimension)

    @override
    def compute_mean(self, weights: Array) -> Array:
        return (weights[:, None] @ self.variances) * np.eye(self.dimension)

    @override
    def multiply_factors(self, matrices: Array) -> Array:
        return matrices * np.sqrt(self.variances)[..., None, :]

    @override
    def apply_linear_map(self, matrix: Array, noise: Covariance) -> Covariance:
        noise_variances = noise.values.diagonal(axis1=-2, axis2=-1)
        has_correlated_noise = np.count_nonzero(noise.values) > np.count_nonzero(noise_variances)
        if has_correlated_noise or np.count_nonzero(matrix, axis=-2).max(initial=0) > 1:
            return super().apply_linear_map(matrix, noise)
        variances = self.variances @ (matrix**2).mT + noise_variances[..., None, :]
        return self._build_diagonal(variances)

    def _build_diagonal(self, variances: Array) -> Covariance:
        """Return the structure for derived variances of shape (..., K, m)."""
        return DiagonalCovariance(variances, *variances.shape[-2:])

    @override
    def select_coordinates(self, coordinates: list[int]) -> Covariance:
        return self._build_diagonal(self.variances[..., coordinates])

    @override
    def select_components(self, indices: Array | slice) -> Covariance:
        return self._build_diagonal(self.variances[..., indices, :])

    @override
    def condition_on_leading(self, count: int) -> Conditional:
        deviations = np.sqrt(self.variances[..., :count])
        others = self._build_diagonal(self.variances[..., count:])
        return Conditional(lambda residuals: residuals / deviations, deviations, None, others)

    @override
    def pack_components(self, weights: Array, means: Array) -> PackedMixtures:
        deviations = np.sqrt(np.abs(self.variances), order="C")
        return pack_factors(weights, means, np.copysign(deviations, self.variances, out=deviations))

    @override
    def transform_normals(self, normals: Array, indices: Array) -> Array:
        return np.sqrt(self.variances).reshape(-1, self.dimension)[indices] * normals


class SphericalCovariance(DiagonalCovariance):
    """One variance per component."""

    type_name, core_axes = "spherical", "K"

    @property
    @override
    def variances(self) -> Array:
        return np.broadcast_to(self.values[..., None], (*self.values.shape, self.dimension))

    @override
    def _build_diagonal(self, variances: Array) -> Covariance:
        if (variances == variances[..., :1]).all():
            return SphericalCovariance(variances[..., 0], *variances.shape[-2:])
        return super()._build_diagonal(variances)


_CLASS_BY_TYPE_NAME: dict[str, type[Covariance]] = {
    structure.type_name: structure
    for structure in (FullCovariance, TiedCovariance, DiagonalCovariance, SphericalCovariance)
}


def get_covariance_class(covariance_type: str) -> type[Covariance]:
    """Return the class for one of scikit-learn's covariance types, or raise ValueError."""
    if not (isinstance(covariance_type, str) and covariance_type in _CLASS_BY_TYPE_NAME):
        names = ", ".join(map(repr, _CLASS_BY_TYPE_NAME))
        raise ValueError(f"covariance_type must be one of {names}, not {covariance_type!r}")
    return _CLASS_BY_TYPE_NAME[covariance_type]


def concatenate_components(arrays: list[Array], core_ndim: int) -> Array:
    """Concatenate along the first of the last `core_ndim` axes, and broadcast those before it."""
    if len(shapes := {array.shape[:-core_ndim] for array in arrays}) > 1:
        shape = broadcast_shapes(*shapes)
        arrays = [np.broadcast_to(array, shape + array.shape[-core_ndim:]) for array in arrays]
    return np.concatenate(arrays, axis=-core_ndim)


def concatenate_covariances(parts: list[Covariance]) -> Covariance:
    """Return the covariances of all the components, in the most compact structure that fits."""
    first, structures = parts[0], {type(part) for part in parts}
    sizes = sum(part.component_count for part in parts), first.dimension
    if structures == {TiedCovariance} and all((p.factors == first.factors).all() for p in parts):
        return TiedCovariance(first.values, *sizes, lambda: first.factors)
    if structures == {SphericalCovariance}:
        return SphericalCovariance(concatenate_components([p.values for p in parts], 1), *sizes)
    if all(part.is_diagonal() for part in parts):
        return DiagonalCovariance(concatenate_components([p.variances for p in parts], 2), *sizes)
    parts = [part.to_full() for part in parts]
    matrices = concatenate_components([part.values for part in parts], 3)
    return FullCovariance(
        matrices, *sizes, lambda: concatenate_components([p.factors for p in parts], 3)
    )


def stack_covariances(parts: list[Covariance], indices: Array) -> Covariance:
    """Return `parts` on a new last batch axis. `indices` selects from their concatenation."""
    if all(isinstance(part, TiedCovariance) for part in parts):
        return TiedCovariance(
            concatenate_components([part.values[..., None, :, :] for part in parts], 3),
            indices.shape[1],
            parts[0].dimension,
            lambda: concatenate_components([part.factors for part in parts], 3)[..., None, :, :],
        )
    return concatenate_covariances(parts).select_components(indices)
