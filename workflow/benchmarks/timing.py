"""Time hermix and a baseline on the same work, after checking that their results agree."""

import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from benchmarks.sobol_peer import REPLICATE_COUNT, LastRound, SobolPeer, refine_estimate
from hermix._typing import Array

type Call = Callable[[], Any]

SOBOL = "Sobol nodes in NumPy"
TOLERANCE = 1e-3
_SIZE_SPREAD = 1.5
_MIN_ROUNDS, _MAX_ROUNDS = 2, 20
_MIN_TIMED_SECONDS = 0.005  # A shorter call is repeated within one round.
_MEASUREMENT_SECONDS = 0.3  # No further round starts after this time, at effort 1.
_CALL_TIMEOUT = 20  # Seconds after which a slow input fails, so that the whole run stays short.
_PEER_TIMEOUT = 0.3  # Seconds of one round of the Sobol peer, beyond which it is extrapolated.
_LINEAR_PEER_SECONDS = 0.01  # In a longer round, the fixed cost of the Sobol peer is negligible.
_AMORTISED_POINT_COUNT = 2**15
_SINGLE_ROUND_SECONDS = 0.5  # A round that takes longer is not repeated.


class TimingResult(NamedTuple):
    """The times of one case of one workload."""

    workload: str
    case: str
    hermix_seconds: float
    baseline_seconds: float
    baseline: str
    monte_carlo_seconds: float = math.nan  # Of plain Monte Carlo, where the baseline is `SOBOL`.

    @property
    def ratio(self) -> float:
        """The baseline's time divided by hermix's."""
        return self.baseline_seconds / self.hermix_seconds


def time_command(*command: str | Path, cwd: Path | None = None, **environment: str) -> float:
    """Run `command` with additional environment variables, and return its wall time in seconds."""
    start = time.perf_counter()
    process = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
    return time.perf_counter() - start


@contextmanager
def limit_duration() -> Iterator[None]:
    """Raise TimeoutError in the main thread after `_CALL_TIMEOUT` seconds of CPU time."""

    def raise_timeout(*_: Any) -> None:
        raise TimeoutError(f"the call took more than {_CALL_TIMEOUT} s")

    previous_handler = signal.signal(signal.SIGVTALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CALL_TIMEOUT)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


def _wait_until_idle() -> None:
    """Wait for background threads. JAX frees memory after returning, which slows the next call."""
    for _ in range(500):
        start = time.process_time()
        time.sleep(0.002)
        if time.process_time() - start < 0.0005:
            return


