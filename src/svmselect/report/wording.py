"""The sentences that the terminal and the page share."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from svmselect.dataset import ClassTarget, Task
from svmselect.errors import format_count, format_number
from svmselect.landscape.base import Landscape
from svmselect.metrics import clinical, list_reported_metrics
from svmselect.metrics.base import Metric
from svmselect.metrics.intervals import Estimate
from svmselect.models.calibration import CalibratedClassifier
from svmselect.results.result import SelectionResult
from svmselect.selection.base import BEST_SUBSET, FIXED_FEATURES
from svmselect.selection.wide.strategies import STRATEGIES
from svmselect.selection.wide.training import SCALING_DESCRIPTIONS
from svmselect.validation.assessment import Assessment
from svmselect.validation.permutation import SIGNIFICANCE_LEVEL

type Facts = list[tuple[str, str]]  # Labelled lines. One without a label continues the previous one.

MAX_PRINTED_TERMS = 12
HEADLINE_MEASURES = ("sensitivity", "specificity", "auc", "rmse", "r2", "concordance")
CLASS_MEASURES = ("ppv", "npv", "brier", "calibration_slope", "calibration_intercept")
SIZE_CHOICE_NOTE = (
    "The nested error above may differ from the starred one: there, each fold chose its own size."
)
_DETECTION_IS_EASIER = (
    "a signal is detected in fewer samples than it takes to fit a good model and measure it"
)


def join_names(names: Iterable[object], max_count: int = 15) -> str:
    listed = list(map(str, names))
    if len(listed) > max_count:
        listed[max_count - 1 :] = [f"and {len(listed) - max_count + 1:,} more"]
    return ", ".join(listed)


def format_target_name(result: SelectionResult) -> str:
    schema = result.table.schema
    name = schema.target or "the target"
    return f"ln({name})" if schema.log_target else name


def format_title(result: SelectionResult) -> str:
    classes = result.target.class_labels
    if not classes:
        return f"Predicting {format_target_name(result)}" + " to an event" * (
            result.target.task == Task.SURVIVAL
        )
    return f"{classes[0]} vs {classes[1]}" if len(classes) == 2 else f"{len(classes)} classes"


def format_outcome(target: Any) -> str:
    """Return what a risk is of, such as "of malignant" or "by time 365"."""
    return (
        f"by time {target.horizon:g}" if target.task == Task.SURVIVAL else f"of class {target.positive_label}"
    )


def format_prevalence(target: ClassTarget) -> str:
    source = "--prevalence" if target.prevalence else "that of these rows; see --prevalence"
    return f"a prevalence of {100 * clinical.get_prevalence(target):.3g}% ({source})"


def uses_platt_scaling(result: SelectionResult) -> bool:
    return isinstance(result.model, CalibratedClassifier) and not result.selector.learner.has_probabilities


def format_first_repeat(assessment: Assessment) -> str:
    """Return the clause for a figure that shows each row once."""
    repeat_count = len(assessment.samples_by_repeat)
    return f", in the first of {repeat_count} repeats" * (repeat_count > 1)


def format_repeat_mean(assessment: Assessment) -> str:
    repeat_count = len(assessment.samples_by_repeat)
    return f", mean of {repeat_count} repeats" * (repeat_count > 1)


def _format_bounds(metric: Metric, score: Estimate, format_bound: Callable[[float], str]) -> str:
    return " to ".join(map(format_bound, score.interval[:: -1 if metric.is_displayed_as_error else 1]))


def format_estimate(metric: Metric, score: Estimate) -> str:
    """Return text such as "12.5% (5.0% to 28.0%)"."""
    bounds = "" if math.isnan(score.low) else f" ({_format_bounds(metric, score, metric.format_score)})"
    return metric.format_score(score.value) + bounds


def format_labelled_estimate(metric: Metric, score: Estimate) -> str:
    return f"{metric.label} {format_estimate(metric, score).replace('(', '(95% CI ')}"


def format_change(metric: Metric, gain: float) -> str:
    """Format a gain in score as the change in the displayed value."""
    if math.isnan(gain):
        return ""
    change = -gain if metric.is_displayed_as_error else gain
    if metric.is_percentage:
        return f"{100 * change:+z.1f}"
    return f"{change:+z.3f}" if metric.display_format.endswith("f}") else f"{change:+z.3g}"


def format_gain(metric: Metric, gain: Estimate) -> str:
    bounds = _format_bounds(metric, gain, partial(format_change, metric))
    return f"{format_change(metric, gain.value)}{' points' * metric.is_percentage} (95% CI {bounds})"


def _format_performance(assessment: Assessment) -> list[str]:
    """Return the search's own measure, and then the others that a paper gives."""
    metric = assessment.metric
    absent = join_names(assessment.absent_classes)
    if assessment.estimate is None:
        lines = [f"no {metric.label}" + f", as there are no rows of class {absent}" * bool(absent)]
    else:
        lines = [
            format_labelled_estimate(metric, assessment.estimate) + f", without class {absent}" * bool(absent)
        ]
    for key, other in list_reported_metrics(assessment.target).items():
        if (
            key in HEADLINE_MEASURES
            and other.label != metric.label
            and (score := assessment.estimate_score(other))
        ):
            suffix = f" for {assessment.target.positive_label}" * (key == "sensitivity")
            lines.append(f"{other.label} {format_estimate(other, score)}{suffix}")
    return lines


