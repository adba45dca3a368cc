"""SIMD vectors and raw pointers, for use inside kernels.

LLVM lowers the vectors to the instructions of the target CPU. The usual operators work on them, and scalars
are broadcast at the precision of the vector. A pointer's type sets the lane count and the precision (single,
double or double-double) of its loads, so one source compiles at each width and precision. `x[3]` is a scalar,
`x[:]` is the first vector, and `x[start:]` is the vector at `start`.
Pointers have no bounds checks and no reference counts.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import TypingError, extending, from_dtype, types
from numba.core import cgutils

from svmselect.simd import codegen
from svmselect.simd.codegen import (
    INT32,
    INT64,
    LANES,
    Digits,
    PointerType,
    RealType,
    as_real_type,
    promote_types,
)
from svmselect.simd.jit import inlined, jitable
from svmselect.simd.operators import build_elementwise

WIDE_LANES = 4 * LANES
DOUBLE_DOUBLE = np.dtype([("leading", np.float64), ("trailing", np.float64)])
_EXP2_SERIES = tuple(math.log(2) ** degree / math.factorial(degree) for degree in range(14))

# These annotate values that exist only in compiled code.
type Pointer = Any
type Matrix = Any
type Vector = Any
type VectorArray = Any
type Number = Any

intrinsic: Any = extending.intrinsic  # Untyped, because callers omit the typing context.


@jitable
def pad_length(length: int) -> int:
    """Round `length` up to a multiple of LANES."""
    return (length + LANES - 1) & -LANES


def _emit_conversion(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return codegen.unpack_parts(context, builder, values[0], signature.args[0], signature.return_type)[0]


def _emit_bitcast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@intrinsic(prefer_literal=True)
def get_pointer(_: Any, array: Any, width: Any) -> Any:
    """Return the address of a C-contiguous array, which the caller must keep alive. `width` is a constant."""
    if array.layout != "C":
        raise TypingError(f"get_pointer needs a C-contiguous array, not {array}.")
    dtype = RealType(1, Digits.DOUBLE_DOUBLE) if array.dtype == from_dtype(DOUBLE_DOUBLE) else array.dtype
    result_type = PointerType(dtype, width.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(data, context.get_value_type(result_type))

    return result_type(array, width), emit_code


@intrinsic
def as_type(_: Any, pointer: Any, dtype: Any) -> Any:
    """View the memory as scalars of `dtype`, such as np.int64."""
    return PointerType(dtype.dtype, pointer.width)(pointer, dtype), _emit_bitcast


@intrinsic
def as_matrix(_: Any, pointer: Any, stride: Any) -> Any:
    """View the memory as rows that start `stride` scalars apart."""
    signature = codegen.MatrixType(pointer)(pointer, types.int64)
    return signature, lambda context, builder, _, values: cgutils.make_anonymous_struct(builder, values)


@intrinsic
def as_wide(_: Any, pointer: Any) -> Any:
    """View the memory with vectors of WIDE_LANES lanes, which hide the latency of a dependency chain."""
    return PointerType(pointer.dtype, WIDE_LANES)(pointer), _emit_bitcast


@intrinsic
def as_vectors(_: Any, pointer: Any) -> Any:
    """View the memory as an array of whole vectors."""
    return codegen.VectorArrayType(pointer.vector_type)(pointer), _emit_bitcast


@intrinsic
def as_scalars(_: Any, array: Any) -> Any:
    """Invert `as_vectors`, for float32 or float64."""
    dtype = types.float32 if array.vector_type.digits == Digits.SINGLE else types.float64
    return PointerType(dtype, array.vector_type.width)(array), _emit_bitcast


@intrinsic
def get_lane_count(_: Any, pointer: Any) -> Any:
    """Return the pointer's vector width, as a compile-time constant."""
    return types.literal(pointer.width)(pointer), lambda *_: INT64(pointer.width)


@intrinsic
def iter_blocks(_: Any, length: Any) -> Any:
    """Iterate over slices of LANES items that cover `length` items."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, INT64(0)), *values])

    return codegen.BlockIteratorType()(types.int64), emit_code


def _get_vector_type(type_: Any, digits: Digits) -> RealType:
    return RealType(type_.width if as_real_type(type_).width > 1 else LANES, digits)


@intrinsic
def single(_: Any, value: Any) -> Any:
    """Convert to a float32 vector. A scalar is broadcast to LANES lanes."""
    return _get_vector_type(value, Digits.SINGLE)(value), _emit_conversion


@intrinsic
def double(_: Any, value: Any) -> Any:
    """Convert to a float64 vector. A scalar is broadcast to LANES lanes."""
    return _get_vector_type(value, Digits.DOUBLE)(value), _emit_conversion


@intrinsic
def to_float(_: Any, number: Any) -> Any:
    """Round a scalar of any precision to float64."""
    return types.float64(number), _emit_conversion


@intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select without a branch, lane by lane if `condition` is a mask."""
    result_type = promote_types(if_true, if_false)
    if isinstance(condition, codegen.MaskType):
        result_type = RealType(condition.width, as_real_type(result_type).digits)

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = codegen.unpack_operands(context, builder, (if_true, if_false), values[1:], result_type)
        return codegen.pack_parts(builder, codegen.emit_select(builder, values[0], *operands))

    return result_type(condition, if_true, if_false), emit_code


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Return the elementwise maximum, or `b` where either is NaN."""
    return promote_types(a, b)(a, b), build_elementwise(codegen.emit_maximum)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Return the elementwise minimum, or `b` where either is NaN."""
    return promote_types(a, b)(a, b), build_elementwise(codegen.emit_minimum)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """Return the square root of a float32 or float64 vector."""
    return vector(vector), lambda context, builder, _, values: codegen.call_intrinsic(
        builder, "sqrt", *values
    )


