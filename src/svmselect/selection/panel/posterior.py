"""The posterior probability of each subset, and of each feature's inclusion."""

import math
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import softmax

from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.weighting import (
    MAX_WEIGHTED_SUBSETS,
    SCORE_EXPONENT,
    WeightedSample,
    compute_score_evidence,
    compute_size_prior,
    standardize_scores,
)
from svmselect.learners.base import LinearScorer
from svmselect.metrics.regression import SquaredErrorMetric
from svmselect.selection.panel.least_squares import LeastSquaresDesign
from svmselect.solvers.problems import ColumnSubsets

MAX_SCORE_GAP = 3.0  # In standard errors. A subset that scores further below another is excluded.
UNKNOWN_EVIDENCE_RANGE = 0.25  # Per row, from the worst subset to the best, for a metric of unknown scale.
DRAW_COUNT = 128  # Of subsets whose models are fitted and averaged.
MAX_MATRIX_CELLS = 1 << 21  # In the sample's covariance matrix, and in its subsets' submatrices together.


class ScoredSubsets(Protocol):
    """The part of a landscape that a panel needs."""

    @property
    def problem(self) -> SearchProblem: ...

    def draw_weighted_sample(self, sample_size: int) -> WeightedSample: ...


def _draw_sample(scored_subsets: ScoredSubsets) -> WeightedSample:
    """Draw the largest sample that MAX_MATRIX_CELLS allows, with similar subsets adjacent."""
    sample_size = MAX_WEIGHTED_SUBSETS
    while True:
        sample = scored_subsets.draw_weighted_sample(sample_size)
        subsets = scored_subsets.problem.space.to_column_subsets(sample.feature_subsets)
        cell_count = max(len(subsets.list_used_columns()) ** 2, np.square(subsets.sizes, dtype=float).sum())
        if cell_count <= MAX_MATRIX_CELLS or sample_size == 1:
            break
        sample_size //= 2
    feature_subsets = sample.feature_subsets.sort_items()
    order = feature_subsets.argsort_unique()  # The solvers reuse their work on a shared prefix.
    return WeightedSample(
        feature_subsets.take_subsets(order), sample.scores[order], sample.log_multiplicities[order]
    )


class SubsetPosterior:
    """All of a small search's subsets, or a weighted sample of a large one's, with their probabilities."""

    def __init__(self, scored_subsets: ScoredSubsets) -> None:
        self.problem = scored_subsets.problem
        self.feature_subsets, self.scores, self.log_multiplicities = _draw_sample(scored_subsets)
        self._z_scores = standardize_scores(self.problem, self.scores)
        self.column_subsets = self.problem.space.to_column_subsets(self.feature_subsets)

    @cached_property
    def cheapest_items(self) -> np.ndarray:
        """Items in ascending order of cost, as many as the largest panel has. Each prefix is feasible."""
        space = self.problem.space
        item_count = np.clip(math.isqrt(MAX_MATRIX_CELLS), space.min_count, space.max_count)
        cost_limit = self.problem.cost_limit
        costs = cost_limit.get_item_values(space) if cost_limit else np.zeros(len(space.free))
        return np.argsort(costs, kind="stable")[:item_count]

    @cached_property
    def _items(self) -> np.ndarray:
        return np.union1d(
            self.feature_subsets.items[self.feature_subsets.get_used_mask()], self.cheapest_items
        )

    @cached_property
    def design(self) -> LeastSquaresDesign:
        """The moments of the columns that a panel may have, for a linear learner."""
        assert isinstance(self.problem.scorer, LinearScorer)
        columns = np.array(self.problem.space.get_columns(self._items))
        return LeastSquaresDesign(self.problem, self.problem.scorer.scaling, columns)

    @cached_property
    def _ridge_evidence(self) -> tuple[np.ndarray, np.ndarray]:
        return self.design.compute_ridge_evidence(self.column_subsets)

    def mark_competitive(self, indices: np.ndarray) -> np.ndarray:
        """Mark those of the subsets `indices` that score within MAX_SCORE_GAP of their best."""
        z_scores = self._z_scores[indices]
        return z_scores >= z_scores.max(initial=-np.inf) - MAX_SCORE_GAP

    def _list_unsaturated(self) -> np.ndarray:
        """List the subsets that leave a regression half of its residual degrees of freedom.

        A least-squares fit to more columns is unstable, and its score can be excellent by chance.
        """
        sizes = self.column_subsets.sizes
        if not isinstance(self.problem.metric, SquaredErrorMetric):
            return np.arange(len(sizes))
        return np.flatnonzero(sizes - sizes.min() <= max(len(self.problem.data) - sizes.min() - 1, 0) / 2)

    def _compute_log_likelihoods(self) -> np.ndarray:
        problem = self.problem
        if isinstance(problem.scorer, LinearScorer):
            # The marginal likelihood is less noisy than a score, but it is confident even where its model is
            # wrong. Of the pairs of k classes, only k - 1 are independent.
            independent_count = max(1, len(problem.data.target.class_labels) - 1)
            evidence = independent_count * self._ridge_evidence[0].mean(axis=1)
            indices = self._list_unsaturated()
            indices = indices[self.mark_competitive(indices)]
            return np.where(np.isin(np.arange(len(evidence)), indices), evidence, -np.inf)
        evidence = compute_score_evidence(problem, self.scores)
        if not problem.metric.has_known_scale:
            evidence *= UNKNOWN_EVIDENCE_RANGE * len(problem.data) / (np.ptp(evidence) or 1.0)
        return SCORE_EXPONENT * (evidence - self.feature_subsets.counts)  # Akaike's penalty.

    @cached_property
    def probabilities(self) -> np.ndarray:
        log_priors = compute_size_prior(self.problem, self.feature_subsets.counts)
        return softmax(self._compute_log_likelihoods() + log_priors + self.log_multiplicities)

    @property
    def ridge(self) -> np.ndarray:
        """The posterior geometric mean of each output's ridge."""
        return np.exp(self.probabilities @ self._ridge_evidence[1])

    @cached_property
    def inclusion(self) -> np.ndarray:
        """The posterior probability that a subset has each item."""
        indicators = self.feature_subsets.to_indicator_matrix(len(self.problem.space.free))
        return np.minimum(self.probabilities @ indicators, 1.0)

    @cached_property
    def ranked_items(self) -> np.ndarray:
        """The items that a panel may have, in descending order of inclusion."""
        return self._items[np.argsort(-self.inclusion[self._items], kind="stable")]

    def draw_subsets(self) -> tuple[ColumnSubsets, np.ndarray]:
        """Return the distinct subsets of a systematic sample of DRAW_COUNT, and their frequencies."""
        quantiles = (np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT
        indices, counts = np.unique(
            np.searchsorted(np.cumsum(self.probabilities), quantiles), return_counts=True
        )
        return self.problem.space.to_column_subsets(
            self.feature_subsets.take_subsets(indices)
        ), counts / DRAW_COUNT
