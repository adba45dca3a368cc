"""Time whole searches on one core, against LIBSVM's own cross-validation loop in C."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import tables
from sklearn.datasets import load_digits
from sklearn.model_selection import LeaveOneOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, _libsvm

from svmselect import ExhaustiveSelector, MonteCarloSelector, analysis

LIBSVM_SECONDS = 0.5
MIN_LIBSVM_SUBSETS = 16
LEAVE_ONE_OUT = 0


def time_search(job: Job) -> tuple[float, Any]:
    """Return the CPU seconds per subset of a whole `fit`, and the space of subsets."""
    selector = ExhaustiveSelector(job.build_estimator(), **job.get_options())
    start_time = time.process_time()
    landscape = selector.fit(*job.data).landscape_
    return (time.process_time() - start_time) / landscape.n_subsets, landscape.space


def time_monte_carlo(job: Job) -> tuple[float, Any]:
    evaluation_count = min(200_000, 2 ** job.data[0].shape[1] // 8)
    selector = MonteCarloSelector(job.build_estimator(), n_evaluations=evaluation_count, **job.get_options())
    start_time = time.process_time()
    space = selector.fit(*job.data).landscape_.space
    return (time.process_time() - start_time) / evaluation_count, space


def time_permutations(job: Job) -> tuple[float, Any]:
    landscape = ExhaustiveSelector(job.build_estimator(), **job.get_options()).fit(*job.data).landscape_
    start_time = time.process_time()
    test = analysis.permutation_test(landscape, 99, n_jobs=1)
    return (time.process_time() - start_time) / (100 * test.n_sampled), landscape.space


@dataclass
class Job:
    name: str
    data: tables.Data
    fold_count: int = 5
    is_scaled: bool = True
    svm_options: dict[str, Any] = field(default_factory=dict)
    search_options: dict[str, Any] = field(default_factory=dict)
    timer: Callable[[Job], tuple[float, Any]] = time_search

    def build_estimator(self) -> Any:
        svm = SVC(**{"kernel": "linear", "class_weight": "balanced", **self.svm_options})
        return make_pipeline(StandardScaler(), svm) if self.is_scaled else svm

    def get_options(self) -> dict[str, Any]:
        cv = (
            StratifiedKFold(self.fold_count, shuffle=True, random_state=0)
            if self.fold_count
            else LeaveOneOut()
        )
        return {"cv": cv, "n_jobs": 1, "predictor": "best", **self.search_options}


def load_kernels(job: Job) -> None:
    """Run the job on a few columns, so that compiling and loading are not timed."""
    X, y = job.data
    job.timer(replace(job, data=(X[:, : 16 if job.timer is time_monte_carlo else 6], y)))


def time_libsvm(job: Job, space: Any) -> float:
    """Return the CPU seconds per subset, on a uniform sample of `space`. Scaling the table is not timed."""
    X, y = job.data
    X = StandardScaler().fit_transform(X) if job.is_scaled else X
    labels = np.unique(y, return_inverse=True)[1]
    options = {
        "kernel": "linear",
        "class_weight": len(y) / np.bincount(labels) / (labels.max() + 1),
    } | job.svm_options
    rng = np.random.default_rng(0)
    timings: list[float] = []
    while sum(timings) < LIBSVM_SECONDS or len(timings) < MIN_LIBSVM_SUBSETS:
        Z = np.ascontiguousarray(X[:, space.get_columns(space.draw_sample(1, rng).to_lists()[0])])
        start_time = time.process_time()
        _libsvm.cross_validation(
            Z, labels.astype(float), job.fold_count or len(y), gamma=1 / Z.shape[1], **options
        )
        timings.append(time.process_time() - start_time)
    return float(np.mean(timings))


def load_microarray(data_directory: Path, name: str, column_count: int) -> tables.Data:
    with np.load(data_directory / "wide" / f"{name}.npz") as arrays:
        return arrays["X"][:, :column_count].astype(float), arrays["y"]


def list_untuned_jobs(data_directory: Path) -> list[Job]:
    """Return searches of real tables on which no constant was tuned."""
    pairs, triples = {"max_features": 2}, {"max_features": 3}
    pixels, digits = load_digits(return_X_y=True)
    genes, outcomes = load_microarray(data_directory, "gravier", 130)
    return [
        Job("Sørlie, 5 classes, pairs", load_microarray(data_directory, "sorlie", 456), search_options=pairs),
        Job("digits, 10 classes, triples", (pixels[:900, :24], digits[:900]), search_options=triples),
        Job("West, all subsets", load_microarray(data_directory, "west", 19)),
        Job("West, pairs", load_microarray(data_directory, "west", 1300), search_options=pairs),
        Job("Gravier, triples", (genes, outcomes), search_options=triples),
        Job("Gravier, all subsets", (genes[:, :17], outcomes)),
        Job("Gravier, leave-one-out, all subsets", (genes[::2, :14], outcomes[::2]), LEAVE_ONE_OUT),
    ]


def simulate_table(row_count: int, column_count: int) -> tables.Data:
    y = np.arange(row_count) % 2
    X = np.random.default_rng(row_count).normal(size=(row_count, column_count))
    X[:, :10] += 0.7 * y[:, None]
    return X, y


def list_job_groups(data_directory: Path) -> dict[str, list[Job]]:
    faces = tables.load_face_pairs(data_directory).items()
    gaussian = {"kernel": "rbf"}
    return {
        "untuned": list_untuned_jobs(data_directory),
        "paper": [Job(name, data, LEAVE_ONE_OUT, False, {"C": 5}) for name, data in faces],
        "standardised": [Job(name, (X[:, :19], y), LEAVE_ONE_OUT) for name, (X, y) in faces],
        "gaussian": [
            Job("West", load_microarray(data_directory, "west", 15), svm_options=gaussian),
            Job("Gravier", load_microarray(data_directory, "gravier", 13), svm_options=gaussian),
        ],
        "unrelated": [
            Job("Monte Carlo", simulate_table(14, 40), LEAVE_ONE_OUT, timer=time_monte_carlo),
            Job("permutations", simulate_table(14, 18), LEAVE_ONE_OUT, timer=time_permutations),
        ],
    }


def main() -> None:
    parser = tables.build_parser(__doc__)
    parser.add_argument("--group", action="append", help="time only this group; may be repeated")
    arguments = parser.parse_args()
    _libsvm.set_verbosity_wrap(0)
    groups = list_job_groups(arguments.data)
    print("| group | job | rows x columns | svmselect, µs | LIBSVM, µs | ratio |\n|" + " --- |" * 6)
    for group in arguments.group or groups:
        ratios = []
        for job in groups[group]:
            load_kernels(job)
            seconds, space = job.timer(job)
            libsvm_seconds = time_libsvm(job, space)
            ratios.append(libsvm_seconds / seconds)
            shape = "{:,} x {:,}".format(*job.data[0].shape)
            timings = f"{1e6 * seconds:,.2f} | {1e6 * libsvm_seconds:,.0f} | {ratios[-1]:,.0f}"
            print(f"| {group} | {job.name} | {shape} | {timings} |", flush=True)
        print(f"| {group} | **geometric mean** | | | | **{geometric_mean(ratios):,.0f}** |")


if __name__ == "__main__":
    main()
