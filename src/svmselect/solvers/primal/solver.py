"""Solve a batch of subsets with the primal solver, warm-starting each from the longest shared prefix.

On very many rows, most steps run on a sample that favours the rows near the margin.

A row at distance r from the margin is drawn with probability p = min(1, band / r), and its cost is divided by
p. The sums over the rows inside the margin start from all rows, so the initial gradient is exact and only the
breakpoints are estimated. The result is only a warm start: the final steps use all rows.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from svmselect.simd.arrays import combine_rows, copy_array, fill_array
from svmselect.simd.jit import allocate_aligned, compact_routine, inlined, jitable, kernel
from svmselect.simd.lanes import (
    DOUBLE_DOUBLE,
    LANES,
    Matrix,
    Number,
    Pointer,
    find_lowest_bit,
    get_pointer,
    iter_blocks,
    maximum,
    minimum,
    pad_length,
    reduce_max,
    reduce_sum,
    to_bits,
    to_float,
    where,
)
from svmselect.simd.layouts import (
    declare_buffers,
    declare_derived,
    declare_floats,
    declare_integers,
    declare_nested,
    define_layout,
)
from svmselect.solvers.primal import descent
from svmselect.solvers.primal.active_set import (
    State,
    Tolerances,
    Workspace,
    add_unknown,
    get_state_size,
    get_workspace_size,
    view_state,
    view_workspace,
)
from svmselect.solvers.problems import (
    ZERO,
    ColumnCache,
    ColumnSubsets,
    Problems,
    Solver,
    clear_cache,
    get_cache_size,
    get_max_test_count,
    get_result_pointer,
    get_signed_column,
    load_labels,
    run_solvers,
    view_cache,
)

BAND_STRIDE = 8  # The band is fitted to every eighth block of rows.
MAX_BAND_STEPS = 12  # Each can narrow the band 16-fold, which is enough to separate tied rows.
INITIAL_STEPS = 2  # On all rows, to set the scale of z.
MAX_SAMPLES = 5  # Each reduces the distance to the optimum about tenfold.
MIN_KERNEL_SCALE = 1e-3  # If cost |x|^2 is below this, exact decision values can be below ZERO.
CACHED_COLUMNS = 32  # Enough for any search of all subsets.
MAX_STORED_DEPTHS = 24  # For larger subsets, the first depths share one state.
OBJECTIVE, BIAS, FIRST_WEIGHT = range(3)  # The layout of a fit in the results.
NOT_LOADED = -1  # The depth before a problem's first subset.
MAX_FINE_TABLE_SIZE = 8000  # In larger tables, the finer perturbation can fail to separate tied rows.


@jitable
def _compute_sample_capacity(train_count: int, max_dimension: int) -> int:
    """Return the maximum sample size, or 0 if there are too few rows for sampling to save time."""
    return pad_length(train_count // 8) if train_count >= 4000 + 300 * max_dimension else 0


class Sample(NamedTuple):
    max_dimension: int
    capacity: int = declare_derived("_compute_sample_capacity(train_count, max_dimension)")
    rows: Pointer = declare_integers("capacity")
    residuals: Pointer = declare_floats("capacity")
    sides: Pointer = declare_floats("capacity")
    workspace: Pointer = declare_floats("get_workspace_size(capacity, capacity, max_dimension)")


view_sample, get_sample_size = define_layout(Sample, "train_count, max_dimension")


@inlined
def _fit_band(workspace: Workspace, state: State, expected_count: int) -> Number:
    """Return the band for which about `expected_count` rows are drawn."""
    band = state.z[0] * 0.0 + 1.0
    for _ in range(MAX_BAND_STEPS):
        probabilities = 0.0
        for first in range(0, workspace.length, BAND_STRIDE * LANES):
            probabilities += minimum(band / abs(state.residuals[first:]), 1.0)
        ratio = expected_count / (BAND_STRIDE * reduce_sum(probabilities))
        band *= ratio
        if abs(ratio - 1.0) < 0.1:
            break
    return band


@inlined
def _draw_sample(
    workspace: Workspace, state: State, sample: Sample, band: Number, seed: int, dimension: int
) -> int:
    """Write the active rows and a sample of the others to `sample.rows`. Return their count."""
    sample_size = 0
    for slot in range(dimension):
        if state.slot_costs[slot] > 0.0:
            sample.rows[sample_size] = state.slot_rows[slot]
            state.slot_rows[slot] = sample_size
            sample_size += 1
    for block in iter_blocks(workspace.length):
        # Other rows' perturbations serve as random numbers.
        noise = abs(workspace.perturbations[(block.start + seed * LANES) % workspace.length :])
        is_near = abs(state.residuals[block]) * noise < band * workspace.tolerances.perturbation
        drawn_bits = to_bits(is_near & (abs(state.sides[block]) > 0.0))
        while drawn_bits and sample_size < sample.capacity:
            sample.rows[sample_size] = block.start + find_lowest_bit(drawn_bits)
            drawn_bits &= drawn_bits - 1
            sample_size += 1
    return sample_size


@inlined
def _run_sample_descent(
    workspace: Workspace, state: State, sample: Sample, seed: int, dimension: int
) -> bool:
    """Return whether the new iterate is usable. The residuals, the sides and their sums become stale."""
    band = _fit_band(workspace, state, sample.capacity // 2)
    sample_size = _draw_sample(workspace, state, sample, band, seed, dimension)
    fill_array(sample.workspace, 0.0, get_workspace_size(sample_size, sample_size, sample.max_dimension))
    fill_array(sample.sides, 0.0, sample_size)
    fill_array(sample.residuals, 0.0, sample_size)
    sample_workspace = view_workspace(
        sample.workspace, sample_size, sample_size, sample.max_dimension, workspace.tolerances
    )
    copy_array(sample_workspace.hessian, workspace.hessian, dimension)
    for index in range(sample_size):
        row = sample.rows[index]
        sample_workspace.costs[index] = workspace.costs[row] * maximum(abs(state.residuals[row]) / band, 1.0)
        sample.residuals[index] = state.residuals[row]
        sample.sides[index] = state.sides[row]
        for unknown in range(dimension):
            sample_workspace.columns[unknown][index] = workspace.columns[unknown][row]
    sample_state = State(
        state.z, state.margin_count, state.inside_cost, state.inside_sum, state.slot_costs, state.slot_rows,
        sample.residuals, sample.sides, state.P, state.M,
    )  # fmt: skip
    is_usable = descent.run_descent(sample_workspace, sample_state, dimension, 100 + 50 * dimension)
    for slot in range(dimension):
        if state.slot_costs[slot] > 0.0:
            state.slot_rows[slot] = sample.rows[state.slot_rows[slot]]
            state.slot_costs[slot] = workspace.costs[state.slot_rows[slot]]
    return is_usable


@compact_routine
def _descend_on_samples(workspace: Workspace, state: State, sample: Sample, dimension: int) -> None:
    """Move `state` close to the optimum."""
    max_steps = int(INITIAL_STEPS)  # For a literal, Numba would compile a second copy of the routine.
    if descent.run_descent(workspace, state, dimension, max_steps):
        return
    for seed in range(1, MAX_SAMPLES + 1):
        if not _run_sample_descent(workspace, state, sample, seed, dimension):
            descent.reset_state(workspace, state, dimension)
            return
        estimate = state.inside_cost[0]
        descent.recompute_residuals(workspace, state, dimension)
        if abs(state.inside_cost[0] - estimate) < estimate * descent.MAX_ERROR:
            return


class Traversal(NamedTuple):
    tolerances: Tolerances
    train_count: int
    row_count: int
    max_size: int
    workspace: Workspace = declare_nested(
        view_workspace, get_workspace_size, "train_count, row_count, max_size + 1", "tolerances"
    )
    sample: Sample = declare_nested(view_sample, get_sample_size, "train_count, max_size + 1")
    cache: ColumnCache = declare_nested(view_cache, get_cache_size, "CACHED_COLUMNS, pad_length(row_count)")
    values: Pointer = declare_floats("row_count - train_count")  # of the held-out rows
    min_depth: int = declare_derived("max(0, max_size - MAX_STORED_DEPTHS)")
    # One for each depth from `min_depth` on, and a spare for leave-one-out:
    states: Matrix = declare_buffers(
        "max_size - min_depth + 2", get_state_size, "train_count, pad_length(max_size + 1), max_size + 1"
    )


view_traversal, get_traversal_size = define_layout(Traversal, "train_count, row_count, max_size")


@inlined
def get_state(traversal: Traversal, depth: int) -> State:
    buffer = traversal.states[max(0, depth - traversal.min_depth)]
    return view_state(buffer, traversal.workspace.length, traversal.workspace.width, traversal.max_size + 1)


@inlined
def copy_state(workspace: Workspace, target: State, source: State, dimension: int) -> None:
    # Up to the end of P:
    copy_array(
        target.z, source.z, get_state_size(workspace.length, workspace.width, 0) + dimension * workspace.width
    )
    copy_array(target.M[0], source.M[0], dimension * workspace.width)


@compact_routine
def _load_problem(problems: Problems, problem: int, traversal: Traversal) -> None:
    workspace = traversal.workspace
    fill_array(
        workspace.gradient,
        0.0,
        get_workspace_size(traversal.train_count, traversal.row_count, traversal.max_size + 1),
    )
    load_labels(problems, problem, workspace.columns[0], workspace.costs, pad_length(traversal.row_count))
    fill_array(workspace.hessian, 1.0, workspace.width)
    workspace.hessian[0] = 0.0
    workspace.magnitudes[0] = 1.0
    noise = 1
    for row in range(workspace.length):
        noise = noise * 48271 % (2**31 - 1)  # Park and Miller's generator
        workspace.perturbations[row] = workspace.tolerances.perturbation * (noise / 2**30 - 1.0)
    clear_cache(traversal.cache)


@inlined
def _add_column(traversal: Traversal, values: Pointer, depth: int) -> None:
    """Derive the state at `depth` from its parent's, by appending the column `values`."""
    workspace = traversal.workspace
    if depth > traversal.min_depth:
        copy_state(workspace, get_state(traversal, depth), get_state(traversal, depth - 1), depth)
    copy_array(workspace.columns[depth], values, traversal.row_count)
    magnitudes = 0.0
    for block in iter_blocks(workspace.length):
        magnitudes = maximum(magnitudes, where(workspace.costs[block] > 0.0, abs(values[block]), 0.0))
    workspace.magnitudes[depth] = reduce_max(magnitudes)
    for later in range(depth + 1, pad_length(depth + 1)):
        workspace.magnitudes[later] = 0.0
    add_unknown(workspace, get_state(traversal, depth), depth + 1)


