"""What a metric provides: its score, confidence interval, display units and weight of evidence."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from svmselect.dataset import Target, Task
from svmselect.errors import InputError
from svmselect.metrics.intervals import Estimate
from svmselect.models.base import Predictions


@dataclass(frozen=True)
class Sample[TargetType: Target = Any]:
    """One prediction for each of some rows, with their observed outcomes."""

    target: TargetType
    predictions: Predictions
    subjects: np.ndarray
    X: Any = None  # Only a user's own scorer reads it.

    def take_rows(self, rows: np.ndarray) -> Sample[TargetType]:
        X = None if self.X is None else self.X[rows]
        return Sample(self.target.take_rows(rows), self.predictions.take_rows(rows), self.subjects[rows], X)


class Metric(ABC):
    """Scores follow scikit-learn: higher is better. `to_display` converts them to conventional units."""

    name: str  # As in scikit-learn's `scoring`.
    label: str  # Of the displayed value, such as "balanced error".
    task: Task | None  # None if it applies to any task.
    perfect = 1.0  # The best possible score, or 0 where that is unknown.
    is_displayed_as_error = False  # Whether the displayed value is `perfect - score`.
    display_format = "{:.2f}"
    is_binary_only = False
    uses_positive_class = False  # Whether the score depends on which class is positive.
    uses_ranks = False  # Whether it compares decision values across rows, and so across folds.
    has_known_scale = True  # Whether `compute_evidence` is a log likelihood.
    pools_repeats = False  # Whether repeats give one mean confusion matrix, not a mean of scores.
    is_rate = False  # Whether `compute_evidence` is 0 at chance level, and rises quadratically from there.

    @property
    def scoring(self) -> Any:
        """The value of a selector's `scoring` that gives this metric."""
        return self.name

    @property
    def title(self) -> str:
        return self.label[0].upper() + self.label[1:]

    @property
    def is_percentage(self) -> bool:
        return "%" in self.display_format

    @property
    def assessment_metric(self) -> Metric:
        """The metric that assesses held-out predictions after a search by this one."""
        return self

    @property
    def error_metric(self) -> Metric:
        """The metric whose shortfall from `perfect` is reported as the error on new samples."""
        return self.assessment_metric

    @property
    def has_linear_errors(self) -> bool:
        """Whether `to_errors` is linear, so that means and differences of scores convert too."""
        return self.error_metric.name == self.assessment_metric.name

    def validate_target(self, target: Target) -> None:
        """Raise InputError unless this metric can score `target`."""
        if self.task not in (None, target.task):
            raise InputError(f"The metric {self.name} is for {self.task}, but this task is {target.task}.")
        if self.is_binary_only and (class_count := len(target.class_labels)) > 2:
            raise InputError(
                f"{self.name} is for two classes, but there are {class_count}. "
                "Use 'balanced_accuracy', 'accuracy' or 'matthews_corrcoef'."
            )

    def to_display(self, scores: Any) -> Any:
        return self.perfect - scores if self.is_displayed_as_error else scores

    def to_errors(self, scores: Any, target: Any) -> Any:
        """Convert scores on `target` to errors: 1 - score, a loss, or a regression's RMSE."""
        return self.perfect - scores

    def format_score(self, score: float) -> str:
        """Format a score in display units, such as "12.5%" for a balanced accuracy of 0.875."""
        if self.display_format == "{:.2f}" and 0.995 <= score < 1:  # "1.00" would claim a perfect score.
            return f"{min(score, 0.999):.3f}"
        value = self.to_display(score) * (1 + 1e-12) + 0.0  # Halves round up.
        return self.display_format.format(value).rstrip(".")

    @abstractmethod
    def estimate_score(self, sample: Sample, inflation: float = 1.0) -> Estimate | None:
        """Return the score with its 95% CI, or None where `sample` does not define it."""

    def widen_for_heavy_tails(self, estimate: Estimate, sample: Sample) -> Estimate:
        """Lower the bound of an unbounded score, to allow for extreme errors that `sample` may lack."""
        return estimate

    def compute_row_losses(self, sample: Sample) -> np.ndarray:
        """Return each row's contribution to the error, for paired comparisons."""
        return np.zeros(len(sample.target))

    def compute_evidence(self, scores: np.ndarray, target: Any) -> np.ndarray:
        """Return the held-out log likelihood that each score implies, up to a constant."""
        return len(target) * scores

    def compute_null_score(self, target: Any) -> float:
        """Return the expected score of a model with no information, or NaN where that is unknown."""
        return np.nan

    def __repr__(self) -> str:
        return f"<Metric {self.name}>"
