"""Replace components by narrower ones, keeping the mixture's mean and covariance."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_interruptibly
from hermix._typing import Array
from hermix._validation import (
    broadcast_batch_shapes,
    ignore_underflow,
    validate_finite_array,
    validate_integer,
)
from hermix.mixture.covariance import DiagonalCovariance, FullCovariance
from hermix.mixture.parameters import MixtureParameters, build_mixture, get_covariance
from hermix.mixture.validation import validate_coordinates

MAX_SPLITS = 10_000

# The four Gaussians that replace N(0, 1) in Huber et al. (2008).
_SPLIT_WEIGHTS = np.array([0.12738084098, 0.37261915901, 0.37261915901, 0.12738084098])
_SPLIT_MEANS = np.array([-1.4131205233, -0.44973059608, 0.44973059608, 1.4131205233])
_SPLIT_COUNT = len(_SPLIT_WEIGHTS)
_MOMENT_MATCHED_VARIANCE = float(1 - np.average(_SPLIT_MEANS**2, weights=_SPLIT_WEIGHTS))


def split_components[Mixture: MixtureParameters](
    g: Mixture, splits: int, *, coordinates: Sequence[int] | None = None
) -> Mixture:
    """Replace the widest component by four narrower ones along its longest axis, repeatedly.

    The mixture's mean and covariance do not change.

    Parameters
    ----------
    splits : int
        The number of replacements. Each adds three components.
    coordinates : sequence of int, optional
        The coordinates in which width is measured, such as positions. By default, all.

    Returns
    -------
    GaussianMixture
        Diagonal if `g` is diagonal or spherical, and otherwise full.

    Raises
    ------
    ValueError
        If `splits` is not an integer from 0 to 10,000, or `coordinates` is invalid.

    References
    ----------
    The weights and means are those of Huber, Bailey, Durrant-Whyte and Hanebeck, "On entropy
    approximation for Gaussian mixture random vectors", IEEE MFI, 2008.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> parts = GaussianMixture([1], [0], [4]).split_components(1)
    >>> parts.means.ravel().round(2), parts.covariance.round(9)
    (array([-2.83, -0.9 ,  0.9 ,  2.83]), array([[4.]]))
    """
    return split_widest_components(g, splits, _MOMENT_MATCHED_VARIANCE, coordinates)


@ignore_underflow
def split_widest_components[Mixture: MixtureParameters](
    g: Mixture, splits: int, variance_ratio: float, coordinates: Sequence[int] | None = None
) -> Mixture:
    """Split as `split_components` does, scaling the variance on the split axis by a given ratio."""
    component_count, dimension = g.n_components, g.dimension
    splits = validate_integer("splits", splits, minimum=0, maximum=MAX_SPLITS)
    axes = validate_coordinates(range(dimension) if coordinates is None else coordinates, dimension)
    if not splits:
        return g
    added_count, batch_ndim = _SPLIT_COUNT - 1, len(g.batch_shape)
    final_count = component_count + added_count * splits

    def pad_components(array: Array) -> Array:
        core_shape = array.shape[batch_ndim:]
        padding = [(0, 0), (0, added_count * splits)] + [(0, 0)] * (len(core_shape) - 1)
        return np.pad(array.reshape(-1, *core_shape), padding)

    weights, means = pad_components(g.weights), pad_components(g.means)
    covariance = get_covariance(g)
    if is_diagonal := isinstance(covariance, DiagonalCovariance):
        spreads = pad_components(covariance.variances)  # Variances here, and otherwise factors.
        eigenvalues = spreads[..., axes]
        inherited = [spreads, eigenvalues]
    else:
        spreads = pad_components(g.cholesky)
        blocks = g.covariances[..., axes, :][..., axes]
        spectra = run_interruptibly(np.linalg.eigh, blocks.size * len(axes), blocks)
        eigenvalues, eigenvectors = map(pad_components, spectra)
        inherited = [spreads, eigenvalues, eigenvectors]
    batch = np.arange(len(weights))
    for first_new in range(component_count, final_count, added_count):
        widths = np.where(weights[..., None] > 0, eigenvalues, 0)
        widest = widths.reshape(-1, final_count * len(axes)).argmax(axis=1)
        parent_index, axis = np.divmod(widest, len(axes))
        parent, direction = (batch, parent_index), np.zeros((len(batch), dimension))
        if is_diagonal:
            direction[batch, np.take(axes, axis)] = 1
            step = direction * np.sqrt(spreads[parent])
            spreads[parent] *= np.where(direction, variance_ratio, 1)
        else:
            direction[:, axes] = eigenvectors[*parent, :, axis]
            step, spreads[parent] = _split_along(spreads[parent], direction, variance_ratio)
        eigenvalues[*parent, axis] *= variance_ratio
        child_indices = np.tile(first_new + np.arange(-1, added_count), (len(batch), 1))
        child_indices[:, 0] = parent_index
        children = batch[:, None], child_indices
        means[children] = means[parent][:, None] + _SPLIT_MEANS[:, None] * step[:, None]
        weights[children] = weights[parent][:, None] * _SPLIT_WEIGHTS
        for array in inherited:
            array[children] = array[parent][:, None]
    weights, means, spreads = (
        array.reshape(g.batch_shape + array.shape[1:]) for array in (weights, means, spreads)
    )
    if is_diagonal:
        return type(g)(weights, means, spreads, "diag")
    return build_mixture(type(g), weights, means, FullCovariance.from_factors(spreads))


@ignore_underflow
def split_along_directions[Mixture: MixtureParameters](
    g: Mixture, directions: ArrayLike
) -> Mixture:
    """Replace every component by four that are narrower in a direction of its own.

    The mixture's mean and covariance do not change.

    Parameters
    ----------
    directions : array_like, shape (..., K, d)
        The gradient v of the function to be resolved. The variance of v · x falls by two thirds,
        and the means spread along C v. A zero vector gives four copies of the component.

    Returns
    -------
    GaussianMixture
        With 4K full components, of which 4k to 4k + 3 replace component k.

    Raises
    ------
    ValueError
        If `directions` has the wrong shape, or is not finite.

    Examples
    --------
    >>> from hermix import GaussianMixture
    >>> g = GaussianMixture([1], [[0, 0]], [np.eye(2)])
    >>> g.split_along_directions([0, 1]).means[:, 1].round(2)
    array([-1.41, -0.45,  0.45,  1.41])
    """
    dimension = g.dimension
    vectors = validate_finite_array("directions", directions)
    if vectors.shape[-1:] != (dimension,):
        raise ValueError(f"directions must have shape (..., K, {dimension}), not {vectors.shape}")
    shape = broadcast_batch_shapes(g=g.weights.shape, directions=vectors.shape[:-1])
    scales = np.abs(vectors).max(axis=-1, keepdims=True)
    vectors = vectors / np.where(scales > 0, scales, 1)
    step, factors = _split_along(g.cholesky, vectors, _MOMENT_MATCHED_VARIANCE)
    means = g.means[..., None, :] + _SPLIT_MEANS[:, None] * step[..., None, :]
    weights = np.broadcast_to(g.weights, shape)[..., None] * _SPLIT_WEIGHTS
    shape = (*shape[:-1], _SPLIT_COUNT * shape[-1])
    covariance = FullCovariance.from_factors(factors).select_components(
        np.arange(shape[-1]) // _SPLIT_COUNT
    )
    return build_mixture(
        type(g), weights.reshape(shape), means.reshape(*shape, dimension), covariance
    )


def _split_along(factors: Array, directions: Array, ratio: float) -> tuple[Array, Array]:
    """Return the displacement of one standard deviation, and square factors for the children."""
    axes = np.vecmat(directions, factors)  # The directions in each component's whitened frame.
    lengths = np.sqrt(np.vecdot(axes, axes))[..., None]
    axes /= np.where(lengths > 0, lengths, 1)
    step = np.matvec(factors, axes)
    return step, factors - (1 - ratio**0.5) * step[..., None] * axes[..., None, :]
