"""A run's results as tables: complete for CSV files, and formatted for reading."""

from dataclasses import astuple
from typing import NamedTuple

import numpy as np
import pandas as pd

from svmselect.io.delimited import build_row_labels
from svmselect.landscape.problem import SearchProblem
from svmselect.metrics import clinical, list_reported_metrics
from svmselect.metrics.base import Metric
from svmselect.metrics.classification import Recall
from svmselect.metrics.intervals import Estimate
from svmselect.models.base import list_class_pairs
from svmselect.preprocessing import take_filled_columns, to_dense
from svmselect.report.wording import format_estimate, format_gain, join_names
from svmselect.results.result import SelectionResult
from svmselect.selection.base import format_panel_key
from svmselect.selection.wide.rankings import argsort_descending
from svmselect.validation.assessment import Assessment

type Tables = dict[str, pd.DataFrame]  # By file name, without its suffix.

SAVED_SUBSET_COUNT = 100
MIN_SD_FOR_UNIT_RATIO = 0.1  # Below this, one unit lies far outside the data, so a smaller step is shown.
PER_SD_COLUMNS = ["per_sd", "per_sd_low", "per_sd_high"]
DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high"]


def convert_to_errors(table: pd.DataFrame, problem: SearchProblem) -> pd.DataFrame:
    """Convert the score columns to errors: 1 - score, a loss, or a regression's RMSE."""
    metric = problem.metric
    names = [
        name
        for name in table
        if name.endswith("score") and (metric.has_linear_errors or name != "mean_score")
    ]
    errors = {name: metric.to_errors(table[name], problem.data.target) for name in names}
    return table.assign(**errors).rename(columns={name: name.replace("score", "error") for name in names})


def _tabulate_equations(result: SelectionResult) -> pd.DataFrame:
    """Several classes have an equation for each pair; a score above 0 votes for its second class."""
    if result.equation:
        return result.equation.to_frame()
    classes = result.target.class_labels
    parts = {}
    for output, (first, second) in enumerate(list_class_pairs(len(classes))):
        if equation := result.build_equation(output):
            parts[classes[first], classes[second]] = equation.to_frame()
    return pd.concat(parts, names=["below 0", "above 0"]).reset_index(level=[0, 1])


class PanelSummary(NamedTuple):
    size: int
    features: tuple[str, ...]
    score: Estimate | None  # By nested cross-validation.
    is_selected: bool


def list_panels(result: SelectionResult) -> list[PanelSummary]:
    """Return the panel of each size."""
    assessments = result.nested.alternatives if result.nested else {}
    panels = []
    for key, model in result.selected.alternatives.items():
        features = result.data.get_feature_names(np.sort(model.columns))
        if key.startswith(format_panel_key(0)[:-1]):
            score = assessments[key].estimate if key in assessments else None
            panels.append(
                PanelSummary(int(key.split()[-1]), features, score, list(features) == result.model_features)
            )
    return panels


def _tabulate_panels(result: SelectionResult) -> pd.DataFrame:
    metric = result.metric
    rows = [
        (size, features, *astuple((score or Estimate(np.nan)).transform(metric.to_display)), is_selected)
        for size, features, score, is_selected in list_panels(result)
    ]
    return pd.DataFrame(rows, columns=["size", "features", f"nested {metric.label}", "low", "high", "chosen"])


def format_panels(panels: list[PanelSummary], metric: Metric) -> pd.DataFrame:
    rows = [
        (f"{size}{' *' * is_selected}", score and format_estimate(metric, score), join_names(features))
        for size, features, score, is_selected in panels
    ]
    return pd.DataFrame(rows, columns=["Size", f"Nested {metric.label}", "Features"]).dropna(axis=1)


