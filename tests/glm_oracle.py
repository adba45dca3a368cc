"""Slow, direct implementations of Cox regression, and helpers for the tests of the Newton solver."""

import numpy as np
from scipy.special import logsumexp

from svmselect.dataset import Dataset, build_target
from svmselect.metrics import get_metric
from svmselect.solvers.problems import ColumnSubsets


def build_subsets(column_lists):
    sizes = np.array([len(columns) for columns in column_lists])
    padded = [[*columns, *[0] * (sizes.max() - len(columns))] for columns in column_lists]
    return ColumnSubsets(np.array(padded, int), sizes, np.zeros(len(sizes) + 1, int))


def draw_column_lists(column_count, subset_count, seed=0):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, column_count + 1, subset_count)
    return [rng.permutation(column_count)[:size].tolist() for size in sizes]


def build_scorer(learner, X, y, folds, metric_name, **target_options):
    names = tuple(map(str, range(X.shape[1])))
    data = Dataset(X, build_target(learner.task, y, **target_options), names)
    return learner.build_scorer(data, folds, get_metric(metric_name))


def build_survival_array(events, times):
    return np.array(list(zip(events, times, strict=True)), [("status", bool), ("days", float)])


def make_survival_data(row_count=60, column_count=4, seed=0, time_step=0.1):
    """Return columns in different units, of which the first two raise the hazard, and tied times."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    event_times = rng.exponential(np.exp(-X[:, 0] - 0.5 * X[:, 1]))
    censoring_times = rng.exponential(2, row_count)
    times = np.ceil(np.minimum(event_times, censoring_times) / time_step)
    return X * rng.uniform(1, 50, column_count) + 10, build_survival_array(
        event_times < censoring_times, times
    )


def list_risk_sets(y):
    """List each event's row, with the weight of every row in its Efron risk set."""
    risk_sets = []
    for time in np.unique(y["days"][y["status"]]):
        is_tied = y["status"] & (y["days"] == time)
        for rank, row in enumerate(np.flatnonzero(is_tied)):
            risk_sets.append((row, (y["days"] >= time) - is_tied * rank / is_tied.sum()))
    return risk_sets


def compute_log_partial_likelihood(scores, y):
    return sum(
        scores[row] - logsumexp(scores[weights > 0], b=weights[weights > 0])
        for row, weights in list_risk_sets(y)
    )


def fit_cox(Z, y, alpha):
    """Return the coefficients and the Hessian, from half steps of Newton's method and then full ones."""
    coefficients = np.zeros(Z.shape[1])
    risk_sets = list_risk_sets(y)
    for step_size in [0.5] * 8 + [1] * 8:
        gradient = -alpha * coefficients
        hessian = alpha * np.eye(Z.shape[1])
        for row, weights in risk_sets:
            probabilities = weights * np.exp(Z @ coefficients)
            probabilities /= probabilities.sum()
            centred = Z - probabilities @ Z
            gradient += centred[row]
            hessian += (centred.T * probabilities) @ centred
        coefficients += step_size * np.linalg.solve(hessian, gradient)
    assert abs(gradient).max() < 1e-9
    return coefficients, hessian


def count_concordance(scores, y):
    """Return the concordant and the comparable pairs of Harrell's C."""
    concordant = comparable = 0
    for first in np.flatnonzero(y["status"]):
        for second in range(len(y)):
            if (y["days"][second], not y["status"][second]) > (y["days"][first], False):
                comparable += 1
                concordant += (1 + np.sign(round(scores[first] - scores[second], 9))) / 2
    return np.array([concordant, comparable])
