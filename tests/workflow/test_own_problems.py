"""The `problems` target, with a user's sensor, metric and recorded trajectories."""

import shutil

import numpy as np
import pytest
import xarray as xr

from workflow_runner import ROOT, WorkflowRunner, replace_text

CONFIG = """
figures: {dpi: 40}
problems:
  trials: 2
  tuning_trials: 1
  trials_per_job: 2
  lookahead: false
  built_in: []
  own:
    mine:
      base: search
      truth: tracks.csv
      columns: [x, y]
      sensor: camera.py:Camera
      objective: metrics.py:compute_variance
      metrics: {worst_error: metrics.py:compute_worst_error}
"""
METRIC = """
def compute_worst_error(records):
    return records["error"].max(axis=(1, 2))

def compute_variance(means, covariances):
    return covariances[..., 0, 0]
"""


@pytest.mark.slow
def test_own_problem_gets_page_and_exact_reruns(tmp_path):
    runner = WorkflowRunner(tmp_path)
    runner.config.write_text(CONFIG)
    shutil.copy(ROOT / "config/problems/camera.py", tmp_path)
    (tmp_path / "metrics.py").write_text(METRIC)
    (tmp_path / "tracks.csv").write_text(
        "t;Y (m);X (m)\n0;2000;-1500\n1;2010,5;-1490\n2;2020;-1480"
    )

    assert runner.run_jobs("problems")["simulate_problem"] == 1
    result = runner.load_result("problems/mine.nc")
    np.testing.assert_array_equal(result.truth[0, :, 0], [[-1490, 2010.5], [-1480, 2020]])
    np.testing.assert_array_equal(
        result.metric_value.sel(metric="worst_error"), result.error.max(["revisit", "target"])
    )
    assert result.policy.values.tolist() == [
        "entropy",
        "own_objective",
        "position_error",
        "predicted",
        "random",
    ]
    assert (runner.results / "problems.html").read_text().count("<img") == 2
    assert "worst error" in (runner.results / "tables/problem_mine_differences.csv").read_text()
    assert not runner.plan_jobs("problems")

    target = "results/problems/mine.nc"
    first_batch = runner.results / "problems/trials/mine/built-in/1-2.nc"
    modification_time = first_batch.stat().st_mtime_ns
    (tmp_path / "policy.py").write_text("def point(step):\n    return step.predicted\n")
    replace_text(runner.config, "  trials: 2", "  trials: 3")
    replace_text(
        runner.config, "metrics: {worst", "baselines: {own: policy.py:point}\n      metrics: {max"
    )
    expected_jobs = {"tune_policies": 1, "simulate_problem": 3, "compare_policies": 1}
    assert runner.run_jobs(target) == expected_jobs
    assert first_batch.stat().st_mtime_ns == modification_time
    estimates = runner.load_result("problems/mine.nc").estimate
    xr.testing.assert_equal(estimates.sel(trial=[1, 2], policy=result.policy), result.estimate)
    np.testing.assert_array_equal(estimates.sel(policy="own"), estimates.sel(policy="predicted"))

    replace_text(tmp_path / "tracks.csv", "2010,5", "2010,50")
    assert runner.plan_jobs(target)["simulate_problem"] == 4

    replace_text(tmp_path / "camera.py", "np.eye(2)", "np.eye(3)")
    output = runner.run_expecting_failure("problems")
    assert "Camera.compute_noise_covariance must return shape" in output
