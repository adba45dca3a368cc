"""What the logistic and the Cox scorer share: the Newton solver, and its fits on all rows."""

from functools import cached_property
from typing import override

import numpy as np

from svmselect.cross_validation import Folds
from svmselect.dataset import Dataset
from svmselect.learners.base import LinearFits, LinearScorer
from svmselect.preprocessing import Scaling, ScalingRule
from svmselect.solvers.glm.problems import Fits, Loss, NewtonSolver
from svmselect.solvers.problems import ColumnSubsets

VALUES_PER_BATCH = 1 << 20
MIN_BATCH_SIZE = 64
MAX_BATCH_SIZE = 8192


class GlmScorer(LinearScorer):
    """Minimises `loss` plus `alpha / 2` times the squared weights of the scaled columns.

    `output_map` (model outputs, solver outputs) converts the solver's linear functions to the model's.
    """

    def __init__(
        self,
        data: Dataset,
        folds: Folds,
        scaling_rule: ScalingRule,
        loss: Loss,
        alpha: float,
        output_map: np.ndarray,
    ) -> None:
        self.X = np.asarray(data.X, float)
        self.target = data.target
        self.folds = folds
        self.scaling_rule = scaling_rule
        self.loss = loss
        self.alpha = alpha
        self.output_map = output_map
        batch_count = VALUES_PER_BATCH // (len(data) * len(output_map) * MIN_BATCH_SIZE)
        self.batch_size = min(max(batch_count, 1) * MIN_BATCH_SIZE, MAX_BATCH_SIZE)

    @cached_property
    def fold_solver(self) -> NewtonSolver:
        return NewtonSolver(self.loss, self.X, self.alpha, self.scaling_rule.fit, self.folds)

    @cached_property
    def _all_rows_solver(self) -> NewtonSolver:
        return NewtonSolver(self.loss, self.X, self.alpha, self.scaling_rule.fit)

    @cached_property
    def training_row_count(self) -> int:
        """The total over the folds, estimated from the first."""
        return len(self.folds) * len(self.folds[0][0])

    @property
    @override
    def scaling(self) -> Scaling:
        return self._all_rows_solver.scaling

    def fit_subsets(self, subsets: ColumnSubsets, *, with_hessians: bool = False) -> Fits:
        """Fit each subset on all rows. A classifier's outputs are the log odds against its first class."""
        return self._all_rows_solver.fit_subsets(subsets, with_hessians=with_hessians)

    @override
    def compute_objectives(self, subsets: ColumnSubsets) -> np.ndarray:
        return self.fit_subsets(subsets).objectives

    @override
    def fit_weights(self, subsets: ColumnSubsets) -> LinearFits:
        coefficients = self.output_map @ self.fit_subsets(subsets).coefficients
        indices, positions = np.nonzero(subsets.get_mask())
        columns, column_indices = np.unique(subsets.columns[indices, positions], return_inverse=True)
        weights = np.zeros((*coefficients.shape[:2], len(columns)))
        weights[indices, :, column_indices] = coefficients[indices, :, positions + self.loss.has_intercept]
        biases = coefficients[:, :, 0] if self.loss.has_intercept else np.zeros(weights.shape[:2])
        return LinearFits(columns, weights, biases)

    @override
    def compute_column_strengths(self) -> np.ndarray:
        """Return the largest absolute gradient of each scaled column at the model with no columns."""
        scaled = self.scaling(self.X)
        response = self.target.compute_working_response()
        # BLAS could round identical columns differently.
        return np.max([abs((scaled * output[:, None]).sum(axis=0)) for output in response.T], axis=0)
