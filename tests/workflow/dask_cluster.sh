#!/bin/bash
# usage: unshare --net bash dask_cluster.sh COMMAND...
# Runs COMMAND beside a dask scheduler and two workers on loopback, and kills one worker as soon
# as it has a task. Needs root.
set -eu
ip link set lo up
export DASK_SCHEDULER_ADDRESS=tcp://127.0.0.1:8786
# A worker can hang in its SIGTERM handler if the scheduler stops at the same time.
trap 'kill -KILL $(jobs -p) 2> /dev/null || true' EXIT
python -m dask scheduler --host 127.0.0.1 --no-dashboard &> scheduler.log &
for name in first second; do
    python -m dask worker "$DASK_SCHEDULER_ADDRESS" --host 127.0.0.1 --name $name --nthreads 1 \
        --no-nanny --no-dashboard &> $name.log &
done
python - <<'END' &
import os, pathlib, signal, time
from distributed import Client

with Client() as client:
    client.wait_for_workers(2)
    pids = client.run(os.getpid)
    worker, pid = pids.popitem()
    os.kill(pid, signal.SIGSTOP)  # So that it cannot finish its task before it is killed.
    pathlib.Path("ready").touch()
    while not client.processing()[worker]:
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    print("killed a busy worker", flush=True)
END
timeout 120 sh -c 'until [ -e ready ]; do sleep 0.2; done'
timeout -k 10 600 "$@"
