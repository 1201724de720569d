from _job import Job

from hermix.reporting.report_tables import build_metric_table
from hermix.reporting.tables import format_table_files

job = Job(snakemake)
table = build_metric_table(f"metrics_{snakemake.wildcards.scenario}", job.read_input("intervals"))
job.write_outputs(*format_table_files([table]))
