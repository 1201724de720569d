# Slurm, through the official plugin. Each rule brings its own threads, memory and run time.
# hermix queries job states itself, with squeue, so no accounting database is needed.
executor: slurm
jobs: 100
local-cores: 2 # For the small jobs, which stay on the login node.
retries: 2 # Each retry doubles the run time, and the memory apart from Snakemake's 400 MB.
rerun-incomplete: true
latency-wait: 60
seconds-between-status-checks: 5
# If your cluster needs them:
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
