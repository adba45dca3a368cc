"""Compute each subset's held-out sum of squares by the cheapest method that is accurate enough.

The methods are Cholesky factorisation in float64, the same in double-double, and the SVD.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from svmselect.simd.jit import allocate_aligned, jitable, kernel
from svmselect.simd.lanes import DOUBLE_DOUBLE
from svmselect.solvers.problems import ColumnSubsets
from svmselect.solvers.ridge import cholesky
from svmselect.solvers.ridge.cholesky import Limits, Products, Regressions

MAX_CHUNK_SIZE = 1 << 20
# The normal equations are used only below this condition number.
MAX_CONDITION = 1e6
MAX_TABULATED_BYTES = 1 << 27  # All pairs of 1,400 columns, for up to 8 folds.
MAX_RECORD_BYTES = 1 << 22  # Each batch must clear this memory.
CONDITION_MARGIN = 10  # The factorisation only estimates the condition number.
EXACT_FIT = 1e-24  # A sum of squares below this fraction of its magnitude is rounding error in the data.


def reduce_rows(rows: np.ndarray) -> np.ndarray:
    """Return a matrix with the Gram matrix of `rows`, and no more rows than columns."""
    return np.asarray(np.linalg.qr(rows, mode="r")) if len(rows) > rows.shape[1] else rows


def iter_fits(rows: np.ndarray, subsets: ColumnSubsets, penalty: float, cutoff: float) -> Iterator[tuple]:
    """Yield chunks of equal-sized subsets: their indices, their column indices in `rows`, and their weights.

    `rows` has the subsets' used columns, and then the target.
    """
    columns = subsets.list_used_columns()
    for size in np.unique(subsets.sizes).tolist():
        subset_indices = np.flatnonzero(subsets.sizes == size)
        step = max(1, MAX_CHUNK_SIZE // (size * len(rows)))
        for chunk in np.split(subset_indices, range(step, len(subset_indices), step)):
            column_indices = np.searchsorted(columns, subsets.columns[chunk, :size])
            yield chunk, column_indices, _solve_weights(rows, column_indices, penalty, cutoff)


def _solve_weights(rows: np.ndarray, column_indices: np.ndarray, penalty: float, cutoff: float) -> np.ndarray:
    """Return the weights for each row of `column_indices`. `rows` is centred, and ends with the target.

    With no penalty, return the minimum-norm solution. `cutoff` is relative to the largest singular value.
    """
    columns = rows.T[column_indices]
    target = rows[:, -1]
    grams = columns @ columns.mT
    if np.trace(grams, axis1=1, axis2=2).max() < MAX_CONDITION * penalty:
        grams += penalty * np.eye(column_indices.shape[1])
        return np.linalg.solve(grams, (columns @ target)[..., None])[..., 0]
    left, singular, right = np.linalg.svd(columns, full_matrices=False)
    rounding = np.finfo(float).eps
    is_retained = singular > (rounding if penalty else max(cutoff, rounding)) * singular[:, :1]
    filter_factors = np.divide(
        singular, singular**2 + penalty, out=np.zeros_like(singular), where=is_retained
    )
    return (left @ (filter_factors * (right @ target))[..., None])[..., 0]


def compute_squared_errors(rows: np.ndarray, column_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    residuals = rows[:, -1] - (weights[:, None] @ rows.T[column_indices])[:, 0]
    return np.square(residuals).sum(axis=1)


class Precision(NamedTuple):
    dtype: np.dtype
    min_fraction: float  # leaves about nine digits
    negligible_fraction: float  # the rounding error that remains of a duplicate column


PRECISIONS = (Precision(np.dtype(float), 1e-6, 4e-15), Precision(DOUBLE_DOUBLE, 1e-20, 1e-28))


class FoldRows(NamedTuple):
    """A fold's rows, and its scaling of each column and then the target, all centred on `train`."""

    train: np.ndarray
    test: np.ndarray
    fill_values: np.ndarray
    centre: np.ndarray
    scale: np.ndarray


