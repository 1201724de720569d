"""`SimdVector`: a numba type of LANE_COUNT floats, with elementwise arithmetic.

LLVM will not vectorise a loop that calls exp or nests a loop of unknown length, and the kernels
do both. With an explicit vector type the kernels are written as scalar formulas, and the same
source serves whether a quantity is one float or one float per lane. Floats broadcast against
vectors. The operators &, |, ^, << and >> act on bit patterns.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from hermix._typing import Array
from hermix.kernels.runtime.jit import compile_subroutine

# Several registers wide, so that independent chains hide the latency of each instruction.
# It is the same on every processor, because it fixes the order of sums.
LANE_COUNT = 32

type SimdVector = Any

_FLOAT_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_INTEGER_VECTOR = ir.VectorType(ir.IntType(64), LANE_COUNT)


class _SimdType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SimdVector")


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


_SIMD_TYPE = _SimdType()


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    undefined_vector = ir.VectorType(scalar.type, LANE_COUNT)(ir.Undefined)
    first = builder.insert_element(undefined_vector, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, undefined_vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
    )


def _as_floats(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _SIMD_TYPE:
        return value
    return _broadcast_scalar(builder, context.cast(builder, value, numba_type, types.float64))


def _as_bits(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if isinstance(numba_type, types.Integer):
        return _broadcast_scalar(builder, context.cast(builder, value, numba_type, types.int64))
    return builder.bitcast(_as_floats(context, builder, value, numba_type), _INTEGER_VECTOR)


def _as_float(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    return context.cast(builder, value, numba_type, types.float64)


def _lower_intrinsic(
    emit_instructions: Callable[..., Any],
    result: Any,
    *argument_types: Any,
    convert: Any = _as_floats,
) -> Any:
    """Return the signature and generator of an intrinsic whose arguments share one type."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        value = emit_instructions(builder, *(convert(context, builder, *pair) for pair in pairs))
        return builder.bitcast(value, context.get_value_type(result))

    return result(*argument_types), generate_code


def _lower_scalar_or_vector(emit_instructions: Callable[..., Any], *argument_types: Any) -> Any:
    """Lower an intrinsic that returns a vector if any argument is one, and otherwise a float."""
    if _SIMD_TYPE in argument_types:
        return _lower_intrinsic(emit_instructions, _SIMD_TYPE, *argument_types)
    return _lower_intrinsic(emit_instructions, types.float64, *argument_types, convert=_as_float)


def _define_operators(names: str, emit_instructions: Callable[..., Any], convert: Any) -> None:
    def infer_result_type(left: Any, right: Any) -> Any:
        return _SIMD_TYPE if _SIMD_TYPE in (left, right) else None

    _, generate_code = _lower_intrinsic(emit_instructions, _SIMD_TYPE, convert=convert)
    for name in names.split():
        function = getattr(operator, name)
        type_callable(function)(lambda _: infer_result_type)
        for argument_types in (
            (_SIMD_TYPE, _SIMD_TYPE),
            (_SIMD_TYPE, types.Number),
            (types.Number, _SIMD_TYPE),
        ):
            lower_builtin(function, *argument_types)(generate_code)


_FMA_FLAGS = ("contract",)  # Allow fused multiply-add, and no other departure from IEEE.
_define_operators(
    "add iadd", lambda builder, a, b: builder.fadd(a, b, flags=_FMA_FLAGS), _as_floats
)
_define_operators(
    "sub isub", lambda builder, a, b: builder.fsub(a, b, flags=_FMA_FLAGS), _as_floats
)
_define_operators(
    "mul imul", lambda builder, a, b: builder.fmul(a, b, flags=_FMA_FLAGS), _as_floats
)
_define_operators("truediv", ir.IRBuilder.fdiv, _as_floats)
_define_operators("and_", ir.IRBuilder.and_, _as_bits)
_define_operators("or_", ir.IRBuilder.or_, _as_bits)
_define_operators("xor", ir.IRBuilder.xor, _as_bits)
_define_operators("lshift", ir.IRBuilder.shl, _as_bits)
_define_operators("rshift", ir.IRBuilder.lshr, _as_bits)


