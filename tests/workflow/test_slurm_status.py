"""Job statuses, with a script in place of `squeue`."""

import pytest

from hermix.cli import main
from hermix.pipeline import slurm_status

INVALID_ID = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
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
        ("echo PENDING", "running"),
        ("echo COMPLETING", "running"),
        ("echo COMPLETED", "success"),
        ("echo TIMEOUT", "failed"),
        ("echo OUT_OF_MEMORY", "failed"),
        (f"{WARNING}; echo COMPLETED", "success"),
        (f"{WARNING}; echo CANCELLED", "failed"),
        (INVALID_ID, "success"),
        ("true", "success"),
        ("[ -e tried ] && echo RUNNING || { : > tried; exit 1; }", "running"),
    ],
)
def test_status_command_prints_job_status(mock_squeue, capsys, commands, expected):
    mock_squeue(commands)
    main(["slurm-status", "12"])
    assert capsys.readouterr().out == f"{expected}\n"


def test_job_id_with_cluster_queries_that_cluster(mock_squeue):
    calls = mock_squeue("echo 'CLUSTER: east'; echo COMPLETED")
    assert slurm_status.get_job_status("12;east") == "success"
    assert calls.read_text().split()[-2:] == ["--jobs=12", "--clusters=east"]


def test_unreachable_controller_raises_after_retries(mock_squeue):
    calls = mock_squeue("echo 'Unable to contact slurm controller' >&2; exit 1")
    with pytest.raises(SystemExit, match="status of Slurm job 12: Unable to contact"):
        main(["slurm-status", "12"])
    assert len(calls.read_text().splitlines()) == 3
