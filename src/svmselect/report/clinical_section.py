"""The parts of a report that a clinical paper needs: ratios, calibration, net benefit and survival."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from svmselect.dataset import ClassTarget
from svmselect.errors import InputError
from svmselect.metrics import clinical, list_reported_metrics
from svmselect.metrics.base import Sample
from svmselect.models.base import Predictions
from svmselect.report import style, tables, wording
from svmselect.report.model_figures import draw_forest_plot, set_log_ticks
from svmselect.report.page import Section
from svmselect.report.style import BLACK, BLUE, GREY, ORANGE, RED
from svmselect.results.result import SelectionResult
from svmselect.selection.base import FIXED_FEATURES
from svmselect.selection.wide.strategies import STRATEGIES
from svmselect.validation.assessment import Assessment

RISK_GROUP_NAMES = frozendict({1: ("All",), 2: ("Low", "High"), 3: ("Low", "Middle", "High")})
RISK_GROUP_COLOURS = frozendict(All=BLACK, Low=BLUE, Middle=GREY, High=RED)
MAX_SCORE_RANGE = 600  # Beyond this, the smallest relative hazards underflow.
MAX_RESIDUAL_PLOTS = 9
RESIDUAL_BIN_COUNT = 5
_PLATT_NOTE = (
    "An SVM has no probabilities of its own: these are from a logistic curve (Platt scaling) fitted to the "
    "held-out scores of the other folds. That fit draws the slope to 1 and the intercept to 0, so they show "
    "only whether the curve carries over between folds. A test file can show more."
)


def _has_risks(assessment: Assessment) -> bool:
    return assessment.probabilities is not None and not assessment.absent_classes


def _draw_calibration(ax: Any, bins_by_label: dict[Any, pd.DataFrame], outcome: str) -> Any:
    ax = style.prepare_axes(ax)
    ax.axline((0, 0), (1, 1), color=GREY, linestyle=":", linewidth=1)
    handles = []
    for index, bins in enumerate(bins_by_label.values()):
        options = style.get_series_style(index) | {"linestyle": "-" if len(bins_by_label) > 1 else ""}
        ax.vlines(
            bins["predicted"], bins["low"], bins["high"], color=options["color"], linewidth=0.8, alpha=0.6
        )
        handles += ax.plot(bins["predicted"], bins["observed"], markersize=4, clip_on=False, **options)
    if len(handles) > 1:
        style.add_legend(ax, handles, list(map(style.truncate_label, bins_by_label)))
    max_risk = pd.concat(bins_by_label.values())[["predicted", "observed"]].max(axis=None)
    limits = (0, min(1, 1.5 * max_risk) or 1)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    style.set_axis_labels(ax, f"Predicted risk {outcome}", "Observed risk")
    style.set_percent_ticks(ax.xaxis, ax.yaxis)
    return ax


def plot_calibration(assessment: Assessment, ax: Any = None) -> Any:
    """Plot the observed against the predicted risk, in bins of equally many rows, with 95% CIs.

    Parameters
    ----------
    assessment : Assessment
        Of two classes, or of survival. Of repeated cross-validation, the first repeat is plotted.
    ax : Axes, optional
    """
    if not _has_risks(assessment):
        raise InputError("A calibration plot needs probabilities for rows of two classes, or for survival.")
    bins = clinical.tabulate_calibration(assessment.samples_by_repeat[0])
    return _draw_calibration(ax, {"": bins}, wording.format_outcome(assessment.target))


def _tabulate_decision_curve(assessment: Assessment, baselines: dict[str, Assessment]) -> pd.DataFrame:
    prevalence = clinical.get_prevalence(assessment.target)
    thresholds = np.arange(1, 100) / 100 * min(1, 10 * prevalence)
    curves = {
        "threshold": thresholds,
        "treat all": (prevalence - thresholds) / (1 - thresholds),
        "treat none": 0.0,
        "this model": clinical.compute_net_benefit(assessment.sample, thresholds),
    }
    for name, baseline in baselines.items():
        if _has_risks(baseline):
            curves[f"baseline: {name}"] = clinical.compute_net_benefit(baseline.sample, thresholds)
    return pd.DataFrame(curves)


def plot_decision_curve(
    assessment: Assessment, ax: Any = None, *, baselines: dict[str, Assessment] | None = None
) -> Any:
    """Plot the net benefit of treating the rows whose predicted risk is at least each threshold.

    Parameters
    ----------
    assessment : Assessment
        Of two classes. The repeats of a cross-validation are averaged.
    ax : Axes, optional
    baselines : dict of str to Assessment, optional
        Other models, each of which adds a curve.
    """
    if not (_has_risks(assessment) and assessment.target.class_labels):
        raise InputError("A decision curve needs probabilities for rows of two classes.")
    ax = style.prepare_axes(ax)
    curves = _tabulate_decision_curve(assessment, baselines or {}).set_index("threshold")
    ax.plot(curves.pop("treat all"), color=GREY, linestyle="--", linewidth=1, label="Treat all")
    ax.plot(curves.pop("treat none"), color=BLACK, linestyle=":", linewidth=1, label="Treat none")
    ax.plot(curves.pop("this model"), color=BLUE, linewidth=2, zorder=3, label="This model")
    for index, name in enumerate(curves, 1):
        label = style.truncate_label(name, 40)
        ax.plot(curves[name], color=style.get_series_style(index)["color"], linewidth=1, label=label)
    prevalence = clinical.get_prevalence(assessment.target)
    ax.set(xlim=(0, curves.index[-1]), ylim=(-0.15 * prevalence, 1.05 * prevalence))
    style.set_axis_labels(ax, f"Threshold risk {wording.format_outcome(assessment.target)}", "Net benefit")
    style.set_percent_ticks(ax.xaxis)
    style.add_legend(ax)
    return ax


def _collect_baselines(result: SelectionResult, prefix: str) -> dict[str, Assessment]:
    assessments = {}
    if prefix == "nested" and result.nested:
        assessments[FIXED_FEATURES] = result.nested.alternatives.get(FIXED_FEATURES)
    for baseline in result.baselines:
        if prefix == "test":
            assessments[baseline.name] = result.assess_test_file(baseline.test_predictions)
        elif nested := result.build_nested(baseline.held_out):
            assessments[baseline.name] = nested.assessment
    # The methods of `select` would add too many curves.
    return {
        name: baseline_assessment
        for name, baseline_assessment in assessments.items()
        if baseline_assessment and name not in STRATEGIES
    }


def _describe_calibration(result: SelectionResult, prefix: str, assessment: Assessment) -> str:
    caption = (
        f"Calibration{wording.format_first_repeat(assessment)}. Each point is a bin of rows with similar "
        "predicted risks, with the 95% CI of its observed risk; the dotted line is perfect calibration. "
        "A slope below 1 means that risks are too extreme, and an intercept above 0 that they are too low. "
    )
    if prefix == "test":
        return caption
    if wording.uses_platt_scaling(result):
        return caption + _PLATT_NOTE
    return caption + "Cross-validation holds the intercept near 0; only rows from elsewhere can test it."


def add_binary_risks(section: Section, result: SelectionResult, prefix: str, assessment: Assessment) -> None:
    """Add the predictive values, the calibration plot and the decision curve."""
    section.add_summary_rows(wording.list_clinical_summary_rows(assessment))
    if not _has_risks(assessment):
        return
    prevalence = wording.format_prevalence(assessment.target)
    name = f"{prefix}_calibration"
    file_name = section.save_table(name, clinical.tabulate_calibration(assessment.samples_by_repeat[0]))
    caption = f"{_describe_calibration(result, prefix, assessment)} The risks are at {prevalence}."
    section.add_figure(name, 3.9, partial(plot_calibration, assessment), caption, file_name, width_inches=4.2)
    name = f"{prefix}_decision_curve"
    baselines = _collect_baselines(result, prefix)
    file_name = section.save_table(name, _tabulate_decision_curve(assessment, baselines))
    caption = (
        f"The decision curve{wording.format_repeat_mean(assessment)}, at {prevalence}. Net benefit is the "
        "true positives per row, minus the false positives weighted by the odds of the threshold. The model "
        "is useful at the thresholds where it lies above both treating all and treating none."
    )
    plot = partial(plot_decision_curve, assessment, baselines=baselines)
    section.add_figure(name, 3.0, plot, caption, file_name)


def _isolate_class(assessment: Assessment, class_index: int) -> Assessment:
    """Return the assessment of one class against the rest."""
    sample = assessment.sample
    assert sample.predictions.probabilities is not None
    risks = sample.predictions.probabilities[:, class_index]
    is_predicted = sample.predictions.values == sample.target.classes[class_index]
    predictions = Predictions(is_predicted, probabilities=np.column_stack([1 - risks, risks]))
    target = ClassTarget(sample.target.codes == class_index, np.array([False, True]))
    return replace(assessment, sample=Sample(target, predictions, sample.subjects))


def add_class_risks(section: Section, result: SelectionResult, prefix: str, assessment: Assessment) -> None:
    """Add the predictive values and the calibration of each class against the rest."""
    labels = assessment.target.class_labels
    if assessment.sample.predictions.probabilities is None or len(labels) > len(style.SERIES_COLOURS):
        section.add_text("For the calibration and the predictive values of a few classes, use --classes.")
        return
    by_class = {label: _isolate_class(assessment, index) for index, label in enumerate(labels)}
    by_class = {
        label: class_assessment
        for label, class_assessment in by_class.items()
        if _has_risks(class_assessment)
    }
    if not by_class:
        return
    metrics = [
        list_reported_metrics(next(iter(by_class.values())).target)[key] for key in wording.CLASS_MEASURES
    ]
    rows = [
        {"Class": label}
        | {metric.title: wording.format_measure(class_assessment, metric) for metric in metrics}
        for label, class_assessment in by_class.items()
    ]
    table = pd.DataFrame(rows)
    caption = (
        "Each class against the rest, at the classes' proportions in these rows, with 95% CIs. A decision "
        "curve weighs one action, so it needs two classes (--classes)."
    )
    file_name = section.save_table(f"{prefix}_by_class", table)
    section.add_table(table.replace(" to ", "\xa0to\xa0", regex=True), caption, file_name)
    bins = {
        label: clinical.tabulate_calibration(class_assessment.samples_by_repeat[0])
        for label, class_assessment in by_class.items()
    }
    name = f"{prefix}_calibration"
    file_name = section.save_table(name, pd.concat(bins).reset_index(level=0, names="class"))
    plot = partial(_draw_calibration, bins_by_label=bins, outcome="of the class")
    caption = _describe_calibration(result, prefix, assessment)
    section.add_figure(name, 3.9, plot, caption, file_name, width_inches=5.4)


def _tabulate_risk_groups(assessment: Assessment) -> pd.DataFrame:
    sample = assessment.samples_by_repeat[0]
    groups = clinical.split_by_quantile(sample.predictions.values, len(RISK_GROUP_NAMES))
    curves = {
        name: clinical.estimate_survival_curve(sample.target.take_rows(rows))
        for name, rows in zip(RISK_GROUP_NAMES[len(groups)], groups, strict=True)
    }
    return pd.concat(curves).reset_index(level=0, names="risk_group")


def plot_risk_groups(assessment: Assessment, ax: Any = None, *, time_label: str = "Time") -> Any:
    """Plot the Kaplan-Meier curve of each third of the risk scores, with 95% CIs and the numbers at risk.

    Parameters
    ----------
    assessment : Assessment
        Of survival. Of repeated cross-validation, the first repeat is plotted.
    ax : Axes, optional
    time_label : str
    """
    if "concordance" not in assessment.measures:
        raise InputError("Kaplan-Meier curves need the assessment of a survival model.")
    ax = style.prepare_axes(ax)
    table = _tabulate_risk_groups(assessment)
    end_time = table["time"].max() or 1.0
    ticks = np.array(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, end_time))
    ticks = ticks[ticks <= end_time]

    def write_row(row: int, label: str, counts: Any, colour: str) -> None:
        transform = offset_copy(ax.get_xaxis_transform(), ax.figure, y=-42 - 12 * row, units="points")
        options = {"transform": transform, "color": colour, "fontsize": "small"}
        ax.text(-0.05 * end_time, 0, label, ha="right", **options)
        for time, count in zip(ticks, counts, strict=False):
            ax.text(time, 0, f"{count:,}", ha="center", **options)

    write_row(0, "At risk", [], BLACK)
    for index, (name, curve) in enumerate(table.groupby("risk_group", sort=False)):
        colour = RISK_GROUP_COLOURS[name]
        times, survival = np.r_[[[0, 1]], curve[["time", "survival"]]].T
        ax.step(times, survival, where="post", color=colour, label=f"{name} risk")
        ax.fill_between("time", "low", "high", data=curve, step="post", color=colour, alpha=0.15, linewidth=0)
        write_row(index + 1, name, np.r_[curve["at_risk"], 0][np.searchsorted(curve["time"], ticks)], colour)
    ax.set(xticks=ticks, xlim=(0, 1.02 * end_time), ylim=(0, 1.01))
    style.set_axis_labels(ax, time_label, "Without an event")
    style.set_percent_ticks(ax.yaxis)
    style.add_legend(ax)
    return ax


def add_survival_risks(
    section: Section, result: SelectionResult, prefix: str, assessment: Assessment
) -> None:
    """Add the Kaplan-Meier curves and the calibration at the horizon."""
    first_repeat = wording.format_first_repeat(assessment)
    name = f"{prefix}_risk_groups"
    file_name = section.save_table(name, _tabulate_risk_groups(assessment))
    caption = f"Kaplan-Meier curves by thirds of the risk score{first_repeat}, with 95% CIs."
    plot = partial(plot_risk_groups, assessment, time_label=wording.format_target_name(result))
    section.add_figure(name, 4.0, plot, caption, file_name)
    name = f"{prefix}_calibration"
    file_name = section.save_table(name, clinical.tabulate_calibration(assessment.samples_by_repeat[0]))
    caption = (
        f"Calibration at the horizon (--horizon){first_repeat}. Each point is a bin of rows with similar "
        "predicted risks, and its observed risk is the Kaplan-Meier estimate, with its 95% CI. The dotted "
        "line is perfect calibration. A bin whose follow-up ends before the horizon has no point."
    )
    section.add_figure(name, 3.9, partial(plot_calibration, assessment), caption, file_name, width_inches=4.2)


def _draw_residuals(residuals: pd.DataFrame, times: np.ndarray, positions: np.ndarray, ax: Any) -> None:
    """Draw each column of `residuals` against `positions`, which are labelled by their `times`."""
    column_count = min(3, residuals.shape[1])
    axes = style.split_axes(ax, math.ceil(residuals.shape[1] / column_count), column_count, hspace=0.12)
    ticks = np.linspace(0, len(times) - 1, 4).astype(int)
    bins = clinical.split_by_quantile(positions, RESIDUAL_BIN_COUNT)
    for cell, (name, values) in zip(axes, residuals.items(), strict=False):
        cell.scatter(positions, values, s=4, color=GREY, alpha=0.5, linewidths=0, rasterized=True)
        means = np.array([values.iloc[rows].mean() for rows in bins])
        cell.plot([positions[rows].mean() for rows in bins], means, "o-", color=ORANGE, markersize=3)
        cell.axhline(0, color=BLACK, linewidth=0.8)
        limit = max(values.abs().quantile(0.95), 1.1 * abs(means).max()) or 1.0
        cell.set(ylim=(-limit, limit))
        cell.yaxis.set_major_locator(MaxNLocator(4))
        cell.set_xticks(positions[ticks], [f"{time:.4g}" for time in times[ticks]])
        cell.tick_params(labelsize="small")
        cell.set_title(style.truncate_label(name), fontsize="medium", parse_math=False)
    for cell in axes[residuals.shape[1] :]:
        cell.remove()
    axes[0].figure.supxlabel("Time of the event (Kaplan-Meier scale)", fontsize="medium")


def add_proportional_hazards(section: Section, result: SelectionResult) -> None:
    ratios = result.ratios
    assert ratios is not None
    columns = np.array([result.data.names.index(name) for name in ratios["column"]])
    scores = result.model.predict(result.data.X).values
    section.add_heading("Proportional hazards")
    if np.ptp(scores) > MAX_SCORE_RANGE:
        section.add_text("The fit diverges, so its residuals cannot be computed. Raise --alpha.")
        return
    check = clinical.SchoenfeldResiduals(tables.take_model_columns(result, columns), scores, result.target)
    features = np.array(result.data.feature_by_column)[columns]
    tests = [(name, *check.test_columns(features == name)) for name in dict.fromkeys(features.tolist())]
    tests.append(("all features", *check.test_columns(np.arange(len(columns)))))
    table = pd.DataFrame(tests, columns=["feature", "chi_squared", "degrees_of_freedom", "p_value"])
    file_name = section.save_table("proportional_hazards", table)
    caption = (
        "Score tests of the Schoenfeld residuals against time, on the training rows. A small p suggests "
        "that the hazard ratio changes with time, so that the reported one is an average over follow-up."
    )
    caption += " They treat the rows of one group as independent." * (result.data.groups is not None)
    table["chi_squared"] = table["chi_squared"].map("{:.2f}".format)
    table["p_value"] = table["p_value"].map("{:.2g}".format, na_action="ignore")
    section.add_table(table.set_axis(["Feature", "Chi-squared", "df", "p"], axis=1), caption, file_name)
    residuals = pd.DataFrame(check.compute_scaled_residuals(), columns=ratios["column"])
    times = pd.Series(check.times, name="event time")
    file_name = section.save_table("schoenfeld_residuals", pd.concat([times, residuals], axis=1))
    plotted = residuals.iloc[:, :MAX_RESIDUAL_PLOTS]
    caption = (
        "Scaled Schoenfeld residuals: how far each event puts the log hazard ratio from the fitted one. "
        "Under proportional hazards their means (orange) stay near 0. The axes omit the most extreme 5%."
    )
    caption += f" These are the first {MAX_RESIDUAL_PLOTS} columns." * (len(columns) > MAX_RESIDUAL_PLOTS)
    plot = partial(_draw_residuals, plotted, check.times, check.transformed_times)
    section.add_figure(
        "schoenfeld_residuals", 0.4 + 1.6 * math.ceil(plotted.shape[1] / 3), plot, caption, file_name
    )


def _draw_ratios(ratios: pd.DataFrame, ratio_name: str, ax: Any) -> None:
    ax = style.prepare_axes(ax)
    is_per_sd = ratios["per_sd"].notna().to_numpy()
    estimates = np.where(is_per_sd[:, None], ratios[tables.PER_SD_COLUMNS], ratios[["value", "low", "high"]])
    ax.set_xscale("log")
    draw_forest_plot(ax, ratios["column"], estimates)
    ax.axvline(1, color=BLACK, linewidth=1)
    for row, contrast in enumerate(np.where(is_per_sd, "per SD", ratios["contrast"])):
        options = {"transform": ax.get_yaxis_transform(), "va": "center", "fontsize": "small"}
        ax.text(1.02, row, style.truncate_label(contrast), parse_math=False, **options)
    set_log_ticks(ax.xaxis, np.log(ax.get_xlim()))
    ax.set_xlabel(f"{ratio_name.capitalize()} (95% CI)")


def add_ratios(section: Section, result: SelectionResult) -> None:
    ratio_name = str(result.selector.learner.ratio_name)
    ratios = tables.tabulate_ratios(result)
    section.add_heading(f"{ratio_name.capitalize()}s")
    caption = " ".join(tables.list_ratio_notes(result))
    section.add_table(tables.format_ratios(ratios, ratio_name), caption, "ratios.csv")
    plotted = ratios.head(style.MAX_PLOTTED_FEATURES)
    caption = f"The {ratio_name}s, on a logarithmic axis. A CI that reaches 1 is compatible with no effect."
    section.add_figure(
        "ratios", 0.8 + 0.24 * len(plotted), partial(_draw_ratios, plotted, ratio_name), caption
    )
