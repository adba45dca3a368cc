"""Tune one SVM: by cross-validation over C, gamma and the feature count, or by the radius-margin bound.

Within a fold, one ranking serves every feature count, the Gram matrix is extended from one count to the
next, one distance matrix serves every gamma, and each solution warm-starts the next C.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, groupby, pairwise, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.optimize import minimize
lazy from sklearn.utils.class_weight import compute_class_weight

from svmselect.learners.svm.gaussian import OneAgainstOne
from svmselect.models.base import split_by_class_pair
from svmselect.models.kernel import (
    KernelModel,
    apply_gaussian_kernel,
    compute_inner_products,
    compute_mean_squared_distance,
    compute_squared_distances,
    convert_gram_to_distances,
)
from svmselect.preprocessing import Scaling, compute_inverse_norms, compute_squared_norms, to_dense
from svmselect.selection.wide.training import ALL_ROWS, RankingCache, TrainingSet, WideFit, fit_scaling
from svmselect.solvers.dual.smo import EXACT_TOLERANCE, GramSolver

TUNING_TOLERANCE = 1e-3  # LIBSVM's default. The final model is solved exactly.
SVM_MATRIX_COUNT = 4  # Per thread: the Gram and distance matrices, and the solver's distances and kernel.
UNSCALED = "none"

LOG_C_GRID = range(-5, 16, 2)
LOG_GAMMA_GRID = range(-15, 4, 2)
ADAPTIVE_FRACTION = 0.2
MAX_ADAPTIVE_CELLS = 160
# Pairs of an offset in log2 gamma from 1 / the mean squared distance, and log2 C.
INITIAL_CELLS = [(0, 1), (0, 5), (-4, 5), (2, 1), (-4, 9), (-4, 1), (0, -1), (0, 9), (4, 1)]
NEIGHBOUR_STEPS = [(0, -2), (0, 2), (2, 0), (-2, 0), (-2, 2), (2, -2)]  # In log2 gamma and log2 C.

MAX_BOUND_ITERATIONS = 40
BOUND_TOLERANCE = 1e-5
UNBOUNDED = 1e30
LOG_C_LIMITS = (-7, 9)
LOG_GAMMA_LIMITS = (-16, 4)


class Setting(NamedTuple):
    """The hyperparameters of one SVM. The field names are the columns of `cv_results_`."""

    ranking: str
    scaling: str
    n_features: int
    # "rbf": Gaussian, with gamma as given.
    # "nearest": gamma / (2 sigma^2), where sigma is the mean distance to the nearest row of another class.
    # "linear": inner products / the mean squared distance, so that C is scale-invariant.
    kernel: str
    gamma: float
    C: float


@dataclass
class _FoldKernels:
    """The inner products and distances of a fold's rows to its training rows, which come first."""

    scaling: Scaling
    gram: np.ndarray
    squared_norms: np.ndarray
    train_labels: np.ndarray
    class_weights: np.ndarray

    def __post_init__(self) -> None:
        self.train_count = len(self.train_labels)
        if self.scaling.unit:
            inverse_norms = compute_inverse_norms(self.squared_norms)
            self.gram = self.gram * inverse_norms[:, None] * inverse_norms[: self.train_count]
            self.squared_norms = 1.0 * (self.squared_norms > 0)

    @cached_property
    def mean_squared_distance(self) -> float:
        return compute_mean_squared_distance(self.gram[: self.train_count])

    @cached_property
    def _distances(self) -> np.ndarray:
        train_norms = self.squared_norms[: self.train_count]
        distances = convert_gram_to_distances(self.gram, self.squared_norms, train_norms)
        np.fill_diagonal(distances, 0)
        return distances

    @cached_property
    def _gaussian_solver(self) -> OneAgainstOne:
        return OneAgainstOne(self._distances[: self.train_count], self.train_labels, self.class_weights)

    def compute_gamma(self, setting: Setting) -> float:
        if setting.kernel != "nearest":
            return setting.gamma
        is_other_class = self.train_labels[:, None] != self.train_labels
        distances = np.where(is_other_class, self._distances[: self.train_count], np.inf)
        sigma = np.sqrt(distances.min(axis=1)).mean()
        return setting.gamma / (2 * sigma**2 or self.mean_squared_distance)

    def solve_path(self, path: list[Setting], tolerance: float) -> np.ndarray:
        """Solve settings that differ only in an ascending C. Return (settings, pairs, training rows + 1)."""
        C_values = [setting.C for setting in path]
        if path[0].kernel != "linear":
            return self._gaussian_solver.solve_gaussian(self.compute_gamma(path[0]), C_values, tolerance)
        kernel = self.gram[: self.train_count] / self.mean_squared_distance
        solutions = OneAgainstOne(kernel, self.train_labels, self.class_weights).solve_precomputed(
            C_values, tolerance
        )
        solutions[:, :, :-1] /= self.mean_squared_distance  # So that they apply to the unscaled `gram`.
        return solutions

    def predict_held_out(self, path: list[Setting]) -> np.ndarray:
        """Return decision values of shape (settings, held-out rows, class pairs)."""
        solutions = self.solve_path(path, TUNING_TOLERANCE)
        if path[0].kernel == "linear":
            kernel = self.gram[self.train_count :]
        else:
            kernel = np.exp(-self.compute_gamma(path[0]) * self._distances[self.train_count :])
        flat = solutions.reshape(-1, self.train_count + 1)
        return (flat[:, :-1] @ kernel.T + flat[:, -1:]).reshape(*solutions.shape[:2], -1).transpose(0, 2, 1)


