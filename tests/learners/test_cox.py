import numpy as np
import pytest
from glm_oracle import (
    build_scorer,
    build_subsets,
    build_survival_array,
    compute_log_partial_likelihood,
    count_concordance,
    draw_column_lists,
    fit_cox,
    list_risk_sets,
    make_survival_data,
)
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from svmselect import InputError
from svmselect.learners.cox import CoxLearner
from svmselect.preprocessing import ScalingRule

LIKELIHOOD = "neg_partial_likelihood_loss"
TOLERANCES = {LIKELIHOOD: 2e-5, "concordance": 1e-12}


def build_folds(X):
    return list(KFold(5).split(X))


def compute_expected_scores(X, y, folds, alpha):
    likelihood = 0
    pair_counts = 0
    for train, test in folds:
        Z = make_pipeline(SimpleImputer(), StandardScaler()).fit(X[train]).transform(X)
        scores = Z @ fit_cox(Z[train], y[train], alpha)[0]
        likelihood += compute_log_partial_likelihood(scores, y)
        likelihood -= compute_log_partial_likelihood(scores[train], y[train])
        pair_counts += count_concordance(scores[test], y[test])
    return {LIKELIHOOD: likelihood / y["status"].sum(), "concordance": pair_counts[0] / pair_counts[1]}


def assert_matches_oracle(X, y, column_lists, alpha=1.0):
    folds = build_folds(X)
    learner = CoxLearner(alpha, ScalingRule(impute="mean"))
    expected = [compute_expected_scores(X[:, columns], y, folds, alpha) for columns in column_lists]
    for name, tolerance in TOLERANCES.items():
        scores = build_scorer(learner, X, y, folds, name).compute_scores(build_subsets(column_lists))
        np.testing.assert_allclose(scores, [row[name] for row in expected], tolerance, err_msg=name)


@pytest.mark.parametrize("alpha", [0.0, 5.0])
@pytest.mark.parametrize("time_step", [1e-6, 0.1, 1.0])
def test_scores_match_oracle(alpha, time_step):
    X, y = make_survival_data(time_step=time_step)
    assert_matches_oracle(X, y, draw_column_lists(4, 3), alpha)


def test_missing_discrete_and_rare_values_match_oracle():
    X, y = make_survival_data()
    X[::7, 0] = np.nan
    X[:, 1] = X[:, 1] > 10
    X[:, 2] = np.arange(60) == 5  # Constant in one training fold.
    assert_matches_oracle(X, y, [[0], [1], [1, 2], [0, 1, 2, 3]])


def test_held_out_outlier_does_not_underflow_the_risk_sets():
    X, y = make_survival_data(time_step=1e-6)
    first_event = np.where(y["status"], y["days"], np.inf).argmin()
    X[first_event, 0] = 1e6
    assert_matches_oracle(X, y, [[0], [0, 1]])


def test_fold_without_comparable_pairs_adds_nothing():
    X, y = make_survival_data()
    y["status"] = np.isin(np.arange(60), [0, 1, 13, 14])
    assert_matches_oracle(X, y, [[0], [1, 2]])


def test_concordance_without_any_pair_is_rejected():
    X, y = make_survival_data(20)
    scorer = build_scorer(CoxLearner(), X, y, [*LeaveOneOut().split(X)], "concordance")
    with pytest.raises(InputError, match="outlives"):
        scorer.compute_scores(build_subsets([[0]]))


@pytest.mark.parametrize("metric_name", TOLERANCES)
def test_offsets_units_and_row_order_change_nothing(metric_name):
    X, y = make_survival_data()
    subsets = build_subsets(draw_column_lists(4, 10))
    folds = build_folds(X)
    expected = build_scorer(CoxLearner(), X, y, folds, metric_name).compute_scores(subsets)
    order = np.random.default_rng(0).permutation(60)
    moved_folds = [(order.argsort()[train], order.argsort()[test]) for train, test in folds]
    y["days"] -= y["days"].min()
    scorer = build_scorer(CoxLearner(), (X[order] + 1000) * 1e5, y[order], moved_folds, metric_name)
    np.testing.assert_allclose(scorer.compute_scores(subsets), expected, TOLERANCES[metric_name])


def test_held_out_concordance_is_never_flipped():
    times = np.tile(np.arange(1.0, 11), 2)
    X = (times * np.repeat([1, -1], 10))[:, None]
    y = build_survival_array(np.ones(20), times)
    scorer = build_scorer(CoxLearner(), X, y, [*KFold(2).split(X)], "concordance")
    assert scorer.compute_scores(build_subsets([[0]])) == 0


@pytest.mark.parametrize("alpha", [0.0, 1e-8])
def test_monotone_likelihood_gives_finite_scores(alpha):
    X, y = make_survival_data(time_step=1e-6)
    X[:, 0] = y["days"].argsort().argsort()
    X[:, 1] = ~y["status"] & (X[:, 1] > 10)  # A level with no events.
    subsets = build_subsets([[0], [1], [1, 2]])
    scorer = build_scorer(CoxLearner(alpha), X, y, build_folds(X), LIKELIHOOD)
    assert np.isfinite(scorer.compute_scores(subsets)).all()
    assert scorer.compute_objectives(subsets)[0] < 0.01
    assert np.isfinite(scorer.fit_model(subsets, np.array([1.0, 0, 0])).predict(X).probabilities).all()
    assert (
        build_scorer(CoxLearner(alpha), X, y, build_folds(X), "concordance").compute_scores(subsets)[0] == 1
    )


@pytest.mark.parametrize("metric_name", TOLERANCES)
def test_score_does_not_depend_on_the_batch(metric_name):
    X, y = make_survival_data(30, 8)
    X[:, 6] = X[:, 0]
    X[:, 7] = 3
    scorer = build_scorer(CoxLearner(0.01), X, y, build_folds(X), metric_name)
    column_lists = [[0, 1], [1, 6, 7], [7], *draw_column_lists(8, 50)]
    scores = scorer.compute_scores(build_subsets(column_lists))
    expected = [scorer.compute_scores(build_subsets([columns]))[0] for columns in column_lists]
    np.testing.assert_array_equal(scores, expected)
    assert scores[0] == scores[1]


def test_risk_by_the_horizon_uses_the_baseline_hazard_of_the_training_rows():
    X, y = make_survival_data()
    scorer = build_scorer(CoxLearner(), X, y, build_folds(X), LIKELIHOOD, horizon=6)
    predictions = scorer.fit_model(build_subsets([[1, 0]]), np.ones(1)).predict(X)
    Z = StandardScaler().fit_transform(X[:, :2])
    scores = Z @ fit_cox(Z, y, 1.0)[0]
    hazard = sum(1 / (weights @ np.exp(scores)) for row, weights in list_risk_sets(y) if y["days"][row] <= 6)
    np.testing.assert_allclose(predictions.values, scores, atol=1e-9)
    np.testing.assert_allclose(predictions.probabilities[:, 1], 1 - np.exp(-hazard * np.exp(scores)))


def test_negative_penalty_is_rejected():
    X, y = make_survival_data()
    with pytest.raises(InputError, match="alpha"):
        build_scorer(CoxLearner(-1.0), X, y, build_folds(X), LIKELIHOOD)