def _is_indicator(values: np.ndarray) -> bool:
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def tabulate_ratios(result: SelectionResult) -> pd.DataFrame:
    """Return the odds or hazard ratios, with the `contrast` that each `value` is for."""
    assert result.ratios is not None
    table = result.ratios.copy()
    columns = [result.data.names.index(name) for name in table["column"]]
    is_indicator = np.array(list(map(_is_indicator, to_dense(result.data.X[:, columns]).T)))
    table["contrast"] = np.where(table["logged"], "per unit of ln", "per unit")
    table.loc[is_indicator, "contrast"] = "against " + table["reference"].astype(str).fillna("0")
    table.loc[is_indicator, PER_SD_COLUMNS] = np.nan
    return table


def _format_ratio(estimate: np.ndarray) -> str:
    """Keep three significant digits of the logarithm, so that a ratio near 1 does not print as 1.00."""
    value, low, high = estimate
    with np.errstate(divide="ignore"):
        digits = int(np.clip(2 - np.floor(np.log10(abs(np.log(value)) or 1)), 3, 12)) if value > 0 else 3
    texts = [f"{number:#.{digits}g}".rstrip(".") for number in (value, low, high)]
    return "" if np.isnan(value) else "{} ({} to {})".format(*texts)


def _format_ratio_row(row: pd.Series) -> list[str]:
    contrast = row["contrast"]
    estimate = row[["value", "low", "high"]].to_numpy(float)
    per_sd = row[PER_SD_COLUMNS].to_numpy(float)
    if row["logged"]:
        contrast = "per doubling"
        estimate = estimate ** np.log(2)
    elif 0 < row["sd"] < MIN_SD_FOR_UNIT_RATIO and contrast == "per unit":
        step = 10 ** np.floor(np.log10(row["sd"]))
        contrast = f"per {step:g}"
        estimate = per_sd ** (step / row["sd"])
    deviation = "" if np.isnan(per_sd[0]) else f"{row['sd']:.3g}" + " (of ln)" * row["logged"]
    return [row["column"], contrast, _format_ratio(estimate), _format_ratio(per_sd), deviation]


def format_ratios(ratios: pd.DataFrame, ratio_name: str) -> pd.DataFrame:
    headers = ["Feature", "Contrast", f"{ratio_name.capitalize()} (95% CI)", "Per SD (95% CI)", "SD"]
    table = pd.DataFrame([_format_ratio_row(row) for _, row in ratios.iterrows()], columns=headers)
    return table.loc[:, (table != "").any()]


def take_model_columns(result: SelectionResult, columns: np.ndarray) -> np.ndarray:
    """Return some of a linear model's columns, with missing values replaced as the model replaces them."""
    terms = result.model.get_linear_terms()
    assert terms is not None
    fill_values = dict(zip(terms.columns, terms.fill_values, strict=True))
    return take_filled_columns(result.data.X, columns, np.array([fill_values[column] for column in columns]))


def list_ratio_notes(result: SelectionResult) -> list[str]:
    """State the ratios' penalty and intervals, and name any column whose ratio the data do not bound."""
    notes = [
        f"Based on {result.selector.learner.description}; each is adjusted for the others.",
        "The 95% CIs allow for the selection, so one can end at exactly 1 if its feature may have no effect.",
    ]
    columns = np.sort(result.model.columns)
    separating = [
        result.data.names[column]
        for column, values in zip(columns, take_model_columns(result, columns).T, strict=True)
        if np.ptp(values) > 0 and clinical.is_separating(values, result.target)
    ]
    if separating:
        notes.append(
            f"SEPARATION: {join_names(separating)} has a level or a range with only one outcome. "
            "The data do not bound the ratio, so only its direction is meaningful."
        )
    return notes


def _format_distribution(values: np.ndarray, is_indicator: bool) -> str:
    values = values[~np.isnan(values)]
    if len(values) == 0:
        return ""
    if is_indicator:
        return f"{values.sum():,.0f} ({values.mean():.0%})"
    return "{:.4g} ({:.4g} to {:.4g})".format(*np.quantile(values, [0.5, 0.25, 0.75]))


