"""The status of Slurm jobs, for both cluster profiles."""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal

_QUERY_TIMEOUT_SECONDS = 60
_RETRY_DELAYS_SECONDS = (1, 5, 15, 60, 120, 120)
_FAILED_STATES = "BOOT_FAIL CANCELLED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY TIMEOUT".split()  # noqa: SIM905
_CLUSTER_RESOURCES = "cluster", "clusters", "slurm_cluster"  # In the plugin's order of priority.


class SlurmError(RuntimeError):
    """`squeue` keeps failing."""


def query_job_states(job_ids: Sequence[str], cluster: str = "") -> dict[str, tuple[str, str]]:
    """Return the state and the nodes of each job, from one call of `squeue`.

    A job that Slurm has purged counts as COMPLETED. Snakemake then checks that its outputs exist,
    and a job creates those only when it succeeds.

    Raises
    ------
    SlurmError
        If `squeue` fails on each of its retries, which span about five minutes.
    """
    jobs = ",".join(job_ids)
    command = [
        "squeue",
        "--noheader",
        "--array",
        "--states=all",
        "--format=%i|%T|%N",
        f"--jobs={jobs}",
    ]
    if cluster := cluster or os.environ.get("SBATCH_CLUSTERS", ""):
        command += ["--me", f"--clusters={cluster}"]  # Each of several clusters may use an id.
    for delay in (0, *_RETRY_DELAYS_SECONDS):
        time.sleep(delay)
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_SECONDS, check=False
            )
        except subprocess.TimeoutExpired as error:
            message = str(error)
            continue
        message = result.stderr.strip()
        if result.returncode == 0 or "Invalid job id" in message:
            rows = (line.strip().split("|") for line in result.stdout.splitlines() if "|" in line)
            states = {job_id: (state, nodes) for job_id, state, nodes in rows}
            return {job_id: states.get(job_id, ("COMPLETED", "")) for job_id in job_ids}
    raise SlurmError(f"cannot get the status of Slurm job {jobs}: {message}")


def get_job_status(job_id: str) -> Literal["running", "success", "failed"]:
    """Return the status of a job whose id is as `sbatch --parsable` prints it: `ID[;CLUSTER]`."""
    number, _, cluster = job_id.partition(";")
    state, _ = query_job_states([number], cluster)[number]
    return "success" if state == "COMPLETED" else "failed" if state in _FAILED_STATES else "running"


async def check_active_jobs(executor: Any, active_jobs: list[Any]) -> AsyncIterator[Any]:
    """Report the finished jobs to the Slurm plugin's executor, and yield the others.

    As in the plugin's own check, Slurm is left to requeue a preempted job, and also one whose node
    failed if `--slurm-requeue` is set. Later jobs avoid a failed node.
    """
    options, jobs_by_cluster = executor.workflow.executor_settings, defaultdict(list)
    for job in active_jobs:
        cluster = next(filter(None, map(job.job.resources.get, _CLUSTER_RESOURCES)), "")
        jobs_by_cluster[str(cluster)].append(job)
    for cluster, jobs in jobs_by_cluster.items():
        async with executor.status_rate_limiter:
            states = query_job_states([job.external_jobid for job in jobs], cluster)
        for job in jobs:
            (state, nodes), log_path = states[job.external_jobid], job.aux["slurm_logfile"]
            if state == "NODE_FAIL" and nodes:
                executor._failed_nodes.add(nodes)
            if state == "COMPLETED":
                executor.report_job_success(job)
                if not options.keep_successful_logs:
                    log_path.unlink(missing_ok=True)
            elif state in _FAILED_STATES and not (state == "NODE_FAIL" and options.requeue):
                message = f"Slurm job {job.external_jobid} failed with the state {state}. "
                executor.report_job_error(job, msg=message, aux_logs=[str(log_path)])
            else:
                yield job
