"""Kernel matrices of dense or sparse rows, and fitted kernel SVMs as plain arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from svmselect.errors import InputError
from svmselect.models.base import Matrix, PairwiseModel
from svmselect.preprocessing import Scaling, compute_squared_norms, scale_columns
from svmselect.simd.jit import kernel

MAX_KERNEL_ROWS = 10_000
PREDICTION_BATCH_SIZE = 1000
MIN_EXPONENT = -100.0  # Avoids subnormal numbers, whose arithmetic is slow.

type CompressedMatrix = tuple[np.ndarray, np.ndarray, np.ndarray]  # SciPy's data, indices and indptr.


def check_kernel_rows(row_count: int) -> None:
    if row_count > MAX_KERNEL_ROWS:
        raise InputError(
            f"A kernel SVM stores a full kernel matrix, so it accepts at most {MAX_KERNEL_ROWS:,} rows; "
            f"this table has {row_count:,}. Use a sample of the rows."
        )


@kernel
def _add_sparse_products(left_csr: CompressedMatrix, right_csc: CompressedMatrix, out: np.ndarray) -> None:
    left_values, left_columns, row_starts = left_csr
    right_values, right_rows, column_starts = right_csc
    for row in range(len(out)):
        sums = out[row]
        for left_entry in range(row_starts[row], row_starts[row + 1]):
            value = left_values[left_entry]
            column = left_columns[left_entry]
            for right_entry in range(column_starts[column], column_starts[column + 1]):
                sums[right_rows[right_entry]] += value * right_values[right_entry]


def _get_compressed_arrays(matrix: sparse.csr_array | sparse.csc_array) -> CompressedMatrix:
    """Use fixed unsigned index types, so that the kernel compiles once and needs no wraparound checks."""
    return matrix.data.astype(float), matrix.indices.astype(np.uint32), matrix.indptr.astype(np.uint64)


def compute_inner_products(left: Matrix, right: Matrix) -> np.ndarray:
    """Return `left @ right.T` as a dense array."""
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return left @ right.T
    if right.shape[1] <= 4096 and 8 * right.nnz > right.shape[0] * right.shape[1]:  # BLAS is faster here.
        return left.toarray() @ right.toarray().T
    if left.shape[1] != right.shape[1]:  # _add_sparse_products does not check array bounds.
        raise ValueError(f"Column counts differ: {left.shape=}, {right.shape=}.")
    # SciPy would build this nearly dense result as a sparse matrix, which is several times slower.
    products = np.zeros((left.shape[0], right.shape[0]))
    _add_sparse_products(
        _get_compressed_arrays(left.tocsr()), _get_compressed_arrays(right.tocsc()), products
    )
    return products


def compute_mean_squared_distance(gram: np.ndarray) -> float:
    """Return the mean squared distance between the rows behind `gram`, or 1 if it is rounding error."""
    mean_squared_norm = np.diagonal(gram).mean()
    distance = 2 * (mean_squared_norm - gram.mean())
    return float(distance) if distance > 1e-13 * mean_squared_norm else 1.0


def convert_gram_to_distances(
    gram: np.ndarray,
    left_squared_norms: np.ndarray,
    right_squared_norms: np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray:
    distances = np.multiply(gram, -2, out=out)
    distances += left_squared_norms[:, None]
    distances += right_squared_norms
    return np.maximum(distances, 0, out=distances)


def compute_squared_distances(left: Matrix, right: Matrix) -> np.ndarray:
    """Return the squared Euclidean distance between each row of `left` and each row of `right`."""
    gram = compute_inner_products(left, right)
    return convert_gram_to_distances(
        gram, compute_squared_norms(left), compute_squared_norms(right), out=gram
    )


def apply_gaussian_kernel(distances: np.ndarray, gamma: float) -> np.ndarray:
    """Overwrite the squared `distances` with exp(-gamma * distances), and return them."""
    distances *= -gamma
    return np.exp(np.maximum(distances, MIN_EXPONENT, out=distances), out=distances)


def _split_rows(X: Matrix) -> Iterator[Matrix]:
    return (X[start : start + PREDICTION_BATCH_SIZE] for start in range(0, X.shape[0], PREDICTION_BATCH_SIZE))


@dataclass(frozen=True, kw_only=True)
class KernelModel(PairwiseModel):
    """sum(coefficient * kernel(x, support vector)) + bias, with a Gaussian or a linear kernel."""

    classes: np.ndarray
    scaling: Scaling
    support: Matrix  # (rows, columns), already scaled
    coefficients: np.ndarray  # (pairs, rows)
    bias: np.ndarray
    kernel: str = "rbf"  # or "linear"
    gamma: float  # of the Gaussian kernel
    decision_shape: str = "ovr"

    @classmethod
    def from_solutions(cls, Z: Matrix, solutions: np.ndarray, **fields: Any) -> Self:
        """Keep the support vectors among the scaled rows `Z`. `solutions` is (class pairs, rows + 1)."""
        active = np.flatnonzero(solutions[:, :-1].any(axis=0))
        return cls(support=Z[active], coefficients=solutions[:, active], bias=solutions[:, -1], **fields)

    @property
    def columns(self) -> np.ndarray:  # type: ignore[override]
        return self.scaling.columns

    def _compute_kernel(self, Z: Matrix) -> np.ndarray:
        if self.kernel == "linear":
            return compute_inner_products(Z, self.support)
        return apply_gaussian_kernel(compute_squared_distances(Z, self.support), self.gamma)

    def compute_pair_values(self, X: Matrix) -> np.ndarray:
        sums = [self._compute_kernel(self.scaling(batch)) @ self.coefficients.T for batch in _split_rows(X)]
        return np.vstack(sums) + self.bias


@dataclass(frozen=True, kw_only=True)
class AverageModel(PairwiseModel):
    """A weighted sum of the decision values of `members`, minus `threshold`."""

    classes: np.ndarray
    members: list[PairwiseModel]
    weights: np.ndarray  # (members, pairs)
    threshold: np.ndarray  # (pairs,)
    decision_shape: str = "ovr"

    @property
    def columns(self) -> np.ndarray:  # type: ignore[override]
        return np.unique(np.concatenate([member.columns for member in self.members]))

    def compute_pair_values(self, X: Matrix) -> np.ndarray:
        terms = (
            weight * member.compute_rounded_values(X)
            for member, weight in zip(self.members, self.weights, strict=True)
        )
        return sum(terms) - self.threshold


@dataclass(frozen=True, kw_only=True)
class ScaledKernels:
    """The terms of a `KernelSum` with one scaling: a linear function, and anisotropic Gaussian kernels."""

    scaling: Scaling  # Its columns are indices into `KernelSum.columns`.
    weights: np.ndarray  # (pairs, columns)
    column_factors: np.ndarray  # (kernels, columns); a kernel is exp(-|factors * (z - z')|^2)
    coefficients: np.ndarray  # (kernels, pairs, training rows)

    def compute_pair_values(self, X: Matrix, training_rows: Matrix) -> np.ndarray:
        Z = self.scaling(X)
        support = self.scaling(training_rows)
        values = Z @ self.weights.T
        for factors, coefficients in zip(self.column_factors, self.coefficients, strict=True):
            active = np.flatnonzero(factors)
            left, right = (scale_columns(rows[:, active], factors[active]) for rows in (Z, support))
            values += apply_gaussian_kernel(compute_squared_distances(left, right), 1.0) @ coefficients.T
        return values


@dataclass(frozen=True, kw_only=True)
class KernelSum(PairwiseModel):
    """The sum of many kernel models, with one copy of the training rows for all."""

    classes: np.ndarray
    columns: np.ndarray
    rows: Matrix  # (training rows, columns), not scaled
    terms: list[ScaledKernels]
    bias: np.ndarray  # (pairs,)
    decision_shape: str = "ovr"

    def compute_pair_values(self, X: Matrix) -> np.ndarray:
        batches = _split_rows(X[:, self.columns])
        sums = [sum(term.compute_pair_values(batch, self.rows) for term in self.terms) for batch in batches]
        return np.vstack(sums) + self.bias
