"""Metrics for a continuous target. All are functions of the mean squared error."""

import operator
from abc import abstractmethod
from dataclasses import replace
from typing import Any, override

import numpy as np

from svmselect.dataset import ContinuousTarget, Task
from svmselect.metrics import intervals
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.intervals import Estimate

EXACT_FIT_TOLERANCE = 1e-6  # RMSE relative to the target's SD, below which fits differ only by rounding.
# The relative variance of a squared Gaussian residual. A small sample understates the tails.
GAUSSIAN_RELATIVE_VARIANCE = 2.0
MIN_EXPLAINED_FRACTION = 0.05
SQUARED_ERROR_INFLATION_FRACTION = 0.75  # A linear fit varies less between folds than a classification.


class SquaredErrorMetric(Metric):
    task = Task.REGRESSION
    perfect = 0.0
    is_displayed_as_error = True

    @property
    @override
    def error_metric(self) -> Metric:
        return RootMeanSquaredError()

    @abstractmethod
    def from_squared_errors(
        self, sums: np.ndarray, row_count: int, total_sum_of_squares: float
    ) -> np.ndarray:
        """Convert residual sums of squares over `row_count` rows to scores."""

    @override
    def compute_row_losses(self, sample: Sample[ContinuousTarget]) -> np.ndarray:
        return np.maximum((sample.predictions.values - sample.target.values) ** 2, 1e-300)

    @override
    def compute_evidence(self, scores: np.ndarray, target: ContinuousTarget) -> np.ndarray:
        min_error = max(EXACT_FIT_TOLERANCE * target.values.std(), 1e-300)
        return -len(target) * np.log(np.maximum(self.to_errors(scores, target), min_error))

    @override
    def compute_null_score(self, target: ContinuousTarget) -> float:
        sum_of_squares = float(target.values.var() * len(target))
        return float(self.from_squared_errors(np.array(sum_of_squares), len(target), sum_of_squares))

    def _scale_squared_error(self, score: float, factor: float) -> float:
        """Return `score` for a mean squared error that is `factor` times as large."""
        return score * factor

    @override
    def widen_for_heavy_tails(self, estimate: Estimate, sample: Sample[ContinuousTarget]) -> Estimate:
        factor = intervals.compute_tail_factor(sample.predictions.values - sample.target.values)
        return replace(estimate, low=self._scale_squared_error(estimate.low, factor))

    def _estimate_squared_error(self, sample: Sample[ContinuousTarget], inflation: float) -> Estimate:
        losses = self.compute_row_losses(sample)
        inflation = max(1.0, SQUARED_ERROR_INFLATION_FRACTION * inflation)
        return intervals.estimate_mean_loss(losses, GAUSSIAN_RELATIVE_VARIANCE, sample.subjects, inflation)


class RootMeanSquaredError(SquaredErrorMetric):
    name = "neg_root_mean_squared_error"
    label = "RMSE"
    display_format = "{:#.4g}"

    @override
    def from_squared_errors(
        self, sums: np.ndarray, row_count: int, total_sum_of_squares: float
    ) -> np.ndarray:
        return 0 - np.sqrt(sums / row_count)

    @override
    def _scale_squared_error(self, score: float, factor: float) -> float:
        return score * factor**0.5

    @override
    def estimate_score(self, sample: Sample[ContinuousTarget], inflation: float = 1.0) -> Estimate:
        return self._estimate_squared_error(sample, inflation).transform(lambda error: -np.sqrt(error))


class MeanSquaredError(SquaredErrorMetric):
    name = "neg_mean_squared_error"
    label = "mean squared error"
    display_format = "{:.4g}"

    @override
    def from_squared_errors(
        self, sums: np.ndarray, row_count: int, total_sum_of_squares: float
    ) -> np.ndarray:
        return 0 - sums / row_count

    @override
    def to_errors(self, scores: Any, target: ContinuousTarget) -> Any:
        return np.sqrt(np.maximum(-scores, 0))

    @override
    def estimate_score(self, sample: Sample[ContinuousTarget], inflation: float = 1.0) -> Estimate:
        return self._estimate_squared_error(sample, inflation).transform(operator.neg)


class RSquared(SquaredErrorMetric):
    name = "r2"
    label = "R²"
    perfect = 1.0
    is_displayed_as_error = False

    @override
    def from_squared_errors(
        self, sums: np.ndarray, row_count: int, total_sum_of_squares: float
    ) -> np.ndarray:
        return 1 - sums / total_sum_of_squares if total_sum_of_squares else (sums == 0).astype(float)

    @override
    def to_errors(self, scores: Any, target: ContinuousTarget) -> Any:
        return np.sqrt(np.maximum(1 - scores, 0) * target.values.var())

    @override
    def _scale_squared_error(self, score: float, factor: float) -> float:
        """Extreme errors add to the target's variance too, so they move R² towards 0, and not below."""
        return score / (score + factor * (1 - score)) if score > 0 else score

    @override
    def estimate_score(self, sample: Sample[ContinuousTarget], inflation: float = 1.0) -> Estimate | None:
        truth = sample.target.values
        if np.ptp(truth) == 0:
            return None
        losses = self.compute_row_losses(sample)
        deviations = (truth - truth.mean()) ** 2
        unexplained = float(losses.mean() / deviations.mean())
        influence = losses / losses.mean() - deviations / deviations.mean()
        # The variance falls with R², which a nested estimate (inflation above 1) often understates.
        min_explained = MIN_EXPLAINED_FRACTION + 1 - 1 / inflation
        min_variance = 2 * GAUSSIAN_RELATIVE_VARIANCE * max(1 - unexplained, min_explained)
        estimate = intervals.estimate_on_log_scale(
            unexplained, influence, min_variance, sample.subjects, inflation
        )
        return estimate.transform(lambda fraction: 1 - fraction)
