"""Run a job's tasks on dask's configured scheduler, which is a thread pool by default."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import dask
lazy from distributed import Client

from hermix._parallel import get_thread_count

logger = logging.getLogger(__name__)


def map_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task]
) -> list[Result]:
    """Return `[function(task) for task in tasks]`, computed by dask.

    The compiled kernels release the GIL, so the default scheduler is a pool of
    `get_thread_count()` threads. dask's `scheduler`, `num_workers` and `scheduler-address`
    settings override it, as does an active `distributed.Client`.

    On a `dask.distributed` cluster, `function`, each task and each result must be picklable by
    cloudpickle. A task may run twice and in another process, so it must depend only on its
    arguments, return all of its results, and access no file.

    Examples
    --------
    >>> map_parallel(abs, [-1, 2, -3])
    [1, 2, 3]
    """
    # A partial is opaque to dask, which would otherwise traverse and rebuild each task.
    calls = [partial(function, task) for task in tasks]
    scheduler = dask.config.get("scheduler", None)
    has_only_address = bool(dask.config.get("scheduler-address", None)) and not scheduler
    is_remote = has_only_address or scheduler in ("dask.distributed", "distributed")
    package_digest = _compute_package_digest() if is_remote else None
    delayed_calls = [
        dask.delayed(_run_task)(call, f"{index} of {len(calls)}", package_digest)
        for index, call in enumerate(calls, start=1)
    ]
    thread_count = dask.config.get("num_workers", None) or get_thread_count()
    with Client() if has_only_address else nullcontext():
        return list(dask.compute(*delayed_calls, num_workers=thread_count))


def _run_task[Result](call: Callable[[], Result], label: str, package_digest: str | None) -> Result:
    if package_digest and package_digest != (worker_digest := _compute_package_digest()):
        raise RuntimeError(
            f"hermix's source has digest {worker_digest:.12} on a dask worker, but "
            f"{package_digest:.12} in this job; restart the workers"
        )
    result = call()
    logger.info("finished task %s", label)
    return result


@cache
def _compute_package_digest() -> str:
    """Digest hermix's source once per process, since a worker keeps the modules it imported."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
