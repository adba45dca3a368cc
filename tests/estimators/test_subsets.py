import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import make_degenerate_data, make_informative_data

from svmselect import ExhaustiveSelector, InputError, PanelSelector, SlowEstimatorWarning, analysis
from svmselect.estimators import subsets
from svmselect.search import exhaustive

pytestmark = pytest.mark.filterwarnings("ignore::svmselect.SlowEstimatorWarning")
BALANCED_SVC = SVC(class_weight="balanced")


def make_svc(**parameters):
    return SVC(**{"kernel": "linear", "tol": 1e-7, **parameters})


def list_subsets(feature_count):
    sizes = range(1, feature_count + 1)
    return [list(subset) for size in sizes for subset in combinations(range(feature_count), size)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([ExhaustiveSelector(), PanelSelector()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "f1", "matthews_corrcoef", "roc_auc"])
@pytest.mark.parametrize(
    "estimator",
    [
        make_svc(C=2),
        make_pipeline(StandardScaler(), make_svc(class_weight={0: 1, 1: 1.7})),
        make_pipeline(MinMaxScaler((-1, 2)), make_svc()),
        make_pipeline(StandardScaler(with_std=False), make_svc()),
    ],
)
def test_scores_are_the_metric_of_pooled_predictions(estimator, scoring):
    X, y = make_informative_data(37, 3, informative_columns=(0, 1, 2), shift=1.3)
    X *= [1, 5, 0.5]
    landscape = ExhaustiveSelector(estimator, scoring=scoring, cv=KFold(4)).fit(X, y).landscape_
    metric = getattr(metrics, scoring if scoring == "matthews_corrcoef" else f"{scoring}_score")
    method = "decision_function" if scoring == "roc_auc" else "predict"
    for subset in list_subsets(3):
        pooled = cross_val_predict(estimator, X[:, subset], y, cv=KFold(4), method=method)
        assert landscape.score(subset) == pytest.approx(metric(y, pooled), abs=1e-12)


@pytest.mark.parametrize(("row_count", "cv"), [(20, LeaveOneOut()), (90, StratifiedKFold(3))])
@pytest.mark.parametrize("scoring", ["balanced_accuracy", "matthews_corrcoef"])
def test_several_classes_vote_as_in_svc(row_count, cv, scoring):
    X, y = make_informative_data(row_count, 3, informative_columns=(0, 1, 2), shift=1, class_count=4)
    estimator = make_pipeline(StandardScaler(), make_svc(C=3))
    selector = ExhaustiveSelector(estimator, cv=cv, scoring=scoring, predictor="best").fit(X, y)
    metric = metrics.matthews_corrcoef if scoring == "matthews_corrcoef" else metrics.balanced_accuracy_score
    for subset in list_subsets(3):
        expected = metric(y, cross_val_predict(estimator, X[:, subset], y, cv=cv))
        assert selector.landscape_.score(subset) == pytest.approx(expected)
    selected = selector.transform(X)
    estimator.fit(selected, y)
    np.testing.assert_allclose(
        selector.decision_function(X), estimator.decision_function(selected), atol=1e-4
    )
    np.testing.assert_allclose(selector.coef_, estimator[-1].coef_ / estimator[0].scale_, atol=1e-4)


def test_every_held_out_prediction_counts():
    X, y = make_informative_data(40, 2, shift=1)
    cv = ShuffleSplit(6, test_size=0.4, random_state=1)
    is_correct = [
        make_svc().fit(X[train], y[train]).predict(X[test]) == y[test] for train, test in cv.split(X)
    ]
    landscape = ExhaustiveSelector(make_svc(), cv=cv, scoring="accuracy").fit(X, y).landscape_
    assert landscape.score([0, 1]) == np.mean(is_correct)


def test_constant_column_does_not_leak_the_class_through_the_weights():
    X = np.c_[np.zeros(30), np.random.default_rng(0).normal(size=30)]
    assert ExhaustiveSelector(cv=LeaveOneOut()).fit(X, np.arange(30) < 10).landscape_.score([0]) <= 0.5


def test_zero_decision_value_is_an_error_for_either_class():
    X, y = make_degenerate_data("binary", 20, 4, 0.5, seed=3)
    original, flipped = (ExhaustiveSelector(cv=KFold(5)).fit(X, labels).landscape_ for labels in (y, 1 - y))
    pd.testing.assert_frame_equal(original.histogram(), flipped.histogram())
    assert ExhaustiveSelector(cv=5).fit(np.ones((20, 1)), y).best_score_ == 0


@pytest.mark.parametrize("scoring", ["roc_auc", "f1"])
def test_leave_one_out_metrics_find_the_informative_column(scoring):
    X, y = make_informative_data(30, informative_columns=(3,), shift=6)
    assert ExhaustiveSelector(scoring=scoring, cv=LeaveOneOut()).fit(X, y).best_idx_ == (3,)


@pytest.mark.parametrize("scoring", ["recall", "precision", "average_precision", "f1"])
@pytest.mark.parametrize("labels", [(1, 2), ("well", "ill")])
def test_scorers_refer_to_the_positive_class(scoring, labels):
    X, y = make_informative_data(40, 1, shift=1)
    method = "decision_function" if scoring == "average_precision" else "predict"
    expected = getattr(metrics, f"{scoring}_score")(
        y, cross_val_predict(make_svc(), X, y, cv=KFold(4), method=method)
    )
    selector = ExhaustiveSelector(make_svc(), scoring=scoring, positive=labels[1], cv=KFold(4))
    assert selector.fit(X, np.array(labels)[y]).best_score_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (ExhaustiveSelector(scoring="neg_log_loss"), "predict_proba"),
        (ExhaustiveSelector(scoring="d2_log_loss_score"), "predict_proba"),
        (ExhaustiveSelector(scoring="r2"), "is for regression"),
        (ExhaustiveSelector(scoring="auc"), "no metric 'auc'"),
        (ExhaustiveSelector(specificity=95), "between 0 and 1"),
        (ExhaustiveSelector(RidgeClassifier(), specificity=0.9), "fast engine"),
        (
            ExhaustiveSelector(make_pipeline(make_column_transformer((StandardScaler(), ["a"])), SVC())),
            "by name",
        ),
    ],
)
def test_unusable_settings_raise_input_error(selector, message):
    X, y = make_informative_data(24, 2)
    with pytest.raises(InputError, match=message):
        selector.fit(pd.DataFrame(X, columns=["a", "b"]), y)


