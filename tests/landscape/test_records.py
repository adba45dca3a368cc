"""format_1/summary.npz is a summary that version 0.1.0 wrote."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tables
from landscapes import build_problem, run_search

from svmselect import load_searches
from svmselect.search.exhaustive import Exhaustive
from svmselect.storage.journal import unpack_arrays

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "format_1"


@pytest.mark.parametrize("name", ["search", "monte_carlo"])
def test_format_1_landscape_keeps_its_counts(name):
    landscape = load_searches(RELEASED_DIRECTORY / name)[0].landscape
    expected = pd.read_csv(RELEASED_DIRECTORY / name / "histogram.csv")
    np.testing.assert_allclose(landscape.histogram()["count"], expected["count"], rtol=1e-4)
    sample = landscape.draw_weighted_sample(50)
    assert np.array_equal(landscape.problem.compute_scores(sample.feature_subsets), sample.scores)


def test_format_1_summary_matches_a_new_search():
    problem = build_problem(*tables.make_informative_data(14, 10, informative_columns=(0, 1), shift=2))
    expected = run_search(problem)
    arrays = unpack_arrays(Path(__file__).parent / "format_1" / "summary.npz")
    summary = Exhaustive().load_landscape(problem, arrays)
    assert summary.histogram().equals(expected.histogram())
    assert summary.top(500).equals(expected.top(100))
    assert not summary.top(500).attrs["exact"]
    assert summary.top(500, exclude=[0]).equals(expected.top(500, exclude=[0]))
    assert summary.find_good().count == expected.n_best
    assert len(summary.draw_weighted_sample(500).scores) == 100
