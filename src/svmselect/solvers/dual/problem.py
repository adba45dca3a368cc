"""The dual problem, its kernel cache, and Newton steps on its free rows.

    maximise  target . beta - beta' K beta / 2,  with sum(beta) fixed and low <= beta <= high

For an SVM, beta is each row's sign times its alpha, and the target is the sign (Bottou and Lin 2007).
A row's gradient, target - K beta, is the bias that would put it on the margin. The arrays hold either
float32 or float64. Rows of K are computed on first use.
"""

from typing import NamedTuple

import numpy as np

from svmselect.simd.arrays import HUGE, add_scaled, copy_array, dot, fill_array
from svmselect.simd.jit import compact_routine, inlined
from svmselect.simd.lanes import (
    LANES,
    WIDE_LANES,
    Matrix,
    Pointer,
    as_matrix,
    as_wide,
    double,
    exp2_negative,
    find_lowest_bit,
    iter_blocks,
    pad_length,
    reduce_sum,
    to_bits,
    where,
)
from svmselect.simd.layouts import (
    FLOAT_FIELD,
    INTEGER_FIELD,
    declare_derived,
    declare_floats,
    declare_integers,
    define_layout,
)

MISSING = -1
BARRIER = 1e30  # Larger than any gradient, and within the range of float32.
# A kernel's `source` holds rows of K; rows of d^2, with K = 2^(-rate d^2); or the points' coordinates.
STORED, DISTANCES, POINTS = range(3)
RIDGE = 1e-12  # Lets a singular K be factorised. Steps in its null space then run to a bound.
MAX_FREE_ROWS = 1500  # Keeps the factor within 18 MB.


class Kernel(NamedTuple):
    kind: int
    source: Pointer
    stride: int  # between rows, or coordinates, of the source
    column_count: int  # of the points
    rate: float
    cache: Pointer  # rows of K, in order of first use; or the STORED source


class Dual(NamedTuple):
    """The dual problem and its iterate. Padding and held-out rows have low = high = 0."""

    kernel: Kernel
    length: int = declare_derived("pad_length(row_count)")
    # Steps update the gradient only this far:
    active_length: int = declare_derived("pad_length(active_count)")
    cache_end: Pointer = INTEGER_FIELD
    bound_tolerance: Pointer = FLOAT_FIELD  # a beta this close to a bound is set to it
    offsets: Pointer = declare_integers("2 * capacity")  # of each row in the cache
    diagonal: Pointer = declare_floats("capacity")
    target: Pointer = declare_floats("capacity")
    low: Pointer = declare_floats("capacity")
    high: Pointer = declare_floats("capacity")
    beta: Pointer = declare_floats("capacity")
    gradient: Pointer = declare_floats("capacity")
    up_barrier: Pointer = declare_floats("capacity")  # BARRIER where beta cannot increase, otherwise 0
    down_barrier: Pointer = declare_floats("capacity")
    support_offsets: Pointer = declare_integers("2 * capacity")  # by support vector
    support_betas: Pointer = declare_floats("capacity")
    lane_values: Pointer = declare_floats("LANES")  # scratch for extracting one lane


view_dual, get_dual_size = define_layout(Dual, "capacity, row_count, active_count")


@inlined
def clear_kernel_cache(dual: Dual, row_count: int) -> None:
    dual.cache_end[0] = 0
    for row in range(row_count):
        dual.offsets[row] = row * dual.length if dual.kernel.kind == STORED else MISSING


@inlined
def _get_wide_end(length: int) -> int:
    """Return how many items to process in wide vectors. The last one may overlap its predecessor."""
    return length if length > WIDE_LANES and length % WIDE_LANES > LANES else length & -WIDE_LANES


@inlined
def _compute_entries(kernel: Kernel, source: Pointer, row: int, start: int, result: Pointer) -> None:
    if kernel.kind == DISTANCES:
        squares = source[row * kernel.stride + start :]
    else:
        difference = source[row] - source[start:]
        squares = difference * difference
        for _ in range(1, kernel.column_count):
            source = source + kernel.stride
            difference = source[row] - source[start:]
            squares += difference * difference
    result[start:] = exp2_negative(squares * kernel.rate)


