"""Invalid configs, damaged results, killed runs, and edits during a run."""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest

from workflow_runner import PAPER_METRICS, ROOT, WorkflowRunner, copy_checkout, replace_text

pytestmark = pytest.mark.slow

USER_TRIALS = "results/trials/paper/mine/1-2.nc"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("radar: {clustres: 5}", "did you mean 'clusters'"),
        ("seed: 1\nseed: 2", 'line 2: found duplicate key "seed"'),
        ("mixtures: {files: [absent.yaml]}", "mixtures.files: there is no file 'absent.yaml'"),
        ("radar: {policies: {p: 'config/policies/best_hypothesis.py:f'}}", "does not define 'f'"),
    ],
)
def test_invalid_config_gives_short_error_and_changes_no_result(runner, text, message):
    modification_times = runner.get_modification_times()
    (runner.directory / "invalid.yaml").write_text(text)
    output = runner.run_expecting_failure("--configfile", runner.directory / "invalid.yaml")
    assert message in output
    assert len(output.splitlines()) <= 4
    assert runner.get_modification_times() == modification_times


@pytest.mark.parametrize("name", ["{directory}/config/../results/mixtures/fit.nc", "fits/fit.nc"])
def test_input_on_an_output_path_is_refused(tmp_path, name):
    runner = WorkflowRunner(tmp_path)
    (tmp_path / "fits").mkdir()
    (tmp_path / "fits/fit.nc").write_text("a user's fit")
    runner.results.mkdir()
    (runner.results / "mixtures").symlink_to(tmp_path / "fits")
    name = name.format(directory=tmp_path)
    replace_text(runner.config, "config/mixtures/spike_and_slab.yaml", name)
    assert "is also the output results/mixtures/fit.nc" in runner.run_expecting_failure()
    assert (tmp_path / "fits/fit.nc").read_text() == "a user's fit"


def test_empty_config_selects_defaults(tmp_path):
    runner = WorkflowRunner(tmp_path)
    runner.config.write_text("")
    assert runner.plan_jobs(PAPER_METRICS) == {"trials": 2, "compute_metrics": 1}
    runner.run_jobs("results/trials/paper/built-in/1-1.nc")
    trials = runner.load_result("trials/paper/built-in/1-1.nc")
    assert (trials.sizes["revisit"], trials.sizes["turn_rate"]) == (30, 6)


def test_damaged_input_is_named(runner):
    path = runner.results / "trials/paper/built-in/1-2.nc"
    path.write_bytes(path.read_bytes()[:5000])
    assert "results/trials/paper/built-in/1-2.nc is damaged" in runner.run_expecting_failure(
        PAPER_METRICS
    )


def test_aggregation_refuses_input_with_another_seed(runner, tmp_path):
    name = "results/trials/paper/built-in/3-3.nc"
    other = WorkflowRunner(tmp_path / "other")
    other.run_jobs(name, "--config", "seed=1")
    shutil.copy(other.directory / name, runner.directory / name)
    output = runner.run_expecting_failure(PAPER_METRICS)
    assert f"{name} was computed with seed=1, but this run has seed=0" in output
    assert not (runner.directory / PAPER_METRICS).exists()


def add_policy(runner, source):
    """Add the policy `mine`, whose action is the OFFSET that `source` defines."""
    (runner.directory / "mine.py").write_text(
        source + "def select_action(step):\n    return 0 * step.random + OFFSET\n"
    )
    replace_text(
        runner.config, "clusters: 3", "clusters: 3, policies: {mine: mine.py:select_action}"
    )


def write_editing_policy(runner, path, line, *, at_exit=False):
    """Add a policy whose first job makes another process append `line` to `path`."""
    command = f"mkdir edited && echo '{line}' >> '{path}'"
    call = "atexit.register(subprocess.run, " if at_exit else "subprocess.run("
    add_policy(
        runner,
        "import atexit, pathlib, subprocess\n"
        "OFFSET = len(pathlib.Path('table.txt').read_text()) / 10\n"
        f"{call}{command!r}, shell=True)\n",
    )
    (runner.directory / "table.txt").write_text("a\n")
    replace_text(runner.config, "policies:", "inputs: [], policies:")