class SvmTuner:
    """Cross-validates settings on one training set, and caches their errors."""

    def __init__(self, training: TrainingSet) -> None:
        self.training = training
        self.class_weights = compute_class_weight(
            "balanced" if training.balanced else None, classes=np.unique(training.labels), y=training.labels
        )
        self._errors: dict[Setting, float] = {}
        self._rankings = RankingCache(training, {UNSCALED: training.X})

    def get_ranking(self, ranking: str, fold_index: int = ALL_ROWS) -> tuple[np.ndarray, np.ndarray]:
        return self._rankings.get_ranking(fold_index, ranking, UNSCALED)

    def build_kernels(
        self, fold_index: int, ranking: str, scaling_name: str, counts: list[int]
    ) -> Iterator[_FoldKernels]:
        """Yield the kernels for each of the ascending feature `counts`. Each overwrites the previous one."""
        train, test = self.training.get_fold(fold_index)
        importances, order = self.get_ranking(ranking, fold_index)
        X = self.training.X[np.concatenate([train, test])]
        scaling = fit_scaling(scaling_name, X[: len(train)], order[: counts[-1]], importances)
        gram = np.zeros((X.shape[0], len(train)))
        squared_norms = np.zeros(X.shape[0])
        for start, stop in pairwise([0, *counts]):
            Z = scaling.take_columns(slice(start, stop)).scale_columnwise(X)
            gram += compute_inner_products(Z, Z[: len(train)])
            squared_norms += compute_squared_norms(Z)
            yield _FoldKernels(scaling, gram, squared_norms, self.training.labels[train], self.class_weights)

    def _predict_fold(self, fold_index: int, settings: list[Setting]) -> np.ndarray:
        """Predict the held-out rows with sorted `settings` that have the same ranking and scaling."""
        by_count = {count: list(group) for count, group in groupby(settings, attrgetter("n_features"))}
        all_kernels = self.build_kernels(fold_index, settings[0].ranking, settings[0].scaling, list(by_count))
        values = [
            kernels.predict_held_out(list(path))
            for group, kernels in zip(by_count.values(), all_kernels, strict=True)
            for _, path in groupby(group, attrgetter("kernel", "gamma"))
        ]
        return np.concatenate(values)

    def select_best(self, settings: Collection[Setting]) -> Setting:
        """Cross-validate the `settings` that have no cached error, and return the best of all `settings`."""
        training = self.training
        pending = sorted(set(settings) - self._errors.keys())
        self._rankings.prefetch_rankings(
            range(len(training.folds)), [(item.ranking, UNSCALED) for item in pending]
        )
        batches = [list(group) for _, group in groupby(pending, attrgetter("ranking", "scaling"))]
        matrix_bytes = 8 * SVM_MATRIX_COUNT * len(training.labels) ** 2
        values = training.cross_validate(self._predict_fold, batches, matrix_bytes)
        self._errors.update(zip(pending, training.compute_errors(values), strict=True))
        return min(settings, key=self.get_sort_key)

    def get_sort_key(self, setting: Setting) -> tuple[float, int, float, float, Setting]:
        """Order by error, and break ties in favour of the simplest model."""
        return self._errors[setting], setting.n_features, setting.C, setting.gamma, setting

    def _build_fit(
        self, setting: Setting, model: KernelModel, C: float, gamma: float | np.ndarray
    ) -> WideFit:
        importances, _ = self.get_ranking(setting.ranking)
        results = pd.DataFrame(list(self._errors)).assign(error=list(self._errors.values()))
        return WideFit(
            model=model,
            members=[setting],
            C=C,
            gamma=gamma,
            importances=importances,
            cv_results=results,
            fold_count=len(self.training.folds),
        )

    def fit_setting(self, setting: Setting) -> WideFit:
        """Solve the SVM of `setting` exactly, on all rows."""
        (kernels,) = self.build_kernels(ALL_ROWS, setting.ranking, setting.scaling, [setting.n_features])
        model = KernelModel.from_solutions(
            kernels.scaling(self.training.X),
            kernels.solve_path([setting], EXACT_TOLERANCE)[0],
            classes=self.training.classes,
            scaling=kernels.scaling,
            kernel="linear" if setting.kernel == "linear" else "rbf",
            gamma=kernels.compute_gamma(setting),
        )
        return self._build_fit(setting, model, setting.C, model.gamma)

    def fit_radius_margin(self, setting: Setting) -> WideFit:
        """Fit the columns of `setting`, with the C and per-column gammas that minimise the bound."""
        training = self.training
        _, order = self.get_ranking(setting.ranking)
        columns = order[: setting.n_features]
        scaling = fit_scaling("standard", training.X, columns)
        Z = to_dense(scaling(training.X))
        bound = RadiusMarginBound(Z - Z.mean(axis=0), training.labels, self.class_weights)
        with training.runner.show_progress("Minimising the bound", MAX_BOUND_ITERATIONS):
            log_parameters = minimize(
                bound.compute_bound,
                np.r_[0.0, np.full(len(columns), -np.log(len(columns)))],  # C = 1, and equal gammas.
                jac=True,
                method="L-BFGS-B",
                bounds=[LOG_C_LIMITS] + [LOG_GAMMA_LIMITS] * len(columns),
                options={"maxiter": MAX_BOUND_ITERATIONS, "ftol": 1e-5},
                callback=lambda _: training.runner.advance_progress(1),
            ).x
        bound.compute_bound(log_parameters, EXACT_TOLERANCE)
        factors = np.exp(log_parameters[1:] / 2)
        scaling = replace(scaling, factor=scaling.factor * factors)
        model = KernelModel.from_solutions(
            Z * factors, bound.solutions, classes=training.classes, scaling=scaling, gamma=1.0
        )
        gammas = np.bincount(columns, factors**2, len(order))
        return self._build_fit(setting, model, float(np.exp(log_parameters[0])), gammas)


