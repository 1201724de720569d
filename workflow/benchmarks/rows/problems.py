"""The objective, the tracker and the trajectory reader of users' own sensing problems."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import hermix
from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix._typing import Array
from hermix.io.trajectories import read_recording
from hermix.problems import search
from hermix.tracking import Problem, draw_trials, simulate_trials
from hermix.tracking.policies import choose_random_action, plan_two_steps
from hermix.tracking.problem import build_grid
from hermix.tracking.simulation import iterate_revisits
from hermix.tracking.trials import Trials

_GAIN_TOLERANCE = 0.03  # nats: about the error of the fixed nodes.
_GRID_SPACING = search.MEASUREMENT_NOISE / 2


def _draw_search_trials(runner: BenchmarkRunner, count: int) -> tuple[Problem, Trials]:
    """Return the `search` problem, and trials of three revisits."""
    problem = search.create_experiment().problem
    trials = draw_trials(problem, runner.rng.spawn(count))
    return problem, trials._replace(states=trials.states[:3])


@register_benchmark(
    "problems",
    declare_check("objective of a search", 10),
    Target("Gaussian-sum tracker"),
    declare_check("lookahead trials, batched", 1),
    declare_check("trajectory file", 0.1),
)
def benchmark_problems(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time each part of the `search` problem against the plain way to do it."""
    yield _time_objective(runner)
    yield _time_tracker(runner)
    yield _time_lookahead(runner)
    yield _time_trajectory_file(runner)


def _time_objective(runner: BenchmarkRunner) -> TimingResult:
    problem, trials = _draw_search_trials(runner, 1)
    step = next(iterate_revisits(problem, trials, choose_random_action)).step
    belief, sensor, actions = step.belief[0], problem.sensor, step.hypotheses[0]

    def estimate_objective() -> Array:
        gain = hermix.estimate_information_gain(
            belief,
            np.eye(2),
            search.MEASUREMENT_NOISE**2 * np.eye(2),
            lambda states: sensor.compute_detection_probability(states, actions[:, None]),
            tol=_GAIN_TOLERANCE,
        )
        return -gain.value[None]

    return runner.compare_timings(
        "objective of a search",
        f"{len(actions)} actions",
        partial(step.objective, actions),
        {"estimate_information_gain": estimate_objective},
        atol=2 * _GAIN_TOLERANCE,
    )


def _time_tracker(runner: BenchmarkRunner) -> TimingResult:
    """Time a prediction and a miss against a grid that resolves the measurement noise."""
    problem, trials = _draw_search_trials(runner, track_count := runner.scale_size(25))
    sensor, tracker, prior = problem.sensor, problem.tracker, search.build_prior()
    actions = prior.sample(track_count, rng=runner.rng)
    point_count = int(2 * search.HALF_WIDTH / _GRID_SPACING) + 1
    points = build_grid(*problem.bounds, point_count)
    masses = np.exp(prior.log_density(points)).reshape(point_count, point_count)

    def update_mixtures() -> Array:
        misses = np.full((track_count, 1, 2), np.nan)
        return tracker.update(tracker.predict(trials.prior), misses, sensor, actions).mean

    def update_grid(action: Array) -> Array:
        predicted = gaussian_filter(masses, search.DRIFT / _GRID_SPACING).ravel()
        posterior = predicted * (1 - sensor.compute_detection_probability(points, action))
        return posterior @ points / posterior.sum()

    return runner.compare_timings(
        "Gaussian-sum tracker",
        f"{track_count} tracks",
        update_mixtures,
        {"grid filter": lambda: np.array([update_grid(action) for action in actions])},
        atol=search.MEASUREMENT_NOISE,
    )


def _time_lookahead(runner: BenchmarkRunner) -> TimingResult:
    trial_count = runner.scale_size(10, minimum=2)
    singles = [_draw_search_trials(runner, 1) for _ in range(trial_count)]
    seconds = runner.time_calls(
        partial(simulate_trials, *_draw_search_trials(runner, trial_count), plan_two_steps),
        lambda: [simulate_trials(*single, plan_two_steps) for single in singles],
    )
    case = f"{trial_count} trials"
    return TimingResult(
        "lookahead trials, batched", case, seconds[0], seconds[1], "one trial at a time"
    )


def _time_trajectory_file(runner: BenchmarkRunner) -> TimingResult:
    row_count = runner.scale_size(50_000)
    table = np.column_stack([np.arange(row_count), runner.rng.normal(0, 1e4, (row_count, 2))])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tracks.csv")
        np.savetxt(path, table, "%.8g", ",", header="time,x,y", comments="")
        return runner.compare_timings(
            "trajectory file",
            f"{row_count} rows",
            lambda: read_recording(path, columns=["x", "y"]).sample_states(runner.rng),
            {"numpy.genfromtxt": lambda: np.genfromtxt(path, delimiter=",", skip_header=1)[:, 1:]},
        )
