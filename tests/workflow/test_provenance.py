"""provenance.json, the lines that end a run, and the `leftovers` and `compare` commands."""

import hashlib
import json
import os
import shutil
from collections import Counter
from importlib import metadata

import pytest
import xarray as xr

from hermix.cli import main
from hermix.io.results import read_result, write_result
from hermix.pipeline.provenance import iterate_result_files
from hermix.pipeline.run_summary import read_claims
from workflow_runner import (
    PAPER_METRICS,
    RELEASE_0_1_0,
    ROOT,
    WorkflowRunner,
    replace_text,
    run_command,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def run_hermix(capsys):
    def run_arguments(*arguments):
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run_arguments


def read_provenance_json(runner):
    return json.loads((runner.results / "provenance.json").read_text("utf-8"))


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_provenance_describes_every_result_and_input(completed_workflow):
    provenance = read_provenance_json(completed_workflow)
    expected = {name: hash_file(p) for name, p in iterate_result_files(completed_workflow.results)}
    del expected["provenance.json"]
    assert provenance["results"] == expected
    assert provenance["leftovers"] == {}
    mixture = ROOT / "config/mixtures/spike_and_slab.yaml"
    assert provenance["inputs"] == {
        "config/config.yaml": hash_file(completed_workflow.config),
        str(mixture): hash_file(mixture),
    }
    assert provenance["settings"]["radar"]["revisits"] == 10
    assert provenance["versions"]["numpy"] == metadata.version("numpy")
    head = run_command("git", "rev-parse", "HEAD", cwd=ROOT, check=False)
    expected_commit = head.stdout.strip() if (ROOT / ".git").exists() else ""
    assert (provenance["commit"] or "").removesuffix("-dirty") == expected_commit


def test_run_ends_with_changed_settings_verdicts_and_page(runner):
    lines = runner.run_for_output("--config", "actions={problems: 3}").splitlines()
    counts = Counter(claim["verdict"] for claim in read_claims(runner.results).values())
    assert lines[-3] == "Settings changed since the last run: actions.problems: 10 -> 3."
    assert lines[-2].startswith("Verdicts: ")
    assert all(f"{count} {verdict}" in lines[-2] for verdict, count in counts.items())
    assert lines[-1] == "Open results/report.html"


def test_leftovers_are_listed_and_deleted_only_on_request(runner, run_hermix):
    own_names = {"notes.txt", "mixtures/notes.csv", "problems/copy.nc", "problems.html"}
    (runner.results / "problems").mkdir()
    for name in own_names:
        shutil.copy(runner.results / "planar.nc", runner.results / name)
    (runner.results / "figures/forest.pdf").write_text("edited before the run")
    replace_text(runner.config, "clusters: 3", "clusters: 2")
    replace_text(runner.config, "lag: [0, 1]}}", "lag: [1]}}\nextended: {sweeps: {beam: null}}")
    assert "`hermix leftovers` lists them" in runner.run_for_output(PAPER_METRICS)
    (runner.results / "intervals/lag@0.nc").write_text("changed since the run")

    modification_times = runner.get_modification_times()
    listing = run_hermix("leftovers", runner.results)
    assert runner.get_modification_times() == modification_times
    rows = [line.split(maxsplit=1) for line in listing.splitlines()[:-1]]
    statuses = {path.removeprefix(f"{runner.results}/"): status for status, path in rows}
    assert statuses["trials/paper/built-in/3-3.nc"] == statuses["radar/lag@0.nc"] == "unused"
    assert statuses["claims.csv"] == statuses["figures/forest.png"] == "outdated"
    kept_names = {"planar.nc", "radar/paper.nc", "intervals/lag@0.nc", "figures/forest.pdf"}
    assert (kept_names | own_names).isdisjoint(statuses)

    names = dict(iterate_result_files(runner.results)).keys()
    run_hermix("leftovers", runner.results, "--delete")
    assert dict(iterate_result_files(runner.results)).keys() == names - statuses.keys()
    assert not (runner.results / "trials/lag@0").exists()
    assert run_hermix("leftovers", runner.results) == "No leftovers.\n"
    assert not runner.plan_jobs(PAPER_METRICS, "results/planar.nc")


def test_compare_reports_settings_values_and_verdicts(completed_workflow, runner, run_hermix):
    directories = completed_workflow.results, runner.results
    assert run_hermix("compare", *directories).count("no differences") == 5

    replace_text(runner.results / "provenance.json", '"snr": 30.0', '"snr": 20.0')
    assert "radar.snr: 30.0 -> 20.0" in run_hermix("compare", *directories)

    # The provenance no longer describes a changed result, so its own stored settings count.
    planar = read_result(runner.results / "planar.nc")
    planar.reference[0] += 0.25
    write_result(runner.results / "planar.nc", planar, {"planar": {"points": 9, "splits": 20}})
    (runner.results / "parzen.nc").unlink()
    path = runner.results / "claims.csv"
    row = next(line for line in path.read_text().splitlines() if line.startswith("evaluations,"))
    replace_text(path, row, row.replace(",reproduced", ",unresolved"))
    lines = run_hermix("compare", *directories).splitlines()
    assert [line.strip() for line in lines if line.startswith(" ")] == [
        "planar.points: 7 -> 9",
        "no differences",
        "evaluations: reproduced -> unresolved",
        "no differences",
        "parzen.nc: only in OLD",
        "planar.nc: reference differs by up to 0.25",
    ]


@pytest.mark.parametrize("command", [["leftovers"], ["compare", RELEASE_0_1_0 / "results"]])
def test_command_names_a_directory_without_results(run_hermix, tmp_path, command):
    with pytest.raises(SystemExit, match=f"hermix: {tmp_path}"):
        run_hermix(*command, tmp_path)


def test_release_0_1_0_study_is_compared_and_rebuilt(completed_workflow, tmp_path, run_hermix):
    old_results = RELEASE_0_1_0 / "results"
    output = run_hermix("compare", old_results, completed_workflow.results)
    assert "parzen.samples: 100 -> 20" in output
    assert "detection_rises: 0." in output

    runner = WorkflowRunner(tmp_path)
    shutil.copy(RELEASE_0_1_0 / "config.yaml", runner.config)
    shutil.copytree(old_results, runner.results)
    assert runner.run_jobs("results/parzen.nc") == {"parzen": 1}
    xr.testing.assert_allclose(
        read_result(runner.results / "parzen.nc").reference,
        read_result(old_results / "parzen.nc").reference,
        rtol=1e-9,
    )
    assert read_provenance_json(runner)["leftovers"].keys() == {"claims.csv", "claims.nc"}


def test_edited_result_is_kept_and_reported(runner):
    path = runner.results / "tables/verdicts.tex"
    modification_time = path.stat().st_mtime_ns
    path.write_text("edited")
    os.utime(path, ns=(modification_time, modification_time))
    assert "Edited since a job wrote them: tables/verdicts.tex." in runner.run_for_output()
    provenance = read_provenance_json(runner)
    assert provenance["modified"] == {"tables/verdicts.tex": hash_file(path)}
    assert "tables/verdicts.tex" not in provenance["results"]
    assert path.read_text() == "edited"


def test_compare_ignores_the_provenance_that_a_failed_run_left(
    completed_workflow, runner, run_hermix
):
    runner.run_jobs("results/parzen.nc", "--config", "seed=1")
    shutil.copy(completed_workflow.results / "provenance.json", runner.results)
    assert "seed: 0 -> 1" in run_hermix("compare", completed_workflow.results, runner.results)
