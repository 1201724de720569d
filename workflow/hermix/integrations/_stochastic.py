"""Unbiased estimators of the entropy and the KL divergence, in any array framework.

docs/training.md derives them. This module imports no framework and no other part of hermix.
Axis names in comments: K components, n nodes under each, d coordinates, and J components at which
a node's density is evaluated.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

type Tensor = Any

# A diagonal q with at least this many mean entries, J·d, is evaluated by matrix products.
_MIN_EXPANDED_SIZE = 4096
_MIN_SHARED_EXPANDED_SIZE = 256  # The same, where one q serves several rows of p.
_MAX_TRACE_ROUNDING = 0.01  # The relative rounding error at which a control variate is dropped.
_LOG_2PI = math.log(2 * math.pi)


class Framework(NamedTuple):
    """An array API namespace, and the operations that the standard lacks."""

    xp: Any
    distributions: Callable[[], Any]  # Imports the module of the distribution classes.
    convert_arrays: Callable[[Sequence[Any]], list[Tensor]]  # To one floating dtype and device.
    stop_gradient: Callable[[Tensor], Tensor]
    log_softmax: Callable[[Tensor, int], Tensor]
    invert_factors: Callable[[Tensor], Tensor]
    build_identity: Callable[[int, Tensor], Tensor]  # With the dtype and device of the tensor.
    call_in_float64: Callable[..., Tensor]  # (function, *arrays); the result has their dtype.
    # (function, *arrays) to a value whose derivatives are those that the function supplies:
    # function(with_gradients, *arrays) returns the value, then optionally the gradients.
    apply_with_gradients: Callable[..., Tensor]


class Mixture(NamedTuple):
    """Logits (..., K), means (..., K, d), and standard deviations or Cholesky factors."""

    logits: Tensor
    means: Tensor
    scales: Tensor

    @property
    def is_diagonal(self) -> bool:
        """Whether `scales` holds standard deviations."""
        return self.scales.ndim == self.means.ndim

    @property
    def core_ndims(self) -> tuple[int, int, int]:
        """The number of axes of each array that are not batch axes."""
        return 1, 2, 2 if self.is_diagonal else 3


def estimate_measure(
    framework: Framework,
    mixtures: dict[str, Sequence[Any]],
    sample_count: int,
    draw_normals: Callable[[tuple[int, ...], Tensor], Tensor],
) -> Tensor:
    """Estimate the entropy of one named mixture, or the KL divergence of two.

    `draw_normals(shape, like)` returns standard normals with the dtype and device of `like`.
    """
    if isinstance(sample_count, bool) or not isinstance(sample_count, Integral) or sample_count < 1:
        raise ValueError(f"sample_count must be a positive integer, not {sample_count!r}")
    xp = framework.xp
    arrays = framework.convert_arrays([array for g in mixtures.values() for array in g])
    dtype = arrays[0].dtype
    if xp.finfo(dtype).bits < 32:
        arrays = [xp.astype(array, xp.float32) for array in arrays]
    p, *others = [_validate_shapes(name, *arrays[3 * i :][:3]) for i, name in enumerate(mixtures)]
    batch_shape = broadcast_shapes(
        [a.shape[:-n] for g in (p, *others) for a, n in zip(g, g.core_ndims, strict=True)]
    )
    p = _broadcast_mixture(xp, p, batch_shape)
    normals = draw_normals((*p.logits.shape, sample_count, p.means.shape[-1]), p.means)
    if others:
        value = _estimate_divergence(framework, p, others[0], normals)
    else:
        value = framework.apply_with_gradients(partial(_compute_entropy, framework), *p, normals)
    return value if value.dtype == dtype else xp.astype(value, dtype)


def broadcast_shapes(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Return the joint batch shape. Unlike NumPy's function, this accepts symbolic sizes."""
    ndim = max([len(shape) for shape in shapes])
    joint = [1] * ndim
    for shape in shapes:
        for axis, size in enumerate(shape, ndim - len(shape)):
            if joint[axis] == 1:
                joint[axis] = size
            elif size != 1 and size != joint[axis]:
                raise ValueError(f"the batch shapes {[tuple(s) for s in shapes]} do not broadcast")
    return tuple(joint)


