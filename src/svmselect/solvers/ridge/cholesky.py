"""The held-out sum of squares of ridge regression on each subset, with one fold in each lane.

A fold has two Gram matrices over the columns and the target: A, of its training rows plus the penalty,
and B, of its held-out rows. Fitting a subset is the factorisation A = L D L' of its columns, which eliminates
each column from the later ones. The same elimination on B leaves the held-out sum of squares in the
target's entry (compare the sweeps of Furnival and Wilson 1974).

The factorisation is left-looking, and each column caches its row of L. In depth-first order a subset
then needs one new entry, independent of the row count.

Gram matrices square the condition number. So each residual carries its *magnitude*, the sum of the squared
terms that formed it, and a subset with too much cancellation gets NaN.
"""

from typing import NamedTuple

import numpy as np

from svmselect.simd.jit import inlined, kernel
from svmselect.simd.lanes import (
    Pointer,
    Vector,
    VectorArray,
    as_vectors,
    get_pointer,
    reduce_sum,
    to_float,
    where,
)
from svmselect.simd.layouts import declare_integers, declare_vectors, define_layout
from svmselect.solvers.problems import ColumnSubsets

FOLD_LANES = 8  # Folds per block.
FILL_VALUE, CENTRE, SCALE = range(3)
TRAINING, HELD_OUT = range(2)
SUM_BLOCK_LENGTH = 256  # Blocked summation limits the rounding error on long tables.
# A column's record at each depth. First its residual after that many steps: A and B with itself and with
# the target, its magnitude, and about the squared length of its coefficients. Then the next step's
# entries of L D and of L, and the matching entry for B.
A_SELF, A_TARGET, B_SELF, B_TARGET, MAGNITUDE, LENGTH, A_STEP, L_STEP, B_STEP, RECORD = range(10)
# The record of each step of the fit. First the state before it: the held-out sum of squares with its
# magnitude, and the traces of A and of about its inverse. Then 1 / D, and the target's entries.
ERROR, ERROR_MAGNITUDE, TRACE, INVERSE_TRACE, INVERSE_PIVOT, L_TARGET, B_OF_TARGET, STEP = range(8)


class Regressions(NamedTuple):
    """One regression for each fold. A fold uses (value - centre) * scale, after filling missing values."""

    table: np.ndarray  # (columns + 1, rows); the target comes last
    scalings: np.ndarray  # (blocks, columns + 1, 3, FOLD_LANES): FILL_VALUE, CENTRE and SCALE
    fold_bits: np.ndarray  # (blocks, rows, 2) uint8: the folds that train on the row, and that hold it out
    bit_vectors: np.ndarray  # (256, FOLD_LANES): a byte's bits as numbers
    test_ratios: np.ndarray  # (blocks, FOLD_LANES): held-out row count / training row count


