"""A stochastic beam search for small high-scoring subsets, which are too rare for the replicas to visit."""

from collections.abc import Callable
from itertools import batched
from math import ceil

import numpy as np

from svmselect.landscape.base import MAX_TOP_SUBSETS
from svmselect.landscape.estimated import ScoredSubsets
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import FeatureSubsets
from svmselect.landscape.weighting import compute_log_weights
from svmselect.parallel import Runner
from svmselect.preprocessing import standardize_columns
from svmselect.search.limits import estimate_evaluation_seconds

ROUND_COUNT = 25
BEAM_WIDTH_PER_SIZE = 20
BEAM_WIDTH_BY_WEIGHT = 1000
UNIT_SECONDS = 0.3
MERGE_BATCH_SIZE = 16  # Work units.
PREFIX_COUNT = 4  # The first round scores the 0, 1, 2 and 3 strongest items.
MAX_INITIAL_SUBSETS = 200_000
INITIAL_BUDGET_FRACTION = 0.15  # For single items, and again for pairs.
SCREENED_PAIRS_PER_EVALUATION = 1000  # Screening a pair takes a few nanoseconds.
PAIR_BLOCK_SIZE = 1 << 18

type RoundPlan = tuple[Callable[[int], ScoredSubsets], range]  # A job and its work units.


def _rank_within_sizes(counts: np.ndarray) -> np.ndarray:
    """Return, for each element of `counts`, the number of earlier elements that equal it."""
    order = np.argsort(counts, kind="stable")
    return np.argsort(order) - np.searchsorted(counts[order], counts)


def _prune_beam(problem: SearchProblem, subsets: ScoredSubsets, width_factor: int = 1) -> ScoredSubsets:
    """Keep the best subsets overall, the best of each size, and those of highest weight, best first."""
    order = np.lexsort((subsets.counts, -subsets.scores))
    if len(order) <= width_factor * MAX_TOP_SUBSETS:
        return subsets.take_subsets(order)
    counts = subsets.counts[order]
    is_kept = _rank_within_sizes(counts) < width_factor * BEAM_WIDTH_PER_SIZE
    is_kept[: width_factor * MAX_TOP_SUBSETS] = True
    weights = compute_log_weights(problem, subsets.scores[order], counts)
    is_kept[np.argsort(-weights, kind="stable")[: width_factor * BEAM_WIDTH_BY_WEIGHT]] = True
    return subsets.take_subsets(order[is_kept])


def create_beam(problem: SearchProblem) -> ScoredSubsets:
    """Start empty or, under a cost limit, from the cheapest subset, as no visit may be feasible."""
    if problem.cost_limit is None:
        return ScoredSubsets(*FeatureSubsets.from_lists([]), np.zeros(0))
    by_cost = np.argsort(problem.cost_limit.get_item_values(problem.space), kind="stable")
    return _score_and_prune(problem, FeatureSubsets.from_lists([sorted(by_cost[: problem.space.min_count])]))


def merge_into_beam(problem: SearchProblem, beam: ScoredSubsets, subsets: ScoredSubsets) -> ScoredSubsets:
    subsets = subsets.take_subsets(problem.is_feasible(subsets.feature_subsets))
    merged = ScoredSubsets.concatenate_parts([beam, _prune_beam(problem, subsets, width_factor=10)])
    return _prune_beam(problem, merged.take_subsets(merged.feature_subsets.find_unique()[0]))


def _score_and_prune(problem: SearchProblem, subsets: FeatureSubsets) -> ScoredSubsets:
    subsets = subsets.take_subsets(problem.is_feasible(subsets))
    return _prune_beam(problem, ScoredSubsets(*subsets, problem.compute_scores(subsets)))


