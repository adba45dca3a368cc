"""Cox regression: minimise alpha |w|²/2 less the log partial likelihood, with Efron's method for ties."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from scipy.special import logsumexp

from svmselect.cross_validation import Folds, concatenate_test_rows
from svmselect.dataset import Dataset, SurvivalTarget, Task
from svmselect.errors import InputError
from svmselect.learners.base import Learner
from svmselect.learners.glm import GlmScorer
from svmselect.metrics.base import Metric
from svmselect.models.linear import LinearFunctions, ProportionalHazardsModel
from svmselect.preprocessing import ScalingRule
from svmselect.solvers.glm.cox import build_cox_loss, count_comparable_pairs, encode_times
from svmselect.solvers.glm.problems import CONCORDANCE, LIKELIHOOD
from svmselect.solvers.problems import ColumnSubsets

TASKS = frozendict(neg_partial_likelihood_loss=LIKELIHOOD, concordance=CONCORDANCE)
MAX_LOG_HAZARD = 700  # Keeps the baseline hazard positive and finite.


@dataclass(frozen=True)
class CoxLearner(Learner):
    alpha: float = 1.0
    scaling_rule: ScalingRule = field(default_factory=ScalingRule)

    name = "cox"
    task = Task.SURVIVAL
    metric_names = tuple(TASKS)
    estimator_names = ("svmselect.estimators.cox:CoxRegression",)
    option_names = ("alpha",)
    ratio_name = "hazard ratio"

    @classmethod
    @override
    def from_estimator(cls, estimator: Any, scaling_rule: ScalingRule) -> Self:
        """`CoxRegression` standardises its columns, so an earlier scaler does not change its fit."""
        return cls(float(estimator.alpha), replace(scaling_rule, method="standard", span=1.0))

    @property
    @override
    def description(self) -> str:
        penalty = f"ridge penalty {self.alpha:g}" if self.alpha else "no penalty"
        return f"a Cox proportional hazards model ({penalty}, Efron's method for ties)"

    @override
    def build_scorer(self, data: Dataset, folds: Folds, metric: Metric) -> CoxScorer:
        if not 0 <= self.alpha < np.inf:
            raise InputError(f"The Cox penalty, alpha, must be finite and 0 or more, not {self.alpha}.")
        return CoxScorer(data, folds, self, TASKS[metric.name])


def compute_baseline_hazard(target: SurvivalTarget, scores: np.ndarray) -> float:
    """Return Efron's estimate of the cumulative hazard by `target.horizon`, at a risk score of 0."""
    labels = encode_times(target.times, target.events)
    order = np.argsort(labels, kind="stable")
    sorted_labels = labels[order]
    log_totals = np.logaddexp.accumulate(np.append(-np.inf, scores[order]))
    entries = np.flatnonzero((target.events & (target.times <= target.horizon))[order])
    starts = np.searchsorted(sorted_labels, sorted_labels[entries])
    stops = np.searchsorted(sorted_labels, sorted_labels[entries], side="right")
    # Each event's risk set lies between those without and with all the events tied with it.
    fractions = (stops - entries) / (stops - starts)
    log_risk_totals = logsumexp(log_totals[[starts, stops]], axis=0, b=[1 - fractions, fractions])
    if not len(entries):
        return float(np.exp(-MAX_LOG_HAZARD))
    return float(np.exp(np.clip(logsumexp(-log_risk_totals), -MAX_LOG_HAZARD, MAX_LOG_HAZARD)))


class CoxScorer(GlmScorer):
    def __init__(self, data: Dataset, folds: Folds, learner: CoxLearner, task: int) -> None:
        loss = build_cox_loss(encode_times(data.target.times, data.target.events), task)
        super().__init__(data, folds, learner.scaling_rule, loss, learner.alpha, np.eye(1))
        self.task = task

    @cached_property
    def _score_divisor(self) -> int:
        """The number of comparable pairs within the folds, or minus the number of held-out events."""
        if self.task == CONCORDANCE:
            divisor = sum(count_comparable_pairs(self.loss.labels[test]) for _, test in self.folds)
        else:
            divisor = -int(self.target.events[concatenate_test_rows(self.folds)].sum())
        if divisor == 0:
            raise InputError(
                "No fold holds out an event together with a row that outlives it, so the score is undefined. "
                "Use fewer folds, or rank subsets by the partial likelihood."
                if self.task == CONCORDANCE
                else "No fold holds out an event, so the partial likelihood is undefined."
            )
        return divisor

    @override
    def compute_scores(self, subsets: ColumnSubsets) -> np.ndarray:
        # float32 could change the order of two rows, on which the concordance depends.
        dtype = np.float64 if self.task == CONCORDANCE else np.float32
        return self.fold_solver.compute_totals(subsets, self.task, dtype) / self._score_divisor

    @override
    def build_model(
        self, columns: np.ndarray, weights: np.ndarray, bias: np.ndarray
    ) -> ProportionalHazardsModel:
        fields = self.unscale_weights(columns, weights) | {"bias": bias}
        scores = LinearFunctions(**fields).compute_outputs(self.X)[:, 0]
        return ProportionalHazardsModel(
            cumulative_hazard=compute_baseline_hazard(self.target, scores), **fields
        )

    @override
    def estimate_seconds(self, column_count: float) -> float:
        row_count = self.training_row_count
        # The further a fold's fit is from that of all rows, the more gradients it takes.
        gradient_rows = row_count * (column_count / row_count) ** 0.125
        nanoseconds = gradient_rows * (20 + 2 * column_count) + 0.06 * row_count * column_count**2
        nanoseconds += 15 * len(self.X)
        if self.task == CONCORDANCE:
            nanoseconds = 2.5 * nanoseconds + 0.15 * len(self.X) ** 2 / len(self.folds)
        return 1e-9 * nanoseconds
