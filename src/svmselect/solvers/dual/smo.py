"""Sequential minimal optimisation (SMO) of the dual problem.

At the optimum, no row whose beta can increase has a higher gradient than a row whose beta can decrease; the
largest such difference is the *violation*. The working set is selected as in Fan, Chen and Lin (2005). SMO
converges slowly when K is ill-conditioned, so it takes a Newton step on the free rows whenever it has spent
as many cycles as that step costs.
"""

import copy
import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from svmselect.errors import UnsolvedError
from svmselect.simd.arrays import add_scaled, dot
from svmselect.simd.jit import allocate_aligned, compact_routine, inlined, kernel
from svmselect.simd.lanes import (
    LANES,
    Vector,
    find_lowest_bit,
    get_pointer,
    iter_blocks,
    maximum,
    minimum,
    pad_length,
    reduce_max,
    reduce_min,
    reduce_sum,
    to_bits,
    where,
)
from svmselect.solvers.dual.problem import (
    BARRIER,
    DISTANCES,
    STORED,
    Dual,
    Kernel,
    Newton,
    clear_kernel_cache,
    count_free_rows,
    estimate_factorisation_cycles,
    get_dual_size,
    get_kernel_row,
    get_newton_size,
    initialise_row,
    recompute_gradient,
    set_beta,
    take_newton_steps,
    view_dual,
    view_newton,
)
from svmselect.solvers.problems import ZERO

CONVERGED = -1
EXACT_TOLERANCE = 1e-10  # A violation that leaves decision values accurate to ZERO.
MAX_ROUNDS = 10_000  # Only guarantees termination.
MIN_CURVATURE = 1e-14  # For a pair of equal rows, as LIBSVM's TAU.
MAX_C_RATIO = 4.0  # Between consecutive values of C. Small steps are faster than one large step.
PATH_TOLERANCE = 1e-3  # LIBSVM's default, for all but the last step of an exact path.


@inlined
def _find_best_row(dual: Dual, scores: Vector, starts: Vector) -> int:
    """Return the row with the maximum score, given each lane's maximum and the start of its block."""
    lane = find_lowest_bit(to_bits(scores == reduce_max(scores)))
    dual.lane_values[:] = starts
    return int(dual.lane_values[lane]) + lane


@inlined
def select_down_row(dual: Dual, up_row: int, tolerance: float) -> int:
    """Return the row whose decrease, paired with `up_row`, improves the objective most; or CONVERGED."""
    highest = dual.gradient[up_row] - dual.up_barrier[up_row]
    products = get_kernel_row(dual, up_row)
    gains = start = starts = violations = dual.diagonal[:] * 0.0
    for block in iter_blocks(dual.active_length):
        violation = maximum(highest - dual.gradient[block] - dual.down_barrier[block], 0.0)
        curvature = dual.diagonal[block] + dual.diagonal[up_row] - 2.0 * products[block]
        gain = violation * violation / maximum(curvature, MIN_CURVATURE)
        starts = where(gain > gains, start, starts)
        start += LANES
        gains = maximum(gain, gains)
        violations = maximum(violation, violations)
    return _find_best_row(dual, gains, starts) if to_bits(violations > tolerance) else CONVERGED


@inlined
def update_pair(dual: Dual, up_row: int, down_row: int) -> float:
    """Increase one beta and decrease the other by the optimal feasible step. Return the step."""
    curvature = dual.diagonal[up_row] + dual.diagonal[down_row] - 2.0 * get_kernel_row(dual, up_row)[down_row]
    step = (dual.gradient[up_row] - dual.gradient[down_row]) / maximum(curvature, MIN_CURVATURE)
    up = np.float64(dual.beta[up_row])
    down = np.float64(dual.beta[down_row])
    step = minimum(step, minimum(dual.high[up_row] - up, down - dual.low[down_row]))
    set_beta(dual, up_row, up + step)
    set_beta(dual, down_row, down - step)
    return step


@inlined
def update_gradient(dual: Dual, up_row: int, down_row: int, step: float) -> int:
    """Update the gradient for a step. Return the next up row: the highest gradient that can increase."""
    first = get_kernel_row(dual, up_row)
    second = get_kernel_row(dual, down_row)
    start = starts = dual.diagonal[:] * 0.0
    scores = start - 2 * BARRIER
    for block in iter_blocks(dual.active_length):
        gradient = dual.gradient[block] = dual.gradient[block] + (second[block] - first[block]) * step
        score = gradient - dual.up_barrier[block]
        starts = where(score > scores, start, starts)
        start += LANES
        scores = maximum(score, scores)
    return _find_best_row(dual, scores, starts)