@intrinsic
def approximate_reciprocal(_: Any, vector: Any) -> Any:
    """Return 1 / `vector` for LANES float32 values, to at least three digits."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if "+avx512f" in codegen.CPU_FEATURES:
            all_lanes = ir.IntType(16)(-1)
            return codegen.call_intrinsic(builder, "x86.avx512.rcp14.ps.512", *values, *values, all_lanes)
        if "+avx" in codegen.CPU_FEATURES:
            return codegen.call_intrinsic(builder, "x86.avx.rcp.ps.256", *values)
        return builder.fdiv(vector.part_type([1.0] * LANES), values[0])

    return RealType(LANES, Digits.SINGLE)(vector), emit_code


def _define_reduction(emit_operation: Callable[..., codegen.Parts]) -> Any:
    @intrinsic
    def reduce_lanes(_: Any, vector: Any) -> Any:
        real_type = as_real_type(vector)

        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = codegen.unpack_parts(context, builder, values[0], vector, vector)
            half = real_type.width // 2
            while half:
                lower = [codegen.emit_shuffle(builder, part, part, range(half)) for part in parts]
                upper = [codegen.emit_shuffle(builder, part, part, range(half, 2 * half)) for part in parts]
                parts = emit_operation(builder, lower, upper)
                half //= 2
            result = codegen.pack_parts(builder, [builder.extract_element(part, INT32(0)) for part in parts])
            return builder.fpext(result, ir.DoubleType()) if real_type.digits == Digits.SINGLE else result

        return (RealType(1, real_type.digits) if real_type.part_count == 2 else types.float64)(
            vector
        ), emit_code

    return reduce_lanes


reduce_sum = _define_reduction(codegen.emit_add)
reduce_max = _define_reduction(codegen.emit_maximum)
reduce_min = _define_reduction(codegen.emit_minimum)


@intrinsic
def to_bits(_: Any, mask: Any) -> Any:
    """Convert a mask to an integer, with lane 0 in the lowest bit."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), INT64)

    return types.int64(mask), emit_code


@intrinsic
def find_lowest_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, or 0 if none is set, so that it is always a valid lane."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.and_(builder.cttz(values[0], ir.IntType(1)(0)), INT64(63))

    return types.int64(types.int64), emit_code


@intrinsic
def replace_lane(_: Any, vector: Any, lane: Any, value: Any) -> Any:
    """Return `vector` with `value` in the given lane."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lane_indices = vector.part_type([float(index) for index in range(vector.width)])
        selected_lane = codegen.unpack_parts(context, builder, values[1], lane, vector)[0]
        old, new = codegen.unpack_operands(context, builder, (vector, value), values[::2], vector)
        is_selected = builder.fcmp_ordered("==", lane_indices, selected_lane)
        return codegen.pack_parts(builder, codegen.emit_select(builder, is_selected, new, old))

    return vector(vector, lane, value), emit_code


@intrinsic
def _is_single(_: Any, vector: Any) -> Any:
    return types.boolean(vector), lambda *_: ir.IntType(1)(vector.digits == Digits.SINGLE)


@intrinsic
def build_power_of_two(_: Any, shifted: Any) -> Any:
    """Return 2^k, given k + 1.5 * 2^52 (2^23 for float32), whose lowest bits hold k."""
    bit_count, fraction_bits, bias = (32, 23, 127) if shifted.digits == Digits.SINGLE else (64, 52, 1023)

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(bit_count), shifted.width)
        exponent = builder.add(builder.bitcast(values[0], integers), integers([bias] * shifted.width))
        return builder.bitcast(
            builder.shl(exponent, integers([fraction_bits] * shifted.width)), values[0].type
        )

    return shifted(shifted), emit_code


@inlined
def exp2_negative(x: Vector) -> Vector:
    """Return 2^-x for x >= 0, to the last digit or two. LLVM's exp2 would make a call for each lane."""
    # Adding `rounding_offset` rounds to an integer.
    # `limit` keeps products of the results from being subnormal.
    rounding_offset, limit, degree = (1.5 * 2**23, 60.0, 6) if _is_single(x) else (1.5 * 2**52, 400.0, 13)
    x = minimum(x, limit)
    shifted = rounding_offset - x
    fraction = (rounding_offset - shifted) - x
    series = fraction * _EXP2_SERIES[degree] + _EXP2_SERIES[degree - 1]
    for power in range(degree - 2, -1, -1):
        series = series * fraction + _EXP2_SERIES[power]
    return series * build_power_of_two(shifted)
