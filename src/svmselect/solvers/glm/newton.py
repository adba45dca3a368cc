"""Newton's method for every fold of every subset, given a loss.

A loss supplies two routines:

- `accumulate_terms(workspace, segment, terms)` adds the negative gradient and the Hessian of the segment's
  negative log likelihood to the workspace, as `terms` selects, and returns that likelihood if selected.
- `evaluate_fold(workspace, problems, fold, batch, subset_indices)` returns the fold's part of the total.

A loose Newton fit on all rows is the starting point of every fold. A fold factorises its Hessian once, and
then takes Broyden steps, which need only gradients. Where those fail, it takes Newton steps with step
halving. A lane that is ill-conditioned or still unsolved in float32 gets NaN. Each lane stops on its own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from svmselect.simd.jit import compact_routine, inlined
from svmselect.simd.lanes import (
    Pointer,
    Vector,
    VectorArray,
    as_scalars,
    as_type,
    double,
    get_lane_count,
    get_pointer,
    maximum,
    minimum,
    to_bits,
    where,
)
from svmselect.solvers.glm.problems import DIFFERENCE, FIT, SEGMENTS_PER_FOLD, TRAINING, Batch, Problems
from svmselect.solvers.glm.products import (
    GRADIENT,
    HESSIAN,
    MAX_BROYDEN_STEPS,
    OBJECTIVE,
    Segment,
    Workspace,
    broadcast,
    copy_vectors,
    fill_vectors,
    get_hessian,
    get_vector_width,
    is_single,
    view_workspace,
)

# A step's norm is its L1 norm in the fold's standardised units, which is about the change of a logit.
MAX_STEP_NORM = 8.0  # Unless the coefficients are larger still.
MAX_GROWING_NORM = 0.1  # A Broyden step that exceeds both this and the previous step is diverging.
# The tolerances are for the remaining error, estimated as the last step times the rate of convergence.
START_TOLERANCE = 0.1
SINGLE_TOLERANCE = 2e-5
DOUBLE_TOLERANCE = 1e-11
MIN_RATE = 0.1  # For each unit of the first step's norm: a step can be small by chance.
MAX_SINGLE_NEWTON_STEPS = 20
MAX_DOUBLE_NEWTON_STEPS = 300
WELL_CONDITIONED_PIVOT = 1e-4  # Relative to the diagonal plus the column's sum of squares.
MIN_PIVOT = 1e-15  # Relative to the diagonal.
MIN_DECREMENT = 1e-16  # Ends a fit whose steps are rounding errors along a flat direction.
MIN_SQUARED_LENGTH = 1e-30  # Keeps the inverse finite for a step of 0.

type Mask = Any


@inlined
def get_segment(problems: Problems, fold: int, kind: int) -> Segment:
    index = fold * SEGMENTS_PER_FOLD + kind
    start = problems.segment_starts[index]
    return Segment(
        get_pointer(problems.rows, 1) + start,
        get_pointer(problems.weights, 1) + start,
        get_pointer(problems.labels, 1),
        problems.segment_lengths[index],
    )


@inlined
def store_lanes(
    workspace: Workspace, vector: Vector, output: Pointer, stride: int, subset_indices: Pointer
) -> None:
    """Write each lane to the row of `output` that belongs to its subset."""
    workspace.direction[0] = vector
    lanes = as_scalars(workspace.direction)
    for lane in range(get_lane_count(lanes)):
        output[subset_indices[lane] * stride] = lanes[lane]


@inlined
def _load_design(
    workspace: Workspace, problems: Problems, batch: Batch, subset_indices: Pointer, columns: Pointer
) -> None:
    """Copy the subsets' columns to the design, unless `columns` (width, lanes) shows that they are there."""
    design = as_scalars(workspace.design)
    lane_count = get_lane_count(design)
    row_stride = workspace.width * lane_count
    table = get_pointer(problems.table, 1)
    offsets = as_type(as_scalars(workspace.scratch), np.int64)
    for i in range(workspace.width):
        has_changed = False
        for lane in range(lane_count):
            column = batch.columns[subset_indices[lane], i]
            has_changed |= column != columns[i * lane_count + lane]
            columns[i * lane_count + lane] = column
            offsets[lane] = column * workspace.row_count
        for row in range(workspace.row_count if has_changed else 0):
            for lane in range(lane_count):
                design[row * row_stride + i * lane_count + lane] = (table + row)[offsets[lane]]


