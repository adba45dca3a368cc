"""The scores of consecutive ranks, and what is computed from them block by block."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Self

import numpy as np
import pandas as pd

from svmselect.landscape.constraints import Constraint
from svmselect.landscape.histogram import Histogram
from svmselect.landscape.problem import SearchProblem, find_top_candidates
from svmselect.landscape.space import FeatureSubsets, ItemStatistics
from svmselect.landscape.weighting import Priorities

BLOCK_SIZE = 1 << 16  # Subsets whose arrays fit in the cache.
LARGE_BLOCK_SIZE = 1 << 20  # For work with a high fixed cost per block.
MAX_LEVELS = 1 << 16
PROBE_COUNT = 1024  # If nearly all of this many scores differ, encoding would save nothing.


@dataclass(frozen=True)
class Scores:
    """`values` are indices into the ascending `levels` or, if there are no levels, the scores themselves."""

    values: np.ndarray
    levels: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def from_values(cls, scores: np.ndarray) -> Self:
        if len(np.unique(scores[:: max(1, len(scores) // PROBE_COUNT)])) > 0.95 * PROBE_COUNT:
            return cls(scores)
        codes, levels = pd.factorize(scores + 0.0)
        order = np.argsort(levels)
        return cls(np.argsort(order).astype(np.min_scalar_type(len(levels)))[codes], levels[order])

    @classmethod
    def concatenate_parts(cls, parts: Iterable[Self], capacity: int) -> Self:
        """Join up to `capacity` scores. If too many are distinct to encode, each part is freed at once."""
        pending: list[Self] = []
        levels = decoded = np.zeros(0)
        length = 0
        for part in parts:
            pending.append(part)
            if not length:
                levels = np.union1d(levels, part.levels)
                if len(part.levels) and len(levels) < MAX_LEVELS:
                    continue
                decoded = np.empty(capacity)
            for scores in pending:
                decoded[length : length + len(scores)] = scores[:]
                length += len(scores)
            pending.clear()
        if not pending:
            return cls(decoded[:length])
        dtype = np.min_scalar_type(len(levels))
        codes = [np.searchsorted(levels, part.levels).astype(dtype).take(part.values) for part in pending]
        return cls(np.concatenate(codes), levels)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, indices: slice | np.ndarray) -> np.ndarray:
        return self.levels.take(self.values[indices]) if len(self.levels) else self.values[indices]

    def is_at_least(self, threshold: float, block: slice) -> np.ndarray:
        return self.values[block] >= (
            int(self.levels.searchsorted(threshold)) if len(self.levels) else threshold
        )


def score_range(problem: SearchProblem, first_rank: int, length: int) -> np.ndarray:
    """Score `length` subsets from `first_rank` on, or as many as remain."""
    scores = np.empty(min(length, problem.space.n_subsets - first_rank))
    batch_size = problem.scorer.batch_size
    for index, batch in enumerate(problem.space.iterate_batches(first_rank, len(scores), batch_size)):
        scores[index * batch_size : (index + 1) * batch_size] = problem.scorer.compute_scores(batch)
    return scores


def select_cost_frontier(costs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices of the subsets that outscore all of lower cost, with ties, by ascending cost."""
    order = np.lexsort((-scores, costs))
    running_best = np.maximum.accumulate(scores[order])
    first_reached = np.searchsorted(running_best, running_best)
    return order[(scores[order] == running_best) & (costs[order] == costs[order[first_reached]])]


