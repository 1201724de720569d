"""Run the registered benchmarks, and compare their ratios with the targets."""

import importlib
import logging
import os
import pkgutil
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from statistics import geometric_mean, median
from typing import Any

import xarray as xr

from benchmarks import rows
from benchmarks.registry import BENCHMARKS, Benchmark, Target
from benchmarks.timing import BenchmarkRunner, TimingResult
from hermix import threads
from hermix.seeding import create_rng
from hermix.studies.datasets import create_variable

_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "worst": min,
    "median": median,
    "geometric mean": geometric_mean,
}

logger = logging.getLogger("hermix.benchmarks")


def run_benchmarks(seed: int, effort: float, names: Sequence[str] = ()) -> xr.Dataset:
    """Return both times of every case, and the measured ratio of every target.

    `names` lists benchmarks, modules of rows/ or "all". By default, all run except the slow ones
    that are registered with `run_by_default=False`. A benchmark that raises does not stop the
    others: its finished cases are kept, and the attribute `failed_benchmarks` names it.
    """
    results: list[TimingResult] = []
    targets: list[Target] = []
    failures, selected, suite_start = [], _select_benchmarks(names), time.perf_counter()
    for name, benchmark in selected.items():
        # CPU time omits other processes, but cannot show the gain from several cores.
        clock = time.process_time if benchmark.single_core else time.perf_counter
        runner = BenchmarkRunner(create_rng(seed, f"speed {name}"), effort, clock)
        start = time.perf_counter()
        try:
            with _use_one_core() if benchmark.single_core else nullcontext():
                for result in benchmark.function(runner):
                    logger.info("%s, %s: %.3g x", result.workload, result.case, result.ratio)
                    results.append(result)
        except Exception as error:
            logger.exception("benchmark %s failed", name)
            failures.append(f"{name} ({type(error).__name__})")
        targets += benchmark.targets
        logger.info("benchmark %s took %.0f s", name, time.perf_counter() - start)
    return _build_dataset(results, targets).assign_attrs(
        duration_seconds=round(time.perf_counter() - suite_start),
        omitted_benchmarks=", ".join(sorted(BENCHMARKS.keys() - selected.keys())),
        failed_benchmarks=", ".join(failures),
    )


def _select_benchmarks(names: Sequence[str]) -> dict[str, Benchmark]:
    modules = [module.name for module in pkgutil.iter_modules(rows.__path__)]
    for module in modules:
        importlib.import_module(f"{rows.__name__}.{module}")
    if "all" in names:
        return BENCHMARKS
    if unknown := set(names) - {*modules, *BENCHMARKS}:
        raise ValueError(
            f"unknown benchmarks {sorted(unknown)}; choose from {sorted({*modules, *BENCHMARKS})}"
        )
    selected_modules = {f"{rows.__name__}.{name}" for name in names or modules}
    return {
        name: benchmark
        for name, benchmark in BENCHMARKS.items()
        if name in names
        or (benchmark.run_by_default and benchmark.function.__module__ in selected_modules)
    }


@contextmanager
def _use_one_core() -> Iterator[None]:
    """Give both sides one thread. JAX has no setting for it, so on Linux the process is pinned."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    try:
        if cores:
            os.sched_setaffinity(0, {min(cores)})
        with threads(1):
            yield
    finally:
        if cores:
            os.sched_setaffinity(0, cores)


def _build_dataset(results: list[TimingResult], targets: list[Target]) -> xr.Dataset:
    """Build speed.nc, with the variable names of format version 1. Omit targets without cases."""
    ratios: dict[str, list[float]] = {}
    for result in results:
        ratios.setdefault(result.workload, []).append(result.ratio)
    targets = [target for target in dict.fromkeys(targets) if target.workload in ratios]
    measured = [_STATISTICS[target.statistic](ratios[target.workload]) for target in targets]
    variables: dict[str, tuple[Any, ...]] = {
        "work": ("lap", [r.workload for r in results], "workload"),
        "case": ("lap", [r.case for r in results], "input"),
        "peer": ("lap", [r.baseline for r in results], "fastest baseline"),
        "ours": ("lap", [r.hermix_seconds for r in results], "time of hermix", "s"),
        "theirs": ("lap", [r.baseline_seconds for r in results], "time of the baseline", "s"),
        "monte_carlo": (
            "lap",
            [r.monte_carlo_seconds for r in results],
            "time of plain Monte Carlo",
            "s",
        ),
        "is_check": ("goal", [t.is_check for t in targets], "a check of overhead or growth"),
        "goal_work": ("goal", [t.workload for t in targets], "workload"),
        "statistic": ("goal", [t.statistic for t in targets], "statistic over the cases"),
        "target": ("goal", [t.ratio for t in targets], "target ratio"),
        "measured": ("goal", measured, "ratio of the baseline's time to hermix's"),
    }
    return xr.Dataset(
        {name: create_variable(*arguments) for name, arguments in variables.items()},
        attrs={"machine": f"{platform.machine()}, {os.cpu_count()} cores"},
    )
