"""Ridge regression on every subset: whole fits against batched NumPy, and two large searches."""

import argparse
import resource
import time
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmselect import ExhaustiveSelector

SCORING = "neg_mean_squared_error"
FEATURE_COUNT = 24
RIDGE = make_pipeline(StandardScaler(), Ridge())


def simulate_table(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return correlated columns, of which four are informative, and a target."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    return X, X[:, :4] @ [1, -1, 0.5, 0.5] + rng.normal(size=row_count)


def time_fit(X: np.ndarray, y: np.ndarray, estimator: Any = RIDGE, **options: Any) -> tuple[float, Any]:
    """Return the seconds of a whole fit with the default predictor, and its landscape."""
    selector = ExhaustiveSelector(estimator, scoring=SCORING, **options)
    start_time = time.perf_counter()
    selector.fit(X, y)
    return time.perf_counter() - start_time, selector.landscape_


def time_numpy(
    X: np.ndarray, y: np.ndarray, cv: Any, landscape: Any, sample_size: int = 4000
) -> tuple[float, float]:
    """Return the seconds per subset of `numpy.linalg.solve` on the Gram matrices, and the maximum error.

    The subsets are a uniform sample, in batches of one size. Computing the Gram matrices is not timed.
    """
    grams = []
    for train, test in cv.split(X):
        rows = np.c_[StandardScaler().fit(X[train]).transform(X), y - y[train].mean()]
        grams.append((rows[train].T @ rows[train] + np.eye(rows.shape[1]), rows[test].T @ rows[test]))
    sample = landscape.space.draw_sample(sample_size, np.random.default_rng(0))
    columns = landscape.space.order[sample.items.clip(0, X.shape[1] - 1)]
    errors = np.zeros(sample_size)
    start_time = time.perf_counter()
    for size in np.unique(sample.counts):
        batch = sample.counts == size
        batch_columns = columns[batch, :size]
        submatrix = (batch_columns[:, :, None], batch_columns[:, None, :])
        for training, held_out in grams:
            weights = np.linalg.solve(training[submatrix], training[batch_columns, -1:])
            gradients = held_out[submatrix] @ weights - 2 * held_out[batch_columns, -1:]
            errors[batch] += held_out[-1, -1] + (weights * gradients).sum(axis=(1, 2))
    seconds = time.perf_counter() - start_time
    return seconds / sample_size, abs(-errors / len(y) / landscape.score_subsets(sample) - 1).max()


def time_fits() -> None:
    """Time all subsets of FEATURE_COUNT features, on one core."""
    print("| rows | folds | fit, s | svmselect, ns | NumPy, µs | ratio | worst difference |")
    print("|" + " --- |" * 7)
    for row_count, fold_count in (
        (50, 5),
        (50, 10),
        (500, 5),
        (500, 10),
        (50_000, 5),
        (50_000, 10),
        (50, 50),
    ):
        X, y = simulate_table(row_count, FEATURE_COUNT)
        cv = LeaveOneOut() if fold_count == row_count else KFold(fold_count)
        seconds, landscape = time_fit(X, y, cv=cv, n_jobs=1)
        subset_seconds = seconds / landscape.n_subsets
        numpy_seconds, difference = time_numpy(X, y, cv, landscape)
        print(
            f"| {row_count:,} | {fold_count} | {seconds:.1f} | {1e9 * subset_seconds:.0f} | "
            f"{1e6 * numpy_seconds:.1f} | {numpy_seconds / subset_seconds:.0f} | {difference:.0e} |",
            flush=True,
        )


def time_degenerate_tables() -> None:
    """Time least squares with 5 folds on one core, on tables that need more precision than float64."""
    X, y = simulate_table(100, 18)
    cases = {
        "ordinary": (X, y),
        "a column twice": (np.c_[X[:, 1:], X[:, 1]], y),
        "a target without noise": (X, X[:, 0] - X[:, 1]),
        "two columns that agree to four digits": (np.c_[X[:, 1:], X[:, 1] + 1e-4 * X[:, 0]], y),
        "two columns that agree to six digits": (np.c_[X[:, 1:15], X[:, 1] + 1e-6 * X[:, 0]], y),
        "10 rows, 15 columns": (X[:10, :15], y[:10]),
    }
    print("| table | µs a subset |\n| --- | --- |")
    for name, data in cases.items():
        time_fit(data[0][:, [0, 1, -1]], data[1], LinearRegression(), cv=5)  # Compiles the kernels.
        seconds, landscape = time_fit(*data, LinearRegression(), cv=5, n_jobs=1)
        print(f"| {name} | {1e6 * seconds / landscape.n_subsets:.2f} |", flush=True)


def time_large_searches() -> None:
    """Time searches that store a summary, with 5 folds on two cores."""
    for row_count, column_count, max_size in ((50, 40, 8), (500, 30, 30)):
        seconds, landscape = time_fit(
            *simulate_table(row_count, column_count), max_features=max_size, cv=5, n_jobs=2
        )
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{row_count} x {column_count}, up to {max_size} features: {landscape.n_subsets:,} subsets in "
            f"{seconds:.1f} s; peak so far {peak_megabytes:.0f} MB",
            flush=True,
        )


def main() -> None:
    parts = {"fits": time_fits, "degenerate": time_degenerate_tables, "large": time_large_searches}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    time_fit(*simulate_table(50, 15))  # Loads the kernels.
    part()


if __name__ == "__main__":
    main()