def test_specificity_requires_the_positive_class_unless_a_label_implies_it():
    X, y = make_informative_data(40, 2, shift=1)
    with pytest.raises(InputError, match="`positive`"):
        ExhaustiveSelector(specificity=0.9).fit(X, np.array(["left", "right"])[y])
    assert ExhaustiveSelector(specificity=0.9).fit(X, np.array(["no fever", "fever"])[y]).positive_ == "fever"


def test_binary_metric_is_rejected_for_three_classes():
    with pytest.raises(InputError, match=r"roc_auc is for two classes.*balanced_accuracy"):
        ExhaustiveSelector(scoring="roc_auc").fit(*make_informative_data(class_count=3))


def test_identical_columns_tie_under_an_unseeded_splitter():
    X, y = make_informative_data(40, 1, shift=1)
    selector = ExhaustiveSelector(max_features=1, cv=KFold(4, shuffle=True)).fit(np.tile(X, 4), y)
    assert (selector.landscape_.n_best, selector.best_idx_) == (4, (0,))


def test_generator_of_folds_equals_a_list():
    X, y = make_informative_data(shift=1)
    generated, listed = (
        ExhaustiveSelector(cv=wrap(KFold(3).split(X))).fit(X, y).landscape_ for wrap in (iter, list)
    )
    pd.testing.assert_frame_equal(generated.top(31), listed.top(31))


def test_oversized_space_is_rejected_with_feasible_options():
    with pytest.raises(
        InputError, match=r"1\.2e18 subsets would take about [\d,]+ years\. Use max_features=\d"
    ):
        ExhaustiveSelector().fit(*make_informative_data(24, 60))


def test_set_params_reaches_the_solver():
    X, y = make_informative_data(shift=1)
    changed = ExhaustiveSelector(make_svc(C=0.01)).fit(X, y).set_params(estimator__C=99).fit(X, y)
    expected = ExhaustiveSelector(make_svc(C=99)).fit(X, y)
    pd.testing.assert_frame_equal(changed.landscape_.top(31), expected.landscape_.top(31))


def test_smallest_tied_subset_is_best():
    X, y = make_informative_data(24, 1, shift=20)
    selector = ExhaustiveSelector().fit(np.c_[np.zeros((24, 2)), X, np.zeros(24)], y)
    assert (selector.best_idx_, selector.landscape_.n_best) == ((2,), 8)


def test_wider_margin_breaks_a_tie_within_a_size():
    X, y = make_informative_data(24, 3, informative_columns=())
    landscape = ExhaustiveSelector(make_svc()).fit(X + np.outer(y, [10, 30, 20]), y).landscape_
    assert landscape.top(3)["features"].tolist() == [(1,), (2,), (0,)]


