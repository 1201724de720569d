"""Argument validation that the public functions share. Each error names the parameter."""

import math
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermix._typing import Array, Shape

_FLOAT64 = np.dtype(np.float64)
_REASON_BY_DTYPE_KIND = dict.fromkeys("SU", "it holds text") | dict.fromkeys(
    "fiub", "it is a masked array"
)

ignore_underflow = np.errstate(under="ignore")
"""A decorator for functions in which underflow is harmless, whatever the caller's `np.errstate`."""


def validate_integer(name: str, value: Any, *, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int. Raise ValueError unless it is an integer within the limits."""
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not (is_integer and minimum <= value <= maximum):
        limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be an integer {limits}, not {value!r}")
    return int(value)


def validate_positive_float(name: str, value: Any) -> float:
    """Return `value` as a float. Raise ValueError unless it is positive and finite."""
    if not (isinstance(value, (float, Real)) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def validate_real_array(name: str, value: ArrayLike) -> Array:
    """Return `value` as a float64 array. Raise ValueError if it is ragged or not real."""
    if type(value) is np.ndarray and value.dtype is _FLOAT64:
        return value
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "fiubO" or isinstance(value, np.ma.MaskedArray):
            raise TypeError(_REASON_BY_DTYPE_KIND.get(array.dtype.kind, f"it holds {array.dtype}"))
        if array.dtype.kind == "O" and None in array:
            raise TypeError("it holds None")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers ({error})") from None


def validate_finite_array(name: str, value: ArrayLike) -> Array:
    """Return `value` as a float64 array. Raise ValueError for its first NaN or infinity."""
    array = validate_real_array(name, value)
    if np.count_nonzero(is_finite := np.isfinite(array)) < array.size:  # Faster than all().
        index = np.unravel_index(is_finite.argmin(), array.shape)
        raise ValueError(f"{format_element_name(name, index)} must be finite, not {array[index]}")
    return array


def format_element_name(name: str, index: tuple[Any, ...]) -> str:
    """Return the name of one element of an argument, such as `weights[2, 0]`."""
    return f"{name}[{', '.join(map(str, index))}]" if index else name


broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)
"""NumPy's function with a cache, since it builds an array for each shape."""


def broadcast_batch_shapes(**shapes: Shape) -> Shape:
    """Broadcast the batch shapes of the named arguments. Raise ValueError if they conflict."""
    try:
        return broadcast_shapes(*shapes.values())
    except ValueError:
        listing = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"batch axes must broadcast together, but they are: {listing}") from None


def flatten_batch_axes(array: Array, batch_shape: Shape, core_ndim: int) -> Array:
    """Return a writable C-ordered array with one batch axis, then the last `core_ndim` axes."""
    core_shape = array.shape[array.ndim - core_ndim :]
    if array.shape != batch_shape + core_shape or not array.flags.carray:
        array, source = np.empty(batch_shape + core_shape, array.dtype), array
        array[...] = source
    return array if len(batch_shape) == 1 else array.reshape(math.prod(batch_shape), *core_shape)
