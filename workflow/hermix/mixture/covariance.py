"""The covariance structures of a mixture, each stored in scikit-learn's shape."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import ClassVar, override

import numpy as np

from hermix._typing import Array, Shape
from hermix.kernels.gaussian.layout import unpack_cholesky_factors
from hermix.kernels.gaussian.packing import PackedMixtures, pack_covariances, pack_factors


class Covariance(ABC):
    """The covariances of a flat batch of mixtures.

    Attributes
    ----------
    values : ndarray, shape (mixtures, *core shape)
    component_count, dimension : int
    """

    type_name: ClassVar[str]
    core_axes: ClassVar[str]  # One letter for each axis after the batch: K or d.

    def __init__(self, values: Array, component_count: int, dimension: int) -> None:
        self.values, self.component_count, self.dimension = values, component_count, dimension

    @classmethod
    @lru_cache(maxsize=256)
    def get_core_shape(cls, component_count: int, dimension: int) -> Shape:
        """Return the shape of one mixture's values."""
        return tuple([component_count if axis == "K" else dimension for axis in cls.core_axes])

    @abstractmethod
    def to_matrices(self) -> Array:
        """Return one matrix per component, shape (mixtures, K, d, d). It may be a view."""

    @abstractmethod
    def compute_mean(self, weights: Array) -> Array:
        """Return Σ w_k C_k, shape (mixtures, d, d), for weights of shape (mixtures, K)."""

    @abstractmethod
    def select_coordinates(self, coordinates: list[int]) -> Array:
        """Return the values of the marginal on `coordinates`."""

    @abstractmethod
    def pack_components(self, weights: Array, means: Array) -> PackedMixtures:
        """Validate the mixtures, and pack them for the kernels."""

    @abstractmethod
    def transform_normals(self, normals: Array, indices: Array, packed: Array) -> Array:
        """Map standard normals, shape (mixtures, n, d), to N(0, C) of the indexed components.

        `indices` has shape (mixtures, n), and indexes the components of the whole batch.
        """


class FullCovariance(Covariance):
    """One matrix per component."""

    type_name, core_axes = "full", "Kdd"

    @override
    def to_matrices(self) -> Array:
        return self.values

    @override
    def compute_mean(self, weights: Array) -> Array:
        return np.einsum("bk,bkij->bij", weights, self.values)

    @override
    def select_coordinates(self, coordinates: list[int]) -> Array:
        return self.values.take(coordinates, axis=-2).take(coordinates, axis=-1)

    @override
    def pack_components(self, weights: Array, means: Array) -> PackedMixtures:
        return pack_covariances(weights, means, self.values)

    @override
    def transform_normals(self, normals: Array, indices: Array, packed: Array) -> Array:
        factors = unpack_cholesky_factors(packed.reshape(-1, packed.shape[2]), self.dimension)
        offsets = np.zeros_like(normals)
        for axis in range(self.dimension):  # One axis at a time, to need no matrix per point.
            offsets += factors[indices, :, axis] * normals[..., axis, None]
        return offsets


class TiedCovariance(FullCovariance):
    """One matrix that all components share."""

    type_name, core_axes = "tied", "dd"

    @override
    def to_matrices(self) -> Array:
        shape = len(self.values), self.component_count, self.dimension, self.dimension
        return np.broadcast_to(self.values[:, None], shape)

    @override
    def compute_mean(self, weights: Array) -> Array:
        return self.values

    @override
    def pack_components(self, weights: Array, means: Array) -> PackedMixtures:
        return pack_covariances(weights, means, self.to_matrices().copy())

    @override
    def transform_normals(self, normals: Array, indices: Array, packed: Array) -> Array:
        return normals @ np.linalg.cholesky(self.values).mT


class DiagonalCovariance(Covariance):
    """One variance per component and coordinate."""

    type_name, core_axes = "diag", "Kd"

    @property
    def variances(self) -> Array:
        """The diagonals, shape (mixtures, K, d)."""
        return self.values

    @override
    def to_matrices(self) -> Array:
        return self.variances[..., None] * np.eye(self.dimension)

    @override
    def compute_mean(self, weights: Array) -> Array:
        return (weights[:, None] @ self.variances) * np.eye(self.dimension)

    @override
    def select_coordinates(self, coordinates: list[int]) -> Array:
        return self.values[..., coordinates]

    @override
    def pack_components(self, weights: Array, means: Array) -> PackedMixtures:
        deviations = np.sqrt(np.abs(self.variances), order="C")
        return pack_factors(weights, means, np.copysign(deviations, self.variances, out=deviations))

    @override
    def transform_normals(self, normals: Array, indices: Array, packed: Array) -> Array:
        return np.sqrt(self.variances).reshape(-1, self.dimension)[indices] * normals


class SphericalCovariance(DiagonalCovariance):
    """One variance per component."""

    type_name, core_axes = "spherical", "K"

    @property
    @override
    def variances(self) -> Array:
        return np.broadcast_to(self.values[..., None], (*self.values.shape, self.dimension))

    @override
    def select_coordinates(self, coordinates: list[int]) -> Array:
        return self.values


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
