"""Compare the panel with the cross-validated lasso, on test rows that neither saw."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import panel_tables
import tables
from panel_tables import Split
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegressionCV, lars_path
from sklearn.metrics import balanced_accuracy_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import svmselect

type Result = dict[str, float]
type Method = Callable[[Split], Result]


class Comparison(NamedTuple):
    generate_splits: Callable[[Path, bool, np.random.Generator], Iterator[Split]]
    evaluate_panel: Method
    evaluate_lasso: Method | None = None


def score_predictions(split: Split, columns: np.ndarray, predictions: np.ndarray) -> Result:
    """The error is the balanced error, or the RMSE relative to the target's SD, in percent."""
    if split.y.dtype.kind == "f":
        error = np.sqrt(np.mean((predictions - split.y_test) ** 2)) / split.y_test.std()
    else:
        error = 1 - balanced_accuracy_score(split.y_test, predictions)
    return {"error": 100 * error} | count_features(split, columns)


def count_features(split: Split, columns: np.ndarray) -> Result:
    noise_count = np.nan if split.coefficients is None else np.sum(split.coefficients[columns] == 0)
    return {"features": len(columns), "noise features": noise_count}


def standardize_split(split: Split) -> tuple[np.ndarray, np.ndarray]:
    scaler = StandardScaler().fit(split.X)
    return scaler.transform(split.X), scaler.transform(split.X_test)


def fit_selector(split: Split, estimator: Any = None, **options: Any) -> Any:
    pipeline = None if estimator is None else make_pipeline(StandardScaler(), estimator)
    selector = svmselect.ExhaustiveSelector(pipeline, n_jobs=1, max_features=split.max_features, **options)
    return selector.fit(split.X, split.y, split.groups)


def evaluate_panel(split: Split, estimator: Any = None, **options: Any) -> Result:
    selector = fit_selector(split, estimator, **options)
    return score_predictions(split, selector.get_support(indices=True), selector.predict(split.X_test))


def evaluate_wide_panel(split: Split) -> Result:
    selector = svmselect.PanelSelector(panel_size=3, n_jobs=1).fit(split.X, split.y)
    return score_predictions(split, selector.get_support(indices=True), selector.predict(split.X_test))


def build_logistic_lasso(**options: Any) -> LogisticRegressionCV:
    """A large `intercept_scaling` removes LIBLINEAR's penalty on the intercept."""
    return LogisticRegressionCV(
        Cs=np.logspace(-2, 1.5, 12),
        l1_ratios=[1],
        solver="liblinear",
        intercept_scaling=10,
        scoring="neg_log_loss",
        random_state=0,
        **options,
    )


def evaluate_lasso_classifier(split: Split) -> Result:
    X, X_test = standardize_split(split)
    lasso = OneVsRestClassifier(build_logistic_lasso(class_weight="balanced")).fit(X, split.y)
    columns = np.flatnonzero(np.any([estimator.coef_[0] for estimator in lasso.estimators_], axis=0))
    return score_predictions(split, columns, lasso.predict(X_test))


def evaluate_lasso_regression(split: Split) -> Result:
    X, X_test = standardize_split(split)
    lasso = LassoCV().fit(X, split.y)
    return score_predictions(split, np.flatnonzero(lasso.coef_), lasso.predict(X_test))


def evaluate_first_lasso_columns(split: Split) -> Result:
    """Fit an SVM to the first three columns that enter the lasso, for any class against the rest."""
    X, X_test = standardize_split(split)
    entry_penalties = np.zeros(X.shape[1])
    for label in np.unique(split.y):
        response = (split.y == label) - np.mean(split.y == label)
        penalties, _, path = lars_path(X, response / response.std(), method="lasso", max_iter=8)
        entry_penalties = np.maximum(entry_penalties, ((path[:, 1:] != 0) * penalties[:-1]).max(axis=1))
    columns = np.argsort(-entry_penalties)[:3]
    svm = SVC(kernel="linear", class_weight="balanced").fit(X[:, columns], split.y)
    return score_predictions(split, columns, svm.predict(X_test[:, columns]))


COMPARISONS = {
    "two-classes": Comparison(panel_tables.generate_two_classes, evaluate_panel, evaluate_lasso_classifier),
    "several-classes": Comparison(
        panel_tables.generate_several_classes, evaluate_panel, evaluate_lasso_classifier
    ),
    "many-rows": Comparison(panel_tables.generate_many_rows, evaluate_panel, evaluate_lasso_classifier),
    "many-features": Comparison(panel_tables.generate_many_features, evaluate_panel),
    "groups": Comparison(panel_tables.generate_groups, evaluate_panel),
    "outliers": Comparison(panel_tables.generate_outliers, evaluate_panel, evaluate_lasso_classifier),
    "extremes": Comparison(panel_tables.generate_extremes, evaluate_panel),
    "gaussian-kernel": Comparison(
        panel_tables.generate_nonlinear, partial(evaluate_panel, estimator=SVC(class_weight="balanced"))
    ),
    "regression": Comparison(
        panel_tables.generate_regressions,
        partial(evaluate_panel, estimator=LinearRegression(), scoring="r2"),
        evaluate_lasso_regression,
    ),
    "wide": Comparison(panel_tables.generate_wide_studies, evaluate_wide_panel, evaluate_first_lasso_columns),
}


def run_comparison(comparison: Comparison, splits: list[Split], *, has_lasso: bool) -> pd.DataFrame:
    """Return a row for each split and method."""
    methods = {"panel": comparison.evaluate_panel, "lasso": comparison.evaluate_lasso if has_lasso else None}
    return pd.DataFrame(
        {"split": index, "kind": split.kind, "method": name} | method(split)
        for index, split in enumerate(splits)
        for name, method in methods.items()
        if method
    )


def print_summary(name: str, results: pd.DataFrame, *, by_kind: bool) -> None:
    """Print each method's means, and the standard error of its difference from the panel."""
    errors = results.pivot(index="split", columns="method", values="error")
    means = results.drop(columns="split").groupby("method").mean(numeric_only=True)
    means["standard error"] = errors.sub(errors["panel"], axis=0).sem()
    print(f"\n{name}: {len(errors)} tables\n{means.round(4).to_string()}", flush=True)
    if by_kind:
        print(results.drop(columns="split").groupby(["kind", "method"]).mean().round(3).to_string())


def main(comparisons: dict[str, Comparison], description: str | None) -> None:
    parser = tables.build_parser(description)
    parser.add_argument("--development", action="store_true", help="use the tables that set the constants")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--parts", nargs="+", choices=comparisons, default=list(comparisons))
    parser.add_argument("--by-kind", action="store_true", help="also print the means of each kind of table")
    parser.add_argument("--no-lasso", action="store_true")
    parser.add_argument("--save", type=Path, help="a directory for the results on each table")
    parser.add_argument("--against", type=Path, help="a directory that --save wrote with another version")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        rng = np.random.default_rng(options.seed)
        splits = []
        for _ in range(options.repeats):
            splits += comparisons[name].generate_splits(options.data, options.development, rng)
        results = run_comparison(comparisons[name], splits, has_lasso=not options.no_lasso)
        if options.save:
            options.save.mkdir(exist_ok=True)
            results.to_csv(options.save / f"{name}.csv", index=False)
        if options.against:
            saved = pd.read_csv(options.against / f"{name}.csv").query("split < @results.split.max() + 1")
            results = pd.concat([results, saved.assign(method="saved " + saved["method"])])
        print_summary(name, results, by_kind=options.by_kind)


if __name__ == "__main__":
    main(COMPARISONS, __doc__)
