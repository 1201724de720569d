"""Every shell command of the README and the manual, run as typed with the minimal config."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from documented_commands import (
    PATTERN_BY_CATEGORY,
    list_command_blocks,
    parse_command_blocks,
    write_documented_files,
)
from workflow_runner import (
    MINIMAL_CONFIG,
    PAPER_METRICS,
    ROOT,
    WorkflowRunner,
    copy_checkout,
    count_finished_jobs,
    replace_text,
    run_command,
)

SLOW_TARGET = re.compile(
    r"\bsnakemake\b.*\s(speed|extended|calibrate|radar_trial.yaml|\S*search_and_track.yaml)(?=\s|$)"
)
NEEDS_NO_CORES = r"--(cores|profile|dry-run|summary|dag|rulegraph|unlock|report|lint|list)| -[cn]"
SYSTEM_PATH = f"{Path(sys.base_prefix) / 'bin'}:/usr/sbin:/usr/bin:/sbin:/bin"
CI_COMMANDS = {".ci/run", *(ROOT / ".ci/run").read_text().splitlines()}


def build_variables(venv):
    """Return the environment of a user's shell in which `venv` is active."""
    return {"PATH": f"{venv / 'bin'}:{SYSTEM_PATH}", "HERMIX_VENV": venv, "PYTHONPATH": None}


def run_line(line, checkout, venv):
    """Run one line in bash. A slow target is only planned, and pytest only collects its tests."""
    line = SLOW_TARGET.sub(r"\g<0> --dry-run", line)
    variables = build_variables(venv) | {"PYTEST_ADDOPTS": "--collect-only --quiet"}
    result = run_command("bash", "-c", line, check=False, cwd=checkout, **variables)
    assert result.returncode == 0, f"{line}\n{result.stdout[-5000:]}"
    return result.stdout


def wait_until(condition, timeout_seconds=600):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def restore_results(checkout, completed_workflow):
    """Put the completed results in `checkout`, except the report, so that a run has a job."""
    for name in ("results", ".snakemake", "logs"):
        shutil.rmtree(checkout / name, ignore_errors=True)
    shutil.copytree(completed_workflow.results, checkout / "results")
    (checkout / "results/report.html").unlink()


def test_parser_finds_blocks_and_inline_commands():
    text = (
        "```sh\n# A comment\ncp a b  # another\nls \\\n-l\n```\n```yaml\nsnakemake: 1\n```\n"
        "`hermix init` or `hermix init\nDIR`, with `seed` in `snakemake --dag`"
    )
    expected = [("cp a b", "ls -l"), ("hermix init results",), ("snakemake --dag",)]
    assert parse_command_blocks(text) == expected


def test_readme_has_local_cluster_and_installation_commands():
    blocks = set(parse_command_blocks((ROOT / "README.md").read_text("utf-8")))
    for category in ("local", "slurm", "installation"):
        assert blocks & set(list_command_blocks(category)), category
    assert list_command_blocks("recovery")


def test_snakemake_commands_that_run_jobs_set_cores():
    """A dry run, which stands in for a slow target, does not need `--cores` as a real one does."""
    lines = [line for block in list_command_blocks(*PATTERN_BY_CATEGORY) for line in block]
    commands = [line for line in lines if re.search(r"(^|\s)snakemake(\s|$)", line)]
    assert commands
    assert [line for line in commands if not re.search(NEEDS_NO_CORES, line)] == []


@pytest.fixture(scope="module")
def checkout(completed_workflow, tmp_path_factory):
    """A copy of the project and its compiled kernels, with its own environment in .venv."""
    directory = copy_checkout(tmp_path_factory.mktemp("commands") / "hermix")
    write_documented_files(directory)
    run_line("envs/run true", directory, directory / ".venv")
    return directory


@pytest.mark.system
def test_local_commands(completed_workflow, checkout, subtests):
    runner, venv = WorkflowRunner(checkout), checkout / ".venv"
    for block in list_command_blocks("local"):
        restore_results(checkout, completed_workflow)
        for line in (line for line in block if line not in CI_COMMANDS):
            with subtests.test(line):
                run_line(line, checkout, venv)
                if line == "envs/run snakemake --cores all":
                    assert (runner.results / "report.html").is_file()
            # Undo config/generate.py and envs/pin.
            shutil.copy(MINIMAL_CONFIG, runner.config)
            shutil.copytree(ROOT / "envs", checkout / "envs", dirs_exist_ok=True)


