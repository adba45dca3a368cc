"""L2 logistic regression: minimise |w|²/2 + C Σ class_weight * log loss, with an unpenalised intercept."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Self, override

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from svmselect.cross_validation import Folds, concatenate_test_rows
from svmselect.dataset import Dataset, Task
from svmselect.errors import InputError
from svmselect.learners.base import Learner, check_supported
from svmselect.learners.glm import GlmScorer
from svmselect.learners.svm.learner import compute_class_weights
from svmselect.learners.svm.scorer import build_outcomes
from svmselect.metrics import COUNTING_METRICS
from svmselect.metrics.base import Metric
from svmselect.models.base import Model, list_class_pairs
from svmselect.models.calibration import MAX_NEWTON_STEPS, CalibratedClassifier, Calibration
from svmselect.models.linear import LinearClassifier
from svmselect.preprocessing import ScalingRule
from svmselect.solvers import counting
from svmselect.solvers.glm.logistic import build_logistic_loss, compute_decision_values
from svmselect.solvers.glm.problems import BRIER, LIKELIHOOD
from svmselect.solvers.problems import ColumnSubsets

MAX_LOGIT_STEP = 2.0  # The mean change of a logit in one Newton step.
LOSS_TASKS = frozendict(neg_log_loss=LIKELIHOOD, neg_brier_score=BRIER)


@dataclass(frozen=True)
class LogisticLearner(Learner):
    C: float = 1.0  # Infinity means no penalty.
    class_weight: Any = None
    scaling_rule: ScalingRule = field(default_factory=ScalingRule)

    name = "logistic"
    task = Task.CLASSIFICATION
    metric_names = (*LOSS_TASKS, *COUNTING_METRICS)
    estimator_names = ("sklearn.linear_model:LogisticRegression",)
    option_names = ("C", "class_weight")
    ratio_name = "odds ratio"
    has_probabilities = True

    @classmethod
    @override
    def from_estimator(cls, estimator: Any, scaling_rule: ScalingRule) -> Self:
        # `tol` and the solvers affect only the convergence, but LIBLINEAR penalises the intercept.
        # A `max_iter` below the default may be meant to stop early.
        check_supported(
            estimator,
            alpha=isinstance(estimator.alpha, Real) and float(estimator.alpha) >= 0,
            l1_ratio=estimator.l1_ratio == 0,
            fit_intercept=estimator.fit_intercept,
            solver=estimator.solver != "liblinear",
            max_iter=estimator.max_iter >= type(estimator)().max_iter,
        )
        if isinstance(C := getattr(estimator, "C", None), Real):
            check_supported(estimator, alpha=estimator.alpha == 1)  # scikit-learn rejects both at once.
        else:
            C = 1 / estimator.alpha if estimator.alpha else np.inf
        return cls(float(C), estimator.class_weight, scaling_rule)

    @property
    @override
    def description(self) -> str:
        penalty = f"L2 penalty, C = {self.C:g}" if np.inf > self.C else "no penalty"
        weights = ", class weights balanced on all rows" if self.class_weight == "balanced" else ""
        return f"logistic regression ({penalty}{weights})"

    @override
    def get_output_layout(self, output_count: int) -> np.ndarray:
        """With several classes, `coef_` has each class's logit, centred on their mean."""
        class_count = round((1 + np.sqrt(1 + 8 * output_count)) / 2)
        return np.eye(1) if class_count == 2 else _build_pair_contrasts(class_count).T / class_count

    @override
    def build_scorer(self, data: Dataset, folds: Folds, metric: Metric) -> LogisticScorer:
        class_weights = compute_class_weights(self.class_weight, data.target)
        if not (self.C > 0 and (np.isfinite(class_weights) & (class_weights > 0)).all()):
            raise InputError(f"C and the class weights must be positive, not {self.C} and {class_weights}.")
        return LogisticScorer(data, folds, self, metric, class_weights)


def _build_pair_contrasts(class_count: int) -> np.ndarray:
    """Return the (pairs, classes) matrix that subtracts each pair's first class from its second."""
    first, second = np.eye(class_count)[np.transpose(list_class_pairs(class_count))]
    return second - first


