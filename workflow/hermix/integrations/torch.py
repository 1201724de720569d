"""Information measures of Gaussian mixtures as PyTorch functions with first derivatives.

They work under `torch.compile` and `torch.func`.

Examples
--------
>>> means = torch.tensor([-1.0, 1.0], requires_grad=True)
>>> estimate_entropy([1, 1], means, [1, 1]).backward()
>>> print(f"{means.grad[1]:.2f}")
0.22
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor, distributions

import hermix
from hermix.integrations._distributions import read_mixture
from hermix.integrations._error_controlled import ErrorControlledMeasures
from hermix.integrations._host import LibraryCall
from hermix.integrations._stochastic import Framework, estimate_measure

type _GradientFunction = Callable[..., Sequence[Tensor]]


def estimate_stochastic_entropy(
    g: Any, *, sample_count: int = 4, generator: torch.Generator | None = None
) -> Tensor:
    """Estimate the entropy, in nats, at a fixed cost. The value and its gradient are unbiased.

    Parameters
    ----------
    g : tuple or Distribution
        Logits (..., K), means (..., K, d) and scales: standard deviations with the shape of the
        means, or lower Cholesky factors with one more axis. Or a `MixtureSameFamily` of normal
        distributions, or one normal distribution.
    sample_count : int
        The number of nodes under each component.
    generator : torch.Generator, optional
        On the tensors' device. By default, PyTorch's global one.

    Returns
    -------
    Tensor
        With the batch's shape, and the tensors' dtype and device. An invalid row is NaN.

    Examples
    --------
    >>> estimate_stochastic_entropy(([0, 0], [[-50], [50]], [[1], [1]]))
    tensor(2.1121)
    """
    return _estimate_stochastic_measure({"g": g}, sample_count, generator)


def estimate_stochastic_kl_divergence(
    p: Any, q: Any, *, sample_count: int = 4, generator: torch.Generator | None = None
) -> Tensor:
    """Estimate KL(p ‖ q) at a fixed cost. The value and both gradients are unbiased.

    The arguments are as for `estimate_stochastic_entropy`, and the batch shapes broadcast.
    The nodes lie under the components of `p`. An estimate can be negative.
    """
    return _estimate_stochastic_measure({"p": p, "q": q}, sample_count, generator)


def register_kl_divergence(*, sample_count: int = 4) -> None:
    """Make `torch.distributions.kl_divergence` use `estimate_stochastic_kl_divergence`.

    It applies between two `MixtureSameFamily` of normal distributions, and between one and a
    normal distribution, in either order.
    """
    mixture = distributions.MixtureSameFamily
    normals = (
        distributions.Normal,
        distributions.Independent,
        distributions.MultivariateNormal,
        distributions.LowRankMultivariateNormal,
    )
    for pair in itertools.product([mixture, *normals], repeat=2):
        if mixture in pair:
            function = partial(estimate_stochastic_kl_divergence, sample_count=sample_count)
            distributions.register_kl(*pair)(function)


def _estimate_stochastic_measure(
    arguments: dict[str, Any], sample_count: int, generator: torch.Generator | None
) -> Tensor:
    def draw_normals(shape: tuple[int, ...], like: Tensor) -> Tensor:
        options = {} if generator is None else {"generator": generator}
        return torch.randn(shape, dtype=like.dtype, device=like.device, **options)

    mixtures = {name: read_mixture(_FRAMEWORK, name, g) for name, g in arguments.items()}
    with contextlib.ExitStack() as stack:  # Autocast would multiply matrices with only 8 bits.
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        return estimate_measure(_FRAMEWORK, mixtures, sample_count, draw_normals)


def _convert_arrays(arguments: Sequence[Any]) -> list[Tensor]:
    tensors = [a for a in arguments if torch.is_tensor(a) and a.is_floating_point()]
    tensors = tensors or [torch.empty(0)]
    dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
    devices = [tensor.device for tensor in tensors if tensor.device.type != "cpu"]
    device = devices[0] if devices else tensors[0].device
    return [
        a.to(device, dtype) if torch.is_tensor(a) else torch.tensor(a, dtype=dtype, device=device)
        for a in arguments
    ]


def _build_identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def _invert_factors(factors: Tensor) -> Tensor:
    identity = _build_identity(factors.shape[-1], factors)
    return torch.linalg.solve_triangular(factors, identity, upper=False)


def _call_in_float64(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    like = tensors[0]
    device = "cpu" if like.device.type == "mps" else like.device  # Apple's GPUs lack float64.
    return (
        function(*[tensor.to(device).double() for tensor in tensors]).to(like.dtype).to(like.device)
    )


class _SuppliedGradients(torch.autograd.Function):
    """The outputs of function(with_gradients, *tensors): a value, then optionally its gradients.

    The gradients are outputs so that `backward` sees an attempt to differentiate them.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(function: _GradientFunction, with_gradients: bool, *tensors: Tensor) -> Any:
        return tuple(function(with_gradients, *tensors))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        context.function, context.has_gradients, *tensors = inputs
        context.tensor_count = len(tensors)
        context.set_materialize_grads(False)
        saved = outputs[1:] if context.has_gradients else tensors
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)

    @staticmethod
    def backward(context: Any, factor: Tensor | None, *second_order_factors: Tensor | None) -> Any:
        if any(tensor is not None for tensor in second_order_factors):
            raise NotImplementedError("hermix has no second derivatives")
        if factor is None:
            return (None,) * (2 + context.tensor_count)
        products = [
            gradient * factor.reshape(factor.shape + (1,) * (gradient.ndim - factor.ndim))
            for gradient in _get_gradients(context)
        ]
        return None, None, *products, *[None] * (context.tensor_count - len(products))

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> Any:
        if context.has_gradients:
            raise NotImplementedError(
                "hermix has no second derivatives, so forward mode needs tensors that do not "
                "require a gradient"
            )
        value, *gradients = _SuppliedGradients.apply(context.function, True, *context.saved_tensors)
        return (_sum_products(value, gradients, tangents[2:]),)


