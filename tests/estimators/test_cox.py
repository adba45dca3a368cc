import numpy as np
import pytest
from glm_oracle import count_concordance, fit_cox, make_survival_data
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from svmselect import CoxRegression, ExhaustiveSelector, InputError


@pytest.mark.parametrize("alpha", [0, 3.0])
def test_coefficients_match_oracle_in_any_row_order(alpha):
    X, y = make_survival_data(time_step=1.0)
    expected = fit_cox((X - X.mean(axis=0)) / X.std(axis=0), y, alpha)[0] / X.std(axis=0)
    for rows in np.arange(60), np.random.default_rng(0).permutation(60):
        np.testing.assert_allclose(CoxRegression(alpha).fit(X[rows], y[rows]).coef_, expected, 1e-8)


def test_wide_table_matches_oracle():
    X, y = make_survival_data(20, 50)
    expected = fit_cox((X - X.mean(axis=0)) / X.std(axis=0), y, 10.0)[0] / X.std(axis=0)
    np.testing.assert_allclose(CoxRegression(10.0).fit(X, y).coef_, expected, atol=1e-10)


def test_redundant_columns_share_a_coefficient_and_constant_ones_have_none():
    X, y = make_survival_data()
    (expected,) = CoxRegression(0).fit(X[:, :1], y).coef_
    redundant = np.column_stack([X[:, 0], X[:, 0], np.ones(60)])
    np.testing.assert_allclose(CoxRegression(0).fit(redundant, y).coef_, [expected / 2, expected / 2, 0])
    assert CoxRegression(0).fit(redundant[:, 2:], y).score(redundant[:, 2:], y) == 0.5


def test_score_is_the_concordance_of_the_risk_scores():
    X, y = make_survival_data()
    model = CoxRegression().fit(X, y)
    np.testing.assert_allclose(model.predict(X), (X - X.mean(axis=0)) @ model.coef_)
    concordant, comparable = count_concordance(model.predict(X), y)
    assert model.score(X, y) == pytest.approx(concordant / comparable)
    assert cross_val_score(model, X, y, cv=[(np.arange(60), np.arange(60))]) == model.score(X, y)


def test_time_of_zero_is_kept():
    X, y = make_survival_data()
    expected = CoxRegression(0).fit(X, y).coef_
    y["days"] -= y["days"].min()
    np.testing.assert_array_equal(CoxRegression(0).fit(X, y).coef_, expected)


def test_invalid_input_is_rejected():
    X, y = make_survival_data()
    with pytest.raises(InputError, match="alpha"):
        CoxRegression(-1).fit(X, y)
    with pytest.raises(InputError, match="structured array"):
        CoxRegression().fit(X, y["days"])
    y["days"][7] = -1
    with pytest.raises(InputError, match="Row 7"):
        CoxRegression().fit(X, y)


def test_selector_rejects_too_few_events():
    X, y = make_survival_data()
    y["status"] = np.arange(60) < 4
    with pytest.raises(InputError, match="too few events"):
        ExhaustiveSelector(CoxRegression()).fit(X, y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [CoxRegression(2.0), make_pipeline(MinMaxScaler(), CoxRegression(2.0))])
def test_selector_returns_the_model_of_its_estimator(estimator):
    X, y = make_survival_data(200)
    selector = ExhaustiveSelector(estimator, cv=KFold(5), predictor="best", n_jobs=1).fit(X, y)
    selected = X[:, selector.get_support()]
    assert selector.get_support()[:2].all()
    np.testing.assert_allclose(selector.predict(X), estimator.fit(selected, y).predict(selected), atol=1e-8)