def test_class_with_one_row_is_named():
    with pytest.raises(InputError, match="Class 'rare' has only one row"):
        ExhaustiveSelector().fit(make_informative_data(9)[0], ["a", "b"] * 4 + ["rare"])


def test_thread_count_and_unit_size_change_nothing(monkeypatch):
    X, y = make_degenerate_data("levels", 20, 10, 0.4, seed=1)
    expected = ExhaustiveSelector(n_jobs=1).fit(X, y).landscape_.top(1023)
    monkeypatch.setattr(exhaustive, "UNIT_SECONDS", 1e-4)
    pd.testing.assert_frame_equal(ExhaustiveSelector(n_jobs=3).fit(X, y).landscape_.top(1023), expected)


def test_names_feature_groups_and_fixed_features():
    X, y = make_informative_data(informative_columns=(3,), shift=9)
    frame = pd.DataFrame(X, columns=list("abcde"))
    selector = ExhaustiveSelector(fixed_features=["a"], feature_groups=[["b", "d"]], max_features=3).fit(
        frame, y
    )
    selector = pickle.loads(pickle.dumps(selector))
    assert selector.best_feature_names_ == tuple(selector.get_feature_names_out()) == ("a", "b", "d")
    assert selector.landscape_.histogram().groupby("size")["count"].sum().to_dict() == {1: 1, 2: 3, 3: 3}
    assert selector.landscape_.score(["d", "a", 1]) == 1
    with pytest.raises(InputError, match="splits a group"):
        selector.landscape_.score(["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        selector.predict(frame[list("edcba")])


def test_reordered_frame_with_numbered_columns_is_rejected():
    X, y = make_informative_data()
    frame = pd.DataFrame(X)
    selector = ExhaustiveSelector().fit(frame, y)
    for method in (selector.predict, selector.transform):
        with pytest.raises(InputError, match="same order"):
            method(frame.iloc[:, ::-1])


@pytest.mark.parametrize(("row_count", "cv"), [(24, None), (60, None), (60, 4), (60, LeaveOneOut())])
def test_folds_split_no_group(row_count, cv):
    groups = np.arange(row_count) // 3
    selector = ExhaustiveSelector(cv=cv).fit(*make_informative_data(row_count), groups=groups)
    assert all(
        set(groups[train]).isdisjoint(groups[test]) for train, test in selector.landscape_.problem.folds
    )


def test_splitter_that_splits_a_group_is_rejected():
    with pytest.raises(InputError, match="GroupKFold"):
        ExhaustiveSelector(cv=KFold(4)).fit(*make_informative_data(), groups=np.arange(24) % 6)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_copies_and_replicates_stay_in_one_fold(noise):
    X, y = make_informative_data(15, 8, informative_columns=())
    X = np.tile(X, (3, 1)) + noise * np.random.default_rng(1).normal(size=(45, 8))
    with pytest.warns(UserWarning, match="fold"):
        folds = ExhaustiveSelector().fit(X, np.tile(y, 3)).landscape_.problem.folds
    assert all(set(train % 15).isdisjoint(test % 15) for train, test in folds)


def test_order_gives_contiguous_folds():
    X, y = make_informative_data(60, 3)
    times = np.random.default_rng(0).permutation(60)
    folds = ExhaustiveSelector().fit(X, y, order=10.0 * times).landscape_.problem.folds
    assert all(np.ptp(times[test]) == len(test) - 1 > 0 for _, test in folds)


def test_selector_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(ExhaustiveSelector(make_svc()), LogisticRegression())
    grid = GridSearchCV(pipeline, {"exhaustiveselector__estimator__C": [0.1, 1]}, cv=3)
    assert grid.fit(*make_informative_data(shift=9)).best_score_ == 1


@pytest.mark.parametrize(
    ("estimator", "scoring", "reason"),
    [
        (RidgeClassifier(), "accuracy", "fast engine has no"),
        (Lasso(0.01), "r2", "fast engine has no"),
        (SVC(kernel="poly"), "accuracy", "kernel='poly'"),
        (make_svc(max_iter=10**6), "accuracy", "max_iter"),
        (make_svc(), "recall", "no metric 'recall'"),
    ],
)
def test_other_estimators_run_through_scikit_learn(estimator, scoring, reason):
    X, y = make_informative_data(24, 2, shift=1)
    with pytest.warns(SlowEstimatorWarning, match=f"{reason}.*3 subsets will take"):
        selector = ExhaustiveSelector(estimator, scoring=scoring, cv=KFold(3)).fit(X, y)
    expected = getattr(metrics, f"{scoring}_score")(
        y, cross_val_predict(estimator, X[:, [1]], y, cv=KFold(3))
    )
    assert selector.landscape_.score([1]) == pytest.approx(expected)
    selected = selector.transform(X)
    assert np.array_equal(selector.predict(X), estimator.fit(selected, y).predict(selected))


@pytest.mark.parametrize(("row_count", "strategy"), [(20, "mean"), (50, "median")])
def test_imputer_is_fitted_inside_each_fold(row_count, strategy):
    X, y = make_informative_data(row_count, 3, informative_columns=(0, 1), shift=1.5)
    X[[2, 7, 8], [0, 0, 1]] = np.nan
    with pytest.raises(InputError, match=r"row 2 .*column 'x0'.*SimpleImputer"):
        ExhaustiveSelector().fit(X, y)
    estimator = make_pipeline(make_pipeline(SimpleImputer(strategy=strategy), StandardScaler()), make_svc())
    landscape = ExhaustiveSelector(estimator, cv=KFold(5), scoring="roc_auc").fit(X, y).landscape_
    assert landscape.problem.learner.is_compiled
    for subset in list_subsets(3):
        pooled = cross_val_predict(estimator, X[:, subset], y, cv=KFold(5), method="decision_function")
        assert landscape.score(subset) == pytest.approx(metrics.roc_auc_score(y, pooled.round(5)))


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("keep_empty_features", [False, True])
def test_empty_column_affects_gamma_as_in_scikit_learn(keep_empty_features):
    X, y = make_informative_data(80, 2, shift=1)
    X = np.column_stack([X, np.full(80, np.nan)])
    imputer = SimpleImputer(keep_empty_features=keep_empty_features)
    estimator = make_pipeline(imputer, StandardScaler(), SVC(gamma="auto", tol=1e-7))
    landscape = ExhaustiveSelector(estimator, cv=5, scoring="roc_auc").fit(X, y).landscape_
    pooled = cross_val_predict(estimator, X, y, cv=5, method="decision_function")
    assert landscape.score([0, 1, 2]) == pytest.approx(metrics.roc_auc_score(y, pooled))


def test_long_search_reports_its_duration(monkeypatch, capsys):
    ExhaustiveSelector().fit(*make_informative_data())
    capsys.readouterr()  # The first fit may compile.
    ExhaustiveSelector().fit(*make_informative_data())
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(subsets, "ANNOUNCEMENT_SECONDS", 0)
    ExhaustiveSelector().fit(*make_informative_data())
    assert "31 subsets will take about" in capsys.readouterr().err


@pytest.mark.parametrize("estimator", [None, make_pipeline(StandardScaler(), RidgeClassifier())])
def test_coefficients_are_in_the_tables_own_units(estimator):
    X, y = make_informative_data(40, 3, informative_columns=(0, 2), shift=2)
    X = X * [1, 10, 1000] + 50
    selector = ExhaustiveSelector(estimator, panel_size=2).fit(X, y)
    expected = selector.transform(X) @ selector.coef_[0] + selector.intercept_[0]
    np.testing.assert_allclose(selector.decision_function(X), expected, atol=1e-6)
    np.testing.assert_allclose(
        eval(str(selector.equation_), {"x0": X[:, 0], "x2": X[:, 2]}), expected, atol=1e-3
    )


@pytest.mark.parametrize("regressor", [Ridge(), Lasso(0.01)])
def test_regressor_has_its_own_coefficients(regressor):
    X = make_informative_data(40, 3, informative_columns=())[0]
    y = 50 * X[:, 1] + X[:, 0]
    assert ExhaustiveSelector(regressor).fit(X, y).best_score_ > 0.99
    selector = ExhaustiveSelector(regressor, scoring="neg_mean_squared_error").fit(X, y)
    np.testing.assert_allclose(
        selector.predict(X), selector.transform(X) @ selector.coef_ + selector.intercept_
    )
    assert analysis.weights(selector.landscape_)["x1"].between(47, 51).all()


def test_weights_belong_to_the_features_and_not_to_components():
    X, y = make_informative_data(60, 2, shift=2)
    rotated = make_pipeline(StandardScaler(), PCA(), LogisticRegression(tol=1e-8))
    expected = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(X, y)[-1].coef_
    weights = analysis.weights(ExhaustiveSelector(rotated, min_features=2).fit(X, y).landscape_)
    np.testing.assert_allclose(weights, expected, atol=1e-4)


def test_selector_is_assessed_at_its_cutoff():
    X, y = make_informative_data(3200, 3, informative_columns=(0, 1), shift=1.2)
    selector = ExhaustiveSelector(panel_size=2, specificity=0.9, positive=0).fit(X[:200], y[:200])
    specificity = selector.assess(X[200:], y[200:]).specificity.value
    assert specificity == np.mean(selector.predict(X[200:])[y[200:] == 1] == 1)
    assert specificity == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(
    "estimator",
    [
        OneVsRestClassifier(BALANCED_SVC),
        BaggingClassifier(BALANCED_SVC, 2, random_state=0),
        VotingClassifier([("svm", BALANCED_SVC)]),
    ],
)
def test_meta_estimators_that_recode_labels_keep_balanced_weights(estimator):
    X, y = make_informative_data(60, 1, shift=1, class_count=6)
    y = np.array(list("aaabbc"))[y]
    expected = metrics.balanced_accuracy_score(y, cross_val_predict(estimator, X, y, cv=KFold(3)))
    assert ExhaustiveSelector(estimator, cv=KFold(3)).fit(X, y).best_score_ == pytest.approx(expected)


def test_worker_processes_leave_joblib_usable():
    X, y = make_informative_data(24, 3)
    selector = ExhaustiveSelector(RidgeClassifier(), cv=2, n_jobs=2)
    clone(selector).fit(X, y)
    assert cross_val_score(selector, X, y, cv=2, n_jobs=2).min() > 0.8


def test_checkpoint_detects_an_edited_scorer(tmp_path):
    def fit_with_scorer(expression):
        namespace = {"np": np}
        exec(f"def compute_score(y, predicted): return {expression}", namespace)
        scorer = metrics.make_scorer(eval("lambda y, predicted: compute_score(y, predicted)", namespace))
        return ExhaustiveSelector(scoring=scorer, cv=2, checkpoint=tmp_path).fit(
            *make_informative_data(24, 2, shift=1)
        )

    first, second = (fit_with_scorer("np.mean(y == predicted)") for _ in range(2))
    assert first.best_score_ == second.best_score_
    with pytest.raises(InputError, match="other data or settings"):
        fit_with_scorer("np.mean(y != predicted)")


@pytest.mark.parametrize("estimator", [None, SVC(), Ridge(), LogisticRegression()])
@pytest.mark.parametrize("row_count", [14, 50])
def test_memory_layout_changes_nothing(estimator, row_count):
    X, y = make_informative_data(row_count, 6, informative_columns=(0, 1), shift=1)
    expected = ExhaustiveSelector(estimator).fit(X, y)
    for matrix in (np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]):
        actual = ExhaustiveSelector(estimator).fit(matrix, y)
        np.testing.assert_allclose(actual.landscape_.top(63)["score"], expected.landscape_.top(63)["score"])
        np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-9)


