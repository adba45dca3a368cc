"""Repeated nested cross-validation: repeat a whole selection without the rows that assess it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import final

import numpy as np
import pandas as pd

from svmselect.cross_validation import Fold, assign_clusters
from svmselect.dataset import Dataset
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.intervals import Estimate
from svmselect.models.base import Matrix, Model, Predictions, concatenate_predictions
from svmselect.parallel import Runner
from svmselect.selection.base import BEST_SUBSET, FIXED_FEATURES, Selector
from svmselect.storage.codec import decode_value, encode_value
from svmselect.storage.journal import Arrays
from svmselect.validation.assessment import Assessment, Inflation
from svmselect.validation.outer_folds import build_outer_folds
from svmselect.validation.plan import ValidationPlan

MAX_UNIT_SECONDS = 1.0  # A slower fold is checkpointed and parallelised within itself.


@final
@dataclass(frozen=True)
class HeldOutPredictions:
    """The outer folds' predictions for the rows that they never saw, ordered by repeat and then row."""

    rows: np.ndarray
    folds: np.ndarray  # Each prediction's fold within its repeat, from 0.
    predictions: Predictions
    alternatives: dict[str, Predictions]
    selected_columns: list[np.ndarray]  # One array for each fold of each repeat.
    repeats: np.ndarray | None = None  # Each prediction's repeat, from 0. None means one repeat.
    aligned_values: np.ndarray | None = None  # `predictions.pair_values`, on the final model's scale.

    @property
    def repeat_count(self) -> int:
        return 1 if self.repeats is None else int(self.repeats.max()) + 1


def _align_values(model: Model, X_train: Matrix, values: np.ndarray, final_values: np.ndarray) -> np.ndarray:
    """Map a fold's decision `values` to the final model's scale, by their moments on the training rows.

    Each fit has a scale of its own, so a cut-off or a calibration would not transfer otherwise.
    """
    own_values = model.predict(X_train).pair_values
    assert own_values is not None
    deviations = own_values.std(axis=0)
    slopes = np.divide(
        final_values.std(axis=0), deviations, out=np.zeros(len(deviations)), where=deviations > 1e-9
    )
    return (values - own_values.mean(axis=0)) * slopes + final_values.mean(axis=0)


@dataclass(frozen=True)
class _OuterFoldJob:
    selector: Selector
    data: Dataset
    folds: list[tuple[int, int, Fold]]  # Each with its repeat, and its index within the repeat.
    final_values: np.ndarray | None  # The final model's decision values on all rows.

    def predict_fold(self, index: int, runner: Runner) -> HeldOutPredictions:
        repeat, fold_index, (train, test) = self.folds[index]
        training_data = self.data.take_rows(train)
        selected = self.selector.select_model(training_data, runner)
        X_test = self.data.X[test]
        predictions = selected.model.predict(X_test)
        aligned_values = None
        if self.final_values is not None and predictions.pair_values is not None:
            final_values = self.final_values[train]
            aligned_values = _align_values(
                selected.model, training_data.X, predictions.pair_values, final_values
            )
        return HeldOutPredictions(
            test,
            np.full(len(test), fold_index),
            predictions,
            {name: model.predict(X_test) for name, model in selected.alternatives.items()},
            [selected.columns],
            np.full(len(test), repeat),
            aligned_values,
        )

    def __call__(self, index: int) -> Arrays:
        return encode_value(self.predict_fold(index, Runner()))


def _pool_folds(parts: list[HeldOutPredictions]) -> HeldOutPredictions:
    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in parts])

    order = np.lexsort((concatenate_field("rows"), concatenate_field("repeats")))
    shared_names = [
        name for name in parts[0].alternatives if all(name in part.alternatives for part in parts)
    ]
    return HeldOutPredictions(
        concatenate_field("rows")[order],
        concatenate_field("folds")[order],
        concatenate_predictions([part.predictions for part in parts]).take_rows(order),
        {
            name: concatenate_predictions([part.alternatives[name] for part in parts]).take_rows(order)
            for name in shared_names
        },
        [part.selected_columns[0] for part in parts],
        concatenate_field("repeats")[order],
        None if parts[0].aligned_values is None else concatenate_field("aligned_values")[order],
    )


def _run_outer_folds(job: _OuterFoldJob, runner: Runner, stage_name: str) -> HeldOutPredictions:
    parts = []
    is_slow = job.selector.estimate_seconds(job.data) > MAX_UNIT_SECONDS
    # A slow search advances the progress bar itself, by its subsets.
    step_count = is_slow * job.selector.count_evaluations(job.data)
    with runner.show_progress("Nested cross-validation", len(job.folds) * (step_count or 1)):
        if is_slow:
            for index in range(len(job.folds)):
                predict_fold = partial(job.predict_fold, index, runner)
                parts.append(runner.run_stage(f"{stage_name}-fold-{index + 1}", predict_fold))
                runner.advance_progress(not step_count)
        else:
            job = replace(job, selector=replace(job.selector))  # Workers need no cached problem.
            for arrays in runner.map_journalled(
                job, len(job.folds), threads=job.selector.learner.is_compiled
            ):
                parts.append(decode_value(arrays))
                runner.advance_progress(1)
    return _pool_folds(parts)