@pytest.mark.system
def test_recovery_commands_resume_a_killed_run(completed_workflow, checkout):
    runner, venv = WorkflowRunner(checkout), checkout / ".venv"
    for block in list_command_blocks("recovery"):
        restore_results(checkout, completed_workflow)
        for name in ("planar.nc", "claims.csv"):
            (runner.results / name).unlink()
        command = [venv / "bin/snakemake", "--cores", "all"]
        with subprocess.Popen(
            command, cwd=checkout, start_new_session=True, stderr=subprocess.DEVNULL
        ) as process:
            wait_until((checkout / "logs/planar.log").exists)
            os.killpg(process.pid, signal.SIGKILL)
        assert "cannot be locked" in run_command(*command, cwd=checkout, check=False).stdout
        for line in block:
            run_line(line, checkout, venv)
        runner.assert_contains_results_of(completed_workflow)


@pytest.mark.system
def test_cluster_commands_give_local_results(completed_workflow, tmp_path):
    """The plugins' environment runs Snakemake only inside the test's network namespace."""
    checkout = copy_checkout(tmp_path / "my hermix")
    runner, venv = WorkflowRunner(checkout), tmp_path / "cluster-venv"
    run_line("envs/run --with cluster true", checkout, venv)  # The namespace has no network.

    def run_on_slurm(line, name, **variables):
        prefix = "unshare", "--net", "--mount", "bash", ROOT / "tests/workflow/slurm.sh"
        command = *prefix, tmp_path / name, "bash", "-c", line
        output = run_command(*command, cwd=checkout, **build_variables(venv), **variables).stdout
        return output, (tmp_path / name / "jobs.txt").read_text()

    def replace_seed_during_run():
        wait_until(lambda: list(checkout.glob(".snakemake/slurm_logs/*")))
        replace_text(runner.config, "parzen:", "seed: 1\nparzen:")

    ((line,),) = list_command_blocks("slurm")
    with ThreadPoolExecutor() as executor:
        edit = executor.submit(replace_seed_during_run)
        output, slurm_jobs = run_on_slurm(line, "slurm")
        edit.result()
    submitted_count = output.count("has been submitted with SLURM jobid")
    assert slurm_jobs.count("JobState=COMPLETED") == submitted_count >= 8
    runner.assert_contains_results_of(completed_workflow)

    shutil.copy(MINIMAL_CONFIG, runner.config)
    shutil.rmtree(runner.results)
    generic_line = f"{line.replace('profiles/slurm', 'profiles/generic')} {PAPER_METRICS}"
    output, slurm_jobs = run_on_slurm(generic_line, "generic")
    assert slurm_jobs.count("JobState=COMPLETED") == count_finished_jobs(output)["trials"] == 2
    completed_workflow.assert_contains_results_of(runner)

    # This squeue delays each answer until Slurm has purged the job.
    (wrapper := tmp_path / "squeue").write_text(
        "#!/bin/sh\nwhile /usr/bin/squeue --noheader --states=all | grep -q .; do sleep 0.5; done\n"
        f'touch "{tmp_path}/queried"\nexec /usr/bin/squeue "$@"\n'
    )
    wrapper.chmod(0o755)
    run_on_slurm(f'PATH="{tmp_path}:$PATH" {line} results/planar.nc', "purged", MIN_JOB_AGE=2)
    assert (tmp_path / "queried").exists()
    assert runner.load_result("planar.nc").identical(completed_workflow.load_result("planar.nc"))


