"""Folds that keep groups whole and strata in proportion. No other module inspects a user's `cv`."""

import warnings
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from sklearn import model_selection

from svmselect.dataset import Dataset
from svmselect.errors import InputError, format_count

type Fold = tuple[np.ndarray, np.ndarray]  # The training rows and the held-out rows.
type Folds = Sequence[Fold]

DEFAULT_FOLD_COUNT = 5
MAX_ROWS_FOR_LEAVE_ONE_OUT = 30
RANKING_FOLD_COUNT = 7  # Replaces leave-one-out for a metric that compares rows across folds.
# Balancing folds by group size is slow, and unnecessary for very many groups or nearly single rows.
MAX_GROUPS_TO_BALANCE = 1000
MAX_SINGLETON_GROUPS_TO_BALANCE = 50
SINGLETON_GROUPS_PER_ROW = 0.95
MAX_STRATUM_FRACTION_PER_BLOCK = 0.7
SERIES_CLUSTER_COUNT = 8
# These splitters of scikit-learn assume that the rows, or the groups, are exchangeable.
_EXCHANGEABLE_SPLITTERS = (
    "LeaveOneOut",
    "LeavePOut",
    "LeaveOneGroupOut",
    "LeavePGroupsOut",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedShuffleSplit",
    "GroupShuffleSplit",
)


class Partition(Sequence[Fold]):
    """Folds that each train on all rows that they do not hold out, in memory linear in the rows."""

    def __init__(self, fold_by_row: np.ndarray) -> None:
        self.fold_by_row = np.unique(fold_by_row, return_inverse=True)[1]
        ends = np.cumsum(np.bincount(self.fold_by_row))
        self.tests = np.split(np.argsort(self.fold_by_row, kind="stable"), ends[:-1])

    def __len__(self) -> int:
        return len(self.tests)

    def __getitem__(self, fold: Any) -> Any:
        if isinstance(fold, slice):
            return [self[index] for index in range(len(self))[fold]]
        test = self.tests[fold]
        return np.flatnonzero(self.fold_by_row != fold % len(self)), test


def concatenate_test_rows(folds: Folds) -> np.ndarray:
    """Return the held-out rows of all folds, in fold order."""
    return np.concatenate(folds.tests if isinstance(folds, Partition) else [test for _, test in folds])


def count_subjects_by_stratum(data: Dataset) -> np.ndarray:
    """Return the number of subjects in each stratum. An unstratified target has one stratum."""
    strata = data.target.get_strata()
    if strata is None:
        return np.array([data.subject_count])
    return np.array([len(np.unique(data.subjects[strata == stratum])) for stratum in np.unique(strata)])


def assign_round_robin(data: Dataset, fold_count: int, seed: int | None) -> Partition:
    """Assign each stratum's subjects to the folds in turn, regardless of their row counts."""
    first_rows, subject_by_row = np.unique(data.subjects, return_index=True, return_inverse=True)[1:]
    order = np.arange(len(first_rows))
    if seed is not None:
        order = np.random.default_rng(seed).permutation(order)
    if (strata := data.target.get_strata()) is not None:
        order = order[np.argsort(strata[first_rows][order], kind="stable")]
    return Partition((np.argsort(order) % fold_count)[subject_by_row])


def build_k_folds(data: Dataset, fold_count: int, seed: int | None) -> Partition:
    """Build stratified folds that split no group. They are shuffled unless `seed` is None."""
    strata = data.target.get_strata()
    if fold_count > data.subject_count:
        unit = "row" if data.groups is None else "group"
        raise InputError(f"{format_count(data.subject_count, unit)} cannot make {fold_count} folds.")
    if strata is not None and fold_count > (largest := int(np.bincount(strata).max())):
        raise InputError(
            f"{fold_count} folds are too many: the largest class has only {format_count(largest, 'row')}."
        )
    singleton_limit = max(MAX_SINGLETON_GROUPS_TO_BALANCE, SINGLETON_GROUPS_PER_ROW * len(data))
    if data.groups is not None and data.subject_count > min(singleton_limit, MAX_GROUPS_TO_BALANCE):
        return assign_round_robin(data, fold_count, seed)
    if strata is None:
        splitter_class = model_selection.KFold if data.groups is None else model_selection.GroupKFold
    elif data.groups is None:
        splitter_class = model_selection.StratifiedKFold
    else:
        splitter_class = model_selection.StratifiedGroupKFold
    splitter = splitter_class(fold_count, shuffle=seed is not None, random_state=seed)
    fold_by_row = np.zeros(len(data), int)
    with warnings.catch_warnings():
        # Predictions are pooled, so a fold need not hold out every class.
        warnings.filterwarnings("ignore", "The least populated class")
        for fold, (_, test) in enumerate(splitter.split(fold_by_row, strata, data.groups)):
            fold_by_row[test] = fold
    return Partition(fold_by_row)


