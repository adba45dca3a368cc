"""Feature rankings. Each maps training rows, class indices and a seed to one importance per column."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
lazy from sklearn import config_context
lazy from sklearn.ensemble import RandomForestClassifier
lazy from sklearn.utils.validation import check_X_y

from svmselect.errors import InputError
from svmselect.models.base import Matrix
from svmselect.models.kernel import (
    compute_inner_products,
    compute_mean_squared_distance,
    compute_squared_distances,
)
from svmselect.preprocessing import (
    compute_centred_squares,
    compute_column_bounds,
    compute_ranges,
    round_to_power_of_two,
    scale_columns,
    standardize_columns,
    to_dense,
)
from svmselect.selection.wide.least_squares import solve_least_squares_svms

SEPARATING_SCORE = 1e300  # The F-score of a column that is constant within each class, but not overall.
MEAN_TOLERANCE = 4e-16  # The relative rounding error of a mean.
MAX_FOREST_COLUMNS = 1024
FOREST_TREE_COUNT = 200
MAX_INTERACTION_COLUMNS = 4096
MAX_RELIEF_ROWS = 2000
MAX_RIDGE_ROWS = 1000
RIDGE_ITERATION_COUNT = 2
RIDGE_C = 2.0
PRODUCT_BLOCK_SIZE = 64  # Columns per block, so that their products fit in the cache.


def argsort_descending(importances: np.ndarray) -> np.ndarray:
    return np.argsort(-importances, kind="stable")


def sample_balanced_rows(labels: np.ndarray, max_row_count: int, seed: int) -> np.ndarray:
    """Return sorted row indices, drawn evenly from the classes. Two rows per class are always kept."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    rank_in_class = np.empty(len(labels), int)
    for label in np.unique(labels):
        rank_in_class[labels[shuffled] == label] = np.arange(np.count_nonzero(labels == label))
    row_count = max(max_row_count, np.count_nonzero(rank_in_class < 2))
    return np.sort(shuffled[np.argsort(rank_in_class, kind="stable")[:row_count]])


def to_canonical_format(X: Any) -> Matrix:
    """Convert sparse `X` to a CSR array without duplicate entries. Dense `X` is returned unchanged."""
    if not sparse.issparse(X):
        return X
    X = sparse.csr_array(X, copy=not X.has_canonical_format)
    X.sum_duplicates()
    return X


