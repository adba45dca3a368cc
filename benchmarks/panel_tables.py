"""Train and test tables for the panel benchmark.

Each generator has a development family, on which the panel's constants were chosen, and a held-out family
with other real tables, correlations, sizes and class ratios.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from sklearn.model_selection import StratifiedKFold

from svmselect import read_table

type Data = tuple[np.ndarray, np.ndarray]

TEST_ROW_COUNT = 2000
DEVELOPMENT_STUDIES = (
    *("Song2020", "Arita2018", "Ahn2021", "Granata2021", "Lu2019", "Ramella2018"),
    *("singh", "west", "khan"),
)
SURVIVAL_DTYPE = [("event", bool), ("time", float)]


class Split(NamedTuple):
    """A training table and its test rows. `coefficients` are the true ones, if the table is simulated."""

    kind: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    coefficients: np.ndarray | None = None
    groups: np.ndarray | None = None
    max_features: int | None = None


@cache
def read_classes(path: Path, target: str | None = None) -> Data:
    """Return the complete columns of a file, and its class codes."""
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            X, y = arrays["X"].astype(float), arrays["y"]
    else:
        table = read_table(path, target)
        X = table.X.toarray() if sparse.issparse(table.X) else table.X
        y = table.y
    return X[:, np.isfinite(X).all(axis=0)], np.unique(y, return_inverse=True)[1]


@cache
def load_varying_digits() -> Data:
    pixels, digits = load_digits(return_X_y=True)
    return pixels[:, pixels.std(axis=0) > 2], digits


def read_basalts(directory: Path, *, take_logs: bool) -> Data:
    X, y = read_classes(directory / "tables" / "basalts.csv", "Class")
    return np.log(X[:, (X > 0).all(axis=0)]) if take_logs else X, y


def read_binary_tables(directory: Path, is_development: bool) -> list[Data]:
    if is_development:
        names = ("heart_scale", "sonar.csv", "ionosphere.arff")
        return [
            *(read_classes(directory / "tables" / name) for name in names),
            *(
                read_classes(directory / "wide" / f"{name}.csv.gz", "Target")
                for name in ("Song2020", "Lu2019")
            ),
            read_classes(directory / "wide" / "singh.npz"),
            load_breast_cancer(return_X_y=True),
            load_varying_digits(),
        ]
    return [
        read_classes(directory / "tables" / "parkinsons.data", "status"),
        read_classes(directory / "tables" / "dataR2.csv", "Classification"),
        read_classes(directory / "tables" / "alon.csv"),
        read_classes(directory / "wide" / "WORC-Lipo.csv.gz", "Target"),
        read_classes(directory / "wide" / "Head-Neck-Radiomics-HN1.csv.gz", "Target"),
        read_classes(directory / "wide" / "gravier.npz"),
        read_basalts(directory, take_logs=True),
        load_wine(return_X_y=True),
    ]


def sample_classes(data: Data, rng: np.random.Generator, column_count: int, class_sizes: list[int]) -> Split:
    """Sample columns, classes and training rows. The other rows of those classes are the test rows."""
    X, y = data
    classes = rng.permutation(y.max() + 1)[: len(class_sizes)]
    parts = []
    for label, size in zip(classes, class_sizes, strict=True):
        rows = rng.permutation(np.flatnonzero(y == label))
        parts.append(np.split(rows, [min(size, int(0.7 * len(rows)))]))
    train, test = map(np.concatenate, zip(*parts, strict=True))
    X = X[:, rng.permutation(X.shape[1])[:column_count]]
    codes = np.searchsorted(np.sort(classes), y)
    return Split("real", X[train], codes[train], X[test], codes[test])


def split_rows(kind: str, X: np.ndarray, y: np.ndarray, row_count: int, coefficients: np.ndarray) -> Split:
    return Split(kind, X[:row_count], y[:row_count], X[row_count:], y[row_count:], coefficients)


def build_covariance(is_development: bool, column_count: int, correlation: float) -> np.ndarray:
    """Return an autoregressive matrix for development, and else one with blocks of four columns."""
    indices = np.arange(column_count)
    if is_development:
        return correlation ** abs(indices[:, None] - indices)
    return np.maximum(np.eye(column_count), correlation * (indices[:, None] // 4 == indices // 4))


def sample_coefficients(rng: np.random.Generator, covariance: np.ndarray, nonzero_count: int) -> np.ndarray:
    """Return sparse coefficients whose linear score has unit variance."""
    coefficients = np.zeros(len(covariance))
    values = rng.choice([-1, 1], nonzero_count) * rng.uniform(0.6, 1.4, nonzero_count)
    coefficients[rng.permutation(len(covariance))[:nonzero_count]] = values
    return coefficients / np.sqrt(coefficients @ covariance @ coefficients)


def sample_normal_rows(rng: np.random.Generator, covariance: np.ndarray, row_count: int) -> np.ndarray:
    return rng.standard_normal((row_count, len(covariance))) @ np.linalg.cholesky(covariance).T


def simulate_classes(is_development: bool, rng: np.random.Generator, class_sizes: list[int]) -> Split:
    """Simulate Gaussian classes, of which each but the first has a sparse discriminant."""
    covariance = build_covariance(is_development, int(rng.integers(9, 12)), rng.choice([0, 0.55]))
    test_labels = np.arange(TEST_ROW_COUNT) % len(class_sizes)
    y = np.r_[np.repeat(np.arange(len(class_sizes)), class_sizes), test_labels]
    nonzero_count = rng.choice([2, 4] if is_development else [2, 3]) // (1 + (len(class_sizes) > 2))
    coefficients = np.zeros((len(class_sizes), len(covariance)))
    for row in coefficients[1:]:
        row[:] = rng.uniform(1.6, 2.8) * sample_coefficients(rng, covariance, nonzero_count)
    X = sample_normal_rows(rng, covariance, len(y)) + (coefficients @ covariance)[y]
    return split_rows("simulated", X, y, sum(class_sizes), coefficients.sum(axis=0))


def generate_two_classes(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    row_counts = (20, 40, 100) if is_development else (24, 50, 90)
    for row_count, data in product(row_counts, read_binary_tables(directory, is_development)):
        minority_size = round(row_count * rng.choice([0.35, 0.5]))
        class_sizes = [minority_size, row_count - minority_size]
        yield sample_classes(data, rng, int(rng.integers(9, 12)), class_sizes)
        yield simulate_classes(is_development, rng, class_sizes)


def generate_several_classes(
    directory: Path, is_development: bool, rng: np.random.Generator
) -> Iterator[Split]:
    if is_development:
        real_tables = [load_varying_digits(), read_classes(directory / "wide" / "khan.npz")]
    else:
        breast_tissue = read_classes(directory / "tables" / "BreastTissue.xls", "Class")
        real_tables = [read_basalts(directory, take_logs=True), breast_tissue]
    for class_count, class_size in product((3, 4), (10, 25)):
        for data in real_tables:
            yield sample_classes(data, rng, 9, [class_size] * class_count)
        yield simulate_classes(is_development, rng, [class_size] * class_count)


def generate_many_rows(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    """Yield tables of 200 to 800 rows. The raw basalt concentrations are very skewed."""
    if is_development:
        names = ("ionosphere.arff", "heart_scale")
        real_tables = [read_classes(directory / "tables" / name) for name in names]
        real_tables += [load_breast_cancer(return_X_y=True), load_varying_digits()]
    else:
        real_tables = [read_basalts(directory, take_logs=True)] * 2
    basalts, settings = read_basalts(directory, take_logs=False)
    real_tables.append((basalts[:, int(is_development) :: 2], settings))
    for data in real_tables:
        yield sample_classes(data, rng, 9, [200, 200])
    for data in real_tables[-2:]:
        yield sample_classes(data, rng, 8, [120] * 3)
    for class_size in (120, 400):
        yield simulate_classes(is_development, rng, [class_size] * 2)


def generate_many_features(
    directory: Path, is_development: bool, rng: np.random.Generator
) -> Iterator[Split]:
    """Yield tables with more subsets than the panel weights, so that it works from a sample."""
    real_tables = [data for data in read_binary_tables(directory, is_development) if data[0].shape[1] >= 40]
    for index in rng.permutation(len(real_tables))[:2]:
        yield sample_classes(real_tables[index], rng, 15, [20, 20])
        yield sample_classes(real_tables[index], rng, 40, [20, 20])._replace(max_features=3)
    for kind in ("diffuse", "pair"):
        yield simulate_signal(kind, 15, 40, rng)
    split = simulate_classes(is_development, rng, [20, 20])
    X, X_test = (np.c_[rows, rng.normal(size=(len(rows), 6))][:, -15:] for rows in (split.X, split.X_test))
    yield Split("simulated", X, split.y, X_test, split.y_test)


def generate_groups(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    """Yield tables in which each subject has several noisy replicates."""
    for subject_count, replicate_count, noise_fraction in product((20, 40), (3, 6), (0.05, 0.4)):
        split = simulate_classes(is_development, rng, [subject_count // 2] * 2)
        groups = np.repeat(np.arange(subject_count), replicate_count)
        X, X_test = (
            rows + np.sqrt(noise_fraction) * rng.normal(size=rows.shape)
            for rows in (split.X[groups], split.X_test)
        )
        yield split._replace(X=X, y=split.y[groups], X_test=X_test, groups=groups)


def generate_outliers(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    """Yield tables in which 2% of the values have gross errors, or whose columns are log-normal."""
    for class_size, error_scale in product((15, 40, 120), (10, 100, 0)):
        split = simulate_classes(is_development, rng, [class_size] * 2)
        X = np.vstack([split.X, split.X_test])
        X += error_scale * rng.normal(size=X.shape) * (rng.random(X.shape) < 0.02)
        X, X_test = np.split(X if error_scale else np.exp(X), [len(split.y)])
        yield split._replace(kind="gross errors" if error_scale else "log-normal", X=X, X_test=X_test)


def simulate_signal(kind: str, column_count: int, row_count: int, rng: np.random.Generator) -> Split:
    """Simulate "noise", one "marker", a "pair" that is only informative jointly, or a "diffuse" signal."""
    y = np.arange(row_count + TEST_ROW_COUNT // 2) % 2
    X = rng.standard_normal((len(y), column_count), np.float32)
    informative_count = {"noise": 0, "marker": 1, "pair": 2, "diffuse": 2 * column_count // 3}[kind]
    columns = rng.permutation(column_count)[:informative_count]
    if kind == "pair":
        X[:, columns] += 5 * rng.normal(size=(len(y), 1)) + np.outer(y, [2.5, -2.5])
    elif kind != "noise":
        X[:, columns] += y[:, None] * (3.5 if kind == "marker" else 2.5) / np.sqrt(len(columns))
    is_informative = np.isin(np.arange(column_count), columns)
    return split_rows(f"{kind} in {column_count}", X, y, row_count, 1.0 * is_informative)


def generate_extremes(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    for kind, row_count in product(("noise", "marker", "pair", "diffuse"), (30, 100)):
        yield simulate_signal(kind, 11, row_count, rng)
    yield simulate_signal("marker", 2000, 40, rng)._replace(max_features=1)
    yield simulate_signal("marker", 60, 40, rng)._replace(max_features=2)
    yield simulate_signal("pair", 60, 40, rng)._replace(max_features=2)
    for class_sizes in ([92, 8], [285, 15]):
        yield simulate_classes(is_development, rng, class_sizes)._replace(kind="rare class")


def generate_nonlinear(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    """Yield tables for a Gaussian kernel."""
    for class_size in (20, 50):
        real_tables = read_binary_tables(directory, is_development)
        for index in rng.permutation(len(real_tables))[:3]:
            yield sample_classes(real_tables[index], rng, 8, [class_size] * 2)
        X = rng.normal(size=(2 * class_size + TEST_ROW_COUNT, 8))
        for kind, scores in (("ring", np.hypot(X[:, 0], X[:, 1]) - 1.2), ("xor", X[:, 0] * X[:, 1])):
            y = (scores + rng.normal(0, 0.25, len(X)) > 0).astype(int)
            yield split_rows(kind, X, y, 2 * class_size, 1.0 * (np.arange(8) < 2))
        split = simulate_classes(is_development, rng, [class_size] * 2)
        yield split._replace(max_features=4)
    yield simulate_signal("marker", 500, 40, rng)._replace(max_features=1)


def generate_regressions(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    """Yield real and simulated regressions. A real table without a target predicts a random column."""
    if is_development:
        diabetes = np.column_stack(load_diabetes(return_X_y=True))
        real_tables = [(diabetes, -1), (load_breast_cancer().data, None), (load_varying_digits()[0], None)]
    else:
        prostate = pd.read_csv(directory / "tables" / "prostate.data", sep="\t", index_col=0)
        prostate = prostate.drop(columns="train").to_numpy(float)
        real_tables = [
            (prostate, -1),
            (read_basalts(directory, take_logs=True)[0], None),
            (load_wine().data, None),
        ]
    for row_count, (table, target_column) in product((25, 50, 120, 300), real_tables):
        rows = rng.permutation(table)
        column = rng.integers(rows.shape[1]) if target_column is None else target_column
        X = rng.permutation(np.delete(rows, column, axis=1), axis=1)[:, :11]
        train_count = min(row_count, int(0.7 * len(X)))
        yield Split(
            "real", X[:train_count], rows[:train_count, column], X[train_count:], rows[train_count:, column]
        )
        covariance = build_covariance(is_development, 11, rng.choice([0, 0.6]))
        coefficients = sample_coefficients(rng, covariance, rng.choice([2, 4] if is_development else [3, 5]))
        X = sample_normal_rows(rng, covariance, row_count + TEST_ROW_COUNT)
        y = X @ coefficients + rng.normal(size=len(X)) * np.sqrt(1 / rng.uniform(0.45, 0.92) - 1)
        yield split_rows("simulated", X, y, row_count, coefficients)


def generate_risks(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    """Yield tables whose test rows have the event rate of the training rows."""
    for X, y in read_binary_tables(directory, is_development):
        rows = rng.permutation(np.flatnonzero(np.isin(y, rng.permutation(y.max() + 1)[:2])))
        X = X[rows][:, rng.permutation(X.shape[1])[:11]]
        y = (y[rows] == y[rows].max()).astype(int)
        train_count = int(0.6 * len(rows))
        yield Split("real", X[:train_count], y[:train_count], X[train_count:], y[train_count:])
    for row_count, event_rate in ((50, 0.5), (100, 0.3), (200, 0.4), (200, 0.1), (500, 0.05), (500, 0.3)):
        covariance = build_covariance(is_development, 11, rng.choice([0, 0.55]))
        coefficients = rng.uniform(1, 2.2) * sample_coefficients(rng, covariance, rng.integers(2, 5))
        X = sample_normal_rows(rng, covariance, row_count + TEST_ROW_COUNT)
        y = sample_events(rng, X @ coefficients, event_rate)
        yield split_rows(f"{row_count} rows, {event_rate:.0%}", X, y, row_count, coefficients)


def sample_events(rng: np.random.Generator, scores: np.ndarray, event_rate: float) -> np.ndarray:
    intercept = brentq(lambda value: expit(scores + value).mean() - event_rate, -20, 20)
    return (rng.random(len(scores)) < expit(scores + intercept)).astype(int)


def generate_survival(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    for name, row_count in product(("pbc", "gbsg2", "whas500"), (100, 200)):
        table = pd.read_csv(directory / "survival" / f"{name}.csv").sample(frac=1, random_state=rng)
        y = np.array(list(zip(table["event"], table["time"], strict=True)), SURVIVAL_DTYPE)
        covariates = table.drop(columns=["event", "time", "los"], errors="ignore").dropna(axis=1)
        X = rng.permutation(pd.get_dummies(covariates, drop_first=True).to_numpy(float), axis=1)[:, :11]
        yield Split(name, X[:row_count], y[:row_count], X[row_count:], y[row_count:])
    for row_count, censoring_scale in product((60, 150, 400), (0.5, 2)):
        covariance = build_covariance(is_development, 11, rng.choice([0, 0.55]))
        coefficients = rng.uniform(0.6, 1.4) * sample_coefficients(rng, covariance, rng.integers(2, 5))
        X = sample_normal_rows(rng, covariance, row_count + TEST_ROW_COUNT // 2)
        event_times = rng.exponential(np.exp(-X @ coefficients))
        censoring_times = rng.exponential(censoring_scale, len(X))
        y = np.empty(len(X), SURVIVAL_DTYPE)
        y["event"] = event_times <= censoring_times
        y["time"] = np.minimum(event_times, censoring_times)
        yield split_rows("simulated", X, y, row_count, coefficients)


def generate_wide_studies(directory: Path, is_development: bool, rng: np.random.Generator) -> Iterator[Split]:
    """Yield five folds of each radiomics or microarray study."""
    for path in sorted((directory / "wide").iterdir()):
        name = path.name.partition(".")[0]
        if (name in DEVELOPMENT_STUDIES) == is_development:
            X, y = read_classes(path, "Target")
            for train, test in StratifiedKFold(5, shuffle=True, random_state=rng.integers(2**31)).split(X, y):
                yield Split(name, X[train], y[train], X[test], y[test])
