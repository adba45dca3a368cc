"""Convert decision values to probabilities and to decisions at a cut-off."""

from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
from scipy.special import expit, log_expit, softmax, stdtrit

from svmselect.models.base import (
    LinearTerms,
    Matrix,
    Model,
    Predictions,
    compute_min_margins,
    predict_by_votes,
    split_by_class_pair,
)

TIE_TOLERANCE = 1e-9  # Decision values this close differ only by rounding.
MAX_NEWTON_STEPS = 50
NEGLIGIBLE_BIAS = 0.01  # Of the mean probability.


def fit_logistic(design: np.ndarray, responses: np.ndarray, offsets: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the coefficients of an unpenalised logistic regression with `responses` in [0, 1]."""

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = design @ coefficients + offsets
        return -float(responses @ log_expit(logits) + (1 - responses) @ log_expit(-logits))

    coefficients = np.zeros(design.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = expit(design @ coefficients + offsets)
        gradient = design.T @ (responses - probabilities)
        hessian = (design.T * (probabilities * (1 - probabilities))) @ design
        step = np.linalg.lstsq(hessian, gradient)[0]
        if step @ gradient < 1e-10:
            break
        loss = compute_loss(coefficients)
        while compute_loss(coefficients + step) > loss:
            step /= 2
        coefficients += step
    return coefficients


def _fit_platt(values: np.ndarray, is_second: np.ndarray, repeat_count: int) -> tuple[float, float]:
    """Fit Platt's slope and offset, with his smoothed labels. A negative slope becomes 0.

    Without an offset the more probable class is the predicted one, so a negligible offset is omitted.
    """
    second_count = is_second.sum() / repeat_count
    first_count = (~is_second).sum() / repeat_count
    responses = np.where(is_second, (second_count + 1) / (second_count + 2), 1 / (first_count + 2))
    design = np.column_stack([values, np.ones(len(values))])
    slope, offset = fit_logistic(design[:, :1], responses)[0], 0.0
    if abs(np.mean(expit(slope * values) - responses)) > NEGLIGIBLE_BIAS:
        slope, offset = fit_logistic(design, responses)
    if slope > 0 and np.ptp(values) > TIE_TOLERANCE:
        return slope, offset
    return 0.0, fit_logistic(design[:, 1:], responses)[0]


@final
@dataclass(frozen=True)
class Calibration:
    """For each pair of classes, the log odds of the second are `slope * decision value + offset`.

    The odds hold where the classes occur in the proportions `class_sizes`.
    """

    slopes: np.ndarray
    offsets: np.ndarray
    class_sizes: np.ndarray

    @classmethod
    def from_held_out(
        cls, values: np.ndarray, codes: np.ndarray, class_count: int, repeat_count: int
    ) -> Self:
        """Fit held-out `values` of shape (rows, pairs), in which each row occurs `repeat_count` times."""
        fits = [
            _fit_platt(values[rows, pair], signs > 0, repeat_count)
            for pair, (rows, signs) in enumerate(split_by_class_pair(codes, class_count))
        ]
        slopes, offsets = np.transpose(fits)
        return cls(slopes, offsets, np.bincount(codes, minlength=class_count) / repeat_count)

    def compute_probabilities(self, values: np.ndarray) -> np.ndarray:
        """Set each class against its strongest competitor, which is exact for differences of logits."""
        margins = compute_min_margins(values * self.slopes + self.offsets, len(self.class_sizes))
        return softmax(np.minimum(margins, 0), axis=1)


@dataclass(frozen=True, kw_only=True)
class CalibratedClassifier:
    """The delivered classifier: the one source of its equation, decisions and probabilities.

    Of two classes, `cutoff` is subtracted from the decision value of `inner`, so that the result decides
    at 0. `calibration` applies to the result.
    """

    inner: Model
    classes: np.ndarray
    cutoff: float = 0.0
    calibration: Calibration | None = None

    @property
    def columns(self) -> np.ndarray:
        return self.inner.columns

    def shift_cutoff(self, shift: float) -> Self:
        """Return the classifier that decides at the decision value `shift`, with the same probabilities."""
        calibration = self.calibration
        if calibration:
            calibration = replace(calibration, offsets=calibration.offsets + calibration.slopes * shift)
        return replace(self, cutoff=self.cutoff + shift, calibration=calibration)

    def predict(self, X: Matrix) -> Predictions:
        predictions = self.inner.predict(X)
        assert predictions.pair_values is not None
        values = predictions.pair_values - self.cutoff
        if self.cutoff:
            predictions = predict_by_votes(values, self.classes)
        return replace(
            predictions, probabilities=self.calibration and self.calibration.compute_probabilities(values)
        )

    def get_linear_terms(self) -> LinearTerms | None:
        terms = self.inner.get_linear_terms()
        return terms and replace(terms, intercepts=terms.intercepts - self.cutoff)


def avoid_ties(threshold: float, training_scores: np.ndarray) -> float:
    """Raise `threshold` so that a score tied with it is below it, whatever the rounding.

    If a training row ties, as with discrete features, the result is midway to the next higher score.
    """
    margins = training_scores - threshold
    if not (abs(margins) <= 10 * TIE_TOLERANCE).any():
        return threshold + TIE_TOLERANCE
    higher = margins[margins > 10 * TIE_TOLERANCE]
    return threshold + (higher.min() if len(higher) else 1.0) / 2


def find_specificity_threshold(specificity: float, negative_scores: np.ndarray, repeat_count: int) -> float:
    """Return the score that the fraction `specificity` of new negative rows is expected not to exceed.

    Each negative row occurs `repeat_count` times. With too few rows, the quantile is that of a Gaussian fit.
    """
    negative_count = len(negative_scores) / repeat_count
    level = specificity * (negative_count + 1) / negative_count
    threshold = np.quantile(negative_scores, min(level, 1), method="interpolated_inverted_cdf")
    if level > 1 and negative_count > 1:
        spread = negative_scores.std() * np.sqrt((negative_count + 1) / (negative_count - 1))
        threshold = max(threshold, negative_scores.mean() + stdtrit(negative_count - 1, specificity) * spread)
    return float(threshold)
