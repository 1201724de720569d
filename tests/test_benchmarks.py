import pytest

from benchmarks import suite
from benchmarks.registry import Benchmark, Target
from benchmarks.release import ReleaseUnavailableError
from benchmarks.timing import TimingResult


def generate_results(_):
    for ratio in 1, 4, 16:
        yield TimingResult("work", f"case {ratio}", 1.0, float(ratio), "peer")


def compare_unequal_results(runner):
    yield runner.compare_timings("work", "case", lambda: 1.0, {"peer": lambda: 1.1})


def require_release(_):
    raise ReleaseUnavailableError("no clone")


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    targets = Target("work", "worst", 2), Target("work", "geometric mean", 3.5)
    benchmarks = {
        "ratios": Benchmark(generate_results, targets, single_core=True, run_by_default=False),
        "unequal": Benchmark(compare_unequal_results, (), single_core=True, run_by_default=False),
        "release": Benchmark(require_release, (), single_core=True, run_by_default=False),
    }
    monkeypatch.setattr(suite, "BENCHMARKS", benchmarks)
    monkeypatch.setattr(suite.rows, "__path__", [])


def test_table_gives_each_verdict_and_the_omitted_benchmarks():
    markdown = suite.format_markdown(suite.run_benchmarks(0, 1, ["ratios", "release"]))
    assert "| work | peer | worst of 3 | 1 | 2 | **missed** |" in markdown
    assert "| work | peer | geometric mean of 3 | 4 | 3.5 | met |" in markdown
    assert "`speed.only`): release, unequal." in markdown


def test_peer_with_a_different_result_fails_the_run():
    with pytest.RaisesGroup(pytest.RaisesExc(AssertionError, match="peer, case")):
        suite.run_benchmarks(0, 1, ["all"])


def test_unknown_name_is_rejected():
    with pytest.raises(ValueError, match=r"unknown benchmarks \['ratio'\]"):
        suite.run_benchmarks(0, 1, ["ratio"])
