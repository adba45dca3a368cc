"""The subsets that a search covers, their ranks, and sums over them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import gammaln, logsumexp, softmax

from svmselect.errors import InputError, format_count, format_list, format_suggestion
from svmselect.landscape import enumeration
from svmselect.solvers.problems import ColumnSubsets

type Columns = tuple[int, ...]
type Feature = Columns  # One column, or a group that is selected as a whole.


class FeatureSubsets(NamedTuple):
    """Subsets of a `SubsetSpace`, each given by its items."""

    items: np.ndarray  # (subsets, width) int32. A row ascends, and is valid up to its count.
    counts: np.ndarray  # (subsets,) int32

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        items = np.array(list(zip_longest(*lists, fillvalue=0)), np.int32)
        return cls(items.reshape(len(items), len(lists)).T.copy(), np.array(list(map(len, lists)), np.int32))

    @classmethod
    def from_rows(cls, items: np.ndarray) -> Self:
        """Build subsets of one size from the rows of `items`."""
        return cls(items.astype(np.int32, order="C"), np.full(len(items), items.shape[1], np.int32))

    @classmethod
    def concatenate_parts(cls, parts: Sequence[FeatureSubsets]) -> Self:
        width = max(part.items.shape[1] for part in parts)
        items = np.concatenate([part.pad_items(width).items for part in parts])
        return cls(items, np.concatenate([part.counts for part in parts]))

    def pad_items(self, width: int) -> Self:
        if width <= self.items.shape[1]:
            return self
        return type(self)(np.pad(self.items, ((0, 0), (0, width - self.items.shape[1]))), self.counts)

    def get_used_mask(self) -> np.ndarray:
        return np.arange(self.items.shape[1]) < self.counts[:, None]

    def take_subsets(self, indices: np.ndarray | slice | list[Any]) -> Self:
        return type(self)(self.items[indices], self.counts[indices])

    def sort_items(self) -> Self:
        """Sort each row, and fill it with zeros past its count."""
        is_used = self.get_used_mask()[:, : self.counts.max(initial=0)]
        items = np.sort(np.where(is_used, self.items[:, : is_used.shape[1]], np.iinfo(np.int32).max))
        return type(self)(items * is_used, self.counts)

    def find_unique(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `index` and `inverse` of `np.unique`, comparing subsets by their 64-bit hashes."""
        return np.unique(enumeration.hash_subsets(*self), return_index=True, return_inverse=True)[1:]

    def argsort_unique(self) -> np.ndarray:
        """Return the first index of each distinct subset, in depth-first order."""
        indices = self.find_unique()[0]
        return indices[np.lexsort([indices, *((self.items + 1) * self.get_used_mask())[indices].T[::-1]])]

    def to_indicator_matrix(self, item_count: int) -> sparse.csr_array:
        """Return a (subsets, item_count) matrix with a 1 for each item of each subset."""
        row_starts = np.r_[0, np.cumsum(self.counts)]
        parts = np.ones(row_starts[-1]), self.items[self.get_used_mask()], row_starts
        return sparse.csr_array(parts, (len(self.counts), item_count))

    def to_lists(self) -> list[list[int]]:
        return [row[:count].tolist() for row, count in zip(self.items, self.counts, strict=True)]


