"""The stages that `search`, `select` and the estimators all run."""

from dataclasses import replace

import numpy as np

from svmselect.dataset import Dataset, Task
from svmselect.dependence import find_shared_rows
from svmselect.errors import InputError, format_count, format_list
from svmselect.io.table import Table
from svmselect.models.base import Model
from svmselect.models.calibration import CalibratedClassifier
from svmselect.parallel import Runner
from svmselect.results.result import BaselineResult, SelectionResult, TestPredictions
from svmselect.selection.base import Selector
from svmselect.validation.nested import HeldOutPredictions, predict_held_out
from svmselect.validation.permutation import apply_holm_correction
from svmselect.validation.plan import ValidationPlan, plan_nested_validation, run_permutation_test
from svmselect.validation.thresholds import calibrate_probabilities, set_specificity


def select_model(data: Dataset, selector: Selector, runner: Runner, stage_name: str) -> SelectionResult:
    """Select and fit the model on all rows."""
    selected = selector.select_model(data, runner, stage_name)
    return SelectionResult(data=data, selector=selector, selected=selected, model=selected.model)


def validate_selector(
    result: SelectionResult, plan: ValidationPlan, runner: Runner, prefix: str = ""
) -> SelectionResult:
    """Run nested cross-validation, and give a classifier its probabilities and its cut-off."""
    result = replace(result, plan=plan)
    if not plan.fold_count:
        return result
    data = result.data
    model = result.selected.model
    held_out = predict_held_out(result.selector, data, model, plan, runner, prefix)
    if isinstance(model, CalibratedClassifier):
        model, held_out = calibrate_probabilities(model, data, held_out)
        if result.selector.specificity:
            model, held_out = set_specificity(model, data, held_out, result.selector.specificity)
    return replace(result, model=model, held_out=held_out)


def calibrate_model(result: SelectionResult, runner: Runner) -> Model:
    """Return the model with probabilities, running a default nested cross-validation if it needs one."""
    model = result.model
    if not isinstance(model, CalibratedClassifier) or model.calibration:
        return model
    plan = plan_nested_validation(result.selector, result.data)
    if plan.fold_count:
        return validate_selector(result, plan, runner).model
    # A class of two rows leaves none for inner folds. Platt's smoothed labels then bound the overfit.
    rows = np.arange(len(result.data))
    predictions = model.predict(result.data.X)
    in_sample = HeldOutPredictions(
        rows, 0 * rows, predictions, {}, [], aligned_values=predictions.pair_values
    )
    return calibrate_probabilities(model, result.data, in_sample)[0]


def check_specificity_is_attainable(selector: Selector, plan: ValidationPlan) -> None:
    if selector.specificity and not plan.fold_count:
        raise InputError(
            "A specificity sets its cut-off by nested cross-validation, which cannot run: "
            f"{plan.nested_skip_reason}"
        )


def run_validation_stages(
    result: SelectionResult, plan: ValidationPlan, runner: Runner, prefix: str = ""
) -> SelectionResult:
    permutation = run_permutation_test(result.selector, result.data, plan, runner, prefix)
    result = validate_selector(result, plan, runner, prefix)
    p_value = permutation.p_value if permutation else None
    return replace(result, permutation=permutation, p_value_adjusted=p_value)


def run_pipeline(
    data: Dataset, selector: Selector, plan: ValidationPlan, runner: Runner, prefix: str = ""
) -> SelectionResult:
    """Select the model, test it and validate it. The names of its checkpoints begin with `prefix`."""
    return run_validation_stages(
        select_model(data, selector, runner, f"{prefix}landscape"), plan, runner, prefix
    )


def adjust_p_values(results: list[SelectionResult]) -> list[SelectionResult]:
    """Correct the p-values for the number of results, by Holm's method."""
    adjusted = apply_holm_correction(
        [result.permutation.p_value if result.permutation else 1.0 for result in results]
    )
    return [
        replace(result, p_value_adjusted=p_value if result.permutation else None)
        for result, p_value in zip(results, adjusted, strict=True)
    ]


def add_baseline(
    result: SelectionResult, name: str, selector: Selector, data: Dataset, runner: Runner, prefix: str
) -> SelectionResult:
    """Run another selector on the same outer folds. `data` has the same rows, and may have other columns."""
    prefix = f"{prefix}baseline-{Selector.compute_fingerprint(selector, data)[:12]}-"
    plan = replace(result.plan, evaluation_limit=0)
    other = validate_selector(select_model(data, selector, runner, f"{prefix}fit"), plan, runner, prefix)
    model = other.model if data is result.data else None
    return replace(
        result, baselines=[*result.baselines, BaselineResult(name, other.features, other.held_out, model)]
    )


def _match_training_labels(training: Table, test: Table) -> np.ndarray:
    """Return the test labels with the training labels' type."""
    if len(test.y) == 0 or training.schema.task != Task.CLASSIFICATION:
        return test.y
    labels = {str(label): label for label in np.unique(training.y)}
    if unknown := [label for label in np.unique(test.y) if str(label) not in labels]:
        raise InputError(
            f"The test file has the labels {format_list(unknown)}, but the classes are {format_list(labels)}."
        )
    return np.array([labels[str(label)] for label in test.y])


def check_test_table(training: Table, test: Table) -> np.ndarray:
    """Return which test rows copy a training row. Raise InputError for unknown labels or shared subjects."""
    _match_training_labels(training, test)
    columns = slice(None) if test.available_columns is None else test.available_columns
    is_shared = find_shared_rows(training.X[:, columns], test.X[:, columns])
    if training.subjects is not None and test.subjects is not None:
        shared_subjects = sorted(set(test.subjects[~is_shared]) & set(training.subjects) - {""})
        if shared_subjects:
            raise InputError(
                f"The test file shares {format_count(len(shared_subjects), 'subject')} with the training "
                f"file: {format_list(shared_subjects)}. Its error would be too low. Remove their rows from "
                "it, or rename them if they are other subjects."
            )
    return is_shared


def evaluate_test_set(
    result: SelectionResult, training: Table, test: Table, file_name: str
) -> SelectionResult:
    """Predict those rows of `test` that belong to the result's classes."""
    is_shared = check_test_table(training, test)
    truth = _match_training_labels(training, test)
    labels = result.target.class_labels
    rows = np.flatnonzero(np.isin(truth, labels)) if labels else np.arange(len(truth))

    def predict_test_rows(model: Model | None) -> TestPredictions | None:
        available = test.available_columns
        if model is None or not (available is None or np.isin(model.columns, available).all()):
            return None
        identifiers, groups = (
            None if row_values is None else row_values[rows] for row_values in (test.identifiers, test.groups)
        )
        predictions = model.predict(test.X).take_rows(rows)
        shared_count = int(is_shared[rows].sum())
        return TestPredictions(
            truth[rows], predictions, test.rows[rows], identifiers, groups, file_name, shared_count
        )

    baselines = [
        replace(baseline, test_predictions=predict_test_rows(baseline.model)) for baseline in result.baselines
    ]
    return replace(result, test_predictions=predict_test_rows(result.model), baselines=baselines)
