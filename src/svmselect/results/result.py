"""A selected model, with everything that is known of its performance."""

from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd
from scipy.special import expit

from svmselect.cross_validation import assign_series_clusters
from svmselect.dataset import Dataset, Task
from svmselect.io.schema import Feature, Schema
from svmselect.io.table import Table
from svmselect.landscape.base import Landscape
from svmselect.metrics.base import Metric, Sample
from svmselect.metrics.intervals import Estimate
from svmselect.models.base import Model, Predictions
from svmselect.models.calibration import CalibratedClassifier
from svmselect.models.linear import Equation
from svmselect.preprocessing import take_filled_columns
from svmselect.selection.base import BEST_SUBSET, SelectedModel, Selector
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.strategies import STRATEGIES, get_strategy_name
from svmselect.validation.assessment import Assessment
from svmselect.validation.nested import HeldOutPredictions, NestedValidation
from svmselect.validation.permutation import PermutationTest
from svmselect.validation.plan import ValidationPlan

ERROR_DECIMALS = 14  # So that 1 - score prints as the fraction that it is.
RATIO_COLUMNS = ["column", "value", "low", "high", "per_sd", "per_sd_low", "per_sd_high"]


@final
@dataclass(frozen=True)
class TestPredictions:
    """The delivered model's predictions for a labelled file that had no part in the selection."""

    truth: np.ndarray
    predictions: Predictions
    row_numbers: np.ndarray
    identifiers: np.ndarray | None
    groups: np.ndarray | None
    file_name: str = ""
    shared_row_count: int = 0  # Its rows that are copies of training rows.

    def assess(self, training_data: Dataset, metric: Metric) -> Assessment:
        """If the training rows are a series, so are these, in the order of their file."""
        subjects = np.arange(len(self.truth)) if self.groups is None else self.groups
        if training_data.order is not None and self.groups is None:
            subjects = assign_series_clusters(subjects)
        target = replace(training_data.target, values=self.truth)
        return Assessment(Sample(target, self.predictions, subjects), metric)


@dataclass(frozen=True)
class BaselineResult:
    """Another procedure's predictions on the same outer folds."""

    name: str
    features: list[str]
    held_out: HeldOutPredictions | None
    model: Model | None = None  # It is not stored.
    test_predictions: TestPredictions | None = None


def _format_error(assessment: Assessment | None) -> float | None:
    error = assessment and assessment.error
    return error and round(error.value, ERROR_DECIMALS)


def _summarise_performance(nested: NestedValidation | None, test: Assessment | None) -> dict[str, Any]:
    return {
        "stability": nested and nested.stability,
        "test_error": _format_error(test),
        "nested": nested and nested.assessment.to_json(),
        "test": test and test.to_json(),
    }


def _summarise_error(nested: NestedValidation | None, prefix: str) -> dict[str, Any]:
    error = nested and nested.assessment.error
    return {
        f"{prefix}_error": _format_error(nested and nested.assessment),
        f"{prefix}_interval": error and list(error.to_json().values())[1:],
    }


