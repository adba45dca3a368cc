import tracemalloc

import numpy as np
import pytest
from glm_oracle import build_scorer, build_subsets, draw_column_lists
from sklearn import metrics
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.class_weight import compute_class_weight

from svmselect import ExhaustiveSelector, InputError
from svmselect.learners.logistic import LogisticLearner
from svmselect.learners.registry import translate_estimator
from svmselect.learners.sklearn_adapter import SklearnLearner

LABEL_METRICS = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "matthews_corrcoef": metrics.matthews_corrcoef,
}


def make_class_data(row_count=60, column_count=5, class_count=2, seed=0):
    """Return correlated, skewed columns in different units, and classes of unequal sizes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    ranks = (X[:, 0] - X[:, 1] + rng.logistic(size=row_count)).argsort().argsort()
    X[:, -1] = np.exp(X[:, -1])
    return X * rng.uniform(0.5, 20, column_count) + 30, (class_count * (ranks / row_count) ** 1.4).astype(int)


def build_classifier(**parameters):
    return LogisticRegression(solver="newton-cholesky", tol=1e-13, **parameters)


def build_folds(y):
    return list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))


def compute_expected_scores(estimator, X, y, folds):
    """Return scikit-learn's score for each metric, pooled over the held-out rows."""
    probabilities = np.vstack(
        [clone(estimator).fit(X[train], y[train]).predict_proba(X[test]) for train, test in folds]
    )
    truth = np.concatenate([y[test] for _, test in folds])
    predicted = probabilities.argmax(axis=1)
    scores = {name: function(truth, predicted) for name, function in LABEL_METRICS.items()}
    scores["neg_log_loss"] = -metrics.log_loss(truth, probabilities)
    scores["neg_brier_score"] = -metrics.brier_score_loss(truth, probabilities)
    if probabilities.shape[1] == 2:
        scores["f1"] = metrics.f1_score(truth, predicted)
        scores["roc_auc"] = metrics.roc_auc_score(truth, probabilities[:, 1])
    return scores


def assert_matches_sklearn(estimator, X, y, folds, column_lists, learner=None):
    learner = learner or translate_estimator(estimator, None, 0)
    assert isinstance(learner, LogisticLearner)
    expected = [compute_expected_scores(estimator, X[:, columns], y, folds) for columns in column_lists]
    for name in expected[0]:
        scores = build_scorer(learner, X, y, folds, name).compute_scores(build_subsets(column_lists))
        tolerance = 2e-5 if name.startswith("neg_") else 1e-12
        np.testing.assert_allclose(scores, [row[name] for row in expected], 0, tolerance, err_msg=name)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    ("transformers", "parameters"),
    [
        ([StandardScaler()], {}),
        ([StandardScaler()], {"alpha": 0.0}),
        ([MinMaxScaler()], {"alpha": 0.02, "class_weight": {0: 0.5, 1: 3.0}}),
        ([], {"alpha": 30.0}),
    ],
)
def test_scores_match_sklearn(class_count, transformers, parameters):
    X, y = make_class_data(40 * class_count, class_count=class_count)
    estimator = make_pipeline(*transformers, build_classifier(**parameters))
    assert_matches_sklearn(estimator, X, y, build_folds(y), draw_column_lists(5, 4))


@pytest.mark.parametrize("strategy", ["mean", "median", "constant"])
def test_each_fold_imputes_from_its_training_rows(strategy):
    X, y = make_class_data()
    X[np.random.default_rng(1).random(X.shape) < 0.15] = np.nan
    estimator = make_pipeline(SimpleImputer(strategy=strategy), StandardScaler(), build_classifier())
    assert_matches_sklearn(estimator, X, y, build_folds(y), draw_column_lists(5, 3))


def test_folds_need_not_partition_the_rows():
    X, y = make_class_data()
    rng = np.random.default_rng(0)
    folds = [*ShuffleSplit(2, train_size=0.4, test_size=0.2, random_state=0).split(X)]
    folds += [(rng.integers(60, size=60), np.arange(7)), (np.arange(60), np.arange(60))]
    estimator = make_pipeline(StandardScaler(), build_classifier())
    assert_matches_sklearn(estimator, X, y, folds, draw_column_lists(5, 3))


@pytest.mark.parametrize("class_count", [2, 3])
def test_extreme_columns_match_sklearn(class_count):
    X, y = make_class_data(class_count=class_count)
    X[:, 0] += 1e9
    X[3, 1] = 1e9
    X[:, 2] = np.arange(60) == 5  # Constant in one training fold.
    X[:, 3] = y + 0.01 * X[:, 3]  # Separates the classes.
    X[:, 4] = 2 * X[:, 3]
    estimator = make_pipeline(StandardScaler(), build_classifier(alpha=1e-3))
    assert_matches_sklearn(estimator, X, y, build_folds(y), [[0], [0, 1], [0, 2], [3], [0, 2, 3, 4]])


def test_balanced_weights_come_from_all_rows():
    X, y = make_class_data()
    weights = dict(enumerate(compute_class_weight("balanced", classes=np.arange(2), y=y)))
    estimator = make_pipeline(StandardScaler(), build_classifier(class_weight=weights))
    learner = LogisticLearner(class_weight="balanced")
    assert_matches_sklearn(estimator, X, y, build_folds(y), [[0, 1], [2]], learner)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("C", [1e8, np.inf])
