"""Validate a fitted selector: the library's entry to the pipeline's later stages."""

from dataclasses import replace
from typing import Any

from sklearn.utils.validation import check_is_fitted

from svmselect.dataset import build_target
from svmselect.errors import InputError
from svmselect.estimators.base import BaseSelector, open_runner
from svmselect.landscape.base import Landscape
from svmselect.pipeline import validate_selector
from svmselect.results.result import SelectionResult
from svmselect.selection.subset_search import SearchSelector
from svmselect.validation.nested import NestedValidation
from svmselect.validation.outer_folds import build_outer_folds
from svmselect.validation.permutation import DEFAULT_PERMUTATION_COUNT, PermutationTest
from svmselect.validation.plan import plan_nested_validation, plan_validation, run_permutation_test


def get_result(fitted: BaseSelector | Landscape, **changes: Any) -> SelectionResult:
    """Return the selection of a fitted selector or of its landscape, with its alternative models.

    `changes` that are not None replace the selector's `positive` or its own fields.
    """
    arrays = None
    if isinstance(fitted, BaseSelector):
        check_is_fitted(fitted, "model_")
        result = fitted._result
        if not isinstance(result.selector, SearchSelector):
            if any(value is not None for value in changes.values()):
                raise InputError(
                    "Set `predictor`, `panel_size`, `positive` and `specificity` on the selector."
                )
            return result
        assert result.landscape is not None
        arrays = result.selected.landscape_arrays
        fitted = result.landscape
    if not isinstance(fitted, Landscape):
        raise InputError(
            f"Expected a fitted svmselect selector or its landscape, not {type(fitted).__name__}."
        )
    if fitted.problem.shortlisted_from is not None:
        raise InputError("The same rows chose this landscape's shortlist, so pass the selector itself.")
    data = fitted.problem.data
    changes = {name: value for name, value in changes.items() if value is not None}
    if "positive" in changes:
        data = replace(
            data, target=build_target(data.target.task, data.target.values, changes.pop("positive"))
        )
    selector = replace(fitted.problem.selector, has_alternatives=True, **changes)
    selector.validate_data(data)
    selected = replace(selector.select_from(fitted, is_final=True), landscape=fitted, landscape_arrays=arrays)
    return SelectionResult(data=data, selector=selector, selected=selected, model=selected.model)


def nested_validation(
    selector: BaseSelector | Landscape,
    n_folds: int | None = None,
    *,
    repeats: int | None = None,
    predictor: str | None = None,
    panel_size: int | None = None,
    positive: Any = None,
    specificity: float | None = None,
    **options: Any,
) -> NestedValidation:
    """Estimate the performance on new samples, by repeating the selector's whole procedure in outer folds.

    Parameters
    ----------
    selector : fitted selector or Landscape
        Any svmselect selector, or the `landscape_` of a search. All of its settings apply.
    n_folds : int, optional
        The number of outer folds. The default is 5; a selector with its own splitter gets that one's folds.
    repeats : int, optional
        The number of repeats, each with other folds. The default is highest where rows are few.
    predictor, panel_size, positive, specificity : optional
        Override those of a search's settings.
    **options
        `n_jobs`, `verbose`, `checkpoint` and `client`, as for the selectors.

    Returns
    -------
    NestedValidation
    """
    if repeats is not None and repeats < 1:
        raise InputError(f"`repeats` must be at least 1, not {repeats!r}.")
    result = get_result(
        selector, predictor=predictor, panel_size=panel_size, positive=positive, specificity=specificity
    )
    fold_count = len(build_outer_folds(result.data, result.selector.fold_splitter, n_folds))
    plan = plan_nested_validation(result.selector, result.data, n_folds, repeats)
    with open_runner(result.selector, result.data, **options) as runner:
        nested = validate_selector(
            result, replace(plan, fold_count=fold_count, evaluation_limit=0), runner
        ).nested
    assert nested is not None
    return nested


def permutation_test(
    selector: BaseSelector | Landscape,
    n_permutations: int = DEFAULT_PERMUTATION_COUNT,
    *,
    n_sampled: int | None = None,
    **options: Any,
) -> PermutationTest:
    """Test whether the subsets score better than they do when the rows are permuted.

    With fixed features, it tests whether the others add anything to them.

    Parameters
    ----------
    selector : fitted selector or Landscape
    n_permutations : int, default=199
    n_sampled : int, optional
        The maximum number of subsets that each permutation scores.
    **options
        `n_jobs`, `verbose`, `checkpoint` and `client`, as for the selectors.

    Returns
    -------
    PermutationTest

    Raises
    ------
    InputError
        If the design has no valid test.
    """
    if n_permutations < 1 or (n_sampled is not None and n_sampled < 1):
        raise InputError("A permutation test needs at least one permutation and one subset.")
    result = get_result(selector)
    plan = plan_validation(result.selector, result.data, fold_count=0, permutation_count=n_permutations)
    plan = replace(plan, sample_size=n_sampled or plan.sample_size)
    with open_runner(result.selector, result.data, **options) as runner:
        test = run_permutation_test(result.selector, result.data, plan, runner)
    if test is None:
        raise InputError(f"There is nothing to test: {plan.permutation_skip_reason}.")
    return test
