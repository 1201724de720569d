import resource
import signal
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

from hermix.io.files import FileError
from hermix.io.results import read_result, write_result
from hermix.studies.datasets import create_variable

NOISE = np.random.default_rng(0).random(50_000)
RESULT = xr.Dataset({"x": create_variable("n", NOISE, "noise", "nat")})


@pytest.fixture
def path(tmp_path):
    write_result(tmp_path / "result.nc", RESULT, {"seed": 1})
    return tmp_path / "result.nc"


@pytest.mark.parametrize(
    "corrupt", [lambda b: b[: len(b) // 2], lambda b: b[:99_000] + b"?" + b[99_001:]]
)
def test_corrupt_result_error_names_the_file(path, corrupt):
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(FileError, match=r"result\.nc is damaged"):
        read_result(path)


@pytest.mark.parametrize("size_limit", [100, 5000, 200_000])
def test_failed_write_keeps_the_previous_file(path, size_limit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(FileError, match=r"cannot write .*result\.nc"):
            write_result(path, RESULT, {"seed": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_result(path).settings == '{"seed": 1}'
    assert list(path.parent.iterdir()) == [path]


def test_result_opens_for_appending(path):
    xr.Dataset({"y": ("n", 2 * NOISE)}).to_netcdf(path, mode="a")
    xr.testing.assert_equal(read_result(path), RESULT.assign(y=2 * RESULT.x))


def test_equal_results_have_equal_bytes(path):
    write_result(path.with_name("copy.nc"), RESULT, {"seed": 1})
    assert path.with_name("copy.nc").read_bytes() == path.read_bytes()


def test_nats_are_stored_as_a_cf_unit(path):
    stored = xr.load_dataset(path).x
    assert (stored.units, stored.unit_name) == ("1", "nat")
    assert read_result(path).x.attrs == RESULT.x.attrs == {"long_name": "noise", "units": "nat"}


@pytest.mark.parametrize(
    ("version", "message"),
    [("1.0", "must be an integer; got '1.0'"), ([1, 0], "must be an integer"), (2, "upgrade")],
)
def test_unsupported_format_version_error_names_the_file(path, version, message):
    with netCDF4.Dataset(path, "a") as file:
        file.format_version = version
    with pytest.raises(FileError, match=rf"result\.nc.*{message}"):
        read_result(path)


def test_result_of_format_version_1_opens():
    result = read_result(Path(__file__).parent / "format_1" / "result.nc")  # From release 0.1.0.
    assert (result.hermix_version, result.entropy.units) == ("0.1.0", "nat")
    assert result.lower.item() < result.entropy.item() < result.upper.item()
