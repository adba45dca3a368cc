"""Estimate a landscape by replica-exchange Monte Carlo (Hukushima and Nemoto 1996).

Each independent chain has one replica per temperature, and the variation between chains gives the
standard errors. A work unit advances one replica group, which consists of whole chains, by some steps.
"""

import time
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate
from math import ceil
from typing import NamedTuple

import numpy as np

from svmselect.errors import InputError, format_count, format_duration
from svmselect.landscape.base import Landscape
from svmselect.landscape.enumeration import hash_to_uniform
from svmselect.landscape.estimated import (
    MonteCarloResult,
    SamplerState,
    ScoredSubsets,
    VisitHistogram,
    VisitSample,
)
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.records import read_landscape
from svmselect.landscape.reweighting import TEMPERATURE_COUNT, tune_temperatures
from svmselect.landscape.space import FeatureSubsets
from svmselect.parallel import Runner, SnapshotStore
from svmselect.search import beam_search
from svmselect.search.exhaustive import Exhaustive
from svmselect.search.limits import (
    MAX_SEARCH_SECONDS,
    SAMPLER_STEP_SECONDS,
    check_countable,
    estimate_evaluation_seconds,
)
from svmselect.simd.jit import inlined, kernel
from svmselect.simd.lanes import Pointer, get_pointer
from svmselect.storage.codec import encode_value
from svmselect.storage.journal import Arrays

SWAP, ADD, DROP = range(3)
MAX_EXTRA_MOVES = 24  # Per proposal, on average.
MAX_SCAN_RATIO = 8  # Up to this many items per selected item, a branch-free scan is faster than sorting.

MIN_EVALUATIONS = 2000
MAX_CHAINS_PER_GROUP = 16
TARGET_STEP_COUNT = 500  # Per replica. A larger budget adds chains.
WARMUP_FRACTION = 0.12
BEAM_SEARCH_FRACTION = 0.1
TUNING_PHASE_COUNT = 6
JOB_SECONDS = 1.0
MAX_SAMPLED_VISITS = 30_000  # Per phase.
MAX_SAMPLED_ITEMS = 4_000_000


@inlined
def _sort_items(items: Pointer, selected_count: int, is_selected: Pointer, item_count: int) -> None:
    """Sort the first `selected_count` of `items` in place. `is_selected` must be their indicator vector."""
    if item_count <= MAX_SCAN_RATIO * selected_count:
        index = item = 0
        while index < selected_count:
            items[index] = item
            index += is_selected[item]
            item += 1
        return
    for end in range(1, selected_count):  # Insertion sort, because most items are already in order.
        item = items[end]
        index = end
        while index and items[index - 1] > item:
            items[index] = items[index - 1]
            index -= 1
        items[index] = item


@kernel
def propose_subsets(
    items: np.ndarray, counts: np.ndarray, move_counts: np.ndarray, odds: np.ndarray, min_count: int,
    seed: int, odds_ratios: np.ndarray,
) -> None:  # fmt: skip
    """Attempt to add, drop or swap an item of each subset, 1 + `move_counts` times on average, in place.

    The moves satisfy detailed balance for the product of the items' `odds` (temperatures, items), where
    subset i has temperature i % temperatures. `odds_ratios` receives the ratio of that product, new to old.
    """
    item_count, max_count = odds.shape[1], items.shape[1]
    is_selected = np.zeros(item_count, np.uint8)
    counter = 0  # Of the counter-based random number generator.
    for replica in range(len(counts)):
        subset = get_pointer(items, 1) + replica * max_count
        item_odds = odds[replica % len(odds)]
        selected_count = np.int64(counts[replica])
        odds_ratios[replica] = 1.0
        for index in range(selected_count):
            is_selected[subset[index]] = 1
        counter += 1
        for _ in range(2 + int(np.log(hash_to_uniform(seed, counter)) / np.log1p(-1 / move_counts[replica]))):
            counter += 4
            move = int(hash_to_uniform(seed, counter - 3) * 3) if min_count < max_count else SWAP
            adds, drops = move != DROP, move != ADD
            if (adds and selected_count == item_count) or (drops and selected_count == 0):
                continue
            if not min_count <= selected_count + adds - drops <= max_count:
                continue
            index = int(hash_to_uniform(seed, counter - 2) * selected_count)
            acceptance_threshold = hash_to_uniform(seed, counter - 1)
            item = int(hash_to_uniform(seed, counter) * item_count)
            while adds and is_selected[item]:
                counter += 1
                item = int(hash_to_uniform(seed, counter) * item_count)
            ratio = (item_odds[item] if adds else 1.0) / (item_odds[subset[index]] if drops else 1.0)
            hastings = (
                (item_count - selected_count) / (selected_count + 1)
                if move == ADD
                else selected_count / (item_count - selected_count + 1)
            )
            if acceptance_threshold >= (ratio if move == SWAP else ratio * hastings):
                continue
            odds_ratios[replica] *= ratio
            if drops:
                is_selected[subset[index]] = 0
                selected_count -= 1
                subset[index] = subset[selected_count]
            if adds:
                is_selected[item] = 1
                subset[selected_count] = item
                selected_count += 1
        counts[replica] = selected_count
        _sort_items(subset, selected_count, get_pointer(is_selected, 1), item_count)
        for index in range(selected_count):
            is_selected[subset[index]] = 0


