"""The wide strategies, registered in `STRATEGIES`. `estimators.wide` documents their options."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import comb, log2
from numbers import Integral
from typing import ClassVar, NamedTuple, override

import numpy as np
from threadpoolctl import ThreadpoolController

from svmselect.cross_validation import Folds, Shuffled, Splitter, count_subjects_by_stratum
from svmselect.dataset import ClassTarget, Dataset
from svmselect.errors import InputError, format_list
from svmselect.models.base import Matrix
from svmselect.models.kernel import check_kernel_rows
from svmselect.parallel import Runner
from svmselect.preprocessing import compute_column_bounds
from svmselect.selection.wide import ensemble, rankings
from svmselect.selection.wide.svm_tuning import GRID_SEARCHES, SVM_MATRIX_COUNT, Setting, SvmTuner
from svmselect.selection.wide.training import (
    SCALING_DESCRIPTIONS,
    TrainingSet,
    WideFit,
    compute_max_threads,
    list_feature_counts,
)

# Outside these limits, a column's sum or the reciprocal of its range could overflow.
MAX_MAGNITUDE = 1e290
MIN_MAGNITUDE = 1e-290
MAX_RADIUS_MARGIN_COLUMNS = 64
HARD_MARGIN_C = 2.0**14  # An infinite C has no solution where classes overlap.
MAX_HARD_MARGIN_IMBALANCE = 1.5  # The ratio of class sizes above which Lal et al. use a soft margin.
SOFT_MARGIN_FOLD_COUNT = 20
FISHER_KERNELS = {"linear": [("linear", 0.0)], "rbf": [("nearest", 1.0)]}  # Pairs of kernel and gamma.
FISHER_KERNELS["auto"] = FISHER_KERNELS["linear"] + FISHER_KERNELS["rbf"]

# The cost model, fitted to timings on one AMD EPYC core.
DENSE_MULTIPLY_SECONDS = 3e-11
SPARSE_MULTIPLY_SECONDS = 3e-9
CHOLESKY_SECONDS = 7e-12  # Per cubed row count.
KERNEL_ENTRY_SECONDS = 4e-9  # To compute a kernel, or to solve an SVM on it.
TABLE_ENTRY_SECONDS = 1e-8  # To copy and scale the table, or to compute its moments.
CALL_SECONDS = 5e-5
FOREST_STARTUP_SECONDS = 0.15
FOREST_SPLIT_SECONDS = 8e-6  # Per row, tree level and candidate column.

_get_thread_pools = cache(ThreadpoolController)  # Scanning the loaded libraries takes a sixth of a small fit.


class Resources(NamedTuple):
    seconds: float  # On one core.
    bytes: float


def _check_option[Value](name: str, value: Value, allowed: Collection[Value]) -> Value:
    if value not in allowed:
        raise InputError(f"`{name}` must be {format_list(allowed, 'or')}, not {value!r}.")
    return value


def _check_magnitudes(X: Matrix, feature_names: Sequence[str] | None) -> None:
    magnitudes = np.abs(compute_column_bounds(X)).max(axis=0)
    is_extreme = (magnitudes > MAX_MAGNITUDE) | ((magnitudes > 0) & (magnitudes < MIN_MAGNITUDE))
    for column in np.flatnonzero(is_extreme).tolist():
        name = column if feature_names is None else repr(feature_names[column])
        raise InputError(
            f"The largest magnitude in column {name} is {magnitudes[column]:.3g}, which is too close to the "
            "limits of floating-point numbers. Rescale the column."
        )


def _resolve_scalings(scale: str, defaults: list[str]) -> list[str]:
    return defaults if _check_option("scale", scale, ("auto", *SCALING_DESCRIPTIONS)) == "auto" else [scale]


def _resolve_counts(n_features: int | None, X: Matrix, max_count: int | None = None) -> list[int]:
    """Return the candidate feature counts. `max_count` applies only if `n_features` is None."""
    column_count = X.shape[1]
    if n_features is None:
        return list_feature_counts(min(column_count, max_count or column_count))
    if not isinstance(n_features, Integral) or n_features < 1:
        raise InputError(f"`n_features` must be a positive integer, not {n_features!r}.")
    return [min(int(n_features), column_count)]


def _build_stratified_folds(y: np.ndarray, groups: np.ndarray | None, seed: int, max_count: int) -> Folds:
    rows = Dataset(np.empty((len(y), 0)), ClassTarget.from_labels(y), (), groups=groups)
    fold_count = max(2, min(max_count, count_subjects_by_stratum(rows).min()))
    return Splitter(Shuffled(fold_count), seed).build_folds(rows)


def _estimate_gram_seconds(X: Matrix, row_count: float) -> float:
    """Estimate the time to scale `row_count` rows of `X` and compute their Gram matrix."""
    full_seconds = DENSE_MULTIPLY_SECONDS * X.shape[0] ** 2 * X.shape[1]
    if not isinstance(X, np.ndarray):
        entry_counts = np.bincount(X.tocsr().indices).astype(float)
        full_seconds = min(full_seconds, SPARSE_MULTIPLY_SECONDS * float(entry_counts @ entry_counts))
    fraction = row_count / X.shape[0]
    return full_seconds * fraction**2 + TABLE_ENTRY_SECONDS * X.size * fraction


def _estimate_bytes(X: Matrix, worker_count: int, table_count: int, matrix_count: int) -> float:
    """Estimate the memory of `table_count` copies of `X`, and `matrix_count` kernel matrices per thread."""
    thread_bytes = 8 * matrix_count * X.shape[0] ** 2 + rankings.estimate_ranking_bytes(X)
    return 8 * table_count * X.size + thread_bytes * min(worker_count, compute_max_threads(thread_bytes))


@dataclass(frozen=True, kw_only=True)
class WideStrategy(ABC):
    """A procedure that ranks features and tunes an SVM by cross-validated balanced error.

    Parameters
    ----------
    balanced : bool, default=True
        Whether to weight the classes inversely to their sizes.
    """

    description: ClassVar[str]  # A noun phrase for a methods section.
    _operation_counts: ClassVar[tuple[int, int, int]]  # The cost of a fit in SVMs, Gram matrices and forests.
    balanced: bool = True

    @abstractmethod
    def _fit_training_set(self, training: TrainingSet) -> WideFit: ...

    def _build_default_folds(self, y: np.ndarray, groups: np.ndarray | None, seed: int) -> Folds:
        return _build_stratified_folds(y, groups, seed, 5)

    def fit_model(
        self,
        X: Matrix,
        y: np.ndarray,
        groups: np.ndarray | None,
        seed: int,
        runner: Runner,
        folds: Folds | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> WideFit:
        """Select the hyperparameters by cross-validation, and fit the model on all rows.

        Parameters
        ----------
        X : ndarray or csr_array of shape (row_count, column_count)
            Finite floats.
        y : ndarray of shape (row_count,)
            Class labels.
        groups : ndarray of shape (row_count,) or None
            Group indices. The default folds split neither a group nor the duplicates of a row.
        seed : int
        runner : Runner
        folds : sequence of (train, test) index arrays, optional
            Overrides the default stratified folds.
        feature_names : sequence of str, optional
            For error messages.
        """
        check_kernel_rows(len(y))
        X = rankings.to_canonical_format(X)
        _check_magnitudes(X, feature_names)
        has_default_folds = folds is None
        if folds is None:
            folds = self._build_default_folds(y, groups, seed)
        classes, labels = np.unique(y, return_inverse=True)
        training = TrainingSet(
            X=X,
            labels=labels,
            classes=classes,
            groups=groups,
            folds=folds,
            has_default_folds=has_default_folds,
            balanced=bool(self.balanced),
            seed=seed,
            runner=runner,
        )
        with _get_thread_pools().limit(limits=1):  # The runner's threads already use every core.
            return self._fit_training_set(training)

    def estimate_resources(self, X: Matrix, y: np.ndarray, worker_count: int) -> Resources:
        """Estimate the single-core seconds and the peak bytes of `fit_model` with the default options."""
        svm_count, gram_count, forest_count = self._operation_counts
        class_count = len(np.unique(y))
        train_count = 0.8 * X.shape[0]
        pair_seconds = KERNEL_ENTRY_SECONDS * (2 * train_count / class_count) ** 2 + CALL_SECONDS
        split_count = train_count * log2(train_count) * min(X.shape[1], rankings.MAX_FOREST_COLUMNS) ** 0.5
        seconds = (
            svm_count * comb(class_count, 2) * pair_seconds
            + gram_count * _estimate_gram_seconds(X, train_count)
            + forest_count * (FOREST_STARTUP_SECONDS + FOREST_SPLIT_SECONDS * split_count)
        )
        return Resources(seconds, _estimate_bytes(X, worker_count, 1, SVM_MATRIX_COUNT))


@dataclass(frozen=True, kw_only=True)
class _GridStrategy(WideStrategy):
    search: str = "adaptive"
    scale: str = "auto"

    def _search_grid(self, tuner: SvmTuner, ranking: str, counts: list[int]) -> Setting:
        search = GRID_SEARCHES[_check_option("search", self.search, GRID_SEARCHES)]
        return search(tuner, ranking, _resolve_scalings(self.scale, ["minmax", "common"]), counts)


@dataclass(frozen=True, kw_only=True)
class AllFeaturesStrategy(_GridStrategy):
    description = "a Gaussian SVM on all features, with C and gamma from Chen and Lin's grid"
    _operation_counts = (250, 6, 0)
    search: str = "grid"
    scale: str = "minmax"
    balanced: bool = False

    @override
    def _fit_training_set(self, training: TrainingSet) -> WideFit:
        tuner = SvmTuner(training)
        return tuner.fit_setting(self._search_grid(tuner, "none", [training.X.shape[1]]))


@dataclass(frozen=True, kw_only=True)
class FScoreStrategy(_GridStrategy):
    description = "Chen and Lin's F-score filter with a tuned Gaussian SVM"
    _operation_counts = (1300, 50, 0)
    threshold: float | None = None
    n_features: int | None = None

    @override
    def _fit_training_set(self, training: TrainingSet) -> WideFit:
        tuner = SvmTuner(training)
        counts = _resolve_counts(self.n_features, training.X)
        if self.threshold is not None:
            if self.n_features is not None:
                raise InputError("Pass either `threshold` or `n_features`, not both.")
            scores, _ = tuner.get_ranking("F-score")
            counts = [max(1, int((scores >= self.threshold).sum()))]
        return tuner.fit_setting(self._search_grid(tuner, "F-score", counts))


@dataclass(frozen=True, kw_only=True)
class ForestStrategy(_GridStrategy):
    description = "Chen and Lin's F-score and random forest filter with a tuned Gaussian SVM"
    _operation_counts = (1300, 3, 6)
    n_features: int | None = None

    @override
    def _fit_training_set(self, training: TrainingSet) -> WideFit:
        tuner = SvmTuner(training)
        counts = _resolve_counts(self.n_features, training.X, rankings.MAX_FOREST_COLUMNS)
        return tuner.fit_setting(self._search_grid(tuner, "forest", counts))


@dataclass(frozen=True, kw_only=True)
class RadiusMarginStrategy(_GridStrategy):
    description = (
        "a random forest filter, then an SVM with one gamma per feature from the radius-margin bound"
    )
    _operation_counts = (1000, 1, 6)
    n_features: int | None = None
    scale: str = "standard"

    @override
    def _fit_training_set(self, training: TrainingSet) -> WideFit:
        tuner = SvmTuner(training)
        counts = _resolve_counts(self.n_features, training.X, MAX_RADIUS_MARGIN_COLUMNS)
        return tuner.fit_radius_margin(self._search_grid(tuner, "forest", counts))


@dataclass(frozen=True, kw_only=True)
class FisherStrategy(WideStrategy):
    description = "Lal, Chapelle and Schölkopf's Fisher-score filter with an SVM"
    _operation_counts = (1800, 30, 0)
    n_features: int | None = None
    kernel: str = "auto"
    margin: str = "auto"
    scale: str = "auto"

    @override
    def _build_default_folds(self, y: np.ndarray, groups: np.ndarray | None, seed: int) -> Folds:
        return _build_stratified_folds(y, groups, seed, 10)

    @override
    def _fit_training_set(self, training: TrainingSet) -> WideFit:
        class_sizes = np.bincount(training.labels)
        is_imbalanced = class_sizes.max() > MAX_HARD_MARGIN_IMBALANCE * class_sizes.min()
        margin = _check_option("margin", self.margin, ("auto", "hard", "soft"))
        is_soft = margin == "soft" or (margin == "auto" and is_imbalanced)
        scalings = _resolve_scalings(self.scale, ["standard", "common"])
        kernels = FISHER_KERNELS[_check_option("kernel", self.kernel, FISHER_KERNELS)]
        # For two classes, the Fisher score is proportional to the F-score.
        settings = [
            Setting("F-score", scaling, count, *kernel, 1.0 if is_soft else HARD_MARGIN_C)
            for scaling, count, kernel in product(
                scalings, _resolve_counts(self.n_features, training.X), kernels
            )
        ]
        tuner = SvmTuner(training)
        best = tuner.select_best(settings)
        if is_soft:
            C_tuner = tuner
            if training.has_default_folds:
                folds = _build_stratified_folds(
                    training.labels, training.groups, training.seed, SOFT_MARGIN_FOLD_COUNT
                )
                C_tuner = SvmTuner(replace(training, folds=folds))
            best = C_tuner.select_best([best._replace(C=2.0**power) for power in range(-6, 11)])
        return tuner.fit_setting(best)


def _get_repeat_count(row_count: int) -> int:
    """Repeat the ensemble's cross-validation on few rows, to reduce the variance of its errors."""
    return 2 if row_count <= 150 else 1


