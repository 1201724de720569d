"""The information measures against Monte Carlo, and the mixture operations against NumPy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import hermix
from benchmarks.library_peers import build_sklearn_mixture
from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import GaussianMixture
from hermix._typing import Array

type MixtureArrays = tuple[Array, Array, Array]


def _time_mutual_information(
    runner: BenchmarkRunner, workload: str, component_count: int, sizes: tuple[int, int, int]
) -> TimingResult:
    """Time I(A; B | C) for consecutive blocks A, C and B of the given sizes."""
    start, stop, dimension = np.cumsum(sizes).tolist()
    weights, means, covariances = arrays = runner.draw_mixtures(component_count, dimension)
    joint = build_sklearn_mixture(*arrays)
    blocks = (-1, slice(0, stop)), (-1, slice(start, dimension)), (1, slice(start, stop))
    marginals = [
        (sign, axes, build_sklearn_mixture(weights, means[:, axes], covariances[:, axes, axes]))
        for sign, axes in blocks
        if axes.start < axes.stop
    ]

    def draw_terms(sample_count: int) -> Array:
        points = joint.sample(sample_count)[0]
        return joint.score_samples(points) + sum(
            sign * marginal.score_samples(points[:, axes]) for sign, axes, marginal in marginals
        )

    return runner.compare_with_monte_carlo(
        workload,
        f"K {component_count}, d {dimension}",
        lambda: hermix.mutual_information(
            GaussianMixture(*arrays), range(start), given=range(start, stop)
        ),
        draw_terms,
    )


def _time_label_information(
    runner: BenchmarkRunner, component_count: int, dimension: int
) -> TimingResult:
    arrays = runner.draw_mixtures(component_count, dimension)
    model = build_sklearn_mixture(*arrays)

    def draw_terms(sample_count: int) -> Array:
        points, labels = model.sample(sample_count)
        return np.log(model.predict_proba(points)[range(sample_count), labels] / arrays[0][labels])

    return runner.compare_with_monte_carlo(
        "estimate_label_information",
        f"K {component_count}, d {dimension}",
        lambda: hermix.estimate_label_information(GaussianMixture(*arrays)),
        draw_terms,
    )


def _time_js_divergence(
    runner: BenchmarkRunner, component_count: int, dimension: int
) -> TimingResult:
    pair = [runner.draw_mixtures(component_count, dimension) for _ in range(2)]
    models = [build_sklearn_mixture(*arrays) for arrays in pair]

    def draw_terms(sample_count: int) -> Array:
        points = np.concatenate([model.sample(sample_count // 2)[0] for model in models])
        log_ratios = models[1].score_samples(points) - models[0].score_samples(points)
        log_ratios[len(points) // 2 :] *= -1
        return np.log(2) - np.logaddexp(0, log_ratios)

    return runner.compare_with_monte_carlo(
        "estimate_js_divergence",
        f"K {component_count}, d {dimension}",
        lambda: hermix.estimate_js_divergence(GaussianMixture(*pair[0]), GaussianMixture(*pair[1])),
        draw_terms,
    )


@register_benchmark(
    "measures",
    Target("mutual_information, d 16", "median", 200),
    Target("conditional mutual_information", "median", 100),
    Target("estimate_label_information", "median", 100),
    Target("estimate_js_divergence", "median", 100),
)
def benchmark_measures(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time overlapping mixtures of 2 to 10 components against scikit-learn's sampler."""
    for component_count in range(2, 11, 1 if runner.effort >= 1 else 4):
        workload = "mutual_information, d 16"
        yield _time_mutual_information(runner, workload, component_count, (8, 0, 8))
    for dimension in (1, 2, 3, 4, 8):
        component_count, size = int(runner.rng.integers(2, 11)), -(-dimension // 2)
        workload = "conditional mutual_information"
        yield _time_mutual_information(runner, workload, component_count, (size, dimension, size))
        yield _time_label_information(runner, component_count, dimension)
        yield _time_js_divergence(runner, component_count, dimension)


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


@register_benchmark(
    "operations", Target("condition_on", "median", 0.5), Target("reduce_components", "median", 3)
)
def benchmark_operations(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time conditioning and reduction against the same formulas in NumPy."""
    for component_count, dimension in [(10, 2), (30, 4), (runner.scale_size(300, minimum=40), 6)]:
        case, batch_size = f"K {component_count}, d {dimension}", 3000 // component_count
        batch = runner.draw_mixtures(component_count, dimension, batch_size)
        values = runner.rng.standard_normal((batch_size, dimension // 2))
        g, arrays = GaussianMixture(*batch), tuple(array[0] for array in batch)
        yield runner.compare_timings(
            "condition_on",
            case,
            partial(_compute_conditional_mean, g, values),
            {"NumPy": partial(_condition_with_numpy, batch, values)},
        )
        yield runner.compare_timings(
            "reduce_components",
            case,
            partial(_compute_reduced_weights, g[0], 4),
            {"NumPy": partial(_reduce_with_numpy, arrays, 4)},
        )
