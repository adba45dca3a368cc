"""Tables of subsets: the best by size and by cost, the minimal good ones, and single substitutions."""

import numpy as np
import pandas as pd

from svmselect.landscape.base import Features, Landscape
from svmselect.landscape.constraints import Costs
from svmselect.landscape.enumeration import mark_supersets
from svmselect.landscape.scores import select_cost_frontier
from svmselect.landscape.space import FeatureSubsets


def best_by_size(landscape: Landscape) -> pd.DataFrame:
    """Summarize the scores at each subset size.

    Parameters
    ----------
    landscape : Landscape

    Returns
    -------
    DataFrame
        `size`, `best_score`, `n_best` (the subsets that reach it) and `mean_score`.
    """
    cells = landscape.histogram()
    sums = cells.assign(total=cells["score"] * cells["count"]).groupby("size")[["total", "count"]].sum()
    best = cells.drop_duplicates("size").set_index("size")
    columns = {
        "best_score": best["score"],
        "n_best": best["count"],
        "mean_score": sums["total"] / sums["count"],
    }
    return pd.DataFrame(columns).reset_index()


def best_by_cost(
    landscape: Landscape,
    costs: Costs | None = None,
    *,
    include: Features | None = None,
    exclude: Features | None = None,
    max_features: int | None = None,
) -> pd.DataFrame:
    """List the total costs at which the best affordable score rises.

    The best subset within any budget is in the last row that the budget covers.

    Parameters
    ----------
    landscape : Landscape
    costs : mapping of feature to float, optional
        An unlisted feature costs 1. Defaults to the search's costs.
    include, exclude, max_features
        As for `Landscape.top`.

    Returns
    -------
    DataFrame
        `cost`, `features`, `size` and `score`, cheapest first. `attrs["exact"]` is as for `Landscape.top`.
    """
    constraint = landscape.build_cost_limit(costs, None)
    subspace = landscape.restrict_space(include, exclude, max_features)
    subsets, scores, is_exact = landscape.collect_subsets(
        lambda scored_range: scored_range.find_cost_frontier(constraint), subspace
    )
    total_costs = constraint.compute_sums(landscape.space, subsets)
    frontier = select_cost_frontier(total_costs, scores)
    chosen = []
    for score in np.unique(scores[frontier]):
        tied = frontier[scores[frontier] == score]
        chosen.append(tied[landscape.problem.rank_subsets(subsets.take_subsets(tied), scores[tied], 1)[0]])
    table = landscape.to_frame(subsets.take_subsets(chosen), scores[chosen])
    table.insert(0, "cost", total_costs[chosen])
    table.attrs["exact"] = is_exact
    return table


def _find_minimal_subsets(landscape: Landscape, within: float) -> FeatureSubsets:
    minimal = FeatureSubsets.from_lists([])
    for subsets in landscape.iterate_good_by_size(within):
        if len(minimal.counts):
            if minimal.counts[0] == 0:  # The fixed features alone are good.
                break
            parts = minimal.take_subsets(np.argsort(minimal.items[:, 0], kind="stable"))
            part_starts = np.searchsorted(parts.items[:, 0], np.arange(len(landscape.space.free) + 1))
            is_superset = np.empty(len(subsets.counts), bool)
            mark_supersets(*subsets, *parts, part_starts, is_superset)
            subsets = subsets.take_subsets(~is_superset)
        minimal = FeatureSubsets.concatenate_parts([minimal, subsets])
    return minimal


def minimal_subsets(landscape: Landscape, within: float = 0.0, most: int | None = None) -> pd.DataFrame:
    """List the good subsets that contain no other good subset.

    Parameters
    ----------
    landscape : Landscape
    within : float
        A subset is good if its score is at most this far below the best.
    most : int, optional
        The maximum number of rows.

    Returns
    -------
    DataFrame
        `features`, `size` and `score`, smallest first. `attrs["count"]` is the length without `most`.
        `attrs["exact"]` is False if they are minimal only within a sample of the good subsets.
    """
    minimal = _find_minimal_subsets(landscape, within)
    listed = minimal.take_subsets(slice(most))
    table = landscape.to_frame(listed, landscape.score_subsets(listed))
    table = table.sort_values(["size", "score"], ascending=[True, False], kind="stable", ignore_index=True)
    is_exact = landscape.keeps_all_scores or landscape.find_good(within).is_complete
    table.attrs.update(count=len(minimal.counts), exact=is_exact)
    return table


def substitute_table(landscape: Landscape, features: Features) -> pd.DataFrame:
    """Score every replacement of one feature of a subset by one other feature.

    Fixed features are not replaced, and replacements over the search's budget are omitted.

    Parameters
    ----------
    landscape : Landscape
    features : iterable of str or int
        The subset, such as a panel, by name or column index.

    Returns
    -------
    DataFrame
        `feature`, `substitute`, the `score` after the replacement, and the `loss` of score, best first.
    """
    space = landscape.space
    items = np.array(space.get_items(landscape.find_columns(features)), int)
    other_items = np.setdiff1d(np.arange(len(space.free)), items)
    positions = np.repeat(np.arange(len(items)), len(other_items))
    substitutes = np.tile(other_items, len(items))
    rows = np.tile(items, (len(positions), 1))
    rows[np.arange(len(rows)), positions] = substitutes
    subsets = FeatureSubsets.from_rows(np.sort(rows))
    scores = landscape.score_subsets(subsets)
    labels = np.array(landscape.get_labels(space.free), object)
    loss = landscape.score_subsets(FeatureSubsets.from_rows(items[None])) - scores
    table = pd.DataFrame(
        {
            "feature": labels[items[positions]],
            "substitute": labels[substitutes],
            "score": scores,
            "loss": loss,
        }
    )
    order = np.lexsort((space.order[substitutes], space.order[items[positions]], -scores))
    order = order[landscape.problem.is_feasible(subsets)[order]]
    return table.iloc[order].reset_index(drop=True)
