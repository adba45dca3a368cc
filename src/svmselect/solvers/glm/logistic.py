"""Binary and multinomial logistic regression.

Each class but the first has an output, its log odds against class 0. The loss of a row is its weight times
`-log p(label)`.
"""

import math

import numpy as np

from svmselect.simd.jit import compact_routine, inlined, kernel
from svmselect.simd.lanes import (
    WIDE_LANES,
    Pointer,
    Vector,
    VectorArray,
    as_scalars,
    as_vectors,
    as_wide,
    double,
    get_lane_count,
    get_pointer,
    maximum,
    where,
)
from svmselect.solvers.counting import ROC_AUC, Outcomes, mark_unsolved_problems
from svmselect.solvers.glm.newton import get_segment, solve_subsets, store_lanes
from svmselect.solvers.glm.problems import (
    BRIER,
    DECISION_VALUES,
    HELD_OUT,
    Batch,
    FoldRows,
    Loss,
    NewtonSolver,
    Problems,
    WeightedRows,
)
from svmselect.solvers.glm.products import (
    GRADIENT,
    HESSIAN,
    OBJECTIVE,
    Segment,
    Workspace,
    add_weighted_gram,
    add_weighted_rows,
    broadcast,
    compute_log,
    compute_predictors,
    compute_sigmoid,
    exp_negative,
    get_hessian,
    is_single,
    pad_entry_count,
)
from svmselect.solvers.problems import ZERO, ColumnSubsets

CHUNK_LENGTH = 32  # Rows that stay in the L1 cache from one product to the next.
MIN_PROBABILITY = float(np.finfo(float).eps)  # scikit-learn's log loss clips at this value.
SIGN_TOLERANCE = 2e-4  # Bounds the error of a float32 logit, for each unit of the row's largest value.
_INDICATORS = np.array([0, 1], np.float32)  # A lookup avoids a branch on the label.


@inlined
def _get_chunk(segment: Segment, start: int) -> Segment:
    entry_count = min(CHUNK_LENGTH, segment.entry_count - start)
    return Segment(segment.rows + start, segment.weights + start, segment.labels, entry_count)


@inlined
def _get_class_values(workspace: Workspace, label: int) -> VectorArray:
    """Return the chunk's logits or probabilities of a class."""
    return workspace.scratch + label * CHUNK_LENGTH


@inlined
def _compute_logits(workspace: Workspace, chunk: Segment) -> None:
    for output in range(workspace.output_count):
        coefficients = workspace.coefficients + output * workspace.width
        logits = _get_class_values(workspace, output + 1)
        compute_predictors(
            workspace.design, workspace.width, chunk.rows, chunk.entry_count, coefficients, logits, True
        )


@inlined
def _get_wide_values(workspace: Workspace, label: int) -> VectorArray:
    """Return the same values with several rows in each vector, which hides the latency of an exponential."""
    return as_vectors(as_wide(as_scalars(_get_class_values(workspace, label))))


@inlined
def _count_wide_vectors(workspace: Workspace, chunk: Segment) -> int:
    scalar_count = pad_entry_count(chunk.entry_count) * get_lane_count(as_scalars(workspace.design))
    return (scalar_count + WIDE_LANES - 1) // WIDE_LANES


@inlined
def _apply_sigmoid(workspace: Workspace, chunk: Segment) -> None:
    """Replace the logits of the second of two classes by its probabilities."""
    values = _get_wide_values(workspace, 1)
    for index in range(_count_wide_vectors(workspace, chunk)):
        values[index] = compute_sigmoid(values[index])


@compact_routine
def _apply_softmax(workspace: Workspace, chunk: Segment) -> None:
    """Replace the logits of every class by its probabilities."""
    class_count = workspace.output_count + 1
    first_class = _get_wide_values(workspace, 0)
    for index in range(_count_wide_vectors(workspace, chunk)):
        max_logit = exponential_sum = first_class[index] = broadcast(first_class, 0.0)
        for label in range(1, class_count):
            max_logit = maximum(max_logit, _get_wide_values(workspace, label)[index])
        for label in range(class_count):
            values = _get_wide_values(workspace, label)
            values[index] = exp_negative(max_logit - values[index])
            exponential_sum += values[index]
        inverse_total = 1.0 / exponential_sum
        for label in range(class_count):
            _get_wide_values(workspace, label)[index] *= inverse_total


