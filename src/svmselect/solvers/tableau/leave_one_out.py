"""Certify leave-one-out signs from the optimum on all rows.

Leaving a row out drives its alpha to zero. Its margin only decreases along that path, so a misclassified row
stays misclassified. The path ends at the optimal bias that favours the row most, so a correct prediction is
certified only if the bias is unique.
"""

from typing import NamedTuple

import numpy as np

from svmselect.simd.arrays import HUGE
from svmselect.simd.jit import inlined
from svmselect.simd.lanes import (
    Matrix,
    Pointer,
    as_matrix,
    find_lowest_bit,
    get_lane_count,
    get_pointer,
    maximum,
    minimum,
    reduce_sum,
    to_bits,
    where,
)
from svmselect.simd.layouts import declare_buffers, declare_floats, declare_integers, define_layout
from svmselect.solvers.tableau import pivots
from svmselect.solvers.tableau.pivots import Path, State, Stream

# Bounds the rounding error of two small pivots. Folds with a smaller margin are solved separately.
MARGIN_TOLERANCE = 2e-4


class FoldPaths(NamedTuple):
    paths: Matrix = declare_buffers("lane_count", pivots.get_path_size, "lane_count")  # one for each row
    queue: Pointer = declare_integers("lane_count")  # the rows whose paths have not ended
    blocking: Pointer = declare_integers("lane_count")  # parallel to `queue`: each path's blocking row
    slacks: Pointer = declare_floats("lane_count")  # each alpha's distance from its nearer bound


view_fold_paths, get_fold_paths_size = define_layout(FoldPaths, "lane_count")


@inlined
def _get_path(folds: FoldPaths, row: int) -> Path:
    return pivots.view_path(folds.paths[row], get_lane_count(folds.slacks))


@inlined
def _find_free_rows(path: Path, costs: Pointer) -> int:
    return to_bits((path.end[:] < -pivots.AT_BOUND) & (path.end[:] > pivots.AT_BOUND - costs[:]))


@inlined
def _start_path(state: State, alpha: float, path: Path, row: int) -> None:
    """Start the path to the point where the row's alpha is zero. The row's position becomes its residual."""
    is_active = state.path.low[row] > -HUGE / 2
    inverse = 1.0 / (state.tableau[row][row] - 1.0)
    path.weights[0] = where(is_active, -inverse, 0.0)
    column = path.updates[0][:] = state.tableau[row][:]
    rate = path.rate[:] = column * (alpha * where(is_active, inverse, -1.0))
    path.end[:] = state.path.end[:] + rate
    path.low[:] = state.path.low[:]
    path.high[:] = state.path.high[:]
    path.low[row] = -HUGE
    path.high[row] = HUGE


@inlined
def _follow_paths(stream: Stream, state: State, folds: FoldPaths, queued_count: int) -> tuple[int, int]:
    """Return the bits of the queued rows whose margins end positive, and of those that become negative.

    The folds' steps are interleaved and branch-free, so the CPU overlaps them.
    """
    positive_bits = negative_bits = 0
    for update_count in range(1, pivots.MAX_UPDATES_PER_ROW * get_lane_count(stream.signs)):
        blocked_count = 0
        for index in range(queued_count):
            row = folds.queue[blocked_count] = folds.queue[index]
            path = _get_path(folds, row)
            remaining, blocking_row = pivots.find_blocking_row(path)
            margin = 1.0 + path.end[row] - remaining * (path.rate[row] - stream.alphas[row])
            has_ended = remaining == 0.0
            has_crossed = margin < -MARGIN_TOLERANCE
            negative_bits |= np.int64(has_crossed) << row
            positive_bits |= np.int64(has_ended & (margin > MARGIN_TOLERANCE)) << row
            folds.blocking[blocked_count] = blocking_row
            blocked_count += not (has_ended | has_crossed)
        queued_count = 0
        for index in range(blocked_count):
            row = folds.queue[queued_count] = folds.queue[index]
            size = pivots.pivot_row(
                state.tableau, stream.costs, _get_path(folds, row), update_count, folds.blocking[index]
            )
            queued_count += size > pivots.MIN_STABLE_PIVOT
        if queued_count == 0:
            break
    return positive_bits, negative_bits


