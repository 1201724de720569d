"""Radar trials as a dataset: the records of each revisit, under each policy."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from hermix._parallel import get_thread_count
from hermix.problems.radar.diagnostics import record_radar_revisit
from hermix.problems.radar.problem import create_radar_problem, draw_radar_trials
from hermix.problems.radar.sensor import RadarSensor
from hermix.seeding import create_rng
from hermix.settings.radar import Scenario
from hermix.studies.datasets import create_variable
from hermix.studies.runner import simulate_policies
from hermix.tracking.protocols import Policy

_MAX_TRIALS_PER_TASK = 320  # Amortises the Python overhead, while the arrays stay in cache.
_STATE_UNITS = "m, m, m/s, m/s"
_BEAM_UNITS = "m, rad"
# The trailing dimension, long name and units of each record.
_RECORDS = {
    "estimate": ("state", "estimated state after the update", _STATE_UNITS),
    "weights": ("hypothesis", "weight of each hypothesis after the update", "1"),
    "nees": ("", "normalised estimation error squared after the update", "1"),
    "u": ("axis", "chosen action in standardised coordinates", "1"),
    "action": ("axis", "range and azimuth of the beam", _BEAM_UNITS),
    "detected": ("", "whether the target was detected", "1"),
    "beam_error": ("", "distance from beam to target", "beam width"),
    "beyond_box": ("", "whether the target lay outside the box of actions", "1"),
    "predicted_clipped": ("", "whether the predicted mean lay outside the box of actions", "1"),
    "evaluations": ("", "objective evaluations that the policy used", "1"),
    "regret": ("", "objective above the best of the grid and the choice", "nat"),
    "action_error": ("", "distance in u from the best of the grid and the choice", "1"),
    "objective_range": ("", "range of the objective over the grid", "nat"),
    "surrogate_rmse": ("", "surrogate's RMS error over the grid", "nat"),
    "spearman": ("", "rank correlation of surrogate and objective over the grid", "1"),
}


def run_trials(
    scenario: Scenario,
    policies: Mapping[str, Policy | type],
    seed: int,
    clusters: Sequence[int],
    study: str = "radar",
    *,
    diagnostics: bool = True,
) -> xr.Dataset:
    """Simulate trial clusters under each policy, on common random numbers.

    Parameters
    ----------
    scenario : Scenario
    policies : mapping of str to callable or class
        A class is instantiated once for each batch of trials.
    seed : int
    clusters : sequence of int
        The indices of the trial clusters. With `seed` and `study`, each selects a random stream.
    study : str
    diagnostics : bool
        If false, skip the 9 × 9 grid, and store NaN in the records that need it.

    Returns
    -------
    xarray.Dataset
        The records, with dimensions (cluster, turn_rate, policy, revisit, ...).

    Raises
    ------
    ValueError
        If a policy returns an invalid action.

    Examples
    --------
    >>> from hermix.problems.radar.policies import POLICIES
    >>> run_trials(Scenario(revisits=2), POLICIES, seed=0, clusters=[1]).detected.shape
    (1, 6, 6, 2)
    """
    shape = len(clusters), len(scenario.turn_rates), scenario.revisits
    batch_count = max(
        math.ceil(shape[0] * shape[1] / _MAX_TRIALS_PER_TASK),
        math.ceil(get_thread_count() / len(policies)),
    )
    batches = [
        draw_radar_trials(scenario, [create_rng(seed, study, index) for index in batch.tolist()])
        for batch in np.array_split(clusters, min(batch_count, len(clusters)))
    ]
    recorder = partial(record_radar_revisit, diagnostics=diagnostics)
    results = simulate_policies(create_radar_problem(scenario), policies.items(), batches, recorder)
    variables = {}
    for name, (dimension, *description) in _RECORDS.items():
        values = np.concatenate([result.pop(name) for result in results])
        values = np.moveaxis(values.reshape(len(policies), *shape, *values.shape[2:]), 0, 2)
        variables[name] = create_variable(
            f"cluster turn_rate policy revisit {dimension}", values, *description
        )
    truth = np.concatenate([batch.states.swapaxes(0, 1) for batch in batches]).reshape(*shape, 4)
    variables["truth"] = create_variable(
        "cluster turn_rate revisit state", truth, "true state", _STATE_UNITS
    )
    variables["beam_width"] = create_variable(
        "axis", RadarSensor(scenario).widths, "width of the beam", _BEAM_UNITS
    )
    variables["gate_radius"] = create_variable(
        "", scenario.gate_radius, "radius of the gate", "beam width"
    )
    coordinates = {
        "cluster": create_variable("cluster", clusters, "trial cluster"),
        "turn_rate": create_variable(
            "turn_rate", scenario.turn_rates, "true turn rate", "degree/s"
        ),
        "policy": create_variable("policy", list(policies), "pointing policy"),
        "revisit": create_variable("revisit", np.arange(scenario.revisits) + 1, "revisit"),
        "state": create_variable("state", ["x", "y", "vx", "vy"], "state"),
        "hypothesis": create_variable(
            "hypothesis", scenario.hypotheses, "assumed turn rate", "degree/s"
        ),
        "axis": create_variable("axis", ["range", "azimuth"], "axis of the action"),
    }
    return xr.Dataset(variables, coordinates)