@compact_routine
def _compute_row(kernel: Kernel, row: int, result: Pointer, length: int) -> None:
    wide_end = _get_wide_end(length)
    for start in range(0, wide_end, WIDE_LANES):
        _compute_entries(
            kernel, as_wide(kernel.source), row, min(start, length - WIDE_LANES), as_wide(result)
        )
    for start in range(wide_end, length, LANES):
        _compute_entries(kernel, kernel.source, row, start, result)


@inlined
def _get_row_offset(dual: Dual, row: int) -> int:
    if dual.offsets[row] == MISSING:
        dual.offsets[row] = dual.cache_end[0]
        dual.cache_end[0] += dual.length
        _compute_row(dual.kernel, row, dual.kernel.cache + dual.offsets[row], dual.length)
    return dual.offsets[row]


@inlined
def get_kernel_row(dual: Dual, row: int) -> Pointer:
    return dual.kernel.cache + _get_row_offset(dual, row)


@inlined
def set_beta(dual: Dual, row: int, value: float) -> None:
    """Set one beta, snapping a value within rounding error of a bound to that bound."""
    rounding = 1e-13 * (abs(value) + abs(dual.beta[row])) + dual.bound_tolerance[0]
    at_high = value >= dual.high[row] - rounding
    at_low = value <= dual.low[row] + rounding
    dual.beta[row] = where(at_high, dual.high[row], where(at_low, dual.low[row], value))
    dual.up_barrier[row] = where(at_high, BARRIER, 0.0)
    dual.down_barrier[row] = where(at_low, BARRIER, 0.0)


@inlined
def initialise_row(dual: Dual, row: int, sign: float, cost: float, beta: float) -> None:
    """Set the row's target, bounds and beta for an SVM with the Gaussian kernel."""
    dual.diagonal[row] = 1.0
    dual.target[row] = sign
    dual.low[row] = min(0.0, sign * cost)
    dual.high[row] = max(0.0, sign * cost)
    dual.beta[row] = 0.0
    set_beta(dual, row, beta)


@inlined
def is_free(dual: Dual, row: int) -> bool:
    return dual.up_barrier[row] + dual.down_barrier[row] == 0.0


@inlined
def restore_sum(dual: Dual, target_sum: float, target_magnitude: float, rounding: float) -> float:
    """Adjust betas, free rows first, until they sum to `target_sum`. Return sum(|beta|) + `target_magnitude`.

    `target_magnitude` is the sum of the absolute values of the terms of `target_sum`.
    """
    sums = sizes = 0.0
    for block in iter_blocks(dual.active_length):
        sums += double(dual.beta[block])
        sizes += abs(dual.beta[block])
    excess = reduce_sum(sums) - target_sum
    size = reduce_sum(sizes) + target_magnitude
    dual.bound_tolerance[0] = rounding * size
    for attempt in range(2 * dual.active_length):
        if not abs(excess) > 2 * dual.bound_tolerance[0]:
            break
        row = attempt if attempt < dual.active_length else attempt - dual.active_length
        if attempt > row or is_free(dual, row):
            old_beta = dual.beta[row]
            set_beta(dual, row, old_beta - excess)
            excess = excess + dual.beta[row] - old_beta
    return size


@inlined
def _sum_gradient(dual: Dual, support_count: int, rows: Pointer, gradient: Pointer, is_precise: bool) -> None:
    """Subtract the support vectors' rows, times their betas, from the first vector of `gradient`."""
    sums = gradient[:]
    if is_precise:
        precise_sums = double(sums)
        for index in range(support_count):
            precise_sums -= double(rows[dual.support_offsets[index] :]) * dual.support_betas[index]
        gradient[:] = precise_sums
    else:
        for index in range(support_count):
            sums -= rows[dual.support_offsets[index] :] * dual.support_betas[index]
        gradient[:] = sums


