from _job import Job

# isort: split
from functools import partial

import netCDF4

from hermix.io.mixtures import open_mixture_dataset
from hermix.studies.entropy.mixtures import run_mixture_study, write_mixture_table

job = Job(snakemake)
# Each of the 13 output variables has its own cache, which by default would total 830 MB.
netCDF4.set_chunk_cache(2**24)
with open_mixture_dataset(job.get_file(job.settings["mixture"])) as dataset:
    results, preview = run_mixture_study(dataset, job.settings["seed"], job.settings["tol"])
    # The CSV is generated from the first output, after that has been written.
    job.write_outputs(results, partial(write_mixture_table, snakemake.output[0]), preview)
