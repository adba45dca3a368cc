"""Cox regression as a scikit-learn estimator."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from svmselect.dataset import SurvivalTarget
from svmselect.errors import InputError
from svmselect.metrics.survival import count_concordant_pairs
from svmselect.preprocessing import ScalingRule
from svmselect.solvers.glm.cox import build_cox_loss, encode_times
from svmselect.solvers.glm.problems import FIT, NewtonSolver
from svmselect.solvers.problems import ColumnSubsets


class CoxRegression(BaseEstimator):
    """Cox's proportional hazards model, with a ridge penalty and Efron's method for tied times.

    Parameters
    ----------
    alpha : float, default=1.0
        The fit maximises the log partial likelihood less `alpha / 2` times the sum of the squared log hazard
        ratios per standard deviation, so it does not depend on the columns' units. 0 gives R's `coxph`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The log hazard ratio per unit of each column.
    intercept_ : float
        The constant that makes the mean risk score of the training rows 0.
    """

    coef_: np.ndarray
    intercept_: float

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: ArrayLike, y: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (row_count, n_features)
        y : structured array of shape (row_count,)
            As in scikit-survival, the first field is the event indicator and the second is the time.
        """
        if not (isinstance(self.alpha, Real) and 0 <= float(self.alpha) < np.inf):
            raise InputError(f"The Cox penalty, alpha, must be finite and 0 or more, not {self.alpha!r}.")
        table = validate_data(self, X, dtype=float)
        target = SurvivalTarget.from_array(y)
        check_consistent_length(table, target.values)
        scaling = ScalingRule().fit(table)
        scaled = scaling(table)
        # The optimum lies in the span of the rows, which bounds the size of the Hessian on a wide table.
        basis = orth(scaled.T)
        rank = basis.shape[1]
        loss = build_cox_loss(encode_times(target.times, target.events), FIT)
        solver = NewtonSolver(loss, scaled @ basis, float(self.alpha), ScalingRule("none").fit)
        all_columns = ColumnSubsets(np.arange(rank)[None], np.array([rank]), np.zeros(2, int))
        self.coef_ = basis @ solver.fit_subsets(all_columns).coefficients[0, 0] * scaling.factor
        self.intercept_ = float(-scaling.centre @ self.coef_)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's risk score: its log hazard ratio against the mean training row."""
        check_is_fitted(self)
        table = validate_data(self, X, dtype=float, reset=False)
        return (table * self.coef_).sum(axis=1) + self.intercept_  # BLAS could round equal rows differently.

    def score(self, X: ArrayLike, y: Any) -> float:
        """Return Harrell's C: the fraction of comparable pairs whose earlier event has the higher score."""
        scores = self.predict(X)
        target = SurvivalTarget.from_array(y)
        check_consistent_length(scores, target.values)
        concordant, comparable = count_concordant_pairs(target, scores)
        if not comparable.any():
            raise InputError("Harrell's C is undefined: no row outlives an event.")
        return float(concordant.sum() / comparable.sum())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
