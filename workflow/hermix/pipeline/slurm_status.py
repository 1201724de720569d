"""The status of a Slurm job, for both cluster profiles."""

import subprocess
import time
from typing import Literal

type JobStatus = Literal["running", "success", "failed"]

_QUERY_TIMEOUT_SECONDS = 60
_RETRY_DELAYS_SECONDS = (1, 5, 15, 60, 120, 120)
_FAILED_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "LAUNCH_FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "SPECIAL_EXIT",
    "TIMEOUT",
}


class SlurmError(RuntimeError):
    """`squeue` keeps failing."""


def get_job_status(job_id: str) -> JobStatus:
    """Return the status of a job whose id is as `sbatch --parsable` prints it: `ID[;CLUSTER]`.

    A job that Slurm has purged counts as a success. Snakemake then checks that its outputs exist,
    and a job creates those only when it succeeds.

    Raises
    ------
    SlurmError
        If `squeue` fails on each of its retries, which span about five minutes.
    """
    number, _, cluster = job_id.partition(";")
    command = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={number}"]
    command += [f"--clusters={cluster}"] if cluster else []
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
            lines = result.stdout.splitlines()
            states = {line.strip() for line in lines if not line.startswith("CLUSTER:")} - {""}
            if states & _FAILED_STATES:
                return "failed"
            return "success" if states <= {"COMPLETED"} else "running"
    raise SlurmError(f"cannot get the status of Slurm job {job_id}: {message}")
