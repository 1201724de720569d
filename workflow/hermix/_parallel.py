"""Run a compiled kernel's independent items on several threads, without oversubscription."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hermix._progress import track_progress
from hermix._validation import validate_integer

_MIN_CHUNK_TIME_NS = 4e5  # A shorter chunk costs more to dispatch than another thread saves.
_MAX_CHUNK_TIME_NS = 2e8  # Compiled code ignores Ctrl-C, so it returns about this often.
_CHUNKS_PER_THREAD = 16  # Balances the load when items differ in cost.
_requested_thread_count: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Set the number of threads for large calls inside a `with` block.

    Outside such a block, the main thread of the main process uses `OMP_NUM_THREADS` threads
    (Snakemake sets it for each job) or else every usable core. Any other thread or child
    process, such as a dask worker, uses one. Results do not depend on the thread count.

    Parameters
    ----------
    count : int
        The number of threads, at least 1.

    Returns
    -------
    context manager

    Raises
    ------
    ValueError
        If `count` is not a positive integer.

    Examples
    --------
    >>> with threads(3):
    ...     get_thread_count()
    3
    """
    token = _requested_thread_count.set(validate_integer("count", count, minimum=1))
    try:
        yield
    finally:
        _requested_thread_count.reset(token)


def get_thread_count() -> int:
    """Return the number of threads that a large call from the current thread uses."""
    if requested_count := _requested_thread_count.get():
        return requested_count
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or multiprocessing.parent_process():
        return 1
    core_count, limit = os.process_cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "")
    return max(min(core_count, int(limit)), 1) if limit.isdecimal() else core_count


def run_parallel[Result](
    kernel: Callable[..., Result], item_count: int, estimated_time_ns: float, *arguments: Any
) -> list[Result]:
    """Call `kernel(start, stop, *arguments)` on chunks that cover `range(item_count)`.

    `estimated_time_ns` is the approximate total time on one thread, and sets the chunk count.
    Return the results in the order of the chunks.
    """
    if estimated_time_ns < 2 * _MIN_CHUNK_TIME_NS or item_count < 2:
        return [kernel(0, item_count, *arguments)]
    thread_count = get_thread_count()
    max_chunk_count = _CHUNKS_PER_THREAD * thread_count if thread_count > 1 else 1
    balanced_count = min(estimated_time_ns / _MIN_CHUNK_TIME_NS, max_chunk_count)
    chunk_count = int(min(item_count, max(balanced_count, estimated_time_ns / _MAX_CHUNK_TIME_NS)))
    results: list[Any] = [None] * chunk_count
    pending_chunks = list(range(chunk_count))

    def run_pending_chunks() -> None:
        while True:
            try:
                chunk = pending_chunks.pop()
            except IndexError:
                return
            start, stop = item_count * chunk // chunk_count, item_count * (chunk + 1) // chunk_count
            results[chunk] = kernel(start, stop, *arguments)
            advance_progress(stop - start)

    # A pool per call leaves no thread running afterwards, so forking stays safe.
    with track_progress(item_count) as advance_progress, ThreadPoolExecutor(thread_count) as pool:
        worker_count = min(thread_count, chunk_count) - 1
        futures = [pool.submit(run_pending_chunks) for _ in range(worker_count)]
        try:
            run_pending_chunks()
        finally:
            pending_chunks.clear()
        for future in futures:
            future.result()
    return results