@kernel
def _accept_and_exchange(
    scores: np.ndarray, odds_ratios: np.ndarray, betas: np.ndarray, parity: int, exponentials: np.ndarray,
    sources: np.ndarray,
) -> None:  # fmt: skip
    """Apply the Metropolis rule to the proposals, then to exchanges from the temperatures of `parity`.

    `scores` has the current subsets followed by the proposals, and `sources` receives each replica's index
    into it. `exponentials` are standard exponential variates of shape (2, replicas).
    """
    replica_count = len(sources)
    for replica in range(replica_count):
        proposal = replica_count + replica
        log_ratio = betas[replica % len(betas)] * (scores[proposal] - scores[replica]) - np.log(
            odds_ratios[replica]
        )
        sources[replica] = proposal if log_ratio > -exponentials[0, replica] else replica
    for replica in range(replica_count):
        temperature_index = replica % len(betas)
        if temperature_index % 2 != parity or temperature_index + 1 == len(betas):
            continue
        beta_step = betas[temperature_index + 1] - betas[temperature_index]
        if beta_step * (scores[sources[replica]] - scores[sources[replica + 1]]) > -exponentials[1, replica]:
            sources[replica], sources[replica + 1] = sources[replica + 1], sources[replica]


class GroupResult(NamedTuple):
    replicas: ScoredSubsets  # After the last step, ordered by chain and then by temperature.
    histogram: VisitHistogram
    sample: VisitSample


@dataclass(frozen=True)
class SamplingJob:
    """Runs `steps` for the replica group with a given index, and samples one step in `thinning`.

    The replicas advance in lockstep, so that one scorer call evaluates all their proposals.
    """

    problem: SearchProblem
    replica_groups: list[ScoredSubsets]
    betas: np.ndarray
    odds: np.ndarray  # (temperatures, items)
    steps: range
    thinning: int

    def _run_step(
        self, replicas: ScoredSubsets, step: int, move_counts: np.ndarray, rng: np.random.Generator
    ) -> ScoredSubsets:
        replica_count = len(move_counts)
        items = np.concatenate([replicas.items, replicas.items])
        counts = np.concatenate([replicas.counts, replicas.counts])
        proposals = FeatureSubsets(items[replica_count:], counts[replica_count:])
        odds_ratios = np.empty(replica_count)
        seed = rng.bit_generator.random_raw() >> 1
        propose_subsets(*proposals, move_counts, self.odds, self.problem.space.min_count, seed, odds_ratios)
        scores = np.concatenate([replicas.scores, self.problem.compute_scores(proposals)])
        sources = np.empty(replica_count, np.int64)
        exponentials = rng.standard_exponential((2, replica_count))
        _accept_and_exchange(scores, odds_ratios, self.betas, step % 2, exponentials, sources)
        return ScoredSubsets(items, counts, scores).take_subsets(sources)

    def __call__(self, group_index: int) -> GroupResult:
        rng = np.random.default_rng([self.problem.seed, self.steps.start, group_index])
        replicas = self.replica_groups[group_index]
        replica_indices = group_index * len(replicas.scores) + np.arange(len(replicas.scores))
        chains, temperature_indices = np.divmod(replica_indices, TEMPERATURE_COUNT)
        # Replicas near beta = 0 accept almost any proposal, so theirs can have many moves.
        distances = abs(temperature_indices - abs(self.betas).argmin())
        move_counts = 1.5 + min(replicas.counts.mean(), MAX_EXTRA_MOVES) * 0.5**distances
        counts = np.empty((len(self.steps), len(chains)), np.int32)
        scores = np.empty(counts.shape)
        sampled = [replicas.take_subsets(slice(0))]
        for index, step in enumerate(self.steps):
            replicas = self._run_step(replicas, step, move_counts, rng)
            counts[index] = replicas.counts
            if self.problem.cost_limit:
                counts[index, ~self.problem.is_feasible(replicas.feature_subsets)] = (
                    self.problem.space.max_count + 1
                )
            scores[index] = replicas.scores
            if step % self.thinning == 0:
                sampled.append(replicas)
        histogram = VisitHistogram(
            np.tile(chains, len(counts)), counts.ravel(), scores.ravel(), np.ones(scores.size), False
        )
        sample = VisitSample(ScoredSubsets.concatenate_parts(sampled), np.tile(chains, len(sampled) - 1))
        return GroupResult(replicas, histogram.merge_cells(), sample)


