"""Run the interior-point solver on blocks of LANES subsets, until their held-out values are certified."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from svmselect.simd.jit import allocate_aligned, compact_routine, inlined, jitable, kernel, routine
from svmselect.simd.lanes import (
    LANES,
    Vector,
    as_scalars,
    double,
    get_pointer,
    maximum,
    minimum,
    single,
    sqrt,
    to_bits,
    where,
)
from svmselect.solvers.interior import certificate, newton
from svmselect.solvers.interior.newton import Problem, Workspace
from svmselect.solvers.problems import ColumnSubsets, Problems, Solver, get_max_test_count, get_result_pointer

# These affect only the speed. They come from a random search over sixteen real and simulated jobs.
COLD_SPREAD = 2.6
WARM_SPREAD = 8.5  # Times (held-out fraction)^0.2 / sqrt(rows).
INITIAL_GAP = 0.4  # Times the spread and the total cost.
SMOOTHING = 0.4  # Times the previous gap per row.
MIN_SLACK = 0.005  # Times the smoothing. A smaller slack would grow back too slowly.
ACTIVE_BAND = 4.5  # Times sqrt(gap / total cost).
DAMPING = 2e-7  # Times the maximum squared norm. It limits the condition number of the Newton system.
RADIUS_FACTOR = 2.5  # The certified radius is about the maximum norm times sqrt(this * gap).
MAX_STEPS = 30
MAX_CERTIFICATES = 3
# The limits of float32 betas.
MIN_RADIUS = 3e-4
MIN_GAP = 1e-10  # Times the total cost.

MIN_WIDTH = 2
TRIAL_FITS = 320  # If most of the first fits are not certified, the solver gives up on the batch.


class Task(NamedTuple):
    """One cross-validation."""

    problems: Problems
    max_train_count: int
    max_test_count: int
    pair_count: int  # of classes, and so of problems in each fold
    has_missing: bool
    tolerance: float  # see `Problem`


@inlined
def _find_min_magnitude(workspace: Workspace, problem: Problem, width: int) -> Vector:
    """Update `table_weights`, `single_z` and the held-out values. Return the minimum absolute value."""
    for i in range(width):
        workspace.table_weights[i] = workspace.z[i] * workspace.scale[i]
    for i in range(width + 1):
        workspace.single_z[i] = workspace.z[i]
    end = problem.train_count + problem.test_count
    newton.multiply_rows(workspace, problem, width, problem.train_count, end, workspace.test_values)
    min_magnitude = single(problem.tolerance)
    for index in range(problem.test_count):
        min_magnitude = minimum(abs(workspace.test_values[index]), min_magnitude)
    return min_magnitude


@inlined
def _solve_block(workspace: Workspace, problem: Problem, width: int, is_warm: bool) -> None:
    """Write `workspace.certified`. If `is_warm`, `workspace.z` holds the previous fold's solution."""
    train_count = active_count = problem.train_count
    for index in range(problem.test_count):
        workspace.certified[index] = math.nan
    for i in range(width + 1):
        workspace.z[i] = (
            where(abs(workspace.z[i]) < certificate.SINGLE_HUGE, workspace.z[i], 0.0)
            if is_warm
            else double(0.0)
        )
    warm_spread = WARM_SPREAD * (problem.test_count / train_count) ** 0.2 / math.sqrt(train_count)
    spread = warm_spread if is_warm else COLD_SPREAD
    cost_sum, max_norm = newton.initialise_rows(workspace, problem, width, single(spread))
    gap = single(cost_sum * spread * INITIAL_GAP)
    smoothing = gap * (SMOOTHING / train_count)
    damping = max_norm * max_norm * DAMPING
    radius_factor = max_norm * max_norm * RADIUS_FACTOR + 1.0
    gap_floor = (MIN_RADIUS / 30) ** 2 / radius_factor
    min_radius = min(MIN_RADIUS, problem.tolerance)
    certificate_count = 0
    is_refreshed = False
    for step in range(1, MAX_STEPS + 1):
        decrement = newton.compute_step(workspace, problem, width, active_count, smoothing, damping)
        smoothing = gap * (SMOOTHING / train_count)
        length = minimum(sqrt(gap / decrement), 1.0)
        band = sqrt(gap * (ACTIVE_BAND**2 / cost_sum))
        gap, active_count = newton.take_step(
            workspace, problem, width, active_count, length, smoothing * MIN_SLACK, band
        )
        gap = maximum(gap, gap_floor)

        # A certificate costs as much as a few steps, so it waits until it should succeed in every lane.
        may_wait = certificate_count == 0 and step < MAX_STEPS
        squared_radius = where(gap > cost_sum * MIN_GAP, gap * radius_factor, 0.0)
        if may_wait and to_bits(squared_radius > 1.0):
            continue
        required_radius = maximum(_find_min_magnitude(workspace, problem, width), min_radius)
        if may_wait and to_bits(squared_radius > required_radius * required_radius):
            if not is_refreshed:  # Remove the rounding error of the long first steps.
                for index in range(active_count):
                    certificate.compute_residual(workspace, problem, width, workspace.active[index])
                is_refreshed = True
            continue
        shift, radius, slope = certificate.bound_error(
            workspace, problem, width, active_count, cost_sum, double(max_norm)
        )
        uncertified_bits = certificate.certify_values(workspace, problem, shift, radius, slope)
        certificate_count += 1
        if certificate_count == MAX_CERTIFICATES or not uncertified_bits & to_bits(radius > min_radius * 0.3):
            return


