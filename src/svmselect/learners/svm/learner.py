"""The soft-margin SVM: minimise |w|²/2 + C Σ class_weight * hinge loss, with an unpenalised bias."""

from dataclasses import dataclass, field
from typing import Any, Self, override

import numpy as np
lazy from sklearn.utils.class_weight import compute_class_weight

from svmselect.cross_validation import Folds
from svmselect.dataset import ClassTarget, Dataset, Task
from svmselect.errors import InputError
from svmselect.learners.base import Learner, Scorer, check_supported
from svmselect.learners.svm.gaussian import RbfScorer
from svmselect.learners.svm.linear import LeaveOneOutScorer, LinearSvmScorer
from svmselect.metrics import COUNTING_METRICS
from svmselect.metrics.base import Metric
from svmselect.preprocessing import Scaling, ScalingRule


def compute_class_weights(class_weight: Any, target: ClassTarget) -> np.ndarray:
    """Resolve scikit-learn's `class_weight` on all rows: per-fold weights would leak the held-out class."""
    if class_weight == "balanced":  # scikit-learn's input checks would take longer than a small search.
        return len(target) / (len(target.classes) * target.class_sizes)
    return compute_class_weight(class_weight, classes=target.classes, y=target.values)


@dataclass(frozen=True)
class SvmLearner(Learner):
    C: float = 1.0
    class_weight: Any = "balanced"
    scaling_rule: ScalingRule = field(default_factory=ScalingRule)
    decision_shape: str = "ovr"
    kernel: str = "linear"  # Or "rbf".
    gamma: float | str = "scale"

    name = "svm"
    task = Task.CLASSIFICATION
    metric_names = COUNTING_METRICS
    estimator_names = ("sklearn.svm:SVC",)
    option_names = ("C", "class_weight", "kernel", "gamma")

    @classmethod
    @override
    def from_options(cls, scale: str | None, impute: str | None, **options: Any) -> Self:
        if "gamma" in options and options.get("kernel") != "rbf":
            raise InputError("--gamma needs --kernel rbf.")
        return super().from_options(scale or "auto", impute, **options)

    @classmethod
    @override
    def from_estimator(cls, estimator: Any, scaling_rule: ScalingRule) -> Self:
        # `tol`, `cache_size` and `shrinking` do not change the optimum, which the solver reaches.
        check_supported(
            estimator,
            kernel=estimator.kernel in ("linear", "rbf"),
            max_iter=estimator.max_iter == -1,
            probability=getattr(estimator, "probability", False) is not True,
            break_ties=not estimator.break_ties,
            decision_function_shape=estimator.decision_function_shape in ("ovr", "ovo"),
        )
        shape = estimator.decision_function_shape
        return cls(
            float(estimator.C), estimator.class_weight, scaling_rule, shape, estimator.kernel, estimator.gamma
        )

    @property
    @override
    def is_linear(self) -> bool:
        return self.kernel == "linear"

    @property
    @override
    def description(self) -> str:
        kernel = "a linear kernel" if self.is_linear else f"a Gaussian kernel, gamma = {self.gamma}"
        weights = ", class weights balanced on all rows" if self.class_weight == "balanced" else ""
        return f"a soft-margin SVM ({kernel}, C = {self.C:g}{weights})"

    @override
    def get_output_layout(self, output_count: int) -> np.ndarray:
        """With several classes, a positive value of `SVC` favours a pair's first class."""
        return np.eye(output_count) * (1 if output_count == 1 else -1)

    def compute_class_costs(self, target: ClassTarget) -> np.ndarray:
        costs = self.C * compute_class_weights(self.class_weight, target)
        if not (np.isfinite(costs) & (costs > 0)).all():
            raise InputError(f"C and the class weights must be positive and finite; C is {self.C}.")
        return costs.astype(float)

    def fit_scaling(self, rows: np.ndarray) -> Scaling:
        return self.scaling_rule.fit(rows, keep_constants=not self.is_linear)

    @override
    def build_scorer(self, data: Dataset, folds: Folds, metric: Metric) -> Scorer:
        if not self.is_linear:
            return RbfScorer(data, folds, self, metric)
        scorer_class = (
            LeaveOneOutScorer if LeaveOneOutScorer.is_applicable(data.X, folds) else LinearSvmScorer
        )
        return scorer_class(data, folds, self, metric)
