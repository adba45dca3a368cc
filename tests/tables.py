"""Small tables for tests."""

import numpy as np

KINDS = ("signal", "noise", "binary", "levels", "duplicates", "collinear", "constant", "scales", "outliers")


def make_informative_data(
    row_count=24, column_count=5, informative_columns=(0,), shift=4.0, seed=0, class_count=2
):
    y = np.arange(row_count) % class_count
    X = np.random.default_rng(seed).normal(size=(row_count, column_count))
    X[:, list(informative_columns)] += shift * y[:, None]
    return X, y


def make_degenerate_data(kind, row_count, column_count, positive_fraction, seed):
    """Return a table of one of KINDS, with about `positive_fraction` of the rows in class 1."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(row_count) < max(3, round(positive_fraction * row_count))).astype(int)
    X = rng.normal(size=(row_count, column_count))
    if kind != "noise":
        X += y[:, None] * rng.normal(size=column_count)
    if kind == "binary":
        X = 1.0 * (X > 0.3)
    elif kind == "levels":
        X = X.round()
    elif kind == "duplicates":
        X[row_count // 2 :] = X[rng.integers(0, row_count // 2, row_count - row_count // 2)]
    elif kind == "collinear":
        X[:, -1], X[:, -2] = 2 * X[:, 0], X[:, 0] - X[:, 1]
    elif kind == "constant":
        X[:, 0], X[:, -1] = 7.1, np.arange(row_count) == 2
    elif kind == "scales":
        X *= 10.0 ** rng.integers(-3, 6, column_count)
    elif kind == "outliers":
        X = np.exp(2 * X)
    return X, y
