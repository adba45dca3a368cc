"""Calibration, predictive values, net benefit and survival diagnostics. They are reported, never searched.

Where a target states a prevalence, the rows are treated as a case-control sample of that population.
"""

import operator
import warnings
from typing import override

import numpy as np
import pandas as pd
from scipy.special import chdtrc, expit, logit
lazy from scipy import stats

from svmselect.dataset import ClassTarget, SurvivalTarget, Task
from svmselect.metrics import intervals
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.classification import Accuracy, Recall
from svmselect.metrics.intervals import Z_95, Estimate, compute_wilson_interval
from svmselect.models.calibration import fit_logistic

MAX_CALIBRATION_BINS = 10
MIN_CALIBRATION_BINS = 3
ROWS_PER_CALIBRATION_BIN = 20
MIN_PROBABILITY = 1e-15  # Keeps the log odds finite.


def get_prevalence(target: ClassTarget) -> float:
    """Return the stated prevalence of the positive class, or else the rows' own."""
    return target.prevalence or float(target.is_positive.mean())


def _compute_population_shift(target: ClassTarget) -> float:
    """Return the change in log odds from the rows' prevalence to the stated one."""
    return float(logit(get_prevalence(target)) - logit(target.is_positive.mean()))


def is_separating(values: np.ndarray, target: ClassTarget | SurvivalTarget) -> bool:
    """Return whether the unpenalised logistic or Cox coefficient of `values` has no finite optimum."""
    if isinstance(target, ClassTarget):
        positive = values[target.is_positive]
        negative = values[~target.is_positive]
        return bool(positive.min() >= negative.max() or positive.max() <= negative.min())
    # The partial likelihood is monotone if every event has the extreme value of its risk set.
    order = np.argsort(-target.times)
    last_at_risk = np.searchsorted(-target.times[order], -target.times[target.events], side="right") - 1
    return any(
        (extreme.accumulate(values[order])[last_at_risk] == values[target.events]).all()
        for extreme in (np.maximum, np.minimum)
    )