def _validate_shapes(name: str, logits: Tensor, means: Tensor, scales: Tensor) -> Mixture:
    shapes = [tuple(array.shape) for array in (logits, means, scales)]
    if means.ndim == scales.ndim == 1:
        means, scales = means[:, None], scales[:, None]
    core_shape = tuple(means.shape[-2:])
    scale_shape = core_shape if scales.ndim == means.ndim else core_shape + core_shape[1:]
    if not (
        0 < logits.ndim < means.ndim <= scales.ndim <= means.ndim + 1
        and min(core_shape) > 0
        and logits.shape[-1] == core_shape[0]
        and tuple(scales.shape[means.ndim - 2 :]) == scale_shape
    ):
        raise ValueError(
            f"the logits, means and scales of {name} must have shapes (..., K), (..., K, d) and "
            f"(..., K, d) or (..., K, d, d), not {shapes}; give shared means or scales batch axes "
            f"of length 1"
        )
    return Mixture(logits, means, scales)


def _broadcast_mixture(xp: Any, g: Mixture, batch_shape: tuple[int, ...]) -> Mixture:
    return Mixture(
        *[
            a if a.shape[:-n] == batch_shape else xp.broadcast_to(a, (*batch_shape, *a.shape[-n:]))
            for a, n in zip(g, g.core_ndims, strict=True)
        ]
    )


class _Components(NamedTuple):
    """A mixture with the quantities that its density needs."""

    mixture: Mixture
    weights: Tensor
    log_peaks: Tensor  # log w − log det(scale)
    inverses: Tensor  # Of the scales.

    def whiten_offsets(self, offsets: Tensor) -> Tensor:
        """Return S⁻¹ x for `offsets` x of shape (..., J, nodes, d)."""
        if self.mixture.is_diagonal:
            return offsets * self.inverses[..., None, :]
        return offsets @ self.inverses.mT

    def compute_slopes(self, whitened: Tensor) -> Tensor:
        """Return S⁻ᵀ z for `whitened` z: the gradient of each component's negative log-density."""
        if self.mixture.is_diagonal:
            return whitened * self.inverses[..., None, :]
        return whitened @ self.inverses


def _compute_entropy(framework: Framework, with_gradients: bool, *arrays: Tensor) -> list[Tensor]:
    """Return the entropy and optionally its gradients, from a mixture's arrays and the normals."""
    g, normals = _prepare_components(framework, Mixture(*arrays[:3])), arrays[3]
    displacements = _scale_normals(g.mixture, normals)
    return _integrate_entropy(framework, g, normals, displacements, with_gradients)


def _compute_divergence(
    framework: Framework, with_gradients: bool, *arrays: Tensor
) -> list[Tensor]:
    """Return KL and optionally its gradients, from the arrays of p and of q, and the normals."""
    p, q = [_prepare_components(framework, Mixture(*arrays[i : i + 3])) for i in (0, 3)]
    options = arrays[6], _scale_normals(p.mixture, arrays[6]), with_gradients
    entropy = _integrate_entropy(framework, p, *options)
    cross_entropy = _integrate_cross_entropy(framework, p, q, *options)
    return [cross_entropy[i] - entropy[i] for i in range(len(entropy))] + cross_entropy[4:]


