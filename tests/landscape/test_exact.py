import tracemalloc
from operator import methodcaller

import numpy as np
import pandas as pd
import pytest
import tables
from landscapes import build_problem, build_regression_problem, fit_landscape, run_search
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

from svmselect import InputError, analysis
from svmselect.landscape.exact import SummaryLandscape
from svmselect.search import exhaustive


def test_summary_matches_complete_landscape(monkeypatch):
    monkeypatch.setattr(exhaustive, "SUMMARY_UNIT_SECONDS", 1e-3)
    problem = build_problem(*tables.make_informative_data(14, 13, informative_columns=(0, 1), shift=2))
    expected = run_search(problem)
    actual = run_search(problem, "summary")
    assert isinstance(actual, SummaryLandscape)
    for query in (
        methodcaller("histogram"),
        methodcaller("top", 100),
        analysis.feature_table,
        analysis.pair_table,
    ):
        pd.testing.assert_frame_equal(query(actual), query(expected))
    assert set(analysis.minimal_subsets(actual)["features"]) == set(
        analysis.minimal_subsets(expected)["features"]
    )
    assert actual.score([2, 7]) == expected.score([2, 7])


def test_summary_samples_ties_uniformly(monkeypatch):
    monkeypatch.setattr(exhaustive, "SUMMARY_UNIT_SECONDS", 3e-3)
    monkeypatch.setattr("svmselect.landscape.exact.SAMPLE_SIZE", 2000)
    problem = build_problem(*tables.make_informative_data(14, 15, informative_columns=(0, 1), shift=4))
    good_subsets = run_search(problem, "summary").find_good()
    assert not good_subsets.is_complete
    expected = good_subsets.statistics.singles[:, 0] / good_subsets.count
    np.testing.assert_allclose(good_subsets.sample.to_indicator_matrix(15).mean(axis=0), expected, atol=0.04)


def test_error_names_the_largest_supported_within():
    landscape = run_search(build_regression_problem(), "summary")
    with pytest.raises(InputError, match="must be under") as error:
        landscape.find_good(0.5)
    assert landscape.find_good(float(str(error.value).split()[-1].rstrip("."))).count > 900


@pytest.mark.parametrize("estimator", [SVC(kernel="linear"), Ridge()])
def test_memory_is_independent_of_subset_count(monkeypatch, estimator):
    monkeypatch.setattr(exhaustive, "MAX_STORED_SCORES", 0)
    monkeypatch.setattr(exhaustive, "MAX_UNIT_LENGTH", 16_384)
    peaks = []
    for column_count in (8, 18, 21):  # The first search loads the kernels.
        tracemalloc.start()
        fit_landscape(
            *tables.make_informative_data(12, column_count, informative_columns=()), estimator, cv=2
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1e6  # One byte per subset would add 1.8 million.
