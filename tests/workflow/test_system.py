"""Other executors, and full or read-only file systems. These need root, conda or a network."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from workflow_runner import PAPER_METRICS, ROOT, WorkflowRunner, run_command

pytestmark = pytest.mark.system


def build_mount_prefix(mount_commands):
    return "unshare", "--mount", "sh", "-c", f'{mount_commands} && exec "$@"', "sh"


def test_dask_cluster_survives_killed_worker_with_same_results(completed_workflow, tmp_path):
    runner = WorkflowRunner(tmp_path)
    result = run_command(
        *("unshare", "--net", "bash", ROOT / "tests/workflow/dask_cluster.sh"),
        *runner.build_command(PAPER_METRICS, "results/planar.nc"),
        cwd=tmp_path,
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    assert "killed a busy worker" in result.stdout
    assert "finished task" not in (tmp_path / "logs/planar.log").read_text()  # Workers log these.
    completed_workflow.assert_contains_results_of(runner)


def test_full_disk_error_names_the_file(tmp_path):
    runner = WorkflowRunner(tmp_path)
    runner.results.mkdir()
    prefix = build_mount_prefix(f"mount -t tmpfs -o size=16k none '{runner.results}'")
    result = run_command(*prefix, *runner.build_command("results/planar.nc"), check=False)
    assert re.search(r"cannot write results/planar\.nc: .*disk", result.stdout)


@pytest.mark.long
def test_concurrent_jobs_without_a_writable_kernel_cache(completed_workflow, tmp_path):
    runner, cache = WorkflowRunner(tmp_path / "study"), tmp_path / "numba"
    cache.mkdir()
    mounts = " && ".join(f"mount -o bind,ro '{p}' '{p}'" for p in (ROOT / "workflow", cache))
    command = runner.build_command(PAPER_METRICS)
    run_command(*build_mount_prefix(mounts), *command, XDG_CACHE_HOME=tmp_path)
    completed_workflow.assert_contains_results_of(runner)


def test_conda_deployment_gives_same_results(completed_workflow, tmp_path):
    runner = WorkflowRunner(tmp_path)
    runner.run_jobs(PAPER_METRICS, "--sdm", "conda")
    assert list(tmp_path.glob(".snakemake/conda/*/lib/python3.15/site-packages/numba"))
    completed_workflow.assert_contains_results_of(runner)


@pytest.mark.usefixtures("completed_workflow")  # It compiles most kernels.
@pytest.mark.parametrize(
    "names", ["[fixed_rules, polynomials]", pytest.param("[]", marks=pytest.mark.long)]
)
def test_speed_target_reports_every_workload(tmp_path, names):
    runner = WorkflowRunner(tmp_path)
    runner.run_jobs("speed", "--config", f"speed={{effort: 0.002, only: {names}}}")
    speed, table = runner.load_result("speed.nc"), (runner.results / "speed.md").read_text("utf-8")
    assert not speed.failed_benchmarks
    assert np.isfinite(speed.measured).all()
    assert all(str(workload) in table for workload in speed.work.values)
