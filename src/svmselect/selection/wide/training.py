"""The inputs and the result of a wide strategy: training rows, folds, scalings and rankings."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from svmselect.cross_validation import Fold, Folds, concatenate_test_rows
from svmselect.metrics.classification import compute_balanced_error
from svmselect.models.base import Matrix, PairwiseModel, count_votes
from svmselect.parallel import Runner
from svmselect.preprocessing import (
    Scaling,
    ScalingRule,
    compute_column_bounds,
    compute_column_moments,
    compute_outer_fences,
    compute_quartiles,
    compute_ranges,
    round_to_power_of_two,
    to_dense,
)
from svmselect.selection.wide.rankings import RANKERS, argsort_descending, estimate_ranking_bytes

SCALING_DESCRIPTIONS = {
    "minmax": "columns of range 1",
    "standard": "standardised columns",
    "winsorised": "columns clipped at two standard deviations, then standardised",
    "common": "one factor for all columns",  # For columns in the same unit.
    "unit": "rows of length 1",
    "root": "square roots, in rows of length 1",  # For counts and intensities.
    "weighted": "standardised columns, weighted by score",
}
WINSOR_LIMIT = 2.0  # In standard deviations.
MAX_IMPORTANCE = 1e6  # Caps the weight of a column that separates the classes perfectly.
MEMORY_BUDGET = 2 * 2**30  # Bytes, for all threads. A single thread may exceed it.
VOTE_BATCH_SIZE = 16  # Models per call: amortises the call's overhead in little memory.
ALL_ROWS = -1  # In place of a fold index: train on every row, for the final model.


def compute_column_weights(importances: np.ndarray, power: float) -> np.ndarray:
    """Return each column's weight in a kernel, normalised to a maximum of 1."""
    clipped = np.clip(importances, 0, MAX_IMPORTANCE)
    return np.where(clipped > 0, (clipped / (clipped.max() or 1.0)) ** power, 0.0)


def _is_mostly_nonzero(X: Matrix) -> np.ndarray:
    return 2 * (X != 0).sum(axis=0) > X.shape[0]


def _clip_columns(X: Matrix, limits: np.ndarray) -> Matrix:
    return Scaling.from_factor(np.arange(X.shape[1]), limits=limits)(X)


def _compute_winsor_limits(X: Matrix) -> np.ndarray:
    """Clip to Tukey's outer fences first, because far outliers would inflate the standard deviation."""
    bounds = np.array(compute_column_bounds(X))
    dense_columns = np.flatnonzero(_is_mostly_nonzero(X))
    lower, upper = compute_quartiles(to_dense(X[:, dense_columns]))
    fences = np.where(
        compute_ranges(lower, upper) > 0, compute_outer_fences(lower, upper), [[-np.inf], [np.inf]]
    )
    bounds[:, dense_columns] = np.clip(fences, *bounds[:, dense_columns])
    moments = compute_column_moments(_clip_columns(X, bounds))
    return np.clip(moments.means + np.outer([-WINSOR_LIMIT, WINSOR_LIMIT], moments.deviations), *bounds)


def fit_scaling(name: str, X: Matrix, columns: np.ndarray, importances: np.ndarray | None = None) -> Scaling:
    """Fit the scaling `name` to `columns`. A prefix of the result is valid for that prefix of `columns`.

    Only "weighted" uses `importances`, which has one value per column of `X`.
    """
    if name in ("unit", "root"):
        # The factor cancels. It only prevents overflow in the squared row norms.
        max_magnitude = np.abs(compute_column_bounds(X)).max()
        unit = round_to_power_of_two(np.sqrt(max_magnitude) if name == "root" else max_magnitude)
        return Scaling.from_factor(columns, 1 / float(unit), root=name == "root", unit=True)
    # Fancy indexing would give a column-major array, whose sums over few rows are slow.
    selected = X.take(columns, axis=1) if isinstance(X, np.ndarray) else X[:, columns]
    if name == "winsorised":
        limits = _compute_winsor_limits(selected)
        scaling = replace(ScalingRule("standard").fit(_clip_columns(selected, limits)), limits=limits)
    else:
        scaling = ScalingRule("minmax" if name == "minmax" else "standard").fit(selected)
    factor = scaling.factor
    if name == "common":
        factor = (factor > 0) / (compute_ranges(*compute_column_bounds(X)).max() or 1.0)
    if name == "weighted" and importances is not None:
        weights = compute_column_weights(importances[columns], 1.0)
        factor = factor * (np.sqrt(weights) if weights.any() else 1)
    centre = scaling.centre
    if not isinstance(selected, np.ndarray):
        # An SVM is shift-invariant, but a large offset causes cancellation in the inner products.
        # Only a mostly nonzero column can have one, and centring it adds few entries.
        centre = np.where(_is_mostly_nonzero(selected), centre, 0.0)
    return replace(scaling, columns=columns, fill_values=scaling.centre, centre=centre, factor=factor)


