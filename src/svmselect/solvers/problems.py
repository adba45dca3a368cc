"""The solvers' input, which is binary problems on one table and a batch of subsets, and its loading."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from svmselect.errors import UnsolvedError
from svmselect.simd.arrays import HUGE
from svmselect.simd.jit import inlined, routine
from svmselect.simd.lanes import (
    LANES,
    Matrix,
    Number,
    Pointer,
    get_lane_count,
    get_pointer,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    where,
)
from svmselect.simd.layouts import declare_integers, declare_matrix, define_layout

ZERO = 1e-9  # A smaller decision value is rounding error.


class Problems(NamedTuple):
    """Binary problems on one table: one for each fold and pair of classes."""

    table: np.ndarray  # (columns, rows)
    centre: np.ndarray  # (folds, columns); a fold uses (x - centre) * scale
    scale: np.ndarray  # (folds, columns)
    fill_values: np.ndarray  # (folds, columns), replacing NaN
    folds: np.ndarray  # (problems,) ascending; every fold has the same pairs of classes, in the same order
    rows: np.ndarray  # each problem's training rows, then its held-out rows
    signs: np.ndarray  # parallel to `rows`: 1 or -1, and 1 for a held-out row
    costs: np.ndarray  # parallel to `rows`: the upper bound of alpha, and 0 for a held-out row
    starts: np.ndarray  # (problems + 1,) each problem's offset in `rows`
    train_counts: np.ndarray  # (problems,)
    output_offsets: np.ndarray  # (problems,) each problem's offset in a row of the results


class ColumnSubsets(NamedTuple):
    """Subsets as lists of columns. A solver reuses its state for a prefix shared by consecutive subsets."""

    columns: np.ndarray  # (subsets, max size); each row is valid up to its size
    sizes: np.ndarray  # (subsets,)
    shared: np.ndarray  # (subsets + 1,) length of the prefix shared with the previous subset; 0 at both ends

    def get_mask(self) -> np.ndarray:
        """Return which entries of `columns` are valid."""
        return np.arange(self.columns.shape[1]) < self.sizes[:, None]

    def iter_batches(self, length: int) -> Iterator[ColumnSubsets]:
        for start in range(0, len(self.sizes), length):
            batch = slice(start, start + length)
            shared = np.pad(self.shared[:-1][batch][1:], 1)
            yield ColumnSubsets(self.columns[batch], self.sizes[batch], shared)

    def take_subsets(self, indices: np.ndarray) -> ColumnSubsets:
        """Return the subsets at ascending `indices`."""
        shared = np.zeros(len(indices) + 1, np.int32)
        shared[1:-1] = np.minimum.reduceat(self.shared[: indices[-1] + 1], indices[:-1] + 1)
        return ColumnSubsets(self.columns[indices], self.sizes[indices], shared)

    def compute_mean_widths(self) -> tuple[float, float]:
        """Return the mean subset size, and the mean column count after the shared prefix (at least 1)."""
        subset_count = max(1, len(self.sizes))
        width = self.sizes.sum() / subset_count
        return width, max(1, width - self.shared.sum() / subset_count)

    def list_used_columns(self) -> np.ndarray:
        """Return the columns that occur in any subset, in ascending order."""
        return np.flatnonzero(np.bincount(self.columns[self.get_mask()]))


type Solver = Callable[[ColumnSubsets, np.ndarray], None]  # Replaces NaN results that it can certify.


def run_solvers(solvers: Sequence[Solver], subsets: ColumnSubsets, results: np.ndarray) -> None:
    """Run each solver on the subsets whose `results` still contain NaN. Raise UnsolvedError if any remain."""
    solvers[0](subsets, results)
    unsolved = np.flatnonzero(np.isnan(np.einsum("ij->i", results)))
    if len(unsolved) == 0:
        return
    if len(solvers) == 1:
        raise UnsolvedError
    if 2 * len(unsolved) > len(results):
        run_solvers(solvers[1:], subsets, results)
    else:
        unsolved_results = results[unsolved]
        run_solvers(solvers[1:], subsets.take_subsets(unsolved), unsolved_results)
        results[unsolved] = unsolved_results


def get_max_row_count(problems: Problems) -> int:
    return int(np.diff(problems.starts).max())


def get_max_test_count(problems: Problems) -> int:
    return int((np.diff(problems.starts) - problems.train_counts).max())


def fill_missing(problems: Problems) -> np.ndarray:
    """Return the table of single-fold `problems`, with its missing values filled."""
    return np.where(np.isnan(problems.table), problems.fill_values.T, problems.table)


@routine
def load_labels(problems: Problems, problem: int, signs: Pointer, costs: Pointer, length: int) -> None:
    """Write each row's sign and cost. Rows after the training rows have cost 0."""
    first = problems.starts[problem]
    for row in range(length):
        is_training = row < problems.train_counts[problem]
        signs[row] = problems.signs[first + row] if is_training else 1.0
        costs[row] = problems.costs[first + row] if is_training else 0.0


