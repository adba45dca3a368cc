"""Certify the held-out signs of wide, unrelated subsets on up to 16 rows, with one fold in each lane.

    minimise  a' Q a / 2 - sum(a)   with   0 <= a <= cost   and   sum(signs * a) = 0.

Q is signs * (the rows' inner products + a constant) * signs; on the constraint, the constant has no effect.
A fold's centring only shifts its bias, so the folds share each column's products. A held-out row has cost 0.
A row's *residual* is its sign times its decision value, minus 1.

Coordinate descent in float32 gives a start for primal-dual active-set steps in float64 (Hintermüller, Ito and
Kunisch 2002). Correctness does not depend on their convergence: the duality gap certifies each result.
"""

from typing import NamedTuple

import numpy as np

from svmselect.simd.jit import allocate_aligned, inlined, kernel
from svmselect.simd.lanes import (
    Pointer,
    Vector,
    VectorArray,
    as_matrix,
    as_scalars,
    as_vectors,
    double,
    get_pointer,
    maximum,
    minimum,
    single,
    sqrt,
    to_bits,
    where,
)
from svmselect.simd.layouts import as_singles, declare_vectors, define_layout
from svmselect.solvers.interior.certificate import DOUBLE_ROUNDING, NEAR_ZERO, SINGLE_HUGE
from svmselect.solvers.interior.newton import count_triangle
from svmselect.solvers.problems import ColumnSubsets, Problems

MAX_ROWS = 16
# These two affect only the speed.
SWEEP_COUNT = 8
RELAXATION = 1.3
RIDGE = 1e-12  # Relative to the diagonal. It keeps a singular system finite.
TRIANGLE_SIZE = (MAX_ROWS + 3) * (MAX_ROWS + 4) // 2
MAX_STEPS = 5
MAX_COLUMNS = 20_000  # Each takes a kilobyte.
ENTRY_BLOCK = 4


class Workspace(NamedTuple):
    """Arrays of vectors, with one fold in each lane. Triangles are packed by rows."""

    costs: VectorArray
    q: VectorArray = declare_vectors("TRIANGLE_SIZE", "MAX_ROWS")  # Q, two right-hand sides and an unused row
    factor: VectorArray = declare_vectors("TRIANGLE_SIZE", "MAX_ROWS")  # the free rows' Cholesky factor
    is_free: VectorArray = declare_vectors("MAX_ROWS", "MAX_ROWS")
    inverse_pivots: VectorArray = declare_vectors("MAX_ROWS", "MAX_ROWS")  # 0 for a row at a bound
    alphas: VectorArray = declare_vectors("MAX_ROWS", "MAX_ROWS")
    residuals: VectorArray = declare_vectors("MAX_ROWS", "MAX_ROWS")
    error: VectorArray = declare_vectors("1", "MAX_ROWS")
    single_q: VectorArray = as_singles(declare_vectors("MAX_ROWS * MAX_ROWS", "MAX_ROWS"))
    single_alphas: VectorArray = as_singles(declare_vectors("MAX_ROWS", "MAX_ROWS"))
    single_costs: VectorArray = as_singles(declare_vectors("MAX_ROWS", "MAX_ROWS"))
    gradient: VectorArray = as_singles(declare_vectors("MAX_ROWS", "MAX_ROWS"))
    step_sizes: VectorArray = as_singles(declare_vectors("MAX_ROWS", "MAX_ROWS"))


view_workspace, get_workspace_size = define_layout(Workspace)


