"""The decorator with which a module of rows/ declares a benchmark and its targets."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from benchmarks.timing import BenchmarkRunner, TimingResult

type BenchmarkFunction = Callable[[BenchmarkRunner], Iterator[TimingResult]]


class Target(NamedTuple):
    """The minimum ratio of the baseline's time to hermix's, for one workload.

    A workload is a job that users do, timed against its best peer, unless `is_check` marks it as a
    check of overhead or growth. Each kind has its own table, with one row for each workload.
    """

    workload: str
    statistic: Literal["worst", "median", "geometric mean"] = "median"
    ratio: float = 10
    is_check: bool = False


def declare_check(workload: str, ratio: float) -> Target:
    """Return the target of a check of overhead or growth, which every case must meet."""
    return Target(workload, "worst", ratio, is_check=True)


class Benchmark(NamedTuple):
    """A registered function; see `register_benchmark`."""

    function: BenchmarkFunction
    targets: tuple[Target, ...]
    single_core: bool
    run_by_default: bool


BENCHMARKS: dict[str, Benchmark] = {}


def register_benchmark(
    name: str, *targets: Target, single_core: bool = True, run_by_default: bool = True
) -> Callable[[BenchmarkFunction], BenchmarkFunction]:
    """Register a generator of `TimingResult`.

    Parameters
    ----------
    name : str
        Selects the benchmark, and seeds `runner.rng`: changing it changes the inputs.
    *targets : Target
        Each applies to the results that have its `workload`.
    single_core : bool
        Pin the process to one core and one thread while the function runs.
    run_by_default : bool
        If false, the benchmark runs only when `name` is selected.
    """

    def add_benchmark(function: BenchmarkFunction) -> BenchmarkFunction:
        if name in BENCHMARKS:
            raise ValueError(f"benchmark name {name!r} is already registered")
        BENCHMARKS[name] = Benchmark(function, targets, single_core, run_by_default)
        return function

    return add_benchmark
