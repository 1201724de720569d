"""Optional progress bars for long calls."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from tqdm import tqdm

_display_time: ContextVar[float | None] = ContextVar("progress", default=None)


@contextmanager
def show_progress(delay: float = 2.0) -> Iterator[None]:
    """Show a progress bar for each long stage of the calls inside a `with` block.

    The bars go to standard error, and only if it is a terminal. They need the `progress` extra.

    Parameters
    ----------
    delay : float
        No bar appears in the block's first `delay` seconds.

    Returns
    -------
    context manager

    Raises
    ------
    ModuleNotFoundError
        If tqdm is not installed.

    Examples
    --------
    >>> import hermix
    >>> with show_progress():
    ...     estimate = hermix.entropy(hermix.GaussianMixture([1, 1], [0, 1], [1, 1]))
    """
    tqdm.get_lock()  # Imports tqdm, so that a missing package fails before any work.
    token = _display_time.set(time.monotonic() + delay)
    try:
        yield
    finally:
        _display_time.reset(token)


@contextmanager
def track_progress(item_count: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that adds to the count of completed items. Nested stages get a line each."""
    if (display_time := _display_time.get()) is None:
        yield lambda completed_count: None
        return
    delay = max(display_time - time.monotonic(), 0)
    with tqdm(total=item_count, desc="hermix", delay=delay, leave=False, disable=None) as bar:
        yield bar.update


def iterate_blocks(item_count: int, block_size: int) -> Iterator[slice]:
    """Yield the slices that cover `range(item_count)`. Several slices get a progress bar."""
    if item_count <= block_size:
        yield from [slice(0, item_count)] if item_count else []
        return
    with track_progress(item_count) as advance_progress:
        for start in range(0, item_count, block_size):
            stop = min(start + block_size, item_count)
            yield slice(start, stop)
            advance_progress(stop - start)
