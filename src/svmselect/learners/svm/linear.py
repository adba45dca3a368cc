"""Score subsets with the linear SVM. Each batch goes first to the solver with the lowest estimated time.

All solvers give the same scores. The estimates are nominal seconds per subset, fitted to timings of
simulated tables with 8 to 8,000 rows and 2 to 48 columns. They depend on neither the CPU nor a clock.
"""

import math
from functools import cached_property, partial
from typing import NamedTuple, override

import numpy as np

from svmselect.cross_validation import Folds, is_leave_one_out
from svmselect.learners.base import LinearFits, LinearScorer
from svmselect.learners.svm.scorer import SvmScorer
from svmselect.models.linear import LinearClassifier
from svmselect.simd.lanes import LANES
from svmselect.solvers import fold_lanes
from svmselect.solvers.counting import mark_near_ties, mark_unsolved_problems
from svmselect.solvers.interior.solver import build_interior_solver
from svmselect.solvers.primal import solver as primal
from svmselect.solvers.primal.leave_one_out import solve_leave_one_out
from svmselect.solvers.problems import ColumnSubsets, Problems, Solver, fill_missing, run_solvers
from svmselect.solvers.tableau import solver as tableau

RANKING_TOLERANCE = 1e-4  # About the smallest error that the interior-point solver can certify.
MAX_TYPICAL_SIZE = 30
MAX_DISCRETE_LEVELS = 4
MAX_INTERIOR_ROWS = 1500  # Per problem. With more, a block of subsets does not fit in the cache.
MIN_FOLD_LANE_RATIO = 0.8  # Columns per row. With fewer, the dual is singular and its steps do not converge.
MAX_UNCERTIFIED_FRACTION = 0.05  # With more, the exact solvers cancel the gain of the fold-lane solver.
PRIOR_FIT_COUNT = 2000  # Keeps a small first batch from deciding against the interior-point solver.
MAX_INTERIOR_FOLDS = 150  # With more, leave-one-out is always faster from the optimum on all rows.
SOLVED_FOLD_FRACTION = 0.45  # Of the leave-one-out folds, that the bound does not certify on noisy tables.
MAX_CHUNK_ROWS = 1 << 21  # Over all problems that are built at once: about 100 MB.


