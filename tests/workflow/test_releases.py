"""Programs, configs, mixture files and results of earlier releases."""

import doctest
import inspect
import shutil
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hermix
from hermix.io.files import read_document
from hermix.io.mixtures import read_mixture
from hermix.io.results import read_result
from hermix.settings.config import Settings
from workflow_runner import RELEASE_0_1_0, WorkflowRunner, run_command

RELEASE_0_2_0 = RELEASE_0_1_0.with_name("release_0_2_0")

# These print values that were wrong in 0.1.0, or that depend on such values. They must still run.
CORRECTED_EXAMPLES = (
    "relative_residual",
    "objective(np.array([[-1], [2], [30]]))",
    "surrogate.minimise(-2, 2)",
)
PARAMETERS_BY_NAME = {
    "GaussianMixture": "weights means covariances",
    "GaussianMixture.from_sklearn": "model",
    "GaussianMixture.from_kde": "kde",
    "GaussianMixture.from_samples": "samples bandwidth weights",
    "GaussianMixture.log_density": "self points",
    "GaussianMixture.sample": "self size rng",
    "GaussianMixture.marginal": "self coordinates",
    "entropy": "g tol max_evaluations",
    "kl_divergence": "p q tol max_evaluations",
    "cross_entropy": "p q tol max_evaluations",
    "mutual_information": "g coordinates tol max_evaluations",
    "reference_entropy": "g tol",
    "gauss_hermite_entropy": "g order",
    "gauss_hermite_diagnostic": "g order",
    "quadrature_entropy": "g rule telescoped",
    "TensorRule": "order",
    "SparseRule": "level",
    "SobolRule": "points seed",
    "taylor_entropy": "g order splits",
    "entropy_bounds": "g",
    "expected_posterior_entropy": "belief jacobian noise detection_probability predicted "
    "coordinates order measurement_order telescoped",
    "HermiteSurrogate.fit": "objective dimension degree order sparse",
    "HermiteSurrogate.minimise": "self lower upper",
    "TaylorSurrogate.fit": "objective dimension step",
    "CoordinateMap": "centre width scale limit",
}
MEMBERS_BY_EXPRESSION = {
    "g": "weights means covariances cholesky batch_shape n_components dimension mean covariance",
    "hermix.entropy_bounds(g)": "lower upper jensen bhattacharyya basic refined single_gaussian "
    "kullback_leibler",
    "hermix.SparseRule(2)": "size nodes_and_weights",
    "surrogate": "coefficients nodes values powers monomials residual relative_residual",
    "surrogate.minimise()": "point value gap",
    "hermix.CoordinateMap([0], [1])": "inverse",
}


# These import JAX or Stone Soup, which takes several seconds.
LONG_EXAMPLES = "gradients", "stonesoup"
EXAMPLE_FILES = [RELEASE_0_1_0 / "examples.txt", *sorted(RELEASE_0_2_0.glob("examples/*.txt"))]


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.long] * (path.stem in LONG_EXAMPLES))
        for path in EXAMPLE_FILES
    ],
)
def test_examples_print_their_documented_output(path):
    text = path.read_text("utf-8")
    test = doctest.DocTestParser().get_doctest(text, {}, path.stem, None, 0)
    for example in test.examples if path.parent == RELEASE_0_1_0 else ():
        if any(fragment in example.source for fragment in CORRECTED_EXAMPLES):
            example.want, example.options = "...\n", {doctest.ELLIPSIS: True}
    for example in test.examples:
        # Four nodes leave no spare one of each parity, so this residual is no longer reported.
        if "fit(evaluate_step, order=4).relative_residual" in example.source:
            example.want = "nan\n"
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert (results.failed, results.attempted) == (0, text.count(">>> "))


