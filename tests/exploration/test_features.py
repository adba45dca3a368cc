import numpy as np
import pytest
import tables
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import fit_landscape, make_suppressor_pair, score_by_brute_force
from sklearn.linear_model import Ridge

from svmselect import analysis


def list_relations(landscape, within=0.0):
    rows = analysis.pair_table(landscape, within).itertuples()
    return {(*sorted([row.first, row.second]), row.relation) for row in rows}


def list_needed(landscape):
    table = analysis.feature_table(landscape)
    return set(table["feature"][table["needed"]])


def test_inclusion_separates_informative_features():
    X, y = tables.make_informative_data(80, 9, informative_columns=(2, 5), shift=2)
    table = analysis.feature_table(fit_landscape(X, y, fixed_features=[0]))
    inclusion = table.set_index("feature")["inclusion"]
    assert inclusion["x0"] == 1
    assert inclusion[["x2", "x5"]].min() > 0.95
    assert inclusion.drop(["x0", "x2", "x5"]).between(0, 0.6).all()


def test_inclusions_of_single_features_sum_to_one():
    landscape = fit_landscape(*tables.make_informative_data(20, 300, shift=1), max_features=1)
    assert analysis.feature_table(landscape)["inclusion"].sum() == pytest.approx(1)


def test_noise_is_not_needed():
    landscapes = [
        fit_landscape(*tables.make_informative_data(30, 8, informative_columns=(), seed=seed))
        for seed in range(20)
    ]
    assert sum(bool(list_needed(landscape)) for landscape in landscapes) <= 1


def test_only_a_feature_without_a_duplicate_is_needed():
    X, y = tables.make_informative_data(60, 7, informative_columns=(3,), shift=2.5)
    assert list_needed(fit_landscape(X, y)) == {"x3"}
    assert list_needed(fit_landscape(X, y, fixed_features=[1])) == {"x3"}
    assert list_needed(fit_landscape(X, y, min_features=7)) == set()
    assert list_needed(fit_landscape(np.c_[X, X[:, 3]], y)) == set()


@pytest.mark.parametrize("seed", range(5))
def test_individually_informative_features_are_not_together(seed):
    X, y = tables.make_informative_data(60, 30, informative_columns=range(12), shift=2, seed=seed)
    assert all(relation != "together" for *_, relation in list_relations(fit_landscape(X, y, max_features=2)))


def test_suppressor_pair_is_together_and_needed():
    rng = np.random.default_rng(1)
    y = np.arange(80) % 2
    landscape = fit_landscape(np.c_[rng.normal(size=(80, 5)), make_suppressor_pair(y, rng)], y)
    assert list_relations(landscape) == {("x5", "x6", "together")}
    assert list_needed(landscape) == {"x5", "x6"}
    assert analysis.feature_table(landscape).set_index("feature").loc[["x5", "x6"], "sign"].tolist() == [
        "+",
        "-",
    ]


def test_duplicated_feature_is_redundant():
    X, y = tables.make_informative_data(60, 6, informative_columns=(2,))
    row = analysis.pair_table(fit_landscape(np.c_[X, X[:, 2]], y)).iloc[0]
    assert ({row["first"], row["second"]}, row["relation"], row["share_either"]) == (
        {"x2", "x6"},
        "redundant",
        1,
    )


@settings(max_examples=25)
@given(
    st.integers(0, 1000),
    st.sampled_from([{}, {"max_features": 2}, {"min_features": 3}]),
    st.sampled_from([0, 0.04]),
)
def test_relations_agree_with_brute_force(seed, options, within):
    X, y = tables.make_informative_data(60, 7, informative_columns=(0, 1, 2), shift=2.5, seed=seed)
    X[:, 2:4] += 5 * X[:, [6]]
    landscape = fit_landscape(X[:, :6], y, **options)
    unrestricted = fit_landscape(X[:, :6], y)
    table = score_by_brute_force(landscape.problem)
    good_subsets = set(
        map(frozenset, table["features"][table["score"] >= table["score"].max() - within - 1e-12])
    )
    for row in analysis.pair_table(landscape, within).itertuples():
        pair = {row.first, row.second}
        single_scores = [unrestricted.score([row.first]), unrestricted.score([row.second])]
        assert [row.score_first, row.score_second] == single_scores
        assert row.score_both == unrestricted.score(pair)
        if row.relation == "redundant":
            assert any(len(subset & pair) == 1 and subset ^ pair in good_subsets for subset in good_subsets)
        else:
            assert max(single_scores) < 0.72
            assert row.score_both > max(single_scores) + 0.12


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_squared_error", "neg_root_mean_squared_error"])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_regression_relations_are_independent_of_units(scoring, unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 6))
    y = unit * (X[:, 0] + 0.3 * rng.normal(size=80))
    duplicated = fit_landscape(np.c_[X, X[:, 0]], y, Ridge(), scoring=scoring)
    assert list_relations(duplicated, duplicated.choose_within()) == {("x0", "x6", "redundant")}
    X[:, 1] = 8 * rng.normal(size=80)
    X[:, 0] += X[:, 1]
    suppressed = fit_landscape(X, y, Ridge(), scoring=scoring)
    assert list_relations(suppressed) == {("x0", "x1", "together")}
    assert list_needed(suppressed) == {"x0", "x1"}