def predict_held_out(
    selector: Selector,
    data: Dataset,
    final_model: Model,
    plan: ValidationPlan,
    runner: Runner,
    stage_prefix: str = "",
) -> HeldOutPredictions:
    """Run `selector` on the training rows of each planned outer fold, and predict the held-out rows."""
    selector = selector.limit_evaluations(plan.evaluation_limit) if plan.evaluation_limit else selector
    key = replace(selector, specificity=None).compute_stage_key(data)
    stage_name = f"{stage_prefix}nested-{plan.fold_count}x{plan.repeat_count}-{key}"

    def run_folds() -> HeldOutPredictions:
        folds = [
            (repeat, index, fold)
            for repeat in range(plan.repeat_count)
            for index, fold in enumerate(
                build_outer_folds(data, selector.fold_splitter, plan.fold_count, repeat)
            )
        ]
        job = _OuterFoldJob(selector, data, folds, final_model.predict(data.X).pair_values)
        return _run_outer_folds(job, runner, stage_name)

    return runner.run_stage(stage_name, run_folds)


@final
@dataclass(frozen=True, repr=False)
class NestedValidation:
    """The performance of a whole selection on rows that it never saw."""

    held_out: HeldOutPredictions
    data: Dataset
    metric: Metric
    fixed_features: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<NestedValidation {self.metric.name}: {self.assessment.estimate}>"

    @property
    def rows(self) -> np.ndarray:
        """The row of each held-out prediction. By default, every row once in each repeat."""
        return self.held_out.rows

    @property
    def repeat_count(self) -> int:
        return self.held_out.repeat_count

    @property
    def fold_count(self) -> int:
        return len(self.held_out.selected_columns) // self.repeat_count

    def _assess_predictions(self, predictions: Predictions) -> Assessment:
        X = self.data.X[self.rows] if callable(self.metric.scoring) else None
        sample = Sample(
            self.data.target.take_rows(self.rows), predictions, assign_clusters(self.data)[self.rows], X
        )
        inflation = Inflation.from_nested_design(self.data, self.repeat_count)
        return Assessment(sample, self.metric, self.held_out.repeats, inflation)

    @cached_property
    def assessment(self) -> Assessment:
        """The confusion matrix, sensitivity, ROC curve and so on, with confidence intervals."""
        return self._assess_predictions(self.held_out.predictions)

    @cached_property
    def alternatives(self) -> dict[str, Assessment]:
        """The same for the best subset, the fixed features alone, and the panel of each size."""
        return {
            name: self._assess_predictions(predictions)
            for name, predictions in self.held_out.alternatives.items()
        }

    @property
    def predictions(self) -> np.ndarray:
        """Each row's held-out prediction in the first repeat."""
        return self.assessment.predictions

    @property
    def score(self) -> float:
        """The mean score of the repeats."""
        return (self.assessment.estimate or Estimate(np.nan)).value

    @property
    def interval(self) -> tuple[float, float]:
        return (self.assessment.estimate or Estimate(np.nan)).interval

    @property
    def best_subset_score(self) -> float:
        """The score of each fold's best subset, whatever the predictor."""
        return (self.alternatives[BEST_SUBSET].estimate or Estimate(np.nan)).value

    @cached_property
    def gain(self) -> Estimate | None:
        """The score minus that of the fixed features alone; None without fixed features.

        A baseline that scores below chance counts as chance, since ignoring it would do as well as that.
        """
        fixed = self.alternatives.get(FIXED_FEATURES)
        gain = fixed and self.assessment.estimate_gain(fixed)
        if fixed is None or gain is None or fixed.estimate is None:
            return None
        shortfall = np.fmax(0, self.metric.compute_null_score(self.data.target) - fixed.estimate.value)
        return gain.transform(lambda value: value - shortfall)

    @cached_property
    def chosen(self) -> list[tuple[str, ...]]:
        """The features that each outer fold selected."""
        return list(map(self.data.get_feature_names, self.held_out.selected_columns))

    @property
    def frequency(self) -> pd.Series:
        """For each feature that was ever selected, the fraction of the folds that selected it."""
        names = pd.Series([name for features in self.chosen for name in features])
        return names.value_counts() / len(self.chosen)

    @cached_property
    def stability(self) -> float:
        """The mean Jaccard index of two folds' features within a repeat, apart from the fixed ones."""
        added = [set(features) - set(self.fixed_features) for features in self.chosen]
        indices = [
            len(first & second) / len(first | second) if first | second else 1.0
            for start in range(0, len(added), self.fold_count)
            for first, second in combinations(added[start : start + self.fold_count], 2)
        ]
        return float(np.mean(indices)) if indices else np.nan
