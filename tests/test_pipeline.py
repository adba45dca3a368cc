"""The reported model is the delivered model, and validation repeats the selector's own procedure."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from svmselect import CoxRegression, ExhaustiveSelector, PanelSelector, analysis

ESTIMATORS = [
    SVC(kernel="linear", class_weight="balanced"),
    SVC(kernel="linear", C=0.05),
    LogisticRegression(),
    LogisticRegression(class_weight="balanced"),
    Ridge(),
    LinearRegression(),
    CoxRegression(),
]
LABEL_PAIRS = [
    (0, 1),
    (1, 2),
    (-1, 1),
    (False, True),
    ("control", "case"),
    ("no cancer", "cancer"),
    ("b", "a"),
]
TRAINING_ROW_COUNT = 36


@st.composite
def draw_selector_and_data(draw):
    """Return an unfitted selector, and 300 rows whose first 36 are for training."""
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    estimator = draw(st.sampled_from(ESTIMATORS))
    is_second = np.arange(300) % draw(st.sampled_from([2, 3])) == 0
    X = generator.normal(size=(300, 3)) + np.outer(is_second, [draw(st.sampled_from([0, 1, 3])), 1, 0])
    if draw(st.booleans()):  # Ordinal features give tied scores.
        X = X.round()
    X = X * draw(st.sampled_from([1, 1e-3, 300])) + draw(st.sampled_from([0, 1000]))
    options = {"panel_size": draw(st.sampled_from([None, 1, 2]))}
    if is_classifier(estimator):
        labels = np.array(draw(st.sampled_from(LABEL_PAIRS)))
        y = labels[is_second.astype(int)]
        options["positive"] = draw(st.sampled_from([None, *labels.tolist()]))
        if options["positive"] is not None:
            options["specificity"] = draw(st.sampled_from([None, 0.8]))
    elif isinstance(estimator, CoxRegression):
        times = generator.exponential(size=300) / (1 + 3 * is_second)
        y = np.rec.fromarrays([generator.uniform(size=300) < 0.8, times], names="event,time")
    else:
        y = 2.0 * is_second + generator.normal(size=300)
    steps = [StandardScaler(), estimator]
    if draw(st.booleans()):
        X[generator.uniform(size=X.shape) < 0.08] = np.nan
        steps.insert(0, SimpleImputer())
    selector_class = draw(st.sampled_from([ExhaustiveSelector, PanelSelector]))
    if selector_class is ExhaustiveSelector and options["panel_size"] is None:
        options["predictor"] = draw(st.sampled_from(["panel", "best"]))
    return selector_class(make_pipeline(*steps), n_jobs=1, **options), X, y


def fit_independent_rows(selector, X, y):
    return selector.fit(X, y, groups=np.arange(len(y)))


@settings(max_examples=60)
@given(draw_selector_and_data())
def test_printed_equation_reproduces_predict(case):
    selector, X, y = case
    fit_independent_rows(selector, X[:TRAINING_ROW_COUNT], y[:TRAINING_ROW_COUNT])
    equation = selector.equation_
    frame = pd.DataFrame(X).add_prefix("x").fillna(equation.fill_values)
    printed_scores = eval(str(equation), dict(frame.items())).to_numpy()
    exact_scores = frame[list(equation.names)] @ equation.weights + equation.intercept
    linear_outputs = frame.loc[:, selector.get_support()] @ np.ravel(selector.coef_) + np.ravel(
        selector.intercept_
    )
    predictions = selector.predict(X)
    tolerance = 1e-3 * exact_scores.std() + 1e-6
    np.testing.assert_allclose(printed_scores, exact_scores, atol=tolerance)
    if not is_classifier(selector):
        np.testing.assert_allclose(printed_scores, predictions, atol=tolerance)
        np.testing.assert_allclose(linear_outputs, predictions, atol=1e-6)
        return
    assert np.array_equal(printed_scores > 0, predictions == selector.positive_)
    assert np.array_equal(selector.decision_function(X) > 0, predictions == selector.classes_[1])
    np.testing.assert_allclose(linear_outputs, selector.decision_function(X), atol=1e-6)
    assert ("#" in str(equation)) == (selector.positive_ == selector.classes_[0])


@settings(max_examples=25)
@given(draw_selector_and_data())
def test_validation_runs_the_selectors_own_procedure(case):
    selector, X, y = case
    X = X[:TRAINING_ROW_COUNT]
    y = y[:TRAINING_ROW_COUNT]
    selector.set_params(specificity=None)
    nested = analysis.nested_validation(fit_independent_rows(selector, X, y), 3, repeats=1, n_jobs=1)
    for fold in range(3):
        is_held_out = nested.held_out.folds == fold
        refitted = fit_independent_rows(clone(selector), X[~is_held_out], y[~is_held_out])
        assert nested.chosen[fold] == tuple(refitted.get_feature_names_out())
        assert nested.predictions[is_held_out].tolist() == pytest.approx(
            refitted.predict(X[is_held_out]).tolist()
        )


@pytest.mark.parametrize("positive", ["case", "control"])
def test_tied_score_is_negative_for_either_positive_class(positive):
    grades = np.repeat([1.0, 2, 2, 3], 10)[:, None]
    y = np.repeat(["control", "control", "case", "case"], 10)
    selector = fit_independent_rows(ExhaustiveSelector(positive=positive), grades, y)
    assert selector.predict([[2.0]]) != positive
    assert eval(str(selector.equation_), {"x0": 2.0}) < -0.1


@pytest.mark.parametrize("seed", range(4))
def test_nested_figures_are_for_the_final_model_cutoff(seed):
    y = np.arange(90) % 2
    grades = (np.random.default_rng(seed).normal(3, 1.1, 90) + 2 * y).round()[:, None]
    selector = fit_independent_rows(ExhaustiveSelector(specificity=0.9), grades, y)
    nested = analysis.nested_validation(selector).assessment
    delivered = selector.assess(grades, y)
    assert nested.sensitivity.value == pytest.approx(delivered.sensitivity.value)
    assert nested.specificity.value == pytest.approx(delivered.specificity.value)
    assert delivered.specificity.value >= 0.88


def test_probability_of_a_rare_class_follows_its_frequency():
    marker = np.repeat([1.0, 0, 1, 0], [40, 40, 8, 712])[:, None]
    y = np.repeat([1, 0], [80, 720])
    selector = fit_independent_rows(ExhaustiveSelector(), marker, y)
    assert selector.predict_proba([[1.0], [0.0]])[:, 1] == pytest.approx([40 / 48, 40 / 752], abs=0.02)


def test_probabilities_of_several_classes_follow_their_frequencies():
    y = np.arange(3120) % 3
    X = np.random.default_rng(0).normal(size=(3120, 3)) + np.outer(y, [1, 1, 0])
    probabilities = ExhaustiveSelector().fit(X[:120], y[:120]).predict_proba(X[120:])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    accuracy = np.mean(probabilities.argmax(axis=1) == y[120:])
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.07)
