import numpy as np
import pytest
from scipy import stats

from svmselect.metrics import intervals
from svmselect.metrics.intervals import Estimate


@pytest.mark.parametrize(("successes", "count"), [(0, 7), (5, 12), (40, 40)])
def test_wilson_interval_matches_scipy(successes, count):
    expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
    estimate = intervals.compute_wilson_interval(successes / count, count)
    assert estimate.interval == pytest.approx(tuple(expected), abs=1e-6)


def test_identical_rows_of_a_subject_count_once():
    subjects = np.arange(10).repeat(4)
    estimate = intervals.estimate_rate(subjects < 8, np.arange(40) % 4, subjects, inflation=1.0)
    expected = stats.binomtest(8, 10).proportion_ci(method="wilson")
    assert estimate.interval == pytest.approx(tuple(expected), abs=1e-6)


def test_decreasing_transform_swaps_the_bounds():
    assert Estimate(2.0, 1.0, 4.0).transform(lambda value: -value) == Estimate(-2.0, -4.0, -1.0)


@pytest.mark.parametrize(("correlation", "half_width"), [(0.0, 5.0), (1.0, 1.0)])
def test_difference_combines_the_widths_by_their_correlation(correlation, half_width):
    difference = intervals.estimate_difference(Estimate(10, 7, 13), Estimate(4, 0, 8), correlation)
    assert difference.interval == pytest.approx((6 - half_width, 6 + half_width))


def test_only_heavy_tails_widen_the_interval_of_many_rows():
    levels = (np.arange(400) + 0.5) / 400
    assert intervals.compute_tail_factor(stats.norm.ppf(levels)) == 1
    assert intervals.compute_tail_factor(np.zeros(400)) == 1
    assert intervals.compute_tail_factor(stats.t.ppf(levels, 2.5)) > 1.3
