import sys

import pytest

from workflow_runner import PAPER_METRICS, WorkflowRunner, run_command

PEAK_MEMORY_PROGRAM = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@pytest.mark.long
@pytest.mark.usefixtures("completed_workflow")  # It compiles the kernels.
def test_peak_memory_is_independent_of_cluster_count(tmp_path):
    peaks_kb = []
    for cluster_count in (50, 500):
        runner = WorkflowRunner(tmp_path / str(cluster_count))
        runner.config.write_text(f"radar: {{clusters: {cluster_count}}}")
        command = runner.build_command(PAPER_METRICS)
        output = run_command(sys.executable, "-c", PEAK_MEMORY_PROGRAM, *command).stdout
        peaks_kb.append(int(output.split()[-1]))
    assert peaks_kb[1] < 1.1 * peaks_kb[0] < 2**20  # Of the largest process.
