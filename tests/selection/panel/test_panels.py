from itertools import combinations

import numpy as np
import pytest
import tables
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import build_problem, run_search
from scipy.special import expit, softmax
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score, make_scorer, mean_squared_error
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from svmselect import CoxRegression, ExhaustiveSelector, MonteCarloSelector
from svmselect.errors import InputError
from svmselect.selection.panel.panels import PanelPath

RIDGE = make_pipeline(StandardScaler(), Ridge())


def build_path(X, y, estimator=None, groups=None, selector_class=ExhaustiveSelector, **options):
    return PanelPath(selector_class(estimator, n_jobs=1, **options).fit(X, y, groups).landscape_)


def compute_error(model, X, y):
    return 1 - balanced_accuracy_score(y, model.predict(X).values)


@pytest.mark.filterwarnings("ignore:.*(copies|replicates|series)")
@settings(max_examples=40)
@given(
    st.sampled_from(tables.KINDS),
    st.integers(0, 1000),
    st.sampled_from([None, SVC(kernel="linear"), SVC(), RIDGE, LogisticRegression()]),
    st.sampled_from(
        [
            {},
            {"min_features": 2, "max_features": 3},
            {"fixed_features": [1]},
            {"fixed_features": [0, 4], "max_features": 2},
            {"feature_groups": [[0, 3], [2, 5]], "fixed_features": [5]},
        ]
    ),
)
def test_every_panel_is_in_the_space_and_reads_only_its_columns(kind, seed, estimator, options):
    X, y = tables.make_degenerate_data(kind, 20, 6, 0.35, seed)
    options = options | ({"scoring": "r2"} if estimator is RIDGE else {})
    landscape = ExhaustiveSelector(estimator, n_jobs=1, **options).fit(X, y).landscape_
    space = landscape.space
    path = PanelPath(landscape)
    assert path.recommended is path.get_panel(path.recommended.size)
    assert path.sizes == range(space.min_size, space.max_size + 1)
    for size in path.sizes:
        panel = path.get_panel(size)
        assert len(space.get_items(panel.columns)) + len(space.fixed) == size == panel.size
        assert tuple(panel.model.columns) == panel.columns == tuple(sorted(panel.columns))
        predictions = panel.model.predict(np.where(np.isin(range(6), panel.columns), X, np.inf))
        np.testing.assert_array_equal(predictions.values, panel.model.predict(X).values)
        assert np.isfinite(predictions.values if estimator is RIDGE else predictions.decisions).all()


@pytest.mark.parametrize("size", [1, 5, 2.5, True, "3"])
def test_size_outside_the_space_raises(size):
    with pytest.raises(InputError, match="covers 2 to 4 features"):
        build_path(*tables.make_informative_data(), min_features=2, max_features=4).get_panel(size)


@pytest.mark.parametrize("estimator", [None, SVC()])
def test_panels_satisfy_the_budget(estimator):
    X, y = tables.make_informative_data(120, 7, informative_columns=(1, 4, 5), shift=1.5)
    costs = np.array([1, 6, 1, 1, 2, 3, 4.0])
    path = PanelPath(run_search(build_problem(X, y, estimator, costs=dict(enumerate(costs)), budget=5)))
    assert path.sizes == range(1, 5)
    assert all(costs[list(path.get_panel(size).columns)].sum() <= 5 for size in path.sizes)
    assert path.recommended.columns == (4, 5)


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "accuracy", "f1", "matthews_corrcoef", "roc_auc"])
def test_informative_features_are_selected(scoring):
    X, y = tables.make_informative_data(120, 7, informative_columns=(1, 4), shift=2)
    assert build_path(X, y, scoring=scoring).recommended.columns == (1, 4)
    assert build_path(X, y, SVC(), scoring=scoring).get_panel(2).columns == (1, 4)
    is_in_circle = np.hypot(X[:, 0], X[:, 5]) < 1.2
    assert build_path(X, is_in_circle, SVC(), scoring=scoring).recommended.columns == (0, 5)