@dataclass(frozen=True, kw_only=True)
class EnsembleStrategy(WideStrategy):
    description = (
        "AutoSVC, which cross-validates least-squares SVMs with several scalings, feature weights, kernels "
        "and penalties, and averages them with weights from their errors"
    )

    @override
    def _build_default_folds(self, y: np.ndarray, groups: np.ndarray | None, seed: int) -> Folds:
        seeds = [(seed + repeat) % 2**32 for repeat in range(_get_repeat_count(len(y)))]
        return [fold for repeat_seed in seeds for fold in _build_stratified_folds(y, groups, repeat_seed, 5)]

    @override
    def _fit_training_set(self, training: TrainingSet) -> WideFit:
        return ensemble.fit_ensemble(training)

    @override
    def estimate_resources(self, X: Matrix, y: np.ndarray, worker_count: int) -> Resources:
        row_count, column_count = X.shape
        class_count = len(np.unique(y))
        scaling_count = len(ensemble.list_core_scalings(X))
        view_count = scaling_count * len(ensemble.CORE_WEIGHTINGS)
        core_count = view_count * len(ensemble.CORE_KERNELS) * len(ensemble.CORE_C_VALUES)
        member_count = min(ensemble.get_max_members(row_count), core_count // 2)
        train_count = min(0.8 * row_count, ensemble.MAX_TUNING_ROWS)

        def estimate_seconds(svm_count: float, gram_count: float, sample_size: float) -> float:
            pair_seconds = CHOLESKY_SECONDS * (2 * sample_size / class_count) ** 3 + CALL_SECONDS
            svm_seconds = comb(class_count, 2) * pair_seconds + KERNEL_ENTRY_SECONDS * sample_size**2
            return svm_count * svm_seconds + gram_count * _estimate_gram_seconds(X, sample_size)

        if train_count > ensemble.MAX_UNSCREENED_ROWS:
            fold_seconds = estimate_seconds(core_count + 14, view_count / 2, ensemble.SCREENING_ROWS)
            fold_seconds += estimate_seconds(member_count + 24, 2, train_count)
        else:
            fold_seconds = estimate_seconds(core_count + 30, view_count / 2, train_count)
        # The ridge, product and Relief rankings.
        fold_seconds += scaling_count * estimate_seconds(2, 2, min(row_count, rankings.MAX_RIDGE_ROWS))
        width = min(column_count, rankings.MAX_INTERACTION_COLUMNS)
        contrast_count = class_count if class_count > 2 else 1
        fold_seconds += contrast_count * width**2 * (row_count + 50) * DENSE_MULTIPLY_SECONDS / 2
        distance_seconds = 2 * width * DENSE_MULTIPLY_SECONDS + 2 * log2(1 + width) * KERNEL_ENTRY_SECONDS
        fold_seconds += min(row_count, rankings.MAX_RELIEF_ROWS) ** 2 * distance_seconds
        fold_seconds += 8 * TABLE_ENTRY_SECONDS * row_count * width
        seconds = 5 * _get_repeat_count(row_count) * fold_seconds + estimate_seconds(
            member_count, 2, row_count
        )
        return Resources(
            seconds, _estimate_bytes(X, worker_count, scaling_count + 2, ensemble.ENSEMBLE_MATRIX_COUNT)
        )


STRATEGIES: dict[str, type[WideStrategy]] = {
    "auto": EnsembleStrategy,
    "none": AllFeaturesStrategy,
    "fscore": FScoreStrategy,
    "fscore-rf": ForestStrategy,
    "rf-rm": RadiusMarginStrategy,
    "fisher": FisherStrategy,
}


def get_strategy_name(strategy: WideStrategy | None) -> str:
    """Return the key of `strategy` in `STRATEGIES`. None means the default."""
    return next(
        (name for name, strategy_class in STRATEGIES.items() if type(strategy) is strategy_class), "auto"
    )