class Workload(NamedTuple):
    """The sizes that determine the solvers' time, summed over the problems of a cross-validation."""

    fit_count: int
    row_count: float  # training rows
    squared_row_count: float
    extra_row_count: float  # held-out rows beyond a quarter of the training rows, as with many classes
    hardness: float  # C times the median variance of a column
    tie_factor: float  # 1, or more if columns have few distinct values

    @classmethod
    def from_problems(cls, problems: Problems) -> Workload:
        train_counts = problems.train_counts.astype(float)
        test_counts = np.diff(problems.starts) - train_counts
        sampled = slice(None, None, 1 + len(problems.table) // 64)
        columns = fill_missing(
            problems._replace(table=problems.table[sampled], fill_values=problems.fill_values[:1, sampled])
        )
        is_discrete = np.count_nonzero(np.diff(np.sort(columns)), axis=1) < MAX_DISCRETE_LEVELS
        with np.errstate(over="ignore", invalid="ignore"):
            variances = (columns * problems.scale[0, sampled, None]).var(axis=1)
        return cls(
            fit_count=len(train_counts),
            row_count=float(train_counts.sum()),
            squared_row_count=float(train_counts @ train_counts),
            extra_row_count=float(np.maximum(test_counts - train_counts / 4, 0).sum()),
            hardness=float(np.nan_to_num(np.median(variances), nan=np.inf) * problems.costs.mean()),
            tie_factor=1 + float(is_discrete.mean() * min(0.15 + train_counts.mean() / 400, 1.3)),
        )

    def estimate_interior(self, size: float) -> float:
        if self.row_count > MAX_INTERIOR_ROWS * self.fit_count:
            return np.inf
        per_fit = 4.3e-8 + 2.7e-9 * size + 2.5e-11 * size**3
        per_row = 2.4e-9 + 1.3e-9 * size + 6e-11 * size**2
        seconds = self.fit_count * per_fit + self.row_count * per_row + 4e-13 * size * self.squared_row_count
        # A harder margin takes more steps, and leaves more problems to the exact solvers.
        return self.tie_factor * (seconds + 3e-9 * self.extra_row_count) * (0.95 + self.hardness**0.5 / 15)

    def estimate_primal(self, size: float, new_count: float) -> float:
        """`new_count` is the number of columns after the prefix that is shared with the previous subset."""
        per_fit = 4.9e-7 + 1.1e-10 * size**3 + 2.2e-7 * new_count
        per_row = 3.9e-9 + 1.7e-10 * size**2 + new_count * (4.1e-9 + 2e-10 * size)
        seconds = self.fit_count * per_fit + self.row_count * per_row + 6.5e-13 * self.squared_row_count
        return self.tie_factor * (seconds + 1e-8 * self.extra_row_count)

    def estimate_tableau(self, size: float, new_count: float, plan: tableau.Plan) -> float:
        """The time saturates in `new_count`, because the tableau is then rebuilt from scratch."""
        is_narrow = plan.lane_count < tableau.MAX_ROWS
        if plan.solves_all_folds:
            return (6e-7 if is_narrow else 2e-6) * (min(0.65 + 0.35 * new_count, 2.7) + (size / 35) ** 2)
        step_count = min(1.4 * new_count - 0.4, 5 if is_narrow else 7) + (size / 26) ** 2
        per_step = 4e-8 * self.fit_count + 5.5e-9 * self.row_count if is_narrow else 3e-7 * self.fit_count
        return self.tie_factor * per_step * step_count


class LinearSvmScorer(SvmScorer, LinearScorer):
    # Feedback for `select_solvers`. It changes no score, so threads may race to update it.
    _failed_fold_lane_size = 0.0  # The largest mean subset size on which that solver certified too little.
    _fit_count = PRIOR_FIT_COUNT  # Given to the interior-point solver.
    _fallback_count = 0  # Of those fits, that needed an exact solver.

    @cached_property
    def tableau_passes(self) -> list[tuple[Problems, tableau.Plan]]:
        is_binary_signs = not self.needs_values and len(self.classes) == 2
        uses_one_fit = is_binary_signs and is_leave_one_out(self.folds, len(self.labels))
        return tableau.plan_tableau(self.fold_problems, self.full_problems, uses_one_fit)

    @cached_property
    def warm_start_solvers(self) -> list[Solver]:
        """The solvers that start from the previous subset's optimum."""
        solve = partial(tableau.solve_with_tableau, needs_order=self.needs_values)
        tableau_solvers = [partial(solve, problems, plan) for problems, plan in self.tableau_passes]
        return [*tableau_solvers, *primal.build_primal_solvers(self.fold_problems)]

    @cached_property
    def interior_solver(self) -> Solver:
        return build_interior_solver(self.fold_problems, RANKING_TOLERANCE if self.needs_values else math.inf)

    @cached_property
    def fold_lane_solver(self) -> Solver | None:
        # If all folds have the same scale, the tableau solver is faster: it gets them all from one fit.
        scales = self.fold_problems.scale
        has_common_scale = ((scales == scales.max(axis=0)) | (scales == 0)).all()
        if self.needs_values or has_common_scale or not fold_lanes.is_applicable(self.fold_problems):
            return None
        return fold_lanes.FoldLaneSolver(self.fold_problems, 2.0 * self.labels - 1)

    @cached_property
    def _problem_offsets(self) -> np.ndarray:
        """For each decision value, the offset of its problem in a row of the results."""
        offsets = np.sort(self.fold_problems.output_offsets)
        return np.repeat(offsets, np.diff(offsets, append=self.value_count))

    def _mark_unsolved(self, _: ColumnSubsets, values: np.ndarray) -> None:
        mark_unsolved_problems(values, self.outcomes, self._problem_offsets)

    @property
    def fallback_solvers(self) -> list[Solver]:
        """The exact solvers, for single values that an approximate solver left as NaN."""
        return [self._mark_unsolved, *primal.build_primal_solvers(self.fold_problems)]

    def _solve_by_interior(self, subsets: ColumnSubsets, values: np.ndarray) -> None:
        self.interior_solver(subsets, values)
        self._mark_unsolved(subsets, values)
        is_marked = np.isnan(values[:, self.fold_problems.output_offsets])
        self._fit_count += is_marked.size
        self._fallback_count += int(np.count_nonzero(is_marked))

    def _solve_for_ranking(self, subsets: ColumnSubsets, values: np.ndarray) -> None:
        """Write approximate values, and mark the problems where their order may not be exact."""
        run_solvers([self.interior_solver, *self.fallback_solvers], subsets, values)
        mark_near_ties(values, self.outcomes.truth, self._problem_offsets, RANKING_TOLERANCE)

    def _solve_in_fold_lanes(self, subsets: ColumnSubsets, values: np.ndarray) -> None:
        assert self.fold_lane_solver is not None
        self.fold_lane_solver(subsets, values)
        if np.isnan(values).mean() > MAX_UNCERTIFIED_FRACTION:
            self._failed_fold_lane_size = max(self._failed_fold_lane_size, float(subsets.sizes.mean()))

    def select_solvers(self, subsets: ColumnSubsets) -> list[Solver]:
        """Return the solvers to run on this batch, in order."""
        size, new_count = subsets.compute_mean_widths()
        row_count = len(self.labels)
        if row_count <= fold_lanes.MAX_ROWS and size > max(
            MIN_FOLD_LANE_RATIO * row_count, self._failed_fold_lane_size
        ):
            fold_lane_seconds = (2.4e-6 + 3.3e-8 * size) * (row_count / 14) ** 2
            other_seconds = min(self.estimate_interior(size), self.estimate_warm_start(new_count, new_count))
            if fold_lane_seconds < other_seconds and self.fold_lane_solver:
                return [self._solve_in_fold_lanes, *self.fallback_solvers]
        idle_fraction = -len(subsets.sizes) % LANES / max(1, len(subsets.sizes))
        interior_seconds = self.estimate_interior(size) * (1 + idle_fraction)
        if self._fallback_count:  # As on discrete columns, where rows tie. These fits have no warm start.
            interior_seconds += (
                2 * self._workload.estimate_primal(size, size) * self._fallback_count / self._fit_count
            )
        if interior_seconds >= self.estimate_warm_start(size, new_count):
            return self.warm_start_solvers
        first_solver = self._solve_for_ranking if self.needs_values else self._solve_by_interior
        return [first_solver, *primal.build_primal_solvers(self.fold_problems)]

    @override
    def compute_decision_values(self, subsets: ColumnSubsets) -> np.ndarray:
        primal.prefetch_kernel(self.full_problems, subsets)
        values = np.full((len(subsets.sizes), self.value_count), np.nan)
        run_solvers(self.select_solvers(subsets), subsets, values)
        return values

    @override
    def compute_objectives(self, subsets: ColumnSubsets) -> np.ndarray:
        return primal.fit_subsets(self.full_problems, subsets)[:, :, primal.OBJECTIVE].sum(axis=1)

    @override
    def fit_weights(self, subsets: ColumnSubsets) -> LinearFits:
        fits = primal.fit_subsets(self.full_problems, subsets)
        subset_indices, positions = np.nonzero(subsets.get_mask())
        columns, column_indices = np.unique(subsets.columns[subset_indices, positions], return_inverse=True)
        weights = np.zeros((*fits.shape[:2], len(columns)))
        weights[subset_indices, :, column_indices] = fits[subset_indices, :, primal.FIRST_WEIGHT + positions]
        return LinearFits(columns, weights, fits[:, :, primal.BIAS])

    @override
    def build_model(self, columns: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> LinearClassifier:
        fields = self.unscale_weights(columns, weights)
        return LinearClassifier(
            classes=self.classes, bias=bias, decision_shape=self.svm.decision_shape, **fields
        )

    @cached_property
    def _workload(self) -> Workload:
        return Workload.from_problems(self.fold_problems)

    def estimate_interior(self, size: float) -> float:
        seconds = self._workload.estimate_interior(size)
        if not self.needs_values:
            return seconds
        # AUC needs more digits, and exact values wherever two rows nearly tie.
        tie_probability = min(1.0, 0.03 + 3.5e-4 * math.prod(self.outcomes.totals.tolist()))
        return 1.5 * seconds + tie_probability * self._workload.estimate_primal(size, size)

    def estimate_warm_start(self, size: float, new_count: float) -> float:
        if not self.tableau_passes:
            return self._workload.estimate_primal(size, new_count)
        return self._workload.estimate_tableau(size, new_count, self.tableau_passes[0][1])

    @cached_property
    @override
    def cold_start_fraction(self) -> float:
        size = float(np.clip(self.X.shape[1] / 2, 2, MAX_TYPICAL_SIZE))
        cold_seconds = min(self.estimate_interior(size), self.estimate_warm_start(size, size))
        return max(0.0, cold_seconds / self.estimate_seconds(size) - 1) / (size - 1)

    @override
    def estimate_seconds(self, column_count: float) -> float:
        return min(self.estimate_interior(column_count), self.estimate_warm_start(column_count, 1))


class LeaveOneOutScorer(LinearSvmScorer):
    """Starts each fold from the optimum on all rows, because storing all folds takes quadratic memory.

    With missing values, each fold has its own fill values, so the folds are built and solved in chunks.
    """

    @staticmethod
    def is_applicable(X: np.ndarray, folds: Folds) -> bool:
        max_stored_folds = MAX_INTERIOR_ROWS + 1 if np.isnan(X).any() else tableau.MAX_ROWS
        return len(X) > max_stored_folds and is_leave_one_out(folds, len(X))

    @cached_property
    def _has_missing(self) -> bool:
        return bool(np.isnan(self.X).any())

    def _solve_in_chunks(self, subsets: ColumnSubsets, values: np.ndarray) -> None:
        values_by_pair = values.reshape(len(values), -1, len(self.folds))
        chunk_length = max(1, MAX_CHUNK_ROWS // (len(self.labels) * len(self.classes)))
        for first in range(0, len(self.folds), chunk_length):
            chunk = slice(first, first + chunk_length)
            chunk_values = values_by_pair[:, :, chunk].copy()
            problems = self.build_problems(self.folds[chunk], self.fold_scalings[chunk])
            run_solvers(primal.build_primal_solvers(problems), subsets, chunk_values.reshape(len(values), -1))
            values_by_pair[:, :, chunk] = chunk_values

    def _compute_penalties(self) -> np.ndarray:
        """Return (rows, columns): each column's scale on all rows over its scale without the row, squared."""
        table = self.full_problems.table  # NumPy sums contiguous columns faster.
        rows = range(len(self.labels))
        factors = np.array([self.svm.fit_scaling(np.delete(table, row, axis=1).T).factor for row in rows])
        # A column that is constant in a fold gets no weight there, whatever its penalty.
        full_factor = self.svm.fit_scaling(table.T).factor
        ratios = np.divide(full_factor, factors, out=np.ones_like(factors), where=factors > 0)
        return np.where(ratios > 0, ratios**2, 1.0)

    @cached_property
    @override
    def warm_start_solvers(self) -> list[Solver]:
        if self._has_missing:
            return [self._solve_in_chunks]
        rows = np.arange(len(self.labels))
        problems = self.build_problems([(rows, rows)], [self.scaling])
        solve = partial(solve_leave_one_out, problems, self._compute_penalties(), self.needs_values)
        return [partial(solve, precision) for precision in primal.list_precisions(problems)]

    @override
    def estimate_interior(self, size: float) -> float:
        return super().estimate_interior(size) if len(self.folds) <= MAX_INTERIOR_FOLDS else math.inf

    @override
    def estimate_warm_start(self, size: float, new_count: float) -> float:
        if self._has_missing:
            first_fold = Workload.from_problems(self.build_problems(self.folds[:1], self.fold_scalings[:1]))
            return len(self.folds) * first_fold.estimate_primal(size, new_count)
        train_counts = self.full_problems.train_counts
        solved_counts = len(self.labels) if self.needs_values else SOLVED_FOLD_FRACTION * train_counts
        return float(np.sum(solved_counts * (5e-7 + 1e-7 * size + 1e-9 * (size + 2) * train_counts)))
