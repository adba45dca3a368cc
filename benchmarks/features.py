"""Time everything but the search itself, through the library and the command, beside the fastest peer."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import search
import tables
import wide
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectFromModel, SelectKBest, f_classif
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, _libsvm

from svmselect import (
    AutoSVC,
    ExhaustiveSelector,
    FisherSVC,
    ForestSVC,
    FScoreSVC,
    RadiusMarginSVC,
    TunedSVC,
    analysis,
)

SEARCH_ONLY = "--permutations 0 --nested 0 --no-report"
# A child's peak memory starts at its parent's, so a small process launches and measures the command.
LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class Comparison(NamedTuple):
    job: str
    seconds: float
    peer: str
    peer_seconds: float


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    return wide.time_call(function, *arguments)[1]


def measure_python(*arguments: Any) -> tuple[float, float]:
    """Return the seconds and peak megabytes of a Python process, which runs in a new directory."""
    with tempfile.TemporaryDirectory() as directory:
        output = subprocess.check_output(
            [sys.executable, "-c", LAUNCHER, *map(str, arguments)], cwd=directory
        )
    seconds, megabytes = map(float, output.split())
    return seconds, megabytes


def measure_command(command_line: str, *arguments: Any) -> tuple[float, float]:
    """Run `svmselect`. `command_line` is split at spaces, and `arguments` are not."""
    return measure_python("-m", "svmselect", *command_line.split(), *arguments)


def make_table(row_count: int, column_count: int) -> tables.Data:
    y = np.arange(row_count) % 2
    X = np.random.default_rng(row_count).normal(size=(row_count, column_count))
    X[:, :10] += 0.7 * y[:, None]
    return X, y


def write_table(data: tables.Data, path: Path) -> Path:
    pd.DataFrame(data[0].round(4)).add_prefix("f").assign(y=data[1]).to_csv(path, index=False)
    return path


def compare_startup(directory: Path) -> Iterator[Comparison]:
    path = write_table(make_table(20, 6), directory / "small.csv")
    import_seconds = min(measure_python("-c", "import numba, pandas, sklearn")[0] for _ in range(3))
    jobs = {
        "`--help`": ["--help"],
        "`search`, 20 x 6, alone": [f"search {SEARCH_ONLY}", path],
        "`search`, 20 x 6, with validation and report": ["search", path],
    }
    for job, arguments in jobs.items():
        seconds = min(measure_command(*arguments)[0] for _ in range(3))
        yield Comparison(job, seconds, "importing Numba, pandas and scikit-learn", import_seconds)


def compare_validation(directory: Path) -> Iterator[Comparison]:
    """The peer's time is LIBSVM's for one subset on one core, times the subsets that the job scores."""
    for row_count, column_count, fold_count in (14, 18, 0), (150, 12, 5):
        shape = f"{row_count} x {column_count}"
        case = search.Job("", make_table(row_count, column_count), fold_count)
        inner_case = search.Job("", tables.sample_rows(case.data, row_count * 4 // 5), fold_count)
        selector = ExhaustiveSelector().fit(*case.data)
        space = selector.landscape_.space
        seconds = measure_seconds(partial(analysis.nested_validation, selector, 5, repeats=1, n_jobs=1))
        peer_seconds = 5 * space.n_subsets * search.time_libsvm(inner_case, space)
        yield Comparison(f"nested cross-validation, {shape}", seconds, "LIBSVM", peer_seconds)
        seconds = measure_command(
            f"search --jobs 1 {SEARCH_ONLY}", write_table(case.data, directory / "table.csv")
        )[0]
        yield Comparison(
            f"`search`, {shape}", seconds, "LIBSVM", space.n_subsets * search.time_libsvm(case, space)
        )


def estimate_grid_search_seconds(model: Any, data: tables.Data) -> float:
    """Extrapolate scikit-learn's time for the folds and settings of `model`, from 30 of the settings."""
    settings = model.cv_results_.sample(min(30, len(model.cv_results_)), random_state=0)
    max_features = settings["n_features"].max()
    ranker = SelectKBest(f_classif, k=max_features)
    if settings["ranking"].iloc[0] == "forest":
        forest = RandomForestClassifier(200, random_state=0)
        ranker = SelectFromModel(forest, max_features=max_features, threshold=-np.inf)
    grid = [
        {"selectkbest__k": [count], "svc__C": [C], "svc__gamma": [gamma if kernel == "rbf" else "scale"]}
        for count, C, gamma, kernel in settings[["n_features", "C", "gamma", "kernel"]].to_numpy()
    ]
    fold_count = model.n_fits_ // len(model.cv_results_)
    grid_search = GridSearchCV(make_pipeline(MinMaxScaler(), SelectKBest(), SVC()), grid, cv=fold_count)
    tuning_seconds = measure_seconds(grid_search.fit, *data) * len(model.cv_results_) / len(grid)
    return (fold_count + 1) * measure_seconds(ranker.fit, *data) + tuning_seconds


