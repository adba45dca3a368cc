"""Cox regression with Efron's method for tied times.

A segment's rows are in descending order of time, so every risk set is a prefix and its sums are running sums.
A run is a maximal sequence of rows with one label: censored rows, or events at one time. Hazard ratios are
relative to the largest predictor in the risk set, so that none overflows and no risk set's sum underflows.
"""

import numpy as np

from svmselect.simd.jit import compact_routine, inlined, kernel
from svmselect.simd.lanes import Pointer, Vector, VectorArray, double, maximum, to_bits, where
from svmselect.solvers.glm.newton import get_segment, solve_subsets
from svmselect.solvers.glm.problems import (
    CONCORDANCE,
    HELD_OUT,
    TRAINING,
    Batch,
    FoldRows,
    Loss,
    Problems,
    WeightedRows,
)
from svmselect.solvers.glm.products import (
    GRADIENT,
    HESSIAN,
    OBJECTIVE,
    ROW_BLOCK,
    Segment,
    Workspace,
    add_weighted_gram,
    add_weighted_rows,
    broadcast,
    compute_log,
    compute_predictors,
    exp_negative,
    fill_vectors,
    get_hessian,
)
from svmselect.solvers.problems import ZERO

PREDICTORS, RATIOS, DECAYS, HAZARDS, TIED_HAZARDS, COLUMN_SUMS = range(6)  # The arrays in the scratch memory.


@inlined
def _get_array(workspace: Workspace, segment: Segment, index: int) -> VectorArray:
    return workspace.scratch + index * (segment.entry_count + ROW_BLOCK)


@inlined
def _get_label(segment: Segment, entry: int) -> int:
    return segment.labels[segment.rows[entry]]


@inlined
def _find_run_stop(segment: Segment, start: int) -> int:
    stop = start + 1
    while stop < segment.entry_count and _get_label(segment, stop) == _get_label(segment, start):
        stop += 1
    return stop


@inlined
def _compute_predictors(workspace: Workspace, segment: Segment) -> VectorArray:
    predictors = _get_array(workspace, segment, PREDICTORS)
    rows, entry_count = segment.rows, segment.entry_count
    compute_predictors(
        workspace.design, workspace.width, rows, entry_count, workspace.coefficients, predictors, False
    )
    return predictors


@compact_routine
def _compute_ratios(workspace: Workspace, segment: Segment) -> None:
    """Subtract the largest predictor of each row's risk set, and compute the rows' hazard ratios.

    A run's decay converts the sums of the earlier runs to its own reference.
    """
    predictors = _compute_predictors(workspace, segment)
    ratios = _get_array(workspace, segment, RATIOS)
    decays = _get_array(workspace, segment, DECAYS)
    reference = predictors[0]
    start = 0
    while start < segment.entry_count:
        stop = _find_run_stop(segment, start)
        previous_reference = reference
        for entry in range(start, stop):
            reference = maximum(predictors[entry], reference)
        for entry in range(start, stop):
            predictors[entry] -= reference
        decays[start] = 1.0
        if to_bits(reference > previous_reference):
            decays[start] = exp_negative(reference - previous_reference)
        start = stop
    for entry in range(segment.entry_count):
        ratios[entry] = exp_negative(-predictors[entry])


@compact_routine
def _sum_risk_sets(workspace: Workspace, segment: Segment, terms: int) -> Vector:
    """Compute each run's baseline hazard, and return the negative log partial likelihood.

    With HESSIAN, also subtract the outer product of each risk set's weighted mean row from the Hessian.
    """
    predictors = _get_array(workspace, segment, PREDICTORS)
    ratios = _get_array(workspace, segment, RATIOS)
    width = workspace.width if terms & HESSIAN else 0
    earlier_sums = _get_array(workspace, segment, COLUMN_SUMS)
    run_sums = earlier_sums + width
    means = run_sums + width
    fill_vectors(earlier_sums, 0.0, 2 * width)
    earlier_total = broadcast(ratios, 0.0)
    loss = double(earlier_total)
    start = 0
    while start < segment.entry_count:
        stop = _find_run_stop(segment, start)
        decay = _get_array(workspace, segment, DECAYS)[start]
        earlier_total *= decay
        for i in range(width):
            earlier_sums[i] = (earlier_sums[i] + run_sums[i]) * decay
            run_sums[i] = 0.0
        run_total = hazard = tied_hazard = broadcast(ratios, 0.0)
        for entry in range(start, stop):
            run_total += ratios[entry]
            row = workspace.design + segment.rows[entry] * width
            for i in range(width):
                run_sums[i] += ratios[entry] * row[i]
        for entry in range(start, stop if _get_label(segment, start) & 1 else start):
            fraction = (stop - entry) / (stop - start)  # Of the tied events, which are still at risk.
            risk_total = earlier_total + fraction * run_total
            increment = 1.0 / risk_total
            hazard += increment
            tied_hazard += fraction * increment
            if terms & OBJECTIVE:
                loss += compute_log(risk_total) - predictors[entry]
            for i in range(width):
                mean = means[i] = (earlier_sums[i] + fraction * run_sums[i]) * increment
                for j in range(i + 1):
                    get_hessian(workspace)[i * width + j] -= mean * means[j]
        _get_array(workspace, segment, HAZARDS)[stop - 1] = hazard
        _get_array(workspace, segment, TIED_HAZARDS)[stop - 1] = tied_hazard
        earlier_total += run_total
        start = stop
    return loss