@inlined
def solve_subset(
    problems: Problems, problem: int, subsets: ColumnSubsets, subset: int, traversal: Traversal, depth: int
) -> bool:
    """Solve one problem for one subset, starting from the state of its first `depth` columns."""
    workspace = traversal.workspace
    size = subsets.sizes[subset]
    if depth == NOT_LOADED:
        _load_problem(problems, problem, traversal)
    if depth < traversal.min_depth:
        depth = 0
        descent.reset_state(workspace, get_state(traversal, 0), 1)
    while True:
        if depth < size:
            column = subsets.columns[subset, depth]
            depth += 1
            _add_column(
                traversal,
                get_signed_column(traversal.cache, problems, problem, column, workspace.columns[0]),
                depth,
            )
        # A prefix is solved only if the next subset starts from it.
        if depth == size or (depth == subsets.shared[subset + 1] and depth >= traversal.min_depth):
            if traversal.sample.capacity:
                _descend_on_samples(workspace, get_state(traversal, depth), traversal.sample, depth + 1)
            is_solved = descent.solve_problem(workspace, get_state(traversal, depth), depth + 1)
            if depth == size:
                return is_solved


@inlined
def write_values(traversal: Traversal, dimension: int, first: int, count: int) -> None:
    """Compute `count` held-out values from row `first` on. The last vector may read into the next array."""
    for block in iter_blocks(count):
        rows = slice(traversal.train_count + first + block.start, None)
        traversal.values[block] = combine_rows(
            traversal.workspace.columns, rows, traversal.workspace.solution, dimension
        )


