"""The sensing objectives against Monte Carlo of equal accuracy."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import entr

import hermix
from benchmarks.numpy_peers import LOG_2PI
from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import GaussianMixture
from hermix._typing import Array

type MixtureArrays = tuple[Array, Array, Array]

_CHUNK_ELEMENTS = 2**16  # Of the largest temporary, which then stays in cache.
_MIN_CHUNK_LENGTH = 256
_PEAK_DETECTION = 0.95


def _build_density_table(weights: Array, means: Array, covariances: Array) -> Callable[..., Array]:
    """Return a function from points (N, d) to weighted densities (N, K), by one matrix product."""
    precisions, (rows, columns) = np.linalg.inv(covariances), np.triu_indices(means.shape[1])
    linear = np.matvec(precisions, means)
    log_determinants = np.linalg.slogdet(covariances)[1] + means.shape[1] * LOG_2PI
    constant = np.log(weights) - (np.vecdot(linear, means) + log_determinants) / 2
    quadratic = -precisions[:, rows, columns] * np.where(rows == columns, 0.5, 1)
    coefficients = np.column_stack([quadratic, linear, constant]).T

    def tabulate_densities(points: Array) -> Array:
        products = points[:, rows] * points[:, columns]
        return np.exp(np.column_stack([products, points, np.ones(len(points))]) @ coefficients)

    return tabulate_densities


class _SensingSampler:
    """Monte Carlo for a sensor with unit noise. All actions share the samples and densities."""

    def __init__(self, arrays: MixtureArrays, jacobian: Array, rng: np.random.Generator) -> None:
        self.weights, self.means, covariances = arrays
        self.factors, self.jacobian, self.rng = np.linalg.cholesky(covariances), jacobian, rng
        innovations = jacobian @ covariances @ jacobian.T + np.eye(len(jacobian))
        self.tabulate_states = _build_density_table(*arrays)
        self.tabulate_measurements = _build_density_table(
            self.weights, self.means @ jacobian.T, innovations
        )

    def draw_states(self, count: int) -> tuple[Array, Array]:
        """Return the components and states of `count` samples."""
        indices = self.rng.choice(len(self.weights), count, p=self.weights)
        normals = self.rng.standard_normal((count, self.means.shape[1]))
        return indices, self.means[indices] + np.matvec(self.factors[indices], normals)

    def draw_terms(self, detection: Array, is_gain: bool, count: int) -> Array:
        """Return `count` terms for each action, shape (count, actions)."""
        miss_probabilities = 1 - detection @ self.weights
        detection = np.ascontiguousarray(detection.T)
        terms = np.empty((count, detection.shape[1]))
        step = max(_CHUNK_ELEMENTS // max(detection.shape), _MIN_CHUNK_LENGTH)
        for first in range(0, count, step):
            indices, states = self.draw_states(min(step, count - first))
            noise = self.rng.standard_normal((len(states), len(self.jacobian)))
            log_noise = -(noise**2 + LOG_2PI).sum(axis=1, keepdims=True) / 2
            densities = self.tabulate_states(states)
            prior, detected = densities.sum(axis=1, keepdims=True), densities @ detection
            evidence = self.tabulate_measurements(states @ self.jacobian.T + noise) @ detection
            log_miss = np.log((prior - detected) / miss_probabilities)
            log_detection = np.log(detected / evidence) + log_noise
            log_posterior = log_miss + detection[indices] * (log_detection - log_miss)
            terms[first : first + step] = (
                log_posterior - np.log(prior) if is_gain else -log_posterior
            )
        return terms


def _time_sensing(
    runner: BenchmarkRunner, component_count: int, action_count: int, dimension: int
) -> Iterator[TimingResult]:
    """Time beams aimed at random. Monte Carlo is sized for the action of largest variance."""
    arrays = runner.draw_mixtures(component_count, dimension)
    jacobian, noise = (
        runner.rng.standard_normal((dimension // 2, dimension)),
        np.eye(dimension // 2),
    )
    aims = arrays[1].std() * runner.rng.standard_normal((action_count, 1, dimension))
    detection = _PEAK_DETECTION * np.exp(-((arrays[1] - aims) ** 2).sum(axis=-1) / 2)
    sampler = _SensingSampler(arrays, jacobian, runner.rng)

    def time_objective(function: Callable[..., Array | hermix.Estimate]) -> TimingResult:
        is_gain = function is hermix.estimate_information_gain
        draw_terms = partial(sampler.draw_terms, detection, is_gain)
        action = draw_terms(1000).var(axis=0).argmax()

        def score_actions() -> float:
            result = function(GaussianMixture(*arrays), jacobian, noise, detection)
            return np.asarray(getattr(result, "value", result))[action]

        return runner.compare_with_monte_carlo(
            function.__name__,
            f"K {component_count}, {action_count} actions, d {dimension}",
            score_actions,
            lambda count: draw_terms(count)[:, action],
            sample_count=4000,
        )

    yield time_objective(hermix.expected_posterior_entropy)
    yield time_objective(hermix.estimate_information_gain)


@register_benchmark(
    "sensing",
    Target("expected_posterior_entropy", "median", 300),
    Target("estimate_information_gain", "median", 300),
)
def benchmark_sensing(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time both objectives against batched Monte Carlo, in two and four dimensions."""
    for row, component_count in enumerate((3, 30, runner.scale_size(300, minimum=60))):
        for column, action_count in enumerate((1, 30, runner.scale_size(1000, minimum=60))):
            dimension = 4 if (row + column) % 2 else 2
            yield from _time_sensing(runner, component_count, action_count, dimension)