@inlined
def _run_coordinate_descent(workspace: Workspace, signs: Pointer, row_count: int, constant: Vector) -> None:
    """Write initial alphas. The constant in Q is the penalty of an augmented Lagrangian for the bias."""
    for row in range(row_count):
        for other in range(row + 1):
            entry = single(workspace.q[count_triangle(row) + other])
            workspace.single_q[row * MAX_ROWS + other] = workspace.single_q[other * MAX_ROWS + row] = entry
        workspace.step_sizes[row] = RELAXATION / workspace.single_q[row * MAX_ROWS + row]
        workspace.single_alphas[row] = 0.0
        workspace.gradient[row] = -1.0
    bias = imbalance = workspace.single_costs[0] * 0.0
    for _ in range(SWEEP_COUNT):
        for row in range(row_count):
            old = workspace.single_alphas[row]
            trial_alpha = old - (workspace.gradient[row] + bias * signs[row]) * workspace.step_sizes[row]
            alpha = minimum(maximum(trial_alpha, 0.0), workspace.single_costs[row])
            workspace.single_alphas[row] = alpha
            change = alpha - old
            imbalance += change * signs[row]
            for other in range(MAX_ROWS):
                workspace.gradient[other] += workspace.single_q[row * MAX_ROWS + other] * change
        bias += single(constant) * imbalance
    for row in range(row_count):
        at_cost = workspace.single_alphas[row] >= workspace.single_costs[row]
        workspace.alphas[row] = where(at_cost, workspace.costs[row], double(workspace.single_alphas[row]))
        workspace.residuals[row] = 0.0


@inlined
def _compute_residuals(workspace: Workspace, signs: Pointer, row_count: int, bias: Vector) -> None:
    for row in range(row_count):
        offset = count_triangle(row)
        alpha = workspace.alphas[row]
        residual = workspace.q[offset + row] * alpha + bias * signs[row] - 1.0
        for other in range(row):
            residual += workspace.q[offset + other] * workspace.alphas[other]
            workspace.residuals[other] += workspace.q[offset + other] * alpha
        workspace.residuals[row] = residual


@inlined
def _predict_active_set(workspace: Workspace, signs: Pointer, row_count: int) -> Vector:
    """Zero the alphas predicted to be free, and write their right-hand sides. Return sum(signs * alphas)."""
    imbalance = bound_sum = workspace.costs[0] * 0.0
    for row in range(row_count):
        trial_alpha = workspace.alphas[row] - workspace.residuals[row] * double(workspace.step_sizes[row])
        workspace.is_free[row] = where((trial_alpha > 0.0) & (trial_alpha < workspace.costs[row]), 1.0, 0.0)
        workspace.alphas[row] = where(trial_alpha >= workspace.costs[row], workspace.costs[row], 0.0)
        workspace.residuals[row] = -1.0
        imbalance += workspace.alphas[row] * signs[row]
        bound_sum += workspace.alphas[row]
    if to_bits(bound_sum > 0.0):
        _compute_residuals(workspace, signs, row_count, workspace.costs[0] * 0.0)
    for row in range(row_count):
        workspace.q[count_triangle(row_count) + row] = -workspace.residuals[row]
        workspace.q[count_triangle(row_count + 1) + row] = signs[row]
    return imbalance


@inlined
def _factorise_free_rows(workspace: Workspace, row_count: int) -> None:
    """Compute the Cholesky factor, two rows at a time, and forward-solve the right-hand sides."""
    for column in range(row_count):
        offset = count_triangle(column)
        diagonal = workspace.q[offset + column] * (1.0 + RIDGE)
        for k in range(column):
            diagonal -= workspace.factor[offset + k] * workspace.factor[offset + k]
        inverse = where(workspace.is_free[column] > 0.0, 1.0 / sqrt(diagonal), 0.0)
        workspace.inverse_pivots[column] = inverse
        for row in range(column + 1, row_count + 2, 2):
            upper = count_triangle(row)
            lower = count_triangle(row + 1)
            first = workspace.q[upper + column]
            second = workspace.q[lower + column]
            for k in range(column):
                first -= workspace.factor[upper + k] * workspace.factor[offset + k]
                second -= workspace.factor[lower + k] * workspace.factor[offset + k]
            workspace.factor[upper + column] = first * inverse
            workspace.factor[lower + column] = second * inverse


