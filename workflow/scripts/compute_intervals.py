from _job import Job

from hermix.settings.studies import Bootstrap
from hermix.studies.radar.intervals import compute_intervals

job = Job(snakemake)
job.write_outputs(
    compute_intervals(
        job.read_input("metrics"), job.settings["seed"], Bootstrap(**job.settings["bootstrap"])
    )
)
