"""Predict new rows with the model in a results directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from svmselect.dataset import ClassTarget, SurvivalTarget
from svmselect.io.schema import Schema
from svmselect.models.base import Model, Predictions, compute_min_margins
from svmselect.models.calibration import CalibratedClassifier
from svmselect.parallel import Runner
from svmselect.pipeline import calibrate_model
from svmselect.results.store import combine_models, load_delivered_model, load_results, load_run
from svmselect.storage.directory import ResultsDirectory, report_corruption


@dataclass(frozen=True)
class StoredModel:
    """A fitted model, with the schema of its training table."""

    model: Model
    schema: Schema

    @property
    def features(self) -> list[str]:
        """The columns of a file that the model needs."""
        return self.schema.get_input_names(self.model.columns)

    def to_target_units(self, predictions: Predictions) -> np.ndarray:
        return np.exp(predictions.values) if self.schema.log_target else predictions.values

    def predict(self, X: Any) -> np.ndarray:
        """Predict from raw values.

        Parameters
        ----------
        X : DataFrame or array-like
            A DataFrame needs only `features`, which are matched by name. An array needs every column.
        """
        return self.to_target_units(self.model.predict(self.schema.encode_features(X, self.model.columns)))


def load_model(path: str | Path) -> StoredModel:
    """Load the model of `svmselect search` or `svmselect select`.

    Parameters
    ----------
    path : str or Path
        The results directory, of any released format.
    """
    directory = ResultsDirectory.from_path(path)
    with report_corruption(directory.path):
        return StoredModel(load_delivered_model(directory), Schema.from_json(directory.manifest["schema"]))


def format_probability_assumption(target: ClassTarget) -> str:
    if target.prevalence:
        return f"Probabilities assume a prevalence of {target.prevalence:g}."
    fractions = zip(target.classes, target.class_sizes / len(target), strict=True)
    listed = ", ".join(f"{label} {fraction:.0%}" for label, fraction in fractions)
    return (
        f"Probabilities assume that the classes are as common as in the training table: {listed}. "
        "The predicted class need not be the likeliest."
    )


def _tabulate_classes(target: ClassTarget, predictions: Predictions) -> tuple[pd.DataFrame, str]:
    assert predictions.pair_values is not None
    rows = np.arange(len(predictions.values))
    probabilities = predictions.probabilities
    if probabilities is None:
        assumption = (
            "The probabilities are blank: run the model's command again, with nested cross-validation."
        )
        probabilities = np.full((len(rows), len(target.classes)), np.nan)
    else:
        assumption = format_probability_assumption(target)
    if target.is_binary:
        table = pd.DataFrame(
            {"score": target.get_scores(predictions), "probability": target.get_probabilities(predictions)}
        )
        return table, f"The score and the probability are for class {target.positive_label}. {assumption}"
    predicted = rows, np.searchsorted(target.classes, predictions.values)
    margins = compute_min_margins(predictions.pair_values, len(target.classes))
    table = pd.DataFrame({"score": margins[predicted], "probability": probabilities[predicted]})
    table[[f"probability of {label}" for label in target.classes]] = probabilities
    return table, (
        "The score and the probability are for the predicted class. A score below 0 marks a tied vote, "
        f"which goes to the first class. {assumption}"
    )


def tabulate_scores(path: Path, model: Model, X: Any) -> tuple[pd.DataFrame, str]:
    """Return the `score` and `probability` of each row of `X`, and a note on how to read them."""
    directory = ResultsDirectory.from_path(path)
    with report_corruption(directory.path):
        run = load_run(directory)[0]
        target = ClassTarget.from_labels(run.table.y) if len(run.tables) > 1 else run.datasets[0].target
    is_uncalibrated = isinstance(model, CalibratedClassifier) and not model.calibration
    if is_uncalibrated and run.is_search and directory.manifest["format"] > 1:
        # A search stores its table, so it can still be validated.
        models = [calibrate_model(result, Runner(None)) for result in load_results(directory)]
        model = combine_models(models, run.table.y)
    predictions = model.predict(X)
    if isinstance(target, ClassTarget):
        return _tabulate_classes(target, predictions)
    table = pd.DataFrame({"score": predictions.values})
    if isinstance(target, SurvivalTarget):
        risk = f"the risk of an event by {target.horizon:g}"
        note = f"The score is the log hazard ratio, and the probability is {risk}."
        return table.assign(probability=target.get_probabilities(predictions)), note
    return table, "The score is the value of the model's equation."
