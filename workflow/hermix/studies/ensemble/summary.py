"""The ensemble's posterior, its predictions, and the share of scenarios in which claims hold."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import rankdata

from hermix._typing import Array
from hermix.settings.radar import SCENARIO_UNITS
from hermix.settings.studies import Bootstrap
from hermix.studies.claims import ClaimResult, tabulate_claims
from hermix.studies.datasets import create_variable
from hermix.studies.ensemble.population import compute_effective_sample_size, select_accepted
from hermix.studies.ensemble.prior import PRIOR
from hermix.studies.radar.claims import evaluate_run
from hermix.studies.radar.robustness import evaluate_detection_gain
from hermix.studies.statistics.bootstrap import Resampler
from hermix.studies.statistics.verdicts import Verdict

BIN_COUNT = 8  # Each bin of a posterior histogram has the same prior probability.


def summarise_ensemble(
    population: xr.Dataset, predictions: Iterable[xr.Dataset], seed: int, settings: Bootstrap
) -> xr.Dataset:
    """Evaluate the claims in each accepted scenario, and weight the results.

    Parameters
    ----------
    population : Dataset
        Every simulated candidate.
    predictions : iterable of Dataset
        The metrics of the accepted candidates, from `predict_metrics`.
    seed : int
        The root seed.
    settings : Bootstrap
        The intervals of each scenario. `confidence` is also the mass of each weighted interval.

    Returns
    -------
    Dataset
        Along `scenario`: the normalised `weight`, each `parameter_value`, and each claim's `value`
        and `verdict`. Weighted over scenarios: `posterior`, `posterior_histogram`, `prediction`,
        `paper_percentile`, `verdict_share` and `rank_correlation`.
    """
    accepted = select_accepted(population)
    rows = _evaluate_scenarios(predictions, seed, settings)
    results = [rows[candidate] for candidate in accepted.candidate.values]
    claims = tabulate_claims(results[0])[["claim", "kind", "paper"]]
    weights, quantiles = accepted.weight.values, accepted.quantiles.values
    weights = weights / weights.sum()
    parameters = np.column_stack(
        [prior.convert_quantiles(q) for prior, q in zip(PRIOR.values(), quantiles.T, strict=True)]
    )
    values = np.array([[result.measured.value for result in row] for row in results])
    verdicts = np.array([[str(result.verdict) for result in row] for row in results])
    names = list(map(str, Verdict))
    histograms = [np.histogram(q, BIN_COUNT, (0, 1), weights=weights)[0] for q in quantiles.T]
    comparable = np.isfinite(values + claims.paper.values)
    percentiles = weights @ np.where(comparable, values <= claims.paper.values, np.nan)
    by_generation = population.accepted.groupby(population.generation)
    mixed_units = ", ".join(SCENARIO_UNITS.get(name, "1") for name in PRIOR)
    claim_units = "as the claim says"
    variables: dict[str, tuple[Any, ...]] = {
        "weight": ("scenario", weights, "normalised importance weight"),
        "parameter_value": ("scenario parameter", parameters, "setting", mixed_units),
        "misfit": ("scenario target", accepted.misfit, "misfit on the fitted streams"),
        "value": ("scenario id", values, "value on independent streams", claim_units),
        "verdict": ("scenario id", verdicts, "verdict of this scenario's run"),
        "posterior": (
            "parameter statistic",
            compute_weighted_intervals(parameters, weights, settings.confidence),
            "posterior median and interval",
            mixed_units,
        ),
        "posterior_histogram": ("parameter bin", histograms, "posterior mass by prior quantile"),
        "prediction": (
            "id statistic",
            compute_weighted_intervals(values, weights, settings.confidence),
            "predicted median and interval",
            claim_units,
        ),
        "paper_percentile": ("id", 100 * percentiles, "weight up to the paper's value", "percent"),
        "verdict_share": (
            "id verdict_name",
            np.tensordot(weights, verdicts[..., None] == names, axes=1),
            "weighted share of scenarios",
        ),
        "rank_correlation": (
            "parameter id",
            _compute_rank_correlations(parameters, values, weights),
            "weighted Spearman correlation of setting and value",
        ),
        "effective_sample_size": ("", compute_effective_sample_size(population), "Kish's size"),
        "candidate_count": ("generation", by_generation.count(), "simulated candidates"),
        "accepted_count": ("generation", by_generation.sum(), "accepted candidates"),
    }
    coordinates = {
        "scenario": (accepted.candidate, "number of the scenario's random streams"),
        "parameter": (list(PRIOR), "sampled setting"),
        "target": (accepted.target, "Taylor's metric"),
        "statistic": (["value", "low", "high"], "weighted median, or limit of the interval"),
        "verdict_name": (names, "verdict"),
        "generation": (np.unique(population.generation), "generation"),
    }
    return claims.assign(
        {name: create_variable(*arguments) for name, arguments in variables.items()}
    ).assign_coords({name: create_variable(name, *parts) for name, parts in coordinates.items()})


def format_ensemble_csv(ensemble: xr.Dataset) -> str:
    """Format one row for each scenario: its weight, its settings and each claim's value."""
    table = ensemble.weight.to_dataframe().join(
        [ensemble.parameter_value.to_pandas(), ensemble.value.to_pandas()]
    )
    return table.to_csv(float_format="%.8g")


def _evaluate_scenarios(
    predictions: Iterable[xr.Dataset], seed: int, settings: Bootstrap
) -> dict[int, list[ClaimResult]]:
    """Return, by candidate, the radar claims and the detection gains of `predicted`."""
    results = {}
    for part in predictions:
        if part.sizes["candidate"]:
            resampler = Resampler(part.sizes["cluster"], seed, settings)
            for candidate in part.candidate.values:
                metrics = part.sel(candidate=candidate)
                results[candidate] = evaluate_run(metrics, resampler) + [
                    evaluate_detection_gain(metrics, resampler, "predicted", baseline)
                    for baseline in ("hermite", "taylor")
                ]
    return results


def compute_weighted_intervals(values: Array, weights: Array, confidence: float) -> Array:
    """Return (median, low, high) for each column of `values`; NaN for a column that has NaN."""
    probabilities = [0.5, (1 - confidence) / 2, (1 + confidence) / 2]
    return np.quantile(values, probabilities, axis=0, weights=weights, method="inverted_cdf").T


def _compute_rank_correlations(parameters: Array, values: Array, weights: Array) -> Array:
    """Return the weighted correlation of the ranks of each pair of columns; NaN if constant."""
    ranks = rankdata(np.hstack([parameters, values]), axis=0)
    covariance = np.cov(ranks - ranks[0], rowvar=False, aweights=weights, ddof=0)
    deviations, count = np.sqrt(np.diag(covariance)), parameters.shape[1]
    with np.errstate(invalid="ignore"):
        return (covariance / np.outer(deviations, deviations))[:count, count:]