@pytest.mark.filterwarnings("ignore::svmselect.errors.SlowEstimatorWarning")
def test_nonlinear_estimator_is_refitted_on_the_panel():
    X, y = tables.make_informative_data(40, 3, informative_columns=(1,))
    path = build_path(X, y, GaussianNB())
    assert path.recommended.columns == (1,)
    expected = GaussianNB().fit(X[:, [1]], y).predict_proba(X[:, [1]])
    np.testing.assert_allclose(path.recommended.model.predict(X).probabilities, expected)
    assert "refitted" in path.description


def test_nonlinear_panel_does_not_pair_redundant_features():
    X, y = tables.make_informative_data(200, 2, informative_columns=(0, 1), shift=2)
    columns = build_path(X[:, [0, 0, 1, 1]], y, SVC()).get_panel(2).columns
    assert [column // 2 for column in columns] == [0, 1]


@pytest.mark.parametrize(("column_count", "max_features"), [(3000, 1), (150, 2), (12, 12)])
def test_single_marker_is_selected_among_noise(column_count, max_features):
    X, y = tables.make_informative_data(540, column_count, informative_columns=(7,))
    path = build_path(X[:40], y[:40], max_features=max_features)
    assert path.recommended.columns == (7,)
    assert compute_error(path.recommended.model, X[40:], y[40:]) < 0.05
    assert compute_error(path.build_average_model(), X[40:], y[40:]) < 0.05


@pytest.mark.parametrize(
    ("row_count", "column_count", "max_features"), [(50, 200, 2), (50, 14, 14), (24, 25, 2)]
)
def test_suppressor_pair_is_selected(row_count, column_count, max_features):
    X, y = tables.make_informative_data(550, column_count, informative_columns=(3,), shift=5)
    X[:, [3, 9]] += 8 * np.random.default_rng(1).normal(size=(550, 1))
    panel = build_path(X[:row_count], y[:row_count], max_features=max_features).recommended
    assert panel.columns == (3, 9)
    assert compute_error(panel.model, X[50:], y[50:]) < 0.08


def test_each_class_marker_is_selected():
    X, y = tables.make_informative_data(80, 8, informative_columns=(), class_count=4)
    X[:, [1, 2, 6]] += 4 * (y[:, None] == [1, 2, 3])
    assert build_path(X, y).recommended.columns == (1, 2, 6)


def test_column_that_is_constant_within_a_class_pair_gets_a_bounded_coefficient():
    X, y = tables.make_informative_data(90, 3, shift=3, class_count=3)
    X[:, 1] = 0.1 + (y == 2)
    model = build_path(X, y).get_panel(3).model
    assert abs(model.get_linear_terms().weights[0, 1]) < 1e-3


def test_duplicate_and_constant_columns_are_excluded():
    X, y = tables.make_informative_data(80, 4, informative_columns=(0, 1), shift=2)
    panel = build_path(np.c_[X, 3 * X[:, 0] + 1, np.full(80, 0.1)], y).recommended
    assert panel.columns in ((0, 1), (1, 4))


def test_panel_is_invariant_to_column_units():
    X, y = tables.make_informative_data(30, 6, informative_columns=(0, 2), shift=1.5)
    rescaled = X * 10.0 ** np.arange(-150, 150, 50) * [1, -1, 1, 1, 1, 1]
    rescaled[:, 3] += 1e4
    expected = build_path(X, y).get_panel(4).model.predict(X)
    actual = build_path(rescaled, y).get_panel(4).model.predict(rescaled)
    np.testing.assert_allclose(actual.decisions, expected.decisions, atol=1e-5)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_threshold_follows_the_class_weights(class_weight):
    y = (np.arange(600) % 6 == 0).astype(int)
    X = np.random.default_rng(0).normal(size=(600, 4)) + 50
    X[:, 2] += 2 * y
    terms = (
        build_path(X, y, SVC(kernel="linear", class_weight=class_weight))
        .get_panel(1)
        .model.get_linear_terms()
    )
    threshold = -terms.intercepts[0] / terms.weights[0, 0]
    assert threshold == pytest.approx(51 if class_weight else 51 + np.log(5) / 2, abs=0.25)


def test_missing_values_are_imputed_as_in_the_search():
    X, y = tables.make_informative_data(60, 5, informative_columns=(3,))
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    panel = build_path(
        X, y, make_pipeline(SimpleImputer(), StandardScaler(), SVC(kernel="linear"))
    ).recommended
    assert panel.columns == (3,)
    assert compute_error(panel.model, X, y) < 0.12


def test_replicated_rows_do_not_enlarge_the_panel():
    X, y = tables.make_informative_data(30, 8, informative_columns=(2,), shift=2.5)
    groups = np.repeat(np.arange(30), 8)
    assert (
        build_path(X[groups], y[groups], groups=groups).recommended.size <= build_path(X, y).recommended.size
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_monte_carlo_sample_gives_a_panel_of_every_size():
    X, y = tables.make_informative_data(80, 40, informative_columns=(5, 30), shift=2.2)
    path = build_path(X, y, selector_class=MonteCarloSelector, n_evaluations=20_000)
    assert path.recommended.columns == (5, 30)
    assert [len(path.get_panel(size).columns) for size in path.sizes] == list(range(1, 41))


@pytest.mark.parametrize("noise", [0, 1e-3, 0.1])
@pytest.mark.parametrize("estimator", [LinearRegression(), make_pipeline(StandardScaler(), Ridge(1e-3))])
def test_regression_keeps_a_small_term_above_the_noise(noise, estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 8)) * np.arange(1, 9) + 10
    y = 7 + 20 * X[:, 0] - 0.1 * X[:, 5] + noise * rng.normal(size=60)
    panel = build_path(X, y, estimator, scoring="r2").recommended
    assert panel.columns == (0, 5)
    assert np.std(panel.model.predict(X).values - y) < 1.1 * noise + 1e-3


@pytest.mark.parametrize("row_count", [10, 40])
@pytest.mark.parametrize("seed", range(3))
def test_exact_linear_law_is_recovered(row_count, seed):
    X = np.random.default_rng(seed).lognormal(2, size=(row_count, 4))
    terms = build_path(
        X, 32 + 1.8 * X[:, 2], LinearRegression(), scoring="r2"
    ).recommended.model.get_linear_terms()
    assert terms.columns.tolist() == [2]
    assert [terms.intercepts[0], terms.weights[0, 0]] == pytest.approx([32, 1.8], rel=1e-7)


@pytest.mark.parametrize("difference_sd", [1, 0.1])
def test_regression_keeps_both_terms_of_a_small_difference(difference_sd):
    rng = np.random.default_rng(0)
    X = rng.normal(80, 15, size=(40, 5))
    difference = rng.normal(2, difference_sd, 40)
    X[:, 3] = X[:, 1] - difference
    y = difference + rng.normal(0, difference_sd / 10, 40)
    terms = build_path(X, y, LinearRegression(), scoring="r2").recommended.model.get_linear_terms()
    assert terms.columns.tolist() == [1, 3]
    assert terms.weights[0] == pytest.approx([1, -1], abs=0.06)


def test_least_squares_panel_is_stable_with_more_columns_than_rows():
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(212, 12))
        y = X[:, 0] - X[:, 5] + rng.normal(0, 0.3, 212)
        model = build_path(X[:11], y[:11], LinearRegression(), scoring="r2").recommended.model
        errors.append(mean_squared_error(y[11:], model.predict(X[11:]).values) / y.var())
    assert np.mean(errors) < 0.25


