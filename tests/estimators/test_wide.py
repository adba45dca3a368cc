import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tables
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from svmselect import AutoSVC, FisherSVC, ForestSVC, FScoreSVC, InputError, RadiusMarginSVC, TunedSVC, f_score
from svmselect.selection.wide.svm_tuning import SvmTuner

ESTIMATOR_CLASSES = [TunedSVC, FScoreSVC, ForestSVC, RadiusMarginSVC, FisherSVC, AutoSVC]


@pytest.fixture(autouse=True)
def reduce_forest_size(monkeypatch):
    monkeypatch.setattr("svmselect.selection.wide.rankings.FOREST_TREE_COUNT", 10)


@parametrize_with_checks([estimator_class() for estimator_class in ESTIMATOR_CLASSES])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("class_count", [2, 3])
def test_selects_informative_features_from_dense_and_sparse_input(estimator_class, class_count):
    X, y = tables.make_informative_data(180, 30, informative_columns=(4, 9), shift=5, class_count=class_count)
    X[X < 0.5] = 0
    for to_matrix in (np.asarray, sparse.csr_matrix):
        model = estimator_class().fit(to_matrix(X[:90]), y[:90], groups=np.arange(90) // 3)
        assert model.get_support()[[4, 9]].any()
        assert model.score(to_matrix(X[90:]), y[90:]) > 0.85
        np.testing.assert_allclose(
            model.decision_function(X[90:91]),
            model.decision_function(sparse.csr_array(X[90:]))[:1],
            atol=1e-6,
        )


def test_grid_errors_match_scikit_learn_pipeline():
    X, y = tables.make_informative_data(50, 4, informative_columns=(0, 1), shift=1.5)
    folds = StratifiedKFold(5)
    model = TunedSVC(cv=folds).fit(X, y)
    assert len(model.cv_results_) == 110
    for cell in model.cv_results_.query("C * gamma >= 0.1").itertuples():
        predicted = cross_val_predict(
            make_pipeline(MinMaxScaler(), SVC(C=cell.C, gamma=cell.gamma)), X, y, cv=folds
        )
        assert cell.error == pytest.approx(1 - balanced_accuracy_score(y, predicted), abs=0.021)
    refit = make_pipeline(MinMaxScaler(), SVC(C=model.C_, gamma=model.gamma_, tol=1e-8)).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), refit.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("estimator_class", [TunedSVC, FScoreSVC])
def test_adaptive_search_needs_a_fifth_of_the_fits(estimator_class):
    X, y = tables.make_informative_data(80, 12, informative_columns=(0, 1), shift=1.5)
    grid, adaptive = (estimator_class(search=search).fit(X, y) for search in ("grid", "adaptive"))
    assert adaptive.n_fits_ <= grid.n_fits_ / 5
    assert adaptive.cv_results_["error"].min() <= grid.cv_results_["error"].min() + 0.04


def test_ranking_does_not_leak_held_out_labels():
    assert (
        FScoreSVC(n_features=20)
        .fit(*tables.make_informative_data(60, 3000, informative_columns=()))
        .cv_results_["error"]
        .mean()
        > 0.35
    )


def test_threshold_selects_features_at_or_above_it():
    X, y = tables.make_informative_data(40, 50)
    model = FScoreSVC(threshold=0.02).fit(X, y)
    scores = f_score(X, y)
    assert np.array_equal(model.get_support(), scores >= 0.02)
    assert model.threshold_ == scores[scores >= 0.02].min()


def test_sigma_is_the_mean_distance_to_the_other_class():
    X, y = tables.make_informative_data(40, 3)
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    sigma = np.where(y[:, None] != y, cdist(Z, Z), np.inf).min(axis=1).mean()
    assert FisherSVC(kernel="rbf", n_features=3, scale="standard").fit(X, y).gamma_ == pytest.approx(
        1 / (2 * sigma**2)
    )


