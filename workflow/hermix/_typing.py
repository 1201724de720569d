"""The array type, in a module of its own so that importing it does not import numba."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Shape = tuple[int, ...]
