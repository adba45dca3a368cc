"""The simpler procedures that a model is compared with, on the same outer folds."""

from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from svmselect.dataset import Dataset, Task
from svmselect.landscape.space import FeatureSubsets, build_space
from svmselect.learners.base import Learner, LinearScorer
from svmselect.learners.registry import LEARNERS
from svmselect.parallel import Runner
from svmselect.preprocessing import ScalingRule
from svmselect.selection.base import SelectedModel, Selector, add_decision_rule
from svmselect.selection.lasso import LassoSelector
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.strategies import STRATEGIES
from svmselect.selection.wide_selectors import StrategySelector

_LASSO_LEARNERS = {Task.CLASSIFICATION: "logistic", Task.REGRESSION: "ridge", Task.SURVIVAL: "cox"}


@dataclass(frozen=True, kw_only=True)
class AllFeaturesSelector(SearchSelector):
    """Fits the learner to every feature."""

    kind = "all features"

    @override
    def estimate_seconds(self, data: Dataset) -> float:
        return 0.005 + 1e-9 * len(data) * len(data.names) * min(data.X.shape)

    @override
    def count_evaluations(self, data: Dataset) -> int:
        return 0

    @override
    def select_model(self, data: Dataset, runner: Runner, stage_name: str | None = None) -> SelectedModel:
        problem = self.build_problem(data)
        scorer = problem.scorer
        columns = np.arange(len(data.names))
        if len(columns) > len(data) and isinstance(scorer, LinearScorer):
            # An L2 penalty is invariant to rotation, so the rows' own span gives the same fit far sooner.
            left, singular_values, rotation = np.linalg.svd(scorer.scaling(problem.X), full_matrices=False)
            names = tuple(map(str, range(len(rotation))))
            rotated = replace(data, X=left * singular_values, names=names, feature_by_column=())
            learner = replace(problem.learner, scaling_rule=ScalingRule("none"))  # type: ignore[type-var]
            subset = build_space(names).to_column_subsets(FeatureSubsets.from_lists([range(len(names))]))
            fits = learner.build_scorer(rotated, problem.folds, problem.metric).fit_weights(subset)
            assert fits is not None
            model = scorer.build_model(columns, fits.weights[0] @ rotation, fits.biases[0])
        else:
            subset = problem.space.to_column_subsets(
                FeatureSubsets.from_lists([range(len(problem.space.free))])
            )
            model = scorer.fit_model(subset, np.ones(1))
        return SelectedModel(add_decision_rule(model, data), columns)


def _get_shared_fields(selector: Selector, data: Dataset) -> dict[str, Any]:
    """The metric and the splitter determine the outer folds, so every baseline has the selector's own."""
    return {
        "learner": selector.build_test_problem(data).selector.learner,
        "scoring": selector.metric.name,
        "splitter": selector.splitter,
        "specificity": selector.specificity,
    }


def _build_lasso_learner(learner: Learner) -> Learner:
    """Return the task's generalised linear model, with the class weights and imputation of `learner`."""
    options = {"class_weight": learner.class_weight} if hasattr(learner, "class_weight") else {}
    return LEARNERS[_LASSO_LEARNERS[learner.task]].from_options(None, learner.scaling_rule.impute, **options)


def build_score_baseline(
    selector: Selector, data: Dataset, name: str, scores: np.ndarray
) -> tuple[Selector, Dataset]:
    """Return a selector and a dataset that refit an existing score's scale and cut-off in each fold."""
    baseline = AllFeaturesSelector(**_get_shared_fields(selector, data))
    return baseline, replace(data, X=scores[:, None], names=(name,), feature_by_column=())


def build_baselines(selector: Selector, data: Dataset) -> dict[str, Selector]:
    """Return the baselines of --compare, by name. For `select` they include the other strategies."""
    shared = _get_shared_fields(selector, data)
    fixed_columns = selector.fixed_columns
    size = len(data.get_feature_names(fixed_columns)) + 1
    lasso_fields: dict[str, Any] = shared | {"learner": _build_lasso_learner(shared["learner"])}
    baselines: dict[str, Selector] = {
        "best single feature": SearchSelector(
            fixed_columns=fixed_columns,
            min_features=size,
            max_features=size,
            predictor="best",
            has_alternatives=False,
            **shared,
        ),
        "lasso": LassoSelector(fixed_columns=fixed_columns, **lasso_fields),
        "all features": AllFeaturesSelector(**shared),
    }
    if isinstance(selector, SearchSelector) or data.target.task != Task.CLASSIFICATION:
        return baselines
    for name, strategy_class in STRATEGIES.items():
        other = StrategySelector(
            strategy=strategy_class(), imputes=getattr(selector, "imputes", False), **shared
        )
        if not (isinstance(selector, StrategySelector) and selector.strategy == other.strategy):
            baselines[name] = other
    return baselines
