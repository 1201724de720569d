"""The plotting function and the input of each figure, by the name of its file."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import xarray as xr
from matplotlib.figure import Figure

from hermix.reporting.figures import (
    actions,
    convergence,
    ensemble,
    entropy,
    problems,
    radar,
    robustness,
    speed,
)
from hermix.reporting.figures.style import render_figure
from hermix.settings.studies import Figures

# Figure name: (plotting function, name of the rule input that it takes).
FIGURES: dict[str, tuple[Callable[[xr.Dataset], Figure], str]] = {
    "parzen_sweep": (entropy.plot_parzen_sweep, "parzen"),
    "planar_sweep": (entropy.plot_planar_sweep, "planar"),
    "planar_bounds": (entropy.plot_planar_bounds, "planar"),
    "planar_mixtures": (entropy.plot_planar_mixtures, "planar"),
    "surfaces": (radar.plot_surfaces, "example"),
    "track": (radar.plot_track, "example"),
    "detection": (radar.plot_detection, "intervals"),
    "differences": (radar.plot_differences, "intervals"),
    "forest": (radar.plot_forest, "claims"),
    "sweep": (robustness.plot_sweep, "sweep"),
    "robustness": (robustness.plot_robustness, "robustness"),
    "convergence": (convergence.plot_convergence, "convergence"),
    "diagnostic": (convergence.plot_diagnostic, "convergence"),
    "mixture": (convergence.plot_mixture, "mixture"),
    "actions": (actions.plot_actions, "actions"),
    "speed": (speed.plot_speed, "speed"),
    "ensemble_predictions": (ensemble.plot_predictions, "ensemble"),
    "ensemble_posteriors": (ensemble.plot_posteriors, "ensemble"),
    "ensemble_sensitivity": (ensemble.plot_sensitivity, "ensemble"),
    "problem_trial": (problems.plot_problem_trial, "problem"),
    "problem_errors": (problems.plot_problem_errors, "problem"),
}


def render_files(
    names: Iterable[str], results: Mapping[str, xr.Dataset], settings: Figures
) -> Iterator[bytes]:
    """Yield the PNG and then the PDF of each figure in `names`, plotted from `results`."""
    for name in names:
        plot, input_name = FIGURES[name]
        yield from render_figure(plot, results[input_name], settings=settings)
