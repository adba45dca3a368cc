"""The effect of each feature, and of each pair of features, on the score."""

import numpy as np
import pandas as pd
from scipy import sparse

from svmselect.exploration.weights import MAX_SAMPLED_SUBSETS, has_weights, sample_weights
from svmselect.landscape.base import Landscape
from svmselect.landscape.enumeration import hash_indices, hash_subsets
from svmselect.landscape.space import FeatureSubsets
from svmselect.landscape.weighting import standardize_scores
from svmselect.selection.panel.posterior import SubsetPosterior
from svmselect.validation.permutation import compute_baseline_score

REDUNDANT = "redundant"
TOGETHER = "together"
MIN_NEEDED_INCLUSION = 0.95
MAX_SWAP_CONTEXTS = 2000  # Each may have to be scored.

# Differences between scores, in standard errors of one score.
MIN_NOTICEABLE_DIFFERENCE = 0.5
MIN_CLEAR_DIFFERENCE = 1.0


def _compute_mean_scores(landscape: Landscape, sums: np.ndarray) -> np.ndarray:
    """Divide score sums by counts, as in `ItemStatistics`. The mean of too few subsets is NaN."""
    means = np.full(sums.shape[:-1], np.nan)
    return np.divide(sums[..., 1], sums[..., 0], out=means, where=sums[..., 0] > landscape.min_reliable_count)


def _subtract_scores(
    landscape: Landscape, scores: np.ndarray | float, others: np.ndarray | float
) -> np.ndarray:
    """Return `scores - others`, in standard errors of one score."""
    problem = landscape.problem
    return standardize_scores(problem, np.asarray(scores)) - standardize_scores(problem, np.asarray(others))


def _mark_needed(landscape: Landscape, weighted: SubsetPosterior, within: float) -> np.ndarray:
    """Mark the items without which every subset is clearly worse."""
    good_subsets = landscape.find_good(within).statistics
    is_needed = (good_subsets.singles[:, 0] >= good_subsets.total[0] * (1 - 1e-12)) & (
        weighted.inclusion >= MIN_NEEDED_INCLUSION
    )
    is_needed &= landscape.space.min_count < len(is_needed)  # Otherwise no subset lacks the item.
    indicators = weighted.feature_subsets.to_indicator_matrix(len(is_needed))
    for item in np.flatnonzero(is_needed):
        scores_without = weighted.scores[indicators[:, [item]].toarray().ravel() == 0]
        if len(scores_without):  # The sample has none only if they all have a negligible weight.
            difference = _subtract_scores(landscape, landscape.best_score, scores_without.max())
            is_needed[item] = difference >= MIN_CLEAR_DIFFERENCE
    return is_needed


def _compute_weight_ranges(landscape: Landscape, within: float) -> np.ndarray:
    """Return each column's minimum and maximum weight in the good subsets, if a model has one output."""
    ranges = np.full((2, len(landscape.problem.names)), np.nan)
    if has_weights(landscape) and len(landscape.problem.data.target.class_labels) <= 2:
        columns, values = sample_weights(landscape, within, MAX_SAMPLED_SUBSETS)
        values[abs(values) < 1e-9 * np.nanmax(abs(values))] = 0
        ranges[:, columns] = np.nanmin(values[:, 0], axis=0), np.nanmax(values[:, 0], axis=0)
    return ranges


