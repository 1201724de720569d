from _job import Job

from hermix.settings.studies import Planar
from hermix.studies.entropy.planar import run_planar_sweep

job = Job(snakemake)
job.write_outputs(run_planar_sweep(Planar(**job.settings["planar"])))
