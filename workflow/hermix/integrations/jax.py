"""Information measures of Gaussian mixtures as JAX functions, for `jit`, `vmap` and `grad`.

Examples
--------
>>> weights, means, variances = jnp.ones(2), jnp.array([-1.0, 1.0]), jnp.ones(2)
>>> gradient = jax.jit(jax.grad(estimate_entropy, argnums=1))(weights, means, variances)
>>> print(f"{gradient[1]:.2f}")
0.22
"""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hermix
from hermix.integrations._distributions import read_mixture
from hermix.integrations._error_controlled import ErrorControlledMeasures
from hermix.integrations._host import LibraryCall
from hermix.integrations._stochastic import Framework, estimate_measure

type _GradientFunction = Callable[..., Sequence[jax.Array]]


def estimate_stochastic_entropy(key: jax.Array, g: Any, *, sample_count: int = 4) -> jax.Array:
    """Estimate the entropy, in nats, at a fixed cost. The value and its gradient are unbiased.

    Parameters
    ----------
    key : jax.Array
        A random key.
    g : tuple or distribution
        Logits (..., K), means (..., K, d) and scales: standard deviations with the shape of the
        means, or lower Cholesky factors with one more axis. Or NumPyro's `MixtureSameFamily` of
        normal distributions, or one normal distribution.
    sample_count : int
        The number of nodes under each component. Under `jit` it must be static.

    Returns
    -------
    jax.Array
        With the batch's shape, and the arguments' dtype and device. An invalid row is NaN.

    Examples
    --------
    >>> g = jnp.zeros(2), jnp.array([[-50.0], [50.0]]), jnp.ones((2, 1))
    >>> print(f"{jax.jit(estimate_stochastic_entropy)(jax.random.key(0), g):.4f}")
    2.1121
    """
    return _estimate_stochastic_measure(key, {"g": g}, sample_count)


def estimate_stochastic_kl_divergence(
    key: jax.Array, p: Any, q: Any, *, sample_count: int = 4
) -> jax.Array:
    """Estimate KL(p ‖ q) at a fixed cost. The value and both gradients are unbiased.

    The arguments are as for `estimate_stochastic_entropy`, and the batch shapes broadcast.
    The nodes lie under the components of `p`. An estimate can be negative.
    """
    return _estimate_stochastic_measure(key, {"p": p, "q": q}, sample_count)


def _estimate_stochastic_measure(
    key: jax.Array, arguments: dict[str, Any], sample_count: int
) -> jax.Array:
    arrays = _convert_arrays(
        [a for n, g in arguments.items() for a in read_mixture(_FRAMEWORK, n, g)]
    )
    mixtures = {name: arrays[3 * index :][:3] for index, name in enumerate(arguments)}
    return _estimate_from_arrays(key, mixtures, sample_count)


@partial(jax.jit, static_argnums=2)
def _estimate_from_arrays(key: jax.Array, mixtures: dict[str, Any], sample_count: int) -> jax.Array:
    def draw_normals(shape: tuple[int, ...], like: jax.Array) -> jax.Array:
        return jax.random.normal(key, shape, like.dtype)

    return estimate_measure(_FRAMEWORK, mixtures, sample_count, draw_normals)


def _convert_arrays(arguments: Sequence[Any]) -> list[jax.Array]:
    dtype = jnp.result_type(float, *(jnp.asarray(argument) for argument in arguments))
    return [jnp.asarray(argument, dtype) for argument in arguments]


def _invert_factors(factors: jax.Array) -> jax.Array:
    identity = jnp.broadcast_to(jnp.eye(factors.shape[-1], dtype=factors.dtype), factors.shape)
    return jax.lax.linalg.triangular_solve(factors, identity, left_side=True, lower=True)


