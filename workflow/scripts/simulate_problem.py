from _job import Job  # isort: skip
from _experiment import list_trials, load_experiment

from hermix.studies.problems.trials import list_group_policies, simulate_experiment
from hermix.studies.problems.tuning import rank_variants, select_best_variants

job = Job(snakemake)
experiment, trials = load_experiment(job), list_trials(snakemake.wildcards)
policies = select_best_variants(
    list_group_policies(experiment, snakemake.wildcards.group),
    rank_variants(job.iterate_inputs("tuning")),
)
job.write_outputs(simulate_experiment(experiment, policies, job.settings["seed"], trials))
