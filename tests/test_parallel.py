import contextlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hermix
import oracles
from hermix._parallel import get_thread_count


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
