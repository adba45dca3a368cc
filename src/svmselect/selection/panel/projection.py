"""Projection predictive selection (Piironen, Paasiniemi and Vehtari 2020) for a linear learner."""

import math
from functools import cached_property

import numpy as np

from svmselect.landscape.weighting import estimate_design_effect
from svmselect.learners.base import LinearScorer
from svmselect.learners.logistic import LogisticScorer
from svmselect.metrics.regression import SquaredErrorMetric
from svmselect.models.base import Model
from svmselect.selection.panel.posterior import MAX_SCORE_GAP, SubsetPosterior
from svmselect.solvers.problems import ColumnSubsets

# A feature must explain this fraction of the response's variance, divided by sqrt(row count).
FEATURE_PENALTY = 0.115
# Where a regression leaves less than this fraction unexplained, the penalty falls in proportion.
LOW_NOISE_FRACTION = 0.5
MAX_BLENDED_ROW_COUNT = (
    200  # With more rows for each output, the learner's own fits need no ridge regression.
)
VARIANCE_TOLERANCE = 1e-9  # A fraction of a variance that is indistinguishable from rounding error.


def _is_blended(posterior: SubsetPosterior) -> bool:
    """Odds and hazard ratios always come from the learner's own likelihood."""
    has_few_rows = posterior.design.row_counts.mean() < MAX_BLENDED_ROW_COUNT
    return has_few_rows and not posterior.problem.learner.ratio_name


def _average_models(posterior: SubsetPosterior, scorer: LinearScorer) -> tuple[np.ndarray, np.ndarray]:
    """Return the reference model's coefficients for the design's columns, and its biases."""
    design = posterior.design
    subsets, frequencies = posterior.draw_subsets()
    fits = scorer.fit_weights(subsets)
    coefficients = np.zeros(design.means.shape)
    coefficients[:, np.searchsorted(design.columns, fits.columns)] = np.tensordot(
        frequencies, fits.weights, 1
    )
    coefficients *= design.deviations
    biases = frequencies @ fits.biases
    if not _is_blended(posterior):
        return coefficients, biases
    ridge_fits = design.solve_subsets(
        subsets, design.response_covariances, posterior.ridge, with_coefficients=True
    )
    ridge_coefficients = np.tensordot(frequencies, ridge_fits.coefficients, 1)
    scales = design.response_deviations
    if posterior.problem.metric.is_rate:  # A decision value has no units, so give both the same variance.
        ridge_variances = np.maximum(design.compute_variances(ridge_coefficients), VARIANCE_TOLERANCE)
        scales = np.sqrt(design.compute_variances(coefficients) / ridge_variances)
    blended = (coefficients + scales[:, None] * ridge_coefficients) / 2
    return blended, biases + np.vecdot(coefficients - blended, design.means)


class Projection:
    """Least-squares fits to the reference model's linear predictor, on subsets of the design's columns."""

    def __init__(self, posterior: SubsetPosterior, scorer: LinearScorer) -> None:
        self._problem = problem = posterior.problem
        self._scorer = scorer
        self._is_blended = _is_blended(posterior)
        self._design = design = posterior.design
        # The ridge penalty shrinks to the reference's coefficients, so collinear ones are unique.
        self._ridge = VARIANCE_TOLERANCE
        coefficients, self._biases = _average_models(posterior, scorer)
        self._coefficients = coefficients
        self._reference_weights = coefficients * design.inverse_deviations
        variances = np.maximum(design.compute_variances(coefficients), np.finfo(float).tiny)
        r2 = np.vecdot(coefficients, design.response_covariances) ** 2 / variances
        self._loss_scales = r2 / variances
        if isinstance(problem.metric, SquaredErrorMetric):
            self._loss_scales /= np.clip((1 - r2) / LOW_NOISE_FRACTION, VARIANCE_TOLERANCE, 1)
        elif isinstance(scorer, LogisticScorer):
            # Weighted by the likelihood's curvature, a squared error is the deviance to second order.
            probabilities = self._reference.predict(problem.X).probabilities
            assert probabilities is not None
            curvatures = (1 - np.square(probabilities).sum(axis=1)) / 2 + VARIANCE_TOLERANCE
            self._design = design.reweight_rows(curvatures / curvatures.sum())
            self._ridge += scorer.alpha / curvatures.sum()
            self._loss_scales = curvatures.mean()
        self._right_hand_sides = (
            np.matvec(self._design.covariances, coefficients) + self._ridge * coefficients
        )

    @cached_property
    def _reference(self) -> Model:
        return self._scorer.build_model(self._design.columns, self._reference_weights, self._biases)

    @property
    def feature_penalty(self) -> float:
        """With several classes it is lower, as a feature may serve only the pairs with one of them."""
        class_count = max(2, len(self._problem.data.target.class_labels))
        row_count = len(self._problem.data) / estimate_design_effect(self._problem)
        return FEATURE_PENALTY / math.sqrt(row_count * class_count / 2)

    @property
    def description(self) -> str:
        kind = "Kullback-Leibler" if isinstance(self._scorer, LogisticScorer) else "weighted least-squares"
        blend = ", in equal parts with their ridge regressions" if self._is_blended else ""
        return (
            f"Subsets that scored within {MAX_SCORE_GAP:g} standard errors of the best were weighted by "
            "their marginal likelihood under Bayesian ridge regression, and their fitted models were "
            f"averaged{blend}. The final model is the {kind} projection of that average onto "
            "the few features that best reproduce it (Piironen, Paasiniemi and Vehtari 2020)."
        )

    def compute_losses(self, subsets: ColumnSubsets) -> np.ndarray:
        """Return the variance that each subset's projection loses, in the units of `feature_penalty`."""
        explained = self._design.solve_subsets(subsets, self._right_hand_sides, self._ridge).explained
        return ((np.vecdot(self._coefficients, self._right_hand_sides) - explained) * self._loss_scales).mean(
            axis=1
        )

    def build_model(self, subset: ColumnSubsets) -> Model:
        design = self._design
        columns = subset.list_used_columns()
        indices = np.searchsorted(design.columns, columns)
        if isinstance(self._scorer, LogisticScorer):
            # Least squares would keep the logits too extreme for a panel that omits strong features.
            return self._scorer.project_model(self._reference, columns, self._reference_weights[:, indices])
        solutions = design.solve_subsets(subset, self._right_hand_sides, self._ridge, with_coefficients=True)
        coefficients = solutions.coefficients[0]
        biases = self._biases + np.vecdot(self._coefficients - coefficients, design.means)
        weights = (coefficients * design.inverse_deviations)[:, indices]
        return self._scorer.build_model(columns, weights, biases)
