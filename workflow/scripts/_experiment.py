"""What the tuning and trial jobs of a sensing problem share."""

from functools import partial
from typing import Any

from _job import Job

from hermix.io.trajectories import read_recording
from hermix.problems.catalogue import REVISIT_TIMES, assemble_experiment
from hermix.problems.experiment import Experiment, PolicyEntry
from hermix.settings.recording import Recording
from hermix.studies.problems.simulation import Simulation
from hermix.studies.problems.trials import list_group_policies, simulate_experiment
from hermix.studies.problems.tuning import Simulator


def load_policies(job: Job, group: str) -> tuple[Simulator, dict[str, PolicyEntry]]:
    """Return the function that simulates a job's problem, and the policies of its `group`."""
    if reference := job.settings["simulation"]:
        baselines = job.settings["baselines"]
        simulation = Simulation(
            job.load_plugin(reference), baselines, job.settings["higher_is_better"]
        )
        source = {**job.settings["policies"], **baselines}[group]
        return simulation.simulate_trials, {group: job.load_plugin(source)}
    experiment = load_experiment(job)
    return partial(simulate_experiment, experiment), list_group_policies(experiment, group)


def load_experiment(job: Job) -> Experiment:
    """Assemble the experiment of a job's settings, with the user's policy if its group is one."""
    settings = job.settings
    models, policies, baselines = (
        {name: job.load_plugin(reference) for name, reference in settings[key].items()}
        for key in ("models", "policies", "baselines")
    )
    if reference := settings.get("trajectories"):
        models["truth"] = read_recording(
            job.get_file(reference),
            tracker_revisit_time=None
            if "tracker" in models
            else REVISIT_TIMES.get(settings["base"]),
            **{key: settings[key] for key in Recording.model_fields},
        )
    objective = settings["objective"]
    return assemble_experiment(
        settings["base"],
        models,
        policies=policies,
        baselines=baselines,
        revisit_time=settings["revisit_time"],
        objective=objective if isinstance(objective, str) else job.load_plugin(objective),
        **{key: settings[key] for key in ("position", "axis_names", "units", "sensor_position")},
    )


def list_trials(wildcards: Any) -> range:
    """Return the indices of a job's trials."""
    return range(int(wildcards.first), int(wildcards.last) + 1)
