"""The figure of the action study."""

from typing import Any

import xarray as xr
from matplotlib.figure import Figure, SubFigure

from hermix.reporting.figures.style import BLUE, PAGE_WIDTH, RED, get_line_style

_MIN_REGRET = 1e-4
_HEIGHTS = 5.4, 3.8  # Inches, of the surrogates' part and of the optimisers' part.
_OPTIMISER_STYLES: dict[str, dict[str, Any]] = {
    "minimise_objective": {"color": BLUE, "linestyle": "-"},
    "cobyqa": {"color": RED, "linestyle": "--"},
}
_DIMENSION_MARKERS = "os^"


def plot_actions(actions: xr.Dataset) -> Figure:
    """Plot the comparison of the surrogates above that of the optimisers."""
    figure = Figure(figsize=(PAGE_WIDTH, sum(_HEIGHTS)), layout="constrained")
    upper, lower = figure.subfigures(2, 1, squeeze=False, height_ratios=_HEIGHTS).flat
    _plot_surrogates(upper, actions)
    _plot_optimisers(lower, actions.optimiser_regret)
    return figure


def _plot_surrogates(figure: SubFigure, actions: xr.Dataset) -> None:
    """Plot each surrogate's error and regret against its evaluations, and COBYQA's regret."""
    grid: Any = figure.subplots(3, actions.sizes["objective"], sharex=True, sharey="row")
    for (error, regret, baseline), kind in zip(grid.T, actions.objective.values, strict=True):
        for method in actions.surrogate.values:
            part, style = actions.sel(objective=kind, surrogate=method), get_line_style(method)
            error.loglog(part.evaluations, part.error, **style)
            regret.loglog(part.evaluations, part.regret.clip(_MIN_REGRET), **style)
            cobyqa_regret = part.cobyqa_regret.clip(_MIN_REGRET)
            baseline.loglog(part.evaluations, cobyqa_regret, **style | {"linestyle": "--"})
        error.set_title(kind.capitalize())
    grid[0, 0].set(ylabel="Relative error")
    grid[1, 0].set(ylabel="Relative regret", ylim=(_MIN_REGRET / 2, 20))
    grid[2, 0].set(
        ylabel="COBYQA's relative regret\non the same budget", ylim=(_MIN_REGRET / 2, 20)
    )
    span = f"{actions.dimension.min().item()} to {actions.dimension.max().item()}"
    figure.supxlabel(
        f"Objective evaluations (each line runs through dimensions {span})", fontsize="medium"
    )
    figure.legend(handles=grid[0, 0].lines, loc="outside upper center", ncols=4)


def _plot_optimisers(figure: SubFigure, regrets: xr.DataArray) -> None:
    """Plot each optimiser's regret against the budget, with one panel for each kind of problem."""
    grid: Any = figure.subplots(2, regrets.sizes["problem_kind"] // 2, sharex=True, sharey=True)
    dimensions = regrets.problem_dimension.values
    for axes, kind in zip(grid.flat, regrets.problem_kind.values, strict=True):
        for dimension, marker in zip(dimensions, _DIMENSION_MARKERS, strict=False):
            for optimiser, style in _OPTIMISER_STYLES.items():
                line = regrets.sel(
                    problem_kind=kind, problem_dimension=dimension, optimiser=optimiser
                )
                label = f"{optimiser}, d = {dimension}"
                axes.semilogy(line.budget, line, marker=marker, label=label, **style)
        axes.set(title=kind.replace("_", " ").capitalize(), xticks=regrets.budget.values)
    for axes in grid[:, 0]:
        axes.set_ylabel("Relative regret")
    figure.supxlabel("Objective evaluations", fontsize="medium")
    figure.legend(handles=grid[0, 0].lines, loc="outside upper center", ncols=len(dimensions))
