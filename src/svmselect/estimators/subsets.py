"""Selectors that cross-validate subsets of the features, and predict with a panel."""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Self, override

import numpy as np
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from svmselect.cross_validation import Splitter
from svmselect.dataset import Dataset, Task, find_implied_positive
from svmselect.errors import InputError, SlowEstimatorWarning, format_count, format_duration, format_list
from svmselect.estimators.base import BaseSelector
from svmselect.landscape.space import get_column_indices
from svmselect.learners.base import Learner
from svmselect.learners.registry import accepts_missing, translate_estimator
from svmselect.learners.sklearn_adapter import SklearnLearner
from svmselect.models.base import LinearTerms
from svmselect.models.linear import Equation
from svmselect.parallel import Runner
from svmselect.preprocessing import ScalingRule, to_dense
from svmselect.selection.base import Selector
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide_selectors import ShortlistSelector

ANNOUNCEMENT_SECONDS = 60  # A longer search shows its progress.
_DEFAULT_SCORING = {Task.CLASSIFICATION: "balanced_accuracy", Task.REGRESSION: "r2"}


def _has_decision_function(selector: BasePanelSelector) -> bool:
    return hasattr(selector._get_estimator(), "decision_function")


def _has_probabilities(selector: BasePanelSelector) -> bool:
    """A compiled classifier without probabilities of its own is calibrated on held-out rows."""
    estimator = selector._get_estimator()
    return hasattr(estimator, "predict_proba") or (
        is_classifier(estimator) and translate_estimator(estimator, selector.scoring, 0).is_compiled
    )


class BasePanelSelector(MetaEstimatorMixin, BaseSelector):
    """What the selectors that wrap an estimator share."""

    estimator: Any
    scoring: Any
    fixed_features: Iterable[int | str] | None
    positive: Any
    specificity: float | None

    def _get_estimator(self) -> Any:
        if self.estimator is None:
            return make_pipeline(StandardScaler(), SVC(kernel="linear", class_weight="balanced"))
        return self.estimator

    @override
    def _get_task(self) -> Task:
        estimator = self._get_estimator()
        return translate_estimator(estimator, None, 0).task

    @override
    def _validate_target(self, y: Any) -> np.ndarray:
        if self.estimator is None and y is not None and type_of_target(y) == "continuous":
            raise InputError(
                "Unknown label type: the target is continuous. For a regression, pass LinearRegression() or "
                "make_pipeline(StandardScaler(), Ridge()) as the estimator."
            )
        return super()._validate_target(y)

    def _build_learner(self, data: Dataset, splitter: Splitter, scoring: Any) -> Learner:
        has_empty_columns = False
        if np.isnan(data.X.sum()):
            is_missing = np.isnan(to_dense(data.X))
            has_empty_columns = any(
                is_missing[train].all(axis=0).any() for train, _ in splitter.build_folds(data)
            )
        learner = translate_estimator(self._get_estimator(), scoring, splitter.seed, has_empty_columns)
        if self.estimator is None and learner.is_compiled:
            return replace(learner, scaling_rule=ScalingRule("auto"))  # type: ignore[type-var]
        return learner

    def _get_shared_options(self, data: Dataset, splitter: Splitter) -> dict[str, Any]:
        classes = np.array(data.target.class_labels)
        if (
            self.specificity
            and self.positive is None
            and len(classes) == 2
            and find_implied_positive(classes) is None
        ):
            raise InputError(
                "A specificity depends on which class is positive, and the labels do not show it. "
                f"Set `positive` to {format_list(classes, 'or')}."
            )
        scoring = _DEFAULT_SCORING.get(data.target.task) if self.scoring is None else self.scoring
        fixed = [self.fixed_features] if isinstance(self.fixed_features, str | int) else self.fixed_features
        return {
            "learner": self._build_learner(data, splitter, scoring),
            "scoring": scoring,
            "splitter": splitter,
            "fixed_columns": get_column_indices([] if fixed is None else fixed, data.names),
            "specificity": self.specificity,
        }

    def _get_linear_terms(self) -> LinearTerms:
        """Return the terms in the layout of the wrapped estimator's own `coef_`."""
        check_is_fitted(self, "model_")
        terms = self.model_.get_linear_terms()
        if terms is None or not np.array_equal(terms.columns, np.flatnonzero(self.support_)):
            raise AttributeError("The model is not a linear function of just the selected features.")
        layout = self._result.selector.learner.get_output_layout(len(terms.weights))
        return replace(terms, weights=layout @ terms.weights, intercepts=layout @ terms.intercepts)

    @property
    def coef_(self) -> np.ndarray:
        weights = self._get_linear_terms().weights
        return weights if is_classifier(self) else weights[0]

    @property
    def intercept_(self) -> Any:
        intercepts = self._get_linear_terms().intercepts
        return intercepts if is_classifier(self) else intercepts[0]

    @property
    def equation_(self) -> Equation:
        check_is_fitted(self, "model_")
        equation = self._result.equation
        if equation is None:
            raise AttributeError("Only a linear model with a single output has one equation.")
        if self._result.target.sign > 0:
            return equation
        positive, other = self._result.target.class_labels
        return replace(equation, comment=f"above 0 predicts class {positive!r}; coef_ is for class {other!r}")

    @available_if(_has_decision_function)
    def decision_function(self, X: Any) -> np.ndarray | None:
        """Return decision values, which of two classes favour `classes_[1]`, as in scikit-learn."""
        return self._compute_predictions(X).decisions

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray | None:
        """Return class probabilities, for classes as common as in the training rows.

        An SVM's are calibrated by a nested cross-validation, which the first call runs.
        """
        return self._compute_predictions(X, with_probabilities=True).probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, R² of a regressor, or Harrell's C of a Cox model."""
        metric = {Task.CLASSIFICATION: accuracy_score, Task.REGRESSION: r2_score}.get(self._get_task())
        if metric is None:
            estimate = self.assess(X, y).estimate
            return estimate.value if estimate else np.nan
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    @override
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._get_estimator())
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags = inner.classifier_tags
        tags.regressor_tags = inner.regressor_tags
        tags.input_tags.allow_nan = accepts_missing(self._get_estimator())
        return tags


