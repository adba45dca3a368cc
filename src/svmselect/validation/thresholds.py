"""Fit a classifier's probabilities and cut-off to held-out decision values."""

from dataclasses import replace

import numpy as np

from svmselect.dataset import ClassTarget, Dataset
from svmselect.models.base import Predictions, predict_by_votes
from svmselect.models.calibration import (
    CalibratedClassifier,
    Calibration,
    avoid_ties,
    find_specificity_threshold,
)
from svmselect.validation.nested import HeldOutPredictions


def _cross_fit_probabilities(held_out: HeldOutPredictions, target: ClassTarget) -> np.ndarray:
    """Calibrate each row's values on other rows, so that the assessment is of the calibration too."""
    values = held_out.aligned_values
    assert values is not None
    class_count = len(target.classes)
    _, first_entries, row_index = np.unique(held_out.rows, return_index=True, return_inverse=True)
    folds = held_out.folds[first_entries][row_index]  # The first repeat's, so a row is never in two.
    probabilities = np.empty((len(values), class_count))
    for fold in np.unique(folds):
        is_training = (folds != fold) | (folds == fold).all()
        codes = target.codes[is_training]
        calibration = Calibration.from_held_out(
            values[is_training], codes, class_count, held_out.repeat_count
        )
        probabilities[folds == fold] = calibration.compute_probabilities(values[folds == fold])
    return probabilities


def calibrate_probabilities(
    model: CalibratedClassifier, data: Dataset, held_out: HeldOutPredictions
) -> tuple[CalibratedClassifier, HeldOutPredictions]:
    """Give Platt's probabilities to a model that has none of its own, and to its held-out predictions."""
    if model.calibration:
        return model, held_out
    assert held_out.aligned_values is not None
    target = data.target.take_rows(held_out.rows)
    calibration = Calibration.from_held_out(
        held_out.aligned_values, target.codes, len(target.classes), held_out.repeat_count
    )
    predictions = replace(held_out.predictions, probabilities=_cross_fit_probabilities(held_out, target))
    return replace(model, calibration=calibration), replace(held_out, predictions=predictions)


def _apply_cutoff(predictions: Predictions, values: np.ndarray, classes: np.ndarray) -> Predictions:
    return replace(predict_by_votes(values, classes), probabilities=predictions.probabilities)


def set_specificity(
    model: CalibratedClassifier, data: Dataset, held_out: HeldOutPredictions, specificity: float
) -> tuple[CalibratedClassifier, HeldOutPredictions]:
    """Move the cut-off to `specificity`, and decide the held-out rows at that same cut-off."""
    target = data.target.take_rows(held_out.rows)
    training_scores = data.target.get_scores(model.predict(data.X))

    def find_cutoff(values: np.ndarray, tied_scores: np.ndarray) -> float:
        negative_scores = target.sign * values[~target.is_positive, 0]
        threshold = find_specificity_threshold(specificity, negative_scores, held_out.repeat_count)
        return target.sign * avoid_ties(threshold, tied_scores)

    alternatives = {}
    for name, predictions in held_out.alternatives.items():
        values = np.asarray(predictions.pair_values)
        alternatives[name] = _apply_cutoff(
            predictions, values - find_cutoff(values, np.zeros(0)), target.classes
        )
    values = np.asarray(held_out.aligned_values)
    cutoff = find_cutoff(values, training_scores)
    # One shift of the folds' own scores leaves their order, and so the AUC, as it was.
    predictions = _apply_cutoff(
        held_out.predictions, np.asarray(held_out.predictions.pair_values) - cutoff, target.classes
    )
    predictions = replace(predictions, values=predict_by_votes(values - cutoff, target.classes).values)
    return model.shift_cutoff(cutoff), replace(held_out, predictions=predictions, alternatives=alternatives)
