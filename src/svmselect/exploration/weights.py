"""The weights of the good subsets, their principal components, and their clusters."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances, silhouette_score
from threadpoolctl import threadpool_limits

from svmselect.landscape.base import Landscape
from svmselect.landscape.space import FeatureSubsets
from svmselect.models.base import list_class_pairs

MAX_SAMPLED_SUBSETS = 2000
MAX_CLUSTERS = 8
MIN_CLUSTERED_SUBSETS = 8
COMPONENT_COUNT = 4
SILHOUETTE_SAMPLE_SIZE = 800
MIN_SILHOUETTE = 0.4
MIN_GAIN_OVER_GAUSSIAN = 0.1  # In silhouette.
MIN_GAIN_OVER_FEWER_CLUSTERS = 0.02
MIN_VARIANCE = 0.02  # Unit vectors that vary less all point the same way.


def has_weights(landscape: Landscape) -> bool:
    return landscape.problem.scorer.fit_weights(landscape.space.to_column_subsets(landscape.best)) is not None


def sample_weights(landscape: Landscape, within: float, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of a sample of good subsets, and their weights as (subsets, outputs, columns).

    An absent column has NaN. If the model has no weights, a present column has 1.
    """
    subsets = landscape.space.to_column_subsets(
        landscape.find_good(within).sample.take_subsets(slice(max_count))
    )
    indicators = FeatureSubsets(subsets.columns, subsets.sizes).to_indicator_matrix(
        len(landscape.problem.names)
    )
    columns = np.unique(indicators.indices)
    fits = landscape.problem.scorer.fit_weights(subsets)
    is_present = indicators[:, columns].toarray()[:, None] > 0
    return columns, np.where(is_present, 1.0 if fits is None else fits.weights, np.nan)


def weights(landscape: Landscape, within: float = 0.0, most: int = MAX_SAMPLED_SUBSETS) -> pd.DataFrame:
    """Refit the good subsets on all rows, and tabulate their weights.

    Parameters
    ----------
    landscape : Landscape
    within : float
        A subset is good if its score is at most this far below the best.
    most : int
        If there are more good subsets than this, the rows are a uniform sample.

    Returns
    -------
    DataFrame
        One row for each subset, in scaled units, with NaN for an absent feature. A positive weight favours
        the later class. With more than two classes, the columns are (pair of classes, feature).
    """
    columns, values = sample_weights(landscape, within, most)
    names = pd.Index([landscape.problem.names[column] for column in columns], dtype=object)
    if values.shape[1] > 1:
        classes = landscape.problem.data.target.class_labels
        pairs = [f"{classes[first]} vs {classes[second]}" for first, second in list_class_pairs(len(classes))]
        names = pd.MultiIndex.from_product([pairs, names])
    return pd.DataFrame(values.reshape(len(values), -1), columns=names)


@dataclass(frozen=True)
class Clusters:
    """The clusters of a sample of good subsets.

    Attributes
    ----------
    weights : DataFrame
        As from `analysis.weights`.
    components : ndarray of shape (subset_count, 4)
        The principal components of the weight vectors, after scaling those to length 1.
    explained : ndarray of shape (4,)
        Each component's fraction of the variance.
    labels : ndarray of shape (subset_count,)
        1 for the largest cluster, and so on. All are 0 if there are no clusters.
    table : DataFrame
        For each `cluster`: its `share` of the subsets, the `features` with the largest weights, those with
        `more` and `less` weight than in the other clusters, and a `representative` subset.
    silhouette : float
    """

    weights: pd.DataFrame
    components: np.ndarray
    explained: np.ndarray
    labels: np.ndarray
    table: pd.DataFrame
    silhouette: float

    @property
    def n_clusters(self) -> int:
        return len(self.table)


