from _job import Job

from hermix.settings.studies import Actions
from hermix.studies.actions.study import run_action_study

job = Job(snakemake)
job.write_outputs(run_action_study(job.settings["seed"], Actions(**job.settings["actions"])))
