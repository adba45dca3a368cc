"""The linear SVM on at most 32 rows, moved from one optimum to the next by parametric path following.

With x a column times the rows' signs t, Q = sum(x x') and residual = Q alpha + t bias - 1, the
optimum has t . alpha = 0 and puts each row's *position*, residual - alpha, in one of three intervals:

    outside the margin  [0, inf)       alpha = 0
    on the margin       [-cost, 0]     residual = 0
    inside the margin   (-inf, -cost]  alpha = cost

While no row changes interval, positions are linear: position = U input - 1, where a row's input
is 1 on the margin and alpha elsewhere. U, the tableau, is the symmetric sweep of Q on the margin
rows, minus the diagonal s, with s = -1 on the margin and +1 elsewhere. That offset makes every
change of interval, a pivot, the same rank-one update: U -= u u' / (u[row] + s[row]), u = U[row].
At least one row stays on the margin, to determine the bias. Held-out rows have cost 0 and no bounds.

A path moves the positions along a line, and pivots at the first row that leaves its interval. It records
its updates without applying them to U, because most paths end at a leaf. Every array has one lane per row.
"""

from typing import NamedTuple

from svmselect.simd.arrays import HUGE, combine_rows
from svmselect.simd.jit import inlined, routine
from svmselect.simd.lanes import (
    Matrix,
    Pointer,
    Vector,
    find_lowest_bit,
    get_lane_count,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    replace_lane,
    to_bits,
    where,
)
from svmselect.simd.layouts import (
    FLOAT_FIELD,
    INTEGER_FIELD,
    declare_buffers,
    declare_floats,
    declare_matrix,
    declare_nested,
    define_layout,
)

NARROW_LANES = 16
MAX_UPDATES_PER_ROW = 2  # A longer path is rare, and is left to the primal solver.
INTERVAL_TOLERANCE = 1e-10  # Linearly dependent rows leave their intervals by less.
# Columns are scaled so that typical pivots are near 1. Errors are then about 1e-16 / the minimum pivot.
SINGULAR_PIVOT = 1e-11  # A smaller pivot is zero, up to the rounding error of earlier pivots.
MIN_STABLE_PIVOT = 1e-6  # Keeps errors 100 times below MAX_RESIDUAL.
MAX_RESIDUAL = 1e-8
AT_BOUND = 10 * MAX_RESIDUAL


class Path(NamedTuple):
    end: Pointer = declare_floats("lane_count")  # the positions at the end of the path
    rate: Pointer = declare_floats("lane_count")  # the end minus the start
    low: Pointer = declare_floats("lane_count")  # each row's interval
    high: Pointer = declare_floats("lane_count")
    # The updates so far are U += weight u u':
    weights: Pointer = declare_floats("MAX_UPDATES_PER_ROW * lane_count")
    # Each u; the extra row avoids cache aliasing:
    updates: Matrix = declare_matrix("MAX_UPDATES_PER_ROW * lane_count + 1", "lane_count")


view_path, get_path_size = define_layout(Path, "lane_count")


class State(NamedTuple):
    # From the parent's optimum to this one:
    path: Path = declare_nested(view_path, get_path_size, "lane_count")
    pending_count: Pointer = INTEGER_FIELD  # updates not yet applied to the state's own tableau
    is_solved: Pointer = INTEGER_FIELD
    violations: Pointer = INTEGER_FIELD  # bits of the rows that end outside their intervals
    min_pivot: Pointer = FLOAT_FIELD  # since the tableau was built; errors scale as its inverse
    tableau: Matrix = declare_matrix("lane_count", "lane_count")
    gram: Matrix = declare_matrix("lane_count", "lane_count")  # Q


view_state, get_state_size = define_layout(State, "lane_count")


class Stream(NamedTuple):
    """One problem's traversal of a contiguous part of the batch."""

    train_count: int
    signs: Pointer
    costs: Pointer
    subset: Pointer = INTEGER_FIELD
    end: Pointer = INTEGER_FIELD  # of its subsets
    depth: Pointer = INTEGER_FIELD  # of its newest state
    column_count: Pointer = INTEGER_FIELD  # of that state
    failed_subset: Pointer = INTEGER_FIELD  # the last subset on which `solve_from_scratch` failed
    alphas: Pointer = declare_floats("lane_count")  # of the state that was last checked
    residuals: Pointer = declare_floats("lane_count")
    inputs: Pointer = declare_floats("lane_count")  # the vector that a tableau is multiplied by
    columns: Matrix = declare_matrix("max_size", "lane_count")  # of the current subset
    states: Matrix = declare_buffers("max_size + 1", get_state_size, "lane_count")


