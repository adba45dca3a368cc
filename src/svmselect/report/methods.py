"""The methods for a paper, following the items of TRIPOD+AI on data, analysis and performance."""

import numpy as np

from svmselect.dataset import Task
from svmselect.errors import format_count
from svmselect.landscape.base import Landscape
from svmselect.report.wording import format_prevalence, format_target_name, join_names, uses_platt_scaling
from svmselect.results.result import SelectionResult

_SCALING_SENTENCES = {
    "standard": "Features were standardised on each training fold.",
    "auto": (
        "Features were standardised on each training fold; against far outliers, a standard deviation was "
        "capped at three times what the feature's quartiles imply."
    ),
    "minmax": "Features were scaled to a common range on each training fold.",
    "none": "",
}


def _describe_sample_size(result: SelectionResult) -> str:
    data = result.data
    text = f"The model was developed on {format_count(len(data), 'row')}"
    text += f" of {format_count(data.subject_count, 'subject')}" * (data.groups is not None)
    strata = result.target.get_strata()
    if strata is None:
        return f"{text}, to predict {format_target_name(result)}."
    if result.target.class_labels:
        event_count = result.target.class_sizes.min()
        text += f", of which {event_count:,} were in the smallest class"
    else:
        event_count = strata.sum()
        text += f", with {format_count(event_count, 'event')}"
    return f"{text} ({event_count / len(data.names):,.1f} for each candidate parameter)."


def _describe_predictors(result: SelectionResult) -> list[str]:
    features = result.table.schema.features
    sentences = [f"The candidate predictors were {join_names((feature.name for feature in features), 50)}."]
    if categories := join_names(feature.name for feature in features if feature.levels):
        sentences.append(f"Categories were coded as indicators, and selected as a whole: {categories}.")
    if logged := join_names(feature.name for feature in features if feature.logged):
        sentences.append(f"These were log-transformed: {logged}.")
    if not result.has_measurements:
        return sentences
    is_missing = np.isnan(result.data.X.sum(axis=1))
    if not is_missing.any():
        return [*sentences, "No predictor value was missing in these rows."]
    row_count = format_count(is_missing.sum(), "row")
    return [
        *sentences,
        f"Missing values, in {row_count}, were replaced by the mean of each fit's training rows.",
    ]


def _describe_search(landscape: Landscape) -> list[str]:
    problem = landscape.problem
    space = landscape.space
    folds = "leave-one-out" if len(problem.folds) == len(problem.data) else f"{len(problem.folds)}-fold"
    fixed = (
        f", always with {join_names(problem.get_feature_names(space.get_columns([])))},"
        if space.fixed
        else ""
    )
    sizes = f"{space.min_size} to " * (space.min_size < space.max_size) + format_count(
        space.max_size, "feature"
    )
    design = "; no group was split" * (problem.groups is not None)
    design += "; folds were contiguous in the series" * (problem.data.order is not None)
    return [
        f"{landscape.method.description} of {sizes}{fixed} was scored by the {problem.metric.label} of "
        f"pooled {folds} cross-validation (seed {problem.seed}{design}), with {problem.learner.description}.",
        _SCALING_SENTENCES[problem.learner.scaling_rule.method],
    ]


def _describe_selection(result: SelectionResult) -> list[str]:
    strategy = getattr(result.selector, "strategy", None)
    sentences = []
    if shortlist := result.selected.shortlist:
        rule = (
            f"their rank ({result.selected.ranking_name})"
            if strategy
            else "the lasso, by their own correlations and as pairs"
        )
        shortlisted = format_count(
            len(result.data.get_feature_names(shortlist.columns)), "feature was", "features were"
        )
        sentences.append(f"{shortlisted} shortlisted by {rule}.")
    if result.landscape:
        sentences += _describe_search(result.landscape)
    elif strategy:
        sentences.append(f"The method was {strategy.description}.")
        sentences.append(
            f"Features were ranked afresh inside each tuning fold (seed {result.selector.seed})."
        )
    return [*sentences, result.selected.description]


