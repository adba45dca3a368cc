"""The workspace of the Newton solver, and the vector operations that every loss is built from.

Each vector holds one value for each subset of a block. No operation mixes lanes, so a subset's result does
not depend on the other subsets. The products take ROW_BLOCK rows at a time, which keeps them in registers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from svmselect.simd.codegen import Digits
from svmselect.simd.jit import compact_routine, inlined
from svmselect.simd.lanes import (
    Pointer,
    Vector,
    VectorArray,
    build_power_of_two,
    exp2_negative,
    intrinsic,
    maximum,
    minimum,
)
from svmselect.simd.layouts import declare_derived, declare_vectors, define_layout

ROW_BLOCK = 4
VECTOR_BYTES = 64
MAX_BROYDEN_STEPS = 24
OBJECTIVE, GRADIENT, HESSIAN = 1, 2, 4  # Flags that select the terms that a loss computes.
MAX_LOGIT = 40.0  # Beyond it, a probability is within rounding of 0 or 1.
_SINGLE_ROUNDER = 1.5 * 2**23  # Adding it rounds a float32 to an integer.
_LOG2_E = 1 / math.log(2)
_LN_2 = math.log(2)
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(10))


class Segment(NamedTuple):
    """Weighted rows. Entries of weight 0 follow, up to a multiple of ROW_BLOCK."""

    rows: Pointer
    weights: Pointer
    labels: Pointer  # Indexed by row, not by entry.
    entry_count: int


class Workspace(NamedTuple):
    """The state of one block of subsets. Parameter `output * width + i` multiplies design column `i`."""

    width: int
    output_count: int
    row_count: int
    parameter_count: int = declare_derived("width * output_count")
    design: VectorArray = declare_vectors("row_count * width", "lane_count")
    loaded_columns: VectorArray = declare_vectors("2 * width", "lane_count")  # int64: the column in each lane
    penalties: VectorArray = declare_vectors("width", "lane_count")
    deviations: VectorArray = declare_vectors("width", "lane_count")
    coefficients: VectorArray = declare_vectors("parameter_count", "lane_count")
    direction: VectorArray = declare_vectors("parameter_count", "lane_count")
    steps: VectorArray = declare_vectors("parameter_count * MAX_BROYDEN_STEPS", "lane_count")
    inverse_squared_lengths: VectorArray = declare_vectors("MAX_BROYDEN_STEPS", "lane_count")
    # The negative gradient, and then the Hessian.
    derivatives: VectorArray = declare_vectors("parameter_count * (parameter_count + 1)", "lane_count")
    start_coefficients: VectorArray = declare_vectors("parameter_count", "lane_count")
    start_derivatives: VectorArray = declare_vectors("parameter_count * (parameter_count + 1)", "lane_count")
    scratch: VectorArray = declare_vectors("scratch_length", "lane_count")


view_workspace, get_workspace_size = define_layout(
    Workspace, "width, output_count, row_count, scratch_length, lane_count"
)


@inlined
def get_hessian(workspace: Workspace) -> VectorArray:
    return workspace.derivatives + workspace.parameter_count


@intrinsic
def get_vector_width(_: Any, array: Any) -> Any:
    """Return the number of the array's scalars in VECTOR_BYTES, as a compile-time constant."""
    lane_count = 8 * VECTOR_BYTES // array.dtype.bitwidth
    return types.literal(lane_count)(array), lambda *_: ir.IntType(64)(lane_count)


@intrinsic
def is_single(_: Any, values: Any) -> Any:
    """Return whether a vector, or an array of vectors, is float32, as a compile-time constant."""
    digits = getattr(values, "vector_type", values).digits
    return types.boolean(values), lambda *_: ir.IntType(1)(digits == Digits.SINGLE)


