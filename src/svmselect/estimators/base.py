"""What every estimator shares: input validation, the pipeline's stages, and prediction."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from svmselect.cross_validation import Splitter, materialise_cv
from svmselect.dataset import Dataset, Task, build_target
from svmselect.dependence import detect_dependence
from svmselect.errors import InputError, format_list
from svmselect.metrics.base import Sample
from svmselect.models.base import Matrix, Model, Predictions
from svmselect.parallel import Runner
from svmselect.pipeline import (
    calibrate_model,
    check_specificity_is_attainable,
    select_model,
    validate_selector,
)
from svmselect.results.legacy_checkpoints import is_format_1_checkpoint
from svmselect.results.result import SelectionResult
from svmselect.selection.base import Selector
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.rankings import to_canonical_format
from svmselect.storage.directory import ResultsDirectory
from svmselect.validation.assessment import Assessment
from svmselect.validation.plan import plan_nested_validation

# `_check_finite` names the cell of a value that is not finite, which scikit-learn does not.
_MATRIX_OPTIONS = {"accept_sparse": "csr", "dtype": float, "ensure_all_finite": False}


def _check_finite(X: Matrix, names: tuple[str, ...], allows_missing: bool) -> None:
    values = X if isinstance(X, np.ndarray) else X.data
    is_invalid = np.isinf(values) if allows_missing else ~np.isfinite(values)
    if not is_invalid.any():
        return
    index = int(is_invalid.argmax())
    row, column = divmod(index, X.shape[1]) if values is X else np.array(sparse.coo_array(X).coords)[:, index]
    location = f"row {row} (counting from 0), column {names[column]!r}"
    if np.isinf(values.flat[index]):
        raise InputError(f"X has infinity at {location}. Correct or drop that value.")
    raise InputError(
        f"X has a missing value (NaN) at {location}, and {is_invalid.sum():,} in all. Drop those rows or "
        "columns, or begin the estimator's pipeline with a SimpleImputer, which is fitted inside each fold."
    )


def encode_groups(groups: Any) -> np.ndarray | None:
    return None if groups is None else np.unique(groups, return_inverse=True)[1]


@contextmanager
def open_runner(
    selector: Selector,
    data: Dataset,
    n_jobs: int | None = None,
    verbose: bool = False,
    checkpoint: str | Path | None = None,
    client: Any = None,
) -> Iterator[Runner]:
    """Yield a runner for the library's options, after rejecting a search that would not finish."""
    runner = Runner(
        n_jobs if selector.learner.is_compiled else n_jobs or 1, verbose=bool(verbose), client=client
    )
    accepts_older: Any = lambda _: False  # noqa: E731
    if isinstance(selector, SearchSelector):
        problem = selector.build_problem(data)
        selector.method.check_size(problem, runner.worker_count, ("max_features=", "MonteCarloSelector"))
        accepts_older = partial(is_format_1_checkpoint, problem, selector.method)
    with ExitStack() as stack:
        if checkpoint is not None:
            fingerprint = selector.compute_fingerprint(data)
            runner.directory = stack.enter_context(
                ResultsDirectory.acquire(Path(checkpoint), fingerprint, accepts_older)
            )
        yield runner


@dataclass
class _LazyCalibration:
    """Calibrates on first use, as that costs several times the selection."""

    result: SelectionResult
    n_jobs: int | None

    @cached_property
    def model(self) -> Model:
        return calibrate_model(self.result, Runner(self.n_jobs))


