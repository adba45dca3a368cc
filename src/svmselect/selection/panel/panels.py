"""The panel: a few features and a model that needs only those, derived from all subsets."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

from svmselect.errors import InputError, format_count
from svmselect.landscape.space import Columns, FeatureSubsets
from svmselect.learners.base import LinearScorer
from svmselect.models.base import Model
from svmselect.selection.panel.intervals import estimate_intervals
from svmselect.selection.panel.posterior import ScoredSubsets, SubsetPosterior
from svmselect.selection.panel.projection import Projection

TIE_DECIMALS = 10  # Copies of a column must tie, whatever the rounding.


@dataclass(frozen=True)
class Panel:
    columns: Columns  # Ascending, with the fixed ones.
    size: int  # A group of columns counts as one feature.
    model: Model  # Takes rows of the whole table.


class PanelPath:
    """The best panel of each size, computed on demand.

    A linear learner's panel is a projection of the posterior average of its models. Any other learner's
    is the median probability model (Barbieri and Berger 2004), refitted on all rows.
    """

    def __init__(self, scored_subsets: ScoredSubsets) -> None:
        self._posterior = SubsetPosterior(scored_subsets)
        self._problem = scored_subsets.problem
        self._space = self._problem.space
        self._best_items: list[np.ndarray] = []  # For each size from the smallest, as far as computed.
        self._losses: list[float] = []
        self._panels: dict[int, Panel] = {}

    @cached_property
    def _projection(self) -> Projection | None:
        scorer = self._problem.scorer
        if isinstance(scorer, LinearScorer) and self._space.n_subsets > 1:
            return Projection(self._posterior, scorer)
        return None

    @property
    def description(self) -> str:
        """Sentences for a methods section."""
        if self._space.n_subsets == 1:
            return "The only subset's model was fitted on all rows."
        if self._projection:
            return self._projection.description
        return (
            "Subsets were weighted by their scores and sizes. The subset closest to the median probability "
            "model (Barbieri and Berger 2004) was selected, and its model was refitted on all rows."
        )

    @cached_property
    def sizes(self) -> range:
        """The sizes that have a feasible panel."""
        return range(self._space.min_size, len(self._space.fixed) + len(self._posterior.cheapest_items) + 1)

    @cached_property
    def recommended(self) -> Panel:
        """The panel that minimises its loss plus a penalty for each feature."""
        penalty = self._projection.feature_penalty if self._projection else 0.5
        totals = []
        for index, size in enumerate(self.sizes):
            self._extend_path(size)
            totals.append(self._losses[index] + penalty * index)
            if penalty * (index + 1) >= min(totals):  # No larger panel can have a lower total.
                break
        return self.get_panel(self.sizes[np.argmin(totals)])

    def get_panel(self, size: int) -> Panel:
        """Return the panel of `size` features, counting the fixed ones, or raise InputError."""
        if not isinstance(size, Integral) or isinstance(size, bool) or size not in self.sizes:
            covered = format_count(self.sizes[-1], "feature")
            covered = f"{self.sizes[0]} to {covered}" if len(self.sizes) > 1 else f"only {covered}"
            fixed = f", counting {len(self._space.fixed)} fixed" if self._space.fixed else ""
            raise InputError(f"There is no panel of size {size!r}: the search covers {covered}{fixed}.")
        if size not in self._panels:
            self._extend_path(size)
            items = np.sort(self._best_items[size - self._space.min_size])
            subset = self._space.to_column_subsets(FeatureSubsets.from_rows(items[None]))
            if self._projection:
                model = self._projection.build_model(subset)
            else:
                model = self._problem.scorer.fit_model(subset, np.ones(1))
            self._panels[size] = Panel(self._space.get_columns(items), int(size), model)
        return self._panels[size]

    def build_average_model(self) -> Model:
        """Return the posterior average of the learner's models, which may need every column."""
        return self._problem.scorer.fit_model(*self._posterior.draw_subsets())

    def estimate_coefficient_intervals(self, model: Model) -> np.ndarray:
        """Return the (2, columns) 95% bounds of a binary logistic or Cox model's coefficients."""
        terms = model.get_linear_terms()
        assert terms is not None
        return estimate_intervals(self._posterior, terms)

    def _list_candidates(self, item_count: int) -> FeatureSubsets:
        """List feasible subsets of `item_count` items: sampled ones and, if any are missing, greedy ones."""
        posterior = self._posterior
        indices = np.flatnonzero(posterior.feature_subsets.counts == item_count)
        if len(indices) and not self._projection:
            # Inclusion alone could pair two redundant features, which is an improbable subset.
            probabilities = posterior.probabilities[indices]
            return posterior.feature_subsets.take_subsets(indices[probabilities >= np.median(probabilities)])
        sampled = posterior.feature_subsets.take_subsets(indices[posterior.mark_competitive(indices)])
        if len(indices) == math.comb(len(self._space.free), item_count):
            return sampled
        rows = [sampled.pad_items(item_count).items[:, :item_count]]
        rows += [posterior.ranked_items[None, :item_count], posterior.cheapest_items[None, :item_count]]
        if self._best_items:
            previous = self._best_items[-1]
            additions = posterior.ranked_items[(posterior.ranked_items[:, None] != previous).all(axis=1)]
            rows.append(np.column_stack([np.tile(previous, (len(additions), 1)), additions]))
        candidates = FeatureSubsets.from_rows(np.vstack(rows))
        return candidates.take_subsets(self._problem.is_feasible(candidates))

    def _compute_losses(self, candidates: FeatureSubsets) -> np.ndarray:
        if self._projection:
            return self._projection.compute_losses(self._space.to_column_subsets(candidates))
        inclusion = self._posterior.inclusion
        return inclusion.sum() - candidates.to_indicator_matrix(len(inclusion)) @ inclusion

    def _extend_path(self, size: int) -> None:
        """Find the best items of each size up to `size`."""
        for item_count in range(self._space.min_count + len(self._losses), size - len(self._space.fixed) + 1):
            candidates = self._list_candidates(item_count)
            losses = self._compute_losses(candidates).round(TIE_DECIMALS)
            self._best_items.append(candidates.items[losses.argmin(), :item_count])
            self._losses.append(losses.min())
