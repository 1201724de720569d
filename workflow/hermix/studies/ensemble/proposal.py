"""The proposal of each generation of sequential approximate Bayesian computation.

A generation draws points from the prior and keeps each with a probability a(θ) > 0. A kept point
is simulated, and has an importance weight proportional to 1 / a(θ). Gaussian processes fitted to
all earlier generations predict the probability p(θ) of acceptance, and a(θ) increases with p(θ).
They affect the cost but not the target distribution, so all generations can be merged.
"""

import math

import numpy as np
import xarray as xr

from hermix._typing import Array
from hermix.seeding import create_rng
from hermix.settings.ensemble import Ensemble
from hermix.studies.datasets import create_variable
from hermix.studies.ensemble.emulator import Emulator, fit_emulators
from hermix.studies.ensemble.population import ParameterSpace, compute_effective_sample_size

_SATURATION_PROBABILITY = 0.1  # A draw this likely to be accepted is always kept.
# The keep probability is proportional to this power of the predicted acceptance probability. One
# half is optimal for an exact prediction, but the emulators overestimate it far from their data.
_KEEP_EXPONENT = 0.75
_MIN_KEEP_PROBABILITY = 1e-4
# To save time, the keep probability is at most this multiple of the coarse emulators' value.
_COARSE_MARGIN = 20
_DRAWS_PER_CHUNK = 4096
_IDS_PER_GENERATION = 10**9
_SIZE_MARGIN = 1.25  # Multiplies the candidate count that is predicted to complete the sample.
_MIN_SIZE_FRACTION = 0.2


def propose_candidates(
    space: ParameterSpace,
    population: xr.Dataset | None,
    generation: int,
    seed: int,
    settings: Ensemble,
) -> xr.Dataset:
    """Propose the candidates of one generation.

    Parameters
    ----------
    space : ParameterSpace
        The prior, and the inputs of the Gaussian processes.
    population : Dataset or None
        The simulated candidates of all earlier generations; None in the first.
    generation : int
        The generation, from 1.
    seed : int
        The root seed.
    settings : Ensemble
        The tolerance and the sizes.

    Returns
    -------
    Dataset
        `quantiles`, `weight` and `generation` along `candidate`. It is empty once `population`
        has reached `settings.effective_sample_size`.
    """
    count = _compute_generation_size(population, settings)
    emulators = fit_emulators(space, population) if population is not None and count else []
    rng = create_rng(seed, "ensemble proposal", generation)
    chunks: list[tuple[Array, ...]] = []
    while not chunks or sum(len(chunk[0]) for chunk in chunks) < count:
        points, uniforms = space.draw_quantiles(rng, _DRAWS_PER_CHUNK), rng.random(_DRAWS_PER_CHUNK)
        indices, keep_probabilities, acceptance = _filter_draws(
            space.compute_features(points), uniforms, emulators, settings.tolerance
        )
        first_id = generation * _IDS_PER_GENERATION + len(chunks) * _DRAWS_PER_CHUNK
        chunks.append((first_id + indices, points[indices], 1 / keep_probabilities, acceptance))
    ids, points, weights, acceptance = (
        np.concatenate(part)[:count] for part in zip(*chunks, strict=True)
    )
    weights = _scale_weights(weights, acceptance)
    return xr.Dataset(
        {
            "quantiles": create_variable("candidate parameter", points, "quantile of the prior"),
            "weight": create_variable("candidate", weights, "importance weight"),
            "generation": create_variable("candidate", np.full(count, generation), "generation"),
        },
        {"candidate": create_variable("candidate", ids, "number of the candidate's random stream")},
    )


def _compute_generation_size(population: xr.Dataset | None, settings: Ensemble) -> int:
    """Start small, while the emulators improve fast, and do not overshoot the sample size."""
    simulated_count = 0 if population is None else population.sizes["candidate"]
    max_count = min(math.ceil(max(settings.candidates, simulated_count) / 2), settings.candidates)
    if population is None:
        return max_count
    shortfall = settings.effective_sample_size - compute_effective_sample_size(population)
    if shortfall <= 0:
        return 0
    latest = population.isel(candidate=population.generation == population.generation.max())
    size_per_candidate = max(compute_effective_sample_size(latest), 1) / latest.sizes["candidate"]
    count = max(
        _SIZE_MARGIN * shortfall / size_per_candidate, _MIN_SIZE_FRACTION * settings.candidates
    )
    return min(math.ceil(count), max_count)


def _filter_draws(
    points: Array, uniforms: Array, emulators: list[Emulator], tolerance: float
) -> tuple[Array, Array, Array]:
    """Return the indices of the points with `uniforms` < a(θ), and a(θ) and p(θ) at those."""
    keep_probabilities = np.ones(len(points))
    for is_coarse, margin in [(True, _COARSE_MARGIN), (False, 1)]:
        acceptance = np.ones(len(points))
        for emulator in emulators:
            # Each factor can only lower a(θ), so a discarded point needs no further prediction.
            if (kept := uniforms < keep_probabilities).any():
                acceptance[kept] *= emulator.predict_acceptance(points[kept], tolerance, is_coarse)
                limits = margin * (acceptance / _SATURATION_PROBABILITY) ** _KEEP_EXPONENT
                keep_probabilities = limits.clip(_MIN_KEEP_PROBABILITY, keep_probabilities)
    indices = np.flatnonzero(uniforms < keep_probabilities)
    return indices, keep_probabilities[indices], acceptance[indices]


def _scale_weights(weights: Array, acceptance: Array) -> Array:
    """Scale a generation's weights so that their expected sum is its effective sample size.

    An early generation, whose weights vary widely, then cannot dominate the merged sample. The
    factor is fixed before any candidate is simulated.
    """
    masses = weights * np.maximum(acceptance, np.finfo(float).tiny)
    return weights * (masses.sum() / (masses @ weights)) if len(weights) else weights