def build_regressions(table: np.ndarray, folds: Iterable[FoldRows], fold_count: int) -> Regressions:
    """Pack the folds of `table` (rows, columns + 1) into lanes. Unused lanes have no rows."""
    row_count, column_count = table.shape
    block_count = -(-fold_count // cholesky.FOLD_LANES)
    scalings = allocate_aligned((block_count, column_count, 3, cholesky.FOLD_LANES))
    fold_bits = np.zeros((block_count, 1, row_count, 2), np.uint8)
    test_ratios = np.ones((block_count, cholesky.FOLD_LANES))
    for fold_index, fold in enumerate(folds):
        block, lane = divmod(fold_index, cholesky.FOLD_LANES)
        for field, values in (
            (cholesky.FILL_VALUE, fold.fill_values),
            (cholesky.CENTRE, fold.centre),
            (cholesky.SCALE, fold.scale),
        ):
            scalings[block, :, field, lane] = values
        occurrences = np.column_stack(
            [np.bincount(rows, minlength=row_count) for rows in (fold.train, fold.test)]
        )
        # A row that a fold repeats, as a bootstrap does, is taken from a further copy of the table.
        if occurrences.max() > fold_bits.shape[1]:
            fold_bits = np.pad(
                fold_bits, ((0, 0), (0, int(occurrences.max()) - fold_bits.shape[1]), (0, 0), (0, 0))
            )
        fold_bits[block] |= (occurrences > np.arange(fold_bits.shape[1])[:, None, None]).astype(
            np.uint8
        ) << lane
        test_ratios[block, lane] = len(fold.test) / len(fold.train)
    bit_vectors = allocate_aligned((2**cholesky.FOLD_LANES, cholesky.FOLD_LANES))
    bit_vectors[:] = np.arange(2**cholesky.FOLD_LANES)[:, None] >> np.arange(cholesky.FOLD_LANES) & 1
    copies = np.ascontiguousarray(np.tile(table.T, fold_bits.shape[1]))
    return Regressions(copies, scalings, fold_bits.reshape(block_count, -1, 2), bit_vectors, test_ratios)


@jitable
def _round_errors(errors: Any) -> Any:
    """Round to 36 bits (Dekker 1971), so that subsets that differ only by rounding error tie."""
    shifted = errors * (2.0**17 + 1)
    return shifted - (shifted - errors)


@kernel
def accept_errors(
    errors: np.ndarray, magnitudes: np.ndarray, min_fraction: float, is_pending: np.ndarray
) -> int:
    """Round the pending errors that are accurate, and zero the others. Return how many remain pending."""
    pending_count = 0
    for subset in range(len(errors)):
        if not is_pending[subset]:
            continue
        error = errors[subset]
        magnitude = magnitudes[subset]
        is_exact_fit = min_fraction < EXACT_FIT**0.5 and abs(error) <= EXACT_FIT * magnitude
        is_pending[subset] = not (error >= min_fraction * magnitude or is_exact_fit)
        pending_count += is_pending[subset]
        errors[subset] = 0.0 if is_pending[subset] or is_exact_fit else _round_errors(error)
    return pending_count


class _CholeskySolver:
    """The factorisation in one precision. Its results do not depend on which products are tabulated."""

    def __init__(self, regressions: Regressions, precision: Precision, penalty: float, cutoff: float) -> None:
        self.regressions = regressions
        self.precision = precision
        self.column_count = len(regressions.table) - 1
        self._requested_count = 0
        # A column may be dropped only if `cutoff` would certainly drop its singular value.
        drops_columns = precision.negligible_fraction * CONDITION_MARGIN**2 <= cutoff**2
        self.limits = Limits(
            penalty,
            precision.min_fraction,
            precision.negligible_fraction if drops_columns else -1.0,
            1 / max(CONDITION_MARGIN * cutoff**2, 1e-300),
        )

    def _tabulate_products(self, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        sums = allocate_aligned(
            (len(self.regressions.test_ratios), len(firsts), 2, cholesky.FOLD_LANES), self.precision.dtype
        )
        cholesky.tabulate_products(self.regressions, np.array(firsts), np.array(seconds), sums)
        return sums

    @cached_property
    def _products(self) -> Products:
        columns = np.arange(self.column_count + 1)
        return Products(
            self._tabulate_products(columns, columns),
            self._tabulate_products(columns[:-1], np.full(self.column_count, self.column_count)),
            self._tabulate_products(columns[:0], columns[:0]),
        )

    @cached_property
    def _products_with_pairs(self) -> Products:
        return self._products._replace(pairs=self._tabulate_products(*np.tril_indices(self.column_count, -1)))

    def _select_products(self, entry_count: int) -> Products:
        """Return the products, with all pairs once computing them on demand would have cost more."""
        self._requested_count += entry_count
        pair_count = self.column_count * (self.column_count - 1) // 2
        fits_in_memory = pair_count * self._products.squares[:, 0].nbytes <= MAX_TABULATED_BYTES
        return (
            self._products_with_pairs
            if fits_in_memory and self._requested_count > pair_count
            else self._products
        )

    def solve_pending(self, subsets: ColumnSubsets, is_pending: np.ndarray, errors: np.ndarray) -> int:
        """Write the pending errors that this precision can compute. Return how many remain pending."""
        max_size = subsets.columns.shape[1]
        new_column_count = int(subsets.sizes[:64].sum() - subsets.shared[:-1][:64].sum())
        products = self._select_products(max(new_column_count * max_size // 2, len(errors)))
        magnitudes = np.zeros(len(errors))
        dtype = self.precision.dtype
        caches_all_columns = (
            self.column_count * max_size * cholesky.RECORD * cholesky.FOLD_LANES * dtype.itemsize
            <= MAX_RECORD_BYTES
        )
        slot_count = self.column_count if caches_all_columns else min(self.column_count, max_size)
        buffer = allocate_aligned(cholesky.get_workspace_size(slot_count, max_size + 1), dtype)
        cholesky.accumulate_errors(
            self.regressions,
            products,
            self.limits,
            subsets,
            is_pending,
            slot_count,
            buffer,
            errors,
            magnitudes,
        )
        return accept_errors(errors, magnitudes, self.precision.min_fraction, is_pending)


class RidgeSolver:
    """With no penalty, singular values below `cutoff` times the largest count as 0."""

    def __init__(self, regressions: Regressions, penalty: float, cutoff: float) -> None:
        self.regressions = regressions
        self.penalty = penalty
        self.cutoff = cutoff
        self._cholesky_solvers = [
            _CholeskySolver(regressions, precision, penalty, cutoff) for precision in PRECISIONS
        ]

    def _reduce_fold(self, block: int, lane: int, columns: np.ndarray) -> list[np.ndarray]:
        """Return the reduced training and held-out rows of `columns` and the target, for one fold."""
        columns = np.r_[columns, -1]
        values = self.regressions.table[columns].T
        scaling = self.regressions.scalings[block, columns, :, lane].T
        scaled = (
            np.where(np.isnan(values), scaling[cholesky.FILL_VALUE], values) - scaling[cholesky.CENTRE]
        ) * scaling[cholesky.SCALE]
        return [reduce_rows(scaled[bits >> lane & 1 == 1]) for bits in self.regressions.fold_bits[block].T]

    def _solve_by_svd(self, subsets: ColumnSubsets) -> np.ndarray:
        errors = np.zeros(len(subsets.sizes))
        columns = subsets.list_used_columns()
        for block, lane in np.ndindex(self.regressions.test_ratios.shape):
            train, test = self._reduce_fold(block, lane, columns)
            if len(test):
                for subset_indices, column_indices, weights in iter_fits(
                    train, subsets, self.penalty, self.cutoff
                ):
                    errors[subset_indices] += compute_squared_errors(test, column_indices, weights)
        return _round_errors(errors)

    def compute_test_errors(self, subsets: ColumnSubsets) -> np.ndarray:
        """Return each subset's sum of squared errors over the held-out rows of all folds."""
        subsets = ColumnSubsets(*map(np.ascontiguousarray, subsets))
        errors = np.zeros(len(subsets.sizes))
        is_pending = np.ones(len(errors), bool)
        if all(solver.solve_pending(subsets, is_pending, errors) for solver in self._cholesky_solvers):
            pending = subsets._replace(columns=subsets.columns[is_pending], sizes=subsets.sizes[is_pending])
            errors[is_pending] = self._solve_by_svd(pending)
        return errors
