"""Select by cross-validating the subsets of all the features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Self, override

import numpy as np

from svmselect.dataset import Dataset
from svmselect.errors import InputError, format_count, format_list
from svmselect.landscape.base import Landscape, SearchMethod
from svmselect.landscape.constraints import build_cost_constraint, limit_size_to_budget
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import FeatureSubsets, build_space
from svmselect.models.base import Model
from svmselect.parallel import Runner
from svmselect.preprocessing import to_dense
from svmselect.search.approximate import ApproximateLandscape, search_approximately
from svmselect.search.exhaustive import Exhaustive
from svmselect.search.monte_carlo import MonteCarlo
from svmselect.selection.base import (
    BEST_SUBSET,
    FIXED_FEATURES,
    SelectedModel,
    Selector,
    add_decision_rule,
    format_panel_key,
)
from svmselect.selection.panel.panels import PanelPath

PREDICTORS = ("panel", "best", "average")
MAX_ALTERNATIVE_SIZES = 12


def _fit_subset(problem: SearchProblem, subset: FeatureSubsets) -> Model:
    return problem.scorer.fit_model(problem.space.to_column_subsets(subset), np.ones(1))


@dataclass(frozen=True, kw_only=True)
class SearchSelector(Selector):
    kind = "search"
    min_features: int = 1
    max_features: int | None = None
    feature_groups: list[list[int]] | None = None  # None takes each feature's columns together.
    monte_carlo_budget: int | None = None
    costs: Mapping[str, float] = field(default_factory=dict)
    budget: float | None = None
    predictor: str = "panel"
    panel_size: int | None = None
    detects_outliers: bool = True  # Whether "auto" scaling becomes "standard" on data without outliers.
    has_alternatives: bool = True
    evaluation_limit: int = 0  # If not 0, an approximate search scores about this many subsets.
    shortlisted_from: int | None = None

    @property
    def method(self) -> SearchMethod:
        return Exhaustive() if self.monte_carlo_budget is None else MonteCarlo(self.monte_carlo_budget)

    @cached_property
    def _problem_cache(self) -> dict[Dataset, SearchProblem]:
        return {}

    def build_problem(self, data: Dataset) -> SearchProblem:
        """Build the SearchProblem. It is cached for a whole dataset, as several stages use its scorer."""
        if data in self._problem_cache:
            return self._problem_cache[data]
        dense_data = replace(data, X=to_dense(data.X))
        learner = self.learner
        if self.detects_outliers and learner.scaling_rule.method == "auto":
            scaling_rule = learner.scaling_rule.resolve_method(to_dense(dense_data.X))
            learner = replace(learner, scaling_rule=scaling_rule)  # type: ignore[type-var]
        groups = data.list_feature_columns() if self.feature_groups is None else self.feature_groups
        space = build_space(data.names, self.min_features, self.max_features, self.fixed_columns, groups)
        cost_limit = None
        if self.budget is not None:
            cost_limit = build_cost_constraint(data.feature_by_column, self.costs, self.budget)
            space = limit_size_to_budget(space, cost_limit)
        problem = SearchProblem(
            dense_data,
            space,
            learner,
            self.metric,
            self.fold_splitter,
            cost_limit=cost_limit,
            shortlisted_from=self.shortlisted_from,
            selector=replace(self),  # A copy without this cache.
        )
        if data.source_rows is None:
            self._problem_cache[data] = problem
        return problem

    @override
    def validate_data(self, data: Dataset) -> None:
        super().validate_data(data)
        allowed = PREDICTORS if self.learner.is_compiled else PREDICTORS[:2]
        if self.predictor not in allowed:
            raise InputError(f"With this estimator, the predictor must be {format_list(allowed, 'or')}.")
        if self.predictor == "average" and self.budget is not None:
            raise InputError("The predictor 'average' reads every feature, so it cannot keep to a budget.")
        space = self.build_problem(data).space
        if self.panel_size is None:
            return
        if self.predictor != "panel":
            raise InputError(f"A panel size does not go with the predictor {self.predictor!r}.")
        if (
            not isinstance(self.panel_size, Integral)
            or not space.min_size <= self.panel_size <= space.max_size
        ):
            raise InputError(
                f"There is no panel of {self.panel_size!r} features: the search covers {space.min_size} to "
                f"{format_count(space.max_size, 'feature')}, counting any fixed ones."
            )

    @override
    def limit_evaluations(self, evaluation_limit: int) -> Self:
        return replace(self, evaluation_limit=evaluation_limit)

    @override
    def count_evaluations(self, data: Dataset) -> int:
        return self.evaluation_limit or self.method.count_evaluations(self.build_problem(data))

    @override
    def estimate_seconds(self, data: Dataset) -> float:
        problem = self.build_problem(data)
        if self.evaluation_limit:  # Its subsets are mostly small, but share less with their neighbours.
            return self.evaluation_limit * problem.seconds_per_subset * min(problem.cold_start_factor, 2)
        return self.method.estimate_seconds(problem)

    @override
    def build_test_problem(self, data: Dataset) -> SearchProblem:
        return self.build_problem(data)

    @override
    def compute_fingerprint(self, data: Dataset) -> str:
        return self.build_problem(data).compute_fingerprint(method=self.method)

    @override
    def select_model(self, data: Dataset, runner: Runner, stage_name: str | None = None) -> SelectedModel:
        problem = self.build_problem(data)
        if self.evaluation_limit:
            return self.select_from(search_approximately(problem, self.evaluation_limit, runner))
        search = partial(self.method.search, problem, runner)
        arrays = runner.run_array_stage(stage_name, search) if stage_name else search()
        landscape = self.method.load_landscape(problem, arrays)
        return replace(
            self.select_from(landscape, is_final=bool(stage_name)),
            landscape=landscape,
            landscape_arrays=arrays,
        )

    def _fit_alternatives(
        self, scored: Landscape | ApproximateLandscape, panels: PanelPath
    ) -> dict[str, Model]:
        problem = scored.problem
        models = {BEST_SUBSET: _fit_subset(problem, scored.best)}
        for size in panels.sizes[:MAX_ALTERNATIVE_SIZES]:
            models[format_panel_key(size)] = panels.get_panel(size).model
        if problem.space.fixed and problem.space.max_count:
            fixed_panel = models.get(format_panel_key(len(problem.space.fixed)))
            if fixed_panel is None or self.learner.ratio_name:
                # A projected logistic or Cox model fits worse than a refit, which would overstate the gain.
                fixed_panel = _fit_subset(problem, FeatureSubsets.from_lists([[]]))
            models[FIXED_FEATURES] = fixed_panel
        return {name: add_decision_rule(model, problem.data) for name, model in models.items()}

    def select_from(
        self, scored: Landscape | ApproximateLandscape, *, is_final: bool = False
    ) -> SelectedModel:
        """Derive the model, and its alternatives, from the subsets' scores."""
        problem = scored.problem
        panels = PanelPath(scored)
        if self.predictor == "panel":
            panel = panels.recommended if self.panel_size is None else panels.get_panel(self.panel_size)
            model = panel.model
            columns = panel.columns
            description = panels.description
        elif self.predictor == "best":
            model = _fit_subset(problem, scored.best)
            columns = scored.best_columns
            description = "The subset with the best score was refitted on all rows."
        else:
            model = panels.build_average_model()
            columns = scored.best_columns
            description = "The subsets' models were averaged, weighted by their scores and sizes."
        has_ratios = is_final and self.learner.ratio_name and len(problem.data.target.class_labels) <= 2
        return SelectedModel(
            add_decision_rule(model, problem.data),
            np.array(columns),
            self._fit_alternatives(scored, panels) if self.has_alternatives else {},
            panels.estimate_coefficient_intervals(model) if has_ratios else None,
            description,
        )
