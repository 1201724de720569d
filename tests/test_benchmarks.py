import numpy as np
import pytest

from benchmarks import sobol_measures, suite
from benchmarks.registry import Benchmark, Target, declare_check
from benchmarks.sobol_peer import refine_estimate
from benchmarks.tables import format_markdown
from benchmarks.timing import TimingResult


def generate_results(_):
    for ratio in 0.5, 4, 32:
        yield TimingResult("job", f"case {ratio}", 1.0, ratio, "peer", 100 * ratio)
        yield TimingResult("other job", f"case {ratio}", 1.0, 4 * ratio, "peer")
        yield TimingResult("overhead", f"case {ratio}", 1.0, ratio, "library")


def compare_unequal_results(runner):
    yield TimingResult("interrupted job", "finished case", 1.0, 2.0, "peer")
    yield runner.compare_timings("interrupted job", "case", lambda: 1.0, {"peer": lambda: 1.1})


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    targets = Target("job", "median", 3), Target("other job"), declare_check("overhead", 0.4)
    benchmarks = {
        "unequal": Benchmark(compare_unequal_results, (Target("interrupted job"),), True, False),
        "ratios": Benchmark(generate_results, targets, single_core=True, run_by_default=False),
    }
    monkeypatch.setattr(suite, "BENCHMARKS", benchmarks)
    monkeypatch.setattr(suite.rows, "__path__", [])


def test_tables_separate_jobs_from_checks_and_give_each_verdict():
    jobs, checks = format_markdown(suite.run_benchmarks(0, 1, ["ratios"])).split("| Check |")
    assert "| job | peer | 3 | 4 | 0.5 | median 3 | **slower at worst** | 400 |" in jobs
    assert "| other job | peer | 3 | 16 | 2 | median 10 | met |  |" in jobs
    assert "`speed.only`): unequal." in jobs
    assert "overhead" not in jobs
    assert "| overhead | library | 3 | 4 | 0.5 | worst 0.4 | met |" in checks


def test_peer_with_a_different_result_is_named_and_loses_no_finished_case():
    markdown = format_markdown(suite.run_benchmarks(0, 1, ["all"]))
    assert markdown.startswith("**Failed, so their rows lack cases:** unequal (AssertionError).")
    assert "| interrupted job | peer | 1 | 2 | 2 | median 10 | **missed** |" in markdown
    assert "| other job | peer | 3 |" in markdown


def test_unknown_name_is_rejected():
    with pytest.raises(ValueError, match=r"unknown benchmarks \['ratio'\]"):
        suite.run_benchmarks(0, 1, ["ratio"])


P = np.ones(1), np.zeros((1, 2)), np.array([[[1, 0.6], [0.6, 1]]])
Q = np.ones(1), np.array([[0.8, 0]]), P[2]  # At a Mahalanobis distance of 1.
BINARY_CHANNEL = np.full(2, 0.5), np.array([[-1.0], [1]]), np.ones((2, 1, 1))


@pytest.mark.parametrize(
    ("peer", "expected"),
    [
        (sobol_measures.create_entropy_peer(P), np.log(2 * np.pi * np.e * 0.8)),
        (sobol_measures.create_kl_peer(P, Q), 0.5),
        (sobol_measures.create_information_peer(P, 1, 1), -np.log(0.8)),
        (sobol_measures.create_hellinger_peer(P, Q), np.sqrt(1 - np.exp(-1 / 8))),
        (sobol_measures.create_label_peer(BINARY_CHANNEL), 0.485944154 * np.log(2)),
    ],
)
def test_sobol_peer_meets_its_tolerance_on_known_values(peer, expected):
    last = refine_estimate(peer, np.random.default_rng(0), tolerance=1e-3, timeout=np.inf)
    assert last.growth == 1
    assert last.value == pytest.approx([expected], abs=1e-3)
