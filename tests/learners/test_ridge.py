from dataclasses import replace

import numpy as np
import pytest
from guards import guard_buffers, guard_fields
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import build_problem
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from svmselect import ExhaustiveSelector, InputError
from svmselect.landscape.space import FeatureSubsets
from svmselect.learners.registry import translate_estimator
from svmselect.learners.ridge import RidgeLearner
from svmselect.preprocessing import ScalingRule
from svmselect.solvers.ridge import cholesky, solver

KINDS = (
    "plain",
    "duplicate",
    "constant",
    "sum",
    "near",
    "indicators",
    "scales",
    "outlier",
    "missing",
    "precise",
)
MSE = "neg_mean_squared_error"


def make_regression_data(kind="plain", row_count=30, column_count=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    y = 5 + X[:, 0] - X[:, 1] + rng.normal(size=row_count) * (1e-5 if kind == "precise" else 0.5)
    if kind == "duplicate":
        X[:, -1] = X[:, 0]
    elif kind == "constant":
        X[:, 2] = 7.25
        X[:, 3] = np.arange(row_count) == 2
    elif kind == "sum":
        X[:, 3] = X[:, 0] - 2 * X[:, 1]
    elif kind == "near":
        X[:, 3] = X[:, 0] + rng.choice([1e-2, 1e-4, 1e-5, 1e-9, 1e-12]) * X[:, 3]
    elif kind == "indicators":
        X[:, 1:4] = np.eye(3)[rng.integers(3, size=row_count)]
    elif kind == "scales":
        X = X * 10.0 ** rng.integers(-2, 3, column_count) + 100
    elif kind == "outlier":
        X[3, 1] = 1e4
    elif kind == "missing":
        X[2:][rng.random((row_count - 2, column_count)) < 0.15] = np.nan
    return X, y


def build_ridge_problem(X, y, estimator, folds, scoring=MSE, **limits):
    problem = build_problem(X, y, estimator, scoring, folds, **limits)
    assert isinstance(problem.learner, RidgeLearner)
    return problem


def score_with_scikit_learn(estimator, X, y, folds, scoring=MSE):
    predicted = np.concatenate(
        [clone(estimator).fit(X[train], y[train]).predict(X[test]) for train, test in folds]
    )
    scorer = get_scorer(scoring)
    return scorer._sign * scorer._score_func(y[np.concatenate([test for _, test in folds])], predicted)


def build_folds(name, row_count):
    rows = np.arange(row_count)
    if name == "bootstrap":
        samples = np.random.default_rng(0).integers(row_count, size=(3, row_count))
        return [(train, np.setdiff1d(rows, train)) for train in samples]
    if name == "groups":
        return list(GroupKFold(3).split(rows, groups=rows // 2))
    splitters = {
        "5": KFold(5),
        "9": KFold(9),
        "loo": LeaveOneOut(),
        "random": ShuffleSplit(3, random_state=0),
    }
    return list(splitters[name].split(rows))


@settings(max_examples=60)
@given(
    st.sampled_from(KINDS),
    st.sampled_from([(9, 12), (12, 5), (40, 7), (300, 5)]),
    st.sampled_from([LinearRegression(), Ridge(), Ridge(1e-3), Ridge(50)]),
    st.sampled_from(["passthrough", StandardScaler(), MinMaxScaler((-1, 2))]),
    st.sampled_from(["5", "9", "loo", "groups", "random", "bootstrap"]),
    st.sampled_from(RidgeLearner.metric_names),
    st.integers(0, 1000),
)
def test_scores_agree_with_scikit_learn(kind, shape, regressor, scaler, cv, scoring, seed):
    X, y = make_regression_data(kind, *shape, seed)
    imputer = (
        SimpleImputer(strategy="median", keep_empty_features=True) if kind == "missing" else "passthrough"
    )
    estimator = make_pipeline(imputer, scaler, regressor)
    folds = build_folds("5" if cv == "loo" and len(y) > 12 else cv, len(y))
    problem = build_ridge_problem(X, y, estimator, folds, scoring)
    subsets = problem.space.unrank_subsets(np.arange(problem.space.n_subsets))
    scores = problem.compute_scores(subsets)
    for rank in (X.shape[1] - 1, *np.random.default_rng(seed).integers(len(scores), size=2)):
        expected = score_with_scikit_learn(estimator, X[:, subsets.to_lists()[rank]], y, folds, scoring)
        assert scores[rank] == pytest.approx(expected, rel=1e-8, abs=1e-9 * (scoring == "r2"))


@pytest.mark.parametrize("regressor", [Ridge(), LinearRegression()])
@pytest.mark.parametrize("kind", ["plain", "duplicate", "constant", "indicators", "scales"])
def test_float64_solves_ordinary_and_duplicate_columns(kind, regressor, monkeypatch):
    monkeypatch.setattr(solver, "PRECISIONS", solver.PRECISIONS[:1])
    monkeypatch.delattr(solver.RidgeSolver, "_solve_by_svd")
    X, y = make_regression_data(kind, 60)
    problem = build_ridge_problem(X, y, make_pipeline(StandardScaler(), regressor), build_folds("9", 60))
    assert problem.compute_scores(problem.space.unrank_subsets(np.arange(63))).max() > -y.var()


def test_score_is_independent_of_batch_and_caches(monkeypatch):
    X, y = make_regression_data(column_count=9)
    problem = build_ridge_problem(X, y, Ridge(), build_folds("9", 30))
    subsets = problem.space.unrank_subsets(np.arange(511))
    ordered_scores = problem.compute_scores(subsets)
    shuffled = np.random.default_rng(0).permutation(511)
    assert np.array_equal(problem.compute_scores(subsets.take_subsets(shuffled)), ordered_scores[shuffled])
    monkeypatch.setattr(solver, "MAX_TABULATED_BYTES", 0)
    monkeypatch.setattr(solver, "MAX_RECORD_BYTES", 0)
    limited_problem = build_ridge_problem(X, y, Ridge(), problem.folds, max_features=4)
    is_small = subsets.counts <= 4
    assert np.array_equal(
        limited_problem.compute_scores(subsets.take_subsets(is_small)), ordered_scores[is_small]
    )


def test_kernel_writes_only_inside_its_buffers():
    problem = build_ridge_problem(*make_regression_data("precise"), LinearRegression(), build_folds("9", 30))
    with guard_buffers(solver, min_buffer_count=11):
        problem.compute_scores(problem.space.unrank_subsets(np.arange(63)))


def test_workspace_arrays_do_not_overlap():
    problem = build_ridge_problem(*make_regression_data(), Ridge(), build_folds("9", 30))
    with guard_fields(
        cholesky.Workspace,
        cholesky.view_workspace,
        cholesky.get_workspace_size,
        cholesky.accumulate_errors,
        solver,
        cholesky,
    ):
        problem.compute_scores(problem.space.unrank_subsets(np.arange(problem.space.n_subsets)))


def test_smallest_exact_fit_ranks_first():
    X, _ = make_regression_data()
    selector = ExhaustiveSelector(LinearRegression(), scoring=MSE).fit(X, X[:, 1] - 3 * X[:, 4])
    assert (selector.best_idx_, selector.best_score_, selector.landscape_.n_best) == ((1, 4), 0, 16)


@pytest.mark.parametrize("regressor", [Ridge(3), LinearRegression()])
@pytest.mark.parametrize("kind", ["scales", "duplicate", "missing"])
def test_model_predictions_match_scikit_learn(kind, regressor):
    X, y = make_regression_data(kind)
    estimator = make_pipeline(SimpleImputer(), StandardScaler(), regressor)
    problem = build_ridge_problem(X[:20], y[:20], estimator, 5)
    model = problem.scorer.fit_model(
        problem.space.to_column_subsets(FeatureSubsets.from_lists([[0, 2, 5], [1]])), np.array([0.75, 0.25])
    )
    first, second = (
        estimator.fit(X[:20, columns], y[:20]).predict(X[20:, columns]) for columns in ([0, 2, 5], [1])
    )
    np.testing.assert_allclose(model.predict(X[20:]).values, 0.75 * first + 0.25 * second, rtol=1e-9)


def test_fixed_features_and_groups_of_columns():
    X, y = make_regression_data(column_count=7)
    options = {"fixed_features": [5], "feature_groups": [[1, 3]], "max_features": 4, "scoring": "r2", "cv": 4}
    for row in ExhaustiveSelector(Ridge(), **options).fit(X, y).landscape_.top(5).itertuples():
        expected = score_with_scikit_learn(Ridge(), X[:, row.features], y, list(KFold(4).split(X)), "r2")
        assert row.score == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("regressor", [Ridge(positive=True), LinearRegression(fit_intercept=False)])
def test_unsupported_settings_use_scikit_learn(regressor):
    assert not translate_estimator(regressor, "r2", 0).is_compiled


def test_negative_penalty_is_rejected():
    with pytest.raises(InputError, match="alpha"):
        ExhaustiveSelector(Ridge(-1), scoring="r2").fit(*make_regression_data())


def test_default_scaling_is_fitted_in_each_fold():
    X, y = make_regression_data("outlier")
    rule = ScalingRule("auto")
    folds = build_folds("5", 30)
    problem = replace(build_ridge_problem(X, y, Ridge(), folds), learner=RidgeLearner(1.0, rule))
    errors = []
    for train, test in folds:
        scaled = rule.fit(X[train])(X)[:, :3]
        errors += list(Ridge().fit(scaled[train], y[train]).predict(scaled[test]) - y[test])
    assert problem.compute_scores(FeatureSubsets.from_lists([[0, 1, 2]]))[0] == pytest.approx(
        -np.mean(np.square(errors)), rel=1e-9
    )


def test_double_double_solves_a_nearly_exact_fit(monkeypatch):
    monkeypatch.delattr(solver.RidgeSolver, "_solve_by_svd")
    X, y = make_regression_data("precise")
    problem = build_ridge_problem(X, y, LinearRegression(), build_folds("5", 30))
    expected = score_with_scikit_learn(LinearRegression(), X, y, problem.folds)
    assert problem.compute_scores(FeatureSubsets.from_lists([range(6)]))[0] == pytest.approx(
        expected, rel=1e-8, abs=0
    )
