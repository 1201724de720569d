import fcntl

import pytest

from workflow_runner import WorkflowRunner


@pytest.fixture(scope="session")
def completed_workflow(tmp_path_factory, worker_id):
    """The default target with the minimal config, in a path with spaces. Tests only read it."""
    worker_directory = tmp_path_factory.getbasetemp()
    shared_directory = worker_directory if worker_id == "master" else worker_directory.parent
    with (shared_directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        runner = WorkflowRunner(shared_directory / "my study")
        if not (runner.results / "provenance.json").exists():
            runner.run_jobs()
    return runner


@pytest.fixture
def runner(completed_workflow, tmp_path):
    """A copy of the completed workflow, which the test may change."""
    return completed_workflow.copy_to(tmp_path / "study")
