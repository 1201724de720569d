import contextlib
import io
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hermix
import oracles
from hermix._parallel import get_thread_count, run_parallel


def test_results_do_not_depend_on_the_thread_count():
    arrays = oracles.draw_mixture(np.random.default_rng(0), 6, 4, (300,))
    results = []
    for count in (1, 3):
        with hermix.threads(count):
            g = hermix.GaussianMixture(*arrays)
            results.append([hermix.gauss_hermite_entropy(g, 3), hermix.entropy(g, 0.01).value])
    assert_array_equal(*results)


def test_workers_and_limited_jobs_use_one_thread(monkeypatch):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(get_thread_count).result() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_thread_count() == 1


def measure_interrupt_delay(function):
    """Send Ctrl-C during `function`, and return the seconds until KeyboardInterrupt."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    start_time = time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            function()
        return time.monotonic() - start_time - timer.interval
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("function", [hermix.entropy_bounds, lambda g: g.reduce_components(1)])
def test_ctrl_c_stops_the_merging_of_one_large_mixture(function):
    rng, thread_count = np.random.default_rng(0), threading.active_count()
    function(hermix.GaussianMixture(*oracles.draw_mixture(rng, 3, 2)))  # Compiles the kernel.
    g = hermix.GaussianMixture(*oracles.draw_mixture(rng, 4000, 16))
    assert measure_interrupt_delay(lambda: function(g)) < 1
    assert threading.active_count() == thread_count


def test_ctrl_c_does_not_wait_for_an_item_that_cannot_be_cancelled():
    is_released = threading.Event()

    def run_blocking_item(start, stop):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # Compiled code also defers it.
        is_released.wait(5)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])

    assert measure_interrupt_delay(lambda: run_parallel(run_blocking_item, 1, 1e9)) < 1
    is_released.set()


@pytest.mark.parametrize("estimated_time_ns", [1, 1e7, 1e9])
def test_error_in_a_chunk_reaches_the_caller(estimated_time_ns):
    with hermix.threads(2), pytest.raises(ZeroDivisionError):
        run_parallel(lambda start, stop: 1 / start, 100, estimated_time_ns)


class TerminalBuffer(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream_class", "delay", "is_shown"),
    [(TerminalBuffer, 0, True), (TerminalBuffer, 3600, False), (io.StringIO, 0, False)],
)
def test_progress_is_shown_only_in_a_terminal_after_the_delay(stream_class, delay, is_shown):
    g = hermix.GaussianMixture(*oracles.draw_mixture(np.random.default_rng(0), 6, 4, (300,)))
    with contextlib.redirect_stderr(stream_class()) as stream:
        expected = hermix.entropy(g, 0.01).value
        assert stream.getvalue() == ""
        with hermix.show_progress(delay):
            assert_array_equal(hermix.entropy(g, 0.01).value, expected)
    assert ("hermix:" in stream.getvalue()) == is_shown