@inlined
def get_vectors(array: np.ndarray, block: int) -> VectorArray:
    """Return one block of an array whose last axis is the folds."""
    return as_vectors(get_pointer(array, FOLD_LANES) + block * (array.strides[0] // array.itemsize))


@inlined
def _scale_value(value: float, scaling: VectorArray) -> Vector:
    return (where(np.isnan(value), scaling[FILL_VALUE], value) - scaling[CENTRE]) * scaling[SCALE]


@inlined
def sum_products(regressions: Regressions, block: int, first: int, second: int, sums: VectorArray) -> None:
    """Write the TRAINING and HELD_OUT inner products of two columns, in the precision of `sums`."""
    row_count = regressions.table.shape[1]
    table = get_pointer(regressions.table, 1)
    scalings = get_vectors(regressions.scalings, block)
    fold_bits = get_pointer(regressions.fold_bits, 1) + block * row_count * 2
    bit_vectors = get_vectors(regressions.bit_vectors, 0)
    low, high = min(first, second), max(first, second)
    sums[TRAINING] = sums[HELD_OUT] = 0.0
    zero = sums[TRAINING]
    for start in range(0, row_count, SUM_BLOCK_LENGTH):
        training = held_out = zero
        for row in range(start, min(row_count, start + SUM_BLOCK_LENGTH)):
            # Adding zero widens the factor, so that a product of double-doubles is exact.
            product = zero + _scale_value(table[low * row_count + row], scalings + low * 3)
            product *= _scale_value(table[high * row_count + row], scalings + high * 3)
            training += product * bit_vectors[fold_bits[2 * row + TRAINING]]
            held_out += product * bit_vectors[fold_bits[2 * row + HELD_OUT]]
        sums[TRAINING] += training
        sums[HELD_OUT] += held_out


@kernel
def tabulate_products(
    regressions: Regressions, firsts: np.ndarray, seconds: np.ndarray, sums: np.ndarray
) -> None:
    """Write `sums`, of shape (blocks, pairs, 2, FOLD_LANES)."""
    for block in range(len(sums)):
        for pair in range(len(firsts)):
            sum_products(regressions, block, firsts[pair], seconds[pair], get_vectors(sums, block) + 2 * pair)


class Products(NamedTuple):
    """Inner products from `tabulate_products`. Their dtype sets the precision of the factorisation."""

    squares: np.ndarray  # each column with itself, and last the target
    with_target: np.ndarray
    pairs: np.ndarray  # the lower triangle, by rows; if empty, they are computed on demand


class Limits(NamedTuple):
    penalty: float
    min_fraction: float  # of its magnitude, that a pivot or a sum of squares must retain
    negligible_fraction: float  # a column that retains less, in both A and B, is linearly dependent
    max_condition: float  # of A


class Workspace(NamedTuple):
    """With fewer slots than columns, a column's records are cached only while it is in the subset."""

    slot_count: int
    depth_count: int
    records: VectorArray = declare_vectors("slot_count * depth_count * RECORD", "FOLD_LANES")
    steps: VectorArray = declare_vectors("depth_count * STEP", "FOLD_LANES")
    sums: VectorArray = declare_vectors("2", "FOLD_LANES")  # of a pair that is not tabulated
    versions: Pointer = declare_integers("slot_count * depth_count")  # of the step that wrote each record
    step_versions: Pointer = declare_integers("depth_count")  # of the current steps
    slot_columns: Pointer = declare_integers("slot_count")  # the column in each slot


view_workspace, get_workspace_size = define_layout(Workspace, "slot_count, depth_count")


@inlined
def _start_record(
    record: VectorArray, squares: VectorArray, with_target: VectorArray, test_ratios: Vector, limits: Limits
) -> None:
    record[A_SELF] = squares[TRAINING] + limits.penalty
    record[A_TARGET] = with_target[TRAINING]
    record[B_SELF] = squares[HELD_OUT]
    record[B_TARGET] = with_target[HELD_OUT]
    record[MAGNITUDE] = squares[TRAINING] + squares[HELD_OUT] / test_ratios
    record[LENGTH] = 1.0


@inlined
def _eliminate_column(
    records: VectorArray, pivot_records: VectorArray, step: VectorArray, depth: int, sums: VectorArray
) -> None:
    """Eliminate the column at `depth` from another column, given their inner products `sums`."""
    a, b = sums[TRAINING], sums[HELD_OUT]
    b_mirrored = b * 0.0
    for offset in range(0, depth * RECORD, RECORD):
        pivot_l = pivot_records[offset + L_STEP]
        a -= pivot_l * records[offset + A_STEP]
        b -= pivot_l * records[offset + B_STEP]
        b_mirrored += pivot_records[offset + B_STEP] * records[offset + L_STEP]
    pivot = pivot_records + depth * RECORD
    old = records + depth * RECORD
    new = old + RECORD
    multiplier = a * step[INVERSE_PIVOT]
    # With half of the square term on each side, an entry of B changes by just two products.
    b = b - b_mirrored - multiplier * (pivot[B_SELF] * 0.5)
    old[A_STEP] = a
    old[L_STEP] = multiplier
    old[B_STEP] = b
    target_l = step[L_TARGET]
    new[A_SELF] = old[A_SELF] - multiplier * a
    new[A_TARGET] = old[A_TARGET] - target_l * a
    new[B_SELF] = old[B_SELF] - multiplier * b * 2.0
    new[B_TARGET] = old[B_TARGET] - multiplier * step[B_OF_TARGET] - target_l * b
    square = multiplier * multiplier
    new[MAGNITUDE] = old[MAGNITUDE] + square * pivot[MAGNITUDE]
    new[LENGTH] = old[LENGTH] + square * pivot[LENGTH]


@inlined
def _add_column(records: VectorArray, step: VectorArray, depth: int, limits: Limits) -> None:
    """Add a column, from which the earlier ones have been eliminated, to the fit."""
    record = records + depth * RECORD
    next_step = step + STEP
    pivot = record[A_SELF]
    magnitude = record[MAGNITUDE]
    inverse = where(pivot > magnitude * limits.min_fraction, 1.0 / pivot, np.nan)
    if limits.penalty == 0:
        negligible = magnitude * limits.negligible_fraction
        inverse = where((abs(pivot) <= negligible) & (abs(record[B_SELF]) <= negligible), 0.0, inverse)
        trace = next_step[TRACE] = step[TRACE] + records[A_SELF]
        inverse_trace = next_step[INVERSE_TRACE] = step[INVERSE_TRACE] + record[LENGTH] * inverse
        inverse = where(trace * inverse_trace < limits.max_condition, inverse, np.nan)
    target_l = step[L_TARGET] = record[A_TARGET] * inverse
    target_b = step[B_OF_TARGET] = record[B_TARGET] - target_l * (record[B_SELF] * 0.5)
    step[INVERSE_PIVOT] = inverse
    next_step[ERROR] = step[ERROR] - target_l * target_b * 2.0
    next_step[ERROR_MAGNITUDE] = step[ERROR_MAGNITUDE] + target_l * target_l * magnitude


@inlined
def _get_records(workspace: Workspace, slot: int) -> VectorArray:
    return workspace.records + slot * workspace.depth_count * RECORD


@inlined
def _update_records(
    regressions: Regressions, block: int, pairs: VectorArray, is_tabulated: bool, workspace: Workspace,
    columns: Pointer, depth: int, is_new: bool,
) -> None:  # fmt: skip
    """Eliminate from the column at `depth` the earlier columns for which its cached records are stale."""
    has_own_slot = workspace.slot_count == len(regressions.table) - 1
    column = int(columns[depth])
    slot = column if has_own_slot else depth
    versions = workspace.versions + slot * workspace.depth_count
    cached_count = 0 if is_new else depth
    while cached_count and versions[cached_count - 1] != workspace.step_versions[cached_count - 1]:
        cached_count -= 1
    for earlier_index in range(cached_count, depth):
        other = int(columns[earlier_index])
        high = max(column, other)
        sums = pairs + (high * (high - 1) + 2 * min(column, other)) if is_tabulated else workspace.sums
        if not is_tabulated:
            sum_products(regressions, block, column, other, sums)
        pivot = _get_records(workspace, other if has_own_slot else earlier_index)
        _eliminate_column(
            _get_records(workspace, slot), pivot, workspace.steps + earlier_index * STEP, earlier_index, sums
        )
        versions[earlier_index] = workspace.step_versions[earlier_index]


@kernel
def accumulate_errors(
    regressions: Regressions, products: Products, limits: Limits, subsets: ColumnSubsets,
    is_pending: np.ndarray, slot_count: int, buffer: np.ndarray, errors: np.ndarray, magnitudes: np.ndarray,
) -> None:  # fmt: skip
    """Add each pending subset's held-out sum of squares, and its magnitude, over all folds."""
    column_count = len(regressions.table) - 1
    max_size = subsets.columns.shape[1]
    workspace = view_workspace(get_pointer(buffer, FOLD_LANES), slot_count, max_size + 1)
    steps = workspace.steps
    is_tabulated = products.pairs.shape[1] > 0
    version = 0
    for block in range(len(regressions.test_ratios)):
        squares = get_vectors(products.squares, block)
        with_target = get_vectors(products.with_target, block)
        pairs = get_vectors(products.pairs, block)
        test_ratios = get_vectors(regressions.test_ratios, block)[0]
        steps[ERROR] = squares[2 * column_count + HELD_OUT]
        steps[ERROR_MAGNITUDE] = steps[ERROR] / test_ratios
        for slot in range(slot_count):
            workspace.slot_columns[slot] = -1
        prefix_length = 0
        for subset in range(len(errors)):
            prefix_length = min(prefix_length, int(subsets.shared[subset]))
            if not is_pending[subset]:
                continue
            size = int(subsets.sizes[subset])
            columns = get_pointer(subsets.columns, 1) + subset * max_size
            for depth in range(prefix_length, size):
                column = int(columns[depth])
                slot = column if slot_count == column_count else depth
                is_new = workspace.slot_columns[slot] != column
                if is_new:
                    workspace.slot_columns[slot] = column
                    offset = 2 * column
                    _start_record(
                        _get_records(workspace, slot),
                        squares + offset,
                        with_target + offset,
                        test_ratios,
                        limits,
                    )
                _update_records(regressions, block, pairs, is_tabulated, workspace, columns, depth, is_new)
                _add_column(_get_records(workspace, slot), steps + depth * STEP, depth, limits)
                version += 1
                workspace.step_versions[depth] = version
            prefix_length = size
            errors[subset] += to_float(reduce_sum(steps[size * STEP + ERROR]))
            magnitudes[subset] += to_float(reduce_sum(steps[size * STEP + ERROR_MAGNITUDE] * test_ratios))
