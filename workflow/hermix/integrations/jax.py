"""The entropy and the KL divergence as JAX functions, for `jit`, `vmap` and first derivatives."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hermix._typing import Shape
from hermix.integrations._differentiation import DifferentiableMeasure, get_type_pair


def estimate_entropy(
    weights: Any,
    means: Any,
    covariances: Any,
    tol: float = 1e-3,
    *,
    covariance_type: str = "full",
    max_evaluations: float | None = None,
) -> jax.Array:
    """Compute the differential entropy, in nats, as a differentiable JAX function.

    Parameters
    ----------
    weights, means, covariances : array_like
        As for `hermix.GaussianMixture`. The derivative for a weight of exactly 0 is reported as 0.
    tol : float
        As for `hermix.estimate_entropy_gradient`. Under `jit` it must be static.
    covariance_type : {"full", "tied", "diag", "spherical"}
    max_evaluations : float, optional
        As for `hermix.entropy`.

    Returns
    -------
    jax.Array
        With the batch's shape, and the arguments' dtype and device.

    Raises
    ------
    ToleranceError, ValueError
        As `hermix.entropy` does. Under `jit` and `vmap`, JAX wraps them in its own runtime error.

    Examples
    --------
    >>> weights, means, variances = jnp.ones(2), jnp.array([-1.0, 1.0]), jnp.ones(2)
    >>> gradient = jax.jit(jax.grad(estimate_entropy, argnums=1))(weights, means, variances)
    >>> print(f"{gradient[1]:.2f}")
    0.22
    """
    measure = DifferentiableMeasure((covariance_type,), tol, max_evaluations)
    return _apply_measure(measure, (weights, means, covariances))


def estimate_kl_divergence(
    p: Sequence[Any],
    q: Sequence[Any],
    tol: float = 1e-3,
    *,
    covariance_type: str | tuple[str, str] = "full",
    max_evaluations: float | None = None,
) -> jax.Array:
    """Compute KL(p ‖ q), in nats, as a JAX function that is differentiable in both mixtures.

    Parameters
    ----------
    p, q : tuple of array_like
        The weights, means and covariances of each mixture. Their batch shapes broadcast.
    tol : float
        As for `hermix.estimate_kl_gradient`. Under `jit` it must be static.
    covariance_type : str or tuple of str
        Of both mixtures, or of each.
    max_evaluations : float, optional
        As for `hermix.kl_divergence`.

    Returns
    -------
    jax.Array
        With the joint batch shape, and the arguments' dtype and device.

    Raises
    ------
    ToleranceError, ValueError
        As `hermix.kl_divergence` does. Under `jit` and `vmap`, JAX wraps them in its runtime error.

    Examples
    --------
    >>> float(estimate_kl_divergence(([1], [2], [1]), ([1], [0], [1])))
    2.0
    """
    measure = DifferentiableMeasure(get_type_pair(covariance_type), tol, max_evaluations)
    return _apply_measure(measure, (*p, *q))


def _apply_measure(measure: DifferentiableMeasure, arguments: Sequence[Any]) -> jax.Array:
    dtype = jnp.result_type(float, *(jnp.asarray(argument) for argument in arguments))
    arrays = [jnp.asarray(argument, dtype) for argument in arguments]
    return _compute_value(measure, *measure.broadcast_arguments(arrays, jnp))


@partial(jax.custom_jvp, nondiff_argnums=[0])
def _compute_value(measure: DifferentiableMeasure, *arrays: jax.Array) -> jax.Array:
    return _call_on_host(measure.compute_value, [arrays[0].shape[:-1]], arrays)[0]


@_compute_value.defjvp
def _compute_value_and_tangent(
    measure: DifferentiableMeasure, arrays: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, Any]:
    shapes = [arrays[0].shape[:-1], *(array.shape for array in arrays)]
    value, *gradients = _call_on_host(measure.compute_value_and_gradients, shapes, arrays)
    products = (gradient * tangent for gradient, tangent in zip(gradients, tangents, strict=True))
    return value, sum(product.sum(range(value.ndim, product.ndim)) for product in products)


def _call_on_host(
    function: Callable[..., list[Any]], shapes: list[Shape], arrays: Sequence[jax.Array]
) -> list[jax.Array]:
    """Call a NumPy function whose results have the given `shapes`."""
    dtype = arrays[0].dtype

    def call_function(*values: Any) -> list[Any]:
        results = function(*(np.asarray(value, np.float64) for value in values))
        return [np.asarray(result, dtype) for result in results]

    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        outputs = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
        return jax.pure_callback(call_function, outputs, *arrays, vmap_method="broadcast_all")
    # A direct call needs no XLA compilation, and keeps the type of an exception.
    devices = [array.device for array in arrays if array.committed and len(array.devices()) == 1]
    return jax.device_put(call_function(*arrays), devices[0] if devices else None)
