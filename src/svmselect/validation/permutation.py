"""The permutation test: does a search find more in the observed data than in permuted data?

The observed data and each permutation go through the same steps, which makes the test valid. Each scores
one fixed random sample of the subsets, which detects a diffuse signal, and its own shortlists of the
smallest subsets, which detect a single marker or pair among thousands.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from svmselect.dataset import Dataset
from svmselect.landscape.base import Landscape
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import FeatureSubsets, SubsetSpace, build_space
from svmselect.parallel import Runner
from svmselect.search.approximate import build_sorted_subsets
from svmselect.search.screening import LeastSquaresScreen, ScreeningDesign
from svmselect.solvers.problems import ColumnSubsets
from svmselect.storage.journal import Arrays
from svmselect.validation.permutation_schemes import Permutation, build_permutation_scheme

DEFAULT_PERMUTATION_COUNT = 199
DEFAULT_SAMPLE_SIZE = 4096
SIGNIFICANCE_LEVEL = 0.05
SHORTLIST_COUNT = 2  # One for each of the smallest sizes.
MAX_SHORTLIST_LENGTH = 64
PARENT_COUNT = 12  # The subsets of one shortlist that the next one extends.
MAX_SAMPLED_COLUMNS = 256  # Each must be scaled in every fold of every permutation.
MAX_FEATURES_FOR_PAIRS = 2000  # Screening pairs takes quadratic time.
MAX_HISTOGRAM_BINS = 400
CELLS_PER_UNIT = 1 << 21  # Rows times subsets, in one checkpointed unit of work.


@dataclass(frozen=True)
class PermutationTest:
    """The result of a permutation test.

    Attributes
    ----------
    statistic : float
        The observed evidence, in standard deviations of its values over all the permutations.
    null, null_best : ndarray
        The statistic, and the best score, under each permutation.
    null_histogram : DataFrame
        Each `score`, and its `share` of the subsets under the permutations.
    n_sampled : int
        The number of subsets scored for each permutation.
    p_value : float
    beyond_fixed : bool
        Whether it tests what the other features add to fixed ones.
    scheme_description : str
        What was permuted, such as "the rows".
    """

    statistic: float
    null: np.ndarray
    null_best: np.ndarray
    null_histogram: pd.DataFrame
    n_sampled: int
    p_value: float
    beyond_fixed: bool = False
    scheme_description: str = "the rows"

    @property
    def min_p_value(self) -> float:
        """The smallest p-value that this number of permutations allows."""
        return 1 / (len(self.null) + 1)


def no_feature_score(landscape: Landscape) -> float:
    """Return the cross-validated score of a model whose only input is a constant.

    It can be far below chance: holding a row out makes its class the smaller one, so the model predicts
    the other.
    """
    problem = landscape.problem
    data = Dataset(np.zeros((len(problem.data), 1)), problem.data.target, ("",))
    constant_problem = replace(problem, data=data, space=build_space(data.names), given_folds=problem.folds)
    return float(constant_problem.compute_scores(FeatureSubsets.from_lists([[0]]))[0])


def compute_baseline_score(landscape: Landscape) -> float:
    """Return the score of the fixed features alone, or else of no features."""
    if landscape.space.fixed:
        return float(landscape.problem.compute_scores(FeatureSubsets.from_lists([[]]))[0])
    return no_feature_score(landscape)


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Correct each p-value for the number of tests, by Holm's method."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def divide_sample_size(space: SubsetSpace, sample_size: int) -> tuple[int, int]:
    """Return the length of each shortlist, and that of the random sample."""
    if space.n_subsets <= sample_size:
        return 0, space.n_subsets
    shortlist_length = int(np.clip(sample_size // (2 * SHORTLIST_COUNT), 1, MAX_SHORTLIST_LENGTH))
    random_count = max(1, sample_size - SHORTLIST_COUNT * shortlist_length)
    if len(space.free) > MAX_SAMPLED_COLUMNS:
        random_count = min(random_count, max(shortlist_length, int(MAX_SAMPLED_COLUMNS / space.mean_width)))
    return shortlist_length, random_count


def _concatenate_subsets(parts: list[ColumnSubsets], column_offsets: np.ndarray) -> ColumnSubsets:
    """Join the subsets of horizontally stacked tables, which start at `column_offsets`."""
    width = max(part.columns.shape[1] for part in parts)
    columns = [
        np.pad(part.columns + offset, ((0, 0), (0, width - part.columns.shape[1])))
        for part, offset in zip(parts, column_offsets, strict=False)
    ]
    shared = np.concatenate([*(part.shared[:-1] for part in parts), [0]])
    sizes = np.concatenate([part.sizes for part in parts])
    return ColumnSubsets(np.concatenate(columns).astype(np.int32), sizes, shared.astype(np.int32))


class _PermutationJob:
    """Each unit scores the columns of a range of permutations as one table. Index 0 is the identity."""

    def __init__(self, problem: SearchProblem, permutation_count: int, sample_size: int) -> None:
        # A search orders its features by the target, and nothing here may depend on that.
        space = problem.space.reorder_items(np.sort(problem.space.order))
        self.scheme = build_permutation_scheme(problem.replace_space(space))
        self.problem = self.scheme.problem
        self.shortlist_length, random_count = divide_sample_size(space, sample_size)
        self.sample = space.draw_sample(random_count, np.random.default_rng(problem.seed))
        self.indices = range(int(min(permutation_count, self.scheme.max_permutation_count)) + 1)
        cell_count = len(problem.data) * (
            min(sample_size, space.n_subsets) + len(space.free) * len(problem.folds)
        )
        is_batched = problem.learner.is_compiled and not self.scheme.moves_target
        self.unit_length = int(np.clip(CELLS_PER_UNIT * is_batched // cell_count, 1, 25))
        # A search of pairs costs more than screening them, however wide the table is.
        self.is_wide = len(space.free) > MAX_FEATURES_FOR_PAIRS and not 2 <= space.max_count <= 3
        first_count = max(1, space.min_count)
        last_count = min(first_count + (0 if self.is_wide else SHORTLIST_COUNT - 1), space.max_count)
        self.shortlisted_counts = range(first_count, last_count + 1)

    @cached_property
    def design(self) -> ScreeningDesign:
        return ScreeningDesign(self.problem)

    def _screen_subsets(self, permutation: Permutation) -> tuple[FeatureSubsets, list[float]]:
        """Return the subsets to score and, for a wide table, the evidence in the features' correlations."""
        if not self.shortlist_length:
            return self.sample, []
        response = self.scheme.regress_out_fixed(permutation.target.compute_working_response())
        screen = LeastSquaresScreen(self.design, permutation.apply_transpose(response))
        parts = [self.sample]
        top_subsets = np.zeros((1, 0), int)
        for child_size in range(1, self.shortlisted_counts.stop):
            top_subsets = screen.find_best_children(top_subsets[:PARENT_COUNT], self.shortlist_length)
            if child_size in self.shortlisted_counts:
                parts.append(build_sorted_subsets(top_subsets))
        if not self.is_wide:
            return FeatureSubsets.concatenate_parts(parts), []
        # The random sample holds too few of a wide table's features to detect a diffuse signal.
        r2 = np.sort(np.square(screen.correlations).sum(axis=1))
        return FeatureSubsets.concatenate_parts(parts), [r2[-MAX_SHORTLIST_LENGTH:].sum(), r2.sum()]

    def _score_subsets(
        self, permutations: list[Permutation], candidates: list[FeatureSubsets]
    ) -> list[np.ndarray]:
        problem = self.problem
        tables = []
        names: list[str] = []
        parts = []
        for permutation, feature_subsets in zip(permutations, candidates, strict=True):
            subsets = problem.space.to_column_subsets(feature_subsets)
            columns = subsets.list_used_columns()
            tables.append(self.scheme.build_columns(permutation, columns))
            names += [problem.names[column] for column in columns]
            parts.append(
                subsets._replace(columns=np.searchsorted(columns, subsets.columns * subsets.get_mask()))
            )
        data = Dataset(np.hstack(tables), permutations[0].target, tuple(names), groups=problem.groups)
        scorer = problem.learner.build_scorer(data, permutations[0].folds, problem.metric)
        joined = _concatenate_subsets(parts, np.cumsum([0, *(table.shape[1] for table in tables)]))
        scores = np.concatenate([*map(scorer.compute_scores, joined.iter_batches(scorer.batch_size))])
        return np.split(scores, np.cumsum([len(part.sizes) for part in parts[:-1]], dtype=int))

    def _compute_evidence(self, feature_subsets: FeatureSubsets, scores: np.ndarray) -> list[float]:
        """Return the log of the summed likelihoods of the random sample, and of each shortlisted size.

        One outstanding subset raises such a sum, and so do many moderate ones.
        """
        data = self.problem.data
        metric = self.problem.metric
        # A rate's own evidence is flat below chance, which would tie many permutations.
        row_evidence = scores if metric.is_rate else metric.compute_evidence(scores, data.target) / len(data)
        is_sampled = np.arange(len(scores)) < len(self.sample.counts)
        masks = [is_sampled & (feature_subsets.counts > 0)]
        masks += [feature_subsets.counts == count for count in self.shortlisted_counts]
        return [
            float(np.logaddexp.reduce(data.subject_count * row_evidence[mask])) if mask.any() else 0.0
            for mask in masks
        ]

    def __call__(self, unit: int) -> Arrays:
        indices = self.indices[unit * self.unit_length :][: self.unit_length]
        permutations = list(map(self.scheme.build_permutation, indices))
        candidates, screening_evidence = zip(*map(self._screen_subsets, permutations), strict=True)
        scores = self._score_subsets(permutations, list(candidates))
        evidence = list(map(self._compute_evidence, candidates, scores, strict=True))
        null_scores = [part[: len(self.sample.counts)] for part in scores[indices[0] == 0 :]]
        levels, counts = np.unique(np.concatenate([[], *null_scores]), return_counts=True)
        return {
            "evidence": np.hstack([evidence, screening_evidence]),
            "best_scores": np.array(list(map(np.max, scores))),
            "subset_counts": np.array(list(map(len, scores))),
            "levels": levels,
            "level_counts": counts,
        }