def test_regression_panel_is_the_best_least_squares_approximation_of_the_largest():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 6)) + rng.normal(size=(50, 1))
    path = build_path(X, X @ rng.normal(size=6) + rng.normal(size=50), LinearRegression(), scoring="r2")
    reference = path.get_panel(6).model.predict(X).values
    for size in range(1, 6):
        parts = [X[:, columns] for columns in combinations(range(6), size)]
        fits = [LinearRegression().fit(part, reference).predict(part) for part in parts]
        expected = min(fits, key=lambda fit: mean_squared_error(reference, fit))
        np.testing.assert_allclose(path.get_panel(size).model.predict(X).values, expected, atol=1e-6)
    assert "projection" in path.description


@pytest.mark.filterwarnings("ignore::svmselect.errors.SlowEstimatorWarning")
def test_custom_scorer_may_have_any_scale():
    X = np.random.default_rng(0).normal(size=(40, 4))
    y = 1e-4 * (X[:, 1] + X[:, 2])
    scoring = make_scorer(mean_squared_error, greater_is_better=False)
    assert build_path(X, y, Ridge(), scoring=scoring).recommended.columns == (1, 2)


def test_diffuse_signal_gives_a_large_panel():
    sizes = []
    errors = []
    for seed in range(5):
        X, y = tables.make_informative_data(1200, 12, informative_columns=range(12), shift=0.8, seed=seed)
        panel = build_path(X[:200], y[:200]).recommended
        sizes.append(panel.size)
        errors.append(compute_error(panel.model, X[200:], y[200:]))
    assert np.mean(sizes) >= 10
    assert np.mean(errors) < 0.12


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("thresholds", [[2], [-1, 2]])
def test_logistic_panel_without_strong_features_is_close_to_a_refit(thresholds, class_weight):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(400, 3))
    y = np.digitize(X @ [0.7, 2.4, -1.8] + generator.logistic(size=400), thresholds)
    estimator = make_pipeline(StandardScaler(), LogisticRegression(class_weight=class_weight))
    panel = build_path(X, y, estimator, scoring="neg_log_loss").get_panel(1)
    columns = list(panel.columns)
    expected = LogisticRegression().fit(X[:, columns], y).predict_proba(X[:, columns])
    assert abs(panel.model.predict(X).probabilities - expected).mean() < 0.01