@inlined
def select_up_row(dual: Dual) -> int:
    return update_gradient(dual, 0, 0, 0.0)


@compact_routine
def run_smo(dual: Dual, newton: Newton, tolerance: float) -> bool:
    """Continue from the current beta. Return whether the violation fell to `tolerance` or rounding level."""
    steps_per_round = 32 + dual.length // 4
    cycle_budget = 0.0
    for _ in range(MAX_ROUNDS):
        sizes = 0.0
        for block in iter_blocks(dual.length):
            sizes += abs(dual.beta[block] * dual.diagonal[block])
        attainable_tolerance = max(tolerance, 2e-15 * reduce_sum(sizes), 4 * dual.bound_tolerance[0])
        up_row = select_up_row(dual)
        for _ in range(steps_per_round):
            down_row = select_down_row(dual, up_row, attainable_tolerance)
            if down_row == CONVERGED:
                return True
            up_row = update_gradient(dual, up_row, down_row, update_pair(dual, up_row, down_row))
        cycle_budget += steps_per_round * (150.0 + 2.5 * dual.length)
        free_count = count_free_rows(dual)
        if 1 < free_count <= newton.max_free and cycle_budget > estimate_factorisation_cycles(
            dual, free_count
        ):
            cycle_budget = -take_newton_steps(dual, newton)
    return False


@inlined
def solve_exactly(dual: Dual, newton: Newton) -> bool:
    """Run SMO to EXACT_TOLERANCE, and verify the result against a recomputed gradient."""
    if not run_smo(dual, newton, EXACT_TOLERANCE / 10):
        return False
    recompute_gradient(dual, True)
    return run_smo(dual, newton, EXACT_TOLERANCE)


@inlined
def _compute_bias_range(dual: Dual, slack: float) -> tuple[float, float]:
    """Return the max gradient of the rows that can increase by over `slack`, and the min of those that can
    decrease.
    """
    highest = -BARRIER
    lowest = BARRIER
    for block in iter_blocks(dual.active_length):
        highest = maximum(
            highest, where(dual.high[block] - dual.beta[block] > slack, dual.gradient[block], -BARRIER)
        )
        lowest = minimum(
            lowest, where(dual.beta[block] - dual.low[block] > slack, dual.gradient[block], BARRIER)
        )
    return reduce_max(highest), reduce_min(lowest)


@inlined
def compute_bias(dual: Dual) -> float:
    highest, lowest = _compute_bias_range(dual, 0.0)
    return (highest + lowest) / 2


@inlined
def bound_error(dual: Dual, gradient_error: float) -> tuple[float, float]:
    """Return a bias and an error bound on every decision value, given a bound on the gradient's error.

    The duality gap bounds |w - w*|^2, and two rows are at most sqrt(2) apart in the Gaussian feature space.
    An optimal bias is at most the gradient of any row that can decrease at the optimum. Either some beta
    increases on the way there, or none decreases by more than the rounding error of sum(beta). The lower
    limit is symmetric.
    """
    highest, lowest = _compute_bias_range(dual, 0.0)
    certain_highest, certain_lowest = _compute_bias_range(dual, 8 * dual.bound_tolerance[0])
    upper = max(highest, certain_lowest)
    lower = min(lowest, certain_highest)
    bias = (upper + lower) / 2
    gaps = 0.0
    for block in iter_blocks(dual.active_length):
        excess = dual.gradient[block] - bias
        up_gap = (excess + gradient_error) * (dual.high[block] - dual.beta[block])
        down_gap = (excess - gradient_error) * (dual.low[block] - dual.beta[block])
        gaps += maximum(up_gap, down_gap)
    return bias, np.sqrt(2 * abs(reduce_sum(gaps))) + (upper - lower) / 2 + 2 * gradient_error + ZERO


@compact_routine
def scale_bounds(dual: Dual, ratio: float) -> None:
    """Multiply the bounds by `ratio`, and beta too if that is the better start."""
    gain = dot(dual.beta, dual.target, dual.length)
    curvature = gain - dot(dual.beta, dual.gradient, dual.length)
    factor = ratio if gain > curvature * min(2.0, (1 + ratio) / 2) else 1.0
    add_scaled(dual.gradient, dual.gradient, factor - 1, dual.length)
    add_scaled(dual.gradient, dual.target, 1 - factor, dual.length)
    for row in range(dual.length):
        dual.low[row] *= ratio
        dual.high[row] *= ratio
        set_beta(dual, row, dual.beta[row] * factor)


