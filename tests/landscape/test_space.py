from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmselect import InputError
from svmselect.landscape.space import FeatureSubsets, ItemStatistics, build_space


@st.composite
def draw_space(draw):
    names = list("abcdefgh"[: draw(st.integers(3, 8))])
    groups = draw(st.sampled_from([None, [[0, 2]]]))
    fixed = draw(st.sampled_from([None, ["b"]]))
    max_size = draw(st.integers(1, len(names) - 1))
    return build_space(names, draw(st.integers(1, max_size)), max_size, fixed, groups)


def list_all_subsets(space):
    counts = range(space.min_count, space.max_count + 1)
    return sorted(list(items) for count in counts for items in combinations(range(len(space.free)), count))


@given(draw_space(), st.randoms())
def test_ranks_enumerate_each_subset_once_in_any_order(space, random):
    expected = list_all_subsets(space)
    ranks = np.arange(space.n_subsets)
    assert space.unrank_subsets(ranks).to_lists() == expected
    assert np.array_equal(space.compute_ranks(space.unrank_subsets(ranks)), ranks)
    random.shuffle(ranks)
    assert space.unrank_subsets(ranks).to_lists() == [expected[rank] for rank in ranks]


@given(draw_space(), st.data())
def test_range_sums_match_direct_sums(space, data):
    first_rank = data.draw(st.integers(0, space.n_subsets - 1))
    values = np.random.default_rng(0).normal(size=len(space.free))
    expected = [values[items].sum() for items in list_all_subsets(space)[first_rank:]]
    np.testing.assert_allclose(space.sum_over_range(values, first_rank, len(expected)), expected)


@given(draw_space())
def test_item_statistics_match_matrix_products(space):
    subsets = space.unrank_subsets(np.arange(space.n_subsets))
    scores = np.random.default_rng(0).random(space.n_subsets)
    indicators = subsets.to_indicator_matrix(len(space.free)).toarray()
    statistics = ItemStatistics.create_empty(len(space.free), 100).add_subsets(subsets, scores)
    np.testing.assert_allclose(statistics.singles, np.c_[indicators.sum(axis=0), scores @ indicators])
    np.testing.assert_allclose(statistics.pairs[..., 1], np.triu(indicators.T * scores @ indicators, 1))


def test_enumerates_only_the_largest_subsets_of_a_wide_table():
    space = build_space(list(map(str, range(300))), 299)
    assert sorted(map(len, space.unrank_subsets(np.arange(301)[::-1]).to_lists())) == [299] * 300 + [300]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_features": 0}, "whole number"),
        ({"min_features": 4}, "No subset fits"),
        ({"max_features": 1, "fixed": [0, 1]}, "2 fixed"),
        ({"fixed": ["gama"]}, "Did you mean 'gamma'"),
        ({"fixed": [3]}, "from 0 to 2"),
        ({"groups": [[0, 1], [1, 2]]}, "repeat 'beta'"),
    ],
)
def test_rejects_impossible_spaces(arguments, message):
    with pytest.raises(InputError, match=message):
        build_space(["alpha", "beta", "gamma"], **arguments)


@pytest.mark.parametrize(
    "limits", [{}, {"min_features": 3, "max_features": 5, "fixed": [2], "groups": [[0, 4]]}]
)
def test_batches_match_unranked_subsets(limits):
    space = build_space(list("abcdefgh"), **limits)
    first_rank = 3
    for batch in space.iterate_batches(first_rank, space.n_subsets - first_rank, 17):
        expected = space.to_column_subsets(space.unrank_subsets(first_rank + np.arange(len(batch.sizes))))
        assert FeatureSubsets(*batch[:2]).to_lists() == FeatureSubsets(*expected[:2]).to_lists()
        for index, shared_count in enumerate(batch.shared[1:-1]):
            assert np.array_equal(
                batch.columns[index, :shared_count], batch.columns[index + 1, :shared_count]
            )
        first_rank += len(batch.sizes)
    assert first_rank == space.n_subsets