def _call_in_float64(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Call `function` on float64 copies. JAX must transform it inside `enable_x64` too."""

    def call_function(*values: jax.Array) -> jax.Array:
        return function(*(value.astype(jnp.float64) for value in values)).astype(values[0].dtype)

    def compute_vjp(values: Sequence[jax.Array], cotangent: jax.Array) -> Any:
        return jax.vjp(call_function, *values)[1](cotangent)

    if arrays[0].dtype == jnp.float64:
        return function(*arrays)
    forward = _wrap_in_x64(call_function)
    differentiable = jax.custom_vjp(lambda *values: forward(*values))  # noqa: PLW0108
    differentiable.defvjp(lambda *values: (forward(*values), values), _wrap_in_x64(compute_vjp))
    return differentiable(*arrays)


def _wrap_in_x64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a version of `function` that is traced with float64 enabled, also by `vmap`."""

    @jax.custom_batching.custom_vmap
    def call_function(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return function(*arguments)

    @call_function.def_vmap
    def call_on_batch(_: int, is_batched: list[Any], *arguments: Any) -> Any:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        results = _wrap_in_x64(jax.vmap(function, axes))(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return call_function


@partial(jax.custom_jvp, nondiff_argnums=[0])
def _apply_with_gradients(function: _GradientFunction, *arrays: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):  # A GPU's default keeps only 10 bits.
        return function(False, *arrays)[0]


@_apply_with_gradients.defjvp
def _compute_value_and_tangent(
    function: _GradientFunction, arrays: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, Any]:
    value, *gradients = _compute_gradients(function, *arrays)
    # The last arguments, such as random numbers, may have no gradient.
    products = (gradient * tangent for gradient, tangent in zip(gradients, tangents, strict=False))
    return value, sum(product.sum(range(value.ndim, product.ndim)) for product in products)


@partial(jax.custom_jvp, nondiff_argnums=[0])
def _compute_gradients(function: _GradientFunction, *arrays: jax.Array) -> Sequence[jax.Array]:
    with jax.default_matmul_precision("highest"):
        return function(True, *arrays)


@_compute_gradients.defjvp
def _refuse_second_derivatives(*_: Any) -> Any:
    raise NotImplementedError("hermix has no second derivatives")


def _call_library(
    covariance_types: list[str], tol: float, max_evaluations: float | None, arrays: list[jax.Array]
) -> jax.Array:
    def call_on_host(with_gradients: bool, *values: jax.Array) -> list[jax.Array]:
        call = LibraryCall(covariance_types, tol, max_evaluations, with_gradients)
        return _call_on_host(call, values)

    return _apply_with_gradients(call_on_host, *arrays)


def _call_on_host(call: LibraryCall, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    dtype = arrays[0].dtype
    is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays)

    def call_on_values(*values: Any) -> list[Any]:
        # An exception in a callback of compiled code has no defined effect.
        results = call.compute_results(
            [np.asarray(v, float) for v in values], can_raise=not is_traced
        )
        return [np.asarray(result, dtype) for result in results]

    if not is_traced:  # A direct call needs no XLA compilation.
        devices = [a.device for a in arrays if a.committed and len(a.devices()) == 1]
        return jax.device_put(call_on_values(*arrays), devices[0] if devices else None)

    def call_on_bytes(*buffers: Any) -> list[Any]:
        results = call_on_values(*(np.array(b, order="C").view(dtype)[..., 0] for b in buffers))
        return [result[..., None].view(np.uint8) for result in results]

    # XLA's threads do not see `jax.enable_x64`, so they would round float64 to float32.
    buffers = [jax.lax.bitcast_convert_type(array, np.uint8) for array in arrays]
    shapes = call.get_result_shapes(arrays)
    outputs = [jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8) for shape in shapes]
    results = jax.pure_callback(call_on_bytes, outputs, *buffers, vmap_method="expand_dims")
    return [jax.lax.bitcast_convert_type(result, dtype) for result in results]


_FRAMEWORK = Framework(
    xp=jnp,
    distributions=partial(importlib.import_module, "numpyro.distributions"),
    convert_arrays=_convert_arrays,
    stop_gradient=jax.lax.stop_gradient,
    log_softmax=jax.nn.log_softmax,
    invert_factors=_invert_factors,
    build_identity=lambda size, like: jnp.eye(size, dtype=like.dtype),
    call_in_float64=_call_in_float64,
    apply_with_gradients=_apply_with_gradients,
)
_MEASURES = ErrorControlledMeasures(_FRAMEWORK, _call_library, hermix.resolve_parameter_shapes)

estimate_entropy = _MEASURES.estimate_entropy
estimate_kl_divergence = _MEASURES.estimate_kl_divergence
estimate_cross_entropy = _MEASURES.estimate_cross_entropy
estimate_js_divergence = _MEASURES.estimate_js_divergence
estimate_label_information = _MEASURES.estimate_label_information
estimate_mutual_information = _MEASURES.estimate_mutual_information
