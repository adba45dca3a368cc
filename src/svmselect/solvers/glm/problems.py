"""The arrays that describe the folds of a logistic or Cox regression, and the solver that batches subsets.

The table is standardised once. A fold's own scaling is an affine map of each column, so it changes only the
penalty of each coefficient. A fold's own imputation changes only the missing cells.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svmselect.preprocessing import Scaling, compute_column_moments
from svmselect.simd.jit import allocate_aligned
from svmselect.solvers.glm.products import ROW_BLOCK, VECTOR_BYTES, get_workspace_size
from svmselect.solvers.problems import ColumnSubsets

TRAINING, DIFFERENCE, HELD_OUT, SEGMENTS_PER_FOLD = range(4)
FIT, LIKELIHOOD, BRIER, DECISION_VALUES, CONCORDANCE = range(5)  # What a kernel computes for each fold.
# This penalty, for each training row and in standardised units, makes the optimum finite under separation
# and unique under collinearity. It moves other fits by about 1e-11.
MIN_PENALTY = 1e-12
MAX_PENALTY = 1e20  # Fixes the coefficient of a column that is constant in a fold at 0.


class WeightedRows(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray


class FoldRows(NamedTuple):
    """The segments of one fold."""

    training: WeightedRows
    difference: WeightedRows  # Added to all rows, it gives `training`. Empty unless the loss is additive.
    held_out: WeightedRows


class Problems(NamedTuple):
    """The folds of one table. Fold 0 trains on all rows, and is the starting point of the others."""

    table: np.ndarray  # (columns + 2, rows); the last two columns are zeros and ones.
    labels: np.ndarray  # (rows,)
    missing_rows: np.ndarray  # The rows of the missing cells, column after column.
    missing_starts: np.ndarray  # (columns + 3,)
    fill_values: np.ndarray  # (folds, columns + 2)
    penalties: np.ndarray  # (folds, columns + 2)
    deviations: np.ndarray  # (folds, columns + 2) standard deviations over the training rows
    rows: np.ndarray  # The entries of all segments.
    weights: np.ndarray  # Parallel to `rows`.
    segment_starts: np.ndarray  # (folds * SEGMENTS_PER_FOLD,)
    segment_lengths: np.ndarray
    prediction_starts: np.ndarray  # (folds,) the number of rows that earlier folds hold out
    output_count: int
    needs_line_search: bool


class Batch(NamedTuple):
    """The subsets to solve, and the arrays for their results. An array that `task` does not fill is empty."""

    task: int
    indices: np.ndarray  # The subsets to solve, by ascending width, padded to whole vectors.
    columns: np.ndarray  # (subsets, max width), padded with the zero column
    widths: np.ndarray  # (subsets,)
    totals: np.ndarray  # (subsets,) the sum over folds; NaN where float32 does not converge
    values: np.ndarray  # (subsets, values) decision values, or the coefficients and then the Hessian


@dataclass(frozen=True)
class Fits:
    """Fits on all rows, for the scaled columns.

    A subset's parameters are, for each output, any intercept and then a coefficient for each entry of its row
    of `ColumnSubsets.columns`. Entries past the subset's size have a coefficient of 0 and a curvature of 1.
    """

    coefficients: np.ndarray  # (subsets, outputs, parameters of an output)
    objectives: np.ndarray  # (subsets,) the negative log likelihood plus the penalty
    hessians: np.ndarray | None  # (subsets, parameters, parameters) of the objective


class Loss(NamedTuple):
    """A model's kernel and target."""

    kernel: Callable[[Problems, Batch, np.ndarray], None]
    labels: np.ndarray
    output_count: int
    has_intercept: bool
    needs_line_search: bool  # Whether Newton's full steps overshoot often enough to check them in float32.
    get_scratch_length: Callable[[int, int], int]  # From the length of the longest segment and the width.
    select_rows: Callable[[np.ndarray, np.ndarray], FoldRows]  # From the training and the held-out rows.


