"""Score subsets with the Gaussian kernel, and fit one-against-one SVMs on a kernel matrix."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import override

import numpy as np
from scipy.spatial.distance import pdist, squareform

from svmselect.cross_validation import Folds
from svmselect.dataset import Dataset
from svmselect.errors import InputError
from svmselect.learners.svm.scorer import SvmScorer
from svmselect.metrics.base import Metric
from svmselect.models.base import split_by_class_pair
from svmselect.models.kernel import AverageModel, KernelModel, check_kernel_rows
from svmselect.solvers.dual import gaussian
from svmselect.solvers.dual.smo import EXACT_TOLERANCE, GramSolver
from svmselect.solvers.problems import ColumnSubsets, Problems
lazy from svmselect.learners.svm.learner import SvmLearner


class OneAgainstOne:
    """The binary problems of one square matrix, one for each pair of classes.

    Solutions have shape (Cs, pairs, rows + 1): each row's signed alpha, then the bias. `Cs` must ascend.
    """

    def __init__(self, matrix: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> None:
        self._costs = class_weights[labels]
        self._pairs = split_by_class_pair(labels, len(class_weights))
        self._solvers = [
            GramSolver(matrix if len(rows) == len(labels) else matrix[rows[:, None], rows])
            for rows, _ in self._pairs
        ]

    def _solve_paths(
        self, solvers: Iterable[GramSolver], Cs: Sequence[float], tolerance: float
    ) -> np.ndarray:
        solutions = np.zeros((len(Cs), len(self._pairs), len(self._costs) + 1))
        for pair, (solver, (rows, signs)) in enumerate(zip(solvers, self._pairs, strict=True)):
            path = solver.solve_path(signs, self._costs[rows], Cs, tolerance)
            solutions[:, pair, rows] = path[:, :-1]
            solutions[:, pair, -1] = path[:, -1]
        return solutions

    def solve_precomputed(self, Cs: Sequence[float], tolerance: float = EXACT_TOLERANCE) -> np.ndarray:
        """Solve with the matrix as the kernel."""
        return self._solve_paths(self._solvers, Cs, tolerance)

    def solve_gaussian(
        self, gamma: float, Cs: Sequence[float], tolerance: float = EXACT_TOLERANCE
    ) -> np.ndarray:
        """Solve with the kernel exp(-gamma matrix), for a matrix of squared distances."""
        return self._solve_paths((solver.to_gaussian(gamma) for solver in self._solvers), Cs, tolerance)


class RbfScorer(SvmScorer):
    cold_start_fraction = 0.03

    def __init__(self, data: Dataset, folds: Folds, svm: SvmLearner, metric: Metric) -> None:
        check_kernel_rows(len(data))
        super().__init__(data, folds, svm, metric)
        self._fold_gamma = self._build_gamma_rule([train for train, _ in folds], self.fold_problems)
        self._full_gamma = self._build_gamma_rule([np.arange(len(data))], self.full_problems)

    def _build_gamma_rule(self, train_sets: list[np.ndarray], problems: Problems) -> gaussian.GammaRule:
        gamma = self.svm.gamma
        rule = {"auto": gaussian.BY_COUNT, "scale": gaussian.BY_VARIANCE}.get(str(gamma), gaussian.FIXED)
        if rule == gaussian.FIXED and not (isinstance(gamma, Real) and 0 < float(gamma) < np.inf):
            raise InputError(f"gamma must be 'scale', 'auto' or a positive number, not {gamma!r}.")
        means, variances = np.zeros((2, *problems.centre.shape))
        for fold, train in enumerate(train_sets):
            filled = np.where(np.isnan(self.X[train]), problems.fill_values[fold], self.X[train])
            scaled = (filled - problems.centre[fold]) * problems.scale[fold]
            variances[fold] = scaled.var(axis=0)
            if self.svm.scaling_rule.origin is None:
                means[fold] = problems.centre[fold] * problems.scale[fold]
            elif self.svm.scaling_rule.method == "minmax":
                means[fold] = -scaled.min(axis=0)
        return gaussian.GammaRule(rule, float(gamma) if rule == gaussian.FIXED else np.nan, means, variances)

    @override
    def compute_decision_values(self, subsets: ColumnSubsets) -> np.ndarray:
        kind = gaussian.VALUES if self.needs_values else gaussian.SIGNS
        return gaussian.solve_gaussian(self.fold_problems, self._fold_gamma, kind, subsets, self.value_count)

    @override
    def compute_objectives(self, subsets: ColumnSubsets) -> np.ndarray:
        pair_count = len(self.full_problems.folds)
        problems = self.full_problems._replace(output_offsets=np.arange(pair_count))
        objectives = gaussian.solve_gaussian(
            problems, self._full_gamma, gaussian.OBJECTIVE, subsets, pair_count
        )
        return objectives.sum(axis=1)

    def _fit_member(self, columns: np.ndarray) -> KernelModel:
        scaling = self.scaling.take_columns(columns)
        Z = scaling(self.full_problems.table.T)
        gamma = gaussian.compute_gamma(self._full_gamma, 0, columns)
        pairs = OneAgainstOne(squareform(pdist(Z, "sqeuclidean")), self.labels, self.class_costs / self.svm.C)
        solutions = pairs.solve_gaussian(gamma, [self.svm.C])
        return KernelModel.from_solutions(Z, solutions[0], classes=self.classes, scaling=scaling, gamma=gamma)

    @override
    def fit_model(self, subsets: ColumnSubsets, model_weights: np.ndarray) -> AverageModel:
        column_lists = [np.sort(row[:size]) for row, size in zip(subsets.columns, subsets.sizes, strict=True)]
        weights = np.outer(model_weights, np.ones(len(self.full_problems.folds)))
        return AverageModel(
            classes=self.classes,
            members=[self._fit_member(columns) for columns in column_lists],
            weights=weights,
            threshold=np.zeros(weights.shape[1]),
            decision_shape=self.svm.decision_shape,
        )

    @override
    def estimate_seconds(self, column_count: float) -> float:
        row_counts = self.fold_problems.train_counts
        return float(np.sum(3e-7 + 2e-8 * row_counts + 3.5e-10 * row_counts**2.0))
