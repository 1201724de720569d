"""A user's own mixtures: the entropy with its error, the bounds, and how each rule converges.

A large batch is processed in blocks that are contiguous in row-major order, so its size is not
limited by memory.
"""

import itertools
import math
import re
from collections.abc import Hashable, Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from hermix._typing import Array
from hermix.integrations.xarray import (
    VARIABLE_NAMES,
    convert_dataset,
    get_batch_sizes,
    map_mixtures,
)
from hermix.io.files import StrPath, replace_atomically
from hermix.io.results import open_netcdf
from hermix.measures.bounds import MAX_COMPONENTS, entropy_bounds
from hermix.measures.entropy import entropy
from hermix.mixture.gaussian_mixture import GaussianMixture
from hermix.seeding import create_rng
from hermix.studies.datasets import Variable, create_variable
from hermix.studies.entropy.refinement import build_refinement_coordinates, evaluate_rule_sequences

_PREVIEW_SIZE = 20
_MAX_PLOTTED_MIXTURES = 16
_MAX_BLOCK_SIZE = 2**17  # The most mixtures that are in memory at once.
_MAX_BLOCK_ELEMENTS = 2**21  # The most weights, means and covariance entries in one block.
_BOUNDS = "lower upper jensen bhattacharyya kullback_leibler basic refined single_gaussian".split()  # noqa: SIM905
_LONG_NAMES = {
    "entropy": "entropy",
    "error": "estimated error of the entropy",
    **{name: f"{name} bound" for name in _BOUNDS},
}