def format_measure(assessment: Assessment, metric: Metric) -> str:
    score = assessment.estimate_score(metric)
    return format_estimate(metric, score) if score else "undefined"


def list_clinical_summary_rows(assessment: Assessment) -> Facts:
    """Return the predictive values, likelihood ratios and calibration of a model of two classes."""
    metrics = list_reported_metrics(assessment.target)

    def format_measures(*keys: str) -> str:
        texts = [f"{metrics[key].label} {format_measure(assessment, metrics[key])}" for key in keys]
        return "; ".join(texts).replace("calibration ", "")

    if assessment.absent_classes:
        return []
    summary_rows = [
        ("Predictive values", format_measures("ppv", "npv")),
        ("", f"at {format_prevalence(assessment.target)}"),
        ("Likelihood ratios", format_measures("positive_likelihood_ratio", "negative_likelihood_ratio")),
    ]
    if assessment.probabilities is not None:
        scope = ", at these rows' own prevalence" * bool(assessment.target.prevalence)
        summary_rows.append(("Calibration", format_measures("calibration_slope", "calibration_intercept")))
        summary_rows.append(("", format_measures("brier") + scope))
    return summary_rows


def format_probability(result: SelectionResult) -> str:
    """Return the formula from the equation's score to a risk, if the model has both."""
    if result.equation is None:
        return ""
    if result.target.task == Task.SURVIVAL:
        model: Any = result.model
        while hasattr(model, "inner"):  # A wrapper only maps or imputes the columns.
            model = model.inner
        return f"risk {format_outcome(result.target)} = 1 - exp(-{model.cumulative_hazard:.5g} * exp(score))"
    if result.log_odds_line is None:
        return ""
    slope, offset = result.log_odds_line
    log_odds = "score" if slope == 1 else f"{slope:.5g} * score"
    if round(offset, 6):
        log_odds = f"({log_odds} {'-' if offset < 0 else '+'} {abs(offset):.5g})"
    prevalence = f"at a prevalence of {100 * clinical.get_prevalence(result.target):.3g}%"
    return f"probability {format_outcome(result.target)} = 1 / (1 + exp(-{log_odds})), {prevalence}"


def _label_lines(label: str, lines: list[str]) -> Facts:
    return [(label * (index == 0), line) for index, line in enumerate(lines) if line]


def _format_equation(result: SelectionResult) -> list[str]:
    equation = result.equation
    if equation is None or len(equation.names) > MAX_PRINTED_TERMS:
        return ["see equation.csv"] if result.model.get_linear_terms() else []
    schema = result.table.schema
    power_law = equation.power_law
    if result.target.task == Task.REGRESSION:
        lines = [f"{format_target_name(result)} = {equation}"]
        lines += [f"that is, {schema.target} = {power_law}"] * bool(power_law and schema.log_target)
    elif result.target.task == Task.SURVIVAL:
        lines = [f"score = {equation}", "the score is the log hazard ratio against an average row"]
        lines.append(format_probability(result))
    else:
        is_logistic = bool(result.selector.learner.ratio_name)
        probability = f" (a probability above {result.cutoff_probability:.3g})" if is_logistic else ""
        lines = [f"score = {equation}", format_probability(result) if is_logistic else ""]
        lines.append(f"a score above 0{probability} predicts {result.target.positive_label}")
        lines += [f"that is, {power_law} above 1"] * bool(power_law)
    fills = [
        f"a missing {name} is {value:.{equation.digits + 2}g}" for name, value in equation.fill_values.items()
    ]
    return [*lines, "; ".join(fills)]