@routine
def load_column(
    problems: Problems, problem: int, column: int, signs: Pointer, target: Pointer, length: int
) -> None:
    """Write the imputed and scaled column, multiplied by `signs` and padded with zeros to `length`."""
    fold = problems.folds[problem]
    first = problems.starts[problem]
    row_count = problems.starts[problem + 1] - first
    centre, scale = problems.centre[fold, column], problems.scale[fold, column]
    for row in range(row_count):
        # Storing the value first keeps the subtraction exact when `target` holds double-doubles.
        value = problems.table[column, problems.rows[first + row]]
        target[row] = problems.fill_values[fold, column] if np.isnan(value) else value
        target[row] = (target[row] - centre) * scale * signs[row]
    for row in range(row_count, length):
        target[row] = 0.0


@inlined
def compute_bias_shift(
    alphas: Pointer, residuals: Pointer, signs: Pointer, costs: Pointer, length: int, tolerance: float
) -> Number:
    """Return the shift from an optimal bias to the midpoint of the interval of optimal biases."""
    lower, upper = -HUGE, HUGE
    for start in range(0, length, get_lane_count(residuals)):
        sign = signs[start:]
        breakpoints = -sign * residuals[start:]
        is_below_cost = alphas[start:] < costs[start:] - tolerance
        is_above_zero = alphas[start:] > tolerance
        positive, negative = sign > 0.0, sign < 0.0
        lower = maximum(lower, where(positive & is_below_cost | negative & is_above_zero, breakpoints, -HUGE))
        upper = minimum(upper, where(positive & is_above_zero | negative & is_below_cost, breakpoints, HUGE))
    return (reduce_max(lower) + reduce_min(upper)) * 0.5


@inlined
def get_result_pointer(results: np.ndarray, problems: Problems, problem: int, subset: int) -> Pointer:
    """Return the address of one problem's results for one subset."""
    return get_pointer(results, LANES) + (subset * results.shape[1] + problems.output_offsets[problem])


@inlined
def centre_value(value: float, centre: float, fill_value: float) -> float:
    return (value if value == value else fill_value) - centre


class ColumnCache(NamedTuple):
    """A direct-mapped cache of one problem's signed columns."""

    slot_count: int  # a power of two
    stride: int
    columns: Pointer = declare_integers("slot_count")  # the column in each slot, or -1
    values: Matrix = declare_matrix("slot_count", "stride")


view_cache, get_cache_size = define_layout(ColumnCache, "slot_count, stride")


@inlined
def clear_cache(cache: ColumnCache) -> None:
    for slot in range(cache.slot_count):
        cache.columns[slot] = -1


@inlined
def get_signed_column(
    cache: ColumnCache, problems: Problems, problem: int, column: int, signs: Pointer
) -> Pointer:
    slot = column & (cache.slot_count - 1)
    if cache.columns[slot] != column:
        load_column(problems, problem, column, signs, cache.values[slot], cache.stride)
        cache.columns[slot] = column
    return cache.values[slot]