@inlined
def certify_by_paths(stream: Stream, state: State, folds: FoldPaths) -> tuple[int, int]:
    """Return the bits of the correct and of the misclassified rows, if all folds share one scaling."""
    margin_bits = to_bits(pivots.is_on_margin(state.path))
    wrong_bits = to_bits(stream.residuals[:] < -1.0 - MARGIN_TOLERANCE)
    correct_bits = to_bits(stream.alphas[:] == 0.0) if _find_free_rows(state.path, stream.costs) else 0
    pending_bits = to_bits(stream.alphas[:] > 0.0) & ~wrong_bits
    if margin_bits & (margin_bits - 1) == 0:
        pending_bits &= ~margin_bits  # The only margin row cannot be pivoted out.
    queued_count = 0
    while pending_bits:
        row = folds.queue[queued_count] = find_lowest_bit(pending_bits)
        _start_path(state, stream.alphas[row], _get_path(folds, row), row)
        pending_bits &= pending_bits - 1
        queued_count += 1
    positive_bits, negative_bits = _follow_paths(stream, state, folds, queued_count)
    while positive_bits:
        row = find_lowest_bit(positive_bits)
        positive_bits &= positive_bits - 1
        correct_bits |= (
            np.int64(_find_free_rows(_get_path(folds, row), stream.costs) & ~(1 << row) != 0) << row
        )
    return correct_bits, wrong_bits | negative_bits


@inlined
def certify_by_bounds(
    stream: Stream, state: State, folds: FoldPaths, penalty_terms: np.ndarray, columns: np.ndarray
) -> tuple[int, int]:
    """Return the bits of the correct and of the misclassified rows, if each fold has its own scaling.

    A fold's scaling turns |w|^2 into sum(h w^2). For each column, `penalty_terms` holds (1 - h)^2 / h and
    then 1 / h, by held-out row.
    Let E = sum(w^2 (1 - h)^2 / h), and let row j's alpha be rho from its nearer bound. As subgradients are
    monotone, sum(h dw^2) + rho |d margin_j| <= sqrt(E sum(h dw^2)). So, for any j, the margin of row i
    moves by at most the larger of E / rho and |x_i - x_j| sqrt(E / min(h)). That certifies the rows with
    alpha = 0 and the rows that are misclassified on all rows.
    """
    lane_count = get_lane_count(stream.alphas)
    terms = as_matrix(get_pointer(penalty_terms, lane_count), lane_count)
    alphas = stream.alphas[:]
    margins = stream.residuals[:] + 1.0
    E = max_inverse_penalty = norms = alphas * 0.0
    for level in range(stream.column_count[0]):
        column = stream.columns[level][:]
        weight = reduce_sum(column * alphas)
        E += terms[2 * columns[level]][:] * (weight * weight)
        max_inverse_penalty = maximum(max_inverse_penalty, terms[2 * columns[level] + 1][:])
        norms += column * column
    folds.slacks[:] = minimum(alphas, stream.costs[:] - alphas) - pivots.AT_BOUND
    allowed_change = maximum(abs(margins) - MARGIN_TOLERANCE, 0.0)
    min_distance = E * 0.0 + HUGE
    free_bits = to_bits(folds.slacks[:] > 0.0)
    while free_bits:
        row = find_lowest_bit(free_bits)
        free_bits &= free_bits - 1
        products = state.gram[row]
        distances = norms + products[row] - products[:] * stream.signs[:] * (2.0 * stream.signs[row])
        min_distance = minimum(where(allowed_change * folds.slacks[row] > E, distances, HUGE), min_distance)
    certified_bits = to_bits(
        (min_distance < HUGE) & (E * max_inverse_penalty * min_distance < allowed_change * allowed_change)
    )
    return certified_bits & to_bits(alphas == 0.0), certified_bits & to_bits(margins < 0.0)
