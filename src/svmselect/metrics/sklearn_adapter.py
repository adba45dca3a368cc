"""Any scikit-learn scorer as a metric of pooled held-out predictions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, override

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, get_scorer, r2_score
from sklearn.utils.metaestimators import available_if

from svmselect.dataset import ClassTarget, Target, Task
from svmselect.errors import InputError
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.intervals import Estimate
from svmselect.models.base import Predictions

_POSITIVE_CLASS_SCORERS = (
    "f1",
    "precision",
    "recall",
    "average_precision",
    "jaccard",
    "positive_likelihood_ratio",
    "neg_negative_likelihood_ratio",
)


class _PooledEstimator(BaseEstimator):
    """Presents precomputed predictions to a scorer as if one fitted estimator made them."""

    def __init__(self, predictions: Predictions, target: Any) -> None:
        self.predictions = predictions
        self.target = target

    def __sklearn_tags__(self) -> Any:
        estimator_type = "classifier" if self.target.task == Task.CLASSIFICATION else "regressor"
        return replace(super().__sklearn_tags__(), estimator_type=estimator_type)

    @property
    def classes_(self) -> np.ndarray:
        return self.target.classes

    def predict(self, _: Any) -> np.ndarray:
        return self.predictions.values

    @available_if(lambda self: self.predictions.decisions is not None)
    def decision_function(self, _: Any) -> np.ndarray | None:
        return self.predictions.decisions

    @available_if(lambda self: self.predictions.probabilities is not None)
    def predict_proba(self, _: Any) -> np.ndarray | None:
        return self.predictions.probabilities

    def score(self, X: Any, y: np.ndarray) -> float:
        metric = accuracy_score if self.target.task == Task.CLASSIFICATION else r2_score
        return float(metric(y, self.predict(X)))


def _encode_positive_as_one(sample: Sample[ClassTarget]) -> Sample[ClassTarget]:
    """Recode two classes as 0 and 1, because scikit-learn's named scorers take 1 as positive."""
    target = sample.target
    predictions = sample.predictions
    recoded = Predictions(
        (predictions.values == target.positive_label).astype(int),
        None if predictions.decisions is None else target.sign * predictions.decisions,
        None if predictions.probabilities is None else predictions.probabilities[:, :: target.sign],
    )
    return replace(
        sample, target=ClassTarget(target.is_positive.astype(int), np.arange(2)), predictions=recoded
    )


class SklearnMetric(Metric):
    """A scorer's name or a callable `scorer(estimator, X, y)`. It has no confidence interval."""

    task = None
    display_format = "{:.4g}"

    def __init__(self, scoring: str | Callable[..., float]) -> None:
        self._scoring = scoring
        self.name = scoring if isinstance(scoring, str) else "score"
        self.label = self.name.removeprefix("neg_").replace("_", " ")
        self.is_displayed_as_error = self.has_known_scale = self.name.startswith("neg_")
        self.perfect = float(isinstance(scoring, str) and not self.is_displayed_as_error)
        self.is_binary_only = self.uses_positive_class = self.name in _POSITIVE_CLASS_SCORERS

    @property
    @override
    def scoring(self) -> Any:
        return self._scoring

    def compute_score(self, sample: Sample) -> float:
        if self.uses_positive_class:
            sample = _encode_positive_as_one(sample)
        estimator = _PooledEstimator(sample.predictions, sample.target)
        try:
            return float(get_scorer(self.scoring)(estimator, sample.X, sample.target.values))
        except AttributeError as error:
            raise InputError(
                f"The metric {self.name!r} needs an output that the estimator lacks, such as `predict_proba`."
            ) from error

    @override
    def estimate_score(self, sample: Sample, inflation: float = 1.0) -> Estimate:
        return Estimate(self.compute_score(sample))

    @override
    def to_errors(self, scores: Any, target: Target) -> Any:
        return -scores if self.is_displayed_as_error else 1 - scores

    @override
    def compute_evidence(self, scores: np.ndarray, target: Target) -> np.ndarray:
        if not self.has_known_scale:
            return super().compute_evidence(scores, target)
        exponent = 0.5 if self.name == "neg_mean_squared_log_error" else 1
        return -len(target) * exponent * np.log(np.maximum(-scores, 1e-300))
