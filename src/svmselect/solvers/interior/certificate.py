"""Bound the distance from a decision value at the current iterate to its value at the exact optimum (*).

The bound holds for any z and any feasible betas. Write (r, r_b) for sum_j beta_j a_j - (w, 0), and X for the
maximum norm of a training row. Row j's part of the duality gap g is gap_j(u) = max(p_j u, -q_j u). The
optimality conditions give

    |w - w*|^2 + sum_j gap_j(u*_j)  <=  g + |r| |w - w*| + |r_b| |b - b*|.

The bias is bounded in one of two ways.

* A row whose beta is rho > 10 |r_b| from both bounds has gap_j(u) >= rho |u|, so this *anchor* stays
  near the margin. With L = |x_j| and e = |r| + L |r_b|, its value moves by at most (2.3 g + 0.3 e^2) / rho.
* If the costs of the rows inside the margin balance, every bias between the two nearest breakpoints is
  optimal for this w, and the solution is their midpoint. The ends of that interval are quantiles of the
  breakpoints, so they move no further than the breakpoints do. Here L = X.

In both cases |w - w*|^2 <= 1.1 g + e |w - w*|, and the value at x moves by up to (L + |x|) |w - w*| more.
The active rows are evaluated in float64. For the others, float32 is enough to confirm their side.
"""

from svmselect.simd.jit import inlined
from svmselect.simd.lanes import Vector, double, maximum, minimum, single, sqrt, to_bits, where
from svmselect.solvers.interior import newton
from svmselect.solvers.interior.newton import Problem, Workspace

SINGLE_HUGE = 1e30
DOUBLE_ROUNDING = 1e-15  # A generous bound for each float64 operation in a sum.
SINGLE_ROUNDING = 1.3e-7  # Twice the unit roundoff of float32.
SINGLE_UNDERFLOW = 1e-30
# The exact solvers treat costs as balanced within 1e-11 of their sum. These two lie well to either side.
BALANCE_TOLERANCE = 1e-13
COST_ERROR = 1e-10
NEAR_ZERO = 1e-6  # A smaller value may be an exact tie, which only the exact solvers decide.


@inlined
def compute_residual(workspace: Workspace, problem: Problem, width: int, row: int) -> Vector:
    """Return the row's residual in float64, and store it in its state. `table_weights` must be current."""
    residual = workspace.z[width] - problem.signs[row]
    for i in range(width):
        residual += workspace.table[problem.rows[row] * width + i] * workspace.table_weights[i]
    newton.get_state(workspace, row)[newton.RESIDUAL] = single(residual)
    return residual


@inlined
def _sum_active_rows(
    workspace: Workspace, problem: Problem, width: int, active_count: int, residual_error: Vector
) -> tuple[Vector, Vector, Vector, Vector]:
    """Write `dual_sum`. Return the active rows' gap, r_b, and the anchor's rho and norm."""
    for i in range(width):
        workspace.dual_sum[i] = workspace.fixed_sum[i]
    beta_sum = workspace.fixed_sum[width]
    gap = double(0.0)
    rho = anchor_norm = single(0.0)
    for index in range(active_count):
        row = workspace.active[index]
        state = newton.get_state(workspace, row)
        cost = problem.costs[row]
        residual = compute_residual(workspace, problem, width, row)
        # The smaller slack is the more precise, and determines the other.
        slack = minimum(
            maximum(minimum(state[newton.LOWER_SLACK], state[newton.UPPER_SLACK]), 0.0), cost * 0.499
        )
        lower = where(
            state[newton.LOWER_SLACK] < state[newton.UPPER_SLACK], double(slack), cost - double(slack)
        )
        gap += maximum(lower * residual, (lower - cost) * residual) + cost * residual_error
        anchor_norm = where(slack > rho, workspace.norms[problem.rows[row]], anchor_norm)
        rho = maximum(slack, rho)
        beta = lower + min(cost * problem.signs[row], 0.0)
        beta_sum += beta
        for i in range(width):
            workspace.dual_sum[i] += beta * workspace.table[problem.rows[row] * width + i]
        state[newton.CURVATURE] = -1.0  # Marks the row as active for `_sum_all_rows`.
    return gap, beta_sum, double(rho), double(anchor_norm)


