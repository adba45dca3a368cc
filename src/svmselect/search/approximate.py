"""A beam search over sizes, for when the full search is too slow to repeat in every outer fold.

A subset's weight falls with its size, so small subsets matter most. This search scores every subset of
the sizes that fit its budget, and then extends the best of each size by one feature.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import Columns, FeatureSubsets, SubsetSpace
from svmselect.landscape.weighting import WeightedSample, compute_log_weights, draw_priority_sample
from svmselect.parallel import Runner
from svmselect.search.screening import LeastSquaresScreen, ScreeningDesign, list_children
from svmselect.storage.journal import Arrays

SCREENED_PER_EVALUATION = 20
MIN_PARENT_COUNT = 8
MAX_SIZES_WITHOUT_GAIN = 6  # The search stops after this many sizes without a higher weight.
UNIT_SECONDS = 0.05


@dataclass(frozen=True)
class ApproximateLandscape:
    """Some of a problem's subsets and their scores, which suffice to select a model."""

    problem: SearchProblem
    feature_subsets: FeatureSubsets
    scores: np.ndarray

    @property
    def space(self) -> SubsetSpace:
        return self.problem.space

    @cached_property
    def best(self) -> FeatureSubsets:
        return self.feature_subsets.take_subsets(
            self.problem.rank_subsets(self.feature_subsets, self.scores, 1)
        )

    @property
    def best_columns(self) -> Columns:
        return self.space.get_columns(self.best.to_lists()[0])

    def draw_weighted_sample(self, sample_size: int) -> WeightedSample:
        sample = WeightedSample(self.feature_subsets, self.scores, np.zeros(len(self.scores)))
        return draw_priority_sample(self.problem, sample, sample_size)


def build_sorted_subsets(items: np.ndarray) -> FeatureSubsets:
    """Put the distinct rows of `items` in depth-first order, for a warm-started solver."""
    subsets = FeatureSubsets.from_rows(items)
    return subsets.take_subsets(subsets.argsort_unique())


def _score_unit(problem: SearchProblem, subsets: FeatureSubsets, unit_length: int, unit_index: int) -> Arrays:
    return {
        "scores": problem.compute_scores(
            subsets.take_subsets(slice(unit_index * unit_length, (unit_index + 1) * unit_length))
        )
    }


def _score_in_parallel(problem: SearchProblem, subsets: FeatureSubsets, runner: Runner) -> np.ndarray:
    unit_length = max(1, int(UNIT_SECONDS / problem.seconds_per_subset))
    job = partial(_score_unit, problem, subsets, unit_length)
    plan = ("approximate", unit_length, subsets.items.shape, int(subsets.items.sum()))
    unit_count = -(-len(subsets.counts) // unit_length)
    results = runner.map_journalled(job, unit_count, plan, threads=problem.learner.is_compiled)
    return np.concatenate([result["scores"] for result in results])


def _choose_children(screen: LeastSquaresScreen, parents: np.ndarray, limit: int) -> np.ndarray:
    """Return about `limit` subsets that add one item to a row of `parents`, which are sorted best first."""
    item_count = len(screen.design.space.free)
    child_size = parents.shape[1] + 1
    if math.comb(item_count, child_size) <= limit and len(parents) == math.comb(item_count, child_size - 1):
        return list_children(parents, item_count)
    screened_parents = parents[: MIN_PARENT_COUNT + SCREENED_PER_EVALUATION * limit // item_count]
    if screen.design.is_linear or child_size == 1:
        return screen.find_best_children(screened_parents, limit)
    # Screening detects only products of two items as nonlinear effects, so rank by the learner's scores.
    children = list_children(parents[: 1 + 2 * limit // (item_count - child_size + 1)], item_count)
    if child_size > 2:
        return children[:limit]
    return np.r_[children[: limit // 2], screen.find_best_children(screened_parents, limit - limit // 2)]


def _keep_feasible(problem: SearchProblem, children: np.ndarray) -> np.ndarray:
    """Drop the rows over the budget, and add the cheapest subset of their size, so that one remains."""
    if problem.cost_limit is None:
        return children
    costs = problem.cost_limit.get_item_values(problem.space)
    cheapest = np.sort(np.argsort(costs, kind="stable")[: children.shape[1]])
    children = np.r_[children, [cheapest]]
    return children[problem.is_feasible(FeatureSubsets.from_rows(children))]


def search_approximately(
    problem: SearchProblem, evaluation_limit: int, runner: Runner
) -> ApproximateLandscape:
    """Score about `evaluation_limit` subsets, and at least one of each size that the search reaches."""
    space = problem.space
    screen = LeastSquaresScreen(ScreeningDesign(problem), problem.data.target.compute_working_response())
    parents = np.zeros((1, 0), int)
    parts = [FeatureSubsets.from_rows(parents)] if space.min_count == 0 else []
    score_parts = [problem.compute_scores(part) for part in parts]
    max_weights = []
    for child_size in range(1, space.max_count + 1):
        size_limit = max(1, evaluation_limit // min(4, space.max_count + 1 - child_size))
        children = _keep_feasible(problem, _choose_children(screen, parents, size_limit))
        if len(children) == 0:
            break
        subsets = build_sorted_subsets(children)
        scores = _score_in_parallel(problem, subsets, runner)
        parents = subsets.items[np.argsort(-scores, kind="stable")].astype(int)
        evaluation_limit -= len(scores)
        if child_size >= space.min_count:
            parts.append(subsets)
            score_parts.append(scores)
            max_weights.append(compute_log_weights(problem, scores, subsets.counts).max())
            if len(max_weights) - int(np.argmax(max_weights)) > MAX_SIZES_WITHOUT_GAIN:
                break
    return ApproximateLandscape(problem, FeatureSubsets.concatenate_parts(parts), np.concatenate(score_parts))
