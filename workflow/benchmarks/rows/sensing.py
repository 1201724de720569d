"""The sensing objectives against the Sobol peer."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import entr

import hermix
from benchmarks.numpy_peers import LOG_2PI
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.sobol_peer import (
    REPLICATE_COUNT,
    MixtureArrays,
    Replicates,
    SobolPeer,
    build_log_densities,
    build_log_density,
    integrate_components,
)
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import GaussianMixture
from hermix._typing import Array

_PEAK_DETECTION = 0.95
_GAIN, _POSTERIOR = "information gain", "expected posterior entropy"
_FUNCTION, _GROWTH = "information gain with a detection function", "information gain as K grows"
_CLOSED_FORM = "information gain of a Gaussian beam, given as a function"
_CHUNK_ELEMENTS = 2**16  # Of the table of likelihoods, which then stays in cache.


def _append_noise(belief: MixtureArrays, measurement_count: int) -> MixtureArrays:
    """Return the joint distribution of the state and of unit measurement noise."""
    weights, means, covariances = belief
    joint_covariances = [block_diag(matrix, np.eye(measurement_count)) for matrix in covariances]
    return weights, np.pad(means, [(0, 0), (0, measurement_count)]), np.array(joint_covariances)


def _create_sensing_peer(
    belief: MixtureArrays, jacobian: Array, detection: Array, is_gain: bool
) -> SobolPeer:
    """Score the actions of `detection` (A, K). All of them share the nodes and the densities."""
    (weights, means, covariances), (measurement_count, dimension) = belief, jacobian.shape
    joint = _append_noise(belief, measurement_count)

    def estimate_objective(nodes: Array) -> Replicates:
        innovations = jacobian @ covariances @ jacobian.T + np.eye(measurement_count)
        tabulate_states = build_log_densities(*belief)
        tabulate_measurements = build_log_densities(weights, means @ jacobian.T, innovations)
        miss_probabilities = 1 - detection @ weights[:, None]

        def compute_terms(points: Array) -> Array:
            states, noise = points[:dimension], points[dimension:]
            densities = np.exp(tabulate_states(states))
            prior, detected = densities.sum(axis=0), detection @ densities
            evidence = detection @ np.exp(tabulate_measurements(jacobian @ states + noise))
            log_miss = np.log((prior - detected) / miss_probabilities)
            log_detection = np.log(detected / evidence) - (noise**2 + LOG_2PI).sum(axis=0) / 2
            probabilities = detection.repeat(len(prior) // len(weights), axis=1)
            log_posterior = log_miss + probabilities * (log_detection - log_miss)
            return log_posterior - np.log(prior) if is_gain else -log_posterior

        return integrate_components(joint, nodes, compute_terms, 0 if is_gain else 0.5)

    return SobolPeer(joint[1].shape, estimate_objective)


def _time_sensing(
    runner: BenchmarkRunner, component_count: int, action_count: int, dimension: int
) -> Iterator[TimingResult]:
    """Time beams aimed at random, with one detection probability for each component."""
    arrays = runner.draw_mixtures(component_count, dimension)
    jacobian = runner.rng.standard_normal((dimension // 2, dimension))
    aims = arrays[1].std() * runner.rng.standard_normal((action_count, 1, dimension))
    detection = _PEAK_DETECTION * np.exp(-((arrays[1] - aims) ** 2).sum(axis=-1) / 2)

    def score_actions(function: Callable[..., Array | hermix.Estimate]) -> Array:
        result = function(GaussianMixture(*arrays), jacobian, np.eye(len(jacobian)), detection)
        return np.asarray(getattr(result, "value", result))

    functions: dict[str, Callable[..., Array | hermix.Estimate]] = {
        _GAIN: hermix.estimate_information_gain,
        _POSTERIOR: hermix.expected_posterior_entropy,
    }
    for workload, function in functions.items():
        yield runner.compare_with_sobol(
            workload,
            f"K {component_count}, {action_count} actions, d {dimension}",
            partial(score_actions, function),
            _create_sensing_peer(arrays, jacobian, detection, is_gain=workload == _GAIN),
        )


@register_benchmark("sensing", Target(_GAIN), Target(_POSTERIOR))
def benchmark_sensing(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time both objectives in two and four dimensions."""
    shapes = [(3, 1, 2), (3, 30, 4), (5, 300, 2), (30, 1, 4), (30, 30, 2), (300, 30, 4)]
    for shape in shapes[: runner.scale_size(len(shapes))]:
        yield from _time_sensing(runner, *shape)


