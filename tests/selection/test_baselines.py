"""The baselines agree with scikit-learn's fits, and the Cox lasso with its optimality conditions."""

from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from tables import make_informative_data

from svmselect.dataset import ClassTarget, ContinuousTarget, Dataset, SurvivalTarget
from svmselect.learners.logistic import LogisticLearner
from svmselect.learners.ridge import RidgeLearner
from svmselect.learners.svm.learner import SvmLearner
from svmselect.parallel import Runner
from svmselect.selection import lasso
from svmselect.selection.baselines import AllFeaturesSelector
from svmselect.solvers.lasso import iterate_lasso_path


def fit_lasso(X, compute_loss, output_count, penalty):
    design = np.column_stack([X, np.ones(len(X))])
    factors = np.r_[np.ones(X.shape[1]), 0]
    *_, weights = iterate_lasso_path(
        design, compute_loss, output_count, factors, penalty * np.geomspace(4, 1, 5)
    )
    return weights[:, :-1]


def build_dataset(X, target):
    return Dataset(X, target, tuple(f"x{column}" for column in range(X.shape[1])))


def test_least_squares_lasso_agrees_with_scikit_learn():
    X, y = make_informative_data(50, 8, informative_columns=(0, 3), shift=1)
    weights = fit_lasso(X, partial(lasso._compute_squared_loss, ContinuousTarget(1.0 * y)), 1, 3.0)
    np.testing.assert_allclose(weights[0], Lasso(3 / 50, tol=1e-10).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("class_count", [2, 3])
def test_logistic_lasso_agrees_with_scikit_learn(class_count):
    X, y = make_informative_data(90, 6, informative_columns=(0, 3), shift=1, class_count=class_count)
    X = scale(X)
    compute_loss = partial(lasso._compute_multinomial_loss, ClassTarget.from_labels(y), np.ones(class_count))
    expected = (
        LogisticRegression(alpha=3, l1_ratio=1, solver="saga", tol=1e-8, max_iter=10_000).fit(X, y).coef_
    )
    np.testing.assert_allclose(fit_lasso(X, compute_loss, len(expected), 3.0), expected, atol=0.01)


def test_cox_lasso_satisfies_its_optimality_conditions():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(80, 6))
    times = (5 * generator.exponential(size=80) / np.exp(X[:, 0])).round()
    events = np.arange(80) % 4 > 0
    target = SurvivalTarget.from_array(np.rec.fromarrays([events, times]))
    weights = fit_lasso(X, partial(lasso._compute_cox_loss, target), 1, 6.0)[0]
    hazards = np.exp(X @ weights)
    score = sum(X[row] - np.average(X, 0, hazards * (times >= times[row])) for row in np.flatnonzero(events))
    assert 0 < np.count_nonzero(weights) < 6
    np.testing.assert_allclose(score[weights != 0], 6 * np.sign(weights[weights != 0]), atol=0.1)
    assert abs(score).max() < 6.1


def test_cross_validated_lasso_keeps_the_signal_and_a_fixed_feature():
    X, y = make_informative_data(120, 40, informative_columns=(5, 9), shift=2)
    selector = lasso.LassoSelector(learner=LogisticLearner(), fixed_columns=(0,))
    columns = selector.select_model(build_dataset(X, ClassTarget.from_labels(y)), Runner()).columns
    assert {0, 5, 9} <= set(columns)
    assert len(columns) < 20


@pytest.mark.parametrize("column_count", [5, 60])
@pytest.mark.parametrize(
    ("learner", "estimator"),
    [
        (SvmLearner(), SVC(kernel="linear", tol=1e-8)),
        (LogisticLearner(), LogisticRegression(tol=1e-10)),
        (RidgeLearner(), Ridge()),
    ],
)
def test_all_features_model_is_the_learners_own_fit(column_count, learner, estimator):
    X, y = make_informative_data(30, column_count, shift=1)
    is_regression = isinstance(learner, RidgeLearner)
    data = build_dataset(X, ContinuousTarget(1.0 * y) if is_regression else ClassTarget.from_labels(y))
    terms = AllFeaturesSelector(learner=learner).select_model(data, Runner()).model.get_linear_terms()
    fitted = make_pipeline(StandardScaler(), estimator).fit(X, y)
    np.testing.assert_allclose(terms.weights[0], np.ravel(fitted[1].coef_) / fitted[0].scale_, atol=1e-4)
