"""Wide problems other than the challenge's: images, gene expression, interactions and rare classes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import StratifiedKFold, train_test_split

from svmselect import read_table

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # X_train, y_train, X_test, y_test


def _split_rows(X: np.ndarray, y: np.ndarray, train_count: int, seed: int) -> list[Split]:
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=train_count, stratify=y, random_state=seed
    )
    return [(X_train, y_train, X_test, y_test)]


def generate_problems(data_directory: Path, seed: int) -> Iterator[tuple[str, list[Split]]]:
    rng = np.random.default_rng(seed)
    pixels, digits = load_digits(return_X_y=True)
    shuffled_pixels = rng.permuted(np.tile(pixels, 8), axis=0)
    yield (
        "digits among shuffled pixels, odd or even",
        _split_rows(np.c_[pixels, shuffled_pixels], digits % 2, 300, seed),
    )
    yield (
        "digits among shuffled pixels, 10 classes",
        _split_rows(np.c_[pixels, shuffled_pixels], digits, 300, seed),
    )
    gisette = read_table(data_directory / "nips2003" / "gisette" / "gisette_valid.data.gz")
    yield "GISETTE's validation images", _split_rows(gisette.X, gisette.y, 400, seed)
    alon = read_table(data_directory / "tables" / "alon.csv")
    folds = StratifiedKFold(5, shuffle=True, random_state=seed).split(alon.X, alon.y)
    yield (
        "colon gene expression",
        [(alon.X[train], alon.y[train], alon.X[test], alon.y[test]) for train, test in folds],
    )
    y = np.arange(1500) % 2
    modules = np.repeat(rng.normal(size=(1500, 100)), 20, axis=1)
    log_expression = (
        0.7 * modules
        + rng.normal(size=(1500, 2000))
        + np.outer(y, 0.8 * (rng.random(2000) < 0.02))
        + rng.normal(size=2000)
    )
    yield "simulated expression", _split_rows(np.exp(log_expression), y, 100, seed)
    X = rng.normal(size=(1500, 1000))
    yield (
        "a product of two features",
        _split_rows(X, X[:, 7] * X[:, 500] + 0.1 * rng.normal(size=1500) > 0, 300, seed),
    )
    yield "a sphere in five features", _split_rows(X, (X[:, 10:15] ** 2).sum(axis=1) > 4.35, 400, seed)
    X, y = make_classification(
        2000, 500, n_informative=5, n_redundant=10, n_clusters_per_class=8, class_sep=1.5, random_state=seed
    )
    yield "clusters on a cube's corners", _split_rows(X, y, 600, seed)
    X, y = make_classification(
        4000, 1000, n_informative=10, n_redundant=10, weights=[0.92], class_sep=1.5, random_state=seed
    )
    yield "a rare class", _split_rows(X, y, 500, seed)
