"""The outer folds of nested cross-validation."""

from dataclasses import replace

import numpy as np

from svmselect.cross_validation import (
    DEFAULT_FOLD_COUNT,
    Folds,
    Shuffled,
    Splitter,
    count_subjects_by_stratum,
    equalise_training_strata,
)
from svmselect.dataset import Dataset
from svmselect.errors import InputError, format_count

MIN_SUBJECTS_PER_CLASS = 3  # One to hold out, and two for the inner cross-validation.
MAX_SUBJECTS_FOR_LEAVE_ONE_OUT = 20


def _check_class_sizes(data: Dataset) -> None:
    sizes = count_subjects_by_stratum(data)
    if data.target.class_labels and sizes.min() < MIN_SUBJECTS_PER_CLASS:
        unit = "row" if data.groups is None else "group"
        label = str(data.target.class_labels[sizes.argmin()])
        raise InputError(
            f"Nested cross-validation needs at least {MIN_SUBJECTS_PER_CLASS} {unit}s of each class, but "
            f"class {label!r} has {format_count(int(sizes.min()), unit)}."
        )


def _build_checked_folds(data: Dataset, outer: Splitter, inner: Splitter) -> Folds:
    """Build the outer folds, and raise InputError unless each one's training rows allow inner folds."""
    # Only a user's own splitter reads the matrix, which may be large.
    labels_only = replace(data, X=np.empty((len(data), 0))) if inner.cv is None else data
    try:
        folds = outer.build_folds(data)
        if outer.uses_ranks and outer.is_exchangeable:
            folds = equalise_training_strata(folds, data.target.get_strata(), outer.seed)
        for train, _ in folds:
            inner.build_folds(labels_only.take_rows(train))
    except InputError as error:
        raise InputError(f"There are too few rows for nested cross-validation. {error}") from None
    return folds


def _build_standard_folds(data: Dataset, inner: Splitter, fold_count: int | None, seed: int) -> Folds:
    """Return shuffled folds, or for a series contiguous ones."""

    def split_rows(split_count: int) -> Folds:
        is_leave_one_out = split_count == data.subject_count and data.order is None
        outer = replace(inner, cv="loo" if is_leave_one_out else Shuffled(split_count), seed=seed)
        return _build_checked_folds(data, outer, inner)

    _check_class_sizes(data)
    strata = data.target.get_strata()
    largest_stratum = len(data) if strata is None else int(np.bincount(strata).max())
    try:
        return split_rows(fold_count or min(DEFAULT_FOLD_COUNT, data.subject_count, largest_stratum))
    except InputError:
        if fold_count or data.subject_count > MAX_SUBJECTS_FOR_LEAVE_ONE_OUT:
            raise
    return split_rows(data.subject_count)


def build_outer_folds(data: Dataset, splitter: Splitter, fold_count: int | None, repeat: int = 0) -> Folds:
    """Return one repeat's folds. They follow `splitter`, the inner rule, unless any random split would do."""
    if splitter.is_exchangeable:
        seed = (
            int(np.random.default_rng([splitter.seed, repeat]).integers(2**31)) if repeat else splitter.seed
        )
        return _build_standard_folds(data, splitter, fold_count, seed)
    own_count = len(splitter.build_folds(data))
    outer = splitter.replace_fold_count(fold_count) if fold_count and fold_count != own_count else splitter
    if outer is None:
        raise InputError(f"The outer folds follow the search's own {own_count} splits, not {fold_count}.")
    return _build_checked_folds(data, outer, splitter)
