import numpy as np
import oracle
import tables
from landscapes import fit_landscape, make_suppressor_pair

from svmselect import analysis


def test_weights_match_a_refit_on_all_rows():
    X, y = tables.make_informative_data(shift=2)
    for _, row in analysis.weights(fit_landscape(X, y), within=0.2).iterrows():
        columns = [int(name[1:]) for name in row.dropna().index]
        scaled = oracle.scale_columns(X[:, columns], slice(None), "standard")
        np.testing.assert_allclose(
            row.dropna(), oracle.fit_svm(scaled, 2.0 * y - 1, np.ones(24))[0], atol=1e-5
        )


def test_recovers_two_sufficient_groups():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    X = np.c_[make_suppressor_pair(y, rng), make_suppressor_pair(y, rng), rng.normal(size=(80, 5))]
    landscape = fit_landscape(X, y)
    assert set(analysis.minimal_subsets(landscape)["features"]) == {(0, 1), (2, 3)}
    cluster_features = set(map(frozenset, analysis.clusters(landscape).table["features"]))
    assert {frozenset({"x0", "x1"}), frozenset({"x2", "x3"})} <= cluster_features


def test_one_strong_feature_gives_no_clusters():
    assert analysis.clusters(fit_landscape(*tables.make_informative_data(60, 9, shift=10))).n_clusters == 0