def feature_table(landscape: Landscape, within: float = 0.0) -> pd.DataFrame:
    """Describe each feature's role in the subsets.

    Parameters
    ----------
    landscape : Landscape
    within : float
        A subset is good if its score is at most this far below the best.

    Returns
    -------
    DataFrame
        One row for each `feature`, the most frequent in good subsets first.

        - `inclusion`: its fraction of the weight of all subsets, from which the panel is selected.
        - `share`, `base_rate`: the fraction of the good subsets, and of all subsets, that have it.
        - `share_stderr`: only from Monte Carlo, where all these columns are estimates.
        - `effect`: the mean score of the subsets with it, minus that of the subsets without it.
        - `needed`: whether every good subset has it, its inclusion is at least 0.95, and the best subset
          without it is a standard error worse. It is False for a fixed feature.
        - `weight_min`, `weight_max`, `sign`: over a sample of the good subsets that have it. They are
          empty for a nonlinear model, and for more than two classes.
    """
    space = landscape.space
    overall = landscape.statistics
    good_subsets = landscape.find_good(within)
    weighted = SubsetPosterior(landscape)
    features = (*space.free, *space.fixed)
    fixed_ones = np.ones(len(space.fixed))
    mean_with = _compute_mean_scores(landscape, overall.singles)
    mean_without = _compute_mean_scores(landscape, overall.total - overall.singles)
    table = pd.DataFrame(
        {
            "feature": landscape.get_labels(features),
            "inclusion": np.r_[weighted.inclusion, fixed_ones],
            "share": np.r_[good_subsets.statistics.singles[:, 0] / good_subsets.count, fixed_ones],
            "base_rate": np.r_[overall.singles[:, 0] / overall.total[0], fixed_ones],
            "effect": np.r_[mean_with - mean_without, fixed_ones * np.nan],
            "needed": np.r_[_mark_needed(landscape, weighted, within), fixed_ones == 0],
        }
    )
    if good_subsets.fraction_stderr is not None:
        table.insert(3, "share_stderr", np.r_[good_subsets.fraction_stderr, 0 * fixed_ones])
    column_min, column_max = _compute_weight_ranges(landscape, within)
    table["weight_min"] = low = np.array([column_min[list(feature)].min() for feature in features])
    table["weight_max"] = high = np.array([column_max[list(feature)].max() for feature in features])
    table["sign"] = np.select([(low < 0) & (high > 0), high > 0, low < 0], ["both", "+", "-"], "")
    return table.sort_values(["share", "effect"], ascending=False, kind="stable", ignore_index=True)


def _compute_pair_gains(landscape: Landscape) -> pd.DataFrame:
    """Compare the mean scores of the subsets with one, both and neither of each pair of items."""
    overall = landscape.statistics
    first, second = np.triu_indices(len(overall.pairs), 1)
    with_first, with_second, with_both = (
        overall.singles[first],
        overall.singles[second],
        overall.pairs[first, second],
    )
    neither = _compute_mean_scores(landscape, overall.total - with_first - with_second + with_both)
    table = pd.DataFrame({"first": first, "second": second, "mean_neither": neither})
    table["gain_first"] = _compute_mean_scores(landscape, with_first - with_both) - neither
    table["gain_second"] = _compute_mean_scores(landscape, with_second - with_both) - neither
    table["gain_both"] = _compute_mean_scores(landscape, with_both) - neither
    table["interaction"] = table["gain_both"] - table["gain_first"] - table["gain_second"]
    return table


