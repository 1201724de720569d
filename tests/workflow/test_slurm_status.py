"""Job statuses, with a script in place of `squeue`."""

import asyncio
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from hermix.cli import main
from hermix.pipeline import slurm_status

INVALID_ID = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
RUNNING_IN_EAST = f"""case "$*" in
    *--clusters=east) echo 'CLUSTER: east'; echo '12|RUNNING|node1' ;;
    *) {INVALID_ID} ;;
esac"""
WARNING = "echo 'squeue: warning: a plugin FAILED' >&2"


@pytest.fixture
def mock_squeue(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slurm_status, "_RETRY_DELAYS_SECONDS", (0, 0))

    def write_script(commands):
        (tmp_path / "squeue").write_text(f'#!/bin/sh\necho "$*" >> calls\n{commands}\n')
        (tmp_path / "squeue").chmod(0o755)
        return tmp_path / "calls"

    return write_script


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("echo '12|PENDING|'", "running"),
        ("echo '12|COMPLETING|node1'", "running"),
        ("echo '12|COMPLETED|node1'", "success"),
        ("echo '12|TIMEOUT|node1'", "failed"),
        ("echo '12|OUT_OF_MEMORY|node1'", "failed"),
        (f"{WARNING}; echo '12|COMPLETED|'", "success"),
        (f"{WARNING}; echo '12|CANCELLED|'", "failed"),
        (INVALID_ID, "success"),
        ("true", "success"),
        ("[ -e tried ] && echo '12|RUNNING|' || { : > tried; exit 1; }", "running"),
    ],
)
def test_status_command_prints_job_status(mock_squeue, capsys, commands, expected):
    mock_squeue(commands)
    main(["slurm-status", "12"])
    assert capsys.readouterr().out == f"{expected}\n"


def test_status_command_queries_the_cluster_of_the_job(mock_squeue, monkeypatch):
    mock_squeue(RUNNING_IN_EAST)
    assert slurm_status.get_job_status("12;east") == "running"
    monkeypatch.setenv("SBATCH_CLUSTERS", "east")
    assert slurm_status.get_job_status("12") == "running"


def poll_jobs(resources_by_id, requeue=False):
    """Return a mock of the plugin's executor after one poll, and the ids of the running jobs."""
    executor = MagicMock(_failed_nodes=set())
    executor.workflow.executor_settings = SimpleNamespace(
        requeue=requeue, keep_successful_logs=False
    )
    jobs = [
        SimpleNamespace(
            external_jobid=str(job_id),
            job=SimpleNamespace(resources=resources),
            aux={"slurm_logfile": Path(f"{job_id}.log")},
        )
        for job_id, resources in resources_by_id.items()
    ]

    async def list_running_ids():
        return [int(j.external_jobid) async for j in slurm_status.check_active_jobs(executor, jobs)]

    return executor, asyncio.run(list_running_ids())


@pytest.mark.parametrize("resource", ["cluster", "clusters", "slurm_cluster"])
def test_poll_queries_the_cluster_of_each_job(mock_squeue, resource):
    calls = mock_squeue(RUNNING_IN_EAST)
    executor, running_ids = poll_jobs({11: {}, 12: {resource: "east"}})
    assert (running_ids, executor.report_job_success.call_count) == ([12], 1)
    assert len(calls.read_text().splitlines()) == 2


@pytest.mark.parametrize(("requeue", "expected_ids"), [(False, [0, 1, 2]), (True, [0, 1, 2, 3])])
def test_poll_makes_one_call_and_waits_for_requeued_jobs(mock_squeue, requeue, expected_ids):
    states = "RUNNING", "PREEMPTED", "REQUEUED", "NODE_FAIL", "TIMEOUT", "COMPLETED"
    calls = mock_squeue("\n".join(f"echo '{i}|{state}|node{i}'" for i, state in enumerate(states)))
    executor, running_ids = poll_jobs({job_id: {} for job_id in range(100)}, requeue)
    assert running_ids == expected_ids
    assert executor.report_job_error.call_count == 5 - len(expected_ids)
    assert executor.report_job_success.call_count == 95
    assert executor._failed_nodes == {"node3"}
    assert len(calls.read_text().splitlines()) == 1


def test_unreachable_controller_raises_after_retries(mock_squeue):
    calls = mock_squeue("echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(SystemExit, match="status of Slurm job 12: Unable to contact"):
        main(["slurm-status", "12"])
    assert len(calls.read_text().splitlines()) == 3
