from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import class_likelihood_ratios, precision_score

from svmselect.dataset import ClassTarget, SurvivalTarget, Task, build_target
from svmselect.metrics import METRICS, clinical
from svmselect.metrics.base import Sample
from svmselect.models.base import Predictions
from svmselect.validation.assessment import Assessment


def build_assessment(labels, log_odds, positive=1, prevalence=None, subjects=None, repeats=None):
    """`log_odds` are those of class 1."""
    risks = expit(log_odds)
    predictions = Predictions(1 * (log_odds > 0), log_odds, np.column_stack([1 - risks, risks]))
    subjects = np.arange(len(labels)) if subjects is None else subjects
    sample = Sample(ClassTarget.from_labels(labels, positive, prevalence), predictions, subjects)
    return Assessment(sample, METRICS["balanced_accuracy"], repeats)


def simulate_binormal_scores(row_count, prevalence, seed):
    """Return labels, and their exact log odds given a measurement whose class means differ by 1.5 SD."""
    generator = np.random.default_rng(seed)
    labels = 1 * (generator.random(row_count) < prevalence)
    measurements = generator.normal(1.5 * (labels - 0.5))
    return labels, 1.5 * measurements + logit(prevalence)


def build_survival_target(times, events, horizon=None):
    return SurvivalTarget.from_array(np.rec.fromarrays([np.array(events, bool), times]), horizon)


@pytest.mark.parametrize("positive", [0, 1])
def test_measures_equal_independent_formulas(positive):
    labels, true_log_odds = simulate_binormal_scores(200, 0.3, seed=0)
    log_odds = 2 * true_log_odds + 0.5
    is_positive = labels == positive
    positive_log_odds = log_odds if positive else -log_odds
    is_predicted = positive_log_odds > 0
    regression = LogisticRegression(alpha=0, tol=1e-10).fit(positive_log_odds[:, None], is_positive)
    ratios = class_likelihood_ratios(is_positive, is_predicted)
    expected = {
        "calibration_slope": regression.coef_[0, 0],
        "calibration_intercept": brentq(
            lambda shift: expit(positive_log_odds + shift).sum() - is_positive.sum(), -9, 9
        ),
        "ppv": precision_score(is_positive, is_predicted),
        "npv": precision_score(~is_positive, ~is_predicted),
        "positive_likelihood_ratio": ratios[0],
        "negative_likelihood_ratio": ratios[1],
    }
    measures = build_assessment(labels, log_odds, positive).measures
    assert {key: measures[key].value for key in expected} == pytest.approx(expected, abs=1e-4)
    assert all(measures[key].low < measures[key].value < measures[key].high for key in expected)


def test_predictive_values_follow_the_stated_prevalence():
    labels = np.repeat([0, 1], 50)
    log_odds = np.repeat([-1.0, 1.0, -1.0, 1.0], [45, 5, 5, 45])
    assert build_assessment(labels, log_odds).measures["ppv"].value == pytest.approx(0.9)
    measures = build_assessment(labels, log_odds, prevalence=0.01).measures
    assert measures["ppv"].value == pytest.approx(0.009 / (0.009 + 0.099))
    assert measures["npv"].value == pytest.approx(0.891 / (0.891 + 0.001))
    assert measures["calibration_intercept"].value == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("row_count", "prevalence"), [(60, None), (200, None), (100, 0.02)])
def test_intervals_cover_the_population_values(row_count, prevalence):
    sensitivity, false_rate = stats.norm.sf(-logit(0.35) / 1.5, [0.75, -0.75])
    population_prevalence = prevalence or 0.35
    rates = np.outer([population_prevalence, 1 - population_prevalence], [1, 1])
    rates *= [[sensitivity, 1 - sensitivity], [false_rate, 1 - false_rate]]
    expected = {
        "calibration_slope": 1.0,
        "calibration_intercept": 0.0,
        "ppv": rates[0, 0] / rates[:, 0].sum(),
        "npv": rates[1, 1] / rates[:, 1].sum(),
        "positive_likelihood_ratio": sensitivity / false_rate,
        "negative_likelihood_ratio": (1 - sensitivity) / (1 - false_rate),
    }
    if prevalence:  # The intercept would be that of a model fitted at each sample's own prevalence.
        del expected["calibration_intercept"]
    is_covered = []
    for seed in range(300):
        measures = build_assessment(*simulate_binormal_scores(row_count, 0.35, seed), 1, prevalence).measures
        is_covered.append(
            [measures[key].low <= value <= measures[key].high for key, value in expected.items()]
        )
    coverage = np.mean(is_covered, axis=0)
    assert ((coverage >= 0.92) & (coverage <= 0.985)).all(), coverage


def test_copies_of_a_subject_do_not_narrow_the_intervals():
    labels, log_odds = simulate_binormal_scores(100, 0.4, seed=1)
    single = build_assessment(labels, log_odds).measures
    copied = build_assessment(np.tile(labels, 4), np.tile(log_odds, 4), subjects=np.tile(np.arange(100), 4))
    for key in ("calibration_slope", "calibration_intercept", "ppv", "negative_likelihood_ratio"):
        assert astuple(copied.measures[key]) == pytest.approx(astuple(single[key]), abs=0.04)


def test_undefined_measures_are_null():
    labels = np.repeat([0, 1], 10)
    separated = build_assessment(labels, np.linspace(-50, 50, 20)).to_json()
    assert separated["calibration_slope"] is None
    assert separated["positive_likelihood_ratio"]["value"] is None
    margin = stats.binomtest(0, 10).proportion_ci(method="wilson").high
    assert separated["positive_likelihood_ratio"]["low"] == pytest.approx(np.sqrt(1 - margin**2) / margin)
    assert separated["negative_likelihood_ratio"]["value"] == 0
    never_positive = build_assessment(labels, np.full(20, -1.0)).to_json()
    assert (never_positive["ppv"], never_positive["calibration_slope"]) == (None, None)
    assert never_positive["npv"]["value"] == 0.5