def _build_cell(ranking: str, scaling: str, feature_count: int, log_gamma: float, log_C: float) -> Setting:
    """Return the setting of the grid cell that is nearest to `log_gamma` and `log_C`."""
    log_gamma = min(LOG_GAMMA_GRID, key=lambda point: abs(point - log_gamma))
    log_C = min(LOG_C_GRID, key=lambda point: abs(point - log_C))
    return Setting(ranking, scaling, feature_count, "rbf", 2.0**log_gamma, 2.0**log_C)


def search_full_grid(tuner: SvmTuner, ranking: str, scalings: Sequence[str], counts: list[int]) -> Setting:
    """Evaluate Chen and Lin's grid of C and gamma, for every scaling and feature count."""
    cells = product(scalings, counts, LOG_GAMMA_GRID, LOG_C_GRID)
    return tuner.select_best([_build_cell(ranking, *cell) for cell in cells])


def search_adaptive_grid(
    tuner: SvmTuner, ranking: str, scalings: Sequence[str], counts: list[int]
) -> Setting:
    """Evaluate `INITIAL_CELLS`, then the best cells' neighbours, up to `ADAPTIVE_FRACTION` of the grid.

    Good cells lie along a line that starts near gamma = 1 / the mean squared distance. For smaller gamma
    the kernel becomes linear, and only C * gamma matters (Keerthi and Lin 2003).
    """
    base_log_gammas = {
        (scaling, count): -np.log2(kernels.mean_squared_distance)
        for scaling in scalings
        for count, kernels in zip(
            counts, tuner.build_kernels(ALL_ROWS, ranking, scaling, counts), strict=True
        )
    }
    cell_count = len(base_log_gammas) * len(LOG_C_GRID) * len(LOG_GAMMA_GRID)
    budget = min(MAX_ADAPTIVE_CELLS, int(ADAPTIVE_FRACTION * cell_count))

    def build_relative_cell(scaling: str, feature_count: int, offset: float, log_C: float) -> Setting:
        return _build_cell(
            ranking, scaling, feature_count, base_log_gammas[scaling, feature_count] + offset, log_C
        )

    @cache
    def list_neighbours(setting: Setting) -> list[Setting]:
        count = setting.n_features
        log_C = np.log2(setting.C)
        offset = np.log2(setting.gamma) - base_log_gammas[setting.scaling, count]
        index = counts.index(count)
        cells = [(count, offset + gamma_step, log_C + C_step) for gamma_step, C_step in NEIGHBOUR_STEPS]
        cells += [(adjacent_count, offset, log_C) for adjacent_count in counts[max(0, index - 1) : index + 2]]
        return [build_relative_cell(setting.scaling, *cell) for cell in cells]

    initial_cells = INITIAL_CELLS[: max(2, budget // 2 // len(base_log_gammas))]
    evaluated = {build_relative_cell(*key, *cell) for key in base_log_gammas for cell in initial_cells}
    while True:
        best = tuner.select_best(evaluated)
        neighbours = chain.from_iterable(map(list_neighbours, sorted(evaluated, key=tuner.get_sort_key)))
        candidates = [setting for setting in dict.fromkeys(neighbours) if setting not in evaluated]
        if len(evaluated) >= budget or not candidates:
            return best
        evaluated.update(candidates[: min(budget - len(evaluated), max(4, budget // 10))])


GRID_SEARCHES = {"grid": search_full_grid, "adaptive": search_adaptive_grid}


class RadiusMarginBound:
    """The mean over the class pairs of log(R^2 |w|^2) (Chapelle et al. 2002).

    w is the hard-margin SVM on the kernel K + I / C, and R is the radius of the smallest sphere that
    encloses the rows in that kernel's feature space. Each evaluation warm-starts from the previous one.
    """

    def __init__(self, Z: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> None:
        self._Z = Z
        self._row_weights = class_weights[labels]
        self._pairs = split_by_class_pair(labels, len(class_weights))
        self._sphere_solutions = [np.eye(1, len(rows))[0] for rows, _ in self._pairs]
        self.solutions = np.zeros((len(self._pairs), len(Z) + 1))  # Signed alphas, then the bias.

    def _compute_pair_bound(
        self, pair: int, log_parameters: np.ndarray, tolerance: float
    ) -> tuple[float, np.ndarray]:
        rows, signs = self._pairs[pair]
        ridge = np.exp(-log_parameters[0]) / self._row_weights[rows]
        scaled = self._Z[rows] * np.exp(log_parameters[1:] / 2)
        kernel = apply_gaussian_kernel(compute_squared_distances(scaled, scaled), 1.0)
        np.fill_diagonal(kernel, 1 + ridge)
        solver = GramSolver(kernel)
        limits = signs * UNBOUNDED
        svm_problem = signs, np.minimum(limits, 0), np.maximum(limits, 0), self.solutions[pair, rows]
        self.solutions[pair, np.r_[rows, -1]] = solver.solve_problem(svm_problem, tolerance=tolerance)[0]
        sphere_problem = (1 + ridge) / 2, 0 * ridge, abs(limits), self._sphere_solutions[pair]
        self._sphere_solutions[pair] = solver.solve_problem(sphere_problem, tolerance=tolerance / 10)[0, :-1]
        alphas = self.solutions[pair, rows]
        betas = self._sphere_solutions[pair]
        squared_norm = 2 * signs @ alphas - alphas @ kernel @ alphas
        squared_radius = betas @ (1 + ridge) - betas @ kernel @ betas

        def compute_gamma_gradient(v: np.ndarray) -> np.ndarray:
            """Return sum_ij v_i v_j K_ij gamma_k (x_ik - x_jk)^2 for each column k."""
            weighted = scaled * v[:, None]
            return 2 * ((v * (kernel @ v)) @ scaled**2 - np.einsum("ik,ik->k", weighted, kernel @ weighted))

        C_gradient = ridge @ alphas**2 / squared_norm - ridge @ (betas - betas**2) / squared_radius
        gamma_gradient = compute_gamma_gradient(alphas) / squared_norm
        gamma_gradient += compute_gamma_gradient(betas) / squared_radius
        return float(np.log(squared_norm * squared_radius)), np.r_[C_gradient, gamma_gradient]

    def compute_bound(
        self, log_parameters: np.ndarray, tolerance: float = BOUND_TOLERANCE
    ) -> tuple[float, np.ndarray]:
        """Return the bound and its gradient at (log C, log gamma_1, ...), and update `solutions`."""
        results = [
            self._compute_pair_bound(pair, log_parameters, tolerance) for pair in range(len(self._pairs))
        ]
        bounds, gradients = zip(*results, strict=True)
        return float(np.mean(bounds)), np.mean(gradients, axis=0)
