from pathlib import Path

from _job import Job

from hermix.reporting.ensemble import build_ensemble_tables, render_ensemble_page
from hermix.reporting.tables import format_table_files

job = Job(snakemake)
ensemble = job.read_input("ensemble")
images = {Path(path).stem: Path(path).read_bytes() for path in snakemake.input.images}
job.write_outputs(
    render_ensemble_page(job.settings, ensemble, images),
    *format_table_files(build_ensemble_tables(ensemble)),
)
