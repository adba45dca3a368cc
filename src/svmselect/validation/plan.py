"""Plan the nested cross-validation and the permutation test from the problem's size alone.

Work is counted in table cells visited, never from a clock or a solver's timings, so every machine and every
solver gives the same p-values. Each stage may do a little over half the work of the search, plus a minimum.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from svmselect.cross_validation import DEFAULT_FOLD_COUNT, count_subjects_by_stratum
from svmselect.dataset import Dataset, Task
from svmselect.errors import InputError
from svmselect.landscape.problem import SearchProblem
from svmselect.metrics.classification import compute_balanced_size
from svmselect.parallel import Runner
from svmselect.selection.base import Selector
from svmselect.validation.outer_folds import build_outer_folds
from svmselect.validation.permutation import (
    DEFAULT_PERMUTATION_COUNT,
    DEFAULT_SAMPLE_SIZE,
    SIGNIFICANCE_LEVEL,
    PermutationTest,
    divide_sample_size,
    run_permutations,
)
from svmselect.validation.permutation_schemes import build_permutation_scheme

SEARCH_WORK_FRACTION = 0.6
MIN_STAGE_WORK = 1.2e8  # A few seconds on one core.
SELECTION_OVERHEAD = 5e5  # The work of deriving a model from the scores.
ESTIMATOR_FIT_OVERHEAD = 8e4  # The work of one call to a scikit-learn estimator.
KERNEL_ROW_BLOCK = 20  # A kernel model's work grows by the linear model's for each such block of rows.
# The seed's effect on the nested score falls with the number of held-out predictions in all repeats.
PREFERRED_PREDICTION_COUNT = 480
MIN_PREDICTION_COUNT = 200
MAX_REPEATS = 20
MAX_BUDGET_OVERRUN = 4  # To reach MIN_PREDICTION_COUNT, where the selection cannot be approximated.
MAX_APPROXIMATE_EVALUATIONS = 100_000  # More change the panel very little.
SAMPLE_SIZES = (1024, 512, 256, 128, 64, 32, 16)  # Power gains little above the first.
MIN_PERMUTATIONS = 99
MIN_TEST_SUBJECTS = 200
MAX_TEST_SUBJECTS = 5000
MIN_SUBJECTS_PER_STRATUM = 25


@dataclass(frozen=True)
class ValidationPlan:
    """The work of validation. A count of 0 skips its stage, and a reason is then recorded."""

    fold_count: int = 0
    repeat_count: int = 1
    evaluation_limit: int = 0  # Subsets for each outer fold's approximate search; 0 for the whole search.
    nested_skip_reason: str = ""
    permutation_count: int = 0
    sample_size: int = DEFAULT_SAMPLE_SIZE  # Subsets scored for each permutation.
    thinning: int = 1  # The permutation test takes one subject in this many.
    permutation_skip_reason: str = ""


def _count_subset_work(problem: SearchProblem) -> float:
    """Return the work of cross-validating one subset of the mean width."""
    width = problem.space.mean_width + 1
    row_count = len(problem.data)
    target = problem.data.target
    work = width * row_count * max(1, len(target.class_labels) - 1) / DEFAULT_FOLD_COUNT
    if not problem.learner.is_compiled:
        work += ESTIMATOR_FIT_OVERHEAD
    elif not problem.learner.is_linear:
        work *= 1 + row_count / KERNEL_ROW_BLOCK
    elif target.task == Task.REGRESSION:  # Least squares reads only the columns' cross-products.
        work = width**2 / DEFAULT_FOLD_COUNT
    return work * len(problem.folds)


def _count_selection_work(selector: Selector, problem: SearchProblem, data: Dataset) -> float:
    """Return the work of one `select_model`. A selector that scores no subsets fits kernel models."""
    cell_count = len(data) * len(data.names)
    if evaluation_count := selector.count_evaluations(data):
        return (
            SELECTION_OVERHEAD
            + DEFAULT_FOLD_COUNT * cell_count
            + evaluation_count * _count_subset_work(problem)
        )
    return (SELECTION_OVERHEAD + cell_count) * (KERNEL_ROW_BLOCK + len(data) / KERNEL_ROW_BLOCK)


def _count_permutation_work(problem: SearchProblem, plan: ValidationPlan) -> float:
    shortlist_length, random_count = divide_sample_size(problem.space, plan.sample_size)
    subset_count = random_count + 2 * shortlist_length
    column_count = min(len(problem.names), subset_count * problem.space.mean_width)
    scaling_work = len(problem.data) * column_count * len(problem.folds)
    # Sampled subsets share few columns, so the solver cannot start from the previous solution.
    scoring_work = subset_count * _count_subset_work(problem) * (2 if shortlist_length else 1)
    return (plan.permutation_count + 1) * (scaling_work + scoring_work) / plan.thinning


def _compute_work_budget(selection_work: float, comparison_count: int) -> float:
    return SEARCH_WORK_FRACTION * selection_work + MIN_STAGE_WORK / comparison_count


def plan_nested_validation(
    selector: Selector,
    data: Dataset,
    fold_count: int | None = None,
    repeat_count: int | None = None,
    comparison_count: int = 1,
) -> ValidationPlan:
    """Plan the outer folds. A `fold_count` that is given repeats the whole selection, whatever its work."""
    if fold_count == 0:
        return ValidationPlan(nested_skip_reason="switched off by --nested 0")
    try:
        folds = build_outer_folds(data, selector.fold_splitter, fold_count)
    except InputError as error:
        if fold_count or repeat_count:
            raise
        return ValidationPlan(nested_skip_reason=str(error))
    problem = selector.build_test_problem(data)
    selection_work = _count_selection_work(selector, problem, data)
    budget = _compute_work_budget(selection_work, comparison_count)
    search_count = sum(len(train) for train, _ in folds) / len(data)
    affordable_repeats = budget / search_count / selection_work
    min_repeats = max_repeats = 1
    if selector.splitter.is_exchangeable and data.order is None and len(folds) < data.subject_count:
        subject_count = compute_balanced_size(count_subjects_by_stratum(data))
        max_repeats = min(MAX_REPEATS, math.ceil(PREFERRED_PREDICTION_COUNT / subject_count))
        min_repeats = int(np.clip(MIN_PREDICTION_COUNT // subject_count, 1, MAX_REPEATS // 2))
    else:
        repeat_count = 1  # Further repeats would have the same folds.
    required_repeats = np.clip(MAX_BUDGET_OVERRUN * affordable_repeats, 1, min_repeats)
    default_repeats = int(np.clip(affordable_repeats, required_repeats, max_repeats))
    plan = ValidationPlan(len(folds), repeat_count or default_repeats)
    if fold_count or affordable_repeats >= min_repeats or selector.limit_evaluations(1) is selector:
        return plan
    evaluation_limit = budget / min_repeats / search_count / (2 * _count_subset_work(problem))
    evaluation_limit = int(np.clip(evaluation_limit, SAMPLE_SIZES[-1], MAX_APPROXIMATE_EVALUATIONS))
    is_approximate = evaluation_limit < selector.count_evaluations(data)
    return replace(
        plan, repeat_count=repeat_count or min_repeats, evaluation_limit=evaluation_limit * is_approximate
    )


def _fit_permutations_to_budget(
    problem: SearchProblem, plan: ValidationPlan, budget: float, comparison_count: int
) -> ValidationPlan:
    """Give up sampled subsets first, then permutations, and then subjects."""
    # Holm's correction multiplies the smallest p-value by the number of comparisons.
    min_count = max(MIN_PERMUTATIONS, math.ceil(comparison_count / SIGNIFICANCE_LEVEL) - 1)
    whole_space = [DEFAULT_SAMPLE_SIZE] if problem.space.n_subsets <= DEFAULT_SAMPLE_SIZE else []
    options = [(max(DEFAULT_PERMUTATION_COUNT, min_count), size) for size in (*whole_space, *SAMPLE_SIZES)]
    plan = replace(plan, thinning=math.ceil(problem.data.subject_count / MAX_TEST_SUBJECTS))
    for permutation_count, sample_size in [*options, (min_count, SAMPLE_SIZES[-1])]:
        plan = replace(plan, permutation_count=permutation_count, sample_size=sample_size)
        if (work := _count_permutation_work(problem, plan)) <= budget:
            return plan
    thinning = min(math.ceil(plan.thinning * work / budget), problem.data.subject_count // MIN_TEST_SUBJECTS)
    return replace(plan, thinning=max(1, thinning))


def plan_validation(
    selector: Selector,
    data: Dataset,
    *,
    fold_count: int | None = None,
    repeat_count: int | None = None,
    permutation_count: int | None = None,
    comparison_count: int = 1,
) -> ValidationPlan:
    """Plan both stages for one of `comparison_count` searches. Counts that are given run in full."""
    plan = plan_nested_validation(selector, data, fold_count, repeat_count, comparison_count)
    if permutation_count == 0:
        return replace(plan, permutation_skip_reason="switched off by --permutations 0")
    problem = selector.build_test_problem(data)
    try:
        scheme = build_permutation_scheme(problem)
    except InputError as error:
        return replace(plan, permutation_skip_reason=str(error))
    if permutation_count is None:
        budget = _compute_work_budget(_count_selection_work(selector, problem, data), comparison_count)
        plan = _fit_permutations_to_budget(problem, plan, budget, comparison_count)
    allowed_count = min(permutation_count or plan.permutation_count, scheme.max_permutation_count)
    return replace(plan, permutation_count=int(allowed_count))


def estimate_validation_seconds(selector: Selector, data: Dataset, plan: ValidationPlan) -> float:
    """Return the nominal time of both stages on one core. It is only announced, and decides nothing."""
    fold_seconds = selector.limit_evaluations(plan.evaluation_limit).estimate_seconds(data)
    seconds = plan.repeat_count * max(0, plan.fold_count - 1) * fold_seconds
    if plan.permutation_count:
        problem = selector.build_test_problem(data)
        seconds += (
            _count_permutation_work(problem, plan) / _count_subset_work(problem) * problem.seconds_per_subset
        )
    return seconds


def _thin_subjects(data: Dataset, thinning: int, seed: int) -> Dataset:
    """Keep a seeded fraction of the subjects. A rare stratum keeps more of its own."""
    strata = data.target.get_strata()
    strata = np.zeros(len(data)) if strata is None else strata
    kept = []
    for stratum in np.unique(strata):
        subjects = np.random.default_rng(seed).permutation(np.unique(data.subjects[strata == stratum]))
        kept.append(subjects[: max(MIN_SUBJECTS_PER_STRATUM, len(subjects) // thinning)])
    return data.take_rows(np.flatnonzero(np.isin(data.subjects, np.concatenate(kept))))


def run_permutation_test(
    selector: Selector, data: Dataset, plan: ValidationPlan, runner: Runner, stage_prefix: str = ""
) -> PermutationTest | None:
    """Run the planned test, as a checkpointed stage."""
    if not plan.permutation_count:
        return None

    def compute_test() -> PermutationTest:
        tested_data = data if plan.thinning == 1 else _thin_subjects(data, plan.thinning, selector.seed)
        problem = selector.build_test_problem(tested_data)
        return run_permutations(problem, plan.permutation_count, plan.sample_size, runner)

    stage_name = f"{stage_prefix}permutations-{plan.permutation_count}-{plan.sample_size}-{plan.thinning}"
    return runner.run_stage(stage_name, compute_test)
