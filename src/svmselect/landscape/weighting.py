"""A subset's weight from its score and size, and weighted samples of large landscapes.

Priority sampling (Duffield, Lund and Thorup 2007) gives a small sample that estimates weighted sums.
A subset's priority is its weight divided by a uniform random number. The sample has the highest priorities.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import betaln

from svmselect.landscape.enumeration import hash_to_uniform
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import FeatureSubsets
from svmselect.preprocessing import standardize_columns
from svmselect.simd.jit import kernel

SCORE_EXPONENT = 0.5  # Tempers the likelihood, because the best of many scores is optimistic.
SIZE_PRIOR_SHAPE = 5  # Both shape parameters of the beta-binomial prior on a subset's size.

_DESIGN_EFFECTS: WeakKeyDictionary[SearchProblem, float] = WeakKeyDictionary()

MAX_WEIGHTED_SUBSETS = 4096
GRID_SIZE = 64  # The number of scores at which the weights are bounded.
GRID_SAMPLE_SIZE = 2048
# The maximum of -log(u) for a uniform number u, indexed by u's negated binary exponent.
_MAX_LOG_FACTORS = np.log(2) * np.arange(55)


def estimate_design_effect(problem: SearchProblem) -> float:
    """Return the factor, 1 or more, by which groups inflate the variance of a covariance with the target.

    It is the ratio of the cluster-robust variance to that of independent rows, pooled over columns.
    """
    if problem.groups is None:
        return 1.0
    if problem not in _DESIGN_EFFECTS:
        row_count, column_count = problem.X.shape
        X = problem.X[:, :: max(1, column_count // row_count)]  # A sample of a wide table's columns suffices.
        scaled = standardize_columns(X)
        response = problem.data.target.compute_working_response()
        products = scaled[:, :, None] * (response - response.mean(axis=0))[:, None]
        products -= products.mean(axis=0)
        group_indices = np.unique(problem.groups, return_inverse=True)[1]
        group_sums = np.zeros((group_indices.max() + 1, *products.shape[1:]))
        np.add.at(group_sums, group_indices, products)
        independent_variance = np.square(products).sum() or 1.0
        _DESIGN_EFFECTS[problem] = max(1.0, float(np.square(group_sums).sum() / independent_variance))
    return _DESIGN_EFFECTS[problem]


def compute_score_evidence(problem: SearchProblem, scores: np.ndarray) -> np.ndarray:
    """Return the held-out log likelihood that each score implies, corrected for grouped rows."""
    return problem.metric.compute_evidence(scores, problem.data.target) / estimate_design_effect(problem)


def standardize_scores(problem: SearchProblem, scores: np.ndarray) -> np.ndarray:
    """Transform `scores` to a scale on which the standard error of each is about 1."""
    evidence = compute_score_evidence(problem, scores)
    if problem.metric.is_rate:
        return np.sqrt(2 * np.maximum(evidence, 0))
    return evidence / np.sqrt(len(problem.data) / estimate_design_effect(problem) / 2)


def compute_size_prior(problem: SearchProblem, counts: np.ndarray) -> np.ndarray:
    """Return the log prior of one subset with each of `counts` free features, up to a constant.

    A shortlist's penalty counts all the columns from which it was selected.
    """
    candidate_count = problem.shortlisted_from or len(problem.space.free)
    all_counts = np.arange(problem.space.max_count + 1)
    return betaln(all_counts + SIZE_PRIOR_SHAPE, candidate_count - all_counts + SIZE_PRIOR_SHAPE)[counts]


def compute_log_weights(problem: SearchProblem, scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return log weights, up to a constant. For equal item `counts` they increase with the score."""
    return SCORE_EXPONENT * compute_score_evidence(problem, scores) + compute_size_prior(problem, counts)


class WeightedSample(NamedTuple):
    """Distinct subsets. Counting each exp(log_multiplicities) times gives unbiased weighted sums."""

    feature_subsets: FeatureSubsets
    scores: np.ndarray
    log_multiplicities: np.ndarray


@kernel
def filter_by_threshold(
    first_rank: int, scores: np.ndarray, size_indices: np.ndarray, seed: int, thresholds: np.ndarray,
    indices: np.ndarray, uniforms: np.ndarray,
) -> int:  # fmt: skip
    """Write the `indices` and `uniforms` of the scores above their thresholds, and return their number."""
    kept_count = 0
    for index in range(len(scores)):
        uniform = hash_to_uniform(first_rank + index, seed + 1)
        exponent = 1023 - (np.float64(uniform).view(np.int64) >> 52)
        if scores[index] > thresholds[exponent, size_indices[index]]:
            indices[kept_count] = index
            uniforms[kept_count] = uniform
            kept_count += 1
    return kept_count


