"""The `problems` target, with a user's sensor, metric and recorded trajectories."""

import shutil

import numpy as np
import xarray as xr

from workflow_runner import ROOT, WorkflowRunner, replace_text

CONFIG = """
figures: {dpi: 40}
problems:
  trials: 2
  built_in: []
  own:
    mine:
      base: search
      truth: tracks.csv
      columns: [x, y]
      sensor: camera.py:Camera
      metrics: {worst_error: metrics.py:compute_worst_error}
"""
METRIC = "def compute_worst_error(records):\n    return records['error'].max(axis=(1, 2))\n"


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
    assert result.policy.values.tolist() == ["entropy", "lookahead", "predicted", "random"]
    assert (runner.results / "problems.html").read_text().count("<img") == 2
    assert "worst error" in (runner.results / "tables/problem_mine_differences.csv").read_text()
    assert not runner.plan_jobs("problems")

    replace_text(tmp_path / "tracks.csv", "2010,5", "2010,50")
    assert runner.run_jobs("results/problems/mine.nc")["simulate_problem"] == 1
    xr.testing.assert_equal(runner.load_result("problems/mine.nc"), result)

    replace_text(tmp_path / "camera.py", "np.eye(2)", "np.eye(3)")
    output = runner.run_expecting_failure("problems")
    assert "Camera.compute_noise_covariance must return shape" in output
