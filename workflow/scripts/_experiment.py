"""What the tuning and trial jobs of a sensing problem share."""

from typing import Any

from _job import Job

from hermix.io.trajectories import read_trajectories
from hermix.problems.catalogue import REVISIT_TIMES, assemble_experiment
from hermix.problems.experiment import Experiment
from hermix.tracking.recorded_truth import RecordedTruth


def load_experiment(job: Job) -> Experiment:
    """Assemble the experiment of a job's settings, with the user's policy if its group is one."""
    settings = job.settings
    models, policies = (
        {name: job.load_plugin(reference) for name, reference in settings[key].items()}
        for key in ("models", "policies")
    )
    if reference := settings.get("trajectories"):
        trajectories = read_trajectories(
            job.get_file(reference),
            settings["columns"],
            add_velocities=settings["add_velocities"],
            revisit_time=None if "tracker" in models else REVISIT_TIMES.get(settings["base"]),
        )
        models["truth"] = RecordedTruth(trajectories)
    return assemble_experiment(
        settings["base"], models, policies=policies, position=settings["position"]
    )


def list_trials(wildcards: Any) -> range:
    """Return the indices of a job's trials."""
    return range(int(wildcards.first), int(wildcards.last) + 1)
