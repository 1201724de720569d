"""Figures of the two entropy benchmarks."""

from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hermix.reporting.figures import style
from hermix.reporting.figures.style import (
    add_legend,
    create_subplots,
    get_line_style,
    plot_zero_line,
)

_BOUNDS = {
    "single_gaussian": ("Single Gaussian (upper)", style.GREY, ":"),
    "basic": ("Basic (upper)", style.ORANGE, "-."),
    "refined": ("Refined (upper)", style.RED, "--"),
    "kullback_leibler": ("Pairwise KL (upper)", style.PINK, "-"),
    "bhattacharyya": ("Bhattacharyya (lower)", style.GREEN, "-"),
    "jensen": ("Jensen (lower)", style.SKY, "--"),
}


def plot_parzen_sweep(parzen: xr.Dataset) -> Figure:
    """Plot entropy and signed error against b."""
    figure, entropy = _plot_sweep(parzen, parzen.b)
    entropy.plot(
        parzen.b, parzen.scale_diagnostic, ":", color=style.GREY, label="Gaussian residual"
    )
    entropy.axvline(parzen.cancelling, color=style.GREY, linewidth=0.6, zorder=0)
    entropy.annotate(" b = 1/a", (parzen.cancelling, 0.95), xycoords=("data", "axes fraction"))
    add_legend(figure)
    return figure


def plot_planar_sweep(planar: xr.Dataset) -> Figure:
    """Plot entropy and signed error against c."""
    figure, _ = _plot_sweep(planar.drop_sel(estimator="gh41"), planar.c)
    add_legend(figure)
    return figure


def _plot_sweep(sweep: xr.Dataset, x: xr.DataArray) -> tuple[Figure, Any]:
    figure, (entropy, error, gauss_hermite_error) = create_subplots(
        1, 3, 2.7, sharex=True, width_ratios=[4, 3, 3]
    )
    entropy.plot(x, sweep.reference, **get_line_style("reference", linewidth=2.4))
    for method in sweep.estimator.values:
        line_style = get_line_style(method, marker="")
        entropy.plot(x, sweep.entropy.sel(estimator=method), **line_style)
        for axes in (error, gauss_hermite_error) if method.startswith("gh") else (error,):
            axes.plot(x, sweep.error.sel(estimator=method), **line_style)
    entropy.set(xlabel=x.name, ylabel="Entropy (nats)", title="Estimates")
    error.set(xlabel=x.name, ylabel="Estimate − reference (nats)", title="Signed error")
    gauss_hermite_error.set(xlabel=x.name, title="Gauss–Hermite alone")
    plot_zero_line(error)
    plot_zero_line(gauss_hermite_error)
    return figure, entropy


def plot_planar_bounds(planar: xr.Dataset) -> Figure:
    """Plot each bound beside the reference."""
    figure, (axes,) = create_subplots(1, 1, 2.9)
    for name, (label, color, dashes) in _BOUNDS.items():
        axes.plot(planar.c, planar.bounds.sel(bound=name), dashes, color=color, label=label)
    axes.plot(planar.c, planar.reference, **get_line_style("reference", linewidth=2))
    axes.set(xlabel="c", ylabel="Entropy (nats)")
    figure.legend(loc="outside right center")
    return figure


def plot_planar_mixtures(planar: xr.Dataset) -> Figure:
    """Plot the density at several c."""
    figure, row = create_subplots(1, planar.sizes["shown"], 2.0, sharex=True, sharey=True)
    levels = MaxNLocator(12).tick_values(0, float(planar.density.max()))
    for axes, density in zip(row, planar.density, strict=True):
        filled = axes.contourf(planar.x, planar.y, density, levels, cmap="Blues")
        axes.plot(density.shown, density.shown, "+", color=style.RED, markersize=6)
        axes.set(title=f"c = {density.shown.item():g}".replace("-", "−"), xlabel="$x_1$", aspect=1)
    row[0].set_ylabel("$x_2$")
    figure.colorbar(filled, ax=row, label="Density", shrink=0.7)
    return figure
