"""Select from thousands of features: a panel from a shortlist, or a wide strategy's classifier."""

from abc import abstractmethod
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, override

import numpy as np
import pandas as pd

from svmselect.cross_validation import Folds
from svmselect.dataset import Dataset, Task
from svmselect.errors import InputError, format_count
from svmselect.landscape.base import Landscape
from svmselect.landscape.problem import SearchProblem
from svmselect.models.base import ImputingModel, RemappedModel, fill_missing
from svmselect.models.kernel import check_kernel_rows
from svmselect.parallel import Runner
from svmselect.preprocessing import ScalingRule, to_dense
from svmselect.selection.base import SelectedModel, Selector, Shortlist, TuningResult, add_decision_rule
from svmselect.selection.shortlist import compute_shortlist_size, rank_columns, select_shortlist
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.rankings import argsort_descending
from svmselect.selection.wide.strategies import WideStrategy

MAX_SHORTLIST_SIZE = 24
MAX_IMPLIED_PANEL_SIZE = 8  # How much of `max_features` a default shortlist allows for.
MAX_TESTED_SIZE = 10  # Of the subsets in the permutation test.
MAX_TESTED_SPARSE_CELLS = 1 << 23
SCREENING_SECONDS_PER_CELL = 1e-7


@dataclass(frozen=True, kw_only=True)
class _WideTableSelector(Selector):
    """With `imputes`, a ranking or a strategy gets missing values imputed by the training rows' mean."""

    imputes: bool = False

    @abstractmethod
    def _fit_model(self, data: Dataset, runner: Runner, is_final: bool) -> SelectedModel: ...

    def _impute_table(self, data: Dataset) -> tuple[Dataset, np.ndarray | None]:
        """Return `data` without missing values, and any fill values."""
        if not self.imputes:
            return data, None
        fill_values = ScalingRule(impute="mean").compute_fill_values(data.X)
        return replace(data, X=fill_missing(data.X, fill_values)), fill_values

    @override
    def select_model(self, data: Dataset, runner: Runner, stage_name: str | None = None) -> SelectedModel:
        select = partial(self._fit_model, data, runner, bool(stage_name))
        return (
            runner.run_stage(f"{stage_name}-{self.compute_stage_key(data)}", select)
            if stage_name
            else select()
        )

    def _build_search(self, **options: Any) -> SearchSelector:
        """A search imputes inside its own folds, by the learner's rule if it has one."""
        shared = {field.name: getattr(self, field.name) for field in fields(Selector)}
        learner = self.learner
        if self.imputes and learner.is_compiled and not learner.scaling_rule.impute:
            scaling_rule = replace(learner.scaling_rule, impute="mean")
            shared["learner"] = replace(learner, scaling_rule=scaling_rule)  # type: ignore[type-var]
        return SearchSelector(**shared | options)

    @override
    def build_test_problem(self, data: Dataset) -> SearchProblem:
        max_size = len(self.fixed_columns) + MAX_TESTED_SIZE
        fixed_columns = self.fixed_columns
        if not isinstance(data.X, np.ndarray):
            # The test needs a dense matrix, so it takes the densest columns.
            column_count = 1 + MAX_TESTED_SPARSE_CELLS // len(data)
            densest = argsort_descending((data.X != 0).sum(axis=0))[:column_count]
            columns = np.union1d(densest, np.array(fixed_columns, int))
            fixed_columns = tuple(np.searchsorted(columns, fixed_columns).tolist())
            data = data.take_columns(columns)
        search = self._build_search(max_features=max_size, fixed_columns=fixed_columns)
        return search.build_problem(data)

    def _build_strategy_folds(self, data: Dataset) -> Folds | None:
        """Return None where a strategy's own default folds are valid."""
        return None if self.splitter.cv is None and data.order is None else self.splitter.build_folds(data)

    def _run_strategy(self, strategy: WideStrategy, data: Dataset, runner: Runner) -> SelectedModel:
        folds = self._build_strategy_folds(data)
        fit = strategy.fit_model(
            data.X, data.target.values, data.groups, self.seed, runner, folds, data.names
        )
        return SelectedModel(
            fit.model,
            fit.columns,
            importances=fit.importances,
            ranking_name=fit.members[0].ranking,
            tuning=TuningResult(fit.cv_results, pd.DataFrame(fit.members), fit.C, fit.gamma, fit.fold_count),
        )


def _check_strategy_applies(data: Dataset) -> None:
    if data.target.task != Task.CLASSIFICATION:
        raise InputError(f"The strategies of --method are for classes, but this task is {data.target.task}.")
    check_kernel_rows(len(data))


@dataclass(frozen=True, kw_only=True)
class StrategySelector(_WideTableSelector):
    """The classifier of a wide strategy. `learner` serves only the permutation test."""

    kind = "strategy"
    strategy: WideStrategy

    @override
    def validate_data(self, data: Dataset) -> None:
        _check_strategy_applies(data)
        super().validate_data(data)

    @override
    def count_evaluations(self, data: Dataset) -> int:
        return 0

    @override
    def estimate_seconds(self, data: Dataset) -> float:
        return self.strategy.estimate_resources(data.X, data.target.values, 1).seconds

    @override
    def _fit_model(self, data: Dataset, runner: Runner, is_final: bool) -> SelectedModel:
        data, fill_values = self._impute_table(data)
        selected = self._run_strategy(self.strategy, data, runner)
        selected = replace(selected, model=add_decision_rule(selected.model, data))
        if fill_values is None:
            return selected
        return selected.wrap_models(lambda model: ImputingModel(inner=model, fill_values=fill_values))


