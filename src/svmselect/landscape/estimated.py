"""The visits of a Monte Carlo search, and the landscape that is estimated from them.

A chain is a set of replicas with one at each temperature. Standard errors come from a jackknife over chains.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
lazy from scipy import stats

from svmselect.landscape.base import MAX_TOP_SUBSETS, SAMPLE_SIZE, GoodSubsets, Landscape, SearchMethod
from svmselect.landscape.histogram import MAX_EXACT_LEVELS
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.reweighting import bin_by_visits, compute_log_visit_weights
from svmselect.landscape.space import FeatureSubsets, ItemStatistics
from svmselect.landscape.weighting import WeightedSample, draw_priority_sample

MAX_JACKKNIFE_BLOCKS = 32  # Chains are assigned to the blocks cyclically.

MAX_PAIRWISE_ITEMS = 256  # Co-occurrence is counted for this many items.
CONVERGENCE_RANGE_COUNT = 12
MAX_RELATIVE_ERROR = 0.2  # In a converged run.
MAX_DRIFT_Z = 4.0  # Between the two halves of a converged run.
MIN_EFFECTIVE_VISITS = 200  # Required for any reported mean.


@dataclass(frozen=True)
class ScoredSubsets:
    """The arrays of a `FeatureSubsets`, with one score per subset."""

    items: np.ndarray
    counts: np.ndarray
    scores: np.ndarray

    @classmethod
    def concatenate_parts(cls, parts: Sequence[ScoredSubsets]) -> Self:
        feature_subsets = FeatureSubsets.concatenate_parts([part.feature_subsets for part in parts])
        return cls(*feature_subsets, np.concatenate([part.scores for part in parts]))

    @property
    def feature_subsets(self) -> FeatureSubsets:
        return FeatureSubsets(self.items, self.counts)

    def take_subsets(self, indices: np.ndarray | slice) -> Self:
        return type(self)(self.items[indices], self.counts[indices], self.scores[indices])


@dataclass(frozen=True)
class VisitHistogram:
    """A sparse histogram. Each cell has a chain, an item count, a score and a number of visits."""

    chains: np.ndarray
    counts: np.ndarray  # `max_count + 1` marks the subsets above the cost limit.
    scores: np.ndarray
    visits: np.ndarray
    is_binned: bool  # Whether each score is the mean of a bin.

    @classmethod
    def concatenate_parts(cls, parts: Sequence[VisitHistogram]) -> Self:
        columns = zip(*((part.chains, part.counts, part.scores, part.visits) for part in parts), strict=True)
        chains, counts, scores, visits = map(np.concatenate, columns)
        return cls(chains, counts, scores, visits, any(part.is_binned for part in parts))

    def compute_levels(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return each cell's level index, the ascending levels, and whether the levels are bins."""
        level_indices, levels = pd.factorize(self.scores + 0.0, sort=True)  # The sum turns -0.0 into 0.0.
        if not self.is_binned and len(levels) <= MAX_EXACT_LEVELS:
            return level_indices, levels, False
        bins, means = bin_by_visits(levels, np.bincount(level_indices, self.visits))
        return bins[level_indices], means, True

    def merge_cells(self) -> Self:
        """Sum the cells with the same jackknife block, item count and level, which bounds their number."""
        level_indices, levels, is_binned = self.compute_levels()
        shape = (MAX_JACKKNIFE_BLOCKS, int(self.counts.max()) + 1, len(levels))
        keys = np.ravel_multi_index((self.chains % MAX_JACKKNIFE_BLOCKS, self.counts, level_indices), shape)
        cell_indices, unique_keys = pd.factorize(keys)
        chains, counts, level_indices = np.unravel_index(unique_keys, shape)
        visits = np.bincount(cell_indices, self.visits)
        return type(self)(
            chains.astype(np.uint8), counts.astype(np.int32), levels[level_indices], visits, is_binned
        )