@inlined
def write_decisions(traversal: Traversal, dimension: int, first: int, count: int, result: Pointer) -> None:
    """Write the decision values of `count` held-out rows, with rounding-level values set to exactly zero."""
    workspace = traversal.workspace
    squared_length = 0.0
    for unknown in range(1, dimension):
        squared_length += to_float(workspace.magnitudes[unknown] * workspace.magnitudes[unknown])
    kernel_scale = squared_length * to_float(reduce_max(workspace.costs[:]))
    is_tiny = 0.0 < kernel_scale < MIN_KERNEL_SCALE
    zero = ZERO * kernel_scale / MIN_KERNEL_SCALE if is_tiny else ZERO
    write_values(traversal, dimension, first, count)
    for row in range(count):
        value = to_float(traversal.values[row])
        result[row] = value if abs(value) > zero else 0.0
        if is_tiny and abs(value) < workspace.tolerances.min_value:
            result[0] = np.nan


@compact_routine
def _write_fit(workspace: Workspace, dimension: int, result: Pointer) -> None:
    z = workspace.solution
    losses = 0.0
    for block in iter_blocks(workspace.length):
        slack = 1.0 - combine_rows(workspace.columns, block, z, dimension)
        # Rounding error on the margin, times a large cost, could dominate the objective.
        losses += where(slack > ZERO, slack, 0.0) * workspace.costs[block]
    objective = reduce_sum(losses)
    for unknown in range(1, dimension):
        objective += 0.5 * z[unknown] * z[unknown]
        result[FIRST_WEIGHT + unknown - 1] = to_float(z[unknown])
    result[OBJECTIVE] = to_float(objective)
    result[BIAS] = to_float(z[0])