@inlined
def _load_fold(workspace: Workspace, problems: Problems, fold: int, columns: Pointer) -> None:
    """Load the fold's penalties and deviations, and put its fill values in the missing cells."""
    design = as_scalars(workspace.design)
    lane_count = get_lane_count(design)
    row_stride = workspace.width * lane_count
    penalties = get_pointer(problems.penalties, 1) + fold * len(problems.table)
    deviations = get_pointer(problems.deviations, 1) + fold * len(problems.table)
    for cell in range(row_stride):
        as_scalars(workspace.penalties)[cell] = penalties[columns[cell]]
        as_scalars(workspace.deviations)[cell] = deviations[columns[cell]]
    missing_rows = get_pointer(problems.missing_rows, 1)
    for cell in range(row_stride if len(problems.missing_rows) else 0):
        column = columns[cell]
        fill_value = problems.fill_values[fold, column]
        for index in range(problems.missing_starts[column], problems.missing_starts[column + 1]):
            design[missing_rows[index] * row_stride + cell] = fill_value


@compact_routine
def _add_penalty(workspace: Workspace, terms: int) -> Vector:
    """Write the penalised negative gradient to `direction`, penalise the Hessian, and return the penalty.

    With several outputs, the coefficients are differences from those of class 0. The penalty applies to the
    coefficients of all classes, centred on their mean, which is where the multinomial optimum puts them.
    """
    width = workspace.width
    parameter_count = workspace.parameter_count
    coupling = 1 / (workspace.output_count + 1) if workspace.output_count > 1 else 0.0
    total = broadcast(workspace.design, 0.0)
    for i in range(width):
        penalty = workspace.penalties[i]
        mean = broadcast(workspace.design, 0.0)
        for output in range(workspace.output_count):
            mean += coupling * workspace.coefficients[output * width + i]
        for output in range(workspace.output_count):
            index = output * width + i
            slope = penalty * (workspace.coefficients[index] - mean)
            workspace.direction[index] = workspace.derivatives[index] - slope
            total += slope * workspace.coefficients[index]
            for other in range(output + 1 if terms & HESSIAN else 0):
                weight = (other == output) - coupling
                get_hessian(workspace)[index * parameter_count + other * width + i] += weight * penalty
    return 0.5 * total


@compact_routine
def _factorize_hessian(workspace: Workspace, row_count: int) -> Mask:
    """Replace the Hessian by its factors L D L', and return the lanes where it is well-conditioned.

    L is below the diagonal, the inverse of D on it, and D L' above it.
    """
    parameter_count = workspace.parameter_count
    factor = get_hessian(workspace)
    is_well_conditioned = broadcast(factor, 1.0) > 0.0
    for i in range(parameter_count):
        factor_row = factor + i * parameter_count
        pivot = diagonal = factor_row[i]
        for j in range(i):
            entry = factor_row[j]
            for k in range(j):
                entry -= factor[k * parameter_count + i] * factor[j * parameter_count + k]
            factor[j * parameter_count + i] = entry
            factor_row[j] = entry * factor[j * parameter_count + j]
            pivot -= factor_row[j] * entry
        deviation = workspace.deviations[i % workspace.width]
        min_pivot = WELL_CONDITIONED_PIVOT * (diagonal + row_count * deviation * deviation)
        is_well_conditioned = is_well_conditioned & (pivot > min_pivot)
        factor_row[i] = 1.0 / maximum(pivot, MIN_PIVOT * diagonal)
    return is_well_conditioned


