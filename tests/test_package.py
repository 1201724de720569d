"""The package's layers, public names and shipped files."""

import ast
import re
import subprocess
import sys

import pytest

import hermix
from hermix.cli import initialise_study
from hermix.pipeline import PACKAGE, ROOT

NUMERICAL = {"numpy", "scipy"}
DATA = {*NUMERICAL, "dask", "netCDF4", "pandas", "xarray"}

# From the bottom up: modules and packages, which may import their own layer and lower ones, and
# the third-party packages that they may import.
LAYERS = [
    ({"_typing", "_validation", "_parallel", "_progress", "seeding"}, {*NUMERICAL, "tqdm"}),
    ({"kernels"}, {*NUMERICAL, "numba", "llvmlite"}),
    ({"mixture"}, NUMERICAL),
    ({"cubature"}, NUMERICAL),
    ({"measures", "surrogates", "optimisation"}, NUMERICAL),
    ({"tracking"}, NUMERICAL),
    ({"settings"}, {"pydantic"}),
    ({"problems"}, NUMERICAL),
    ({"compilation"}, {*NUMERICAL, *(f"hermix.{name}" for name in hermix.__all__)}),
    ({"io"}, {*DATA, "pymap3d", "ruamel", "hermix.integrations.xarray"}),
    ({"studies"}, {*DATA, "hermix.integrations.xarray", "distributed", "sklearn"}),
    ({"reporting"}, {*DATA, "jinja2", "markupsafe", "matplotlib", "pylatexenc"}),
    ({"pipeline", "cli"}, {*DATA, "snakemake"}),
]
INTEGRATED_LIBRARIES = {*DATA, "array_api_compat", "jax", "sklearn", "stonesoup", "torch"}


def list_sources(name):
    return [*PACKAGE.glob(f"{name}.py"), *PACKAGE.glob(f"{name}/**/*.py")]


def list_imports(paths):
    """Return the dotted name of everything that the files import from outside the stdlib."""
    assert paths
    names = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            assert not getattr(node, "level", 0), "the code digest follows only absolute imports"
            names.update(prefix + alias.name for alias in node.names)
    return {name for name in names if name.partition(".")[0] not in sys.stdlib_module_names}


def list_violations(imports, allowed_prefixes):
    prefixes = tuple(f"{prefix}." for prefix in allowed_prefixes)
    return sorted(name for name in imports if not f"{name}.".startswith(prefixes))


def test_every_module_belongs_to_a_layer():
    names = {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    }
    assert names == {"__init__", "integrations"}.union(*(members for members, _ in LAYERS))


@pytest.mark.parametrize(
    ("name", "index"),
    [(name, index) for index, (members, _) in enumerate(LAYERS) for name in sorted(members)],
)
def test_layer_imports_only_lower_layers(name, index):
    internal = {f"hermix.{member}" for members, _ in LAYERS[: index + 1] for member in members}
    allowed = {*internal, *LAYERS[index][1], "hermix.__version__"}
    assert list_violations(list_imports(list_sources(name)) - {"hermix"}, allowed) == []


def test_integrations_import_only_public_names():
    imports = list_imports(list_sources("integrations")) - {"hermix"}
    public = {f"hermix.{name}" for name in (*hermix.__all__, "_typing")}
    assert list_violations(imports, public | INTEGRATED_LIBRARIES) == []


def test_only_kernels_import_numba():
    importers = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if any(name.startswith(("numba", "llvmlite")) for name in list_imports([path]))
    }
    assert importers == {"kernels"}


def test_parsing_snakefile_imports_no_numerical_library(tmp_path):
    (tmp_path / "Snakefile").write_text(
        f"modules = set(sys.modules)\ninclude: {str(ROOT / 'Snakefile')!r}\n"
        "print(*(set(sys.modules) - modules))\n"
    )
    command = [sys.executable, "-m", "snakemake", "--list-target-rules"]
    modules = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert "hermix.settings.config" in modules
    assert {*DATA, "matplotlib", "numba"}.isdisjoint(modules)


@pytest.mark.parametrize("name", hermix.__all__)
def test_public_name_resolves_and_is_documented(name):
    assert getattr(hermix, name).__doc__
    pages = (path.read_text("utf-8") for path in (ROOT / "docs").rglob("*.md"))
    assert any(re.search(rf"`(hermix\.)?{name}\b", page) for page in pages)


def test_conda_environment_matches_pins():
    pins = re.findall(r'"(.+==.+)"', (ROOT / "envs/hermix.yaml").read_text())
    assert pins
    assert set(pins) <= set((ROOT / "envs/requirements.txt").read_text().splitlines())


def test_init_keeps_existing_files(tmp_path):
    (tmp_path / "Snakefile").write_text("existing")
    initialise_study(tmp_path)
    assert (tmp_path / "Snakefile").read_text() == "existing"
    assert (tmp_path / "config/profiles/slurm/config.yaml").is_file()
