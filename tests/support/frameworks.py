"""One way to call and differentiate the JAX and PyTorch adapters, on NumPy arrays."""

import numpy as np
import pytest
lazy import jax
lazy import torch

import hermix


class Jax:
    @property
    def adapter(self):
        return hermix.integrations.jax

    def estimate_measure(self, *mixtures, **options):
        """Return the stochastic entropy of one mixture, or the divergence of two."""
        adapter = self.adapter
        functions = adapter.estimate_stochastic_entropy, adapter.estimate_stochastic_kl_divergence
        return functions[len(mixtures) - 1](jax.random.key(0), *mixtures, **options)

    def compute_gradients(self, function, *mixtures, rows=...):
        """Return the values of `function`, and the gradients of the sum of `rows` of them."""

        def sum_rows(mixtures):
            values = function(*mixtures)
            return values[rows].sum(), values

        with jax.enable_x64(mixtures[0][1].dtype == np.float64):
            gradients, values = jax.jit(jax.grad(sum_rows, has_aux=True))(mixtures)
        return np.asarray(values), [[np.asarray(array) for array in g] for g in gradients]


class Torch:
    @property
    def adapter(self):
        return hermix.integrations.torch

    def estimate_measure(self, *mixtures, **options):
        adapter = self.adapter
        functions = adapter.estimate_stochastic_entropy, adapter.estimate_stochastic_kl_divergence
        generator = torch.Generator().manual_seed(0)
        return functions[len(mixtures) - 1](*mixtures, generator=generator, **options)

    def compute_gradients(self, function, *mixtures, rows=...):
        tensors = [[torch.tensor(array, requires_grad=True) for array in g] for g in mixtures]
        values = function(*tensors)
        values[rows].sum().backward()
        return values.detach().numpy(), [[tensor.grad.numpy() for tensor in g] for g in tensors]


JAX = pytest.param(Jax(), id="jax")
TORCH = pytest.param(Torch(), id="torch", marks=pytest.mark.torch)
# JAX compiles for each shape, so PyTorch runs the many cases of code that the two share.
LONG_JAX = pytest.param(Jax(), id="jax", marks=pytest.mark.long)


def draw_mixture(rng, component_count, dimension, *, full=False, batch=(), dtype=np.float64):
    """Draw the logits, means and scales of overlapping components."""
    shape = (*batch, component_count, dimension)
    scales = np.exp(rng.normal(size=shape) * 0.5 / dimension**0.5)
    if full:
        lower = np.tril(rng.normal(size=(*shape, dimension)), -1) / dimension
        scales = scales[..., None] * (np.eye(dimension) + lower)
    arrays = rng.normal(size=shape[:-1]), rng.normal(size=shape) * 1.5 / dimension**0.5, scales
    return [array.astype(dtype) for array in arrays]


def build_library_mixture(logits, means, scales):
    factors = scales if scales.ndim > means.ndim else scales[..., None] * np.eye(means.shape[-1])
    return hermix.GaussianMixture.from_cholesky(np.exp(logits), means, factors)