@pytest.mark.parametrize("convert_matrix", [pd.DataFrame, np.ndarray.tolist])
def test_assess_accepts_array_likes(convert_matrix):
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 3)) + y[:, None]
    selector = ExhaustiveSelector().fit(convert_matrix(X), y)
    assessment = selector.assess(convert_matrix(X), pd.Series(y))
    assert assessment.sensitivity.value == pytest.approx(metrics.recall_score(y, selector.predict(X)))


def test_fitted_logistic_selector_can_be_pickled():
    X, y = make_informative_data(shift=1)
    selector = ExhaustiveSelector(make_pipeline(StandardScaler(), LogisticRegression())).fit(X, y)
    restored = pickle.loads(pickle.dumps(selector))
    np.testing.assert_array_equal(restored.predict_proba(X), selector.predict_proba(X))
    pd.testing.assert_frame_equal(restored.landscape_.top(5), selector.landscape_.top(5))


def test_panel_selector_uses_the_imputer_of_its_estimator():
    X, y = make_informative_data(40, 20, informative_columns=(0,), shift=3)
    X[:3, 0] = np.nan
    estimator = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), make_svc())
    selector = PanelSelector(estimator, panel_size=1, shortlist=3).fit(X, y)
    assert selector.equation_.fill_values == pytest.approx({"x0": np.nanmedian(X[:, 0])})


def test_panel_selector_of_a_scikit_learn_estimator_has_a_permutation_test():
    X, y = make_informative_data(20, 3, informative_columns=(0,), shift=5)
    selector = PanelSelector(RidgeClassifier(), shortlist=2, cv=2).fit(X, y)
    assert analysis.permutation_test(selector, 4).p_value == pytest.approx(0.2)
