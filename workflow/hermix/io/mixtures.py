"""Mixture files: `weights`, `means` and `covariances`, in YAML, JSON or netCDF."""

import difflib
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hermix.integrations.xarray import (
    VARIABLE_NAMES,
    convert_dataset,
    convert_mixture,
    get_batch_sizes,
    mask_missing_values,
)
from hermix.io.files import FileError, StrPath, check_document_size, read_document, write_bytes
from hermix.io.results import open_netcdf, read_netcdf, write_result
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.mixture.parameters import get_covariance, validate_mixture

_SUFFIXES = ".yaml", ".yml", ".json", ".nc"
_FACTOR_TOLERANCE = 1e-6
_MIN_TYPO_SIMILARITY = 0.85
# YAML 1.1 readers, such as PyYAML, read 1e-05 as text and 1.0e-05 as a number.
_MANTISSA_WITHOUT_POINT = re.compile(r"(?<![\d.])(\d)e")


def read_mixture(path: StrPath) -> GaussianMixture:
    """Read a mixture, or a batch, in the format that the file's suffix names.

    Parameters
    ----------
    path : path-like
        A .yaml, .yml or .json file with the arguments of `GaussianMixture` as keys, or a .nc file
        laid out as `hermix.integrations.xarray` describes. The three names may end in an
        underscore, as scikit-learn's do. Other keys are ignored, unless they resemble
        `covariance_type`.

    Returns
    -------
    GaussianMixture

    Raises
    ------
    FileError
        If the file is unreadable or its mixture is invalid. This is a `ValueError`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "g.yaml"
    >>> _ = path.write_text("{weights: [1, 1], means: [0, 3], covariances: [1, 2]}")
    >>> read_mixture(path).mean
    array([1.5])
    """
    if _is_netcdf(path):
        dataset = _rename_variables(path, read_netcdf(path))
        with _add_path_to_errors(path):
            if not _has_unrelated_dims(dataset):
                return convert_dataset(dataset)
            weights, means, covariances = (
                mask_missing_values(dataset.variables[name]).values for name in VARIABLE_NAMES
            )
            return GaussianMixture(weights, means, covariances)
    document = read_document(path)
    arguments = {name: document[key] for key, name in _find_keys(path, document).items()}
    if "covariance_type" in document:
        arguments["covariance_type"] = document["covariance_type"]
    else:
        for key, value in document.items():
            similarity = difflib.SequenceMatcher(a=str(key).lower(), b="covariance_type").ratio()
            if similarity > _MIN_TYPO_SIMILARITY or value in ("tied", "diag", "spherical"):
                raise FileError(f"{path}: unknown key {key!r}; did you mean 'covariance_type'?")
    with _add_path_to_errors(path):
        g = GaussianMixture(**arguments)
    is_square = np.shape(arguments["covariances"]) == (g.n_components, g.n_components) != (1, 1)
    if is_square and np.ndim(arguments["weights"]) == 1 and "covariance_type" not in arguments:
        raise FileError(
            f"{path}: covariances of shape (K, K) are ambiguous; add covariance_type: diag or tied "
            f"for one mixture with d = K, or full for K univariate mixtures"
        )
    return g


def open_mixture_dataset(path: StrPath) -> xr.Dataset:
    """Open any mixture file for `hermix.integrations.xarray`. netCDF variables are not loaded."""
    if _is_netcdf(path):
        dataset = _rename_variables(path, open_netcdf(path))
        if not _has_unrelated_dims(dataset):
            with _add_path_to_errors(path):
                get_batch_sizes(dataset)
            return dataset
        dataset.close()
    return convert_mixture(read_mixture(path))


def write_mixture(path: StrPath, g: GaussianMixture) -> None:
    """Write a mixture, or a batch, with its covariance type.

    Parameters
    ----------
    path : path-like
        Its suffix selects the format: .yaml, .yml, .json or .nc. It is replaced atomically.
    g : GaussianMixture

    Raises
    ------
    FileError
        If the file cannot be written, or `read_mixture` would refuse it: over 2 MB of YAML or
        128 MB of JSON, an empty batch as text, or covariances that are too ill-conditioned to
        give back their Cholesky factors.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "g.nc"
    >>> write_mixture(path, GaussianMixture.from_samples([[0, 0], [1, 2]], 0.5))
    >>> read_mixture(path).covariance_type
    'tied'
    """
    dataset = convert_mixture(validate_mixture("g", g))
    with _add_path_to_errors(path):
        restored = convert_dataset(dataset)
    # Factors from `from_cholesky` may not survive as covariances.
    if g.covariance_type in ("full", "tied"):
        before, after = (get_covariance(m).factors.diagonal(0, -2, -1) for m in (g, restored))
        if not np.allclose(after, before, rtol=_FACTOR_TOLERANCE, atol=0):
            raise FileError(f"{path} cannot store covariances that are this close to singular")
    if _is_netcdf(path):
        write_result(path, dataset, {})
        return
    if 0 in g.batch_shape:
        raise FileError(f"{path} cannot store the empty batch {g.batch_shape}; use a .nc file")
    document = {name: dataset[name].values.tolist() for name in VARIABLE_NAMES}
    if g.covariance_type != "full":
        document["covariance_type"] = g.covariance_type
    # JSON is valid YAML.
    lines = ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in document.items())
    content = _MANTISSA_WITHOUT_POINT.sub(r"\1.0e", f"{{\n{lines}\n}}\n").encode()
    check_document_size(path, len(content))
    write_bytes(path, content)


def _is_netcdf(path: StrPath) -> bool:
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise FileError(f"{path} must end in one of {', '.join(_SUFFIXES)}")
    return suffix == ".nc"


def _find_keys(path: StrPath, keys: Collection[Any]) -> dict[str, str]:
    """Map the file's keys to `VARIABLE_NAMES`."""
    names = {key: name for name in VARIABLE_NAMES for key in (name, f"{name}_") if key in keys}
    if tuple(names.values()) != VARIABLE_NAMES:
        raise FileError(
            f"{path} needs the keys weights, means and covariances, each once, but has "
            f"{', '.join(map(repr, keys)) or 'none'}"
        )
    return names


def _rename_variables(path: StrPath, dataset: xr.Dataset) -> xr.Dataset:
    renamed = dataset.rename_vars(_find_keys(path, dataset.variables))
    renamed.set_close(dataset.close)
    return renamed


def _has_unrelated_dims(dataset: xr.Dataset) -> bool:
    """Return whether `weights` and `means` share no dimension, so axes must go by position."""
    return set(dataset.variables["weights"].dims).isdisjoint(dataset.variables["means"].dims)


@contextmanager
def _add_path_to_errors(path: StrPath) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise FileError(f"{path}: {error}") from error
