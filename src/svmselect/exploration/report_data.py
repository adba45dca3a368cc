"""The data for a landscape's report: its analyses, and the explorer's catalog of subsets and weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from svmselect.exploration.baselines import usual_selectors
from svmselect.exploration.features import feature_table, pair_table
from svmselect.exploration.subsets import minimal_subsets
from svmselect.exploration.weights import Clusters, clusters, has_weights
from svmselect.landscape.base import MAX_TOP_SUBSETS, GoodSubsets, Landscape, SubsetsWithScores
from svmselect.landscape.constraints import build_constraints, restrict_space
from svmselect.landscape.exact import CompleteLandscape
from svmselect.landscape.space import FeatureSubsets
from svmselect.landscape.weighting import MAX_WEIGHTED_SUBSETS
from svmselect.validation.permutation import compute_baseline_score

MAX_MINIMAL_SUBSETS = 1000

MAX_SUBSET_COUNT = 60_000
EXTRA_COUNT = 100  # For each size limit or exclusion that would otherwise match fewer subsets.
# These keep the page under 8 MB.
MAX_WEIGHT_COUNT = 750_000
MAX_SAMPLE_ITEMS = 300_000
MIN_REFIT_SECONDS = 0.3  # Nominal.
REFIT_FRACTION = 0.05  # Of the search's time, in addition.


@dataclass(frozen=True)
class Exploration:
    landscape: Landscape
    good: GoodSubsets
    baseline: float  # The score of the fixed features alone, or else of no features.
    selectors: pd.DataFrame
    features: pd.DataFrame
    pairs: pd.DataFrame | None
    clusters: Clusters
    has_weights: bool
    positive: Any  # Of two classes, the one that a positive weight favours.
    minimal: pd.DataFrame


def explore_landscape(landscape: Landscape, within: float | None) -> Exploration:
    """Run the analyses. Weights get the equation's sign, so a positive one favours the positive class."""
    within = landscape.choose_within() if within is None else within
    features = feature_table(landscape, within)
    clustering = clusters(landscape, within)
    is_linear = has_weights(landscape)
    if landscape.problem.data.target.sign < 0 and is_linear:
        signs = features["sign"].replace({"+": "-", "-": "+"})
        features = features.assign(
            weight_min=-features["weight_max"], weight_max=-features["weight_min"], sign=signs
        )
        clustering = replace(clustering, weights=-clustering.weights)
    return Exploration(
        landscape=landscape,
        good=landscape.find_good(within),
        baseline=compute_baseline_score(landscape),
        selectors=usual_selectors(landscape),
        features=features,
        pairs=pair_table(landscape, within) if landscape.space.max_count > 1 else None,
        clusters=clustering,
        has_weights=is_linear,
        positive=landscape.problem.data.target.positive_label,
        minimal=minimal_subsets(landscape, within, MAX_MINIMAL_SUBSETS),
    )


@dataclass(frozen=True)
class Catalog:
    subsets: FeatureSubsets  # Best first.
    scores: np.ndarray
    exact_count: int  # No omitted subset has a better score, or the same at a smaller size, than these first.
    weights: np.ndarray  # For each refitted subset and output: the bias, then each scaled column's weight.
    weight_counts: np.ndarray  # Each subset's part of `weights`; 0 if it was not refitted.


def _truncate_sample(subsets: FeatureSubsets, scores: np.ndarray) -> SubsetsWithScores:
    is_kept = subsets.counts.cumsum() <= MAX_SAMPLE_ITEMS
    return subsets.take_subsets(is_kept), scores[is_kept]


def _iterate_extras(landscape: CompleteLandscape, best: FeatureSubsets) -> Iterator[SubsetsWithScores]:
    """Yield the best subsets under each size limit and single exclusion that few of `best` satisfy."""
    space = landscape.space
    data = landscape.problem.data
    counts_with = best.to_indicator_matrix(len(space.free)).sum(axis=0)
    limits: list[tuple[tuple[int, ...], int | None]] = [
        ((), size)
        for size in range(space.min_size, space.max_size)
        if np.count_nonzero(space.get_sizes(best.counts) <= size) < EXTRA_COUNT
    ]
    if space.min_count < len(space.free):
        limits += [
            (space.free[item], None) for item in np.flatnonzero(counts_with > len(best.counts) - EXTRA_COUNT)
        ]
    for excluded, max_size in limits:
        subspace = restrict_space(space, data.feature_by_column, (), excluded, max_size)
        yield landscape.find_best_stored(EXTRA_COUNT, build_constraints(space, subspace, len(data.names)))