@compact_routine
def recompute_gradient(dual: Dual, is_precise: bool) -> None:
    """Recompute the gradient from beta. If `is_precise`, as error bounds require, the sums are in float64."""
    support_count = 0
    for block in iter_blocks(dual.active_length):
        support = to_bits(abs(dual.beta[block]) > 0.0)
        while support:
            row = block.start + find_lowest_bit(support)
            support &= support - 1
            dual.support_offsets[support_count] = _get_row_offset(dual, row)
            dual.support_betas[support_count] = dual.beta[row]
            support_count += 1
    wide_end = _get_wide_end(dual.length)
    for first in range(0, wide_end, WIDE_LANES):
        start = min(first, dual.length - WIDE_LANES)
        gradient = as_wide(dual.gradient + start)
        gradient[:] = as_wide(dual.target + start)[:]
        _sum_gradient(dual, support_count, as_wide(dual.kernel.cache + start), gradient, is_precise)
    for start in range(wide_end, dual.length, LANES):
        dual.gradient[start:] = dual.target[start:]
        _sum_gradient(dual, support_count, dual.kernel.cache + start, dual.gradient + start, is_precise)


class Newton(NamedTuple):
    """Arrays by free row. On those rows, K = (I + U)' diag(pivots) (I + U), with U above the diagonal."""

    max_free: int = declare_derived("min(row_count, MAX_FREE_ROWS)")
    rows: Pointer = declare_integers("max_free")
    start: Pointer = declare_floats("max_free")  # beta, before the steps
    gradient: Pointer = declare_floats("max_free")
    direction: Pointer = declare_floats("max_free")
    is_active: Pointer = declare_floats("max_free")  # 1, or 0 for a row that was dropped
    bias_direction: Pointer = declare_floats("max_free")  # K^-1 1
    pivots: Pointer = declare_floats("max_free")  # HUGE for a dropped row, so that its step is zero
    # U, with a stride of the free row count:
    triangle: Pointer = declare_floats("max_free * pad_length(max_free)")


view_newton, get_newton_size = define_layout(Newton, "row_count")


@inlined
def count_free_rows(dual: Dual) -> int:
    free_count = 0.0
    for block in iter_blocks(dual.length):
        free_count += where(dual.up_barrier[block] + dual.down_barrier[block] == 0.0, 1.0, 0.0)
    return int(reduce_sum(free_count))


@inlined
def estimate_factorisation_cycles(dual: Dual, free_count: int) -> float:
    return free_count * (free_count * (10 + free_count / 10) + dual.length)


@inlined
def _add_scaled_tail(target: Pointer, source: Pointer, factor: float, row: int, count: int) -> None:
    """Like `add_scaled`, for a source that is zero before index `row`."""
    start = row & -LANES
    add_scaled(target + start, source + start, factor, count - start)


@compact_routine
def _factorise_kernel(dual: Dual, newton: Newton, U: Matrix, count: int) -> None:
    rows = newton.rows
    ridge = 0.0
    for index in range(count):
        ridge = max(ridge, RIDGE * dual.diagonal[rows[index]])
    for index in range(count):
        current = U[index]
        products = get_kernel_row(dual, rows[index])
        fill_array(current, 0.0, count)
        for other in range(index, count):
            current[other] = products[rows[other]]
        for earlier_index in range(index):
            _add_scaled_tail(
                current,
                U[earlier_index],
                -U[earlier_index][index] * newton.pivots[earlier_index],
                index,
                count,
            )
        newton.pivots[index] = max(current[index], 0.0) + ridge
        inverse = 1 / newton.pivots[index]
        for other in range(index & -LANES, count):
            current[other] = current[other] * inverse if other > index else 0.0


@compact_routine
def _solve_factorised(U: Matrix, pivots: Pointer, right_side: Pointer, result: Pointer, count: int) -> None:
    copy_array(result, right_side, count)
    for row in range(count):
        _add_scaled_tail(result, U[row], -result[row], row, count)
    for row in range(count - 1, -1, -1):
        start = row & -LANES
        result[row] = result[row] / pivots[row] - dot(U[row] + start, result + start, count - start)