def _integrate_entropy(
    framework: Framework,
    g: _Components,
    normals: Tensor,
    displacements: Tensor,
    with_gradients: bool,
) -> list[Tensor]:
    """Return Σ w (H(component) − log w) + E[Σ r log r], where r is the responsibility.

    By Stein's identity, the gradients of the expectation need only E[r ∇log r].
    """
    xp, (component_count, _, dimension) = framework.xp, normals.shape[-3:]
    constant = dimension / 2 * (_LOG_2PI + 1)
    whitened = g.whiten_offsets(_compute_offsets(g.mixture, g.mixture, displacements))
    if not g.mixture.is_diagonal:  # An ill-conditioned factor does not recover its own normals.
        is_own = framework.build_identity(component_count, normals)[..., None, None] > 0
        whitened = _split_nodes(whitened, component_count)
        whitened = _merge_nodes(xp.where(is_own, normals[..., None, :, :, :], whitened))
    whitened = _clip_for_squaring(xp, whitened)
    log_terms = g.log_peaks[..., None] - 0.5 * (whitened * whitened).sum(-1)
    log_responsibilities = framework.log_softmax(log_terms, -2)
    responsibilities = xp.exp(log_responsibilities)  # (..., J, K·n)
    masses = responsibilities * _compute_node_weights(xp, g, normals)
    terms = (masses * log_responsibilities).sum(-1) - g.weights * g.log_peaks
    total = terms.sum(-1)
    if not with_gradients:
        return [total + constant]
    # Multiplying by the mass first keeps the slope of a distant, collapsed component finite.
    slopes = g.compute_slopes(masses[..., None] * whitened)
    node_gradients = responsibilities[..., None] * slopes.sum(-3)[..., None, :, :] - slopes
    return [
        total + constant,
        terms - g.weights * total[..., None],
        node_gradients.sum(-2),
        _sum_scale_gradients(framework, g, node_gradients, whitened, g.weights[..., None]),
    ]


def _integrate_cross_entropy(
    framework: Framework,
    p: _Components,
    q: _Components,
    normals: Tensor,
    displacements: Tensor,
    with_gradients: bool,
) -> list[Tensor]:
    """Return −E_p[log q], then optionally its gradients for p and for q.

    The control variate for the value and for p is a quadratic model of log q about each component
    of p. That for q is Stein's identity under the component.
    """
    xp, (component_count, _, dimension) = framework.xp, normals.shape[-3:]
    is_diagonal, scales = p.mixture.is_diagonal, p.mixture.scales
    mean_slopes, curvatures, stein_shares = _model_log_density(framework, p, q)
    whitened = q.whiten_offsets(_compute_offsets(p.mixture, q.mixture, displacements))
    whitened = _clip_for_squaring(xp, whitened)
    log_terms = q.log_peaks[..., None] - 0.5 * (whitened * whitened).sum(-1)
    log_responsibilities = framework.log_softmax(log_terms, -2)
    responsibilities = xp.exp(log_responsibilities)  # (..., J, K·n)
    log_densities = (responsibilities * (log_terms - log_responsibilities)).sum(-2)
    slope_changes = normals * curvatures[..., None, :] if is_diagonal else normals @ curvatures.mT
    mean_slopes = mean_slopes[..., None, :]
    controls = ((mean_slopes + 0.5 * slope_changes) * displacements).sum(-1)
    expected_controls = 0.5 * (scales * curvatures).sum(-1 if is_diagonal else (-2, -1))
    residuals = (log_densities.reshape(controls.shape) + controls).mean(-1)
    terms = p.weights * (expected_controls - residuals)
    total = terms.sum(-1)
    value = total + dimension / 2 * _LOG_2PI
    if not with_gradients:
        return [value]

    node_weights = _compute_node_weights(xp, p, normals)
    masses = (responsibilities * node_weights)[..., None]
    slopes = _split_nodes(q.compute_slopes(masses * whitened), component_count)
    total_slopes = slopes.sum(-4)  # The node's weight times −∇log q.
    node_weights = node_weights.reshape((*normals.shape[:-1], 1))
    mean_gradients = total_slopes - node_weights * slope_changes
    slope_residuals = mean_gradients - node_weights * mean_slopes
    if is_diagonal:
        scale_gradients = (slope_residuals * normals).sum(-2) + p.weights[..., None] * curvatures
    else:
        weights = p.weights[..., None, None]
        scale_gradients = xp.tril(slope_residuals.mT @ normals + weights * curvatures)

    score_differences = node_weights * p.compute_slopes(normals) - total_slopes
    responsibilities = _split_nodes(responsibilities[..., None], component_count)
    node_gradients = _merge_nodes(
        stein_shares[..., None, :]
        * (responsibilities * score_differences[..., None, :, :, :] + slopes)
        - slopes
    )
    masses = _split_nodes(masses, component_count).sum(-2)  # (..., J, K, 1)
    determinant_weights = (masses * (1 - stein_shares)).sum(-2)
    return [
        value,
        terms - p.weights * total[..., None],
        mean_gradients.sum(-2),
        scale_gradients,
        q.weights - masses.sum((-2, -1)),
        node_gradients.sum(-2),
        _sum_scale_gradients(framework, q, node_gradients, whitened, determinant_weights),
    ]


