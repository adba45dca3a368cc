"""What a selector provides: a procedure that chooses features and fits one model, on any rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from svmselect.cross_validation import Splitter
from svmselect.dataset import Dataset
from svmselect.errors import InputError
from svmselect.landscape.base import Landscape
from svmselect.landscape.problem import SearchProblem
from svmselect.learners.base import Learner
from svmselect.learners.svm.learner import SvmLearner
from svmselect.metrics import get_metric
from svmselect.metrics.base import Metric
from svmselect.models.base import Model, PairwiseModel
from svmselect.models.calibration import CalibratedClassifier, avoid_ties
from svmselect.parallel import Runner
from svmselect.storage.fingerprint import compute_fingerprint
from svmselect.storage.journal import Arrays

# Keys of `SelectedModel.alternatives`, which are public and stored.
BEST_SUBSET = "best subset"
FIXED_FEATURES = "fixed features"


def format_panel_key(size: int) -> str:
    return f"panel of {size}"


@dataclass(frozen=True)
class TuningResult:
    """How a wide strategy chose its hyperparameters."""

    cv_results: pd.DataFrame
    members: pd.DataFrame  # The settings that the model averages, best first.
    C: float
    gamma: Any  # A number, or one for each feature.
    fold_count: int = 0


@dataclass(frozen=True)
class Shortlist:
    """The columns of a wide table whose subsets were searched, and the scores of that search."""

    columns: np.ndarray
    X: np.ndarray  # Their values, before imputation.
    landscape_arrays: Arrays


@dataclass(frozen=True)
class SelectedModel:
    """A selector's result. The fields after `alternatives` are for reporting, where the selector has them."""

    model: Model
    columns: np.ndarray  # Those to report as selected. An average of models reads more.
    alternatives: dict[str, Model] = field(default_factory=dict)
    coefficient_intervals: np.ndarray | None = None  # (2, model.columns), allowing for the selection.
    description: str = ""  # How the model was derived from the subsets' scores.
    importances: np.ndarray | None = None  # One for each column.
    ranking_name: str = ""
    tuning: TuningResult | None = None
    shortlist: Shortlist | None = None
    landscape: Landscape | None = None
    landscape_arrays: Arrays | None = None  # The landscape's stored form, which has a file of its own.

    def wrap_models(self, wrap: Callable[[Model], Model]) -> Self:
        """Adapt each model to another table. A classifier's cut-off and calibration stay outermost."""

        def wrap_model(model: Model) -> Model:
            return (
                replace(model, inner=wrap(model.inner))
                if isinstance(model, CalibratedClassifier)
                else wrap(model)
            )

        alternatives = {name: wrap_model(model) for name, model in self.alternatives.items()}
        return replace(self, model=wrap_model(self.model), alternatives=alternatives)


def add_decision_rule(model: Model, data: Dataset) -> Model:
    """Wrap a pairwise classifier, so that a tied score predicts the negative class."""
    if isinstance(model, PairwiseModel):
        model = CalibratedClassifier(inner=model, classes=model.classes)
    if not isinstance(model, CalibratedClassifier) or not data.target.is_binary:
        return model
    scores = data.target.get_scores(model.predict(data.X))
    return model.shift_cutoff(data.target.sign * avoid_ties(0.0, scores))


@dataclass(frozen=True, kw_only=True)
class Selector(ABC):
    """Its fields are stored in the manifest. Nested cross-validation repeats `select_model` unchanged."""

    kind: ClassVar[str]  # Its stored name.
    learner: Learner = field(default_factory=SvmLearner)
    scoring: Any = None  # None means the learner's default.
    splitter: Splitter = field(default_factory=Splitter)
    fixed_columns: tuple[int, ...] = ()
    specificity: float | None = None  # The target specificity of the cut-off.

    @property
    def metric(self) -> Metric:
        return get_metric(self.scoring or self.learner.metric_names[0])

    @property
    def seed(self) -> int:
        return self.splitter.seed

    @property
    def fold_splitter(self) -> Splitter:
        return replace(self.splitter, uses_ranks=self.metric.uses_ranks)

    def validate_data(self, data: Dataset) -> None:
        """Raise InputError for anything that `select_model` could not do, before any fit."""
        data.target.validate_values()
        self.metric.validate_target(data.target)
        if self.specificity is not None:
            if data.target.positive_label is None:
                raise InputError("A specificity is for two classes.")
            if not 0 < self.specificity < 1:
                raise InputError(
                    f"The specificity must lie between 0 and 1, such as 0.95, not {self.specificity!r}."
                )
            if not self.learner.is_compiled:
                raise InputError("`specificity` needs an estimator that runs on the fast engine.")
        self.fold_splitter.build_folds(data)

    def _list_fingerprint_parts(self) -> list[Any]:
        """A dataclass's fingerprint omits its class, which is all that two strategies may differ in."""
        parts = [getattr(self, field.name) for field in fields(self)]
        return [self.kind, self, type(self.splitter.cv), [type(part) for part in parts if is_dataclass(part)]]

    def compute_stage_key(self, data: Dataset) -> str:
        """Return a digest of the options that may change between runs in one results directory."""
        empty_target = data.target.take_rows(np.arange(0))
        return compute_fingerprint(selector=self._list_fingerprint_parts(), target=empty_target)[:12]

    def limit_evaluations(self, evaluation_limit: int) -> Self:
        """Return the selector for the outer folds, if it can approximate itself with so many subsets."""
        return self

    @abstractmethod
    def select_model(self, data: Dataset, runner: Runner, stage_name: str | None = None) -> SelectedModel:
        """Learn everything from `data` alone.

        The final fit has a `stage_name`: it is checkpointed under that name, and has details for the report.
        """

    @abstractmethod
    def count_evaluations(self, data: Dataset) -> int:
        """Return the number of subsets that one `select_model` scores."""

    @abstractmethod
    def estimate_seconds(self, data: Dataset) -> float:
        """Return the nominal time of one `select_model` on one core."""

    @abstractmethod
    def build_test_problem(self, data: Dataset) -> SearchProblem:
        """Return the subsets that the permutation test draws from. They must not depend on the target."""

    def compute_fingerprint(self, data: Dataset) -> str:
        """Return a digest of what may not change between runs in one results directory."""
        selector = replace(self, specificity=None)._list_fingerprint_parts()
        parts = {name: getattr(data, name) for name in ("X", "groups", "order", "names")}
        return compute_fingerprint(selector=selector, y=data.target.values, **parts)