def _format_fixed_gain(result: SelectionResult) -> list[str]:
    nested = result.nested
    if not (nested and (gain := nested.gain) and (alone := nested.alternatives[FIXED_FEATURES].estimate)):
        return []
    metric = result.metric
    null_score = metric.compute_null_score(result.target)
    origin = f"the chance level, {metric.format_score(null_score)}," if alone.value < null_score else "it"
    return [
        f"{join_names(result.fixed_features)} alone: {format_labelled_estimate(metric, alone)}",
        f"the other features change {origin} by {format_gain(metric, gain)}",
    ]


def format_overlap(result: SelectionResult) -> str:
    """Return the warning for a test file that repeats training rows."""
    shared_row_count = result.test_predictions.shared_row_count if result.test_predictions else 0
    return (
        f"NOT A FAIR TEST: {format_count(shared_row_count, 'row is', 'rows are')} also in the training file"
        * bool(shared_row_count)
    )


def _format_stored_error(metric: Metric, summary: dict) -> str:
    """Format the errors of a method's JSON summary."""
    errors = {"nested": summary["cv_error"], "on the test file": summary["test_error"]}
    return ", ".join(
        f"{metric.format_score(1 - error)} {name}" for name, error in errors.items() if error is not None
    )


def _list_selection_summary_rows(result: SelectionResult) -> Facts:
    feature_count = format_count(len(result.table.schema.features), "feature")
    selected = f"{len(result.features):,} of {feature_count}: {join_names(result.features)}"
    if tuning := result.selected.tuning:
        best = tuning.members.iloc[0]
        kernel = "linear" if best["kernel"] == "linear" else "Gaussian"
        model = f"{SCALING_DESCRIPTIONS[best['scaling']]}, {kernel} kernel, C = {tuning.C:.3g}"
        model += f"; averaged with {format_count(len(tuning.members) - 1, 'other')}" * (
            len(tuning.members) > 1
        )
        ranking = f", ranking by {result.selected.ranking_name}" * (result.selected.ranking_name != "none")
        needed = format_count(len(result.table.schema.get_input_names(result.model.columns)), "column")
        return [
            ("Method", result.method_name + ranking),
            ("Main features" if len(tuning.members) > 1 else "Features", selected),
            ("Model", model),
            ("Columns needed", f"{needed}, to predict; --panel-size gives a model of just a few"),
        ]
    predictor = getattr(result.selector, "predictor", "panel")
    summary_rows = [("Panel" if predictor == "panel" else "Best subset", selected)]
    if shortlist := result.selected.shortlist:
        shortlisted = format_count(len(result.data.get_feature_names(shortlist.columns)), "feature")
        summary_rows.append(("Selected from", f"every subset of a shortlist of {shortlisted}"))
    if predictor == "average":
        used = format_count(len(result.model_features), "feature")
        summary_rows.append(("Fitted model", f"an average of many subsets' models, on {used}"))
        if result.nested:
            summary_rows.append(
                ("Best subset alone", _format_performance(result.nested.alternatives[BEST_SUBSET])[0])
            )
    return summary_rows


def _format_permutation_test(result: SelectionResult) -> str:
    test = result.permutation
    if test is None:
        return f"not run: {result.plan.permutation_skip_reason}"
    text = f"p = {test.p_value:.3g}, from {format_count(len(test.null), 'permutation')}"
    text += " (the smallest that they allow)" * (test.p_value == test.min_p_value)
    text += ", for what the other features add" * test.beyond_fixed
    if result.p_value_adjusted != test.p_value:
        text += f"; {result.p_value_adjusted:.3g} adjusted for the number of pairs"
    return text