@dataclass(frozen=True)
class ScoredRange:
    """The scored subsets from `first_rank` on. An *index* is a rank minus `first_rank`.

    Every result covers only the feasible subsets: those within the problem's cost limit and `constraints`.
    """

    problem: SearchProblem
    first_rank: int
    scores: Scores
    constraints: Sequence[Constraint] = ()

    @classmethod
    def from_rank_range(cls, problem: SearchProblem, first_rank: int, length: int) -> Self:
        return cls(problem, first_rank, Scores(score_range(problem, first_rank, length)))

    @property
    def _all_constraints(self) -> list[Constraint]:
        return list(filter(None, [*self.constraints, self.problem.cost_limit]))

    def _iterate_blocks(self, length: int) -> Iterator[slice]:
        end = len(self.scores)
        return (slice(start, min(start + length, end)) for start in range(0, end, length))

    def _sum_items(self, item_values: np.ndarray, block: slice) -> np.ndarray:
        length = block.stop - block.start
        return self.problem.space.sum_over_range(item_values, self.first_rank + block.start, length)

    def _mark_feasible(self, block: slice, threshold: float = -np.inf) -> np.ndarray:
        """Return a mask of the feasible subsets in `block` that score at least `threshold`."""
        space = self.problem.space
        mask = self.scores.is_at_least(threshold, block)
        for constraint in self._all_constraints:
            if mask.any():
                sums = self._sum_items(constraint.get_item_values(space), block)
                mask &= sums <= constraint.get_item_bound(space)
        return mask

    @cached_property
    def size_indices(self) -> np.ndarray:
        """Each subset's size minus the space's minimum."""
        return self.problem.space.list_size_indices(self.first_rank, len(self.scores))

    def iterate_indices(self, threshold: float) -> Iterator[np.ndarray]:
        """Yield the indices of the subsets that score at least `threshold`, block by block."""
        for block in self._iterate_blocks(BLOCK_SIZE):
            yield block.start + np.flatnonzero(self._mark_feasible(block, threshold))

    def unrank_subsets(self, indices: np.ndarray) -> FeatureSubsets:
        return self.problem.space.unrank_subsets(self.first_rank + indices.astype(np.int64))

    def compute_histogram(self) -> Histogram:
        size_count = len(self.problem.space.counts_by_size)

        def count_block(block: slice) -> Histogram:
            # Indexing with a slice avoids a copy.
            rows = self._mark_feasible(block) if self._all_constraints else slice(None)
            scores, size_indices = self.scores[block][rows], self.size_indices[block][rows]
            return Histogram.from_scores(scores, size_indices, size_count, self.problem.metric.perfect)

        return reduce(Histogram.merge_histogram, map(count_block, self._iterate_blocks(LARGE_BLOCK_SIZE)))

    def compute_statistics(self, threshold: float, max_paired_items: int) -> ItemStatistics:
        statistics = ItemStatistics.create_empty(len(self.problem.space.free), max_paired_items)
        for indices in filter(len, self.iterate_indices(threshold)):
            statistics.add_subsets(self.unrank_subsets(indices), self.scores[indices])
        return statistics

    def compute_priorities(self) -> Priorities:
        priorities = Priorities.create_empty()
        start = 0
        while start < len(self.scores):  # Blocks grow, because ever fewer subsets pass the cutoff.
            length = min(max(BLOCK_SIZE // 4, 3 * start), LARGE_BLOCK_SIZE, len(self.scores) - start)
            block = slice(start, start + length)
            arrays = self.scores[block], self.size_indices[block], self._mark_feasible(block)
            priorities = priorities.add_range(self.problem, self.first_rank + start, *arrays)
            start = block.stop
        return priorities

    def find_candidates(self, count: int) -> np.ndarray:
        """Return the indices of the best `count` subsets by score and size, and ties with the last."""
        indices = counts = np.zeros(0, int)
        threshold = -np.inf
        for block in self._iterate_blocks(BLOCK_SIZE):
            new_indices = block.start + np.flatnonzero(self._mark_feasible(block, threshold))
            if len(new_indices) == 0:
                continue
            scores = self.scores[np.r_[indices, new_indices]]
            if len(scores) >= count:
                threshold = np.partition(scores, -count)[-count]
                new_indices = new_indices[scores[len(indices) :] >= threshold]
            indices = np.r_[indices, new_indices]
            counts = np.r_[counts, self.unrank_subsets(new_indices).counts]
            kept = find_top_candidates(self.scores[indices], counts, count)
            indices, counts = indices[kept], counts[kept]
        return indices

    def find_cost_frontier(self, cost_constraint: Constraint) -> np.ndarray:
        """Return the indices that `select_cost_frontier` would, for the costs in `cost_constraint`."""
        item_costs = cost_constraint.get_item_values(self.problem.space)
        indices, costs = np.zeros(0, int), np.zeros(0)
        for block in self._iterate_blocks(BLOCK_SIZE):
            block_costs = cost_constraint.round_sums(self._sum_items(item_costs, block))
            cutoffs = np.r_[-np.inf, self.scores[indices]][np.searchsorted(costs, block_costs, side="right")]
            offsets = np.flatnonzero(self._mark_feasible(block) & (self.scores[block] >= cutoffs))
            indices = np.r_[indices, block.start + offsets]
            costs = np.r_[costs, block_costs[offsets]]
            kept = select_cost_frontier(costs, self.scores[indices])
            indices, costs = indices[kept], costs[kept]
        return indices
