"""`SimdVector`: a numba type of LANE_COUNT floats, with elementwise arithmetic.

LLVM will not vectorise a loop that calls exp or nests a loop of unknown length, and the kernels
do both. With an explicit vector type the kernels are written as scalar formulas, and the same
source serves whether a quantity is one float or one float per lane. Floats broadcast against
vectors. The operators &, |, ^, << and >> act on bit patterns.

Vectors have double precision, unless they come from a float32 array or from `cast_like`.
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


class _SimdType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"SimdVector({element})")


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        element = manager.lookup(numba_type.element).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(element, LANE_COUNT))


_SIMD_TYPE = _SimdType(types.float64)


def _find_vector_type(*numba_types: Any, default: Any = None) -> Any:
    return next((each for each in numba_types if isinstance(each, _SimdType)), default)


def _broadcast_scalar(builder: Any, scalar: Any) -> Any:
    undefined_vector = ir.VectorType(scalar.type, LANE_COUNT)(ir.Undefined)
    first = builder.insert_element(undefined_vector, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, undefined_vector, ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
    )


def _as_floats(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert a number or a vector to the type `target`, which is a float or a vector."""
    if not isinstance(target, _SimdType):
        return context.cast(builder, value, source, target)
    if not isinstance(source, _SimdType):
        return _broadcast_scalar(builder, context.cast(builder, value, source, target.element))
    convert = builder.fpext if target == _SIMD_TYPE else builder.fptrunc
    return value if source == target else convert(value, context.get_value_type(target))


def _as_bits(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    integer = types.Integer.from_bitwidth(target.element.bitwidth)
    if isinstance(source, types.Integer):
        return _broadcast_scalar(builder, context.cast(builder, value, source, integer))
    integers = ir.VectorType(context.get_value_type(integer), LANE_COUNT)
    return builder.bitcast(_as_floats(context, builder, value, source, target), integers)


def _create_generator(
    emit_instructions: Callable[..., Any], convert: Any = _as_floats, default: Any = _SIMD_TYPE
) -> Any:
    """Return a code generator that converts all arguments to the first vector type or `default`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = signature.return_type
        target = _find_vector_type(result, *signature.args, default=default)
        pairs = zip(values, signature.args, strict=True)
        arguments = (convert(context, builder, *pair, target) for pair in pairs)
        value = emit_instructions(builder, *arguments)
        return builder.bitcast(value, context.get_value_type(result))

    return generate_code


def _lower_scalar_or_vector(emit_instructions: Callable[..., Any], *argument_types: Any) -> Any:
    """Lower an intrinsic that returns a vector if any argument is one, and otherwise a float."""
    result = _find_vector_type(*argument_types, default=types.float64)
    return result(*argument_types), _create_generator(emit_instructions, default=result)


def _define_operators(names: str, emit_instructions: Callable[..., Any], convert: Any) -> None:
    def infer_result_type(left: Any, right: Any) -> Any:
        return _find_vector_type(left, right)

    generate_code = _create_generator(emit_instructions, convert)
    for name in names.split():
        function = getattr(operator, name)
        type_callable(function)(lambda _: infer_result_type)
        for argument_types in (
            (_SimdType, _SimdType),
            (_SimdType, types.Number),
            (types.Number, _SimdType),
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
    """Return a double-precision vector with `value`, a number or a vector, in its lanes."""
    return _SIMD_TYPE(value), _create_generator(lambda _, vector: vector)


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

    return types.boolean(left, right), _create_generator(emit_instructions)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each lane."""

    def emit_instructions(builder: Any, x: Any) -> Any:
        is_vector = isinstance(value, _SimdType)
        name = "llvm.sqrt." + (f"v{LANE_COUNT}f{value.element.bitwidth}" if is_vector else "f64")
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
    """Convert `value` to the type of `prototype_value`. A vector becomes a float by its lane 0."""

    def emit_instructions(builder: Any, vector: Any, _: Any) -> Any:
        is_vector = isinstance(prototype_value, _SimdType)
        return vector if is_vector else builder.extract_element(vector, ir.IntType(32)(0))

    return prototype_value(value, prototype_value), _create_generator(emit_instructions)


@intrinsic
def select_by_precision(_: Any, vector: Any, if_double: Any, if_single: Any) -> Any:
    """Return the constant, of any type, for the precision of `vector`."""
    index = 1 if vector == _SIMD_TYPE else 2
    arguments = vector, if_double, if_single
    return arguments[index](*arguments), lambda _, __, ___, values: values[index]


@intrinsic
def as_lanes(_: Any, array: Any) -> Any:
    """View a C-ordered float array of shape (..., LANE_COUNT) as vectors of shape (...)."""
    if array.layout != "C":
        return None
    view_type = types.Array(_SimdType(array.dtype), array.ndim - 1, "C", aligned=False)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        view = context.make_array(view_type)(context, builder)
        populate_array(
            view,
            data=builder.bitcast(source.data, view.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=array.dtype.bitwidth // 8 * LANE_COUNT,
            meminfo=source.meminfo,
            parent=source.parent,
        )
        if context.enable_nrt:
            context.nrt.incref(builder, view_type, view._getvalue())
        return view._getvalue()

    return view_type(array), generate_code


def allocate_aligned(shape: tuple[int, ...]) -> Array:
    """Return zeros that start on a 64-byte cache line. Unused pages stay unmapped."""
    memory = np.zeros(math.prod(shape) + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][: len(memory) - 8].reshape(shape)


@compile_subroutine
def allocate_tile(rows: int, columns: int, dtype: Any = np.float64) -> Array:
    """Return zeros of shape (rows, columns, LANE_COUNT), aligned to a 64-byte cache line."""
    size = rows * columns * LANE_COUNT
    memory = np.zeros(size + 16, dtype)
    padding = -np.int64(memory.ctypes.data) % 64 // memory.itemsize
    return memory[padding : padding + size].reshape((rows, columns, LANE_COUNT))
