from _job import Job

from hermix.studies.radar.metrics import compute_scenario_metrics

job = Job(snakemake)
job.write_outputs(compute_scenario_metrics(job.iterate_inputs("trials")))
