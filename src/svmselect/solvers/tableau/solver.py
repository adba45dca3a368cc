"""Solve a batch of subsets with the tableau solver, which keeps one state for each depth of the traversal.

The steps of a path form one dependency chain, so the batch is split into a few *streams*, whose steps are
interleaved.
"""

from typing import NamedTuple

import numpy as np

from svmselect.simd.jit import allocate_aligned, inlined, kernel
from svmselect.simd.lanes import (
    Matrix,
    Pointer,
    as_matrix,
    find_lowest_bit,
    get_lane_count,
    get_pointer,
    to_bits,
)
from svmselect.simd.layouts import declare_buffers, declare_floats, declare_nested, define_layout
from svmselect.solvers.problems import (
    ColumnCache,
    ColumnSubsets,
    Problems,
    clear_cache,
    compute_bias_shift,
    fill_missing,
    get_cache_size,
    get_max_row_count,
    get_signed_column,
    load_labels,
    view_cache,
)
from svmselect.solvers.tableau import pivots
from svmselect.solvers.tableau.leave_one_out import (
    FoldPaths,
    certify_by_bounds,
    certify_by_paths,
    get_fold_paths_size,
    view_fold_paths,
)
from svmselect.solvers.tableau.pivots import NARROW_LANES, Stream

MAX_ROWS = 2 * NARROW_LANES
NEAR_ZERO = 1e-5  # 1,000 times MAX_RESIDUAL. Smaller decision values are left as NaN.
CACHED_COLUMNS = 256  # At most 64 kB.
MAX_INCREMENTAL_COLUMNS = 4  # More are added at once, unless a later subset shares them.
STREAM_COUNT = 3  # More would not fit in the L1 cache.
# The modes: write the held-out rows' values, or certify every row's leave-one-out sign.
HELD_OUT, BY_PATHS, BY_BOUNDS = range(3)
MIN_COST = 1e-3  # In the tableau's unit. With a smaller cost, most values would be below NEAR_ZERO.
HUGE_PENALTY = 1e30  # Gives zero weight to a column that is constant in a fold.


class Plan(NamedTuple):
    lane_count: int  # NARROW_LANES or MAX_ROWS
    mode: int
    penalty_terms: np.ndarray  # (columns, 2 x lanes); see `certify_by_bounds`

    @property
    def solves_all_folds(self) -> bool:
        return self.mode == BY_PATHS


class Traversal(NamedTuple):
    max_size: int
    signs: Pointer = declare_floats("lane_count")
    costs: Pointer = declare_floats("lane_count")
    cache: ColumnCache = declare_nested(view_cache, get_cache_size, "CACHED_COLUMNS, lane_count")
    fold_paths: FoldPaths = declare_nested(view_fold_paths, get_fold_paths_size, "lane_count")
    streams: Matrix = declare_buffers("STREAM_COUNT", pivots.get_stream_size, "lane_count, max_size")


view_traversal, get_traversal_size = define_layout(Traversal, "lane_count, max_size")


@inlined
def _get_stream(traversal: Traversal, index: int, train_count: int) -> Stream:
    return pivots.view_stream(
        traversal.streams[index],
        get_lane_count(traversal.signs),
        traversal.max_size,
        train_count,
        traversal.signs,
        traversal.costs,
    )


@inlined
def _seek_unsolved(stream: Stream, subset: int, subsets: ColumnSubsets, results: Matrix) -> bool:
    """Move to the first unsolved subset from `subset` on, at its shared depth. Return whether it exists."""
    depth = stream.depth[0]
    while subset < stream.end[0]:
        depth = min(depth, subsets.shared[subset])
        if np.isnan(results[subset][0]) and subsets.sizes[subset] > 0:
            depth = min(depth, subsets.sizes[subset] - 1)
            break
        subset += 1
    stream.subset[0] = subset
    stream.depth[0] = depth
    return subset < stream.end[0]


