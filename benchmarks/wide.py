"""Benchmark the wide strategies: errors on NIPS 2003 and other problems, and the cost of tuning."""

import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import tables
import wide_tables
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import svmselect
from svmselect import AutoSVC, TunedSVC, f_score, read_table
from svmselect.io.table import read_like

DATASETS = ("arcene", "dexter", "dorothea", "gisette", "madelon")
THRESHOLDS = dict(zip(DATASETS, (0.1, 0.015, 0.05, 0.01, 0.005), strict=True))
PUBLISHED_ERRORS = {  # Chen and Lin's validation BER, in percent
    "TunedSVC": (13.31, 11.67, 33.98, 2.10, 40.17),
    "FScoreSVC": (21.43, 8.00, 21.38, 1.80, 13.00),
    "ForestSVC": (21.43, 8.00, 12.51, 1.80, 13.00),
    "RadiusMarginSVC": (None, None, None, None, 7.50),
    "FisherSVC": (None,) * 5,
    "AutoSVC": (None,) * 5,
}
GRID = {"C": 2.0 ** np.arange(-5, 16, 2), "gamma": 2.0 ** np.arange(-15, 4, 2)}


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start_time = time.perf_counter()
    return function(*arguments), time.perf_counter() - start_time


def compute_error(model: Any, splits: list[wide_tables.Split]) -> float:
    """Return the mean balanced test error over `splits`, in percent."""
    return 100 * float(
        np.mean(
            [
                1 - balanced_accuracy_score(y_test, model.fit(X, y).predict(X_test))
                for X, y, X_test, y_test in splits
            ]
        )
    )


def load_challenge_split(data_directory: Path, name: str) -> wide_tables.Split | None:
    files = [
        next((data_directory / "nips2003" / name).glob(f"{name}_{part}.data*"), None)
        for part in ("train", "valid")
    ]
    if None in files:
        return None
    train = read_table(files[0])
    valid = read_like(files[1], train.schema)
    return train.X, train.y, valid.X, valid.y


def benchmark_challenge(data_directory: Path) -> None:
    splits = {name: split for name in DATASETS if (split := load_challenge_split(data_directory, name))}
    print(
        f"| validation BER, % (published); time | {' | '.join(splits).upper()} |\n|"
        + " --- |" * (len(splits) + 1)
    )
    counts = [(f_score(*split[:2]) >= THRESHOLDS[name]).sum() for name, split in splits.items()]
    print(f"| features at the published threshold | {' | '.join(map(str, counts))} |")
    for method, published_errors in PUBLISHED_ERRORS.items():
        cells = []
        for name, split in splits.items():
            error, seconds = time_call(compute_error, getattr(svmselect, method)(), [split])
            published_error = published_errors[DATASETS.index(name)]
            reference = f" ({published_error:.1f})" if published_error else ""
            cells.append(f"{error:.1f}{reference}; {seconds:.0f} s")
        print(f"| `{method}` | {' | '.join(cells)} |", flush=True)


def benchmark_seeds(data_directory: Path) -> None:
    print("| AutoSVC's validation BER, % | mean of five seeds | lowest | highest |\n|" + " --- |" * 4)
    errors = {
        name.upper(): [compute_error(AutoSVC(random_state=seed), [split]) for seed in range(5)]
        for name in DATASETS
        if (split := load_challenge_split(data_directory, name))
    }
    errors["mean of the sets"] = np.mean(list(errors.values()), axis=0)
    for name, row in errors.items():
        print(f"| {name} | {np.mean(row):.2f} | {min(row):.2f} | {max(row):.2f} |")


def benchmark_resources(data_directory: Path) -> None:
    print("| rows | features | classes | one core, s | expected, s | peak, MB | expected, MB |")
    print("|" + " --- |" * 7)
    for row_count, column_count, class_count in [
        (100, 600, 2),
        (171, 5748, 4),
        (2000, 500, 2),
        (9999, 50, 2),
    ]:
        X, y = make_classification(
            row_count, column_count, n_informative=10, n_classes=class_count, random_state=0
        )
        model = AutoSVC(n_jobs=1)
        expected = model.expected_work(X, y)
        tracemalloc.start()
        _, seconds = time_call(model.fit, X, y)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        figures = (
            f"{seconds:.1f} | {expected.seconds:.1f} | {peak_bytes / 1e6:.0f} | {expected.bytes / 1e6:.0f}"
        )
        print(f"| {row_count:,} | {column_count:,} | {class_count} | {figures} |", flush=True)


def search_precomputed_grid(X: np.ndarray, y: np.ndarray, folds: Any) -> None:
    distances = cdist(X, X, "sqeuclidean")
    for gamma in GRID["gamma"]:
        kernel = np.exp(-gamma * distances)
        for train, test in folds.split(X, y):
            train_kernel, test_kernel = kernel[np.ix_(train, train)], kernel[np.ix_(test, train)]
            for C in GRID["C"]:
                SVC(kernel="precomputed", C=C).fit(train_kernel, y[train]).predict(test_kernel)


