"""The base of the SVM scorers, which builds a cross-validation's binary problems and computes the metric."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import override

import numpy as np

from svmselect.cross_validation import Folds, concatenate_test_rows
from svmselect.dataset import ClassTarget, Dataset
from svmselect.errors import InputError
from svmselect.learners.base import Scorer
from svmselect.metrics.base import Metric
from svmselect.models.base import list_class_pairs
from svmselect.preprocessing import Scaling
from svmselect.solvers import counting
from svmselect.solvers.problems import ColumnSubsets, Problems, fill_missing
lazy from svmselect.learners.svm.learner import SvmLearner

METRIC_CODES = {
    "accuracy": counting.ACCURACY,
    "balanced_accuracy": counting.BALANCED_ACCURACY,
    "f1": counting.F1,
    "matthews_corrcoef": counting.MATTHEWS,
    "roc_auc": counting.ROC_AUC,
}
BATCH_ALIGNMENT = 16  # A multiple of every CPU's lane count.
MAX_BATCH_SIZE = 8192
EFFICIENT_BATCH_SIZE = 256  # Enough for warm starts, and to fill the lanes with subsets of one size.
CACHED_VALUE_COUNT = 1 << 18
MAX_VALUE_COUNT = 1 << 21  # A larger array would be remapped, and page-faulted, for each batch.


def _choose_batch_size(value_count: int) -> int:
    size = max(CACHED_VALUE_COUNT // value_count, EFFICIENT_BATCH_SIZE)
    size = min(size, MAX_BATCH_SIZE, MAX_VALUE_COUNT // value_count)
    return size - size % BATCH_ALIGNMENT or max(1, size)


def build_outcomes(metric: Metric, target: ClassTarget, truth: np.ndarray) -> counting.Outcomes:
    """Describe how `metric` scores predictions whose true class indices are `truth`."""
    totals = np.bincount(truth, minlength=len(target.classes))
    if metric.scoring != "accuracy" and np.count_nonzero(totals) < 2:
        raise InputError(f"The folds hold out rows of only one class, so {metric.scoring} is undefined.")
    multiple = math.lcm(*map(int, totals[totals > 0]))
    weights = np.array([float(multiple // int(total)) if total else 0.0 for total in totals])
    return counting.Outcomes(METRIC_CODES[str(metric.scoring)], truth, totals, weights, target.positive_index)


class SvmScorer(Scorer):
    """Scores one-against-one SVMs. A subset's objective is the sum over the pairs of classes."""

    def __init__(self, data: Dataset, folds: Folds, svm: SvmLearner, metric: Metric) -> None:
        self.X = np.asarray(data.X)
        self.folds = folds
        self.svm = svm
        self.classes = data.target.classes
        self.labels = data.target.codes
        self.class_costs = svm.compute_class_costs(data.target)
        self.needs_values = metric.uses_ranks
        self.outcomes = build_outcomes(metric, data.target, self.labels[concatenate_test_rows(folds)])
        self.value_count = len(self.outcomes.truth) * math.comb(len(self.classes), 2)
        self.batch_size = _choose_batch_size(self.value_count)

    def build_problems(self, folds: Folds, scalings: Sequence[Scaling]) -> Problems:
        """Return one problem for each fold and pair of classes. Results are ordered by pair, then fold."""
        first_classes, second_classes = np.array(list_class_pairs(len(self.classes))).T
        row_lists = []
        for train, test in folds:
            train_labels = self.labels[train]
            for first, second in zip(first_classes, second_classes, strict=True):
                row_lists += [train[(train_labels == first) | (train_labels == second)], test]
        lengths = np.array([len(rows) for rows in row_lists])
        train_counts, test_counts = lengths[::2].copy(), lengths[1::2]
        rows = np.concatenate(row_lists, dtype=np.int32)
        is_training = np.repeat(np.arange(len(row_lists)) % 2 == 0, lengths)
        fold_indices, pairs = np.divmod(np.arange(len(train_counts)), len(first_classes))
        is_first = self.labels[rows] == np.repeat(first_classes[pairs], train_counts + test_counts)
        test_offsets = np.cumsum([0, *test_counts[:: len(first_classes)]])
        return Problems(
            table=np.array(self.X.T, float, order="C"),
            centre=np.array([scaling.centre for scaling in scalings]),
            scale=np.array([scaling.factor for scaling in scalings]),
            fill_values=np.array([scaling.fill_values for scaling in scalings]),
            folds=fold_indices,
            rows=rows,
            signs=np.where(is_training & is_first, -1.0, 1.0),
            costs=np.where(is_training, self.class_costs[self.labels[rows]], 0.0),
            starts=np.cumsum([0, *(train_counts + test_counts)]),
            train_counts=train_counts,
            output_offsets=pairs * test_offsets[-1] + test_offsets[fold_indices],
        )

    @cached_property
    def scaling(self) -> Scaling:
        return self.svm.fit_scaling(np.ascontiguousarray(self.X))

    @cached_property
    def fold_scalings(self) -> list[Scaling]:
        return [self.svm.fit_scaling(self.X[train]) for train, _ in self.folds]

    @cached_property
    def fold_problems(self) -> Problems:
        return self.build_problems(self.folds, self.fold_scalings)

    @cached_property
    def full_problems(self) -> Problems:
        """The problems that train on all rows."""
        rows = np.arange(len(self.labels))
        return self.build_problems([(rows, rows[:0])], [self.scaling])

    @abstractmethod
    def compute_decision_values(self, subsets: ColumnSubsets) -> np.ndarray:
        """Return an array of shape (subsets, pairs of classes x held-out rows).

        Unless the metric is AUC, only the signs are exact, and only those that could change a prediction.
        """

    @override
    def compute_scores(self, subsets: ColumnSubsets) -> np.ndarray:
        scores = np.empty(len(subsets.sizes))
        counting.write_scores(self.compute_decision_values(subsets), self.outcomes, scores)
        return scores

    @override
    def compute_column_strengths(self) -> np.ndarray:
        """Return the range of each scaled column's class means."""
        table = fill_missing(self.full_problems)
        means = [table[:, self.labels == label].mean(axis=1) for label in range(len(self.classes))]
        return np.ptp(means, axis=0) * self.scaling.factor
