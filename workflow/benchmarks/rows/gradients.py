"""Gradients against the value alone and against autodiff of Monte Carlo, and their adapters."""

import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import hermix
from benchmarks.library_peers import jax, jnp
from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import MONTE_CARLO_QUANTILE, TOLERANCE, BenchmarkRunner, TimingResult
from hermix._typing import Array

_DIMENSIONS = 1, 2, 2, 3, 4, 8, 16
_PEER_POINT_COUNT = 1024  # Per component and call, so that XLA's temporaries stay in cache.
_PEER_REPLICATES = 64


@jax.jit
@jax.value_and_grad
def _differentiate_monte_carlo(parameters: Any, normals: Any) -> Any:
    """Estimate the entropy from reparameterised points, stratified by component."""
    logits, means, covariances = parameters
    log_weights, factors = jax.nn.log_softmax(logits), jnp.linalg.cholesky(covariances)
    points = (factors @ normals + means[..., None]).swapaxes(0, 1).reshape(means.shape[1], -1)
    whitened = jnp.linalg.inv(factors) @ (points - means[..., None])
    log_peaks = log_weights - jnp.log(jnp.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
    log_densities = jax.nn.logsumexp(log_peaks[:, None] - (whitened**2).sum(axis=1) / 2, axis=0)
    return -jnp.exp(log_weights) @ log_densities.reshape(len(means), -1).mean(axis=1)


def _time_monte_carlo(runner: BenchmarkRunner, arrays: tuple[Array, Array, Array]) -> float:
    """Return the time in which autodiff has its noisiest whitened entry within the tolerance.

    The normals are drawn beforehand, and their time is not counted.
    """
    weights, means, covariances = arrays
    factors, parameters = np.linalg.cholesky(covariances), (np.log(weights), means, covariances)

    def whiten_gradient(logits: Any, means: Any, covariances: Any) -> Array:
        parts = logits, np.vecmat(means, factors), factors.mT @ np.asarray(covariances) @ factors
        return np.concatenate([np.ravel(part) for part in parts])

    normals = runner.rng.standard_normal((_PEER_REPLICATES, *means.shape, _PEER_POINT_COUNT))
    replicates = np.array(
        [whiten_gradient(*_differentiate_monte_carlo(parameters, block)[1]) for block in normals]
    )
    gradient = hermix.estimate_entropy_gradient(hermix.GaussianMixture(*arrays), TOLERANCE)
    expected = whiten_gradient(gradient.log_weights, gradient.means, gradient.covariances)
    # Separate replicates select the entry and measure it, since a maximum would be biased upwards.
    noisiest_index = replicates[::2].std(axis=0).argmax()
    deviation = replicates[1::2, noisiest_index].std(ddof=1)
    np.testing.assert_allclose(replicates.mean(axis=0), expected, atol=2 * deviation + TOLERANCE)
    arguments = jax.device_put((parameters, normals[0]))
    (seconds,) = runner.time_calls(
        lambda: jax.block_until_ready(_differentiate_monte_carlo(*arguments))
    )
    return seconds * (MONTE_CARLO_QUANTILE * deviation / TOLERANCE) ** 2


def _call_estimator(function: Any, *mixtures: tuple[Array, Array, Array]) -> Any:
    return function(*(hermix.GaussianMixture(*arrays) for arrays in mixtures), TOLERANCE)


@register_benchmark(
    "gradients",
    Target("entropy with its gradient", "median", 1 / 4),
    Target("KL with its gradients", "median", 1 / 4),
    Target("entropy gradient", "median", 100),
)
def benchmark_gradients(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time overlapping mixtures of 2 to 10 components with full covariances."""
    runner = runner.scale_duration(0.2)
    for dimension in _DIMENSIONS * runner.scale_size(2):
        component_count = int(runner.rng.integers(2, 11))
        case = f"K {component_count}, d {dimension}"
        p, q = (runner.draw_mixtures(component_count, dimension) for _ in range(2))
        calls = [
            partial(_call_estimator, hermix.estimate_entropy_gradient, p),
            partial(_call_estimator, hermix.entropy, p),
            partial(_call_estimator, hermix.estimate_kl_gradient, p, q),
            partial(_call_estimator, hermix.kl_divergence, p, q),
        ]
        seconds = runner.time_calls(*calls)
        yield TimingResult(
            "entropy with its gradient", case, seconds[0], seconds[1], "the value alone"
        )
        yield TimingResult("KL with its gradients", case, seconds[2], seconds[3], "the value alone")
        peer_seconds = _time_monte_carlo(runner, p)
        yield TimingResult("entropy gradient", case, seconds[0], peer_seconds, "JAX Monte Carlo")


def _differentiate_in_torch(*arrays: Array) -> Any:
    import torch  # noqa: PLC0415 (the pinned environment omits it)

    weights, means, covariances = (torch.tensor(array, requires_grad=True) for array in arrays)
    hermix.integrations.torch.estimate_entropy(weights, means, covariances).sum().backward()
    return means.grad


@register_benchmark(
    "gradient adapters",
    Target("gradient through JAX", "median", 1 / 2),
    Target("gradient through PyTorch", "median", 1 / 2),
)
def benchmark_gradient_adapters(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time each adapter against the library call that it wraps."""
    differentiate_in_jax = jax.jit(
        jax.grad(lambda *arrays: hermix.integrations.jax.estimate_entropy(*arrays).sum(), 1)
    )
    adapters = {"JAX": lambda *arrays: differentiate_in_jax(*arrays).block_until_ready()}
    if importlib.util.find_spec("torch"):
        adapters["PyTorch"] = _differentiate_in_torch
    for batch_size, component_count, dimension in [(1, 5, 2), (256, 5, 2), (1, 8, 6)]:
        arrays = runner.draw_mixtures(component_count, dimension, batch_size)
        for name, adapter in adapters.items():
            yield runner.compare_timings(
                f"gradient through {name}",
                f"{batch_size} × K {component_count}, d {dimension}",
                partial(adapter, *arrays),
                {"the library call": partial(_compute_mean_gradient, arrays)},
            )


def _compute_mean_gradient(arrays: tuple[Array, Array, Array]) -> Array:
    return _call_estimator(hermix.estimate_entropy_gradient, arrays).means
