"""Run a compiled kernel's independent items on several threads, without oversubscription."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from hermix._progress import track_progress
from hermix._validation import validate_integer

_MIN_CHUNK_TIME_NS = 4e5  # A shorter chunk costs more to dispatch than another thread saves.
_MAX_CHUNK_TIME_NS = 2e8  # Chunks update the progress bar, and stop after Ctrl-C, this often.
_MAX_BLOCKING_TIME_NS = 5e7  # The caller runs chunks itself only for work shorter than this.
_JOIN_TIMEOUT = 0.3  # In seconds: how long Ctrl-C waits for the running chunks.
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
    kernel: Callable[..., Result],
    item_count: int,
    estimated_time_ns: float,
    *arguments: Any,
    is_cancellable: bool = False,
) -> list[Result]:
    """Call `kernel(start, stop, *arguments)` on chunks that cover `range(item_count)`.

    `estimated_time_ns` is the approximate total time on one thread, and sets the chunk count.
    Return the results in the order of the chunks.

    Compiled code ignores Ctrl-C, so long work runs on other threads while the caller waits. After
    Ctrl-C each finishes its chunk in the background. A kernel in which one item can take many
    seconds sets `is_cancellable`: it receives one more array, and returns once its entry is 1.
    """
    if is_cancellable:
        arguments += (np.zeros(1),)
    is_long = estimated_time_ns > _MAX_BLOCKING_TIME_NS
    if estimated_time_ns < 2 * _MIN_CHUNK_TIME_NS or item_count < (1 if is_long else 2):
        return [kernel(0, item_count, *arguments)]
    thread_count = get_thread_count()
    max_chunk_count = _CHUNKS_PER_THREAD * thread_count if thread_count > 1 else 1
    balanced_count = min(estimated_time_ns / _MIN_CHUNK_TIME_NS, max_chunk_count)
    chunk_count = int(min(item_count, max(balanced_count, estimated_time_ns / _MAX_CHUNK_TIME_NS)))
    results: list[Any] = [None] * chunk_count
    errors: list[Exception] = []
    pending_chunks = list(range(chunk_count))

    def run_pending_chunks() -> None:
        while not errors:
            try:
                chunk = pending_chunks.pop()
            except IndexError:
                return
            start, stop = item_count * chunk // chunk_count, item_count * (chunk + 1) // chunk_count
            try:
                results[chunk] = kernel(start, stop, *arguments)
            except Exception as error:
                errors.append(error)
            advance_progress(stop - start)

    # Threads last for one call, so forking stays safe.
    worker_count = min(thread_count, chunk_count) - (0 if is_long else 1)
    workers = [
        threading.Thread(target=run_pending_chunks, daemon=True) for _ in range(worker_count)
    ]
    with track_progress(item_count) as advance_progress:
        try:
            for worker in workers:
                worker.start()
            if not is_long:
                run_pending_chunks()
            for worker in workers:
                worker.join()
        except BaseException:
            pending_chunks.clear()
            if is_cancellable:
                arguments[-1][0] = 1
            deadline = time.monotonic() + _JOIN_TIMEOUT
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(deadline - time.monotonic())
            raise
    if errors:
        raise errors[0]
    return results


def run_interruptibly[Result](
    function: Callable[..., Result], estimated_time_ns: float, *arguments: Any
) -> Result:
    """Return `function(*arguments)`, and answer Ctrl-C during a long call, such as to LAPACK."""
    return run_parallel(lambda start, stop: function(*arguments), 1, estimated_time_ns)[0]