@inlined
def _sum_all_rows(
    workspace: Workspace, problem: Problem, width: int, value_error: Vector
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the inactive rows' gap, the signed and total cost inside the margin, and the bias shift."""
    newton.multiply_rows(workspace, problem, width, 0, problem.train_count, workspace.values)
    gap = inside_cost = single(0.0)
    balance = double(0.0)
    above = below = single(SINGLE_HUGE)
    for row in range(problem.train_count):
        state = newton.get_state(workspace, row)
        sign = single(problem.signs[row])
        residual = workspace.values[row] - sign
        row_gap = maximum(
            state[newton.LOWER_SLACK] * (residual + value_error),
            state[newton.UPPER_SLACK] * (value_error - residual),
        )
        gap += where(state[newton.CURVATURE] < 0.0, 0.0, row_gap)
        is_negative = residual < 0.0
        cost = problem.costs[row]
        balance += where(is_negative, cost, 0.0) + min(cost * problem.signs[row], 0.0)
        inside_cost += where(residual * sign < 0.0, single(cost), 0.0)
        above = minimum(where(is_negative, -residual, SINGLE_HUGE), above)
        below = minimum(where(is_negative, SINGLE_HUGE, residual), below)
    return double(gap), balance, double(inside_cost), double((above - below) * 0.5)


@inlined
def bound_error(
    workspace: Workspace, problem: Problem, width: int, active_count: int, cost_sum: float, max_norm: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return a shift of the bias, and `radius` and `slope`: a shifted value is within radius + slope |x|."""
    w_square = double(0.0)
    for i in range(width):
        w_square += workspace.z[i] * workspace.z[i]
    w_norm = sqrt(w_square)
    magnitude = (w_norm * max_norm + abs(workspace.z[width]) + 1.0) * (width + 6)
    value_error = magnitude * SINGLE_ROUNDING
    gap, beta_sum, rho, anchor_norm = _sum_active_rows(
        workspace, problem, width, active_count, magnitude * DOUBLE_ROUNDING
    )
    inactive_gap, balance, inside_cost, shift = _sum_all_rows(workspace, problem, width, single(value_error))
    gap += inactive_gap * (1.0 + SINGLE_ROUNDING * (problem.train_count + 4))
    r_square = double(0.0)
    for i in range(width):
        r = workspace.dual_sum[i] * workspace.scale[i] - workspace.z[i]
        r_square += r * r

    beta_error = cost_sum * (COST_ERROR + DOUBLE_ROUNDING * problem.train_count)
    is_balanced = abs(balance) <= inside_cost * BALANCE_TOLERANCE
    norm_bound = where(is_balanced, max_norm, anchor_norm)
    bias_error = abs(beta_sum) + beta_error
    error = sqrt(r_square) + bias_error * norm_bound + beta_error * max_norm
    distance = error * 0.5 + sqrt(error * error * 0.25 + gap * 1.1)
    anchor_error = where(rho > bias_error * 10.0, (gap * 2.3 + error * error * 0.3) / rho, SINGLE_HUGE)
    radius = norm_bound * distance + where(is_balanced, value_error, anchor_error) + value_error
    return where(is_balanced, shift, 0.0), radius, distance + w_norm * (SINGLE_ROUNDING * (width + 6))


@inlined
def certify_values(
    workspace: Workspace, problem: Problem, shift: Vector, radius: Vector, slope: Vector
) -> int:
    """Copy the certified held-out values to `workspace.certified`. Return the bits of the other lanes."""
    round_up = 1.0 + 8 * SINGLE_ROUNDING
    single_shift = single(shift)
    min_error = single((radius + abs(shift) * (4 * SINGLE_ROUNDING) + NEAR_ZERO) * round_up)
    single_slope = single(slope * round_up)
    total = single(0.0)
    for index in range(problem.test_count):
        row = problem.train_count + index
        value = workspace.test_values[index] + single_shift
        error = min_error + single_slope * workspace.norms[problem.rows[row]]
        is_accurate = error + abs(value) * SINGLE_ROUNDING < problem.tolerance
        certified = where((abs(value) > error) & is_accurate, value, workspace.certified[index])
        workspace.certified[index] = certified
        total += certified
    return to_bits(~(total == total))
