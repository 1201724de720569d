"""Operations that build one mixture from others: conditioning, maps, sums, splits and merges."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hermix._parallel import run_parallel
from hermix._typing import Array
from hermix._validation import broadcast_batch_shapes, validate_finite_array, validate_integer
from hermix.kernels.gaussian.merging import reduce_mixtures
from hermix.mixture.validation import validate_coordinates

# Lazy because GaussianMixture imports this module, to bind some of its functions as methods.
lazy from hermix.mixture.gaussian_mixture import (
    GaussianMixture,
    get_packed_components,
    get_packed_covariances,
    validate_mixture,
)

MAX_SPLITS = 10_000
MAX_MERGED_COMPONENTS = 20_000

# The four Gaussians that replace N(0, 1) in Huber et al. (2008).
_SPLIT_WEIGHTS = np.array([0.12738084098, 0.37261915901, 0.37261915901, 0.12738084098])
_SPLIT_MEANS = np.array([-1.4131205233, -0.44973059608, 0.44973059608, 1.4131205233])
_SPLIT_COUNT = len(_SPLIT_WEIGHTS)
_MOMENT_MATCHED_VARIANCE = float(1 - np.average(_SPLIT_MEANS**2, weights=_SPLIT_WEIGHTS))
_DIAGONAL_TYPES = {"diag", "spherical"}
_NOISE_ROUNDING = 1e-6  # Relative to the variances; above the rounding of float32.


def condition_on(
    g: GaussianMixture, coordinates: Sequence[int], values: ArrayLike
) -> GaussianMixture:
    """Return the distribution of the other coordinates, given the values of some.

    Parameters
    ----------
    g : GaussianMixture
    coordinates : sequence of int
        The c observed coordinates, a proper subset of `range(g.dimension)`.
    values : array_like, shape (..., c)
        The leading axes broadcast against the batch. A number is accepted if c is 1.

    Returns
    -------
    GaussianMixture
        Over the other coordinates in increasing order, with the same covariance type.

    Raises
    ------
    ValueError
        If `coordinates` is invalid or lists every coordinate, or `values` has the wrong shape.

    Examples
    --------
    >>> g = GaussianMixture([1, 1], [[-1, -5], [1, 5]], [np.eye(2), np.eye(2)])
    >>> g.condition_on([0], [[0], [1]]).weights.round(2)
    array([[0.5 , 0.5 ],
           [0.12, 0.88]])
    """
    observed = validate_coordinates(coordinates, validate_mixture("g", g).dimension)
    others = list_other_coordinates(observed, g.dimension)
    points, count = np.atleast_1d(validate_finite_array("values", values)), len(observed)
    if points.shape[-1] != count:
        raise ValueError(f"values must have shape (..., {count}), not {points.shape}")
    broadcast_batch_shapes(g=g.batch_shape, values=points.shape[:-1])
    residuals, means = points[..., None, :] - g.means[..., observed], g.means[..., others]
    if g.covariance_type in _DIAGONAL_TYPES:
        deviations = np.sqrt(_get_variances(g)[..., observed])
        whitened, covariances = residuals / deviations, g.marginal(others).compact_covariances
    else:
        factors = compute_triangular_factors(_get_dense_factors(g)[..., observed + others, :])
        whitened = (invert_factors(factors[..., :count, :count]) @ residuals[..., None])[..., 0]
        means = means + (factors[..., count:, :count] @ whitened[..., None])[..., 0]
        deviations = factors.diagonal(axis1=-2, axis2=-1)[..., :count]
        covariances = factors[..., count:, count:] @ factors[..., count:, count:].mT
        covariances = covariances[..., 0, :, :] if g.covariance_type == "tied" else covariances
    with np.errstate(divide="ignore", over="ignore"):
        log_weights = np.log(g.weights) - (np.log(deviations) + whitened**2 / 2).sum(axis=-1)
    if np.isinf(log_maximum := log_weights.max(axis=-1, keepdims=True)).any():
        raise ValueError("values must be within 1e154 standard deviations of some component")
    return GaussianMixture(np.exp(log_weights - log_maximum), means, covariances, g.covariance_type)


def apply_linear_map(
    g: GaussianMixture, matrix: ArrayLike, offset: ArrayLike = 0, noise: ArrayLike | None = None
) -> GaussianMixture:
    """Return the distribution of `matrix` · x + `offset` + e, for x from g and Gaussian noise e.

    The leading axes of all the arguments broadcast.

    Parameters
    ----------
    g : GaussianMixture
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
    >>> g = GaussianMixture([1], [[1, 2]], [np.eye(2)])
    >>> total = g.apply_linear_map([[1, 1]], offset=10, noise=[[0.5]])
    >>> total.mean, total.covariance
    (array([13.]), array([[2.5]]))
    """
    dimension = validate_mixture("g", g).dimension
    matrix = validate_finite_array("matrix", matrix)
    if matrix.ndim < 2 or matrix.shape[-1] != dimension or not matrix.shape[-2]:
        raise ValueError(f"matrix must have shape (..., m, {dimension}), not {matrix.shape}")
    size = matrix.shape[-2]
    offset = np.atleast_1d(validate_finite_array("offset", offset))
    if offset.shape[-1] not in (1, size):
        raise ValueError(f"offset must be a number or have shape (..., {size}), not {offset.shape}")
    noise = np.zeros((size, size)) if noise is None else _validate_noise(noise, size)
    broadcast_batch_shapes(
        g=g.batch_shape, matrix=matrix.shape[:-2], offset=offset.shape[:-1], noise=noise.shape[:-2]
    )
    noise_variances = noise.diagonal(axis1=-2, axis2=-1)
    if (
        g.covariance_type in _DIAGONAL_TYPES
        and np.count_nonzero(matrix, axis=-2).max(initial=0) <= 1
        and np.count_nonzero(noise) == np.count_nonzero(noise_variances)
    ):
        covariances = _get_variances(g) @ (matrix**2).mT + noise_variances[..., None, :]
        covariance_type = "diag"
        if g.covariance_type == "spherical" and (covariances == covariances[..., :1]).all():
            covariances, covariance_type = covariances[..., 0], "spherical"
    else:
        factors = multiply_factors(matrix[..., None, :, :], g)
        covariances, covariance_type = factors @ factors.mT + noise[..., None, :, :], "full"
        if g.covariance_type == "tied":
            covariances, covariance_type = covariances[..., 0, :, :], "tied"
    means = g.means @ matrix.mT + offset[..., None, :]
    try:
        return GaussianMixture(g.weights, means, covariances, covariance_type)
    except ValueError as error:
        raise ValueError(
            f"the mapped mixture is invalid: {error}; matrix must have independent rows, "
            f"or noise must be positive definite"
        ) from None


def combine_mixtures(
    mixtures: Iterable[GaussianMixture], weights: ArrayLike | None = None
) -> GaussianMixture:
    """Return the weighted sum of mixtures, with their components in order.

    Parameters
    ----------
    mixtures : sequence of GaussianMixture
        M mixtures of one dimension. Their batch shapes broadcast.
    weights : array_like, shape (..., M), optional
        Not negative and not all zero. They are normalised, and equal by default.

    Returns
    -------
    GaussianMixture
        With the most compact covariance type that the types of all the mixtures allow.

    Raises
    ------
    ValueError
        If `mixtures` is empty, the dimensions differ, or `weights` is invalid.

    Examples
    --------
    >>> p, q = GaussianMixture([1, 1], [-1, 1], [1, 1]), GaussianMixture([1], [9], [1])
    >>> combine_mixtures([p, q], weights=[4, 1]).weights
    array([0.4, 0.4, 0.2])
    """
    parts = [validate_mixture(f"mixtures[{i}]", g) for i, g in enumerate(mixtures)]
    if len(dimensions := {g.dimension for g in parts}) != 1:
        raise ValueError(
            f"mixtures must be one or more mixtures of equal dimension, not of dimensions "
            f"{sorted(dimensions)}"
        )
    scales = np.ones(len(parts)) if weights is None else validate_finite_array("weights", weights)
    if scales.shape[-1:] != (len(parts),) or (scales < 0).any():
        raise ValueError(f"weights must be {len(parts)} non-negative numbers, not {weights!r}")
    shapes = {f"mixtures[{i}]": g.batch_shape for i, g in enumerate(parts)}
    batch_shape = broadcast_batch_shapes(**shapes, weights=scales.shape[:-1])

    def concatenate_arrays(arrays: list[Array], core_ndim: int) -> Array:
        expanded = [np.broadcast_to(a, batch_shape + a.shape[-core_ndim:]) for a in arrays]
        return np.concatenate(expanded, axis=-core_ndim)

    covariance_types, first = {g.covariance_type for g in parts}, parts[0].compact_covariances
    compact = [g.compact_covariances for g in parts]
    if covariance_types == {"tied"} and all((matrix == first).all() for matrix in compact):
        covariances, covariance_type = first, "tied"
    elif covariance_types == {"spherical"}:
        covariances, covariance_type = concatenate_arrays(compact, 1), "spherical"
    elif all(_is_diagonal(g) for g in parts):
        covariances = concatenate_arrays([_get_variances(g) for g in parts], 2)
        covariance_type = "diag"
    else:
        covariances = concatenate_arrays([g.covariances for g in parts], 3)
        covariance_type = "full"
    return GaussianMixture(
        concatenate_arrays([scales[..., i, None] * g.weights for i, g in enumerate(parts)], 1),
        concatenate_arrays([g.means for g in parts], 2),
        covariances,
        covariance_type,
    )


def select_components(
    g: GaussianMixture, indices: Array | slice, weights: Array
) -> GaussianMixture:
    """Return the indexed components of `g` with new weights, keeping the covariance type.

    An index array of shape (C, K') adds a last batch axis of length C. `weights` is unnormalised,
    and broadcasts against the result's shape (..., K'). A row of zeros gives equal weights.
    """
    weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1.0)
    means = g.means[..., indices, :]
    if g.covariance_type == "full":
        return GaussianMixture.from_cholesky(weights, means, g.cholesky[..., indices, :, :])
    covariances = g.compact_covariances
    if g.covariance_type != "tied":
        covariances = covariances[(slice(None),) * len(g.batch_shape) + (indices,)]
    elif means.ndim > g.means.ndim:
        covariances = covariances[..., None, :, :]
    return GaussianMixture(weights, means, covariances, g.covariance_type)


def split_components(
    g: GaussianMixture, splits: int, *, coordinates: Sequence[int] | None = None
) -> GaussianMixture:
    """Replace the widest component by four narrower ones along its longest axis, repeatedly.

    The mixture's mean and covariance do not change.

    Parameters
    ----------
    g : GaussianMixture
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
    >>> parts = GaussianMixture([1], [0], [4]).split_components(1)
    >>> parts.means.ravel().round(2), parts.covariance.round(9)
    (array([-2.83, -0.9 ,  0.9 ,  2.83]), array([[4.]]))
    """
    return split_widest_components(g, splits, _MOMENT_MATCHED_VARIANCE, coordinates)


def split_widest_components(
    g: GaussianMixture, splits: int, variance_ratio: float, coordinates: Sequence[int] | None = None
) -> GaussianMixture:
    """Split as `split_components` does, scaling the variance on the split axis by a given ratio."""
    component_count, dimension = validate_mixture("g", g).n_components, g.dimension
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
    if is_diagonal := g.covariance_type in _DIAGONAL_TYPES:
        covariances = pad_components(_get_variances(g))
        eigenvalues = covariances[..., axes]
        inherited = [covariances, eigenvalues]
    else:
        covariances = pad_components(g.covariances)
        eigenvalues, eigenvectors = np.linalg.eigh(covariances[..., axes, :][..., axes])
        inherited = [covariances, eigenvalues, eigenvectors]
    batch = np.arange(len(weights))
    for first_new in range(component_count, final_count, added_count):
        widths = np.where(weights[..., None] > 0, eigenvalues, 0)
        widest = widths.reshape(-1, final_count * len(axes)).argmax(axis=1)
        parent_index, axis = np.divmod(widest, len(axes))
        parent, direction = (batch, parent_index), np.zeros((len(batch), dimension))
        if is_diagonal:
            direction[batch, np.take(axes, axis)] = 1
            step = direction * np.sqrt(covariances[parent])
            covariances[parent] *= np.where(direction, variance_ratio, 1)
        else:
            direction[:, axes] = eigenvectors[*parent, :, axis]
            step, covariances[parent] = _split_along(covariances[parent], direction, variance_ratio)
        eigenvalues[*parent, axis] *= variance_ratio
        child_indices = np.tile(first_new + np.arange(-1, added_count), (len(batch), 1))
        child_indices[:, 0] = parent_index
        children = batch[:, None], child_indices
        means[children] = means[parent][:, None] + _SPLIT_MEANS[:, None] * step[:, None]
        weights[children] = weights[parent][:, None] * _SPLIT_WEIGHTS
        for array in inherited:
            array[children] = array[parent][:, None]
    weights, means, covariances = (
        array.reshape(g.batch_shape + array.shape[1:]) for array in (weights, means, covariances)
    )
    return GaussianMixture(weights, means, covariances, "diag" if is_diagonal else "full")


def split_along_directions(g: GaussianMixture, directions: ArrayLike) -> GaussianMixture:
    """Replace every component by four that are narrower in a direction of its own.

    The mixture's mean and covariance do not change.

    Parameters
    ----------
    g : GaussianMixture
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
    >>> g = GaussianMixture([1], [[0, 0]], [np.eye(2)])
    >>> g.split_along_directions([0, 1]).means[:, 1].round(2)
    array([-1.41, -0.45,  0.45,  1.41])
    """
    dimension = validate_mixture("g", g).dimension
    vectors = validate_finite_array("directions", directions)
    if vectors.shape[-1:] != (dimension,):
        raise ValueError(f"directions must have shape (..., K, {dimension}), not {vectors.shape}")
    shape = broadcast_batch_shapes(g=g.weights.shape, directions=vectors.shape[:-1])
    scales = np.abs(vectors).max(axis=-1, keepdims=True)
    vectors = vectors / np.where(scales > 0, scales, 1)
    step, covariances = _split_along(g.covariances, vectors, _MOMENT_MATCHED_VARIANCE)
    means = g.means[..., None, :] + _SPLIT_MEANS[:, None] * step[..., None, :]
    weights = np.broadcast_to(g.weights, shape)[..., None] * _SPLIT_WEIGHTS
    shape = (*shape[:-1], _SPLIT_COUNT * shape[-1])
    return GaussianMixture(
        weights.reshape(shape),
        means.reshape(*shape, dimension),
        covariances.repeat(_SPLIT_COUNT, axis=-3),
    )


def _split_along(covariances: Array, directions: Array, ratio: float) -> tuple[Array, Array]:
    """Return the displacement of one standard deviation, and the children's covariances."""
    # A rank-one update keeps the small variances that an eigendecomposition would round away.
    step = (covariances @ directions[..., None])[..., 0]
    variances = np.vecdot(step, directions)[..., None]
    step /= np.sqrt(np.where(variances > 0, variances, 1))
    return step, covariances - (1 - ratio) * step[..., None, :] * step[..., None]