def _model_log_density(framework: Framework, p: _Components, q: _Components) -> list[Tensor]:
    """Return the coefficients of the control variates. Any values would leave them unbiased.

    They are b (..., K, d) and M with −∇log q(μ + S y) ≈ b + M y under each component of p, and the
    share of Stein's identity in the gradient for q, shape (..., J, K, d or 1). The share is the
    ratio of p's variance to q's, up to 1.
    """
    xp, scales = framework.xp, p.mixture.scales
    separations = p.mixture.means[..., None, :, :] - q.mixture.means[..., None, :]
    whitened = _clip_for_squaring(xp, q.whiten_offsets(separations))
    if p.mixture.is_diagonal:
        ratios = _clip_for_squaring(xp, q.whiten_offsets(scales[..., None, :, :]))
        variance_ratios = ratios * ratios
        traces, stein_shares = variance_ratios.sum(-1), variance_ratios.clip(max=1)
    else:
        inverses = [_clip_for_squaring(xp, g.inverses) for g in (p, q)]
        p_precisions, q_precisions = [_merge_axes(a.mT @ a) for a in inverses]
        p_covariances, q_covariances = [_merge_axes(a @ a.mT) for a in (scales, q.mixture.scales)]
        inverse_traces = xp.nan_to_num(q_covariances @ p_precisions.mT)
        stein_shares = (scales.shape[-1] / inverse_traces).clip(0, 1)[..., None]
        limits, traces = xp.finfo(scales.dtype), q_precisions @ p_covariances.mT
        # The d² products in a trace cancel if both factors are ill-conditioned.
        diagonal = ..., slice(None, None, scales.shape[-1] + 1)
        magnitudes = q_precisions[diagonal] @ p_covariances[diagonal].mT
        is_accurate = float(limits.eps) * magnitudes < _MAX_TRACE_ROUNDING * traces
        traces = xp.where(is_accurate, traces, magnitudes).clip(max=float(limits.max) / 4)
    expectations = q.log_peaks[..., None] - 0.5 * ((whitened * whitened).sum(-1) + traces)
    shares = xp.exp(framework.log_softmax(expectations, -2))  # Of q's components in the model.
    if p.mixture.is_diagonal:
        curvatures = q.compute_slopes(shares[..., None] * ratios).sum(-3)
    else:
        shares = xp.where(is_accurate, shares, 0.0)
        curvatures = (shares.mT @ q_precisions).reshape(scales.shape) @ scales
    return [q.compute_slopes(shares[..., None] * whitened).sum(-3), curvatures, stein_shares]


def _estimate_divergence(framework: Framework, p: Mixture, q: Mixture, normals: Tensor) -> Tensor:
    xp, batch_shape, dimension = framework.xp, tuple(p.logits.shape[:-1]), normals.shape[-1]
    if q.means.shape[-1] != dimension:
        raise ValueError(
            f"p and q must have one dimension, not {dimension} and {q.means.shape[-1]}"
        )
    is_shared = math.prod(q.means.shape[:-2]) < math.prod(batch_shape)
    if is_shared:  # A NaN row of p must not reach the gradient of q.
        p, is_finite = _replace_nan_rows(framework, p)
    min_size = _MIN_SHARED_EXPANDED_SIZE if is_shared else _MIN_EXPANDED_SIZE
    if q.is_diagonal and q.means.shape[-2] * dimension >= min_size:
        function = partial(_expand_cross_entropy, framework, normals.dtype)
        value = framework.call_in_float64(function, *p, *q, normals)
        value = value - framework.apply_with_gradients(
            partial(_compute_entropy, framework), *p, normals
        )
    else:
        if p.is_diagonal != q.is_diagonal:
            identity = framework.build_identity(dimension, normals)
            p, q = [
                Mixture(g.logits, g.means, g.scales[..., None] * identity) if g.is_diagonal else g
                for g in (p, q)
            ]
        value = framework.apply_with_gradients(
            partial(_compute_divergence, framework), *p, *q, normals
        )
    return xp.where(is_finite, value, math.nan) if is_shared else value


