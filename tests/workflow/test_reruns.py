"""Which jobs run after an edit."""

import json
import os
import shutil

import pytest
import xarray as xr

from workflow_runner import (
    CLAIMS_CSV,
    MINIMAL_CONFIG,
    PAPER_METRICS,
    WorkflowRunner,
    copy_checkout,
    replace_text,
    run_command,
)


def install_fake_distribution(site_directory, name, version):
    for old_record in site_directory.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old_record)
    (record := site_directory / f"{name}-{version}.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (record / "top_level.txt").write_text(name)


def test_equivalent_config_runs_nothing(runner):
    text = MINIMAL_CONFIG.read_text().replace("[2, 12]", "[12.0, 2], lag: 1, false_alarm: 1e-6")
    lines = ["# A comment", "seed: 0", *text.splitlines()[::-1]]
    runner.config.write_text("\r\n".join(lines), "utf-8-sig")
    assert not runner.run_jobs("--config", "radar={clusters: 3}")


def test_dry_run_writes_nothing_and_invalidates_nothing(runner):
    modification_times = runner.get_modification_times()
    jobs = runner.plan_jobs("extended", "calibrate", "--config", "seed=1")
    assert {"trials", "parzen", "actions", "calibrate"} <= jobs.keys()
    assert runner.get_modification_times() == modification_times
    assert not runner.plan_jobs()


@pytest.mark.parametrize(
    ("override", "expected_rule", "unaffected_rules"),
    [
        ("figures={dpi: 50}", "plot_claims", {"evaluate_claims", "trials", "parzen", "planar"}),
        ("bootstrap={resamples: 300}", "compute_intervals", {"trials", "compute_metrics"}),
        ("radar={snr: 20}", "trials", {"parzen", "planar", "convergence", "mixture"}),
    ],
)
def test_setting_reruns_only_dependent_rules(runner, override, expected_rule, unaffected_rules):
    jobs = runner.plan_jobs("--config", override)
    assert expected_rule in jobs
    assert unaffected_rules.isdisjoint(jobs)


@pytest.mark.slow
def test_sequence_of_config_edits_gives_clean_results(runner, tmp_path):
    replace_text(runner.config, "clusters: 3", "clusters: 5")
    assert runner.run_jobs(PAPER_METRICS)["trials"] == 2
    replace_text(runner.config, "clusters: 5", "clusters: 2")
    assert runner.run_jobs(PAPER_METRICS) == {"compute_metrics": 1}
    assert runner.load_result("radar/paper.nc").sizes["cluster"] == 2

    shutil.rmtree(runner.directory / ".snakemake")  # As when results are copied from elsewhere.
    assert not runner.plan_jobs(PAPER_METRICS)
    replace_text(runner.config, "revisits: 10", "revisits: 9")
    replace_text(runner.config, "clusters: 2", "clusters: 4")  # On disk, with 10 revisits.
    assert runner.run_jobs(PAPER_METRICS) == {"trials": 2, "compute_metrics": 1}

    clean = WorkflowRunner(tmp_path / "clean")
    shutil.copy(runner.config, clean.config)
    clean.run_jobs(
        PAPER_METRICS, "--config", "radar={clusters_per_job: 9}", "--set-threads", "trials=2"
    )
    runner.assert_contains_results_of(clean)


def test_code_and_version_changes_rerun_only_importing_rules(runner, tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    runner.snakefile, package = checkout / "Snakefile", checkout / "workflow/hermix"

    def append_line(path, line):
        path.write_text(f"{path.read_text()}\n{line}\n")

    append_line(package / "tracking/simulation.py", '"""A docstring."""  # And a comment.')
    append_line(next(package.glob("reporting/**/*.j2")), "<p>")
    jobs = runner.plan_jobs()
    assert "render_page" in jobs
    assert {"trials", "compute_metrics", "parzen"}.isdisjoint(jobs)

    append_line(package / "problems/radar/policies.py", "EDITED = True")
    jobs = runner.plan_jobs(CLAIMS_CSV)
    assert {"trials", "compute_metrics", "evaluate_claims"} <= jobs.keys()
    assert {"parzen", "planar"}.isdisjoint(jobs)

    install_fake_distribution(tmp_path / "site", "scipy", "99")
    assert runner.plan_jobs("results/planar.nc", PYTHONPATH=tmp_path / "site") == {"planar": 1}


@pytest.mark.slow
def test_policy_reruns_when_anything_it_used_changes(tmp_path):
    runner, target = WorkflowRunner(tmp_path / "study"), "results/trials/paper/mine/1-2.nc"
    library, site = tmp_path / "library", tmp_path / "site-packages"
    for directory in (library, site, runner.directory / "kit", runner.directory / "parts"):
        directory.mkdir()
    sources = {
        runner.directory / "kit/__init__.py": "from .values import A",
        runner.directory / "kit/values.py": "A = 0.1",
        runner.directory / "offset.txt": "0.2",
        runner.directory / "unused.txt": "0.2",
        library / "remote.py": "B = 0.3",
        site / "packaged.py": "C = 0.4",
        runner.directory / "mine.py": (
            "import importlib, pathlib\n"
            "import netCDF4, numpy, packaged\n"
            "from kit import A\n"
            "with netCDF4.Dataset('table.nc') as table:\n"
            "    D = float(table['value'][...]) + len(list(pathlib.Path('parts').glob('*')))\n"
            "def select_action(step):\n"
            "    pathlib.Path('debug.txt').write_text(str(step.random))\n"
            "    B = importlib.import_module('remote').B\n"
            "    return 0 * step.random + A + B + packaged.C + D + numpy.loadtxt('offset.txt')\n"
        ),
    }
    for path, text in sources.items():
        path.write_text(text)
    xr.Dataset({"value": 0.5}).to_netcdf(runner.directory / "table.nc")
    install_fake_distribution(site, "packaged", "1")
    replace_text(
        runner.config, "clusters: 3", "clusters: 2, policies: {mine: mine.py:select_action}"
    )
    variables = {"PYTHONPATH": f"{library}:{site}"}

    def assert_offset(expected):
        assert runner.run_jobs(target, **variables) == {"trials": 1}
        assert abs(runner.load_result(target.removeprefix("results/")).u - expected).max() < 1e-12

    assert_offset(1.5)
    (runner.directory / "unused.txt").write_text("1")
    (runner.directory / "debug.txt").write_text("1")
    (runner.directory / "kit/values.py").write_text("A = 0.1  # A comment.")
    assert not runner.plan_jobs(target, **variables)

    for path in (
        runner.directory / "kit/values.py",
        runner.directory / "offset.txt",
        runner.directory / "table.nc",
        library / "remote.py",
    ):
        content = path.read_bytes()
        path.write_bytes(content + b"\nE = 1")
        assert runner.plan_jobs(target, **variables) == {"trials": 1}, path
        path.write_bytes(content)
    (runner.directory / "parts/new.txt").touch()
    assert runner.plan_jobs(target, **variables) == {"trials": 1}
    (runner.directory / "parts/new.txt").unlink()

    (site / "packaged.py").write_text("C = 0.1")
    install_fake_distribution(site, "packaged", "2")
    assert_offset(1.2)


@pytest.mark.slow
def test_policy_with_subprocess_is_current_only_with_declared_inputs(tmp_path):
    runner, target = WorkflowRunner(tmp_path), "results/trials/paper/mine/1-2.nc"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/table.txt").write_text("1")
    (tmp_path / "mine.py").write_text(
        "import subprocess\n"
        "subprocess.run(['cat', 'table.txt'], cwd='data', check=True)\n"
        "def select_action(step):\n"
        "    return step.predicted\n"
    )
    replace_text(
        runner.config, "clusters: 3", "clusters: 2, policies: {mine: mine.py:select_action}"
    )
    output = runner.run_for_output(target)
    assert f"Every run repeats jobs such as {target}, whose code starts a subprocess" in output
    assert "left by earlier runs" not in output
    assert runner.plan_jobs(target) == {"trials": 1}

    replace_text(runner.config, "clusters: 2", "clusters: 2, inputs: ['data/*.txt']")
    assert "Every run repeats" not in runner.run_for_output(target)
    assert not runner.plan_jobs(target)
    stamp = json.loads((runner.results / ".stamps/trials/paper/mine/1-2.nc.json").read_text())
    assert not any(name.endswith("integrations/torch.py") for name in stamp["user_files"])
    (tmp_path / "data/table.txt").write_text("2")
    assert runner.plan_jobs(target) == {"trials": 1}


@pytest.mark.slow
def test_mixture_reruns_when_replaced_by_an_older_file(tmp_path):
    runner, path = WorkflowRunner(tmp_path), tmp_path / "my g.json"
    replace_text(runner.config, "config/mixtures/spike_and_slab.yaml", path.name)
    entropies = []
    for variance in (1, 2):
        path.write_text(f'{{"weights": [1], "means": [0], "covariances": [{variance}]}}')
        os.utime(path, (0, 0))
        assert runner.run_jobs("results/mixtures/my_g.nc") == {"mixture": 1}
        entropies.append(runner.load_result("mixtures/my_g.nc").entropy.item())
    assert round(entropies[1] - entropies[0], 4) == 0.3466  # log(2) / 2


@pytest.mark.parametrize(
    "arguments",
    [["--dag"], ["--rulegraph"], ["--summary"], ["--unlock"], ["--dry-run", "speed"]],
    ids=" ".join,
)
def test_inspection_command_needs_no_cores_option(runner, arguments):
    expected = {"--summary": "results/claims.csv", "--unlock": "Unlocked", "--dry-run": "speed.nc"}
    output = run_command(*runner.build_command(*arguments, cores=())).stdout
    assert expected.get(arguments[0], "digraph") in output
