"""Ridge regression: minimise |y - Xw - b|² + alpha |w|², which is least squares at alpha = 0."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self, override

import numpy as np

from svmselect.cross_validation import Folds, concatenate_test_rows
from svmselect.dataset import Dataset, Task
from svmselect.errors import InputError
from svmselect.learners.base import Learner, LinearFits, LinearScorer, check_supported
from svmselect.metrics.base import Metric
from svmselect.metrics.regression import SquaredErrorMetric
from svmselect.models.linear import RegressionModel
from svmselect.preprocessing import Scaling, ScalingRule
from svmselect.solvers.problems import ColumnSubsets
from svmselect.solvers.ridge.cholesky import FOLD_LANES
from svmselect.solvers.ridge.solver import (
    MAX_TABULATED_BYTES,
    FoldRows,
    RidgeSolver,
    build_regressions,
    compute_squared_errors,
    iter_fits,
    reduce_rows,
)

COLUMNS_PER_BATCH = 1 << 19
MACHINE_RANK_TOLERANCE = 1e-13


@dataclass(frozen=True)
class RidgeLearner(Learner):
    alpha: float = 1.0
    scaling_rule: ScalingRule = field(default_factory=ScalingRule)
    rank_tolerance: float = 1e-6  # At alpha = 0, singular values below this fraction of the largest are 0.

    name = "ridge"
    task = Task.REGRESSION
    metric_names = ("neg_root_mean_squared_error", "r2", "neg_mean_squared_error")
    estimator_names = ("sklearn.linear_model:Ridge", "sklearn.linear_model:LinearRegression")
    option_names = ("alpha",)

    @classmethod
    @override
    def from_options(cls, scale: str | None, impute: str | None, **options: Any) -> Self:
        """Default to least squares: a fixed penalty hides any law that is a difference of similar columns."""
        return super().from_options(scale, impute, **{"alpha": 0.0} | options)

    @classmethod
    @override
    def from_estimator(cls, estimator: Any, scaling_rule: ScalingRule) -> Self:
        alpha = getattr(estimator, "alpha", 0.0)
        check_supported(
            estimator,
            fit_intercept=estimator.fit_intercept,
            positive=not estimator.positive,
            max_iter=getattr(estimator, "max_iter", None) is None,
            alpha=isinstance(alpha, Real),
        )
        if alpha:
            return cls(float(alpha), scaling_rule)
        return cls(
            0.0, scaling_rule, MACHINE_RANK_TOLERANCE if hasattr(estimator, "alpha") else estimator.tol
        )

    @property
    @override
    def description(self) -> str:
        return f"ridge regression (penalty {self.alpha:g})" if self.alpha else "least-squares regression"

    @override
    def build_scorer(self, data: Dataset, folds: Folds, metric: Metric) -> RidgeScorer:
        if not 0 <= self.alpha < np.inf:
            raise InputError(f"The ridge penalty, alpha, must be finite and 0 or more, not {self.alpha}.")
        assert isinstance(metric, SquaredErrorMetric)
        return RidgeScorer(data, folds, self, metric)


class RidgeScorer(LinearScorer):
    cold_start_fraction = 1.5

    def __init__(
        self, data: Dataset, folds: Folds, learner: RidgeLearner, metric: SquaredErrorMetric
    ) -> None:
        self.X = np.asarray(data.X, float)
        self.y = data.target.values
        self.folds = folds
        self.learner = learner
        self.metric = metric
        self.batch_size = COLUMNS_PER_BATCH // min(32, self.X.shape[1])

    def _generate_fold_rows(self) -> Iterator[FoldRows]:
        for train, test in self.folds:
            scaling = self.learner.scaling_rule.fit(self.X[train])
            centre = np.append(scaling.centre, self.y[train].mean())
            yield FoldRows(
                train, test, np.append(scaling.fill_values, 0), centre, np.append(scaling.factor, 1)
            )

    @cached_property
    def _solver(self) -> RidgeSolver:
        table = np.column_stack([self.X, self.y])
        regressions = build_regressions(table, self._generate_fold_rows(), len(self.folds))
        return RidgeSolver(regressions, float(self.learner.alpha), float(self.learner.rank_tolerance))

    @cached_property
    def _held_out_totals(self) -> tuple[int, float]:
        """The number of pooled held-out targets, and their sum of squares about their mean."""
        targets = self.y[concatenate_test_rows(self.folds)]
        return len(targets), float(np.square(targets - targets.mean()).sum())

    @override
    def compute_scores(self, subsets: ColumnSubsets) -> np.ndarray:
        squared_errors = self._solver.compute_test_errors(subsets)
        if not np.isfinite(squared_errors.sum()):
            raise InputError("The squared errors overflow. Rescale the target or the columns.")
        return self.metric.from_squared_errors(squared_errors, *self._held_out_totals)

    @cached_property
    @override
    def scaling(self) -> Scaling:
        return self.learner.scaling_rule.fit(self.X)

    def _fit_all_rows(self, subsets: ColumnSubsets) -> tuple[LinearFits, np.ndarray]:
        """Return the subsets' weights and objectives."""
        subset_count = len(subsets.sizes)
        alpha = self.learner.alpha
        columns = subsets.list_used_columns()
        rows = reduce_rows(
            np.column_stack([self.scaling.take_columns(columns)(self.X), self.y - self.y.mean()])
        )
        weights = np.zeros((subset_count, 1, len(columns)))
        objectives = np.zeros(subset_count)
        for indices, positions, solutions in iter_fits(rows, subsets, alpha, self.learner.rank_tolerance):
            weights[indices[:, None], 0, positions] = solutions
            penalties = alpha * np.square(solutions).sum(axis=1)
            objectives[indices] = compute_squared_errors(rows, positions, solutions) + penalties
        return LinearFits(columns, weights, np.full((subset_count, 1), self.y.mean())), objectives

    @override
    def compute_objectives(self, subsets: ColumnSubsets) -> np.ndarray:
        return self._fit_all_rows(subsets)[1]

    @override
    def fit_weights(self, subsets: ColumnSubsets) -> LinearFits:
        return self._fit_all_rows(subsets)[0]

    @override
    def build_model(self, columns: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> RegressionModel:
        return RegressionModel(bias=bias, **self.unscale_weights(columns, weights))

    @override
    def compute_column_strengths(self) -> np.ndarray:
        """Return each column's absolute correlation with the target, up to a common factor."""
        scaled = self.scaling(self.X)
        norms = np.linalg.norm(scaled, axis=0)
        # BLAS could round identical columns differently.
        products = (scaled * (self.y - self.y.mean())[:, None]).sum(axis=0)
        return abs(products) / np.where(norms > 0, norms, 1)

    @override
    def estimate_seconds(self, column_count: float) -> float:
        block_count = -(-len(self.folds) // FOLD_LANES)
        is_tabulated = self.X.shape[1] ** 2 * block_count * FOLD_LANES * 8 <= MAX_TABULATED_BYTES
        product_seconds = 0 if is_tabulated else 1.2e-9 * len(self.y)
        return 2e-8 + block_count * (1.5e-8 + 1e-9 * column_count + product_seconds)
