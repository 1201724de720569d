"""The Stone Soup manager and reward, against Stone Soup's own."""

from collections.abc import Iterator
from functools import partial

from benchmarks.registry import Target, declare_check, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult
lazy from benchmarks import stonesoup_tutorial as tutorial

_MANAGER, _BRUTE_FORCE = "Stone Soup sensor manager", "Stone Soup manager, against brute force"
_REWARD = "Stone Soup's greedy manager with our reward"


@register_benchmark(
    "stonesoup", Target(_MANAGER), declare_check(_BRUTE_FORCE, 10), declare_check(_REWARD, 0.5)
)
def benchmark_stonesoup(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time one step in the settings of the tutorials: one radar at 1°, and several at 30°."""
    for sensor_count, resolution in (1, 1), (2, 30), (4, 30):
        radars = tutorial.create_radars(sensor_count, resolution)
        hermite, greedy = (tutorial.create_manager(name, radars) for name in ("hermix", "greedy"))
        managers = [hermite, greedy, type(greedy)(radars, reward_function=hermite.reward_function)]
        if sensor_count == 2:  # For one radar it is the greedy manager, and for four too slow.
            managers.append(tutorial.create_manager("brute_force", radars))
        calls = [partial(tutorial.choose_first_actions, manager) for manager in managers]
        calls[0]()
        seconds, greedy_seconds, reward_seconds, *others = runner.time_calls(*calls)
        case = f"3 tracks, {sensor_count} radars, steps of {resolution}°"
        yield TimingResult(_MANAGER, case, seconds, greedy_seconds, "its greedy manager")
        yield TimingResult(_REWARD, case, reward_seconds, greedy_seconds, "its own reward")
        for brute_force_seconds in others:
            yield TimingResult(_BRUTE_FORCE, case, seconds, brute_force_seconds, "its brute force")
