"""The registry of metrics."""

from collections.abc import Callable

lazy from sklearn.metrics import get_scorer_names

from svmselect.dataset import ClassTarget, Target, Task
from svmselect.errors import InputError, format_suggestion
from svmselect.metrics import classification, clinical, regression, survival
from svmselect.metrics.base import Metric
lazy from svmselect.metrics.sklearn_adapter import SklearnMetric

METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        classification.BalancedAccuracy(),
        classification.Accuracy(),
        classification.F1(),
        classification.MatthewsCorrelation(),
        classification.RocAuc(),
        classification.LogLoss(),
        classification.BrierScore(),
        regression.RootMeanSquaredError(),
        regression.MeanSquaredError(),
        regression.RSquared(),
        survival.PartialLikelihood(),
        survival.Concordance(),
    )
}
# The metrics that are functions of decision values alone, which `solvers.counting` computes.
COUNTING_METRICS = ("balanced_accuracy", "accuracy", "f1", "matthews_corrcoef", "roc_auc")


def get_metric(scoring: str | Callable[..., float]) -> Metric:
    """Return the registered metric named `scoring`, or else an adapter for a scikit-learn scorer."""
    if isinstance(scoring, str) and scoring in METRICS:
        return METRICS[scoring]
    if callable(scoring) or scoring in get_scorer_names():
        return SklearnMetric(scoring)
    raise InputError(f"There is no metric {scoring!r}. {format_suggestion(str(scoring), METRICS)}")


def list_reported_metrics(target: Target) -> dict[str, Metric]:
    """Return the measures that every assessment of `target` reports, by their JSON keys."""
    if target.task == Task.REGRESSION:
        return {"rmse": METRICS["neg_root_mean_squared_error"], "r2": METRICS["r2"]}
    if not isinstance(target, ClassTarget):
        return {"concordance": METRICS["concordance"]}
    if not target.is_binary:
        return {"brier": METRICS["neg_brier_score"]}
    return {
        "sensitivity": classification.Recall(target.positive_index, "sensitivity"),
        "specificity": classification.Recall(1 - target.positive_index, "specificity"),
        "auc": METRICS["roc_auc"],
        "brier": METRICS["neg_brier_score"],
        "calibration_slope": clinical.CalibrationCoefficient(is_slope=True),
        "calibration_intercept": clinical.CalibrationCoefficient(is_slope=False),
        "ppv": clinical.PredictiveValue("PPV", is_positive=True),
        "npv": clinical.PredictiveValue("NPV", is_positive=False),
        "positive_likelihood_ratio": clinical.LikelihoodRatio("LR+", is_positive=True),
        "negative_likelihood_ratio": clinical.LikelihoodRatio("LR-", is_positive=False),
    }