def _count_swaps(landscape: Landscape, within: float, baseline: float) -> sparse.csr_array:
    """Count, for each pair of items, the contexts that either one completes to a good subset.

    A context is a good subset minus one item. It counts only if it is noticeably worse by itself.
    """
    good_subsets = landscape.find_good(within)
    subsets = good_subsets.sample
    rows, positions = np.nonzero(subsets.get_used_mask())
    items = subsets.items[rows, positions]
    context_hashes = hash_subsets(*subsets)[rows] - hash_indices(items)
    _, first_indices, contexts, counts = np.unique(
        context_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    shared = np.flatnonzero(counts > 1)[:MAX_SWAP_CONTEXTS]  # The order of the hashes is random.
    shared_rows = subsets.take_subsets(rows[first_indices[shared]]).to_lists()
    context_subsets = FeatureSubsets.from_lists(
        [
            [item for item in row if item != removed]
            for row, removed in zip(shared_rows, items[first_indices[shared]], strict=True)
        ]
    )
    scores = np.full(len(shared), baseline)
    has_items = context_subsets.counts > 0
    scores[has_items] = landscape.score_subsets(context_subsets.take_subsets(has_items))
    is_worse = _subtract_scores(landscape, good_subsets.threshold, scores) >= MIN_NOTICEABLE_DIFFERENCE
    shape = len(counts), len(landscape.space.free)
    completions = sparse.csr_array((np.ones(len(items), int), (contexts, items)), shape)[shared[is_worse]]
    return (completions.T @ completions).tocsr()


def _score_rows(landscape: Landscape, items: np.ndarray) -> np.ndarray:
    """Score the subsets that have exactly the rows of `items`, and the fixed features."""
    distinct, inverse = np.unique(items, axis=0, return_inverse=True)
    return landscape.score_subsets(FeatureSubsets.from_rows(distinct))[inverse.ravel()]


def _mark_synergy(landscape: Landscape, pairs: pd.DataFrame, baseline: float) -> np.ndarray:
    """Mark the pairs whose gain over their better member exceeds the maximum of as many null pairs."""
    item_count = len(landscape.space.free)
    better = np.maximum(pairs[["score_first", "score_second"]].to_numpy().max(axis=1), baseline)
    gain = _subtract_scores(landscape, pairs["score_both"].to_numpy(), better)
    null_maximum = np.sqrt(2 * np.log(max(8, item_count * (item_count - 1) / 2)))
    return (gain >= null_maximum) & (gain >= 2 * _subtract_scores(landscape, better, baseline))


def pair_table(landscape: Landscape, within: float = 0.0, most: int | None = 1000) -> pd.DataFrame:
    """List the pairs of features that are redundant, or that help only together.

    Parameters
    ----------
    landscape : Landscape
    within : float
        A subset is good if its score is at most this far below the best.
    most : int, optional
        The maximum number of pairs of each relation.

    Returns
    -------
    DataFrame
        One row for each pair of `first` and `second`, by descending magnitude of `interaction`.

        - `relation`: "redundant" if swapping one for the other keeps a good subset good, where dropping it
          would not; "together" if each alone does little, and the pair does significantly more.
        - `gain_first`, `gain_second`, `gain_both`: how far the mean score of the subsets with exactly those
          of the two exceeds that of the subsets with neither.
        - `interaction`: `gain_both` minus the other two gains.
        - `score_first`, `score_second`, `score_both`: of each alone and of the pair, with any fixed features.
        - `share_both`, `share_either`: the fraction of the good subsets that have both, and at least one.
    """
    baseline = compute_baseline_score(landscape)
    pairs = _compute_pair_gains(landscape)
    neither = pairs.pop("mean_neither").to_numpy()
    gains = pairs[["gain_first", "gain_second"]].to_numpy()
    paired_count = len(landscape.statistics.pairs)
    swap_counts = _count_swaps(landscape, within, baseline)[:paired_count, :paired_count].toarray()
    is_redundant = (swap_counts[pairs["first"], pairs["second"]] > 0) & ~(gains <= 0).any(axis=1)
    larger_gain = gains.max(axis=1).clip(0)
    is_together = (pairs["gain_both"] >= 2 * larger_gain) & (pairs["interaction"] >= larger_gain)
    is_together = is_together.to_numpy() & (pairs["gain_both"].to_numpy() > 0)
    mean_both = (neither + pairs["gain_both"].to_numpy())[is_together]
    is_together[is_together] = (
        _subtract_scores(landscape, mean_both, neither[is_together]) >= MIN_NOTICEABLE_DIFFERENCE
    )
    is_listed = is_redundant | is_together
    pairs = pairs[is_listed].copy()
    pairs.insert(2, "relation", np.where(is_redundant[is_listed], REDUNDANT, TOGETHER))
    pairs = pairs.sort_values("interaction", key=abs, ascending=False, kind="stable")
    pairs = pairs.groupby("relation").head(len(pairs) if most is None else most)

    items = pairs[["first", "second"]].to_numpy()
    single_scores = _score_rows(landscape, items.reshape(-1, 1))
    good_subsets = landscape.find_good(within).statistics
    both_counts = good_subsets.pairs[*items.T, 0]
    labels = np.array(landscape.get_labels(landscape.space.free), object)
    pairs = pairs.assign(
        first=labels[items[:, 0]],
        second=labels[items[:, 1]],
        score_first=single_scores[::2],
        score_second=single_scores[1::2],
        score_both=_score_rows(landscape, items),
        share_both=both_counts / good_subsets.total[0],
        share_either=(good_subsets.singles[items, 0].sum(axis=1) - both_counts) / good_subsets.total[0],
    )
    return pairs[(pairs["relation"] == REDUNDANT) | _mark_synergy(landscape, pairs, baseline)].reset_index(
        drop=True
    )
