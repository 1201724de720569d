"""High-dimensional mixtures and large batches, against Monte Carlo and release 0.1.0."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import datasets, mixture

import hermix
from benchmarks.registry import Target, register_benchmark
from benchmarks.release import RELEASE, time_release
from benchmarks.timing import TOLERANCE, BenchmarkRunner, TimingResult
from hermix._typing import Array

_RELEASE_FRACTION = 8  # The release's time is linear in the batch, so it runs on this part of it.


def _time_model_divergence(
    runner: BenchmarkRunner, workload: str, case: str, p: Any, q: Any
) -> TimingResult:
    def draw_terms(sample_count: int) -> Array:
        points = p.sample(sample_count)[0]
        return p.score_samples(points) - q.score_samples(points)

    def estimate_divergence() -> hermix.Estimate:
        p_mixture, q_mixture = map(hermix.GaussianMixture.from_sklearn, (p, q))
        return hermix.kl_divergence(p_mixture, q_mixture, TOLERANCE)

    return runner.compare_with_monte_carlo(
        workload, case, estimate_divergence, draw_terms, relative=True, sample_count=5000
    )


def _build_diagonal_model(means: Array, variances: Array) -> Any:
    model = mixture.GaussianMixture(len(means), covariance_type="diag", random_state=0)
    model.weights_, model.means_ = np.full(len(means), 1 / len(means)), means
    model.covariances_, model.precisions_cholesky_ = variances, variances**-0.5
    return model


@register_benchmark(
    "high dimensions",
    Target("KL, diagonal, about K 100, d 256", "median", 300),
    Target("KL of fits to digits, d 64", "median", 300),
    Target("KL of regularised fits to digits, d 64", "median", 300),
    Target("entropy, diagonal, K 100, d 768", "worst", 100),
)
def benchmark_high_dimensions(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time diagonal mixtures against shifted copies, and fits to two halves of the digits data."""
    rng = runner.rng
    for shape in [(100, 256), *rng.integers((50, 128), (200, 512), (runner.scale_size(4), 2))]:
        means, variances = rng.standard_normal(shape), rng.uniform(0.5, 1.5, shape)
        p, q = (_build_diagonal_model(means + shift, variances) for shift in (0, 0.1))
        case = f"K {shape[0]}, d {shape[1]}"
        yield _time_model_divergence(runner, "KL, diagonal, about K 100, d 256", case, p, q)
    images = datasets.load_digits().data
    for component_count in (10, runner.draw_size(10)):
        model = mixture.GaussianMixture
        halves = np.array_split(rng.permutation(images), 2)
        for name, regularisation in [("fits", 1e-6), ("regularised fits", 1)]:
            p, q = (
                model(component_count, reg_covar=regularisation, random_state=0).fit(half)
                for half in halves
            )
            workload = f"KL of {name} to digits, d 64"
            yield _time_model_divergence(runner, workload, f"K {component_count}", p, q)
    shape = 100, runner.scale_size(768, minimum=64)
    variables = {"w": np.ones(100), "m": rng.standard_normal(shape), "v": rng.uniform(1, 2, shape)}
    expected, release_seconds = time_release(
        "hermix.entropy(hermix.GaussianMixture(w, m, v[..., None] * np.eye(m.shape[1]))).value",
        variables,
        warm_up_variables={name: array[:2] for name, array in variables.items()},
        timeout=20,
    )

    def estimate_entropy() -> Array:
        weights, means, variances = variables.values()
        return hermix.entropy(hermix.GaussianMixture(weights, means, variances, "diag")).value

    if expected is not None:
        np.testing.assert_allclose(estimate_entropy(), expected, rtol=0, atol=2 * TOLERANCE)
    yield TimingResult(
        "entropy, diagonal, K 100, d 768",
        f"K {shape[0]}, d {shape[1]}",
        runner.time_calls(estimate_entropy)[0],
        release_seconds,
        f"{RELEASE}, dense" + (", stopped early" if expected is None else ""),
    )


def _time_batch(
    runner: BenchmarkRunner, workload: str, case: str, expression: str, arrays: Any
) -> TimingResult:
    """Time an `expression` of a batch `g` and of its first `n` mixtures, which is linear in n."""
    count = len(arrays[0])
    expression = f"(lambda g: {expression})(hermix.GaussianMixture(*arrays)).value"
    variables = {"arrays": arrays, "n": max(count // _RELEASE_FRACTION, 1)}
    expected, release_seconds = time_release(
        expression, variables, warm_up_variables=variables | {"n": 1}
    )

    def evaluate_expression() -> Array:
        return eval(expression, {"hermix": hermix, "arrays": arrays, "n": count})

    actual = evaluate_expression()[: variables["n"]]
    np.testing.assert_allclose(actual, expected, rtol=2 * TOLERANCE, atol=2 * TOLERANCE)
    release_seconds *= count / variables["n"]
    return TimingResult(
        workload, case, runner.time_calls(evaluate_expression)[0], release_seconds, RELEASE
    )


@register_benchmark(
    "large batches",
    Target("entropy of about 4,096 mixtures, K 4, d 6", "median", 5),
    Target("KL matrix, about 100 × 100", "median", 5),
)
def benchmark_large_batches(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the stated shapes, and smaller batches of random shapes around them."""
    rng = runner.rng
    shapes = [(4096, 4, 6), *rng.integers((256, 3, 4), (1024, 7, 9), (2, 3))]
    for batch_size, component_count, dimension in shapes:
        arrays = runner.draw_mixtures(component_count, dimension, runner.scale_size(batch_size))
        case = f"{len(arrays[0])} × K {component_count}, d {dimension}"
        workload = "entropy of about 4,096 mixtures, K 4, d 6"
        yield _time_batch(runner, workload, case, "hermix.entropy(g[:n])", arrays)
    shapes = [(100, 5, 2), *rng.integers((30, 2, 1), (61, 8, 4), (2, 3))]
    for full_size, component_count, dimension in shapes:
        size = runner.scale_size(full_size, minimum=8)
        arrays = runner.draw_mixtures(component_count, dimension, size)
        case = f"{size} × {size}, K {component_count}, d {dimension}"
        expression = "hermix.kl_divergence(g[:n, None], g)"
        yield _time_batch(runner, "KL matrix, about 100 × 100", case, expression, arrays)
