from _job import Job

from hermix.settings.studies import Convergence
from hermix.studies.entropy.convergence import run_convergence_study

job = Job(snakemake)
job.write_outputs(
    run_convergence_study(job.settings["seed"], Convergence(**job.settings["convergence"]))
)
