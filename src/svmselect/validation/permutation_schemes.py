"""Break the link between the features and the target, and keep the dependence between rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
from scipy import fft

from svmselect.cross_validation import (
    Folds,
    Partition,
    assign_round_robin,
    assign_time_steps,
    has_time_blocks,
)
from svmselect.dataset import Target
from svmselect.errors import InputError
from svmselect.landscape.problem import SearchProblem
from svmselect.preprocessing import standardize_columns

MIN_EQUAL_SIZE_FRACTION = 0.9  # If this fraction of the groups are equally large, only equals are exchanged.


def _fill_with_means(values: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(values)
    return np.where(is_missing, np.nansum(values, axis=0) / np.maximum((~is_missing).sum(axis=0), 1), values)


@dataclass(frozen=True)
class Permutation:
    """Row i gets the free features of row `source_rows[i]`, and keeps its index in `target` and `folds`."""

    source_rows: np.ndarray
    target: Target
    folds: Folds

    def permute_columns(self, columns: np.ndarray) -> np.ndarray:
        return columns[self.source_rows]

    def apply_transpose(self, response: np.ndarray) -> np.ndarray:
        """Return `r` with `X.T @ r == permute_columns(X).T @ response`, which avoids copying a wide `X`."""
        result = np.zeros(response.shape)
        np.add.at(result, self.source_rows, response)
        return result


@dataclass(frozen=True)
class SeriesSurrogate(Permutation):
    """Multiplies the cosine transform of a series' increments by `signs`.

    This keeps each column's spectrum and trend, and the correlations between columns. The coefficients of
    a Gaussian random walk are independent and symmetric, so the test is exact for one, and approximate
    for a stationary series. Rotating the rows is not valid for a random walk, as it adds a jump.
    """

    steps: np.ndarray  # Each row's time step. `source_rows` permutes the rows within a step.
    signs: np.ndarray

    def _average_steps(self, values: np.ndarray) -> np.ndarray:
        sizes = np.bincount(self.steps)
        sums = np.add.reduceat(values[np.argsort(self.steps, kind="stable")], np.cumsum(sizes) - sizes)
        return sums / sizes[:, None]

    def _flip_signs(self, increments: np.ndarray) -> np.ndarray:
        coefficients = fft.dct(increments, axis=0, norm="ortho")
        return fft.idct(self.signs[:, None] * coefficients, axis=0, norm="ortho")

    @override
    def permute_columns(self, columns: np.ndarray) -> np.ndarray:
        filled = _fill_with_means(columns)
        means = self._average_steps(filled)
        levels = np.cumulative_sum(self._flip_signs(np.diff(means, axis=0)), axis=0, include_initial=True)
        result = levels[self.steps] + (filled - means[self.steps])[self.source_rows]
        return np.where(np.isnan(columns), np.nan, result - result.mean(axis=0) + filled.mean(axis=0))

    @override
    def apply_transpose(self, response: np.ndarray) -> np.ndarray:
        """`response` must have a mean of 0."""
        sizes = np.bincount(self.steps)[:, None]
        means = self._average_steps(response)
        increments = self._flip_signs(np.cumsum(means * sizes, axis=0)[:-1])
        levels = np.diff(increments, axis=0, prepend=0, append=0) / sizes
        return levels[self.steps] + super().apply_transpose(response - means[self.steps])


class PermutationScheme(ABC):
    """Usually the target and folds stay and the features move, so stratified folds remain stratified."""

    description: str  # What is permuted, for the report.
    moves_target = False
    max_permutation_count: float = np.inf

    def __init__(self, problem: SearchProblem) -> None:
        self.problem = problem

    @abstractmethod
    def _draw_permutation(self, generator: np.random.Generator) -> Permutation: ...

    def _move_features(self, source_rows: np.ndarray) -> Permutation:
        return Permutation(source_rows, self.problem.data.target, self.problem.folds)

    def build_permutation(self, index: int) -> Permutation:
        """Return a seeded permutation. Index 0 is the identity."""
        if index == 0:
            return self._move_features(np.arange(len(self.problem.data)))
        return self._draw_permutation(np.random.default_rng([self.problem.seed, index]))

    @cached_property
    def _covariates(self) -> np.ndarray:
        fixed = self.problem.X[:, list(self.problem.space.get_columns([]))]
        return np.c_[np.ones(len(fixed)), standardize_columns(fixed)]

    def regress_out_fixed(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of `values` on an intercept and the fixed features."""
        return values - self._covariates @ np.linalg.lstsq(self._covariates, values)[0]

    def build_columns(self, permutation: Permutation, columns: np.ndarray) -> np.ndarray:
        """Return `columns` permuted. With fixed features, only the residuals on those are permuted."""
        values = self.problem.X[:, columns]
        if not self.problem.space.fixed:
            return permutation.permute_columns(values)
        filled = _fill_with_means(values)
        fitted = filled - self.regress_out_fixed(filled)
        is_unchanged = np.isin(columns, self.problem.space.get_columns([])) | (np.ptp(filled, axis=0) == 0)
        return np.where(is_unchanged, values, fitted + permutation.permute_columns(values - fitted))


