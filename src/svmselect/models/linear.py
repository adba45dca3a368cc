"""Fitted linear models for each task, and their printable equations in the table's own units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, ROUND_HALF_EVEN, Context
from typing import Self, override

import numpy as np
import pandas as pd

from svmselect.models.base import LinearTerms, Matrix, PairwiseModel, Predictions
from svmselect.models.calibration import TIE_TOLERANCE
from svmselect.preprocessing import take_filled_columns

MIN_DIGITS = 4
MAX_DIGITS = 17
PRINTING_TOLERANCE = 1e-4  # How far printed coefficients may move a score, relative to the scores' SD.


@dataclass(frozen=True, kw_only=True)
class LinearFunctions:
    """Each output is `(x[columns] - centre) @ weights + bias`."""

    columns: np.ndarray
    centre: np.ndarray  # (columns,)
    fill_values: np.ndarray  # (columns,)
    weights: np.ndarray  # (outputs, columns), in the table's own units.
    bias: np.ndarray  # (outputs,)

    def compute_outputs(self, X: Matrix) -> np.ndarray:
        centred = take_filled_columns(X, self.columns, self.fill_values) - self.centre
        return centred @ self.weights.T + self.bias

    def get_linear_terms(self) -> LinearTerms:
        return LinearTerms(
            self.columns, self.weights, self.bias - self.weights @ self.centre, self.fill_values
        )


class RegressionModel(LinearFunctions):
    def predict(self, X: Matrix) -> Predictions:
        return Predictions(self.compute_outputs(X)[:, 0])


@dataclass(frozen=True, kw_only=True)
class LinearClassifier(LinearFunctions, PairwiseModel):
    """One linear decision function for each pair of classes."""

    classes: np.ndarray
    decision_shape: str = "ovr"

    @override
    def compute_pair_values(self, X: Matrix) -> np.ndarray:
        return self.compute_outputs(X)


@dataclass(frozen=True, kw_only=True)
class ProportionalHazardsModel(LinearFunctions):
    """Its output is the risk score: the log hazard ratio against a row at `centre`."""

    cumulative_hazard: float  # By the horizon, at a risk score of 0.

    def predict(self, X: Matrix) -> Predictions:
        scores = self.compute_outputs(X)[:, 0]
        with np.errstate(over="ignore"):
            risks = -np.expm1(-self.cumulative_hazard * np.exp(scores))
        return Predictions(scores, probabilities=np.column_stack([1 - risks, risks]))


@dataclass(frozen=True)
class Equation:
    """`score = intercept + sum(weights * values)`, with the natural logarithm of a value that is `logged`.

    For two classes, a score above 0 predicts the positive one. For a regression the score is the
    prediction, and for survival it is the log hazard ratio against an average row. `str` gives the
    equation with enough digits to reproduce every training row's prediction.

    Attributes
    ----------
    names : tuple of str
    weights : ndarray
    intercept : float
    logged : tuple of bool
    fill_values : dict
        For a model that imputes, the raw value that replaces a missing one in each column.
    """

    names: tuple[str, ...]
    weights: np.ndarray
    intercept: float
    logged: tuple[bool, ...]
    fill_values: dict[str, float]
    digits: int = MIN_DIGITS
    printed_intercept: float = np.nan  # Of a classifier it is rounded down, so that no tie rises above 0.
    comment: str = ""

    @classmethod
    def from_terms(
        cls,
        terms: LinearTerms,
        names: Sequence[str],
        logged: Sequence[bool],
        X: Matrix,
        *,
        output: int = 0,
        sign: int = 1,
        is_thresholded: bool,
        imputes: bool,
    ) -> Self:
        """Build the equation of `sign` times one `output`. The training rows `X` set the printed digits."""
        order = np.argsort(terms.columns)
        columns = terms.columns[order]
        fill_values = terms.fill_values[order]
        raw_fill_values = {
            names[column]: float(np.exp(value) if logged[column] else value)
            for column, value in zip(columns, fill_values, strict=True)
            if imputes and np.isfinite(value)
        }
        equation = cls(
            tuple(names[column] for column in columns),
            sign * terms.weights[output, order] + 0.0,
            sign * float(terms.intercepts[output]) + 0.0,
            tuple(bool(logged[column]) for column in columns),
            raw_fill_values,
        )
        return equation._choose_digits(
            take_filled_columns(X, columns, np.nan_to_num(fill_values)), is_thresholded
        )

    def _choose_digits(self, values: np.ndarray, is_thresholded: bool) -> Self:
        scores = values @ self.weights + self.intercept
        if len(scores) == 0 or not scores.std() > 1e-12 * abs(scores).max():
            return replace(self, printed_intercept=self.intercept)
        tolerance = PRINTING_TOLERANCE * scores.std()
        if is_thresholded:
            tolerance = min(tolerance, abs(scores).min() / 2)
        for digits in range(MIN_DIGITS, MAX_DIGITS):
            weights = [float(f"{weight:.{digits}g}") for weight in self.weights]
            error = abs(values).max(axis=0) @ abs(weights - self.weights)
            rounding = Context(digits, ROUND_FLOOR if is_thresholded else ROUND_HALF_EVEN)
            upper_bound = self.intercept + is_thresholded * (1.1 * TIE_TOLERANCE - error)
            intercept = float(rounding.create_decimal_from_float(upper_bound))
            if error + abs(intercept - self.intercept) <= tolerance:
                return replace(self, digits=digits, printed_intercept=intercept)
        return replace(self, digits=MAX_DIGITS, printed_intercept=self.intercept)

    @property
    def terms(self) -> list[str]:
        bracketed = [f"[{name}]" if set(name) & set(" +-=") else name for name in self.names]
        return [
            f"ln({name})" if is_logged else plain
            for name, plain, is_logged in zip(self.names, bracketed, self.logged, strict=True)
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return each `term` and its `weight`; and if the model imputes, its value `if missing`."""
        table = pd.DataFrame({"term": ["intercept", *self.terms], "weight": [self.intercept, *self.weights]})
        if self.fill_values:
            table["if missing"] = [np.nan, *map(self.fill_values.get, self.names)]
        return table

    def __str__(self) -> str:
        products = [
            f" {'-' if weight < 0 else '+'} {abs(weight):.{self.digits}g} * {term}"
            for weight, term in zip(self.weights, self.terms, strict=True)
        ]
        text = f"{self.printed_intercept:.{self.digits}g}" + "".join(products)
        return f"{text}  # {self.comment}" if self.comment else text

    @property
    def power_law(self) -> str | None:
        """exp(score) as a product of powers, if every term is logged."""
        if not all(self.logged) or abs(self.intercept) > 700:
            return None
        bases = [name if name.isidentifier() else f"({name})" for name in self.names]
        powers = [
            f"{base}^{weight:.{self.digits}g}" for base, weight in zip(bases, self.weights, strict=True)
        ]
        return " * ".join([f"{np.exp(self.intercept):.{self.digits + 1}g}", *powers])