view_stream, get_stream_size = define_layout(Stream, "lane_count, max_size")


@inlined
def get_state(stream: Stream, depth: int) -> State:
    return view_state(stream.states[depth], get_lane_count(stream.signs))


@inlined
def is_on_margin(path: Path) -> Vector:
    return path.high[:] - path.low[:] < HUGE / 2


@inlined
def clip_to_intervals(path: Path) -> Vector:
    return minimum(maximum(path.end[:], path.low[:]), path.high[:])


@inlined
def find_blocking_row(path: Path) -> tuple[float, int]:
    """Return the fraction of the path left when a row first leaves its interval (or 0), and the row."""
    remaining = maximum((path.end[:] - clip_to_intervals(path)) / path.rate[:], 0.0)
    max_remaining = reduce_max(remaining)
    return max_remaining, find_lowest_bit(to_bits(remaining == max_remaining))


@inlined
def set_interval(path: Path, row: int, low: float, high: float) -> None:
    path.low[row] = low - INTERVAL_TOLERANCE
    path.high[row] = high + INTERVAL_TOLERANCE


@inlined
def pivot_row(tableau: Matrix, costs: Pointer, path: Path, count: int, row: int) -> float:
    """Record update number `count`, which moves `row` to its next interval. Return the pivot's magnitude."""
    end = path.end[row]
    rate = path.rate[row]
    cost = costs[row]
    high = path.high[row]
    is_leaving = high - path.low[row] < HUGE / 2
    at_zero = (is_leaving & (end > high)) | (high > HUGE / 2)
    new_low = where(is_leaving, where(at_zero, 0.0, -HUGE), -cost)
    set_interval(path, row, new_low, where(is_leaving, where(at_zero, HUGE, -cost), 0.0))
    column = tableau[row][:]
    for earlier_index in range(count):
        column += path.updates[earlier_index][:] * (
            path.weights[earlier_index] * path.updates[earlier_index][row]
        )
    path.updates[count][:] = column
    side = where(is_leaving, -1.0, 1.0)
    size = path.updates[count][row] + side
    weight = path.weights[count] = -1.0 / size
    path.end[:] += column * (weight * (end + where(at_zero, 0.0, cost)))
    path.rate[:] += column * (weight * rate)
    return size * side


@inlined
def _get_update(path: Path, index: int, count: int) -> tuple[Pointer, Vector]:
    """Return u and weight * u of an update, with a weight of zero if `index >= count`."""
    u = path.updates[min(index, count - 1)]
    return u, u[:] * where(index < count, path.weights[index], 0.0)


@inlined
def apply_updates(source: Matrix, target: Matrix, path: Path, count: int, row_count: int) -> None:
    """Write `source` plus the path's first `count` updates to `target`, several per pass to save stores."""
    is_narrow = get_lane_count(path.end) == NARROW_LANES
    for first in range(0, count, 2 if is_narrow else 4):
        a, scaled_a = _get_update(path, first, count)
        b, scaled_b = _get_update(path, first + 1, count)
        if is_narrow or count - first <= 2:
            for row in range(row_count):
                target[row][:] = source[row][:] + scaled_a * a[row] + scaled_b * b[row]
        else:
            c, scaled_c = _get_update(path, first + 2, count)
            d, scaled_d = _get_update(path, first + 3, count)
            for row in range(row_count):
                column = source[row][:] + scaled_a * a[row] + scaled_b * b[row]
                target[row][:] = column + scaled_c * c[row] + scaled_d * d[row]
        source = target


@inlined
def compute_alphas(path: Path, costs: Pointer) -> Vector:
    return minimum(maximum(-path.end[:], 0.0), costs[:])


@inlined
def _find_violations(state: State) -> None:
    """Record the violating rows. Wide paths nearly always pivot, so they record only the blocking row."""
    path = state.path
    if get_lane_count(path.end) == NARROW_LANES:
        state.violations[0] = to_bits((path.end[:] < path.low[:]) | (path.end[:] > path.high[:]))
    else:
        remaining, row = find_blocking_row(path)
        state.violations[0] = int(remaining > 0.0) << row


@inlined
def advance_path(tableau: Matrix, costs: Pointer, state: State) -> bool:
    """Make the path's next pivot. Return False if the path has ended or failed."""
    violations = state.violations[0]
    pending_count = state.pending_count[0]
    if violations == 0:
        return False
    row = (
        find_blocking_row(state.path)[1]
        if get_lane_count(costs) == NARROW_LANES
        else find_lowest_bit(violations)
    )
    size = pivot_row(tableau, costs, state.path, pending_count, row)
    state.min_pivot[0] = minimum(state.min_pivot[0], size)
    state.violations[0] = 0
    if size > SINGULAR_PIVOT:
        state.pending_count[0] = pending_count + 1
        if pending_count + 1 < MAX_UPDATES_PER_ROW * get_lane_count(costs):
            _find_violations(state)
    return True


