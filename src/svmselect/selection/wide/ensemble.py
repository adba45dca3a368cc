"""AutoSVC: a weighted average of least-squares SVMs.

On few rows, cross-validation cannot separate good models, so a fixed set of core members is always
averaged. A member that models interactions is added only if it outperforms every core member.
Scalings use no labels and are fitted once, while rankings are recomputed in each fold.
The constants were chosen with benchmarks/wide_studies.py and by cross-validation on other training sets.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import groupby, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from svmselect.metrics.classification import compute_balanced_size
from svmselect.models.base import Matrix, list_class_pairs, split_by_class_pair
from svmselect.models.kernel import (
    KernelSum,
    ScaledKernels,
    apply_gaussian_kernel,
    compute_inner_products,
    compute_mean_squared_distance,
    convert_gram_to_distances,
)
from svmselect.preprocessing import compute_squared_norms, scale_columns
from svmselect.selection.wide.least_squares import solve_least_squares_svms
from svmselect.selection.wide.rankings import sample_balanced_rows
from svmselect.selection.wide.training import (
    ALL_ROWS,
    RankingCache,
    TrainingSet,
    WideFit,
    compute_column_weights,
    fit_scaling,
    list_feature_counts,
)

CORE_WEIGHTINGS = [*product(["F-score"], [0.0, 1.0, 2.0, 4.0]), *product(["ridge"], [1.0, 2.0])]
CORE_KERNELS = [("linear", 0.0), ("relative", 1.0)]
CORE_C_VALUES = (0.1, 1.0, 10.0, 100.0)
RETAINED_WEIGHT = 0.99  # A core member uses the top columns that have this fraction of the total weight.

INTERACTION_RANKINGS = ("products", "Relief")
INTERACTION_SCALING = "standard"  # Clipping would remove the tails, where products are largest.
INTERACTION_KERNEL = ("relative", 2.0, 4.0)  # The initial kernel, gamma and C.
MAX_INTERACTION_FEATURES = 128
REFINEMENT_FACTORS = {
    "n_features": (0.6, 0.75, 0.87, 1.25, 1.5),
    "gamma": (0.5, 2.0, 4.0, 8.0),
    "C": (0.25, 4.0, 16.0),
}
REFINED_VIEW_COUNT = 2
MAX_REFINEMENT_Z = 1.0  # Refine an interaction member whose deficit to the core has a smaller z-score.
TIE_Z = 0.5  # Errors within this z-score of each other are tied.

SMOOTHING_BANDWIDTH = 0.5  # In within-class standard deviations of the decision values.
MIN_DEVIATION = 1e-9  # A smaller standard deviation is rounding error.
THRESHOLD_SHRINKAGE_Z = 2.0  # A threshold with this z-score is shrunk by half.
MIN_RELATIVE_WEIGHT = 0.01
MAX_UNSCREENED_ROWS = 700  # Per training fold. Factorisation time is cubic in the row count.
SCREENING_ROWS = 400
MAX_TUNING_ROWS = 2000
ENSEMBLE_MATRIX_COUNT = 2  # Per thread: a kernel and its Cholesky factor.


class EnsembleMember(NamedTuple):
    """A least-squares SVM on a ranking's top columns, each weighted by its importance to the `power`.

    The kernel is normalised to unit variance, so that C is the assumed signal-to-noise ratio.
    """

    ranking: str
    scaling: str
    n_features: int
    kernel: str  # "linear", or "relative": Gaussian, with gamma / the mean squared distance between rows.
    gamma: float
    C: float
    power: float

    @property
    def view(self) -> tuple[str, str, int, float]:
        """The fields that determine the member's input matrix."""
        return self.ranking, self.scaling, self.n_features, self.power


type CPath = list[EnsembleMember]  # Members that differ only in C, and so have the same kernel matrix.


class _FittedPath(NamedTuple):
    """The weighted sum of a path's members, fitted on all rows."""

    path: CPath
    column_factors: np.ndarray  # Per scaled column. For a Gaussian kernel they include sqrt(gamma).
    gamma: float
    solution: np.ndarray  # (class pairs, rows + 1)