def format_characteristics(result: SelectionResult, columns: np.ndarray) -> pd.DataFrame:
    """Summarise `columns` in their raw units, by class or by event status."""
    strata = result.target.get_strata()
    labels = result.target.class_labels or ["Censored", "Event"]
    rows = []
    for column, values in zip(columns, to_dense(result.data.X[:, columns]).T, strict=True):
        raw_values = np.exp(values) if result.table.schema.is_logged[column] else values
        is_indicator = _is_indicator(raw_values)
        cells = [
            _format_distribution(raw_values[strata == code], is_indicator) for code in range(len(labels))
        ]
        rows.append([result.data.names[column], *cells, np.isnan(values).sum()])
    headers = [f"{label} (n = {np.sum(strata == code):,})" for code, label in enumerate(labels)]
    return pd.DataFrame(rows, columns=["Feature", *headers, "Missing"])


def tabulate_baselines(result: SelectionResult) -> pd.DataFrame:
    """Return the model's error, then each baseline's and the model's `difference` from it."""

    def build_row(name: str, features: list[str], error: Estimate | None, test: Assessment | None) -> dict:
        errors = dict(zip(("error", "low", "high"), astuple(error or Estimate(np.nan)), strict=True))
        test_error = test.error.value if test and test.error else np.nan
        return {"name": name, "feature_count": len(features), **errors, "test_error": test_error}

    def build_stored_row(name: str, summary: dict) -> dict:
        error = Estimate(summary["cv_error"], *summary.get("cv_interval") or ())
        return build_row(name, summary["features"], error, None) | {"test_error": summary["test_error"]}

    nested_error = result.nested and result.nested.assessment.error
    rows = [build_row("this model", result.model_features, nested_error, result.test)]
    if "cv_error" in result.stored_summary:
        rows = [build_stored_row("this model", result.stored_summary)]
    for baseline in result.baselines:
        error, difference = result.compare_baseline(baseline)
        test = result.assess_test_file(baseline.test_predictions)
        differences = dict(zip(DIFFERENCE_COLUMNS, astuple(difference or Estimate(np.nan)), strict=True))
        rows.append(build_row(baseline.name, baseline.features, error, test) | differences)
    rows += [
        build_stored_row(stored_baseline["method"], stored_baseline)
        for stored_baseline in result.stored_summary.get("compared", [])
    ]
    table = pd.DataFrame(rows, columns=[*rows[0], *DIFFERENCE_COLUMNS])
    return table.astype(dict.fromkeys(table.columns[2:], float))