@dataclass(frozen=True)
class BenchmarkRunner:
    """The timer and the random inputs of one benchmark."""

    rng: np.random.Generator
    effort: float
    clock: Callable[[], float]

    def scale_size(self, size: float, minimum: int = 1) -> int:
        """Reduce an input size in proportion to an `effort` below 1."""
        return max(round(size * min(self.effort, 1)), minimum)

    def draw_size(self, size: float) -> int:
        """Draw a size within a factor of 1.5 of `size`, so that no code is tuned to one shape."""
        return max(round(size * _SIZE_SPREAD ** self.rng.uniform(-1, 1)), 1)

    def scale_duration(self, factor: float) -> Self:
        """Return a runner whose measurements last `factor` times as long."""
        return replace(self, effort=self.effort * factor)

    def time_calls(self, *calls: Call) -> list[float]:
        """Return the minimum time in seconds of each function in `calls`, over up to 20 rounds.

        Calls are interleaved so that background load affects each equally.
        """
        minima = [math.inf] * len(calls)
        total_seconds = 0.0
        for round_count in range(1, _MAX_ROUNDS + 1):
            for index, call in enumerate(calls):
                repeats = max(int(_MIN_TIMED_SECONDS / minima[index]), 1)
                _wait_until_idle()
                start = self.clock()
                for _ in range(repeats):
                    call()
                total_seconds += (elapsed := self.clock() - start)
                minima[index] = min(minima[index], elapsed / repeats)
            has_enough_rounds = round_count >= _MIN_ROUNDS or total_seconds > _SINGLE_ROUND_SECONDS
            if has_enough_rounds and total_seconds > _MEASUREMENT_SECONDS * self.effort:
                break
        return minima

    def time_once(self, call: Call) -> float:
        """Return the time in seconds of one call, for work that is too slow to repeat."""
        start = self.clock()
        call()
        return self.clock() - start

    def compare_timings(
        self, workload: str, case: str, call: Call, peers: Mapping[str, Call], atol: float = 1e-9
    ) -> TimingResult:
        """Time `call` against the fastest of `peers`. An untimed first call compiles each side."""
        expected = call()
        for name, peer in peers.items():
            np.testing.assert_allclose(
                peer(), expected, rtol=0, atol=atol, err_msg=f"{name}, {case}"
            )
        seconds, *peer_seconds = self.time_calls(call, *peers.values())
        return TimingResult(workload, case, seconds, *min(zip(peer_seconds, peers, strict=True)))

    def compare_with_sobol(
        self,
        workload: str,
        case: str,
        call: Call,
        peer: SobolPeer,
        *,
        relative: bool = False,
        warm_up: Call | None = None,
    ) -> TimingResult:
        """Time `call` against the last round of `peer`, and against plain Monte Carlo.

        The tolerance is `TOLERANCE`, times max(1, value) if `relative`. `warm_up` is a small call
        that compiles the kernels of a `call` that may be too slow to repeat, or time out.
        """
        if warm_up:
            warm_up()
        start = self.clock()
        with limit_duration() if warm_up else nullcontext():
            value = call()
        seconds = self.clock() - start
        last = self.refine_peer(case, peer, value, max(1, np.max(value) * relative))
        runner, run_peer = self.scale_duration(0.3), partial(peer.estimate, last.nodes)
        if warm_up and seconds > _SINGLE_ROUND_SECONDS:
            (peer_seconds,) = runner.time_calls(run_peer)
        else:
            seconds, peer_seconds = runner.time_calls(call, run_peer)
        if peer_seconds > _LINEAR_PEER_SECONDS or math.isnan(last.monte_carlo_point_count):
            point_seconds = peer_seconds / last.nodes[:, 0].size
        else:
            point_seconds = self.time_peer_point(peer)
        case += ", peer extrapolated" * bool(last.growth > 1)
        monte_carlo_seconds = point_seconds * last.monte_carlo_point_count
        return TimingResult(
            workload, case, seconds, peer_seconds * last.growth, SOBOL, monte_carlo_seconds
        )

    def refine_peer(self, case: str, peer: SobolPeer, value: Array, scale: float) -> LastRound:
        """Run `peer` to `scale` times `TOLERANCE`, and check it against hermix's `value`."""
        tolerance = TOLERANCE * scale
        (rng,) = self.rng.spawn(1)  # Its draws depend on times, and must not change later cases.
        last = refine_estimate(peer, rng, tolerance, _PEER_TIMEOUT * self.effort)
        atol = 2 * tolerance + 2 * last.error
        np.testing.assert_allclose(last.value, np.ravel(value), rtol=0, atol=atol, err_msg=case)
        return last

    def time_peer_point(self, peer: SobolPeer) -> float:
        """Return the seconds of `peer` for one point, in a round that amortises its fixed cost."""
        node_count = REPLICATE_COUNT * -(
            -_AMORTISED_POINT_COUNT // peer.shape[0] // REPLICATE_COUNT
        )
        nodes = np.random.default_rng(0).standard_normal((*peer.shape, node_count))
        (seconds,) = self.scale_duration(0.03).time_calls(partial(peer.estimate, nodes))
        return seconds / nodes[:, 0].size

    def draw_mixtures(
        self, component_count: int, dimension: int, *batch_shape: int
    ) -> tuple[Array, Array, Array]:
        """Draw weights, means and covariances whose overlap hardly depends on `dimension`."""
        shape = (*batch_shape, component_count, dimension)
        axes = np.linalg.qr(self.rng.standard_normal((*shape, dimension)))[0]
        variances = np.exp(self.rng.standard_normal(shape) / math.sqrt(dimension))
        means = self.rng.standard_normal(shape) * 1.5 / math.sqrt(dimension)
        weights = self.rng.dirichlet([2] * component_count, batch_shape)
        return weights, means, axes * variances[..., None, :] @ axes.mT
