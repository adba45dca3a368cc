"""Score every subset. A unit of work is a range of ranks, whose length depends only on the problem."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from svmselect.landscape.base import Landscape
from svmselect.landscape.exact import Complete, Summary
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.records import read_landscape
from svmselect.landscape.scores import ScoredRange, Scores, score_range
from svmselect.parallel import Runner, SnapshotStore
from svmselect.search.limits import check_exhaustive
from svmselect.storage.codec import decode_value, encode_value
from svmselect.storage.journal import Arrays

MAX_STORED_SCORES = 2**25  # A larger search keeps a summary.
UNIT_SECONDS = 0.05
SUMMARY_UNIT_SECONDS = 0.25
FULL_LANES_LENGTH = 128  # Fewer subsets leave a solver's lanes idle.
MAX_UNIT_LENGTH = 2**21
TRIAL_COUNT = 8
TRIAL_FRACTION = 0.002  # Of the search, spent on measuring its speed.
MAX_TRIAL_SECONDS = 0.01  # Nominal, for one trial, unless it would leave lanes idle.


def _choose_unit_length(problem: SearchProblem, seconds: float) -> int:
    """Make enough units to keep all threads busy, but not so many that cold starts dominate."""
    subset_count = problem.space.n_subsets
    timed_length = min(seconds / problem.seconds_per_subset, MAX_UNIT_LENGTH)
    min_length = min(FULL_LANES_LENGTH, 5 * timed_length, subset_count / 8)
    balanced_length = np.clip(subset_count / 16, timed_length / 8, timed_length)
    unit_length = max(1, round(min_length), round(balanced_length))
    return (
        unit_length - unit_length % problem.scorer.batch_size or unit_length
    )  # A short last batch would start cold.


def _score_unit(problem: SearchProblem, unit_length: int, unit_index: int) -> Arrays:
    return encode_value(Scores.from_values(score_range(problem, unit_index * unit_length, unit_length)))


def _summarize_unit(problem: SearchProblem, unit_length: int, first_rank: int) -> Summary:
    return Summary.from_range(ScoredRange.from_rank_range(problem, first_rank, unit_length))


def _store_all_scores(problem: SearchProblem, runner: Runner) -> Complete | None:
    """Journal each unit's scores. A resumed search keeps the unit length that its journal has."""
    space = problem.space
    first_record = runner.journal and runner.journal.peek_record()
    unit_length = (
        len(decode_value(first_record.arrays)) if first_record else _choose_unit_length(problem, UNIT_SECONDS)
    )
    job = partial(_score_unit, problem, unit_length)
    unit_count = -(-space.n_subsets // unit_length)
    plan = unit_length, space.order.tolist()

    def iterate_units() -> Iterator[Scores]:
        for arrays in runner.map_journalled(job, unit_count, plan, threads=problem.learner.is_compiled):
            unit_scores = decode_value(arrays)
            runner.advance_progress(len(unit_scores))
            yield unit_scores

    scores = Scores.concatenate_parts(iterate_units(), space.n_subsets)
    return Complete(space.order, scores) if len(scores) else None


def _summarize_scores(problem: SearchProblem, runner: Runner) -> Summary | None:
    snapshots = SnapshotStore[Summary](runner, ("summary", problem.space.order.tolist()))
    summary = snapshots.load_latest()
    start = summary.scored_count if summary else 0
    runner.advance_progress(start, stored=True)
    unit_length = _choose_unit_length(problem, SUMMARY_UNIT_SECONDS)
    job = partial(_summarize_unit, problem, unit_length)
    for part in runner.map_units(
        job, range(start, problem.space.n_subsets, unit_length), problem.learner.is_compiled
    ):
        summary = summary.merge_summary(part, problem) if summary else part
        runner.advance_progress(part.scored_count)
        snapshots.save_if_due(summary)
    return summary


@dataclass(frozen=True)
class Exhaustive:
    """The `SearchMethod` that scores every subset."""

    description = "Every subset"

    def count_evaluations(self, problem: SearchProblem) -> int:
        return problem.space.n_subsets

    def estimate_seconds(self, problem: SearchProblem) -> float:
        return problem.space.n_subsets * problem.seconds_per_subset

    def check_size(self, problem: SearchProblem, worker_count: float, options: tuple[str, str]) -> None:
        check_exhaustive(problem, worker_count, options)

    def measure_seconds(self, problem: SearchProblem) -> float:
        """Time ranges spread over all ranks. None is longer than a unit, as each unit starts cold."""
        problem = problem.order_by_strength()
        subset_count = problem.space.n_subsets
        unit_length = max(FULL_LANES_LENGTH, round(MAX_TRIAL_SECONDS / problem.seconds_per_subset))
        unit_length = min(unit_length, subset_count, _choose_unit_length(problem, UNIT_SECONDS))
        trial_count = int(np.clip(TRIAL_FRACTION * subset_count / unit_length, 1, TRIAL_COUNT))
        offsets = np.arange(trial_count) + np.random.default_rng(0).random(trial_count)
        first_ranks = (offsets / trial_count * (subset_count - unit_length)).astype(int).tolist()
        if problem.learner.is_compiled:
            score_range(problem, first_ranks[0], unit_length)  # Load the kernels before timing.
        start_time = time.perf_counter()
        scored_count = sum(len(score_range(problem, first_rank, unit_length)) for first_rank in first_ranks)
        return (time.perf_counter() - start_time) / scored_count * subset_count

    def search(self, problem: SearchProblem, runner: Runner) -> Arrays:
        problem = problem.order_by_strength()
        run = _store_all_scores if problem.space.n_subsets <= MAX_STORED_SCORES else _summarize_scores
        with runner.show_progress("Searching", problem.space.n_subsets):
            result = run(problem, runner)
        return {} if result is None else encode_value(result)

    def load_landscape(self, problem: SearchProblem, arrays: Arrays) -> Landscape:
        return read_landscape(problem, self, arrays)
