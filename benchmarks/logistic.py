"""Time the logistic search on one core, against LIBLINEAR's C solver on the same subsets and folds."""

import argparse
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.svm import _liblinear

from svmselect import read_table
from svmselect.cross_validation import Splitter
from svmselect.dataset import Dataset, build_target
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.scores import score_range
from svmselect.learners.base import Learner
from svmselect.learners.logistic import LogisticLearner
from svmselect.selection.subset_search import SearchSelector

RANGE_COUNT = 12  # Ranges of consecutive subsets, at random ranks of the search.
ROWS_PER_RANGE = 100_000  # Subsets times rows.
PEER_SUBSET_COUNT = 48
LIBLINEAR_LOGISTIC = 0  # The solver type L2R_LR.


def iterate_cases(directory: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, int | None]]:
    """Yield each table's name, matrix, labels and maximum subset size."""

    def read_file(name: str, target: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        table = read_table(directory / "tables" / name, target, missing="impute")
        return table.to_dense(), table.y

    X, y = read_file("alon.csv", "class")
    rows = np.concatenate([np.flatnonzero(y == label)[:15] for label in np.unique(y)])
    yield "colon, 15 of each class", X[rows], y[rows], 2
    yield "colon", X, y, 3
    yield "Coimbra", *read_file("dataR2.csv", "Classification"), None
    yield "hepatitis", *read_file("hepatitis.arff", "Class"), None
    yield "Parkinson's", *read_file("parkinsons.data", "status"), None
    yield "sonar", *read_file("sonar.csv"), 4
    yield "heart", *read_file("heart_scale"), None
    yield "ionosphere", *read_file("ionosphere.arff"), 5
    yield "breast cancer", *load_breast_cancer(return_X_y=True), 5
    madelon = directory / "nips2003" / "madelon"
    yield (
        "Madelon",
        np.loadtxt(madelon / "madelon_train.data.gz"),
        np.loadtxt(madelon / "madelon_train.labels"),
        3,
    )
    yield "wine", *load_wine(return_X_y=True), None
    yield "breast tissue", *read_file("BreastTissue.xls", "Class"), None
    yield "basalts", *read_file("basalts.csv", "Class"), 4


def build_problem(
    learner_class: type[Learner], X: np.ndarray, y: np.ndarray, max_size: int | None, scoring: str
) -> SearchProblem:
    """Build the search that the command runs, with five folds."""
    learner = learner_class.from_options(None, "median" if np.isnan(X).any() else None)
    data = Dataset(X, build_target(learner.task, y), tuple(map(str, range(X.shape[1]))))
    selector = SearchSelector(learner=learner, scoring=scoring, splitter=Splitter(5), max_features=max_size)
    return selector.build_problem(data).order_by_strength()


def measure_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3))


def time_search(problem: SearchProblem) -> tuple[float, list[np.ndarray]]:
    """Return the seconds per subset, and the columns of a sample of the timed subsets."""
    subset_count = problem.space.n_subsets
    length = max(64, ROWS_PER_RANGE // len(problem.data) // 64 * 64)
    rng = np.random.default_rng(0)
    if subset_count <= RANGE_COUNT * length:
        length = subset_count
        first_ranks = np.zeros(1, int)
    else:
        first_ranks = rng.integers(subset_count - length, size=RANGE_COUNT)
    seconds = measure_seconds(lambda: [score_range(problem, int(rank), length) for rank in first_ranks])
    ranks = (first_ranks[:, None] + np.arange(length)).ravel()
    sampled_ranks = rng.choice(ranks, PEER_SUBSET_COUNT)
    sample = problem.space.to_column_subsets(problem.space.unrank_subsets(sampled_ranks))
    return seconds / len(ranks), [row[:size] for row, size in zip(sample.columns, sample.sizes, strict=True)]


def scale_training_folds(problem: SearchProblem) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each fold's training rows, and their imputed and standardised values."""
    rule = problem.learner.scaling_rule
    return [(train, rule.fit(problem.X[train])(problem.X[train])) for train, _ in problem.folds]


def time_liblinear(problem: SearchProblem, column_lists: list[np.ndarray]) -> float:
    """Return the seconds per subset of the fits alone, at scikit-learn's default tolerance."""
    codes = problem.data.target.codes.astype(float)
    class_weights = np.ones(len(problem.data.target.classes))
    fits = [
        (np.ascontiguousarray(scaled[:, columns]), codes[train], np.ones(len(train)))
        for train, scaled in scale_training_folds(problem)
        for columns in column_lists
    ]

    def run_fits() -> None:
        for X, y, weights in fits:
            _liblinear.train_wrap(
                X, y, False, LIBLINEAR_LOGISTIC, 1e-4, 1, 1, class_weights, 100, 0, 0.1, weights
            )

    _liblinear.set_verbosity_wrap(0)
    return measure_seconds(run_fits) / len(column_lists)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory with tables/ and nips2003/")
    parser.add_argument("--scoring", default="neg_log_loss", choices=LogisticLearner.metric_names)
    arguments = parser.parse_args()
    print("| table | rows | classes | mean columns | svmselect, µs | nominal, µs | LIBLINEAR, µs | ratio |")
    print("|" + " --- |" * 8)
    ratios = {}
    for name, X, y, max_size in iterate_cases(arguments.data):
        class_count = len(np.unique(y))
        if class_count > 2 and arguments.scoring in ("f1", "roc_auc"):
            continue
        problem = build_problem(LogisticLearner, X, y, max_size, arguments.scoring)
        seconds, column_lists = time_search(problem)
        peer_seconds = time_liblinear(problem, column_lists)
        ratios[name, class_count] = peer_seconds / seconds
        print(
            f"| {name} | {len(y):,} | {class_count} | {np.mean([*map(len, column_lists)]):.1f} "
            f"| {1e6 * seconds:,.1f} | {1e6 * problem.seconds_per_subset:,.1f} "
            f"| {1e6 * peer_seconds:,.0f} | {peer_seconds / seconds:.0f} |",
            flush=True,
        )
    binary_ratios = [ratio for (_, class_count), ratio in ratios.items() if class_count == 2]
    print(f"\nGeometric mean: {gmean([*ratios.values()]):.0f}; with two classes: {gmean(binary_ratios):.0f}")


if __name__ == "__main__":
    main()
