"""Checks on what a model's methods return. Each error names the method and the shape."""

import math
from functools import lru_cache
from typing import Any, get_protocol_members

from hermix._typing import Array, Shape
from hermix._validation import broadcast_shapes, validate_finite_array
from hermix.mixture.gaussian_mixture import GaussianMixture


def format_method_name(model: object, method_name: str) -> str:
    """Return the qualified name of a model's method, as in ``Camera.measure``."""
    return f"{type(model).__name__}.{method_name}"


def call_method(
    model: object, method_name: str, arguments: tuple[Array, ...], core_shape: tuple[int | str, ...]
) -> Array:
    """Call a vectorised method, and validate its result with `validate_result`."""
    name = format_method_name(model, method_name)
    try:
        result = getattr(model, method_name)(*arguments)
    except (ValueError, IndexError, TypeError) as error:
        shapes = " and ".join(str(argument.shape) for argument in arguments)
        raise ValueError(f"{name} failed on arguments of shape {shapes}: {error}") from error
    leading_shape = broadcast_shapes(*[argument.shape[:-1] for argument in arguments])
    return validate_result(name, result, leading_shape, core_shape)


def validate_result(
    name: str, result: Any, leading_shape: tuple[int, ...], core_shape: tuple[int | str, ...]
) -> Array:
    """Return `result` as a finite array with as many leading axes as `leading_shape`.

    Each leading axis may have length 1, and a constant may omit them all. A string in
    `core_shape` names an axis of any positive length.
    """
    array = validate_finite_array(f"{name}(...)", result)
    if (shape := _expand_shape(array.shape, leading_shape, core_shape)) is None:
        expected_shape = str(leading_shape + core_shape).replace("'", "")
        raise ValueError(f"{name} must return shape {expected_shape}; got {array.shape}")
    return array.reshape(shape)


@lru_cache(maxsize=1024)
def _expand_shape(
    shape: Shape, leading_shape: Shape, core_shape: tuple[int | str, ...]
) -> Shape | None:
    """Return `shape` with any omitted leading axes, or None if it is invalid."""
    if len(shape) == len(core_shape):
        shape = (1,) * len(leading_shape) + shape
    allowed_lengths = [(1, length) for length in leading_shape] + [
        range(1, math.prod(shape) + 1) if isinstance(length, str) else (length,)
        for length in core_shape
    ]
    is_valid = len(shape) == len(allowed_lengths) and all(
        length in allowed for length, allowed in zip(shape, allowed_lengths, strict=True)
    )
    return shape if is_valid else None


def validate_belief(
    tracker: object, method_name: str, belief: Any, batch_shape: tuple[int, ...], dimension: int
) -> GaussianMixture:
    """Return `belief` if it is a mixture with this `batch_shape` and `dimension`."""
    if not isinstance(belief, GaussianMixture):
        actual = type(belief).__name__
    elif (belief.batch_shape, belief.dimension) != (batch_shape, dimension):
        actual = f"batch shape {belief.batch_shape} and dimension {belief.dimension}"
    else:
        return belief
    raise ValueError(
        f"{format_method_name(tracker, method_name)} must return a GaussianMixture of batch shape "
        f"{batch_shape} and dimension {dimension}; got {actual}"
    )


def validate_members(role: str, model: object, protocol: type) -> None:
    """Raise ValueError if `model` lacks a member of `protocol`."""
    required = get_protocol_members(protocol) - {"periodic_actions"}  # It is read with a default.
    missing = sorted(name for name in required if not hasattr(model, name))
    if missing:
        hint = "" if protocol in type(model).__mro__ else f", or subclass {protocol.__name__}"
        raise ValueError(
            f"{role} {type(model).__name__} lacks {', '.join(missing)}; define them{hint}"
        )
