"""Measure the speed of `read_table`, and how often it misreads random parts of ordinary tables."""

import argparse
import tempfile
import timeit
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
from scipy.io import arff, loadmat, savemat
from sklearn import datasets

from svmselect import InputError, read_table

# The target of each published table, and its numeric columns that are not measurements.
PUBLISHED_TABLES = {
    "tables/basalts.csv": ("Class", []),
    "tables/dataR2.csv": ("Classification", []),
    "tables/parkinsons.data": ("status", []),
    "tables/penguins_raw.csv": ("Species", ["Sample Number"]),
    "tables/alon.csv": ("class", []),
    "wide/Ahn2021.csv.gz": ("Target", []),
    "wide/Lu2019.csv.gz": ("Target", []),
    "neural/faces_187.csv": ("identity", []),
    "survival/gbsg2.csv": ("event", []),
    "survival/pbc.csv": ("event", []),
    "survival/whas500.csv": ("event", []),
}


def write_arff(frame, path):
    header = "".join(f"@attribute {name} real\n" for name in frame)
    path.write_text(f"@relation t\n{header}@data\n{frame.to_csv(index=False, header=False)}")


def split_arrays(frame):
    return {"X": frame.drop(columns="y").to_numpy(), "y": frame["y"].to_numpy()}


FORMATS = {  # A writer, and the underlying library's reader.
    "t.csv": (partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
    "commas.csv": (
        partial(pd.DataFrame.to_csv, index=False, sep=";", decimal=","),
        partial(pd.read_csv, sep=";", decimal=","),
    ),
    "t.xlsx": (
        lambda frame, path: frame.to_excel(path, index=False),
        partial(pd.read_excel, engine="calamine"),
    ),
    "t.parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "t.sav": (lambda frame, path: pyreadstat.write_sav(frame, str(path)), pyreadstat.read_sav),
    "t.arff": (write_arff, arff.loadarff),
    "t.libsvm": (
        lambda frame, path: datasets.dump_svmlight_file(*split_arrays(frame).values(), str(path)),
        datasets.load_svmlight_file,
    ),
    "t.mat": (lambda frame, path: savemat(path, split_arrays(frame), do_compression=True), loadmat),
    "t.npz": (
        lambda frame, path: np.savez_compressed(path, **split_arrays(frame)),
        lambda path: dict(np.load(path)),
    ),
}


def measure_speed(directory):
    shapes = [(2000, 50), (60, 2000)]
    print(
        f"| ms (ratio to the library) | {' | '.join(f'{rows:,} x {columns:,}' for rows, columns in shapes)} |"
    )
    print("|" + " --- |" * (1 + len(shapes)))
    for name, (write_file, read_with_library) in FORMATS.items():
        cells = []
        path = directory / name
        for shape in shapes:
            frame = pd.DataFrame(np.random.default_rng(0).normal(size=shape).round(5)).add_prefix("f")
            write_file(frame.assign(y=np.arange(shape[0]) % 2), path)
            seconds, library_seconds = (
                min(timeit.repeat(call, number=1, repeat=5))
                for call in (partial(read_table, path, "y"), partial(read_with_library, path))
            )
            cells.append(f"{1000 * seconds:.0f} ({seconds / library_seconds:.1f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def iterate_tables(data_directory):
    """Yield the name, the frame, the target and the numeric non-measurements of each table."""
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield name, getattr(datasets, f"load_{name}")(as_frame=True).frame, "target", []
    yield "diabetes", datasets.load_diabetes(as_frame=True, scaled=False).frame, "target", []
    yield "linnerud", datasets.load_linnerud(as_frame=True).frame, "Weight", []
    for name, (target, identifiers) in PUBLISHED_TABLES.items() if data_directory else ():
        frame = pd.read_csv(data_directory / name)
        yield name, frame, target, identifiers
        if name.startswith("survival"):
            yield f"{name}, time", frame, "time", identifiers


def draw_subtable(frame, target, rng):
    """Draw 12 or more rows, adjacent or not, and some of the columns. Sort half of the draws by a column."""
    row_count = int(np.exp(rng.uniform(np.log(12), np.log(len(frame) + 1))))
    start = rng.integers(len(frame) - row_count + 1)
    rows = np.arange(start, start + row_count)
    if rng.random() < 0.5:
        rows = np.sort(rng.choice(len(frame), row_count, replace=False))
    others = frame.columns.drop(target)
    columns = others[
        np.sort(rng.choice(len(others), rng.integers(2, min(len(others), 80) + 1), replace=False))
    ]
    subtable = frame.iloc[rows][[*columns, target]]
    return (
        subtable.sort_values(rng.choice(subtable.columns), kind="stable") if rng.random() < 0.5 else subtable
    )


def evaluate_subtable(subtable, target, identifiers, path):
    """Return the outcome of reading `subtable` as CSV, and a description of any failure."""
    measurements = set(subtable.select_dtypes("number").dropna(axis=1, how="all")) - {target, *identifiers}
    if subtable[target].nunique() < 2 or not measurements:
        return "degenerate", ""
    subtable.to_csv(path, index=False)
    options = {"missing": "impute"} if subtable.isna().any(axis=None) else {}
    try:
        table = read_table(path, target, **options)
    except InputError as error:
        return "rejected", str(error)
    if missing_columns := measurements - set(table.names):
        return "lost", f"{sorted(missing_columns)}: {' '.join(table.notes)}"
    return "read", ""


def measure_subtables(directory, data_directory, subtable_count, seed):
    rng = np.random.default_rng(seed)
    totals = Counter()
    for name, frame, target, identifiers in iterate_tables(data_directory):
        for _ in range(subtable_count):
            subtable = draw_subtable(frame, target, rng)
            outcome, description = evaluate_subtable(subtable, target, identifiers, directory / "part.csv")
            totals[outcome] += 1
            if description:
                print(f"{name} {subtable.shape} {outcome}: {description[:200]}", flush=True)
    print(f"Read {totals['read']}, rejected {totals['rejected']}, lost a measurement in {totals['lost']}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, help="read this many random parts of each table; time nothing")
    parser.add_argument("--data", type=Path, help="the directory of the published tables")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.parts:
            measure_subtables(Path(directory), arguments.data, arguments.parts, arguments.seed)
        else:
            measure_speed(Path(directory))


if __name__ == "__main__":
    main()