def _replace_nan_rows(framework: Framework, g: Mixture) -> tuple[Mixture, Tensor]:
    """Return `g` with standard normals in its non-finite rows, and which rows were finite."""
    xp, (logits, means, scales) = framework.xp, [framework.stop_gradient(array) for array in g]
    sums = logits.clip(min=0) + means.sum(-1) + scales.sum(-1 if g.is_diagonal else (-2, -1))
    is_finite = xp.isfinite(sums.sum(-1))
    unit = 1.0 if g.is_diagonal else framework.build_identity(means.shape[-1], means)
    arrays = [
        xp.where(is_finite[(..., *[None] * ndim)], array, fill)
        for array, ndim, fill in zip(g, g.core_ndims, (0.0, 0.0, unit), strict=True)
    ]
    return Mixture(*arrays), is_finite


def _expand_cross_entropy(framework: Framework, dtype: Any, *arrays: Tensor) -> Tensor:
    """Estimate −E_p[log q] for a diagonal q by matrix products, for the framework to differentiate.

    `arrays` are those of p and q, and the normals. The terms of an expanded square cancel, so they
    are float64. Only the exponentials have the caller's `dtype`.
    """
    xp, stop_gradient = framework.xp, framework.stop_gradient
    p, q, normals = Mixture(*arrays[:3]), Mixture(*arrays[3:6]), arrays[6]
    if not p.is_diagonal:  # So that the upper triangle has no gradient.
        p = Mixture(p.logits, p.means, xp.tril(p.scales))
    log_peaks, precisions = _prepare_components(framework, q).log_peaks, q.scales**-2
    # Centring at the narrowest components makes their terms small.
    centre = stop_gradient((precisions * q.means).sum(-2) / precisions.sum(-2))[..., None, :]
    p_means, q_means = p.means - centre, q.means - centre
    constants = log_peaks - 0.5 * (precisions * q_means * q_means).sum(-1)
    coefficients = xp.concat([-0.5 * precisions, precisions * q_means], axis=-1)
    if math.prod(coefficients.shape[:-2]) == 1:  # A batched product would copy a shared q.
        coefficients = coefficients.reshape(coefficients.shape[-2:])

    displacements = _scale_normals(p, normals)
    nodes = _merge_nodes(p_means[..., None, :] + displacements)
    log_terms = (
        xp.concat([nodes * nodes, nodes], axis=-1) @ coefficients.mT + constants[..., None, :]
    )
    maxima = xp.max(stop_gradient(log_terms), axis=-1, keepdims=True)
    sums = xp.exp(xp.astype(log_terms - maxima, dtype)).sum(-1)
    log_densities = (maxima[..., 0] + xp.log(sums)).reshape(normals.shape[:-1])

    # The quadratic model of `_model_log_density`. Its expectation is 0 for every mean and scale.
    variances = p.scales * p.scales if p.is_diagonal else (p.scales * p.scales).sum(-1)
    fixed_means, coefficients = stop_gradient(p_means), stop_gradient(coefficients)
    moments = xp.concat(
        [fixed_means * fixed_means + stop_gradient(variances), fixed_means], axis=-1
    )
    expectations = moments @ coefficients.mT + stop_gradient(constants)[..., None, :]
    model = xp.exp(framework.log_softmax(expectations, -1)) @ coefficients
    quadratic, linear = model[..., : nodes.shape[-1]], model[..., nodes.shape[-1] :]
    controls = (linear + 2 * quadratic * p_means) * displacements.mean(-2)
    controls = controls + quadratic * ((displacements * displacements).mean(-2) - variances)
    weights = xp.exp(framework.log_softmax(p.logits, -1))
    terms = weights * (controls.sum(-1) - log_densities.mean(-1))
    return terms.sum(-1) + nodes.shape[-1] / 2 * _LOG_2PI