class BaseSelector(SelectorMixin, BaseEstimator):
    """A scikit-learn selector and predictor that runs one `Selector` through the pipeline."""

    cv: Any
    n_jobs: int | None
    random_state: Any
    verbose: bool

    @abstractmethod
    def _get_task(self) -> Task: ...

    @abstractmethod
    def _build_selector(self, data: Dataset, splitter: Splitter) -> Selector: ...

    def _prepare_runner(self, selector: Selector, data: Dataset, runner: Runner) -> None:
        """Announce a slow selection before it starts."""

    def _get_names(self) -> tuple[str, ...]:
        return tuple(
            getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        )

    def _validate_matrix(self, X: Any, *, reset: bool) -> Matrix:
        if reset:
            self._column_labels = list(getattr(X, "columns", ()))
        else:
            self._check_column_order(X)
        X = to_canonical_format(validate_data(self, X, reset=reset, copy=reset, **_MATRIX_OPTIONS))
        _check_finite(X, self._get_names(), get_tags(self).input_tags.allow_nan)
        return X

    def _check_column_order(self, X: Any) -> None:
        """scikit-learn checks only column labels that are strings."""
        expected = getattr(self, "_column_labels", [])
        actual = list(getattr(X, "columns", ()))
        if actual != expected and set(actual) == set(expected) and not hasattr(self, "feature_names_in_"):
            raise InputError("The columns must be in the same order as they were in fit.")

    def _validate_target(self, y: Any) -> np.ndarray:
        task = self._get_task()
        if task == Task.SURVIVAL:
            return np.asarray(y)
        y = validate_data(self, y=y, y_numeric=task == Task.REGRESSION).copy()
        if task == Task.CLASSIFICATION:
            check_classification_targets(y)
            self.classes_ = np.unique(y)
        return y

    def _build_dataset(self, X: Any, y: Any, groups: Any, order: Any) -> Dataset:
        y = self._validate_target(y)
        X = self._validate_matrix(X, reset=True)
        check_consistent_length(X, y, groups, order)
        target = build_target(self._get_task(), y, getattr(self, "positive", None))
        ranks = None if order is None else np.argsort(np.argsort(np.asarray(order), kind="stable"))
        data = Dataset(X, target, self._get_names(), groups=encode_groups(groups), order=ranks)
        is_declared_independent = groups is not None and data.subject_count == len(data)
        has_own_folds = not isinstance(self.cv, int | np.integer | None)
        if has_own_folds or is_declared_independent:
            return data
        data, notes = detect_dependence(data)
        for note in notes:
            warnings.warn(note, stacklevel=4)
        return data

    def _fit_selector(self, X: Any, y: Any, groups: Any, order: Any, client: Any = None) -> Self:
        data = self._build_dataset(X, y, groups, order)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        selector = self._build_selector(data, Splitter(materialise_cv(self.cv), int(seed)))
        selector.validate_data(data)
        plan = plan_nested_validation(selector, data) if selector.specificity else None
        if plan:
            check_specificity_is_attainable(selector, plan)
        checkpoint = getattr(self, "checkpoint", None)
        with open_runner(selector, data, self.n_jobs, self.verbose, checkpoint, client) as runner:
            self._prepare_runner(selector, data, runner)
            result = select_model(data, selector, runner, "search")
            self._result = validate_selector(result, plan, runner) if plan else result
        self._calibration = _LazyCalibration(self._result, self.n_jobs)
        self.model_ = self._result.model
        self.positive_ = data.target.positive_label
        self.support_ = np.isin(np.arange(self.n_features_in_), result.selected.columns)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`."""
        self._check_column_order(X)
        return super().transform(X)

    def _compute_predictions(self, X: Any, *, with_probabilities: bool = False) -> Predictions:
        check_is_fitted(self, "model_")
        X = self._validate_matrix(X, reset=False)
        return (self._calibration.model if with_probabilities else self.model_).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's predicted class, value or risk score."""
        return self._compute_predictions(X).values

    def assess(self, X: Any, y: Any, groups: Any = None) -> Assessment:
        """Evaluate the model on rows that had no part in `fit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Subject labels. The intervals allow for a subject's rows being dependent.

        Returns
        -------
        Assessment
            An SVM's has no probabilities, which would need a nested cross-validation.
        """
        check_is_fitted(self, "model_")
        X = self._validate_matrix(X, reset=False)
        check_consistent_length(X, y, groups)
        target = self._result.target
        y = np.asarray(y)
        if target.class_labels and not np.isin(y, target.classes).all():
            raise InputError(f"`y` has labels other than the classes, {format_list(target.classes)}.")
        values = y if target.class_labels else build_target(target.task, y).values
        subjects = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
        sample = Sample(replace(target, values=values), self.model_.predict(X), subjects, X)
        return Assessment(sample, self._result.metric)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags
