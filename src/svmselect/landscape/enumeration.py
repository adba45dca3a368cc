"""Kernels that enumerate, hash and count subsets of numbered items.

Subsets are in depth-first order: (0), (0 1), (0 1 2), (0 2), (1), ... A subset's rank is its index in that
order. `subtree_sizes[d, i]` counts the subsets that have d given items, followed only by items from i on.
"""

import numpy as np

from svmselect.simd.jit import inlined, kernel, routine
from svmselect.simd.lanes import Pointer, get_pointer

MAX_STEP_COUNT = 16  # Advancing by more ranks is slower than unranking.


@routine
def _unrank_subset(subtree_sizes: np.ndarray, min_count: int, rank: int, items: Pointer) -> int:
    """Write the subset at `rank` to `items`, and return its item count."""
    depth = item = 0
    while depth < min_count or rank > 0:
        # Skip whole subtrees by bisection, because there may be thousands of items.
        remaining = subtree_sizes[depth, item] - rank + (depth >= min_count)
        low, high = item, subtree_sizes.shape[1] - 1
        while high - low > 1:
            middle = (low + high) // 2
            if subtree_sizes[depth, middle] >= remaining:
                low = middle
            else:
                high = middle
        rank = subtree_sizes[depth, low] - remaining
        items[depth] = low
        depth += 1
        item = low + 1
    return depth


@inlined
def _advance_subset(
    items: Pointer, selected_count: int, min_count: int, max_count: int, item_count: int
) -> tuple[int, int]:
    """Replace `items` with the next subset. Return the length of the unchanged prefix, and the new count."""
    item = items[selected_count - 1] + 1 if selected_count else 0
    while selected_count == max_count or item + max(1, min_count - selected_count) > item_count:
        selected_count -= 1
        item = items[selected_count] + 1
    prefix_length = selected_count
    while selected_count == prefix_length or selected_count < min_count:
        items[selected_count] = item
        selected_count += 1
        item += 1
    return prefix_length, selected_count


@kernel
def write_items(
    subtree_sizes: np.ndarray, min_count: int, ranks: np.ndarray, items: np.ndarray, counts: np.ndarray
) -> None:
    """Write the subsets at `ranks` to `items` (ranks, max_count) and `counts`."""
    max_count, item_count = items.shape[1], subtree_sizes.shape[1] - 1
    for index in range(len(ranks)):
        row = get_pointer(items, 1) + index * max_count
        step_count = ranks[index] - ranks[index - 1] if index else 0
        if not 0 < step_count <= MAX_STEP_COUNT:
            counts[index] = _unrank_subset(subtree_sizes, min_count, ranks[index], row)
            continue
        selected_count = np.int64(counts[index - 1])
        for depth in range(selected_count):
            row[depth] = row[depth - max_count]
        for _ in range(step_count):
            selected_count = _advance_subset(row, selected_count, min_count, max_count, item_count)[1]
        counts[index] = selected_count


@kernel
def write_range_sums(
    subtree_sizes: np.ndarray, min_count: int, first_rank: int, item_buffer: np.ndarray,
    item_values: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    """Write the sum of `item_values` over each subset from `first_rank` on."""
    items = get_pointer(item_buffer, 1)
    prefix_sums = np.zeros(len(item_buffer) + 1)
    prefix_length = 0
    selected_count = _unrank_subset(subtree_sizes, min_count, first_rank, items)
    for index in range(len(sums)):
        if index:
            prefix_length, selected_count = _advance_subset(
                items, selected_count, min_count, len(item_buffer), len(item_values)
            )
        for depth in range(prefix_length, selected_count):
            prefix_sums[depth + 1] = prefix_sums[depth] + item_values[items[depth]]
        sums[index] = prefix_sums[selected_count]


@kernel
def write_range_sizes(
    subtree_sizes: np.ndarray, min_count: int, first_rank: int, item_buffer: np.ndarray, sizes: np.ndarray
) -> None:
    """Write the item count, less `min_count`, of each subset from `first_rank` on."""
    items = get_pointer(item_buffer, 1)
    max_count, item_count = len(item_buffer), subtree_sizes.shape[1] - 1
    selected_count = _unrank_subset(subtree_sizes, min_count, first_rank, items)
    for index in range(len(sizes)):
        if index:
            selected_count = _advance_subset(items, selected_count, min_count, max_count, item_count)[1]
        sizes[index] = selected_count - min_count


@kernel
def write_range_columns(
    subtree_sizes: np.ndarray, min_count: int, first_rank: int, item_buffer: np.ndarray,
    fixed_columns: np.ndarray, item_columns: np.ndarray, item_starts: np.ndarray,
    columns: np.ndarray, sizes: np.ndarray, shared_counts: np.ndarray,
) -> None:  # fmt: skip
    """Do `write_items` and `write_columns` in one pass, for the subsets from `first_rank` on."""
    max_count, item_count = len(item_buffer), subtree_sizes.shape[1] - 1
    items = get_pointer(item_buffer, 1)
    width = columns.shape[1]
    prefix_widths = np.full(max_count + 1, len(fixed_columns))
    prefix_length = 0
    selected_count = _unrank_subset(subtree_sizes, min_count, first_rank, items)
    for index in range(len(sizes)):
        row = get_pointer(columns, 1) + index * width
        if index:
            prefix_length, selected_count = _advance_subset(
                items, selected_count, min_count, max_count, item_count
            )
            for position in range(width):
                row[position] = row[position - width]
        else:
            for position in range(len(fixed_columns)):
                row[position] = fixed_columns[position]
        size = prefix_widths[prefix_length]
        shared_counts[index] = size if index else 0
        for depth in range(prefix_length, selected_count):
            for position in range(item_starts[item_buffer[depth]], item_starts[item_buffer[depth] + 1]):
                row[size] = item_columns[position]
                size += 1
            prefix_widths[depth + 1] = size
        sizes[index] = size
    shared_counts[len(sizes)] = 0


@kernel
def write_columns(
    items: np.ndarray, counts: np.ndarray,
    fixed_columns: np.ndarray, item_columns: np.ndarray, item_starts: np.ndarray,
    columns: np.ndarray, sizes: np.ndarray, shared_counts: np.ndarray,
) -> None:  # fmt: skip
    """Write each subset's columns: `fixed_columns`, then each item's slice of `item_columns`."""
    max_count = items.shape[1]
    prefix_widths = np.full(max_count + 1, len(fixed_columns))
    for index in range(len(items)):
        prefix_length = min(counts[index], counts[index - 1]) if index else 0
        # Loops of fixed length avoid branch mispredictions.
        for depth in range(max_count):
            is_changed = items[index, depth] != items[index - 1, depth]
            prefix_length = min(prefix_length, depth if is_changed else max_count)
        if index:
            for position in range(columns.shape[1]):
                columns[index, position] = columns[index - 1, position]
        else:
            for position in range(len(fixed_columns)):
                columns[0, position] = fixed_columns[position]
        size = prefix_widths[prefix_length]
        for depth in range(prefix_length, counts[index]):
            for position in range(item_starts[items[index, depth]], item_starts[items[index, depth] + 1]):
                columns[index, size] = item_columns[position]
                size += 1
            prefix_widths[depth + 1] = size
        sizes[index] = size
        shared_counts[index] = prefix_widths[prefix_length] if index else 0
    shared_counts[len(items)] = 0


@kernel
def accumulate_statistics(
    items: np.ndarray, counts: np.ndarray, weights: np.ndarray, scores: np.ndarray,
    singles: np.ndarray, pairs: np.ndarray,
) -> None:  # fmt: skip
    """Add each subset's weight, and its weighted score, to `singles` and `pairs` of an `ItemStatistics`.

    Consecutive subsets with a common prefix are summed first, so the prefix is updated once.
    """
    pending = np.zeros((items.shape[1] + 1, 2))
    depth = 0
    for index in range(len(items) + 1):
        selected_count = counts[index] if index < len(items) else 0
        prefix_length = 0
        while prefix_length < min(selected_count, depth):
            if items[index, prefix_length] != items[index - 1, prefix_length]:
                break
            prefix_length += 1
        while depth > prefix_length:
            item = items[index - 1, depth - 1]
            weight, score_sum = pending[depth, 0], pending[depth, 1]
            pending[depth, 0] = pending[depth, 1] = 0.0
            depth -= 1
            pending[depth, 0] += weight
            pending[depth, 1] += score_sum
            singles[item, 0] += weight
            singles[item, 1] += score_sum
            for earlier in range(depth if item < len(pairs) else 0):
                cell = get_pointer(pairs, 2) + (items[index - 1, earlier] * len(pairs) + item) * 2
                cell[0] += weight
                cell[1] += score_sum
        if index < len(items):
            depth = selected_count
            pending[depth, 0] += weights[index]
            pending[depth, 1] += weights[index] * scores[index]


@kernel
def mark_supersets(
    items: np.ndarray, counts: np.ndarray, parts: np.ndarray, part_counts: np.ndarray,
    part_starts: np.ndarray, is_superset: np.ndarray,
) -> None:  # fmt: skip
    """Mark the subsets that contain a row of `parts`. Rows with first item i begin at `part_starts[i]`."""
    last_subset_by_item = np.full(len(part_starts), -1)
    for index in range(len(items)):
        for depth in range(counts[index]):
            last_subset_by_item[items[index, depth]] = index
        is_found = False
        depth = 0
        while depth < counts[index] and not is_found:
            for part in range(part_starts[items[index, depth]], part_starts[items[index, depth] + 1]):
                matched = 1
                while matched < part_counts[part] and last_subset_by_item[parts[part, matched]] == index:
                    matched += 1
                if matched == part_counts[part]:
                    is_found = True
                    break
            depth += 1
        is_superset[index] = is_found


@inlined
def _hash_index(index: int, stream: int) -> np.uint64:
    """Apply SplitMix64 (Steele et al. 2014)."""
    value = np.uint64(index) + np.uint64(stream + 1) * np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inlined
def hash_to_uniform(index: int, stream: int) -> float:
    """Return a pseudorandom number in (0, 1) that depends only on the arguments."""
    return float((np.int64(_hash_index(index, stream) >> np.uint64(12)) + 0.5) * 2.0**-52)


@kernel
def write_hashes(items: np.ndarray, counts: np.ndarray, hashes: np.ndarray) -> None:
    for index in range(len(counts)):
        hash_sum = np.uint64(0)
        for depth in range(counts[index]):
            hash_sum += _hash_index(items[index, depth], 0)
        hashes[index] = hash_sum


def hash_subsets(items: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each subset's 64-bit hash: the sum of its items' hashes."""
    hashes = np.empty(len(counts), np.uint64)
    write_hashes(np.ascontiguousarray(items), counts, hashes)
    return hashes


def hash_indices(indices: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each index. The indices with the lowest hashes are a uniform sample."""
    return hash_subsets(indices[:, None], np.ones(len(indices), np.int32))
