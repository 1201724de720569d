from _job import Job

from hermix.settings.studies import Parzen
from hermix.studies.entropy.parzen import run_parzen_sweep

job = Job(snakemake)
job.write_outputs(run_parzen_sweep(job.settings["seed"], Parzen(**job.settings["parzen"])))