@compact_routine
def _solve_direction(workspace: Workspace) -> Vector:
    """Replace the negative gradient in `direction` by the Newton step, and return the squared decrement."""
    parameter_count = workspace.parameter_count
    factor = get_hessian(workspace)
    direction = workspace.direction
    decrement = broadcast(direction, 0.0)
    for i in range(parameter_count):
        entry = direction[i]
        for j in range(i):
            entry -= factor[i * parameter_count + j] * direction[j]
        direction[i] = entry
    for i in range(parameter_count - 1, -1, -1):
        entry = direction[i] * factor[i * parameter_count + i]
        decrement += entry * direction[i]
        for j in range(parameter_count - 1, i, -1):
            entry -= factor[j * parameter_count + i] * direction[j]
        direction[i] = entry
    return decrement


@inlined
def _compute_norm(workspace: Workspace, parameters: VectorArray) -> Vector:
    """Return the largest norm of an output's parameters."""
    max_norm = broadcast(parameters, 0.0)
    for output in range(workspace.output_count):
        norm = broadcast(parameters, 0.0)
        for i in range(workspace.width):
            norm += abs(parameters[output * workspace.width + i]) * workspace.deviations[i]
        max_norm = maximum(max_norm, norm)
    return max_norm


@inlined
def _compute_dot(left: VectorArray, right: VectorArray, count: int) -> Vector:
    dot_product = broadcast(left, 0.0)
    for index in range(count):
        dot_product += left[index] * right[index]
    return dot_product


@inlined
def _get_tolerance(workspace: Workspace) -> float:
    return SINGLE_TOLERANCE if is_single(workspace.design) else DOUBLE_TOLERANCE


@inlined
def _clear_derivatives(workspace: Workspace, terms: int) -> None:
    parameter_count = workspace.parameter_count
    fill_vectors(
        workspace.derivatives,
        0.0,
        parameter_count * (parameter_count + 1) if terms & HESSIAN else parameter_count,
    )


@compact_routine
def _take_newton_step(workspace: Workspace, is_accepted: Mask, is_rejected: Mask) -> None:
    """Take the bounded step `direction` from each accepted point, and halve the step to each rejected one."""
    max_norm = maximum(_compute_norm(workspace, workspace.coefficients), MAX_STEP_NORM)
    damping = minimum(max_norm / _compute_norm(workspace, workspace.direction), 1.0)
    for index in range(workspace.parameter_count):
        halved_step = 0.5 * workspace.steps[index]
        step = where(is_accepted, damping * workspace.direction[index], halved_step)
        workspace.steps[index] = step
        workspace.coefficients[index] += where(is_accepted, step, where(is_rejected, -halved_step, 0.0))


@inlined
def _minimize_by_newton(
    accumulate_terms: Callable[..., Vector],
    workspace: Workspace,
    training: Segment,
    is_active: Mask,
    is_start: bool,
    needs_line_search: bool,
) -> Mask:
    """Fit the active lanes from the saved start, and return the lanes that remain unsolved.

    If `is_start`, start from zero, and save the point before the last step with its derivatives.
    """
    parameter_count = workspace.parameter_count
    uses_single = is_single(workspace.design)
    terms = GRADIENT | HESSIAN | (OBJECTIVE if needs_line_search or not uses_single else 0)
    tolerance = START_TOLERANCE if is_start else _get_tolerance(workspace)
    best_objective = broadcast(workspace.design, np.inf)
    is_inaccurate = best_objective < 0.0
    if is_start:
        fill_vectors(workspace.start_coefficients, 0.0, parameter_count)
    for index in range(parameter_count):
        start = workspace.start_coefficients[index]
        workspace.coefficients[index] = where(is_active, start, workspace.coefficients[index])
    for _ in range(MAX_SINGLE_NEWTON_STEPS if uses_single else MAX_DOUBLE_NEWTON_STEPS):
        _clear_derivatives(workspace, terms)
        objective = accumulate_terms(workspace, training, terms)
        if is_start:
            copy_vectors(workspace.start_coefficients, workspace.coefficients, parameter_count)
            copy_vectors(
                workspace.start_derivatives, workspace.derivatives, parameter_count * (parameter_count + 1)
            )
        objective += _add_penalty(workspace, terms)
        is_well_conditioned = _factorize_hessian(workspace, training.entry_count)
        is_accepted = is_active
        if terms & OBJECTIVE:
            rounding_error = _get_tolerance(workspace) * (1.0 + objective)
            is_accepted = is_active & (objective <= best_objective + rounding_error)
            best_objective = where(is_accepted, objective, best_objective)
        if uses_single:
            is_inaccurate = is_inaccurate | (is_accepted & ~is_well_conditioned)
            is_active = is_active & ~is_inaccurate
        decrement = _solve_direction(workspace)
        norm = _compute_norm(workspace, workspace.direction)
        is_rejected = is_active & ~is_accepted
        is_active = is_active & ~(is_accepted & ((norm * norm < tolerance) | (decrement < MIN_DECREMENT)))
        _take_newton_step(workspace, is_accepted & is_active if is_start else is_accepted, is_rejected)
        if not to_bits(is_active):
            break
    return is_active | is_inaccurate