@compact_routine
def _drop_row(U: Matrix, pivots: Pointer, dropped: int, count: int) -> None:
    """Remove a row from the factorisation, by a rank-one update of the later rows (Gill et al. 1974)."""
    update = U[dropped]
    weight = pivots[dropped]
    for row in range(dropped + 1, count):
        entry = update[row]
        old_pivot = pivots[row]
        update[row] = 0.0
        pivots[row] += weight * entry * entry
        _add_scaled_tail(update, U[row], -entry, row, count)
        _add_scaled_tail(U[row], update, weight * entry / pivots[row], row, count)
        weight *= old_pivot / pivots[row]
    for row in range(dropped):
        U[row][dropped] = 0.0
    pivots[dropped] = HUGE


@inlined
def _compute_direction(newton: Newton, U: Matrix, count: int) -> bool:
    """Compute the Newton step that preserves sum(beta). Return whether it is finite."""
    direction = newton.direction
    ones = newton.is_active
    mean = dot(newton.gradient, ones, count) / dot(ones, ones, count)
    add_scaled(newton.gradient, ones, -mean, count)  # The bias absorbs a constant.
    _solve_factorised(U, newton.pivots, newton.gradient, direction, count)
    _solve_factorised(U, newton.pivots, ones, newton.bias_direction, count)
    bias = dot(direction, ones, count) / dot(newton.bias_direction, ones, count)
    add_scaled(direction, newton.bias_direction, -bias, count)
    longest = 0
    for index in range(count):
        longest = index if abs(direction[index]) > abs(direction[longest]) else longest
    drift = dot(direction, ones, count)
    direction[longest] -= drift
    return np.isfinite(drift)


@inlined
def _run_ratio_test(dual: Dual, newton: Newton, count: int) -> tuple[float, int]:
    """Return the longest feasible step length up to 1, and the index of the blocking row or -1."""
    step_length = 1.0
    blocking = -1
    for index in range(count):
        row = newton.rows[index]
        rate = newton.direction[index]
        if newton.is_active[index] and rate != 0.0:
            max_length = ((dual.high[row] if rate > 0 else dual.low[row]) - dual.beta[row]) / rate
            if max_length < step_length:
                step_length = max_length
                blocking = index
    return step_length, blocking


@compact_routine
def take_newton_steps(dual: Dual, newton: Newton) -> float:
    """Maximise over the free rows, dropping those that reach a bound. Return the estimated cycles spent."""
    rows = newton.rows
    fill_array(newton.gradient, 0.0, newton.max_free)
    fill_array(newton.is_active, 0.0, newton.max_free)
    free_count = 0
    for row in range(dual.length):
        if is_free(dual, row):
            rows[free_count] = row
            newton.gradient[free_count] = dual.gradient[row]
            newton.start[free_count] = dual.beta[row]
            newton.is_active[free_count] = 1.0
            free_count += 1
    U = as_matrix(newton.triangle, pad_length(free_count))
    _factorise_kernel(dual, newton, U, free_count)
    step_count = 0
    while step_count < free_count - 1 and _compute_direction(newton, U, free_count):
        step_count += 1
        step_length, blocking = _run_ratio_test(dual, newton, free_count)
        for index in range(free_count):
            if newton.is_active[index]:
                set_beta(dual, rows[index], dual.beta[rows[index]] + step_length * newton.direction[index])
        if blocking < 0:
            break
        add_scaled(newton.gradient, newton.gradient, -step_length, free_count)
        newton.gradient[blocking] = newton.is_active[blocking] = 0.0
        _drop_row(U, newton.pivots, blocking, free_count)
    for index in range(free_count):
        change = dual.beta[rows[index]] - newton.start[index]
        add_scaled(dual.gradient, get_kernel_row(dual, rows[index]), -change, dual.length)
    return step_count * free_count * (100.0 + free_count)
