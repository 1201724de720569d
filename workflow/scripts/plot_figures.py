from pathlib import Path

from _job import Job

from hermix.reporting.figures.catalogue import render_files
from hermix.settings.studies import Figures

job = Job(snakemake)
suffix = "".join(f"_{wildcard}" for wildcard in snakemake.wildcards)
names = [Path(path).stem.removesuffix(suffix) for path in snakemake.output[::2]]
job.write_outputs(*render_files(names, job.read_named_inputs(), Figures(**job.settings["figures"])))