def _compute_thresholds(problem: SearchProblem, scores: np.ndarray, cutoff: float) -> np.ndarray:
    """Return, by exponent and size, a score at or below which no log priority exceeds `cutoff`.

    This avoids computing nearly all weights. It relies on the weight increasing with the score.
    """
    sample = np.sort(scores[:: max(1, len(scores) // GRID_SAMPLE_SIZE)])
    grid = np.unique(sample[-np.geomspace(1, len(sample), GRID_SIZE).astype(int)])
    counts = np.arange(problem.space.min_count, problem.space.max_count + 1)
    weights = compute_log_weights(problem, np.repeat(grid, len(counts)), np.tile(counts, len(grid)))
    is_below_cutoff = weights.reshape(len(grid), 1, -1) + _MAX_LOG_FACTORS[:, None] < cutoff
    return np.r_[-np.inf, grid][is_below_cutoff.sum(axis=0)]


def _keep_highest(
    problem: SearchProblem, sample: WeightedSample, priorities: np.ndarray, sample_size: int
) -> WeightedSample:
    """Keep the `sample_size` highest `priorities`, and raise their multiplicities to represent the others."""
    order = np.argsort(-priorities, kind="stable")
    cutoff = priorities[order[sample_size]] if len(order) > sample_size else -np.inf
    order = order[:sample_size]
    subsets = sample.feature_subsets.take_subsets(order)
    weights = compute_log_weights(problem, sample.scores[order], subsets.counts)
    log_multiplicities = np.maximum(sample.log_multiplicities[order], cutoff - weights)
    return WeightedSample(subsets, sample.scores[order], log_multiplicities)


@dataclass(frozen=True)
class Priorities:
    """The subsets with the highest log priorities so far: one more than a sample can have."""

    ranks: np.ndarray
    scores: np.ndarray
    priorities: np.ndarray

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))

    def merge_priorities(self, other: Priorities) -> Self:
        priorities = np.r_[self.priorities, other.priorities]
        is_kept = priorities >= np.sort(priorities)[-MAX_WEIGHTED_SUBSETS - 1 :].min(initial=np.inf)
        ranks = np.r_[self.ranks, other.ranks]
        return type(self)(ranks[is_kept], np.r_[self.scores, other.scores][is_kept], priorities[is_kept])

    def add_range(
        self,
        problem: SearchProblem,
        first_rank: int,
        scores: np.ndarray,
        size_indices: np.ndarray,
        is_feasible: np.ndarray,
    ) -> Self:
        """Merge in the feasible subsets from `first_rank` on."""
        cutoff = self.priorities.min() if len(self.ranks) > MAX_WEIGHTED_SUBSETS else -np.inf
        thresholds = _compute_thresholds(problem, scores, cutoff)
        indices = np.empty(len(scores), np.int64)
        uniforms = np.empty(len(scores))
        kept_count = filter_by_threshold(
            first_rank, scores, size_indices, problem.seed, thresholds, indices, uniforms
        )
        kept = np.flatnonzero(is_feasible[indices[:kept_count]])
        indices = indices[kept]
        counts = size_indices[indices].astype(int) + problem.space.min_count
        weights = compute_log_weights(problem, scores[indices], counts)
        return self.merge_priorities(
            Priorities(first_rank + indices, scores[indices], weights - np.log(uniforms[kept]))
        )

    def draw_sample(self, problem: SearchProblem, sample_size: int) -> WeightedSample:
        sample = WeightedSample(
            problem.space.unrank_subsets(self.ranks), self.scores, np.zeros(len(self.ranks))
        )
        return _keep_highest(problem, sample, self.priorities, min(sample_size, MAX_WEIGHTED_SUBSETS))


def draw_priority_sample(problem: SearchProblem, sample: WeightedSample, sample_size: int) -> WeightedSample:
    """Draw a priority sample of `sample_size` subsets from `sample`."""
    weights = compute_log_weights(problem, sample.scores, sample.feature_subsets.counts)
    log_factors = np.random.default_rng(problem.seed).exponential(size=len(weights))
    return _keep_highest(problem, sample, weights + sample.log_multiplicities + log_factors, sample_size)