@dataclass(frozen=True, kw_only=True)
class ShortlistSelector(_WideTableSelector):
    """Shortlists a few features, cross-validates every subset of them, and selects a panel."""

    kind = "shortlist"
    panel_size: int | None = None
    max_features: int | None = None
    shortlist_size: int | None = None  # Apart from the fixed features.
    strategy: WideStrategy | None = None  # If given, its ranking makes the shortlist.

    def _count_shortlisted(self, data: Dataset) -> int:
        panel_size = self.panel_size or min(self.max_features or 0, MAX_IMPLIED_PANEL_SIZE)
        fixed_count = len(data.get_feature_names(self.fixed_columns))
        return self.shortlist_size or compute_shortlist_size(max(0, panel_size - fixed_count))

    def _take_leading_features(self, data: Dataset, order: np.ndarray) -> np.ndarray:
        """Return all columns of the fixed features, and of the first other features in the column `order`."""
        features = pd.Series(data.feature_by_column)
        fixed = features.iloc[list(self.fixed_columns)]
        leading = features.iloc[order][lambda ranked: ~ranked.isin(fixed)].unique()
        return np.flatnonzero(features.isin([*fixed, *leading[: self._count_shortlisted(data)]]))

    def _restrict_search(self, data: Dataset, columns: np.ndarray) -> tuple[SearchSelector, Dataset]:
        search = self._build_search(
            fixed_columns=tuple(np.flatnonzero(np.isin(columns, self.fixed_columns)).tolist()),
            max_features=self.max_features,
            panel_size=self.panel_size,
            shortlisted_from=len(data.names),
        )
        return search, data.take_columns(columns)

    def _build_trial_search(self, data: Dataset) -> tuple[SearchSelector, Dataset]:
        """Return a search of the shortlist's shape, on the table's first columns."""
        search, part = self._restrict_search(
            data, self._take_leading_features(data, np.arange(len(data.names)))
        )
        return search, replace(part, X=np.nan_to_num(to_dense(part.X)))

    @override
    def validate_data(self, data: Dataset) -> None:
        if self.strategy:
            _check_strategy_applies(data)
        if (shortlist_size := self._count_shortlisted(data)) > MAX_SHORTLIST_SIZE:
            raise InputError(
                f"That panel needs a shortlist of {format_count(shortlist_size, 'feature')}, but at most "
                f"{MAX_SHORTLIST_SIZE} can be searched. Ask for a smaller panel."
            )
        search, part = self._build_trial_search(data)
        search.validate_data(part)

    @override
    def count_evaluations(self, data: Dataset) -> int:
        search, part = self._build_trial_search(data)
        return search.count_evaluations(part)

    @override
    def estimate_seconds(self, data: Dataset) -> float:
        search, part = self._build_trial_search(data)
        seconds = search.estimate_seconds(part) + SCREENING_SECONDS_PER_CELL * len(data) * len(data.names)
        if self.strategy:
            seconds += self.strategy.estimate_resources(data.X, data.target.values, 1).seconds
        return seconds

    @override
    def compute_fingerprint(self, data: Dataset) -> str:
        return Selector.compute_fingerprint(replace(self, panel_size=None), data)

    def _rank_features(self, data: Dataset, runner: Runner) -> tuple[np.ndarray, np.ndarray, str]:
        """Return the columns in order of preference, each column's importance, and the ranking's name."""
        if self.strategy:
            ranked = self._run_strategy(self.strategy, data, runner)
            assert ranked.importances is not None
            return argsort_descending(ranked.importances), ranked.importances, ranked.ranking_name
        preferred = select_shortlist(data, self._count_shortlisted(data), self.fixed_columns)
        importances, ranking_name = rank_columns(data)
        return np.r_[preferred, argsort_descending(importances)], importances, ranking_name

    @override
    def _fit_model(self, data: Dataset, runner: Runner, is_final: bool) -> SelectedModel:
        order, importances, ranking_name = self._rank_features(self._impute_table(data)[0], runner)
        columns = self._take_leading_features(data, order)
        search, part = self._restrict_search(data, columns)
        problem = search.build_problem(part)
        arrays = search.method.search(problem, Runner(runner.worker_count))
        selected = search.select_from(search.method.load_landscape(problem, arrays), is_final=is_final)
        return replace(
            selected.wrap_models(lambda model: RemappedModel(inner=model, source_columns=columns)),
            columns=columns[selected.columns],
            importances=importances,
            ranking_name=ranking_name,
            shortlist=Shortlist(columns, problem.X, arrays),
        )

    def load_landscape(self, data: Dataset, shortlist: Shortlist) -> Landscape:
        search, part = self._restrict_search(data, shortlist.columns)
        problem = search.build_problem(replace(part, X=shortlist.X))
        return search.method.load_landscape(problem, shortlist.landscape_arrays)

    @override
    def select_model(self, data: Dataset, runner: Runner, stage_name: str | None = None) -> SelectedModel:
        selected = super().select_model(data, runner, stage_name)
        assert selected.shortlist is not None
        return (
            replace(selected, landscape=self.load_landscape(data, selected.shortlist))
            if stage_name
            else selected
        )