@kernel
def solve_batch(
    problems: Problems, subsets: ColumnSubsets, tolerances: Tolerances, returns_fits: bool,
    buffer: np.ndarray, results: np.ndarray,
) -> None:  # fmt: skip
    """Replace NaNs in `results` (subsets, outputs) with verified decision values, or with fits."""
    subset_count, max_size = subsets.columns.shape
    for problem in range(len(problems.folds)):
        train_count = problems.train_counts[problem]
        row_count = problems.starts[problem + 1] - problems.starts[problem]
        traversal = view_traversal(get_pointer(buffer, LANES), train_count, row_count, max_size, tolerances)
        depth = NOT_LOADED
        for subset in range(subset_count):
            result = get_result_pointer(results, problems, problem, subset)
            depth = min(depth, subsets.shared[subset])
            if not np.isnan(result[0]):
                continue
            is_solved = solve_subset(problems, problem, subsets, subset, traversal, depth)
            depth = subsets.sizes[subset]
            if is_solved and returns_fits:
                _write_fit(traversal.workspace, depth + 1, result)
            elif is_solved:
                write_decisions(traversal, depth + 1, 0, row_count - train_count, result)


class Precision(NamedTuple):
    dtype: np.dtype
    tolerances: Tolerances


# `rounding` is 1,000 times the machine epsilon. `perturbation` must separate hundreds of tied rows by more
# than that, and yet seldom change the active set.
_COARSE = Tolerances(rounding=1e-13, stationarity=1e-9, perturbation=1e-6, min_value=1e-6)
PRECISIONS = (
    Precision(np.dtype(np.float64), _COARSE),
    Precision(np.dtype(np.float64), _COARSE._replace(perturbation=1e-9)),
    Precision(
        DOUBLE_DOUBLE, Tolerances(rounding=1e-28, stationarity=1e-18, perturbation=1e-19, min_value=0.0)
    ),
)


def list_precisions(problems: Problems) -> tuple[Precision, ...]:
    """Return the precisions to try. Data rounded to six digits need the finer perturbation, so it leads."""
    coarse, fine, last = PRECISIONS
    return (fine, coarse, last) if problems.table.size <= MAX_FINE_TABLE_SIZE else PRECISIONS


def allocate_buffer(problems: Problems, precision: Precision, subsets: ColumnSubsets) -> np.ndarray:
    train_count = int(problems.train_counts.max())
    size = get_traversal_size(
        train_count, train_count + get_max_test_count(problems), subsets.columns.shape[1]
    )
    return allocate_aligned(size, precision.dtype)


def _solve_values(
    problems: Problems, precision: Precision, returns_fits: bool, subsets: ColumnSubsets, results: np.ndarray
) -> None:
    buffer = allocate_buffer(problems, precision, subsets)
    solve_batch(problems, subsets, precision.tolerances, returns_fits, buffer, results)


def prefetch_kernel(problems: Problems, subsets: ColumnSubsets) -> None:
    """Compile this solver in the background, because every search needs it after the first solver."""
    solve_batch.prefetch(problems, subsets, _COARSE, False, np.empty(0), np.empty((0, 0)))


def build_primal_solvers(problems: Problems, *, returns_fits: bool = False) -> list[Solver]:
    """Return one solver for each precision. Each solves the problems whose first result is NaN."""
    return [
        partial(_solve_values, problems, precision, returns_fits) for precision in list_precisions(problems)
    ]


def fit_subsets(problems: Problems, subsets: ColumnSubsets) -> np.ndarray:
    """Return (subsets, problems, values): the objective, the bias, and the weights of the scaled columns."""
    problem_count = len(problems.folds)
    value_count = FIRST_WEIGHT + subsets.columns.shape[1]
    fits = np.zeros((len(subsets.sizes), problem_count, value_count))
    fits[:, :, 0] = np.nan
    fit_problems = problems._replace(output_offsets=np.arange(problem_count) * value_count)
    run_solvers(build_primal_solvers(fit_problems, returns_fits=True), subsets, fits.reshape(len(fits), -1))
    return fits
