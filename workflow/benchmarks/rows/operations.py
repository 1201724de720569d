"""Operations on mixtures, against the same formulas in NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.registry import Target, register_benchmark
from benchmarks.sobol_peer import MixtureArrays
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import GaussianMixture
from hermix._typing import Array


def _compute_conditional_mean(g: GaussianMixture, values: Array) -> Array:
    return g.condition_on(range(values.shape[1]), values).mean


def _compute_reduced_weights(g: GaussianMixture, max_components: int) -> Array:
    return np.sort(g.reduce_components(max_components).weights)


def _condition_with_numpy(arrays: MixtureArrays, values: Array) -> Array:
    """Return the mean of the last coordinates, given the first."""
    (weights, means, covariances), size = arrays, values.shape[-1]
    observed, residuals = covariances[..., :size, :size], values[:, None] - means[..., :size]
    solved = np.linalg.solve(observed, residuals[..., None])[..., 0]
    log_likelihoods = -(np.vecdot(solved, residuals) + np.linalg.slogdet(observed)[1]) / 2
    gains = np.linalg.solve(observed, covariances[..., :size, size:]).mT
    return GaussianMixture(
        weights * np.exp(log_likelihoods - log_likelihoods.max(axis=-1, keepdims=True)),
        means[..., size:] + np.matvec(gains, residuals),
        covariances[..., size:, size:] - gains @ covariances[..., :size, size:],
    ).mean


def _reduce_with_numpy(arrays: MixtureArrays, max_components: int) -> Array:
    """Return the sorted weights after greedy merges, each of which updates one row of costs."""
    weights, means, covariances = (array.copy() for array in arrays)
    log_determinants, is_active = np.linalg.slogdet(covariances)[1], weights > 0

    def evaluate_merges(i: int) -> tuple[Array, Array, Array, Array]:
        totals, offsets = weights + weights[i], means - means[i]
        fractions = (weights / totals)[:, None, None]
        between = (1 - fractions) * offsets[:, None] * offsets[..., None]
        merged = covariances[i] + fractions * (covariances - covariances[i] + between)
        logs = np.linalg.slogdet(merged)[1]
        costs = totals * logs - weights * log_determinants - weights[i] * log_determinants[i]
        costs[~is_active] = costs[i] = np.inf
        return costs, means[i] + fractions[:, 0] * offsets, merged, logs

    costs = np.array([evaluate_merges(i)[0] for i in range(len(weights))])
    for _ in range(len(weights) - max_components):
        i, j = divmod(int(costs.argmin()), len(weights))
        means[i], covariances[i], log_determinants[i] = (a[j] for a in evaluate_merges(i)[1:])
        weights[i] += weights[j]
        is_active[j], costs[j], costs[:, j] = False, np.inf, np.inf
        costs[i] = costs[:, i] = evaluate_merges(i)[0]
    return np.sort(weights[is_active])


@register_benchmark("operations", Target("conditioning"), Target("reducing a mixture"))
def benchmark_operations(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time conditioning and reduction against the same formulas in NumPy."""
    for component_count, dimension in [(10, 2), (30, 4), (runner.scale_size(300, minimum=40), 6)]:
        case, batch_size = f"K {component_count}, d {dimension}", 3000 // component_count
        batch = runner.draw_mixtures(component_count, dimension, batch_size)
        values = runner.rng.standard_normal((batch_size, dimension // 2))
        g, arrays = GaussianMixture(*batch), tuple(array[0] for array in batch)
        yield runner.compare_timings(
            "conditioning",
            case,
            partial(_compute_conditional_mean, g, values),
            {"NumPy": partial(_condition_with_numpy, batch, values)},
        )
        yield runner.compare_timings(
            "reducing a mixture",
            case,
            partial(_compute_reduced_weights, g[0], 4),
            {"NumPy": partial(_reduce_with_numpy, arrays, 4)},
        )
