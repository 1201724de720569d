"""The stochastic estimators against reparameterised sampling, in float32.

The peer's time is multiplied by the ratio of the gradients' variances, summed over all parameters.
So it is the time in which the peer has an equally accurate gradient.
"""

import importlib.util
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import hermix
from benchmarks.library_peers import jax
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.sampling_peers import SamplingPeer, create_jax_peer
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix._typing import Array

type _Mixtures = list[list[Array]]
# (mixtures, sample_count, options of the peer or None for hermix) to a call that returns gradients
type _Binder = Callable[[_Mixtures, int, dict[str, bool] | None], Callable[[], Any]]

_ENTROPY, _DIVERGENCE = "stochastic entropy gradient", "stochastic KL gradient"
_PRIOR = "stochastic KL from 1,024 Gaussians to K 500, d 64"
_ROW_COUNT = 64
_VARIANCE_CALL_COUNT = 4
_SHAPES = [(5, 6, False), (10, 32, False), (5, 6, True)]  # K, d and whether covariances are full.
# The typical distance of a mean from the origin, and the norm of a component's log-scales.
_LAYOUTS = {
    "nearly coincident": (0.2, 0.1),
    "overlapping": (1.5, 0.5),
    "mixed scales": (1.5, 2),
    "apart": (4, 0.5),
}


def _draw_mixture(
    rng: np.random.Generator, shape: tuple[int, ...], is_full: bool, layout: str
) -> list[Array]:
    separation, spread = np.divide(_LAYOUTS[layout], shape[-1] ** 0.5)
    scales = np.exp(spread * rng.normal(size=shape))
    if is_full:
        lower = np.tril(rng.normal(size=(*shape, shape[-1])), -1) * spread / shape[-1] ** 0.5
        scales = scales[..., None] * (np.eye(shape[-1]) + lower)
    return [rng.normal(size=shape[:-1]) / 2, separation * rng.normal(size=shape), scales]


@partial(jax.jit, static_argnums=[2, 3])
def _differentiate_in_jax(seed: int, mixtures: Any, sample_count: int, options: Any) -> Any:
    key, adapter, peer = jax.random.key(seed), hermix.integrations.jax, create_jax_peer()

    def sum_values(mixtures: Any) -> Any:
        if options is None:
            functions = (
                adapter.estimate_stochastic_entropy,
                adapter.estimate_stochastic_kl_divergence,
            )
            return functions[len(mixtures) - 1](key, *mixtures, sample_count=sample_count).sum()
        *shape, dimension = mixtures[0][1].shape
        normals = jax.random.normal(key, (*shape, sample_count, dimension), np.float32)
        return peer.estimate_measure(normals, *mixtures, **dict(options)).sum()

    return jax.tree.leaves(jax.grad(sum_values)(mixtures))


def _bind_jax(mixtures: _Mixtures, sample_count: int, options: Any) -> Callable[[], Any]:
    arrays, seeds = jax.device_put(jax.tree.map(np.float32, mixtures)), itertools.count()
    options = options if options is None else tuple(options.items())
    return lambda: jax.block_until_ready(
        _differentiate_in_jax(next(seeds), arrays, sample_count, options)
    )


def _bind_torch(mixtures: _Mixtures, sample_count: int, options: Any) -> Callable[[], Any]:
    import torch  # noqa: PLC0415 (it is optional)

    torch.set_num_threads(1)
    torch.manual_seed(0)
    adapter = hermix.integrations.torch
    functions = adapter.estimate_stochastic_entropy, adapter.estimate_stochastic_kl_divergence
    peer = SamplingPeer(torch, torch.logsumexp, partial(torch.linalg.solve_triangular, upper=False))
    tensors = [
        [torch.tensor(a, dtype=torch.float32, requires_grad=True) for a in g] for g in mixtures
    ]
    *shape, dimension = mixtures[0][1].shape

    def compute_gradients() -> Any:
        if options is None:
            values = functions[len(mixtures) - 1](*tensors, sample_count=sample_count)
        else:
            values = peer.estimate_measure(
                torch.randn(*shape, sample_count, dimension), *tensors, **options
            )
        return torch.autograd.grad(values.sum(), list(itertools.chain(*tensors)))

    return compute_gradients


