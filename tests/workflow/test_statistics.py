"""The replications, the pages with their tables, and the ensemble, through Snakemake."""

import re

import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from workflow_runner import CLAIMS_CSV


def assert_table_files_match_page(results_directory, page):
    """Each table of `page` has a CSV and a LaTeX file with as many rows."""
    tables = re.findall(r'<figure id="table-([^"]+)"(.*?)</figure>', page, re.DOTALL)
    assert len(tables) == page.count("<table") > 0
    for name, html in tables:
        assert len(pd.read_csv(results_directory / f"tables/{name}.csv")) == html.count("<tr><td")
        latex = (results_directory / f"tables/{name}.tex").read_text("ascii")
        assert latex.partition(r"\midrule")[2].count("\\\\\n") == html.count("<tr>") - 1


def test_first_replication_is_the_paper_scenario(completed_workflow):
    pooled = completed_workflow.load_result("pooled/metrics.nc")
    first, second = (part.drop_vars("replication") for _, part in pooled.groupby("replication"))
    paper = completed_workflow.load_result("radar/paper.nc")
    xr.testing.assert_equal(first, paper.sel(policy=["hermite", "taylor", "predicted"]))
    assert (first.position_rmse.values != second.position_rmse.values).all()


def test_raising_replications_runs_only_new_ones(runner):
    jobs = runner.plan_jobs(CLAIMS_CSV, "--config", "radar={replications: 4}")
    assert jobs == {"run_replication": 2, "merge_replications": 1, "evaluate_claims": 1}


def test_report_names_changed_keys_and_exports_every_table(completed_workflow):
    page = (completed_workflow.results / "report.html").read_text("utf-8")
    banner = re.search(r'</h1>\s*<aside class="warning".*?</aside>', page, re.DOTALL)[0]
    assert re.findall(r"radar\.(\w+)", banner) == ["turn_rates", "revisits", "clusters"]
    assert_table_files_match_page(completed_workflow.results, page)


@pytest.mark.slow
def test_ensemble_builds_page_and_resumes(runner):
    runner.run_jobs("ensemble")
    page = (runner.results / "ensemble.html").read_text("utf-8")
    assert_table_files_match_page(runner.results, page)
    assert page.count("<img") == 3
    ensemble = runner.load_result("ensemble.nc")
    assert ensemble.candidate_count.values.tolist() == [4]  # The second generation is empty.
    table = pd.read_csv(runner.results / "ensemble.csv", index_col="scenario")
    rates = runner.load_result("ensemble/predictions/2-of-2.nc").detection_rate
    expected = rates.sel(policy="hermite").mean(["cluster", "turn_rate"])
    assert_allclose(table.hermite_detection_rate[expected.candidate.values], expected, atol=1e-7)

    # The ensemble samples snr, so the configured value has no effect on it.
    assert not runner.plan_jobs("ensemble", "--config", "radar={snr: 12}")
    jobs = runner.plan_jobs("ensemble", "--config", "ensemble={generations: 3}")
    assert (jobs["propose_scenarios"], jobs["fit_scenarios"]) == (1, 2)
