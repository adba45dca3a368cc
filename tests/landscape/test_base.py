"""Constrained queries, on every kind of landscape, against brute force."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
import tables
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import build_problem, build_regression_problem, run_search, score_by_brute_force

from svmselect import InputError, analysis
from svmselect.landscape import base, scores
from svmselect.landscape.exact import Complete, CompleteLandscape
from svmselect.search import exhaustive

KINDS = ("complete", "summary", "monte_carlo", "stopped")
NAMES = ("x0", "x1", "site", *(f"x{column}" for column in range(5, 14)))
COSTS = st.dictionaries(st.sampled_from(NAMES), st.sampled_from([0, 0.1, 0.2, 0.7, 2, 5.5]))
SEARCH_COSTS = {"x0": 3.0, "site": 2.0, "x5": 0.5}


VARIANTS = {
    "plain": {},
    "fixed": {"fixed": [1], "min_features": 3},
    "regression": {"max_features": 8},
    "budget": {"costs": SEARCH_COSTS, "budget": 9.0},
}


def build_category_problem(variant):
    """Return a problem whose columns 2 to 4 are the indicators of a category."""
    options = VARIANTS[variant] | {"features": ("x0", "x1", "site", "site", *NAMES[2:])}
    if variant == "regression":
        return build_regression_problem(14, **options)
    return build_problem(
        *tables.make_informative_data(14, 14, informative_columns=(0, 3), shift=1.5), **options
    )


@cache
def load_case(kind, variant):
    problem = build_category_problem(variant)
    with patch.object(exhaustive, "MAX_UNIT_LENGTH", 500):
        landscape = run_search(problem, kind, evaluation_count=1500)
    if kind == "stopped":
        first_scores = scores.Scores(landscape.scores[:700])
        landscape = CompleteLandscape(
            problem, landscape.method, Complete(landscape.space.order, first_scores)
        )
    assert landscape.is_estimate == (kind == "monte_carlo")
    table = score_by_brute_force(problem)
    return landscape, table[sum_costs(table, SEARCH_COSTS) <= VARIANTS[variant].get("budget", np.inf)]


def sum_costs(table, costs):
    return table["features"].map(lambda names: round(sum(costs.get(name, 1) for name in names), 9))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=30)
@given(
    count=st.sampled_from([1, 7, 1200]),
    include=st.sets(st.sampled_from(NAMES), max_size=3),
    exclude=st.sets(st.sampled_from(NAMES), max_size=3),
    max_features=st.integers(1, 12),
    costs=COSTS,
    budget=st.sampled_from([None, 0.3, 3, 4.3, 8]),
)
def test_top_matches_brute_force(kind, variant, count, include, exclude, max_features, costs, budget):
    landscape, table = load_case(kind, variant)
    table = table.assign(cost=sum_costs(table, costs))
    table = table[table["features"].map(lambda names: include <= set(names) and exclude.isdisjoint(names))]
    table = table[(table["size"] <= max_features) & (table["cost"] <= (budget or np.inf))]
    options = {
        "include": include,
        "exclude": exclude,
        "max_features": max_features,
        "costs": costs,
        "budget": budget,
    }
    if table.empty:
        with pytest.raises(InputError, match=r"No subset|Cannot exclude"):
            landscape.top(count, **options)
        return
    with patch.object(scores, "BLOCK_SIZE", 300):
        actual = landscape.top(count, **options)
    expected = table.sort_values(["score", "size"], ascending=[False, True]).head(count)
    assert actual.attrs["exact"]
    assert actual[["score", "size"]].to_numpy().tolist() == expected[["score", "size"]].to_numpy().tolist()
    assert actual["features"].is_unique
    assert len(actual.merge(table)) == len(actual)
    assert actual.equals(load_case("complete", variant)[0].top(count, **options))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(costs=COSTS)
def test_best_by_cost_matches_brute_force(kind, variant, costs):
    landscape, table = load_case(kind, variant)
    expected = table.groupby(sum_costs(table, costs))["score"].max().cummax().drop_duplicates()
    with patch.object(scores, "BLOCK_SIZE", 300):
        actual = analysis.best_by_cost(landscape, costs)
    assert actual.attrs["exact"]
    assert actual["score"].tolist() == expected.tolist()
    np.testing.assert_allclose(actual["cost"], expected.index)
    np.testing.assert_allclose(actual["cost"], sum_costs(actual, costs))
    assert len(actual.merge(table)) == len(actual)


@pytest.mark.parametrize("kind", ["summary", "monte_carlo", "stopped"])
def test_query_is_partial_when_rescoring_is_slow(monkeypatch, kind):
    landscape, table = load_case(kind, "regression")
    monkeypatch.setattr(base, "MAX_RESCORING_SECONDS", 100 * landscape.problem.seconds_per_subset)
    actual = landscape.top(1500, exclude=["x0"])
    assert not actual.attrs["exact"]
    assert len(actual.merge(table)) == len(actual) > 0
    assert not any("x0" in names for names in actual["features"])
    assert not analysis.best_by_cost(landscape).attrs["exact"]
    assert landscape.top(3, max_features=1).attrs["exact"]


def test_summary_serves_queries_from_its_top_subsets_without_rescoring(monkeypatch):
    monkeypatch.setattr(base, "MAX_RESCORING_SECONDS", 0)
    actual = load_case("summary", "regression")[0].top(5, exclude="x13")
    assert actual.attrs["exact"]
    assert actual.equals(load_case("complete", "regression")[0].top(5, exclude="x13"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["sites"]}, "no feature 'sites'"),
        ({"exclude": [14]}, "from 0 to 13"),
        ({"costs": {"x99": 1}}, "no feature 'x99'"),
        ({"costs": {"x0": -1}}, "cost of 'x0'"),
        ({"costs": {"x0": np.nan}}, "cost of 'x0'"),
        ({"budget": np.nan}, "budget must be"),
        ({"budget": 2}, "cheapest one costs 3"),
        ({"include": "x0", "exclude": "x0"}, "both include and exclude 'x0'"),
        ({"exclude": "x1"}, "'x1', which the search fixed"),
        ({"max_features": 2}, "at least 3 features, but the limit is 2"),
        ({"max_features": 0}, "integer from 1"),
        ({"count": -1}, "0 or more"),
    ],
)
def test_top_rejects_invalid_constraints(options, message):
    with pytest.raises(InputError, match=message):
        load_case("complete", "fixed")[0].top(**options)


@pytest.mark.parametrize("kind", ["complete", "summary", "monte_carlo"])
@pytest.mark.parametrize("budget", [0.5, 2, 5.5])
def test_search_budget_restricts_every_result(monkeypatch, kind, budget):
    monkeypatch.setattr(exhaustive, "MAX_UNIT_LENGTH", 40)  # Some units have no feasible subset.
    costs = {f"x{column}": 0.5 for column in range(7, 14)} | {"x0": 4.0, "x3": 6.0}
    problem = build_regression_problem(14, costs=costs, budget=budget)
    landscape = run_search(problem, kind, evaluation_count=1000)
    table = score_by_brute_force(problem)
    table = table[sum_costs(table, costs) <= budget]
    within = landscape.choose_within()
    weighted = landscape.draw_weighted_sample(500)
    good_subsets = landscape.find_good(within).sample
    for actual in (
        landscape.top(50),
        landscape.to_frame(*weighted[:2]),
        landscape.to_frame(good_subsets, landscape.score_subsets(good_subsets)),
        analysis.minimal_subsets(landscape, within),
        analysis.usual_selectors(landscape),
    ):
        assert len(actual.merge(table)) == len(actual) > 0
    assert not landscape.is_partial
    assert landscape.best_score == landscape.top(1)["score"][0]
    if not landscape.is_estimate:
        assert landscape.best_score == table["score"].max()
        assert landscape.totals()["count"].sum() == len(table)