def _prepare_components(framework: Framework, g: Mixture) -> _Components:
    """Return finite log-peaks and inverses, also for zero weights and collapsed factors.

    A log-peak is NaN for a negative scale, and for a factor that is not lower triangular.
    """
    xp = framework.xp
    largest = float(xp.finfo(g.means.dtype).max)
    log_weights = framework.log_softmax(g.logits, -1).clip(min=-largest / 2)
    if g.is_diagonal:
        log_peaks, inverses = log_weights - xp.log(g.scales).sum(-1), 1 / g.scales
    else:
        log_peaks = log_weights - xp.log(_get_diagonals(g.scales)).sum(-1)
        # A covariance matrix that is passed as a factor must not give a plausible number.
        is_triangular = xp.abs(g.scales - xp.tril(g.scales)).sum((-2, -1)) == 0
        log_peaks = xp.where(is_triangular, log_peaks, math.nan)
        limit = largest**0.75  # With several collapsed axes, the exact inverse overflows.
        inverses = xp.nan_to_num(framework.invert_factors(g.scales)).clip(-limit, limit)
    return _Components(g, xp.exp(log_weights), log_peaks, inverses)


def _scale_normals(g: Mixture, normals: Tensor) -> Tensor:
    """Return each node's displacement from the mean of its own component, shape (..., K, n, d)."""
    return normals * g.scales[..., None, :] if g.is_diagonal else normals @ g.scales.mT


def _compute_offsets(p: Mixture, q: Mixture, displacements: Tensor) -> Tensor:
    """Return the nodes of p less each mean of q, shape (..., J, K·n, d)."""
    # The means are subtracted first, so that rounding cannot merge a collapsed component's nodes.
    separations = p.means[..., None, :, None, :] - q.means[..., None, None, :]
    return _merge_nodes(separations + displacements[..., None, :, :, :])


def _compute_node_weights(xp: Any, g: _Components, normals: Tensor) -> Tensor:
    """Return the weight of each node, shape (..., 1, K·n)."""
    weights = xp.broadcast_to(g.weights[..., None] / normals.shape[-2], normals.shape[:-1])
    return _merge_axes(weights)[..., None, :]


def _sum_scale_gradients(
    framework: Framework, g: _Components, node_gradients: Tensor, whitened: Tensor, weights: Tensor
) -> Tensor:
    """Return Σ node_gradients · whitenedᵀ, plus `weights` times the gradient of log det(scale)."""
    if g.mixture.is_diagonal:
        return (node_gradients * whitened).sum(-2) + weights * g.inverses
    xp, identity = framework.xp, framework.build_identity(whitened.shape[-1], whitened)
    diagonals = weights / _get_diagonals(g.mixture.scales)
    return xp.tril(node_gradients.mT @ whitened) + diagonals[..., None] * identity


def _merge_axes(array: Tensor) -> Tensor:
    """Merge the last two axes."""
    return array.reshape((*array.shape[:-2], array.shape[-2] * array.shape[-1]))


def _get_diagonals(matrices: Tensor) -> Tensor:
    """Return them by slicing, since PyTorch's compiler issues a warning for `diagonal`."""
    return _merge_axes(matrices)[..., :: matrices.shape[-1] + 1]


def _merge_nodes(array: Tensor) -> Tensor:
    """Reshape (..., K, n, d) to (..., K·n, d)."""
    return array.reshape((*array.shape[:-3], array.shape[-3] * array.shape[-2], array.shape[-1]))


def _split_nodes(array: Tensor, component_count: int) -> Tensor:
    """Reshape (..., K·n, d) to (..., K, n, d)."""
    *batch_shape, node_count, dimension = array.shape
    return array.reshape((*batch_shape, component_count, node_count // component_count, dimension))


def _clip_for_squaring(xp: Any, array: Tensor) -> Tensor:
    """Limit the entries so that a sum of 2¹⁴ squares is finite."""
    limit = math.sqrt(float(xp.finfo(array.dtype).max)) / 256
    return array.clip(-limit, limit)