class _Sampler:
    """Runs the tuning phases, a burn-in phase, the two halves of the sample, and then the beam search."""

    def __init__(self, problem: SearchProblem, budget: int, runner: Runner) -> None:
        self._problem = problem
        self._runner = runner
        self._snapshots = SnapshotStore[SamplerState](
            runner, ("sample", budget, problem.space.order.tolist())
        )
        sampling_budget = int(budget * (1 - BEAM_SEARCH_FRACTION))
        chain_count = sampling_budget // (TEMPERATURE_COUNT * TARGET_STEP_COUNT)
        self._group_size = TEMPERATURE_COUNT * int(np.clip(chain_count // 2, 4, MAX_CHAINS_PER_GROUP))
        self._group_count = 2 * int(np.clip(chain_count // (20 * MAX_CHAINS_PER_GROUP), 1, 64))
        self._replica_count = self._group_count * self._group_size
        step_count = sampling_budget // self._replica_count
        warmup_length = max(1, int(WARMUP_FRACTION * step_count / (TUNING_PHASE_COUNT + 1)))
        warmup_lengths = [warmup_length] * (TUNING_PHASE_COUNT + 1)
        self._phase_lengths = warmup_lengths + [(step_count - sum(warmup_lengths)) // 2] * 2
        self._phase_ends = list(accumulate(self._phase_lengths))
        self._beam_budget = budget - self._phase_ends[-1] * self._replica_count

    def _draw_replicas(self, group_index: int) -> ScoredSubsets:
        """Draw uniformly. The first phase has beta = 0, so the initial scores are not needed."""
        space = self._problem.space
        rng = np.random.default_rng([self._problem.seed, group_index])
        subsets = space.draw_sample(self._group_size, rng).take_subsets(rng.permutation(self._group_size))
        return ScoredSubsets(*subsets.pad_items(space.max_count), np.zeros(self._group_size))

    def _create_initial_state(self) -> SamplerState:
        return SamplerState(
            replica_groups=list(map(self._draw_replicas, range(self._group_count))),
            betas=np.zeros(TEMPERATURE_COUNT),
            odds=np.ones((TEMPERATURE_COUNT, len(self._problem.space.free))),
            beam=beam_search.create_beam(self._problem),
        )

    def _run_steps(self, state: SamplerState) -> SamplerState:
        """Advance every group by about `JOB_SECONDS`, or to the end of the current phase."""
        problem = self._problem
        phase = bisect_right(self._phase_ends, state.step)
        phase_length = self._phase_lengths[phase]
        max_visits = min(MAX_SAMPLED_VISITS, MAX_SAMPLED_ITEMS // problem.space.max_count)
        thinning = min(phase_length, ceil(phase_length * self._replica_count / max_visits))
        max_steps = max(1, int(JOB_SECONDS / estimate_evaluation_seconds(problem) / self._group_size))
        steps = range(state.step, min(self._phase_ends[phase], state.step + max_steps))
        job = SamplingJob(problem, state.replica_groups, state.betas, state.odds, steps, thinning)
        results = self._runner.map_units(job, range(self._group_count), problem.learner.is_compiled)
        replica_groups, histograms, samples = zip(*results, strict=True)
        state = replace(
            state,
            step=steps.stop,
            replica_groups=list(replica_groups),
            phase_histograms=[
                VisitHistogram.concatenate_parts([*state.phase_histograms, *histograms]).merge_cells()
            ],
            phase_samples=[*state.phase_samples, *(sample for sample in samples if len(sample.chains))],
        )
        return state if steps.stop < self._phase_ends[phase] else self._finish_phase(state)

    def _finish_phase(self, state: SamplerState) -> SamplerState:
        sample = VisitSample.concatenate_parts(state.phase_samples)
        if state.step in self._phase_ends[:TUNING_PHASE_COUNT]:
            space = self._problem.space
            indicators = sample.subsets.feature_subsets.to_indicator_matrix(len(space.free))
            betas, odds = tune_temperatures(indicators, sample.subsets.scores, state.betas, space.n_subsets)
            state = replace(state, betas=betas, odds=odds)
        elif state.step > self._phase_ends[TUNING_PHASE_COUNT]:
            state = replace(
                state, histograms=state.histograms + state.phase_histograms, samples=[*state.samples, sample]
            )
        beam = beam_search.merge_into_beam(self._problem, state.beam, sample.subsets)
        return replace(state, beam=beam, phase_histograms=[], phase_samples=[])

    def _run_beam_round(self, state: SamplerState) -> SamplerState:
        beam = beam_search.run_round(
            self._problem, state.beam, state.beam_round, self._beam_budget, self._runner
        )
        return replace(state, beam=beam, beam_round=state.beam_round + 1)

    def _count_evaluations(self, state: SamplerState) -> float:
        return (
            state.step * self._replica_count + self._beam_budget * state.beam_round / beam_search.ROUND_COUNT
        )

    def run_search(self) -> MonteCarloResult | None:
        """Run or resume the search. Return None if the runner only replays a run that stopped in warm-up."""
        state = self._snapshots.load_latest() or self._create_initial_state()
        self._runner.advance_progress(self._count_evaluations(state), stored=True)
        while self._runner.computes and state.beam_round < beam_search.ROUND_COUNT:
            previous_count = self._count_evaluations(state)
            state = (
                self._run_steps(state) if state.step < self._phase_ends[-1] else self._run_beam_round(state)
            )
            self._runner.advance_progress(self._count_evaluations(state) - previous_count)
            self._snapshots.save_if_due(state)
        if state.phase_samples:  # The run stopped within a phase.
            state = self._finish_phase(state)
        if not state.histograms:
            return None
        beam = state.beam
        beam = beam.take_subsets(
            self._problem.rank_subsets(beam.feature_subsets, beam.scores, len(beam.scores))
        )
        sample = VisitSample.concatenate_parts(state.samples)
        is_finished = state.beam_round == beam_search.ROUND_COUNT
        return MonteCarloResult(
            self._problem.space.order, state.betas, state.histograms, sample, beam, is_finished
        )


@dataclass(frozen=True)
class MonteCarlo:
    """The search method that scores `budget` subsets. A space of at most that size is enumerated."""

    budget: int
    description = "A replica-exchange Monte Carlo sample of the subsets"

    def count_evaluations(self, problem: SearchProblem) -> int:
        return min(self.budget, problem.space.n_subsets)

    def _is_exhaustive(self, problem: SearchProblem) -> bool:
        return problem.space.n_subsets <= self.budget

    def estimate_seconds(self, problem: SearchProblem) -> float:
        if self._is_exhaustive(problem):
            return Exhaustive().estimate_seconds(problem)
        return self.budget * estimate_evaluation_seconds(problem)

    def check_size(self, problem: SearchProblem, worker_count: float, options: tuple[str, str]) -> None:
        if not isinstance(self.budget, int | np.integer) or self.budget < MIN_EVALUATIONS:
            raise InputError(
                f"Monte Carlo needs a whole number of at least {MIN_EVALUATIONS:,} "
                f"evaluations, not {self.budget!r}."
            )
        check_countable(problem, worker_count, options)
        if (seconds := self.estimate_seconds(problem) / worker_count) > MAX_SEARCH_SECONDS:
            raise InputError(
                f"{format_count(self.budget, 'evaluation')} would take about {format_duration(seconds)}. "
                "Request fewer."
            )

    def measure_seconds(self, problem: SearchProblem) -> float:
        if self._is_exhaustive(problem):
            return Exhaustive().measure_seconds(problem)
        rng = np.random.default_rng(0)
        sample_size = int(np.clip(0.05 / estimate_evaluation_seconds(problem), 1, 1000))
        sample = problem.space.draw_sample(sample_size, rng).take_subsets(rng.permutation(sample_size))
        problem.compute_scores(sample.take_subsets([0]))  # Excludes compilation from the timing.
        start_time = time.perf_counter()
        problem.compute_scores(sample)
        return ((time.perf_counter() - start_time) / sample_size + SAMPLER_STEP_SECONDS) * self.budget

    def search(self, problem: SearchProblem, runner: Runner) -> Arrays:
        if self._is_exhaustive(problem):
            return Exhaustive().search(problem, runner)
        with runner.show_progress("Sampling", self.budget):
            result = _Sampler(problem.order_by_strength(), int(self.budget), runner).run_search()
        return {} if result is None else encode_value(result)

    def load_landscape(self, problem: SearchProblem, arrays: Arrays) -> Landscape:
        landscape = read_landscape(problem, self, arrays)
        landscape.shows_stderr = True
        return landscape