def assign_time_steps(data: Dataset) -> np.ndarray:
    """Return the rank of each row's time in a series. All rows of a group get its earliest time."""
    start_times = pd.Series(data.order).groupby(data.subjects).transform("min")
    return np.unique(start_times, return_inverse=True)[1]


def has_time_blocks(data: Dataset) -> bool:
    """Return whether the rows form a series that has no groups that overlap in time."""
    if data.order is None:
        return False
    if data.groups is None:
        return True
    periods = pd.Series(data.order).groupby(data.groups).agg(["min", "max"]).sort_values(["min", "max"])
    return bool(np.all(periods["max"].to_numpy()[:-1] <= periods["min"].to_numpy()[1:]))


def build_contiguous_folds(data: Dataset, fold_count: int) -> Partition:
    """Cut a series into consecutive blocks, which split no group and no time step.

    If the rows are sorted by class, or a class lies mostly in one block, each class is cut separately.
    """
    steps = assign_time_steps(data)
    step_count = steps.max() + 1
    if step_count < 2:
        raise InputError("All rows of the series have the same time, so no block can be held out.")
    fold_by_row = steps * fold_count // step_count
    if (strata := data.target.get_strata()) is None:
        return Partition(fold_by_row)
    step_strata = strata[np.unique(steps, return_index=True)[1]]
    counts = pd.crosstab(strata, fold_by_row)
    is_sorted = np.count_nonzero(np.diff(step_strata)) < len(counts)
    if not is_sorted and (counts.max(axis=1) <= MAX_STRATUM_FRACTION_PER_BLOCK * counts.sum(axis=1)).all():
        return Partition(fold_by_row)
    strata_of_steps = pd.Series(step_strata).groupby(step_strata)
    fold_by_step = strata_of_steps.cumcount() * fold_count // strata_of_steps.transform("size")
    return Partition(fold_by_step.to_numpy()[steps])


def assign_series_clusters(steps: np.ndarray) -> np.ndarray:
    """Cut time `steps` into a few blocks, which are long enough to be nearly independent."""
    return steps * SERIES_CLUSTER_COUNT // (steps.max() + 1)


def assign_clusters(data: Dataset) -> np.ndarray:
    """Return the units that confidence intervals treat as independent: subjects, or blocks of a series."""
    return assign_series_clusters(assign_time_steps(data)) if has_time_blocks(data) else data.subjects


def equalise_training_strata(folds: Folds, strata: np.ndarray, seed: int) -> Folds:
    """Drop random training rows until every fold trains on the same count from each stratum.

    A fold that holds out more of a class shifts its scores against that class, so pooled scores rank
    noise far below an AUC of 0.5 (Parker, Günter and Bedo 2007; Airola et al. 2011).
    """
    counts = np.min([np.bincount(strata[train], minlength=strata.max() + 1) for train, _ in folds], axis=0)
    generator = np.random.default_rng(seed)
    equalised = []
    for train, test in folds:
        kept = [
            generator.permutation(train[strata[train] == stratum])[:count]
            for stratum, count in enumerate(counts)
        ]
        equalised.append((np.sort(np.concatenate(kept)), test))
    return equalised


def is_leave_one_out(folds: Folds, row_count: int) -> bool:
    """Return whether fold i holds out row i and trains on all other rows."""
    rows = np.arange(row_count)
    if isinstance(folds, Partition):
        return np.array_equal(folds.fold_by_row, rows)
    return len(folds) == row_count and all(
        np.array_equal(test, [row]) and np.array_equal(np.sort(train), np.delete(rows, row))
        for row, (train, test) in enumerate(folds)
    )


class Shuffled(int):
    """A number of shuffled folds. A plain integer means unshuffled folds, as in scikit-learn."""


def materialise_cv(cv: Any) -> Any:
    """Convert splits of particular rows to a list. A generator could be read only once."""
    if isinstance(cv, model_selection.PredefinedSplit):
        return list(cv.split())
    return list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else cv


