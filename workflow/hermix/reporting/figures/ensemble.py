"""Figures of the scenario ensemble."""

import textwrap

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from hermix.reporting.ensemble import OUTCOME_LABELS, format_parameter_label, select_published
from hermix.reporting.figures import style
from hermix.reporting.figures.style import add_legend, create_subplots
from hermix.studies.ensemble.prior import PRIOR

_PREDICTION_BIN_COUNT = 16
_SHOWN_PARAMETER_COUNT = 3
_MEAN_MARKER_AREA = 10  # Points².


def plot_posteriors(ensemble: xr.Dataset) -> Figure:
    """Plot each setting's prior and posterior, on an axis along which the prior is uniform."""
    figure, grid = create_subplots(3, 4, 4.6)
    for axes, (name, prior) in zip(grid, PRIOR.items(), strict=True):
        masses = ensemble.posterior_histogram.sel(parameter=name).values
        ticks = np.linspace(0, 1, 3)
        labels = [f"{value:.3g}" for value in prior.convert_quantiles(ticks)]
        if prior.distribution == "boolean":
            masses, ticks, labels = masses[[0, -1]], np.array([0.25, 0.75]), ["false", "true"]
        edges = np.linspace(0, 1, len(masses) + 1)
        axes.stairs(masses, edges, fill=True, color=style.BLUE, label="Posterior")
        axes.axhline(1 / len(masses), color=style.ORANGE, linestyle="--", label="Prior")
        axes.set_xticks(ticks, labels)
        axes.set(xlabel=format_parameter_label(name), xlim=(0, 1))
    figure.supylabel("Probability", fontsize="medium")
    add_legend(figure)
    return figure


def plot_predictions(ensemble: xr.Dataset) -> Figure:
    """Plot the predicted distribution of each held-out value, and mark the paper's."""
    published = select_published(ensemble)
    figure, grid = create_subplots(2, 4, 3.8)
    for axes, claim_id in zip(grid, published.id.values, strict=True):
        claim = published.sel(id=claim_id)
        if claim.value.notnull().all():
            axes.hist(
                claim.value,
                _PREDICTION_BIN_COUNT,
                weights=claim.weight,
                color=style.BLUE,
                label="Predicted from Taylor's values",
            )
        axes.axvline(claim.paper.item(), color=style.RED, label="The paper")
        axes.set_xlabel(textwrap.fill(claim.claim.item().removesuffix(" is as printed"), 26))
    figure.supylabel("Weighted share of scenarios", fontsize="medium")
    add_legend(figure)
    return figure


def plot_sensitivity(ensemble: xr.Dataset) -> Figure:
    """Plot each outcome against the settings with which it has the largest rank correlation."""
    figure, grid = create_subplots(len(OUTCOME_LABELS), _SHOWN_PARAMETER_COUNT, 5.8, sharey="row")
    areas = _MEAN_MARKER_AREA * ensemble.weight / ensemble.weight.mean()
    rows = grid.reshape(len(OUTCOME_LABELS), -1)
    for row, (claim_id, label) in zip(rows, OUTCOME_LABELS.items(), strict=True):
        outcome = ensemble.sel(id=claim_id)
        ranking = np.argsort(-np.abs(outcome.rank_correlation.values))
        for axes, index in zip(row, ranking, strict=False):
            pair = outcome.isel(parameter=index)
            axes.scatter(pair.parameter_value, pair.value, areas, style.BLUE, alpha=0.6, lw=0)
            axes.set_xlabel(format_parameter_label(pair.parameter.item()))
            axes.set_title(f"ρ = {pair.rank_correlation.item():.2f}".replace("-", "−"))
        row[0].set_ylabel(label)
    return figure