def list_core_scalings(X: Matrix) -> list[str]:
    """Non-negative columns are often counts or intensities in one unit, whose magnitudes are informative."""
    return ["winsorised", "root", "common"] if X.min() >= 0 else ["winsorised"]


def get_max_members(row_count: int) -> int:
    """With many rows, fits are expensive and cross-validation is precise, so fewer members are averaged."""
    return max(4, round((5000 / row_count) ** 2))


def _group_paths(members: Iterable[EnsembleMember]) -> list[CPath]:
    """Group `members` into paths. The paths of one view are adjacent."""
    get_kernel_key = attrgetter("view", "kernel", "gamma")
    ordered = sorted(members, key=lambda member: (get_kernel_key(member), member.C))
    return [list(path) for _, path in groupby(ordered, get_kernel_key)]


class _MemberFitter:
    """Fits members on the folds or on all rows, reusing their scalings, rankings and kernels."""

    def __init__(self, training: TrainingSet, scaling_names: Iterable[str]) -> None:
        self.training = training
        columns = np.arange(training.X.shape[1])
        self._scalings = {name: fit_scaling(name, training.X, columns) for name in scaling_names}
        self._X_by_scaling = {name: scaling(training.X) for name, scaling in self._scalings.items()}
        self.rankings = RankingCache(training, self._X_by_scaling)

    def _build_view(
        self, fold_index: int, member: EnsembleMember, rows: np.ndarray
    ) -> tuple[np.ndarray, Matrix]:
        """Return a factor per column, and the weighted `rows` in the columns with a nonzero factor."""
        importances, order = self.rankings.get_ranking(fold_index, member.ranking, member.scaling)
        top_columns = order[: member.n_features]
        factors = np.zeros(len(importances))
        factors[top_columns] = np.sqrt(compute_column_weights(importances[top_columns], member.power))
        active = np.flatnonzero(factors)
        return factors, scale_columns(self._X_by_scaling[member.scaling][rows][:, active], factors[active])

    def _solve_path(self, kernel: np.ndarray, labels: np.ndarray, path: CPath) -> np.ndarray:
        variance = compute_mean_squared_distance(kernel) / 2
        C_values = [member.C / variance for member in path]
        return solve_least_squares_svms(kernel, labels, C_values, balanced=self.training.balanced)

    def _predict_fold(self, max_row_count: int, fold_index: int, paths: list[CPath]) -> np.ndarray:
        """Return the values (members, held-out rows, class pairs) of `paths` that have the same view."""
        labels = self.training.labels
        train, test = self.training.folds[fold_index]
        train = train[sample_balanced_rows(labels[train], max_row_count, self.training.seed)]
        _, Z = self._build_view(fold_index, paths[0][0], np.concatenate([train, test]))
        gram = compute_inner_products(Z, Z[: len(train)])
        squared_norms = compute_squared_norms(Z)
        distances = convert_gram_to_distances(gram, squared_norms, squared_norms[: len(train)])
        mean_distance = compute_mean_squared_distance(gram[: len(train)])
        values = []
        for path in paths:
            kernel = gram
            if path[0].kernel != "linear":
                kernel = apply_gaussian_kernel(distances.copy(), path[0].gamma / mean_distance)
            for solution in self._solve_path(kernel[: len(train)], labels[train], path):
                values.append(kernel[len(train) :] @ solution[:, :-1].T + solution[:, -1])
        return np.array(values)

    def cross_validate(
        self, members: Iterable[EnsembleMember], max_row_count: int
    ) -> dict[EnsembleMember, np.ndarray]:
        """Return held-out values (rows, class pairs), training on at most `max_row_count` rows per fold."""
        folds = self.training.folds
        paths = _group_paths(members)
        self.rankings.prefetch_rankings(range(len(folds)), [path[0].view[:2] for path in paths])
        batches = [list(batch) for _, batch in groupby(paths, lambda path: path[0].view)]
        train_count = min(len(folds[0][0]), max_row_count)
        matrix_bytes = 32 * train_count * (train_count + len(folds[0][1]))
        values = self.training.cross_validate(
            partial(self._predict_fold, max_row_count), batches, matrix_bytes
        )
        return dict(zip([member for path in paths for member in path], values, strict=True))

    def _fit_path(self, weights: dict[EnsembleMember, np.ndarray], path: CPath) -> _FittedPath:
        labels = self.training.labels
        factors, Z = self._build_view(ALL_ROWS, path[0], np.arange(len(labels)))
        kernel = compute_inner_products(Z, Z)
        gamma = path[0].gamma / compute_mean_squared_distance(kernel)
        if path[0].kernel != "linear":
            squared_norms = compute_squared_norms(Z)
            convert_gram_to_distances(kernel, squared_norms, squared_norms, out=kernel)  # Saves memory.
            apply_gaussian_kernel(kernel, gamma)
            factors *= np.sqrt(gamma)
        solutions = self._solve_path(kernel, labels, path)
        solution = np.einsum("mp,mpr->pr", [weights[member] for member in path], solutions)
        return _FittedPath(path, factors, gamma, solution)

    def fit_members(self, weights: dict[EnsembleMember, np.ndarray]) -> list[_FittedPath]:
        """Fit on all rows. `weights` has one value per class pair for each member."""
        self.rankings.prefetch_rankings([ALL_ROWS], [member.view[:2] for member in weights])
        matrix_bytes = 8 * ENSEMBLE_MATRIX_COUNT * len(self.training.labels) ** 2
        fit_path = partial(self._fit_path, weights)
        return self.training.map_in_threads(fit_path, _group_paths(weights), "Fitting", matrix_bytes)

    def _combine_fits(self, scaling: str, fits: list[_FittedPath]) -> ScaledKernels:
        """Combine the `fits` that use `scaling`."""
        Z = self._X_by_scaling[scaling]
        fits = [fit for fit in fits if fit.path[0].scaling == scaling]
        gaussian_fits = [fit for fit in fits if fit.path[0].kernel != "linear"]
        weights = np.zeros((len(fits[0].solution), Z.shape[1]))
        for fit in fits:
            if fit.path[0].kernel == "linear":
                weights += (fit.solution[:, :-1] @ Z) * fit.column_factors**2
        is_used = np.any([fit.column_factors for fit in fits], axis=0)
        is_used |= self._scalings[scaling].unit  # A row's norm depends on every column.
        is_used[0] |= not is_used.any()
        factors = np.reshape([fit.column_factors for fit in gaussian_fits], (-1, Z.shape[1]))
        coefficients = [fit.solution[:, :-1] for fit in gaussian_fits]
        return ScaledKernels(
            scaling=self._scalings[scaling].take_columns(is_used),
            weights=weights[:, is_used],
            column_factors=factors[:, is_used],
            coefficients=np.reshape(coefficients, (-1, len(weights), Z.shape[0])),
        )

    def build_model(self, fits: list[_FittedPath], thresholds: np.ndarray) -> KernelSum:
        """Sum the `fits`, and subtract one threshold per class pair."""
        bias = sum((fit.solution[:, -1] for fit in fits), -thresholds)
        terms = [
            self._combine_fits(name, fits) for name in dict.fromkeys(fit.path[0].scaling for fit in fits)
        ]
        columns = np.unique(np.concatenate([term.scaling.columns for term in terms]))
        scalings = [
            replace(term.scaling, columns=columns.searchsorted(term.scaling.columns)) for term in terms
        ]
        terms = [replace(term, scaling=scaling) for term, scaling in zip(terms, scalings, strict=True)]
        rows = self.training.X[:, columns]
        return KernelSum(classes=self.training.classes, columns=columns, rows=rows, terms=terms, bias=bias)


