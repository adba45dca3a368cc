"""Compare logistic and Cox panels with the cross-validated lasso, and check their coefficients' intervals."""

from functools import partial
from typing import Any

import numpy as np
import panel
import panel_tables
from panel import Comparison, Result
from panel_tables import Split
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from svmselect import CoxRegression
from svmselect.selection.panel.panels import PanelPath

LASSO_PATH_LENGTH = 20
MAX_ITERATIONS = 300


def score_probabilities(split: Split, columns: np.ndarray, probabilities: np.ndarray) -> Result:
    """The error is the log loss. A model without features has no calibration slope."""
    log_odds = logit(np.clip(probabilities, 1e-12, 1 - 1e-12))[:, None]
    slope = LogisticRegression(alpha=0).fit(log_odds, split.y_test).coef_.item() if len(columns) else np.nan
    return panel.count_features(split, columns) | {
        "error": log_loss(split.y_test, probabilities),
        "slope": slope,
        "absolute bias": abs(probabilities.mean() - split.y_test.mean()),
    }


def score_risks(split: Split, columns: np.ndarray, scores: np.ndarray) -> Result:
    """The error is 1 - Harrell's C."""
    events, times = split.y_test["event"], split.y_test["time"]
    outlives = (times > times[events, None]) | ((times == times[events, None]) & ~events)
    concordance = (1 + np.sign(scores[events, None] - scores)[outlives].mean()) / 2
    return panel.count_features(split, columns) | {"error": 1 - concordance}


def check_intervals(split: Split, selector: Any) -> Result:
    """Count the panel's true coefficients that their intervals cover, and its false positive intervals."""
    if split.coefficients is None:
        return {}
    path = PanelPath(selector.landscape_)
    low, high = path.estimate_coefficient_intervals(path.recommended.model)
    expected = split.coefficients[list(path.recommended.columns)]
    is_covered = (low <= expected) & (expected <= high)
    return {
        "false positives": np.sum(~is_covered[expected == 0]),
        "true features": np.count_nonzero(expected),
        "covered": np.sum(is_covered[expected != 0]),
    }


def evaluate_logistic_panel(split: Split) -> Result:
    selector = panel.fit_selector(split, LogisticRegression(), scoring="neg_log_loss")
    probabilities = selector.predict_proba(split.X_test)[:, 1]
    columns = selector.get_support(indices=True)
    return score_probabilities(split, columns, probabilities) | check_intervals(split, selector)


def evaluate_cox_panel(split: Split, scoring: str) -> Result:
    selector = panel.fit_selector(split, CoxRegression(), scoring=scoring)
    columns = selector.get_support(indices=True)
    return score_risks(split, columns, selector.predict(split.X_test)) | check_intervals(split, selector)


def evaluate_logistic_lasso(split: Split) -> Result:
    X, X_test = panel.standardize_split(split)
    lasso = panel.build_logistic_lasso().fit(X, split.y)
    return score_probabilities(split, np.flatnonzero(lasso.coef_), lasso.predict_proba(X_test)[:, 1])


def compute_cox_loss(X: np.ndarray, y: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Breslow's negative log partial likelihood and its gradient, for each column of `coefficients`.

    The rows must be sorted by time.
    """
    scores = X @ coefficients
    hazards = np.exp(scores)
    events = y["event"][:, None]
    risk_totals = np.cumsum(hazards[::-1], axis=0)[::-1][np.searchsorted(y["time"], y["time"])]
    last_tied_rows = np.searchsorted(y["time"], y["time"], side="right") - 1
    cumulative_hazards = np.cumsum(events / risk_totals, axis=0)[last_tied_rows]
    return (events * (np.log(risk_totals) - scores)).sum(axis=0), X.T @ (
        hazards * cumulative_hazards - events
    )


def fit_cox_lasso_path(X: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return (columns, penalties) coefficients, by accelerated proximal gradient descent."""
    step = 1 / (2 * y["event"].mean() * np.linalg.norm(X, 2) ** 2)
    coefficients = extrapolated = np.zeros((X.shape[1], len(penalties)))
    for iteration in range(MAX_ITERATIONS):
        descended = extrapolated - step * compute_cox_loss(X, y, extrapolated)[1]
        updated = np.sign(descended) * np.maximum(abs(descended) - step * len(X) * penalties, 0)
        extrapolated = updated + iteration / (iteration + 3) * (updated - coefficients)
        coefficients = updated
    return coefficients


def evaluate_cox_lasso(split: Split) -> Result:
    """Choose the penalty by the 5-fold cross-validated partial likelihood, as glmnet's `lambda.min`."""
    X, X_test = panel.standardize_split(split)
    order = np.argsort(split.y["time"])
    X, y = X[order], split.y[order]
    max_penalty = abs(compute_cox_loss(X, y, np.zeros((X.shape[1], 1)))[1]).max() / len(X)
    penalties = max_penalty * np.geomspace(0.95, 0.01, LASSO_PATH_LENGTH)
    losses = np.zeros(len(penalties))
    for train, _ in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y["event"]):
        path = fit_cox_lasso_path(X[train], y[train], penalties)
        losses += compute_cox_loss(X, y, path)[0] - compute_cox_loss(X[train], y[train], path)[0]
    coefficients = fit_cox_lasso_path(X, y, penalties[[losses.argmin()]])[:, 0]
    return score_risks(split, np.flatnonzero(coefficients), X_test @ coefficients)


COMPARISONS = {
    "logistic": Comparison(panel_tables.generate_risks, evaluate_logistic_panel, evaluate_logistic_lasso),
    "cox-likelihood": Comparison(
        panel_tables.generate_survival,
        partial(evaluate_cox_panel, scoring="neg_partial_likelihood_loss"),
        evaluate_cox_lasso,
    ),
    "cox-concordance": Comparison(
        panel_tables.generate_survival, partial(evaluate_cox_panel, scoring="concordance")
    ),
}

if __name__ == "__main__":
    panel.main(COMPARISONS, __doc__)
