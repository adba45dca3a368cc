import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, PredefinedSplit, ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from tables import make_informative_data

from svmselect import (
    AutoSVC,
    CoxRegression,
    ExhaustiveSelector,
    InputError,
    MonteCarloSelector,
    PanelSelector,
    analysis,
    load_model,
    load_searches,
    write_report,
)

pytestmark = pytest.mark.filterwarnings("ignore::svmselect.SlowEstimatorWarning")


def test_landscape_retains_its_selectors_settings():
    generator = np.random.default_rng(0)
    difference = generator.normal(size=40)
    common = 30 * generator.normal(size=40)
    selector = ExhaustiveSelector(LinearRegression(), panel_size=1).fit(
        np.c_[common + difference, common], difference
    )
    assert (
        analysis.nested_validation(selector).score
        == analysis.nested_validation(selector.landscape_).score
        < 0.1
    )
    assert analysis.nested_validation(selector.landscape_, panel_size=2).score > 0.99


def test_repeats_are_averaged_over_different_folds():
    selector = ExhaustiveSelector().fit(*make_informative_data(30, 4, shift=1))
    single, repeated = (analysis.nested_validation(selector, repeats=count) for count in (1, 4))
    by_repeat = repeated.held_out.predictions.values.reshape(4, 30)
    assert np.array_equal(by_repeat[0], single.predictions)
    assert np.array_equal(repeated.predictions, single.predictions)
    assert np.array_equal(repeated.assessment.scores, single.assessment.scores)
    assert np.array_equal(repeated.assessment.truth, np.arange(30) % 2)
    assert len(np.unique(repeated.held_out.folds.reshape(4, 30), axis=0)) == 4
    assert repeated.score == pytest.approx(np.mean(by_repeat == np.arange(30) % 2))
    assert repeated.assessment.confusion.to_numpy().sum() == pytest.approx(30)


def test_gain_over_a_baseline_below_chance_counts_from_chance():
    X, y = make_informative_data(30, 2, informative_columns=(1,), shift=2, seed=2)
    X[:, 0] = np.arange(30) // 2 * 7 % 15  # Identical in both classes, so held-out rows rank backwards.
    selector = ExhaustiveSelector(fixed_features=[0], scoring="roc_auc").fit(X, y, groups=np.arange(30))
    nested = analysis.nested_validation(selector, repeats=3)
    assert nested.alternatives["fixed features"].auc.value < 0.45
    assert nested.gain.value == pytest.approx(nested.score - 0.5)


@pytest.mark.parametrize("selector", [PanelSelector(panel_size=2), AutoSVC()])
def test_wide_selection_is_repeated_inside_each_fold(selector):
    selector.fit(*make_informative_data(40, 1000, informative_columns=()))
    assert analysis.nested_validation(selector, repeats=2).score < 0.68
    assert analysis.permutation_test(selector, 19).p_value > 0.05


@pytest.mark.parametrize("validate", [analysis.nested_validation, analysis.permutation_test])
def test_shortlist_landscape_cannot_be_validated(validate):
    landscape = PanelSelector().fit(*make_informative_data(30, 50)).landscape_
    with pytest.raises(InputError, match="pass the selector itself"):
        validate(landscape)


@pytest.mark.parametrize(
    "selector",
    [
        ExhaustiveSelector(specificity=0.8, positive="case"),
        ExhaustiveSelector(
            SVC(kernel="linear", class_weight={"case": 2}), cv=KFold(3), feature_groups=[["m1", "m2"]]
        ),
        ExhaustiveSelector(
            LogisticRegression(), scoring="neg_log_loss", cv=ShuffleSplit(3, test_size=0.3, random_state=0)
        ),
        MonteCarloSelector(n_evaluations=2000, fixed_features=["m3"]),
        PanelSelector(panel_size=2),
        AutoSVC(),
    ],
)
def test_written_directory_stores_the_selectors_model(command, selector):
    X, y = make_informative_data(36, 4, informative_columns=(0, 1), shift=2.5)
    frame = pd.DataFrame(X).add_prefix("m")
    selector.fit(frame, np.array(["control", "case"])[y])
    page = write_report(selector, "out", repeats=1, n_permutations=19).read_bytes()
    assert np.array_equal(load_model("out").predict(frame), selector.predict(frame))
    frame.to_csv("new.csv", index=False)
    assert command("predict out new.csv").out.split()[1:] == selector.predict(frame).tolist()
    assert "Permutation test:  p = 0.05" in command("report out").out
    assert b"Nested cross-validation" in page


def test_written_survival_directory_has_the_library_estimate(tmp_path):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(80, 3))
    y = np.rec.fromarrays(
        [np.arange(80) % 4 > 0, generator.exponential(size=80) / np.exp(X[:, 0])], names="a,b"
    )
    selector = ExhaustiveSelector(CoxRegression()).fit(X, y)
    write_report(selector, tmp_path, n_folds=5, repeats=2, n_permutations=0)
    assert (
        load_searches(tmp_path)[0].nested.score == analysis.nested_validation(selector, repeats=2).score > 0.6
    )
    np.testing.assert_allclose(load_model(tmp_path).predict(X), selector.predict(X))


def test_scikit_learn_estimator_gets_a_report_but_no_pickle(tmp_path):
    selector = ExhaustiveSelector(RidgeClassifier(), cv=2).fit(*make_informative_data(24, 2))
    assert "RidgeClassifier" in write_report(selector, tmp_path, n_folds=2, n_permutations=0).read_text(
        "utf-8"
    )
    with pytest.raises(InputError, match="holds only a report"):
        load_model(tmp_path)


def test_gain_of_a_logistic_model_is_over_a_refit_of_the_fixed_features():
    X, y = make_informative_data(60, 3, informative_columns=(0, 1), shift=1.5)
    estimator = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    selector = ExhaustiveSelector(estimator, scoring="neg_log_loss", fixed_features=[0]).fit(X, y)
    nested = analysis.nested_validation(selector, repeats=1)
    folds = PredefinedSplit(nested.held_out.folds)
    expected = cross_val_predict(estimator, X[:, :1], y, cv=folds, method="predict_proba")[:, 1]
    np.testing.assert_allclose(nested.alternatives["fixed features"].probabilities, expected, atol=1e-4)
