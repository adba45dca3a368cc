"""What a learner provides. A new one is a `Learner` and its `Scorer` in one module, registered once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from svmselect.cross_validation import Folds
from svmselect.dataset import Dataset, Task
from svmselect.metrics.base import Metric
from svmselect.models.base import Model
from svmselect.preprocessing import Scaling, ScalingRule
from svmselect.solvers.problems import ColumnSubsets


@dataclass(frozen=True)
class LinearFits:
    """Fits on all rows, for scaled columns. An output is a pair of classes, or the single target."""

    columns: np.ndarray  # The table's columns that any of the subsets has, ascending.
    weights: np.ndarray  # (subsets, outputs, columns); 0 where a subset lacks the column.
    biases: np.ndarray  # (subsets, outputs)


class Scorer(ABC):
    """Computes cross-validated scores, and fits on all rows, for any subsets of one dataset."""

    batch_size: int  # The maximum number of subsets in one call.

    @property
    def cold_start_fraction(self) -> float:
        """The fraction of a subset's cost that each further column adds without a warm start."""
        return 0.0

    @abstractmethod
    def compute_scores(self, subsets: ColumnSubsets) -> np.ndarray:
        """Return the metric of each subset's pooled held-out predictions."""

    @abstractmethod
    def compute_objectives(self, subsets: ColumnSubsets) -> np.ndarray:
        """Return each subset's training objective on all rows. The lower one breaks a tie in the score."""

    def fit_weights(self, subsets: ColumnSubsets) -> LinearFits | None:
        """Return None for a learner that has no weights."""
        return None

    @abstractmethod
    def fit_model(self, subsets: ColumnSubsets, model_weights: np.ndarray) -> Model:
        """Return the average, weighted by `model_weights`, of the subsets' models on all rows."""

    @abstractmethod
    def compute_column_strengths(self) -> np.ndarray:
        """Return how much each column is likely to change a fit. Searches enumerate the weakest last."""

    @abstractmethod
    def estimate_seconds(self, column_count: float) -> float:
        """Return the nominal time for a subset of `column_count` columns. It depends on no clock."""


class LinearScorer(Scorer):
    """A linear learner's scorer, which can build a model from any weights, such as a projection's."""

    @property
    @abstractmethod
    def scaling(self) -> Scaling:
        """The scaling of every column, fitted on all rows. Scaled columns have a mean of zero."""

    @abstractmethod
    def build_model(self, columns: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> Model:
        """Build a model from `weights` (outputs, columns) for the scaled columns, and `bias` (outputs,)."""

    @abstractmethod
    def fit_weights(self, subsets: ColumnSubsets) -> LinearFits: ...

    def fit_model(self, subsets: ColumnSubsets, model_weights: np.ndarray) -> Model:
        fits = self.fit_weights(subsets)
        weights = np.tensordot(model_weights, fits.weights, 1)
        return self.build_model(fits.columns, weights, model_weights @ fits.biases)

    def unscale_weights(self, columns: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
        """Return the fields of a `LinearFunctions`, apart from its bias, in the table's own units."""
        scaling = self.scaling
        return {
            "columns": columns,
            "centre": scaling.centre[columns],
            "fill_values": scaling.fill_values[columns],
            "weights": weights * scaling.factor[columns],
        }


class UnsupportedError(Exception):
    """Names a parameter of a scikit-learn estimator that the compiled learner does not support."""


def check_supported(estimator: Any, **is_supported: bool) -> None:
    """Raise UnsupportedError for the first of the estimator's parameters that is passed as False."""
    for parameter, supported in is_supported.items():
        if not supported:
            raise UnsupportedError(
                f"the {type(estimator).__name__} has {parameter}={getattr(estimator, parameter)!r}"
            )


class Learner(ABC):
    """A kind of model with its hyperparameters: a frozen dataclass, whose fields enter fingerprints.

    A classifier's model has `pair_values`. One with probabilities of its own is a `CalibratedClassifier`;
    the pipeline calibrates any other on held-out rows.
    """

    name: ClassVar[str]  # The value of --model.
    metric_names: ClassVar[tuple[str, ...]]  # The metrics that its scorer computes; the default is first.
    estimator_names: ClassVar[tuple[str, ...]] = ()  # The estimators that it replaces, as "module:class".
    option_names: ClassVar[tuple[str, ...]] = ()  # The command's options that it accepts.
    ratio_name: ClassVar[str | None] = None  # What exp(weight) is, such as "odds ratio".
    has_probabilities: ClassVar[bool] = False  # Otherwise the pipeline calibrates a classifier's scores.
    is_compiled: ClassVar[bool] = True  # Whether scoring releases the GIL; otherwise it runs in processes.
    scaling_rule: ScalingRule

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @property
    def is_linear(self) -> bool:
        """Whether least squares is a fair guide to which subsets will score well."""
        return True

    @property
    @abstractmethod
    def description(self) -> str:
        """A noun phrase for a methods section."""

    @classmethod
    def from_options(cls, scale: str | None, impute: str | None, **options: Any) -> Self:
        """Build the learner from those of the command's `option_names` that were given."""
        return cls(scaling_rule=ScalingRule.from_options(scale or "standard", impute), **options)  # type: ignore[call-arg]

    @classmethod
    def from_estimator(cls, estimator: Any, scaling_rule: ScalingRule) -> Self:
        """Build the learner that gives the results of `estimator`, or raise UnsupportedError."""
        raise UnsupportedError(f"the fast engine has no {type(estimator).__name__}")

    def get_output_layout(self, output_count: int) -> np.ndarray:
        """Return the matrix that maps a model's linear outputs to the rows of its estimator's `coef_`."""
        return np.eye(output_count)

    @abstractmethod
    def build_scorer(self, data: Dataset, folds: Folds, metric: Metric) -> Scorer: ...
