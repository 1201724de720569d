from _job import Job

from hermix.settings.studies import Bootstrap
from hermix.studies.radar.robustness import build_robustness_map

job = Job(snakemake)
metrics = zip(job.settings["scenarios"], job.iterate_inputs("scenarios"), strict=True)
bootstrap = Bootstrap(**job.settings["bootstrap"])
job.write_outputs(build_robustness_map(metrics, job.settings["seed"], bootstrap))
