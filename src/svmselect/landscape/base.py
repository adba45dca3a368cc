"""The scores of a search's subsets, and the queries that every kind of search supports."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from svmselect.errors import InputError, format_number
from svmselect.landscape.constraints import (
    Constraint,
    Costs,
    build_constraints,
    build_cost_constraint,
    limit_size_to_budget,
    restrict_space,
)
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.scores import LARGE_BLOCK_SIZE, ScoredRange
from svmselect.landscape.space import (
    Columns,
    Feature,
    FeatureSubsets,
    ItemStatistics,
    SubsetSpace,
    get_column_indices,
    to_feature_list,
)
from svmselect.landscape.weighting import WeightedSample
from svmselect.parallel import Runner
from svmselect.storage.journal import Arrays

SAMPLE_SIZE = 20_000
MAX_TOP_SUBSETS = 1000  # Kept by a landscape that does not keep every score.
DEFAULT_GOOD_COUNT = 50
MAX_RESCORING_SECONDS = 10.0  # Nominal, for a query that the stored scores cannot answer.

type Features = Iterable[int | str] | int | str  # Names or column indices.
type SubsetsWithScores = tuple[FeatureSubsets, np.ndarray]
type RangeFilter = Callable[[ScoredRange], np.ndarray]


class GoodSubsets(NamedTuple):
    """The subsets that score at least `threshold`."""

    threshold: float
    statistics: ItemStatistics
    sample: FeatureSubsets  # Uniform, in random order.
    is_complete: bool  # Whether `sample` has all of them.
    fraction_stderr: np.ndarray | None = None  # By item, if `statistics` are estimates.

    @property
    def count(self) -> float:  # type: ignore[override]
        return float(self.statistics.total[0])


class SearchMethod(Protocol):
    """A search algorithm, as a frozen dataclass.

    Fingerprints hash its fields but not its type, so a new one needs a required field with a unique name.
    """

    @property
    def description(self) -> str:
        """The subsets that it scores, as the start of a sentence."""

    def count_evaluations(self, problem: SearchProblem) -> int: ...

    def estimate_seconds(self, problem: SearchProblem) -> float:
        """Return the nominal seconds on one core."""

    def check_size(self, problem: SearchProblem, worker_count: float, options: tuple[str, str]) -> None:
        """Raise InputError if the search is too long. `options` name the size limit and Monte Carlo."""

    def measure_seconds(self, problem: SearchProblem) -> float:
        """Return the seconds on one core of this machine, extrapolated from a short trial."""

    def search(self, problem: SearchProblem, runner: Runner) -> Arrays:
        """Return the arrays to store, or none if `runner` only replays a journal that has no scores."""

    def load_landscape(self, problem: SearchProblem, arrays: Arrays) -> Landscape: ...


class Landscape(ABC):
    """The cross-validated scores of a search's subsets.

    Higher scores are better, as in scikit-learn. Sizes count a feature group as one feature.
    If the search had a budget, everything but `n_subsets` and `score` covers only the subsets within it.

    Attributes
    ----------
    is_estimate : bool
        Whether counts are Monte Carlo estimates. Scores are always exact.
    """

    is_estimate = False
    shows_stderr = False
    keeps_all_scores = False

    def __init__(self, problem: SearchProblem, method: SearchMethod, order: np.ndarray) -> None:
        self.problem = problem.replace_space(problem.space.reorder_items(order))
        self.space = self.problem.space
        self.method = method
        self.uses_names = True  # False reports features by index, for a table that had no names.
        self._good_cache: dict[float, GoodSubsets] = {}

    @property
    @abstractmethod
    def best_score(self) -> float:
        """The highest score."""

    @property
    @abstractmethod
    def is_partial(self) -> bool:
        """Whether the search was stopped before its end."""

    @property
    @abstractmethod
    def is_binned(self) -> bool:
        """Whether a histogram's row is a range of scores, at its mean, because too many scores differ."""

    @property
    @abstractmethod
    def statistics(self) -> ItemStatistics:
        """Counts and score sums over all subsets."""

    @abstractmethod
    def histogram(self) -> pd.DataFrame:
        """Count the subsets by size and score.

        Returns
        -------
        DataFrame
            `size`, `score` and `count`, best first within each size; and `stderr` from Monte Carlo.
        """

    @abstractmethod
    def totals(self) -> pd.DataFrame:
        """Count the subsets by score.

        Returns
        -------
        DataFrame
            `score` and `count`, best first; and `stderr` from Monte Carlo.
        """

    @abstractmethod
    def find_top(self, count: int) -> SubsetsWithScores:
        """Return up to `count` of the best stored subsets and their scores, best first."""

    @abstractmethod
    def draw_weighted_sample(self, sample_size: int) -> WeightedSample:
        """Draw up to `sample_size` subsets by their weights in `weighting`."""

    @abstractmethod
    def _find_good(self, threshold: float) -> GoodSubsets: ...

    @abstractmethod
    def _find_lowest_score(self, bound: float) -> float:
        """Return the lowest score that is at least `bound`."""

    @abstractmethod
    def _find_nth_best_score(self, count: int) -> float: ...

    @property
    def n_subsets(self) -> int:
        """The number of subsets that the search covers."""
        return self.space.n_subsets

    @property
    def converged(self) -> bool:
        """Whether Monte Carlo estimates are stable. Always True for an exhaustive search."""
        return True

    @property
    def n_best(self) -> int:
        """The number of subsets that tie at the best score."""
        return round(self.totals()["count"].iloc[0])

    @property
    def n_best_stderr(self) -> float:
        return 0.0

    @cached_property
    def best(self) -> FeatureSubsets:
        return self.find_top(1)[0]

    @property
    def best_columns(self) -> Columns:
        return self.space.get_columns(self.best.to_lists()[0])

    @property
    def min_reliable_count(self) -> float:
        """The subset count above which a mean score is reliable."""
        return 0.5

    def score_subsets(self, subsets: FeatureSubsets) -> np.ndarray:
        """Return the scores of `subsets`, whose sizes need not be in the space."""
        return self.problem.compute_scores(subsets)

    def find_columns(self, features: Features | None) -> Columns:
        """Return the columns of `features`. A category's name gives all its indicator columns."""
        requested = to_feature_list(features)
        feature_by_column = self.problem.data.feature_by_column
        columns = [column for column, name in enumerate(feature_by_column) if name in requested]
        others = [feature for feature in requested if feature not in feature_by_column]
        return (*columns, *get_column_indices(others, self.problem.names))

    def score(self, features: Features) -> float:
        """Return one subset's score.

        Parameters
        ----------
        features : iterable of str or int
            Names or column indices.
        """
        items = self.space.get_items(self.find_columns(features))
        return float(self.score_subsets(FeatureSubsets.from_lists([items]))[0])

    def top(
        self,
        count: int = 10,
        *,
        include: Features | None = None,
        exclude: Features | None = None,
        max_features: int | None = None,
        costs: Costs | None = None,
        budget: float | None = None,
    ) -> pd.DataFrame:
        """List the best subsets that meet the constraints.

        Ties go to the smaller subset, and then to the lower objective on all rows.

        Parameters
        ----------
        count : int
            The maximum number of subsets.
        include, exclude : iterable of str or int, optional
            The features that every subset must have, and that none may have.
        max_features : int, optional
            The maximum size.
        costs : mapping of feature to float, optional
            An unlisted feature costs 1. Defaults to the search's costs.
        budget : float, optional
            The maximum total cost.

        Returns
        -------
        DataFrame
            `features`, `size` and `score`, best first; and `cost` if there are costs or a budget.
            `attrs["exact"]` is False if a better subset may exist: the landscape does not keep every
            score, and the constrained space was too large to search again.
        """
        if not isinstance(count, Integral) or count < 0:
            raise InputError(f"The number of subsets must be an integer, 0 or more, not {count!r}.")
        cost_limit = self.problem.cost_limit
        if costs is not None or budget is not None:
            cost_limit = self.build_cost_limit(costs, budget)
        if all(argument is None for argument in (include, exclude, max_features, budget)):
            subsets, scores = self.find_top(count)
            is_exact = self.is_exhaustive and (
                len(scores) == count or len(scores) == self.totals()["count"].sum()
            )
        else:
            subspace = self.restrict_space(include, exclude, max_features)
            subsets, scores, is_exact = self._find_constrained_top(count, subspace, cost_limit)
        table = self.to_frame(subsets, scores)
        if cost_limit:
            table["cost"] = cost_limit.compute_sums(self.space, subsets)
        table.attrs["exact"] = bool(is_exact)
        return table

    @property
    def is_exhaustive(self) -> bool:
        return not self.is_estimate and not self.is_partial

    def restrict_space(
        self, include: Features | None, exclude: Features | None, max_features: int | None
    ) -> SubsetSpace:
        columns = self.find_columns(include), self.find_columns(exclude)
        return restrict_space(self.space, self.problem.data.feature_by_column, *columns, max_features)

    def build_cost_limit(self, costs: Costs | None, budget: float | None) -> Constraint:
        """Return the constraint for `budget`. `costs` default to the search's own, or else to 1."""
        limit = build_cost_constraint(self.problem.data.feature_by_column, costs, budget)
        if costs is None and self.problem.cost_limit:
            return replace(self.problem.cost_limit, bound=limit.bound)
        return limit

    def _find_constrained_top(
        self, count: int, subspace: SubsetSpace, cost_limit: Constraint | None
    ) -> tuple[FeatureSubsets, np.ndarray, bool]:
        for limit in filter(None, [self.problem.cost_limit, cost_limit]):
            subspace = limit_size_to_budget(subspace, limit)
        subsets, scores, is_exact = self.collect_subsets(
            lambda scored_range: scored_range.find_candidates(max(1, count)), subspace, cost_limit, count
        )
        if is_exact and count and len(scores) == 0:
            raise InputError("No subset meets both the constraints and the budget of the search.")
        return *self._select_top(subsets, scores, count), is_exact

    def _select_top(self, subsets: FeatureSubsets, scores: np.ndarray, count: int) -> SubsetsWithScores:
        order = self.problem.rank_subsets(subsets, scores, count)
        return subsets.take_subsets(order), scores[order]

    def _filter_stored(
        self, range_filter: RangeFilter, constraints: Sequence[Constraint]
    ) -> SubsetsWithScores:
        """Return stored subsets that satisfy `constraints`, including all that `range_filter` would keep."""
        subsets, scores = self.find_top(MAX_TOP_SUBSETS)
        is_feasible = np.ones(len(scores), bool)
        for constraint in constraints:
            is_feasible &= constraint.is_satisfied(self.space, subsets)
        return subsets.take_subsets(is_feasible), scores[is_feasible]

    def _limit_to_rescoring_time(self, subspace: SubsetSpace) -> SubsetSpace | None:
        """Return the smallest sizes of `subspace` that MAX_RESCORING_SECONDS allows, if there are any."""
        rescored_space = None
        for max_size in range(subspace.min_size, subspace.max_size + 1):
            problem = self.problem.replace_space(replace(subspace, max_size=max_size))
            if problem.space.n_subsets > MAX_RESCORING_SECONDS / problem.seconds_per_subset:
                break
            rescored_space = problem.space
        return rescored_space

    def _rescore_subsets(
        self, range_filter: RangeFilter, subspace: SubsetSpace, constraints: Sequence[Constraint]
    ) -> Iterator[SubsetsWithScores]:
        """Score `subspace`, and yield what `range_filter` keeps, as subsets of the landscape's space."""
        problem = self.problem.replace_space(subspace)
        item_by_feature = {feature: item for item, feature in enumerate(self.space.free)}
        required = [item_by_feature[feature] for feature in subspace.fixed if feature in item_by_feature]
        items = np.array([item_by_feature[feature] for feature in subspace.free], int)
        for first_rank in range(0, subspace.n_subsets, LARGE_BLOCK_SIZE):
            scored_range = ScoredRange.from_rank_range(problem, first_rank, LARGE_BLOCK_SIZE)
            indices = range_filter(replace(scored_range, constraints=constraints))
            lists = [
                sorted([*required, *items[row]]) for row in scored_range.unrank_subsets(indices).to_lists()
            ]
            yield FeatureSubsets.from_lists(lists), scored_range.scores[indices]

    def collect_subsets(
        self,
        range_filter: RangeFilter,
        subspace: SubsetSpace,
        cost_limit: Constraint | None = None,
        top_count: float = math.inf,
    ) -> tuple[FeatureSubsets, np.ndarray, bool]:
        """Collect what `range_filter` keeps of `subspace`, from the stored scores or by scoring again.

        If only the best `top_count` are needed, a stored list of the best subsets may suffice.
        Return distinct subsets, their scores, and whether none can be missing.
        """
        constraints = build_constraints(self.space, subspace, len(self.problem.names))
        constraints += [cost_limit] if cost_limit else []
        subsets, scores = self._filter_stored(range_filter, constraints)
        if self.is_exhaustive and (self.keeps_all_scores or len(scores) >= top_count):
            return subsets, scores, True
        rescored_space = self._limit_to_rescoring_time(subspace)
        parts = [
            (subsets, scores),
            *(self._rescore_subsets(range_filter, rescored_space, constraints) if rescored_space else ()),
        ]
        subsets = FeatureSubsets.concatenate_parts([part[0] for part in parts])
        indices = subsets.argsort_unique()
        return (
            subsets.take_subsets(indices),
            np.concatenate([part[1] for part in parts])[indices],
            rescored_space == subspace,
        )

    def compute_threshold(self, within: float) -> float:
        """Return the lowest score that is at most `within` below the best."""
        if not within >= 0:
            raise InputError(f"The distance from the best score must be 0 or more, not {within}.")
        if within == 0:
            return self.best_score
        return self._find_lowest_score(self.best_score - within - 1e-12 * max(within, abs(self.best_score)))

    def find_good(self, within: float = 0.0) -> GoodSubsets:
        """Return the subsets whose score is at most `within` below the best."""
        if within not in self._good_cache:
            self._good_cache = {within: self._find_good(self.compute_threshold(within))}
        return self._good_cache[within]

    def iterate_good_by_size(self, within: float) -> Iterator[FeatureSubsets]:
        """Yield the stored good subsets in batches of one size, smallest first."""
        good_subsets = self.find_good(within)
        top_subsets, scores = self.find_top(MAX_TOP_SUBSETS)
        stored = FeatureSubsets.concatenate_parts(
            [good_subsets.sample, top_subsets.take_subsets(scores >= good_subsets.threshold)]
        )
        for item_count in np.unique(stored.counts):
            yield FeatureSubsets.from_rows(
                np.unique(stored.items[stored.counts == item_count, :item_count], axis=0)
            )

    def choose_within(self) -> float:
        """Return the `within` that admits DEFAULT_GOOD_COUNT subsets, or 5% of all if that is fewer."""
        good_count = min(DEFAULT_GOOD_COUNT, math.ceil(self.totals()["count"].sum() / 20 - 1e-9))
        return self.best_score - self._find_nth_best_score(good_count)

    def get_features(self, items: Iterable[int]) -> tuple[int | str, ...]:
        columns = self.space.get_columns(items)
        return self.problem.get_feature_names(columns) if self.uses_names else columns

    def get_labels(self, features: Iterable[Feature]) -> list[str]:
        """Return each feature's name. A group's names are joined by plus signs."""
        return [" + ".join(self.problem.get_feature_names(feature)) for feature in features]

    def to_frame(self, subsets: FeatureSubsets, scores: np.ndarray) -> pd.DataFrame:
        features = pd.Series([self.get_features(items) for items in subsets.to_lists()], dtype=object)
        return pd.DataFrame(
            {"features": features, "size": self.space.get_sizes(subsets.counts), "score": scores}
        )

    def __repr__(self) -> str:
        return (
            f"<Landscape of {format_number(self.n_subsets)} subsets; "
            f"{'an estimated ' * self.is_estimate}{format_number(self.n_best)} at {self.best_score:.4g}>"
        )
