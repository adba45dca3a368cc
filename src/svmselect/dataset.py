"""The data that every stage receives: a feature matrix, a target, and the dependence between rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Self, override

import numpy as np
from scipy.special import expit, logit

from svmselect.errors import InputError, format_count, format_list
from svmselect.models.base import Matrix, Predictions

MIN_EVENT_COUNT = 5  # One for each default fold.
_POSITIVE_LABEL = re.compile(r"\+?1(\.0)?|true|yes|positive|pos|\+", re.IGNORECASE)
_NEGATIVE_LABEL = re.compile(
    r"controls?|ctrl|healthy|normal|benign|negative|neg|absent|none|wt|a?live|survived"
    r"|(no|non|not|without)([\W_].*)?|.*[\W_]free",
    re.IGNORECASE,
)


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"
    SURVIVAL = "survival"


@dataclass(frozen=True, eq=False)
class Target(ABC):
    """The outcome of each row. Subclasses hold everything that differs between tasks."""

    values: np.ndarray
    task: ClassVar[Task]

    @property
    def class_labels(self) -> list[Any]:
        """The classes; none unless the task is classification."""
        return []

    @property
    def positive_label(self) -> Any:
        """The positive class, or None unless there are two classes."""
        return None

    @property
    def sign(self) -> int:
        """The factor that converts a linear model's output to the reported score."""
        return 1

    def __len__(self) -> int:
        return len(self.values)

    def take_rows(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def get_strata(self) -> np.ndarray | None:
        """Return each row's stratum index, or None if folds need no stratification."""
        return None

    @abstractmethod
    def validate_values(self) -> None:
        """Raise InputError if no model can be cross-validated on this target."""

    @abstractmethod
    def validate_training_rows(self, rows: np.ndarray, fold_number: int) -> None:
        """Raise InputError if no model can be fitted to `rows`."""

    @abstractmethod
    def compute_working_response(self) -> np.ndarray:
        """Return the (row_count, output_count) numeric response for least-squares screening."""

    def get_scores(self, predictions: Predictions) -> np.ndarray | None:
        """Return one score for each row, higher for the outcome of interest, if the task has one."""
        return None

    def get_probabilities(self, predictions: Predictions) -> np.ndarray | None:
        """Return each row's probability of the outcome of interest, if the model gives one."""
        return None


def find_explicit_positive(classes: np.ndarray) -> int | None:
    """Return the index of the only class with a label such as 1, true or yes."""
    indices = [index for index, label in enumerate(classes) if _POSITIVE_LABEL.fullmatch(str(label))]
    return indices[0] if len(indices) == 1 else None


def find_implied_positive(classes: np.ndarray) -> int | None:
    """Return the index of the explicit positive class, or of the class opposite a control or a negation."""
    if (explicit := find_explicit_positive(classes)) is not None:
        return explicit
    labels = [str(label).casefold() for label in classes]
    negations = {prefix + label for label in labels for prefix in ("non", "not", "no", "un")}
    indices = [
        index
        for index, label in enumerate(labels)
        if not _NEGATIVE_LABEL.fullmatch(label) and label not in negations
    ]
    return indices[0] if len(indices) == 1 else None


@dataclass(frozen=True, eq=False)
class ClassTarget(Target):
    """Class labels. `classes` is sorted, and stays complete when rows are taken."""

    classes: np.ndarray
    positive_index: int = 1  # Of two classes, the one that scores, sensitivity and F1 refer to.
    prevalence: float | None = None  # Of the positive class where the model is used, if not the sample's.
    log_odds_shift: float = 0.0  # From the training sample's prevalence to `prevalence`.
    task = Task.CLASSIFICATION

    @classmethod
    def from_labels(cls, labels: np.ndarray, positive: Any = None, prevalence: float | None = None) -> Self:
        """Build the target. `positive` defaults to the implied positive class, or else the later one."""
        classes = np.unique(labels)
        if len(classes) != 2:
            if positive is not None or prevalence is not None:
                class_count = format_count(len(classes), "class", "classes")
                raise InputError(f"A positive class and a prevalence are for two classes, not {class_count}.")
            return cls(labels, classes)
        if prevalence is not None and not 0 < prevalence < 1:
            raise InputError(f"The prevalence must lie between 0 and 1, not {prevalence!r}.")
        if positive is None:
            implied = find_implied_positive(classes)
            positive = classes.tolist()[1 if implied is None else implied]
        if positive not in classes.tolist():
            raise InputError(f"There is no class {positive!r}. The classes are {format_list(classes)}.")
        shift = logit(prevalence) - logit(np.mean(labels == positive)) if prevalence else 0.0
        return cls(labels, classes, classes.tolist().index(positive), prevalence, float(shift))

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's index in `classes`."""
        return np.searchsorted(self.classes, self.values)

    @cached_property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.classes))

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def is_positive(self) -> np.ndarray:
        return self.codes == self.positive_index

    @property
    @override
    def class_labels(self) -> list[Any]:
        return self.classes.tolist()

    @property
    @override
    def positive_label(self) -> Any:
        return self.classes.tolist()[self.positive_index] if self.is_binary else None

    @property
    @override
    def sign(self) -> int:
        """A decision value favours the later class, and a score the positive one."""
        return 1 if self.positive_index else -1

    @override
    def get_strata(self) -> np.ndarray:
        return self.codes

    @override
    def validate_values(self) -> None:
        if len(self.classes) < 2:
            raise InputError(f"There is only one class, {str(self.classes[0])!r}; at least two are needed.")
        if (size := int(self.class_sizes.min())) < 2:
            label = str(self.classes[self.class_sizes.argmin()])
            row_count = "only one row" if size else "no rows"
            raise InputError(f"Class {label!r} has {row_count}; cross-validation needs at least two.")

    @override
    def validate_training_rows(self, rows: np.ndarray, fold_number: int) -> None:
        sizes = np.bincount(self.codes[rows], minlength=len(self.classes))
        if not sizes.all():
            raise InputError(
                f"Fold {fold_number} trains on no row of class {str(self.classes[sizes.argmin()])!r}. "
                "Each class needs rows in at least two folds or groups."
            )

    @override
    def compute_working_response(self) -> np.ndarray:
        """Return an indicator of each class; of two classes, only the later one."""
        return 1.0 * (self.codes[:, None] == np.arange(self.is_binary, len(self.classes)))

    @override
    def get_scores(self, predictions: Predictions) -> np.ndarray | None:
        if not self.is_binary:
            return None
        if predictions.decisions is not None:
            return self.sign * predictions.decisions + 0.0
        probabilities = predictions.probabilities
        return None if probabilities is None else probabilities[:, self.positive_index] - 0.5

    @override
    def get_probabilities(self, predictions: Predictions) -> np.ndarray | None:
        if not self.is_binary or predictions.probabilities is None:
            return None
        probabilities = predictions.probabilities[:, self.positive_index]
        return expit(logit(probabilities) + self.log_odds_shift) if self.prevalence else probabilities


