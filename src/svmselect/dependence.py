"""Detect dependent rows from the features: exact copies, technical replicates and serial dependence."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components
lazy from sklearn.neighbors import NearestNeighbors

from svmselect.cross_validation import has_time_blocks
from svmselect.dataset import Dataset
from svmselect.errors import format_count
from svmselect.models.base import Matrix

MIN_SUBJECT_COUNT = 6  # Fewer clusters are levels of a factor, not subjects.
COLUMN_BLOCK_COUNT = 4
DIGEST_COLUMN_COUNT = 24  # Enough to show quickly that most tables have no copies.
MAX_INSPECTED_COLUMNS = 256
MAX_DISCRETE_LEVELS = 10
MIN_DISCRETE_COLUMNS = 32  # Fewer discrete columns form clusters of their own.
MAX_REPLICATE_COUNT = 32
PROBE_ROW_COUNT = 300
# Each rule is (max diameter / distance to the nearest other row, min fraction of rows in such clusters).
REPLICATE_RULES = ((0.25, 0.3), (0.5, 0.5), (0.8, 0.8))
MIN_PAIRED_FRACTION = 0.9  # Of rows in looser clusters of two. Larger clusters are rarer by chance.
MIN_AUTOCORRELATION = 0.3
MIN_SORTED_FRACTION = 0.9  # Of a sort key's steps; the rest are restarts within a primary key.
MIN_RESTART_STEP = 0.25  # In ranks. A series with a trend has smaller reversals.


def _sample_columns(X: Matrix) -> np.ndarray:
    """Return a dense sample of the columns; of a sparse matrix, the densest ones."""
    columns = np.random.default_rng(0).permutation(X.shape[1])
    if sparse.issparse(X):
        columns = columns[np.argsort(-(X != 0).sum(axis=0)[columns], kind="stable")]
    values: Any = X[:, np.sort(columns[:MAX_INSPECTED_COLUMNS])]
    return np.asarray(values.toarray() if sparse.issparse(values) else values, float)


def _compute_digests(values: np.ndarray) -> np.ndarray:
    """Return a weighted sum of each row, which is equal for equal rows."""
    with np.errstate(all="ignore"):
        return (values * np.sqrt(np.pi + np.arange(values.shape[1]))).sum(axis=1)


def _hash_blocks(X: Matrix) -> np.ndarray:
    """Hash each row's values in each block of the non-constant columns. A zero or NaN hashes to 0."""
    entries = sparse.coo_array(X if sparse.issparse(X) else _sample_columns(X), dtype=float)
    row_count, column_count = entries.shape
    is_present = (entries.data < 0) | (entries.data > 0)
    rows, columns = (indices[is_present] for indices in entries.coords)
    values = entries.data[is_present]
    hashes = pd.util.hash_array(values.view(np.uint64) ^ pd.util.hash_array(columns))
    is_varying = np.bincount(columns[~pd.Index(hashes).duplicated()], minlength=column_count) > 1
    is_varying |= np.bincount(columns, minlength=column_count) % row_count > 0
    varying_count = max(1, int(is_varying.sum()))
    block_count = min(varying_count, COLUMN_BLOCK_COUNT)
    block_by_column = (np.cumsum(is_varying) - 1) * block_count // varying_count
    block_hashes = np.zeros((row_count, block_count), np.uint64)
    np.add.at(block_hashes, (rows, block_by_column[columns] % block_count), hashes)
    # Rows that hold only one category's indicator match too easily to be copies.
    is_uninformative = np.bincount(rows, is_varying[columns] * (1 + (values != 1)), row_count) < 2
    block_hashes[is_uninformative] = 0
    return block_hashes