def _run_k_means(points: np.ndarray, cluster_count: int, seed: int) -> tuple[np.ndarray, float]:
    """Return the labels, and the silhouette of the first rows, which are a random sample."""
    labels = KMeans(cluster_count, n_init=3, random_state=seed).fit_predict(points)
    sample_labels = labels[:SILHOUETTE_SAMPLE_SIZE]
    if len(set(sample_labels)) < cluster_count:
        return labels, 0.0
    distances = pairwise_distances(points[:SILHOUETTE_SAMPLE_SIZE])
    return labels, float(silhouette_score(distances, sample_labels, metric="precomputed"))


def _find_clusters(points: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
    """Return the k-means labels with the best silhouette, if it exceeds that of a matched Gaussian."""
    best_labels = np.zeros(len(points), int)
    best_silhouette = 0.0
    if len(points) < MIN_CLUSTERED_SUBSETS or points.var(axis=0).sum() < MIN_VARIANCE:
        return best_labels, best_silhouette
    gaussian = np.random.default_rng(seed).normal(size=points[:SILHOUETTE_SAMPLE_SIZE].shape) * points.std(
        axis=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        for cluster_count in range(2, min(MAX_CLUSTERS, len(points) // 4) + 1):
            labels, silhouette = _run_k_means(points, cluster_count, seed)
            is_better = silhouette > max(MIN_SILHOUETTE, best_silhouette + MIN_GAIN_OVER_FEWER_CLUSTERS)
            if (
                is_better
                and silhouette > _run_k_means(gaussian, cluster_count, seed)[1] + MIN_GAIN_OVER_GAUSSIAN
            ):
                best_labels = 1 + np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
                best_silhouette = silhouette
    return best_labels, best_silhouette


def _characterize_cluster(
    vectors: np.ndarray, names: pd.Index, is_member: np.ndarray
) -> list[tuple[str, ...]]:
    """Return the features with the largest weights, and those with more and less weight than elsewhere."""
    mean_squares = pd.DataFrame(vectors**2).groupby(is_member).mean().T.groupby(names).sum()
    inside = mean_squares[True].sort_values(ascending=False)
    contrasts = (mean_squares[True] ** 0.5 - mean_squares[False] ** 0.5).sort_values()
    contrasts = contrasts[contrasts.abs() >= contrasts.abs().max() / 2]
    return [
        tuple(inside.index[inside >= inside.iloc[0] / 4][:6]),
        tuple(contrasts.index[contrasts > 0][::-1][:3]),
        tuple(contrasts.index[contrasts < 0][:3]),
    ]


def clusters(landscape: Landscape, within: float = 0.0, most: int = MAX_SAMPLED_SUBSETS) -> Clusters:
    """Find the principal components of the good subsets' weights, and their clusters, if there are any.

    Parameters
    ----------
    landscape, within, most
        As for `weights`.

    Returns
    -------
    Clusters
    """
    weight_table = weights(landscape, within, most)
    subsets = landscape.find_good(within).sample
    vectors = np.nan_to_num(weight_table.to_numpy())
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    points = np.zeros((len(vectors), COMPONENT_COUNT))
    explained = np.zeros(COMPONENT_COUNT)
    if vectors.var(axis=0).sum() > 1e-12:
        component_count = min(COMPONENT_COUNT, *vectors.shape)
        pca = PCA(component_count, random_state=landscape.problem.seed)
        points[:, :component_count] = pca.fit_transform(vectors)
        explained[:component_count] = pca.explained_variance_ratio_
    labels, silhouette = _find_clusters(points, landscape.problem.seed)
    rows = []
    for label in range(1, labels.max() + 1):
        members = np.flatnonzero(labels == label)
        distances = np.linalg.norm(points[members] - points[members].mean(axis=0), axis=1)
        central = subsets.take_subsets(members[distances <= np.median(distances)])
        representative = landscape.get_features(central.to_lists()[central.counts.argmin()])
        features = _characterize_cluster(vectors, weight_table.columns.get_level_values(-1), labels == label)
        rows.append((label, len(members) / len(labels), *features, representative))
    table = pd.DataFrame(rows, columns=["cluster", "share", "features", "more", "less", "representative"])
    return Clusters(weight_table, points, explained, labels, table, silhouette)