class CalibrationCoefficient(Metric):
    """A coefficient of the logistic regression of the outcome on the predicted log odds (Cox 1958).

    The slope is ideally 1. The intercept is fitted with the slope fixed at 1, and is ideally 0.
    """

    task = Task.CLASSIFICATION
    display_format = "{:z.2f}"

    def __init__(self, *, is_slope: bool) -> None:
        self.is_slope = is_slope
        self.name = "calibration_slope" if is_slope else "calibration_intercept"
        self.label = self.name.replace("_", " ")

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        """Give Wald's interval, from the larger of the model-based and the sandwich variance."""
        target = sample.target
        probabilities = target.get_probabilities(sample.predictions)
        if probabilities is None or not target.class_sizes.all():
            return None
        log_odds = logit(probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
        log_odds -= _compute_population_shift(target)
        if self.is_slope and is_separating(log_odds.round(9), target):
            return None
        ones = np.ones(len(target))
        design = np.column_stack([log_odds, ones] if self.is_slope else [ones])
        offsets = 0.0 if self.is_slope else log_odds
        coefficients = fit_logistic(design, 1.0 * target.is_positive, offsets)
        fitted = expit(design @ coefficients + offsets)
        covariance = np.linalg.pinv((design.T * fitted * (1 - fitted)) @ design)
        influence = design @ covariance[0] * (target.is_positive - fitted)
        effect = intervals.compute_design_effect(ones, influence, sample.subjects)
        margin = Z_95 * np.sqrt(max(covariance[0, 0], influence @ influence) * effect * inflation)
        return Estimate(*(coefficients[0] + np.array([0, -margin, margin])).tolist())


def _compute_lower_ratio_bound(numerator: Estimate, denominator: Estimate) -> float:
    """Recover the bound from those of two independent proportions (Donner and Zou 2012)."""
    if numerator.value == 0:
        return 0.0
    product = numerator.value * denominator.value
    numerator_term = numerator.low * (2 * numerator.value - numerator.low)
    denominator_term = denominator.high * (2 * denominator.value - denominator.high)
    return numerator_term / (product + np.sqrt(product**2 - numerator_term * denominator_term))


def _estimate_likelihood_ratio(
    sample: Sample[ClassTarget], class_index: int, inflation: float
) -> Estimate | None:
    """Estimate P(predicted `class_index` | that class) / P(predicted `class_index` | the other class)."""
    hit_rate = Recall(class_index).estimate_score(sample, inflation)
    other_recall = Recall(1 - class_index).estimate_score(sample, inflation)
    if hit_rate is None or other_recall is None or (hit_rate.value, other_recall.value) == (0, 1):
        return None
    false_rate = other_recall.transform(lambda recall: 1 - recall)
    with np.errstate(divide="ignore"):
        value = np.divide(hit_rate.value, false_rate.value)
        high = np.divide(1, _compute_lower_ratio_bound(false_rate, hit_rate))
    return Estimate(float(value), float(_compute_lower_ratio_bound(hit_rate, false_rate)), float(high))


class _CutoffMetric(Metric):
    """A measure of the positive predictions, or of the negative ones."""

    task = Task.CLASSIFICATION
    pools_repeats = True  # A mean of ratios would disagree with the mean sensitivity and specificity.

    def __init__(self, label: str, *, is_positive: bool) -> None:
        self.name = self.label = label
        self.is_positive = is_positive

    def _get_class_index(self, target: ClassTarget) -> int:
        return target.positive_index if self.is_positive else 1 - target.positive_index


class LikelihoodRatio(_CutoffMetric):
    """P(prediction | positive class) / P(prediction | negative class)."""

    perfect = 0.0

    def __init__(self, label: str, *, is_positive: bool) -> None:
        super().__init__(label, is_positive=is_positive)
        self.is_displayed_as_error = not is_positive  # A lower negative ratio is better.

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        ratio = _estimate_likelihood_ratio(sample, self._get_class_index(sample.target), inflation)
        if ratio is None or self.is_positive:
            return ratio
        with np.errstate(divide="ignore"):
            return ratio.transform(np.reciprocal).transform(operator.neg)

    @override
    def format_score(self, score: float) -> str:
        return f"{abs(score):.2f}".replace("inf", "infinity")


class PredictiveValue(_CutoffMetric):
    """The probability that a prediction is correct; at a stated prevalence, by Bayes' rule."""

    display_format = "{:.1%}"

    @override
    def estimate_score(self, sample: Sample[ClassTarget], inflation: float = 1.0) -> Estimate | None:
        target = sample.target
        class_index = self._get_class_index(target)
        ratio = _estimate_likelihood_ratio(sample, class_index, inflation)
        if ratio is None:
            return None
        if target.prevalence is None:
            rows = np.flatnonzero(sample.predictions.values == target.classes[class_index])
            return Accuracy().estimate_score(sample.take_rows(rows), inflation)
        prior_log_odds = logit(target.prevalence) * (1 if self.is_positive else -1)
        with np.errstate(divide="ignore"):
            return ratio.transform(lambda value: expit(prior_log_odds + np.log(value)))


def compute_net_benefit(sample: Sample[ClassTarget], thresholds: np.ndarray) -> np.ndarray:
    """Return the net benefit of treating the rows whose risk is at least each threshold (Vickers 2006)."""
    target = sample.target
    risks = np.asarray(target.get_probabilities(sample.predictions))
    true_rate, false_rate = (
        1 - np.searchsorted(np.sort(risks[is_member]), thresholds) / is_member.sum()
        for is_member in (target.is_positive, ~target.is_positive)
    )
    prevalence = get_prevalence(target)
    return prevalence * true_rate - (1 - prevalence) * false_rate * thresholds / (1 - thresholds)


def estimate_survival_curve(target: SurvivalTarget) -> pd.DataFrame:
    """Return the Kaplan-Meier `survival` from each `time` on, its log-log 95% CI, and the rows at risk."""
    curve = stats.ecdf(stats.CensoredData.right_censored(target.times, ~target.events)).sf
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # No CI exists at 0 or 1.
        bounds = curve.confidence_interval(method="log-log")
    columns = {
        "time": curve.quantiles,
        "at_risk": len(target) - np.searchsorted(np.sort(target.times), curve.quantiles),
        "survival": curve.probabilities,
        "low": bounds.low.probabilities,
        "high": bounds.high.probabilities,
    }
    return pd.DataFrame(columns)


def estimate_observed_risk(target: SurvivalTarget) -> Estimate:
    """Estimate the risk of an event by the horizon. It is NaN if the last row is censored before then."""
    curve = estimate_survival_curve(target)
    if target.times.max() < target.horizon and curve["survival"].iloc[-1] > 0:
        return Estimate(np.nan)
    steps = curve.loc[curve["time"] <= target.horizon, ["survival", "high", "low"]].to_numpy()
    if not len(steps) or steps[-1, 0] == 1:  # With no event, the rows followed to the horizon bound the risk.
        return compute_wilson_interval(0.0, int(np.sum(target.times >= target.horizon)))
    return Estimate(*(1 - steps[-1]).tolist())


def split_by_quantile(values: np.ndarray, group_count: int) -> list[np.ndarray]:
    """Return the indices of up to `group_count` groups in ascending order. Tied values share a group."""
    codes = ((stats.rankdata(values.round(12)) - 0.5) * group_count / len(values)).astype(int)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _summarise_calibration_bin(sample: Sample, risks: np.ndarray, rows: np.ndarray) -> tuple[float, Estimate]:
    """Return the mean predicted risk of `rows`, and their observed risk."""
    target = sample.target.take_rows(rows)
    if isinstance(target, SurvivalTarget):
        return float(risks[rows].mean()), estimate_observed_risk(target)
    shift = _compute_population_shift(sample.target)
    observed = intervals.estimate_rate(target.is_positive, np.zeros(len(rows)), sample.subjects[rows], 1.0)
    predicted = np.average(risks[rows], weights=np.exp(shift * target.is_positive))
    return float(predicted), observed.transform(lambda rate: expit(logit(rate) + shift))


def tabulate_calibration(sample: Sample) -> pd.DataFrame:
    """Return the mean `predicted` and the `observed` risk in bins of equally many `rows`."""
    risks = sample.target.get_probabilities(sample.predictions)
    bin_count = np.clip(len(risks) // ROWS_PER_CALIBRATION_BIN, MIN_CALIBRATION_BINS, MAX_CALIBRATION_BINS)
    bins = []
    for rows in split_by_quantile(risks, bin_count):
        predicted, observed = _summarise_calibration_bin(sample, risks, rows)
        bins.append((len(rows), predicted, observed.value, *observed.interval))
    return pd.DataFrame(bins, columns=["rows", "predicted", "observed", "low", "high"])


class SchoenfeldResiduals:
    """A Cox model's residuals, and their score test against time (Grambsch and Therneau 1994).

    Ties follow Efron, and time is transformed by the Kaplan-Meier curve, as in R's `cox.zph`.
    """

    def __init__(self, X: np.ndarray, scores: np.ndarray, target: SurvivalTarget) -> None:
        order = np.argsort(target.times, kind="stable")
        self._scales = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
        self._X = (X[order] - X.mean(axis=0)) / self._scales
        self._hazards = np.exp(scores[order] - scores.max())
        self._events = target.events[order]
        self._time_index = np.unique(target.times[order], return_inverse=True)[1]
        self._event_index = self._time_index[self._events]
        self.times = target.times[order][self._events]
        tie_counts = np.bincount(self._event_index)[self._event_index]
        tie_ranks = np.arange(len(self.times)) - np.searchsorted(self._event_index, self._event_index)
        self._tie_fractions = tie_ranks / tie_counts
        totals = self._sum_risk_sets(self._hazards[:, None] * np.c_[np.ones(len(X)), self._X])
        self._hazard_totals = totals[:, 0]
        self._means = totals[:, 1:] / totals[:, :1]
        tie_means = pd.DataFrame(self._means).groupby(self._event_index).transform("mean").to_numpy()
        self._residuals = self._X[self._events] - tie_means
        survival = np.r_[1, estimate_survival_curve(target)["survival"]]
        self.transformed_times = 1 - survival[self._event_index]

    def _sum_risk_sets(self, values: np.ndarray) -> np.ndarray:
        """Sum the rows of `values` over each event's risk set, less Efron's fraction of the tied events."""
        at_risk = np.cumsum(values[::-1], axis=0)[::-1][np.searchsorted(self._time_index, self._event_index)]
        tied = pd.DataFrame(values[self._events]).groupby(self._event_index).transform("sum").to_numpy()
        return at_risk - self._tie_fractions[:, None] * tied

    def _sum_covariances(self, event_weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum over the events of the columns' covariance in the risk set."""
        increments = event_weights / self._hazard_totals
        time_count = self._time_index[-1] + 1
        cumulative = np.bincount(self._event_index, increments, time_count).cumsum()
        tied = np.bincount(self._event_index, increments * self._tie_fractions, time_count)
        row_weights = self._hazards * (cumulative[self._time_index] - self._events * tied[self._time_index])
        return (self._X.T * row_weights) @ self._X - (self._means.T * event_weights) @ self._means

    def compute_scaled_residuals(self) -> np.ndarray:
        """Return each event's estimate of the coefficients at its time, minus the fitted ones."""
        covariance = np.linalg.pinv(self._sum_covariances(np.ones(len(self.times))), 1e-9)
        return len(self.times) * self._residuals @ covariance / self._scales

    def test_columns(self, columns: np.ndarray) -> tuple[float, int, float]:
        """Return the chi-squared statistic, degrees of freedom and p-value of a trend in `columns`."""
        times = self.transformed_times - self.transformed_times.mean()
        cross_information = self._sum_covariances(times)
        projection = cross_information @ np.linalg.pinv(self._sum_covariances(times**0), 1e-9)
        # A penalised fit leaves the coefficients' own score nonzero, so it is projected out.
        score = (times @ self._residuals - projection @ self._residuals.sum(axis=0))[columns]
        information = (self._sum_covariances(times**2) - projection @ cross_information)[columns][:, columns]
        rank = int(np.linalg.matrix_rank(information, 1e-9 * len(times)))
        statistic = float(score @ np.linalg.pinv(information, 1e-9) @ score)
        return statistic, rank, float(chdtrc(rank, statistic)) if rank else np.nan
