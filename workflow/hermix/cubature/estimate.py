"""A value with its error, and the exception for a tolerance that cannot be met."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hermix._typing import Array, Shape
from hermix._validation import format_element_name

TOLERANCE_HINT = "raise tol or max_evaluations"


@dataclass(frozen=True)
class Estimate:
    """A value and an estimate of its absolute error.

    Attributes
    ----------
    value, error : ndarray
        In nats, with the batch's shape. `float(estimate)` converts an unbatched value.

    Examples
    --------
    >>> float(Estimate(np.float64(1.5), np.float64(0.001)))
    1.5
    """

    value: Array
    error: Array

    def __float__(self) -> float:
        if np.ndim(self.value):
            raise TypeError(f"this Estimate holds a batch of {np.size(self.value)}; use .value")
        return float(self.value)


def unpack_estimate(results: Array, batch_shape: Shape) -> Estimate:
    """Convert flat values and errors, shape (2, mixtures), to an estimate of `batch_shape`."""
    results = results.reshape((2, *batch_shape))
    return Estimate(results[0], results[1])


class ToleranceError(ValueError):
    """The tolerance cannot be met within `max_evaluations`.

    Attributes
    ----------
    estimate : Estimate
        The best result that was found, for the whole batch.

    Examples
    --------
    >>> import hermix
    >>> g = hermix.GaussianMixture([1, 1], np.zeros((2, 8)), [1, 2], "spherical")
    >>> try:
    ...     hermix.entropy(g, tol=1e-12)
    ... except ToleranceError as error:
    ...     print(f"{error.estimate.value:.1f}")
    12.9
    """

    def __init__(self, message: str, estimate: Estimate) -> None:
        super().__init__(message)
        self.estimate = estimate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.estimate)


def check_tolerance[Result: Estimate](
    estimate: Result, tolerance: Array | float, hint: str = TOLERANCE_HINT
) -> Result:
    """Return `estimate`, or raise ToleranceError if any of its errors exceeds `tolerance`."""
    is_met = np.asarray(estimate.error <= tolerance)
    if np.count_nonzero(is_met) < is_met.size:
        index = np.unravel_index(is_met.argmin(), is_met.shape)
        raise ToleranceError(
            f"tol cannot be met for {format_element_name('the mixture', index)}: the best "
            f"estimate is {estimate.value[index]:.10g} ± {estimate.error[index]:.2g} "
            f"(see .estimate); {hint}",
            estimate,
        )
    return estimate