def test_separation_gives_finite_perfect_scores(class_count, C):
    X, y = make_class_data(class_count=class_count)
    X[:, 0] = y + 0.002 * X[:, 0]
    X[:, 1] = X[:, 0]
    subsets = build_subsets([[0], [0, 1]])
    scorer = build_scorer(LogisticLearner(C), X, y, build_folds(y), "neg_log_loss")
    np.testing.assert_allclose(scorer.compute_scores(subsets), 0, atol=1e-4)
    np.testing.assert_allclose(scorer.compute_objectives(subsets), 0, atol=1e-3)
    assert (
        build_scorer(LogisticLearner(C), X, y, build_folds(y), "accuracy").compute_scores(subsets) == 1
    ).all()


def test_float64_decides_a_sign_that_float32_cannot():
    X = np.array([[-2, -1, 0.5, 2, 1, -0.5, 1e-7, -1e-7]]).T
    folds = [(np.arange(6), np.array([6, 7]))]
    for held_out_labels, expected in (([1, 0], 1), ([0, 1], 0)):
        y = np.array([0, 0, 0, 1, 1, 1, *held_out_labels])
        scorer = build_scorer(LogisticLearner(), X, y, folds, "accuracy")
        assert scorer.compute_scores(build_subsets([[0]])) == expected


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_constant_column_is_no_better_than_chance_under_leave_one_out(class_weight):
    y = np.repeat([0, 1], [10, 20])
    X = np.zeros((30, 1))
    scorer = build_scorer(
        LogisticLearner(1.0, class_weight), X, y, [*LeaveOneOut().split(X)], "balanced_accuracy"
    )
    assert scorer.compute_scores(build_subsets([[0]])) <= 0.5


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("C", [1.0, 1e6])
def test_score_does_not_depend_on_the_batch(class_count, C):
    X, y = make_class_data(30, 8, class_count)
    scorer = build_scorer(LogisticLearner(C), X, y, build_folds(y), "neg_log_loss")
    column_lists = draw_column_lists(8, 70)
    expected = [scorer.compute_scores(build_subsets([columns]))[0] for columns in column_lists]
    np.testing.assert_array_equal(scorer.compute_scores(build_subsets(column_lists)), expected)


def test_identical_and_constant_columns_tie():
    X, y = make_class_data()
    X[:, 3] = X[:, 0]
    X[:, 4] = 7
    scorer = build_scorer(LogisticLearner(), X, y, build_folds(y), "neg_log_loss")
    subsets = build_subsets([[0, 1, 2], [1, 2, 3], [4, 2, 3, 1]])
    assert np.ptp(scorer.compute_scores(subsets)) == 0
    assert np.ptp(scorer.compute_objectives(subsets)) == 0


def test_log_loss_stores_no_prediction_for_each_subset():
    X, y = make_class_data(400)
    scorer = build_scorer(LogisticLearner(), X, y, build_folds(y), "neg_log_loss")
    subsets = build_subsets([[0, 1]] * 4000)
    scorer.compute_scores(build_subsets([[0]]))
    tracemalloc.start()
    scorer.compute_scores(subsets)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4000 * 200


@pytest.mark.parametrize("class_count", [2, 3])
def test_selector_returns_the_model_of_sklearn(class_count):
    X, y = make_class_data(90, 3, class_count)
    estimator = make_pipeline(StandardScaler(), build_classifier(alpha=0.5))
    selector = ExhaustiveSelector(estimator, scoring="neg_log_loss", predictor="best", n_jobs=1).fit(X, y)
    selected = X[:, selector.get_support()]
    estimator.fit(selected, y)
    np.testing.assert_allclose(selector.predict_proba(X), estimator.predict_proba(selected), atol=1e-8)
    np.testing.assert_allclose(
        selector.decision_function(X), estimator.decision_function(selected), atol=1e-8
    )
    expected_coefficients = estimator[-1].coef_ / estimator[0].scale_
    np.testing.assert_allclose(selector.coef_, expected_coefficients, atol=1e-8)


def test_probabilities_undo_class_weights():
    X, y = make_class_data(600)
    scorer = build_scorer(LogisticLearner(class_weight="balanced"), X, y, build_folds(y), "neg_log_loss")
    predictions = scorer.fit_model(build_subsets([[2]]), np.ones(1)).predict(X)
    assert predictions.probabilities[:, 1].mean() == pytest.approx(y.mean(), abs=0.002)


@pytest.mark.parametrize(
    "parameters",
    [{"l1_ratio": 0.5}, {"fit_intercept": False}, {"solver": "liblinear"}, {"max_iter": 3}, {"alpha": -1.0}],
)
def test_other_objectives_run_through_sklearn(parameters):
    assert isinstance(translate_estimator(LogisticRegression(**parameters), None, 0), SklearnLearner)


@pytest.mark.parametrize(
    ("parameters", "expected"), [({"C": 4}, 4), ({"C": np.inf}, np.inf), ({"alpha": 4}, 0.25)]
)
def test_penalty_is_read_from_either_parameter(parameters, expected):
    assert expected == translate_estimator(LogisticRegression(**parameters), None, 0).C


@pytest.mark.parametrize("learner", [LogisticLearner(0.0), LogisticLearner(class_weight={0: 0.0})])
def test_invalid_hyperparameters_are_rejected(learner):
    X, y = make_class_data()
    with pytest.raises(InputError, match="must be positive"):
        build_scorer(learner, X, y, build_folds(y), "accuracy")
