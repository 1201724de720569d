"""The figure of the speed benchmark."""

import xarray as xr
from matplotlib.figure import Figure

from hermix.reporting.figures import style
from hermix.reporting.figures.style import add_legend, create_subplots

_ROW_HEIGHT, _MARGIN_HEIGHT = 0.17, 1.0  # Inches.


def plot_speed(speed: xr.Dataset) -> Figure:
    """Plot the ratio of every case, and each target with its measured statistic, for the jobs."""
    targets = speed.drop_dims("lap").to_dataframe().query("not is_check")
    figure, (axes,) = create_subplots(1, 1, _MARGIN_HEIGHT + _ROW_HEIGHT * len(targets))
    labels = []
    for y, row in enumerate(targets.itertuples()):
        cases = speed.isel(lap=speed.work == row.goal_work)
        ratios = cases.theirs / cases.ours
        axes.plot(ratios, [y] * len(ratios), ".", color=style.SKY, label="Each case")
        axes.plot(row.target, y, "|", color=style.BLACK, markersize=10, label="Target")
        color, marker, label = (
            (style.BLUE, "o", "Met") if row.measured >= row.target else (style.RED, "X", "Missed")
        )
        axes.plot(row.measured, y, marker, color=color, markersize=5, label=label)
        statistic = f" ({row.statistic})" if len(ratios) > 1 else ""
        peers = sorted(
            {peer.partition(",")[0] for peer in cases.peer.values}
        )  # The name before the comma.
        labels.append(f"{row.goal_work} vs {', '.join(peers)}{statistic}")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xscale="log", xlabel="The peer's time ÷ hermix's", ylim=(len(labels) - 0.5, -0.5))
    axes.axvline(1, color=style.GREY, linewidth=0.6, zorder=0)
    axes.grid(axis="y", color="#EEEEEE")
    add_legend(figure)
    return figure