class _MemberEvaluator:
    """Compares members by a smoothed balanced error, because error counts are too coarse on few rows."""

    def __init__(self, fitter: _MemberFitter, max_row_count: int) -> None:
        self._fitter = fitter
        self._max_row_count = max_row_count
        self._class_sizes = np.bincount(fitter.training.labels)
        self._effective_row_count = compute_balanced_size(self._class_sizes)
        pairs = split_by_class_pair(fitter.training.held_out_labels, len(self._class_sizes))
        self._pair_count = len(pairs)
        self._rows_by_pair = {
            pair: (rows[signs < 0], rows[signs > 0])
            for pair, (rows, signs) in enumerate(pairs)
            if (signs < 0).any() and (signs > 0).any()
        }
        self.values: dict[EnsembleMember, np.ndarray] = {}
        self.errors: dict[EnsembleMember, float] = {}
        self.deviations: dict[EnsembleMember, np.ndarray] = {}  # Per class pair, with equal class weights.

    def evaluate_members(self, members: Iterable[EnsembleMember]) -> None:
        """Record the values, errors and deviations of the new `members`."""
        new_values = self._fitter.cross_validate(set(members) - self.values.keys(), self._max_row_count)
        if not new_values:
            return
        values = np.array(list(new_values.values()))
        errors = np.full((len(values), self._pair_count), 0.5)
        deviations = np.ones(errors.shape)
        for pair, rows_by_class in self._rows_by_pair.items():
            negative, positive = (values[:, rows, pair].T for rows in rows_by_class)
            half_difference = (positive.mean(axis=0) - negative.mean(axis=0)) / 2
            midpoint = negative.mean(axis=0) + half_difference
            within = np.sqrt((negative.var(axis=0) + positive.var(axis=0)) / 2)
            bandwidth = SMOOTHING_BANDWIDTH * np.maximum(within, MIN_DEVIATION)
            false_positive_rate = ndtr((negative - midpoint) / bandwidth).mean(axis=0)
            false_negative_rate = ndtr((midpoint - positive) / bandwidth).mean(axis=0)
            errors[:, pair] = (false_positive_rate + false_negative_rate) / 2
            total = np.hypot(within, half_difference)
            deviations[:, pair] = np.where(total > MIN_DEVIATION, total, 1.0)
        self.values.update(new_values)
        self.errors.update(zip(new_values, errors.mean(axis=1).round(9).tolist(), strict=True))
        self.deviations.update(zip(new_values, deviations, strict=True))

    def sort_members(self, members: Iterable[EnsembleMember]) -> list[EnsembleMember]:
        return sorted(members, key=lambda member: (self.errors[member], member.n_features, member))

    def select_top_views(self, members: Iterable[EnsembleMember]) -> list[EnsembleMember]:
        """Return the best member of each of the `REFINED_VIEW_COUNT` best views."""
        best_by_view: dict[tuple, EnsembleMember] = {}
        for member in self.sort_members(members):
            best_by_view.setdefault(member.view, member)
        return list(best_by_view.values())[:REFINED_VIEW_COUNT]

    def compute_z_score(self, member: EnsembleMember, reference: EnsembleMember) -> float:
        """Return the excess error of `member` in standard errors, after an arcsine transformation."""
        angles = np.arcsin(np.sqrt([self.errors[member], self.errors[reference]]))
        return float(2 * np.sqrt(self._effective_row_count) * (angles[0] - angles[1]))

    def refine_members(self, members: list[EnsembleMember], reference: EnsembleMember) -> None:
        """Run a coordinate search from the best `members` that are competitive with `reference`."""
        column_count = self._fitter.training.X.shape[1]
        best = self.select_top_views(members)
        best = [member for member in best if self.compute_z_score(member, reference) < MAX_REFINEMENT_Z]
        for field, factors in REFINEMENT_FACTORS.items():
            variants = []
            for member, factor in product(best, factors):
                variant = member._replace(**{field: getattr(member, field) * factor})
                variants.append(variant._replace(n_features=min(column_count, round(variant.n_features))))
            self.evaluate_members(variants)
            best = self.select_top_views(best + variants)

    def compute_weights(self, core: list[EnsembleMember]) -> dict[EnsembleMember, float]:
        """Return the normalised weights of `core` and of the members that outperform it, best first."""
        best_core = self.sort_members(core)[0]
        better = [member for member in self.errors if self.compute_z_score(member, best_core) < -TIE_Z]
        members = self.sort_members(core + better)[: get_max_members(len(self._fitter.training.labels))]
        z_scores = np.array([self.compute_z_score(member, members[0]) for member in members])
        bandwidth = max(1.0, 5 * self.errors[members[0]])  # With a weak signal, the order is mostly noise.
        weights = np.exp(-0.5 * (z_scores / bandwidth) ** 2)
        weights = weights[weights >= MIN_RELATIVE_WEIGHT]
        return dict(zip(members, (weights / weights.sum()).tolist(), strict=False))

    def compute_thresholds(self, values: np.ndarray) -> np.ndarray:
        """Return, per class pair, the value with equal z-scores in both classes, shrunk towards 0."""
        thresholds = np.zeros(self._pair_count)
        class_pairs = list_class_pairs(len(self._class_sizes))
        for pair, rows_by_class in self._rows_by_pair.items():
            negative, positive = (values[rows, pair] for rows in rows_by_class)
            deviations = np.array([negative.std(), positive.std()])
            if deviations.min() > MIN_DEVIATION:
                # The limits keep the threshold away from a small class whose variance is underestimated.
                fraction = np.clip(deviations[0] / deviations.sum(), 0.25, 0.75)
                threshold = negative.mean() + (positive.mean() - negative.mean()) * fraction
                variance = (deviations**2).mean() / compute_balanced_size(
                    self._class_sizes[list(class_pairs[pair])]
                )
                thresholds[pair] = threshold**3 / (threshold**2 + THRESHOLD_SHRINKAGE_Z**2 * variance)
        return thresholds


