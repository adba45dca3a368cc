import numpy as np
import pytest
import tables
from landscapes import build_regression_problem, run_search
from scipy.special import comb, softmax
from scipy.stats import betabinom, binom

from svmselect.dataset import ClassTarget, Dataset
from svmselect.landscape import weighting
from svmselect.landscape.histogram import MAX_BINS
from svmselect.landscape.problem import SearchProblem
from svmselect.landscape.space import build_space
from svmselect.learners.svm.learner import SvmLearner
from svmselect.metrics import METRICS
from svmselect.search import exhaustive


def build_problem(X, y, scoring="balanced_accuracy", groups=None):
    names = tuple(f"x{column}" for column in range(X.shape[1]))
    data = Dataset(X, ClassTarget.from_labels(y), names, groups=groups)
    return SearchProblem(data, build_space(names), SvmLearner(), METRICS[scoring])


def test_evidence_is_a_binomial_likelihood_ratio():
    error_counts = np.arange(21)
    expected = binom.logpmf(error_counts, 40, error_counts / 40) - binom.logpmf(error_counts, 40, 0.5)
    problem = build_problem(*tables.make_informative_data(40))
    np.testing.assert_allclose(
        weighting.compute_score_evidence(problem, 1 - error_counts / 40), expected, atol=1e-9
    )


def test_size_prior_is_beta_binomial():
    counts = np.arange(10)
    log_priors = weighting.compute_size_prior(build_problem(*tables.make_informative_data(20, 9)), counts)
    expected = betabinom.pmf(counts, 9, weighting.SIZE_PRIOR_SHAPE, weighting.SIZE_PRIOR_SHAPE)
    np.testing.assert_allclose(softmax(log_priors + np.log(comb(9, counts))), expected)


@pytest.mark.parametrize(
    "scoring", ["balanced_accuracy", "accuracy", "f1", "matthews_corrcoef", "roc_auc", "neg_log_loss"]
)
def test_weight_increases_with_the_score(scoring):
    problem = build_problem(*tables.make_degenerate_data("signal", 50, 5, 0.2, 0), scoring)
    log_weights = weighting.compute_log_weights(problem, np.linspace(-1, 1, 101), np.full(101, 2))
    assert np.isfinite(log_weights).all()
    assert (np.diff(log_weights) >= -1e-12).all()
    assert log_weights[-1] > log_weights[-20]


def test_design_effect_of_exact_replicates_is_their_count():
    X, y = tables.make_informative_data(30, 20)
    groups = np.repeat(np.arange(30), 4)
    assert weighting.estimate_design_effect(
        build_problem(X[groups], y[groups], groups=groups)
    ) == pytest.approx(4)


def test_design_effect_of_sites_with_equal_prevalence_is_one():
    X, y = tables.make_informative_data(30, 20)
    sites = np.arange(30) // 10
    assert weighting.estimate_design_effect(build_problem(X + 5 * sites[:, None], y, groups=sites)) == 1


def compute_inclusion(landscape, subsets, scores, log_multiplicities=0):
    weights = weighting.compute_log_weights(landscape.problem, scores, subsets.counts)
    return softmax(weights + log_multiplicities) @ subsets.to_indicator_matrix(len(landscape.space.free))


@pytest.mark.parametrize("kind", ["complete", "summary"])
def test_weighted_sample_estimates_inclusion(monkeypatch, kind):
    monkeypatch.setattr(exhaustive, "MAX_UNIT_LENGTH", 3000)
    landscape = run_search(build_regression_problem(), kind)
    sample = landscape.draw_weighted_sample(2000)
    assert len(sample.feature_subsets.argsort_unique()) == 2000
    assert np.array_equal(landscape.problem.compute_scores(sample.feature_subsets), sample.scores)
    all_subsets = landscape.space.unrank_subsets(np.arange(landscape.n_subsets))
    expected = compute_inclusion(landscape, all_subsets, landscape.problem.compute_scores(all_subsets))
    np.testing.assert_allclose(compute_inclusion(landscape, *sample), expected, atol=0.03)


def test_thresholds_skip_no_subset_of_high_priority(monkeypatch):
    filtered = run_search(build_regression_problem(17)).draw_weighted_sample(4096)
    monkeypatch.setattr(weighting, "_compute_thresholds", lambda *_: np.full((55, 17), -np.inf))
    expected = run_search(build_regression_problem(17)).draw_weighted_sample(4096)
    assert np.array_equal(filtered.scores, expected.scores)
    assert np.array_equal(filtered.log_multiplicities, expected.log_multiplicities)


@pytest.mark.parametrize("options", [{}, {"scoring": "neg_mean_squared_error", "unit": 1e-9}])
def test_monte_carlo_estimates_counts_and_inclusion_of_continuous_scores(options):
    problem = build_regression_problem(19, **options)
    exact = run_search(problem)
    sampled = run_search(problem, "monte_carlo")
    assert (sampled.is_binned, sampled.converged, sampled.n_best) == (True, True, 1)
    assert sampled.top(20).equals(exact.top(20))
    ranked = np.sort(exact.scores[:])[::-1]
    totals = sampled.totals()
    assert len(totals) < MAX_BINS + 1000
    for count in (3000, 30_000, 300_000):
        assert totals["count"][totals["score"] >= ranked[count]].sum() == pytest.approx(count, rel=0.15)
    actual, expected = (
        compute_inclusion(result, *result.draw_weighted_sample(4096)) for result in (sampled, exact)
    )
    np.testing.assert_allclose(actual, expected, atol=0.05)
    assert sampled.find_good(sampled.choose_within()).count == pytest.approx(50, rel=0.5)
