"""Time hermix and a baseline on the same work, after checking that their results agree."""

import math
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import hermix
from benchmarks.release import MAX_ROUNDS, RELEASE, count_repeats, time_release
from benchmarks.sobol_peer import SobolPeer, refine_estimate
from hermix._typing import Array

type Call = Callable[[], Any]

SOBOL = "Sobol nodes in NumPy"
TOLERANCE = 1e-3
MONTE_CARLO_QUANTILE = 2.807  # Standard errors that contain 99.5% of estimates.
_SIZE_SPREAD = 1.5
_MIN_ROUNDS = 2
_MEASUREMENT_SECONDS = 0.3  # No further round starts after this time, at effort 1.
_PEER_TIMEOUT = 1.0  # Seconds of one round of the Sobol peer, beyond which it is extrapolated.
_MONTE_CARLO_POINT_COUNT = 2**14
_SINGLE_ROUND_SECONDS = 3.0  # Calls that all take longer than this are timed only once.


class TimingResult(NamedTuple):
    """The times of one case of one workload."""

    workload: str
    case: str
    hermix_seconds: float
    baseline_seconds: float
    baseline: str
    monte_carlo_seconds: float = math.nan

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
        for round_count in range(1, MAX_ROUNDS + 1):
            for index, call in enumerate(calls):
                repeats = count_repeats(minima[index])
                _wait_until_idle()
                start = time.perf_counter()
                for _ in range(repeats):
                    call()
                total_seconds += (elapsed := time.perf_counter() - start)
                minima[index] = min(minima[index], elapsed / repeats)
            has_enough_rounds = round_count >= _MIN_ROUNDS or min(minima) > _SINGLE_ROUND_SECONDS
            if has_enough_rounds and total_seconds > _MEASUREMENT_SECONDS * self.effort:
                break
        return minima

    def time_once(self, call: Call) -> float:
        """Return the time in seconds of one call, for work that is too slow to repeat."""
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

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
        self, workload: str, case: str, call: Call, peer: SobolPeer, *, relative: bool = False
    ) -> TimingResult:
        """Time `call` against the last round of `peer`, and against plain Monte Carlo.

        The tolerance is `TOLERANCE`, times max(1, value) if `relative`.
        """
        value = np.ravel(call())
        tolerance = TOLERANCE * max(1, value.max() * relative)
        last = refine_estimate(peer, self.rng, tolerance, _PEER_TIMEOUT * self.effort)
        atol = 2 * tolerance + 2 * last.error
        np.testing.assert_allclose(last.value, value, rtol=0, atol=atol, err_msg=case)
        seconds, peer_seconds = self.scale_duration(0.3).time_calls(
            call, partial(peer.estimate, last.nodes)
        )
        # Monte Carlo runs the same code on pseudo-random nodes, without the control variate.
        node_count = 8 * -(-_MONTE_CARLO_POINT_COUNT // (8 * peer.stratum_count))
        shape = peer.stratum_count, peer.dimension, node_count
        point_seconds = peer_seconds / last.nodes[:, 0].size
        if last.nodes.shape[-1] < node_count:  # The peer's time is then mostly its fixed cost.
            nodes = self.rng.standard_normal(shape)
            point_seconds = self.time_once(partial(peer.estimate, nodes)) / nodes[:, 0].size
        point_count = last.replicates.variance * (MONTE_CARLO_QUANTILE / tolerance) ** 2
        case += ", peer extrapolated" * bool(last.growth > 1)
        return TimingResult(
            workload, case, seconds, peer_seconds * last.growth, SOBOL, point_seconds * point_count
        )

    def compare_with_monte_carlo(
        self,
        workload: str,
        case: str,
        call: Call,
        draw_terms: Callable[[int], Array],
        *,
        relative: bool = False,
        sample_count: int = 20_000,
    ) -> TimingResult:
        """Time `call` against the mean of `draw_terms(n)`, extrapolated from `sample_count` terms.

        n is sized for an error within `TOLERANCE` (times max(1, value) if `relative`) in 99.5% of
        runs.
        """
        sample_count = self.scale_size(sample_count, minimum=min(sample_count, 2000))
        value, terms = float(call()), draw_terms(sample_count)
        tolerance = TOLERANCE * max(1, value * relative)
        np.testing.assert_allclose(
            terms.mean(), value, rtol=0, atol=5 * terms.std() / sample_count**0.5 + tolerance
        )
        required_count = (MONTE_CARLO_QUANTILE * terms.std() / tolerance) ** 2
        seconds, sample_seconds = self.scale_duration(0.3).time_calls(
            call, partial(draw_terms, sample_count)
        )
        baseline_seconds = sample_seconds * required_count / sample_count
        return TimingResult(workload, case, seconds, baseline_seconds, "Monte Carlo")

    def compare_with_release(
        self,
        workload: str,
        case: str,
        expression: str,
        variables: dict[str, Any],
        *,
        atol: float = 2 * TOLERANCE,
        max_ratio: float | None = None,
        **options: Any,
    ) -> TimingResult:
        """Time one `expression` on the current code and on release 0.1.0.

        `options` are those of `time_release`, except `setup`. The release is stopped at `timeout`,
        or at `max_ratio` times the current code's time. The ratio is then a lower bound, and the
        baseline's label says so.
        """
        call = partial(
            eval,
            compile(expression, "<benchmark>", "eval"),
            {"hermix": hermix, "np": np} | variables,
        )
        value, (seconds,) = call(), self.time_calls(call)
        if max_ratio:
            options["timeout"] = max_ratio * seconds
        expected, release_seconds = time_release(expression, variables, **options)
        if max(seconds, release_seconds) < _MEASUREMENT_SECONDS:  # Alternate once more.
            seconds = min(seconds, *self.time_calls(call))
            release_seconds = min(
                release_seconds, time_release(expression, variables, **options)[1]
            )
        if expected is not None:
            np.testing.assert_allclose(value, expected, rtol=0, atol=atol, err_msg=case)
        baseline = f"{RELEASE}, stopped early" if expected is None else RELEASE
        return TimingResult(workload, case, seconds, release_seconds, baseline)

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
