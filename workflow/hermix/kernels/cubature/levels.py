"""The error control between the levels of a whole-domain lattice."""

import math

from hermix._typing import Array
from hermix.kernels.runtime.jit import compile_kernel

_MIN_ERROR = 2e-13  # Relative. A finer lattice cannot reduce an error below this.


@compile_kernel
def merge_level(
    results: Array,
    latest: Array,
    level: int,
    tolerances: Array,
    omitted_fraction: float,
    is_pending: Array,
) -> bool:
    """Keep the better of `results` and `latest`, and return whether any integral is still pending.

    Both hold values, errors and evaluation counts on their first axis. Level 0 initialises
    `results`. The tails and the skipped components add `omitted_fraction` of each tolerance.
    """
    is_any_pending = False
    for i in range(is_pending.shape[0]):
        for j in range(is_pending.shape[1]):
            if level == 0:
                results[0, i, j], results[1, i, j], results[2, i, j] = math.nan, math.inf, 0.0
            if not is_pending[i, j]:
                continue
            min_error = _MIN_ERROR * (1 + abs(latest[0, i, j]))
            error = latest[1, i, j] + omitted_fraction * tolerances[i, j] + min_error
            if error < results[1, i, j]:  # False for NaN.
                results[0, i, j], results[1, i, j] = latest[0, i, j], error
            results[2, i, j] += latest[2, i, j]
            is_pending[i, j] = not (error <= tolerances[i, j] or error <= 2 * min_error < math.inf)
            is_any_pending |= is_pending[i, j]
    return is_any_pending
