from _job import Job  # isort: skip
from _experiment import list_trials, load_policies

from hermix.studies.problems.results import REPORTED_STUDY
from hermix.studies.problems.tuning import rank_variants, select_best_variants

job = Job(snakemake)
simulate, policies = load_policies(job, snakemake.wildcards.group)
variants = select_best_variants(policies, rank_variants(job.iterate_inputs("tuning")))
trials = list_trials(snakemake.wildcards)
job.write_outputs(simulate(variants, job.settings["seed"], trials, REPORTED_STUDY))
