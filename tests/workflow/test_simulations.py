"""The `problems` target with a user's own simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hermix.settings.config import Settings, SettingsError
from hermix.studies.problems.results import merge_batches
from hermix.studies.problems.simulation import Simulation
from workflow_runner import WorkflowRunner, run_command

CONFIG = """
figures: {dpi: 40}
problems:
  trials: 20
  tuning_trials: 2
  trials_per_job: 10
  built_in: []
  own:
    walk:
      simulation: walk.py:run_trial
      policies: {tuned: walk.py:tuned}
      baselines: {fixed: walk.py:scale_error}
      higher_is_better: [score]
"""
SIMULATION = """
import os
import signal

import numpy as np

from hermix.problems.experiment import TunedPolicy


def scale_error(error, gain=1):
    return gain * error


tuned = TunedPolicy(scale_error, {"gain": [2, 0.5, 3]})


def run_trial(policy, seed):
    '''Errors <b>scaled</b> by the policy.'''
    if str(seed) == os.environ.get("KILLED_SEED") and policy is scale_error:
        os.kill(os.getpid(), signal.SIGKILL)
    errors = policy(np.random.rand(3 + seed % 3))
    return {"error (m)": errors, "score": -errors.max(), "seed": seed}
"""


def run_batch(function, trials=(1, 2), policy="a", **options):
    return Simulation(function, **options).simulate_trials([(policy, None)], 0, trials, "problems")


@pytest.mark.slow
def test_simulation_is_tuned_compared_and_resumed_after_a_kill(tmp_path):
    runner = WorkflowRunner(tmp_path)
    runner.config.write_text(CONFIG)
    (tmp_path / "walk.py").write_text(SIMULATION)
    killed_seed = run_batch(lambda policy, seed: {"a": 0}, [15]).seed.item()
    command = runner.build_command("problems", "--keep-going")
    assert run_command(*command, check=False, KILLED_SEED=killed_seed).returncode
    jobs = runner.run_jobs("problems")
    assert (jobs["tune_policies"], jobs["simulate_problem"]) == (0, 1)

    result = runner.load_result("problems/walk.nc")
    seeds = result.seed.values
    errors = [np.random.RandomState(seed).rand(3 + seed % 3).mean() for seed in seeds]
    assert len(set(seeds)) == 20
    assert_allclose(result.metric_value.sel(metric="error (m)"), np.outer(errors, [0.5, 1]))
    assert result.verdict.values.tolist() == [["wins", "wins", "equivalent"]]
    assert "your policy,tuned,fixed" in (runner.results / "tables/problems_summary.csv").read_text()
    page = (runner.results / "problems.html").read_text()
    assert page.count("<img") == 2
    assert "Errors &lt;b&gt;scaled" in page


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda policy, seed: 1 / 0, "ZeroDivisionError"),
        (lambda policy, seed: 1.0, "must return a mapping"),
        (lambda policy, seed: {"a": [[1]]}, "'a' must be one number, or one for each step"),
        (lambda policy, seed: {"a": np.inf}, "each finite"),
        (lambda policy, seed: {"a": "text"}, "the metric 'a'"),
        (lambda policy, seed: {str(seed): 1}, "but another trial"),
    ],
)
def test_failed_trial_is_named_with_its_policy_and_seed(function, message):
    with pytest.raises(RuntimeError, match=rf"policy 'a' with seed \d+ failed: .*{message}"):
        run_batch(function)


def test_inconsistent_metric_names_are_refused():
    with pytest.raises(ValueError, match=r"higher_is_better lists \['b'\]"):
        run_batch(lambda policy, seed: {"a": 0}, higher_is_better=["b"])
    batches = [run_batch(lambda policy, seed, n=name: {n: 0}, policy=name) for name in "ab"]
    with pytest.raises(ValueError, match=r"policy 'b' has the metrics \['b'\]"):
        merge_batches(batches, {})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"simulation": "a.py:b", "policies": {"a": "a.py:b"}}, "at least two"),
        ({"simulation": "a.py:b", "base": "search"}, "base does not apply"),
        ({"base": "search", "higher_is_better": ["a"]}, "only to a simulation"),
    ],
)
def test_invalid_entry_is_named(entry, message):
    with pytest.raises(SettingsError, match=rf"problems\.own\.mine.*{message}"):
        Settings.parse_config({"problems": {"own": {"mine": entry}}})
