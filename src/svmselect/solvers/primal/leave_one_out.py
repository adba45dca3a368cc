"""Leave-one-out decision values, from the optimum on all rows.

A fold differs from the full problem in two ways. One row has cost 0. And the fold has its own scaling, which
in the units of the full problem turns the penalty |w|^2 into sum(h w^2), with one factor h for each column.
A bound certifies most signs; the other folds are solved from a warm start.
"""

import numpy as np

from svmselect.simd.jit import compact_routine, inlined, kernel
from svmselect.simd.lanes import LANES, Pointer, get_pointer, to_float
from svmselect.solvers.primal import active_set, solver
from svmselect.solvers.primal.active_set import State, Tolerances, Workspace
from svmselect.solvers.primal.descent import solve_problem
from svmselect.solvers.primal.solver import Precision, Traversal
from svmselect.solvers.problems import ColumnSubsets, Problems, get_result_pointer

SIGN_TOLERANCE = 1e-6  # 1,000 times the error of a verified solution.
NOT_IN_PROBLEM = -1


@inlined
def _find_anchor_row(workspace: Workspace, state: State, dimension: int) -> tuple[int, float]:
    """Return the active row whose alpha is farthest from its bounds, and that distance."""
    anchor = 0
    max_slack = 0.0
    for slot in range(dimension):
        alpha = to_float(workspace.slot_alphas[slot])
        slack = min(alpha, to_float(state.slot_costs[slot]) * (1 - SIGN_TOLERANCE) - alpha)
        if slack > max_slack:
            anchor = state.slot_rows[slot]
            max_slack = slack
    return anchor, max_slack


@compact_routine
def _certify_signs(
    traversal: Traversal,
    columns: np.ndarray,
    penalties: np.ndarray,
    train_indices: np.ndarray,
    result: Pointer,
) -> None:
    """Write the values whose signs are the same in their fold as on all rows.

    Let E = sum(w^2 (1 - h)^2 / h), and let row j's alpha be rho from its nearer bound. As subgradients are
    monotone, rescaling moves row i's value by at most E / rho + sqrt(E sum((x_i - x_j)^2 / h)).
    Leaving out a row changes nothing if its alpha is 0, and otherwise can only lower its margin.
    """
    workspace = traversal.workspace
    signs = workspace.columns[0]
    solver.write_values(traversal, len(columns) + 1, 0, len(train_indices))
    anchor, rho = _find_anchor_row(workspace, solver.get_state(traversal, len(columns)), len(columns) + 1)
    if not rho > SIGN_TOLERANCE * workspace.costs[anchor]:
        return
    for row, train_index in enumerate(train_indices):
        value = to_float(traversal.values[row])
        if (
            train_index != NOT_IN_PROBLEM
            and workspace.alphas[train_index] > 0.0
            and value * signs[train_index] > 0.0
        ):
            continue
        E = squared_distance = 0.0
        for depth, column in enumerate(columns):
            x = workspace.columns[depth + 1]
            h = penalties[row, column]
            inverse = 1 / h
            E += (to_float(workspace.solution[depth + 1]) * (1 - h)) ** 2 * inverse
            squared_distance += (
                to_float(x[traversal.train_count + row] - x[anchor] * signs[anchor]) ** 2 * inverse
            )
        if abs(value) > E / rho + np.sqrt(E * squared_distance) + SIGN_TOLERANCE:
            result[row] = value


@compact_routine
def _solve_fold(traversal: Traversal, columns: np.ndarray, penalties: np.ndarray, train_index: int) -> bool:
    """Solve one fold from a copy of the subset's optimum, and then restore the full problem."""
    workspace = traversal.workspace
    dimension = len(columns) + 1
    state = solver.get_state(traversal, max(len(columns), traversal.min_depth) + 1)
    solver.copy_state(workspace, state, solver.get_state(traversal, len(columns)), dimension)
    for depth, column in enumerate(columns):
        active_set.set_hessian(workspace, state, depth + 1, penalties[column], dimension)
    cost = workspace.costs[max(train_index, 0)]
    if train_index != NOT_IN_PROBLEM:
        active_set.set_side(workspace, state, train_index, active_set.ON_MARGIN, dimension)
        for slot in range(dimension):
            if state.slot_costs[slot] > 0.0 and state.slot_rows[slot] == train_index:
                active_set.drop_constraint(workspace, state, slot, active_set.ON_MARGIN, dimension)
        workspace.costs[train_index] = 0.0
    is_solved = solve_problem(workspace, state, dimension)
    workspace.costs[max(train_index, 0)] = cost
    for unknown in range(1, dimension):
        workspace.hessian[unknown] = 1.0
    return is_solved


@kernel
def _solve_all_folds(
    problems: Problems, subsets: ColumnSubsets, penalties: np.ndarray, tolerances: Tolerances,
    needs_values: bool, buffer: np.ndarray, results: np.ndarray,
) -> None:  # fmt: skip
    """Replace NaNs in `results` (subsets, problems x rows). Only signs are exact, unless `needs_values`.

    Each problem lists all rows of the table as held out. `penalties` is h, of shape (rows, columns).
    """
    subset_count, max_size = subsets.columns.shape
    fold_count = len(penalties)
    train_indices = np.empty(fold_count, np.int64)  # each row's index among the training rows
    for problem in range(len(problems.folds)):
        train_count = problems.train_counts[problem]
        train_indices.fill(NOT_IN_PROBLEM)
        for train_index in range(train_count):
            train_indices[problems.rows[problems.starts[problem] + train_index]] = train_index
        traversal = solver.view_traversal(
            get_pointer(buffer, LANES), train_count, train_count + fold_count, max_size, tolerances
        )
        depth = solver.NOT_LOADED
        for subset in range(subset_count):
            result = get_result_pointer(results, problems, problem, subset)
            depth = min(depth, subsets.shared[subset])
            is_solved = solver.solve_subset(problems, problem, subsets, subset, traversal, depth)
            depth = subsets.sizes[subset]
            columns = subsets.columns[subset, :depth]
            if is_solved and not needs_values:
                _certify_signs(traversal, columns, penalties, train_indices, result)
            for row in range(fold_count):
                if np.isnan(result[row]) and _solve_fold(
                    traversal, columns, penalties[row], train_indices[row]
                ):
                    solver.write_decisions(traversal, depth + 1, row, 1, result + row)


def solve_leave_one_out(
    problems: Problems, penalties: np.ndarray, needs_values: bool, precision: Precision,
    subsets: ColumnSubsets, results: np.ndarray,
) -> None:  # fmt: skip
    """Write each row's decision value in the fold that leaves it out; see `_solve_all_folds`."""
    buffer = solver.allocate_buffer(problems, precision, subsets)
    _solve_all_folds(problems, subsets, penalties, precision.tolerances, needs_values, buffer, results)
