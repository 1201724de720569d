"""Compile every kernel into the cache, by running small examples of the public functions."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from importlib.util import find_spec

import numpy as np

import hermix
from hermix import GaussianMixture
from hermix._parallel import get_thread_count
from hermix._typing import Array
from hermix.kernels.runtime.cache import find_cache_directory
from hermix.tracking import draw_trials, simulate_trials

# The radar needs the `workflow` extra.
lazy from hermix.problems.radar.problem import create_radar_problem, draw_radar_trials
lazy from hermix.problems.search import create_experiment
lazy from hermix.settings.radar import Scenario

_BAR_WIDTH = 30


def _draw_mixture(count: int, dimension: int, *batch_shape: int) -> GaussianMixture:
    """Return overlapping components of different widths."""
    rng, shape = np.random.default_rng(count), (*batch_shape, count)
    means = rng.normal(size=(*shape, dimension)) / dimension**0.5
    covariances = rng.uniform(0.5, 1, (*shape, 1, 1)) * np.eye(dimension)
    return GaussianMixture(np.ones(count), means, covariances)


def _draw_kde(count: int, dimension: int) -> GaussianMixture:
    return GaussianMixture.from_samples(np.random.default_rng(0).normal(size=(count, dimension)), 1)


def _list_pairs() -> list[tuple[GaussianMixture, GaussianMixture]]:
    """Return inputs for the lattices, for Sobol nodes alone and in a batch, and with a spike."""
    pairs = [(_draw_mixture(3, dimension), _draw_mixture(4, dimension)) for dimension in (1, 3, 6)]
    spike = GaussianMixture([1, 1, 1], np.eye(3, 2), [1, 2, 1e-10], "spherical")
    return [*pairs, (_draw_mixture(3, 6, 100), pairs[2][1]), (spike, _draw_mixture(4, 2))]


def _run_entropy() -> None:
    for p, _ in _list_pairs():
        hermix.entropy(p)
    with suppress(hermix.ToleranceError):  # Only a small tolerance uses double precision.
        hermix.entropy(_draw_mixture(2, 6), 1e-7, max_evaluations=1e6)


def _compute_detection(states: Array) -> Array:
    return 0.9 * np.exp(-(states[..., 0] ** 2))


def _run_sensing() -> None:
    for g, _ in _list_pairs()[:3]:
        sensor = g, np.eye(g.dimension), np.eye(g.dimension)
        for detection in (np.linspace(0.1, 0.9, 30).reshape(10, 3), _compute_detection):
            hermix.estimate_information_gain(*sensor, detection, 0.01)


def _run_fixed_rules() -> None:
    for g in (_draw_mixture(3, 3), _draw_mixture(32, 3), _draw_mixture(3, 3, 64)):
        hermix.gauss_hermite_entropy(g, 9)
        hermix.quadrature_entropy(g, hermix.TensorRule(2))
        hermix.taylor_entropy(g)


def _run_optimisers() -> None:
    for degree in (2, 4):
        hermix.HermiteSurrogate.fit(_compute_detection, degree=degree).minimise()
    hermix.minimise_objective(_compute_detection, [-1], [1])


def _run_trackers() -> None:
    problem, rngs = create_experiment().problem, [np.random.default_rng(0)]
    simulations = [(problem, draw_trials(problem, rngs))]
    if find_spec("pydantic"):
        scenario = Scenario(revisits=2)
        simulations.append((create_radar_problem(scenario), draw_radar_trials(scenario, rngs)))
    for simulation in simulations:
        simulate_trials(*simulation, lambda step: hermix.HermiteSurrogate.fit(step.objective))


# A stage starts when the one before it ends, so that the kernels it shares are compiled once.
STAGES: list[dict[str, Callable[[], object]]] = [
    {
        "mixtures": lambda: [_draw_mixture(2, 2).log_density([0, 0]), _draw_kde(2, 2)],
        "large matrices": lambda: _draw_mixture(2, 64),
        "optimisers": _run_optimisers,
    },
    {
        "entropy": _run_entropy,
        "KL divergence": lambda: [hermix.kl_divergence(*pair) for pair in _list_pairs()],
        "distances": lambda: [hermix.estimate_hellinger_distance(*pair) for pair in _list_pairs()],
        "fixed rules": _run_fixed_rules,
        "bounds": lambda: hermix.entropy_bounds(_draw_mixture(2, 2)),
        "reduction": lambda: _draw_mixture(2, 2).reduce_components(1),
        "closed forms": lambda: [
            hermix.compute_l2_distance(_draw_mixture(1, d), _draw_mixture(2, d)) for d in (2, 64)
        ],
        "quantiles": lambda: (g := _draw_mixture(2, 1)).compute_cdf(g.compute_quantile(0.5)),
    },
    {
        "trackers": _run_trackers,
        "information gain": _run_sensing,
        "entropy gradient": lambda: [hermix.estimate_entropy_gradient(p) for p, _ in _list_pairs()],
        "KL gradient": lambda: [hermix.estimate_kl_gradient(*pair) for pair in _list_pairs()],
        "mutual information": lambda: [
            hermix.mutual_information(p, [0]) for p, _ in _list_pairs()[1:]
        ],
        "label information": lambda: [
            hermix.estimate_label_information(p) for p, _ in _list_pairs()
        ],
        "KDEs": lambda: [
            hermix.entropy(g, 0.01)
            for g in (_draw_mixture(2000, 2), *(_draw_kde(3000, d) for d in (1, 2, 6)))
        ],
    },
]


def compile_kernels() -> None:
    """Run `STAGES` on every core, and report the progress on standard error."""
    if (directory := find_cache_directory()) is None:
        raise RuntimeError("no cache directory is writable; set NUMBA_CACHE_DIR to one that is")
    job_count, completed_count = sum(map(len, STAGES)), 0
    pool = ProcessPoolExecutor(get_thread_count())
    try:
        _print_progress(completed_count, job_count)
        for index, stage in enumerate(STAGES):
            for future in as_completed([pool.submit(_run_job, index, name) for name in stage]):
                future.result()
                _print_progress(completed_count := completed_count + 1, job_count)
    finally:
        pool.terminate_workers()  # After Ctrl-C or an error, some are still compiling.
    print(f"The kernels are compiled, and cached under {directory}")


def _run_job(stage_index: int, name: str) -> None:
    STAGES[stage_index][name]()


def _print_progress(completed_count: int, job_count: int) -> None:
    bar = "#" * (_BAR_WIDTH * completed_count // job_count)
    end = "\r" if sys.stderr.isatty() and completed_count < job_count else "\n"
    print(
        f"[{bar:{_BAR_WIDTH}}] {completed_count}/{job_count}", end=end, file=sys.stderr, flush=True
    )
