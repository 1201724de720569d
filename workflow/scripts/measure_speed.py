from _job import Job

from benchmarks.suite import run_benchmarks
from benchmarks.tables import format_markdown

job = Job(snakemake)
settings = job.settings["speed"]
study = run_benchmarks(job.settings["seed"], settings["effort"], settings["only"])
job.write_outputs(study, format_markdown(study))
