import itertools

import dask.array
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hermix
import oracles
from hermix import GaussianMixture
from hermix.integrations.xarray import convert_dataset, convert_mixture, estimate_entropy

BATCH = GaussianMixture(*oracles.draw_mixture(np.random.default_rng(0), 2, 2, (3, 4)))
GRID = convert_mixture(BATCH, ["time", "lat"]).assign_coords(
    time=np.arange("2020-01", "2020-04", dtype="datetime64[M]").astype("datetime64[ns]"),
    lat=("lat", [0.0, 10, 20, 30], {"units": "degrees_north"}),
    area=("lat", [4, 3, 2, 1]),
    component=["dry", "wet"],
)
BINARY_ENTROPY = 2.05165872694  # Of an equal mixture of N(±2, 1).


def test_result_keeps_batch_dimensions_and_coordinates():
    result, expected = estimate_entropy(GRID, tol=1e-5), hermix.entropy(BATCH, 1e-5)
    assert result.entropy.dims == ("time", "lat")
    assert_allclose(result.entropy, expected.value, atol=1e-12)
    assert_allclose(result.error, expected.error, atol=1e-12)
    xr.testing.assert_identical(result.coords, GRID.drop_vars("component").coords)


def test_dimension_order_does_not_matter():
    expected = estimate_entropy(GRID)
    for dims in itertools.islice(itertools.permutations(GRID.dims), 0, None, 17):
        result = estimate_entropy(GRID.transpose(*dims))
        xr.testing.assert_allclose(result.transpose("time", "lat"), expected)


def test_chunked_input_is_read_only_for_the_requested_chunk():
    locations = []

    def record_block(block, block_id):
        locations.append(block_id)
        return block

    weights = dask.array.from_array(GRID.weights.values, chunks=(1, -1, 1))
    weights = weights.map_blocks(record_block, meta=np.empty((0, 0, 0)))
    result = estimate_entropy(GRID.assign(weights=(GRID.weights.dims, weights)))
    assert result.entropy.chunks == ((1, 1, 1), (4,))
    assert not locations
    xr.testing.assert_equal(result.isel(time=2).compute(), estimate_entropy(GRID).isel(time=2))
    assert {location[0] for location in locations} == {2}


@pytest.mark.parametrize(
    ("dims", "values", "covariance_type"),
    [
        (("component",), [1, 4], "spherical"),
        (("component", "axis"), [[1, 2], [3, 4]], "diag"),
        (("axis", "other_axis"), [[2, 1], [1, 2]], "tied"),
        (("component", "axis", "other_axis"), [[[2, 1], [1, 2]], [[1, 0], [0, 3]]], "full"),
    ],
)
def test_covariance_dimensions_set_the_type(dims, values, covariance_type):
    dataset = GRID.assign(covariances=(dims, values))
    expected = GaussianMixture(BATCH.weights, BATCH.means, values, covariance_type)
    assert convert_dataset(dataset).covariance_type == covariance_type
    assert_allclose(estimate_entropy(dataset).entropy, hermix.entropy(expected).value)


@pytest.mark.parametrize("covariances", [1.0, ("k", [1, 1]), ("site", [1, 1])])
def test_univariate_mixtures_need_no_coordinate_dimension(covariances):
    means = ("site", "k"), [[-2, 2], [8, 12]]
    dataset = xr.Dataset({"weights": ("k", [1, 1]), "means": means, "covariances": covariances})
    assert_allclose(estimate_entropy(dataset, 1e-9).entropy, [BINARY_ENTROPY] * 2, atol=1e-9)


@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
def test_masked_mixtures_give_nan(name):
    is_kept = (GRID.lat != 10) & (GRID.time != GRID.time[0])
    result = estimate_entropy(GRID.assign({name: GRID[name].where(is_kept)}).chunk(time=1))
    assert_array_equal(result.entropy, estimate_entropy(GRID).entropy.where(is_kept))


def test_error_in_a_chunk_locates_the_mixture():
    dataset = GRID.copy(deep=True)
    dataset.weights[2, 3, 1] = np.nan
    with pytest.raises(ValueError, match=r"weights\[0, 3, 1\].* from time=2, lat=0"):
        estimate_entropy(dataset.chunk(time=1)).compute()


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (GRID.drop_vars("means"), "must have the variables"),
        (BATCH, "got GaussianMixture"),
        (GRID.assign(means=GRID.means.isel(component=0, drop=True)), "dimension of components"),
        (GRID.assign(covariances=GRID.weights).rename(axis="x"), "'x' of means is ambiguous"),
    ],
)
def test_invalid_layout_is_rejected(dataset, message):
    with pytest.raises(ValueError, match=message):
        estimate_entropy(dataset)


def test_invalid_tolerance_is_rejected_before_compute():
    with pytest.raises(ValueError, match="tol must"):
        estimate_entropy(GRID.chunk(time=1), tol=-1)


def test_univariate_batch_dimensions_of_equal_size_are_not_coordinates():
    means, variances = [[0, 0], [-2, 2]], [[1, 1], [2, 2]]
    dataset = xr.Dataset(
        {
            "weights": ("component", [1, 1]),
            "means": (("time", "component"), means),
            "covariances": (("model", "component"), variances),
        }
    )
    expected = [
        [hermix.entropy(GaussianMixture([1, 1], m, v)).value for v in variances] for m in means
    ]
    assert_allclose(estimate_entropy(dataset).entropy.transpose("time", "model"), expected)