def _classify_difference(difference: Estimate) -> str:
    """`difference` is the model's error minus a baseline's."""
    return "better" if difference.high < 0 else "worse" if difference.low > 0 else "not clearly better"


def _list_baseline_summary_rows(result: SelectionResult) -> Facts:
    metric = result.metric.error_metric
    lines = []
    for baseline in result.baselines:
        error, difference = result.compare_baseline(baseline)
        if error and difference:
            score = f"{metric.label} {metric.format_score(metric.perfect - error.value)}"
            change = format_gain(metric, difference.transform(np.negative))
            outcome = _classify_difference(difference)
            lines.append(f"{baseline.name}: {score}; the model differs by {change}, so it is {outcome}")
    compared = result.stored_summary.get("compared", [])
    lines += [f"{summary['method']}: {_format_stored_error(metric, summary)}" for summary in compared]
    return _label_lines("Baselines", lines)


def _format_baseline_conclusion(result: SelectionResult) -> str:
    names_by_outcome: dict[str, list[str]] = {"worse": [], "not clearly better": [], "better": []}
    for baseline in result.baselines:
        if difference := result.compare_baseline(baseline)[1]:
            name = "--method " * (baseline.name in STRATEGIES) + baseline.name
            names_by_outcome[_classify_difference(difference)].append(name)
    clauses = [f"{outcome} than {join_names(names)}" for outcome, names in names_by_outcome.items() if names]
    return f" Among the baselines, the model is {'; it is '.join(clauses)}." if clauses else ""


def list_summary_rows(result: SelectionResult) -> Facts:
    """Return the summary: the selected model, and its performance on held-out rows."""
    summary_rows = _list_selection_summary_rows(result) + _label_lines("Equation", _format_equation(result))
    if (positive := result.target.positive_label) is not None:
        specificity = result.selector.specificity
        specificity_clause = f"; the cut-off aims at a specificity of {specificity:g}" if specificity else ""
        summary_rows.append(("Positive class", f"{positive} (--positive){specificity_clause}"))
    if (event := result.table.schema.event_value) is not None:
        event_count = f"{result.target.events.sum():,} of {len(result.target):,} rows"
        summary_rows.append(
            ("Event", f"{result.table.schema.event} = {event}, in {event_count}; the rest are censored")
        )
    if nested := result.nested:
        summary_rows += _label_lines("Nested CV", _format_performance(nested.assessment))
    elif result.stored_summary.get("cv_error") is not None:
        summary_rows.append((result.metric.title, _format_stored_error(result.metric, result.stored_summary)))
    else:
        summary_rows.append(("Nested CV", f"not run: {result.plan.nested_skip_reason}"))
    summary_rows += _label_lines("Gain", _format_fixed_gain(result)) + _list_baseline_summary_rows(result)
    if result.test:
        summary_rows += _label_lines("Test file", [*_format_performance(result.test), format_overlap(result)])
    summary_rows.append(("Permutation test", _format_permutation_test(result)))
    if nested:
        features = "added features" if result.fixed_features else "features"
        repeated = "an approximate search" if result.plan.evaluation_limit else "the whole selection"
        design = f"{format_count(nested.repeat_count, 'repeat')} of {nested.fold_count} outer folds"
        summary_rows.append(("Stability", f"the outer folds' {features} overlap by {nested.stability:.0%}"))
        summary_rows.append(
            ("Validation", f"nested cross-validation, {design}; each ran {repeated} on its training rows")
        )
    return summary_rows


def _format_coverage(landscape: Landscape) -> str:
    total_text = format_count(landscape.n_subsets, "subset")
    if landscape.is_estimate:
        state = "converged" if landscape.converged else "NOT CONVERGED; raise --monte-carlo"
        sampled = format_number(landscape.method.count_evaluations(landscape.problem))
        if landscape.is_partial:
            return f"a Monte Carlo sample of {total_text}, stopped before its {sampled} evaluations (PARTIAL)"
        return f"a Monte Carlo sample of {sampled} of {total_text} ({state})"
    if landscape.is_partial:
        return f"PARTIAL: {format_number(landscape.histogram()['count'].sum())} of {total_text}"
    return f"all {total_text}" if landscape.n_subsets > 1 else "the only subset"


