"""Result files: netCDF with checksums, the settings that produced them, and a format version.

HDF5 is not thread-safe, so call these functions from the main thread.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr

from hermix import __version__
from hermix.io.files import FileError, StrPath, replace_atomically

FORMAT_VERSION = 1

# UDUNITS, which CF follows, lacks these. Files store units = "1", and the name as `unit_name`.
_DIMENSIONLESS_UNITS = ("nat", "beam width", "dB")
_CALENDAR_UNITS = re.compile(r"\s*\w*(month|year|yr)s? since", re.IGNORECASE)


def write_result(path: StrPath, dataset: xr.Dataset, settings: Mapping[str, Any]) -> None:
    """Write `dataset` atomically, with `settings` as a JSON attribute.

    Every data variable must have a `long_name` and `units`. Variables that are dask arrays are
    computed and written one chunk at a time, in the calling thread.
    """
    dataset = dataset.drop_encoding().copy()
    for name, array in dataset.data_vars.items():
        if not {"long_name", "units"} <= array.attrs.keys():
            raise ValueError(f"variable {name} needs a long_name and units")
    for variable in dataset.variables.values():
        if (units := variable.attrs.get("units")) in _DIMENSIONLESS_UNITS:
            variable.attrs.update(units="1", unit_name=units)
        if variable.ndim and variable.size and variable.dtype.kind in "fib":
            variable.encoding["fletcher32"] = True
            if variable.chunks:
                variable.encoding["chunksizes"] = tuple(sizes[0] for sizes in variable.chunks)
    dataset.attrs.update(
        settings=json.dumps(settings, sort_keys=True),
        hermix_version=__version__,
        format_version=FORMAT_VERSION,
    )
    with replace_atomically(path) as partial:
        try:
            if dataset.chunks:
                dataset.to_netcdf(partial, engine="netcdf4", compute=False).compute(
                    scheduler="sync"
                )
            else:
                dataset.to_netcdf(partial, engine="netcdf4")
        except RuntimeError as error:  # HDF5 does not report the operating system's error.
            raise FileError(
                f"cannot write {path}: {error}; the disk may be full, or an input damaged"
            ) from error


@contextmanager
def _convert_read_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except (OSError, RuntimeError, ValueError, AttributeError) as error:
        raise FileError(f"{path} is damaged, or is not netCDF") from error


def open_netcdf(path: StrPath) -> xr.Dataset:
    """Open any netCDF file lazily. If hermix wrote it, check its `format_version`.

    Times become dates, unless they count months or years, which have no fixed length.
    """
    with _convert_read_errors(path):
        with netCDF4.Dataset(path) as file:
            decode_times = {
                name: False
                for variable in file.variables.values()
                if _CALENDAR_UNITS.match(str(getattr(variable, "units", "")))
                for name in (variable.name, getattr(variable, "bounds", ""))
            }
        dataset = xr.open_dataset(
            Path(path), engine="netcdf4", decode_times=decode_times or True, decode_timedelta=False
        )
    # Other programs use the attribute name format_version for their own formats.
    version = dataset.attrs.get("format_version", 0) if "hermix_version" in dataset.attrs else 0
    if isinstance(version, Real) and version <= FORMAT_VERSION:
        return dataset
    dataset.close()
    if isinstance(version, Real):
        raise FileError(
            f"{path} has format_version {version}, from hermix {dataset.hermix_version}; "
            f"upgrade hermix to read it"
        )
    raise FileError(f"{path}: the attribute format_version must be an integer; got {version!r}")


def read_netcdf(path: StrPath) -> xr.Dataset:
    """Load any netCDF file into memory, verifying its checksums."""
    with open_netcdf(path) as dataset, _convert_read_errors(path):
        return dataset.load()


def read_result(path: StrPath) -> xr.Dataset:
    """Load a file that `write_result` wrote, with the `units` that were passed to it."""
    try:
        dataset = read_netcdf(path)
        if "hermix_version" not in dataset.attrs:
            raise FileError(f"{path} is not a hermix result")
    except FileError as error:
        raise FileError(f"{error}. Delete it and run Snakemake again to rebuild it") from error
    for variable in dataset.variables.values():
        if "unit_name" in variable.attrs:
            variable.attrs["units"] = variable.attrs.pop("unit_name")
    return dataset