def test_aggregation_refuses_trials_of_two_versions_of_a_data_file(runner):
    """With one core, the edit falls between the policy's two jobs."""
    write_editing_policy(runner, "table.txt", "b", at_exit=True)
    output = runner.run_expecting_failure(PAPER_METRICS, "--cores", "1")
    assert "table.txt changed during the run, so" in output
    assert runner.run_jobs(PAPER_METRICS) == {"trials": 1, "compute_metrics": 1}
    for batch in ("1-2", "3-3"):
        assert (runner.load_result(f"trials/paper/mine/{batch}.nc").u == 0.4).all()


@pytest.mark.parametrize("path", ["mine.py", "table.txt"])
def test_job_fails_if_its_policy_or_data_changes_during_the_run(tmp_path, path):
    runner = WorkflowRunner(tmp_path)
    write_editing_policy(runner, path, "OFFSET = 1")
    assert f"{path} changed during the run" in runner.run_expecting_failure(USER_TRIALS)
    assert not (tmp_path / USER_TRIALS).exists()


def test_provenance_has_digest_of_config_before_an_edit_during_the_run(tmp_path):
    runner = WorkflowRunner(tmp_path)
    add_policy(runner, "OFFSET = 0\nopen('config/config.yaml', 'a').write('seed: 1\\n')\n")
    expected = hashlib.sha256(runner.config.read_bytes()).hexdigest()
    runner.run_jobs(USER_TRIALS)
    assert runner.config.read_text().endswith("seed: 1\n")
    inputs = json.loads((runner.results / "provenance.json").read_text())["inputs"]
    assert inputs["config/config.yaml"] == expected


def test_job_fails_if_package_code_changes_during_the_run(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    runner = WorkflowRunner(checkout, checkout / "Snakefile")
    write_editing_policy(runner, "workflow/hermix/seeding.py", "EDITED = True")
    assert "run_trials.py imports changed during" in runner.run_expecting_failure(USER_TRIALS)


def test_assignment_to_config_before_include_takes_effect(tmp_path):
    (tmp_path / "extra.yaml").write_text("planar: {points: 4, splits: 2}\nradar: {snr: 1e1}")
    (tmp_path / "Snakefile").write_text(
        'configfile: "extra.yaml"\nconfig["planar"]["points"] = 3\n'
        f"include: {str(ROOT / 'Snakefile')!r}\n"
    )
    runner = WorkflowRunner(tmp_path, tmp_path / "Snakefile")
    runner.run_jobs("results/planar.nc", "--config", "planar={splits: 5}")
    assert runner.load_result("planar.nc").sizes["c"] == 3
    settings = json.loads((runner.results / "provenance.json").read_text())["settings"]
    assert settings["planar"] == {"points": 3, "splits": 5}
    assert (settings["radar"]["snr"], settings["radar"]["clusters"]) == (10, 3)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 20))]
)
def test_killed_run_resumes_to_clean_results(completed_workflow, tmp_path, seed):
    """An even seed kills the whole run, and an odd one its newest job."""
    rng, runner = np.random.default_rng(seed), WorkflowRunner(tmp_path)
    targets = PAPER_METRICS, "results/planar.nc"
    log, command = tmp_path / "stderr.txt", runner.build_command(*targets)
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, start_new_session=True, stderr=stderr) as process,
    ):
        job_count = rng.integers(1, 3)
        while len(list(tmp_path.glob("logs/**/*.log"))) < job_count and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.6))
        # A job that has just finished cannot be killed, so repeat until one has failed.
        while seed % 2 and process.poll() is None and "Error in rule" not in log.read_text():
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                psutil.Process(process.pid).children(recursive=True)[-1].kill()
            time.sleep(0.2)
        if not seed % 2:
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode
    for path in runner.results.rglob("*.nc"):
        name = path.relative_to(runner.results)
        assert runner.load_result(name).equals(completed_workflow.load_result(name))

    runner.run_jobs("--unlock")
    runner.run_jobs(*targets, "--rerun-incomplete")
    assert all((tmp_path / target).exists() for target in targets)
    assert not list(runner.results.rglob("*.partial"))
    completed_workflow.assert_contains_results_of(runner)


@pytest.mark.long
def test_concurrent_jobs_share_a_cold_kernel_cache(completed_workflow, tmp_path):
    runner, cache = WorkflowRunner(tmp_path / "study"), tmp_path / "cache"
    runner.run_jobs(PAPER_METRICS, NUMBA_CACHE_DIR=cache)
    assert list(cache.rglob("*.nbi"))
    completed_workflow.assert_contains_results_of(runner)
