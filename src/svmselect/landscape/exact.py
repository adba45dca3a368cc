"""The landscapes of exhaustive searches: with every score or, for a large search, with a summary."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np
import pandas as pd

from svmselect.errors import InputError
from svmselect.landscape.base import (
    MAX_TOP_SUBSETS,
    SAMPLE_SIZE,
    GoodSubsets,
    Landscape,
    RangeFilter,
    SearchMethod,
    SubsetsWithScores,
)
from svmselect.landscape.constraints import Constraint
from svmselect.landscape.enumeration import hash_indices
from svmselect.landscape.histogram import Histogram
from svmselect.landscape.problem import SearchProblem, find_top_candidates
from svmselect.landscape.scores import BLOCK_SIZE, ScoredRange, Scores
from svmselect.landscape.space import FeatureSubsets, ItemStatistics
from svmselect.landscape.weighting import Priorities, WeightedSample, draw_priority_sample

MAX_PAIRED_ITEMS = 2048  # Co-occurrence is counted for this many items.

MAX_SUMMARY_PAIRED_ITEMS = 64
MAX_CANDIDATES = 8 * MAX_TOP_SUBSETS  # Beyond this, ties are broken at once, at the cost of a fit for each.


class ExactLandscape(Landscape):
    """A landscape whose subsets were all scored, in the order of their ranks."""

    @property
    @abstractmethod
    def _histogram(self) -> Histogram: ...

    @property
    @override
    def is_binned(self) -> bool:
        return self._histogram.dropped_bits > 0

    def _tabulate_histogram(self, histogram: Histogram) -> pd.DataFrame:
        table = histogram.to_frame(self.space.min_size)
        return table.assign(stderr=0.0) if self.shows_stderr else table

    @override
    def histogram(self) -> pd.DataFrame:
        return self._tabulate_histogram(self._histogram)

    @override
    def totals(self) -> pd.DataFrame:
        return self._tabulate_histogram(self._histogram.pool_sizes()).drop(columns="size")


@dataclass(frozen=True)
class Complete:
    order: np.ndarray  # See `SubsetSpace.order`.
    scores: Scores  # By rank. A stopped search has only the first ranks.


class CompleteLandscape(ExactLandscape):
    """Keeps every score, and computes each result on demand."""

    keeps_all_scores = True

    def __init__(self, problem: SearchProblem, method: SearchMethod, result: Complete) -> None:
        super().__init__(problem, method, result.order)
        self.scores = result.scores
        self._range = ScoredRange(self.problem, 0, result.scores)

    @cached_property
    def _histogram(self) -> Histogram:
        return self._range.compute_histogram()

    @cached_property
    def best_score(self) -> float:
        return self._find_nth_best_score(1)

    @cached_property
    def _priorities(self) -> Priorities:
        return self._range.compute_priorities()

    @property
    @override
    def is_partial(self) -> bool:
        return len(self.scores) < self.n_subsets

    @override
    def draw_weighted_sample(self, sample_size: int) -> WeightedSample:
        return self._priorities.draw_sample(self.problem, sample_size)

    @override
    def score_subsets(self, subsets: FeatureSubsets) -> np.ndarray:
        if ((subsets.counts >= self.space.min_count) & (subsets.counts <= self.space.max_count)).all():
            ranks = self.space.compute_ranks(subsets)
            if (ranks < len(self.scores)).all():
                return self.scores[ranks]
        return super().score_subsets(subsets)

    @override
    def find_top(self, count: int) -> SubsetsWithScores:
        ranks = self._range.find_candidates(max(1, count))
        return self._select_top(self.space.unrank_subsets(ranks), self.scores[ranks], count)

    def find_best_stored(self, count: int, constraints: Sequence[Constraint] = ()) -> SubsetsWithScores:
        """Like `find_top`, but break ties in score and size by rank, which needs no fits."""
        subsets, scores = self._filter_stored(
            lambda scored_range: scored_range.find_candidates(count), constraints
        )
        order = np.lexsort((subsets.counts, -scores))[:count]
        return subsets.take_subsets(order), scores[order]

    @override
    def _filter_stored(
        self, range_filter: RangeFilter, constraints: Sequence[Constraint]
    ) -> SubsetsWithScores:
        ranks = range_filter(replace(self._range, constraints=constraints))
        return self.space.unrank_subsets(ranks), self.scores[ranks]

    @override
    def _find_lowest_score(self, bound: float) -> float:
        return float(
            min(self.scores[ranks].min(initial=np.inf) for ranks in self._range.iterate_indices(bound))
        )

    @override
    def _find_nth_best_score(self, count: int) -> float:
        return float(self.scores[self._range.find_candidates(count)].min())

    def _find_ranks(self, threshold: float) -> np.ndarray:
        return np.concatenate([ranks.astype(np.uint32) for ranks in self._range.iterate_indices(threshold)])

    @override
    def iterate_good_by_size(self, within: float) -> Iterator[FeatureSubsets]:
        good_ranks = self._find_ranks(self.compute_threshold(within))
        size_indices = self._range.size_indices[good_ranks]
        for size_index in np.unique(size_indices):
            ranks = good_ranks[size_indices == size_index]
            for start in range(0, len(ranks), BLOCK_SIZE):
                yield self.space.unrank_subsets(ranks[start : start + BLOCK_SIZE])

    @cached_property
    def statistics(self) -> ItemStatistics:
        return self._range.compute_statistics(-np.inf, MAX_PAIRED_ITEMS)

    @override
    def _find_good(self, threshold: float) -> GoodSubsets:
        ranks = self._find_ranks(threshold)
        sample = np.random.default_rng(self.problem.seed).choice(
            ranks, min(len(ranks), SAMPLE_SIZE), replace=False
        )
        statistics = self._range.compute_statistics(threshold, MAX_PAIRED_ITEMS)
        return GoodSubsets(
            threshold, statistics, self.space.unrank_subsets(sample), len(sample) == len(ranks)
        )


@dataclass(frozen=True)
class Ties:
    """The subsets at the best score so far. `ranks` are all those whose hashes are below `cutoff`."""

    score: float
    statistics: ItemStatistics
    ranks: np.ndarray
    cutoff: int = 2**64 - 1

    def subsample_ranks(self) -> Self:
        hashes = hash_indices(self.ranks)
        cutoff = self.cutoff
        if len(hashes) > SAMPLE_SIZE:
            cutoff = min(cutoff, int(np.partition(hashes, SAMPLE_SIZE)[SAMPLE_SIZE]))
        return replace(self, ranks=self.ranks[hashes < cutoff], cutoff=cutoff)

    def merge_ties(self, other: Self) -> Self:
        if self.score != other.score:
            return self if self.score > other.score else other
        statistics = self.statistics.merge_statistics(other.statistics)
        ranks = np.r_[self.ranks, other.ranks]
        return type(self)(self.score, statistics, ranks, min(self.cutoff, other.cutoff)).subsample_ranks()


@dataclass(frozen=True)
class TopSubsets:
    """The best `count` subsets so far, and possibly others that tie with the last, unsorted."""

    count: int
    ranks: np.ndarray
    scores: np.ndarray

    def prune_candidates(self, problem: SearchProblem) -> Self:
        if len(self.ranks) <= self.count:
            return self
        subsets = problem.space.unrank_subsets(self.ranks)
        kept = find_top_candidates(self.scores, subsets.counts, self.count)
        if len(kept) > MAX_CANDIDATES:
            kept = np.sort(problem.rank_subsets(subsets, self.scores, self.count))
        return replace(self, ranks=self.ranks[kept], scores=self.scores[kept])

    def merge_subsets(self, other: Self, problem: SearchProblem) -> Self:
        merged = replace(self, ranks=np.r_[self.ranks, other.ranks], scores=np.r_[self.scores, other.scores])
        return merged.prune_candidates(problem)


@dataclass(frozen=True)
class Summary:
    """A range of ranks, in a size that does not depend on its length."""

    order: np.ndarray  # See `SubsetSpace.order`.
    histogram: Histogram
    statistics: ItemStatistics
    ties: Ties
    top_subsets: TopSubsets
    priorities: Priorities | None  # Format 1 did not store them.
    infeasible_count: int = 0  # Subsets over the budget, which the other fields omit.

    @classmethod
    def from_range(cls, scored_range: ScoredRange) -> Self:
        problem = scored_range.problem
        histogram = scored_range.compute_histogram()
        best_score = float(histogram.best_scores.max())
        first_rank = scored_range.first_rank
        tied_ranks = first_rank + np.concatenate(list(scored_range.iterate_indices(best_score)))
        tie_statistics = scored_range.compute_statistics(best_score, MAX_SUMMARY_PAIRED_ITEMS)
        top = scored_range.find_candidates(MAX_TOP_SUBSETS)
        return cls(
            problem.space.order,
            histogram,
            scored_range.compute_statistics(-np.inf, MAX_SUMMARY_PAIRED_ITEMS),
            Ties(best_score, tie_statistics, tied_ranks).subsample_ranks(),
            TopSubsets(MAX_TOP_SUBSETS, first_rank + top, scored_range.scores[top]).prune_candidates(problem),
            scored_range.compute_priorities(),
            len(scored_range.scores) - int(histogram.counts.sum()),
        )

    @property
    def scored_count(self) -> int:
        return int(self.histogram.counts.sum()) + self.infeasible_count

    def merge_summary(self, other: Self, problem: SearchProblem) -> Self:
        return type(self)(
            self.order,
            self.histogram.merge_histogram(other.histogram),
            self.statistics.merge_statistics(other.statistics),
            self.ties.merge_ties(other.ties),
            self.top_subsets.merge_subsets(other.top_subsets, problem),
            self.priorities and other.priorities and self.priorities.merge_priorities(other.priorities),
            self.infeasible_count + other.infeasible_count,
        )


class SummaryLandscape(ExactLandscape):
    """Keeps a `Summary`, so `score` cross-validates its subset on demand."""

    def __init__(self, problem: SearchProblem, method: SearchMethod, summary: Summary) -> None:
        super().__init__(problem, method, summary.order)
        self._summary = summary
        self._top = summary.top_subsets
        keeps_all = summary.histogram.counts.sum() <= len(self._top.ranks)
        self._max_omitted_score = -np.inf if keeps_all else float(self._top.scores.min())

    @property
    @override
    def _histogram(self) -> Histogram:
        return self._summary.histogram

    @property
    @override
    def best_score(self) -> float:
        return self._summary.ties.score

    @property
    @override
    def is_partial(self) -> bool:
        return self._summary.scored_count < self.n_subsets

    @override
    def draw_weighted_sample(self, sample_size: int) -> WeightedSample:
        if self._summary.priorities is not None:
            return self._summary.priorities.draw_sample(self.problem, sample_size)
        subsets, scores = self.find_top(MAX_TOP_SUBSETS)
        return draw_priority_sample(
            self.problem, WeightedSample(subsets, scores, np.zeros(len(scores))), sample_size
        )

    @override
    def find_top(self, count: int) -> SubsetsWithScores:
        subsets = self.space.unrank_subsets(self._top.ranks)
        return self._select_top(subsets, self._top.scores, min(count, self._top.count))

    @override
    def _find_lowest_score(self, bound: float) -> float:
        if self.is_binned and bound < self._max_omitted_score:
            return bound
        scores = self._top.scores if self.is_binned else self._histogram.levels
        return float(scores[scores >= bound].min())

    @override
    def _find_nth_best_score(self, count: int) -> float:
        """Stop at the lowest score whose subsets are all stored."""
        scores = self._top.scores[self._top.scores > self._max_omitted_score]
        return float(np.sort(scores)[-count:].min(initial=self.best_score))

    @property
    @override
    def statistics(self) -> ItemStatistics:
        return self._summary.statistics

    @override
    def _find_good(self, threshold: float) -> GoodSubsets:
        if threshold == self.best_score:
            ranks = self._summary.ties.ranks
            statistics = self._summary.ties.statistics
        elif threshold > self._max_omitted_score:
            is_good = self._top.scores >= threshold
            ranks = self._top.ranks[is_good]
            statistics = ItemStatistics.create_empty(len(self.space.free), MAX_SUMMARY_PAIRED_ITEMS)
            statistics.add_subsets(self.space.unrank_subsets(ranks), self._top.scores[is_good])
        else:
            max_within = self.best_score - self._find_nth_best_score(MAX_CANDIDATES)
            limit = f"under {0.99 * max_within:.3g}" if max_within else "0"
            raise InputError(
                "A search this large keeps only its best subsets and the ties at the best score, so "
                f"`within` must be {limit}."
            )
        sample = self.space.unrank_subsets(ranks[np.argsort(hash_indices(ranks))])
        return GoodSubsets(threshold, statistics, sample, len(ranks) == statistics.total[0])
