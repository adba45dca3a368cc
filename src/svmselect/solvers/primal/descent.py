"""The linear SVM on any number of rows, by an active-set method in the primal unknowns.

    minimise  z' H z / 2 + sum_j cost_j max(0, target_j - a_j . z)

The objective is quadratic between breakpoints, where a row crosses the margin. Each step is a Newton step
that keeps the active rows on the margin, with an exact line search that may pass many breakpoints, as in the
L1 regression of Barrodale and Roberts (1973). A row that blocks the step joins the active set. At a
stationary point, an active row whose alpha is outside [0, cost] is dropped; if there is none, the point is
optimal. Any point is a valid start, and the objective decreases at every step.

The targets are perturbed from 1, so that breakpoints never coincide. The final active set is solved for the
exact targets, and that solution is checked against the data.

In the line search, the iterate moves by -length * direction, and the derivative there is

    -descent + length * curvature + the sum of cost_j |rate_j| over the breakpoints passed.

A tournament tree yields the breakpoints in order, each in O(log n). It is an array of blocks of LANES values:
the inner nodes, then the leaves. Value b - 1 is the maximum of block b, so block 0 is the root. Unused inner
nodes must be zero.
"""

from svmselect.simd.arrays import HUGE, add_scaled, combine_rows, copy_array, dot, fill_array, find_max
from svmselect.simd.jit import compact_routine, inlined
from svmselect.simd.lanes import (
    LANES,
    Number,
    Pointer,
    Vector,
    find_lowest_bit,
    iter_blocks,
    maximum,
    reduce_max,
    reduce_sum,
    replace_lane,
    to_bits,
    to_float,
    where,
)
from svmselect.solvers.primal.active_set import (
    INSIDE,
    ON_MARGIN,
    OUTSIDE,
    State,
    Workspace,
    add_constraint,
    cancel_residuals,
    compute_curvature,
    drop_constraint,
    get_state_size,
    multiply_p_and_m,
    set_side,
    sum_margin_violations,
)
from svmselect.solvers.problems import compute_bias_shift

# A bulk pass costs as much as passing MIN_BULK_COUNT + rows / ROWS_PER_BREAKPOINT breakpoints singly.
MIN_BULK_COUNT = 8
ROWS_PER_BREAKPOINT = 64
MAX_SECANT_STEPS = 3
TARGET_FRACTION = 0.95  # The fraction of the descent that a bulk pass aims to consume.
# In the first steps, a row is dropped before a stationary point is reached if its alpha violates a bound by
# this fraction of its cost. In later steps that could cycle.
EARLY_DROP_FRACTION = 0.3
EARLY_DROP_STEPS = 40
MIN_VIOLATION_FRACTION = 0.01  # Relative to the maximum violation. A smaller one could be rounding error.
MAX_ERROR = 1e-9  # in a decision value
MAX_ATTEMPTS = MAX_REFINEMENTS = 3  # After these, the next precision takes over.
AT_BOUND = 1e-11  # Relative to the sum of the alphas: 100 times the rounding tolerance of float64.