@dataclass(frozen=True)
class Splitter:
    """A rule that splits any dataset into folds."""

    cv: Any = None  # None, "loo", a fold count, a scikit-learn splitter, or a list of splits.
    seed: int = 0
    uses_ranks: bool = False  # Whether the metric compares scores from different folds, as AUC does.

    @property
    def is_exchangeable(self) -> bool:
        """Whether any random split would do. A user's own splitter may preserve time order or blocks."""
        cv = self.cv
        splitter_classes = (getattr(model_selection, name) for name in _EXCHANGEABLE_SPLITTERS)
        is_standard = cv is None or isinstance(cv, (str, Shuffled, *splitter_classes))
        return is_standard or getattr(cv, "shuffle", False)

    @property
    def is_time_series(self) -> bool:
        return isinstance(self.cv, model_selection.TimeSeriesSplit)

    def replace_fold_count(self, fold_count: int) -> Self | None:
        """Return the same rule with `fold_count` folds, or None if the rule fixes its own count."""
        if isinstance(self.cv, Integral):
            return replace(self, cv=fold_count)
        if not hasattr(self.cv, "n_splits"):
            return None
        cv = copy(self.cv)
        cv.n_splits = fold_count
        return replace(self, cv=cv)

    def _build_default_folds(self, data: Dataset) -> Folds:
        if len(data) > MAX_ROWS_FOR_LEAVE_ONE_OUT and data.subject_count > DEFAULT_FOLD_COUNT:
            return build_k_folds(data, DEFAULT_FOLD_COUNT, self.seed)
        if not self.uses_ranks:
            return Partition(data.subjects)
        fold_count = int(np.clip(count_subjects_by_stratum(data).min(), 2, RANKING_FOLD_COUNT))
        folds = build_k_folds(data, fold_count, self.seed)
        return equalise_training_strata(folds, data.target.get_strata(), self.seed)

    def _build_user_folds(self, data: Dataset) -> Folds:
        rows = np.arange(len(data))
        if isinstance(self.cv, list) and data.source_rows is not None:
            splits = [[rows[np.isin(data.source_rows, part)] for part in split] for split in self.cv]
            return [(train, test) for train, test in splits if len(train) and len(test)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")  # Checked below.
            splitter = model_selection.check_cv(self.cv)
            splits = list(splitter.split(data.X, data.target.values, data.groups))
        folds = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in splits if len(test)]
        groups = data.groups
        if groups is not None and any(np.isin(groups[test], groups[train]).any() for train, test in folds):
            raise InputError(
                "`cv` puts rows of one group in both the training and the held-out rows, so its scores would "
                "be too good. Use a group splitter such as GroupKFold, or an integer. If the rows are "
                "independent, pass groups=np.arange(len(y))."
            )
        return folds

    def _needs_contiguous_folds(self, data: Dataset) -> bool:
        if data.order is None or not (self.cv is None or isinstance(self.cv, Integral)):
            return False
        # On rows in time order, scikit-learn's unshuffled folds are contiguous within each class already.
        is_unshuffled = self.cv is not None and not isinstance(self.cv, Shuffled)
        is_in_time_order = data.groups is None and bool(np.all(np.diff(data.order) > 0))
        return not (is_unshuffled and is_in_time_order) and has_time_blocks(data)

    def _split_rows(self, data: Dataset) -> Folds:
        if self._needs_contiguous_folds(data):
            return build_contiguous_folds(data, int(self.cv or DEFAULT_FOLD_COUNT))
        if self.cv is None:
            return self._build_default_folds(data)
        if isinstance(self.cv, model_selection.LeaveOneOut) or (
            isinstance(self.cv, str) and self.cv == "loo"
        ):
            return Partition(data.subjects)
        if isinstance(self.cv, Integral):
            return build_k_folds(data, int(self.cv), self.seed if isinstance(self.cv, Shuffled) else None)
        return self._build_user_folds(data)

    def build_folds(self, data: Dataset) -> Folds:
        """Split `data`, and raise InputError if some fold cannot train a model."""
        data.target.validate_values()
        if data.subject_count < 2:
            raise InputError("There is only one sample or group, so none can be held out.")
        if not (folds := self._split_rows(data)):
            raise InputError("The cross-validation has no folds. Was a generator of splits already consumed?")
        for fold_number, (train, _) in enumerate(folds, 1):
            data.target.validate_training_rows(train, fold_number)
        return folds
