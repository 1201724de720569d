from _job import Job

from hermix.settings.studies import Bootstrap
from hermix.studies.problems.comparison import compare_policies
from hermix.studies.problems.results import merge_batches
from hermix.studies.problems.tuning import rank_variants

job = Job(snakemake)
metrics = {name: job.load_plugin(source) for name, source in job.settings["metrics"].items()}
trials = merge_batches(job.iterate_inputs("trials"), metrics)
result = trials.assign(rank_variants(job.iterate_inputs("tuning")))
bootstrap = Bootstrap(**job.settings["bootstrap"])
own_policies = [*job.settings["policies"], *job.settings["baselines"]]
job.write_outputs(compare_policies(result, job.settings["seed"], bootstrap, own_policies))
