"""The registry of learners, and the translation of scikit-learn estimators into them."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

lazy from sklearn.impute import SimpleImputer
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.preprocessing import MinMaxScaler, StandardScaler
lazy from sklearn.utils import get_tags

from svmselect.learners.base import Learner, UnsupportedError, check_supported
from svmselect.learners.cox import CoxLearner
from svmselect.learners.logistic import LogisticLearner
from svmselect.learners.ridge import RidgeLearner
from svmselect.learners.sklearn_adapter import SklearnLearner
from svmselect.learners.svm.learner import SvmLearner
from svmselect.preprocessing import ScalingRule

# The first learner of each task is its default.
LEARNERS: dict[str, type[Learner]] = {
    learner.name: learner for learner in (SvmLearner, LogisticLearner, RidgeLearner, CoxLearner)
}


def list_steps(estimator: Any) -> list[Any]:
    """Flatten nested pipelines into their active steps."""
    if type(estimator) is Pipeline:
        return [inner for _, step in estimator.steps for inner in list_steps(step)]
    return [] if estimator in (None, "passthrough") else [estimator]


def accepts_missing(estimator: Any) -> bool:
    """Return whether NaN passes through each step until one imputes it or predicts from it."""
    for step in list_steps(estimator):
        if not get_tags(step).input_tags.allow_nan:
            return False
        if type(step).__name__.endswith("Imputer"):
            break
    return True


def _build_scaling_rule(steps: list[Any]) -> ScalingRule:
    rule = ScalingRule("none", origin=None)
    if steps and type(imputer := steps[0]) is SimpleImputer:
        check_supported(
            imputer,
            add_indicator=not imputer.add_indicator,
            strategy=not callable(imputer.strategy),
            missing_values=str(imputer.missing_values) == "nan",
        )
        rule = replace(rule, impute=imputer.strategy, fill_value=float(imputer.fill_value or 0))
        steps = steps[1:]
    match steps:
        case []:
            return rule
        case [scaler] if type(scaler) is StandardScaler:
            method = "standard" if scaler.with_std else "none"
            return replace(rule, method=method, origin=0.0 if scaler.with_mean else None)
        case [scaler] if type(scaler) is MinMaxScaler and not scaler.clip:
            low, high = map(float, scaler.feature_range)
            return replace(rule, method="minmax", span=high - low, origin=low)
    raise UnsupportedError(
        "the earlier steps are not one StandardScaler or one MinMaxScaler without clipping"
    )


def find_learner_class(estimator: Any) -> type[Learner] | None:
    """Return the learner that replaces the last step of `estimator`, if there is one."""
    final_class = type(list_steps(estimator)[-1])
    matches = (
        learner for learner in LEARNERS.values() if final_class in map(resolve_name, learner.estimator_names)
    )
    return next(matches, None)


def translate_estimator(estimator: Any, scoring: Any, seed: int, has_empty_columns: bool = False) -> Learner:
    """Return a compiled learner that supports every setting of `estimator`, or else an adapter for it.

    `has_empty_columns` indicates whether some training fold has no value in some column.
    """
    *transformers, final_step = list_steps(estimator)
    try:
        if (learner_class := find_learner_class(estimator)) is None:
            raise UnsupportedError(f"the fast engine has no {type(final_step).__name__}")
        if scoring is not None and scoring not in learner_class.metric_names:
            raise UnsupportedError(f"the fast engine has no metric {scoring!r}")
        learner = learner_class.from_estimator(final_step, _build_scaling_rule(transformers))
        if has_empty_columns and not learner.is_linear:
            # Dropping an empty column changes the column count, on which a kernel's gamma depends.
            check_supported(transformers[0], keep_empty_features=transformers[0].keep_empty_features)
    except UnsupportedError as reason:
        return SklearnLearner(estimator, seed, str(reason))
    return learner