@compact_routine
def _take_broyden_step(workspace: Workspace, step_index: int, is_active: Mask) -> Vector:
    """Correct `direction` by the earlier steps, take it, and return its norm (Kelley 1995, section 7.3)."""
    parameter_count = workspace.parameter_count
    direction = workspace.direction
    step = workspace.steps + step_index * parameter_count
    scale = broadcast(direction, 1.0)
    for earlier_index in range(step_index):
        projection = _compute_dot(
            workspace.steps + earlier_index * parameter_count, direction, parameter_count
        )
        projection *= workspace.inverse_squared_lengths[earlier_index]
        if earlier_index == step_index - 1:
            scale = 1.0 / (1.0 - projection)
        else:
            for index in range(parameter_count):
                direction[index] += (
                    projection * workspace.steps[(earlier_index + 1) * parameter_count + index]
                )
    for index in range(parameter_count):
        step[index] = where(is_active, scale * direction[index], 0.0)
        workspace.coefficients[index] += step[index]
    squared_length = _compute_dot(step, step, parameter_count) + MIN_SQUARED_LENGTH
    workspace.inverse_squared_lengths[step_index] = 1.0 / squared_length
    return _compute_norm(workspace, step)


@inlined
def _minimize_by_broyden(
    accumulate_terms: Callable[..., Vector], workspace: Workspace, training: Segment, difference: Segment
) -> Mask:
    """Fit a fold from the saved start, and return the lanes that remain unsolved.

    The first derivatives are the saved ones plus those of `difference`, unless that segment is empty.
    """
    parameter_count = workspace.parameter_count
    copy_vectors(workspace.coefficients, workspace.start_coefficients, parameter_count)
    if difference.entry_count:
        copy_vectors(
            workspace.derivatives, workspace.start_derivatives, parameter_count * (parameter_count + 1)
        )
    else:
        _clear_derivatives(workspace, HESSIAN)
    accumulate_terms(workspace, difference if difference.entry_count else training, GRADIENT | HESSIAN)
    _add_penalty(workspace, HESSIAN)
    is_active = _factorize_hessian(workspace, training.entry_count)
    _solve_direction(workspace)
    # A long or growing step can reach saturated logits, whose small gradient would pass for convergence.
    is_active = is_active & (_compute_norm(workspace, workspace.direction) < MAX_STEP_NORM)
    is_unsolved = ~is_active
    previous_norm = _take_broyden_step(workspace, np.int64(0), is_active)
    min_rate = MIN_RATE * minimum(previous_norm, 1.0)
    for step_index in range(1, MAX_BROYDEN_STEPS):
        if not to_bits(is_active):
            break
        _clear_derivatives(workspace, GRADIENT)
        accumulate_terms(workspace, training, GRADIENT)
        _add_penalty(workspace, GRADIENT)
        _solve_direction(workspace)
        norm = _take_broyden_step(workspace, step_index, is_active)
        is_diverging = is_active & ~(norm < maximum(previous_norm, MAX_GROWING_NORM))
        is_unsolved = is_unsolved | is_diverging
        error = norm * maximum(minimum(norm / previous_norm, 1.0), min_rate)
        is_active = is_active & ~is_diverging & (error > _get_tolerance(workspace))
        previous_norm = norm
    return is_unsolved | is_active