def reduce_components(g: GaussianMixture, max_components: int) -> GaussianMixture:
    """Merge pairs of components, cheapest first, until at most `max_components` remain.

    The cost is Runnalls's upper bound on the KL divergence that a merger adds. The mixture's mean
    and covariance do not change. The time is quadratic in the number of positive weights.

    Parameters
    ----------
    g : GaussianMixture
        With at most 20,000 components.
    max_components : int

    Returns
    -------
    GaussianMixture
        `g` itself if it is small enough. Otherwise it has `max_components` full components, padded
        with zero weights where a mixture had fewer positive weights than that.

    Raises
    ------
    ValueError
        If `max_components` is not a positive integer, or a merged covariance is singular to
        rounding, which needs components about 1e8 standard deviations apart.

    References
    ----------
    Runnalls, "Kullback–Leibler approach to Gaussian mixture reduction", IEEE Transactions on
    Aerospace and Electronic Systems 43(3), 2007.

    Examples
    --------
    >>> g = GaussianMixture([1, 1, 2], [-0.5, 0.5, 9], [1, 1, 1])
    >>> reduced = g.reduce_components(2)
    >>> reduced.means.ravel(), reduced.covariances.ravel()
    (array([0., 9.]), array([1.25, 1.  ]))
    """
    component_count, dimension = validate_mixture("g", g).n_components, g.dimension
    target_count = validate_integer("max_components", max_components, minimum=1)
    if component_count <= target_count:
        return g
    if component_count > MAX_MERGED_COMPONENTS:
        raise ValueError(
            f"g.n_components ({component_count}) must be at most {MAX_MERGED_COMPONENTS}"
        )
    g = convert_to_full(g)
    packed, core_shapes = get_packed_components(g), [(), (dimension,), (dimension, dimension)]
    out = tuple(np.empty((len(packed), target_count, *shape)) for shape in core_shapes)
    time_ns = len(packed) * component_count**2 * (10 + dimension**3 / 8)
    arguments = packed, get_packed_covariances(g), out
    if not all(run_parallel(reduce_mixtures, len(packed), time_ns, *arguments)):
        raise ValueError(
            f"max_components={target_count} needs a merger whose covariance is singular to "
            f"rounding; raise max_components"
        )
    weights, means, covariances = (array.reshape(g.batch_shape + array.shape[1:]) for array in out)
    return GaussianMixture(weights, means, covariances)


