"""The primal solver's state, and the linear algebra of its active set: the rows constrained to the margin.

The unknowns are z = (bias, w), and row j is a_j = t_j (1, x_j), where t_j is its sign. A row's *residual* is
its margin a_j . z minus its target. Each active row occupies a *slot*.

Two matrices, as in Goldfarb and Idnani (1983), give for any gradient g:

    -P g  the Newton step that keeps the active rows on the margin
     M g  the active rows' alphas after that step, by slot

Every change to P and M is a rank-one update.
"""

from typing import NamedTuple

from svmselect.simd.arrays import combine_rows, copy_array, dot, fill_array
from svmselect.simd.jit import compact_routine, inlined, jitable
from svmselect.simd.lanes import LANES, Matrix, Number, Pointer, iter_blocks, reduce_sum, where
from svmselect.simd.layouts import (
    FLOAT_FIELD,
    INTEGER_FIELD,
    declare_derived,
    declare_floats,
    declare_integers,
    declare_matrix,
    define_layout,
)

# A row's side of the margin is the sign of its residual. Rows with cost 0 count as ON_MARGIN.
OUTSIDE, ON_MARGIN, INSIDE = 1.0, 0.0, -1.0


@jitable
def count_inner_nodes(length: int) -> int:
    """Return how many values precede the `length` leaves of a tournament tree."""
    return (length // LANES + LANES - 3) // (LANES - 1) * LANES


class Tolerances(NamedTuple):
    rounding: float  # the relative error allowed in a sum
    stationarity: float  # the relative error allowed in the gradient at an optimum
    perturbation: float  # the maximum difference between a row's target and 1
    min_value: float  # the smallest reliable decision value, in a problem whose values can all be tiny


class Workspace(NamedTuple):
    """One problem and its scratch arrays. The buffer must be zeroed, and starts at `gradient`."""

    tolerances: Tolerances
    length: int = declare_derived("pad_length(train_count)")
    width: int = declare_derived("pad_length(max_dimension)")
    # Computed in each step:
    gradient: Pointer = declare_floats("width")
    direction: Pointer = declare_floats("width")  # the negated Newton step
    slot_alphas: Pointer = declare_floats("width")
    violations: Pointer = declare_floats("width")  # by slot: how far the alpha lies outside [0, cost]
    squared_slopes: Pointer = declare_floats("width")  # by slot: along the edge that dropping the row frees
    rates: Pointer = declare_floats("length")  # the change of each residual along the direction
    node_count: int = declare_derived("count_inner_nodes(length)")
    breakpoints: Pointer = declare_floats("node_count + length")  # a tournament tree of inverse step lengths
    inside_changes: Pointer = declare_floats("length")  # the change in each row's cost inside the margin
    # For updates of P and M:
    normal: Pointer = declare_floats("width")  # the a_j of a row that joins the margin
    edge: Pointer = declare_floats("width")  # the direction that is constrained or freed
    hessian_edge: Pointer = declare_floats("width")  # H edge
    slot_changes: Pointer = declare_floats("width")
    slot_residuals: Pointer = declare_floats("width")
    # The solution for the unperturbed targets:
    solution: Pointer = declare_floats("width")
    alphas: Pointer = declare_floats("length")
    true_residuals: Pointer = declare_floats("length")
    # The problem:
    magnitudes: Pointer = declare_floats("width")  # each column's maximum over the training rows
    hessian: Pointer = declare_floats("width")  # the diagonal of H, where the penalty is z' H z / 2
    perturbations: Pointer = declare_floats("length")  # each row's target minus 1
    costs: Pointer = declare_floats("row_count")
    # The a_j; the held-out rows come last:
    columns: Matrix = declare_matrix("max_dimension", "pad_length(row_count)")


class State(NamedTuple):
    """An iterate and its active set. `copy_state` requires z to be first, and P and M last."""

    z: Pointer = declare_floats("width")
    margin_count: Pointer = INTEGER_FIELD
    inside_cost: Pointer = FLOAT_FIELD  # the sum of cost_j over the rows inside the margin
    inside_sum: Pointer = declare_floats("width")  # the sum of cost_j a_j over those rows
    slot_costs: Pointer = declare_floats("width")  # 0 in an empty slot
    slot_rows: Pointer = declare_integers("width")
    residuals: Pointer = declare_floats("length")
    sides: Pointer = declare_floats("length")
    P: Matrix = declare_matrix("dimension", "width")  # column-major, as is M
    M: Matrix = declare_matrix("dimension", "width")


view_workspace, get_workspace_size = define_layout(Workspace, "train_count, row_count, max_dimension")
view_state, get_state_size = define_layout(State, "length, width, dimension")


@inlined
def multiply_p_and_m(
    state: State, vector: Pointer, p_product: Pointer, m_product: Pointer, dimension: int
) -> None:
    """Write P vector and M vector."""
    for block in iter_blocks(dimension):
        p_sum = m_sum = 0.0
        for unknown in range(dimension):
            p_sum += state.P[unknown][block] * vector[unknown]
            m_sum += state.M[unknown][block] * vector[unknown]
        p_product[block] = p_sum
        m_product[block] = m_sum


@inlined
def _update_p_and_m(
    workspace: Workspace, state: State, p_factor: Number, m_factor: Number, dimension: int
) -> None:
    """P += p_factor edge edge' and M += m_factor slot_changes edge'."""
    for block in iter_blocks(dimension):
        p_change = workspace.edge[block] * p_factor
        m_change = workspace.slot_changes[block] * m_factor
        for unknown in range(dimension):
            weight = workspace.edge[unknown]
            state.P[unknown][block] += p_change * weight
            state.M[unknown][block] += m_change * weight


@inlined
def compute_curvature(workspace: Workspace, direction: Pointer, dimension: int) -> Number:
    """Return direction' H direction."""
    terms = 0.0
    for block in iter_blocks(dimension):
        terms += direction[block] * direction[block] * workspace.hessian[block]
    return reduce_sum(terms)


@inlined
def set_side(workspace: Workspace, state: State, row: int, side: float, dimension: int) -> None:
    inside_change = where(side == INSIDE, 1.0, 0.0) - where(state.sides[row] == INSIDE, 1.0, 0.0)
    change = workspace.costs[row] * inside_change
    state.sides[row] = side
    state.inside_cost[0] += change
    for unknown in range(dimension):
        state.inside_sum[unknown] += change * workspace.columns[unknown][row]


@inlined
def _add_first_constraint(workspace: Workspace, state: State, row: int, dimension: int) -> None:
    """Initialise P and M for one active row, in slot 0. It determines the bias, and leaves w free."""
    P = state.P
    for unknown in range(dimension):
        fill_array(P[unknown], 0.0, workspace.width)
        fill_array(state.M[unknown], 0.0, workspace.width)
    sign = state.M[0][0] = workspace.columns[0][row]
    for unknown in range(1, dimension):
        x = sign * workspace.columns[unknown][row]
        P[unknown][unknown] = 1.0 / workspace.hessian[unknown]
        P[unknown][0] = P[0][unknown] = -x * P[unknown][unknown]
        P[0][0] -= x * P[unknown][0]


@inlined
def add_constraint(workspace: Workspace, state: State, row: int, dimension: int) -> bool:
    """Add `row` to the active set. Return False if it is linearly dependent on the active rows."""
    if state.margin_count[0] == dimension:
        return False
    slot = 0
    while state.slot_costs[slot] > 0.0:
        slot += 1
    if state.margin_count[0] == 0:
        _add_first_constraint(workspace, state, row, dimension)
    else:
        for unknown in range(dimension):
            workspace.normal[unknown] = workspace.columns[unknown][row]
        multiply_p_and_m(state, workspace.normal, workspace.edge, workspace.slot_changes, dimension)
        pivot = compute_curvature(workspace, workspace.edge, dimension)
        if not pivot > 0.0:
            return False
        workspace.slot_changes[slot] = -1.0
        _update_p_and_m(workspace, state, -1.0 / pivot, -1.0 / pivot, dimension)
    state.slot_costs[slot] = workspace.costs[row]
    state.slot_rows[slot] = row
    state.margin_count[0] += 1
    return True


@inlined
def _add_free_direction(workspace: Workspace, state: State, dimension: int) -> None:
    """Update P and M to allow steps along `workspace.edge`."""
    for block in iter_blocks(dimension):
        workspace.hessian_edge[block] = workspace.edge[block] * workspace.hessian[block]
    for block in iter_blocks(dimension):
        workspace.slot_changes[block] = combine_rows(state.M, block, workspace.hessian_edge, dimension)
    factor = 1.0 / dot(workspace.hessian_edge, workspace.edge, dimension)
    _update_p_and_m(workspace, state, factor, -factor, dimension)


@inlined
def drop_constraint(workspace: Workspace, state: State, slot: int, side: float, dimension: int) -> None:
    """Remove the row in `slot` from the active set, and move it to `side`."""
    set_side(workspace, state, state.slot_rows[slot], side, dimension)
    state.slot_costs[slot] = 0.0
    state.margin_count[0] -= 1
    if state.margin_count[0] > 0:
        for unknown in range(dimension):
            workspace.edge[unknown] = state.M[unknown][slot]
        _add_free_direction(workspace, state, dimension)


@inlined
def set_hessian(workspace: Workspace, state: State, unknown: int, value: float, dimension: int) -> None:
    """Change one diagonal entry of H, and update P and M by the Sherman-Morrison formula."""
    change = value - workspace.hessian[unknown]
    workspace.hessian[unknown] = value
    if 0 < state.margin_count[0] < dimension and abs(change) > 0.0:
        copy_array(workspace.edge, state.P[unknown], dimension)
        copy_array(workspace.slot_changes, state.M[unknown], dimension)
        factor = -change / (1.0 + change * workspace.edge[unknown])
        _update_p_and_m(workspace, state, factor, factor, dimension)


@inlined
def cancel_residuals(
    workspace: Workspace, state: State, residuals: Pointer, z: Pointer, dimension: int
) -> None:
    """Apply to `z` the shortest move that lowers each active row's residual by its entry in `residuals`."""
    fill_array(workspace.slot_residuals, 0.0, dimension)
    for slot in range(dimension):
        workspace.slot_residuals[slot] = where(
            state.slot_costs[slot] > 0.0, residuals[state.slot_rows[slot]], 0.0
        )
    for unknown in range(dimension):
        z[unknown] -= dot(state.M[unknown], workspace.slot_residuals, dimension)


@inlined
def sum_margin_violations(workspace: Workspace, state: State, values: Pointer) -> Number:
    """Return the sum of cost_j values_j over the rows inside the margin."""
    terms = 0.0
    for block in iter_blocks(workspace.length):
        terms += where(state.sides[block] == INSIDE, workspace.costs[block], 0.0) * values[block]
    return reduce_sum(terms)


@compact_routine
def add_unknown(workspace: Workspace, state: State, dimension: int) -> None:
    """Extend the state with the last of `dimension` columns, at a weight of zero."""
    last = dimension - 1
    state.inside_sum[last] = sum_margin_violations(workspace, state, workspace.columns[last])
    fill_array(state.P[last], 0.0, workspace.width)
    fill_array(state.M[last], 0.0, workspace.width)
    if state.margin_count[0] > 0:
        fill_array(workspace.edge, 0.0, dimension)
        cancel_residuals(workspace, state, workspace.columns[last], workspace.edge, dimension)
        workspace.edge[last] = 1.0
        _add_free_direction(workspace, state, dimension)