@inlined
def _start_streams(traversal: Traversal, subsets: ColumnSubsets, results: Matrix, train_count: int) -> int:
    """Divide the batch among the streams. Return the bits of those that have an unsolved subset."""
    subset_count = len(subsets.sizes)
    busy_bits = 0
    for index in range(STREAM_COUNT):
        stream = _get_stream(traversal, index, train_count)
        stream.end[0] = subset_count * (index + 1) // STREAM_COUNT
        stream.failed_subset[0] = -1
        stream.depth[0] = stream.column_count[0] = 0
        if _seek_unsolved(stream, subset_count * index // STREAM_COUNT, subsets, results):
            pivots.solve_empty_subset(stream)
            busy_bits |= 1 << index
    return busy_bits


@inlined
def _write_held_out(stream: Stream, row_count: int, result: Pointer) -> None:
    shift = 0.0
    if (
        to_bits((stream.alphas[:] > pivots.AT_BOUND) & (stream.alphas[:] < stream.costs[:] - pivots.AT_BOUND))
        == 0
    ):
        lane_count = get_lane_count(stream.signs)
        shift = compute_bias_shift(
            stream.alphas, stream.residuals, stream.signs, stream.costs, lane_count, pivots.AT_BOUND
        )
    for row in range(stream.train_count, row_count):
        value = result[row - stream.train_count] = 1.0 + stream.residuals[row] + shift
        if not abs(value) > NEAR_ZERO:
            result[0] = np.nan


@inlined
def _write_left_out(
    stream: Stream, folds: FoldPaths, plan: Plan, subsets: ColumnSubsets, result: Pointer
) -> None:
    depth = stream.depth[0]
    state = pivots.get_state(stream, depth)
    if plan.mode == BY_PATHS:
        pivots.materialise_state(stream, depth)
        correct_bits, wrong_bits = certify_by_paths(stream, state, folds)
    else:
        if state.pending_count[0] > 0:  # The bounds need Q, but not the tableau.
            pivots.write_gram(stream, depth)
        columns = subsets.columns[stream.subset[0]]
        correct_bits, wrong_bits = certify_by_bounds(stream, state, folds, plan.penalty_terms, columns)
    for row in range(stream.train_count):
        result[row] = -stream.signs[row] if wrong_bits >> row & 1 else stream.signs[row]
    uncertified_bits = ~(correct_bits | wrong_bits) & ((1 << stream.train_count) - 1)
    while uncertified_bits:
        result[find_lowest_bit(uncertified_bits)] = np.nan
        uncertified_bits &= uncertified_bits - 1


@inlined
def _choose_next_size(stream: Stream, subsets: ColumnSubsets) -> int:
    """Return depth + 1, or the subset's size if many columns remain and no later subset shares them."""
    subset = stream.subset[0]
    depth = stream.depth[0]
    is_far = depth >= subsets.shared[subset + 1] and subsets.sizes[subset] - depth > MAX_INCREMENTAL_COLUMNS
    return subsets.sizes[subset] if is_far and subset != stream.failed_subset[0] else depth + 1


@inlined
def _start_child(stream: Stream, size: int) -> None:
    """Start the child state that has the first `size` columns, which must be loaded."""
    depth = stream.depth[0] = stream.depth[0] + 1
    pivots.materialise_state(stream, depth - 1)
    stream.column_count[0] = size
    if size > depth:
        pivots.solve_from_scratch(stream, depth, size)
        if pivots.get_state(stream, depth).is_solved[0]:
            return
        stream.column_count[0] = depth
        stream.failed_subset[0] = stream.subset[0]
    pivots.start_column(stream, depth)


@inlined
def _write_results(
    traversal: Traversal, stream: Stream, plan: Plan, subsets: ColumnSubsets, row_count: int, result: Pointer
) -> None:
    state = pivots.get_state(stream, stream.depth[0])
    if state.is_solved[0] and plan.mode == HELD_OUT:
        _write_held_out(stream, row_count, result)
    elif state.is_solved[0] and state.min_pivot[0] > pivots.MIN_STABLE_PIVOT:
        _write_left_out(stream, traversal.fold_paths, plan, subsets, result)


@inlined
def _solve_batch(
    problems: Problems, subsets: ColumnSubsets, plan: Plan, buffer: Pointer, output: np.ndarray
) -> None:
    """Replace NaNs in `output` (subsets, values) with the values that are verified."""
    traversal = view_traversal(buffer, get_lane_count(buffer), subsets.columns.shape[1])
    for problem in range(len(problems.folds)):
        results = as_matrix(
            get_pointer(output, NARROW_LANES) + problems.output_offsets[problem], output.shape[1]
        )
        train_count = problems.train_counts[problem]
        row_count = problems.starts[problem + 1] - problems.starts[problem]
        load_labels(problems, problem, traversal.signs, traversal.costs, get_lane_count(buffer))
        clear_cache(traversal.cache)
        busy_bits = _start_streams(traversal, subsets, results, train_count)
        index = 0
        while busy_bits:
            index = index + 1 if index + 1 < STREAM_COUNT else 0
            stream = _get_stream(traversal, index, train_count)
            depth = stream.depth[0]
            state = pivots.get_state(stream, depth)
            tableau = pivots.get_state(stream, depth - 1).tableau
            if not busy_bits >> index & 1 or pivots.advance_path(tableau, traversal.costs, state):
                continue
            if state.pending_count[0] > 0:
                pivots.finish_column(stream, depth)
            if stream.column_count[0] == subsets.sizes[stream.subset[0]]:
                _write_results(traversal, stream, plan, subsets, row_count, results[stream.subset[0]])
                if not _seek_unsolved(stream, stream.subset[0] + 1, subsets, results):
                    busy_bits ^= 1 << index
                    continue
            size = _choose_next_size(stream, subsets)
            for level in range(stream.depth[0], size):
                column = subsets.columns[stream.subset[0], level]
                stream.columns[level][:] = get_signed_column(
                    traversal.cache, problems, problem, column, traversal.signs
                )[:]
            _start_child(stream, size)


# One kernel for each lane count, so that a job compiles only one. The buffer must be zeroed.
@kernel
def _solve_narrow(
    problems: Problems, subsets: ColumnSubsets, plan: Plan, buffer: np.ndarray, results: np.ndarray
) -> None:
    _solve_batch(problems, subsets, plan, get_pointer(buffer, NARROW_LANES), results)


@kernel
def _solve_wide(
    problems: Problems, subsets: ColumnSubsets, plan: Plan, buffer: np.ndarray, results: np.ndarray
) -> None:
    _solve_batch(problems, subsets, plan, get_pointer(buffer, MAX_ROWS), results)


def _plan_leave_one_out(
    scales: np.ndarray, full_problems: Problems, is_varying: np.ndarray, lane_count: int
) -> Plan:
    ratios = np.divide(full_problems.scale, scales, out=np.zeros_like(scales), where=scales > 0)
    h = np.ones((len(is_varying), lane_count))
    h[is_varying, : len(ratios)] = np.where(ratios > 0, ratios**2, HUGE_PENALTY).T[is_varying]
    is_rescaled = ((ratios > 0) & (ratios != 1)).any()
    return Plan(lane_count, BY_BOUNDS if is_rescaled else BY_PATHS, np.hstack([(1 - h) ** 2 / h, 1 / h]))


def _change_unit(problems: Problems, unit: float) -> Problems:
    """Return equivalent problems whose columns are divided by `unit`."""
    return problems._replace(scale=problems.scale / unit, costs=problems.costs * unit**2)


def plan_tableau(
    fold_problems: Problems, full_problems: Problems, leave_one_out: bool
) -> list[tuple[Problems, Plan]]:
    """Return the tableau solver's passes, if it applies. `leave_one_out` requires two classes."""
    row_count = get_max_row_count(fold_problems)
    if row_count > MAX_ROWS:
        return []
    spreads = fill_missing(full_problems).std(axis=1) * full_problems.scale[0]
    unit = 2 * float(np.median(spreads[spreads > 0])) if spreads.any() else 1.0
    if fold_problems.costs[fold_problems.costs > 0].min() * unit**2 < MIN_COST:
        return []
    lane_count = NARROW_LANES if row_count <= NARROW_LANES else MAX_ROWS
    passes = [(fold_problems, Plan(lane_count, HELD_OUT, np.zeros((0, 0))))]
    if leave_one_out and not np.isnan(fold_problems.table).any():
        passes.insert(
            0,
            (full_problems, _plan_leave_one_out(fold_problems.scale, full_problems, spreads > 0, lane_count)),
        )
    return [(_change_unit(problems, unit), plan) for problems, plan in passes]


def solve_with_tableau(
    problems: Problems, plan: Plan, subsets: ColumnSubsets, results: np.ndarray, *, needs_order: bool = False
) -> None:
    buffer = allocate_aligned(get_traversal_size(plan.lane_count, subsets.columns.shape[1]))
    (_solve_narrow if plan.lane_count == NARROW_LANES else _solve_wide)(
        problems, subsets, plan, buffer, results
    )
    if needs_order:  # The values are not accurate enough to decide ties.
        results[~(np.diff(np.sort(results)) > NEAR_ZERO).all(axis=1)] = np.nan
