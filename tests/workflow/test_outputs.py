import csv
import json
import re
import shutil

import pytest
from numpy.testing import assert_allclose

from hermix.io.files import read_document
from hermix.io.results import read_result
from hermix.settings.config import Settings
from hermix.studies.radar.calibration import SEARCH_RANGES
from workflow_runner import PAPER_METRICS, ROOT, WorkflowRunner


def test_planar_sweep_matches_known_entropies(completed_workflow):
    expected = [
        3.268830125,
        3.249356227,
        3.125866462,
        2.933191231,
        2.948120254,
        2.938197120,
        3.076212959,
    ]
    assert_allclose(
        completed_workflow.load_result("planar.nc").reference, expected, atol=2e-9, rtol=0
    )


def test_claims_agree_with_trials(completed_workflow):
    with (completed_workflow.results / "claims.csv").open(encoding="utf-8") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    rate = completed_workflow.load_result("radar/paper.nc").detection_rate
    assert rate.dims == ("cluster", "turn_rate", "policy")
    assert_allclose(
        rate[:2],
        completed_workflow.load_result("trials/paper/built-in/1-2.nc").detected.mean("revisit"),
    )
    rate = completed_workflow.load_result("pooled/metrics.nc").detection_rate
    gain = (rate.sel(policy="hermite") - rate.sel(policy="taylor")).mean()
    assert float(rows["detection_rises"]["value"]) == pytest.approx(float(gain), abs=1e-6)
    columns = "id,section,claim,paper,value,low,high,verdict,replication_rate"
    assert ",".join(rows["evaluations"]) == columns
    assert len(rows) == 34


def test_sweep_agrees_with_its_scenarios(completed_workflow):
    sweep = completed_workflow.load_result("sweeps/lag.nc").regret.sel(statistic="value")
    for lag, name in [(0, "lag@0"), (1, "paper")]:
        assert_allclose(
            sweep.sel(lag=lag),
            completed_workflow.load_result(f"radar/{name}.nc").regret.mean(
                ["cluster", "turn_rate"]
            ),
        )


def test_convergence_and_mixture_studies_reach_tolerance(completed_workflow):
    convergence, mixture = (
        completed_workflow.load_result("convergence.nc"),
        completed_workflow.load_result("mixtures/spike_and_slab.nc"),
    )
    assert convergence.default_error.max() < 1e-3
    assert (
        convergence.median_error.sel(trait="scale_ratio", estimator="telescoped").min("rung").max()
        < 1e-6
    )
    assert mixture.lower < mixture.entropy < mixture.upper
    assert mixture.median_error.sel(estimator="telescoped").min() < 1e-3


def test_results_have_settings_and_units(completed_workflow):
    for path in completed_workflow.results.rglob("*.nc"):
        result = read_result(path)
        assert json.loads(result.settings)
        assert all(v.attrs["long_name"] and v.attrs["units"] for v in result.variables.values())


def test_report_is_self_contained_and_shows_every_figure(completed_workflow):
    page, figures = (
        (completed_workflow.results / "report.html").read_text("utf-8"),
        completed_workflow.results / "figures",
    )
    assert (
        page.count("<img") == len(list(figures.glob("*.png"))) == len(list(figures.glob("*.pdf")))
    )
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert "not independent confirmation" in page


def test_snakemake_report_includes_figures(runner):
    runner.run_jobs("--report", runner.directory / "snakemake.html")
    assert "planar_bounds.png" in (runner.directory / "snakemake.html").read_text()


@pytest.mark.slow
def test_module_with_other_batches_and_cores_gives_same_results(completed_workflow, tmp_path):
    config = read_document(completed_workflow.config)
    config["radar"]["clusters_per_job"] = 1
    (tmp_path / "Snakefile").write_text(
        f"module study:\n    snakefile: {str(ROOT / 'Snakefile')!r}\n"
        f"    config: {config}\n    prefix: 'inner'\n\nuse rule * from study as study_*\n"
    )
    outer = WorkflowRunner(tmp_path, tmp_path / "Snakefile")
    assert outer.run_jobs(f"inner/{PAPER_METRICS}", "--cores", "1")["study_trials"] == 3
    outer.results = tmp_path / "inner/results"
    completed_workflow.assert_contains_results_of(outer)
    assert "radar/paper.nc" in read_document(outer.results / "provenance.json")["results"]


@pytest.mark.slow
def test_policy_guide_builds_extended_page(runner):
    """Follow docs/your-policy.md, with a scenario, a sweep over two keys and the extended page."""
    guide = (ROOT / "docs/your-policy.md").read_text()
    code, config = (
        re.search(f"```{language}\n(.*?)```", guide, re.DOTALL)[1]
        for language in ("python", "yaml")
    )
    assert code in (ROOT / "config/policies/best_hypothesis.py").read_text()
    shutil.copytree(ROOT / "config/policies", runner.directory / "config/policies")
    (runner.directory / "more.yaml").write_text(
        f"{config}  clusters: 2\n"
        "sweeps: {lag: null}\n"
        "actions: {dimensions: [2], problems: 2}\n"
        "extended:\n"
        "  scenarios: {unlagged: {lag: 0}}\n"
        "  sweeps: {both: {hypotheses: [[6, 0, -6]], telescoped: [false]}}\n"
    )
    jobs = runner.run_jobs("results/extended.html", "--configfile", runner.directory / "more.yaml")
    assert jobs["trials"] == 3  # The built-in policies' trials of `paper` are kept.
    assert (runner.load_result("radar/unlagged.nc").evaluations.sel(policy="mine") == 3).all()
    page = (runner.results / "extended.html").read_text("utf-8")
    assert page.count('<th class="number">mine</th>') == 2  # In `paper` and in `unlagged`.
    actions = runner.load_result("actions.nc").sel(objective="bowl", dimension=2)
    assert actions.error.sel(surrogate="hermite") < actions.error.sel(surrogate="taylor")


@pytest.mark.slow
def test_calibration_writes_config_within_search_ranges(runner):
    runner.run_jobs("calibrate", "--config", "calibration={clusters: 2, candidates: 5}")
    document = read_document(runner.results / "calibration.yaml")
    assert document["radar"].keys() == {"azimuth_width", *SEARCH_RANGES}
    radar = Settings.parse_config(document).radar
    for key, (low, high, _) in SEARCH_RANGES.items():
        assert low <= getattr(radar, key) <= high
    assert radar.azimuth_width == pytest.approx(radar.gate_width / 349, abs=0.05)
