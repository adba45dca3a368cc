"""Imputation and scaling: the rule, and the parameters that it learns from training rows."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
lazy from sklearn.impute import SimpleImputer

from svmselect.models.base import Matrix, fill_missing

NORMAL_INTERQUARTILE_RANGE = 1.349  # In standard deviations.
# "auto" scales ordinary and mildly skewed columns exactly as "standard" does.
MAX_DEVIATION_RATIO = 3.0  # A standard deviation this many times what the quartiles imply is due to outliers.
MAX_DEVIATION_REDUCTION = 1e3  # Beyond this factor, the quartiles measure only jitter around one value.
OUTER_FENCE_FACTOR = 3.0  # Tukey's, in interquartile ranges beyond the quartiles.


def to_dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def take_filled_columns(X: Matrix, columns: np.ndarray, fill_values: np.ndarray) -> np.ndarray:
    """Return `X[:, columns]` as a dense array, with `fill_values` in place of NaN."""
    return fill_missing(to_dense(X[:, columns]), fill_values)


def compute_squared_norms(X: Matrix) -> np.ndarray:
    """Return each row's squared Euclidean norm."""
    return np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else X.multiply(X).sum(axis=1)


def compute_inverse_norms(squared_norms: np.ndarray) -> np.ndarray:
    """Return 1 / sqrt(squared_norms), and 0 for a norm of 0."""
    return np.divide(1, np.sqrt(squared_norms), out=np.zeros(len(squared_norms)), where=squared_norms > 0)


def scale_columns(X: Matrix, factors: np.ndarray) -> Matrix:
    if isinstance(X, np.ndarray):
        return X * factors
    return sparse.csr_array((X.data * factors[X.indices], X.indices, X.indptr), X.shape)


def round_to_power_of_two(magnitudes: np.ndarray) -> np.ndarray:
    """Dividing by the result is exact, and keeps squares from overflowing or underflowing."""
    return np.exp2(np.maximum(np.frexp(magnitudes)[1] - 1.0, np.finfo(float).minexp))


