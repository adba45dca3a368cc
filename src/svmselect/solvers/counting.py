"""Compute classification scores from held-out decision values.

Each score is a ratio of integers, rounded once, so subsets with equal counts tie exactly.
"""

from typing import NamedTuple

import numpy as np

from svmselect.simd.jit import inlined, kernel, routine
from svmselect.solvers.problems import ZERO

ACCURACY, BALANCED_ACCURACY, F1, MATTHEWS, ROC_AUC = range(5)
CERTAIN, POSSIBLE = range(2)
SCAN_LENGTH = 128


class Outcomes(NamedTuple):
    """How to score a row of decision values, which holds all predictions for each pair of classes in turn."""

    metric: int
    truth: np.ndarray  # (predictions,) class indices
    totals: np.ndarray  # (classes,) the count of each class in `truth`
    class_weights: np.ndarray  # (classes,) integers, inversely proportional to `totals`
    positive: int  # the positive class of F1


@routine
def _compute_auc(
    values: np.ndarray, outcomes: Outcomes, negatives: np.ndarray, positives: np.ndarray
) -> float:
    negative_count = positive_count = 0
    for index in range(len(values)):
        negatives[negative_count] = positives[positive_count] = values[index]
        positive_count += outcomes.truth[index]
        negative_count += 1 - outcomes.truth[index]
    doubled_count = 0
    for index in range(positive_count):
        lower = positives[index] - ZERO
        upper = positives[index] + ZERO
        for other in range(negative_count):
            doubled_count += (negatives[other] < lower) + (negatives[other] <= upper)
    return doubled_count / (2 * positive_count * negative_count)


@inlined
def _cast_vote(value: float, second_is_true: bool) -> tuple[bool, bool]:
    """Return whether `value` votes for the first class of a pair, and whether for the second.

    Zero votes against the true class, or else for the second class. NaN does not vote.
    """
    is_tie = value == 0
    return (value < 0) | (is_tie & second_is_true), (value > 0) | (is_tie & (not second_is_true))


@inlined
def _count_votes(values: np.ndarray, truth: np.ndarray, votes: np.ndarray) -> None:
    """Write `votes`, of shape (classes, predictions)."""
    class_count, prediction_count = votes.shape
    for label in range(class_count):
        for index in range(prediction_count):
            votes[label, index] = 0
    offset = 0
    for first in range(class_count):
        for second in range(first + 1, class_count):
            segment = values[offset : offset + prediction_count]
            for index in range(prediction_count):
                for_first, for_second = _cast_vote(segment[index], truth[index] == second)
                votes[first, index] += for_first
                votes[second, index] += for_second
            offset += prediction_count


@inlined
def _find_winner(votes: np.ndarray, index: int) -> int:
    """Return the first class with the maximum vote count."""
    class_count = len(votes)
    max_key = 0
    for label in range(class_count):  # Packing the votes and the label into one key avoids a branch.
        max_key = max(max_key, (votes[label, index] << 32) + class_count - 1 - label)
    return class_count - 1 - (max_key & 0xFFFFFFFF)


@inlined
def _compute_score(outcomes: Outcomes, correct: np.ndarray, predicted: np.ndarray) -> float:
    totals = outcomes.totals
    if outcomes.metric == F1:
        return 2 * correct[outcomes.positive] / (totals[outcomes.positive] + predicted[outcomes.positive])
    weighted_correct = weighted_total = correct_count = agreement = truth_squares = predicted_squares = 0.0
    for label in range(len(totals)):
        weighted_correct += correct[label] * outcomes.class_weights[label]
        weighted_total += totals[label] * outcomes.class_weights[label]
        correct_count += correct[label]
        agreement += totals[label] * predicted[label]
        truth_squares += totals[label] * totals[label]
        predicted_squares += predicted[label] * predicted[label]
    row_count = len(outcomes.truth)
    if outcomes.metric != MATTHEWS:
        return correct_count / row_count if outcomes.metric == ACCURACY else weighted_correct / weighted_total
    covariance = correct_count * row_count - agreement
    variances = (row_count * row_count - truth_squares) * (row_count * row_count - predicted_squares)
    return np.sign(covariance) * np.sqrt(covariance * covariance / variances) if variances else 0.0


