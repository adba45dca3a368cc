import pickle
from pathlib import Path

import landscapes
import numpy as np
import pandas as pd
import pytest
import tables
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from svmselect import ExhaustiveSelector, MonteCarloSelector, analysis
from svmselect.landscape.space import FeatureSubsets
from svmselect.search.monte_carlo import propose_subsets

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@parametrize_with_checks([MonteCarloSelector()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_sampling_selector_supports_pickle_and_clone():
    """scikit-learn's checks do not cover sampling: their tables are searched exhaustively."""
    X, y = tables.make_informative_data(20, 30, informative_columns=(4, 9), shift=3)
    selector = MonteCarloSelector(n_evaluations=3000).fit(X, y)
    assert selector.landscape_.is_estimate
    assert (
        selector.score(*tables.make_informative_data(100, 30, informative_columns=(4, 9), shift=3, seed=1))
        > 0.85
    )
    for copy in (pickle.loads(pickle.dumps(selector)), clone(selector).fit(X, y)):
        assert np.array_equal(copy.decision_function(X), selector.decision_function(X))
        assert np.array_equal(copy.transform(X), selector.transform(X))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_features": 4, "max_features": 9, "fixed_features": [3], "feature_groups": [[5, 6]]},
        {"min_features": 9, "max_features": 9},
    ],
)
def test_estimates_match_exhaustive_search(options):
    X, y = tables.make_informative_data(14, 22 if options else 18, informative_columns=(0, 1), shift=1.5)
    exact = ExhaustiveSelector(**options).fit(X, y).landscape_
    sampled = MonteCarloSelector(n_evaluations=200_000, **options).fit(X, y).landscape_
    assert exact.n_subsets > 200_000
    assert (sampled.is_estimate, sampled.converged, sampled.best_score) == (True, True, exact.best_score)
    totals = exact.totals().query("count >= 100").merge(sampled.totals(), "left", "score")
    assert (abs(totals["count_x"] - totals["count_y"]) <= 3.5 * totals["stderr"]).all()
    assert (totals["stderr"] / totals["count_x"]).median() < 0.05
    inclusion = analysis.feature_table(exact, 0.1).merge(analysis.feature_table(sampled, 0.1), on="feature")
    assert (abs(inclusion["share_x"] - inclusion["share_y"]) <= 4 * inclusion["share_stderr"] + 1e-3).all()
    assert all(exact.score(row.features) == row.score for row in sampled.top(30).itertuples())
    assert sampled.top(30)["features"].is_unique


def test_finds_three_informative_features_among_500():
    X = np.random.default_rng(1).normal(size=(300, 500))
    margin = X[:, [5, 60, 499]].sum(axis=1)
    rows = np.flatnonzero(abs(margin) > 0.5)[:60]
    selector = MonteCarloSelector(max_features=6, n_evaluations=100_000)
    assert selector.fit(X[rows], margin[rows] > 0).best_idx_ == (5, 60, 499)


def test_short_run_warns_and_is_independent_of_n_jobs():
    X, y = tables.make_informative_data(14, 100, informative_columns=range(4), shift=1)
    with pytest.warns(ConvergenceWarning):
        serial, threaded = (
            MonteCarloSelector(n_evaluations=2000, n_jobs=n_jobs).fit(X, y).landscape_ for n_jobs in (1, 2)
        )
    pd.testing.assert_frame_equal(serial.histogram(), threaded.histogram())


def test_small_space_is_searched_exhaustively():
    histogram = MonteCarloSelector().fit(*tables.make_informative_data()).landscape_.histogram()
    assert (histogram["count"].sum(), histogram["stderr"].max()) == (31, 0)


def test_command_labels_estimates_and_validates(command, write_csv):
    csv_path = write_csv(*tables.make_informative_data(14, 70, informative_columns=range(9), shift=2))
    out = command(
        "search", csv_path, "--target label --monte-carlo 10000 --permutations 19 --nested 2 -o out"
    ).out
    for phrase in ("Monte Carlo sample", "Smallest found", "nested cross-validation", "is significant"):
        assert phrase in out
    assert "Monte Carlo estimates" in Path("out/report.html").read_text(encoding="utf-8")
    assert command("report out").out == out


def test_proposals_follow_the_odds_of_each_temperature():
    odds = np.array([[1, 1, 4, 0.25], [9, 1, 1, 1]])
    subsets = FeatureSubsets(np.zeros((8000, 4), np.int32), np.zeros(8000, np.int32))
    propose_subsets(*subsets, np.full(8000, 2000.0), odds, 0, 1, np.empty(8000))
    for temperature_index in range(2):
        inclusion = (
            subsets.take_subsets(slice(temperature_index, None, 2)).to_indicator_matrix(4).mean(axis=0)
        )
        np.testing.assert_allclose(
            inclusion, odds[temperature_index] / (1 + odds[temperature_index]), atol=0.03
        )


def test_estimates_cover_only_subsets_within_the_budget():
    X, y = tables.make_informative_data(14, 16, informative_columns=(0, 1), shift=1.5)
    problem = landscapes.build_problem(X, y, costs={"x0": 6.0, "x1": 3.0}, budget=8)
    exact = landscapes.run_search(problem)
    sampled = landscapes.run_search(problem, "monte_carlo", 30_000)
    assert (sampled.is_estimate, sampled.best_score) == (True, exact.best_score)
    totals = exact.totals().query("count >= 100").merge(sampled.totals(), "left", "score")
    assert len(totals) > 3
    assert (abs(totals["count_x"] - totals["count_y"]) <= 3.5 * totals["stderr"]).all()
