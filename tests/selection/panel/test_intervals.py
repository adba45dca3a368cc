import numpy as np
import pytest
from landscapes import build_problem, run_search
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmselect import CoxRegression
from svmselect.selection.panel.panels import PanelPath


def estimate_intervals(X, y, size=None, class_weight=None, **options):
    """Return the linear terms of a logistic or Cox panel, and their bounds."""
    if y.dtype.names:
        problem = build_problem(X, y, CoxRegression(), "concordance", 5, **options)
    else:
        estimator = make_pipeline(StandardScaler(), LogisticRegression(class_weight=class_weight))
        problem = build_problem(X, y, estimator, "neg_log_loss", 5, **options)
    path = PanelPath(run_search(problem))
    model = (path.get_panel(size) if size else path.recommended).model
    return model.get_linear_terms(), path.estimate_coefficient_intervals(model)


def sample_classes(rng, scores):
    return rng.random(len(scores)) < expit(scores)


def sample_survival(rng, scores):
    times = rng.exponential(np.exp(-scores))
    return np.rec.fromarrays([times < 2, np.minimum(times, 2)], names="event,time")


def compute_wald_bounds(X, y):
    model = LogisticRegression(alpha=0, tol=1e-10).fit(X, y)
    design = np.c_[np.ones(len(X)), X]
    hessian = (design.T * model.predict_proba(X).prod(axis=1)) @ design
    errors = np.sqrt(np.linalg.inv(hessian).diagonal()[1:])
    return model.coef_ + np.outer([-1.96, 1.96], errors)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_intervals_of_certain_features_are_wald_intervals(class_weight):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 4)) * [10, 1, 0.1, 1] + 50
    y = sample_classes(rng, (X - 50) @ [0.1, 0, -8, 0] - 1.5)
    terms, bounds = estimate_intervals(X, y, class_weight=class_weight)
    assert terms.columns.tolist() == [0, 2]
    np.testing.assert_allclose(bounds, compute_wald_bounds(X[:, [0, 2]], y), rtol=0.02)


@pytest.mark.parametrize("sample_target", [sample_classes, sample_survival])
def test_best_noise_feature_is_rarely_significant(sample_target):
    rng = np.random.default_rng(0)
    significant_count = 0
    for _ in range(20):
        X = rng.normal(size=(100, 20))
        terms, (low, high) = estimate_intervals(X, sample_target(rng, np.zeros(100)), max_features=1)
        assert low <= terms.weights[0] <= high
        significant_count += not low <= 0 <= high
    assert significant_count <= 1


@pytest.mark.parametrize("sample_target", [sample_classes, sample_survival])
def test_true_coefficients_are_covered(sample_target):
    rng = np.random.default_rng(0)
    coefficients = np.array([0.5, 0, -0.1, 0, 0])
    is_covered = []
    for _ in range(25):
        X = rng.normal(size=(200, 5)) * [2, 1, 7, 1, 1]
        terms, (low, high) = estimate_intervals(X, sample_target(rng, X @ coefficients), size=2)
        is_covered += list((low <= coefficients[terms.columns]) & (coefficients[terms.columns] <= high))
    assert np.mean(is_covered) >= 0.9


def test_separating_column_gets_finite_bounds():
    y = np.arange(80) % 4 == 0
    X = np.c_[y, np.random.default_rng(0).normal(size=80)]
    terms, bounds = estimate_intervals(X, y)
    assert terms.columns.tolist() == [0]
    assert 1 < np.exp(bounds).min() < np.exp(bounds).max() < 1e5


def test_category_levels_are_contrasted_with_the_first():
    rng = np.random.default_rng(0)
    levels = rng.choice(3, 1500, p=[0.2, 0.5, 0.3])
    X = np.c_[rng.normal(size=1500), np.eye(3)[levels]]
    y = sample_classes(rng, np.array([0, 1, -1])[levels])
    terms, bounds = estimate_intervals(X, y, features=("age", "grade", "grade", "grade"))
    assert terms.columns.tolist() == [1, 2, 3]
    assert bounds[:, 0].tolist() == [0, 0]
    np.testing.assert_allclose(bounds[:, 1:], compute_wald_bounds(X[:, 2:], y), atol=0.02)
