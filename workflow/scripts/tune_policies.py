from _job import Job  # isort: skip
from _experiment import list_trials, load_policies

from hermix.studies.problems.tuning import check_tuning_budget, tune_policies

job = Job(snakemake)
simulate, policies = load_policies(job, snakemake.wildcards.group)
if budget := job.settings.get("tuning_variants"):
    check_tuning_budget(policies, budget)
job.write_outputs(
    tune_policies(simulate, policies, job.settings["seed"], list_trials(snakemake.wildcards))
)
