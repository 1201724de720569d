"""The radar objective and a whole replanning step."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from benchmarks import numpy_peers
from benchmarks.registry import Target, register_benchmark
from benchmarks.release import RELEASE, time_release
from benchmarks.timing import BenchmarkRunner, Call, TimingResult
from hermix._typing import Array
from hermix.problems.radar.policies import POLICIES
from hermix.problems.radar.problem import create_radar_problem, draw_radar_trials
from hermix.problems.radar.sensor import RadarSensor
from hermix.settings.radar import Scenario
from hermix.studies.radar.trials import run_trials
from hermix.tracking import draw_trials
from hermix.tracking.protocols import Policy
from hermix.tracking.simulation import create_initial_state, iterate_revisits, select_action
from hermix.tracking.step import Step

PLAIN_LOOP = "plain loop"

_RELEASE_IMPORTS = """
from hermix.radar.policies import BUILT_IN as POLICIES
from hermix.settings.radar import Scenario
from hermix.studies.trials import run_trials
"""


def _compute_linearisation(step: Step) -> list[Array]:
    """Return each hypothesis's measurement offset, Jacobian H and covariance H C Hᵀ."""
    prediction = step.predict_measurement(np.zeros((1, 2)))
    offsets, jacobians = prediction.offsets[:, 0], prediction.jacobians[:, 0]
    return [offsets, jacobians, jacobians @ step.belief.covariances @ jacobians.mT]


def _compute_posteriors(
    step: Step, linearisation: list[Array], u: Array, trial_slice: slice
) -> list[Array]:
    """Return the probability of each outcome, and its weights, means and covariances, in NumPy.

    Arrays run over (trial, action, outcome, hypothesis), where they vary.
    """
    scenario, sensor, belief = step.scenario, cast(RadarSensor, step.problem.sensor), step.belief
    weights, means, covariances = (
        a[trial_slice] for a in (belief.weights, belief.means, belief.covariances)
    )
    offsets, jacobians, projected_covariances = (a[trial_slice] for a in linearisation)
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


def compute_batched_objective(step: Step, linearisation: list[Array], u: Array) -> Array:
    """Compute the objective with one NumPy call for all the posteriors."""
    probabilities, weights, means, covariances = _compute_posteriors(
        step, linearisation, u, slice(None)
    )
    entropies = numpy_peers.compute_gauss_hermite(
        weights, means, covariances, step.scenario.entropy_order
    )
    return (probabilities * entropies.reshape(probabilities.shape)).sum(axis=-1)


def compute_looped_objective(step: Step, linearisation: list[Array], u: Array) -> Array:
    """Compute the objective with one NumPy call for each posterior."""
    values, order = np.zeros((len(step.random), len(u))), step.scenario.entropy_order
    for trial, action in np.ndindex(values.shape):
        probabilities, *parts = _compute_posteriors(
            step, linearisation, u[action, None], slice(trial, trial + 1)
        )
        for n, probability in enumerate(probabilities.ravel()):
            weights, means, covariances = (part[n, None] for part in parts)
            values[trial, action] += (
                probability
                * numpy_peers.compute_gauss_hermite(weights, means, covariances, order)[0]
            )
    return values


def _simulate_step(runner: BenchmarkRunner) -> Step:
    """Return the tenth step of a batch of real trials."""
    scenario = Scenario(revisits=10)
    trials = draw_radar_trials(scenario, runner.rng.spawn(runner.scale_size(10)))
    *_, revisit = iterate_revisits(create_radar_problem(scenario), trials, POLICIES["predicted"])
    return revisit.step


def time_looped_evaluation(runner: BenchmarkRunner) -> float:
    """Return the plain loop's time in seconds for one evaluation of the objective."""
    step = _simulate_step(runner)
    u = step.grid[::9].copy()
    (seconds,) = runner.time_calls(
        partial(compute_looped_objective, step, _compute_linearisation(step), u)
    )
    return seconds / len(step.random) / len(u)


@register_benchmark(
    "radar",
    Target("radar objective", "worst", 300),
    Target("radar objective, batched", "worst", 5),
    Target("one replanning step", "worst", 100),
)
def benchmark_radar(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the objective and a whole step against NumPy."""
    step = _simulate_step(runner)
    problem, u = step.problem, step.grid[::9].copy()
    for workload, baseline, peer in [
        ("radar objective", PLAIN_LOOP, compute_looped_objective),
        ("radar objective, batched", "NumPy", compute_batched_objective),
    ]:
        yield runner.compare_timings(
            workload,
            f"{len(step.random) * len(u)} evaluations",
            partial(step.objective, u),
            {baseline: partial(peer, step, _compute_linearisation(step), u)},
            atol=1e-7,
        )
    state = create_initial_state(problem, draw_trials(problem, [runner.rng]))
    state = state._replace(belief=step.belief[:1])

    def plan_step(policy: Policy, is_looped: bool) -> Array:
        step = Step(problem, state, np.zeros((1, 2)))
        if is_looped:
            step.objective = partial(compute_looped_objective, step, _compute_linearisation(step))  # type: ignore[method-assign]
        return select_action(policy, step)[0]

    for case, name in (("surrogate", "hermite"), ("direct search", "grid")):
        plan = partial(plan_step, POLICIES[name])
        peers: dict[str, Call] = {PLAIN_LOOP: partial(plan, is_looped=True)}
        yield runner.compare_timings(
            "one replanning step", case, partial(plan, is_looped=False), peers, atol=1e-5
        )


@register_benchmark("radar_trials", Target("radar trials with diagnostics", "worst", 2))
def benchmark_radar_trials(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time trial clusters under all built-in policies against release 0.1.0."""
    cluster_count = runner.scale_size(5)
    expected, release_seconds = time_release(
        "run_trials(Scenario(), POLICIES, 0, range(cluster_count)).detected.mean().item()",
        {"cluster_count": cluster_count},
        warm_up_variables={"cluster_count": 1},
        setup=_RELEASE_IMPORTS,
    )
    call = partial(run_trials, Scenario(), POLICIES, 0, range(cluster_count))
    np.testing.assert_allclose(call().detected.mean(), expected, atol=0.01)
    case = f"{cluster_count} trial clusters"
    yield TimingResult(
        "radar trials with diagnostics", case, runner.time_calls(call)[0], release_seconds, RELEASE
    )