class _Matrix(NamedTuple):
    kind: int
    source: np.ndarray  # (rows, padded rows)
    rate: float
    cache: np.ndarray


@cache
def _get_buffer_size(row_count: int) -> int:
    return get_dual_size(row_count, 0, 0) + get_newton_size(row_count)


@kernel
def _follow_path(
    matrix: _Matrix, problem: np.ndarray, ratios: np.ndarray, tolerance: float, buffer: np.ndarray,
    solutions: np.ndarray,
) -> bool:  # fmt: skip
    """Solve after each scaling of the bounds. The rows of `problem` are target, low, high and beta."""
    row_count, length = matrix.source.shape
    source = get_pointer(matrix.source, LANES)
    rows = Kernel(matrix.kind, source, length, 0, matrix.rate, get_pointer(matrix.cache, LANES))
    dual = view_dual(get_pointer(buffer, LANES), row_count, row_count, row_count, rows)
    newton = view_newton(get_pointer(buffer, LANES) + get_dual_size(row_count, 0, 0), row_count)
    clear_kernel_cache(dual, length)
    for row in range(row_count, length):
        initialise_row(dual, row, 0.0, 0.0, 0.0)
    for row in range(row_count):
        dual.diagonal[row] = matrix.source[row, row] if matrix.kind == STORED else 1.0
        dual.target[row], dual.beta[row] = problem[0, row], problem[3, row]
        dual.low[row], dual.high[row] = problem[1, row], problem[2, row]
        set_beta(dual, row, dual.beta[row])
    recompute_gradient(dual, True)
    is_exact = tolerance <= EXACT_TOLERANCE
    for step in range(len(ratios)):
        scale_bounds(dual, ratios[step])
        if not run_smo(dual, newton, PATH_TOLERANCE if is_exact else tolerance):
            return False
        if is_exact and step == len(ratios) - 1 and not solve_exactly(dual, newton):
            return False
        for row in range(row_count):
            solutions[step, row] = dual.beta[row]
        solutions[step, row_count] = compute_bias(dual)
    return True


class GramSolver:
    """Solves dual problems on one kernel matrix, or on one matrix of squared distances with `to_gaussian`."""

    def __init__(self, matrix: np.ndarray) -> None:
        if not np.isfinite(matrix.sum()):  # NaN fails every comparison, so it would pass as optimal.
            raise UnsolvedError
        row_count = len(matrix)
        source = allocate_aligned((row_count, pad_length(row_count)))
        source[:, :row_count] = matrix
        self._matrix = _Matrix(STORED, source, 0.0, source.ravel())
        self._buffer = allocate_aligned(_get_buffer_size(row_count))

    @cached_property
    def _cache(self) -> np.ndarray:
        return allocate_aligned(self._matrix.source.size)

    def to_gaussian(self, gamma: float) -> GramSolver:
        """Return a solver for exp(-gamma matrix), which shares this one's buffers."""
        if not 0 <= gamma < math.inf:
            raise UnsolvedError
        matrix = _Matrix(DISTANCES, self._matrix.source, float(gamma) / math.log(2), self._cache)
        solver = copy.copy(self)
        solver._matrix = matrix
        return solver

    def solve_problem(
        self,
        problem: Sequence[np.ndarray],
        ratios: Sequence[float] = (1.0,),
        tolerance: float = EXACT_TOLERANCE,
    ) -> np.ndarray:
        """Multiply the bounds of `problem` by each ratio in turn, and return a row (beta, bias) for each.

        `problem` is (target, low, high, initial beta).
        """
        solutions = np.empty((len(ratios), len(self._matrix.source) + 1))
        arrays = np.array(problem, float), np.array(ratios, float)
        converged = _follow_path(self._matrix, *arrays, float(tolerance), self._buffer, solutions)
        if not (converged and math.isfinite(solutions.sum())):
            raise UnsolvedError
        return solutions

    def solve_path(
        self, signs: np.ndarray, weights: np.ndarray, Cs: Sequence[float], tolerance: float = EXACT_TOLERANCE
    ) -> np.ndarray:
        """Return (beta, bias) for each of the ascending `Cs`. Only the last can meet EXACT_TOLERANCE."""
        path = [min(Cs[0], 1.0)]
        indices = []
        for C in Cs:
            while path[-1] < C:
                path.append(min(C, path[-1] * MAX_C_RATIO))
            indices.append(len(path) - 1)
        limits = signs * weights
        problem = signs, np.minimum(limits, 0), np.maximum(limits, 0), np.zeros(len(signs))
        return self.solve_problem(problem, np.divide(path, [1.0, *path[:-1]]).tolist(), tolerance)[indices]
