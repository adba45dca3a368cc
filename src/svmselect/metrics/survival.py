"""Metrics for right-censored times. A higher predicted score means a higher risk."""

from typing import override

import numpy as np
from scipy.special import ndtri

from svmselect.dataset import SurvivalTarget, Task
from svmselect.metrics import intervals
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.intervals import Estimate

PAIRS_PER_BLOCK = 1 << 22


def count_concordant_pairs(target: SurvivalTarget, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's count of concordant pairs and of comparable pairs, by Harrell's rules.

    Two events at one time are not comparable, a row censored at an event's time outlives it, and tied
    scores count a half.
    """
    concordant = np.zeros(len(target))
    comparable = np.zeros(len(target))
    event_rows = np.flatnonzero(target.events)
    for rows in np.array_split(event_rows, 1 + len(event_rows) * len(target) // PAIRS_PER_BLOCK):
        times = target.times[rows, None]
        outlives = (target.times > times) | ((target.times == times) & ~target.events)
        pair_scores = outlives * (1 + np.sign(scores[rows, None] - scores)) / 2
        for totals, pairs in ((concordant, pair_scores), (comparable, outlives)):
            totals += pairs.sum(axis=0)
            totals[rows] += pairs.sum(axis=1)
    return concordant, comparable


class Concordance(Metric):
    """Harrell's C."""

    name = "concordance"
    label = "C-index"
    task = Task.SURVIVAL
    display_format = "{:.3f}"
    uses_ranks = True
    is_rate = True

    @override
    def compute_row_losses(self, sample: Sample[SurvivalTarget]) -> np.ndarray:
        """Return each row's influence on 1 - C, times the row count."""
        concordant, comparable = count_concordant_pairs(sample.target, sample.predictions.values)
        return 2 * (concordant.sum() / comparable.sum() * comparable - concordant) / comparable.mean()

    @override
    def estimate_score(self, sample: Sample[SurvivalTarget], inflation: float = 1.0) -> Estimate | None:
        """Give Wilson's interval, at the effective sample size of the infinitesimal jackknife."""
        concordant, comparable = count_concordant_pairs(sample.target, sample.predictions.values)
        if not comparable.any():
            return None
        concordance = float(concordant.sum() / comparable.sum())
        influence = self.compute_row_losses(sample)
        effect = intervals.compute_design_effect(np.ones(len(influence)), influence, sample.subjects)
        variance = np.mean(influence**2) / len(influence)
        size = concordance * (1 - concordance) / variance if variance > 0 else sample.target.events.sum()
        return intervals.compute_wilson_interval(concordance, size / effect / inflation)

    @override
    def compute_evidence(self, scores: np.ndarray, target: SurvivalTarget) -> np.ndarray:
        """Assume a normal risk score, whose SD is about 2.2 times the probit of C."""
        deviations = 2.2 * ndtri(np.clip(scores, 0.5, 1 - 1e-9))
        return target.events.sum() / 2 * np.log1p(deviations**2)

    @override
    def compute_null_score(self, target: SurvivalTarget) -> float:
        return 0.5


class PartialLikelihood(Metric):
    """The cross-validated log partial likelihood per event (Verweij and van Houwelingen 1993).

    It needs each fold's model on all rows, so it ranks subsets; held-out predictions are assessed by C.
    """

    name = "neg_partial_likelihood_loss"
    label = "partial likelihood loss"
    task = Task.SURVIVAL
    perfect = 0.0
    is_displayed_as_error = True
    display_format = "{:.4f}"

    @property
    @override
    def assessment_metric(self) -> Metric:
        return Concordance()

    @override
    def estimate_score(self, sample: Sample[SurvivalTarget], inflation: float = 1.0) -> None:
        return None

    @override
    def compute_evidence(self, scores: np.ndarray, target: SurvivalTarget) -> np.ndarray:
        return target.events.sum() * scores
