"""Any scikit-learn estimator as a learner, fitted one subset and one fold at a time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, override

import numpy as np
lazy from sklearn.base import clone, is_classifier
lazy from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.utils.class_weight import compute_class_weight

from svmselect.cross_validation import Folds, concatenate_test_rows
from svmselect.dataset import Dataset, Task
from svmselect.errors import InputError
from svmselect.learners.base import Learner, LinearFits, Scorer
from svmselect.metrics.base import Metric, Sample
from svmselect.models.base import LinearTerms, Matrix, Predictions, concatenate_predictions
from svmselect.preprocessing import ScalingRule, to_dense
from svmselect.solvers.problems import ColumnSubsets
from svmselect.storage.fingerprint import NOT_FINGERPRINTED

SECONDS_PER_FIT = 2e-3  # scikit-learn's input checks, which outweigh a small fit.


@dataclass(frozen=True)
class SklearnModel:
    """A fitted estimator, applied to its own columns of the whole table."""

    estimator: Any
    columns: np.ndarray

    def predict(self, X: Matrix) -> Predictions:
        rows = to_dense(X[:, self.columns])
        methods = [getattr(self.estimator, name, None) for name in ("decision_function", "predict_proba")]
        return Predictions(self.estimator.predict(rows), *(method and method(rows) for method in methods))

    def get_linear_terms(self) -> LinearTerms | None:
        """Read the terms from the estimator's own output, so that they include its transformers."""
        final_step = self.estimator
        while isinstance(final_step, Pipeline):
            final_step = final_step[-1]
        if not hasattr(final_step, "coef_"):
            return None
        column_count = len(self.columns)
        compute_output = getattr(self.estimator, "decision_function", self.estimator.predict)
        probes = np.outer([1, -1e3, 1e3], np.linspace(2, 3, column_count))
        points = np.vstack([np.zeros(column_count), np.eye(column_count), probes])
        try:
            values = np.reshape(compute_output(points), (len(points), -1))
        except ValueError:  # A transformer such as a logarithm rejects the probes, so it is not linear.
            return None
        weights = (values[1 : 1 + column_count] - values[0]).T
        if not np.allclose(probes @ weights.T + values[0], values[-len(probes) :]):
            return None
        return LinearTerms(self.columns, weights, values[0], np.full(column_count, np.nan))


def _fix_balanced_weights(estimator: Any, y: np.ndarray) -> None:
    """Resolve class_weight="balanced" on all rows: weights for each fold would leak the held-out class.

    Other meta-estimators, such as one-vs-rest, bagging and voting, recode the labels for their members,
    so those members keep "balanced".
    """
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            _fix_balanced_weights(step, y)
    elif isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        _fix_balanced_weights(estimator.estimator, y)
    elif getattr(estimator, "class_weight", None) == "balanced":
        classes = np.unique(y)
        weights = compute_class_weight("balanced", classes=classes, y=y)
        estimator.set_params(class_weight=dict(zip(classes.tolist(), weights, strict=True)))


def _list_sorted_columns(subsets: ColumnSubsets) -> list[np.ndarray]:
    return [np.sort(row[:size]) for row, size in zip(subsets.columns, subsets.sizes, strict=True)]


@dataclass(frozen=True)
class SklearnLearner(Learner):
    estimator: Any
    seed: int = 0  # For an estimator that has none.
    reason: str = field(default="", metadata=NOT_FINGERPRINTED)  # Why no compiled learner replaces it.

    name = "scikit-learn"
    is_compiled = False
    is_linear = False
    scaling_rule = ScalingRule("none")

    @property
    @override
    def task(self) -> Task:
        return Task.CLASSIFICATION if is_classifier(self.estimator) else Task.REGRESSION

    @property
    @override
    def description(self) -> str:
        return f"scikit-learn's {' '.join(repr(self.estimator).split())}"

    @override
    def build_scorer(self, data: Dataset, folds: Folds, metric: Metric) -> SklearnScorer:
        parameters = self.estimator.get_params()
        unseeded = [name for name in parameters if name.endswith("random_state") and parameters[name] is None]
        estimator = clone(self.estimator).set_params(**dict.fromkeys(unseeded, self.seed))
        _fix_balanced_weights(estimator, data.target.values)
        return SklearnScorer(data, folds, estimator, metric)


