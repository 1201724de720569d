"""Figures of one radar scenario."""

import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from hermix.reporting.figures import style
from hermix.reporting.figures.style import (
    add_legend,
    create_subplots,
    get_policy_styles,
    plot_interval,
    plot_zero_line,
)

_PAIRED_METRICS = (
    "surrogate_rmse",
    "surrogate_nrmse",
    "regret",
    "action_error",
    "detection_rate",
    "beam_error",
)


def plot_surfaces(example: xr.Dataset) -> Figure:
    """Plot the objective beside both surrogates, with their nodes and minima."""
    figure, row = create_subplots(1, 3, 2.8, sharex=True, sharey=True)
    objective = example.objective.sel(surface="objective")
    margin = max(float(objective.max() - objective.min()), 1e-6) / 4
    levels = np.linspace(float(objective.min()) - margin, float(objective.max()) + margin, 25)
    titles = f"Objective, revisit {example.surface_revisit.item()}", "Hermite", "Taylor"
    for axes, name, title in zip(row, example.surface.values, titles, strict=True):
        surface = example.sel(surface=name)
        contours = axes.contourf(
            surface.u_range,
            surface.u_azimuth,
            surface.objective.T,
            levels,
            cmap="cividis",
            extend="both",
        )
        marker_style = {
            "linestyle": "",
            "markeredgecolor": "black",
            "markeredgewidth": 0.5,
            "clip_on": False,
        }
        axes.plot(*surface.nodes.T, "o", color="white", label="Nodes", **marker_style)
        axes.plot(
            *example.minimum[0],
            "*",
            color="white",
            markersize=11,
            label="True minimum",
            **marker_style,
        )
        if name != "objective":
            color, label = style.get_line_style(name)["color"], f"{title}'s minimum"
            axes.plot(*surface.minimum, "X", color=color, markersize=7, label=label, **marker_style)
        axes.set(title=title, xlabel="u, range", aspect=1)
    row[0].set_ylabel("u, azimuth")
    figure.colorbar(contours, ax=row, label="Expected entropy (nats)", shrink=0.8, format="%.1f")
    add_legend(figure)
    return figure


def plot_track(example: xr.Dataset) -> Figure:
    """Plot one trial's truth, estimates and beams under each policy."""
    styles = get_policy_styles(example.policy.values)
    row_count = math.ceil(len(styles) / 3)
    figure, grid = create_subplots(row_count, 3, 0.4 + 2.3 * row_count, sharex=True, sharey=True)
    truth, (range_width, azimuth_width) = (
        example.truth.values[:, :2] / 1e3,
        example.beam_width.values,
    )
    for axes, (policy, line_style) in zip(grid, styles.items(), strict=False):
        trial = example.sel(policy=policy)
        for (distance, azimuth), detected in zip(
            trial.action.values, trial.detected.values, strict=True
        ):
            centre = distance / 1e3 * np.cos(azimuth), distance / 1e3 * np.sin(azimuth)
            size = 2 * range_width / 1e3, 2 * azimuth_width * distance / 1e3
            fill = (line_style["color"], 0.25) if detected else "none"
            axes.add_patch(
                Ellipse(
                    centre,
                    *size,
                    angle=np.degrees(azimuth),
                    fc=fill,
                    ec=line_style["color"],
                    lw=0.4,
                )
            )
        axes.plot(*truth.T, color="black", linewidth=0.8, label="Truth")
        axes.plot(*truth[0], "ks", label="Start")
        axes.plot(*trial.estimate.values[:, :2].T / 1e3, "k.", markersize=2, label="Estimate")
        axes.plot(*truth[~trial.detected.values].T, "kx", markersize=5, label="Miss")
        axes.set(
            title=f"{policy}: {trial.detected.sum().item()} of {len(truth)} detected", aspect=1
        )
    for axes in grid[len(styles) :]:
        axes.remove()
    midpoint, half_width = (truth.max(0) + truth.min(0)) / 2, np.ptp(truth, axis=0).max() / 2 + 1
    grid[0].axis(np.add.outer(midpoint, [-half_width, half_width]).ravel())
    figure.supxlabel(f"x (km); turn at {example.turn_rate.item():g} °/s", fontsize="medium")
    figure.supylabel("y (km)", fontsize="medium")
    add_legend(figure)
    return figure


