from _job import Job

from hermix.studies.radar.robustness import gather_sweep

job = Job(snakemake)
job.write_outputs(gather_sweep(job.settings["axes"], job.iterate_inputs("points")))
