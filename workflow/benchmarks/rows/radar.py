"""The radar's objective, against the same formulas in batched NumPy."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from benchmarks import numpy_peers
from benchmarks.registry import Target, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix._typing import Array
from hermix.problems.radar.policies import POLICIES
from hermix.problems.radar.problem import create_radar_problem, draw_radar_trials
from hermix.problems.radar.sensor import RadarSensor
from hermix.settings.radar import Scenario
from hermix.tracking.simulation import iterate_revisits
from hermix.tracking.step import Step


def _compute_linearisation(step: Step) -> list[Array]:
    """Return each hypothesis's measurement offset, Jacobian H and covariance H C Hᵀ."""
    prediction = step.predict_measurement(np.zeros((1, 2)))
    offsets, jacobians = prediction.offsets[:, 0], prediction.jacobians[:, 0]
    return [offsets, jacobians, jacobians @ step.belief.covariances @ jacobians.mT]


def _compute_posteriors(step: Step, linearisation: list[Array], u: Array) -> list[Array]:
    """Return the probability of each outcome, and its weights, means and covariances, in NumPy.

    Arrays run over (trial, action, outcome, hypothesis), where they vary.
    """
    scenario, sensor, belief = step.scenario, cast(RadarSensor, step.problem.sensor), step.belief
    weights, means, covariances = belief.weights, belief.means, belief.covariances
    offsets, jacobians, projected_covariances = linearisation
    nodes, node_weights = numpy_peers.get_tensor_rule(scenario.detection_order, 2)
    points = offsets[..., None] + np.linalg.cholesky(projected_covariances) @ nodes.T
    errors = (points[:, None] - sensor.action_map(u)[:, None, :, None]) / sensor.widths[:, None]
    gain = np.exp(-(errors**2).sum(axis=-2) / 2)
    detection = scenario.false_alarm ** (1 / (1 + 10 ** (scenario.snr / 10) * gain)) @ node_weights

    innovations = projected_covariances + np.diag(sensor.deviations**2)
    inverses, (nodes, node_weights) = np.linalg.inv(innovations), numpy_peers.get_tensor_rule(3, 2)
    gains = (covariances @ jacobians.mT @ inverses)[..., :2, :]
    measured = offsets[:, :, None] + nodes @ np.linalg.cholesky(innovations).mT
    residuals = measured.reshape(len(weights), 1, -1, 2) - offsets[:, :, None]
    logs = (
        -(residuals @ inverses * residuals).sum(-1) - np.linalg.slogdet(innovations)[1][..., None]
    )
    detected, missed = weights[:, None] * detection, weights[:, None] * (1 - detection)
    probabilities = np.dstack(
        [missed.sum(-1), (detected[..., None] * node_weights).reshape(*detected.shape[:2], -1)]
    )
    posterior_weights = (
        np.concatenate([missed[:, :, None], detected[:, :, None] * np.exp(logs.mT / 2)[:, None]], 2)
        + 1e-300
    )
    shifts = np.pad((residuals @ gains.mT).swapaxes(1, 2), [(0, 0), (1, 0), (0, 0), (0, 0)])
    prior = covariances[..., :2, :2]
    widths = np.stack([prior, prior - gains @ innovations @ gains.mT], 1)[
        :, np.sign(range(posterior_weights.shape[2]))
    ]
    return [
        probabilities,
        (posterior_weights / posterior_weights.sum(axis=-1, keepdims=True)).reshape(
            -1, posterior_weights.shape[-1]
        ),
        *(
            np.repeat(part, len(u), axis=0).reshape(-1, *part.shape[2:])
            for part in (means[:, None, :, :2] + shifts, widths)
        ),
    ]


def _compute_objective(step: Step, linearisation: list[Array], u: Array) -> Array:
    """Compute the objective with one NumPy call for all the posteriors."""
    probabilities, weights, means, covariances = _compute_posteriors(step, linearisation, u)
    entropies = numpy_peers.compute_gauss_hermite(
        weights, means, covariances, step.scenario.entropy_order
    )
    return (probabilities * entropies.reshape(probabilities.shape)).sum(axis=-1)


def _simulate_step(runner: BenchmarkRunner) -> Step:
    """Return the tenth step of a batch of real trials."""
    scenario = Scenario(revisits=10)
    trials = draw_radar_trials(scenario, runner.rng.spawn(runner.scale_size(10)))
    *_, revisit = iterate_revisits(create_radar_problem(scenario), trials, POLICIES["predicted"])
    return revisit.step


@register_benchmark("radar", Target("the radar's objective"))
def benchmark_radar(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the objective at as many actions as a surrogate needs, and on the whole grid."""
    step = _simulate_step(runner)
    for u in step.grid[::9].copy(), step.grid.copy():  # The objective of `grid` itself is cached.
        yield runner.compare_timings(
            "the radar's objective",
            f"{len(step.random)} trials, {len(u)} actions",
            partial(step.objective, u),
            {"NumPy": partial(_compute_objective, step, _compute_linearisation(step), u)},
            atol=1e-7,
        )