@pytest.mark.long
@pytest.mark.system
def test_stone_soup_script_gives_the_same_results_on_a_cluster(tmp_path):
    checkout, venv = copy_checkout(tmp_path / "hermix"), tmp_path / "cluster-venv"
    runner = WorkflowRunner(checkout)
    write_documented_files(checkout)
    run_line("envs/run --with peers --with cluster true", checkout, venv)  # Slurm's has no network.
    page = (ROOT / "docs/stonesoup-comparison.md").read_text("utf-8")
    lines = [line for (line,) in parse_command_blocks(page) if "radar_trial" in line]
    results = []
    for name, line in zip(("local", "slurm"), lines, strict=True):
        shutil.rmtree(runner.results, ignore_errors=True)
        prefix = "unshare", "--net", "--mount", "bash", ROOT / "tests/workflow/slurm.sh"
        run_command(
            *prefix, tmp_path / name, "bash", "-c", line, cwd=checkout, **build_variables(venv)
        )
        results.append(runner.load_result("problems/radar_trial.nc").metric_value)
    assert (tmp_path / "slurm/jobs.txt").read_text().count("JobState=COMPLETED") >= 4
    assert results[0].identical(results[1])
    assert results[1].sel(policy="hermix").mean() < results[1].sel(policy="random").mean()


@pytest.mark.long
@pytest.mark.system
def test_problems_give_the_same_results_on_a_cluster(tmp_path):
    checkout, venv = copy_checkout(tmp_path / "hermix"), tmp_path / "cluster-venv"
    runner = WorkflowRunner(checkout)
    runner.config.write_text(
        "figures: {dpi: 40}\nproblems: {trials: 4, tuning_trials: 1, trials_per_job: 2, "
        "lookahead_trials: 2, built_in: [source_localisation]}"
    )
    run_line("envs/run --with cluster true", checkout, venv)  # Slurm's namespace has no network.
    results = []
    for name, option in ("local", "--cores 1"), ("slurm", "--profile config/profiles/slurm"):
        shutil.rmtree(runner.results, ignore_errors=True)
        prefix = "unshare", "--net", "--mount", "bash", ROOT / "tests/workflow/slurm.sh"
        command = *prefix, tmp_path / name, "bash", "-c", f"snakemake problems {option}"
        run_command(*command, cwd=checkout, **build_variables(venv))
        results.append(runner.load_result("problems/source_localisation.nc"))
    assert (tmp_path / "slurm/jobs.txt").read_text().count("JobState=COMPLETED") == 5
    assert results[0].equals(results[1])


@pytest.mark.system
def test_installation_commands(completed_workflow, tmp_path):
    checkout, venv = copy_checkout(tmp_path / "hermix"), tmp_path / "venv"
    shutil.copy(ROOT / "config/config.yaml", checkout / "config")
    run_line("envs/run pip uninstall --yes hermix", checkout, venv)  # It leaves the dependencies.
    (checkout / "study/config").mkdir(parents=True)
    shutil.copy(MINIMAL_CONFIG, checkout / "study/config/config.yaml")
    (site_directory,) = venv.glob("lib/*/site-packages")
    for line in (line for block in list_command_blocks("installation") for line in block):
        run_line(line, checkout, venv)
        if (site_directory / "hermix").exists():  # Reuse the kernels that the fixture compiled.
            for path in (checkout / "workflow").glob("hermix/kernels/*/__pycache__"):
                cache = site_directory / path.relative_to(checkout / "workflow")
                shutil.copytree(path, cache, dirs_exist_ok=True)
    assert (site_directory / "hermix/_workflow/workflow/benchmarks/suite.py").is_file()
    assert (checkout / "study/config/problems/camera.py").is_file()
    WorkflowRunner(checkout / "study").assert_contains_results_of(completed_workflow)


@pytest.mark.system
def test_library_installs_without_workflow_dependencies(tmp_path):
    python = tmp_path / "venv/bin/python"
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    run_command(python, "-m", "pip", "install", "--no-compile", copy_checkout(tmp_path / "hermix"))
    code = "import hermix; [getattr(hermix, name) for name in hermix.__all__]; import xarray"
    output = run_command(python, "-c", code, check=False, cwd=tmp_path, PYTHONPATH=None).stdout
    assert "No module named 'xarray'" in output
    hermix = tmp_path / "venv/bin/hermix"
    run_command(hermix, "init", tmp_path / "study", PYTHONPATH=None)
    assert (tmp_path / "study/config/config.yaml").is_file()
    output = run_command(hermix, "compare", "old", "new", check=False, PYTHONPATH=None).stdout
    assert "install hermix with its `workflow` extra" in output