def format_baselines(table: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    def format_error(*error: float) -> str | None:
        score = Estimate(*error).transform(lambda value: metric.perfect - value)
        return None if np.isnan(score.value) else format_estimate(metric, score)

    def format_difference(*difference: float) -> str | None:
        gain = Estimate(*difference).transform(np.negative)
        return None if np.isnan(gain.value) else format_gain(metric, gain)

    columns = {
        "Method": table["name"],
        "Features": table["feature_count"],
        f"Nested {metric.label}": [format_error(*row) for row in table[["error", "low", "high"]].to_numpy()],
        "Model minus baseline": [format_difference(*row) for row in table[DIFFERENCE_COLUMNS].to_numpy()],
        "Test file": list(map(format_error, table["test_error"])),
    }
    return pd.DataFrame(columns).dropna(axis=1, how="all")


def format_confusion(assessment: Assessment) -> pd.DataFrame:
    counts = assessment.confusion
    recalls = [
        "" if np.isnan(row[0]) else format_estimate(Recall(0), Estimate(*row))
        for row in assessment.recalls[["recall", "low", "high"]].to_numpy()
    ]
    cells = np.c_[counts.index.astype(str), counts.round(1).to_numpy().astype(str), recalls]
    return pd.DataFrame(cells, columns=["True \\ predicted", *map(str, counts.columns), "Recall"])


def _tabulate_measures(assessment: Assessment) -> pd.DataFrame:
    metric = assessment.metric
    measures = {metric.label: assessment.estimate and assessment.estimate.transform(metric.to_display)}
    for key, other in list_reported_metrics(assessment.target).items():
        measures[other.label] = assessment.measures[key]
    if assessment.target.class_labels:
        for label, _, *recall in assessment.recalls.dropna().itertuples(index=False):
            measures[f"recall of {label}"] = Estimate(*recall)
    return pd.DataFrame(
        [{"figure": name, **vars(estimate)} for name, estimate in measures.items() if estimate]
    )


def _tabulate_assessment(prefix: str, assessment: Assessment, row_labels: pd.DataFrame) -> Tables:
    target, predictions = assessment.target, assessment.sample.predictions  # Of every repeat.
    truth = target.values
    columns: dict[str, np.ndarray | None] = (
        {name: truth[name] for name in truth.dtype.names} if truth.dtype.names else {"truth": truth}
    )
    columns |= {
        "prediction": predictions.values,
        "score": target.get_scores(predictions),
        "probability": target.get_probabilities(predictions),
    }
    labels = assessment.target.class_labels
    if len(labels) > 2 and (probabilities := predictions.probabilities) is not None:
        columns |= {f"probability of {label}": probabilities[:, index] for index, label in enumerate(labels)}
    rows = pd.DataFrame({name: values for name, values in columns.items() if values is not None})
    tables = {
        "performance": _tabulate_measures(assessment),
        "predictions": pd.concat([row_labels, rows], axis=1),
    }
    if assessment.target.class_labels:
        tables["confusion"] = assessment.confusion.add_prefix("predicted ").reset_index()
    if assessment.auc:
        tables["roc"] = assessment.roc
    return {f"{prefix}_{name}": table for name, table in tables.items()}


def _tabulate_ranking(result: SelectionResult, importances: np.ndarray) -> Tables:
    order = argsort_descending(importances)
    ranking = {
        "rank": 1 + np.arange(len(order)),
        "feature": np.array(result.data.names, object)[order],
        "score": np.where(importances[order] < 0, np.nan, importances[order]),
        "chosen": np.isin(order, result.selected.columns),
    }
    tables = {
        "ranking": pd.DataFrame(ranking),
        "features": pd.DataFrame({"feature": result.summary()["features"]}),
    }
    return tables | ({"tuning": result.selected.tuning.cv_results} if result.selected.tuning else {})


def build_tables(result: SelectionResult) -> Tables:
    """Return the tables that are written even without a report."""
    table = result.table
    tables = {"equation": _tabulate_equations(result)} if result.model.get_linear_terms() else {}
    if result.selected.alternatives:
        tables["panels"] = _tabulate_panels(result)
    if result.ratios is not None:
        tables["ratios"] = tabulate_ratios(result)
    if len(baselines := tabulate_baselines(result)) > 1:
        tables["baselines"] = baselines
    if nested := result.nested:
        identifiers = None if table.identifiers is None else table.identifiers[nested.rows]
        row_labels = build_row_labels(table.rows[nested.rows], identifiers, table.schema.identifier)
        tables |= _tabulate_assessment("nested", nested.assessment, row_labels)
        repeats = nested.held_out.repeats
        tables["nested_predictions"]["repeat"] = 1 if repeats is None else repeats + 1
    if result.test and (test := result.test_predictions):
        row_labels = build_row_labels(test.row_numbers, test.identifiers, table.schema.identifier)
        tables |= _tabulate_assessment("test", result.test, row_labels)
    if result.selected.importances is not None:
        return tables | _tabulate_ranking(result, result.selected.importances)
    assert result.landscape is not None
    scores = {
        "histogram": result.landscape.histogram(),
        "best_subsets": result.landscape.top(SAVED_SUBSET_COUNT),
    }
    return tables | {
        name: convert_to_errors(frame, result.landscape.problem) for name, frame in scores.items()
    }
