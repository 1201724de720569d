"""Figures of error against density evaluations."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from hermix.reporting.figures import style
from hermix.reporting.figures.style import add_legend, create_subplots, get_line_style

_MIN_ERROR = 1e-9  # The accuracy of the references.


def _plot_rule_sequences(axes: Any, study: xr.Dataset) -> None:
    for method in study.estimator.values:
        sequence = study.sel(estimator=method)
        axes.plot(
            sequence.evaluations,
            sequence.median_error.clip(_MIN_ERROR),
            **get_line_style(method, markersize=2.5),
        )
    axes.set(xscale="log", yscale="log")
    axes.minorticks_off()


def plot_convergence(convergence: xr.Dataset) -> Figure:
    """Plot median error against density evaluations, for each parameter value."""
    parameter_count, level_count = convergence.amount.shape
    figure, grid = create_subplots(parameter_count, level_count, 7.2, sharex=True, sharey=True)
    for axes, (index, level) in zip(grid, np.ndindex(parameter_count, level_count), strict=True):
        case = convergence.isel(trait=index, level=level)
        _plot_rule_sequences(axes, case)
        axes.axhline(case.tolerance, color=style.GREY, linewidth=0.6, zorder=0)
        axes.set_title(f"{case.trait.item().replace('_', ' ').capitalize()} {case.amount.item():g}")
    figure.supxlabel("Density evaluations", fontsize="medium")
    figure.supylabel("Median absolute error (nats)", fontsize="medium")
    add_legend(figure)
    return figure


def plot_diagnostic(convergence: xr.Dataset) -> Figure:
    """Plot the paper's diagnostic against the true error."""
    figure, row = create_subplots(1, convergence.sizes["trait"], 2.4, sharex=True, sharey=True)
    tolerance = convergence.tolerance.item()
    for axes, parameter in zip(row, convergence.trait.values, strict=True):
        case = convergence.sel(trait=parameter)
        x, y = (case[name].values.ravel().clip(_MIN_ERROR) for name in ("diagnostic", "actual"))
        axes.fill_between(
            [_MIN_ERROR, tolerance], tolerance, 10, color=style.RED, alpha=0.12, linewidth=0
        )
        axes.plot([_MIN_ERROR, 10], [_MIN_ERROR, 10], color=style.GREY, linewidth=0.6)
        axes.loglog(x, y, ".", color=style.BLUE, markersize=2)
        name = parameter.replace("_", " ").capitalize()
        axes.set_title(f"{name}\n{case.misled.item()} false passes of {case.passed.item()}")
    row[0].set_ylabel("True error (nats)")
    figure.supxlabel("Diagnostic, |H(Q) − H(Q + 2)| (nats)", fontsize="medium")
    return figure


def plot_mixture(mixture: xr.Dataset) -> Figure:
    """Plot how each rule converges on a user's mixtures."""
    figure, (axes,) = create_subplots(1, 1, 2.8)
    floor = max(float(mixture.error.median()), _MIN_ERROR)
    axes.axhline(floor, color=style.BLACK, linewidth=0.6, label="Error of hermix.entropy")
    axes.plot(1, floor, alpha=0)  # A mixture too large for every rule still gets its axes.
    _plot_rule_sequences(axes, mixture)
    axes.set(xlabel="Density evaluations", ylabel="Distance from hermix.entropy (nats)")
    figure.legend(loc="outside right center")
    return figure
