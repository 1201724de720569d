"""The example trial: the first trial cluster, at the middle turn rate."""

import itertools
from collections.abc import Iterable

import numpy as np
import xarray as xr

from hermix.problems.radar.policies import fit_hermite_surrogate, fit_taylor_surrogate
from hermix.problems.radar.problem import create_radar_problem, draw_radar_trials
from hermix.seeding import create_rng
from hermix.settings.radar import Scenario
from hermix.studies.datasets import concatenate_datasets, create_variable
from hermix.tracking.problem import build_grid
from hermix.tracking.simulation import iterate_revisits

_POINTS_PER_AXIS = 61


def extract_example_trial(
    scenario: Scenario, seed: int, records: Iterable[xr.Dataset]
) -> xr.Dataset:
    """Select the trial from `records`, and add the surfaces at Hermite's middle revisit."""
    turn_rate = scenario.turn_rates[len(scenario.turn_rates) // 2]
    trial = concatenate_datasets(
        [dataset.sel(cluster=1, turn_rate=turn_rate) for dataset in records], "policy"
    )
    scenario = scenario.model_copy(update={"turn_rates": (turn_rate,)})
    trials = draw_radar_trials(scenario, [create_rng(seed, "radar", 1)])
    revisits = iterate_revisits(create_radar_problem(scenario), trials, fit_hermite_surrogate)
    step = next(itertools.islice(revisits, scenario.revisits // 2, None)).step

    points = build_grid(step.lower, step.upper, _POINTS_PER_AXIS)
    values = step.objective(points)
    surrogates = fit_hermite_surrogate(step), fit_taylor_surrogate(step)
    surfaces = np.reshape(
        [values, *(surrogate(points) for surrogate in surrogates)],
        (-1, _POINTS_PER_AXIS, _POINTS_PER_AXIS),
    )
    minima = [surrogate.minimise(step.lower, step.upper).point[0] for surrogate in surrogates]
    nodes = [surrogate.nodes for surrogate in surrogates]
    axis_values = points[:_POINTS_PER_AXIS, 1]
    return trial.assign(
        objective=create_variable(
            "surface u_range u_azimuth", surfaces, "expected posterior entropy", "nat"
        ),
        minimum=create_variable(
            "surface axis", [points[values.argmin()], *minima], "u that minimises the surface"
        ),
        nodes=create_variable(
            "surface node axis",
            [np.full_like(nodes[0], np.nan), *nodes],
            "u at which the surrogate was fitted",
        ),
        surface_revisit=create_variable("", step.revisit, "revisit of the surfaces"),
    ).assign_coords(
        surface=create_variable(
            "surface", ["objective", "hermite", "taylor"], "objective or surrogate"
        ),
        u_range=create_variable("u_range", axis_values, "u in range"),
        u_azimuth=create_variable("u_azimuth", axis_values, "u in azimuth"),
    )
