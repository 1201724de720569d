"""A linear or linearised Gaussian sensor, and the mixtures that it induces from a belief."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array, Shape
from hermix._validation import broadcast_batch_shapes, format_element_name, validate_finite_array
from hermix.kernels.gaussian.components import LOG_2PI
from hermix.mixture.factors import compute_triangular_factors
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.linear_map import multiply_factors
from hermix.mixture.parameters import validate_mixture


class LinearSensor(NamedTuple):
    """Under hypothesis k, z = predicted_k + jacobian_k (x - μ_k) + noise.

    The hypothesis axis of each array has length K or 1.
    """

    jacobian: Array  # (..., K, m, n)
    noise: Array  # (..., K, m, m)
    noise_factor: Array  # (..., K, m, m)
    predicted: Array  # (..., K, m)
    shape: Shape  # The belief's weights broadcast against the leading axes above.
    is_shared: bool  # Whether z given x has one distribution under all hypotheses.

    @property
    def noise_entropy(self) -> Array:
        """The entropy of the first hypothesis's noise, shape (...)."""
        diagonals = self.noise_factor[..., 0, :, :].diagonal(axis1=-2, axis2=-1)
        return (np.log(diagonals) + (1 + LOG_2PI) / 2).sum(axis=-1)


def validate_sensor(
    belief: GaussianMixture, jacobian: ArrayLike, noise: ArrayLike, predicted: ArrayLike | None
) -> LinearSensor:
    """Return the sensor that the arguments describe, or raise ValueError naming an invalid one."""
    state_dimension = validate_mixture("belief", belief).dimension
    jacobian = validate_finite_array("jacobian", jacobian)
    if jacobian.ndim < 2 or jacobian.shape[-1] != state_dimension or not jacobian.shape[-2]:
        raise ValueError(
            f"jacobian must have shape (..., m, {state_dimension}), not {jacobian.shape}"
        )
    size, noise = jacobian.shape[-2], validate_finite_array("noise", noise)
    if noise.shape[-2:] != (size, size):
        raise ValueError(f"noise must have shape (..., {size}, {size}), not {noise.shape}")
    jacobian, noise = np.array(jacobian, ndmin=3), np.array(noise, ndmin=3)
    shapes = {"jacobian": jacobian.shape[:-2], "noise": noise.shape[:-2]}
    if predicted is not None:
        predicted = np.array(validate_finite_array("predicted", predicted), ndmin=2)
        if predicted.shape[-1] != size:
            raise ValueError(f"predicted must have shape (..., K, {size}), not {predicted.shape}")
        shapes["predicted"] = predicted.shape[:-1]
    shape = _broadcast_hypothesis_shapes(belief.weights.shape, **shapes)
    try:
        gaussians = GaussianMixture([1.0], np.zeros((1, size)), noise[..., None, :, :])
    except ValueError:
        raise ValueError("noise must be symmetric and positive definite") from None
    is_shared = belief.n_components == 1 or (
        predicted is None and all((a == a[..., :1, :, :]).all() for a in (jacobian, noise))
    )
    if predicted is None:
        predicted = (jacobian @ belief.means[..., None])[..., 0]
    factor = gaussians.cholesky[..., 0, :, :]
    return LinearSensor(jacobian, noise, factor, predicted, shape, is_shared)


def validate_detection(detection_probability: ArrayLike, sensor: LinearSensor) -> Array:
    """Return probabilities of shape (..., K or 1), or raise ValueError naming an invalid one."""
    detection = validate_finite_array("detection_probability", detection_probability)
    if (is_invalid := (detection < 0) | (detection > 1)).any():
        index = np.unravel_index(is_invalid.argmax(), detection.shape)
        name = format_element_name("detection_probability", index)
        raise ValueError(f"{name} must be from 0 to 1, not {detection[index]}")
    _broadcast_hypothesis_shapes(sensor.shape, detection_probability=detection.shape)
    return np.atleast_1d(detection)


def _broadcast_hypothesis_shapes(belief_shape: Shape, **shapes: Shape) -> Shape:
    component_count = belief_shape[-1]
    for name, shape in shapes.items():
        if shape[-1:] not in ((), (1,), (component_count,)):
            raise ValueError(
                f"the hypothesis axis of {name} must have length 1 or belief.n_components "
                f"({component_count}), not {shape[-1]}; put actions on an earlier axis"
            )
    return broadcast_batch_shapes(belief=belief_shape, **shapes)


def build_measurement_mixture(belief: GaussianMixture, sensor: LinearSensor) -> GaussianMixture:
    """Return the distribution of the measurement z."""
    return _build_mixture(belief, sensor.predicted, sensor.jacobian, sensor.noise_factor)


def build_joint_mixture(
    belief: GaussianMixture, sensor: LinearSensor, axes: list[int]
) -> GaussianMixture:
    """Return the joint distribution of the state's coordinates `axes` and the measurement z."""
    means = _concatenate_blocks(belief.means[..., axes, None], sensor.predicted[..., None], axis=-2)
    matrices = _concatenate_blocks(np.eye(belief.dimension)[axes], sensor.jacobian, axis=-2)
    zeros = np.zeros((len(axes), sensor.noise.shape[-1]))
    noise_factors = _concatenate_blocks(zeros, sensor.noise_factor, axis=-2)
    return _build_mixture(belief, means[..., 0], matrices, noise_factors)


def _build_mixture(
    belief: GaussianMixture, means: Array, matrices: Array, noise_factors: Array
) -> GaussianMixture:
    """Return the mixture with covariances M C Mᵀ + L Lᵀ, in square-root form.

    The sum itself would lose L Lᵀ to rounding for a diffuse prior and a precise sensor.
    """
    blocks = _concatenate_blocks(multiply_factors(matrices, belief), noise_factors, axis=-1)
    factors = compute_triangular_factors(blocks)
    shape = (*factors.shape[:-3], belief.n_components, *factors.shape[-2:])
    return GaussianMixture.from_cholesky(belief.weights, means, np.broadcast_to(factors, shape))


def _concatenate_blocks(first: Array, second: Array, axis: int) -> Array:
    """Concatenate matrices along `axis` (-2 or -1), broadcasting their leading axes."""
    shape = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    blocks = [np.broadcast_to(block, shape + block.shape[-2:]) for block in (first, second)]
    return np.concatenate(blocks, axis=axis)
