import numpy as np
import tables
from landscapes import fit_landscape, make_suppressor_pair

from svmselect import analysis


def test_selectors_stay_within_the_search_space():
    X, y = tables.make_informative_data(40, 6, informative_columns=(4,), shift=9)
    landscape = fit_landscape(X, y, min_features=3, max_features=4, fixed_features=[0])
    table = analysis.usual_selectors(landscape)
    assert len(table) == 5
    for row in table.itertuples():
        assert {0, 4} <= set(row.features)
        assert row.score == landscape.score(row.features)


def test_recursive_elimination_finds_a_suppressor_pair():
    rng = np.random.default_rng(1)
    y = np.arange(80) % 2
    table = analysis.usual_selectors(
        fit_landscape(np.c_[rng.normal(size=(80, 5)), make_suppressor_pair(y, rng)], y)
    )
    assert table.set_index("method").loc["Recursive elimination", "features"] == (5, 6)
