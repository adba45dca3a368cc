"""Solve a batch of subsets with the Gaussian kernel, warm-starting each from the previous solution.

SMO runs in float32 until the duality gap certifies the held-out signs, or rounding error prevents that. Its
steps form one dependency chain, so the batch is split into a few *streams*, whose steps are interleaved.

Uncertified folds are refined in float64. A row that is farther from the margin than the error bound keeps its
beta at the optimum (safe screening; Ndiaye et al. 2017), which leaves a small subproblem.
"""

import math
from typing import NamedTuple

import numpy as np

from svmselect.errors import UnsolvedError
from svmselect.simd.arrays import add_scaled, dot, fill_array
from svmselect.simd.jit import allocate_aligned, compact_routine, inlined, jitable, kernel
from svmselect.simd.lanes import (
    LANES,
    Matrix,
    Pointer,
    as_matrix,
    find_lowest_bit,
    get_pointer,
    iter_blocks,
    maximum,
    reduce_max,
)
from svmselect.simd.layouts import (
    as_singles,
    declare_buffers,
    declare_derived,
    declare_floats,
    declare_integers,
    declare_matrix,
    declare_nested,
    define_layout,
)
from svmselect.solvers.dual import smo
from svmselect.solvers.dual.problem import (
    POINTS,
    Dual,
    Kernel,
    Newton,
    clear_kernel_cache,
    get_dual_size,  # noqa: F401  (The layouts call it.)
    get_kernel_row,
    get_newton_size,
    initialise_row,
    recompute_gradient,
    restore_sum,
    set_beta,
    view_dual,
    view_newton,
)
from svmselect.solvers.problems import (
    ZERO,
    ColumnSubsets,
    Problems,
    get_max_row_count,
    get_result_pointer,
    load_column,
    load_labels,
)

SIGNS, VALUES, OBJECTIVE = range(3)  # The kinds of output.
DOUBLE_ROUNDING = 1e-15
FIXED, BY_COUNT, BY_VARIANCE = range(3)  # scikit-learn's gamma: a number, "auto" or "scale"
SINGLE_ROUNDING = 2.0**-24
# These affect only the speed.
FIRST_TOLERANCE = 0.1
MAX_STREAMS = 4
MIN_STREAM_LENGTH = 24  # Subsets. Each stream starts cold.
MAX_TOTAL_ROWS = 600  # Over all streams. With more rows, one stream saturates the CPU and its cache.
CURSOR = np.dtype(
    [
        ("subset", np.int64),
        ("end", np.int64),  # of the stream's subsets
        ("column_count", np.int64),  # 0 before the first subset
        ("up_row", np.int64),  # the working set
        ("down_row", np.int64),
        ("step", np.float64),
        ("remaining_steps", np.int64),
        ("tolerance", np.float64),
        ("rate", np.float64),  # gamma / ln(2)
        ("kernel_error", np.float64),  # bounds the error of an entry of K
    ]
)


class Fold(NamedTuple):
    """One problem in float64, and the scratch arrays of its screened subproblem."""

    train_count: int
    row_count: int
    stride: int = declare_derived("pad_length(row_count)")
    signs: Pointer = declare_floats("stride")
    costs: Pointer = declare_floats("stride")
    order: Pointer = declare_integers("stride")  # the rows, as `_partition_rows` sorts them
    points: Matrix = declare_matrix("max_size", "stride")  # in that order
    cache: Pointer = declare_floats("(train_count + 1) * stride")
    newton: Newton = declare_nested(view_newton, get_newton_size, "train_count")
    dual: Pointer = declare_floats("get_dual_size(stride, 0, 0)")


view_fold, get_fold_size = define_layout(Fold, "train_count, row_count, max_size")


@inlined
def _tighten_tolerance(tolerance: float, min_magnitude: float, error: float) -> float:
    """Return a tolerance that should bring `error`, which scales as its square root, below `min_magnitude`.

    The limits on the factor affect only the speed.
    """
    return tolerance * min(0.3, max(0.003, 0.7 * (min_magnitude / error) ** 2))


@inlined
def _find_min_magnitude(dual: Dual, bias: float, first: int, end: int) -> float:
    """Return the minimum absolute decision value of the held-out rows in [first, end)."""
    min_magnitude = np.inf
    for row in range(first, end):
        min_magnitude = min(min_magnitude, abs(bias - dual.gradient[row]))
    return min_magnitude


@inlined
def _get_exact_beta(fold: Fold, approximate: Dual, row: int) -> float:
    if approximate.low[row] < approximate.beta[row] < approximate.high[row] or approximate.beta[row] == 0.0:
        return approximate.beta[row]
    return fold.signs[row] * fold.costs[row]