@inlined
def write_gram(stream: Stream, depth: int) -> None:
    source = get_state(stream, depth - 1).gram
    target = get_state(stream, depth).gram
    values = stream.columns[depth - 1]
    column = values[:]
    for row in range(stream.train_count):
        target[row][:] = source[row][:] + column * values[row]


@inlined
def materialise_state(stream: Stream, depth: int) -> None:
    """Apply the pending updates of the state at `depth`, to write its own tableau and Q."""
    parent = get_state(stream, depth - 1)
    state = get_state(stream, depth)
    if state.pending_count[0] > 0:
        apply_updates(parent.tableau, state.tableau, state.path, state.pending_count[0], stream.train_count)
        write_gram(stream, depth)
        state.pending_count[0] = 0


@inlined
def _add_product(matrix: Matrix, weights: Pointer, start: Vector) -> Vector:
    """Return `start + matrix @ weights`. Skipping the zero weights saves time only with wide vectors."""
    if get_lane_count(weights) == NARROW_LANES:
        even = matrix[0][:] * weights[0]
        odd = matrix[1][:] * weights[1]
        for row in range(2, NARROW_LANES, 2):
            even += matrix[row][:] * weights[row]
            odd += matrix[row + 1][:] * weights[row + 1]
        return even + odd + start
    nonzero_bits = to_bits(abs(weights[:]) > 0.0)
    while nonzero_bits:
        row = find_lowest_bit(nonzero_bits)
        nonzero_bits &= nonzero_bits - 1
        start += matrix[row][:] * weights[row]
    return start


@inlined
def _check_optimality(stream: Stream, path: Path, gram: Matrix, column: Vector) -> bool:
    """Check the optimality conditions for Q = gram + column column', without the tableau.

    Any position gives an alpha and a residual that agree, so only the equations are left to check.
    """
    lane_count = get_lane_count(stream.signs)
    signs = stream.signs[:]
    alphas = compute_alphas(path, stream.costs)
    residuals = stream.residuals[:] = path.end[:] + alphas
    stream.alphas[:] = alphas
    products = _add_product(gram, stream.alphas, column * reduce_sum(column * alphas))
    biases = (residuals + 1.0 - products) * signs
    errors = abs(biases - reduce_sum(biases) / lane_count) + abs(reduce_sum(signs * alphas))
    return to_bits(errors < MAX_RESIDUAL) == (1 << lane_count) - 1


@inlined
def _initialise_tableau(stream: Stream, state: State, anchor: int) -> None:
    """Write the tableau in which only the row `anchor` is on the margin."""
    signs = stream.signs[:] * stream.signs[anchor]
    products = state.gram[anchor]
    for row in range(stream.train_count):
        sign = stream.signs[row] * stream.signs[anchor]
        shared = products[:] * sign + signs * (products[row] - sign * products[anchor])
        state.tableau[row][:] = replace_lane(state.gram[row][:] - shared, anchor, sign)
        state.tableau[row][row] -= 1.0
    state.tableau[anchor][:] = signs


@routine
def _rebuild_tableau(stream: Stream, depth: int) -> None:
    """Rebuild the tableau from Q and the rows' intervals, then follow a path to the optimum."""
    state = get_state(stream, depth)
    tableau = state.tableau
    path = state.path
    margin = to_bits(is_on_margin(path))
    anchor = find_lowest_bit(margin)
    set_interval(path, anchor, -stream.costs[anchor], 0.0)
    _initialise_tableau(stream, state, anchor)
    state.min_pivot[0] = 1.0
    for row in range(stream.train_count):
        stream.inputs[row] = stream.costs[row] if path.low[row] < -HUGE / 2 else 0.0
        if row != anchor and margin >> row & 1:
            size = tableau[row][row] + 1.0
            if size > SINGULAR_PIVOT:
                path.updates[0][:] = tableau[row][:]
                path.weights[0] = -1.0 / size
                stream.inputs[row] = 1.0
                state.min_pivot[0] = minimum(state.min_pivot[0], size)
                apply_updates(tableau, tableau, path, 1, stream.train_count)
            else:
                set_interval(path, row, 0.0, HUGE)
    stream.inputs[anchor] = 1.0
    start = clip_to_intervals(path)
    end = path.end[:] = combine_rows(tableau, slice(0, None), stream.inputs, stream.train_count) - 1.0
    path.rate[:] = end - where(abs(start) < HUGE / 2, start, 0.0)
    state.pending_count[0] = 0
    _find_violations(state)
    while advance_path(tableau, stream.costs, state):
        pass
    apply_updates(tableau, tableau, path, state.pending_count[0], stream.train_count)
    state.pending_count[0] = 0
    state.is_solved[0] = _check_optimality(stream, path, state.gram, end * 0.0)