def _time_detection_function(runner: BenchmarkRunner, component_count: int) -> TimingResult:
    """Time a Gaussian beam. Only the baseline uses its closed form, and so needs no nesting."""
    weights, means, covariances = arrays = runner.draw_mixtures(component_count, 2)
    jacobian, aim = runner.rng.standard_normal((1, 2)), runner.rng.standard_normal(2)
    sampler = _SensingSampler(arrays, jacobian, runner.rng)
    overlaps = _build_density_table(weights, means, covariances + np.eye(2))(aim[None])[0]
    detected_weights = _PEAK_DETECTION * 2 * np.pi * overlaps
    gains = covariances @ np.linalg.inv(covariances + np.eye(2))
    tabulate_detections = _build_density_table(
        detected_weights,
        (means + np.matvec(gains, aim - means)) @ jacobian.T,
        jacobian @ gains @ jacobian.T + 1,
    )

    def compute_detection(states: Array) -> Array:
        squares = (states[..., 0] - aim[0]) ** 2 + (states[..., 1] - aim[1]) ** 2
        return _PEAK_DETECTION * np.exp(-squares / 2)

    def draw_terms(count: int) -> Array:
        states, noise = sampler.draw_states(count)[1], runner.rng.standard_normal(count)
        p = compute_detection(states)
        evidence = tabulate_detections(states @ jacobian.T + noise[:, None])
        log_ratios = -(noise**2 + LOG_2PI) / 2 - np.log(evidence.sum(axis=1))
        return p * log_ratios - entr(p) - entr(1 - p) + entr(1 - detected_weights.sum())

    return runner.compare_with_monte_carlo(
        "information gain, detection function",
        f"K {component_count}",
        lambda: hermix.estimate_information_gain(
            GaussianMixture(*arrays), jacobian, [[1]], compute_detection
        ),
        draw_terms,
    )


@register_benchmark(
    "detection",
    Target("information gain, detection function", "median", 10),
    Target("information gain as K grows", "worst", 1),
)
def benchmark_detection(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time a detection probability that depends on the state, and the growth in K."""
    for component_count in (3, 10, 30):
        yield _time_detection_function(runner, component_count)
    component_count = runner.scale_size(300, minimum=60)
    for dimension in (2, 4):
        arrays = runner.draw_mixtures(component_count, dimension)
        detection = runner.rng.random((10, component_count))

        def score_actions(arrays: MixtureArrays, detection: Array, step: int) -> None:
            weights, means, covariances = (array[::step] for array in arrays)
            belief = GaussianMixture(weights, means, covariances)
            jacobian = np.eye(1, belief.dimension)
            hermix.estimate_information_gain(belief, jacobian, [[1]], detection[:, ::step])

        calls = (partial(score_actions, arrays, detection, step) for step in (1, 5))
        large_seconds, small_seconds = runner.time_calls(*calls)
        yield TimingResult(
            "information gain as K grows",
            f"K {component_count}, d {dimension}",
            large_seconds,
            25 * small_seconds,
            "25 of a fifth the size",
        )
