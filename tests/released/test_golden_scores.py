"""Every subset's score, as commit 0bd430c computed it. Never regenerate golden_scores.npz."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from svmselect import ExhaustiveSelector

GOLDEN_PATH = Path(__file__).with_name("golden_scores.npz")
FEATURE_COUNT = 7
SUBSETS = [
    subset for size in range(1, FEATURE_COUNT + 1) for subset in combinations(range(FEATURE_COUNT), size)
]
# name: (row_count, class_count or 0 for a regression, selector parameters)
CASES = {
    "leave_one_out": (14, 2, {}),
    "unscaled": (14, 2, {"estimator": SVC(kernel="linear", C=5)}),
    "five_folds": (60, 2, {}),
    "many_rows": (400, 2, {}),
    "long_leave_one_out": (170, 2, {"cv": LeaveOneOut()}),
    "four_classes": (48, 4, {}),
    "accuracy": (45, 3, {"scoring": "accuracy", "cv": 3}),
    "auc": (50, 2, {"scoring": "roc_auc"}),
    "auc_few_rows": (20, 2, {"scoring": "roc_auc"}),
    "f1": (50, 2, {"scoring": "f1"}),
    "matthews": (50, 2, {"scoring": "matthews_corrcoef"}),
    "imputed": (40, 2, {"estimator": make_pipeline(SimpleImputer(), MinMaxScaler(), SVC(kernel="linear"))}),
    "gaussian": (40, 2, {"estimator": make_pipeline(StandardScaler(), SVC())}),
    "ridge": (40, 0, {"estimator": make_pipeline(StandardScaler(), Ridge())}),
    "least_squares": (20, 0, {"estimator": LinearRegression(), "scoring": "neg_root_mean_squared_error"}),
}


def compute_scores(name):
    row_count, class_count, parameters = CASES[name]
    generator = np.random.RandomState(row_count)  # RandomState's streams are frozen across NumPy releases.
    y = np.arange(row_count) % class_count if class_count else generator.normal(size=row_count)
    X = generator.normal(size=(row_count, FEATURE_COUNT)) + np.outer(y, np.linspace(1, 0, FEATURE_COUNT))
    if name == "imputed":
        X[generator.uniform(size=X.shape) < 0.05] = np.nan
    landscape = ExhaustiveSelector(**parameters).fit(X, y).landscape_
    return np.array([landscape.score(subset) for subset in SUBSETS])


@pytest.mark.parametrize("name", CASES)
def test_scores_match_golden_values(name):
    np.testing.assert_allclose(compute_scores(name), np.load(GOLDEN_PATH)[name], rtol=1e-9)
