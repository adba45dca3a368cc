"""The first part of every report: the model, and its performance on rows that it never saw."""

from functools import partial

import numpy as np

from svmselect.dataset import Task
from svmselect.report import clinical_section, tables, wording
from svmselect.report import model_figures as figures
from svmselect.report.page import Section
from svmselect.report.style import MAX_PLOTTED_FEATURES, truncate_label
from svmselect.results.result import SelectionResult
from svmselect.results.stored_model import format_probability_assumption
from svmselect.selection.base import FIXED_FEATURES
from svmselect.validation.assessment import Assessment

MAX_TABULATED_CLASSES = 4
MAX_CHARACTERISED_COLUMNS = 100


def _add_boundary(section: Section, result: SelectionResult) -> None:
    boundary = figures.BoundaryPlot(result)
    if not boundary.is_available:
        return
    class_count = len(result.target.class_labels)
    is_plane = len(boundary.columns) == 2
    caption = (
        "The training rows and the decision boundary. The model was fitted to these rows, so it separates "
        "them better than it will separate new ones."
    )
    caption += " Votes are tied in any white area." * (is_plane and class_count > 2)
    caption += " Missing values are plotted at their column's mean." * result.table.schema.imputed
    section.add_figure(
        "boundary", 4.2 if is_plane else 1.1 + 0.45 * class_count, boundary.draw_boundary, caption
    )


def _add_regression(section: Section, result: SelectionResult, prefix: str, assessment: Assessment) -> None:
    target_name = wording.format_target_name(result)
    plot = partial(figures.plot_predictions, assessment, target=target_name)
    caption = f"Observed against predicted values{wording.format_first_repeat(assessment)}."
    section.add_figure(f"{prefix}_predictions", 3.6, plot, f"{caption} The line is perfect agreement.")
    plot = partial(figures.plot_residuals, assessment, target=target_name)
    caption = "The same rows' residuals. A curve or a funnel suggests logarithms (--log, --log-target)."
    section.add_figure(f"{prefix}_residuals", 2.6, plot, caption)


def _add_confusion(section: Section, name: str, assessment: Assessment) -> None:
    """For two classes, the page has the table and only links to the figure."""
    class_count = len(assessment.confusion)
    label_inches = 0.04 * max(len(truncate_label(label)) for label in assessment.confusion.index)
    height_inches = min(7, 1.6 + 0.36 * class_count + label_inches)
    plot = partial(figures.plot_confusion, assessment)
    caption = f"The confusion matrix{wording.format_repeat_mean(assessment)}."
    width_inches = height_inches + 1.2 + label_inches
    file_names = section.add_figure(
        name, height_inches, plot, caption * (class_count > 2), width_inches=width_inches
    )
    table = tables.format_confusion(assessment)
    if class_count > MAX_TABULATED_CLASSES:
        table = table.iloc[:, [0, -1]].set_axis(["Class", "Recall"], axis=1)
        caption = ""
    caption += " A class's recall is the fraction of its rows that were predicted correctly, with its 95% CI."
    section.add_table(table, caption, f"{name}.csv", *file_names * (class_count == 2))


def _add_classification(
    section: Section, result: SelectionResult, prefix: str, assessment: Assessment
) -> None:
    _add_confusion(section, f"{prefix}_confusion", assessment)
    if assessment.scores is not None:
        caption = f"Each row's score by its true class{wording.format_first_repeat(assessment)}."
        section.add_figure(f"{prefix}_scores", 1.9, partial(figures.plot_scores, assessment), caption)
    if assessment.auc:
        nested = result.nested if prefix == "nested" else None
        baseline = nested and nested.alternatives.get(FIXED_FEATURES)
        plot = partial(figures.plot_roc, assessment, baseline=baseline)
        caption = "The ROC curve. The bars are the 95% CIs of the sensitivity and the specificity."
        section.add_figure(f"{prefix}_roc", 3.9, plot, caption, f"{prefix}_roc.csv", width_inches=4.2)
    add_risks = (
        clinical_section.add_binary_risks if result.target.is_binary else clinical_section.add_class_risks
    )
    add_risks(section, result, prefix, assessment)


_ASSESSMENT_WRITERS = {
    Task.CLASSIFICATION: _add_classification,
    Task.REGRESSION: _add_regression,
    Task.SURVIVAL: clinical_section.add_survival_risks,
}