class SklearnScorer(Scorer):
    batch_size = 16

    def __init__(self, data: Dataset, folds: Folds, estimator: Any, metric: Metric) -> None:
        self.data = data
        self.folds = folds
        self.estimator = estimator
        self.metric = metric

    def _fit_columns(self, columns: np.ndarray, rows: np.ndarray | slice = slice(None)) -> SklearnModel:
        X = self.data.X[:, columns][rows]
        if np.isnan(X).all():  # An imputer would drop every column, so fit the model of a constant.
            X = np.zeros_like(X)
        try:
            fitted = clone(self.estimator).fit(X, self.data.target.values[rows])
        except (ValueError, IndexError) as error:
            raise InputError(
                f"The estimator cannot be fitted on {list(self.data.get_feature_names(columns))}: {error} "
                "It receives each subset as a plain array, so it cannot select columns by name or position."
            ) from error
        return SklearnModel(fitted, columns)

    def _score_columns(self, columns: np.ndarray) -> float:
        rows = concatenate_test_rows(self.folds)
        X = self.data.X
        parts = [self._fit_columns(columns, train).predict(X[test]) for train, test in self.folds]
        target = self.data.target.take_rows(rows)
        sample = Sample(target, concatenate_predictions(parts), rows, X[np.ix_(rows, columns)])
        estimate = self.metric.estimate_score(sample)
        if estimate is None:
            raise InputError(
                f"The metric {self.metric.name!r} needs an output that the estimator lacks, such as "
                "`predict_proba`, or a class that no fold holds out."
            )
        if not np.isfinite(estimate.value):
            raise InputError(
                f"The score of columns {columns.tolist()} is {estimate.value}, which has no rank."
            )
        return float(f"{estimate.value:.13g}")  # Equal counts must tie, in whatever order they were summed.

    @override
    def compute_scores(self, subsets: ColumnSubsets) -> np.ndarray:
        return np.array([self._score_columns(columns) for columns in _list_sorted_columns(subsets)])

    @override
    def compute_objectives(self, subsets: ColumnSubsets) -> np.ndarray:
        return np.zeros(len(subsets.sizes))

    @cached_property
    def _scaling(self) -> Any:
        method = "standard" if isinstance(self.estimator, Pipeline) else "none"
        return ScalingRule(method, impute="mean").fit(self.data.X)

    @override
    def fit_weights(self, subsets: ColumnSubsets) -> LinearFits | None:
        """Return the weights, standardised for a pipeline, if the whole estimator is one linear function."""
        used_columns = subsets.list_used_columns()
        weights = np.zeros((len(subsets.sizes), 1, len(used_columns)))
        biases = np.zeros((len(subsets.sizes), 1))
        for index, columns in enumerate(_list_sorted_columns(subsets)):
            terms = self._fit_columns(columns).get_linear_terms()
            if terms is None or len(terms.weights) > 1:
                return None
            factors = self._scaling.factor[columns]
            scaled = np.divide(terms.weights[0], factors, out=np.zeros(len(columns)), where=factors > 0)
            weights[index, 0, np.searchsorted(used_columns, columns)] = scaled
            biases[index] = terms.intercepts + terms.weights @ self._scaling.centre[columns]
        return LinearFits(used_columns, weights, biases)

    @override
    def fit_model(self, subsets: ColumnSubsets, model_weights: np.ndarray) -> SklearnModel:
        """Arbitrary models cannot be averaged, so return that of the subset with the largest weight."""
        return self._fit_columns(_list_sorted_columns(subsets)[model_weights.argmax()])

    @override
    def compute_column_strengths(self) -> np.ndarray:
        return np.zeros(self.data.X.shape[1])

    @override
    def estimate_seconds(self, column_count: float) -> float:
        return SECONDS_PER_FIT * len(self.folds)