@dataclass(repr=False, eq=False)  # scikit-learn supplies the repr, and compares by identity.
class ExhaustiveSelector(BasePanelSelector):
    """Cross-validate an estimator on every subset of the features, and select a panel from all the scores.

    The panel is a short list of features, which `transform` keeps, and one model that needs only those.
    A subset's score is the metric of its pooled held-out predictions. The best of many scores is
    optimistic; `analysis.nested_validation` estimates the performance on new samples.

    Parameters
    ----------
    estimator : estimator, default=None
        None means a linear SVC with balanced class weights, on columns that are standardised robustly.
        An SVC, LogisticRegression, Ridge, LinearRegression or CoxRegression, bare or behind a SimpleImputer
        and a StandardScaler or MinMaxScaler, runs on the fast engine. Others run through scikit-learn.
    min_features, max_features : int, default=1 and None
        The sizes to search. They include the fixed features, and count a group as one.
    fixed_features : list of int or str, default=None
        Columns that every subset has.
    feature_groups : list of lists of int or str, default=None
        Columns that are selected together. A column in no group is a feature of its own.
    scoring : str or callable, default=None
        None means "balanced_accuracy", "r2" for a regressor, or a Cox model's default. A metric that the
        fast engine lacks runs through scikit-learn.
    cv : int, splitter or iterable of splits, default=None
        None means seeded stratified 5-fold; up to 30 rows, leave-one-out, or 7-fold for "roc_auc".
        These default folds keep replicates together, and are contiguous for a series.
    n_jobs : int, default=None
        None means every core on the fast engine, and one process otherwise.
    random_state : int, default=0
        Seeds the default folds, and an estimator that has no seed.
    predictor : {"panel", "best", "average"}, default=None
        None means "panel". "best" predicts with the subset that has the best score, and "average" with
        the subsets' weighted average. With either, `transform` keeps the best subset.
    panel_size : int, default=None
        The size of the panel, instead of the recommended one.
    positive : label, default=None
        Of two classes, the one that `scoring`, `specificity`, `equation_` and `assess` refer to.
    specificity : float, default=None
        Put the cut-off where held-out rows have this specificity, such as 0.95.
    checkpoint : path, default=None
        A directory that stores finished work, so that the same call resumes after an interruption.
    verbose : bool, default=False
        Whether to show progress. A search that will take over a minute always does.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        Of a linear model, for `transform(X)`, in the table's own units and in the estimator's own layout.
        Of two classes, they are for `classes_[1]`.
    equation_ : Equation
        The same model, ready to print. Of two classes, it is for `positive_`.
    positive_ : label
        The positive one of two classes, or None.
    best_score_, best_idx_, best_feature_names_
        Of the subset with the best cross-validated score.
    landscape_ : Landscape
        Every subset's score.
    model_ : object
        What `predict` uses, fitted on all rows.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> selector = ExhaustiveSelector(max_features=2).fit(*load_wine(return_X_y=True))
    >>> selector.landscape_.n_subsets
    91
    """

    estimator: Any = None
    _: KW_ONLY
    min_features: int = 1
    max_features: int | None = None
    fixed_features: Iterable[int | str] | None = None
    feature_groups: Iterable[Iterable[int | str]] | None = None
    scoring: Any = None
    cv: Any = None
    n_jobs: int | None = None
    random_state: Any = 0
    predictor: str | None = None
    panel_size: int | None = None
    positive: Any = None
    specificity: float | None = None
    checkpoint: str | Path | None = None
    verbose: bool = False

    @override
    def _build_selector(self, data: Dataset, splitter: Splitter) -> SearchSelector:
        groups = [] if self.feature_groups is None else self.feature_groups
        return SearchSelector(
            min_features=self.min_features,
            max_features=self.max_features,
            feature_groups=[list(get_column_indices(group, data.names)) for group in groups],
            predictor=self.predictor or "panel",
            panel_size=self.panel_size,
            has_alternatives=False,
            **self._get_shared_options(data, splitter),
        )

    @override
    def _prepare_runner(self, selector: Selector, data: Dataset, runner: Runner) -> None:
        assert isinstance(selector, SearchSelector)
        learner = selector.learner
        # The nominal time is within a factor of 3, so a shorter search needs no timed trial.
        is_quick = learner.is_compiled and 3 * selector.estimate_seconds(data) < ANNOUNCEMENT_SECONDS
        if is_quick and not runner.verbose:
            return
        seconds = selector.method.measure_seconds(selector.build_problem(data)) / runner.worker_count
        subsets = format_count(selector.count_evaluations(data), "subset")
        forecast = f"{subsets} will take about {format_duration(seconds)}"
        if isinstance(learner, SklearnLearner):
            message = (
                f"This search runs through scikit-learn, far slower, because {learner.reason}: {forecast}."
            )
            warnings.warn(message, SlowEstimatorWarning, stacklevel=4)
        runner.verbose |= seconds > ANNOUNCEMENT_SECONDS
        if runner.verbose:
            print(f"svmselect: {forecast}.", file=sys.stderr)

    def fit(self, X: Any, y: Any, groups: Any = None, *, order: Any = None, client: Any = None) -> Self:
        """Search the subsets, and fit the model on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Subject labels; no fold splits a subject. A distinct label for each row declares the rows
            independent, which switches off the detection of replicates and series.
        order : array-like of shape (n_samples,), optional
            Times, or any key that sorts the rows as a series. The folds are then contiguous.
        client : distributed.Client, optional
            Score the subsets on this Dask cluster.

        Returns
        -------
        self
        """
        self._fit_selector(X, y, groups, order, client)
        landscape = self._result.landscape
        assert landscape is not None
        if not landscape.converged:
            message = "The Monte Carlo estimates have not converged. Raise n_evaluations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        landscape.uses_names = hasattr(self, "feature_names_in_")
        self.landscape_ = landscape
        self.best_score_ = landscape.best_score
        self.best_idx_ = landscape.best_columns
        self.best_feature_names_ = self._result.data.get_feature_names(self.best_idx_)
        return self


