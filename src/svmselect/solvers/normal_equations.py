"""Solve the normal equations of many column subsets, each a submatrix of the same few matrices."""

from typing import NamedTuple

import numpy as np

from svmselect.simd.jit import kernel

RANK_TOLERANCE = 1e-12  # A column whose pivot is below this fraction of its variance gets no coefficient.


class Solutions(NamedTuple):
    """The solution x of `A[S, S] x = b[S]`, for each subset S and each system (A, b)."""

    explained: np.ndarray  # (subsets, systems): x @ b[S].
    log_determinants: np.ndarray  # (subsets, systems): of A[S, S].
    coefficients: np.ndarray  # (subsets, systems, columns): x, and 0 outside S. Empty unless requested.


@kernel
def _write_solutions(
    matrices: np.ndarray, vectors: np.ndarray, indices: np.ndarray, sizes: np.ndarray, solutions: Solutions
) -> None:
    """Use Cholesky factors, and keep the rows of a prefix that a subset shares with the previous one."""
    max_size = indices.shape[1]
    factor = np.empty((max_size, max_size))  # The diagonal holds reciprocals.
    whitened = np.empty(max_size)
    solution = np.empty(max_size)
    explained = np.zeros(max_size + 1)
    log_determinants = np.zeros(max_size + 1)
    for system in range(len(matrices)):
        previous_size = 0
        for subset in range(len(sizes)):
            size = sizes[subset]
            start = 0
            while start < min(previous_size, size) and indices[subset, start] == indices[subset - 1, start]:
                start += 1
            for row in range(start, size):
                index = indices[subset, row]
                pivot = variance = matrices[system, index, index]
                remainder = vectors[system, index]
                for column in range(row):
                    entry = matrices[system, index, indices[subset, column]]
                    for inner in range(column):
                        entry -= factor[row, inner] * factor[column, inner]
                    entry *= factor[column, column]
                    factor[row, column] = entry
                    pivot -= entry * entry
                    remainder -= entry * whitened[column]
                is_independent = pivot > RANK_TOLERANCE * variance
                factor[row, row] = 1 / np.sqrt(pivot) if is_independent else 0.0
                whitened[row] = remainder * factor[row, row]
                explained[row + 1] = explained[row] + whitened[row] * whitened[row]
                log_pivot = np.log(pivot if is_independent else RANK_TOLERANCE)
                log_determinants[row + 1] = log_determinants[row] + log_pivot
            previous_size = size
            solutions.explained[subset, system] = explained[size]
            solutions.log_determinants[subset, system] = log_determinants[size]
            for row in range(size - 1 if solutions.coefficients.shape[2] else -1, -1, -1):
                remainder = whitened[row]
                for later_row in range(row + 1, size):
                    remainder -= factor[later_row, row] * solution[later_row]
                solution[row] = remainder * factor[row, row]
                solutions.coefficients[subset, system, indices[subset, row]] = solution[row]


def solve_subsets(
    matrices: np.ndarray,
    vectors: np.ndarray,
    indices: np.ndarray,
    sizes: np.ndarray,
    *,
    with_coefficients: bool = False,
) -> Solutions:
    """Solve each system on each row of `indices`, which is read up to its entry in `sizes`."""
    shape = (len(sizes), len(matrices))
    solutions = Solutions(
        np.empty(shape), np.empty(shape), np.zeros((*shape, vectors.shape[1] * with_coefficients))
    )
    _write_solutions(
        np.ascontiguousarray(matrices, float),
        np.ascontiguousarray(vectors, float),
        np.ascontiguousarray(indices, np.int64),
        np.ascontiguousarray(sizes, np.int64),
        solutions,
    )
    return solutions