@compact_routine
def _solve_any_width(workspace: Workspace, problem: Problem, width: int, is_warm: bool) -> None:
    _solve_block(workspace, problem, width, is_warm)


@routine
def _dispatch_width(workspace: Workspace, problem: Problem, width: int, is_warm: bool) -> None:
    """Pairs and triples, the largest searches, have unrolled code."""
    if width == 2:
        _solve_block(workspace, problem, np.int64(2), is_warm)
    elif width == 3:
        _solve_block(workspace, problem, np.int64(3), is_warm)
    else:
        _solve_any_width(workspace, problem, width, is_warm)


@compact_routine
def _load_table(problems: Problems, fold: int, width: int, workspace: Workspace) -> None:
    row_count = problems.table.shape[1]
    table = as_scalars(workspace.table)
    for index in range(width * LANES):
        column = max(0, workspace.columns[index])
        values = get_pointer(problems.table, LANES) + column * row_count
        centre = problems.centre[fold, column]
        fill_value = problems.fill_values[fold, column]
        for row in range(row_count):
            table[row * width * LANES + index] = (
                fill_value if np.isnan(values[row]) else values[row]
            ) - centre


@compact_routine
def _load_design(problems: Problems, fold: int, width: int, workspace: Workspace) -> None:
    for index in range(width * LANES):
        column = workspace.columns[index]
        as_scalars(workspace.scale)[index] = problems.scale[fold, column] if column >= 0 else 0.0
    for row in range(problems.table.shape[1]):
        design = workspace.design + row * width
        square = single(certificate.SINGLE_UNDERFLOW)
        for i in range(width):
            entry = design[i] = single(workspace.table[row * width + i] * workspace.scale[i])
            square += entry * entry
        workspace.norms[row] = sqrt(square * (1.0 + certificate.SINGLE_ROUNDING * (width + 8)))


@inlined
def _get_problem(task: Task, index: int) -> Problem:
    problems = task.problems
    first = problems.starts[index]
    train_count = problems.train_counts[index]
    return Problem(
        get_pointer(problems.rows, LANES) + first,
        get_pointer(problems.signs, LANES) + first,
        get_pointer(problems.costs, LANES) + first,
        train_count,
        problems.starts[index + 1] - first - train_count,
        task.tolerance,
    )


@jitable
def _get_layout_sizes(task: Task, subsets: ColumnSubsets) -> tuple[int, int, int, int, int]:
    max_width = max(MIN_WIDTH, subsets.columns.shape[1])
    return task.problems.table.shape[1], task.max_train_count, task.max_test_count, task.pair_count, max_width


@kernel
def _solve_batch(
    task: Task, subsets: ColumnSubsets, order: np.ndarray, buffer: np.ndarray, results: np.ndarray
) -> None:
    """Solve the subsets in `order`, which must sort them by size."""
    problems = task.problems
    sizes = _get_layout_sizes(task, subsets)
    columns = newton.view_workspace(get_pointer(buffer, LANES), *sizes, 0).columns
    fit_count = uncertified_count = 0
    for first in range(0, len(order), LANES):
        lane_count = min(LANES, len(order) - first)
        width = max(MIN_WIDTH, subsets.sizes[order[first + lane_count - 1]])
        for lane in range(LANES):
            subset = order[first + min(lane, lane_count - 1)]
            for i in range(width):
                columns[i * LANES + lane] = subsets.columns[subset, i] if i < subsets.sizes[subset] else -1
        for index in range(len(problems.folds)):
            pair = index % task.pair_count
            workspace = newton.view_workspace(get_pointer(buffer, LANES), *sizes, pair * (width + 1))
            if index == 0 or (pair == 0 and task.has_missing):  # Each fold has its own fill values.
                _load_table(problems, problems.folds[index], width, workspace)
            if pair == 0:
                _load_design(problems, problems.folds[index], width, workspace)
            problem = _get_problem(task, index)
            if problem.test_count == 0:
                continue
            _dispatch_width(workspace, problem, width, index >= task.pair_count)
            for lane in range(lane_count):
                result = get_result_pointer(results, problems, index, order[first + lane])
                total = 0.0
                for row in range(problem.test_count):
                    value = result[row] = as_scalars(workspace.certified)[row * LANES + lane]
                    total += value
                uncertified_count += np.isnan(total)
            fit_count += lane_count
        if fit_count >= TRIAL_FITS and 2 * uncertified_count > fit_count:
            return


def build_interior_solver(problems: Problems, tolerance: float = math.inf) -> Solver:
    """Return a solver that writes the values whose sign, and an error below `tolerance`, it can certify."""
    pair_count = int(np.count_nonzero(problems.folds == 0))
    has_missing = bool(np.isnan(problems.table).any())
    max_counts = int(problems.train_counts.max()), get_max_test_count(problems)
    return partial(_run_task, Task(problems, *max_counts, pair_count, has_missing, tolerance))


def _run_task(task: Task, subsets: ColumnSubsets, results: np.ndarray) -> None:
    order = np.argsort(subsets.sizes.astype(np.uint16), kind="stable")
    buffer = allocate_aligned(newton.get_workspace_size(*_get_layout_sizes(task, subsets)))
    _solve_batch(task, subsets, order, buffer, results)
