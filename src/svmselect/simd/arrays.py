"""Vectorised loops over arrays that are padded to a multiple of LANES."""

from svmselect.simd.jit import inlined
from svmselect.simd.lanes import (
    Matrix,
    Number,
    Pointer,
    Vector,
    find_lowest_bit,
    iter_blocks,
    maximum,
    reduce_max,
    reduce_sum,
    to_bits,
)

HUGE = 1e200  # Replaces infinity, whose differences and products can be NaN.


@inlined
def fill_array(target: Pointer, value: float, length: int) -> None:
    for block in iter_blocks(length):
        target[block] = value


@inlined
def copy_array(target: Pointer, source: Pointer, length: int) -> None:
    for block in iter_blocks(length):
        target[block] = source[block]


@inlined
def add_scaled(target: Pointer, source: Pointer, factor: Number, length: int) -> None:
    for block in iter_blocks(length):
        target[block] += source[block] * factor


@inlined
def dot(a: Pointer, b: Pointer, length: int) -> Number:
    products = 0.0
    for block in iter_blocks(length):
        products += a[block] * b[block]
    return reduce_sum(products)


@inlined
def combine_rows(rows: Matrix, block: slice, weights: Pointer, row_count: int) -> Vector:
    """Return one block of `weights @ rows[:row_count]`."""
    result = rows[0][block] * weights[0]
    for row in range(1, row_count):
        result += rows[row][block] * weights[row]
    return result


@inlined
def find_max(values: Pointer, length: int) -> tuple[Number, int]:
    """Return the maximum value and its first index."""
    lane_maxima = values[:]
    for block in iter_blocks(length):
        lane_maxima = maximum(lane_maxima, values[block])
    max_value = reduce_max(lane_maxima)
    for block in iter_blocks(length):
        matches = to_bits(values[block] == max_value)
        if matches:
            return max_value, block.start + find_lowest_bit(matches)
    return max_value, 0