def compare_strategies(directory: Path) -> Iterator[Comparison]:
    for row_count, column_count in (60, 2000), (600, 300):
        data = make_table(row_count, column_count)
        shape = f"{row_count} x {column_count}"
        for estimator_class in AutoSVC, TunedSVC, FScoreSVC, ForestSVC, RadiusMarginSVC, FisherSVC:
            model, seconds = wide.time_call(estimator_class(n_jobs=1).fit, *data)
            peer_seconds = estimate_grid_search_seconds(model, data)
            yield Comparison(f"`{estimator_class.__name__}`, {shape}", seconds, "GridSearchCV", peer_seconds)
            if estimator_class is AutoSVC:
                path = write_table(data, directory / "table.csv")
                seconds = measure_command("select --jobs 1 --repeats 1 --permutations 0", path)[0]
                yield Comparison(f"`select`, {shape}", seconds, "GridSearchCV, 6 times", 6 * peer_seconds)


def compare_prediction(directory: Path) -> Iterator[Comparison]:
    training_data = make_table(300, 12)
    new_data = make_table(100_000, 12)
    training_path = write_table(training_data, directory / "table.csv")
    new_path = write_table(new_data, directory / "new.csv")
    for kernel in "linear", "rbf":
        peer = make_pipeline(StandardScaler(), SVC(kernel=kernel)).fit(*training_data)
        selector = ExhaustiveSelector(peer, min_features=12).fit(*training_data)
        for row_count in 1, 100_000:
            seconds, peer_seconds = (
                min(measure_seconds(model.predict, new_data[0][:row_count]) for _ in range(3))
                for model in (selector, peer)
            )
            yield Comparison(f"predict, {kernel}, {row_count:,} x 12", seconds, "SVC", peer_seconds)
        measure_command(
            f"search --kernel {kernel} --min-features 12 {SEARCH_ONLY} -o", directory / kernel, training_path
        )
        joblib.dump(peer, directory / "peer")
        script = (
            f"import joblib, pandas; X = pandas.read_csv('{new_path}').to_numpy()[:, :-1]; "
            f"print(pandas.Series(joblib.load('{directory / 'peer'}').predict(X)).to_csv())"
        )
        seconds = measure_command("predict", directory / kernel, new_path)[0]
        peer_seconds = measure_python("-c", script)[0]
        yield Comparison(
            f"`predict`, {kernel}, 100,000 x 12", seconds, "a pandas and SVC script", peer_seconds
        )


def print_command_times(data_directory: Path, name_filter: str) -> None:
    paper_command = "search --target identity --ignore view -C 5 --scale none --cv loo --pairs"
    jobs = {
        "the paper's six pairs": (paper_command, "neural/faces_23.csv"),
        "all 25 million pairs of Golub's genes": ("search --max-features 2", "wide/golub.npz"),
        "up to 4 of 29 basalt columns": ("search --target Class --max-features 4", "tables/basalts.csv"),
        "a panel of 3 of Golub's genes": ("select --panel-size 3", "wide/golub.npz"),
    }
    print("\n| command, with its defaults | seconds | MB |\n| --- | --- | --- |")
    for job, (command_line, file_name) in jobs.items():
        if name_filter in job:
            seconds, megabytes = measure_command(command_line, data_directory / file_name)
            print(f"| {job} | {seconds:.0f} | {megabytes:.0f} |", flush=True)


def main() -> None:
    parts = {
        "startup": compare_startup,
        "validation": compare_validation,
        "strategies": compare_strategies,
        "prediction": compare_prediction,
    }
    parser = tables.build_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=[*parts, "commands"])
    parser.add_argument("--only", default="", help="run only the commands whose names contain this text")
    arguments = parser.parse_args()
    _libsvm.set_verbosity_wrap(0)
    for kernel in ("linear", "rbf"):  # Load the kernels before timing.
        ExhaustiveSelector(SVC(kernel=kernel)).fit(*make_table(40, 6))
    print("| job | seconds | peer | times as fast |\n|" + " --- |" * 4)
    with tempfile.TemporaryDirectory() as directory:
        for compare in filter(None, map(parts.get, arguments.parts)):
            for job, seconds, peer, peer_seconds in compare(Path(directory)):
                print(f"| {job} | {seconds:.2g} | {peer} | {peer_seconds / seconds:.3g} |", flush=True)
    if "commands" in arguments.parts:
        print_command_times(arguments.data.resolve(), arguments.only)


if __name__ == "__main__":
    main()
