"""The base types of fitted models, including one-vs-one classifiers, and wrappers for any model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Protocol, final, override

import numpy as np
from scipy import sparse

type Matrix = np.ndarray | sparse.csr_array

ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Predictions:
    """A model's outputs for some rows. An output that the model lacks is None."""

    values: np.ndarray  # Class labels, a regression's fitted values, or risk scores.
    decisions: np.ndarray | None = None  # As from `decision_function`; one-dimensional for two classes.
    probabilities: np.ndarray | None = None  # By class; or of no event and an event by the horizon.
    pair_values: np.ndarray | None = None  # (rows, class pairs): one-vs-one decision values.

    def take_rows(self, rows: np.ndarray) -> Predictions:
        return Predictions(**{name: array[rows] for name, array in vars(self).items() if array is not None})


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    names = [name for name, array in vars(parts[0]).items() if array is not None]
    return Predictions(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


@final
@dataclass(frozen=True)
class LinearTerms:
    """Each output is `intercept + weights @ X[row, columns]`, in the table's own units."""

    columns: np.ndarray
    weights: np.ndarray  # (outputs, columns); an output is a pair of classes, or the single target.
    intercepts: np.ndarray  # (outputs,)
    fill_values: np.ndarray  # (columns,) What replaces a missing value; NaN where that is unknown.


class Model(Protocol):
    """A fitted model. It receives rows of the whole table, and reads only its own columns."""

    @property
    def columns(self) -> np.ndarray: ...

    def predict(self, X: Matrix) -> Predictions: ...

    def get_linear_terms(self) -> LinearTerms | None:
        """Return None unless the model is linear."""


@dataclass(frozen=True, kw_only=True)
class RemappedModel:
    """A model that was fitted on the columns `source_columns` of a wider table."""

    inner: Model
    source_columns: np.ndarray

    @property
    def columns(self) -> np.ndarray:
        return self.source_columns[self.inner.columns]

    def predict(self, X: Matrix) -> Predictions:
        return self.inner.predict(X[:, self.source_columns])

    def get_linear_terms(self) -> LinearTerms | None:
        terms = self.inner.get_linear_terms()
        return terms and replace(terms, columns=self.source_columns[terms.columns])


def fill_missing(X: Matrix, fill_values: np.ndarray) -> Matrix:
    """Return a copy of `X` in which each NaN is its column's entry of `fill_values`."""
    if isinstance(X, np.ndarray):
        return np.where(np.isnan(X), fill_values, X)
    return sparse.csr_array((fill_missing(X.data, fill_values[X.indices]), X.indices, X.indptr), X.shape)


@dataclass(frozen=True, kw_only=True)
class ImputingModel:
    """A model that was fitted after missing values were replaced by `fill_values`."""

    inner: Model
    fill_values: np.ndarray  # One for each column of the table.

    @property
    def columns(self) -> np.ndarray:
        return self.inner.columns

    def predict(self, X: Matrix) -> Predictions:
        return self.inner.predict(fill_missing(X, self.fill_values))

    def get_linear_terms(self) -> LinearTerms | None:
        terms = self.inner.get_linear_terms()
        return terms and replace(terms, fill_values=self.fill_values[terms.columns])


def list_class_pairs(class_count: int) -> list[tuple[int, int]]:
    """List the pairs in the order that results use. A positive decision value favours the second class."""
    return list(combinations(range(class_count), 2))


def split_by_class_pair(codes: np.ndarray, class_count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each pair's rows and their signs, which are 1 for the second class and -1 for the first."""
    in_class = codes == np.arange(class_count)[:, None]
    pairs = []
    for first, second in list_class_pairs(class_count):
        (rows,) = (in_class[first] | in_class[second]).nonzero()
        pairs.append((rows, np.where(in_class[second][rows], 1.0, -1.0)))
    return pairs


def count_votes(values: np.ndarray, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's votes and summed decision values, from `values` of shape (..., rows, pairs)."""
    first, second = np.eye(class_count)[np.transpose(list_class_pairs(class_count))]
    return (values <= 0) @ first + (values > 0) @ second, values @ (second - first)


def compute_min_margins(values: np.ndarray, class_count: int) -> np.ndarray:
    """Return each class's smallest margin over another class, from `values` of shape (rows, pairs)."""
    margins = np.full((len(values), class_count), np.inf)
    for value, (first, second) in zip(values.T, list_class_pairs(class_count), strict=True):
        margins[:, first] = np.minimum(margins[:, first], -value)
        margins[:, second] = np.minimum(margins[:, second], value)
    return margins


def predict_by_votes(values: np.ndarray, classes: np.ndarray, decision_shape: str = "ovr") -> Predictions:
    """Decide by one-vs-one votes, as `SVC` does.

    `decision_shape` is "ovr" or "ovo" as in `SVC`, or "logits" where `values` are differences of logits.
    """
    if len(classes) == 2:
        return Predictions(classes[(values[:, 0] > 0).astype(int)], values[:, 0], pair_values=values)
    votes, sums = count_votes(values, len(classes))
    decisions = {"ovo": -values, "ovr": votes + sums / (3 * (abs(sums) + 1)), "logits": sums / len(classes)}
    return Predictions(classes[votes.argmax(axis=1)], decisions[decision_shape], pair_values=values)


class PairwiseModel(ABC):
    classes: np.ndarray
    columns: np.ndarray  # The columns of the whole table that it reads.
    decision_shape: str = "ovr"

    @abstractmethod
    def compute_pair_values(self, X: Matrix) -> np.ndarray:
        """Return the decision values, of shape (rows, pairs)."""

    def compute_rounded_values(self, X: Matrix) -> np.ndarray:
        """Zero the rounding errors, whose sign could follow the class counts and leak a held-out class."""
        values = self.compute_pair_values(X)
        return np.where(abs(values) < ROUNDING_TOLERANCE, 0.0, values)

    def predict(self, X: Matrix) -> Predictions:
        return predict_by_votes(self.compute_rounded_values(X), self.classes, self.decision_shape)

    def get_linear_terms(self) -> LinearTerms | None:
        return None


@dataclass(frozen=True, kw_only=True)
class OneVsOneModel(PairwiseModel):
    """Combines a separately selected two-class model for each pair of classes."""

    classes: np.ndarray
    columns: np.ndarray
    members: list[Model]

    @override
    def compute_pair_values(self, X: Matrix) -> np.ndarray:
        return np.column_stack([np.asarray(member.predict(X).decisions) for member in self.members])
