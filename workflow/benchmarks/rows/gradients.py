"""Gradients against autodiff of the Sobol peer and against the value alone, and their adapters."""

import importlib.util
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import hermix
from benchmarks.library_peers import jax, jnp
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.sobol_peer import REPLICATE_COUNT, MixtureArrays, Replicates, SobolPeer
from benchmarks.timing import TOLERANCE, BenchmarkRunner, TimingResult
from hermix._typing import Array

_DIMENSIONS = 1, 2, 3, 4, 8, 16
_BLOCK_LENGTH = 512  # Nodes per component and call, so that XLA's temporaries stay in cache.
_AGAINST_VALUE = "a measure with its gradient"


def _compute_log_density(parameters: Any, points: Any) -> Any:
    """Return the log-density at `points` (d, N), up to a constant."""
    logits, means, covariances = parameters
    factors = jnp.linalg.cholesky(covariances)
    whitened = jnp.linalg.inv(factors) @ (points - means[..., None])
    log_peaks = jax.nn.log_softmax(logits) - jnp.log(factors.diagonal(0, 1, 2)).sum(axis=1)
    return jax.nn.logsumexp(log_peaks[:, None] - (whitened**2).sum(axis=1) / 2, axis=0)


@jax.jit
@jax.value_and_grad
def _differentiate_peer(mixtures: Any, nodes: Any) -> Any:
    """Estimate the entropy of one mixture, or the KL divergence of two, from nodes (K, d, N)."""
    (logits, means, covariances), *others = mixtures
    points = jnp.linalg.cholesky(covariances) @ nodes + means[..., None]
    points = points.swapaxes(0, 1).reshape(means.shape[1], -1)
    log_p = _compute_log_density(mixtures[0], points)
    terms = log_p - _compute_log_density(others[0], points) if others else -log_p
    return jax.nn.softmax(logits) @ terms.reshape(len(means), -1).mean(axis=1)


def _whiten_gradients(mixtures: list[MixtureArrays], gradients: Any) -> Array:
    """Return the entries to which hermix's tolerance applies, as one vector."""
    parts = []
    for (_, _, covariances), gradient in zip(mixtures, gradients, strict=True):
        factors, (logits, means, matrices) = (
            np.linalg.cholesky(covariances),
            map(np.asarray, gradient),
        )
        parts += [logits, np.vecmat(means, factors), factors.mT @ matrices @ factors]
    return np.concatenate([part.ravel() for part in parts])


def _time_gradient(
    runner: BenchmarkRunner, workload: str, mixtures: list[MixtureArrays]
) -> Iterator[TimingResult]:
    """Time the gradient of the entropy of one mixture, or of the KL divergence of two."""
    is_entropy, shape = len(mixtures) == 1, mixtures[0][1].shape
    differentiate, measure = (
        partial(_call_estimator, function, *mixtures)
        for function in (
            (hermix.estimate_entropy_gradient, hermix.entropy)
            if is_entropy
            else (hermix.estimate_kl_gradient, hermix.kl_divergence)
        )
    )
    parameters = jax.device_put([(np.log(weights), *rest) for weights, *rest in mixtures])

    def differentiate_replicate(nodes: Array) -> Array:
        # A short round repeats its nodes to fill one block, so that JAX compiles only once.
        nodes = np.tile(nodes, max(_BLOCK_LENGTH // nodes.shape[-1], 1))
        blocks = np.split(nodes, nodes.shape[-1] // _BLOCK_LENGTH, axis=-1)
        gradients = [_differentiate_peer(parameters, block)[1] for block in blocks]
        mean = jax.tree.map(lambda *parts: np.mean(parts, axis=0), *gradients)
        return _whiten_gradients(mixtures, mean)

    def estimate_gradient(nodes: Array) -> Replicates:
        replicates = map(differentiate_replicate, np.split(nodes, REPLICATE_COUNT, axis=-1))
        return Replicates(np.transpose(list(replicates))[None], np.nan)

    result, case = differentiate(), f"K {shape[0]}, d {shape[1]}"
    parts = [result] if is_entropy else [result.p, result.q]
    expected = _whiten_gradients(mixtures, [(g.log_weights, g.means, g.covariances) for g in parts])
    block = jax.device_put(runner.rng.standard_normal((*shape, _BLOCK_LENGTH)))
    _differentiate_peer(parameters, block)
    scale = 1 if is_entropy else max(1, float(measure()))  # KL's tolerance is relative above 1.
    last = runner.refine_peer(case, SobolPeer(shape, estimate_gradient), expected, scale)
    seconds, value_seconds, block_seconds = runner.scale_duration(0.3).time_calls(
        differentiate,
        measure,
        lambda: jax.block_until_ready(_differentiate_peer(parameters, block)),
    )
    peer_seconds = block_seconds * last.growth * last.nodes.shape[-1] / _BLOCK_LENGTH
    yield TimingResult(
        _AGAINST_VALUE, f"{workload}, {case}", seconds, value_seconds, "the value alone"
    )
    case += ", peer extrapolated" * bool(last.growth > 1)
    yield TimingResult(workload, case, seconds, peer_seconds, "Sobol nodes in JAX")


def _call_estimator(function: Any, *mixtures: MixtureArrays) -> Any:
    return function(*(hermix.GaussianMixture(*arrays) for arrays in mixtures), TOLERANCE)


@register_benchmark(
    "gradients",
    Target("gradient of the entropy"),
    Target("gradient of KL"),
    declare_check(_AGAINST_VALUE, 1 / 5),
)
def benchmark_gradients(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time overlapping mixtures of 2 to 10 components with full covariances."""
    for dimension in _DIMENSIONS[: runner.scale_size(len(_DIMENSIONS))]:
        component_count = int(runner.rng.integers(2, 11))
        p, q = (runner.draw_mixtures(component_count, dimension) for _ in range(2))
        yield from _time_gradient(runner, "gradient of the entropy", [p])
        yield from _time_gradient(runner, "gradient of KL", [p, q])


def _differentiate_in_torch(*arrays: Array) -> Any:
    import torch  # noqa: PLC0415 (the pinned environment omits it)

    weights, means, covariances = (torch.tensor(array, requires_grad=True) for array in arrays)
    hermix.integrations.torch.estimate_entropy(weights, means, covariances).sum().backward()
    return means.grad


@register_benchmark(
    "gradient_adapters",
    declare_check("gradient through JAX", 1 / 2),
    declare_check("gradient through PyTorch", 1 / 2),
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


def _compute_mean_gradient(arrays: MixtureArrays) -> Array:
    return _call_estimator(hermix.estimate_entropy_gradient, arrays).means
