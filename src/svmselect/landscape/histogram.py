"""Count subsets by score and size: exactly while there are few distinct scores, and in bins otherwise.

A bin holds the scores whose distances from the perfect score share their leading bits. Such bins are
independent of units, nest in one another, and are finest among the good scores.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from svmselect.simd.jit import jitable, kernel

MAX_EXACT_LEVELS = 4096
MAX_BINS = 512
_HASH_BITS = 14


@jitable
def _round_to_bin(scores: Any, perfect: float, dropped_bits: int) -> Any:
    """Return the bin of one score, or of each score in an array."""
    bits = np.float64(perfect - scores).view(np.int64)
    return perfect - np.int64(bits >> dropped_bits << dropped_bits).view(np.float64)


@kernel
def count_cells(
    scores: np.ndarray, size_indices: np.ndarray, perfect: float, dropped_bits: int,
    levels: np.ndarray, cells: np.ndarray, best_scores: np.ndarray, best_counts: np.ndarray,
) -> int:  # fmt: skip
    """Fill `levels`, and the counts and score sums in `cells` (levels, sizes, 2).

    Return the number of levels, or -1 if `levels` is too short.
    """
    hash_table = np.full(1 << _HASH_BITS, -1, np.int16)
    level_count = 0
    for index in range(len(scores)):
        score = scores[index] + 0.0  # Turns -0.0 into 0.0.
        level = _round_to_bin(score, perfect, dropped_bits) if dropped_bits else score
        hash_value = np.float64(level).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(hash_value >> np.uint64(64 - _HASH_BITS))
        while hash_table[slot] >= 0 and levels[hash_table[slot]] != level:
            slot = (slot + 1) % (1 << _HASH_BITS)
        if hash_table[slot] < 0:
            if level_count == len(levels):
                return -1
            hash_table[slot] = level_count
            levels[level_count] = level
            level_count += 1
        size = size_indices[index]
        cells[hash_table[slot], size, 0] += 1
        cells[hash_table[slot], size, 1] += score
        if score >= best_scores[size]:
            best_counts[size] = best_counts[size] + 1 if score == best_scores[size] else 1
            best_scores[size] = score
    return level_count


def _count_bits_to_drop(levels: np.ndarray, perfect: float, min_bits: int) -> int:
    """Return the smallest number of dropped bits that leaves at most MAX_BINS bins."""
    bits = np.sort((perfect - levels).view(np.int64))
    bit_counts = range(max(1, min_bits), 63)
    return next(count for count in bit_counts if np.count_nonzero(np.diff(bits >> count)) < MAX_BINS)


@dataclass(frozen=True)
class Histogram:
    """Counts that do not depend on how the scores were split into parts. Size 0 is the space's minimum."""

    perfect: float
    dropped_bits: int  # 0 if the levels are the scores themselves.
    levels: np.ndarray  # Ascending.
    counts: np.ndarray  # (levels, sizes)
    sums: np.ndarray  # (levels, sizes), of the scores.
    best_scores: np.ndarray  # (sizes,)
    best_counts: np.ndarray  # (sizes,)

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, size_indices: np.ndarray, size_count: int, perfect: float
    ) -> Self:
        levels = np.empty(MAX_EXACT_LEVELS)
        dropped_bits = 0
        while True:
            cells = np.zeros((MAX_EXACT_LEVELS, size_count, 2))
            best = np.full(size_count, -np.inf), np.zeros(size_count, np.int64)
            level_count = count_cells(scores, size_indices, perfect, dropped_bits, levels, cells, *best)
            if level_count >= 0:
                break
            dropped_bits = _count_bits_to_drop(levels, perfect, dropped_bits)
        counts, sums = np.moveaxis(cells[:level_count], 2, 0)
        return cls(
            perfect, dropped_bits, levels[:level_count], counts.astype(np.int64), sums, *best
        ).normalize_levels()

    def normalize_levels(self) -> Self:
        """Sort the levels and merge equal ones, after binning them if there are too many."""
        levels = self.levels
        dropped_bits = self.dropped_bits
        if dropped_bits or len(np.unique(levels)) > MAX_EXACT_LEVELS:
            dropped_bits = _count_bits_to_drop(levels, self.perfect, dropped_bits)
            levels = _round_to_bin(levels, self.perfect, dropped_bits)
        order = np.argsort(levels, kind="stable")
        levels, starts = np.unique(levels[order], return_index=True)
        counts, sums = (np.add.reduceat(cells[order], starts) for cells in (self.counts, self.sums))
        return replace(self, dropped_bits=dropped_bits, levels=levels, counts=counts, sums=sums)

    def merge_histogram(self, other: Self) -> Self:
        best_scores = np.maximum(self.best_scores, other.best_scores)
        return replace(
            self,
            dropped_bits=max(self.dropped_bits, other.dropped_bits),
            levels=np.r_[self.levels, other.levels],
            counts=np.r_[self.counts, other.counts],
            sums=np.r_[self.sums, other.sums],
            best_scores=best_scores,
            best_counts=np.add(
                *(part.best_counts * (part.best_scores == best_scores) for part in (self, other))
            ),
        ).normalize_levels()

    def pool_sizes(self) -> Self:
        """Return the histogram of all sizes together."""
        best_score = self.best_scores.max(keepdims=True)
        return replace(
            self,
            counts=self.counts.sum(axis=1, keepdims=True),
            sums=self.sums.sum(axis=1, keepdims=True),
            best_scores=best_score,
            best_counts=self.best_counts[self.best_scores == best_score].sum(keepdims=True),
        )

    def to_frame(self, min_size: int) -> pd.DataFrame:
        """Return the columns `size`, `score` and `count`, best first within each size."""
        level, size = np.nonzero(self.counts)
        scores = self.levels[level]
        counts = self.counts[level, size]
        if self.dropped_bits:  # Each size's best score gets its own row, and each bin its mean score.
            best = self.best_scores[size]
            best_counts = self.best_counts[size] * (
                scores == _round_to_bin(best, self.perfect, self.dropped_bits)
            )
            means = (self.sums[level, size] - best_counts * best) / np.maximum(counts - best_counts, 1)
            scores = np.r_[np.minimum(means, np.nextafter(best, -np.inf)), self.best_scores]
            counts = np.r_[counts - best_counts, self.best_counts]
            size = np.r_[size, np.arange(len(self.best_scores))]
        table = pd.DataFrame({"size": size + min_size, "score": scores, "count": counts})[counts > 0]
        return table.sort_values(["size", "score"], ascending=[True, False], ignore_index=True)