def compute_column_bounds(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum."""
    if isinstance(X, np.ndarray):
        return X.min(axis=0), X.max(axis=0)
    has_zero = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    minima = np.where(has_zero, 0.0, np.inf)
    maxima = np.where(has_zero, 0.0, -np.inf)
    values = X.data.astype(float)  # `at` is ten times slower on an array that was unpickled.
    np.minimum.at(minima, X.indices, values)
    np.maximum.at(maxima, X.indices, values)
    return minima, maxima


def compute_ranges(minima: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Return 0 for a column that varies only by rounding, as scikit-learn's scalers do."""
    ranges = maxima - minima
    return np.where(ranges > 8 * np.finfo(float).eps * abs(maxima), ranges, 0.0)


def compute_centred_squares(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and its sum of squared deviations. A dense `X` is overwritten."""
    if isinstance(X, np.ndarray):
        means = X.mean(axis=0)
        X -= means
        return means, np.square(X, out=X).sum(axis=0)
    row_count, column_count = X.shape
    means = np.bincount(X.indices, X.data, column_count) / row_count
    zero_counts = row_count - np.bincount(X.indices, minlength=column_count)
    stored_squares = np.bincount(X.indices, (X.data - means[X.indices]) ** 2, column_count)
    return means, stored_squares + zero_counts * means**2


class ColumnMoments(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray  # Standard deviations, with n in the denominator; 0 for a constant column.
    ranges: np.ndarray


def compute_column_moments(X: Matrix) -> ColumnMoments:
    """The result is accurate at any offset and scale."""
    minima, maxima = compute_column_bounds(X)
    ranges = compute_ranges(minima, maxima)
    units = round_to_power_of_two(np.where(ranges > 0, ranges, maxima))
    means, squares = compute_centred_squares(scale_columns(X, 1 / units))
    return ColumnMoments(units * means, units * np.sqrt(squares / X.shape[0]) * (ranges > 0), ranges)


def compute_quartiles(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's lower and upper quartile."""
    ordered = np.sort(X, axis=0)
    index = (len(ordered) - 1) // 4
    return ordered[index], ordered[-1 - index]


def compute_outer_fences(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return Tukey's outer fences, of shape (2, columns), from the `lower` and `upper` quartiles."""
    distances = OUTER_FENCE_FACTOR * (upper - lower)
    return np.array([lower - distances, upper + distances])


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """Takes `columns`, imputes, clips to any `limits`, takes square roots if `root`, applies
    `(x - centre) * factor`, and normalises the rows if `unit`.

    A sparse matrix stays sparse if at least half of its columns keep their zeros.
    """

    columns: np.ndarray
    fill_values: np.ndarray
    centre: np.ndarray
    factor: np.ndarray
    root: bool = False
    unit: bool = False
    limits: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))  # The lower limits, then the upper.

    @classmethod
    def from_factor(cls, columns: np.ndarray, factor: float = 1.0, **steps: Any) -> Scaling:
        """Build a scaling with one factor for all `columns`, and no shift."""
        zeros = np.zeros(len(columns))
        return cls(columns=columns, fill_values=zeros, centre=zeros, factor=zeros + factor, **steps)

    def take_columns(self, indices: np.ndarray | slice) -> Scaling:
        return replace(
            self,
            columns=self.columns[indices],
            fill_values=self.fill_values[indices],
            centre=self.centre[indices],
            factor=self.factor[indices],
            limits=self.limits[:, indices] if self.limits.size else self.limits,
        )

    def _scale_in_place(self, values: np.ndarray, indices: np.ndarray | slice) -> np.ndarray:
        """`indices` gives the position in `columns` of each value, or of each column of values."""
        np.copyto(values, self.fill_values[indices], where=np.isnan(values))
        if self.limits.size:
            np.clip(values, *self.limits[:, indices], out=values)
        if self.root:
            values = np.sign(values) * np.sqrt(abs(values))
        values -= self.centre[indices]
        values *= self.factor[indices]
        return values

    def scale_columnwise(self, X: Matrix) -> Matrix:
        """Apply every step except the normalisation of rows."""
        X = X[:, self.columns].astype(float, copy=False)
        if isinstance(X, np.ndarray):
            return self._scale_in_place(X, slice(None))
        loses_zeros = self._scale_in_place(np.zeros(len(self.columns)), slice(None)) != 0
        if loses_zeros.mean() > 0.5:
            return self._scale_in_place(X.toarray(), slice(None))
        values = np.where(loses_zeros[X.indices], 0.0, self._scale_in_place(X.data.copy(), X.indices))
        scaled = sparse.csr_array((values, X.indices, X.indptr), X.shape)
        if len(dense_columns := np.flatnonzero(loses_zeros)):
            block = sparse.csr_array(self._scale_in_place(X[:, dense_columns].toarray(), dense_columns))
            scaled = scaled + sparse.csr_array(
                (block.data, dense_columns[block.indices], block.indptr), X.shape
            )
        return scaled

    def __call__(self, X: Matrix) -> Matrix:
        scaled = self.scale_columnwise(X)
        if not self.unit:
            return scaled
        return sparse.diags_array(compute_inverse_norms(compute_squared_norms(scaled))) @ scaled


def _cap_deviations(centred: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Cap each standard deviation by the quartiles, so that a few huge values cannot compress a column."""
    lower, upper = compute_quartiles(centred)
    caps = (upper - lower) * (MAX_DEVIATION_RATIO / NORMAL_INTERQUARTILE_RANGE)
    return np.where(caps > 0, np.clip(caps, deviations / MAX_DEVIATION_REDUCTION, deviations), deviations)


@dataclass(frozen=True)
class ScalingRule:
    """How each training fold imputes and scales its columns."""

    method: str = "standard"  # Or "auto", "minmax" or "none".
    span: float = 1.0  # Of the range that "minmax" scales to.
    origin: float | None = 0.0  # Where the scaler puts the mean or the minimum; None if it shifts nothing.
    impute: str | None = None  # A strategy of SimpleImputer.
    fill_value: float = 0.0

    @classmethod
    def from_options(cls, scale: str, impute: str | None) -> ScalingRule:
        """Build the rule for the command's --scale, and for SimpleImputer's strategy `impute`."""
        return cls(scale, origin=None if scale == "none" else 0.0, impute=impute)

    def compute_fill_values(self, X: Matrix) -> np.ndarray:
        if not self.impute:
            return np.zeros(X.shape[1])
        imputer = SimpleImputer(strategy=self.impute, fill_value=self.fill_value, keep_empty_features=True)
        return imputer.fit(X).statistics_.astype(float)

    def resolve_method(self, X: np.ndarray) -> ScalingRule:
        """Return this rule; but "auto" becomes "standard" if no column of `X` has far outliers."""
        standard = replace(self, method="standard")
        is_same = self.method == "auto" and np.array_equal(self.fit(X).factor, standard.fit(X).factor)
        return standard if is_same else self

    def fit(self, X: Matrix, *, keep_constants: bool = False) -> Scaling:
        """Learn each column's fill value, mean and scale from the training rows `X`.

        A constant column gets a factor of 0, and so no weight. With `keep_constants` it is left unscaled,
        as in scikit-learn, for models in which a new row's distance from the constant counts.
        "auto" needs a dense `X`.
        """
        fill_values = self.compute_fill_values(X)
        if self.impute:
            X = fill_missing(X, fill_values)
        moments = compute_column_moments(X)
        spreads = moments.deviations if self.method in ("standard", "auto") else moments.ranges
        if self.method == "auto":
            spreads = _cap_deviations(X - moments.means, spreads)
        divisor = 1.0 if self.method == "none" else spreads / self.span
        factor = np.full(len(fill_values), self.span * keep_constants)
        np.divide(1.0, divisor, out=factor, where=spreads > 0)
        return Scaling(
            columns=np.arange(len(factor)), fill_values=fill_values, centre=moments.means, factor=factor
        )


def standardize_columns(X: np.ndarray, method: str = "standard") -> np.ndarray:
    """Fill missing values with their column's mean, and scale `X` by its own statistics."""
    rule = ScalingRule(method, impute="mean" if np.isnan(X).any() else None)
    return to_dense(rule.fit(X)(X))