def benchmark_grid(data_directory: Path) -> None:
    arcene, madelon = (load_challenge_split(data_directory, name)[:2] for name in ("arcene", "madelon"))
    medium_tables = tables.load_medium_tables(data_directory)
    alon = read_table(data_directory / "tables" / "alon.csv")
    cases = {name: medium_tables[name] for name in ("heart", "sonar", "breast cancer")} | {
        "alon": (alon.X, alon.y),
        "ARCENE": arcene,
    }
    cases["MADELON, 13 features, 1,000 rows"] = (
        madelon[0][:1000, np.argsort(-f_score(*madelon))[:13]],
        madelon[1][:1000],
    )
    print("| table | svmselect, s | GridSearchCV, s | ratio | precomputed kernels, s |\n|" + " --- |" * 5)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    ratios = []
    with threadpool_limits(1):
        for name, (X, y) in cases.items():
            scaled = MinMaxScaler().fit_transform(X)
            seconds = time_call(TunedSVC(cv=folds, n_jobs=1).fit, X, y)[1]
            reference_seconds = time_call(
                GridSearchCV(SVC(), GRID, scoring="balanced_accuracy", cv=folds).fit, scaled, y
            )[1]
            ratios.append(reference_seconds / seconds)
            print(
                (
                    f"| {name} | {seconds:.2f} | {reference_seconds:.1f} | {ratios[-1]:.0f} | "
                    f"{time_call(search_precomputed_grid, scaled, y, folds)[1]:.2f} |"
                ),
                flush=True,
            )
    print(f"| **geometric mean** | | | **{geometric_mean(ratios):.0f}** | |")


def benchmark_adaptive_search(data_directory: Path) -> None:
    alon = read_table(data_directory / "tables" / "alon.csv")
    print("| held-out BER, % | TunedSVC, grid | adaptive | FScoreSVC, grid | adaptive |\n|" + " --- |" * 5)
    errors_by_table = []
    fit_ratios = []
    for name, (X, y) in {**tables.load_medium_tables(data_directory), "alon": (alon.X, alon.y)}.items():
        folds = [
            fold
            for seed in range(3)
            for fold in StratifiedKFold(5, shuffle=True, random_state=seed).split(X, y)
        ]
        models = [
            estimator_class(search=search, scale="minmax")
            for estimator_class in (TunedSVC, svmselect.FScoreSVC)
            for search in ("grid", "adaptive")
        ]
        errors_by_table.append(
            [
                compute_error(model, [(X[train], y[train], X[test], y[test]) for train, test in folds])
                for model in models
            ]
        )
        fit_ratios += [models[1].n_fits_ / models[0].n_fits_, models[3].n_fits_ / models[2].n_fits_]
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in errors_by_table[-1])} |", flush=True)
    print(
        f"| mean | {' | '.join(f'{value:.1f}' for value in np.mean(errors_by_table, axis=0))} |\n\nMaximum "
        f"fits: {max(fit_ratios):.0%} of the grid's."
    )


def benchmark_other_problems(data_directory: Path, seed: int = 100) -> None:
    print("| held-out BER, % | tuned SelectKBest + SVC | AutoSVC |\n| --- | --- | --- |")
    errors_by_table = []
    for name, splits in wide_tables.generate_problems(data_directory, seed):
        pipeline = make_pipeline(
            VarianceThreshold(), StandardScaler(), SelectKBest(), SVC(class_weight="balanced")
        )
        parameter_grid = {
            "selectkbest__k": [5, 20, 80, 320],
            "svc__C": [0.1, 1, 10, 100],
            "svc__kernel": ["linear", "rbf"],
        }
        baseline = GridSearchCV(pipeline, parameter_grid, scoring="balanced_accuracy", n_jobs=-1)
        errors_by_table.append([compute_error(model, splits) for model in (baseline, AutoSVC())])
        print(f"| {name} | {errors_by_table[-1][0]:.1f} | {errors_by_table[-1][1]:.1f} |", flush=True)
    print("| mean | {:.1f} | {:.1f} |".format(*np.mean(errors_by_table, axis=0)))


def main() -> None:
    benchmarks = {
        "published": benchmark_challenge,
        "seeds": benchmark_seeds,
        "cost": benchmark_resources,
        "grid": benchmark_grid,
        "adaptive": benchmark_adaptive_search,
        "others": benchmark_other_problems,
    }
    parser = tables.build_parser(__doc__)
    parser.add_argument("part", nargs="?", default="published", choices=benchmarks)
    arguments = parser.parse_args()
    TunedSVC().fit(np.eye(4), [0, 0, 1, 1])  # Loads the kernels.
    benchmarks[arguments.part](arguments.data)


if __name__ == "__main__":
    main()