@dataclass(frozen=True, kw_only=True)
class SelectionResult:
    """The result of a search or a selection. What was not computed is None.

    Attributes
    ----------
    landscape : Landscape
        The subsets' scores.
    model : Model
        The delivered model. The equation, the predictions and the probabilities all come from it.
    equation : Equation
        For a linear model with one output.
    nested : NestedValidation
    permutation : PermutationTest
    test : Assessment
        On the test file.
    """

    data: Dataset
    selector: Selector
    selected: SelectedModel
    model: Model
    plan: ValidationPlan = field(default_factory=ValidationPlan)
    held_out: HeldOutPredictions | None = None
    permutation: PermutationTest | None = None
    p_value_adjusted: float | None = None  # For the number of searches in the run.
    test_predictions: TestPredictions | None = None
    baselines: list[BaselineResult] = field(default_factory=list)
    source_table: Table | None = None  # The file's rows, if `data` comes from one.
    has_measurements: bool = True  # Formats 1 and 2 of `select` do not store `data.X`.
    stored_summary: dict[str, Any] = field(default_factory=dict)  # What an older format keeps only as JSON.

    @cached_property
    def table(self) -> Table:
        """The rows, with their numbers, identifiers and schema."""
        data = self.data
        if self.source_table is not None:
            return self.source_table
        imputes = bool(np.isnan(data.X.sum()))
        schema = Schema(
            tuple(map(Feature, data.names)),
            imputed=imputes,
            regression=data.target.task == Task.REGRESSION,
            event="event" if data.target.task == Task.SURVIVAL else None,
            classes=tuple(map(str, data.target.class_labels)),
        )
        return Table(data.X, data.target.values, schema, data.groups, order=data.order)

    @property
    def target(self) -> Any:
        return self.data.target

    @property
    def metric(self) -> Metric:
        """The metric of the nested and the test scores."""
        return self.selector.metric.assessment_metric

    @property
    def landscape(self) -> Landscape | None:
        return self.selected.landscape

    @property
    def features(self) -> list[str]:
        """The selected features. An average of models reads more: see `model_features`."""
        return list(self.data.get_feature_names(self.selected.columns))

    @property
    def model_features(self) -> list[str]:
        return list(self.data.get_feature_names(np.sort(self.model.columns)))

    @property
    def fixed_features(self) -> tuple[str, ...]:
        return self.data.get_feature_names(sorted(self.selector.fixed_columns))

    @property
    def method_name(self) -> str:
        """The value of `select --method`."""
        return get_strategy_name(getattr(self.selector, "strategy", None))

    def build_nested(self, held_out: HeldOutPredictions | None) -> NestedValidation | None:
        return held_out and NestedValidation(held_out, self.data, self.metric, self.fixed_features)

    def assess_test_file(self, test_predictions: TestPredictions | None) -> Assessment | None:
        has_labels = test_predictions is not None and len(test_predictions.truth) > 0
        return test_predictions.assess(self.data, self.metric) if test_predictions and has_labels else None

    @cached_property
    def nested(self) -> NestedValidation | None:
        return self.build_nested(self.held_out)

    @cached_property
    def test(self) -> Assessment | None:
        return self.assess_test_file(self.test_predictions)

    def build_equation(self, output: int = 0) -> Equation | None:
        """Return the equation of the score, or with several classes that of the pair number `output`."""
        terms = self.model.get_linear_terms()
        schema = self.table.schema
        return terms and Equation.from_terms(
            terms,
            self.data.names,
            schema.is_logged,
            self.data.X,
            output=output,
            sign=self.target.sign,
            is_thresholded=bool(self.target.class_labels),
            imputes=schema.imputed or bool(self.selector.learner.scaling_rule.impute),
        )

    @cached_property
    def equation(self) -> Equation | None:
        return self.build_equation() if len(self.target.class_labels) <= 2 else None

    @property
    def log_odds_line(self) -> tuple[float, float] | None:
        """For two classes, the slope and the offset that convert a score to the positive class's log odds."""
        calibration = isinstance(self.model, CalibratedClassifier) and self.model.calibration
        if not calibration or self.target.positive_label is None:
            return None
        offset = self.target.sign * calibration.offsets[0] + self.target.log_odds_shift
        return float(calibration.slopes[0]), float(offset)

    @property
    def cutoff_probability(self) -> float | None:
        """The probability above which the positive class is predicted."""
        return self.log_odds_line and float(expit(self.log_odds_line[1]))

    @cached_property
    def ratios(self) -> pd.DataFrame | None:
        """Each `column`'s odds or hazard ratios per unit and per `sd`, with CIs and `reference` level."""
        terms = self.model.get_linear_terms()
        if terms is None or self.selected.coefficient_intervals is None:
            return None
        schema = self.table.schema
        features = {feature.name: feature for feature in schema.features}
        weights = dict(zip(terms.columns.tolist(), terms.weights[0], strict=True))
        deviations = take_filled_columns(self.data.X, terms.columns, terms.fill_values).std(axis=0)
        rows = []
        for column, deviation, bounds in zip(
            weights, deviations, self.selected.coefficient_intervals.T, strict=True
        ):
            feature = features[self.data.feature_by_column[column]]
            reference_column = schema.first_columns[feature.name] if len(feature.levels) > 2 else None
            if column == reference_column:
                continue
            log_ratio = Estimate(weights[column] - weights.get(reference_column, 0.0), *bounds)
            sd = np.nan if feature.levels else deviation
            with np.errstate(over="ignore"):
                ratios = [np.exp(self.target.sign * step * np.array(astuple(log_ratio))) for step in (1, sd)]
            estimates = [number for value, *bounds in ratios for number in (value, *sorted(bounds))]
            reference = feature.levels[0] if feature.levels else np.nan
            rows.append([self.data.names[column], *estimates, feature.logged, sd, reference])
        return pd.DataFrame(rows, columns=[*RATIO_COLUMNS, "logged", "sd", "reference"])

    def compare_baseline(self, baseline: BaselineResult) -> tuple[Estimate | None, Estimate | None]:
        """Return the baseline's nested error, and this model's error minus it, with a paired interval."""
        other = self.build_nested(baseline.held_out)
        if self.nested is None or other is None:
            return None, None
        gain = self.nested.assessment.estimate_gain(other.assessment, self.metric.error_metric)
        return other.assessment.error, gain and gain.transform(np.negative)

    def _summarise_panel(self) -> dict[str, Any]:
        panel: dict[str, Any] = {"features": self.model_features}
        if equation := self.equation:
            panel |= {"columns": list(equation.names), "weights": equation.weights.tolist()}
            panel |= {"intercept": equation.intercept, "if_missing": equation.fill_values}
        if line := self.log_odds_line:
            panel["log_odds"] = {"slope": line[0], "offset": line[1]}
        return panel

    def _summarise_baseline(self, baseline: BaselineResult) -> dict[str, Any]:
        error, difference = self.compare_baseline(baseline)
        return {
            "name": baseline.name,
            "features": baseline.features,
            "error": error and round(error.value, ERROR_DECIMALS),
            "difference": difference and difference.to_json(),
        }

    def _summarise_search(self, selector: SearchSelector, landscape: Landscape) -> dict[str, Any]:
        best_error = selector.metric.to_errors(landscape.best_score, self.target)
        return {
            "classes": self.target.class_labels or None,
            "n_subsets": landscape.n_subsets,
            "best_error": round(float(best_error), ERROR_DECIMALS),
            "n_best": landscape.n_best,
            "best_features": list(self.data.get_feature_names(landscape.best_columns)),
            "estimated": landscape.is_estimate,
            "converged": landscape.converged,
            "n_best_stderr": None if np.isnan(landscape.n_best_stderr) else landscape.n_best_stderr,
            "p_value_adjusted": self.p_value_adjusted,
            "nested_error_of_best_subset": _format_error(
                self.nested and self.nested.alternatives.get(BEST_SUBSET)
            ),
            "nested_search": self.nested and ("stand-in" if self.plan.evaluation_limit else "whole"),
            "model_features": self.model_features,
        }

    def _summarise_method(
        self,
        method: str,
        features: list[str],
        held_out: HeldOutPredictions | None,
        test: TestPredictions | None,
    ) -> dict[str, Any]:
        nested = self.nested if held_out is self.held_out else self.build_nested(held_out)
        summary = {"method": method, "features": features, "cv_folds": nested and nested.fold_count}
        return (
            summary
            | _summarise_error(nested, "cv")
            | _summarise_performance(nested, self.assess_test_file(test))
        )

    def _summarise_selection(self) -> dict[str, Any]:
        columns = [self.data.names[column] for column in self.selected.columns]
        features = self.features if self.selected.shortlist else columns
        compared = [
            self._summarise_method(
                baseline.name, baseline.features, baseline.held_out, baseline.test_predictions
            )
            for baseline in self.baselines
            if baseline.name in STRATEGIES
        ]
        summary = self._summarise_method(self.method_name, features, self.held_out, self.test_predictions)
        return summary | ({"compared": compared} if compared else {})

    def summary(self) -> dict[str, Any]:
        """Return what --json prints for this result."""
        if isinstance(self.selector, SearchSelector) and self.landscape:
            specific = self._summarise_search(self.selector, self.landscape)
        else:
            specific = self._summarise_selection()
        gain = self.nested and self.nested.gain
        ratios = self.ratios
        shared = {
            "panel": self._summarise_panel(),
            "positive": self.target.positive_label,
            "metric": self.selector.metric.name,
            "p_value": self.permutation and self.permutation.p_value,
            "nested_repeats": self.nested and self.nested.repeat_count,
            "gain_over_fixed": gain and gain.to_json(),
            "test_shared_rows": self.test_predictions and self.test_predictions.shared_row_count,
            "ratios": None
            if ratios is None
            else [{"column": row[0], **Estimate(*row[1:4]).to_json()} for row in ratios.to_numpy()],
            "baselines": list(map(self._summarise_baseline, self.baselines)) or None,
            "prevalence": getattr(self.target, "prevalence", None),
            "horizon": getattr(self.target, "horizon", None),
        }
        performance = _summarise_error(self.nested, "nested") | _summarise_performance(self.nested, self.test)
        return specific | performance | shared | self.stored_summary