def _list_core_members(rankings: RankingCache, scalings: list[str]) -> list[EnsembleMember]:
    rankings.prefetch_rankings([ALL_ROWS], product(dict(CORE_WEIGHTINGS), scalings))
    members = []
    for scaling, (ranking, power) in product(scalings, CORE_WEIGHTINGS):
        importances, order = rankings.get_ranking(ALL_ROWS, ranking, scaling)
        cumulative_weights = np.cumsum(compute_column_weights(importances[order], power))
        member_count = 1 + int(np.searchsorted(cumulative_weights, RETAINED_WEIGHT * cumulative_weights[-1]))
        for kernel, C in product(CORE_KERNELS, CORE_C_VALUES):
            members.append(EnsembleMember(ranking, scaling, member_count, *kernel, C, power))
    return members


def fit_ensemble(training: TrainingSet) -> WideFit:
    """Cross-validate the candidate members, and fit their weighted average on all rows."""
    scalings = list_core_scalings(training.X)
    fitter = _MemberFitter(training, [*scalings, INTERACTION_SCALING])
    core = _list_core_members(fitter.rankings, scalings)
    counts = list_feature_counts(min(training.X.shape[1], MAX_INTERACTION_FEATURES))
    interactions = [
        EnsembleMember(ranking, INTERACTION_SCALING, count, *INTERACTION_KERNEL, power=0.0)
        for ranking, count in product(INTERACTION_RANKINGS, counts)
    ]
    screening = _MemberEvaluator(fitter, SCREENING_ROWS)
    if max(len(train) for train, _ in training.folds) > MAX_UNSCREENED_ROWS:
        screening.evaluate_members(core + interactions)
        core = screening.sort_members(core)[: get_max_members(len(training.labels))]
        interactions = screening.select_top_views(interactions)
    evaluator = _MemberEvaluator(fitter, MAX_TUNING_ROWS)
    evaluator.evaluate_members(core + interactions)
    evaluator.refine_members(interactions, evaluator.sort_members(core)[0])

    weights = evaluator.compute_weights(core)
    pair_weights = {member: weight / evaluator.deviations[member] for member, weight in weights.items()}
    held_out = np.sum([weight * evaluator.values[member] for member, weight in pair_weights.items()], axis=0)
    best = next(iter(weights))
    tied = [member for member in weights if evaluator.compute_z_score(member, best) <= TIE_Z]
    simplest = min(tied, key=attrgetter("n_features"))
    fits = fitter.fit_members(pair_weights)
    evaluated = screening.values | evaluator.values
    return WideFit(
        model=fitter.build_model(fits, evaluator.compute_thresholds(held_out)),
        members=list(dict.fromkeys([simplest, *weights])),
        C=simplest.C,
        gamma=next(fit.gamma for fit in fits if simplest in fit.path),
        importances=fitter.rankings.get_ranking(ALL_ROWS, simplest.ranking, simplest.scaling)[0],
        cv_results=pd.DataFrame(list(evaluated)).assign(
            error=training.compute_errors(evaluated.values()),
            share=[weights.get(member, 0.0) for member in evaluated],
        ),
        fold_count=len(training.folds),
    )