@kernel
def write_scores(values: np.ndarray, outcomes: Outcomes, scores: np.ndarray) -> None:
    """Score each row of `values` (subsets, pairs of classes x predictions)."""
    truth = outcomes.truth
    class_count = len(outcomes.totals)
    correct = np.empty(class_count, np.int64)
    predicted = np.empty(class_count, np.int64)
    votes = np.empty((class_count, len(truth)), np.int32)
    negatives = np.empty(len(truth))
    positives = np.empty(len(truth))
    for subset in range(len(values)):
        if outcomes.metric == ROC_AUC:
            scores[subset] = _compute_auc(values[subset], outcomes, negatives, positives)
            continue
        if class_count == 2:
            first = second = 0
            for index in range(len(truth)):
                first += (values[subset, index] < 0) & (truth[index] == 0)
                second += (values[subset, index] > 0) & (truth[index] == 1)
            correct[0] = first
            correct[1] = second
            predicted[0] = first + outcomes.totals[1] - second
            predicted[1] = len(truth) - predicted[0]
        else:
            for label in range(class_count):
                correct[label] = predicted[label] = 0
            _count_votes(values[subset], truth, votes)
            for index in range(len(truth)):
                winner = _find_winner(votes, index)
                predicted[winner] += 1
                correct[winner] += winner == truth[index]
        scores[subset] = _compute_score(outcomes, correct, predicted)


@routine
def _is_decided(values: np.ndarray, index: int, truth: np.ndarray, votes: np.ndarray) -> bool:
    """Return whether the predicted class is independent of the NaNs. `votes` is (classes, 2) scratch."""
    class_count = len(votes)
    for label in range(class_count):
        votes[label, CERTAIN] = votes[label, POSSIBLE] = 0
    position = index
    for first in range(class_count):
        for second in range(first + 1, class_count):
            for_first, for_second = _cast_vote(values[position], truth[index] == second)
            votes[first, CERTAIN] += for_first
            votes[second, CERTAIN] += for_second
            votes[first, POSSIBLE] += not for_second
            votes[second, POSSIBLE] += not for_first
            position += len(truth)
    winner = _find_winner(votes, CERTAIN)
    for label in range(class_count):
        if label != winner and votes[label, POSSIBLE] + (label < winner) > votes[winner, CERTAIN]:
            return False
    return True


@kernel
def mark_unsolved_problems(values: np.ndarray, outcomes: Outcomes, problem_offsets: np.ndarray) -> None:
    """Set a problem's first value to NaN if it has a NaN that could change a prediction.

    The exact solvers solve only the problems so marked. Other NaNs become 1. `problem_offsets` has the offset
    of each value's problem.
    """
    truth = outcomes.truth
    votes = np.empty((len(outcomes.totals), 2), np.int32)
    for row in values:
        # A mark is always written at or before the current position, so it is not visited again.
        for start in range(0, len(row), SCAN_LENGTH):
            segment = row[start : start + SCAN_LENGTH]
            nan_count = 0
            for position in range(len(segment)):
                nan_count += np.isnan(segment[position])
            for position in range(start, start + len(segment) if nan_count else 0):
                is_marked = position > problem_offsets[position] and np.isnan(row[problem_offsets[position]])
                if is_marked or not np.isnan(row[position]):
                    continue
                if _is_decided(row, position % len(truth), truth, votes):
                    row[position] = 1.0
                else:
                    row[problem_offsets[position]] = np.nan


@kernel
def mark_near_ties(
    values: np.ndarray, truth: np.ndarray, problem_offsets: np.ndarray, tolerance: float
) -> None:
    """Mark the problems of any two rows whose order, and so the AUC, an error of `tolerance` could change."""
    min_distance = 2 * tolerance + 2 * ZERO
    is_near_tie = np.empty(len(truth), np.bool_)
    for row in values:
        for index in range(len(row)):
            near_count = 0
            for other in range(len(row)):
                near_count += (abs(row[other] - row[index]) <= min_distance) & (truth[other] != truth[index])
            is_near_tie[index] = near_count > 0
        for index in range(len(row)):
            if is_near_tie[index]:
                row[problem_offsets[index]] = np.nan
