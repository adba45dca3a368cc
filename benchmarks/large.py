"""Benchmark large searches: Monte Carlo accuracy, memory use and cluster overhead."""

import contextlib
import resource
import signal
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tables
from sklearn.svm import SVC

from svmselect import ExhaustiveSelector, MonteCarloSelector, analysis

UNSCALED_SVM = SVC(kernel="linear", C=5)


def time_fit(selector: Any, data: tables.Data, **fit_parameters: Any) -> tuple[Any, float]:
    start_time = time.perf_counter()
    return selector.fit(*data, **fit_parameters).landscape_, time.perf_counter() - start_time


def check_coverage(merged: pd.DataFrame, column: str, stderr_column: str) -> list[bool]:
    """Return whether each 95% CI contains the exact value. `merged` joins the exact and estimated tables."""
    return list(abs(merged[f"{column}_x"] - merged[f"{column}_y"]) <= 1.96 * merged[stderr_column] + 1e-9)


def benchmark_accuracy(data_directory: Path) -> None:
    """Compare 420,000 evaluations with the exhaustive search of 23 features, on six tables and five seeds."""
    covered: dict[str, list[bool]] = {
        "counts by score": [],
        "counts by size": [],
        "inclusion frequencies": [],
    }
    max_errors = []
    for data in tables.load_face_pairs(data_directory).values():
        exact = time_fit(ExhaustiveSelector(UNSCALED_SVM, n_jobs=1), data)[0]
        exact_inclusion = analysis.feature_table(exact)
        for seed in range(5):
            selector = MonteCarloSelector(UNSCALED_SVM, n_evaluations=420_000, random_state=seed, n_jobs=1)
            sampled = time_fit(selector, data)[0]
            cells = (
                exact.histogram().query("count >= 1000").merge(sampled.histogram(), "left", ["size", "score"])
            )
            totals = exact.totals().query("count >= 1000").merge(sampled.totals(), "left", "score")
            inclusion = exact_inclusion.merge(analysis.feature_table(sampled), on="feature")
            covered["counts by size"] += check_coverage(cells, "count", "stderr")
            covered["counts by score"] += check_coverage(totals, "count", "stderr")
            covered["inclusion frequencies"] += check_coverage(inclusion, "share", "share_stderr")
            max_errors.append(abs(totals["count_y"].fillna(0) / totals["count_x"] - 1).max())
    print(
        f"Largest error in a count of 1,000 or more: "
        f"median {np.median(max_errors):.0%}, max {max(max_errors):.0%}."
    )
    for kind, is_covered in covered.items():
        print(f"The 95% CIs cover {np.mean(is_covered):.1%} of the {kind}.")


def benchmark_wide_tables(data_directory: Path) -> None:
    """Sample 187 neurons, 500 features with three informative, and 5,000 with one informative pair."""
    data = tables.load_face_pairs(data_directory, "faces_187.csv")["faces 1 vs 2"]
    runs = []
    for seed in range(2):
        landscape, seconds = time_fit(MonteCarloSelector(UNSCALED_SVM, random_state=seed), data)
        runs.append(landscape.totals())
        print(f"187 features, seed {seed}: {seconds:.1f} s, converged: {landscape.converged}")
    merged = runs[0].merge(runs[1], on="score").dropna()
    overlaps = abs(merged["count_x"] - merged["count_y"]) <= 1.96 * (merged["stderr_x"] + merged["stderr_y"])
    print(f"The two seeds' intervals overlap at {overlaps.sum()} of {len(overlaps)} scores.")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 500))
    margin = X[:, [11, 222, 444]].sum(axis=1)
    rows = np.flatnonzero(abs(margin) > 0.5)[:60]
    selector = MonteCarloSelector(max_features=10, n_evaluations=300_000)
    landscape, seconds = time_fit(selector, (X[rows], margin[rows] > 0))
    print(f"Informative (11, 222, 444) among 500: found {landscape.best_columns} in {seconds:.1f} s")
    X, y = rng.normal(size=(60, 5000)), np.arange(60) % 2
    X[:, 4000] = X[:, 1000] + 0.3 * y + 0.05 * X[:, 4000]
    landscape, seconds = time_fit(selector, (X, y))
    print(f"Informative (1000, 4000) among 5,000: found {landscape.best_columns} in {seconds:.1f} s")