@compact_routine
def _add_row_terms(workspace: Workspace, segment: Segment, terms: int) -> None:
    """Add the rows to the gradient and the Hessian, weighted by their expected numbers of events."""
    residuals = _get_array(workspace, segment, PREDICTORS)
    expected_events = _get_array(workspace, segment, RATIOS)
    cumulative_hazard = broadcast(residuals, 0.0)
    entry = segment.entry_count - 1
    while entry >= 0:
        label = _get_label(segment, entry)
        row_hazard = cumulative_hazard + _get_array(workspace, segment, TIED_HAZARDS)[entry]
        cumulative_hazard += _get_array(workspace, segment, HAZARDS)[entry]
        while entry >= 0 and _get_label(segment, entry) == label:
            expected_events[entry] *= row_hazard
            residuals[entry] = (label & 1) - expected_events[entry]
            entry -= 1
        cumulative_hazard *= _get_array(workspace, segment, DECAYS)[entry + 1]
    design, width = workspace.design, workspace.width
    rows, entry_count = segment.rows, segment.entry_count
    fill_vectors(residuals + entry_count, 0.0, ROW_BLOCK)
    fill_vectors(expected_events + entry_count, 0.0, ROW_BLOCK)
    add_weighted_rows(design, width, rows, entry_count, residuals, workspace.derivatives, False)
    if terms & HESSIAN:
        add_weighted_gram(design, width, rows, entry_count, expected_events, get_hessian(workspace), width)


@compact_routine
def _accumulate_terms(workspace: Workspace, segment: Segment, terms: int) -> Vector:
    _compute_ratios(workspace, segment)
    loss = _sum_risk_sets(workspace, segment, terms)
    if terms & GRADIENT:
        _add_row_terms(workspace, segment, terms)
    return loss


@compact_routine
def _count_concordant_pairs(workspace: Workspace, segment: Segment) -> Vector:
    """Return the number of comparable pairs whose earlier event has the higher risk. A tie counts 1/2."""
    predictors = _compute_predictors(workspace, segment)
    concordant_count = double(broadcast(predictors, 0.0))
    start = 0
    while start < segment.entry_count:
        stop = _find_run_stop(segment, start)
        for entry in range(start, stop if _get_label(segment, start) & 1 else start):
            lower, upper = predictors[entry] - ZERO, predictors[entry] + ZERO
            strict_half_count = inclusive_half_count = broadcast(predictors, 0.0)
            for other_entry in range(start):
                strict_half_count += where(predictors[other_entry] < lower, 0.5, broadcast(predictors, 0.0))
                inclusive_half_count += where(
                    predictors[other_entry] <= upper, 0.5, broadcast(predictors, 0.0)
                )
            concordant_count += strict_half_count + inclusive_half_count
        start = stop
    return concordant_count


@inlined
def _evaluate_fold(
    workspace: Workspace, problems: Problems, fold: int, batch: Batch, subset_indices: Pointer
) -> Vector:
    held_out = get_segment(problems, fold, HELD_OUT)
    if batch.task == CONCORDANCE:
        return _count_concordant_pairs(workspace, held_out)
    training_loss = _accumulate_terms(workspace, get_segment(problems, fold, TRAINING), OBJECTIVE)
    return _accumulate_terms(workspace, held_out, OBJECTIVE) - training_loss


@kernel
def _solve_cox(problems: Problems, batch: Batch, buffer: np.ndarray) -> None:
    solve_subsets(_accumulate_terms, _evaluate_fold, problems, batch, buffer)


def encode_times(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Return labels that ascend as time descends, and are odd for events.

    An event's comparable rows are those with a lower label: a row censored at its time outlives it.
    """
    event_times = np.unique(times[events])
    return 2 * (len(event_times) - np.searchsorted(event_times, times, side="right")) + events


def count_comparable_pairs(labels: np.ndarray) -> int:
    """Return the number of pairs in Harrell's C, from the labels of `encode_times`."""
    return int(np.searchsorted(np.sort(labels), labels[labels % 2 == 1]).sum())


def build_cox_loss(labels: np.ndarray, task: int) -> Loss:
    """Return the loss for the labels of `encode_times`.

    The cross-validated likelihood is evaluated on a fold's training and held-out rows together.
    """

    def sort_rows(rows: np.ndarray) -> WeightedRows:
        return WeightedRows(rows[np.argsort(labels[rows], kind="stable")], np.ones(len(rows)))

    def select_rows(train: np.ndarray, test: np.ndarray) -> FoldRows:
        evaluated_rows = test if task == CONCORDANCE else np.concatenate([train, test])
        return FoldRows(sort_rows(train), sort_rows(train[:0]), sort_rows(evaluated_rows))

    def get_scratch_length(entry_count: int, width: int) -> int:
        return COLUMN_SUMS * (entry_count + ROW_BLOCK) + 3 * width

    return Loss(
        _solve_cox,
        labels,
        output_count=1,
        has_intercept=False,
        needs_line_search=True,
        get_scratch_length=get_scratch_length,
        select_rows=select_rows,
    )
