"""Run the real workflow in a working directory, and report which jobs it ran."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import xarray as xr

from hermix.pipeline.provenance import iterate_result_files

ROOT = Path(__file__).resolve().parents[2]
MINIMAL_CONFIG = ROOT / "tests/workflow/tiny.yaml"
RELEASE_0_1_0 = ROOT / "tests/workflow/release_0_1_0"
PAPER_METRICS = "results/radar/paper.nc"
CLAIMS_CSV = "results/claims.csv"
COMMAND_TIMEOUT_SECONDS = 1200


def run_command(*command, check=True, cwd=None, **variables):
    """Run a command with extra environment variables; one that is None is removed."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env={k: str(v) for k, v in (os.environ | variables).items() if v is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert not check or result.returncode == 0, result.stdout[-5000:]
    return result


def count_finished_jobs(output):
    return Counter(re.findall(r"Finished jobid: \d+ \(Rule: (\w+)\)", output))


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def copy_checkout(destination):
    """Copy the project's files, with numba's cache, and make the minimal config its config."""
    # Other test processes rename numba's and Python's temporary cache files during the copy.
    ignore = shutil.ignore_patterns(
        ".git", ".venv*", ".*_cache", ".snakemake", "results", "logs", "*.pyc*", "*.tmp.*"
    )
    shutil.copytree(ROOT, destination, ignore=ignore)
    shutil.copy(MINIMAL_CONFIG, destination / "config/config.yaml")
    return destination


class WorkflowRunner:
    """A working directory, which gets the minimal config if it has none, and its Snakefile."""

    def __init__(self, directory, snakefile=ROOT / "Snakefile"):
        self.directory, self.snakefile = directory, snakefile
        self.config, self.results = directory / "config/config.yaml", directory / "results"
        if not self.config.exists():
            self.config.parent.mkdir(parents=True)
            shutil.copy(MINIMAL_CONFIG, self.config)

    def build_command(self, *arguments, cores=("--cores", "2")):
        locations = "--snakefile", self.snakefile, "--directory", self.directory
        return [sys.executable, "-m", "snakemake", *cores, *locations, *arguments]

    def run_for_output(self, *arguments, **variables):
        return run_command(*self.build_command(*arguments), **variables).stdout

    def run_jobs(self, *arguments, **variables):
        """Run Snakemake, and count the finished jobs by rule."""
        return count_finished_jobs(self.run_for_output(*arguments, **variables))

    def plan_jobs(self, *arguments, **variables):
        """Count, by rule, the jobs of a dry run."""
        output = self.run_for_output("--dry-run", *arguments, **variables)
        return Counter(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):$", output, re.MULTILINE))

    def run_expecting_failure(self, *arguments):
        result = run_command(*self.build_command(*arguments), check=False)
        assert result.returncode, result.stdout[-5000:]
        return result.stdout

    def copy_to(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True)
        return WorkflowRunner(directory, self.snakefile)

    def load_result(self, name):
        return xr.load_dataset(self.results / name)

    def get_modification_times(self):
        return {path: path.stat().st_mtime_ns for path in self.results.rglob("*")}

    def assert_contains_results_of(self, other):
        """Compare each result of `other`, except trial files, whose names depend on the batches."""
        names = [
            name
            for name, _ in iterate_result_files(other.results)
            if not name.startswith(("trials/", "provenance.json", "README.md"))
        ]
        assert names
        for name in names:
            if name.endswith(".nc"):
                xr.testing.assert_identical(self.load_result(name), other.load_result(name))
            else:
                expected = (other.results / name).read_bytes()
                assert (self.results / name).read_bytes() == expected, name
