"""One large mixture as plain arrays, for the integrators that skip its distant components."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from hermix._progress import iterate_blocks
from hermix._typing import Array
from hermix.cubature.protocol import Request, allocate_results
from hermix.kernels.cubature.lattice import choose_radius
from hermix.kernels.gaussian.components import LOG_2PI
from hermix.kernels.gaussian.layout import unpack_cholesky_factors
from hermix.kernels.kde.component_tree import ComponentTree, partition_means
from hermix.mixture.factors import compute_triangular_factors
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.packing import get_packed_components
from hermix.mixture.parameters import get_covariance

NEGLIGIBLE_FRACTION = 0.01
"""The share of the tolerance that rounding, or omitting distant components, may each use."""

_MAX_OPEN_EXTENT = 1e3  # In standard deviations. The gaps in a wider mixture are closed.


class Components(NamedTuple):
    """The components of one mixture that have positive weight."""

    weights: Array  # (K,)
    means: Array  # (K, d)
    # Matrices F with covariances F Fᵀ: one for each component, or one in all if they are equal.
    # Forming that product before whitening would square the condition number.
    factors: Array

    @classmethod
    def from_mixture(cls, g: GaussianMixture) -> Self:
        """Extract the components of an unbatched mixture."""
        weights = g.weights
        used = slice(None) if weights.all() else weights > 0
        if (factors := get_covariance(g).factors) is None:
            rows = get_packed_components(g)[0, slice(1) if has_equal_covariances(g) else used]
            factors = unpack_cholesky_factors(rows, g.dimension)
        elif len(factors) > 1:
            factors = factors[slice(1) if (factors == factors[0]).all() else used]
        return cls(weights[used], g.means[used], factors)

    @property
    def has_shared_factor(self) -> bool:
        """Whether all components have the same covariance."""
        return len(self.factors) == 1

    def to_mixture(self) -> GaussianMixture:
        """Return a mixture of these components, which must each have their own factor."""
        factors = compute_triangular_factors(self.factors)
        return GaussianMixture.from_cholesky(self.weights, self.means, factors)

    def select_coordinates(self, axes: Sequence[int]) -> Self:
        """Return the marginal on `axes`."""
        return self._replace(means=self.means[:, axes], factors=self.factors[:, axes])

    def apply_transform(self, matrix: Array, centre: Array) -> Self:
        """Return the components in the coordinates `matrix` · (x - `centre`)."""
        means = np.dot(self.means - centre, matrix.T)  # In one dimension, @ is much slower.
        return type(self)(self.weights, means, matrix @ self.factors)

    def find_centre(self) -> Array:
        """Return a point among the means that outliers do not move."""
        means = self.means[:: len(self.means) // 100 + 1]
        return np.sort(means, axis=0)[len(means) // 2]

    def compute_mean_factor(self) -> Array:
        """Return the Cholesky factor of the unweighted mean of the covariances."""
        columns = self.factors.swapaxes(0, 1).reshape(self.means.shape[1], -1)
        return compute_triangular_factors(columns / math.sqrt(len(self.factors)))

    def compute_deviations(self) -> Array:
        """Return each factor's standard deviation along each axis."""
        return np.sqrt(np.vecdot(self.factors, self.factors))

    def compute_envelope(self) -> Array:
        """Return standard deviations, shape (d,), of a diagonal covariance that dominates all.

        A shared covariance must be diagonal.
        """
        deviations = self.compute_deviations()
        if self.has_shared_factor:
            return deviations[0]
        deviations = np.sqrt(np.square(deviations).mean(axis=0))
        scaled = self.factors / deviations[:, None]
        return deviations * math.sqrt(np.linalg.eigvalsh(scaled @ scaled.mT).max())


def has_equal_covariances(g: GaussianMixture) -> bool:
    """Return whether, in any mixture of the batch, all components have the same covariance."""
    if g.covariance_type == "tied":  # The planner asks often, and this needs no array.
        return True
    covariance = get_covariance(g)
    values = covariance.variances[..., None] if covariance.factors is None else covariance.factors
    return bool((values == values[..., :1, :, :]).all(axis=(-3, -2, -1)).any())


def integrate_each(
    integrate: Callable[[Sequence[Components]], Array | None], request: Request, indices: Array
) -> Array:
    """Call `integrate` on the request's mixtures at each index. None means that it has no value."""
    results = allocate_results(len(indices))
    for block in iterate_blocks(len(indices), 1):
        members = [request.select_mixture(g, indices[block.start]) for g in request.mixtures]
        if (result := integrate([Components.from_mixture(g) for g in members])) is not None:
            results[:, block.start] = result
    return results


def is_rounding_negligible(means: Array, transform: Array, max_error: float) -> bool:
    """Return whether the `means` that `transform` produced are far more accurate than `max_error`.

    An ill-conditioned transform loses digits by cancellation.
    """
    amplification = 1.0
    if transform.size > 1:
        amplification = (np.abs(transform) @ np.abs(np.linalg.inv(transform))).max()
    rounding_error = amplification * max(np.abs(means).max(), 1) * 2**-52
    return bool(rounding_error <= NEGLIGIBLE_FRACTION * max_error)


def close_gaps(mixtures: Sequence[Components], tol: float) -> Sequence[Components]:
    """Shorten each interval of each axis that no component reaches, so outliers cost no digits.

    This changes no entropy, of the mixtures, of their marginals or of their combination.
    """
    deviations = np.concatenate([g.compute_deviations() for g in mixtures]).max(axis=0)
    centre = mixtures[0].find_centre()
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


def sort_components(g: Components) -> tuple[Components, Array]:
    """Return the components in the order of a k-d tree's leaves, and that tree's boxes."""
    order, boxes = partition_means(g.means)
    factors = g.factors if g.has_shared_factor else g.factors[order]
    return Components(g.weights[order], g.means.take(order, axis=0), factors), boxes


def build_component_tree(g: Components, boxes: Array) -> ComponentTree:
    """Pack the result of `sort_components`. A shared covariance must be diagonal."""
    envelope = g.compute_envelope()
    if g.has_shared_factor:
        variances = np.broadcast_to(envelope**2, g.means.shape)
        mixture = GaussianMixture(g.weights, g.means, variances, "diag")
    else:
        mixture = g.to_mixture()
    log_peak = -len(envelope) * LOG_2PI / 2 - np.linalg.slogdet(g.factors)[1].min()
    return ComponentTree(get_packed_components(mixture)[0], boxes, envelope, float(log_peak))