@intrinsic
def broadcast(_: Any, array: Any, value: Any) -> Any:
    """Return a vector of the type that `array` holds, with `value` in every lane."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.cast(builder, values[1], value, array.vector_type)

    return array.vector_type(array, value), emit_code


@intrinsic
def _split_exponent(_: Any, vector: Any) -> Any:
    """Return m and k such that `vector` = m * 2^k, with sqrt(1/2) <= m < sqrt(2)."""
    scalar_type: Any = np.dtype(np.float32 if vector.digits == Digits.SINGLE else np.float64)
    integers = ir.VectorType(ir.IntType(8 * scalar_type.itemsize), vector.width)
    lower_bound = int(np.sqrt(0.5).astype(scalar_type).view(f"i{scalar_type.itemsize}"))
    shift = integers([np.finfo(scalar_type).nmant] * vector.width)

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], integers)
        exponent = builder.ashr(builder.sub(bits, integers([lower_bound] * vector.width)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), values[0].type)
        exponent = builder.trunc(exponent, ir.VectorType(ir.IntType(32), vector.width))
        parts = mantissa, builder.sitofp(exponent, values[0].type)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(vector, 2)(vector), emit_code


@inlined
def compute_log(x: Vector) -> Vector:
    """Return the natural logarithm of positive, normal numbers."""
    degree = 4 if is_single(x) else 9
    mantissa, exponent = _split_exponent(x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = square * _ATANH_SERIES[degree] + _ATANH_SERIES[degree - 1]
    for power in range(degree - 2, -1, -1):
        series = series * square + _ATANH_SERIES[power]
    return exponent * _LN_2 + ratio * series


@inlined
def exp_negative(x: Vector) -> Vector:
    """Return e^-x for x >= 0."""
    return exp2_negative(x * _LOG2_E)


@inlined
def compute_sigmoid(x: Vector) -> Vector:
    """Return 1 / (1 + e^-x). In float32 the error is below 2e-6, and averages out over the rows."""
    x = maximum(x, -MAX_LOGIT)
    if not is_single(x):
        return 1.0 / (1.0 + exp_negative(x))
    # e^-x = 2^k e^-r, with |r| <= ln(2) / 2. The Padé approximant of e^-r shares the sigmoid's division.
    x = minimum(x, MAX_LOGIT)
    shifted = _SINGLE_ROUNDER - x * _LOG2_E
    remainder = x + (shifted - _SINGLE_ROUNDER) * _LN_2
    numerator = (remainder - 6.0) * remainder + 12.0
    denominator = numerator + 12.0 * remainder
    return denominator / (denominator + numerator * build_power_of_two(shifted))


@inlined
def pad_entry_count(count: int) -> int:
    return (count + ROW_BLOCK - 1) & -ROW_BLOCK


@inlined
def fill_vectors(target: VectorArray, value: float, count: int) -> None:
    for index in range(count):
        target[index] = value


@inlined
def copy_vectors(target: VectorArray, source: VectorArray, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@inlined
def _get_row_block(design: VectorArray, width: int, rows: Pointer) -> tuple[VectorArray, ...]:
    return (
        design + rows[0] * width,
        design + rows[1] * width,
        design + rows[2] * width,
        design + rows[3] * width,
    )


@compact_routine
def compute_predictors(
    design: VectorArray,
    width: int,
    rows: Pointer,
    count: int,
    coefficients: VectorArray,
    output: VectorArray,
    has_intercept: bool,
) -> None:
    """Set `output` to `design[rows] @ coefficients`. With `has_intercept`, column 0 holds ones."""
    intercept = coefficients[0] if has_intercept else broadcast(design, 0.0)
    for start in range(0, count, ROW_BLOCK):
        x0, x1, x2, x3 = _get_row_block(design, width, rows + start)
        sum0 = sum1 = sum2 = sum3 = intercept
        for i in range(has_intercept, width):
            sum0 += x0[i] * coefficients[i]
            sum1 += x1[i] * coefficients[i]
            sum2 += x2[i] * coefficients[i]
            sum3 += x3[i] * coefficients[i]
        output[start] = sum0
        output[start + 1] = sum1
        output[start + 2] = sum2
        output[start + 3] = sum3


@compact_routine
def add_weighted_rows(
    design: VectorArray,
    width: int,
    rows: Pointer,
    count: int,
    weights: VectorArray,
    output: VectorArray,
    has_intercept: bool,
) -> None:
    """Add `weights @ design[rows]` to `output`. With `has_intercept`, column 0 holds ones."""
    for start in range(0, count, ROW_BLOCK):
        x0, x1, x2, x3 = _get_row_block(design, width, rows + start)
        w0, w1, w2, w3 = weights[start], weights[start + 1], weights[start + 2], weights[start + 3]
        if has_intercept:
            output[0] += (w0 + w1) + (w2 + w3)
        for i in range(has_intercept, width):
            output[i] = output[i] + w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i]


@compact_routine
def add_weighted_gram(
    design: VectorArray,
    width: int,
    rows: Pointer,
    count: int,
    weights: VectorArray,
    output: VectorArray,
    stride: int,
) -> None:
    """Add the lower triangle of `X.T @ diag(weights) @ X`, where X is `design[rows]`, to `output`."""
    for start in range(0, count, ROW_BLOCK):
        x0, x1, x2, x3 = _get_row_block(design, width, rows + start)
        for i in range(width):
            w0 = weights[start] * x0[i]
            w1 = weights[start + 1] * x1[i]
            w2 = weights[start + 2] * x2[i]
            w3 = weights[start + 3] * x3[i]
            output_row = output + i * stride
            for j in range(i + 1):
                output_row[j] = output_row[j] + w0 * x0[j] + w1 * x1[j] + w2 * x2[j] + w3 * x3[j]