def _compute_class_moments(rows: Matrix, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and centred sums of squares of `rows * factors`. Dense `rows` are overwritten."""
    if not isinstance(rows, np.ndarray):
        return compute_centred_squares(scale_columns(rows, factors))
    rows *= factors
    origin = rows[0].copy()  # Subtracting a row avoids cancellation in columns with a large offset.
    rows -= origin
    offsets, squares = compute_centred_squares(rows)
    return origin + offsets, squares


def compute_f_scores(X: Matrix, labels: np.ndarray) -> np.ndarray:
    """Compute `f_score` for a validated array or CSR array.

    Do not reorder the operations. Their rounding breaks ties between columns, and a random forest samples
    columns by index, so another order acts as another seed.
    """
    classes, class_sizes = np.unique(labels, return_counts=True)
    rows_by_class = [X[labels == label] for label in classes]
    minima, maxima = np.stack([compute_column_bounds(rows) for rows in rows_by_class], axis=1)
    ranges = compute_ranges(minima.min(axis=0), maxima.max(axis=0))
    factors = (ranges > 0) / round_to_power_of_two(ranges)
    means, squares = np.stack([_compute_class_moments(rows, factors) for rows in rows_by_class], axis=1)
    differences = means - means[0]
    differences[abs(differences) <= MEAN_TOLERANCE * abs(means[0])] = 0
    between = ((differences - class_sizes @ differences / class_sizes.sum()) ** 2).sum(axis=0)
    variances = squares / np.maximum(class_sizes - 1, 1)[:, None]
    within = (variances * (compute_ranges(minima, maxima) > 0)).sum(axis=0)
    scores = np.where(between > 0, SEPARATING_SCORE, 0.0)
    np.divide(between, within, out=scores, where=within > between / SEPARATING_SCORE)
    # A constant column must rank below a varying one whose class means are equal.
    return np.where(within > 0, np.maximum(scores, np.finfo(float).tiny), scores)


def f_score(X: Any, y: Any) -> np.ndarray:
    """Compute Chen and Lin's F-score of each feature. It can be used as `SelectKBest(f_score)`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
        Class labels, with at least two classes.

    Returns
    -------
    ndarray of shape (n_features,)
        sum((class mean - overall mean)^2) / sum(class variance), with unbiased variances.

    Examples
    --------
    >>> f_score([[0, 5], [1, 5], [4, 5], [5, 5]], [0, 0, 1, 1])
    array([8., 0.])
    """
    X, y = check_X_y(X, y, accept_sparse="csr", dtype=float)
    if len(np.unique(y)) < 2:
        raise InputError("`y` has only one class; at least two are needed.")
    return compute_f_scores(to_canonical_format(X), y)


def rank_by_ridge(Z: Matrix, labels: np.ndarray, seed: int) -> np.ndarray:
    """Rank scaled columns by their weights in an iteratively reweighted linear least-squares SVM.

    Iterating to convergence would give the lasso (Grandvalet 1998). Stopping early keeps correlated columns.
    """
    rows = sample_balanced_rows(labels, MAX_RIDGE_ROWS, seed)
    Z = Z[rows]
    importances = np.ones(Z.shape[1])
    for _ in range(RIDGE_ITERATION_COUNT):
        weighted = scale_columns(Z, np.sqrt(importances))
        gram = compute_inner_products(weighted, weighted)
        gram /= compute_mean_squared_distance(gram) / 2
        coefficients = solve_least_squares_svms(gram, labels[rows], [RIDGE_C], balanced=True)[0, :, :-1]
        importances *= np.linalg.norm(coefficients @ Z, axis=0)
        importances /= importances.max() or 1.0
    return importances


def _filter_by_f_score(X: Matrix, labels: np.ndarray, feature_count: int) -> tuple[np.ndarray, ...]:
    """Return the top `feature_count` columns, their dense values and negative importances by F-score."""
    order = argsort_descending(compute_f_scores(X, labels))
    return order[:feature_count], to_dense(X[:, order[:feature_count]]), -1.0 - np.argsort(order)


def rank_by_forest(X: Matrix, labels: np.ndarray, seed: int) -> np.ndarray:
    """Rank the columns with the highest F-scores by a random forest's importances (Chen and Lin 2006)."""
    columns, Z, importances = _filter_by_f_score(X, labels, MAX_FOREST_COLUMNS)
    forest = RandomForestClassifier(FOREST_TREE_COUNT, class_weight="balanced_subsample", random_state=seed)
    Z = (Z - Z[0]) / round_to_power_of_two(np.ptp(Z, axis=0))  # The trees round to float32.
    with config_context(assume_finite=True, skip_parameter_validation=True):  # Each tree would validate.
        importances[columns] = forest.fit(Z, labels).feature_importances_
    return importances


def _standardize_and_clip(Z: np.ndarray) -> np.ndarray:
    return np.clip(standardize_columns(Z), -3, 3).astype(np.float32)


def _build_contrasts(labels: np.ndarray) -> np.ndarray:
    """Return a one-versus-rest contrast of unit norm per class, or a single contrast for two classes."""
    indicators = np.eye(labels.max() + 1)[labels].T[int(labels.max() == 1) :]
    centred = indicators - indicators.mean(axis=1, keepdims=True)
    return (centred / np.linalg.norm(centred, axis=1, keepdims=True)).astype(np.float32)


def _compute_max_product_scores(features: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """For each row of `features`, return the largest squared z-score of its product with another row."""
    weighted = features * contrast
    squares = features * features * abs(contrast)
    max_scores = np.zeros(len(features), np.float32)
    for start in range(0, len(features), PRODUCT_BLOCK_SIZE):
        block = slice(start, start + PRODUCT_BLOCK_SIZE)
        variances = squares[block] @ squares[start:].T
        variances += 1e-6
        scores = weighted[block] @ features[start:].T
        scores *= scores
        scores /= variances
        np.fill_diagonal(scores, 0)
        np.maximum(max_scores[block], scores.max(axis=1), out=max_scores[block])
        np.maximum(max_scores[start:], scores.max(axis=0), out=max_scores[start:])
    return max_scores


def rank_by_products(X: Matrix, labels: np.ndarray, seed: int) -> np.ndarray:
    """Rank each column by the largest squared z-score of itself, its square, or its product with another.

    The squares and the products are penalised for multiple testing.
    """
    columns, Z, importances = _filter_by_f_score(X, labels, MAX_INTERACTION_COLUMNS)
    Z = _standardize_and_clip(Z)
    squares = _standardize_and_clip(Z * Z)
    features = np.ascontiguousarray(Z.T)
    max_scores = np.zeros(len(columns))
    for contrast in _build_contrasts(labels):
        product_scores = _compute_max_product_scores(features, contrast) - 2 * np.log(len(columns))
        scores = [(contrast @ Z) ** 2, (contrast @ squares) ** 2 - 2, product_scores]
        max_scores = np.max([max_scores, *scores], axis=0)
    importances[columns] = max_scores
    return importances


def _compute_relief_margins(Z: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return, per column, the squared distance to the nearest misses minus that to the nearest hits."""
    distances = compute_squared_distances(Z, Z)
    np.fill_diagonal(distances, np.inf)
    class_sizes = np.bincount(labels)
    neighbour_count = int(np.clip(class_sizes.min() // 5, 1, 20))
    graph = np.zeros(distances.shape, np.float32)
    for label in np.flatnonzero(class_sizes > neighbour_count):
        rows = np.flatnonzero(labels == label)
        nearest = rows[np.argpartition(distances[:, rows], neighbour_count - 1)[:, :neighbour_count]]
        weights = np.where(labels == label, -1.0, 1 / (len(class_sizes) - 1)) / class_sizes[labels]
        np.put_along_axis(graph, nearest, weights[:, None], axis=1)
    return (graph.sum(axis=0) + graph.sum(axis=1)) @ (Z * Z) - 2 * np.einsum("ij,ij->j", Z, graph @ Z)


def rank_by_relief(X: Matrix, labels: np.ndarray, seed: int) -> np.ndarray:
    """Rank by ReliefF with recursive elimination, which detects interactions of any order."""
    columns, Z, importances = _filter_by_f_score(X, labels, MAX_INTERACTION_COLUMNS)
    rows = np.random.default_rng(seed).permutation(len(Z))[:MAX_RELIEF_ROWS]
    Z = _standardize_and_clip(Z[rows])
    remaining = np.arange(len(columns))
    while True:
        remaining = remaining[argsort_descending(_compute_relief_margins(Z[:, remaining], labels[rows]))]
        importances[columns[remaining]] = 1 / (4 + np.arange(len(remaining)))
        if len(remaining) <= 8:
            return importances
        remaining = remaining[: max(8, len(remaining) * 6 // 10)]


RANKERS: dict[str, Callable[[Matrix, np.ndarray, int], np.ndarray]] = {
    "none": lambda X, labels, seed: np.ones(X.shape[1]),
    "F-score": lambda X, labels, seed: compute_f_scores(X, labels),
    "ridge": rank_by_ridge,
    "forest": rank_by_forest,
    "products": rank_by_products,
    "Relief": rank_by_relief,
}


def estimate_ranking_bytes(X: Matrix) -> int:
    """Estimate the peak memory of one ranking of `X`."""
    row_count, column_count = X.shape
    dense_size = row_count * min(column_count, MAX_INTERACTION_COLUMNS)
    return 32 * (X.size + dense_size) + 16 * min(row_count, MAX_RELIEF_ROWS) ** 2