def run_mixture_study(dataset: xr.Dataset, seed: int, tol: float) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the results for all mixtures of `dataset`, and a preview of the first few.

    The results keep the batch's dimensions and coordinates, and are lazy if the batch is large.
    Unnamed batch axes (batch_0, batch_1, …) are flattened along `mixture`, as the preview is.
    """
    if not get_batch_sizes(dataset):
        dataset = dataset.assign(weights=dataset.weights.expand_dims("batch_0"))
    sizes = get_batch_sizes(dataset)
    if not (mixture_count := math.prod(sizes.values())):
        raise ValueError(f"the batch contains no mixture: its sizes are {sizes}")
    first_mixture = dataset.isel(dict.fromkeys(sizes, 0))
    element_count = sum(first_mixture[name].size for name in VARIABLE_NAMES)
    block_sizes = _choose_block_sizes(sizes, _MAX_BLOCK_ELEMENTS // element_count)
    results = map_mixtures(
        partial(_evaluate_mixtures, tol=tol),
        dataset if block_sizes == sizes else dataset.chunk(block_sizes),
        {name: {"long_name": text, "units": "nat"} for name, text in _LONG_NAMES.items()},
    )
    if mixture_count <= _MAX_BLOCK_SIZE:
        results = results.compute(scheduler="sync")

    preview = _extract_preview(results, block_sizes)
    indices = np.unravel_index(
        preview.mixture.values[:_MAX_PLOTTED_MIXTURES], tuple(sizes.values())
    )
    selection = {
        dim: xr.Variable("plotted", index) for dim, index in zip(sizes, indices, strict=True)
    }
    g = convert_dataset(dataset[list(VARIABLE_NAMES)].isel(selection))
    summary = _summarise_convergence(g, preview.entropy.values[:_MAX_PLOTTED_MIXTURES], seed)
    summary["mixture_count"] = create_variable("", mixture_count, "mixtures in the batch")
    if conflicts := {*results.coords, *sizes} & summary.variables.keys():
        raise ValueError(f"rename {sorted(map(str, conflicts))}: the results use these names")
    if all(re.fullmatch(r"batch_\d+", str(dim)) for dim in sizes):
        variables = {name: ("mixture", v.data.reshape(-1), v.attrs) for name, v in results.items()}
        results = xr.Dataset(variables, _build_mixture_coordinate(np.arange(mixture_count)))
    return results.merge(summary), preview.merge(summary)


def write_mixture_table(result_path: StrPath, csv_path: StrPath) -> None:
    """Copy a written result to a CSV file with one row per mixture, in row-major order."""
    row_format = "%d" + ",%r" * len(_LONG_NAMES) + "\n"  # Three times faster than `to_csv`.
    with (
        open_netcdf(result_path) as results,
        replace_atomically(csv_path) as partial_path,
        partial_path.open("w") as file,
    ):
        print("mixture", *_LONG_NAMES, sep=",", file=file)
        block_sizes = _choose_block_sizes(results.entropy.sizes, _MAX_BLOCK_SIZE)
        for table in _iterate_tables(results, block_sizes):
            values = tuple(table.reset_index().to_numpy().ravel().tolist())
            file.write((row_format * len(table) % values).replace("nan", ""))


def _evaluate_mixtures(g: GaussianMixture, tol: float) -> list[Array]:
    estimate = entropy(g, tol)
    bounds = entropy_bounds(g) if g.n_components <= MAX_COMPONENTS else None
    missing = np.full(g.batch_shape, np.nan)
    return [estimate.value, estimate.error, *(getattr(bounds, name, missing) for name in _BOUNDS)]


def _choose_block_sizes(sizes: Mapping[Hashable, int], max_size: int) -> dict[Hashable, int]:
    """Return the shape of the largest block that is contiguous in row-major order."""
    block_sizes, remaining_size = {}, min(max_size, _MAX_BLOCK_SIZE)
    for dim in reversed(list(sizes)):
        block_sizes[dim] = max(min(sizes[dim], remaining_size), 1)
        remaining_size //= sizes[dim]
    return block_sizes


def _iterate_tables(
    results: xr.Dataset, block_sizes: Mapping[Hashable, int]
) -> Iterator[pd.DataFrame]:
    """Yield each block of `results` as a table, indexed by position in the flattened batch."""
    sizes, first_index = results.entropy.sizes, 0
    slices = [
        [slice(start, start + block_sizes[dim]) for start in range(0, size, block_sizes[dim])]
        for dim, size in sizes.items()
    ]
    for selection in itertools.product(*slices):
        block = results[list(_LONG_NAMES)].isel(dict(zip(sizes, selection, strict=True)))
        block = block.compute(scheduler="sync")
        index = pd.RangeIndex(first_index, first_index + block.entropy.size, name="mixture")
        yield pd.DataFrame({name: values.values.ravel() for name, values in block.items()}, index)
        first_index = index.stop


def _extract_preview(results: xr.Dataset, block_sizes: Mapping[Hashable, int]) -> xr.Dataset:
    """Return the results of the first mixtures that are not missing."""
    tables = []
    for table in _iterate_tables(results, block_sizes):
        tables.append(table[table.entropy.notna()].head(_PREVIEW_SIZE))
        if sum(map(len, tables)) >= _PREVIEW_SIZE:
            break
    if (table := pd.concat(tables).head(_PREVIEW_SIZE)).empty:
        raise ValueError("every mixture is missing: its weights, means or covariances are NaN")
    variables = {name: ("mixture", table[name].values, results[name].attrs) for name in table}
    return xr.Dataset(variables, _build_mixture_coordinate(table.index.values))


def _build_mixture_coordinate(indices: Array) -> dict[str, Variable]:
    return {"mixture": create_variable("mixture", indices, "index in the flattened batch")}


def _summarise_convergence(g: GaussianMixture, entropies: Array, seed: int) -> xr.Dataset:
    """Return the median distance of each fixed rule from `entropies`, and the shape of `g`."""
    values, evaluation_counts = evaluate_rule_sequences(g, create_rng(seed, "mixtures"))
    distances = np.median(abs(values - entropies), axis=-1)
    dims = "estimator rung"
    variables = {
        "median_error": create_variable(dims, distances, "median distance from the entropy", "nat"),
        "evaluations": create_variable(dims, evaluation_counts, "component densities evaluated"),
        "n_components": create_variable("", g.n_components, "components"),
        "dimension": create_variable("", g.dimension, "dimensions"),
    }
    return xr.Dataset(variables, build_refinement_coordinates())