def convert_to_full(g: GaussianMixture) -> GaussianMixture:
    """Return the same mixture with one matrix per component."""
    return g if g.covariance_type == "full" else GaussianMixture(g.weights, g.means, g.covariances)


def list_other_coordinates(
    coordinates: list[int], dimension: int, name: str = "coordinates"
) -> list[int]:
    """Return the complement of `coordinates`, or raise ValueError if it is empty."""
    if not (others := sorted(set(range(dimension)).difference(coordinates))):
        raise ValueError(f"{name} must be a proper subset of range({dimension}); got {coordinates}")
    return others


def multiply_factors(matrices: Array, g: GaussianMixture) -> Array:
    """Return M S for matrices M (..., K or 1, m, d) and the Cholesky factors S of `g`.

    No d × d matrix is formed for a diagonal mixture, and only one for a tied mixture.
    """
    if g.covariance_type in _DIAGONAL_TYPES:
        return matrices * np.sqrt(_get_variances(g))[..., None, :]
    return matrices @ _get_dense_factors(g)


def compute_triangular_factors(factors: Array) -> Array:
    """Return the Cholesky factor of F Fᵀ, for F of shape (..., m, n ≥ m), without forming F Fᵀ."""
    lower = np.linalg.qr(factors.mT, mode="r").mT
    return lower * np.copysign(1, lower.diagonal(axis1=-2, axis2=-1))[..., None, :]


