"""High-dimensional mixtures and large batches, against the Sobol peer."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn import datasets, mixture

import hermix
from benchmarks import sobol_measures
from benchmarks.registry import Target, register_benchmark
from benchmarks.rows.measures import evaluate_measure
from benchmarks.sobol_peer import MixtureArrays, SobolPeer
from benchmarks.timing import SOBOL, BenchmarkRunner, TimingResult
from hermix._typing import Array

type _Measure = tuple[str, Callable[..., hermix.Estimate], Callable[..., SobolPeer]]

_DIAGONAL = "entropy and KL, diagonal, K 100, d 256 to 768"
_DIGITS = "KL of fits to the digits data, d 64"
_BATCH = "entropies of a batch, and divergence matrices"
_ENSEMBLES = "label information of 100,000 ensembles, K 50, d 3"
_SAMPLED_ENTRY_COUNT = 8  # Entries of a batch on which the peer runs.
_REPEATED_BATCH_SECONDS = 1  # A slower batch is timed once.
_ENSEMBLE_COUNT, _TIMED_ENSEMBLE_COUNT = 100_000, 300


def _evaluate_diagonal(measure: Callable[..., hermix.Estimate], *mixtures: MixtureArrays) -> Array:
    return measure(*(hermix.GaussianMixture(*arrays, "diag") for arrays in mixtures)).value


@register_benchmark("high_dimensions", Target(_DIAGONAL), Target(_DIGITS))
def benchmark_high_dimensions(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time diagonal mixtures against shifted copies, and fits to two halves of the digits data."""
    rng, count = runner.rng, runner.scale_size(100, minimum=5)
    for dimension in 256, 768:
        shape, weights = (count, dimension), np.full(count, 1 / count)
        p = weights, rng.standard_normal(shape), rng.uniform(0.5, 1.5, shape)
        q = weights, p[1] + 0.1, p[2]
        call = partial(_evaluate_diagonal, hermix.entropy, p)
        peer = sobol_measures.create_entropy_peer(p)
        yield runner.compare_with_sobol(_DIAGONAL, f"entropy, d {dimension}", call, peer)
        call = partial(_evaluate_diagonal, hermix.kl_divergence, p, q)
        peer = sobol_measures.create_kl_peer(p, q)
        yield runner.compare_with_sobol(_DIAGONAL, f"KL, d {dimension}", call, peer, relative=True)
    halves = np.array_split(rng.permutation(datasets.load_digits().data), 2)
    for regularisation in 1e-6, 1:
        model = partial(mixture.GaussianMixture, 10, reg_covar=regularisation, random_state=0)
        fits = [model().fit(half) for half in halves]
        p, q = ((fit.weights_, fit.means_, fit.covariances_) for fit in fits)
        yield runner.compare_with_sobol(
            _DIGITS,
            f"K 10, reg_covar {regularisation:g}",
            partial(evaluate_measure, hermix.kl_divergence, p, q),
            sobol_measures.create_kl_peer(p, q),
            relative=True,
            warm_up=partial(evaluate_measure, hermix.kl_divergence, p, p),
        )


def _time_batch(
    runner: BenchmarkRunner,
    workload: str,
    case: str,
    measure: Callable[..., hermix.Estimate],
    create_peer: Callable[..., SobolPeer],
    batch: MixtureArrays,
    is_matrix: bool = False,
) -> TimingResult:
    """Time `measure` of each mixture or pair. The peer's time is scaled from random entries.

    The peer pays only for its points, as it would if it were vectorised over the batch.
    """

    def evaluate_batch(size: int | None = None) -> Array:
        g = hermix.GaussianMixture(batch[0][:size], batch[1][:size], batch[2][:size])
        return (measure(g[:, None], g) if is_matrix else measure(g)).value

    evaluate_batch(4)
    start = runner.clock()
    values, point_counts = evaluate_batch(), []
    if (seconds := runner.clock() - start) < _REPEATED_BATCH_SECONDS:
        (seconds,) = runner.time_calls(evaluate_batch)
    for _ in range(_SAMPLED_ENTRY_COUNT):
        index = tuple(runner.rng.choice(len(values), values.ndim, replace=False))
        peer = create_peer(*(tuple(array[row] for array in batch) for row in index))
        scale = max(1, values[index]) if measure is hermix.kl_divergence else 1
        last = runner.refine_peer(case, peer, values[index], scale)
        point_counts.append((last.nodes[:, 0].size * last.growth, last.monte_carlo_point_count))
    entry_count = values.size - len(values) * is_matrix  # The peer skips the diagonal,
    if measure is hermix.estimate_js_divergence:  # and half of a symmetric matrix.
        entry_count //= 2
    peer_seconds, monte_carlo_seconds = (
        np.mean(point_counts, axis=0) * entry_count * runner.time_peer_point(peer)
    )
    return TimingResult(workload, case, seconds, peer_seconds, SOBOL, monte_carlo_seconds)


@register_benchmark("large_batches", Target(_BATCH))
def benchmark_large_batches(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the entropy of each mixture of a batch, and the divergence of each pair."""
    entropy: _Measure = "entropy", hermix.entropy, sobol_measures.create_entropy_peer
    kl: _Measure = "KL", hermix.kl_divergence, sobol_measures.create_kl_peer
    js: _Measure = "Jensen–Shannon", hermix.estimate_js_divergence, sobol_measures.create_js_peer
    for (name, measure, create_peer), size, component_count, dimension in [
        (entropy, 1024, 4, 6),
        (entropy, 10_000, 3, 2),
        (kl, 100, 5, 2),
        (kl, 16, 4, 5),
        (js, 20, 8, 3),
    ]:
        batch = runner.draw_mixtures(component_count, dimension, runner.scale_size(size, minimum=4))
        case = f"{name}, {len(batch[0])} mixtures, K {component_count}, d {dimension}"
        yield _time_batch(runner, _BATCH, case, measure, create_peer, batch, name != "entropy")


@register_benchmark("ensembles", Target(_ENSEMBLES))
def benchmark_ensembles(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time a part of the ensembles. Both times are linear in their number, and are scaled."""
    count = runner.scale_size(_TIMED_ENSEMBLE_COUNT, minimum=4)
    weights, means, covariances = runner.draw_mixtures(50, 3, count)
    batch = np.full_like(weights, 1 / 50), means, covariances
    measure, create_peer = hermix.estimate_label_information, sobol_measures.create_label_peer
    case = f"scaled from {count} ensembles"
    result = _time_batch(runner, _ENSEMBLES, case, measure, create_peer, batch)
    factor = _ENSEMBLE_COUNT / count
    yield result._replace(
        hermix_seconds=result.hermix_seconds * factor,
        baseline_seconds=result.baseline_seconds * factor,
        monte_carlo_seconds=result.monte_carlo_seconds * factor,
    )
