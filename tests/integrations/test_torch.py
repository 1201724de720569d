import doctest

import numpy as np
import pytest
from numpy.testing import assert_allclose
lazy import torch

import hermix
import oracles
from frameworks import draw_mixture

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:`torch.jit.script")]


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


def estimate_error_controlled_loss(logits, means, factors):
    adapter, g = hermix.integrations.torch, (logits.softmax(-1), means, factors)
    return adapter.estimate_label_information(g, covariance_type="cholesky", tol=1e-6)


def estimate_stochastic_loss(logits, means, factors):
    adapter, p = hermix.integrations.torch, (logits, means, factors)
    q = (logits.flip(-1), means + 1, torch.ones_like(means))
    return adapter.estimate_stochastic_kl_divergence(p, q) + adapter.estimate_stochastic_entropy(q)


LOSSES = [estimate_error_controlled_loss, estimate_stochastic_loss]


def draw_parameters(batch=()):
    arrays = draw_mixture(np.random.default_rng(0), 3, 2, full=True, batch=batch)
    return [torch.tensor(array) for array in arrays]


def call_with_seed(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def compute_gradients(function, tensors):
    tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    return torch.autograd.grad(call_with_seed(function, *tensors).sum(), tensors)


@pytest.mark.parametrize("function", LOSSES)
def test_functional_transforms_match_autograd(function):
    tensors, func = draw_parameters(batch=(4,)), torch.func
    expected = compute_gradients(function, tensors)
    mapped = torch.vmap(function, randomness="different")
    mapped_gradient = torch.vmap(func.grad(function, (0, 1, 2)), randomness="different")
    torch.testing.assert_close(compute_gradients(mapped, tensors), expected)
    torch.testing.assert_close(call_with_seed(mapped_gradient, *tensors), expected)
    summed_gradient = func.grad(lambda *arguments: mapped(*arguments).sum(), (0, 1, 2))
    torch.testing.assert_close(call_with_seed(summed_gradient, *tensors), expected)
    _, derivative = call_with_seed(func.jvp, function, tuple(tensors), expected)
    torch.testing.assert_close(derivative.sum(), sum(g.square().sum() for g in expected))


@pytest.mark.parametrize("function", LOSSES)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_compiled_graph_matches_eager_mode(function, backend):
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    with torch._inductor.config.patch(fallback_random=True):
        for batch_size in 4, 5:  # The second size makes the batch axis symbolic.
            tensors = draw_parameters(batch=(batch_size,))
            expected = compute_gradients(function, tensors)
            torch.testing.assert_close(compute_gradients(compiled, tensors), expected)
        tensors[2][1, 0] *= -1
        assert compiled(*[t.requires_grad_() for t in tensors]).isnan().tolist() == [
            False,
            True,
            False,
            False,
            False,
        ]


@pytest.mark.parametrize("function", LOSSES)
def test_second_derivatives_are_refused(function):
    logits, means, factors = draw_parameters()
    gradient = torch.func.grad(lambda means: function(logits, means, factors))
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.func.jvp(gradient, (means,), (means,))
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.functional.hessian(lambda means: function(logits, means, factors), means)


def test_compiled_function_reads_univariate_shapes():
    function = torch.compile(hermix.integrations.torch.estimate_entropy, backend="eager")
    value = function(torch.ones(2), torch.tensor([-2.0, 2.0]), torch.ones(2))
    assert_allclose(value, 2.05165872694, atol=1e-3)


def test_distributions_equal_their_parameters():
    adapter, classes = hermix.integrations.torch, torch.distributions
    logits, means, factors = draw_parameters(batch=(4,))
    scales = factors.diagonal(dim1=-2, dim2=-1)
    adapter.register_kl_divergence()
    for components, arrays in [
        (classes.Normal(means[..., 0], scales[..., 0]), (means[..., :1], scales[..., :1])),
        (classes.Independent(classes.Normal(means, scales), 1), (means, scales)),
        (classes.MultivariateNormal(means, scale_tril=factors), (means, factors)),
    ]:
        g = classes.MixtureSameFamily(classes.Categorical(logits=logits), components)
        expected = adapter.estimate_stochastic_entropy(g, sample_count=20_000)
        torch.testing.assert_close(adapter.estimate_entropy(g), expected, atol=0.02, rtol=0)
        torch.testing.assert_close(
            call_with_seed(classes.kl_divergence, g, g),
            call_with_seed(adapter.estimate_stochastic_kl_divergence, *2 * [(logits, *arrays)]),
        )
    gaussian = classes.MultivariateNormal(means[:, 0] + 1, scale_tril=factors[:, 0])
    expected = -g.log_prob(gaussian.sample((50_000,))).mean(0) - gaussian.entropy()
    torch.testing.assert_close(
        adapter.estimate_kl_divergence(gaussian, g), expected, atol=0.03, rtol=0
    )
    assert (
        classes.kl_divergence(gaussian, g).shape == classes.kl_divergence(g, gaussian).shape == (4,)
    )
    with pytest.raises(NotImplementedError, match="Laplace"):
        classes.kl_divergence(classes.Independent(classes.Laplace(means[:, 0], 1), 1), g)


def test_stochastic_estimate_keeps_device_and_precision():
    tensors = [tensor.float() for tensor in draw_parameters()]
    assert estimate_stochastic_loss(*[tensor.to("meta") for tensor in tensors]).is_meta
    assert estimate_stochastic_loss(*[t.bfloat16() for t in tensors]).dtype == torch.bfloat16
    expected = call_with_seed(estimate_stochastic_loss, *tensors)
    with torch.autocast("cpu"):
        assert call_with_seed(estimate_stochastic_loss, *tensors) == expected


def test_docstring_examples_run():
    assert doctest.testmod(hermix.integrations.torch) == (0, 4)