@inlined
def _store_fit(
    accumulate_terms: Callable[..., Vector],
    workspace: Workspace,
    problems: Problems,
    batch: Batch,
    subset_indices: Pointer,
) -> Vector:
    """Write the coefficients, and the Hessian if `batch.values` has room for it. Return the objective."""
    parameter_count = workspace.parameter_count
    max_width = batch.columns.shape[1]
    stride = batch.values.shape[1]
    values = get_pointer(batch.values, 1)
    terms = OBJECTIVE | (GRADIENT | HESSIAN if stride > max_width * workspace.output_count else 0)
    _clear_derivatives(workspace, terms)
    objective = accumulate_terms(workspace, get_segment(problems, 0, TRAINING), terms)
    objective += _add_penalty(workspace, terms)
    for index in range(parameter_count):
        target = values + (index // workspace.width * max_width + index % workspace.width)
        store_lanes(workspace, workspace.coefficients[index], target, stride, subset_indices)
        for other in range(parameter_count if terms & HESSIAN else 0):
            entry = get_hessian(workspace)[max(index, other) * parameter_count + min(index, other)]
            store_lanes(
                workspace, entry, values + ((index + 1) * parameter_count + other), stride, subset_indices
            )
    return objective


@inlined
def solve_subsets(
    accumulate_terms: Callable[..., Vector],
    evaluate_fold: Callable[..., Vector],
    problems: Problems,
    batch: Batch,
    buffer: np.ndarray,
) -> None:
    """Fit and evaluate every fold of the subsets `batch.indices`."""
    lane_count = get_vector_width(buffer)
    for start in range(0, len(batch.indices), lane_count):
        subset_indices = get_pointer(batch.indices, 1) + start
        width = batch.widths[subset_indices[lane_count - 1]]
        workspace = view_workspace(
            get_pointer(buffer, lane_count),
            width,
            problems.output_count,
            len(problems.labels),
            0,  # The scratch memory is last, so its length does not affect any address.
            lane_count,
        )
        columns = as_type(as_scalars(workspace.loaded_columns), np.int64)
        if start == 0 or width != batch.widths[subset_indices[-1]]:
            for cell in range(width * lane_count):
                columns[cell] = -1
        _load_design(workspace, problems, batch, subset_indices, columns)

        score_sum = double(broadcast(workspace.design, 0.0))
        for fold in range(len(problems.penalties)):
            _load_fold(workspace, problems, fold, columns)
            training = get_segment(problems, fold, TRAINING)
            is_unsolved = broadcast(workspace.design, 1.0) > 0.0
            if fold > 0:
                difference = get_segment(problems, fold, DIFFERENCE)
                is_unsolved = _minimize_by_broyden(accumulate_terms, workspace, training, difference)
            if to_bits(is_unsolved):
                is_unsolved = _minimize_by_newton(
                    accumulate_terms, workspace, training, is_unsolved, fold == 0, problems.needs_line_search
                )
            if is_single(workspace.design):
                score_sum = where(is_unsolved, np.nan, score_sum)
            if fold > 0 and batch.task == FIT:
                score_sum += _store_fit(accumulate_terms, workspace, problems, batch, subset_indices)
            elif fold > 0:
                score_sum += evaluate_fold(workspace, problems, fold, batch, subset_indices)

        totals = as_type(as_scalars(workspace.scratch), np.float64)
        totals[:] = score_sum
        for lane in range(lane_count):
            batch.totals[subset_indices[lane]] = totals[lane]