def _add_assessment(
    section: Section, result: SelectionResult, prefix: str, assessment: Assessment, text: str
) -> None:
    section.add_text(text, f"{prefix}_performance.csv", f"{prefix}_predictions.csv")
    _ASSESSMENT_WRITERS[result.target.task](section, result, prefix, assessment)


def _add_baselines(section: Section, result: SelectionResult) -> None:
    table = tables.tabulate_baselines(result)
    if len(table) < 2:
        return
    metric = result.metric.error_metric
    section.add_heading("Comparison with the baselines")
    caption = f"The {metric.label} of each method, with its 95% CI."
    if table["difference"].notna().any():
        direction = "below" if metric.is_displayed_as_error else "above"
        caption += (
            " All used the same outer folds, so the differences are paired. The model is clearly better "
            f"where the difference's CI lies wholly {direction} 0."
        )
    section.add_figure(
        "baselines", 1.0 + 0.25 * len(table), partial(figures.draw_baselines, table, metric), caption
    )
    caption = "The same in numbers. Choosing the best of these methods makes its score optimistic."
    section.add_table(tables.format_baselines(table, metric), caption, "baselines.csv")


def _add_panel_sizes(section: Section, result: SelectionResult) -> None:
    panels = tables.list_panels(result)
    if len(panels) < 2:
        return
    metric = result.metric
    section.add_heading("Smaller and larger panels")
    caption = "The panel of each size; * marks the model's. Adopt another with --panel-size."
    if all(panel.score for panel in panels):
        plot = partial(figures.draw_panel_sizes, panels, metric)
        section.add_figure("panels", 2.6, plot, f"The nested {metric.label} at each size, with its 95% CI.")
        caption += f" {wording.SIZE_CHOICE_NOTE}"
        caption += " Choose a size for its cost: the best of several scores is optimistic."
    section.add_table(tables.format_panels(panels, metric), caption, "panels.csv")


def _add_characteristics(section: Section, result: SelectionResult) -> None:
    if result.target.get_strata() is None or not result.has_measurements:
        return
    selected = np.asarray(result.selected.columns)[:MAX_PLOTTED_FEATURES]
    all_columns = np.arange(len(result.data.names))
    others = (
        np.setdiff1d(all_columns, selected) if len(all_columns) <= MAX_CHARACTERISED_COLUMNS else selected[:0]
    )
    table = tables.format_characteristics(result, np.r_[selected, others])
    file_name = section.save_table("characteristics", table)
    section.add_heading("The features by outcome")
    caption = "The median and the quartiles, or the count and percentage, in the training rows. "
    caption += "These features were selected for their differences, which are therefore optimistic."
    caption += " The file also has the other features." * bool(len(others))
    if len(result.target.class_labels) > MAX_TABULATED_CLASSES:
        section.add_text(caption, file_name)
    else:
        section.add_table(table.head(len(selected)), caption, file_name)


def add_model(section: Section, result: SelectionResult) -> None:
    if result.model.get_linear_terms():
        layout = "" if result.equation else ", one equation for each pair of classes, which then vote"
        section.add_text(f"The coefficients, in the table's own units{layout}:", "equation.csv")
    if result.target.class_labels and (result.nested or result.log_odds_line):
        formula = wording.format_probability(result) if wording.uses_platt_scaling(result) else ""
        assumption = format_probability_assumption(result.target)
        section.add_text(f"svmselect predict --scores gives {formula or 'probabilities'}. {assumption}")
    _add_boundary(section, result)
    if result.ratios is not None:
        clinical_section.add_ratios(section, result)
    if result.nested:
        section.add_heading("Nested cross-validation")
        text = "Each row was predicted by a model that was selected and fitted without it."
        _add_assessment(section, result, "nested", result.nested.assessment, text)
    if result.test and result.test_predictions:
        section.add_heading(f"The test file, {result.test_predictions.file_name}")
        text = wording.format_overlap(result) or "These rows had no part in the selection or the fit."
        _add_assessment(section, result, "test", result.test, text)
    _add_baselines(section, result)
    _add_panel_sizes(section, result)
    _add_characteristics(section, result)
    if result.ratios is not None and result.target.task == Task.SURVIVAL:
        clinical_section.add_proportional_hazards(section, result)