def plot_detection(intervals: xr.Dataset) -> Figure:
    """Plot detection against turn rate, and each policy's paired gain over Taylor."""
    figure, (rate_axes, gain_axes) = create_subplots(1, 2, 3.0, sharex=True)
    by_rate = intervals.drop_sel(stratum=["all", "growth"])
    x = by_rate.stratum.values.astype(float)
    for policy, line_style in get_policy_styles(intervals.policy.values).items():
        plot_interval(rate_axes, x, by_rate.detection_rate.sel(policy=policy), line_style)
        if policy not in ("taylor", "nominal"):
            plot_interval(
                gain_axes,
                x,
                by_rate.detection_rate_difference.sel(policy=policy, baseline="taylor"),
                line_style,
            )
    rate_axes.set(xlabel="Turn rate (°/s)", ylabel="Detection rate")
    gain_axes.set(xlabel="Turn rate (°/s)", ylabel="Detection rate − taylor's, paired")
    plot_zero_line(gain_axes)
    add_legend(figure)
    return figure


def plot_differences(intervals: xr.Dataset) -> Figure:
    """Plot each trial cluster's paired difference from Taylor, with the mean and its interval."""
    figure, grid = create_subplots(2, 3, 4.4)
    styles = get_policy_styles(intervals.policy.values)
    paired = intervals.sel(baseline="taylor", stratum="all").drop_sel(policy=["taylor", "nominal"])
    jitter = np.linspace(-0.28, 0.28, intervals.sizes["cluster"])
    for axes, metric in zip(grid, _PAIRED_METRICS, strict=True):
        differences = paired[f"{metric}_by_cluster"].dropna("policy", how="all")
        for index, policy in enumerate(differences.policy.values):
            value, low, high = paired[f"{metric}_difference"].sel(policy=policy).values
            axes.plot(
                index + jitter,
                differences.sel(policy=policy),
                ".",
                color=styles[policy]["color"],
                alpha=0.5,
            )
            axes.plot([index, index], [low, high], color="black")
            axes.plot([index - 0.15, index + 0.15], [value, value], color="black")
        axes.set_xticks(
            range(differences.sizes["policy"]), differences.policy.values, rotation=30, ha="right"
        )
        axes.set(
            title=style.format_axis_label(intervals[metric]),
            xlim=(-0.6, max(differences.sizes["policy"], 1) - 0.4),
        )
        plot_zero_line(axes)
    figure.supylabel("Policy − taylor, in each trial cluster", fontsize="medium")
    return figure


def plot_forest(claims: xr.Dataset) -> Figure:
    """Plot our value and interval over the paper's, for each radar claim that has a value."""
    table = claims.to_pandas().query(
        "section >= 10 and kind in ['target', 'level', 'effect'] and paper > 0"
    )
    figure, (axes,) = create_subplots(1, 1, 3.6)
    y = np.arange(len(table))
    for columns, offset, color, marker, label in [
        (["paper", "paper_low", "paper_high"], -0.15, style.BLACK, "s", "The paper"),
        (["value", "low", "high"], 0.15, style.BLUE, "o", "Ours, with its interval"),
    ]:
        value, low, high = table[columns].div(table.paper, axis=0).to_numpy().T
        axes.hlines(y + offset, low, high, color=color)
        axes.plot(value, y + offset, marker, color=color, label=label)
    axes.axvline(1, color=style.GREY, linewidth=0.6, zorder=0)
    axes.set_yticks(y, table.claim)
    axes.set(xlabel="Value ÷ the paper's", ylim=(len(table) - 0.5, -0.5))
    labels = [f"{row.value:.3f} vs {row.paper:.3f}: {row.verdict}" for row in table.itertuples()]
    right_axis = axes.secondary_yaxis("right")
    right_axis.set_ticks(y, labels)
    right_axis.tick_params(length=0)
    add_legend(figure)
    return figure
