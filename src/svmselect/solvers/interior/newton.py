"""Primal-dual affine scaling for the linear SVM, with one subset in each lane.

    minimise  |w|^2 / 2 + sum_j cost_j max(0, -t_j u_j),  with the *residual* u_j = w . x_j + b - t_j

The dual variable beta_j = t_j alpha_j is strictly inside its bounds, with slacks p_j (lower) and q_j (upper).
At the optimum, p_j max(u_j, 0) = q_j max(-u_j, 0) = 0. Newton's method on the smoothed equations gives

    curvature_j = p_j q_j / (max(q_j u_j, -p_j u_j) + smoothing)
    new beta_j = beta_j - curvature_j (new u_j)
    (I + sum_j curvature_j a_j a_j') step = sum_j (beta_j - curvature_j u_j) a_j - (w, 0)

where a_j = (x_j, 1), the unknowns are z = (w, b), and I has a zero for the bias (Ferris and Munson 2002).

The smoothing decreases with the duality gap. There is no line search: each beta is clipped to its own bounds,
and the step in z is damped when the Newton decrement is large. Rows far from the margin are removed, as by
LIBSVM's shrinking. Correctness does not depend on convergence, because `certificate` checks each result.

The column count, `width`, is a separate argument, so that a constant unrolls the loops.
"""

from typing import NamedTuple

from svmselect.simd.jit import inlined
from svmselect.simd.lanes import (
    Pointer,
    Vector,
    VectorArray,
    approximate_reciprocal,
    double,
    maximum,
    minimum,
    single,
    sqrt,
    to_bits,
    where,
)
from svmselect.simd.layouts import (
    as_singles,
    declare_derived,
    declare_integers,
    declare_vectors,
    define_layout,
)

ROW_BLOCK = 4  # Rows per pass over the Hessian.
MAX_BOUND_FRACTION = 0.975  # Of its slack, that a beta may move in one step.
LOOKAHEAD_STEPS = 1.4  # A row stays active if this many more steps could bring it near the margin.
# The state of a training row. Both slacks are stored, so that either can be tiny.
LOWER_SLACK, UPPER_SLACK, RESIDUAL, CURVATURE, LOWER_BOUND, STATE_LENGTH = range(6)
MIN_PIVOT = 2e-7  # Relative to the diagonal entry: about the rounding error of float32.


class Problem(NamedTuple):
    """One of `Problems`, which all lanes share."""

    rows: Pointer  # the training rows, then the held-out rows
    signs: Pointer
    costs: Pointer
    train_count: int
    test_count: int
    tolerance: float  # a certified value has the exact sign, and at most this error


class Workspace(NamedTuple):
    """Arrays of vectors, with one subset in each lane. A smaller subset is padded with zero columns."""

    z_offset: int  # each pair of classes has its own unknowns
    dimension: int = declare_derived("width + 1")
    table: VectorArray = declare_vectors("row_count * width")  # centred, which changes only the bias
    scale: VectorArray = declare_vectors("width")  # the fold's; x is the table times this
    z: VectorArray = declare_vectors("pair_count * dimension", first="z_offset")
    table_weights: VectorArray = declare_vectors("width")  # w times the scale
    fixed_sum: VectorArray = declare_vectors("dimension")  # of beta_j (table row, 1), over the inactive rows
    dual_sum: VectorArray = declare_vectors("width")  # the same over all rows, without the bias
    design: VectorArray = as_singles(declare_vectors("row_count * width"))  # x_j, by table row
    norms: VectorArray = as_singles(declare_vectors("row_count"))  # |x_j|, rounded up
    # The extra state has zero slacks and bounds, and pads the active rows to a multiple of ROW_BLOCK.
    states: VectorArray = as_singles(declare_vectors("(train_count + 1) * STATE_LENGTH"))
    # The lower triangle by rows, with the right-hand side as its last row. It is factorised in place.
    system: VectorArray = as_singles(declare_vectors("(dimension + 1) * (dimension + 2) // 2"))
    step: VectorArray = as_singles(declare_vectors("dimension"))
    single_z: VectorArray = as_singles(declare_vectors("dimension"))
    values: VectorArray = as_singles(declare_vectors("train_count + ROW_BLOCK"))  # scratch for a_j . z
    test_values: VectorArray = as_singles(declare_vectors("test_count + ROW_BLOCK"))
    certified: VectorArray = as_singles(declare_vectors("test_count"))  # held-out values, or NaN
    active: Pointer = declare_integers("train_count + ROW_BLOCK")
    leaving: Pointer = declare_integers("train_count")
    # Bits of the lanes where the row is near the margin:
    near_lanes: Pointer = declare_integers("train_count")
    columns: Pointer = declare_integers("width * LANES")  # -1 pads a smaller subset