def invert_factors(factors: Array) -> Array:
    """Return the inverses of Cholesky factors, whose rows may differ in scale."""
    scales = np.abs(factors).max(axis=-1, keepdims=True)
    return np.linalg.inv(factors / scales) / scales.mT


def _get_dense_factors(g: GaussianMixture) -> Array:
    """Return the Cholesky factors, shape (..., K, d, d), or (..., 1, d, d) for a tied mixture."""
    if g.covariance_type == "tied":
        return np.linalg.cholesky(g.compact_covariances)[..., None, :, :]
    return g.cholesky


def _is_diagonal(g: GaussianMixture) -> bool:
    """Return whether the stored form of the covariances shows them all to be diagonal."""
    if g.covariance_type == "tied":
        matrices = g.compact_covariances
        return np.count_nonzero(matrices) * g.dimension == matrices.size
    return g.covariance_type in _DIAGONAL_TYPES


def _get_variances(g: GaussianMixture) -> Array:
    """Return the diagonals of the covariances, shape (..., K, d), without copying."""
    if g.covariance_type == "spherical":
        return np.broadcast_to(g.compact_covariances[..., None], g.means.shape)
    if g.covariance_type == "diag":
        return g.compact_covariances
    return g.covariances.diagonal(axis1=-2, axis2=-1)


def _validate_noise(noise: ArrayLike, size: int) -> Array:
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
    return matrices
