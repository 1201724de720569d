"""The entropy and the KL divergence as PyTorch functions with first derivatives."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from hermix.integrations._differentiation import DifferentiableMeasure, get_type_pair


def estimate_entropy(
    weights: Any,
    means: Any,
    covariances: Any,
    tol: float = 1e-3,
    *,
    covariance_type: str = "full",
    max_evaluations: float | None = None,
) -> torch.Tensor:
    """Compute the differential entropy, in nats, as a differentiable PyTorch function.

    Parameters
    ----------
    weights, means, covariances : Tensor or array_like
        As for `hermix.GaussianMixture`. The derivative for a weight of exactly 0 is reported as 0.
    tol : float
        As for `hermix.estimate_entropy_gradient`.
    covariance_type : {"full", "tied", "diag", "spherical"}
    max_evaluations : float, optional
        As for `hermix.entropy`.

    Returns
    -------
    Tensor
        With the batch's shape, and the tensors' dtype and device.

    Raises
    ------
    ToleranceError, ValueError
        As `hermix.entropy` does.

    Examples
    --------
    >>> means = torch.tensor([-1.0, 1.0], requires_grad=True)
    >>> estimate_entropy([1, 1], means, [1, 1]).backward()
    >>> print(f"{means.grad[1]:.2f}")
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
) -> torch.Tensor:
    """Compute KL(p ‖ q), in nats, as a PyTorch function that is differentiable in both mixtures.

    Parameters
    ----------
    p, q : tuple of Tensor or array_like
        The weights, means and covariances of each mixture. Their batch shapes broadcast.
    tol : float
        As for `hermix.estimate_kl_gradient`.
    covariance_type : str or tuple of str
        Of both mixtures, or of each.
    max_evaluations : float, optional
        As for `hermix.kl_divergence`.

    Returns
    -------
    Tensor
        With the joint batch shape, and the tensors' dtype and device.

    Raises
    ------
    ToleranceError, ValueError
        As `hermix.kl_divergence` does.

    Examples
    --------
    >>> estimate_kl_divergence(([1], [2], [1]), ([1], [0], [1]))
    tensor(2.)
    """
    measure = DifferentiableMeasure(get_type_pair(covariance_type), tol, max_evaluations)
    return _apply_measure(measure, (*p, *q))


def _apply_measure(measure: DifferentiableMeasure, arguments: Sequence[Any]) -> torch.Tensor:
    tensors = [a for a in arguments if torch.is_tensor(a) and a.is_floating_point()]
    tensors = tensors or [torch.empty(0)]
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
    arrays = [
        torch.as_tensor(argument, dtype=torch.float64, device="cpu") for argument in arguments
    ]
    arrays = measure.broadcast_arguments(arrays, torch)
    return _MeasureFunction.apply(measure, *arrays).to(tensors[0].device, dtype)


class _MeasureFunction(torch.autograd.Function):
    """Computes the gradients with the value, if any argument requires them."""

    @staticmethod
    def forward(context: Any, measure: DifferentiableMeasure, *tensors: torch.Tensor) -> Any:
        needs_gradients = any(context.needs_input_grad)
        function = measure.compute_value_and_gradients if needs_gradients else measure.compute_value
        results = function(*(tensor.numpy(force=True) for tensor in tensors))
        value, *gradients = (torch.as_tensor(result, device="cpu") for result in results)
        context.save_for_backward(*gradients)
        return value

    @staticmethod
    def backward(context: Any, *output_gradients: torch.Tensor) -> Any:
        if torch.is_grad_enabled():  # Otherwise second derivatives would silently omit this term.
            raise NotImplementedError("hermix has no second derivatives; use create_graph=False")
        (factor,) = output_gradients
        return None, *(
            gradient * factor.reshape(factor.shape + (1,) * (gradient.ndim - factor.ndim))
            for gradient in context.saved_tensors
        )