def _build_null_histogram(scores: np.ndarray, counts: np.ndarray) -> pd.DataFrame:
    levels, bins = np.unique(scores, return_inverse=True)
    totals = np.bincount(bins, counts)
    if len(levels) > MAX_HISTOGRAM_BINS:  # Merge neighbouring levels into bins of equal frequency.
        bins = np.unique(np.cumsum(totals) * MAX_HISTOGRAM_BINS // totals.sum(), return_inverse=True)[1]
        levels = np.bincount(bins, totals * levels) / np.bincount(bins, totals)
        totals = np.bincount(bins, totals)
    return pd.DataFrame({"score": levels, "share": totals / totals.sum()})


def run_permutations(
    problem: SearchProblem, permutation_count: int, sample_size: int, runner: Runner
) -> PermutationTest:
    """Score at most `sample_size` subsets for the observed data and for each permutation."""
    job = _PermutationJob(problem, permutation_count, sample_size)
    unit_count = math.ceil(len(job.indices) / job.unit_length)
    parts = []
    with runner.show_progress("Permutation test", len(job.indices)):
        for part in runner.map_journalled(
            job, unit_count, job.unit_length, threads=problem.learner.is_compiled
        ):
            parts.append(part)
            runner.advance_progress(len(part["best_scores"]))
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    evidence = arrays["evidence"]
    # Every permutation is standardised alike, so taking each one's strongest evidence keeps the test valid.
    statistics = ((evidence - evidence.mean(axis=0)) / np.maximum(evidence.std(axis=0), 1e-3)).max(axis=1)
    return PermutationTest(
        statistic=float(statistics[0]),
        null=statistics[1:],
        null_best=arrays["best_scores"][1:],
        null_histogram=_build_null_histogram(arrays["levels"], arrays["level_counts"]),
        n_sampled=int(arrays["subset_counts"][0]),
        p_value=int(np.sum(statistics >= statistics[0] - 1e-9)) / len(statistics),
        beyond_fixed=bool(problem.space.fixed),
        scheme_description=job.scheme.description,
    )