def _find_patterns(X: Matrix) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each row's pattern index, whether it may be a copy, and how many repeats chance may explain.

    Rows that match by chance come with many near matches, which differ in one block of columns only.
    Copies do not, so the count of near matches bounds the count of patterns that repeat by chance.
    """
    block_hashes = _hash_blocks(X)
    is_informative = block_hashes.any(axis=1)
    patterns = pd.factorize(block_hashes.sum(axis=1))[0]
    distinct = block_hashes[np.unique(patterns, return_index=True)[1]]
    if len(distinct) < MIN_SUBJECT_COUNT:
        return patterns, is_informative, np.inf
    near_match_counts = [pd.Index(distinct.sum(axis=1) - block).duplicated().sum() for block in distinct.T]
    # In a small discrete table, a few matches can occur with no near match.
    is_discrete = not _find_continuous_columns(_sample_columns(X)[:PROBE_ROW_COUNT]).any()
    return patterns, is_informative, 3 * float(np.median(near_match_counts) + is_discrete)


def _join_groups(groups: Any, clusters: np.ndarray) -> np.ndarray | None:
    """Merge the groups that share a cluster. Return None if every cluster lies in one group already."""
    rows = np.arange(len(clusters))
    codes = rows if groups is None else pd.factorize(np.asarray(groups).ravel(), use_na_sentinel=False)[0]
    first_rows, cluster_by_row = np.unique(clusters, return_index=True, return_inverse=True)[1:]
    linked_codes = codes[first_rows[cluster_by_row]]
    if np.array_equal(codes, linked_codes):
        return None
    links = sparse.coo_array((np.ones(len(rows)), (codes, linked_codes)), (codes.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][codes].astype(int)


def group_copies(X: Matrix, groups: Any = None) -> tuple[np.ndarray | None, int]:
    """Put the exact copies of each row in one group, unless chance explains the matches.

    Parameters
    ----------
    X : ndarray or sparse array of shape (row_count, column_count)
        It may hold NaN.
    groups : array-like of shape (row_count,), optional
        Groups that share a copied row are merged.

    Returns
    -------
    groups : ndarray or None
        The given `groups` if they keep all copies together already.
    copy_count : int
        The number of rows that copy an earlier row, or 0 if `groups` is unchanged.
    """
    if (
        not sparse.issparse(X)
        and pd.Index(_compute_digests(np.nan_to_num(X[:, :DIGEST_COLUMN_COUNT]))).is_unique
    ):
        return groups, 0
    patterns, is_informative, chance_limit = _find_patterns(X)
    if np.sum(np.bincount(patterns, is_informative) > 1) <= chance_limit:
        return groups, 0
    clusters = np.where(is_informative, patterns, -1 - np.arange(len(patterns)))
    joined = _join_groups(groups, clusters)
    return (groups, 0) if joined is None else (joined, len(clusters) - len(np.unique(clusters)))


def find_shared_rows(training_X: Matrix, test_X: Matrix) -> np.ndarray:
    """Return whether each row of `test_X` copies a row of `training_X`, beyond what chance explains."""
    parts = [training_X, test_X]
    is_sparse = any(map(sparse.issparse, parts))
    X = sparse.vstack(list(map(sparse.csr_array, parts)), "csr") if is_sparse else np.vstack(parts)
    patterns, is_informative, chance_limit = _find_patterns(X)
    training_patterns, test_patterns = np.split(patterns, [training_X.shape[0]])
    is_shared = np.isin(test_patterns, training_patterns) & is_informative[len(training_patterns) :]
    return is_shared & (len(np.unique(test_patterns[is_shared])) > chance_limit)


def _rank_columns(X: Matrix) -> np.ndarray:
    """Return the ranks, from 0 to 1, in a sample of the columns. A missing value gets the middle rank."""
    return np.nan_to_num(pd.DataFrame(_sample_columns(X)).rank(pct=True).to_numpy(), nan=0.5)


def _find_continuous_columns(values: np.ndarray) -> np.ndarray:
    level_counts = 1 + (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0)
    return level_counts > min(MAX_DISCRETE_LEVELS, len(values) // 2)


def _satisfies_replicate_rule(isolation: np.ndarray) -> bool:
    return any(np.mean(isolation < ratio) >= fraction for ratio, fraction in REPLICATE_RULES)


def _cluster_replicates(ranks: np.ndarray) -> np.ndarray | None:
    """Return each distinct row's cluster, if many rows lie in small clusters far from all other rows."""
    row_count = len(ranks)
    max_size = min(MAX_REPLICATE_COUNT, row_count // MIN_SUBJECT_COUNT)
    if max_size < 2:
        return None
    index = NearestNeighbors(n_neighbors=max_size + 1).fit(ranks)
    if row_count > 10 * PROBE_ROW_COUNT:  # A fast necessary condition usually skips the full search.
        distances = index.kneighbors(ranks[:: row_count // PROBE_ROW_COUNT])[0] + 1e-12
        if not _satisfies_replicate_rule((distances[:, 1:-1] / distances[:, 2:]).min(axis=1)):
            return None
    distances, neighbours = index.kneighbors(ranks)
    set_hashes = np.cumsum(pd.util.hash_array(np.arange(row_count))[neighbours], axis=1)
    isolation = np.ones(row_count)
    sizes = np.ones(row_count, int)
    has_regular_size = False
    for size in range(2, max_size + 1):
        # A cluster is `size` rows that all have the same `size` nearest rows, themselves included.
        codes = pd.factorize(set_hashes[:, size - 1])[0]
        diameters = np.zeros(row_count)
        separations = np.full(row_count, np.inf)
        np.maximum.at(diameters, codes, distances[:, size - 1])
        np.minimum.at(separations, codes, distances[:, size] + 1e-12)
        ratios = (diameters / separations)[codes]
        is_clustered = np.bincount(codes)[codes] == size
        has_regular_size |= is_clustered.mean() >= max(0.5, MIN_PAIRED_FRACTION * 2 / size)
        is_better = is_clustered & (ratios < isolation)
        isolation[is_better] = ratios[is_better]
        sizes[is_better] = size
    if not (has_regular_size or _satisfies_replicate_rule(isolation)):
        return None
    rows, positions = np.nonzero(np.arange(max_size + 1) < sizes[:, None])
    links = sparse.coo_array((np.ones(len(rows)), (rows, neighbours[rows, positions])), (row_count,) * 2)
    return connected_components(links, directed=False)[1]


def _group_replicates(data: Dataset, ranks: np.ndarray) -> np.ndarray | None:
    """Return groups that keep technical replicates together, or None if `data.groups` needs no change."""
    is_continuous = _find_continuous_columns(ranks)
    ranks = ranks if np.sum(~is_continuous) >= MIN_DISCRETE_COLUMNS else ranks[:, is_continuous]
    first_rows, patterns = np.unique(_compute_digests(ranks), return_index=True, return_inverse=True)[1:]
    if (clusters := _cluster_replicates(ranks[first_rows])) is None:
        return None
    if (strata := data.target.get_strata()) is not None:
        cluster_counts = pd.Series(clusters[patterns]).groupby(strata).nunique()
        if cluster_counts.median() < 2:  # The clusters are well-separated classes.
            return None
    return _join_groups(data.groups, clusters[patterns])


def _compute_autocorrelations(values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Return the lag-1 autocorrelation of each column's residuals, or 0 if `covariates` determine it."""
    residuals = values - covariates @ np.linalg.lstsq(covariates, values)[0]
    return (residuals[1:] * residuals[:-1]).sum(axis=0) / ((residuals**2).sum(axis=0) + 1e-9)


def _find_sort_keys(ranks: np.ndarray) -> np.ndarray:
    """Return whether each column is monotonic, apart from a few restarts."""
    steps = np.diff(ranks, axis=0)
    steps *= np.where(np.sign(steps).sum(axis=0) < 0, -1, 1)
    is_sorted = (steps > 0).sum(axis=0) >= MIN_SORTED_FRACTION * (steps != 0).sum(axis=0)
    return is_sorted & ~((steps < 0) & (steps > -MIN_RESTART_STEP)).any(axis=0)


def _is_series(data: Dataset, ranks: np.ndarray, order: np.ndarray, may_be_sorted: bool) -> bool:
    """Return whether neighbouring subjects in `order` are more alike than classes and sorting explain."""
    rows = np.argsort(order, kind="stable")
    rows = rows[~pd.Index(data.subjects[rows]).duplicated()]
    ranks = ranks[rows]
    is_continuous = _find_continuous_columns(ranks)
    if not is_continuous.any():
        return False
    response = _rank_columns(data.target.compute_working_response()[rows])
    strata = data.target.get_strata()
    intercept = np.ones((len(rows), 1))
    covariates = intercept if strata is None else np.eye(strata.max() + 1)[strata[rows]]
    keys = np.hstack([response, ranks])
    is_key = may_be_sorted & _find_sort_keys(keys)
    covariates = np.hstack([covariates, keys[:, is_key], keys[:, is_key] ** 2])
    is_inspected = is_continuous & ~is_key[response.shape[1] :]
    if not is_inspected.any():
        return False
    autocorrelations = _compute_autocorrelations(ranks[:, is_inspected], covariates)
    standard_error = 1 / np.sqrt(len(rows))
    threshold = max(MIN_AUTOCORRELATION, 2 * standard_error)
    if autocorrelations.mean() > threshold:
        return True
    # One autocorrelated column among many suffices for a spurious fit, if the target is autocorrelated too.
    margin = np.sqrt(2 * np.log(len(autocorrelations))) * standard_error
    is_target_serial = (_compute_autocorrelations(response, intercept) > threshold) & ~is_key[
        : response.shape[1]
    ]
    return bool(is_target_serial.any() and autocorrelations.max() > threshold + margin)


def detect_dependence(data: Dataset, candidate_order: np.ndarray | None = None) -> tuple[Dataset, list[str]]:
    """Find rows that are not independent, and record them in `groups` and `order`.

    Parameters
    ----------
    data : Dataset
        Given groups are merged where they share copies or replicates. A given order is kept.
    candidate_order : ndarray of shape (row_count,), optional
        Each row's rank by a date column. It is tried before the order of the rows in `data`.

    Returns
    -------
    data : Dataset
    notes : list of str
        One sentence for each kind of dependence that changed `data`.
    """
    notes = []
    groups, copy_count = group_copies(data.X, data.groups)
    if copy_count:
        data = replace(data, groups=groups)
        copies = format_count(copy_count, "row is a copy of another", "rows are copies of others")
        notes.append(f"{copies}; the copies of a row stay in one fold.")
    ranks = _rank_columns(data.X)
    if (groups := _group_replicates(data, ranks)) is not None:
        data = replace(data, groups=groups)
        notes.append(
            f"The {len(data):,} rows look like technical replicates of {data.subject_count:,} samples; "
            "the replicates of a sample stay in one fold."
        )
    if data.order is not None:
        return data, notes
    for order, description in ((candidate_order, "date order"), (np.arange(len(data)), "the table's order")):
        if order is not None and _is_series(data, ranks, order, may_be_sorted=order is not candidate_order):
            data = replace(data, order=np.asarray(order))
            consequence = (
                "folds are contiguous, and the permutation test keeps neighbouring rows together"
                if has_time_blocks(data)
                else "the groups overlap in time, so folds follow them and no permutation test is valid"
            )
            note = f"The features are autocorrelated in {description}, so the rows are treated as a series"
            return data, [*notes, f"{note}: {consequence}."]
    return data, notes
