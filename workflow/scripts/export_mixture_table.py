from _job import Job

from hermix.reporting.report_tables import build_mixture_table
from hermix.reporting.tables import format_table_files

job = Job(snakemake)
table = build_mixture_table(snakemake.wildcards.mixture, job.read_input("mixture"))
job.write_outputs(*format_table_files([table]))
