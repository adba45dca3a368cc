"""A model's performance on rows that it never saw."""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np
import pandas as pd
lazy from sklearn.metrics import roc_curve

from svmselect.cross_validation import has_time_blocks
from svmselect.dataset import Dataset, Target
from svmselect.metrics import METRICS, list_reported_metrics
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.classification import BalancedAccuracy, Recall, count_confusions
from svmselect.metrics.intervals import Estimate, estimate_difference

MAX_LOSS_CORRELATION = 0.9  # Two models that happen to err alike on a few rows may still differ.
# These are about the least that keep each coverage in benchmarks/calibration.py above 93%.
LOWER_INFLATION = 1.15
UPPER_INFLATION = 1.45
LOWER_SPLIT_INFLATION = 0.65  # For the randomness of one split, which repeats average out.
UPPER_SPLIT_INFLATION = 2.5
MAX_UPPER_INFLATION = 2.0
WIDE_TABLE_INFLATION = (
    2.4  # Added at the upper bound, as the features per subject rise over WIDE_TABLE_RATIOS.
)
WIDE_TABLE_RATIOS = (0.25, 2.0)


class Inflation(NamedTuple):
    """Factors on a score's variance, at the lower and the upper bound of its interval."""

    lower: float = 1.0
    upper: float = 1.0

    @classmethod
    def from_nested_design(cls, data: Dataset, repeat_count: int) -> Inflation:
        """The folds share most of their training rows, and the final model has more rows than theirs."""
        lower = LOWER_INFLATION + LOWER_SPLIT_INFLATION / repeat_count
        upper = min(MAX_UPPER_INFLATION, UPPER_INFLATION + UPPER_SPLIT_INFLATION / repeat_count)
        if has_time_blocks(data):  # The variance between its blocks includes that between its folds.
            lower, upper = LOWER_INFLATION, UPPER_INFLATION
        width_weight = np.interp(len(data.names) / data.subject_count, WIDE_TABLE_RATIOS, (0, 1))
        return cls(lower, upper + WIDE_TABLE_INFLATION * float(width_weight))