class LogisticScorer(GlmScorer):
    def __init__(
        self, data: Dataset, folds: Folds, learner: LogisticLearner, metric: Metric, class_weights: np.ndarray
    ) -> None:
        contrasts = _build_pair_contrasts(len(class_weights))
        loss = build_logistic_loss(data.target.codes, class_weights)
        super().__init__(data, folds, learner.scaling_rule, loss, 1 / learner.C, contrasts[:, 1:])
        self.metric = metric
        self.held_out_codes = data.target.codes[concatenate_test_rows(folds)]
        # Class weights shift the log odds by their log ratio, which the probabilities undo.
        offsets = -contrasts @ np.log(class_weights)
        self.calibration = Calibration(np.ones(len(offsets)), offsets, 1.0 * data.target.class_sizes)

    @cached_property
    def _outcomes(self) -> counting.Outcomes:
        return build_outcomes(self.metric, self.target, self.held_out_codes)

    @override
    def compute_scores(self, subsets: ColumnSubsets) -> np.ndarray:
        if self.metric.name in LOSS_TASKS:
            totals = self.fold_solver.compute_totals(subsets, LOSS_TASKS[self.metric.name], np.float32)
            return -totals / len(self.held_out_codes)
        scores = np.empty(len(subsets.sizes))
        values = compute_decision_values(self.fold_solver, subsets, self._outcomes)
        counting.write_scores(values, self._outcomes, scores)
        return scores

    @override
    def build_model(self, columns: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> CalibratedClassifier:
        classes = self.target.classes
        fields = self.unscale_weights(columns, weights)
        inner = LinearClassifier(classes=classes, decision_shape="logits", bias=bias, **fields)
        return CalibratedClassifier(inner=inner, classes=classes, calibration=self.calibration)

    def project_model(self, reference: Model, columns: np.ndarray, prior_weights: np.ndarray) -> Model:
        """Fit `columns` to the probabilities of `reference`, which minimises the KL divergence from it.

        The penalty shrinks to `prior_weights` (pairs, columns), so collinear weights are determined.
        """
        output_count = self.loss.output_count
        design = np.column_stack([np.ones(len(self.X)), self.scaling.take_columns(columns)(self.X)])
        responses = np.asarray(reference.predict(self.X).probabilities)[:, 1:]
        prior = np.pad(prior_weights[:output_count], ((0, 0), (1, 0))).ravel()
        class_penalty = 2 * (np.eye(output_count) - 1 / (output_count + 1))  # The same for any first class.
        penalty = np.kron(class_penalty, np.diag([0, *[self.alpha] * len(columns)]))
        coefficients = np.zeros((output_count, design.shape[1]))
        for _ in range(MAX_NEWTON_STEPS):
            fitted = softmax(np.pad(design @ coefficients.T, ((0, 0), (1, 0))), axis=1)[:, 1:]
            gradient = ((responses - fitted).T @ design).ravel() - penalty @ (coefficients.ravel() - prior)
            weighted = fitted[:, :, None] * design[:, None]
            flattened = weighted.reshape(len(design), -1)
            hessian = block_diag(*(design.T @ weighted.swapaxes(0, 1))) - flattened.T @ flattened + penalty
            step = np.linalg.lstsq(hessian, gradient)[0].reshape(coefficients.shape)
            # A full step can overshoot where the classes are nearly separable.
            coefficients += step / max(1, abs(design @ step.T).mean() / MAX_LOGIT_STEP)
            if step.ravel() @ gradient < 1e-14:
                break
        pairs = self.output_map @ coefficients
        return self.build_model(columns, pairs[:, 1:], pairs[:, 0] - self.calibration.offsets)

    @override
    def estimate_seconds(self, column_count: float) -> float:
        row_count = len(self.X)
        output_count = self.loss.output_count
        parameter_count = output_count * (column_count + 1)
        # The further a fold's fit is from that of all rows, the more gradients it takes.
        gradient_rows = self.training_row_count * (parameter_count / self.training_row_count) ** 0.25
        nanoseconds = gradient_rows * (12 * output_count + 1.1 * parameter_count)
        nanoseconds += (0.19 * row_count + len(self.folds)) * parameter_count**2
        nanoseconds += 5 * row_count * len(self.output_map)
        if self.metric.name in LOSS_TASKS:
            return 1e-9 * nanoseconds
        # The more rows, the more often one logit is too near 0 for float32.
        float64_fraction = 1 if self.metric.uses_ranks else min(1, row_count * output_count / 5000)
        return 1e-9 * nanoseconds * (1.1 + 3.6 * float64_fraction)
