import numpy as np
import pytest
from dataset_builders import build_dataset, make_class_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from svmselect.cross_validation import assign_series_clusters
from svmselect.metrics import METRICS
from svmselect.metrics.base import Sample
from svmselect.models.base import Predictions
from svmselect.validation.assessment import Assessment, Inflation

TRIAL_COUNT = 200
ASSESSED_METRICS = [name for name, metric in METRICS.items() if metric.assessment_metric is metric]


def build_assessment(y, scores, metric_name, subjects=None):
    target = build_dataset(np.zeros((len(y), 0)), y).target
    predictions = Predictions(scores)
    if target.class_labels:
        predictions = Predictions(1 * (scores > 0), scores, special.expit(np.c_[-scores, scores]))
    subjects = np.arange(len(y)) if subjects is None else subjects
    return Assessment(Sample(target, predictions, subjects), METRICS[metric_name])


def draw_outcomes_and_scores(task, row_count, generator):
    noise = generator.normal(size=row_count)
    if task == "classification":
        y = 1 * (np.arange(row_count) % 4 == 0)
        return y, 2 * y - 1 + 1.6 * noise
    if task == "regression":
        return noise + 0.7 * generator.normal(size=row_count), noise
    fields = [generator.random(row_count) < 0.7, generator.exponential(np.exp(-noise))]
    return np.rec.fromarrays(fields, names="event,time"), noise


def compute_coverage(estimates, true_value):
    return np.mean([estimate.low <= true_value <= estimate.high for estimate in estimates])


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 10**6), st.integers(8, 60))
def test_measures_match_scikit_learn(seed, row_count):
    y, scores = draw_outcomes_and_scores("classification", row_count, np.random.default_rng(seed))
    scores = scores.round(1)
    is_predicted = scores > 0
    expected_scores = {
        "balanced_accuracy": metrics.balanced_accuracy_score(y, is_predicted),
        "accuracy": metrics.accuracy_score(y, is_predicted),
        "f1": metrics.f1_score(y, is_predicted),
        "matthews_corrcoef": metrics.matthews_corrcoef(y, is_predicted),
        "roc_auc": metrics.roc_auc_score(y, scores),
        "neg_log_loss": -metrics.log_loss(y, special.expit(scores)),
        "neg_brier_score": -metrics.brier_score_loss(y, special.expit(scores)),
    }
    for metric_name, expected in expected_scores.items():
        assessment = build_assessment(y, scores, metric_name)
        estimate = assessment.estimate
        assert estimate.value == pytest.approx(expected)
        assert estimate.low <= estimate.value <= estimate.high
        assert assessment.error.value == pytest.approx(-expected if "neg_" in metric_name else 1 - expected)
    np.testing.assert_array_equal(assessment.confusion, metrics.confusion_matrix(y, is_predicted))
    wilson = stats.binomtest(int(is_predicted[y == 1].sum()), int(y.sum())).proportion_ci(method="wilson")
    assert assessment.sensitivity.interval == pytest.approx(tuple(wilson), abs=1e-6)


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_concordance_agrees_with_a_loop_over_pairs(seed):
    generator = np.random.default_rng(seed)
    times, scores = generator.integers(0, 6, (2, 25)).astype(float)
    events = np.arange(25) % 3 > 0
    pair_scores = [
        0.5 if scores[first] == scores[second] else scores[first] > scores[second]
        for first in np.flatnonzero(events)
        for second in range(25)
        if times[second] > times[first] or (times[second] == times[first] and not events[second])
    ]
    assessment = build_assessment(np.rec.fromarrays([events, times]), scores, "concordance")
    assert assessment.error.value == pytest.approx(1 - np.mean(pair_scores))


@pytest.mark.parametrize("metric_name", ASSESSED_METRICS)
@pytest.mark.parametrize("copy_count", [1, 4])
def test_interval_on_new_rows_covers_the_true_score(metric_name, copy_count):
    generator = np.random.default_rng(0)
    task = METRICS[metric_name].task
    population = draw_outcomes_and_scores(task, 4000 if task == "survival" else 100_000, generator)
    subjects = np.arange(48).repeat(copy_count)
    samples = [draw_outcomes_and_scores(task, 48, generator) for _ in range(TRIAL_COUNT)]
    estimates = [
        build_assessment(y[subjects], scores[subjects], metric_name, subjects).estimate
        for y, scores in samples
    ]
    assert 0.91 <= compute_coverage(estimates, build_assessment(*population, metric_name).estimate.value) < 1


@pytest.mark.parametrize("distribution", [stats.lognorm(1), stats.t(2.5)])
@pytest.mark.parametrize("row_count", [40, 200])
def test_rmse_interval_covers_heavy_tailed_errors(distribution, row_count):
    errors = distribution.rvs((TRIAL_COUNT, row_count), random_state=0) - distribution.mean()
    estimates = [build_assessment(y, np.zeros(row_count), "r2").rmse for y in errors]
    assert compute_coverage(estimates, distribution.std()) >= 0.9


def test_constant_probabilities_have_an_interval_of_some_width():
    estimate = build_assessment(np.arange(40) % 2, np.zeros(40), "neg_log_loss").estimate
    assert estimate.low < -0.7 < -0.68 < estimate.high


def test_blocks_restore_the_coverage_of_autocorrelated_errors():
    generator = np.random.default_rng(0)
    series = [np.convolve(generator.normal(size=209), np.ones(10), "valid") for _ in range(TRIAL_COUNT)]

    def compute_rmse_coverage(subjects):
        return compute_coverage(
            [build_assessment(y, np.zeros(200), "r2", subjects).rmse for y in series], np.sqrt(10)
        )

    assert compute_rmse_coverage(None) < 0.75
    assert compute_rmse_coverage(assign_series_clusters(np.arange(200))) >= 0.88


@pytest.mark.parametrize("metric_name", ["balanced_accuracy", "roc_auc", "neg_log_loss", "r2", "concordance"])
def test_paired_interval_separates_only_unequal_models(metric_name):
    generator = np.random.default_rng(0)

    def excludes_zero(second_noise):
        y, scores = draw_outcomes_and_scores(METRICS[metric_name].task, 120, generator)
        first, second = (
            build_assessment(y, scores + noise * generator.normal(size=120), metric_name)
            for noise in (0.5, second_noise)
        )
        gain = first.estimate_gain(second)
        return gain.low > 0 or gain.high < 0

    assert np.mean([excludes_zero(0.5) for _ in range(TRIAL_COUNT)]) <= 0.08
    assert np.mean([excludes_zero(10) for _ in range(20)]) >= 0.6


def test_repeats_lower_the_inflation_and_many_features_raise_its_optimistic_side():
    single, repeated = (Inflation.from_nested_design(make_class_dataset(40, 5), count) for count in (1, 10))
    wide = Inflation.from_nested_design(make_class_dataset(40, 500), 10)
    assert 1 < repeated.lower == wide.lower < single.lower
    assert repeated.upper < single.upper < wide.upper
