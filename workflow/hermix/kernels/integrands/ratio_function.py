"""The polynomial that stands for any bounded function of the ratio of two densities."""

import numpy as np

from hermix._typing import Array
from hermix.kernels.runtime.elementary import maximum, minimum
from hermix.kernels.runtime.jit import compile_inline
from hermix.kernels.runtime.simd import SimdVector, cast_like, sqrt


@compile_inline
def evaluate_ratio_function(coefficients: Array, p: SimdVector, q: SimdVector) -> SimdVector:
    """Return a Chebyshev series on [0, 1] at √(min(p, q) / max(p, q)), by Clenshaw's recurrence."""
    twice_x = 4.0 * sqrt(minimum(p, q) / maximum(p, q)) - 2.0
    current = following = cast_like(0.0, p)
    for n in range(len(coefficients) - 1, 0, -1):
        current, following = twice_x * current + (coefficients[np.uint64(n)] - following), current
    return 0.5 * twice_x * current + (coefficients[0] - following)
