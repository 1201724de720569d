"""Threads, whole Snakemake runs and compilation."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import hermix
from benchmarks.registry import declare_check, register_benchmark
from benchmarks.timing import BenchmarkRunner, Call, TimingResult, time_command
from hermix.pipeline import PACKAGE, SNAKEFILE
from hermix.problems.radar.policies import POLICIES
from hermix.settings.radar import Radar, Scenario
from hermix.studies.radar.trials import run_trials

_CACHED_CALL = "a first call with a full kernel cache"
_FIRST_CALL = "import hermix; hermix.entropy(hermix.GaussianMixture([1, 1], [0, 1], [1, 2]))"


@register_benchmark("threads", declare_check("two threads", 1.8), single_core=False)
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
        parallel_seconds, serial_seconds = runner.scale_duration(5).time_calls(
            partial(call_with_threads, 2, call), partial(call_with_threads, 1, call)
        )
        yield TimingResult("two threads", case, parallel_seconds, serial_seconds, "one thread")


@register_benchmark(
    "runs",
    declare_check("a rerun with nothing to do", 0.5),
    single_core=False,
    run_by_default=False,
)
def benchmark_workflow(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Run one replication of the paper in an empty directory, and then time a rerun."""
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

        time_snakemake(SNAKEFILE, "paper")
        rerun_seconds, empty_seconds = runner.scale_duration(10).time_calls(
            partial(time_snakemake, SNAKEFILE, "paper"), partial(time_snakemake, empty_snakefile)
        )
        yield TimingResult(
            "a rerun with nothing to do", "paper", rerun_seconds, empty_seconds, "an empty workflow"
        )


@register_benchmark(
    "compilation", declare_check(_CACHED_CALL, 5), single_core=False, run_by_default=False
)
def benchmark_compilation(_: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time the first `entropy` call of a new process, with an empty and a full numba cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(PACKAGE.parent)}
        cold_seconds, warm_seconds = (
            time_command(sys.executable, "-c", _FIRST_CALL, cwd=None, **environment)
            for _ in range(2)
        )
    yield TimingResult(_CACHED_CALL, "entropy", warm_seconds, cold_seconds, "an empty cache")
