from _job import Job  # isort: skip
from _experiment import list_trials, load_experiment

from hermix.studies.problems.trials import list_group_policies
from hermix.studies.problems.tuning import tune_policies

job = Job(snakemake)
experiment, trials = load_experiment(job), list_trials(snakemake.wildcards)
policies = list_group_policies(experiment, snakemake.wildcards.group)
job.write_outputs(tune_policies(experiment, policies, job.settings["seed"], trials))