@inlined
def _take_step(workspace: Workspace, signs: Pointer, row_count: int) -> Vector:
    """Solve for the free alphas, and recompute the residuals. Return the bias."""
    imbalance = _predict_active_set(workspace, signs, row_count)
    _factorise_free_rows(workspace, row_count)
    targets = workspace.factor + count_triangle(row_count)
    solved_signs = workspace.factor + count_triangle(row_count + 1)
    norm = workspace.costs[0] * 0.0
    for row in range(row_count):
        imbalance += solved_signs[row] * targets[row]
        norm += solved_signs[row] * solved_signs[row]
    bias = where(norm > 0.0, imbalance / norm, 0.0)
    for row in range(row_count):
        targets[row] -= bias * solved_signs[row]
    for row in range(row_count - 1, -1, -1):
        alpha = targets[row] * workspace.inverse_pivots[row]
        workspace.alphas[row] += alpha
        for earlier_index in range(row - 1, -1, -1):
            targets[earlier_index] -= workspace.factor[count_triangle(row) + earlier_index] * alpha
    _compute_residuals(workspace, signs, row_count, bias)
    return bias


@inlined
def _bound_error(workspace: Workspace, signs: Pointer, row_count: int, width: int, bias: Vector) -> Vector:
    """Return a bound on the error of every decision value; see `interior/certificate.py`.

    Here w is computed from the alphas, so r = 0. The bias must be bounded by an anchor.
    """
    gap = rho = alpha_sum = cost_sum = imbalance = max_square = workspace.costs[0] * 0.0
    for row in range(row_count):
        alpha, cost, residual = workspace.alphas[row], workspace.costs[row], workspace.residuals[row]
        slack = minimum(alpha, cost - alpha)
        gap += where(slack >= 0.0, (alpha - where(residual < 0.0, cost, 0.0)) * residual, SINGLE_HUGE)
        rho = maximum(slack, rho)
        alpha_sum += alpha
        cost_sum += cost
        imbalance += alpha * signs[row]
        max_square = maximum(workspace.q[count_triangle(row) + row], max_square)
    rounding = DOUBLE_ROUNDING * (width + row_count + 8)
    residual_error = (max_square * alpha_sum + abs(bias) + 1.0) * rounding
    gap += residual_error * cost_sum
    bias_error = abs(imbalance) + alpha_sum * rounding
    max_norm = sqrt(max_square)
    error = bias_error * max_norm
    distance = error + sqrt(gap * 1.1)
    anchor_error = where(rho > bias_error * 10.0, (gap * 2.3 + error * error * 0.3) / rho, SINGLE_HUGE)
    return max_norm * distance * 2.0 + anchor_error + residual_error * 2.0


class PackedFolds(NamedTuple):
    """A binary problem with up to MAX_ROWS folds."""

    products: np.ndarray  # (columns + 1, triangle): of each two rows' signed values; the last has their signs
    weights: np.ndarray  # (columns, folds): the squared scale
    constants: np.ndarray  # (columns, folds): each column's term of the constant in Q
    signs: np.ndarray  # (rows,)
    costs: np.ndarray  # (rows, folds)
    held_out: np.ndarray  # (values, 2): the row and the fold of each value in the output


@inlined
def _compute_q(workspace: Workspace, packed: PackedFolds, subsets: ColumnSubsets, subset: int) -> Vector:
    """Write the subset's Q, and return its constant."""
    columns = get_pointer(subsets.columns, 1) + subset * subsets.columns.shape[1]
    weights = as_vectors(get_pointer(packed.weights, MAX_ROWS))
    constants = as_vectors(get_pointer(packed.constants, MAX_ROWS))
    entry_count = packed.products.shape[1]
    constant = workspace.costs[0] * 0.0
    for index in range(subsets.sizes[subset]):
        constant += constants[columns[index]]
    for first in range(0, entry_count, ENTRY_BLOCK):
        products = as_matrix(get_pointer(packed.products, 1) + first, entry_count)
        signs = products[len(packed.weights)]
        a, b, c, d = constant * signs[0], constant * signs[1], constant * signs[2], constant * signs[3]
        for index in range(subsets.sizes[subset]):
            weight = weights[columns[index]]
            entries = products[columns[index]]
            a += weight * entries[0]
            b += weight * entries[1]
            c += weight * entries[2]
            d += weight * entries[3]
        target = workspace.q + first
        target[0], target[1], target[2], target[3] = a, b, c, d
    return constant