def _describe_validation(result: SelectionResult) -> list[str]:
    if (nested := result.nested) is None:
        return []
    repeated = "the whole selection"
    if limit := result.plan.evaluation_limit:
        repeated = f"an approximate search, which grew subsets stepwise and scored up to about {limit:,},"
    sentences = [
        f"Nested cross-validation repeated {repeated} in {format_count(nested.repeat_count, 'repeat')} of "
        f"{nested.fold_count} outer folds, and pooled each repeat's held-out predictions. Its 95% CIs count "
        "subjects rather than rows, and are widened because the folds share training rows."
    ]
    if names := join_names(baseline.name for baseline in result.baselines):
        sentences.append(
            f"The baselines ({names}) used the same outer folds, and were compared by paired CIs."
        )
    return sentences


def _describe_classifier(result: SelectionResult) -> list[str]:
    strategy = getattr(result.selector, "strategy", None)
    is_weighted = strategy.balanced if strategy else getattr(result.selector.learner, "class_weight", None)
    sentences = [f"No rows were resampled, and the classes were {'' if is_weighted else 'not '}weighted."]
    if not uses_platt_scaling(result):
        sentences += ["The probabilities were corrected for those weights."] * bool(
            is_weighted and result.selector.learner.ratio_name
        )
    elif result.nested:
        sentences.append(
            "Probabilities are from Platt scaling of the held-out scores, cross-fitted for assessment."
        )
    if specificity := result.selector.specificity:
        sentences.append(f"The cut-off gives the held-out scores a specificity of {specificity:g}.")
    elif result.target.is_binary:
        sentences.append("The cut-off was a score of 0, and was not tuned.")
    return sentences


def _describe_measures(result: SelectionResult) -> list[str]:
    sentences = []
    target = result.target
    if result.ratios is not None:
        sentences.append(
            f"The intervals of the {result.selector.learner.ratio_name}s are 95% credible intervals, "
            "averaged over the subsets to allow for the selection."
        )
    if target.task == Task.SURVIVAL and result.ratios is not None:
        sentences.append("Proportional hazards were checked by score tests of the Schoenfeld residuals.")
    if not (result.nested or result.test) or target.task == Task.REGRESSION:
        return sentences
    if target.task == Task.SURVIVAL:
        measures = (
            f"Discrimination was measured by Harrell's C, and calibration at time {target.horizon:g} against "
            "Kaplan-Meier estimates."
        )
    elif target.is_binary:
        prevalence = format_prevalence(target).partition(" (")[0]
        measures = (
            "Discrimination was measured by the AUC; calibration by its plot, slope and intercept; overall "
            f"accuracy by the Brier score; and predictive values and net benefit at {prevalence}."
        )
    else:
        measures = "Each class was assessed against the rest."
    return [measures, *sentences]


def _describe_permutation_test(result: SelectionResult, result_count: int) -> list[str]:
    if (test := result.permutation) is None:
        return []
    permuted = (
        test.scheme_description + ", in the other features' residuals on the fixed ones" * test.beyond_fixed
    )
    scope = "all the subsets"
    if result.selected.importances is not None or (
        result.landscape and test.n_sampled < result.landscape.n_subsets
    ):
        scope = f"{test.n_sampled:,} subsets (a fixed random sample, and those that least squares favoured)"
    thinning = f", on one subject in {result.plan.thinning}" * (result.plan.thinning > 1)
    return [
        f"The permutation test scored {scope} for each of {format_count(len(test.null), 'permutation')} of "
        f"{permuted}{thinning}.",
        "P-values were adjusted for the number of pairs by Holm's method." * (result_count > 1),
    ]


def format_methods(results: list[SelectionResult]) -> list[str]:
    """Return a paragraph each on the data, the model and the validation."""
    first = results[0]
    is_single = len(results) == 1  # The pairs of classes differ in their rows and their prevalence.
    paragraphs = [
        [_describe_sample_size(first), *_describe_predictors(first)] * is_single,
        _describe_selection(first) + (_describe_classifier(first) if first.target.class_labels else []),
        _describe_validation(first)
        + _describe_measures(first) * is_single
        + _describe_permutation_test(first, len(results)),
    ]
    return [" ".join(filter(None, sentences)) for sentences in paragraphs if sentences]