def _collect_subsets(landscape: Landscape) -> tuple[SubsetsWithScores, int]:
    """Return the subsets to hold, best first, and the `exact_count` of a `Catalog`."""
    if isinstance(landscape, CompleteLandscape):
        best = landscape.find_best_stored(MAX_SUBSET_COUNT)
        extras = list(_iterate_extras(landscape, best[0])) if len(best[1]) == MAX_SUBSET_COUNT else []
    else:
        best = landscape.find_top(MAX_TOP_SUBSETS)
        good_subsets = landscape.find_good()
        ties = good_subsets.sample, np.full(len(good_subsets.sample.counts), good_subsets.threshold)
        extras = [
            _truncate_sample(*ties),
            _truncate_sample(*landscape.draw_weighted_sample(MAX_WEIGHTED_SUBSETS)[:2]),
        ]
    subsets = FeatureSubsets.concatenate_parts([part[0] for part in (best, *extras)])
    scores = np.concatenate([part[1] for part in (best, *extras)])
    indices = np.sort(subsets.find_unique()[0])
    indices = indices[np.lexsort((subsets.counts[indices], -scores[indices]))]
    return (subsets.take_subsets(indices), scores[indices]), len(best[1]) * landscape.is_exhaustive


def _compute_max_refit_count(landscape: Landscape) -> int:
    """Each subset takes two cold fits, for its objective and for its weights, of one fold's cost each."""
    problem = landscape.problem
    seconds = MIN_REFIT_SECONDS + REFIT_FRACTION * landscape.method.estimate_seconds(problem)
    refit_seconds = 2 * problem.seconds_per_subset * problem.cold_start_factor / len(problem.folds)
    return max(EXTRA_COUNT, int(seconds / refit_seconds))


def _count_weights(landscape: Landscape, subsets: FeatureSubsets) -> np.ndarray:
    """Return the length of each subset's part of `Catalog.weights`."""
    space = landscape.space
    fits = landscape.problem.scorer.fit_weights(space.to_column_subsets(subsets.take_subsets([0])))
    output_count = 0 if fits is None else fits.biases.shape[1]
    return output_count * (1 + space.to_column_subsets(subsets).sizes.astype(int))


def _iterate_weights(landscape: Landscape, subsets: FeatureSubsets) -> Iterator[np.ndarray]:
    for batch in landscape.problem.iterate_batches(subsets):
        if (fits := landscape.problem.scorer.fit_weights(batch)) is None:
            return
        positions = np.searchsorted(
            fits.columns, FeatureSubsets(batch.columns, batch.sizes).sort_items().items
        )
        weights = np.take_along_axis(fits.weights, positions[:, None], axis=2)
        values = np.concatenate([fits.biases[..., None], weights], axis=2)
        yield values[np.broadcast_to(np.arange(values.shape[2]) <= batch.sizes[:, None, None], values.shape)]


def build_catalog(landscape: Landscape) -> Catalog:
    """Collect the best subsets, and refit as many as a small fraction of the search's time allows."""
    (subsets, scores), exact_count = _collect_subsets(landscape)
    order = np.arange(len(scores))
    # A page lists the top subsets and the extras first, so they are refitted first.
    refitted = order[np.argsort((order >= EXTRA_COUNT) & (order < exact_count), kind="stable")]
    refitted = refitted[: _compute_max_refit_count(landscape)]
    refitted = np.sort(
        refitted[_count_weights(landscape, subsets.take_subsets(refitted)).cumsum() <= MAX_WEIGHT_COUNT]
    )
    order[refitted] = refitted[
        landscape.problem.rank_subsets(subsets.take_subsets(refitted), scores[refitted], len(refitted))
    ]
    subsets = subsets.take_subsets(order)
    weight_counts = np.zeros(len(order), int)
    weight_counts[refitted] = _count_weights(landscape, subsets.take_subsets(refitted))
    weights = np.concatenate([np.zeros(0), *_iterate_weights(landscape, subsets.take_subsets(refitted))])
    return Catalog(subsets, scores, exact_count, weights, weight_counts)