@kernel
def _solve_batch(packed: PackedFolds, subsets: ColumnSubsets, buffer: np.ndarray, values: np.ndarray) -> None:
    workspace = view_workspace(get_pointer(buffer, MAX_ROWS), as_vectors(get_pointer(packed.costs, MAX_ROWS)))
    signs = get_pointer(packed.signs, 1)
    row_count = len(packed.signs)
    for row in range(row_count):
        workspace.single_costs[row] = workspace.costs[row]
    for subset in range(len(values)):
        _run_coordinate_descent(workspace, signs, row_count, _compute_q(workspace, packed, subsets, subset))
        for _ in range(MAX_STEPS):
            bias = _take_step(workspace, signs, row_count)
            workspace.error[0] = _bound_error(workspace, signs, row_count, subsets.sizes[subset], bias)
            uncertified_count = 0
            for index in range(len(packed.held_out)):
                row, fold = packed.held_out[index, 0], packed.held_out[index, 1]
                value = (as_scalars(workspace.residuals + row)[fold] + 1.0) * signs[row]
                is_certified = abs(value) > as_scalars(workspace.error)[fold] + NEAR_ZERO
                values[subset, index] = value if is_certified else values[subset, index]
                uncertified_count += np.isnan(values[subset, index])
            if uncertified_count == 0:
                break


def is_applicable(problems: Problems) -> bool:
    """Return whether `problems` is binary and small enough, with no missing value and no repeated row."""
    column_count, row_count = problems.table.shape
    is_small = row_count <= MAX_ROWS and column_count <= MAX_COLUMNS
    used = np.split(problems.rows, problems.starts[1:-1])
    has_few_folds = len(problems.folds) == len(problems.scale) <= MAX_ROWS
    repeats_rows = any(len(set(rows)) < len(rows) for rows in used)
    return is_small and has_few_folds and not repeats_rows and not np.isnan(problems.table).any()


class FoldLaneSolver:
    def __init__(self, problems: Problems, signs: np.ndarray) -> None:
        """`signs` are those of the table's rows."""
        column_count, row_count = problems.table.shape
        fold_count = len(problems.folds)
        centred = problems.table - problems.table.mean(axis=1, keepdims=True)
        signed = np.vstack([centred, np.ones(row_count)]) * signs
        first, second = np.tril_indices(row_count)
        products = allocate_aligned((column_count + 1, -(-len(first) // ENTRY_BLOCK) * ENTRY_BLOCK))
        products[:, : len(first)] = signed[:, first] * signed[:, second]
        # Unused lanes repeat the first fold.
        folds = np.where(np.arange(MAX_ROWS) < fold_count, np.arange(MAX_ROWS), 0)
        weights, constants = allocate_aligned((2, column_count, MAX_ROWS))
        weights[:] = problems.scale[folds].T ** 2
        constants[:] = weights * (np.square(signed[:-1]).mean(axis=1, keepdims=True) / row_count)
        costs = allocate_aligned((row_count, MAX_ROWS))
        held_out = np.zeros((int((np.diff(problems.starts) - problems.train_counts).sum()), 2), np.int64)
        for lane, fold in enumerate(folds):
            row_range = slice(problems.starts[fold], problems.starts[fold + 1])
            costs[problems.rows[row_range], lane] = problems.costs[row_range]
            test = problems.rows[row_range][problems.train_counts[fold] :]
            held_out[problems.output_offsets[fold] + np.arange(len(test))] = np.c_[
                test, np.full(len(test), fold)
            ]
        self.packed = PackedFolds(products, weights, constants, np.array(signs, float), costs, held_out)

    def __call__(self, subsets: ColumnSubsets, values: np.ndarray) -> None:
        _solve_batch(self.packed, subsets, allocate_aligned(get_workspace_size()), values)