@pytest.mark.parametrize("suffix", ["yaml", "json", "nc"])
def test_release_0_2_0_mixture_file_opens(suffix):
    mixture = read_mixture(RELEASE_0_2_0 / f"mixture.{suffix}")
    assert mixture.covariance_type == "diag"
    assert_allclose(mixture.weights, [0.25, 0.75])
    assert_allclose(mixture.means, [[0, 1], [2, -1]])
    assert_allclose(mixture.covariances, [np.diag([1, 4]), np.diag([0.5, 2])])


def test_release_0_2_0_default_config_keeps_its_values():
    config = read_document(RELEASE_0_2_0 / "default_config.yaml")
    settings = Settings.parse_config(config)
    assert (settings.radar, settings.problems.trials) == (Settings().radar, 100)


@pytest.mark.slow
def test_release_0_2_0_study_is_compared_and_rebuilt(tmp_path):
    shutil.copytree(RELEASE_0_2_0, tmp_path, dirs_exist_ok=True)
    runner = WorkflowRunner(tmp_path)
    shutil.copy(RELEASE_0_2_0 / "config.yaml", runner.config)
    assert runner.run_jobs("results/problems/camera.nc")["compare_policies"] == 1
    old, new = (read_result(d / "results/problems/camera.nc") for d in (RELEASE_0_2_0, tmp_path))
    assert old.hermix_version == "0.2.0"
    assert {name: new[name].dims for name in old.variables} == {
        name: variable.dims for name, variable in old.variables.items()
    }
    # The random streams are unchanged.
    assert_array_equal(new.u.sel(policy="random"), old.u.sel(policy="random"))
    assert_array_equal(new.truth, old.truth)
    output = run_command(
        Path(sys.executable).with_name("hermix"),
        "compare",
        RELEASE_0_2_0 / "results",
        runner.results,
    )
    assert "problems/camera.nc" in output.stdout


@pytest.mark.parametrize(("name", "parameters"), PARAMETERS_BY_NAME.items())
def test_documented_parameters_are_accepted_by_name(name, parameters):
    arguments = dict.fromkeys(parameters.split())
    assert inspect.signature(attrgetter(name)(hermix)).bind(**arguments).arguments == arguments


@pytest.mark.parametrize(("expression", "members"), MEMBERS_BY_EXPRESSION.items())
def test_documented_members_exist(expression, members):
    g = hermix.GaussianMixture([1, 1], [0, 1], [1, 2])
    surrogate = hermix.HermiteSurrogate.fit(lambda u: (u**2).sum(axis=1))
    value = eval(expression, {"hermix": hermix, "g": g, "surrogate": surrogate})
    assert [member for member in members.split() if not hasattr(value, member)] == []


def test_documented_selection_from_intervals(completed_workflow):
    intervals = xr.load_dataset(completed_workflow.results / "intervals/paper.nc")
    table = intervals.detection_rate_difference.sel(policy="hermite", baseline="taylor").to_pandas()
    assert {"value", "low", "high"} <= {*table.index, *table.columns}


def test_documented_policy_uses_every_step_member(runner):
    (runner.directory / "mine.py").write_text(
        "import numpy as np\n"
        "def select_action(step):\n"
        "    count = len(step.random)\n"
        "    assert step.belief.batch_shape == (count,) and step.scenario.revisits == 10\n"
        "    assert step.hypotheses.shape == (count, 3, 2) and step.grid.shape == (81, 2)\n"
        "    assert step.objective(step.hypotheses).shape == (count, 3)\n"
        "    assert step.coordinates(np.tile([2e4, 0.5], (count, 1))).shape == (count, 2)\n"
        "    return step.clip(step.predicted)\n"
    )
    policies = "radar={policies: {mine: 'mine.py:select_action'}}"
    runner.run_jobs("results/trials/paper/mine/1-2.nc", "--config", policies)
    mine, built_in = (runner.load_result(f"trials/paper/{g}/1-2.nc") for g in ("mine", "built-in"))
    assert (mine.u.sel(policy="mine") == built_in.u.sel(policy="predicted")).all()