@dataclass(frozen=True, eq=False)
class ContinuousTarget(Target):
    """The response of a regression."""

    task = Task.REGRESSION

    @override
    def validate_values(self) -> None:
        if not np.isfinite(self.values).all():
            raise InputError("The target has missing or infinite values.")

    @override
    def validate_training_rows(self, rows: np.ndarray, fold_number: int) -> None:
        if len(rows) == 0:
            raise InputError(f"Fold {fold_number} of the cross-validation has no rows to train on.")

    @override
    def compute_working_response(self) -> np.ndarray:
        return self.values[:, None]


@dataclass(frozen=True, eq=False)
class SurvivalTarget(Target):
    """Right-censored times, as a structured array with the fields `event` and `time`."""

    horizon: float  # The time that predicted risks refer to.
    task = Task.SURVIVAL

    @classmethod
    def from_array(cls, y: Any, horizon: float | None = None) -> Self:
        """Validate scikit-survival's form of `y`. `horizon` defaults to the median event time."""
        y = np.asarray(y)
        if y.ndim != 1 or len(y.dtype.names or ()) != 2:
            raise InputError(
                "`y` must be a structured array of two fields: the event indicator and the time."
            )
        events, times = (y[name] for name in y.dtype.names or ())
        if not np.isin(events, (0, 1)).all():
            raise InputError("The first field of `y` must be the event indicator: True or False.")
        values = np.empty(len(y), [("event", bool), ("time", float)])
        values["event"] = events
        values["time"] = times
        if (is_invalid := ~(np.isfinite(values["time"]) & (values["time"] >= 0))).any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"Row {row} (counting from 0) has the time {times[row]}; times must be 0 or more."
            )
        if not values["event"].any():
            raise InputError("There are no events: every row is censored.")
        event_times = values["time"][values["event"]]
        if horizon is None:
            return cls(values, float(np.quantile(event_times, 0.5, method="higher")))
        if not event_times.min() <= horizon <= times.max():
            raise InputError(
                f"The horizon, {horizon:g}, must lie between the first event, at {event_times.min():g}, "
                f"and the end of follow-up, at {times.max():g}."
            )
        return cls(values, float(horizon))

    @property
    def events(self) -> np.ndarray:
        return self.values["event"]

    @property
    def times(self) -> np.ndarray:
        return self.values["time"]

    @override
    def get_strata(self) -> np.ndarray:
        return self.events.astype(int)

    @override
    def validate_values(self) -> None:
        if (event_count := int(self.events.sum())) < MIN_EVENT_COUNT:
            raise InputError(
                f"There are too few events to cross-validate a Cox model: {event_count}, where at least "
                f"{MIN_EVENT_COUNT} are needed."
            )

    @override
    def validate_training_rows(self, rows: np.ndarray, fold_number: int) -> None:
        if not self.events[rows].any():
            raise InputError(
                f"Fold {fold_number} trains on no event. Events are needed in two or more folds."
            )

    @override
    def compute_working_response(self) -> np.ndarray:
        """Return the martingale residuals of the null model, which are the log-rank scores."""
        time_index = np.unique(self.times, return_inverse=True)[1]
        at_risk = np.cumsum(np.bincount(time_index)[::-1])[::-1]
        cumulative_hazard = np.cumsum(np.bincount(time_index, self.events) / at_risk)
        return (self.events - cumulative_hazard[time_index])[:, None]

    @override
    def get_scores(self, predictions: Predictions) -> np.ndarray:
        return predictions.values

    @override
    def get_probabilities(self, predictions: Predictions) -> np.ndarray | None:
        return None if predictions.probabilities is None else predictions.probabilities[:, 1]