class RowScheme(PermutationScheme):
    description = "the rows"

    @override
    def _draw_permutation(self, generator: np.random.Generator) -> Permutation:
        return self._move_features(generator.permutation(len(self.problem.data)))


class GroupScheme(PermutationScheme):
    """Exchanges whole groups, and permutes the rows within each.

    Groups of unequal sizes cannot exchange features. If each has one outcome, they exchange outcomes and
    folds instead.
    """

    description = "whole groups, and the rows within each group"

    def __init__(self, problem: SearchProblem) -> None:
        members = Partition(problem.data.subjects).tests
        sizes = np.array(list(map(len, members)))
        keys = sizes
        if np.bincount(sizes).max() < MIN_EQUAL_SIZE_FRACTION * len(sizes):
            has_one_outcome = np.array([(problem.y[rows] == problem.y[rows[0]]).all() for rows in members])
            if (sizes[has_one_outcome] > 1).any():
                keys = np.where(has_one_outcome, 0, sizes)
                self.moves_target = not problem.space.fixed
        self.exchangeable_sets = [[members[group] for group in groups] for groups in Partition(keys).tests]
        if self.moves_target:  # Folds that ignore the groups' sizes suit every exchange equally.
            fold_count = min(len(problem.folds), len(members))
            problem = replace(problem, given_folds=assign_round_robin(problem.data, fold_count, problem.seed))
        super().__init__(problem)

    @override
    def _draw_permutation(self, generator: np.random.Generator) -> Permutation:
        rows = np.arange(len(self.problem.data))
        source_rows = rows.copy()
        for groups in self.exchangeable_sets:
            sources = [groups[index] for index in generator.permutation(len(groups))]
            if len(set(map(len, groups))) == 1:
                source_rows[np.array(groups)] = generator.permuted(sources, axis=1)
                continue
            for group, source in zip(groups, sources, strict=True):
                source_rows[group] = np.resize(generator.permutation(source), len(group))
        folds = self.problem.folds
        if self.moves_target and isinstance(folds, Partition):
            target = self.problem.data.target.take_rows(source_rows)
            return Permutation(rows, target, Partition(folds.fold_by_row[source_rows]))
        return self._move_features(source_rows)


class SeriesScheme(PermutationScheme):
    description = "the series (random signs in the cosine transform of its increments)"

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        series = problem.data
        if series.order is None:
            series = replace(series, order=np.arange(len(series)))
        if not has_time_blocks(series):
            raise InputError("no test is valid for groups that overlap in time, as they may share a trend")
        self.steps = assign_time_steps(series)
        # The surrogates are approximate, so they claim no p-value below that of all rotations, 1 / rows.
        self.max_permutation_count = len(series) - 1

    @override
    def _draw_permutation(self, generator: np.random.Generator) -> Permutation:
        source_rows = np.empty(len(self.steps), int)
        shuffled_within_steps = np.lexsort((generator.random(len(self.steps)), self.steps))
        source_rows[np.argsort(self.steps, kind="stable")] = shuffled_within_steps
        signs = np.r_[1, generator.choice([-1, 1], self.steps.max() - 1)]  # The first holds the trend.
        return SeriesSurrogate(source_rows, self.problem.data.target, self.problem.folds, self.steps, signs)


def build_permutation_scheme(problem: SearchProblem) -> PermutationScheme:
    """Return a valid scheme for the problem's rows, or raise InputError with the reason why none is."""
    if problem.space.max_count == 0:
        raise InputError("the search has only its fixed features")
    if problem.data.order is not None or problem.splitter.is_time_series:
        return SeriesScheme(problem)
    return RowScheme(problem) if problem.groups is None else GroupScheme(problem)
