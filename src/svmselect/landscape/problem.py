"""Everything that determines a search's scores: the data, learner, metric, folds and subsets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from svmselect.cross_validation import Folds, Partition, Splitter
from svmselect.dataset import Dataset
from svmselect.landscape.constraints import Constraint
from svmselect.landscape.space import FeatureSubsets, SubsetSpace
from svmselect.learners.base import Learner, Scorer
from svmselect.metrics.base import Metric
from svmselect.solvers.problems import ColumnSubsets
from svmselect.storage.fingerprint import compute_fingerprint

FINGERPRINT_PROBE_COUNT = 3
TIMING_SAMPLE_SIZE = 128
OBJECTIVE_TOLERANCE = 1e-8  # Relative; objectives this close differ only by rounding.


def find_top_candidates(scores: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the best `count` by score and then size, with those that tie the last in both."""
    lowest = np.sort(scores)[-count:][0]
    is_above = scores > lowest
    is_tied = scores == lowest
    max_size = np.sort(sizes[is_tied])[: count - is_above.sum()][-1]
    return np.flatnonzero(is_above | is_tied & (sizes <= max_size))


@dataclass(frozen=True, eq=False)
class SearchProblem:
    data: Dataset  # Its matrix is dense.
    space: SubsetSpace
    learner: Learner
    metric: Metric
    splitter: Splitter = field(default_factory=Splitter)
    given_folds: Folds | None = None  # Overrides `splitter`, as for a stored search.
    cost_limit: Constraint | None = None  # A selected subset must satisfy it.
    shortlisted_from: int | None = None  # The table's column count, if these were chosen on its rows.
    selector: Any = None  # The selector that built the problem, which nested cross-validation repeats.

    @property
    def X(self) -> np.ndarray:
        assert isinstance(self.data.X, np.ndarray)
        return self.data.X

    @property
    def y(self) -> np.ndarray:
        return self.data.target.values

    @property
    def names(self) -> tuple[str, ...]:
        return self.data.names

    @property
    def groups(self) -> np.ndarray | None:
        return self.data.groups

    @property
    def seed(self) -> int:
        return self.splitter.seed

    @cached_property
    def folds(self) -> Folds:
        return self.given_folds or self.splitter.build_folds(self.data)

    @cached_property
    def scorer(self) -> Scorer:
        return self.learner.build_scorer(self.data, self.folds, self.metric)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the scorer, which holds closures and aligned buffers, and is rebuilt on first use."""
        return {name: value for name, value in vars(self).items() if name != "scorer"}

    def get_feature_names(self, columns: Iterable[int]) -> tuple[str, ...]:
        return self.data.get_feature_names(columns)

    def is_feasible(self, feature_subsets: FeatureSubsets) -> np.ndarray:
        """Return whether each subset, with the fixed features, is within the cost limit."""
        if self.cost_limit is None:
            return np.ones(len(feature_subsets.counts), bool)
        return self.cost_limit.is_satisfied(self.space, feature_subsets)

    def describe_metric(self) -> dict[str, Any]:
        """Return the metric's part of the fingerprint, which omits scikit-learn's defaults."""
        parts = {} if self.metric.name == "balanced_accuracy" else {"scoring": self.metric.scoring}
        if self.metric.uses_positive_class:
            first, second = self.data.target.class_labels
            if (positive := self.data.target.positive_label) != (first if first == 1 else second):
                parts["positive"] = positive
        return parts

    def compute_fingerprint(self, **extra_parts: Any) -> str:
        """Return a digest of everything that the scores depend on."""
        space = self.space.reorder_items(np.sort(self.space.order))
        probes = None
        if not self.learner.is_compiled:  # A user's own code may have been edited, so observe its scores.
            sample = space.draw_sample(FINGERPRINT_PROBE_COUNT, np.random.default_rng(0))
            probes = self.replace_space(space).compute_scores(sample)
        return compute_fingerprint(
            X=self.X,
            y=self.y,
            groups=self.groups,
            order=self.data.order,
            names=self.names,
            space=[space.fixed, space.free, space.min_size, space.max_size],
            learner=[type(self.learner), self.learner],
            metric=self.describe_metric(),
            folds=self.folds.fold_by_row if isinstance(self.folds, Partition) else self.folds,
            seed=self.seed,
            probes=probes,
            cost_limit=self.cost_limit,
            **extra_parts,
        )

    def replace_space(self, space: SubsetSpace) -> Self:
        """Return the same problem on other subsets, sharing the folds and the scorer."""
        other = replace(self, space=space)
        vars(other).update({name: vars(self)[name] for name in ("folds", "scorer") if name in vars(self)})
        return other

    def order_by_strength(self) -> Self:
        """Put the weakest features last: they are added most often, and move the solution least."""
        strengths = self.space.reduce_by_item(self.scorer.compute_column_strengths())
        return self.replace_space(
            self.space.reorder_items(self.space.order[np.argsort(-strengths, kind="stable")])
        )

    def iterate_batches(self, feature_subsets: FeatureSubsets) -> Iterator[ColumnSubsets]:
        batch_size = self.scorer.batch_size
        for start in range(0, len(feature_subsets.counts), batch_size):
            yield self.space.to_column_subsets(feature_subsets.take_subsets(slice(start, start + batch_size)))

    def compute_scores(self, feature_subsets: FeatureSubsets) -> np.ndarray:
        batches = self.iterate_batches(feature_subsets)
        return np.concatenate([np.zeros(0), *map(self.scorer.compute_scores, batches)])

    @cached_property
    def seconds_per_subset(self) -> float:
        """A nominal time, which depends on the problem alone and not on the machine."""
        if len({len(columns) for columns in self.space.free}) < 2:
            return float(self.scorer.estimate_seconds(self.space.mean_width))
        # With categories, the widest subsets take most of the time.
        space = self.space.reorder_items(np.sort(self.space.order))
        sample = space.to_column_subsets(space.draw_sample(TIMING_SAMPLE_SIZE, np.random.default_rng(0)))
        return float(np.mean([self.scorer.estimate_seconds(size) for size in sample.sizes.tolist()]))

    @property
    def cold_start_factor(self) -> float:
        """How many times slower a subset is when the previous one in its batch is unrelated."""
        return 1 + float(self.scorer.cold_start_fraction) * (self.space.mean_width - 1)

    def rank_subsets(self, feature_subsets: FeatureSubsets, scores: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of the best `count`, ordered by score, size, objective and then columns."""
        if len(scores) == 0 or count == 0:
            return np.zeros(0, int)
        sizes = feature_subsets.counts
        order = find_top_candidates(scores, sizes, count)
        order = order[np.lexsort((sizes[order], -scores[order]))]
        tie_groups = np.r_[0, np.cumsum((np.diff(scores[order]) != 0) | (np.diff(sizes[order]) != 0))]
        batches = self.iterate_batches(feature_subsets.take_subsets(order))
        objectives = np.concatenate([*map(self.scorer.compute_objectives, batches)])
        by_objective = np.lexsort((objectives, tie_groups))
        order = order[by_objective]
        objectives = objectives[by_objective]
        is_distinct = np.diff(objectives) > OBJECTIVE_TOLERANCE * objectives[1:]
        ranks = np.r_[0, np.cumsum((np.diff(tie_groups[by_objective]) != 0) | is_distinct)]
        is_kept = ranks <= ranks[min(count, len(scores)) - 1]
        subsets = self.space.to_column_subsets(feature_subsets.take_subsets(order[is_kept]))
        columns = np.sort(np.where(subsets.get_mask(), subsets.columns, len(self.names)))
        return order[is_kept][np.lexsort((*columns.T[::-1], ranks[is_kept]))[:count]]