def build_target(
    task: Task,
    y: np.ndarray,
    positive: Any = None,
    prevalence: float | None = None,
    horizon: float | None = None,
) -> Target:
    """Build the target for `task`, and raise InputError for an option that belongs to another task."""
    if horizon is not None and task != Task.SURVIVAL:
        raise InputError(f"A horizon is for survival (--event), but this task is {task}.")
    if task == Task.CLASSIFICATION:
        return ClassTarget.from_labels(y, positive, prevalence)
    if positive is not None or prevalence is not None:
        raise InputError(f"A positive class and a prevalence are for two classes, but this task is {task}.")
    return (
        SurvivalTarget.from_array(y, horizon) if task == Task.SURVIVAL else ContinuousTarget(y.astype(float))
    )


@dataclass(frozen=True, eq=False)
class Dataset[TargetType: Target = Any]:
    """A table to learn from or to evaluate on.

    Attributes
    ----------
    X : ndarray or csr_array of shape (row_count, column_count)
        Missing values are NaN.
    target : Target
    names : tuple of str
        The name of each column.
    feature_by_column : tuple of str
        The name of each column's feature. A category's indicator columns share one. Defaults to `names`.
    groups : ndarray of int, optional
        Rows of one group, such as a subject's, are dependent and stay in one fold.
    order : ndarray of int, optional
        For a series: a key that sorts the rows in time. Folds are then contiguous.
    source_rows : ndarray of int, optional
        After `take_rows`, each row's index in the original dataset.
    """

    X: Matrix
    target: TargetType
    names: tuple[str, ...]
    feature_by_column: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    order: np.ndarray | None = None
    source_rows: np.ndarray | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "feature_by_column", tuple(self.feature_by_column or self.names))

    def __len__(self) -> int:
        return len(self.target)

    @property
    def subjects(self) -> np.ndarray:
        """Each row's independent unit: its group, or else the row itself."""
        return np.arange(len(self)) if self.groups is None else self.groups

    @cached_property
    def subject_count(self) -> int:
        return len(self) if self.groups is None else len(np.unique(self.groups))

    def take_rows(self, rows: np.ndarray) -> Self:
        arrays = {name: getattr(self, name) for name in ("X", "groups", "order", "source_rows")}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        taken.setdefault("source_rows", rows)
        return replace(self, target=self.target.take_rows(rows), **taken)

    def take_columns(self, columns: np.ndarray) -> Self:
        return replace(
            self,
            X=self.X[:, columns],
            names=tuple(self.names[column] for column in columns),
            feature_by_column=tuple(self.feature_by_column[column] for column in columns),
        )

    def get_feature_names(self, columns: Iterable[int]) -> tuple[str, ...]:
        """Return the distinct names of the features that `columns` belong to."""
        return tuple(dict.fromkeys(self.feature_by_column[column] for column in columns))

    def list_feature_columns(self) -> list[list[int]]:
        """Return the column indices of each feature."""
        columns_by_feature: dict[str, list[int]] = {}
        for column, feature in enumerate(self.feature_by_column):
            columns_by_feature.setdefault(feature, []).append(column)
        return list(columns_by_feature.values())