@dataclass(frozen=True)
class VisitSample:
    """A thinned sample of the visited subsets, with the chain that visited each."""

    subsets: ScoredSubsets
    chains: np.ndarray

    @classmethod
    def concatenate_parts(cls, parts: Sequence[VisitSample]) -> Self:
        subsets = ScoredSubsets.concatenate_parts([part.subsets for part in parts])
        return cls(subsets, np.concatenate([part.chains for part in parts]))


@dataclass(frozen=True)
class SamplerState:
    """The state from which a Monte Carlo search resumes."""

    replica_groups: list[ScoredSubsets]
    betas: np.ndarray
    odds: np.ndarray  # (temperatures, items)
    beam: ScoredSubsets
    step: int = 0
    beam_round: int = 0
    # One of each per finished half of the sample.
    histograms: list[VisitHistogram] = field(default_factory=list)
    samples: list[VisitSample] = field(default_factory=list)
    # From the current phase.
    phase_histograms: list[VisitHistogram] = field(default_factory=list)
    phase_samples: list[VisitSample] = field(default_factory=list)


@dataclass(frozen=True)
class MonteCarloResult:
    order: np.ndarray  # Of the items; see `SubsetSpace.order`.
    betas: np.ndarray
    histograms: list[VisitHistogram]  # One per half of the sample.
    sample: VisitSample
    beam: ScoredSubsets  # Distinct subsets, best first.
    is_finished: bool


def compute_jackknife_error(estimates: np.ndarray) -> np.ndarray:
    """Return the standard error from leave-one-block-out `estimates`, whose first axis is the block.

    It is scaled by the ratio of the t and normal quantiles, so that 1.96 standard errors give a 95% CI.
    """
    block_count = len(estimates)
    stderr = np.sqrt(block_count - 1) * estimates.std(axis=0)
    return stderr * stats.t.ppf(0.975, block_count - 1) / stats.norm.ppf(0.975)


class _WeightedVisits(NamedTuple):
    subsets: ScoredSubsets
    weights: np.ndarray  # The number of subsets that each visit represents.
    blocks: np.ndarray  # -1 for a subset from the beam search, with a score that no replica visited.