@inlined
def _partition_rows(
    fold: Fold, approximate: Dual, bias: float, error: float, output_kind: int
) -> tuple[int, int, int]:
    """Order the rows: uncertain training, uncertain held-out, other support vectors. Return the 3 ends."""
    order = fold.order
    count = 0
    for row in range(fold.train_count):
        order[count] = row
        count += not abs(bias - approximate.gradient[row]) > error
    active_count = count
    for row in range(fold.train_count, fold.row_count):
        order[count] = row
        count += output_kind == VALUES or not abs(bias - approximate.gradient[row]) > error
    uncertain_end = count
    for row in range(fold.train_count):
        if (approximate.beta[row] != 0.0) & (abs(bias - approximate.gradient[row]) > error):
            order[count] = row
            count += 1
    return active_count, uncertain_end, count


@inlined
def _build_reduced_problem(
    fold: Fold, approximate: Dual, dual: Dual, active_count: int, uncertain_end: int, count: int
) -> None:
    """Initialise `dual` with the uncertain rows. The fixed support vectors become part of the target."""
    order = fold.order
    dual.bound_tolerance[0] = 0.0
    for index in range(dual.length):
        row = order[index] if index < active_count else 0
        sign = fold.signs[row] if index < active_count else 0.0
        beta = _get_exact_beta(fold, approximate, row) if index < active_count else 0.0
        initialise_row(dual, index, sign, fold.costs[row], beta)
    clear_kernel_cache(dual, max(count, dual.length))
    fixed_sum = compensation = size = 0.0
    for index in range(uncertain_end, count):
        beta = _get_exact_beta(fold, approximate, order[index])
        add_scaled(dual.target, get_kernel_row(dual, index), -beta, dual.length)
        size += abs(beta)
        beta -= compensation  # Kahan summation: an error here would leave a row just off its bound.
        compensation = (fixed_sum + beta) - fixed_sum - beta
        fixed_sum += beta
    restore_sum(dual, -fixed_sum, size, DOUBLE_ROUNDING)
    recompute_gradient(dual, True)


@inlined
def _certify_signs(dual: Dual, newton: Newton, first: int, end: int, tolerance: float) -> bool:
    """Run SMO until the signs of the rows in [first, end) are certified. Return whether they are."""
    while tolerance > smo.EXACT_TOLERANCE and smo.run_smo(dual, newton, tolerance):
        bias, error = smo.bound_error(dual, 0.0)
        min_magnitude = _find_min_magnitude(dual, bias, first, end)
        if min_magnitude > error:
            return True
        tolerance = _tighten_tolerance(tolerance, min_magnitude, error)
    return False


@compact_routine
def _refine_solution(
    fold: Fold, approximate: Dual, points: Matrix, rate: float, bias: float, error: float, tolerance: float,
    output_kind: int, result: Pointer,
) -> None:  # fmt: skip
    """Write the results that `error` leaves uncertain, or NaN. Copy the refined betas to `approximate`."""
    order = fold.order
    active_count, uncertain_end, count = _partition_rows(fold, approximate, bias, error, output_kind)
    for column in range(approximate.kernel.column_count):
        for index in range(count):
            fold.points[column][index] = points[column][order[index]]
    kernel = Kernel(POINTS, fold.points[0], fold.stride, approximate.kernel.column_count, rate, fold.cache)
    dual = view_dual(fold.dual, fold.stride, uncertain_end, uncertain_end, kernel)
    _build_reduced_problem(fold, approximate, dual, active_count, uncertain_end, count)
    has_signs = output_kind == SIGNS and _certify_signs(
        dual, fold.newton, active_count, uncertain_end, tolerance
    )
    if not (has_signs or smo.solve_exactly(dual, fold.newton)):
        result[0] = np.nan
        return
    for index in range(active_count):
        set_beta(approximate, order[index], dual.beta[index])
    if output_kind == OBJECTIVE:
        linear_part = dot(dual.beta, dual.target, dual.length)
        result[0] = (linear_part + dot(dual.beta, dual.gradient, dual.length)) / 2
    bias = smo.compute_bias(dual)
    for index in range(active_count, uncertain_end):
        value = bias - dual.gradient[index]
        result[order[index] - fold.train_count] = value if abs(value) > ZERO else 0.0


class GammaRule(NamedTuple):
    rule: int
    gamma: float  # if it is FIXED
    means: np.ndarray  # (folds, columns), of the training rows after scikit-learn's scaler
    variances: np.ndarray


class Stream(NamedTuple):
    points: Pointer = declare_floats("max_size * stride")  # scaled so that the kernel is 2^-d^2
    cache: Pointer = declare_floats("(train_count + 1) * stride")
    dual: Pointer = declare_floats("get_dual_size(stride, 0, 0)")


