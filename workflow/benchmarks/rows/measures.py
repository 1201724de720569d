"""The information measures of one mixture or one pair, against the Sobol peer."""

from collections.abc import Callable, Iterator
from functools import partial

import hermix
from benchmarks import sobol_measures
from benchmarks.registry import Target, register_benchmark
from benchmarks.sobol_peer import MixtureArrays, SobolPeer
from benchmarks.timing import TOLERANCE, BenchmarkRunner, TimingResult
from hermix._typing import Array

_LOW_DIMENSIONS = (1, 2, 3) * 4
_HIGH_DIMENSIONS = (4, 5, 6, 8, 12, 16, 24, 32, 64)
_MIXED_DIMENSIONS = (1, 2, 3, 4, 6, 8, 16)


def evaluate_measure(measure: Callable[..., hermix.Estimate], *mixtures: MixtureArrays) -> Array:
    """Call `measure` as a user does, including the construction and validation of its mixtures."""
    return measure(*(hermix.GaussianMixture(*arrays) for arrays in mixtures), tol=TOLERANCE).value


def _time_measure(
    runner: BenchmarkRunner,
    workload: str,
    measure: Callable[..., hermix.Estimate],
    create_peer: Callable[..., SobolPeer],
    dimensions: tuple[int, ...],
    mixture_count: int = 1,
) -> Iterator[TimingResult]:
    """Time overlapping mixtures of 2 to 10 components with full covariances."""
    for dimension in dimensions[: runner.scale_size(len(dimensions))]:
        component_count = int(runner.rng.integers(2, 11))
        mixtures = [runner.draw_mixtures(component_count, dimension) for _ in range(mixture_count)]
        yield runner.compare_with_sobol(
            workload,
            f"K {component_count}, d {dimension}",
            partial(evaluate_measure, measure, *mixtures),
            create_peer(*mixtures),
            relative=measure is hermix.kl_divergence,
        )


@register_benchmark(
    "entropy",
    Target("entropy, d ≤ 3", "median", 50),
    Target("entropy, d ≤ 3", "worst", 5),
    Target("entropy, d 4 to 64", "median", 25),
    Target("entropy, d 4 to 64", "worst", 5),
)
def benchmark_entropy(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time `entropy`."""
    for label, dimensions in ("d ≤ 3", _LOW_DIMENSIONS), ("d 4 to 64", _HIGH_DIMENSIONS):
        peer = sobol_measures.create_entropy_peer
        yield from _time_measure(runner, f"entropy, {label}", hermix.entropy, peer, dimensions)


@register_benchmark(
    "kl",
    Target("KL divergence, d ≤ 3", "median", 30),
    Target("KL divergence, d ≤ 3", "worst", 5),
    Target("KL divergence, d 4 to 64", "median", 10),
    Target("KL divergence, d 4 to 64", "worst", 5),
)
def benchmark_kl_divergence(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time `kl_divergence`."""
    for label, dimensions in ("d ≤ 3", _LOW_DIMENSIONS), ("d 4 to 64", _HIGH_DIMENSIONS):
        workload, peer = f"KL divergence, {label}", sobol_measures.create_kl_peer
        yield from _time_measure(runner, workload, hermix.kl_divergence, peer, dimensions, 2)


@register_benchmark("mutual_information", Target("mutual information"))
def benchmark_mutual_information(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time I(A; B | C) for consecutive blocks A, C and B. Most cases have no C."""
    sizes = [(1, 0, 1), (1, 0, 2), (2, 0, 2), (3, 0, 3), (4, 0, 4), (8, 0, 8), (1, 1, 1), (2, 4, 2)]
    for start, given_count, second_count in sizes[: runner.scale_size(len(sizes))]:
        stop = start + given_count
        for result in _time_measure(
            runner,
            "mutual information",
            partial(_estimate_information, start=start, stop=stop),
            partial(sobol_measures.create_information_peer, start=start, stop=stop),
            (stop + second_count,),
        ):
            yield result._replace(case=f"{result.case}, {given_count} axes given")


def _estimate_information(
    g: hermix.GaussianMixture, tol: float, start: int, stop: int
) -> hermix.Estimate:
    return hermix.mutual_information(g, range(start), tol, given=range(start, stop))


@register_benchmark("label_information", Target("label information"))
def benchmark_label_information(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time `estimate_label_information`."""
    measure, peer = hermix.estimate_label_information, sobol_measures.create_label_peer
    return _time_measure(runner, "label information", measure, peer, _MIXED_DIMENSIONS)


@register_benchmark("jensen_shannon", Target("Jensen–Shannon divergence"))
def benchmark_jensen_shannon(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time `estimate_js_divergence`."""
    measure, peer = hermix.estimate_js_divergence, sobol_measures.create_js_peer
    return _time_measure(runner, "Jensen–Shannon divergence", measure, peer, _MIXED_DIMENSIONS, 2)


@register_benchmark("hellinger", Target("Hellinger distance"))
def benchmark_hellinger(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time `estimate_hellinger_distance`."""
    measure, peer = hermix.estimate_hellinger_distance, sobol_measures.create_hellinger_peer
    return _time_measure(runner, "Hellinger distance", measure, peer, _MIXED_DIMENSIONS, 2)