def create_detection_peer(
    belief: MixtureArrays,
    jacobian: Array,
    compute_detection: Callable[[Array], Array],
    build_evidence: Callable[[], tuple[float, Callable[[Array], Array]]],
) -> SobolPeer:
    """Estimate the gain of a sensor with unit noise, whose detection depends on the state.

    `build_evidence` returns, in closed form, the probability of a detection and the log-density of
    a detection at measurements (m, N). So the peer needs no nested integral, whereas hermix gets
    only `compute_detection`.
    """
    measurement_count, dimension = jacobian.shape
    joint = _append_noise(belief, measurement_count)

    def estimate_gain(nodes: Array) -> Replicates:
        probability, compute_log_evidence = build_evidence()

        def compute_terms(points: Array) -> Array:
            states, noise = points[:dimension], points[dimension:]
            p = compute_detection(states.T)
            log_noise = -(noise**2 + LOG_2PI).sum(axis=0) / 2
            log_ratios = log_noise - compute_log_evidence(jacobian @ states + noise)
            return p * log_ratios - entr(p) - entr(1 - p) + entr(1 - probability)

        return integrate_components(joint, nodes, compute_terms)

    return SobolPeer(joint[1].shape, estimate_gain)


def _create_nested_peer(
    belief: MixtureArrays, jacobian: Array, compute_detection: Callable[[Array], Array]
) -> SobolPeer:
    """Estimate the gain of one measurement with unit noise, for any detection function.

    The inner integral, over the states that could give a measurement, reuses a replicate's states.
    """
    weights, means, covariances = belief

    def estimate_replicate(nodes: Array, factors: Array) -> float:
        states = np.concatenate((factors @ nodes[:, :-1] + means[..., None]).mT)
        noise, masses = nodes[:, -1].ravel(), weights.repeat(nodes.shape[-1]) / nodes.shape[-1]
        p, predicted = compute_detection(states), states @ jacobian[0]
        detected, measured = masses * p, predicted + noise
        evidence = np.concatenate(
            [
                np.exp(-np.square(part[:, None] - predicted) / 2) @ detected
                for part in np.array_split(measured, -(-(len(p) ** 2) // _CHUNK_ELEMENTS))
            ]
        )
        terms = p * (-(noise**2) / 2 - np.log(evidence)) - entr(p) - entr(1 - p)
        return masses @ terms + entr(1 - detected.sum())

    def estimate_gain(nodes: Array) -> Replicates:
        factors, parts = np.linalg.cholesky(covariances), np.split(nodes, REPLICATE_COUNT, axis=-1)
        return Replicates(
            np.array([[[estimate_replicate(part, factors) for part in parts]]]), np.nan
        )

    return SobolPeer((len(weights), means.shape[1] + 1), estimate_gain)


def _time_gaussian_beam(runner: BenchmarkRunner, component_count: int) -> Iterator[TimingResult]:
    weights, means, covariances = arrays = runner.draw_mixtures(component_count, 2)
    jacobian, aim = runner.rng.standard_normal((1, 2)), runner.rng.standard_normal(2)

    def compute_detection(states: Array) -> Array:
        squares = (states[..., 0] - aim[0]) ** 2 + (states[..., 1] - aim[1]) ** 2
        return _PEAK_DETECTION * np.exp(-squares / 2)

    def build_evidence() -> tuple[float, Callable[[Array], Array]]:
        log_overlaps = build_log_densities(weights, means, covariances + np.eye(2))(aim[:, None])
        detected_weights = _PEAK_DETECTION * 2 * np.pi * np.exp(log_overlaps[:, 0])
        gains = covariances @ np.linalg.inv(covariances + np.eye(2))
        return detected_weights.sum(), build_log_density(
            detected_weights,
            (means + np.matvec(gains, aim - means)) @ jacobian.T,
            jacobian @ gains @ jacobian.T + 1,
        )

    def estimate_gain() -> Array:
        belief = GaussianMixture(*arrays)
        return hermix.estimate_information_gain(belief, jacobian, [[1]], compute_detection).value

    peer = create_detection_peer(arrays, jacobian, compute_detection, build_evidence)
    case, nested_peer = (
        f"K {component_count}",
        _create_nested_peer(arrays, jacobian, compute_detection),
    )
    yield runner.compare_with_sobol(_FUNCTION, case, estimate_gain, nested_peer)
    result = runner.compare_with_sobol(_CLOSED_FORM, case, estimate_gain, peer)
    yield result._replace(baseline="Sobol nodes with that beam's closed form")


@register_benchmark(
    "detection", Target(_FUNCTION), declare_check(_CLOSED_FORM, 1), declare_check(_GROWTH, 1)
)
def benchmark_detection(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time a detection probability that depends on the state, and the growth in K."""
    for component_count in (1, 3, 5, 10, 30):
        yield from _time_gaussian_beam(runner, component_count)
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
        case, baseline = f"K {component_count}, d {dimension}", "25 times the time for K/5"
        yield TimingResult(_GROWTH, case, large_seconds, 25 * small_seconds, baseline)
