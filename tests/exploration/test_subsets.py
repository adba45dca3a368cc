import numpy as np
import pytest
import tables
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import build_problem, build_regression_problem, run_search, score_by_brute_force

from svmselect import InputError, analysis


@settings(max_examples=15)
@given(
    st.integers(0, 1000),
    st.sampled_from([0, 0.1, 0.3]),
    st.sampled_from([{}, {"max_features": 3}, {"fixed": [1]}]),
)
def test_tables_match_brute_force(seed, within, limits):
    problem = build_problem(*tables.make_informative_data(14, 6, shift=1, seed=seed), **limits)
    landscape = run_search(problem)
    table = score_by_brute_force(problem)
    is_good = table["score"] >= table["score"].max() - within - 1e-12
    good_subsets = list(map(frozenset, table["features"][is_good]))
    expected = {subset for subset in good_subsets if not any(other < subset for other in good_subsets)}
    assert set(map(frozenset, analysis.minimal_subsets(landscape, within)["features"])) == expected
    assert np.array_equal(
        analysis.best_by_size(landscape)["best_score"], table.groupby("size")["score"].max()
    )
    row = analysis.feature_table(landscape, within).set_index("feature").loc["x0"]
    has_feature = table["features"].map(lambda names: "x0" in names)
    assert row["share"] == pytest.approx(has_feature[is_good].mean())
    assert row["base_rate"] == pytest.approx(has_feature.mean())
    assert row["effect"] == pytest.approx(
        table["score"][has_feature].mean() - table["score"][~has_feature].mean()
    )


@pytest.mark.parametrize("kind", ["complete", "summary", "monte_carlo"])
@pytest.mark.parametrize("fixed", [[], [3]])
def test_substitutes_match_brute_force(kind, fixed):
    problem = build_regression_problem(12, fixed=fixed)
    table = score_by_brute_force(problem)
    scores = dict(zip(map(frozenset, table["features"]), table["score"], strict=True))
    panel = frozenset({"x0", "x3", "x7"})
    actual = analysis.substitute_table(run_search(problem, kind, evaluation_count=1500), panel)
    expected = {
        (feature, substitute): scores[panel - {feature} | {substitute}]
        for feature in panel - {f"x{column}" for column in fixed}
        for substitute in set(problem.names) - panel
    }
    assert actual.set_index(["feature", "substitute"])["score"].to_dict() == expected
    assert actual["score"].is_monotonic_decreasing
    assert np.array_equal(actual["loss"], scores[panel] - actual["score"])


def test_substitutes_of_the_full_set_are_empty_and_unknown_names_are_rejected():
    landscape = run_search(build_regression_problem(6))
    assert analysis.substitute_table(landscape, range(6)).empty
    with pytest.raises(InputError, match="no feature 'x9'"):
        analysis.substitute_table(landscape, ["x9"])
