"""Threads, whole Snakemake runs and compilation."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hermix
from benchmarks.registry import Target, register_benchmark
from benchmarks.release import RELEASE, get_release_directory
from benchmarks.rows.radar import PLAIN_LOOP, time_looped_evaluation
from benchmarks.timing import BenchmarkRunner, Call, TimingResult, time_command
from hermix.io.results import read_result
from hermix.pipeline import PACKAGE, SNAKEFILE
from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Radar, Scenario
from hermix.studies.radar.trials import run_trials
from hermix.tracking.problem import GRID_POINTS

_FIRST_CALL = "import hermix; hermix.entropy(hermix.GaussianMixture([1, 1], [0, 1], [1, 2]))"


@register_benchmark("threads", Target("two threads", "worst", 1.8), single_core=False)
def benchmark_threads(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time a large batch and a radar job on two threads and on one."""

    def call_with_threads(thread_count: int, call: Call) -> None:
        with hermix.threads(thread_count):
            call()

    arrays = runner.draw_mixtures(10, 3, runner.scale_size(20_000))
    clusters = range(runner.scale_size(Radar().clusters_per_job))
    calls: dict[str, Call] = {
        "a large batch": lambda: hermix.gauss_hermite_entropy(hermix.GaussianMixture(*arrays), 5),
        "a radar job": partial(run_trials, Scenario(), POLICIES, 0, clusters),
    }
    for case, call in calls.items():
        parallel_seconds, serial_seconds = runner.scale_duration(10).time_calls(
            partial(call_with_threads, 2, call), partial(call_with_threads, 1, call)
        )
        yield TimingResult("two threads", case, parallel_seconds, serial_seconds, "one thread")


@register_benchmark(
    "runs",
    Target("snakemake paper", "worst", 50),
    Target("a rerun with nothing to do", "worst", 0.5),
    single_core=False,
)
def benchmark_workflow(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time one replication of the paper in an empty directory, and then a rerun."""
    with tempfile.TemporaryDirectory() as directory:
        empty_snakefile, config = (
            Path(directory, "empty.smk"),
            Path(directory, "config/config.yaml"),
        )
        # Without an input, Snakemake would run the rule every time.
        empty_snakefile.write_text("rule all:\n    input: 'empty.smk'\n")
        config.parent.mkdir()
        cluster_count = runner.scale_size(Radar().clusters, minimum=2)
        config.write_text(f"radar: {{clusters: {cluster_count}, replications: 1}}")

        def time_snakemake(snakefile: str | Path, *targets: str) -> float:
            options = "--cores", "2", "--snakefile", snakefile, "--directory", directory
            return time_command(sys.executable, "-m", "snakemake", *targets, *options)

        seconds = time_snakemake(SNAKEFILE, "paper")
        counts = read_result(Path(directory, "results/radar/paper.nc")).evaluations
        # The diagnostics add the grid and the chosen action, but reuse the direct search's grid.
        counts = counts.where(counts.policy == "grid", counts + GRID_POINTS**2) + 1
        evaluation_count = float(counts.sum()) * Scenario().revisits
        loop_seconds = evaluation_count * time_looped_evaluation(runner) / 2
        case = f"{evaluation_count:.0f} evaluations"
        yield TimingResult("snakemake paper", case, seconds, loop_seconds, PLAIN_LOOP)
        rerun_seconds, empty_seconds = runner.scale_duration(10).time_calls(
            partial(time_snakemake, SNAKEFILE, "paper"), partial(time_snakemake, empty_snakefile)
        )
        yield TimingResult(
            "a rerun with nothing to do", "paper", rerun_seconds, empty_seconds, "an empty workflow"
        )


@register_benchmark("compilation", Target("first entropy call", "worst", 2), single_core=False)
def benchmark_compilation(_: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the first `entropy` call of a new process, with an empty and a full numba cache."""

    def time_first_call(import_path: Path, cache: str) -> float:
        return time_command(
            sys.executable, "-c", _FIRST_CALL, NUMBA_CACHE_DIR=cache, PYTHONPATH=str(import_path)
        )

    with tempfile.TemporaryDirectory() as cache:
        cold_seconds, warm_seconds = (time_first_call(PACKAGE.parent, cache) for _ in range(2))
        yield TimingResult(
            "a first call, from the cache", "entropy", warm_seconds, cold_seconds, "compiling"
        )
        release_seconds = time_first_call(get_release_directory() / "workflow", f"{cache}/release")
    yield TimingResult("first entropy call", "K 2, d 1", cold_seconds, release_seconds, RELEASE)