def test_net_benefit_equals_its_definition():
    labels, log_odds = simulate_binormal_scores(150, 0.3, seed=2)
    thresholds = np.array([0.1, 0.3, 0.6])
    is_treated = expit(log_odds)[:, None] >= thresholds
    gains = np.where(labels[:, None], 1, -thresholds / (1 - thresholds))
    net_benefit = clinical.compute_net_benefit(build_assessment(labels, log_odds).sample, thresholds)
    np.testing.assert_allclose(net_benefit, np.mean(is_treated * gains, axis=0))


def test_case_control_sample_gives_the_population_curves():
    case_control = build_assessment(*simulate_binormal_scores(40_000, 0.5, seed=3), prevalence=0.05).sample
    population = build_assessment(*simulate_binormal_scores(400_000, 0.05, seed=4)).sample
    thresholds = np.array([0.02, 0.05, 0.2])
    expected = clinical.compute_net_benefit(population, thresholds)
    np.testing.assert_allclose(clinical.compute_net_benefit(case_control, thresholds), expected, atol=1e-3)
    bins = clinical.tabulate_calibration(case_control)
    np.testing.assert_allclose(bins["observed"], bins["predicted"], rtol=0.25)


def test_tied_values_share_a_quantile_group():
    groups = clinical.split_by_quantile(np.array([5.0, 0, 0, 0, 0, 0, 0, 0, 7]), 3)
    assert [rows.tolist() for rows in groups] == [[1, 2, 3, 4, 5, 6, 7], [0, 8]]


def test_kaplan_meier_equals_the_product_limit():
    target = build_survival_target([0, 2, 2, 2, 5, 7], [1, 1, 0, 1, 1, 0], horizon=4)
    curve = clinical.estimate_survival_curve(target)
    assert curve["at_risk"].tolist() == [6, 5, 2, 1]
    np.testing.assert_allclose(curve["survival"], [5 / 6, 1 / 2, 1 / 4, 1 / 4])
    risk = clinical.estimate_observed_risk(target)
    assert risk.low < risk.value == pytest.approx(0.5)
    assert np.isnan(clinical.estimate_observed_risk(target.take_rows(np.array([0, 2]))).value)
    assert clinical.estimate_observed_risk(target.take_rows(np.array([4, 5]))).value == 0


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0, 0, 1, 0, 1, 1], True), ([0, 1, 1, 0, 1, 0], False), ([9, 8, 1, 7, 2, 3], True)],
)
def test_separation_is_detected_for_classes_and_times(values, expected):
    events = np.array([1, 1, 0, 1, 0, 0])
    assert clinical.is_separating(np.array(values), ClassTarget.from_labels(events)) is expected
    assert clinical.is_separating(np.array(values), build_survival_target(np.arange(6), events)) is expected


def test_schoenfeld_residuals_equal_those_of_r():
    """The expected values are from `cox.zph` of R's survival 3.5-3, with Efron's ties."""
    index = np.arange(40)
    times = 1 + index * 7 % 13
    X = np.column_stack([np.sin(index) + times / 8, index % 3 == 1, index % 3 == 2])
    coefficients = np.array([-0.34259877791, 0.02216557905, -0.15687463271])
    residuals = clinical.SchoenfeldResiduals(X, X @ coefficients, build_survival_target(times, index % 5))
    assert residuals.test_columns([0]) == pytest.approx((2.539069040, 1, 0.1110602517))
    assert residuals.test_columns([1, 2]) == pytest.approx((2.052240085, 2, 0.3583948230))
    assert residuals.test_columns([0, 1, 2]) == pytest.approx((4.174206163, 3, 0.2432570585))
    estimates = coefficients[0] + residuals.compute_scaled_residuals()[:, 0]
    means = [estimates[residuals.times == time].mean() for time in (1, 3, 13)]
    assert means == pytest.approx([0.05154122642, -3.29435975749, -0.33989272425])


@pytest.mark.parametrize(("weibull_shape", "min_rate", "max_rate"), [(1, 0.02, 0.08), (2, 0.9, 1)])
def test_schoenfeld_test_holds_its_level_with_a_shrunken_coefficient(weibull_shape, min_rate, max_rate):
    """The hazards are proportional only if the second arm's Weibull shape is 1."""
    generator = np.random.default_rng(0)
    arms = np.arange(150) % 2
    p_values = []
    for _ in range(200):
        times = generator.weibull(np.where(arms, weibull_shape, 1)) / np.exp(0.7 * arms)
        censoring_times = generator.uniform(0, 4, len(arms))
        target = build_survival_target(np.minimum(times, censoring_times), times < censoring_times)
        residuals = clinical.SchoenfeldResiduals(1.0 * arms[:, None], 0.5 * arms, target)
        p_values.append(residuals.test_columns([0])[2])
    assert min_rate <= np.mean(np.array(p_values) < 0.05) <= max_rate


def test_observed_risk_without_an_event_has_wilsons_interval():
    y = np.rec.fromarrays(
        [np.isin(np.arange(31), [0, *range(20, 31)]), np.arange(31.0) + 1], names="event,time"
    )
    target = build_target(Task.SURVIVAL, y, horizon=6.5)
    risk = clinical.estimate_observed_risk(target.take_rows(np.arange(1, 31)))
    expected = stats.binomtest(0, 25).proportion_ci(method="wilson")
    assert (risk.value, risk.low, risk.high) == pytest.approx((0, 0, expected.high), abs=1e-3)
