"""The shared figure style: sizes, and the colour, marker and label of each method."""

import io
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from hermix.settings.radar import BUILT_IN_POLICIES
from hermix.settings.studies import Figures

PAGE_WIDTH = 7.2  # Inches: two columns of a journal.

# Okabe and Ito's palette, which is distinguishable under common colour-vision deficiencies.
BLUE, SKY, GREEN, ORANGE = "#0072B2", "#56B4E9", "#009E73", "#E69F00"
RED, PINK, YELLOW, GREY, BLACK = "#D55E00", "#CC79A7", "#F0E442", "#808080", "#000000"


class LineStyle(NamedTuple):
    """Line properties of one method. Markers duplicate the colours for greyscale printing."""

    label: str
    color: str
    marker: str
    linestyle: Any = "-"


_LINE_STYLES = {
    "reference": LineStyle("Reference", BLACK, ""),
    "gh5": LineStyle("GH5", BLUE, "o"),
    "gh3": LineStyle("GH3", SKY, "^", "--"),
    "taylor2": LineStyle("Taylor-2", RED, "s", "-."),
    "taylor0": LineStyle("Taylor-0", ORANGE, "v", ":"),
    "split_taylor2": LineStyle("Split Taylor-2", PINK, "D", "--"),
    "hermite": LineStyle("hermite", BLUE, "o"),
    "taylor": LineStyle("taylor", RED, "s"),
    "grid": LineStyle("grid", BLACK, "x", ":"),
    "nominal": LineStyle("nominal", GREY, "v", "--"),
    "predicted": LineStyle("predicted", GREEN, "^", "--"),
    "refined": LineStyle("refined", PINK, "D", "-."),
    "paper": LineStyle("The paper's rule", BLUE, "o"),
    "telescoped": LineStyle("Telescoped", GREEN, "^"),
    "sparse": LineStyle("Sparse grid", ORANGE, "s"),
    "sobol": LineStyle("Sobol", PINK, "D"),
    "telescoped_sobol": LineStyle("Telescoped Sobol", SKY, "v"),
    "monte_carlo": LineStyle("Monte Carlo", GREY, "x", "--"),
    "sparse_2": LineStyle("hermite, sparse", ORANGE, "s"),
    "sparse_4": LineStyle("hermite, sparse, degree 4", GREEN, "^"),
}
_USER_POLICY_COLORS = (
    ORANGE,
    SKY,
    "#332288",
    "#882255",
    "#999933",
    "#44AA99",
    "#AA4499",
    "#663333",
)
_USER_POLICY_MARKERS = "P*X<>ph8"


def get_line_style(method: str, **overrides: Any) -> dict[str, Any]:
    """Return the `Axes.plot` keywords of `method`, updated with `overrides`."""
    return _LINE_STYLES[method]._asdict() | overrides


def get_policy_styles(policies: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the `Axes.plot` keywords of each policy. Other than built-in ones, by position."""
    user_styles = itertools.cycle(zip(_USER_POLICY_COLORS, _USER_POLICY_MARKERS, strict=True))
    return {
        name: get_line_style(name)
        if name in BUILT_IN_POLICIES
        else LineStyle(name, *next(user_styles))._asdict()
        for name in map(str, policies)
    }


def create_subplots(
    row_count: int, column_count: int, height: float, **options: Any
) -> tuple[Figure, Any]:
    """Return a page-wide figure of `height` inches, and a flat array of its axes."""
    figure = Figure(figsize=(PAGE_WIDTH, height), layout="constrained")
    return figure, np.ravel(figure.subplots(row_count, column_count, **options))


def add_legend(figure: Figure) -> None:
    """Add one legend above the axes, with one entry for each distinct label."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=6)


def plot_interval(axes: Any, x: Any, interval: xr.DataArray, line_style: dict[str, Any]) -> None:
    """Plot a mean and its band, from an `interval` whose `statistic` is (value, low, high)."""
    value, low, high = interval.transpose("statistic", ...).values
    axes.fill_between(x, low, high, color=line_style["color"], alpha=0.15, linewidth=0)
    axes.plot(x, value, **line_style)


def plot_zero_line(axes: Any) -> None:
    """Plot a horizontal line at y = 0."""
    axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)


def format_axis_label(variable: xr.DataArray) -> str:
    """Return the capitalised `long_name` of `variable`, with its units unless they are 1."""
    units = "" if variable.units == "1" else f" ({variable.units})"
    return variable.long_name[0].upper() + variable.long_name[1:] + units


def use_style(settings: Figures) -> Any:
    """Return a context that applies this style and ignores the user's matplotlibrc."""
    defaults: Any = {key: value for key, value in mpl.rcParamsDefault.items() if key != "backend"}
    return mpl.rc_context(
        defaults
        | {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": "medium",
            "font.size": settings.font_size,
            "legend.frameon": False,
            "lines.linewidth": 1.2,
            "lines.markersize": 3.5,
            "pdf.fonttype": 42,
            "savefig.dpi": settings.dpi,
        }
    )


def render_figure(
    plot: Callable[..., Figure], *arguments: Any, settings: Figures
) -> tuple[bytes, bytes]:
    """Call `plot(*arguments)` under the shared style, and return the PNG and the PDF.

    Neither file contains a date, so equal figures give equal bytes.
    """
    png, pdf = io.BytesIO(), io.BytesIO()
    with use_style(settings):
        figure = plot(*arguments)
        figure.savefig(png, format="png")
        figure.set_layout_engine("none")  # Reuse the layout; solving it again doubles the time.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()
