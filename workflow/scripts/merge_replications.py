from _job import Job

from hermix.settings.studies import Bootstrap
from hermix.studies.radar.coverage import measure_coverage
from hermix.studies.radar.intervals import compute_intervals
from hermix.studies.radar.replications import merge_replications

job = Job(snakemake)
seed, bootstrap = job.settings["seed"], Bootstrap(**job.settings["bootstrap"])
pooled = merge_replications(job.iterate_inputs("replications"))
job.write_outputs(
    pooled,
    compute_intervals(pooled, seed, bootstrap),
    measure_coverage(pooled, job.settings["clusters"], seed, bootstrap),
)
