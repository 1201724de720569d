from _job import Job

from hermix.io.trajectories import read_trajectories
from hermix.problems.catalogue import REVISIT_TIMES, assemble_experiment
from hermix.studies.problems.trials import run_experiment
from hermix.tracking.recorded_truth import RecordedTruth

job = Job(snakemake)
settings = job.settings
models, policies, metrics = (
    {name: job.load_plugin(reference) for name, reference in settings[group].items()}
    for group in ("models", "policies", "metrics")
)
if reference := settings.get("trajectories"):
    trajectories = read_trajectories(
        job.get_file(reference),
        settings["columns"],
        add_velocities=settings["add_velocities"],
        revisit_time=None if "tracker" in models else REVISIT_TIMES.get(settings["base"]),
    )
    models["truth"] = RecordedTruth(trajectories)
experiment = assemble_experiment(
    settings["base"], models, policies=policies, metrics=metrics, position=settings["position"]
)
job.write_outputs(
    run_experiment(
        experiment,
        settings["seed"],
        settings["trials"],
        tuning_trial_count=settings["tuning_trials"],
        lookahead=settings["lookahead"],
    )
)
