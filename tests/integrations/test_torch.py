import doctest

import numpy as np
import pytest
from numpy.testing import assert_allclose
lazy import torch

import hermix
import oracles

pytestmark = pytest.mark.torch


def draw_tensors(covariance_type, seed=0, batch=()):
    rng = np.random.default_rng(seed)
    arguments, _ = oracles.draw_structured_mixture(rng, covariance_type, 3, 2, batch)
    return [torch.tensor(array, requires_grad=True) for array in arguments[:3]]


def symmetrise_arguments(arguments, covariance_type):
    weights, means, covariances = arguments
    is_matrix = covariance_type in ("full", "tied")
    return weights, means, (covariances + covariances.mT) / 2 if is_matrix else covariances


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_gradients_match_finite_differences(covariance_type):
    adapter, options = hermix.integrations.torch, {"tol": 1e-9, "covariance_type": covariance_type}

    def estimate_loss(*tensors):
        p, q = (symmetrise_arguments(part, covariance_type) for part in (tensors[:3], tensors[3:]))
        entropy = adapter.estimate_entropy(*p, **options)
        return entropy + 2 * adapter.estimate_kl_divergence(p, q, **options)

    tensors = draw_tensors(covariance_type, batch=(2,)) + draw_tensors(covariance_type, seed=1)
    assert torch.autograd.gradcheck(estimate_loss, tensors, eps=1e-4, atol=1e-4, fast_mode=True)


@pytest.mark.parametrize("dtype_name", ["float32", "float64", "bfloat16"])
def test_result_has_the_dtype_of_the_tensors(dtype_name):
    dtype = getattr(torch, dtype_name)
    means = torch.tensor([-2, 2], dtype=dtype, requires_grad=True)
    value = hermix.integrations.torch.estimate_entropy([1, 1], means, [1, 1])
    value.backward()
    assert value.dtype == means.grad.dtype == dtype
    assert_allclose(value.item(), 2.05165872694, atol=1e-3 + 2 * torch.finfo(dtype).eps)


def test_second_derivatives_are_refused():
    means = torch.tensor([0.0, 1.0], requires_grad=True)
    value = hermix.integrations.torch.estimate_entropy([1, 1], means, [1, 1])
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(value, means, create_graph=True)


def test_docstring_examples_run():
    assert doctest.testmod(hermix.integrations.torch) == (0, 4)
