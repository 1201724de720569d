from pathlib import Path

from _job import Job

from hermix.reporting.report import render_report

job = Job(snakemake)
intervals = dict(zip(job.settings["scenarios"], job.iterate_inputs("intervals"), strict=True))
mixtures = dict(zip(job.settings["mixtures"], job.iterate_inputs("mixtures"), strict=True))
images = {Path(path).stem: Path(path).read_bytes() for path in snakemake.input.images}
job.write_outputs(render_report(job.settings, job.read_named_inputs(), intervals, mixtures, images))
