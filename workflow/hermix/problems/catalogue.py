"""Assemble an experiment from a built-in problem and a user's replacements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hermix._typing import Array
from hermix.problems import bearing_only, multi_target, orbit_custody, search, source_localisation
from hermix.problems.experiment import Experiment, PolicyEntry, SensorMarker
from hermix.tracking.losses import create_objective
from hermix.tracking.metrics import ERROR_METRICS
from hermix.tracking.policies import choose_random_action, select_predicted_action
from hermix.tracking.problem import Problem

EXPERIMENTS: dict[str, Callable[..., Experiment]] = {
    "search": search.create_experiment,
    "multi_target": multi_target.create_experiment,
    "bearing_only": bearing_only.create_experiment,
    "source_localisation": source_localisation.create_experiment,
    "orbit_custody": orbit_custody.create_experiment,
}

REVISIT_TIMES = {
    "multi_target": multi_target.REVISIT_TIME,
    "bearing_only": bearing_only.REVISIT_TIME,
    "source_localisation": source_localisation.REVISIT_TIME,
    "orbit_custody": orbit_custody.REVISIT_TIME,
}
"""The time step in s of each built-in tracker. That of `search` has no unit of time."""

_ANY_REVISIT_TIME = "multi_target", "bearing_only"  # Their `create_experiment` takes one.

GENERAL_BASELINES = {"predicted": select_predicted_action, "random": choose_random_action}
"""The baselines of a problem with a user's sensor. `predicted` needs a sensor that can point."""


def assemble_experiment(
    base: str | None,
    models: Mapping[str, Any],
    *,
    policies: Mapping[str, PolicyEntry] | None = None,
    baselines: Mapping[str, PolicyEntry] | None = None,
    objective: Any = "information_gain",
    position: Sequence[int] = (),
    axis_names: Sequence[str] = (),
    units: str | None = None,
    sensor_position: Sequence[int] = (),
    revisit_time: float | None = None,
) -> Experiment:
    """Return the experiment `base`, with some or all of its models replaced.

    Parameters
    ----------
    base : str or None
        A key of `EXPERIMENTS`. It supplies the missing models, and also its baselines and metrics
        unless the sensor is replaced.
    models : mapping
        Any of "truth", "sensor" and "tracker". Each is a model, or a class or function that
        returns one when called without arguments.
    policies, baselines : mapping of str to policy, optional
        They are added to the experiment's own.
    objective : str or callable
        As for `create_objective`.
    position : sequence of int, optional
        The state coordinates of the error. By default, those of `base`, or else all.
    axis_names, units : optional
        The names of the first two coordinates of `position`, and their units.
    sensor_position : sequence of int, optional
        The two coordinates of the sensor state that are a moving platform's position.
    revisit_time : float, optional
        The time step of a recorded truth in s, which the models of `base` then use.

    Returns
    -------
    Experiment

    Raises
    ------
    ValueError
        If a model lacks a member of its protocol, a policy has a built-in name, or `position`
        conflicts with the error that `base` defines.

    Examples
    --------
    >>> list(assemble_experiment("search", {"sensor": search.SearchSensor}).baselines)
    ['predicted', 'random']
    """
    instances = {role: model() if callable(model) else model for role, model in models.items()}
    if base is None:
        experiment = Experiment(Problem(**instances), "", GENERAL_BASELINES)
    else:
        arguments = [revisit_time] if revisit_time and base in _ANY_REVISIT_TIME else []
        if not arguments and revisit_time not in (None, REVISIT_TIMES.get(base, revisit_time)):
            raise ValueError(f"{base} needs revisit_time={REVISIT_TIMES[base]}; got {revisit_time}")
        experiment = EXPERIMENTS[base](*arguments)
        problem = replace(experiment.problem, **instances)
        if "sensor" in models:
            plane = {key: getattr(experiment, key) for key in ("position", "axis_names", "units")}
            experiment = Experiment(problem, "", GENERAL_BASELINES, **plane)
        else:
            experiment = replace(experiment, problem=problem)
    if models:
        names = ", ".join(f"{role} {type(model).__name__}" for role, model in instances.items())
        prefix = f"The {base} problem" if base else "A problem"
        source = getattr(instances.get("truth"), "description", "")
        experiment = replace(experiment, description=f"{prefix} with the {names}. {source}".strip())
    policies, baselines = policies or {}, baselines or {}
    if clashes := {*policies, *baselines} & experiment.baselines.keys():
        raise ValueError(f"{min(clashes)!r} is a built-in policy; choose another name")
    if position and experiment.error_function and tuple(position) != experiment.position:
        raise ValueError(
            f"the {base} problem defines its error on position {experiment.position}; got "
            f"position {tuple(position)}. Omit position, or add a metric of your own."
        )
    if position and tuple(position) != experiment.position:
        experiment = replace(experiment, position=position, axis_names=(), sensor_marker=None)
        experiment = replace(experiment, units="1")
    if objective != "information_gain":
        objective = create_objective(objective, experiment.position)
        experiment = replace(experiment, problem=replace(experiment.problem, objective=objective))
    if sensor_position:
        marker = SensorMarker("platform", partial(_locate_platform, sensor_position), is_path=True)
        experiment = replace(experiment, sensor_marker=marker)
    if units and units != experiment.units != "1":
        raise ValueError(f"the {base} problem's positions are in {experiment.units}; got {units=}")
    units = units or experiment.units
    if experiment.metrics == ERROR_METRICS:
        metrics = {name: metric._replace(units=units) for name, metric in ERROR_METRICS.items()}
        experiment = replace(experiment, metrics=metrics)
    return replace(
        experiment,
        policies=policies,
        baselines={**experiment.baselines, **baselines},
        axis_names=axis_names or experiment.axis_names,
        units=units,
    )


def _locate_platform(coordinates: Sequence[int], sensor_states: Array) -> Array:
    if max(coordinates) >= (size := sensor_states.shape[-1]):
        raise ValueError(f"sensor_position must be from 0 to {size - 1}; got {list(coordinates)}")
    return sensor_states[..., coordinates]