def test_informative_feature_has_the_largest_gamma():
    gammas = (
        RadiusMarginSVC(n_features=6)
        .fit(*tables.make_informative_data(100, 6, informative_columns=(2,), shift=3))
        .gamma_
    )
    assert gammas[2] > 3 * np.delete(gammas, 2).max()


def test_auto_svc_detects_an_interaction():
    X = np.random.default_rng(0).normal(size=(600, 200))
    y = X[:, 3] * X[:, 150] > 0
    model = AutoSVC().fit(X[:200], y[:200])
    assert set(model.order_[:2]) == {3, 150}
    assert model.score(X[200:], y[200:]) > 0.85


def test_result_is_independent_of_n_jobs():
    X, y = tables.make_informative_data(40, 40, shift=1)
    assert np.array_equal(*(AutoSVC(n_jobs=n_jobs).fit(X, y).decision_function(X) for n_jobs in (1, 3)))


def test_tuning_folds_do_not_split_groups(monkeypatch):
    recorded_folds = []
    groups = np.arange(60) // 3
    original_init = SvmTuner.__init__

    def record_folds(self, training):
        recorded_folds.extend(training.folds)
        original_init(self, training)

    monkeypatch.setattr(SvmTuner, "__init__", record_folds)
    FisherSVC(margin="soft").fit(tables.make_informative_data(60)[0], groups % 2, groups=groups)
    assert len(recorded_folds) == 20
    assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in recorded_folds)


def test_too_many_rows_raise_input_error():
    with pytest.raises(InputError, match="at most 10,000 rows"):
        AutoSVC().fit(*tables.make_informative_data(10_001, 2))


@pytest.mark.parametrize("estimator_class", [AutoSVC, FScoreSVC, RadiusMarginSVC])
@pytest.mark.parametrize("y", [np.arange(10) % 2, np.arange(12) % 3 == 0])
def test_class_sizes_do_not_leak_the_held_out_label(estimator_class, y):
    predicted = cross_val_predict(estimator_class(n_jobs=1), np.ones((len(y), 2)), y, cv=LeaveOneOut())
    assert balanced_accuracy_score(y, predicted) <= 0.5


def make_sparse_data():
    X, y = tables.make_informative_data(80, 8, informative_columns=(0,), shift=2.5)
    X[:, 1:] *= X[:, 1:] > 0.7
    return X, y


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_result_is_invariant_to_an_offset_in_a_sparse_column(estimator_class):
    X, y = make_sparse_data()
    X[:, 0] += 1e9
    expected = estimator_class().fit(X[:40], y[:40]).decision_function(X[40:])
    model = estimator_class().fit(sparse.csr_array(X[:40]), y[:40])
    np.testing.assert_allclose(model.decision_function(sparse.csr_array(X[40:])), expected, atol=1e-3)
    assert model.score(X[40:], y[40:]) > 0.75


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_result_is_invariant_to_magnitude(estimator_class):
    X, y = make_sparse_data()
    X[:, 0] += 5
    expected = estimator_class().fit(X[:40], y[:40]).decision_function(X[40:])
    for table in (X * 1e-200, sparse.csr_array(X * 1e200)):
        model = estimator_class().fit(table[:40], y[:40])
        np.testing.assert_allclose(model.decision_function(table[40:]), expected, atol=1e-3)


@pytest.mark.parametrize("magnitude", [1e-310, 1e306])
def test_extreme_magnitude_error_names_the_column(magnitude):
    X, y = tables.make_informative_data(20, 3)
    with pytest.raises(InputError, match="column 'b'"):
        AutoSVC().fit(pd.DataFrame(X * [1, magnitude, 1], columns=list("abc")), y)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_memory_estimate_is_within_a_factor_of_two(estimator_class):
    X, y = tables.make_informative_data(300, 40)
    model = estimator_class(n_jobs=1)
    model.fit(X[:20], y[:20])  # Excludes compilation from the measurement.
    tracemalloc.start()
    model.fit(X, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.5 < model.expected_work(X, y).bytes / peak_bytes < 2