def _format_ties(landscape: Landscape) -> str:
    tied = format_count(landscape.n_best, "subset")
    if not landscape.is_estimate:
        return tied
    if math.isnan(standard_error := landscape.n_best_stderr):
        return f"at least {tied}"
    return f"an estimated {tied} (standard error {format_number(standard_error)})"


def list_landscape_summary_rows(landscape: Landscape) -> Facts:
    metric = landscape.problem.metric
    best = f"{metric.label} {metric.format_score(landscape.best_score)}"
    smallest = join_names(landscape.problem.get_feature_names(landscape.best_columns))
    return [
        ("Searched", _format_coverage(landscape)),
        ("Best score", best + "; as the best of many, this is optimistic" * (landscape.n_subsets > 1)),
        ("Tied for best", _format_ties(landscape)),
        ("Smallest found" if landscape.is_estimate else "Smallest of them", smallest),
    ]


def _is_clearly_better(result: SelectionResult) -> bool | None:
    """Compare with the fixed features alone, or else with chance. None without nested cross-validation."""
    if result.nested is None:
        return None
    gain = result.nested.gain
    return result.nested.assessment.exceeds_null_model if gain is None else gain.low > 0


def _format_single_conclusion(result: SelectionResult) -> str:
    """Explain an apparent conflict between the permutation test and the nested error."""
    test = result.permutation
    assert test is not None
    subject = (
        f"What the other features add to {join_names(result.fixed_features)}"
        if test.beyond_fixed
        else "This result"
    )
    baseline = "the fixed features alone" if test.beyond_fixed else "chance"
    is_better = _is_clearly_better(result)
    if test.p_value <= SIGNIFICANCE_LEVEL:
        caveat = f"on held-out rows the model is not clearly better than {baseline}: {_DETECTION_IS_EASIER}"
        return (
            f"{subject} is significant (p = {test.p_value:.3g}){f', though {caveat}' * (is_better is False)}."
        )
    caveat = f", though on held-out rows the model did better than {baseline}, so treat it as unconfirmed"
    ending = caveat if is_better else ": permuted rows do as well"
    return f"{subject} is not significant (p = {test.p_value:.3g}){ending}."


def _format_pairs_conclusion(results: list[SelectionResult]) -> str:
    passed = [result for result in results if (result.p_value_adjusted or 1) <= SIGNIFICANCE_LEVEL]
    failed = [result for result in results if (result.p_value_adjusted or 1) > SIGNIFICANCE_LEVEL]
    rule = f"significant (p <= {SIGNIFICANCE_LEVEL}, adjusted for the number of pairs)"
    if not passed:
        text = f"None of the {len(results)} pairs is {rule}."
    elif not failed:
        text = f"All {len(results)} pairs are {rule}."
    else:
        verb = "is" if len(passed) == 1 else "are"
        titles = join_names(map(format_title, passed))
        text = f"{len(passed)} of the {len(results)} pairs {verb} {rule}: {titles}."
    if unconfirmed := join_names(
        format_title(result) for result in passed if _is_clearly_better(result) is False
    ):
        text += f" The nested error is too uncertain to confirm {unconfirmed}: {_DETECTION_IS_EASIER}."
    if unadjusted := join_names(map(format_title, filter(_is_clearly_better, failed))):
        text += (
            f" The nested error looks good for {unadjusted}, but it is not adjusted for the number of pairs."
        )
    return text


def _format_significance(results: list[SelectionResult]) -> str:
    tests = [result.permutation for result in results if result.permutation]
    if len(tests) < len(results):
        return "There was no permutation test; noise alone can give a best score this good."
    permutation_count = min(len(test.null) for test in tests)
    if permutation_count < (min_count := round(len(tests) / SIGNIFICANCE_LEVEL) - 1):
        permutations = format_count(permutation_count, "permutation")
        return f"{permutations} cannot show significance; use at least {min_count}."
    return _format_single_conclusion(results[0]) if len(results) == 1 else _format_pairs_conclusion(results)


def format_conclusion(results: list[SelectionResult]) -> str:
    """State whether the result is significant and, for a single search, outperforms its baselines."""
    return _format_significance(results) + (
        _format_baseline_conclusion(results[0]) if len(results) == 1 else ""
    )
