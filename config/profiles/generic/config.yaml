# Any scheduler, through the cluster-generic plugin. Change the three commands to suit yours.
executor: cluster-generic
jobs: 100
local-cores: 2 # For the small jobs, which stay on the login node.
retries: 2 # Each retry doubles the run time, and the memory apart from Snakemake's 400 MB.
rerun-incomplete: true
latency-wait: 60
seconds-between-status-checks: 5

# It must print the job's id. Memory is in MB, and run time in minutes. For PBS, try
#   qsub -V -l select=1:ncpus={threads}:mem={resources.mem_mb}mb -l walltime={resources.runtime}:00
# sbatch may print `id;cluster`, which scancel refuses, so the function keeps only the id. To use
# another cluster than the default one, set SLURM_CLUSTERS. Doubled braces are literal.
cluster-generic-submit-cmd: >-
  submit() {{ mkdir -p logs/cluster &&
  job=$(sbatch --parsable --job-name={rule} --output=logs/cluster/%j.log
  --cpus-per-task={threads} --mem={resources.mem_mb} --time={resources.runtime} "$1") &&
  echo "$job" | cut -d';' -f1; }}; submit

# Given the id, it must print running, success or failed. It is how Snakemake learns of a job
# that the scheduler killed.
cluster-generic-status-cmd: hermix slurm-status

cluster-generic-cancel-cmd: scancel