class EstimatedLandscape(Landscape):
    """Counts are estimates, and `top` lists the best subsets that were found. Their scores are exact."""

    is_estimate = shows_stderr = True

    def __init__(self, problem: SearchProblem, method: SearchMethod, result: MonteCarloResult) -> None:
        super().__init__(problem, method, result.order)
        self._result = result
        self._top_subsets = result.beam.take_subsets(slice(MAX_TOP_SUBSETS))
        self._histogram = VisitHistogram.concatenate_parts(result.histograms)
        self._in_first_half = np.arange(len(self._histogram.visits)) < len(result.histograms[0].visits)
        self._level_indices, self._levels, self._is_binned = self._histogram.compute_levels()
        # Infeasible visits are needed for reweighting, but are not counted.
        is_feasible = self._histogram.counts <= self.space.max_count
        self._cell_scores = np.where(is_feasible, self._levels[self._level_indices], -np.inf)
        self._block_count = min(MAX_JACKKNIFE_BLOCKS, int(self._histogram.chains.max()) + 1)

    @property
    def is_binned(self) -> bool:
        return self._is_binned

    def _map_to_levels(self, scores: np.ndarray) -> np.ndarray:
        """Map `scores` to their nearest bins, if any. A top subset above every bin keeps its score."""
        if not self.is_binned:
            return scores
        nearest = self._levels[np.searchsorted((self._levels[1:] + self._levels[:-1]) / 2, scores)]
        is_top = np.isin(scores, self._top_subsets.scores)
        return np.where(is_top & (scores > self._levels[-1]), scores, nearest)

    def _estimate_fractions(
        self, groups: np.ndarray, is_included: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Estimate the fraction of all subsets in each group of histogram cells, and its standard error."""
        level_count = len(self._levels)
        blocks = self._histogram.chains.astype(np.int64) % self._block_count
        key_indices, keys = pd.factorize(groups.astype(np.int64) * level_count + self._level_indices)
        visits = np.bincount(
            blocks * len(keys) + key_indices,
            self._histogram.visits * is_included,
            self._block_count * len(keys),
        )
        visits = visits.reshape(self._block_count, -1)
        key_groups, key_levels = np.divmod(keys, level_count)
        estimates = []
        # The first estimate uses all blocks, and each of the others omits one.
        for included in visits.sum(axis=0) - np.r_[np.zeros((1, len(keys))), visits]:
            log_weights = compute_log_visit_weights(
                self._levels, np.bincount(key_levels, included), self._result.betas
            )
            visit_weights = np.exp(np.minimum(log_weights, 0))
            estimates.append(np.bincount(key_groups, included * visit_weights[key_levels]))
        return estimates[0], compute_jackknife_error(np.array(estimates[1:]))

    def _estimate_counts(self, columns: list[str]) -> pd.DataFrame:
        """Estimate the subset counts by `columns`, with the number of top subsets as a lower bound."""
        visited, found = (
            pd.DataFrame({"size": self.space.get_sizes(counts), "score": scores}).groupby(columns)
            for counts, scores in (
                (self._histogram.counts, self._cell_scores),
                (self._top_subsets.counts, self._map_to_levels(self._top_subsets.scores)),
            )
        )
        fractions, stderrs = self._estimate_fractions(visited.ngroup().to_numpy())
        table = float(self.n_subsets) * pd.DataFrame(
            {"count": fractions, "stderr": stderrs}, visited.size().index
        )
        table = table.join(found.size().rename("found"), how="outer")
        table = table.assign(count=table[["count", "found"]].max(axis=1))[["count", "stderr"]].reset_index()
        table = table[table["score"] > -np.inf]
        return table.sort_values(columns, ascending=[name == "size" for name in columns], ignore_index=True)

    @cached_property
    def _counts_by_size(self) -> pd.DataFrame:
        return self._estimate_counts(["size", "score"])

    @cached_property
    def _counts_by_score(self) -> pd.DataFrame:
        return self._estimate_counts(["score"])

    def histogram(self) -> pd.DataFrame:
        return self._counts_by_size.copy()

    def totals(self) -> pd.DataFrame:
        return self._counts_by_score.copy()

    @property
    def best_score(self) -> float:
        return float(max(self._top_subsets.scores[0], self._cell_scores.max()))

    @property
    def n_best_stderr(self) -> float:
        """NaN if only the beam search reached the best score; `n_best` is then a lower bound."""
        return float(self._counts_by_score["stderr"].iloc[0])

    @property
    def is_partial(self) -> bool:
        return not self._result.is_finished

    @cached_property
    def converged(self) -> bool:
        """Whether each score range has a relative error of at most 20%, and no drift between the halves."""
        if self.is_partial:
            return False
        visits = np.bincount(self._level_indices, self._histogram.visits)
        quantiles = (visits.cumsum() - visits / 2) / visits.sum()
        ranges = (quantiles * CONVERGENCE_RANGE_COUNT).astype(int)[self._level_indices]
        overall, stderr = self._estimate_fractions(ranges)
        first, first_stderr = self._estimate_fractions(ranges, self._in_first_half)
        second, second_stderr = self._estimate_fractions(ranges, ~self._in_first_half)
        is_in_both_halves = (first > 0) == (second > 0)
        is_stationary = abs(first - second) - 1e-9 <= MAX_DRIFT_Z * np.hypot(first_stderr, second_stderr)
        return bool((is_in_both_halves & is_stationary & (stderr <= MAX_RELATIVE_ERROR * overall)).all())

    @cached_property
    def _sample(self) -> _WeightedVisits:
        sample = self._result.sample
        is_feasible = self.problem.is_feasible(sample.subsets.feature_subsets)
        sample = VisitSample(sample.subsets.take_subsets(is_feasible), sample.chains[is_feasible])
        sample_levels = self._map_to_levels(sample.subsets.scores)
        top_levels = self._map_to_levels(self._top_subsets.scores)
        is_unvisited = ~np.isin(top_levels, sample_levels)
        levels = pd.Series(np.r_[sample_levels, top_levels[is_unvisited]])
        subset_counts = self._counts_by_score.set_index("score")["count"]
        weights = levels.map(subset_counts) / levels.map(levels.value_counts())
        return _WeightedVisits(
            ScoredSubsets.concatenate_parts([sample.subsets, self._top_subsets.take_subsets(is_unvisited)]),
            weights.fillna(1.0).to_numpy(),  # Rebinning can leave a visit's level without a count.
            np.r_[sample.chains % self._block_count, np.full(is_unvisited.sum(), -1)],
        )

    def draw_weighted_sample(self, sample_size: int) -> WeightedSample:
        subsets = ScoredSubsets.concatenate_parts([self._sample.subsets, self._result.beam])
        weights = np.r_[self._sample.weights, np.zeros(len(self._result.beam.scores))]
        first_indices, inverse = subsets.feature_subsets.find_unique()
        # A scored subset represents at least itself.
        log_multiplicities = np.log(np.maximum(np.bincount(inverse, weights), 1))
        sample = WeightedSample(
            subsets.feature_subsets.take_subsets(first_indices),
            subsets.scores[first_indices],
            log_multiplicities,
        )
        return draw_priority_sample(self.problem, sample, sample_size)

    @property
    def min_reliable_count(self) -> float:
        fractions = self._sample.weights / self._sample.weights.sum()
        return float(self.n_subsets) * MIN_EFFECTIVE_VISITS * float(fractions @ fractions)

    @cached_property
    def statistics(self) -> ItemStatistics:
        return self._aggregate_visits(slice(None))

    def _aggregate_visits(self, indices: np.ndarray | slice) -> ItemStatistics:
        subsets = self._sample.subsets.take_subsets(indices)
        statistics = ItemStatistics.create_empty(len(self.space.free), MAX_PAIRWISE_ITEMS)
        return statistics.add_subsets(subsets.feature_subsets, subsets.scores, self._sample.weights[indices])

    def find_top(self, count: int) -> tuple[FeatureSubsets, np.ndarray]:
        return self._top_subsets.feature_subsets.take_subsets(slice(count)), self._top_subsets.scores[:count]

    def _find_lowest_score(self, bound: float) -> float:
        scores = self._sample.subsets.scores if self.is_binned else self._counts_by_score["score"].to_numpy()
        return float(scores[scores >= bound].min(initial=self.best_score))

    def _find_nth_best_score(self, count: int) -> float:
        if self.is_binned:
            return float(self._top_subsets.scores[:count][-1])
        return float(self._counts_by_score["score"][self._counts_by_score["count"].cumsum() >= count].iloc[0])

    def _compute_inclusion_stderr(self, indices: np.ndarray) -> np.ndarray:
        weights = self._sample.weights[indices]
        blocks = self._sample.blocks[indices]
        if len(np.unique(blocks[blocks >= 0])) < 2:
            return np.full(len(self.space.free), np.nan)
        subsets = self._sample.subsets.feature_subsets.take_subsets(indices)
        indicators = subsets.to_indicator_matrix(len(self.space.free))
        jackknife_weights = weights / weights.max() * (blocks != np.arange(self._block_count)[:, None])
        return compute_jackknife_error(
            jackknife_weights @ indicators / jackknife_weights.sum(axis=1, keepdims=True)
        )

    def _find_good(self, threshold: float) -> GoodSubsets:
        subsets, weights, _ = self._sample
        indices = np.flatnonzero(subsets.scores >= threshold)
        # Weighted sampling without replacement (Efraimidis and Spirakis 2006).
        sort_keys = np.random.default_rng(self.problem.seed).exponential(size=len(indices)) / weights[indices]
        drawn = subsets.feature_subsets.take_subsets(indices[np.argsort(sort_keys)[:SAMPLE_SIZE]])
        sample = drawn.take_subsets(np.sort(drawn.find_unique()[0]))
        return GoodSubsets(
            threshold, self._aggregate_visits(indices), sample, False, self._compute_inclusion_stderr(indices)
        )
