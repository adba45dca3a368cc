"""Load the real tables that the benchmarks use, from the directory that docs/benchmarks.md describes."""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine

from svmselect import read_table

type Data = tuple[np.ndarray, np.ndarray]


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", type=Path, required=True, help="the directory with neural/, tables/ and nips2003/"
    )
    return parser


def load_face_pairs(data_directory: Path, name: str = "faces_23.csv") -> dict[str, Data]:
    table = read_table(data_directory / "neural" / name, "identity", ignore=["view"])
    rows = {f"faces {a} vs {b}": np.isin(table.y, [a, b]) for a, b in combinations(np.unique(table.y), 2)}
    return {name: (table.X[is_selected], table.y[is_selected]) for name, is_selected in rows.items()}


def load_medium_tables(data_directory: Path) -> dict[str, Data]:
    """Return tables of 100 to 600 rows, with all their features."""
    files = {
        "heart": ("heart_scale", None),
        "parkinsons": ("parkinsons.data", "status"),
        "sonar": ("sonar.csv", None),
        "ionosphere": ("ionosphere.arff", None),
        "coimbra": ("dataR2.csv", "Classification"),
        "breast tissue": ("BreastTissue.xls", "Class"),
    }
    file_tables = {
        name: read_table(data_directory / "tables" / file, target) for name, (file, target) in files.items()
    }
    bundled_tables = {
        "breast cancer": load_breast_cancer(return_X_y=True),
        "wine": load_wine(return_X_y=True),
    }
    return {**{name: (table.to_dense(), table.y) for name, table in file_tables.items()}, **bundled_tables}


def sample_rows(data: Data, row_count: int, seed: int = 0) -> Data:
    """Return `row_count` random rows, equally divided among the classes."""
    X, y = data
    rng = np.random.default_rng(seed)
    classes = np.unique(y)
    rows = np.concatenate(
        [rng.permutation(np.flatnonzero(y == label))[: row_count // len(classes)] for label in classes]
    )
    return X[rows], y[rows]