view_stream, get_stream_size = define_layout(Stream, "train_count, stride, max_size")


class Traversal(NamedTuple):
    max_size: int
    fold: Fold = declare_nested(view_fold, get_fold_size, "train_count, row_count, max_size")
    ones: Pointer = declare_floats("row_count")
    # Each stream's columns, in float64:
    points: Matrix = declare_matrix("stream_count * max_size", "pad_length(row_count)")
    streams: Matrix = as_singles(
        declare_buffers("stream_count", get_stream_size, "train_count, pad_length(row_count), max_size")
    )


view_traversal, get_traversal_size = define_layout(
    Traversal, "train_count, row_count, max_size, stream_count"
)


@jitable
def compute_gamma(gamma_rule: GammaRule, fold: int, columns: np.ndarray) -> float:
    if gamma_rule.rule != BY_VARIANCE:
        return gamma_rule.gamma if gamma_rule.rule == FIXED else 1 / len(columns)
    mean = spread = 0.0
    for column in columns:
        mean += gamma_rule.means[fold, column]
    mean /= len(columns)
    for column in columns:
        spread += gamma_rule.variances[fold, column] + (gamma_rule.means[fold, column] - mean) ** 2
    return 1 / spread if spread > 0 else 1.0


@inlined
def _get_dual(traversal: Traversal, stream: int, cursor: np.record) -> Dual:
    """Return the stream's float32 problem."""
    fold = traversal.fold
    points, cache, buffer = view_stream(
        traversal.streams[stream], fold.train_count, fold.stride, traversal.max_size
    )
    rows = Kernel(POINTS, points, fold.stride, cursor.column_count, 1.0, cache)
    return view_dual(buffer, fold.stride, fold.row_count, fold.train_count, rows)


@compact_routine
def _load_problem(
    problems: Problems, index: int, traversal: Traversal, subset_count: int, cursors: np.ndarray
) -> None:
    fold = traversal.fold
    fill_array(traversal.ones, 1.0, fold.stride)
    fill_array(fold.points[0], 0.0, traversal.max_size * fold.stride)
    load_labels(problems, index, fold.signs, fold.costs, fold.stride)
    for stream, cursor in enumerate(cursors):
        cursor.subset = subset_count * stream // len(cursors)
        cursor.end = subset_count * (stream + 1) // len(cursors)
        cursor.column_count = 0
        dual = _get_dual(traversal, stream, cursor)
        dual.bound_tolerance[0] = 0.0
        for row in range(dual.length):
            initialise_row(
                dual, row, fold.signs[row] if row < fold.train_count else 0.0, fold.costs[row], 0.0
            )


@compact_routine
def _load_subset(fold: Fold, dual: Dual, points: Matrix, gamma: float, cursor: np.record) -> None:
    cursor.rate = gamma / math.log(2)
    factor = np.sqrt(cursor.rate)
    scaled = as_matrix(dual.kernel.source, fold.stride)
    max_square = 0.0
    for block in iter_blocks(fold.stride):
        squares = 0.0
        for column in range(cursor.column_count):
            x = scaled[column][block] = points[column][block] * factor
            squares += x * x
        max_square = maximum(squares, max_square)
    # Rounding error of the points, the sum of squares, the series, the bounds and the sum of the betas.
    cursor.kernel_error = SINGLE_ROUNDING * (
        1.5 * np.sqrt(reduce_max(max_square)) + 0.4 * cursor.column_count + 12
    )
    clear_kernel_cache(dual, dual.length)
    recompute_gradient(dual, False)
    cursor.up_row = smo.select_up_row(dual)
    # Enough for C = 1. Beyond it, Newton steps are faster:
    cursor.remaining_steps = 32 + 3 * fold.train_count
    cursor.tolerance = FIRST_TOLERANCE / np.sqrt(fold.train_count * max(1, fold.row_count - fold.train_count))


@compact_routine
def _certify_subset(
    fold: Fold, dual: Dual, points: Matrix, output_kind: int, cursor: np.record, result: Pointer
) -> bool:
    """Write the subset's results and return True, or tighten the tolerance and return False."""
    gradient_error = cursor.kernel_error * (1.0 + restore_sum(dual, 0.0, 0.0, SINGLE_ROUNDING))
    recompute_gradient(dual, True)
    bias, error = smo.bound_error(dual, gradient_error)
    min_magnitude = _find_min_magnitude(dual, bias, fold.train_count, fold.row_count)
    for row in range(fold.train_count, fold.row_count):
        result[row - fold.train_count] = bias - dual.gradient[row]
    if output_kind == SIGNS and min_magnitude > error:
        return True
    cursor.tolerance = _tighten_tolerance(cursor.tolerance, min_magnitude, error)
    if output_kind == SIGNS and cursor.remaining_steps > 0 and cursor.tolerance > gradient_error:
        cursor.up_row = smo.select_up_row(dual)
        return False
    screening_radius = np.inf if output_kind == OBJECTIVE else error
    _refine_solution(
        fold, dual, points, cursor.rate, bias, screening_radius, cursor.tolerance, output_kind, result
    )
    return True