view_workspace, get_workspace_size = define_layout(
    Workspace, "row_count, train_count, test_count, pair_count, width"
)


@inlined
def get_state(workspace: Workspace, row: int) -> VectorArray:
    return workspace.states + row * STATE_LENGTH


@inlined
def _get_design_row(workspace: Workspace, problem: Problem, row: int, width: int) -> VectorArray:
    return workspace.design + problem.rows[row] * width


@inlined
def _multiply_block(
    a: VectorArray, b: VectorArray, c: VectorArray, d: VectorArray, z: VectorArray, width: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the products of four design rows with `z`. The independent sums hide the latency."""
    a_sum = b_sum = c_sum = d_sum = z[width]
    for i in range(width):
        a_sum += a[i] * z[i]
        b_sum += b[i] * z[i]
        c_sum += c[i] * z[i]
        d_sum += d[i] * z[i]
    return a_sum, b_sum, c_sum, d_sum


@inlined
def multiply_rows(
    workspace: Workspace, problem: Problem, width: int, first: int, end: int, target: VectorArray
) -> None:
    """Write a_j . single_z to `target`, for the problem's rows in [first, end) and up to three more."""
    for row in range(first, end, ROW_BLOCK):
        a = _get_design_row(workspace, problem, row, width)
        b = _get_design_row(workspace, problem, min(row + 1, end - 1), width)
        c = _get_design_row(workspace, problem, min(row + 2, end - 1), width)
        d = _get_design_row(workspace, problem, min(row + 3, end - 1), width)
        values = target + (row - first)
        values[0], values[1], values[2], values[3] = _multiply_block(a, b, c, d, workspace.single_z, width)


@inlined
def _pad_active_rows(workspace: Workspace, problem: Problem, active_count: int) -> None:
    for offset in range(ROW_BLOCK - 1):
        workspace.active[active_count + offset] = problem.train_count


@inlined
def initialise_rows(
    workspace: Workspace, problem: Problem, width: int, spread: Vector
) -> tuple[float, Vector]:
    """Choose each beta as if its residual at z were uncertain by `spread`.

    Return the sum of the costs, and the maximum norm of a training row.
    """
    for i in range(width + 1):
        workspace.single_z[i] = workspace.z[i]
    multiply_rows(workspace, problem, width, 0, problem.train_count, workspace.values)
    cost_sum = 0.0
    max_norm = single(0.0)
    for row in range(problem.train_count):
        cost = single(problem.costs[row])
        sign = single(problem.signs[row])
        state = get_state(workspace, row)
        residual = state[RESIDUAL] = workspace.values[row] - sign
        factor = cost / (abs(residual) + (spread + spread))
        state[LOWER_SLACK] = factor * (maximum(-residual, 0.0) + spread)
        state[UPPER_SLACK] = factor * (maximum(residual, 0.0) + spread)
        state[LOWER_BOUND] = minimum(cost * sign, 0.0)
        cost_sum += problem.costs[row]
        max_norm = maximum(workspace.norms[problem.rows[row]], max_norm)
        workspace.active[row] = row
    for field in range(STATE_LENGTH):
        get_state(workspace, problem.train_count)[field] = 0.0
    for i in range(width + 1):
        workspace.fixed_sum[i] = 0.0
    _pad_active_rows(workspace, problem, problem.train_count)
    return cost_sum, max_norm


@inlined
def _deactivate_row(workspace: Workspace, problem: Problem, width: int, row: int) -> None:
    """Fix the row's beta at a bound. If that is the wrong bound, the certificate fails."""
    state = get_state(workspace, row)
    cost = problem.costs[row]
    is_at_upper = state[RESIDUAL] < 0.0
    state[CURVATURE] = 0.0
    state[LOWER_SLACK] = where(is_at_upper, single(cost), 0.0)
    state[UPPER_SLACK] = where(is_at_upper, 0.0, single(cost))
    beta = where(is_at_upper, cost, 0.0) + min(cost * problem.signs[row], 0.0)
    workspace.fixed_sum[width] += beta
    for i in range(width):
        workspace.fixed_sum[i] += beta * workspace.table[problem.rows[row] * width + i]


@inlined
def take_step(
    workspace: Workspace, problem: Problem, width: int, active_count: int, length: Vector, min_slack: Vector,
    band: Vector,
) -> tuple[Vector, int]:  # fmt: skip
    """Move z by `length` times the step, and deactivate the rows whose residual exceeds `band` in all lanes.

    `workspace.values` must hold the step of each active row's residual.
    Return the active rows' part of the new duality gap, and the new active row count.
    """
    for i in range(width + 1):
        workspace.z[i] += double(length) * double(workspace.step[i])
    gap = single(0.0)
    for index in range(active_count):
        state = get_state(workspace, workspace.active[index])
        lower, upper, residual = state[LOWER_SLACK], state[UPPER_SLACK], state[RESIDUAL]
        change = workspace.values[index]
        decrease = minimum(state[CURVATURE] * (residual + change), MAX_BOUND_FRACTION * lower - min_slack)
        decrease = maximum(decrease, min_slack - MAX_BOUND_FRACTION * upper)
        lower = state[LOWER_SLACK] = lower - decrease
        upper = state[UPPER_SLACK] = upper + decrease
        residual = state[RESIDUAL] = residual + length * change
        gap += maximum(lower * residual, -upper * residual)
        workspace.near_lanes[index] = to_bits(abs(residual) < band + LOOKAHEAD_STEPS * abs(change))
    # In the loop above, these stores would wait for its arithmetic, and delay its next loads.
    staying_count = leaving_count = 0
    for index in range(active_count):
        workspace.active[staying_count] = workspace.leaving[leaving_count] = workspace.active[index]
        staying_count += workspace.near_lanes[index] != 0
        leaving_count = index + 1 - staying_count
    for index in range(leaving_count):
        _deactivate_row(workspace, problem, width, workspace.leaving[index])
    _pad_active_rows(workspace, problem, staying_count)
    return gap, staying_count


@inlined
def count_triangle(row_count: int) -> int:
    """Return the entry count of a lower triangle, which is the offset of its next row."""
    return row_count * (row_count + 1) >> 1


@inlined
def _factorise_system(system: VectorArray, order: int) -> None:
    """Replace `system` by its Cholesky factor, with an inverted diagonal. Forward-solve its last row."""
    for j in range(order):
        row_j = system + count_triangle(j)
        pivot = row_j[j]
        for k in range(j):
            pivot -= row_j[k] * row_j[k]
        # Rounding can cancel a pivot. A larger one only shortens the step.
        inverse = row_j[j] = 1.0 / sqrt(maximum(pivot, row_j[j] * MIN_PIVOT))
        for i in range(j + 1, order + 1, 2):
            upper = system + count_triangle(i)
            lower = upper + (i + 1 if i < order else 0)
            upper_entry, lower_entry = upper[j], lower[j]
            for k in range(j):
                upper_entry -= upper[k] * row_j[k]
                lower_entry -= lower[k] * row_j[k]
            upper[j] = upper_entry * inverse
            lower[j] = lower_entry * inverse


@inlined
def _substitute_back(system: VectorArray, order: int, solution: VectorArray) -> None:
    """Solve L' x = `solution` in place."""
    for i in range(order - 1, -1, -1):
        row_i = system + count_triangle(i)
        entry = solution[i] = solution[i] * row_i[i]
        for j in range(i - 1, -1, -1):
            solution[j] -= row_i[j] * entry


@inlined
def _linearise_row(state: VectorArray, smoothing: Vector, damping: Vector) -> tuple[Vector, Vector]:
    """Return the row's curvature, which is below 1 / `damping`, and its new beta if z did not move."""
    lower, upper, residual = state[LOWER_SLACK], state[UPPER_SLACK], state[RESIDUAL]
    product = lower * upper
    divisor = maximum(residual * upper, -residual * lower) + (smoothing + damping * product)
    curvature = state[CURVATURE] = product * approximate_reciprocal(divisor)
    return curvature, lower + state[LOWER_BOUND] - curvature * residual


@inlined
def _build_system(
    workspace: Workspace, problem: Problem, width: int, active_count: int, smoothing: Vector, damping: Vector
) -> None:
    system = workspace.system
    bias_row = system + count_triangle(width)
    right_side = system + count_triangle(width + 1)
    for i in range(count_triangle(width + 1)):
        system[i] = 0.0
    for i in range(width):
        system[count_triangle(i) + i] = 1.0
        right_side[i] = workspace.fixed_sum[i] * workspace.scale[i] - workspace.z[i]
    right_side[width] = workspace.fixed_sum[width]
    for first in range(0, active_count, ROW_BLOCK):
        rows = workspace.active + first
        a = _get_design_row(workspace, problem, rows[0], width)
        b = _get_design_row(workspace, problem, rows[1], width)
        c = _get_design_row(workspace, problem, rows[2], width)
        d = _get_design_row(workspace, problem, rows[3], width)
        a_weight, a_beta = _linearise_row(get_state(workspace, rows[0]), smoothing, damping)
        b_weight, b_beta = _linearise_row(get_state(workspace, rows[1]), smoothing, damping)
        c_weight, c_beta = _linearise_row(get_state(workspace, rows[2]), smoothing, damping)
        d_weight, d_beta = _linearise_row(get_state(workspace, rows[3]), smoothing, damping)
        right_side[width] += (a_beta + b_beta) + (c_beta + d_beta)
        bias_row[width] += (a_weight + b_weight) + (c_weight + d_weight)
        for j in range(width):
            right_side[j] += a_beta * a[j] + b_beta * b[j] + c_beta * c[j] + d_beta * d[j]
        # Two rows of the Hessian at a time share their loads of the design.
        for i in range(width - 1, -1, -2):
            lower = system + count_triangle(i)
            p0, p1, p2, p3 = a[i] * a_weight, b[i] * b_weight, c[i] * c_weight, d[i] * d_weight
            bias_row[i] += (p0 + p1) + (p2 + p3)
            lower[i] = lower[i] + p0 * a[i] + p1 * b[i] + p2 * c[i] + p3 * d[i]
            if i == 0:
                break
            upper = system + count_triangle(i - 1)
            q0, q1, q2, q3 = (
                a[i - 1] * a_weight,
                b[i - 1] * b_weight,
                c[i - 1] * c_weight,
                d[i - 1] * d_weight,
            )
            bias_row[i - 1] += (q0 + q1) + (q2 + q3)
            for j in range(i):
                x0, x1, x2, x3 = a[j], b[j], c[j], d[j]
                lower[j] = lower[j] + p0 * x0 + p1 * x1 + p2 * x2 + p3 * x3
                upper[j] = upper[j] + q0 * x0 + q1 * x1 + q2 * x2 + q3 * x3


@inlined
def compute_step(
    workspace: Workspace, problem: Problem, width: int, active_count: int, smoothing: Vector, damping: Vector
) -> Vector:
    """Write the Newton step of z and of the active rows' residuals. Return the squared Newton decrement."""
    _build_system(workspace, problem, width, active_count, smoothing, damping)
    _factorise_system(workspace.system, width + 1)
    decrement = single(0.0)
    for i in range(width + 1):
        entry = workspace.step[i] = workspace.system[count_triangle(width + 1) + i]
        decrement += entry * entry
    _substitute_back(workspace.system, width + 1, workspace.step)
    for first in range(0, active_count, ROW_BLOCK):
        rows = workspace.active + first
        a = _get_design_row(workspace, problem, rows[0], width)
        b = _get_design_row(workspace, problem, rows[1], width)
        c = _get_design_row(workspace, problem, rows[2], width)
        d = _get_design_row(workspace, problem, rows[3], width)
        changes = workspace.values + first
        changes[0], changes[1], changes[2], changes[3] = _multiply_block(a, b, c, d, workspace.step, width)
    return decrement