class NewtonSolver:
    """Minimises the negative log likelihood plus `alpha / 2` times the squared scaled coefficients.

    Without `folds`, it fits all rows.
    """

    def __init__(
        self,
        loss: Loss,
        X: np.ndarray,
        alpha: float,
        fit_scaling: Callable[[np.ndarray], Scaling],
        folds: Sequence[tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> None:
        self.loss = loss
        self.zero_column = X.shape[1]
        all_rows = np.arange(len(X)), np.arange(0)
        self.scaling = fit_scaling(X)
        filled = np.where(np.isnan(X), self.scaling.fill_values, X)
        centre = self.scaling.centre
        unit = self.scaling.factor
        if folds is not None:
            # A held-out outlier can move the mean far from the training rows, but not the median.
            centre = np.median(filled, axis=0)
            unit = _divide_or_zero(unit > 0, compute_column_moments(filled).deviations)
        table = (X - centre) * unit

        fill_values = []
        penalties = []
        deviations = []
        segments: list[WeightedRows] = []
        for train, test in [all_rows, *([all_rows] if folds is None else folds)]:
            scaling = self.scaling if train is all_rows[0] else fit_scaling(X[train])
            fill_values.append((scaling.fill_values - centre) * unit)
            training_table = np.where(np.isnan(table[train]), fill_values[-1], table[train])
            deviations.append(training_table.std(axis=0) * (scaling.factor > 0))
            penalty = alpha * _divide_or_zero(unit, scaling.factor) ** 2
            penalty = np.maximum(penalty, MIN_PENALTY * len(train) * deviations[-1] ** 2)
            penalties.append(np.where(scaling.factor > 0, penalty, MAX_PENALTY))
            segments += loss.select_rows(train, test)

        lengths = np.array([len(segment.rows) for segment in segments])
        starts = np.cumsum([0, *(lengths + -lengths % ROW_BLOCK)])
        rows = np.zeros(starts[-1], np.int32)
        weights = np.zeros(starts[-1])
        for start, segment in zip(starts[:-1], segments, strict=True):
            rows[start : start + len(segment.rows)] = segment.rows
            weights[start : start + len(segment.rows)] = segment.weights
        missing_columns, missing_rows = np.nonzero(np.isnan(table.T))
        self.problems = Problems(
            table=np.ascontiguousarray(_append_columns(table, 0, 1).T),
            labels=loss.labels.astype(np.int64),
            missing_rows=np.ascontiguousarray(missing_rows),
            missing_starts=np.searchsorted(missing_columns, np.arange(self.zero_column + 3)),
            fill_values=_append_columns(fill_values, 0, 1),
            penalties=_append_columns(penalties, alpha or 1, 0),
            deviations=_append_columns(deviations, 0, 1),
            rows=rows,
            weights=weights,
            segment_starts=starts[:-1],
            segment_lengths=lengths,
            prediction_starts=np.cumsum([0, *lengths[HELD_OUT::SEGMENTS_PER_FOLD]])[:-1],
            output_count=loss.output_count,
            needs_line_search=loss.needs_line_search,
        )

    @cached_property
    def _single_problems(self) -> Problems:
        fields = "table", "fill_values", "penalties", "deviations", "weights"
        with np.errstate(over="ignore"):  # An infinite value fails to converge, and float64 takes over.
            return self.problems._replace(
                **{name: getattr(self.problems, name).astype("f4") for name in fields}
            )

    @cached_property
    def _canonical_columns(self) -> np.ndarray:
        """The first column that equals each column, or the zero column for a constant one."""
        first_indices: dict[bytes, int] = {}
        columns = self.problems.table[: self.zero_column]
        indices = [first_indices.setdefault(column.tobytes(), index) for index, column in enumerate(columns)]
        return np.where(self.scaling.factor > 0, indices, self.zero_column)

    def _map_columns(self, subsets: ColumnSubsets) -> np.ndarray:
        canonical_columns = self._canonical_columns.take(subsets.columns, mode="clip")
        return np.where(subsets.get_mask(), canonical_columns, self.zero_column)

    def create_batch(self, subsets: ColumnSubsets, task: int, value_count: int = 0) -> Batch:
        """Sort each subset's canonical columns, so that equivalent subsets tie exactly."""
        sorted_columns = np.sort(self._map_columns(subsets), axis=1)
        columns = np.full((len(sorted_columns), sorted_columns.shape[1] + 1), self.zero_column + 1)
        columns[:, 1:] = sorted_columns
        columns = np.ascontiguousarray(columns[:, 1 - self.loss.has_intercept :])
        widths = np.count_nonzero(columns != self.zero_column, axis=1)
        indices = np.argsort(widths, kind="stable")
        return Batch(
            task, indices, columns, widths, np.empty(len(widths)), np.empty((len(widths), value_count))
        )

    def solve_batch(self, batch: Batch, dtype: type[np.floating]) -> None:
        """Write the results of the subsets `batch.indices`, computed in `dtype`."""
        if not len(batch.indices):
            return
        problems = self._single_problems if dtype is np.float32 else self.problems
        lane_count = VECTOR_BYTES // problems.table.itemsize
        indices = np.append(batch.indices, np.full(-len(batch.indices) % lane_count, batch.indices[-1]))
        max_width = int(batch.widths[indices[-1]])
        scratch_length = self.loss.get_scratch_length(int(problems.segment_lengths.max()), max_width)
        sizes = max_width, problems.output_count, len(problems.labels), scratch_length, lane_count
        buffer = allocate_aligned(get_workspace_size(*sizes), dtype)
        self.loss.kernel(problems, batch._replace(indices=indices), buffer)

    def solve_unconverged(self, batch: Batch) -> None:
        """Solve in float64 the subsets whose total is NaN."""
        indices = batch.indices[np.isnan(batch.totals[batch.indices])]
        self.solve_batch(batch._replace(indices=indices), np.float64)

    def compute_totals(self, subsets: ColumnSubsets, task: int, dtype: type[np.floating]) -> np.ndarray:
        """Return each subset's held-out sum for `task`, computed in `dtype` if that converges."""
        batch = self.create_batch(subsets, task)
        self.solve_batch(batch, dtype)
        self.solve_unconverged(batch)
        return batch.totals

    def fit_subsets(self, subsets: ColumnSubsets, *, with_hessians: bool = False) -> Fits:
        """Fit each subset on all rows, in float64. The solver must have no `folds`."""
        subset_count = len(subsets.sizes)
        output_count = self.loss.output_count
        intercept_count = int(self.loss.has_intercept)
        width = intercept_count + subsets.columns.shape[1]
        size = output_count * width
        batch = self.create_batch(subsets, FIT, size + size * size * with_hessians)
        batch.values[:] = 0
        if with_hessians:
            batch.widths[:] = width  # Constant columns have the curvature of the penalty.
        self.solve_batch(batch, np.float64)

        # Undo the sort of `create_batch`.
        ranks = np.argsort(np.argsort(self._map_columns(subsets), axis=1, kind="stable"), axis=1)
        ranks = np.pad(ranks + intercept_count, ((0, 0), (intercept_count, 0)))
        order = (ranks[:, None, :] + width * np.arange(output_count)[:, None]).reshape(subset_count, size)
        coefficients = np.take_along_axis(batch.values, order, 1).reshape(subset_count, output_count, width)
        if not with_hessians:
            return Fits(coefficients, batch.totals, None)
        hessians = batch.values[:, size:].reshape(subset_count, size, size)
        hessians = hessians[np.arange(subset_count)[:, None, None], order[:, :, None], order[:, None, :]]
        is_used = np.tile(np.arange(width) < subsets.sizes[:, None] + intercept_count, output_count)
        hessians = np.where(is_used[:, :, None] & is_used[:, None, :], hessians, np.eye(size))
        return Fits(coefficients, batch.totals, hessians)


def _divide_or_zero(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide elementwise, with 0 where a denominator is 0."""
    return np.divide(numerators, denominators, out=np.zeros(len(denominators)), where=denominators > 0)


def _append_columns(rows: np.ndarray | list[np.ndarray], *values: float) -> np.ndarray:
    return np.hstack([np.asarray(rows), np.tile(values, (len(rows), 1))])
