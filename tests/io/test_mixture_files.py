import json
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
import yaml
from numpy.testing import assert_allclose

import oracles
from hermix import GaussianMixture
from hermix.integrations.xarray import estimate_entropy
from hermix.io.files import FileError, read_document
from hermix.io.mixtures import open_mixture_dataset, read_mixture, write_mixture
from hermix.io.results import read_result, write_result
from hermix.studies.entropy.mixtures import run_mixture_study

FORMAT_1 = Path(__file__).parent / "format_1"  # Written by release 0.1.0.
BATCH = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(0), 2, 2, (2,)))
UNIT_NORMAL = b"weights: [1]\nmeans: [0]\ncovariances: [1]\n"
NESTED_ALIASES = b"a0: &a0 [1, 1]\n" + b"".join(
    b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)
)
NESTED_MERGES = b"a0: &a0 {x: 1}\n" + b"".join(
    b"a%d: &a%d {<<: [*a%d, *a%d]}\n" % (n + 1, n + 1, n, n) for n in range(40)
)


def assert_same_mixture(actual, expected):
    for name in ("weights", "means", "covariances"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-12, strict=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "# é\r\ntol: 1e-3\r\nn: 010\r\n"),
        ("a.yaml", "%YAML 1.2\n---\n{tol: 1e-3, n: 10}"),
        ("a.JSON", '{\r\n\t"tol": 1e-3, "n": 10}'),
    ],
)
def test_read_document_accepts_bom_and_crlf(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_document(tmp_path / name) == {"tol": 0.001, "n": 10}


def test_read_document_expands_ordinary_aliases(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {x: &x [1, 2]}\nb: {<<: *a, y: [*x, *x]}")
    assert read_document(tmp_path / "a.yaml")["b"] == {"x": [1, 2], "y": [[1, 2], [1, 2]]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", b"a: 1\nb: 2\na: 3", 'line 3: found duplicate key "a"'),
        ("a.json", b'{"a": 1, "a": 3}', 'duplicate key "a"'),
        ("a.yaml", b"a: [1", "line 1"),
        ("a.json", b'{"a": 1,}', "line 1: not valid JSON"),
        ("a.yaml", "a:\xa01\nb: 2".encode(), "no-break spaces"),
        ("a.yaml", b"{weights: ['1'], means: [0], covariances: [1]}", "weights .* text"),
        ("a.yaml", b"- 1", "must contain keys"),
        ("a.yaml", b"# \xe9\na: 1", "UTF-8"),
        ("a.yaml", b"#" * 2**22, "limit of 2 MB"),
        ("a.yaml", b"weights: [1]\nmeans: &a [*a, *a]", "line 2: an alias is recursive"),
        ("a.yaml", NESTED_ALIASES, "an alias expands"),
        ("a.yaml", NESTED_MERGES, "an alias expands"),
        ("a.yaml", b"%YAML 1.3\n---\na: 1", "must be 1.1 or 1.2"),
        ("a.yaml", b"%YAML 2.0\n---\na: 1", "version 1"),
        ("a.yaml", b"a: !!bool maybe", "YAML tag"),
        ("a.yaml", b"weights: [1]\nmean: [0]", "needs the keys .* has 'weights', 'mean'"),
        ("a.yaml", UNIT_NORMAL + b"weights_: [1]", "each once"),
        ("a.yaml", UNIT_NORMAL + b"covariance_typ: full", "did you mean 'covariance_type'"),
        ("a.yaml", UNIT_NORMAL + b"type: diag", "did you mean 'covariance_type'"),
        ("a.yaml", b"{weights: [1], means: [0], covariances: [-1]}", "component 0"),
        ("a.yaml", b"{weights: [1, 1], means: &a [[1, 2], [3, 4]], covariances: *a}", "ambiguous"),
        ("a.nc", b"weights: [1]", "not netCDF"),
        ("a.csv", b"", "must end in"),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else None,
)
def test_invalid_file_error_names_path_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileError, match=f"{name}.*{message}"):
        read_mixture(tmp_path / name)


@pytest.mark.parametrize("suffix", ["yaml", "json", "nc"])
@pytest.mark.parametrize("g", [BATCH, BATCH[0], BATCH[0].marginal([1])])
def test_mixture_round_trip(tmp_path, suffix, g):
    write_mixture(tmp_path / f"g.{suffix}", g)
    assert_same_mixture(read_mixture(tmp_path / f"g.{suffix}"), g)


@pytest.mark.parametrize("suffix", ["yaml", "json", "nc"])
@pytest.mark.parametrize("dimension", [1, 2])
@pytest.mark.parametrize("covariance_type", ["tied", "diag", "spherical"])
def test_round_trip_keeps_the_covariance_type(tmp_path, suffix, dimension, covariance_type):
    source = BATCH.marginal(range(dimension))
    covariances = {
        "tied": source.covariances[:, 0],
        "diag": np.diagonal(source.covariances, axis1=2, axis2=3),
        "spherical": source.covariances[..., 0, 0],
    }[covariance_type]
    g = GaussianMixture(source.weights, source.means, covariances, covariance_type)
    write_mixture(tmp_path / f"g.{suffix}", g)
    restored = read_mixture(tmp_path / f"g.{suffix}")
    assert restored.covariance_type == covariance_type
    assert_same_mixture(restored, g)


def test_written_yaml_has_the_same_numbers_in_a_yaml_1_1_reader(tmp_path):
    means = [1e-5, -2e-30, 1e16, 1.5e-7, 1e100, 12.0]
    write_mixture(tmp_path / "g.yaml", GaussianMixture(np.ones(6), means, np.full(6, 1e-8)))
    document = yaml.safe_load((tmp_path / "g.yaml").read_text())
    assert np.ravel(document["means"]).tolist() == means
    assert document == read_document(tmp_path / "g.yaml")


def test_write_mixture_refuses_yaml_that_is_too_large_to_read(tmp_path):
    g = GaussianMixture.from_samples(np.random.default_rng(0).normal(size=(20_000, 6)), 0.3)
    with pytest.raises(FileError, match=r"g\.yaml takes .* netCDF"):
        write_mixture(tmp_path / "g.yaml", g)
    assert not list(tmp_path.iterdir())
    write_mixture(tmp_path / "g.json", g)
    assert_same_mixture(read_mixture(tmp_path / "g.json"), g)


def test_netcdf_dimensions_are_matched_by_name(tmp_path):
    write_mixture(tmp_path / "g.nc", BATCH)
    xr.load_dataset(tmp_path / "g.nc").transpose().to_netcdf(tmp_path / "transposed.nc")
    assert_same_mixture(read_mixture(tmp_path / "transposed.nc"), BATCH)


def test_format_version_of_another_program_is_ignored(tmp_path):
    write_mixture(tmp_path / "g.nc", BATCH)
    dataset = xr.load_dataset(tmp_path / "g.nc").drop_attrs(deep=False)
    dataset.assign_attrs(format_version="1.0").to_netcdf(tmp_path / "foreign.nc")
    assert_same_mixture(read_mixture(tmp_path / "foreign.nc"), BATCH)


@pytest.mark.parametrize("suffix", ["yaml", "json", "nc"])
def test_mixture_files_of_format_version_1_open(suffix):
    covariances = [[[1, 0.5], [0.5, 2]], [[1e-5, 0], [0, 4]]]
    expected = GaussianMixture([[1, 3], [1, 1]], [[0, 0], [2, -1]], covariances)
    assert_same_mixture(read_mixture(FORMAT_1 / f"mixture.{suffix}"), expected)


@pytest.mark.parametrize(
    ("g", "name", "message"),
    [
        (GaussianMixture.from_cholesky([1], [[0, 0]], [[[1, 0], [1, 1e-9]]]), "g.nc", "singular"),
        (GaussianMixture.from_cholesky([1], [[0, 0]], [[[1, 0], [0.7, 1e-7]]]), "g.nc", "singular"),
        (GaussianMixture([1], np.zeros((0, 1, 1)), [[[1]]]), "g.json", "empty batch"),
    ],
)
def test_write_mixture_refuses_what_could_not_be_read_back(tmp_path, g, name, message):
    with pytest.raises(FileError, match=message):
        write_mixture(tmp_path / name, g)
    assert not list(tmp_path.iterdir())


def test_attributes_of_a_scikit_learn_model_are_read(tmp_path):
    g = BATCH[0]
    document = {
        f"{name}_": getattr(g, name).tolist() for name in ("weights", "means", "covariances")
    }
    document |= {"n_components": 2, "weights_init": None, "covariance_prior_": [[1]]}
    (tmp_path / "g.json").write_text(json.dumps(document))
    assert_same_mixture(read_mixture(tmp_path / "g.json"), g)
    write_mixture(tmp_path / "g.nc", g)
    xr.load_dataset(tmp_path / "g.nc").rename(means="means_").to_netcdf(tmp_path / "model.nc")
    assert_same_mixture(read_mixture(tmp_path / "model.nc"), g)


def write_forecast(path, dtype="f8", time_units="days since 2000-01-01", **attributes):
    """Write unit normals at three times, with the variance of the second masked."""
    with netCDF4.Dataset(path, "w") as file:
        for name, size in {"time": 3, "component": 1, "limit": 2}.items():
            file.createDimension(name, size)
        file.createVariable("time", "f8", "time")[:] = [0.5, 1.5, 2.5]
        file["time"].setncatts({"units": time_units, "bounds": "time_bounds"})
        file.createVariable("time_bounds", "f8", ("time", "limit"))[:] = [[0, 1], [1, 2], [2, 3]]
        file.createVariable("weights", "f8", "component")[:] = 1
        file.createVariable("means", "f8", "component")[:] = 0
        file.createVariable("covariances", dtype, ("time", "component")).setncatts(attributes)
        file["covariances"][::2] = 1
        if "valid_max" in attributes:
            file["covariances"][1] = 999
        assert np.ma.is_masked(file["covariances"][1])
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "f4"},
        {"dtype": "f8"},
        {"dtype": "i4"},
        {"dtype": "i8"},
        {"dtype": "u2", "scale_factor": np.float32(0.01), "add_offset": np.float32(-2)},
        {"dtype": "f4", "valid_max": np.float32(100)},
    ],
)
def test_cells_that_netcdf_masks_are_missing(tmp_path, options):
    with xr.open_dataset(write_forecast(tmp_path / "g.nc", **options)) as dataset:
        for source in (dataset, dataset.chunk(time=1)):
            assert_allclose(estimate_entropy(source).entropy, [1.41894, np.nan, 1.41894], 1e-5)
    with pytest.raises(FileError, match="covariances"):
        read_mixture(tmp_path / "g.nc")


@pytest.mark.parametrize("units", ["months since 2000-01-01", "years since 1850-01-01"])
def test_result_keeps_cf_time_and_its_bounds(tmp_path, units):
    with open_mixture_dataset(write_forecast(tmp_path / "g.nc", time_units=units)) as dataset:
        write_result(tmp_path / "result.nc", run_mixture_study(dataset, 0, 1e-3)[0], {})
    result = read_result(tmp_path / "result.nc")
    assert (result.time.units, result.time.values.tolist()) == (units, [0.5, 1.5, 2.5])
    assert result[result.time.bounds].values.tolist() == [[0, 1], [1, 2], [2, 3]]