def benchmark_memory(_: Path) -> None:
    """Measure the memory for all triples of 700 features, and the journal for all pairs of 50,000."""
    rng = np.random.default_rng(0)
    y = np.arange(14) % 2
    X = rng.normal(0, 10, (14, 700)) + np.outer(y, rng.normal(0, 15, 700))
    landscape, seconds = time_fit(ExhaustiveSelector(UNSCALED_SVM, max_features=3), (X, y))
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{landscape.n_subsets:,} subsets in {seconds:.0f} s, with a peak of {peak_megabytes:.0f} MB")
    with tempfile.TemporaryDirectory() as checkpoint_directory:
        selector = ExhaustiveSelector(max_features=2, checkpoint=checkpoint_directory)
        threading.Timer(6, signal.raise_signal, [signal.SIGINT]).start()
        with contextlib.suppress(KeyboardInterrupt):
            selector.fit(rng.normal(size=(40, 50_000)), np.arange(40) % 2)
        size = sum(path.stat().st_size for path in Path(checkpoint_directory).glob("*.journal"))
    print(f"Pairs of 50,000 features, stopped early: a journal of {size / 1e6:.1f} MB")


def benchmark_cluster(data_directory: Path) -> None:
    """Time one thread, two threads, and two single-threaded Dask workers."""
    from distributed import Client, LocalCluster

    X, y = tables.load_face_pairs(data_directory, "faces_187.csv")["faces 1 vs 2"]
    X = X[:, X.mean(axis=0) > 2]
    serial_seconds, threaded_seconds = (
        time_fit(ExhaustiveSelector(UNSCALED_SVM, n_jobs=n_jobs), (X[:, :23], y))[1] for n_jobs in (1, 2)
    )
    print(
        f"2^23 subsets: one thread {serial_seconds:.1f} s, two threads {threaded_seconds:.1f} s: "
        f"{serial_seconds / threaded_seconds:.2f} times as fast"
    )
    local_seconds = time_fit(ExhaustiveSelector(UNSCALED_SVM, n_jobs=2), (X[:, :26], y))[1]
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as workers,
        Client(workers) as client,
    ):
        time_fit(ExhaustiveSelector(UNSCALED_SVM), (X[:, :20], y), client=client)
        start_time = time.process_time()
        time.sleep(5)
        idle_load = (time.process_time() - start_time) / 5
        start_time = time.process_time()
        remote_seconds = time_fit(ExhaustiveSelector(UNSCALED_SVM), (X[:, :26], y), client=client)[1]
        overhead = ((time.process_time() - start_time) / remote_seconds - idle_load) / 2
    print(
        f"2^26 subsets: two threads {local_seconds:.1f} s, two workers {remote_seconds:.1f} s: "
        f"{local_seconds / remote_seconds:.0%} of the speed"
    )
    print(
        f"The client and scheduler spent {1000 * overhead:.1f} ms over idle for each second of a worker, "
        f"so they can saturate {1 / overhead:.0f} cores."
    )


def main() -> None:
    benchmarks = {
        "accuracy": benchmark_accuracy,
        "wide": benchmark_wide_tables,
        "memory": benchmark_memory,
        "cluster": benchmark_cluster,
    }
    parser = tables.build_parser(__doc__)
    parser.add_argument("part", choices=benchmarks)
    arguments = parser.parse_args()
    ExhaustiveSelector(UNSCALED_SVM).fit(np.eye(4), [0, 0, 1, 1])  # Loads the kernels.
    benchmarks[arguments.part](arguments.data)


if __name__ == "__main__":
    main()