@compact_routine
def _sum_log_losses(workspace: Workspace, chunk: Segment, min_probability: float) -> Vector:
    loss_sum = broadcast(workspace.design, 0.0)
    for entry in range(chunk.entry_count):
        probability = _get_class_values(workspace, chunk.labels[chunk.rows[entry]])[entry]
        loss_sum -= chunk.weights[entry] * compute_log(maximum(probability, min_probability))
    return loss_sum


@inlined
def _add_derivatives(workspace: Workspace, chunk: Segment, terms: int) -> None:
    """Add the chunk's negative gradient, and the lower triangle of each block of its Hessian."""
    design, width = workspace.design, workspace.width
    stride = workspace.parameter_count
    padded_count = pad_entry_count(chunk.entry_count)
    weights = _get_class_values(workspace, 0)
    for output in range(workspace.output_count):
        probabilities = _get_class_values(workspace, output + 1)
        for entry in range(padded_count):
            indicator = _INDICATORS[np.int64(chunk.labels[chunk.rows[entry]] == output + 1)]
            weights[entry] = chunk.weights[entry] * (indicator - probabilities[entry])
        gradient = workspace.derivatives + output * width
        add_weighted_rows(design, width, chunk.rows, padded_count, weights, gradient, True)
        for other in range(output + 1 if terms & HESSIAN else 0):
            other_probabilities = _get_class_values(workspace, other + 1)
            is_diagonal = broadcast(design, 1.0 * (other == output))
            for entry in range(padded_count):
                derivative = probabilities[entry] * (is_diagonal - other_probabilities[entry])
                weights[entry] = chunk.weights[entry] * derivative
            block = get_hessian(workspace) + (output * stride + other) * width
            add_weighted_gram(design, width, chunk.rows, padded_count, weights, block, stride)


@inlined
def _mirror_blocks(workspace: Workspace) -> None:
    """Complete the Hessian's symmetric block of each pair of outputs from its lower triangle."""
    stride = workspace.parameter_count
    for output in range(workspace.output_count):
        for other in range(output):
            block = get_hessian(workspace) + (output * stride + other) * workspace.width
            for i in range(workspace.width):
                for j in range(i):
                    block[j * stride + i] = block[i * stride + j]


@compact_routine
def _accumulate_terms(workspace: Workspace, segment: Segment, terms: int) -> Vector:
    loss = broadcast(workspace.design, 0.0)
    for start in range(0, segment.entry_count, CHUNK_LENGTH):
        chunk = _get_chunk(segment, start)
        _compute_logits(workspace, chunk)
        if workspace.output_count == 1 and not terms & OBJECTIVE:
            _apply_sigmoid(workspace, chunk)
        else:
            _apply_softmax(workspace, chunk)
        if terms & OBJECTIVE:
            loss += _sum_log_losses(workspace, chunk, 0.0)
        if terms & GRADIENT:
            _add_derivatives(workspace, chunk, terms)
    if terms & HESSIAN:
        _mirror_blocks(workspace)
    return loss


@inlined
def _sum_brier_scores(workspace: Workspace, chunk: Segment) -> Vector:
    """Return the summed squared errors of the probabilities: of two classes, only the second's."""
    loss_sum = broadcast(workspace.design, 0.0)
    for label in range(workspace.output_count == 1, workspace.output_count + 1):
        probabilities = _get_class_values(workspace, label)
        for entry in range(chunk.entry_count):
            error = probabilities[entry] - (1.0 * (chunk.labels[chunk.rows[entry]] == label))
            loss_sum += error * error
    return loss_sum