@dataclass(frozen=True)
class ItemStatistics:
    """The number of subsets and the sum of their scores, along the last axis."""

    total: np.ndarray  # (2,)
    singles: np.ndarray  # (items, 2), over the subsets that have the item.
    pairs: np.ndarray  # (paired, paired, 2), for the first items only, above the diagonal.

    @classmethod
    def create_empty(cls, item_count: int, max_paired_items: int) -> Self:
        paired_count = min(item_count, max_paired_items)
        return cls(np.zeros(2), np.zeros((item_count, 2)), np.zeros((paired_count, paired_count, 2)))

    def add_subsets(
        self, subsets: FeatureSubsets, scores: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        weights = np.ones(len(scores)) if weights is None else weights
        self.total[:] += weights.sum(), (weights * scores).sum()
        enumeration.accumulate_statistics(*subsets, weights, scores, self.singles, self.pairs)
        return self

    def merge_statistics(self, other: Self) -> Self:
        return type(self)(self.total + other.total, self.singles + other.singles, self.pairs + other.pairs)


@dataclass(frozen=True)
class SubsetSpace:
    """Every subset of `min_size` to `max_size` features that includes the `fixed` ones.

    An *item* is an index into `free`. A subset's *size* counts its features, and its *count* only its items.
    Subsets are ranked depth first over the items; see `enumeration`.
    """

    fixed: tuple[Feature, ...]
    free: tuple[Feature, ...]
    min_size: int
    max_size: int

    @property
    def min_count(self) -> int:
        return max(0, self.min_size - len(self.fixed))

    @property
    def max_count(self) -> int:
        return self.max_size - len(self.fixed)

    @cached_property
    def counts_by_size(self) -> dict[int, int]:
        subset_counts = {}
        subset_count = math.comb(len(self.free), self.min_count)
        for selected_count in range(self.min_count, self.max_count + 1):
            subset_counts[len(self.fixed) + selected_count] = subset_count
            subset_count = subset_count * (len(self.free) - selected_count) // (selected_count + 1)
        return subset_counts

    @cached_property
    def n_subsets(self) -> int:
        return sum(self.counts_by_size.values())

    @cached_property
    def log_counts(self) -> np.ndarray:
        """The logarithms of `counts_by_size`, which are fast to compute for any number of items."""
        counts = np.arange(self.min_count, self.max_count + 1)
        return gammaln(len(self.free) + 1) - gammaln(counts + 1) - gammaln(len(self.free) - counts + 1)

    @property
    def log10_subsets(self) -> float:
        return float(logsumexp(self.log_counts) / np.log(10))

    @cached_property
    def mean_width(self) -> float:
        """The mean number of columns in a subset, rounded so that it is the same on every machine."""
        fixed_columns, item_columns, _ = self._column_layout
        mean_count = self.min_count + softmax(self.log_counts) @ np.arange(len(self.log_counts))
        return round(float(len(fixed_columns) + mean_count * len(item_columns) / max(1, len(self.free))), 6)

    @cached_property
    def order(self) -> np.ndarray:
        """Each item's first column, from which `reorder_items` restores the order of the items."""
        return np.array([feature[0] for feature in self.free], int)

    @cached_property
    def _subtree_sizes(self) -> np.ndarray:
        """See `enumeration`. Entries that no subset reaches may overflow."""
        sizes = np.zeros((self.max_count + 2, len(self.free) + 1), np.int64)
        for depth in range(self.max_count, -1, -1):
            sizes[depth, :-1] = np.cumsum(sizes[depth + 1, :0:-1])[::-1]
            sizes[depth] += depth >= self.min_count
        return sizes

    @cached_property
    def _column_layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The fixed columns, the concatenated columns of the items, and each item's start among them."""
        fixed_columns, item_columns = (
            np.array([column for feature in features for column in feature], np.int32)
            for features in (self.fixed, self.free)
        )
        return fixed_columns, item_columns, np.cumsum([0, *map(len, self.free)])

    @cached_property
    def _max_widths(self) -> np.ndarray:
        """The maximum number of columns in a subset, by item count."""
        return np.cumsum([sum(map(len, self.fixed)), *sorted(map(len, self.free), reverse=True)])

    def _allocate_batch(self, subset_count: int, max_count: int) -> ColumnSubsets:
        columns = np.empty((subset_count, self._max_widths[max_count]), np.int32)
        return ColumnSubsets(columns, np.empty(subset_count, np.int32), np.empty(subset_count + 1, np.int32))

    def _locate_rank(self, rank: int) -> tuple[np.ndarray, int, int, np.ndarray]:
        """Return the leading arguments of the kernels that enumerate a range from `rank`."""
        return self._subtree_sizes, self.min_count, int(rank), np.empty(self.max_count, np.int32)

    def get_sizes(self, counts: np.ndarray) -> np.ndarray:
        return counts.astype(int) + len(self.fixed)

    def get_columns(self, items: Iterable[int]) -> Columns:
        """Return one subset's columns, in ascending order."""
        features = (*self.fixed, *(self.free[item] for item in items))
        return tuple(sorted(column for feature in features for column in feature))

    def get_items(self, columns: Iterable[int]) -> list[int]:
        """Return the items of the subset that has exactly `columns`."""
        requested = set(columns)
        items = [item for item, feature in enumerate(self.free) if feature[0] in requested]
        if set(self.get_columns(items)) != requested:
            raise InputError("That subset is not in the search: it lacks a fixed feature or splits a group.")
        if not self.min_count <= len(items) <= self.max_count:
            raise InputError(
                f"That subset is not in the search, which covers {self.min_size} to {self.max_size} features."
            )
        return items

    def find_features(self, columns: Iterable[int]) -> list[Feature]:
        """Return the fixed and free features that have any of `columns`."""
        requested = set(columns)
        return [feature for feature in (*self.fixed, *self.free) if not requested.isdisjoint(feature)]

    def unrank_subsets(self, ranks: np.ndarray) -> FeatureSubsets:
        items = np.zeros((len(ranks), self.max_count), np.int32)
        counts = np.empty(len(ranks), np.int32)
        enumeration.write_items(self._subtree_sizes, self.min_count, np.array(ranks, np.int64), items, counts)
        return FeatureSubsets(items, counts)

    def compute_ranks(self, subsets: FeatureSubsets) -> np.ndarray:
        depths = np.arange(subsets.items.shape[1])
        items = np.where(subsets.get_used_mask(), subsets.items, 0)
        first_items = np.c_[np.zeros(len(items), int), items + 1][:, :-1]
        skipped_subset_counts = self._subtree_sizes[depths, first_items] - self._subtree_sizes[depths, items]
        return (skipped_subset_counts + (depths >= self.min_count)).sum(axis=1, where=subsets.get_used_mask())

    def to_column_subsets(self, subsets: FeatureSubsets) -> ColumnSubsets:
        batch = self._allocate_batch(len(subsets.counts), subsets.counts.max(initial=0))
        enumeration.write_columns(*subsets, *self._column_layout, *batch)
        return batch

    def iterate_batches(self, first_rank: int, length: int, batch_size: int) -> Iterator[ColumnSubsets]:
        """Yield `length` subsets from `first_rank` on. Each batch overwrites the previous one."""
        columns, sizes, shared_counts = self._allocate_batch(min(length, batch_size), self.max_count)
        for start in range(first_rank, first_rank + length, batch_size):
            subset_count = min(batch_size, first_rank + length - start)
            batch = ColumnSubsets(
                columns[:subset_count], sizes[:subset_count], shared_counts[: subset_count + 1]
            )
            enumeration.write_range_columns(*self._locate_rank(start), *self._column_layout, *batch)
            yield batch

    def reduce_by_item(self, column_values: np.ndarray, operation: np.ufunc = np.add) -> np.ndarray:
        _, item_columns, item_starts = self._column_layout
        return operation.reduceat(column_values[item_columns], item_starts[:-1])

    def sum_over_range(self, item_values: np.ndarray, first_rank: int, length: int) -> np.ndarray:
        """Return the sum of `item_values` over each of `length` subsets from `first_rank` on."""
        sums = np.empty(length)
        enumeration.write_range_sums(*self._locate_rank(first_rank), item_values, sums)
        return sums

    def list_size_indices(self, first_rank: int, length: int) -> np.ndarray:
        """Return the size, less the minimum size, of each of `length` subsets from `first_rank` on."""
        size_indices = np.empty(length, np.uint8)
        enumeration.write_range_sizes(*self._locate_rank(first_rank), size_indices)
        return size_indices

    def draw_sample(self, count: int, rng: np.random.Generator) -> FeatureSubsets:
        """Draw `count` subsets uniformly, or return all of them if there are no more."""
        if self.n_subsets < 2**62:
            return self.unrank_subsets(
                np.sort(rng.choice(self.n_subsets, min(count, self.n_subsets), replace=False))
            )
        fractions = [subset_count / self.n_subsets for subset_count in self.counts_by_size.values()]
        sizes = self.min_count + rng.choice(len(fractions), count, p=fractions)
        return FeatureSubsets.from_lists(
            [np.sort(rng.choice(len(self.free), size, replace=False)).tolist() for size in sizes]
        )

    def reorder_items(self, order: np.ndarray) -> Self:
        """Return the same subsets, with the items' first columns in `order`."""
        if np.array_equal(order, self.order):
            return self
        feature_by_first_column = {feature[0]: feature for feature in self.free}
        return replace(self, free=tuple(feature_by_first_column[column] for column in order.tolist()))


def get_column_indices(features: Iterable[int | str], names: Sequence[str]) -> Columns:
    """Look up columns by index or by name."""
    indices = []
    for feature in features:
        if isinstance(feature, str):
            if feature not in names:
                raise InputError(f"There is no feature {feature!r}. {format_suggestion(feature, names)}")
            indices.append(names.index(feature))
        elif isinstance(feature, Integral) and not isinstance(feature, bool) and 0 <= feature < len(names):
            indices.append(int(feature))
        else:
            raise InputError(
                f"{feature!r} is neither a feature's name nor an index from 0 to {len(names) - 1}."
            )
    return tuple(indices)


def to_feature_list(features: Iterable[int | str] | int | str | None) -> list[int | str]:
    """Accept None, one name or index, or an iterable of them."""
    if isinstance(features, str | int | np.integer):
        return [features]
    return [] if features is None else list(features)


def _build_features(names: Sequence[str], groups: Iterable[Iterable[int | str]]) -> list[Feature]:
    """Return `groups` and a feature for each other column, in column order."""
    features = [tuple(sorted(get_column_indices(group, names))) for group in groups]
    use_counts = Counter(column for feature in features for column in feature)
    if repeated := [names[column] for column, count in use_counts.items() if count > 1]:
        raise InputError(f"Feature groups must not overlap, but they repeat {format_list(repeated)}.")
    ungrouped = [(column,) for column in range(len(names)) if column not in use_counts]
    return sorted([*filter(None, features), *ungrouped])


def build_space(
    names: Sequence[str],
    min_features: int = 1,
    max_features: int | None = None,
    fixed: Iterable[int | str] | None = None,
    groups: Iterable[Iterable[int | str]] | None = None,
) -> SubsetSpace:
    """Build a space over the columns `names`. Sizes include `fixed`, and count a group as one feature."""
    features = _build_features(names, [] if groups is None else groups)
    fixed_columns = set(get_column_indices(to_feature_list(fixed), names))
    fixed_features = tuple(feature for feature in features if not fixed_columns.isdisjoint(feature))
    free_features = tuple(feature for feature in features if fixed_columns.isdisjoint(feature))
    max_features = len(features) if max_features is None else max_features
    for label, size in (("minimum", min_features), ("maximum", max_features)):
        if not isinstance(size, Integral) or size < 1:
            raise InputError(
                f"The {label} number of features must be a whole number from 1 up, not {size!r}."
            )
    min_size = max(int(min_features), len(fixed_features))
    max_size = min(int(max_features), len(features))
    if min_size > max_size:
        raise InputError(
            f"No subset fits: it would need at least {format_count(min_size, 'feature')}, counting "
            f"{len(fixed_features)} fixed, and at most {max_size}, out of {len(features)}."
        )
    return SubsetSpace(fixed_features, free_features, min_size, max_size)
