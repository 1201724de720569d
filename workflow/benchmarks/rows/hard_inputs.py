"""Inputs on which a general method is slow. Each is its own benchmark, since it may be refused."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import ndtr

import hermix
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.rows.sensing import create_detection_peer
from benchmarks.sobol_measures import build_kde_log_density, create_kde_peer
from benchmarks.sobol_peer import Replicates, SobolPeer, build_log_density, integrate_components
from benchmarks.timing import BenchmarkRunner, TimingResult, limit_duration
from hermix import GaussianMixture
from hermix._typing import Array

_WORKLOAD = "hard KDEs: narrow, very large, or behind a gate"
_SHARED_PRIOR = "gradient of KL against one shared prior"
_WARM_UP_COUNT = 100  # Samples of the call that compiles the kernels.
_GATE_HALF_WIDTH = 1.0


def _build_kde(samples: Array, bandwidths: Array) -> GaussianMixture:
    return GaussianMixture(np.ones(len(samples)), samples, np.diag(bandwidths**2), "tied")


@register_benchmark("narrow_kde", Target(_WORKLOAD))
def benchmark_narrow_kde(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time KL to a KDE whose bandwidth is 0.03 on one axis."""
    x, y = runner.rng.standard_normal((2, runner.scale_size(300, minimum=20), 4))
    wide, narrow = np.full(4, 0.5), np.array([0.03, 0.5, 0.5, 0.5])

    def estimate_divergence(bandwidths: Array = narrow) -> Array:
        return hermix.kl_divergence(_build_kde(x, wide), _build_kde(y, bandwidths)).value

    def build_integrand() -> Callable[[Array], Array]:
        log_p, log_q = build_kde_log_density(x, wide), build_kde_log_density(y, narrow)
        return lambda points: log_p(points) - log_q(points)

    yield runner.compare_with_sobol(
        _WORKLOAD,
        f"KL, {len(x)} samples, d 4, q's bandwidth 0.03 on one axis",
        estimate_divergence,
        create_kde_peer(x, wide, build_integrand),
        relative=True,
        warm_up=partial(estimate_divergence, wide),
    )


def _time_divergence_to_kde(runner: BenchmarkRunner, sample_count: int) -> TimingResult:
    p = runner.draw_mixtures(3, 4)
    samples = GaussianMixture(*p).sample(sample_count, rng=runner.rng)
    bandwidths = np.full(4, sample_count ** (-1 / 8))

    def estimate_divergence(count: int | None = None) -> Array:
        q = _build_kde(samples[:count], bandwidths)
        return hermix.kl_divergence(GaussianMixture(*p), q).value

    def run_peer(nodes: Array) -> Replicates:
        log_p, log_q = build_log_density(*p), build_kde_log_density(samples, bandwidths)
        return integrate_components(p, nodes, lambda points: log_p(points) - log_q(points))

    return runner.compare_with_sobol(
        _WORKLOAD,
        f"KL from K 3 to {sample_count} samples, d 4",
        estimate_divergence,
        SobolPeer(p[1].shape, run_peer),
        warm_up=partial(estimate_divergence, _WARM_UP_COUNT),
    )


@register_benchmark("kl_to_large_kde", Target(_WORKLOAD))
def benchmark_divergence_to_kde(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time KL from a small mixture to a KDE of its own samples."""
    for sample_count in 25_000, 100_000:
        yield _time_divergence_to_kde(runner, runner.scale_size(sample_count, minimum=300))


@register_benchmark("large_kde", Target(_WORKLOAD))
def benchmark_large_kde(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the entropy of a KDE of 250,000 samples in four dimensions."""
    samples = runner.rng.standard_normal((runner.scale_size(250_000, minimum=300), 4))
    bandwidths = np.full(4, len(samples) ** (-1 / 8))

    def estimate_entropy(count: int | None = None) -> Array:
        return hermix.entropy(_build_kde(samples[:count], bandwidths)).value

    def build_integrand() -> Callable[[Array], Array]:
        log_g = build_kde_log_density(samples, bandwidths)
        return lambda points: -log_g(points)

    yield runner.compare_with_sobol(
        _WORKLOAD,
        f"entropy, {len(samples)} samples, d 4",
        estimate_entropy,
        create_kde_peer(samples, bandwidths, build_integrand),
        warm_up=partial(estimate_entropy, 3 * _WARM_UP_COUNT),
    )


def _time_gate(runner: BenchmarkRunner, sample_count: int) -> TimingResult:
    """Time a sensor that measures the first coordinate, where the second is within the gate."""
    samples, bandwidth = runner.rng.standard_normal((sample_count, 2)), sample_count ** (-1 / 6)
    weights, jacobian = np.full(sample_count, 1 / sample_count), np.eye(1, 2)

    def compute_detection(states: Array) -> Array:
        return 0.9 * (abs(states[..., 1]) < _GATE_HALF_WIDTH)

    def estimate_gain(count: int | None = None) -> Array:
        belief = GaussianMixture.from_samples(samples[:count], bandwidth)
        return hermix.estimate_information_gain(belief, jacobian, [[1]], compute_detection).value

    def build_evidence() -> tuple[float, Callable[[Array], Array]]:
        limits = np.array([[-1], [1]]) * _GATE_HALF_WIDTH - samples[:, 1]
        detected = 0.9 * weights * np.diff(ndtr(limits / bandwidth), axis=0)[0]
        is_kept = detected > 0
        variances = np.full((is_kept.sum(), 1), bandwidth**2 + 1)
        return detected.sum(), build_log_density(detected[is_kept], samples[is_kept, :1], variances)

    belief = weights, samples, np.broadcast_to(bandwidth**2 * np.eye(2), (sample_count, 2, 2))
    return runner.compare_with_sobol(
        _WORKLOAD,
        f"information gain of a hard gate, {sample_count} samples, d 2",
        estimate_gain,
        create_detection_peer(belief, jacobian, compute_detection, build_evidence),
        warm_up=partial(estimate_gain, 5),
    )


@register_benchmark("gated_kde", Target(_WORKLOAD))
def benchmark_gated_kde(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the information gain of a hard gate on a KDE."""
    for sample_count in 300, 2000:
        yield _time_gate(runner, runner.scale_size(sample_count, minimum=10))


@register_benchmark("shared_prior", declare_check(_SHARED_PRIOR, 1))
def benchmark_shared_prior(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time 1,024 Gaussians against one diagonal prior, and report the peak of NumPy's memory."""
    rng, batch_size = runner.rng, runner.scale_size(1024, minimum=4)
    shape = runner.scale_size(500, minimum=10), 64
    prior = GaussianMixture(
        np.ones(shape[0]), rng.standard_normal(shape), rng.uniform(0.5, 1.5, shape), "diag"
    )
    means = prior.sample(batch_size, rng=rng)[:, None]
    batch = GaussianMixture(np.ones((batch_size, 1)), means, np.full_like(means, 0.1), "diag")
    hermix.estimate_kl_gradient(batch[:2], prior)
    loop_seconds = runner.time_once(
        lambda: [hermix.estimate_kl_gradient(batch[index], prior) for index in range(4)]
    )
    tracemalloc.start()
    try:
        with limit_duration():
            seconds = runner.time_once(
                partial(hermix.estimate_kl_gradient, batch, prior, batch_weights=1)
            )
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    case = f"{batch_size} Gaussians, K {shape[0]}, d 64, {peak_bytes / 1e6:.0f} MB at the peak"
    baseline_seconds = loop_seconds * batch_size / 4
    yield TimingResult(_SHARED_PRIOR, case, seconds, baseline_seconds, "one Gaussian at a time")
