"""Batches on a labelled grid: through the xarray adapter, and through the workflow's rule."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.registry import declare_check, register_benchmark
from benchmarks.timing import BenchmarkRunner, TimingResult, time_command
from hermix import GaussianMixture, entropy, entropy_bounds
from hermix.integrations.xarray import convert_mixture, estimate_entropy
from hermix.pipeline import SNAKEFILE

_ADAPTER, _RULE = "xarray adapter", "the workflow's mixture rule"
_GRID_SHAPE = 40, 50


def _compute_entropies(dataset: Any) -> Any:
    return estimate_entropy(dataset).compute(scheduler="sync").entropy.values


@register_benchmark("labelled", declare_check(_ADAPTER, 0.7), declare_check(_RULE, 0.2))
def benchmark_labelled(runner: BenchmarkRunner) -> Iterator[TimingResult]:
    """Time each interface against the library calls that it makes, which gives its overhead."""
    time_count = runner.scale_size(runner.draw_size(25))
    arrays = runner.draw_mixtures(3, 2, time_count, *_GRID_SHAPE)
    dataset = convert_mixture(GaussianMixture(*arrays), ["time", "lat", "lon"])
    size = f"{time_count * np.prod(_GRID_SHAPE)} mixtures"
    for layout, grid in ("in memory", dataset), ("in chunks", dataset.chunk(time=10)):
        yield runner.compare_timings(
            _ADAPTER,
            f"{size} {layout}",
            partial(_compute_entropies, grid),
            {"the library call": lambda: entropy(GaussianMixture(*arrays)).value},
        )

    def call_library() -> None:
        g = GaussianMixture(*arrays)
        entropy(g), entropy_bounds(g)

    call_library()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "config").mkdir()
        Path(directory, "config/config.yaml").write_text("mixtures: {files: [grid.nc, first.nc]}")
        dataset.to_netcdf(Path(directory, "grid.nc"))
        dataset.isel(time=0, lat=0).to_netcdf(Path(directory, "first.nc"))
        options = "--cores", "1", "--snakefile", SNAKEFILE, "--directory", directory
        *_, seconds = (  # The first job compiles.
            time_command(sys.executable, "-m", "snakemake", f"results/mixtures/{name}.nc", *options)
            for name in ("first", "grid")
        )
    yield TimingResult(_RULE, size, seconds, runner.time_once(call_library), "the library call")
