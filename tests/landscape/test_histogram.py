import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import build_regression_problem, run_search, score_by_brute_force

from svmselect import analysis
from svmselect.landscape.histogram import MAX_BINS, MAX_EXACT_LEVELS, Histogram
from svmselect.search import exhaustive


@pytest.mark.parametrize("kind", ["complete", "summary"])
@pytest.mark.parametrize(
    "options", [{}, {"scoring": "neg_mean_squared_error", "unit": 1e-9, "fixed": [2], "min_features": 3}]
)
def test_binning_keeps_extremes_counts_and_means_exact(monkeypatch, kind, options):
    monkeypatch.setattr(exhaustive, "MAX_UNIT_LENGTH", 3000)
    landscape = run_search(build_regression_problem(15, **options), kind)
    expected = score_by_brute_force(landscape.problem)
    ranked = np.sort(expected["score"])[::-1]
    assert landscape.is_binned
    assert (landscape.best_score, landscape.n_best) == (ranked[0], 1)
    assert np.array_equal(landscape.top(300)["score"], ranked[:300])
    totals = landscape.totals()
    assert MAX_BINS / 3 < len(totals) <= MAX_BINS + 1
    assert totals["count"].sum() == len(expected)
    starts = totals["count"].cumsum() - totals["count"]
    np.testing.assert_allclose(totals["score"], np.add.reduceat(ranked, starts) / totals["count"])
    by_size = analysis.best_by_size(landscape)
    assert np.array_equal(by_size["best_score"], expected.groupby("size")["score"].max())
    np.testing.assert_allclose(by_size["mean_score"], expected.groupby("size")["score"].mean())
    good_subsets = landscape.find_good(landscape.choose_within())
    assert (good_subsets.threshold, good_subsets.count, good_subsets.is_complete) == (ranked[49], 50, True)
    assert landscape.find_good(ranked[0] - (ranked[700] + ranked[701]) / 2).threshold == ranked[700]


@settings(max_examples=30)
@given(st.sampled_from([3, 4000, 4200, 10**9]), st.sampled_from([0.0, 1.0]), st.integers(0, 19_999))
def test_histogram_is_independent_of_how_scores_were_split(level_count, perfect, split):
    rng = np.random.default_rng(split)
    scores = 0.5 - np.exp(20 * rng.integers(level_count, size=20_000) / level_count - 10)
    sizes = rng.integers(3, size=20_000).astype(np.uint8)
    expected = Histogram.from_scores(scores, sizes, 4, perfect)
    first, second = (
        Histogram.from_scores(scores[part], sizes[part], 4, perfect) for part in np.s_[:split, split:]
    )
    pd.testing.assert_frame_equal(first.merge_histogram(second).to_frame(1), expected.to_frame(1))
    assert (expected.dropped_bits > 0) == (len(np.unique(scores)) > MAX_EXACT_LEVELS)
