"""Reference SVM solutions from a general QP solver. This module shares no code with the package."""

import clarabel
import numpy as np
from scipy import sparse

SIGN_TOLERANCE = 1e-4  # The reference solution cannot decide the sign of a smaller value.


def fit_svm(Z, signs, costs):
    """Return (weights, bias) of the soft-margin SVM, with the bias in the middle of its optimal interval."""
    row_count, column_count = Z.shape
    # Solving for the weights times each column's magnitude keeps badly scaled tables well conditioned.
    magnitudes = np.maximum(abs(Z).max(axis=0), 1)
    slacks = -sparse.eye(row_count)
    margins = -signs[:, None] * np.c_[Z / magnitudes, np.ones(row_count)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-14
    solution = clarabel.DefaultSolver(
        sparse.diags(np.r_[magnitudes**-2.0, np.zeros(row_count + 1)], format="csc"),
        np.r_[np.zeros(column_count + 1), costs],
        sparse.bmat([[margins, slacks], [None, slacks]], "csc"),
        np.r_[-np.ones(row_count), np.zeros(row_count)],
        [clarabel.NonnegativeConeT(2 * row_count)],
        settings,
    ).solve()
    weights = np.array(solution.x[:column_count]) / magnitudes
    breakpoints = signs - Z @ weights
    order = np.argsort(breakpoints)
    slopes = np.cumsum(costs[order]) - costs[signs > 0].sum()
    tolerance = 1e-9 * costs.sum()
    return weights, (
        breakpoints[order][slopes > -tolerance][0] + breakpoints[order][slopes > tolerance][0]
    ) / 2


def compute_objective(Z, signs, costs, weights, bias):
    return weights @ weights / 2 + costs @ np.maximum(0, 1 - signs * (Z @ weights + bias))


def scale_columns(X, train, method):
    spreads = {
        "none": np.ones(X.shape[1]),
        "standard": X[train].std(axis=0),
        "minmax": np.ptp(X[train], axis=0),
    }
    return (X - X[train].mean(axis=0)) / np.where(np.ptp(X[train], axis=0) > 0, spreads[method], 1)


def embed_gaussian(Z, gamma):
    """Return points whose inner products are the Gaussian kernel of `Z`."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-gamma * ((Z[:, None] - Z[None]) ** 2).sum(axis=2)))
    return eigenvectors * np.sqrt(eigenvalues.clip(0))


def compute_row_costs(y, C, is_balanced):
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    return C * (len(y) / len(counts) / counts[labels] if is_balanced else np.ones(len(y)))


def compute_held_out_values(X, y, folds, C=1.0, scale="standard", is_balanced=True, gamma=None):
    """Return binary decision values, in the order in which `folds` holds the rows out."""
    signs = np.where(y == y.max(), 1.0, -1.0)
    costs = compute_row_costs(y, C, is_balanced)
    values = []
    for train, test in folds:
        Z = scale_columns(X, train, scale)
        Z = embed_gaussian(Z, gamma) if gamma else Z
        weights, bias = fit_svm(Z[train], signs[train], costs[train])
        values.append(Z[test] @ weights + bias)
    return np.concatenate(values)


def assert_same_signs(values, expected):
    """Compare the signs where `values` is not NaN and the reference `expected` is decisive."""
    is_comparable = (abs(expected) > SIGN_TOLERANCE) & ~np.isnan(values)
    np.testing.assert_array_equal(np.sign(values[is_comparable]), np.sign(expected[is_comparable]))
