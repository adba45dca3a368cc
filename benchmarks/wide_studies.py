"""Compare AutoSVC with four baselines on radiomics and microarray studies, by repeated cross-validation."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tables
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from svmselect import AutoSVC


def load_studies(data_directory: Path) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Yield each study's kind, name, features and labels."""
    for path in sorted((data_directory / "wide").glob("*.csv.gz")):
        table = pd.read_csv(path, index_col="ID")
        y = table.pop("Target").to_numpy()
        yield "radiomics", path.name.removesuffix(".csv.gz"), table.to_numpy(float), y
    for path in sorted((data_directory / "wide").glob("*.npz")):
        with np.load(path) as arrays:
            labels = np.unique(arrays["y"], return_inverse=True)[1]
            yield "microarray", path.stem, arrays["X"].astype(float), labels


def build_baselines() -> dict[str, BaseEstimator]:
    """Return classifiers with balanced class weights. The linear ones tune their penalty."""
    lasso = LogisticRegression(l1_ratio=1, solver="liblinear", class_weight="balanced", random_state=0)
    search_options = {"scoring": "balanced_accuracy", "cv": 3}
    linear_models = {
        "ridge": RidgeClassifierCV(np.logspace(-1, 5, 13), class_weight="balanced"),
        "lasso": GridSearchCV(
            OneVsRestClassifier(lasso), {"estimator__C": [0.1, 0.3, 1, 10]}, **search_options
        ),
        "linear SVM": GridSearchCV(
            SVC(kernel="linear", class_weight="balanced"), {"C": [1e-4, 1e-3, 1e-2, 1]}, **search_options
        ),
    }
    standardised = {name: make_pipeline(StandardScaler(), model) for name, model in linear_models.items()}
    return standardised | {"extra trees": ExtraTreesClassifier(200, class_weight="balanced", random_state=0)}


def compute_repeated_cv_error(model: BaseEstimator, X: np.ndarray, y: np.ndarray, repeat_count: int) -> float:
    """Return the mean balanced error of repeated 5-fold cross-validation, in percent."""
    splitters = [StratifiedKFold(5, shuffle=True, random_state=seed) for seed in range(repeat_count)]
    scores = [balanced_accuracy_score(y, cross_val_predict(model, X, y, cv=folds)) for folds in splitters]
    return 100 * (1 - float(np.mean(scores)))


def print_row(name: str, errors: pd.Series) -> None:
    print(f"| {name} | {' | '.join(f'{error:.1f}' for error in errors)} |", flush=True)


def main() -> None:
    parser = tables.build_parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    models = {"AutoSVC": AutoSVC(), **build_baselines()}
    print(f"| balanced error, % | {' | '.join(models)} |\n|" + " --- |" * (1 + len(models)))
    errors_by_study = {}
    for kind, name, X, y in load_studies(arguments.data):
        errors = {
            method: compute_repeated_cv_error(model, X, y, arguments.repeats)
            for method, model in models.items()
        }
        errors_by_study[kind, name] = pd.Series(errors)
        print_row(name, errors_by_study[kind, name])
    table = pd.DataFrame(errors_by_study).T
    for kind, errors in table.groupby(level=0):
        print_row(f"**mean, {kind}**", errors.mean())
    print_row("**mean**", table.mean())


if __name__ == "__main__":
    main()
