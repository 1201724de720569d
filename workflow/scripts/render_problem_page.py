from pathlib import Path

from _job import Job

from hermix.reporting.problems import build_problem_tables, render_problem_page
from hermix.reporting.tables import format_table_files

job = Job(snakemake)
results = dict(zip(job.settings["names"], job.iterate_inputs("problems"), strict=True))
images = {Path(path).stem: Path(path).read_bytes() for path in snakemake.input.images}
job.write_outputs(
    render_problem_page(job.settings, results, images),
    *format_table_files(build_problem_tables(results)),
)
