import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hermix
import oracles
from hermix.integrations.xarray import convert_mixture
from hermix.io.mixtures import open_mixture_dataset, write_mixture
from hermix.io.results import read_result, write_result
from hermix.studies.entropy import mixtures

BATCH = hermix.GaussianMixture(*oracles.draw_mixture(np.random.default_rng(0), 2, 1, (3, 4, 5)))


def run_study(input_path):
    output_path = input_path.with_name("result.nc")
    with open_mixture_dataset(input_path) as dataset:
        results, preview = mixtures.run_mixture_study(dataset, seed=0, tol=1e-4)
        write_result(output_path, results, {})
    csv_path = output_path.with_suffix(".csv")
    mixtures.write_mixture_table(output_path, csv_path)
    return read_result(output_path), pd.read_csv(csv_path, index_col="mixture"), preview


@pytest.mark.parametrize("block_size", [3, 12, 45, 1000])
def test_masked_grid_gives_a_result_on_the_same_grid(tmp_path, monkeypatch, block_size):
    monkeypatch.setattr(mixtures, "_MAX_BLOCK_SIZE", block_size)
    grid = convert_mixture(BATCH, ["time", "lat", "lon"]).assign_coords(
        time=pd.date_range("2020-01-01", periods=3), lat=[0.5, 1, 2, 3], lon=list("abcde")
    )
    grid.where(grid.lat > 0.5).to_netcdf(tmp_path / "grid.nc")
    results, table, preview = run_study(tmp_path / "grid.nc")
    expected = hermix.entropy(BATCH, 1e-4).value
    expected[:, 0] = np.nan
    xr.testing.assert_equal(results.entropy.coords, grid.coords)
    assert_allclose(results.entropy, expected, atol=1e-12)
    assert_allclose(results.upper[:, 1:], hermix.entropy_bounds(BATCH).upper[:, 1:])
    assert_allclose(table.entropy, expected.ravel(), atol=1e-12)
    assert table.index.tolist() == list(range(60))
    assert preview.mixture.values.tolist() == [*range(5, 20), *range(25, 30)]
    assert_allclose(preview.entropy, expected.ravel()[preview.mixture], atol=1e-12)


@pytest.mark.parametrize("g", [BATCH, BATCH[0, 0, 0]])
@pytest.mark.parametrize("suffix", ["json", "nc"])
def test_unnamed_batch_axes_are_flattened(tmp_path, monkeypatch, g, suffix):
    monkeypatch.setattr(mixtures, "_MAX_BLOCK_SIZE", 45)
    write_mixture(tmp_path / f"g.{suffix}", g)
    results, _, _ = run_study(tmp_path / f"g.{suffix}")
    assert results.entropy.dims == ("mixture",)
    assert_allclose(results.entropy, hermix.entropy(g, 1e-4).value.ravel(), atol=1e-12)
    assert results.median_error.sel(estimator="telescoped").min() < 1e-4


def test_fully_masked_file_is_rejected(tmp_path):
    (convert_mixture(BATCH) * np.nan).to_netcdf(tmp_path / "g.nc")
    with pytest.raises(ValueError, match="every mixture is missing"):
        run_study(tmp_path / "g.nc")


def test_dimension_with_the_name_of_a_result_is_rejected(tmp_path):
    convert_mixture(BATCH[0, 0], ["estimator"]).to_netcdf(tmp_path / "g.nc")
    with pytest.raises(ValueError, match=r"rename \['estimator'\]"):
        run_study(tmp_path / "g.nc")
