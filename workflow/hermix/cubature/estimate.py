"""A value with its error, and the exception for a tolerance that cannot be met."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hermix._typing import Array
from hermix._validation import format_element_name

CLOSED_FORM = "closed_form"
"""The `method` of a value that needed no integration."""

TOLERANCE_HINT = "raise tol or max_evaluations"


@dataclass(frozen=True)
class Estimate:
    """A value, an estimate of its absolute error, and the work that produced it.

    `float`, `format` and `np.asarray` use the value. The error is that of the integration alone.
    It says nothing about how well a fitted mixture describes its data.

    Attributes
    ----------
    value, error : ndarray
        With the batch's shape.
    method : str or ndarray of str
        The integrator that gave each value, such as "componentwise".
    evaluation_count : int or ndarray of int
        The approximate number of component densities that were evaluated for each value.

    Examples
    --------
    >>> f"{Estimate(np.float64(1.5), np.float64(0.001)):.2f}"
    '1.50'
    """

    value: Array
    error: Array
    method: Any = field(default=CLOSED_FORM, kw_only=True, compare=False)
    evaluation_count: Any = field(default=0, kw_only=True, compare=False)

    def __float__(self) -> float:
        if np.ndim(self.value):
            raise TypeError(f"this Estimate holds a batch of {np.size(self.value)}; use .value")
        return float(self.value)

    def __format__(self, specification: str) -> str:
        if np.ndim(self.value) and specification:
            formatter: Any = {"all": lambda value: format(value, specification)}
            return np.array2string(self.value, formatter=formatter)
        return format(self.value, specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype=dtype, copy=copy)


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
    if not (is_met.all() if is_met.ndim else is_met):
        index = np.unravel_index(is_met.argmin(), is_met.shape)
        value, error = estimate.value[index], estimate.error[index]
        cause = f"the best estimate is {value:.10g} ± {error:.2g} (see .estimate)"
        if error == np.inf:
            cause = "it has too many components for a first estimate within max_evaluations"
        name = format_element_name("the mixture", index)
        raise ToleranceError(f"tol cannot be met for {name}: {cause}; {hint}", estimate)
    return estimate