def _get_gradients(context: Any) -> Sequence[Tensor]:
    if context.has_gradients:
        return context.saved_tensors
    # Under `vmap`, the forward pass cannot see that a tensor requires a gradient.
    return _SuppliedGradients.apply(context.function, True, *context.saved_tensors)[1:]


def _sum_products(value: Tensor, gradients: Sequence[Tensor], tangents: Sequence[Any]) -> Any:
    """Return the directional derivative of `value`. The last tensors may have no gradient."""
    pairs = zip(gradients, tangents, strict=False)
    return sum([(g * t).flatten(value.ndim).sum(-1) for g, t in pairs if t is not None])


def _apply_with_gradients(function: _GradientFunction, *tensors: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        # The compiler cannot trace a Function with forward mode, or one under `vmap`. A term of
        # value 0 carries the gradients instead.
        value, *gradients = function(torch.is_grad_enabled(), *[t.detach() for t in tensors])
        changes = [torch.nan_to_num(tensor - tensor.detach()) for tensor in tensors]
        return value + _sum_products(value, gradients, changes)
    with_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _SuppliedGradients.apply(function, with_gradients, *tensors)[0]


# As an operator, the NumPy code is one node for the compiler and has a rule for `vmap`.
torch.library.define(
    "hermix::call_library",
    "(Tensor[] tensors, str covariance_types, float tol, float? max_evaluations, "
    "bool with_gradients, bool can_raise) -> Tensor[]",
)


@torch.library.impl("hermix::call_library", "default")
def _call_on_host(tensors: list[Tensor], covariance_types: str, *options: Any) -> list[Tensor]:
    call, like = LibraryCall(covariance_types.split(), *options[:-1]), tensors[0]
    arrays = [tensor.detach().cpu().double().numpy() for tensor in tensors]
    results = call.compute_results(arrays, can_raise=options[-1])
    return [torch.tensor(r, dtype=like.dtype, device=like.device).contiguous() for r in results]


@torch.library.register_fake("hermix::call_library")
def _allocate_results(tensors: list[Tensor], covariance_types: str, *options: Any) -> list[Tensor]:
    call = LibraryCall(covariance_types.split(), *options[:-1])
    return [tensors[0].new_empty(shape) for shape in call.get_result_shapes(tensors)]


@torch.library.register_vmap("hermix::call_library")
def _call_on_batch(_: Any, axes: Any, tensors: list[Tensor], *options: Any) -> Any:
    pairs = zip(tensors, axes[0], strict=True)
    tensors = [tensor[None] if axis is None else tensor.movedim(axis, 0) for tensor, axis in pairs]
    results = torch.ops.hermix.call_library(tensors, *options[:-1], False)
    return results, [0] * len(results)


def _call_library(
    covariance_types: list[str], tol: float, max_evaluations: float | None, tensors: list[Tensor]
) -> Tensor:
    def call_operator(with_gradients: bool, *values: Tensor) -> list[Tensor]:
        options = tol, max_evaluations, with_gradients, not torch.compiler.is_compiling()
        return torch.ops.hermix.call_library(list(values), " ".join(covariance_types), *options)

    return _apply_with_gradients(call_operator, *tensors)


def _resolve_shapes(*arguments: Any) -> Any:
    function = hermix.resolve_parameter_shapes  # The compiler cannot trace it.
    return (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(
        *arguments
    )


_FRAMEWORK = Framework(
    xp=xp,
    distributions=lambda: distributions,
    convert_arrays=_convert_arrays,
    stop_gradient=torch.detach,
    log_softmax=torch.log_softmax,
    invert_factors=_invert_factors,
    build_identity=_build_identity,
    call_in_float64=_call_in_float64,
    apply_with_gradients=_apply_with_gradients,
)
_MEASURES = ErrorControlledMeasures(_FRAMEWORK, _call_library, _resolve_shapes)

estimate_entropy = _MEASURES.estimate_entropy
estimate_kl_divergence = _MEASURES.estimate_kl_divergence
estimate_cross_entropy = _MEASURES.estimate_cross_entropy
estimate_js_divergence = _MEASURES.estimate_js_divergence
estimate_label_information = _MEASURES.estimate_label_information
estimate_mutual_information = _MEASURES.estimate_mutual_information