@intrinsic
def broadcast_lanes(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    return _lower_intrinsic(lambda _, vector: vector, _SIMD_TYPE, value)


@intrinsic
def select_greater(_: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `if_greater` where left > right, and `otherwise` elsewhere or where either is NaN."""

    def emit_instructions(
        builder: Any, left: Any, right: Any, if_greater: Any, otherwise: Any
    ) -> Any:
        return builder.select(builder.fcmp_ordered(">", left, right), if_greater, otherwise)

    return _lower_scalar_or_vector(emit_instructions, left, right, if_greater, otherwise)


@intrinsic
def is_greater_in_all_lanes(_: Any, left: Any, right: Any) -> Any:
    """Return whether left > right in every lane."""

    def emit_instructions(builder: Any, left: Any, right: Any) -> Any:
        mask = ir.IntType(LANE_COUNT)
        greater = builder.bitcast(builder.fcmp_ordered(">", left, right), mask)
        return builder.icmp_signed("==", greater, mask(-1))

    return _lower_intrinsic(emit_instructions, types.boolean, left, right)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each lane."""

    def emit_instructions(builder: Any, x: Any) -> Any:
        name = f"llvm.sqrt.v{LANE_COUNT}f64" if value == _SIMD_TYPE else "llvm.sqrt.f64"
        prototype = ir.FunctionType(x.type, [x.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), [x])

    return _lower_scalar_or_vector(emit_instructions, value)


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the pairwise sum of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (vector,) = values
        while (half := vector.type.count // 2) > 0:
            indices = ir.VectorType(ir.IntType(32), half)
            low, high = (indices(list(range(first, first + half))) for first in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, i) for i in (low, high)))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_SIMD_TYPE), generate_code


@intrinsic
def extract_lane(_: Any, value: Any, index: Any) -> Any:
    """Return lane `index` of a vector."""
    return types.float64(
        _SIMD_TYPE, types.intp
    ), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def cast_like(_: Any, value: Any, prototype_value: Any) -> Any:
    """Return `value` if `prototype_value` is a vector, and otherwise its first lane."""

    def emit_instructions(builder: Any, vector: Any, _: Any) -> Any:
        return (
            vector
            if prototype_value == _SIMD_TYPE
            else builder.extract_element(vector, ir.IntType(32)(0))
        )

    return _lower_intrinsic(emit_instructions, prototype_value, value, prototype_value)


@intrinsic
def as_lanes(_: Any, array: Any) -> Any:
    """View a C-ordered float array of shape (..., LANE_COUNT) as vectors of shape (...)."""
    if array.layout != "C":
        return None
    view_type = types.Array(_SIMD_TYPE, array.ndim - 1, "C", aligned=False)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        view = context.make_array(view_type)(context, builder)
        populate_array(
            view,
            data=builder.bitcast(source.data, view.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=8 * LANE_COUNT,
            meminfo=source.meminfo,
            parent=source.parent,
        )
        if context.enable_nrt:
            context.nrt.incref(builder, view_type, view._getvalue())
        return view._getvalue()

    return view_type(array), generate_code


def allocate_aligned(shape: tuple[int, ...]) -> Array:
    """Return an uninitialised array that starts on a 64-byte cache line."""
    memory = np.empty(math.prod(shape) + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][: len(memory) - 8].reshape(shape)


@compile_subroutine
def allocate_tile(rows: int, columns: int) -> Array:
    """Return zeros of shape (rows, columns, LANE_COUNT), aligned to a 64-byte cache line."""
    size = rows * columns * LANE_COUNT
    memory = np.zeros(size + 8)
    padding = (-np.int64(memory.ctypes.data) // 8) % 8
    return memory[padding : padding + size].reshape((rows, columns, LANE_COUNT))
