"""Prepare one large mixture for the KDE algorithms: its arrays, and their k-d tree."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hermix._typing import Array
from hermix.kernels.cubature.lattice import choose_radius
from hermix.kernels.gaussian.components import LOG_2PI
from hermix.kernels.kde.component_tree import ComponentTree, partition_means
from hermix.mixture.gaussian_mixture import GaussianMixture, get_packed_components

NEGLIGIBLE_FRACTION = 0.01
"""The share of the tolerance that rounding, or omitting distant components, may each use."""

_MAX_OPEN_EXTENT = 1e3  # In standard deviations. The gaps in a wider mixture are closed.


class Components(NamedTuple):
    """The components of one mixture that have positive weight."""

    weights: Array  # (K,)
    means: Array  # (K, d)
    covariances: Array  # (K, d, d), or (1, d, d) if all are equal

    @classmethod
    def from_mixture(cls, g: GaussianMixture) -> Self:
        """Extract the components of an unbatched mixture."""
        weights = g.weights
        used = slice(None) if weights.all() else weights > 0
        if g.covariance_type == "tied":
            covariances = g.compact_covariances[None]
        else:
            covariances = g.covariances[slice(1) if has_equal_covariances(g) else used]
        return cls(weights[used], g.means[used], covariances)

    def select_coordinates(self, axes: Sequence[int]) -> Self:
        """Return the marginal on `axes`."""
        covariances = self.covariances[:, axes][:, :, axes]
        return self._replace(means=self.means[:, axes], covariances=covariances)

    def apply_transform(self, matrix: Array, centre: Array) -> Self:
        """Return the components in the coordinates `matrix` · (x - `centre`)."""
        means = np.dot(self.means - centre, matrix.T)  # In one dimension, @ is much slower.
        return type(self)(self.weights, means, matrix @ self.covariances @ matrix.T)

    def find_centre(self) -> Array:
        """Return a point among the means that outliers do not move."""
        means = self.means[:: len(self.means) // 100 + 1]
        return np.sort(means, axis=0)[len(means) // 2]


def has_equal_covariances(g: GaussianMixture) -> bool:
    """Return whether all components of an unbatched mixture have the same covariance."""
    values = g.compact_covariances
    return g.covariance_type == "tied" or bool((values == values[0]).all())


def is_rounding_negligible(means: Array, tol: float, deviation: float = 1.0) -> bool:
    """Return whether `means` are represented accurately enough, in units of `deviation`."""
    return bool(np.abs(means).max() * 2**-52 <= NEGLIGIBLE_FRACTION * tol * deviation)


def close_gaps(mixtures: Sequence[Components], tol: float) -> Sequence[Components]:
    """Shorten each interval of each axis that no component reaches, so outliers cost no digits.

    This changes no entropy, of the mixtures, of their marginals or of their combination.
    """
    variances = np.concatenate([g.covariances.diagonal(axis1=1, axis2=2) for g in mixtures])
    deviations, centre = np.sqrt(variances.max(axis=0)), mixtures[0].find_centre()
    if all((np.abs(g.means - centre) <= _MAX_OPEN_EXTENT * deviations).all() for g in mixtures):
        return mixtures
    means = np.concatenate([g.means for g in mixtures])
    order = means.argsort(axis=0)
    steps = np.diff(np.take_along_axis(means, order, axis=0), axis=0)
    closed = np.zeros_like(means)
    max_steps = 2 * choose_radius(tol) * deviations
    np.put_along_axis(closed, order[1:], np.minimum(steps, max_steps).cumsum(axis=0), axis=0)
    parts = np.split(closed, np.cumsum([len(g.weights) for g in mixtures[:-1]]))
    return [g._replace(means=part) for g, part in zip(mixtures, parts, strict=True)]


def compute_envelope(g: Components) -> Array:
    """Return standard deviations, shape (d,), of a diagonal covariance that dominates all.

    If the covariances are equal, they must be diagonal.
    """
    if len(g.covariances) == 1:
        return np.sqrt(g.covariances[0].diagonal())
    deviations = np.sqrt(g.covariances.mean(axis=0).diagonal())
    eigenvalues = np.linalg.eigvalsh(g.covariances / np.outer(deviations, deviations))
    return deviations * math.sqrt(eigenvalues.max())


def compute_log_peak(g: Components) -> float:
    """Return the highest log-density of any one Gaussian, without its weight."""
    return -(g.means.shape[1] * LOG_2PI + np.linalg.slogdet(g.covariances)[1].min()) / 2


def sort_components(g: Components) -> tuple[Components, Array]:
    """Return the components in the order of a k-d tree's leaves, and that tree's boxes."""
    order, boxes = partition_means(g.means)
    covariances = g.covariances if len(g.covariances) == 1 else g.covariances[order]
    return Components(g.weights[order], g.means.take(order, axis=0), covariances), boxes


def build_component_tree(g: Components, boxes: Array) -> ComponentTree:
    """Pack the result of `sort_components`. If the covariances are equal, they must be diagonal."""
    if len(g.covariances) == 1:
        variances = np.broadcast_to(g.covariances[0].diagonal(), g.means.shape)
        mixture = GaussianMixture(g.weights, g.means, variances, "diag")
    else:
        mixture = GaussianMixture(*g)
    rows = get_packed_components(mixture)[0]
    return ComponentTree(rows, boxes, compute_envelope(g), float(compute_log_peak(g)))
