"""The rank, among all subsets, of the subsets that standard feature selectors choose."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ARDRegression, lars_path
from sklearn.svm import LinearSVC, l1_min_c

from svmselect.dataset import ContinuousTarget, Task
from svmselect.landscape.base import Landscape
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import FeatureSubsets
from svmselect.learners.base import LinearScorer
from svmselect.learners.ridge import RidgeLearner
from svmselect.learners.svm.learner import SvmLearner
from svmselect.metrics import METRICS
from svmselect.preprocessing import ScalingRule, standardize_columns

MAX_SCREENED_ITEMS = 200  # The slower selectors start from this many items, by F-score.
MAX_FORWARD_ITEMS = 2000  # The same for forward selection.
MAX_PATH_LENGTH = 30

type Path = Iterator[list[int]]  # Candidate subsets, as items in descending order of importance.


def _build_linear_problem(problem: SearchProblem) -> SearchProblem:
    """Replace the learner by a linear SVM, or by a ridge regression on the working response."""
    rule = ScalingRule(impute="mean")
    data = problem.data
    if data.target.task == Task.CLASSIFICATION:
        return replace(problem, learner=SvmLearner(scaling_rule=rule), metric=METRICS["accuracy"])
    data = replace(data, target=ContinuousTarget(data.target.compute_working_response()[:, 0]))
    return replace(problem, data=data, learner=RidgeLearner(1.0, rule), metric=METRICS["r2"])


class _StandardSelectors:
    def __init__(self, landscape: Landscape) -> None:
        problem = landscape.problem
        self.landscape = landscape
        self.space = landscape.space
        self.X = standardize_columns(problem.X)
        response = problem.data.target.compute_working_response()
        self.targets = standardize_columns(response).T
        # The between-class sum of squares, or a squared correlation. Either ranks as the F-score does.
        relevance = (1 / np.square(response).sum(axis=0).clip(1e-300)) @ np.square(response.T @ self.X)
        self.ranking = self._rank_items(np.arange(len(problem.names)), relevance, keep_zeros=True)
        self.screened_columns = np.array(self.space.get_columns(self.ranking[:MAX_SCREENED_ITEMS]))
        self.screened_X = self.X[:, self.screened_columns]
        self.max_count = min(self.space.max_count, max(self.space.min_count, MAX_PATH_LENGTH))

    def _rank_items(
        self, columns: np.ndarray, importances: np.ndarray, keep_zeros: bool = False
    ) -> list[int]:
        """Sort the items by the highest of their columns' `importances`."""
        by_column = np.zeros(self.X.shape[1])
        by_column[columns] = importances
        by_item = self.space.reduce_by_item(by_column, np.maximum)
        order = np.lexsort((self.space.order, -by_item))
        return order[keep_zeros | (by_item[order] > 0)].tolist()

    def run_l1_svm(self) -> Path:
        if not (self.targets @ self.screened_X).round(9).any():  # `l1_min_c` would raise.
            return
        y = self.landscape.problem.y
        for C in l1_min_c(self.screened_X, y) * np.logspace(0.1, 3, 10):
            svm = LinearSVC(
                penalty="l1", dual=False, C=C, class_weight="balanced", max_iter=100, random_state=0
            )
            yield self._rank_items(self.screened_columns, abs(svm.fit(self.screened_X, y).coef_).max(axis=0))

    def run_lasso(self) -> Path:
        path = lars_path(self.screened_X, self.targets[0], method="lasso", max_iter=2 * MAX_PATH_LENGTH)[2]
        return (self._rank_items(self.screened_columns, abs(weights)) for weights in path.T)

    def run_ard(self) -> Path:
        weights = [ARDRegression(max_iter=100).fit(self.screened_X, target).coef_ for target in self.targets]
        yield self._rank_items(self.screened_columns, np.abs(weights).max(axis=0))

    def run_elimination(self) -> Path:
        problem = self.landscape.problem
        items = self.ranking[:MAX_SCREENED_ITEMS]
        if not isinstance(problem.scorer, LinearScorer):
            problem = _build_linear_problem(problem)
        while items:
            fits = problem.scorer.fit_weights(
                self.space.to_column_subsets(FeatureSubsets.from_lists([sorted(items)]))
            )
            assert fits is not None
            ranking = self._rank_items(fits.columns, np.square(fits.weights[0]).sum(axis=0), keep_zeros=True)
            items = [item for item in ranking if item in items]
            if len(items) <= self.max_count:
                yield items
            if len(items) <= self.space.min_count:
                return
            items = items[: min(len(items) - 1, max(MAX_PATH_LENGTH, len(items) // 2))]

    def run_forward_selection(self) -> Path:
        items: list[int] = []
        yield items
        while len(items) < self.max_count:
            others = [item for item in self.ranking[:MAX_FORWARD_ITEMS] if item not in items]
            children = FeatureSubsets.from_lists([sorted([*items, item]) for item in others])
            items = [*items, others[self.landscape.score_subsets(children).argmax()]]
            yield items

    def run_f_score(self) -> Path:
        return (self.ranking[:count] for count in range(self.max_count + 1))

    def _is_within_budget(self, items: list[int]) -> bool:
        """Return whether `items`, padded to the minimum size with the cheapest others, fit the budget."""
        if (cost_limit := self.landscape.problem.cost_limit) is None:
            return True
        costs = cost_limit.get_item_values(self.space)
        padding = np.sort(np.delete(costs, items))[: max(0, self.space.min_count - len(items))]
        return costs[items].sum() + padding.sum() <= cost_limit.get_item_bound(self.space)

    def _fit_to_space(self, items: list[int]) -> list[int]:
        """Keep the `items` that the size limit and the budget allow, and pad them to the minimum size."""
        kept: list[int] = []
        for candidates, max_count in ((items, self.space.max_count), (self.ranking, self.space.min_count)):
            for item in candidates:
                if len(kept) >= max_count:
                    break
                if item not in kept and self._is_within_budget([*kept, item]):
                    kept.append(item)
        return sorted(kept)

    def select_best(self, path: Path) -> pd.DataFrame:
        subsets = FeatureSubsets.from_lists(sorted(map(self._fit_to_space, list(path) or [[]]), key=len))
        scores = self.landscape.score_subsets(subsets)
        best = [scores.argmax()]
        return self.landscape.to_frame(subsets.take_subsets(best), scores[best])


def usual_selectors(landscape: Landscape) -> pd.DataFrame:
    """Run standard feature selectors on all rows, and rank their subsets within the landscape.

    A selector that gives a path of subsets is credited with the best-scoring subset on it.

    Parameters
    ----------
    landscape : Landscape

    Returns
    -------
    DataFrame
        For each `method`: its `features`, `size` and `score`, and the fraction of subsets that do `better`.
    """
    selectors = _StandardSelectors(landscape)
    has_classes = landscape.problem.data.target.task == Task.CLASSIFICATION
    paths = {"L1-SVM": selectors.run_l1_svm} if has_classes else {"Lasso": selectors.run_lasso}
    paths |= {
        "ARD": selectors.run_ard,
        "Recursive elimination": selectors.run_elimination,
        "Forward selection": selectors.run_forward_selection,
        "F-score": selectors.run_f_score,
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        table = pd.concat([selectors.select_best(run()) for run in paths.values()], ignore_index=True)
    cells = landscape.histogram()
    table.insert(0, "method", list(paths))
    table["better"] = [
        cells["count"][cells["score"] > score].sum() / cells["count"].sum() for score in table["score"]
    ]
    return table
