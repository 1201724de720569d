"""The page of the scenario ensemble, and its tables."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from hermix.reporting.pages import render_page
from hermix.reporting.scenario_changes import list_scenario_changes
from hermix.reporting.tables import Cell, Interval, Table
from hermix.settings.radar import SCENARIO_UNITS
from hermix.studies.ensemble.prior import PRIOR
from hermix.studies.statistics.verdicts import Verdict

# The outcomes whose dependence on the settings is shown, by claim id.
OUTCOME_LABELS = {
    "detection_rises": "Detection, hermite − taylor",
    "predicted_over_hermite": "Detection, predicted − hermite",
    "hermite_surrogate_rmse": "Hermite's RMSE (nats)",
}
_BASELINES = "hermite", "taylor"
_EVIDENCE_VERDICTS = [
    Verdict.REPRODUCED,
    Verdict.SAME_DIRECTION,
    Verdict.UNRESOLVED,
    Verdict.NOT_REPRODUCED,
]
_WINS_TIES_LOSSES = [Verdict.REPRODUCED, Verdict.UNRESOLVED, Verdict.NOT_REPRODUCED]


def select_published(ensemble: xr.Dataset) -> xr.Dataset:
    """Select the claims for which the paper gives a value that the fit did not use."""
    return ensemble.isel(id=ensemble.kind.isin(["level", "effect"]) & ensemble.paper.notnull())


def format_parameter_label(name: str) -> str:
    """Return a sampled setting's name, with its units if it has any."""
    return f"{name} ({SCENARIO_UNITS[name]})" if name in SCENARIO_UNITS else name


def build_ensemble_tables(ensemble: xr.Dataset) -> list[Table]:
    """Build the tables of the page."""
    return [
        _build_prediction_table(ensemble),
        _build_claim_table(ensemble),
        _build_baseline_table(ensemble),
        _build_parameter_table(ensemble),
        _build_generation_table(ensemble),
    ]


def render_ensemble_page(
    settings: Mapping[str, Any], ensemble: xr.Dataset, images: Mapping[str, bytes]
) -> str:
    """Render the page. `images` is keyed by the stem of the PNG file."""
    published = select_published(ensemble)
    _, low, high = published.prediction.values.T
    is_covered = (low <= published.paper.values) & (published.paper.values <= high)
    return render_page(
        "ensemble.html.j2",
        settings=settings,
        ensemble=ensemble,
        images=images,
        tables={table.name: table for table in build_ensemble_tables(ensemble)},
        published_count=len(is_covered),
        covered_count=is_covered.sum(),
        scenario_changes=list_scenario_changes(
            settings["scenario"] | {"clusters": settings["clusters"]}
        ),
    )


def _build_prediction_table(ensemble: xr.Dataset) -> Table:
    groups = {
        "Held out": select_published(ensemble),
        "Fitted": ensemble.isel(id=ensemble.kind == "target"),
    }
    rows: list[list[Cell]] = [
        [group, text.removesuffix(" is as printed"), paper, Interval(*prediction), percentile]
        for group, claims in groups.items()
        for text, paper, prediction, percentile in zip(
            *(claims[name].values for name in ("claim", "paper", "prediction", "paper_percentile")),
            strict=True,
        )
    ]
    columns = ["Group", "Value", "Paper", "Predicted", "Paper's percentile"]
    caption = (
        "The weighted median and central interval of each value over the scenarios, on random "
        "streams that the fit did not use. The percentile is the weight up to the paper's value."
    )
    digits = {"Paper": 4, "Paper's percentile": 2}
    return Table("ensemble_predictions", caption, columns, rows, grouped=True, digits=digits)


def _get_percentages(ensemble: xr.Dataset, claim_id: str, verdicts: list[Verdict]) -> list[float]:
    shares = ensemble.verdict_share.sel(id=claim_id, verdict_name=list(map(str, verdicts)))
    return (100 * shares.values).round().tolist()


def _build_claim_table(ensemble: xr.Dataset) -> Table:
    rows = [
        [row.claim.partition(" (")[0], *_get_percentages(ensemble, row.Index, _EVIDENCE_VERDICTS)]
        for row in ensemble[["claim", "kind"]].to_pandas().itertuples()
        if row.kind not in ("target", "context") and not row.Index.startswith("predicted_over")
    ]
    columns = ["Claim", *(f"{verdict.capitalize()} (%)" for verdict in _EVIDENCE_VERDICTS)]
    caption = "The weighted share of scenarios with each verdict, from one run in each scenario."
    return Table("ensemble_claims", caption, columns, rows)


def _build_baseline_table(ensemble: xr.Dataset) -> Table:
    rows: list[list[Cell]] = [
        [
            baseline,
            Interval(*ensemble.prediction.sel(id=f"predicted_over_{baseline}").values),
            *_get_percentages(ensemble, f"predicted_over_{baseline}", _WINS_TIES_LOSSES),
        ]
        for baseline in _BASELINES
    ]
    columns = ["Against", "Gain in detection rate", "Wins (%)", "Ties (%)", "Loses (%)"]
    caption = (
        "Pointing at the prediction against each surrogate. It wins or loses in a scenario if the "
        "paired interval of the detection rate excludes zero."
    )
    return Table("ensemble_baseline", caption, columns, rows)


def _build_parameter_table(ensemble: xr.Dataset) -> Table:
    correlations = ensemble.rank_correlation.sel(id=list(OUTCOME_LABELS)).round(2)
    rows: list[list[Cell]] = [
        [
            format_parameter_label(name),
            "0 or 1, equally"
            if prior.distribution == "boolean"
            else f"{prior.distribution}, {prior.low:g} to {prior.high:g}",
            Interval(*ensemble.posterior.sel(parameter=name).values),
            *correlations.sel(parameter=name).values,
        ]
        for name, prior in PRIOR.items()
    ]
    columns = ["Setting", "Prior", "Posterior", *(f"ρ: {text}" for text in OUTCOME_LABELS.values())]
    caption = (
        "Each setting's prior, its posterior median and interval, and its weighted rank "
        "correlation ρ with three outcomes."
    )
    return Table("ensemble_settings", caption, columns, rows)


def _build_generation_table(ensemble: xr.Dataset) -> Table:
    counts = ensemble[["candidate_count", "accepted_count"]].to_pandas()
    columns = ["Generation", "Candidates", "Accepted"]
    caption = "The simulated and accepted candidates of each generation."
    return Table("ensemble_generations", caption, columns, list(counts.itertuples()))