@routine
def solve_empty_subset(stream: Stream) -> None:
    """Solve depth 0: put the class of lower total cost inside the margin, and balance it with the other."""
    path = get_state(stream, 0).path
    path.end[:] = 0.0
    path.low[:] = -HUGE
    path.high[:] = HUGE
    majority_sign = 1.0 if reduce_sum(stream.signs[:] * stream.costs[:]) > 0 else -1.0
    imbalance = reduce_sum(where(stream.signs[:] == majority_sign, 0.0, stream.costs[:]))
    anchor = 0
    for row in range(stream.train_count):
        if stream.signs[row] == majority_sign and imbalance <= 0:
            set_interval(path, row, 0.0, HUGE)
            continue
        set_interval(path, row, -HUGE, -stream.costs[row])
        if stream.signs[row] == majority_sign:
            imbalance -= stream.costs[row]
            anchor = row
    set_interval(path, anchor, -stream.costs[anchor], 0.0)
    _rebuild_tableau(stream, 0)


@routine
def solve_from_scratch(stream: Stream, depth: int, size: int) -> None:
    """Solve the state at `depth` for the first `size` columns, with one path from a cold start."""
    source = get_state(stream, depth - 1).gram
    state = get_state(stream, depth)
    for row in range(0, stream.train_count, 4):  # Four independent sums hide the latency.
        a, b, c, d = source[row][:], source[row + 1][:], source[row + 2][:], source[row + 3][:]
        for level in range(depth - 1, size):
            x = stream.columns[level]
            a += x[:] * x[row]
            b += x[:] * x[row + 1]
            c += x[:] * x[row + 2]
            d += x[:] * x[row + 3]
        for offset, products in enumerate((a, b, c, d)):
            state.gram[row + offset][:] = products
    # With more columns than rows, most rows will end on the margin, so they all start there.
    costs = stream.costs[:]
    is_wide = size > stream.train_count
    state.path.end[:] = where(is_wide, -0.5 * minimum(costs, 1.0 / size), 1.0)
    state.path.low[:] = where(costs > 0.0, where(is_wide, -costs, 0.0) - INTERVAL_TOLERANCE, -HUGE)
    state.path.high[:] = where(costs > 0.0, where(is_wide, INTERVAL_TOLERANCE, HUGE), HUGE)
    state.path.end[0] = -0.5 * min(1.0 / size, stream.costs[0])
    _rebuild_tableau(stream, depth)


@inlined
def start_column(stream: Stream, depth: int) -> None:
    """Start the path that adds the column at `depth` to the parent state.

    The parent's optimum is optimal while the new weight is constrained to zero. The path relaxes that.
    """
    parent = get_state(stream, depth - 1)
    state = get_state(stream, depth)
    column = stream.columns[depth - 1][:]
    path = state.path
    margin_inputs = stream.inputs[:] = where(is_on_margin(parent.path), -column, 0.0)
    path.low[:] = parent.path.low[:]
    path.high[:] = parent.path.high[:]
    update = _add_product(parent.tableau, stream.inputs, column)
    weight = path.weights[0] = 1.0 / (1.0 - reduce_sum(margin_inputs * update))
    rate = path.rate[:] = update * (weight * reduce_sum(column * compute_alphas(parent.path, stream.costs)))
    path.updates[0][:] = update
    path.end[:] = parent.path.end[:] + rate
    state.min_pivot[0] = parent.min_pivot[0]
    state.pending_count[0] = 1
    state.is_solved[0] = parent.is_solved[0]
    state.violations[0] = 0
    if parent.is_solved[0]:
        _find_violations(state)


@inlined
def finish_column(stream: Stream, depth: int) -> None:
    """Verify the state at the end of its path, and rebuild it if it fails."""
    gram = get_state(stream, depth - 1).gram
    state = get_state(stream, depth)
    is_stable = state.is_solved[0] and state.min_pivot[0] > MIN_STABLE_PIVOT
    if not (is_stable and _check_optimality(stream, state.path, gram, stream.columns[depth - 1][:])):
        write_gram(stream, depth)
        _rebuild_tableau(stream, depth)