@final
@dataclass(frozen=True, repr=False)
class Assessment:
    """Performance measures with 95% confidence intervals.

    Each `Estimate` has a `value`, `low` and `high`. A measure that the rows or the task do not define is
    None. After repeated cross-validation each measure is the mean over the repeats, and `truth`,
    `predictions`, `scores` and `probabilities` are those of the first repeat, so they have one value per row.
    """

    sample: Sample
    metric: Metric
    repeats: np.ndarray | None = None  # Each prediction's repeat, from 0.
    inflation: Inflation = field(default_factory=Inflation)

    def __repr__(self) -> str:
        return f"<Assessment {self.metric.name}: {self.estimate}>"

    @property
    def target(self) -> Any:
        return self.sample.target

    @property
    def truth(self) -> np.ndarray:
        return self.samples_by_repeat[0].target.values

    @property
    def predictions(self) -> np.ndarray:
        return self.samples_by_repeat[0].predictions.values

    @property
    def scores(self) -> np.ndarray | None:
        """For two classes, a score that is above 0 for the positive class; for survival, the risk score."""
        return self.target.get_scores(self.samples_by_repeat[0].predictions)

    @property
    def probabilities(self) -> np.ndarray | None:
        """The probability of the positive class, or of an event by the horizon."""
        return self.target.get_probabilities(self.samples_by_repeat[0].predictions)

    @property
    def absent_classes(self) -> list[Any]:
        return [label for label in self.target.class_labels if label not in self.truth]

    @cached_property
    def samples_by_repeat(self) -> list[Sample]:
        if self.repeats is None:
            return [self.sample]
        return [
            self.sample.take_rows(np.flatnonzero(self.repeats == repeat))
            for repeat in np.unique(self.repeats)
        ]

    def _estimate_on_sample(self, metric: Metric, sample: Sample) -> Estimate | None:
        estimate = metric.estimate_score(sample, self.inflation.lower)
        if estimate is None or self.inflation.upper == self.inflation.lower:
            return estimate
        widened = metric.estimate_score(sample, self.inflation.upper) or estimate
        return Estimate(estimate.value, estimate.low, widened.high)

    def estimate_score(self, metric: Metric, *, is_paired: bool = False) -> Estimate | None:
        """Return the score by any `metric`, where higher is better.

        An interval that `is_paired` with another model's omits unseen extreme errors, which both would make.
        """
        if metric.task not in (None, self.target.task):
            return None
        if metric.pools_repeats and self.repeats is not None:
            repeat_count = len(self.samples_by_repeat)
            sample = replace(self.sample, subjects=self.sample.subjects * repeat_count + self.repeats)
            inflation = Inflation(*(repeat_count * factor for factor in self.inflation))
            return Assessment(sample, metric, inflation=inflation).estimate_score(metric)
        estimates = [
            astuple(estimate if is_paired else metric.widen_for_heavy_tails(estimate, sample))
            for sample in self.samples_by_repeat
            if (estimate := self._estimate_on_sample(metric, sample))
        ]
        return Estimate(*np.mean(estimates, axis=0).tolist()) if estimates else None

    @cached_property
    def measures(self) -> dict[str, Estimate | None]:
        """The task's standard measures, in their conventional units, by their JSON keys."""
        measures = {}
        for key, metric in list_reported_metrics(self.target).items():
            score = self.estimate_score(metric)
            measures[key] = score and score.transform(metric.to_display)
        return measures

    @cached_property
    def estimate(self) -> Estimate | None:
        """The score by the search's metric. A scikit-learn scorer has no interval."""
        return self.estimate_score(self.metric)

    @cached_property
    def error(self) -> Estimate | None:
        """A regression's RMSE, a metric that is a loss, or else 1 - score."""
        metric = self.metric.error_metric
        score = self.estimate if metric is self.metric else self.estimate_score(metric)
        return score and score.transform(lambda value: metric.to_errors(value, self.target))

    @property
    def sensitivity(self) -> Estimate | None:
        return self.measures.get("sensitivity")

    @property
    def specificity(self) -> Estimate | None:
        return self.measures.get("specificity")

    @property
    def auc(self) -> Estimate | None:
        return self.measures.get("auc")

    @property
    def rmse(self) -> Estimate | None:
        return self.measures.get("rmse")

    @property
    def r2(self) -> Estimate | None:
        return self.measures.get("r2")

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """Counts by true class (rows) and predicted class (columns); with repeats, their means."""
        counts = count_confusions(self.sample)
        repeat_count = len(self.samples_by_repeat)
        return pd.DataFrame(
            counts / repeat_count if repeat_count > 1 else counts,
            pd.Index(self.target.classes, name="true"),
            pd.Index(self.target.classes, name="predicted"),
        )

    @cached_property
    def recalls(self) -> pd.DataFrame:
        """Each `class`, its `rows` and its `recall`, with an interval from `low` to `high`."""
        classes = self.target.classes
        estimates = [self.estimate_score(Recall(index)) or Estimate(np.nan) for index in range(len(classes))]
        table = pd.DataFrame(estimates).set_axis(["recall", "low", "high"], axis=1)
        table.insert(0, "class", classes)
        table.insert(1, "rows", self.samples_by_repeat[0].target.class_sizes)
        return table

    @property
    def roc(self) -> pd.DataFrame | None:
        """The `sensitivity` and `specificity` of predicting positive from each `cutoff` up."""
        if self.auc is None:
            return None
        scores = self.target.get_scores(self.sample.predictions)
        false_rates, true_rates, cutoffs = roc_curve(self.target.is_positive, scores)
        return pd.DataFrame({"cutoff": cutoffs, "sensitivity": true_rates, "specificity": 1 - false_rates})

    @property
    def exceeds_null_model(self) -> bool:
        """Whether the interval of the balanced accuracy, AUC, R² or C-index lies wholly above chance."""
        target: Target = self.target
        metric = BalancedAccuracy() if target.class_labels else METRICS["r2"]
        if not self.metric.is_rate and target.positive_label is not None:
            metric = METRICS["roc_auc"]  # A probability model may predict a rare class for no row.
        metric = self.metric if self.metric.uses_ranks else metric
        score = self.estimate_score(metric)
        return score is not None and score.low > metric.compute_null_score(target)

    def estimate_gain(self, other: Assessment, metric: Metric | None = None) -> Estimate | None:
        """Return this score minus that of `other` on the same rows, with a paired interval."""
        metric = metric or self.metric
        score = self.estimate_score(metric, is_paired=True)
        other_score = other.estimate_score(metric, is_paired=True)
        if score is None or other_score is None:
            return None
        losses = np.array(
            [
                np.concatenate([*map(metric.compute_row_losses, assessment.samples_by_repeat)])
                for assessment in (self, other)
            ]
        )
        correlation = np.corrcoef(losses)[0, 1] if np.ptp(losses, axis=1).all() else 0.0
        return estimate_difference(score, other_score, min(correlation, MAX_LOSS_CORRELATION))

    def to_json(self) -> dict[str, Any]:
        confusion = {"confusion": self.confusion.to_numpy().tolist()} if self.target.class_labels else {}
        measures = dict.fromkeys(("sensitivity", "specificity", "auc") if confusion else ()) | self.measures
        return confusion | {key: estimate and estimate.to_json() for key, estimate in measures.items()}