def list_feature_counts(max_count: int) -> list[int]:
    """Return the powers of two that are well below `max_count`, followed by `max_count`."""
    counts = [2**power for power in range(1, max_count.bit_length())]
    return [count for count in counts if count < max_count / 1.2] + [max_count]


def compute_max_threads(bytes_per_thread: float) -> int:
    return max(1, int(MEMORY_BUDGET // bytes_per_thread))


@dataclass(frozen=True, kw_only=True)
class WideFit:
    """The result of a wide strategy. `C`, `gamma`, `importances` and `columns` describe `members[0]`."""

    model: PairwiseModel
    members: list[Any]  # The hyperparameters of each SVM in `model`, as named tuples.
    C: float
    gamma: float | np.ndarray
    importances: np.ndarray
    cv_results: pd.DataFrame  # Each evaluated setting, with its balanced `error`.
    fold_count: int

    @property
    def order(self) -> np.ndarray:
        """All column indices, by descending importance."""
        return argsort_descending(self.importances)

    @property
    def columns(self) -> np.ndarray:
        """The indices of the selected columns, by descending importance."""
        return self.order[: self.members[0].n_features]


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """Labelled rows, their tuning folds, and the runner that evaluates the folds."""

    X: Matrix
    labels: np.ndarray  # Indices into `classes`.
    classes: np.ndarray
    groups: np.ndarray | None
    folds: Folds
    has_default_folds: bool
    balanced: bool  # Whether a row's cost is inversely proportional to its class size.
    seed: int
    runner: Runner

    def get_fold(self, fold_index: int) -> Fold:
        if fold_index == ALL_ROWS:
            return np.arange(len(self.labels)), np.zeros(0, int)
        return self.folds[fold_index]

    @property
    def held_out_labels(self) -> np.ndarray:
        return self.labels[concatenate_test_rows(self.folds)]

    def compute_errors(self, values_by_model: Iterable[np.ndarray]) -> list[float]:
        """Return the balanced error of each model's held-out values, rounded so that equal errors tie."""
        expected = self.held_out_labels
        errors = []
        for batch in batched(values_by_model, VOTE_BATCH_SIZE, strict=False):
            votes, _ = count_votes(np.array(batch), len(self.classes))
            errors += [
                round(compute_balanced_error(expected, predicted), 12) for predicted in votes.argmax(axis=2)
            ]
        return errors

    def map_in_threads[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str, extra_bytes: float = 0
    ) -> list[Result]:
        """Map within `MEMORY_BUDGET`, where each call needs a ranking's memory plus `extra_bytes`."""
        max_threads = compute_max_threads(estimate_ranking_bytes(self.X) + extra_bytes)
        return self.runner.map_in_threads(function, items, label, max_threads)

    def cross_validate[Batch](
        self, predict_fold: Callable[[int, Batch], np.ndarray], batches: Sequence[Batch], extra_bytes: float
    ) -> list[np.ndarray]:
        """Return each model's held-out decision values, of shape (rows, class pairs), in batch order.

        `predict_fold(fold_index, batch)` must return an array of shape (models, rows, class pairs).
        """
        tasks = [(fold_index, batch) for batch in batches for fold_index in range(len(self.folds))]
        results = self.map_in_threads(lambda task: predict_fold(*task), tasks, "Tuning", extra_bytes)
        return [
            values for folds in batched(results, len(self.folds), strict=True) for values in np.hstack(folds)
        ]


class RankingCache:
    """Computes each ranking once per fold and scaling."""

    def __init__(self, training: TrainingSet, X_by_scaling: Mapping[str, Matrix]) -> None:
        self._training = training
        self._X_by_scaling = X_by_scaling
        self._rankings: dict[tuple[int, str, str], tuple[np.ndarray, np.ndarray]] = {}

    def _compute_ranking(self, key: tuple[int, str, str]) -> tuple[np.ndarray, np.ndarray]:
        fold_index, ranking, scaling = key
        train, _ = self._training.get_fold(fold_index)
        X = self._X_by_scaling[scaling][train]
        importances = RANKERS[ranking](X, self._training.labels[train], self._training.seed)
        return importances, argsort_descending(importances)

    def prefetch_rankings(self, fold_indices: Sequence[int], names: Iterable[tuple[str, str]]) -> None:
        """Compute the missing rankings in parallel. `names` are (ranking, scaling) pairs."""
        keys = sorted({(index, *name) for name in names for index in fold_indices} - self._rankings.keys())
        rankings = self._training.map_in_threads(self._compute_ranking, keys, "Ranking")
        self._rankings.update(zip(keys, rankings, strict=True))

    def get_ranking(self, fold_index: int, ranking: str, scaling: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the importances, and the column indices by descending importance."""
        key = fold_index, ranking, scaling
        if key not in self._rankings:
            self._rankings[key] = self._compute_ranking(key)
        return self._rankings[key]