@dataclass(repr=False, eq=False, kw_only=True)
class MonteCarloSelector(ExhaustiveSelector):
    """Estimate the landscape of a space that is too large to search, by replica-exchange Monte Carlo.

    `landscape_.histogram()` holds estimated counts and their `stderr`, and `landscape_.converged` shows
    whether they are reliable. The best subset is the best that was found.

    Parameters
    ----------
    n_evaluations : int, default=1_000_000
        The number of subsets to score. A space that is no larger is searched exhaustively.
    estimator, **parameters
        See `ExhaustiveSelector`.
    """

    n_evaluations: int = 1_000_000

    @override
    def _build_selector(self, data: Dataset, splitter: Splitter) -> SearchSelector:
        return replace(super()._build_selector(data, splitter), monte_carlo_budget=self.n_evaluations)


@dataclass(repr=False, eq=False)
class PanelSelector(BasePanelSelector):
    """Select a small panel from thousands of features, as `svmselect select --panel-size` does.

    It shortlists a few features, cross-validates every subset of them, and selects the panel.

    Parameters
    ----------
    estimator : estimator, default=None
        See `ExhaustiveSelector`.
    panel_size : int, default=None
        The size of the panel, counting the fixed features. None selects it.
    max_features : int, default=None
        The maximum size of a subset, and so of the panel.
    shortlist : int, default=None
        The number of features to shortlist, up to 24. None means 10, or `panel_size` + 4 if that is more.
    fixed_features, scoring, cv, n_jobs, random_state, positive, specificity, verbose
        See `ExhaustiveSelector`.

    Attributes
    ----------
    coef_, intercept_, equation_, positive_, model_
        See `ExhaustiveSelector`.
    shortlist_ : ndarray of int
        The shortlisted columns.
    landscape_ : Landscape
        The scores of the shortlist's subsets. They are optimistic, as the same rows chose the shortlist.
    """

    estimator: Any = None
    _: KW_ONLY
    panel_size: int | None = None
    max_features: int | None = None
    shortlist: int | None = None
    fixed_features: Iterable[int | str] | None = None
    scoring: Any = None
    cv: Any = None
    n_jobs: int | None = None
    random_state: Any = 0
    positive: Any = None
    specificity: float | None = None
    verbose: bool = False

    @override
    def _build_selector(self, data: Dataset, splitter: Splitter) -> ShortlistSelector:
        return ShortlistSelector(
            panel_size=self.panel_size,
            max_features=self.max_features,
            shortlist_size=self.shortlist,
            imputes=accepts_missing(self._get_estimator()),
            **self._get_shared_options(data, splitter),
        )

    def fit(self, X: Any, y: Any, groups: Any = None, *, order: Any = None) -> Self:
        """Select the panel, and fit its model on all rows. See `ExhaustiveSelector.fit`."""
        selected = self._fit_selector(X, y, groups, order)._result.selected
        assert selected.shortlist is not None
        self.shortlist_ = selected.shortlist.columns
        self.landscape_ = selected.landscape
        return self