@inlined
def _store_decision_values(
    workspace: Workspace, chunk: Segment, values: Pointer, stride: int, subset_indices: Pointer
) -> None:
    """Write the log odds of each pair of classes: NaN if float32 cannot decide the sign, and 0 for a tie."""
    class_count = workspace.output_count + 1
    prediction_count = stride // (class_count * workspace.output_count // 2)
    for entry in range(chunk.entry_count):
        logits = workspace.scratch + entry
        magnitude = logits[0] = broadcast(logits, 0.0)
        for i in range(workspace.width):
            magnitude = maximum(magnitude, abs(workspace.design[chunk.rows[entry] * workspace.width + i]))
        target = values + entry
        for first in range(class_count):
            for second in range(first + 1, class_count):
                value = logits[second * CHUNK_LENGTH] - logits[first * CHUNK_LENGTH]
                if is_single(logits):
                    value = where(abs(value) > SIGN_TOLERANCE * magnitude, value, np.nan)
                else:
                    value = where(abs(value) > ZERO, value, 0.0)
                store_lanes(workspace, value, target, stride, subset_indices)
                target = target + prediction_count


@inlined
def _evaluate_fold(
    workspace: Workspace, problems: Problems, fold: int, batch: Batch, subset_indices: Pointer
) -> Vector:
    held_out = get_segment(problems, fold, HELD_OUT)
    values = get_pointer(batch.values, 1) + problems.prediction_starts[fold]
    score_sum = double(broadcast(workspace.design, 0.0))
    for start in range(0, held_out.entry_count, CHUNK_LENGTH):
        chunk = _get_chunk(held_out, start)
        _compute_logits(workspace, chunk)
        if batch.task == DECISION_VALUES:
            _store_decision_values(workspace, chunk, values + start, batch.values.shape[1], subset_indices)
            continue
        _apply_softmax(workspace, chunk)
        if batch.task == BRIER:
            score_sum += _sum_brier_scores(workspace, chunk)
        else:
            score_sum += _sum_log_losses(workspace, chunk, MIN_PROBABILITY)
    return score_sum


@kernel
def _solve_logistic(problems: Problems, batch: Batch, buffer: np.ndarray) -> None:
    solve_subsets(_accumulate_terms, _evaluate_fold, problems, batch, buffer)


def build_logistic_loss(labels: np.ndarray, class_weights: np.ndarray) -> Loss:
    """Return the loss for the class indices `labels`."""
    row_weights = class_weights[labels]

    def select_rows(train: np.ndarray, test: np.ndarray) -> FoldRows:
        count_changes = np.bincount(train, minlength=len(labels)) - 1
        changed_rows = np.flatnonzero(count_changes)
        return FoldRows(
            WeightedRows(train, row_weights[train]),
            WeightedRows(changed_rows, (count_changes * row_weights)[changed_rows]),
            WeightedRows(test, np.ones(len(test))),
        )

    class_count = len(class_weights)
    return Loss(
        _solve_logistic,
        labels,
        output_count=class_count - 1,
        has_intercept=True,
        needs_line_search=class_count > 2,
        get_scratch_length=lambda *_: class_count * CHUNK_LENGTH,
        select_rows=select_rows,
    )


def compute_decision_values(solver: NewtonSolver, subsets: ColumnSubsets, outcomes: Outcomes) -> np.ndarray:
    """Return the held-out log odds, of shape (subsets, class pairs * predictions).

    For AUC they are float64 fits. Otherwise only the signs that can change a prediction are exact.
    """
    value_count = math.comb(len(outcomes.totals), 2) * len(outcomes.truth)
    batch = solver.create_batch(subsets, DECISION_VALUES, value_count)
    if outcomes.metric == ROC_AUC:
        solver.solve_batch(batch, np.float64)
        return batch.values
    solver.solve_batch(batch, np.float32)
    mark_unsolved_problems(batch.values, outcomes, np.zeros(value_count, np.int64))
    batch.totals[np.isnan(batch.values[:, 0])] = np.nan
    solver.solve_unconverged(batch)
    return batch.values
