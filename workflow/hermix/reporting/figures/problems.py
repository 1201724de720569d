"""One trial of a sensing problem, and its error over time."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from hermix.reporting.animation import format_plane_labels
from hermix.reporting.figures.style import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    RED,
    LineStyle,
    add_legend,
    create_subplots,
    format_axis_label,
    get_policy_styles,
    plot_interval,
)
from hermix.settings.problems import ENTROPY_POLICY, LOOKAHEAD_POLICY

_ELLIPSE_DEVIATIONS = 2
_MAX_MARKER_COUNT = 10
_LINE_STYLES = {
    ENTROPY_POLICY: LineStyle(ENTROPY_POLICY, BLUE, "o")._asdict(),
    LOOKAHEAD_POLICY: LineStyle(LOOKAHEAD_POLICY, RED, "s")._asdict(),
}


def plot_problem_trial(result: xr.Dataset) -> Figure:
    """Plot the first trial under the selected policy and the best baseline."""
    if "truth" not in result:  # A user's simulation records only its metrics.
        return _plot_error_series(result, result.error.isel(trial=0, target=0))
    names = [result.best_policy.item(), result.best_baseline.item()]
    figure, panels = create_subplots(1, len(names), 3.6, sharex=True, sharey=True)
    position = result.position.values[:2]
    trial = result.isel(trial=0, state=position, other_state=position)
    x_label, y_label = map(_escape_mathtext, format_plane_labels(result))
    for axes, name in zip(panels, names, strict=True):
        _plot_trajectories(axes, trial.sel(policy=name))
        axes.set(title=name, xlabel=x_label)
        axes.locator_params(nbins=4)
    panels[0].set_ylabel(y_label)
    add_legend(figure)
    return figure


def plot_problem_errors(result: xr.Dataset) -> Figure:
    """Plot each policy's mean error at each revisit, with its interval."""
    return _plot_error_series(result, result.error_interval)


def _plot_error_series(result: xr.Dataset, errors: xr.DataArray) -> Figure:
    figure, (axes,) = create_subplots(1, 1, 2.8)
    names = result.policy.values.tolist()
    styles = get_policy_styles(name for name in names if name not in _LINE_STYLES) | _LINE_STYLES
    marker_spacing = max(result.sizes["revisit"] // _MAX_MARKER_COUNT, 1)
    for name in names:
        line_style = styles[name] | {"markevery": marker_spacing}
        if "statistic" in errors.dims:
            plot_interval(axes, result.revisit, errors.sel(policy=name), line_style)
        else:
            axes.plot(result.revisit, errors.sel(policy=name), **line_style)
    axes.set(
        xlabel="Revisit" if "truth" in result else "Step",
        ylabel=_escape_mathtext(format_axis_label(errors)),
    )
    if not (result.error < 0).any():
        axes.set_ylim(bottom=0)
    add_legend(figure)
    return figure


def _escape_mathtext(label: str) -> str:
    return label.replace("$", r"\$")


def _plot_trajectories(axes: Any, trial: xr.Dataset) -> None:
    """Plot in the plane of two state coordinates, or a single coordinate against the revisit."""
    is_planar = trial.sizes["state"] == 2
    for target in range(trial.sizes["target"]):
        for name, color, size in (("estimate", BLUE, 2.0), ("truth", BLACK, 0.0)):
            coordinates = trial[name].values[:, target].T
            x, y = coordinates if is_planar else (trial.revisit.values, *coordinates)
            axes.plot(x, y, color=color, marker="o", markersize=size, linewidth=0.8, label=name)
        axes.plot(x[-1], y[-1], "*", color=BLACK, markersize=7, label="final truth")
    if not is_planar:
        return
    means, covariances = trial.prior_mean.values, trial.prior_covariance.values
    for mean, covariance in zip(means.reshape(-1, 2), covariances.reshape(-1, 2, 2), strict=True):
        variances, directions = np.linalg.eigh(covariance)
        width, height = 2 * _ELLIPSE_DEVIATIONS * np.sqrt(variances)
        angle = np.degrees(np.arctan2(*directions[::-1, 0]))
        options = {"color": GREY, "alpha": 0.2, "linewidth": 0, "label": "prior"}
        axes.add_patch(Ellipse(mean, width, height, angle=angle, **options))
    if "sensor_position" in trial:
        is_detection = trial.detected.any("target").values
        for mask, color, marker, outcome in (
            (~is_detection, ORANGE, "x", "miss"),
            (is_detection, RED, "+", "detection"),
        ):
            if mask.any():
                label = f"{trial.sensor_position.long_name}, {outcome}"
                axes.plot(*trial.sensor_position.values[mask].T, marker, color=color, label=label)