@compact_routine
def _run_streams(traversal: Traversal, cursors: np.ndarray, stream_count: int, busy_bits: int) -> int:
    """Step the busy streams until some converge or reach their step limit. Return those, as bits."""
    stopped_bits = 0
    while not stopped_bits:
        for stream in range(stream_count):
            cursor = cursors[stream]
            if busy_bits >> stream & 1:
                dual = _get_dual(traversal, stream, cursor)
                cursor.down_row = smo.select_down_row(dual, cursor.up_row, cursor.tolerance)
                cursor.remaining_steps -= 1
                stopped_bits |= ((cursor.down_row == smo.CONVERGED) | (cursor.remaining_steps <= 0)) << stream
        busy_bits &= ~stopped_bits
        for stream in range(stream_count):
            cursor = cursors[stream]
            if busy_bits >> stream & 1:
                cursor.step = smo.update_pair(
                    _get_dual(traversal, stream, cursor), cursor.up_row, cursor.down_row
                )
        for stream in range(stream_count):
            cursor = cursors[stream]
            if busy_bits >> stream & 1:
                dual = _get_dual(traversal, stream, cursor)
                cursor.up_row = smo.update_gradient(dual, cursor.up_row, cursor.down_row, cursor.step)
    return stopped_bits


@kernel
def _solve_batch(
    problems: Problems, subsets: ColumnSubsets, gamma_rule: GammaRule, output_kind: int, cursors: np.ndarray,
    buffer: np.ndarray, results: np.ndarray,
) -> None:  # fmt: skip
    subset_count, max_size = subsets.columns.shape
    for index in range(len(problems.folds)):
        row_count = problems.starts[index + 1] - problems.starts[index]
        traversal = view_traversal(
            get_pointer(buffer, LANES), problems.train_counts[index], row_count, max_size, len(cursors)
        )
        _load_problem(problems, index, traversal, subset_count, cursors)
        busy_bits = stopped_bits = (1 << len(cursors)) - 1
        while busy_bits:
            if not stopped_bits:
                stopped_bits = _run_streams(traversal, cursors, len(cursors), busy_bits)
            stream = find_lowest_bit(stopped_bits)
            stopped_bits &= stopped_bits - 1
            cursor = cursors[stream]
            points = as_matrix(traversal.points[stream * max_size], traversal.fold.stride)
            loaded_count = 0
            if cursor.column_count:
                result = get_result_pointer(results, problems, index, cursor.subset)
                if not _certify_subset(
                    traversal.fold, _get_dual(traversal, stream, cursor), points, output_kind, cursor, result
                ):
                    continue
                cursor.subset += 1
                if cursor.subset == cursor.end:
                    busy_bits ^= 1 << stream
                    continue
                loaded_count = subsets.shared[cursor.subset]
            cursor.column_count = subsets.sizes[cursor.subset]
            columns = subsets.columns[cursor.subset, : cursor.column_count]
            for depth in range(loaded_count, len(columns)):
                load_column(
                    problems, index, columns[depth], traversal.ones, points[depth], traversal.fold.stride
                )
            gamma = compute_gamma(gamma_rule, problems.folds[index], columns)
            _load_subset(traversal.fold, _get_dual(traversal, stream, cursor), points, gamma, cursor)


def solve_gaussian(
    problems: Problems, gamma_rule: GammaRule, output_kind: int, subsets: ColumnSubsets, output_count: int
) -> np.ndarray:
    """Return an array of shape (subsets, `output_count`), or raise UnsolvedError."""
    subset_count, max_size = subsets.columns.shape
    row_count = get_max_row_count(problems)
    stream_count = min(
        MAX_STREAMS, max(1, MAX_TOTAL_ROWS // row_count), math.ceil(subset_count / MIN_STREAM_LENGTH)
    )
    buffer = allocate_aligned(
        get_traversal_size(int(problems.train_counts.max()), row_count, max_size, stream_count)
    )
    results = np.full((subset_count, output_count), np.nan)
    _solve_batch(problems, subsets, gamma_rule, output_kind, np.zeros(stream_count, CURSOR), buffer, results)
    if np.isnan(results).any():
        raise UnsolvedError
    return results
