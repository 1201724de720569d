"""Methods without error control: Gauss–Hermite, the log-density, Taylor and the bounds."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import numpy_peers
from benchmarks.library_peers import build_sklearn_mixture, compute_jax_gauss_hermite
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import GaussianMixture, entropy_bounds, gauss_hermite_entropy, taylor_entropy
from hermix._typing import Array

# Batch size, component count, dimension and order.
_SHAPES = [
    (20_000, 3, 2, 3),
    (10_000, 5, 2, 5),
    (1, 1000, 1, 5),
    (1, 64, 4, 5),
    (1, 16, 8, 3),
    (1_000_000, 2, 1, 3),
    (1000, 10, 3, 3),
    (100, 100, 2, 3),
    (1, 1000, 2, 5),
    (1000, 2, 8, 2),
]
_MIN_PAIR_COUNT, _MAX_PAIR_COUNT = 1e4, 3e7  # Pairs of a node and a component.


def _draw_shapes(runner: BenchmarkRunner, shape_count: int) -> Iterator[tuple[int, ...]]:
    while shape_count:
        batch_size, component_count = (
            round(10 ** runner.rng.uniform(*exponents)) for exponents in ((0, 6), (0.3, 3))
        )
        dimension, order = runner.rng.integers((1, 2), (9, 8)).tolist()
        if _MIN_PAIR_COUNT < batch_size * component_count**2 * order**dimension < _MAX_PAIR_COUNT:
            shape_count -= 1
            yield batch_size, component_count, dimension, order


@register_benchmark(
    "gauss_hermite",
    Target("Gauss–Hermite entropy", "geometric mean", 10),
    Target("Gauss–Hermite entropy", "worst", 3),
    declare_check("Gauss–Hermite, per node and component", 0.5),
    declare_check("Gauss–Hermite of one small mixture", 2),
)
def benchmark_gauss_hermite(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the paper's rule against NumPy and JAX, and against its exponentials alone."""

    def time_shape(
        workload: str, batch_size: int, component_count: int, dimension: int, order: int
    ) -> TimingResult:
        arrays = runner.draw_mixtures(component_count, dimension, batch_size)
        peers = {
            "NumPy": lambda: numpy_peers.compute_gauss_hermite(*arrays, order),
            "JAX": lambda: np.asarray(compute_jax_gauss_hermite(*arrays, order)),
        }
        case = f"batch {batch_size}, K {component_count}, d {dimension}, order {order}"
        return runner.compare_timings(
            workload, case, lambda: gauss_hermite_entropy(GaussianMixture(*arrays), order), peers
        )

    yield time_shape("Gauss–Hermite of one small mixture", 1, 3, 2, 3)
    exponents, out = -runner.rng.random(2**12), np.empty(2**12)
    shapes = [
        *_SHAPES[: runner.scale_size(len(_SHAPES))],
        *_draw_shapes(runner, runner.scale_size(6)),
    ]
    for full_batch_size, component_count, dimension, order in shapes:
        batch_size = runner.scale_size(full_batch_size)
        result = time_shape("Gauss–Hermite entropy", batch_size, component_count, dimension, order)
        yield result
        pair_count = batch_size * component_count**2 * order**dimension
        if dimension <= 2 and pair_count >= runner.scale_size(1e6):
            (exp_seconds,) = runner.time_calls(lambda: np.exp(exponents, out=out))
            yield result._replace(
                workload="Gauss–Hermite, per node and component",
                baseline_seconds=exp_seconds * pair_count / len(out),
                baseline="one element of np.exp",
            )


@register_benchmark("log_density", Target("log-density"))
def benchmark_log_density(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the log-density of many points against scikit-learn."""

    def time_shape(component_count: int, dimension: int) -> TimingResult:
        arrays = runner.draw_mixtures(component_count, dimension)
        point_count = runner.scale_size(1e7 / component_count / (dimension + 4))
        points = runner.rng.standard_normal((point_count, dimension))
        return runner.compare_timings(
            "log-density",
            f"{point_count} points, K {component_count}, d {dimension}",
            lambda: GaussianMixture(*arrays).log_density(points),
            {"scikit-learn": partial(build_sklearn_mixture(*arrays).score_samples, points)},
        )

    random_shapes = runner.rng.integers(2, [[50, 9], [50, 65]] * runner.scale_size(2)).tolist()
    for shape in [(2, 1), (5, 2), (100, 3), (10, 8), (10, 16), (3, 64), (20, 64), *random_shapes]:
        yield time_shape(*shape)


@register_benchmark(
    "closed_forms",
    Target("Taylor entropy"),
    Target("entropy bounds"),
    declare_check("bounds as K grows", 1),
)
def benchmark_closed_forms(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the Taylor estimate and the bounds against NumPy, and the bounds as K grows."""

    def compute_taylor(weights: Array, means: Array, covariances: Array) -> Array:
        return taylor_entropy(GaussianMixture(weights, means, covariances))

    def compute_bounds(weights: Array, means: Array, covariances: Array) -> Array:
        bounds = entropy_bounds(GaussianMixture(weights, means, covariances))
        return np.array([bounds.lower, bounds.upper])

    random_shapes = runner.rng.integers((2, 1), (60, 9), (runner.scale_size(3), 2)).tolist()
    for component_count, dimension in [(3, 2), (5, 1), (20, 4), (100, 2), (10, 8), *random_shapes]:
        element_count = component_count**2 * dimension
        batch_size = runner.scale_size(3e5 / element_count)
        arrays = runner.draw_mixtures(component_count, dimension, batch_size)
        for workload, function, peer in [
            ("Taylor entropy", compute_taylor, numpy_peers.compute_taylor),
            ("entropy bounds", compute_bounds, numpy_peers.compute_bounds),
        ]:
            yield runner.compare_timings(
                workload,
                f"batch {batch_size}, K {component_count}, d {dimension}",
                partial(function, *arrays),
                {"NumPy": partial(numpy_peers.apply_in_chunks, peer, element_count, *arrays)},
            )
    base_count = runner.scale_size(500, minimum=50)
    small_seconds, large_seconds = runner.time_calls(
        *(partial(compute_bounds, *runner.draw_mixtures(n * base_count, 2)) for n in (1, 4))
    )
    growth = 16 * np.log(4 * base_count) / np.log(base_count)
    case = f"K {base_count} to {4 * base_count}"
    yield TimingResult(
        "bounds as K grows",
        case,
        large_seconds,
        small_seconds * growth,
        "the time for K/4, scaled as K² log K",
    )