@inlined
def _set_leaves(tree: Pointer, node_count: int, first: int, values: Vector) -> None:
    """Set one block of leaves, starting start `first`, and its parent."""
    start = node_count + first
    tree[start:] = values
    if start:
        tree[start // LANES - 1] = reduce_max(values)


@inlined
def _build_tournament(tree: Pointer, node_count: int) -> Number:
    """Compute the remaining inner nodes from the leaves, and return the maximum."""
    for start in range(node_count - LANES, 0, -LANES):
        tree[start // LANES - 1] = reduce_max(tree[start:])
    return reduce_max(tree[:])


@inlined
def _find_winner(tree: Pointer, node_count: int, winner: Number) -> int:
    """Return the index of the leaf that holds the maximum, `winner`."""
    node = find_lowest_bit(to_bits(tree[:] == winner))
    while node < node_count:
        start = (node + 1) * LANES
        node = start + find_lowest_bit(to_bits(tree[start:] == winner))
    return node - node_count


@inlined
def _remove_winner(tree: Pointer, node_count: int, position: int) -> Number:
    """Set the leaf at `position` to zero, and return the new maximum."""
    node = node_count + position
    winner = 0.0
    while node >= 0:
        start = node & -LANES
        values = tree[start:] = replace_lane(tree[start:], node - start, winner)
        winner = reduce_max(values)
        node = start // LANES - 1
    return winner


@compact_routine
def _pass_breakpoints(
    workspace: Workspace, state: State, descent: Number, curvature: Number, reached: Number,
    increment: Number, dimension: int,
) -> Number:  # fmt: skip
    """Pass all breakpoints up to a length before the minimum, found by the secant method.

    The first trial length is `reached + increment`. Return the total jump of the derivative.
    """
    inverse_lengths = workspace.breakpoints + workspace.node_count
    length = total_jump = reached * 0.0
    for _ in range(MAX_SECANT_STEPS):
        trial_length = reached + increment
        jumps = 0.0
        for block in iter_blocks(workspace.length):
            jumps += where(
                inverse_lengths[block] * trial_length > 1.0,
                workspace.costs[block] * abs(workspace.rates[block]),
                0.0,
            )
        used_fraction = (reduce_sum(jumps) + increment * curvature) / (descent - reached * curvature)
        if used_fraction < (1.0 + TARGET_FRACTION) / 2 and trial_length > length:
            length = trial_length
            total_jump = reduce_sum(jumps)
            if used_fraction > TARGET_FRACTION * TARGET_FRACTION:
                break
        increment *= TARGET_FRACTION / maximum(used_fraction, 0.1)
    change = 0.0
    for block in iter_blocks(workspace.length):
        passed = inverse_lengths[block] * length > 1.0
        side = state.sides[block]
        state.sides[block] = where(passed, -side, side)
        workspace.inside_changes[block] = where(passed, side * workspace.costs[block], 0.0)
        change += workspace.inside_changes[block]
        _set_leaves(
            workspace.breakpoints,
            workspace.node_count,
            block.start,
            where(passed, 0.0, inverse_lengths[block]),
        )
    state.inside_cost[0] += reduce_sum(change)
    for unknown in range(dimension):
        state.inside_sum[unknown] += dot(
            workspace.columns[unknown], workspace.inside_changes, workspace.length
        )
    return total_jump


@inlined
def _search_line(
    workspace: Workspace, state: State, descent: Number, curvature: Number, dimension: int
) -> tuple[int, bool, int]:
    """Move to the minimum. Return the last row reached, whether it blocks the step, and the count passed."""
    for block in iter_blocks(workspace.length):
        rate = workspace.rates[block] = combine_rows(workspace.columns, block, workspace.direction, dimension)
        side = state.sides[block]
        distance = maximum(side * state.residuals[block], workspace.tolerances.rounding)
        _set_leaves(workspace.breakpoints, workspace.node_count, block.start, side * rate / distance)
    slope_tolerance = descent * workspace.tolerances.rounding
    previous_length = 0.0
    previous_remainder = descent
    is_stopped = False
    row = passed_count = 0
    inverse_length = _build_tournament(workspace.breakpoints, workspace.node_count)
    while inverse_length > 0.0 and inverse_length * descent >= curvature:
        row = _find_winner(workspace.breakpoints, workspace.node_count, inverse_length)
        descent -= workspace.costs[row] * abs(workspace.rates[row])
        is_stopped = inverse_length * (descent - slope_tolerance) <= curvature
        if is_stopped:
            break
        last_passed = inverse_length
        inverse_length = _remove_winner(workspace.breakpoints, workspace.node_count, row)
        set_side(workspace, state, row, INSIDE if state.sides[row] > 0.0 else OUTSIDE, dimension)
        passed_count += 1
        # Extrapolate at powers of two.
        if passed_count >= MIN_BULK_COUNT // 2 and passed_count & (passed_count - 1) == 0:
            length = 1.0 / last_passed
            remainder = descent - length * curvature
            remaining_intervals = remainder / (previous_remainder - remainder)
            break_even = MIN_BULK_COUNT + workspace.length // ROWS_PER_BREAKPOINT
            if passed_count >= MIN_BULK_COUNT and remaining_intervals * (passed_count // 2) > break_even:
                increment = TARGET_FRACTION * remaining_intervals * (length - previous_length)
                descent -= _pass_breakpoints(
                    workspace, state, descent, curvature, length, increment, dimension
                )
                inverse_length = _build_tournament(workspace.breakpoints, workspace.node_count)
            previous_length = length
            previous_remainder = remainder
    length = 1.0 / inverse_length if is_stopped else descent / curvature
    add_scaled(state.z, workspace.direction, -length, dimension)
    add_scaled(state.residuals, workspace.rates, -length, workspace.length)
    return row, is_stopped, passed_count


@inlined
def _compute_direction(workspace: Workspace, state: State, z: Pointer, dimension: int) -> None:
    """Compute the gradient at `z`, the Newton step and the active rows' alphas."""
    for block in iter_blocks(dimension):
        workspace.gradient[block] = z[block] * workspace.hessian[block] - state.inside_sum[block]
    multiply_p_and_m(state, workspace.gradient, workspace.direction, workspace.slot_alphas, dimension)


@inlined
def _find_max_violation(workspace: Workspace, state: State, dimension: int) -> tuple[Number, int, float]:
    """Return the maximum violation of an alpha's bounds, its slot, and the sum of all alphas."""
    alpha_sum = abs(state.inside_cost[0])
    for block in iter_blocks(dimension):
        alpha = workspace.slot_alphas[block]
        cost = state.slot_costs[block]
        workspace.violations[block] = where(cost > 0.0, maximum(-alpha, alpha - cost), -HUGE)
        alpha_sum += reduce_sum(abs(alpha))
    violation, slot = find_max(workspace.violations, dimension)
    return violation, slot, to_float(alpha_sum)


@inlined
def _select_steepest_edge(workspace: Workspace, state: State, min_violation: Number, dimension: int) -> int:
    """Return the slot whose edge has the steepest descent (Goldfarb and Reid 1977)."""
    for block in iter_blocks(dimension):
        squared_lengths = 0.0
        for unknown in range(dimension):
            squared_lengths += state.M[unknown][block] * state.M[unknown][block]
        violation = workspace.violations[block]
        workspace.squared_slopes[block] = where(
            violation > min_violation, violation * violation / squared_lengths, -1.0
        )
    return find_max(workspace.squared_slopes, dimension)[1]


@compact_routine
def run_descent(workspace: Workspace, state: State, dimension: int, max_steps: int) -> bool:
    """Take up to `max_steps` steps. Return whether the iterate is optimal for the perturbed targets."""
    is_stationary = False
    for step_index in range(max_steps):
        _compute_direction(workspace, state, state.z, dimension)
        is_stationary |= state.margin_count[0] == dimension
        if is_stationary or (step_index < EARLY_DROP_STEPS and state.margin_count[0] > 1):
            violation, slot, alpha_sum = _find_max_violation(workspace, state, dimension)
            drop_tolerance = where(is_stationary, 0.0, state.slot_costs[slot] * EARLY_DROP_FRACTION)
            if violation > workspace.tolerances.rounding * alpha_sum + drop_tolerance:
                slot = _select_steepest_edge(workspace, state, violation * MIN_VIOLATION_FRACTION, dimension)
                drop_constraint(
                    workspace,
                    state,
                    slot,
                    INSIDE if workspace.slot_alphas[slot] > 0.0 else OUTSIDE,
                    dimension,
                )
                _compute_direction(workspace, state, state.z, dimension)
            elif is_stationary:
                return True
        if state.margin_count[0] == 0:  # Only the bias moves, until a row blocks it.
            fill_array(workspace.direction, 0.0, dimension)
            workspace.direction[0] = -1.0 if state.inside_sum[0] > 0.0 else 1.0
            descent = abs(state.inside_sum[0])
            curvature = 0.0
        else:
            descent = curvature = compute_curvature(workspace, workspace.direction, dimension)
            if curvature == 0.0:
                is_stationary = True
                continue
        row, is_stopped, passed_count = _search_line(workspace, state, descent, curvature, dimension)
        is_stationary = not is_stopped and passed_count == 0
        if is_stopped:
            set_side(workspace, state, row, ON_MARGIN, dimension)
            if not add_constraint(workspace, state, row, dimension):
                break
        elif state.margin_count[0] == 0:
            break
    return False


@compact_routine
def recompute_residuals(workspace: Workspace, state: State, dimension: int) -> None:
    """Recompute the residuals, the sides and their sums from z and the active set."""
    for block in iter_blocks(workspace.length):
        residual = (
            combine_rows(workspace.columns, block, state.z, dimension) - 1.0 - workspace.perturbations[block]
        )
        state.residuals[block] = residual
        state.sides[block] = where(
            workspace.costs[block] > 0.0, where(residual < 0.0, INSIDE, OUTSIDE), ON_MARGIN
        )
    for slot in range(dimension):
        if state.slot_costs[slot] > 0.0:
            state.sides[state.slot_rows[slot]] = ON_MARGIN
    state.inside_cost[0] = 0.0
    for block in iter_blocks(workspace.length):
        state.inside_cost[0] += reduce_sum(where(state.sides[block] == INSIDE, workspace.costs[block], 0.0))
    for unknown in range(dimension):
        state.inside_sum[unknown] = sum_margin_violations(workspace, state, workspace.columns[unknown])


@inlined
def reset_state(workspace: Workspace, state: State, dimension: int) -> None:
    fill_array(state.z, 0.0, get_state_size(workspace.length, workspace.width, 0))
    recompute_residuals(workspace, state, dimension)


@compact_routine
def _rebuild_state(workspace: Workspace, state: State, dimension: int) -> None:
    """Remove accumulated rounding error: rebuild P and M, and project the active rows onto the margin."""
    recompute_residuals(workspace, state, dimension)
    fill_array(state.slot_costs, 0.0, workspace.width)
    state.margin_count[0] = 0
    for row in range(workspace.length):
        if state.sides[row] == ON_MARGIN and workspace.costs[row] > 0.0:
            add_constraint(workspace, state, row, dimension)
    cancel_residuals(workspace, state, state.residuals, state.z, dimension)
    recompute_residuals(workspace, state, dimension)


@inlined
def _check_feasibility(workspace: Workspace, state: State, dimension: int) -> bool:
    """Compute the solution's residuals and alphas. Return whether each row is on its recorded side."""
    infeasible_bits = 0
    for block in iter_blocks(workspace.length):
        residual = workspace.true_residuals[block] = (
            combine_rows(workspace.columns, block, workspace.solution, dimension) - 1.0
        )
        side = state.sides[block]
        error = where(side == ON_MARGIN, abs(residual), -side * residual)
        infeasible_bits |= to_bits((workspace.costs[block] > 0.0) & ~(error < MAX_ERROR))
        workspace.alphas[block] = where(side == INSIDE, workspace.costs[block], 0.0)
    for slot in range(dimension):
        if state.slot_costs[slot] > 0.0:
            workspace.alphas[state.slot_rows[slot]] = workspace.slot_alphas[slot]
    return infeasible_bits == 0


@inlined
def _check_stationarity(workspace: Workspace, state: State, dimension: int) -> tuple[bool, float]:
    """Refine the alphas. Return whether the other KKT conditions hold, and the sum of the alphas."""
    for unknown in range(dimension):
        expansion = dot(workspace.columns[unknown], workspace.alphas, workspace.length)
        workspace.gradient[unknown] = workspace.solution[unknown] * workspace.hessian[unknown] - expansion
    # The remaining gradient must be rounding error, and its Newton step must be negligible.
    multiply_p_and_m(state, workspace.gradient, workspace.direction, workspace.slot_changes, dimension)
    add_scaled(workspace.slot_alphas, workspace.slot_changes, 1.0, dimension)
    violation, _, alpha_sum = _find_max_violation(workspace, state, dimension)
    violation_bits = 0
    movements = squared_lengths = 0.0
    for block in iter_blocks(dimension):
        magnitude = workspace.magnitudes[block]
        violation_bits |= to_bits(
            abs(workspace.gradient[block]) > magnitude * (workspace.tolerances.stationarity * alpha_sum)
        )
        movements += abs(workspace.direction[block]) * magnitude
        squared_lengths += (
            magnitude * magnitude / where(workspace.hessian[block] > 0.0, workspace.hessian[block], 1.0)
        )
    # An error d in an alpha moves a decision value by at most about d |x|^2. Typical rounding error is a
    # hundredth of the tolerance, and the bound overestimates by at least that factor.
    alpha_error = maximum(violation + 0.01 * workspace.tolerances.rounding * alpha_sum, 0.0)
    are_alphas_feasible = alpha_error * reduce_sum(squared_lengths) < 100 * MAX_ERROR
    return violation_bits == 0 and reduce_sum(movements) < MAX_ERROR and are_alphas_feasible, alpha_sum


@inlined
def _centre_bias(workspace: Workspace, state: State, tolerance: float, dimension: int) -> None:
    """Move the bias to the middle of its optimal interval if no support vector is free."""
    for block in iter_blocks(dimension):
        alphas = workspace.slot_alphas[block]
        if to_bits((alphas > tolerance) & (alphas < state.slot_costs[block] - tolerance)):
            return
    workspace.solution[0] += compute_bias_shift(
        workspace.alphas,
        workspace.true_residuals,
        workspace.columns[0],
        workspace.costs,
        workspace.length,
        tolerance,
    )


@inlined
def _write_solution(workspace: Workspace, state: State, dimension: int) -> bool:
    """Solve the active set for the unperturbed targets. Return whether the solution is optimal."""
    copy_array(workspace.solution, state.z, dimension)
    for slot in range(dimension):
        row = state.slot_rows[slot]
        workspace.true_residuals[row] = state.residuals[row] + workspace.perturbations[row]
    for refinement in range(MAX_REFINEMENTS):
        cancel_residuals(workspace, state, workspace.true_residuals, workspace.solution, dimension)
        if refinement == 0:  # Afterwards, _check_stationarity refines the alphas.
            _compute_direction(workspace, state, workspace.solution, dimension)
        is_feasible = _check_feasibility(workspace, state, dimension)
        is_stationary, alpha_sum = _check_stationarity(workspace, state, dimension)
        if is_feasible and is_stationary:
            _centre_bias(workspace, state, AT_BOUND * alpha_sum, dimension)
            return True
        add_scaled(workspace.solution, workspace.direction, -1.0, dimension)
    return False


@compact_routine
def solve_problem(workspace: Workspace, state: State, dimension: int) -> bool:
    """Write a verified optimum to `workspace.solution`, or return False. `state` stays a valid start."""
    max_steps = 100 + 50 * dimension + workspace.length
    for _ in range(MAX_ATTEMPTS):
        if not run_descent(workspace, state, dimension, max_steps):
            break
        if _write_solution(workspace, state, dimension):
            return True
        _rebuild_state(workspace, state, dimension)
    reset_state(workspace, state, dimension)
    return False
