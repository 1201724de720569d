"""Weighted candidates of approximate Bayesian computation, and their simulated misfits."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.settings.ensemble import Ensemble
from hermix.studies.datasets import concatenate_datasets, create_variable


class ParameterSpace(NamedTuple):
    """A prior, whose points are vectors of its marginal quantiles.

    `draw_quantiles(rng, count)` returns points of shape (count, d). `compute_features(points)`
    returns regression inputs of shape (count, m), each with a range of about 1.
    """

    draw_quantiles: Callable[[np.random.Generator, int], Array]
    compute_features: Callable[[Array], Array]


class Outcome(NamedTuple):
    """The result of simulating one candidate. Each array has one element for each target."""

    misfit: Array
    standard_error: Array
    accepted: bool


def simulate_candidates(
    candidates: xr.Dataset, simulate: Callable[[Array, int], Outcome], target_count: int
) -> xr.Dataset:
    """Return `candidates` with the `Outcome` of `simulate(quantiles, candidate)` for each."""
    rows = zip(candidates.quantiles.values, candidates.candidate.values.tolist(), strict=True)
    outcomes = [simulate(quantiles, candidate) for quantiles, candidate in rows]
    misfits, errors = (
        np.reshape([outcome[index] for outcome in outcomes], (-1, target_count)) for index in (0, 1)
    )
    accepted = np.array([outcome.accepted for outcome in outcomes], bool)
    return candidates.assign(
        misfit=create_variable("candidate target", misfits, "misfit, in misfit units"),
        standard_error=create_variable("candidate target", errors, "standard error of the misfit"),
        accepted=create_variable("candidate", accepted, "whether the candidate was accepted"),
    )


def select_accepted(population: xr.Dataset) -> xr.Dataset:
    """Return the accepted candidates of `population`."""
    return population.isel(candidate=population.accepted.values)


def compute_effective_sample_size(population: xr.Dataset) -> float:
    """Return Kish's effective sample size of the accepted candidates, (Σw)² / Σw²."""
    weights = select_accepted(population).weight.values
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(weights) else 0.0


def merge_generations(parts: Iterable[xr.Dataset]) -> xr.Dataset | None:
    """Return the candidates of all `parts` in the order of their draws; None without parts."""
    datasets = list(parts)
    return concatenate_datasets(datasets, "candidate").sortby("candidate") if datasets else None


def check_sample_size(population: xr.Dataset, settings: Ensemble) -> None:
    """Raise ValueError if `population` is below `settings.effective_sample_size`."""
    if (size := compute_effective_sample_size(population)) < settings.effective_sample_size:
        raise ValueError(
            f"the effective sample size is {size:.1f} after ensemble.generations="
            f"{settings.generations}, below ensemble.effective_sample_size="
            f"{settings.effective_sample_size}; increase ensemble.generations (finished "
            "generations are reused)"
        )