def test_single_subset_gets_the_learners_fit():
    X, y = tables.make_informative_data(30, 3, shift=1)
    svm = SVC(kernel="linear", tol=1e-8)
    decisions = build_path(X, y, svm, min_features=3).recommended.model.predict(X).decisions
    np.testing.assert_allclose(decisions, svm.fit(X, y).decision_function(X), atol=1e-4)


def test_large_sample_panel_prefers_the_feature_that_separates_more_classes():
    X, y = tables.make_informative_data(800, 3, informative_columns=(), class_count=4)
    X[:, 0] += 12 * (y == 0)
    X[:, 1] += 2.5 * y
    path = build_path(X, y)
    assert path.get_panel(1).columns == (1,)
    svm = make_pipeline(StandardScaler(), SVC(kernel="linear", tol=1e-6)).fit(X[:, :2], y)
    assert np.mean(path.get_panel(2).model.predict(X).values == svm.predict(X[:, :2])) > 0.995


def test_heavy_tailed_marker_outranks_a_weaker_normal_one():
    rng = np.random.default_rng(0)
    y = np.arange(900) % 2
    heavy_tailed = (2 * y - 1) * np.exp(1.5 * rng.normal(size=900)) + 0.1 * rng.normal(size=900)
    X = np.c_[heavy_tailed, 2 * y + rng.normal(size=900)]
    assert build_path(X, y, max_features=1).recommended.columns == (0,)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_logistic_panel_is_calibrated_for_a_rare_class(class_weight):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6)) + rng.normal(size=(1500, 1))
    probabilities = expit(X[:, 1] - X[:, 4] - 3.5)
    y = rng.random(1500) < probabilities
    estimator = make_pipeline(StandardScaler(), LogisticRegression(class_weight=class_weight))
    path = build_path(X, y, estimator, scoring="neg_log_loss")
    assert path.recommended.columns == (1, 4)
    assert path.recommended.model.get_linear_terms().weights[0] == pytest.approx([1, -1], abs=0.25)
    assert path.recommended.model.predict(X).probabilities[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)


def test_multinomial_panel_is_a_softmax_of_its_coefficients():
    X, y = tables.make_informative_data(90, 5, informative_columns=(0, 3), shift=1, class_count=3)
    selector = ExhaustiveSelector(LogisticRegression(), scoring="neg_log_loss", panel_size=2, n_jobs=1).fit(
        X, y
    )
    expected = softmax(selector.transform(X) @ selector.coef_.T + selector.intercept_, axis=1)
    np.testing.assert_allclose(selector.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("scoring", ["concordance", "neg_partial_likelihood_loss"])
def test_cox_panel_recovers_the_log_hazard_ratios(scoring):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6)) * 10
    times = rng.exponential(np.exp(0.05 * X[:, 2] - 0.1 * X[:, 0]))
    y = np.rec.fromarrays([times < 2, np.minimum(times, 2)], names="event,time")
    terms = build_path(X, y, CoxRegression(), scoring=scoring).recommended.model.get_linear_terms()
    assert terms.columns.tolist() == [0, 2]
    assert terms.weights[0] == pytest.approx([0.1, -0.05], abs=0.015)
