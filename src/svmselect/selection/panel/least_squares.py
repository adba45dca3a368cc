"""Weighted least squares and Bayesian ridge regression on any subsets of a problem's columns."""

from copy import copy
from functools import singledispatch
from typing import Any

import numpy as np

from svmselect.dataset import ClassTarget, Target
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.weighting import estimate_design_effect
from svmselect.models.base import list_class_pairs
from svmselect.preprocessing import Scaling, compute_column_moments, compute_outer_fences, compute_quartiles
from svmselect.solvers.normal_equations import Solutions, solve_subsets
from svmselect.solvers.problems import ColumnSubsets

MAX_PENALTY = 32.0  # On standardized coefficients, in units of one row's squared error.
PENALTY_PRIOR_DECAY = 2.0  # The log prior that each step to a weaker penalty costs.
# 32, 8, 0.5 and so on to 3e-8, which leaves an exact linear law exact.
PENALTIES = MAX_PENALTY / 2.0 ** (np.arange(6) * np.arange(1, 7))


@singledispatch
def build_outputs(target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Return the response and the row weights, which sum to 1, of each output of a linear model."""
    responses = target.compute_working_response().T
    return responses, np.full(responses.shape, 1 / len(target))


@build_outputs.register
def _build_pair_outputs(target: ClassTarget) -> tuple[np.ndarray, np.ndarray]:
    """Give each pair of classes an output, in which each class has half of the weight."""
    indicators = 1.0 * (target.codes == np.arange(len(target.classes))[:, None])
    class_weights = indicators / (2 * target.class_sizes[:, None])
    first, second = np.transpose(list_class_pairs(len(target.classes)))
    return indicators[second], class_weights[first] + class_weights[second]


def _clip_outliers(values: np.ndarray) -> np.ndarray:
    """Clip each column to Tukey's outer fences, unless its quartiles are equal."""
    low, high = compute_outer_fences(*compute_quartiles(values))
    return np.where(high > low, np.clip(values, low, high), values)


class LeastSquaresDesign:
    """The weighted moments of standardized `columns`. The first axis of each array is the model's output."""

    def __init__(self, problem: SearchProblem, scaling: Scaling, columns: np.ndarray) -> None:
        values = np.asarray(scaling.take_columns(columns)(problem.X))
        if problem.metric.is_rate:  # A far outlier counts as one error, so it must not dominate a fit.
            values = _clip_outliers(values)
        self.columns = columns
        self.deviations = compute_column_moments(values).deviations
        self.inverse_deviations = np.divide(
            1, self.deviations, where=self.deviations > 0, out=0 * self.deviations
        )
        self._values = values * self.inverse_deviations
        responses, row_weights = build_outputs(problem.data.target)
        self.row_counts = 1 / np.vecdot(row_weights, row_weights) / estimate_design_effect(problem)
        self.means, self.covariances = self._compute_moments(row_weights)
        responses = responses - np.vecdot(row_weights, responses)[:, None]
        self.response_deviations = np.sqrt(np.vecdot(row_weights, responses**2))
        responses /= np.where(self.response_deviations > 0, self.response_deviations, 1)[:, None]
        self.response_covariances = (row_weights * responses) @ self._values

    def _compute_moments(self, row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns' means and covariance matrix under each row of `row_weights`."""
        means = row_weights @ self._values
        covariances = np.empty((len(means), len(self.columns), len(self.columns)))
        for output, weights in enumerate(row_weights):
            centred = self._values - means[output]
            covariances[output] = (centred.T * weights) @ centred
        return means, covariances

    def reweight_rows(self, row_weights: np.ndarray) -> LeastSquaresDesign:
        """Return a copy whose `means` and `covariances` use the same `row_weights` for every output."""
        design = copy(self)
        design.means, design.covariances = self._compute_moments(np.tile(row_weights, (len(self.means), 1)))
        return design

    def compute_variances(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the variance of each output's linear predictor."""
        return np.maximum(np.vecdot(coefficients, np.matvec(self.covariances, coefficients)), 0)

    def solve_subsets(
        self, subsets: ColumnSubsets, vectors: np.ndarray, ridge: Any, *, with_coefficients: bool = False
    ) -> Solutions:
        """Solve `(covariances + ridge * I) x = vectors` on each subset. `ridge` may differ by output."""
        matrices = self.covariances + np.multiply.outer(ridge, np.eye(len(self.columns)))
        indices = np.searchsorted(self.columns, subsets.columns)
        return solve_subsets(matrices, vectors, indices, subsets.sizes, with_coefficients=with_coefficients)

    def compute_ridge_evidence(self, subsets: ColumnSubsets) -> tuple[np.ndarray, np.ndarray]:
        """Return the log marginal likelihood and the posterior mean log ridge, each as (subsets, outputs).

        The coefficients have normal priors, and the noise variance and the penalty are integrated out.
        """
        ridges = PENALTIES[:, None] / self.row_counts
        log_joints = np.empty((len(ridges), len(subsets.sizes), len(self.row_counts)))
        for step, ridge in enumerate(ridges):
            fits = self.solve_subsets(subsets, self.response_covariances, ridge)
            complexity = fits.log_determinants - np.outer(subsets.sizes, np.log(ridge))
            unexplained = np.maximum(1 - fits.explained, np.finfo(float).eps)
            deviance = np.maximum(self.row_counts - 1, 1) * np.log(unexplained)
            log_joints[step] = -(complexity + deviance) / 2 - PENALTY_PRIOR_DECAY * step
        maxima = log_joints.max(axis=0)
        joints = np.exp(log_joints - maxima)
        totals = joints.sum(axis=0)
        return maxima + np.log(totals), (joints * np.log(ridges)[:, None]).sum(axis=0) / totals
