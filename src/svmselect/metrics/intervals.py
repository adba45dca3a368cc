"""95% confidence intervals for a model's performance on new samples.

Each function takes `inflation`, a factor on the variance, which is 1 for an independent test set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import special
lazy from scipy import stats

Z_95 = 1.959964
# About the least that cover the RMSE of lognormal and Student's t(2.5) errors in benchmarks/calibration.py.
TAIL_WIDTH = 7.0
TAIL_REFERENCE_ROW_COUNT = 75


@final
@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval, which is NaN where none is known."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high

    def transform(self, function: Callable[[float], float]) -> Estimate:
        """Apply a monotonic `function`. A decreasing one swaps the interval's bounds."""
        low, high = sorted(float(function(bound)) for bound in self.interval)
        return Estimate(float(function(self.value)), low, high)

    def to_json(self) -> dict[str, float | None]:
        """JSON has no NaN or infinity, so those become null."""
        return {name: float(value) if np.isfinite(value) else None for name, value in vars(self).items()}


def compute_design_effect(weights: np.ndarray, residuals: np.ndarray, subjects: np.ndarray) -> float:
    """Return the variance of a weighted mean, relative to that of independent rows.

    It lies between 1 and its value for identical rows within each subject. Few subjects, or no errors to
    estimate it from, move it towards the latter (Korn and Graubard 1998).
    """
    subject_index = np.unique(subjects, return_inverse=True)[1]
    subject_weights = np.bincount(subject_index, weights)
    subject_count = len(subject_weights)
    max_effect = float(subject_weights @ subject_weights / (weights @ weights))
    independent_variance = np.sum((weights * residuals) ** 2)
    if subject_count < 3 or independent_variance == 0:
        return max_effect
    clustered_variance = np.sum(np.bincount(subject_index, weights * residuals) ** 2)
    effect = clustered_variance / independent_variance * subject_count / (subject_count - 1)
    return float(min(max_effect, max(1, effect) * (special.stdtrit(subject_count - 1, 0.975) / Z_95) ** 2))


def compute_wilson_interval(rate: float, sample_size: float) -> Estimate:
    correction = Z_95**2 / sample_size
    centre = (rate + correction / 2) / (1 + correction)
    half_width = np.sqrt(correction * rate * (1 - rate) + correction**2 / 4) / (1 + correction)
    low = float(np.clip(centre - half_width, 0, rate))
    return Estimate(rate, low, float(np.clip(centre + half_width, rate, 1)))


def estimate_rate(
    is_correct: np.ndarray, strata: np.ndarray, subjects: np.ndarray, inflation: float
) -> Estimate:
    """Estimate the mean over `strata` of the fraction of correct rows, with Wilson's interval."""
    strata = np.unique(strata, return_inverse=True)[1]
    sizes = np.bincount(strata)
    rates = np.bincount(strata, is_correct) / sizes
    weights = 1 / (len(sizes) * sizes[strata])
    effect = compute_design_effect(weights, is_correct - rates[strata], subjects)
    return compute_wilson_interval(float(rates.mean()), 1 / float(weights @ weights) / effect / inflation)


def compute_placements(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return, for each row, the fraction of the other class's rows against which it is ranked correctly."""
    below = stats.rankdata(scores)
    for in_class in (is_positive, ~is_positive):
        below[in_class] = (below[in_class] - stats.rankdata(scores[in_class])) / (~in_class).sum()
    return np.where(is_positive, below, 1 - below)


def estimate_auc(
    is_positive: np.ndarray, scores: np.ndarray, subjects: np.ndarray, inflation: float
) -> Estimate:
    """Estimate the AUC, with the score interval from Hanley and McNeil's variance (Newcombe 2006)."""
    placements = compute_placements(is_positive, scores)
    auc = float(placements[is_positive].mean())
    positive_count = is_positive.sum()
    negative_count = (~is_positive).sum()
    weights = np.where(is_positive, 1 / positive_count, 1 / negative_count)
    effect = compute_design_effect(weights, placements - auc, subjects) * inflation
    grid = np.r_[auc, np.linspace(0, 1, 10_001)]
    shape = 1 + (len(scores) / 2 - 1) * ((1 - grid) / (2 - grid) + grid / (1 + grid))
    variances = effect * grid * (1 - grid) * shape / (positive_count * negative_count)
    accepted = grid[(grid - auc) ** 2 <= Z_95**2 * variances]
    return Estimate(auc, float(accepted.min()), float(accepted.max()))


def estimate_on_log_scale(
    value: float, influence: np.ndarray, min_variance: float, subjects: np.ndarray, inflation: float
) -> Estimate:
    """Give Student's interval for a positive `value`, from each row's `influence` on its logarithm."""
    effect = compute_design_effect(np.ones(len(subjects)), influence - influence.mean(), subjects)
    standard_error = np.sqrt(max(influence.var(), min_variance) * effect * inflation / len(subjects))
    ratio = np.exp(special.stdtrit(max(1, len(np.unique(subjects)) - 1), 0.975) * standard_error)
    return Estimate(value, float(value / ratio), float(value * ratio))


def estimate_mean_loss(
    losses: np.ndarray, min_variance: float, subjects: np.ndarray, inflation: float
) -> Estimate:
    """Estimate the mean of non-negative `losses`. `min_variance` is relative to the squared mean."""
    losses = np.maximum(losses, 1e-300)
    mean = float(losses.mean())
    return estimate_on_log_scale(mean, losses / mean, min_variance, subjects, inflation)


def compute_tail_factor(residuals: np.ndarray) -> float:
    """Return how far unseen extreme errors may raise the mean squared error beyond Student's upper bound.

    Most samples from a heavy-tailed distribution lack its extremes, and understate both the mean square and
    its variance. The factor rises from 1 with the evidence of excess kurtosis or skewness in `residuals`.
    """
    residual_count = len(residuals)
    deviations = residuals - residuals.mean()
    z_scores = deviations / max(deviations.std(), 1e-300)
    kurtosis_z = (np.mean(z_scores**4) - 3 + 6 / residual_count) * np.sqrt(residual_count / 24)
    skewness_z = abs(np.mean(z_scores**3)) * np.sqrt(residual_count / 6)
    # Few rows cannot rule out heavy tails, so they need less evidence of them.
    evidence = max(kurtosis_z, skewness_z - 1) - np.log(residual_count / TAIL_REFERENCE_ROW_COUNT)
    return float(np.exp(np.clip(evidence, 0, 1) * TAIL_WIDTH / np.sqrt(residual_count)))


def estimate_difference(first: Estimate, second: Estimate, correlation: float) -> Estimate:
    """Estimate `first - second` from the two correlated intervals (Newcombe 1998)."""

    def combine_widths(width: float, other_width: float) -> float:
        return float(np.sqrt(width**2 + other_width**2 - 2 * correlation * width * other_width))

    difference = first.value - second.value
    below = combine_widths(first.value - first.low, second.high - second.value)
    above = combine_widths(first.high - first.value, second.value - second.low)
    return Estimate(difference, difference - below, difference + above)
