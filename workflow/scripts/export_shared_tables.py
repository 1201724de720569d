from _job import Job

from hermix.reporting.report_tables import build_shared_tables
from hermix.reporting.tables import format_table_files

job = Job(snakemake)
job.write_outputs(*format_table_files(build_shared_tables(job.read_named_inputs(), job.settings)))