def _list_frameworks() -> dict[str, _Binder]:
    return {"JAX": _bind_jax} | (
        {"PyTorch": _bind_torch} if importlib.util.find_spec("torch") else {}
    )


def _sample_gradients(call: Callable[[], Any]) -> Array:
    """Return one flat gradient in each row. A factor counts with its lower triangle."""
    blocks = []
    for _ in range(_VARIANCE_CALL_COUNT):
        arrays = [np.tril(a) if a.ndim == 4 else np.asarray(a) for a in call()]
        blocks.append(np.hstack([array.reshape(_ROW_COUNT, -1) for array in arrays]))
    return np.vstack(blocks)


def _compute_variance_ratio(call: Callable[[], Any], peer_call: Callable[[], Any]) -> float:
    """Return the peer's variance over that of hermix, after checking that their means agree."""
    gradients, peer_gradients = _sample_gradients(call), _sample_gradients(peer_call)
    variance, peer_variance = gradients.var(axis=0).sum(), peer_gradients.var(axis=0).sum()
    difference = np.square(gradients.mean(axis=0) - peer_gradients.mean(axis=0)).sum()
    np.testing.assert_array_less(difference, 25 * (variance + peer_variance) / len(gradients))
    return float(peer_variance / variance)


@register_benchmark(
    "stochastic gradients",
    Target(_ENTROPY, "median", 10),
    Target(_ENTROPY, "worst", 1 / 2),
    Target(_DIVERGENCE, "median", 2),
    Target(_DIVERGENCE, "worst", 1 / 2),
)
def benchmark_stochastic_gradients(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time 64 copies of one mixture, or of two that are drawn independently in one layout."""
    settings = _list_frameworks().items(), _SHAPES, (1, 4), (_ENTROPY, _DIVERGENCE)
    for (name, bind), (*shape, is_full), sample_count, workload in itertools.product(*settings):
        seconds: list[float] = []
        for layout in _LAYOUTS:
            mixtures = [
                [
                    np.repeat(array[None], _ROW_COUNT, axis=0)
                    for array in _draw_mixture(runner.rng, tuple(shape), is_full, layout)
                ]
                for _ in range(1 if workload == _ENTROPY else 2)
            ]
            calls = bind(mixtures, sample_count, None), bind(mixtures, sample_count, {})
            ratio = _compute_variance_ratio(*calls)
            # The times depend only on the shapes.
            seconds = seconds or runner.scale_duration(0.3).time_calls(*calls)
            form = "full" if is_full else "diagonal"
            case = f"K {shape[0]}, d {shape[1]}, {form}, {layout}, n {sample_count}"
            yield TimingResult(workload, case, seconds[0], seconds[1] * ratio, f"{name} sampling")


@register_benchmark("stochastic prior", declare_check(_PRIOR, 1 / 3))
def benchmark_stochastic_prior(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Compare times alone. The peer expands the squared distances too, but in float32."""
    shapes = (runner.scale_size(1024, 2), 1, 64), (500, 64)
    mixtures = [_draw_mixture(runner.rng, shape, False, "apart") for shape in shapes]
    for (name, bind), sample_count in itertools.product(_list_frameworks().items(), (1, 4)):
        calls = [bind(mixtures, sample_count, options) for options in (None, {"expand": True})]
        for call in calls:
            call()
        seconds, peer_seconds = runner.time_calls(*calls)
        baseline = f"{name} sampling with matrix products"
        yield TimingResult(_PRIOR, f"n {sample_count}", seconds, peer_seconds, baseline)
