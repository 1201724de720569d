from _job import Job

from hermix.settings.studies import Bootstrap
from hermix.studies.problems.comparison import compare_policies

job = Job(snakemake)
bootstrap = Bootstrap(**job.settings["bootstrap"])
job.write_outputs(compare_policies(job.read_input("trials"), job.settings["seed"], bootstrap))
