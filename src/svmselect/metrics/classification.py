"""Metrics for class labels."""

import operator
from abc import abstractmethod
from dataclasses import replace
from typing import override

import numpy as np
from scipy.special import entr, ndtr, ndtri, rel_entr

from svmselect.dataset import ClassTarget, Task
from svmselect.metrics import intervals
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.intervals import Estimate

F1_INFLATION_FRACTION = 0.75  # F1's effective sample size already counts false positives.
POSTERIOR_DRAW_COUNT = 4000
MIN_RELATIVE_LOSS_VARIANCE = 0.01  # Nearly constant probabilities would give an interval of no width.


def count_confusions(sample: Sample[ClassTarget]) -> np.ndarray:
    """Return the confusion matrix, indexed by (true class, predicted class)."""
    classes = sample.target.classes
    cells = sample.target.codes * len(classes) + np.searchsorted(classes, sample.predictions.values)
    return np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)


def compute_balanced_error(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean error rate of the classes in `truth`."""
    codes = np.unique(truth, return_inverse=True)[1]
    return float(np.mean(np.bincount(codes, predicted != truth) / np.bincount(codes)))


def compute_balanced_size(class_sizes: np.ndarray) -> float:
    """Return the row count at which equal classes are as informative as `class_sizes`."""
    return float(len(class_sizes) ** 2 / np.sum(1 / class_sizes))


def _mark_correct(sample: Sample[ClassTarget]) -> np.ndarray:
    return sample.predictions.values == sample.target.values


def _lacks_contrast(sample: Sample[ClassTarget]) -> bool:
    return bool(np.count_nonzero(sample.target.class_sizes) < 2)


def _compute_binomial_evidence(error_rates: np.ndarray, null_rate: float, row_count: float) -> np.ndarray:
    """Return the log likelihood ratio of each error rate against `null_rate`; 0 if it is worse."""
    rates = np.clip(error_rates, 0, null_rate)
    return row_count * (rel_entr(rates, null_rate) + rel_entr(1 - rates, 1 - null_rate))


class _RateMetric(Metric):
    """A metric that maps monotonically to a balanced error rate."""

    task = Task.CLASSIFICATION
    is_rate = True

    def _to_error_rates(self, scores: np.ndarray, target: ClassTarget) -> np.ndarray:
        null_rate = 1 - 1 / len(target.classes)
        return null_rate * (1 - scores) / (1 - self.compute_null_score(target))

    @override
    def compute_evidence(self, scores: np.ndarray, target: ClassTarget) -> np.ndarray:
        null_rate = 1 - 1 / len(target.classes)
        row_count = compute_balanced_size(target.class_sizes)
        return _compute_binomial_evidence(self._to_error_rates(scores, target), null_rate, row_count)

    @override
    def compute_row_losses(self, sample: Sample[ClassTarget]) -> np.ndarray:
        return 1.0 - _mark_correct(sample)


class BalancedAccuracy(_RateMetric):
    name = "balanced_accuracy"
    label = "balanced error"
    is_displayed_as_error = True
    display_format = "{:.1%}"

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        if _lacks_contrast(sample):
            return None
        return intervals.estimate_rate(_mark_correct(sample), sample.target.codes, sample.subjects, inflation)

    @override
    def compute_null_score(self, target: ClassTarget) -> float:
        return 1 / int(np.count_nonzero(target.class_sizes))


class Accuracy(_RateMetric):
    name = "accuracy"
    label = "error"
    is_displayed_as_error = True
    display_format = "{:.1%}"

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate:
        strata = np.zeros(len(sample.target))
        return intervals.estimate_rate(_mark_correct(sample), strata, sample.subjects, inflation)

    @override
    def compute_evidence(self, scores: np.ndarray, target: ClassTarget) -> np.ndarray:
        null_rate = 1 - np.square(target.class_sizes / len(target)).sum()
        return _compute_binomial_evidence(1 - scores, null_rate, len(target))

    @override
    def compute_null_score(self, target: ClassTarget) -> float:
        return float(target.class_sizes.max() / len(target))


class Recall(_RateMetric):
    """The fraction of one class's rows that are predicted correctly. It is reported, never searched."""

    name = "recall"
    display_format = "{:.1%}"

    def __init__(self, class_index: int, label: str = "recall") -> None:
        self.label = label
        self.class_index = class_index

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        rows = np.flatnonzero(sample.target.codes == self.class_index)
        return Accuracy().estimate_score(sample.take_rows(rows), inflation) if len(rows) else None


class F1(_RateMetric):
    name = "f1"
    label = "F1"
    is_binary_only = True
    uses_positive_class = True

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        """F1 is a function of the Jaccard index, which is a binomial proportion."""
        if _lacks_contrast(sample):
            return None
        is_predicted = sample.predictions.values == sample.target.positive_label
        union = sample.take_rows(np.flatnonzero(sample.target.is_positive | is_predicted))
        jaccard = Accuracy().estimate_score(union, max(1.0, F1_INFLATION_FRACTION * inflation))
        return jaccard.transform(lambda index: 2 * index / (1 + index))

    @override
    def compute_null_score(self, target: ClassTarget) -> float:
        return float(target.is_positive.mean())


def _compute_matthews(counts: np.ndarray) -> np.ndarray:
    """Return the Matthews correlation of confusion matrices on the last two axes."""
    fractions = counts / counts.sum(axis=(-2, -1), keepdims=True)
    true = fractions.sum(axis=-1)
    predicted = fractions.sum(axis=-2)
    covariance = np.trace(fractions, axis1=-2, axis2=-1) - (true * predicted).sum(axis=-1)
    variances = (1 - (true**2).sum(axis=-1)) * (1 - (predicted**2).sum(axis=-1))
    return np.where(variances > 1e-14, covariance / np.sqrt(np.maximum(variances, 1e-14)), 0.0)


class MatthewsCorrelation(_RateMetric):
    name = "matthews_corrcoef"
    label = "MCC"

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        """Sample each row of the confusion matrix from its posterior, with Jeffreys' prior on its recall."""
        if _lacks_contrast(sample):
            return None
        is_correct = _mark_correct(sample)
        weights = np.ones(len(is_correct))
        effect = intervals.compute_design_effect(weights, is_correct - is_correct.mean(), sample.subjects)
        counts = count_confusions(sample)
        prior = np.where(np.eye(len(counts), dtype=bool), 0.5, 0.5 / (len(counts) - 1))
        shape = counts / (effect * inflation) + prior
        draws = np.random.default_rng(0).gamma(shape, size=(POSTERIOR_DRAW_COUNT, *counts.shape))
        draws *= counts.sum(axis=1, keepdims=True) / draws.sum(axis=2, keepdims=True)
        low, high = np.quantile(_compute_matthews(draws), [0.025, 0.975])
        value = float(_compute_matthews(counts))
        return Estimate(value, min(value, float(low)), max(value, float(high)))

    @override
    def compute_null_score(self, target: ClassTarget) -> float:
        return 0.0


class RocAuc(_RateMetric):
    name = "roc_auc"
    label = "AUC"
    is_binary_only = True
    uses_ranks = True

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        scores = sample.target.get_scores(sample.predictions)
        if scores is None or _lacks_contrast(sample):
            return None
        return intervals.estimate_auc(sample.target.is_positive, scores, sample.subjects, inflation)

    @override
    def compute_row_losses(self, sample: Sample[ClassTarget]) -> np.ndarray:
        scores = sample.target.get_scores(sample.predictions)
        assert scores is not None
        return 1 - intervals.compute_placements(sample.target.is_positive, scores)

    @override
    def _to_error_rates(self, scores: np.ndarray, target: ClassTarget) -> np.ndarray:
        """Assume two normal distributions of equal variance."""
        return ndtr(-ndtri(np.clip(scores, 0, 1)) / np.sqrt(2))

    @override
    def compute_null_score(self, target: ClassTarget) -> float:
        return 0.5


class _ProbabilityLoss(Metric):
    """The negated mean of a proper loss of the predicted probabilities."""

    task = Task.CLASSIFICATION
    perfect = 0.0
    is_displayed_as_error = True
    display_format = "{:.3f}"

    @abstractmethod
    def _compute_losses(self, probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray: ...

    @override
    def compute_row_losses(self, sample: Sample[ClassTarget]) -> np.ndarray:
        assert sample.predictions.probabilities is not None
        return self._compute_losses(sample.predictions.probabilities, sample.target.codes)

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        if sample.predictions.probabilities is None:
            return None
        losses = self.compute_row_losses(sample)
        estimate = intervals.estimate_mean_loss(
            losses, MIN_RELATIVE_LOSS_VARIANCE, sample.subjects, inflation
        )
        return estimate.transform(operator.neg)

    @override
    def widen_for_heavy_tails(self, estimate: Estimate, sample: Sample[ClassTarget]) -> Estimate:
        """Allow for one more row whose class is the least probable, as a small sample may have none."""
        probabilities = np.asarray(sample.predictions.probabilities)
        worst_loss = self._compute_losses(probabilities, probabilities.argmin(axis=1)).mean()
        return replace(estimate, low=estimate.low - (worst_loss + estimate.value) / len(probabilities))


class LogLoss(_ProbabilityLoss):
    name = "neg_log_loss"
    label = "log loss"

    @override
    def _compute_losses(self, probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(probabilities[np.arange(len(codes)), codes], np.finfo(float).eps))

    @override
    def compute_null_score(self, target: ClassTarget) -> float:
        return -float(entr(target.class_sizes / len(target)).sum())


class BrierScore(_ProbabilityLoss):
    """As in scikit-learn, the sum over classes is halved for two classes."""

    name = "neg_brier_score"
    label = "Brier score"

    @override
    def _compute_losses(self, probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
        class_count = probabilities.shape[1]
        return np.square(probabilities - np.eye(class_count)[codes]).sum(axis=1) / (1 + (class_count == 2))

    @override
    def compute_evidence(self, scores: np.ndarray, target: ClassTarget) -> np.ndarray:
        return -len(target) / 2 * np.log(np.maximum(-scores, 1e-300))

    @override
    def compute_null_score(self, target: ClassTarget) -> float:
        return -float(1 - np.square(target.class_sizes / len(target)).sum()) / (1 + target.is_binary)