def _compute_unit_residuals(columns: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Regress `columns` on `fixed` and an intercept, and normalise the residuals to unit norm."""
    basis = np.column_stack([np.ones(len(columns)), fixed])
    residuals = columns - basis @ (np.linalg.pinv(basis) @ columns)
    norms = np.linalg.norm(residuals, axis=0)
    is_nonzero = norms > 1e-9 * np.linalg.norm(columns, axis=0)
    return (residuals / np.where(is_nonzero, norms, np.inf)).astype(np.float32)


def _screen_pairs(problem: SearchProblem, pair_count: int, screening_budget: int) -> FeatureSubsets:
    """Return the `pair_count` pairs with the highest R², among about the first `screening_budget` pairs.

    This finds items that are only informative jointly. An item is represented by its first column.
    """
    space = problem.space
    fixed = standardize_columns(problem.X[:, list(space.get_columns([]))])
    columns = _compute_unit_residuals(standardize_columns(problem.X[:, space.order]), fixed)
    response = problem.data.target.compute_working_response()
    target_correlations = columns.T @ _compute_unit_residuals(response, fixed)
    single_r2 = np.square(target_correlations).sum(axis=1)
    item_count = len(single_r2)
    top_r2 = np.zeros(0, np.float32)
    top_pairs = np.zeros(0, np.int64)  # Encoded as first * item_count + second.
    cutoff = -1.0
    start = 0
    while start < item_count - 1 and screening_budget > 0:
        block = slice(start, start + max(1, PAIR_BLOCK_SIZE // (item_count - start)))
        correlations = columns[:, block].T @ columns[:, start:]
        cross_terms = 2 * correlations * (target_correlations[block] @ target_correlations[start:].T)
        r2 = single_r2[block, None] + single_r2[start:] - cross_terms
        r2 /= np.maximum(1 - correlations * correlations, 1e-4)
        first, second = np.nonzero(np.triu(r2 > cutoff, 1))
        top_r2 = np.r_[top_r2, r2[first, second]]
        top_pairs = np.r_[top_pairs, (start + first) * item_count + start + second]
        if len(top_r2) > 2 * pair_count:
            best = np.argpartition(-top_r2, pair_count)[:pair_count]
            top_r2, top_pairs = top_r2[best], top_pairs[best]
            cutoff = top_r2.min()
        screening_budget -= r2.size
        start = block.stop
    top_pairs = np.sort(top_pairs[np.argsort(-top_r2, kind="stable")[:pair_count]])
    return FeatureSubsets.from_rows(np.column_stack(np.divmod(top_pairs, item_count)))


def _plan_first_round(problem: SearchProblem, budget: int) -> RoundPlan:
    """Score the strongest items, alone and together, and the screened pairs."""
    space = problem.space
    subset_count = min(int(INITIAL_BUDGET_FRACTION * budget), MAX_INITIAL_SUBSETS)
    prefixes = [range(min(size, space.max_count)) for size in range(PREFIX_COUNT)]
    subsets = FeatureSubsets.from_lists(
        [*prefixes, *([item] for item in range(min(subset_count, len(space.free))))]
    )
    if space.max_count > 1:
        pairs = _screen_pairs(problem, subset_count, SCREENED_PAIRS_PER_EVALUATION * budget)
        subsets = FeatureSubsets.concatenate_parts([subsets, pairs])
    if space.min_count > 1:  # Pad to the minimum size with the strongest items.
        subsets = FeatureSubsets.from_lists(
            [
                [*dict.fromkeys([*items, *range(space.min_count)])][: max(len(items), space.min_count)]
                for items in subsets.to_lists()
            ]
        )
    subsets = subsets.take_subsets(subsets.counts >= space.min_count).sort_items()
    unit_size = max(1, min(ceil(len(subsets.counts) / 2), int(UNIT_SECONDS / problem.seconds_per_subset)))

    def score_unit(start: int) -> ScoredSubsets:
        return _score_and_prune(problem, subsets.take_subsets(slice(start, start + unit_size)))

    return score_unit, range(0, len(subsets.counts), unit_size)


def _mutate_subsets(
    problem: SearchProblem, parents: FeatureSubsets, rng: np.random.Generator
) -> FeatureSubsets:
    """Add, swap or drop one random item of each parent, within the size limits."""
    space = problem.space
    counts = parents.counts
    rows = np.arange(len(counts))
    move_draws = rng.random(len(rows))
    width = min(space.max_count, counts.max() + 1)
    items = parents.pad_items(width).items[:, :width].copy()
    new_items = rng.integers(len(space.free), size=len(rows))
    is_new = ~((items == new_items[:, None]) & FeatureSubsets(items, counts).get_used_mask()).any(axis=1)
    adds = is_new & (counts < space.max_count) & ((move_draws < 0.5) | (counts == 0))
    drops = ~adds & (counts > space.min_count) & ((move_draws > 0.9) | ~is_new)
    is_changed = is_new | drops
    indices = np.where(adds, counts, (rng.random(len(rows)) * counts).astype(int))
    replacements = np.where(drops, items[rows, counts - 1], new_items)
    items[rows[is_changed], indices[is_changed]] = replacements[is_changed]
    return FeatureSubsets(items, (counts + adds - drops).astype(np.int32)).sort_items()


def _plan_mutation_round(
    problem: SearchProblem, beam: ScoredSubsets, round_index: int, budget: int
) -> RoundPlan:
    """Score mutations of the `beam`, favouring small parents that rank high within their size."""
    space = problem.space
    single_count = min(len(space.free), INITIAL_BUDGET_FRACTION * budget)
    subset_count = int((1 - INITIAL_BUDGET_FRACTION) * budget - single_count - PREFIX_COUNT) // (
        ROUND_COUNT - 1
    )
    unit_count = min(
        subset_count, max(2, int(subset_count * estimate_evaluation_seconds(problem) / UNIT_SECONDS))
    )
    is_eligible = beam.counts <= max(beam.counts[0], space.min_count + 3)
    weights = (
        is_eligible
        / (1.0 + _rank_within_sizes(beam.counts)) ** 1.5
        / (3.0 + beam.counts - space.min_count) ** 2
    )
    probabilities = weights / weights.sum() * 0.8
    probabilities[0] += 0.2  # The best subset.

    def score_unit(unit: int) -> ScoredSubsets:
        rng = np.random.default_rng([problem.seed, round_index, unit, 1])
        parents = beam.feature_subsets.take_subsets(
            rng.choice(len(weights), subset_count // unit_count, p=probabilities)
        )
        children = _mutate_subsets(problem, parents, rng)
        return _score_and_prune(problem, children.take_subsets(children.argsort_unique()))

    return score_unit, range(unit_count)


def run_round(
    problem: SearchProblem, beam: ScoredSubsets, round_index: int, budget: int, runner: Runner
) -> ScoredSubsets:
    """Return the `beam` after one round. `budget` is the evaluation count of all `ROUND_COUNT` rounds."""
    if round_index == 0:
        job, units = _plan_first_round(problem, budget)
    else:
        job, units = _plan_mutation_round(problem, beam, round_index, budget)
    results = runner.map_units(job, units, problem.learner.is_compiled)
    for batch in batched(results, MERGE_BATCH_SIZE, strict=False):
        beam = merge_into_beam(problem, beam, ScoredSubsets.concatenate_parts(batch))
    return beam
