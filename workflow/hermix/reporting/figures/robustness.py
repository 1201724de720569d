"""Figures that span scenarios."""

import numpy as np
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hermix.reporting.figures import style
from hermix.reporting.figures.style import (
    add_legend,
    create_subplots,
    get_policy_styles,
    plot_interval,
    plot_zero_line,
)

# The fill colour, symbol and symbol colour of each status of a claim.
_STATUS_STYLES = {
    "holds": (style.BLUE, "+", "white"),
    "unresolved": ("#E4E4E4", "?", "black"),
    "reverses": (style.RED, "−", "white"),
    "fails": (style.YELLOW, "×", "black"),
    "not comparable": ("white", "", "black"),
}
_SWEEP_TITLES = (
    "Detection rate",
    "Its gain over predicted",
    "Surrogate RMSE (nats)",
    "Regret (nats)",
)


def plot_sweep(sweep: xr.Dataset) -> Figure:
    """Plot the main metrics along a sweep, in a row for each value of its shorter axis."""
    keys = sorted(set(map(str, sweep.detection_rate.dims)) - {"policy", "statistic"})
    x_key, *row_keys = sorted(keys, key=lambda key: -sweep.sizes[key])
    rows = [sweep.isel({key: i}) for key in row_keys for i in range(sweep.sizes[key])] or [sweep]
    figure, grid = create_subplots(
        len(rows), len(_SWEEP_TITLES), 0.8 + 1.7 * len(rows), sharex=True
    )
    grid, x = grid.reshape(len(rows), -1), sweep[x_key].values
    for row, (rate_axes, gain_axes, rmse_axes, regret_axes) in zip(rows, grid, strict=True):
        for policy, line_style in get_policy_styles(sweep.policy.values).items():
            intervals = row.sel(policy=policy, baseline="predicted")
            plot_interval(rate_axes, x, intervals.detection_rate, line_style)
            plot_interval(rmse_axes, x, intervals.surrogate_rmse, line_style)
            if policy != "nominal":
                plot_interval(regret_axes, x, intervals.regret, line_style)
            if policy not in ("nominal", "predicted"):
                plot_interval(gain_axes, x, intervals.detection_rate_difference, line_style)
        plot_zero_line(gain_axes)
        rate_axes.set_ylabel(", ".join(f"{key} = {row[key].item()}" for key in row_keys))
    for top_axes, bottom_axes, title in zip(grid[0], grid[-1], _SWEEP_TITLES, strict=True):
        top_axes.set_title(title)
        bottom_axes.set_xlabel(x_key)
    add_legend(figure)
    return figure


def plot_robustness(robustness: xr.Dataset) -> Figure:
    """Plot the status of each claim in each scenario."""
    statuses = robustness.standing.transpose("claim", "scenario").values
    claim_count, scenario_count = statuses.shape
    names = [name.replace("@", " ").replace("+", ", ") for name in robustness.scenario.values]
    figure, (axes,) = create_subplots(1, 1, 0.7 + 0.19 * claim_count + 0.06 * max(map(len, names)))
    figure.set_figwidth(max(style.PAGE_WIDTH, 4.2 + 0.17 * scenario_count))
    colors = [[to_rgb(_STATUS_STYLES[status][0]) for status in row] for row in statuses]
    axes.pcolormesh(np.array(colors), edgecolors="white", linewidth=1)
    for (row, column), status in np.ndenumerate(statuses):
        _, symbol, color = _STATUS_STYLES[status]
        axes.text(
            column + 0.5, row + 0.5, symbol, color=color, ha="center", va="center", in_layout=False
        )
    axes.set_xticks(np.arange(scenario_count) + 0.5, names, rotation=90)
    axes.set_yticks(np.arange(claim_count) + 0.5, robustness.claim.values)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    handles = [
        Patch(color=color, label=f"{symbol} {status}")
        for status, (color, symbol, _) in _STATUS_STYLES.items()
        if symbol
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles))
    return figure
