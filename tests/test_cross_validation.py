import numpy as np
import pytest
from dataset_builders import build_dataset, make_class_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold, StratifiedKFold

from svmselect import ExhaustiveSelector, InputError, analysis
from svmselect.cross_validation import (
    Shuffled,
    Splitter,
    assign_clusters,
    assign_round_robin,
    concatenate_test_rows,
)


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 4))
def test_group_folds_are_stratified_and_split_no_group(seed, group_size):
    groups = np.random.default_rng(seed).permutation(np.arange(30).repeat(group_size))
    y = groups % 3 == 0
    data = build_dataset(np.zeros((len(y), 1)), y, groups=groups)
    for folds in (Splitter(Shuffled(5), seed).build_folds(data), assign_round_robin(data, 5, seed)):
        assert sorted(concatenate_test_rows(folds)) == list(range(len(y)))
        for train, test in folds:
            assert set(groups[train]).isdisjoint(groups[test])
            assert y[test].mean() == pytest.approx(1 / 3)


def test_splitter_that_splits_a_group_is_rejected():
    with pytest.raises(InputError, match="rows of one group"):
        Splitter(KFold(4)).build_folds(make_class_dataset(40, 1, groups=np.arange(40) % 10))


@pytest.mark.parametrize("class_sizes", [(2, 9), (7, 11), (13, 13), (3, 27)])
def test_folds_for_a_ranking_metric_train_on_equal_class_counts(class_sizes):
    y = np.repeat([0, 1], class_sizes)
    folds = Splitter(uses_ranks=True).build_folds(build_dataset(np.zeros((len(y), 1)), y))
    assert len({tuple(np.bincount(y[train])) for train, _ in folds}) == 1
    assert sorted(concatenate_test_rows(folds)) == list(range(len(y)))


@pytest.mark.parametrize("positive_count", [7, 11])
def test_default_folds_leave_the_auc_of_noise_at_one_half(positive_count):
    X = np.random.default_rng(0).normal(size=(18, 400))
    selector = ExhaustiveSelector(scoring="roc_auc", max_features=1).fit(X, np.arange(18) < positive_count)
    assert analysis.best_by_size(selector.landscape_)["mean_score"][0] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("cv", "fold_count"), [(None, 5), (Shuffled(4), 4)])
@pytest.mark.parametrize("design", ["distinct times", "tied times", "groups"])
def test_series_has_contiguous_folds(cv, fold_count, design):
    times = np.random.default_rng(0).permutation(60)
    order = times // 3 if design == "tied times" else times
    groups = times // 3 if design == "groups" else None
    data = build_dataset(np.zeros((60, 1)), times // 3 % 2, order=order, groups=groups)
    blocks = [sorted(times[test]) for _, test in Splitter(cv).build_folds(data)]
    assert blocks == np.arange(60).reshape(fold_count, -1).tolist()


@pytest.mark.parametrize("class_sizes", [(30, 30), (45, 10, 45)])
def test_series_with_a_class_in_one_period_is_split_within_each_class(class_sizes):
    y = np.repeat([0, 1, 0][: len(class_sizes)], class_sizes)
    data = build_dataset(np.zeros((len(y), 1)), y, order=np.arange(len(y)))
    folds = Splitter().build_folds(data)
    for label in (0, 1):
        expected_blocks = np.flatnonzero(y == label).reshape(5, -1).tolist()
        assert [test[y[test] == label].tolist() for _, test in folds] == expected_blocks


def test_clusters_of_a_series_are_blocks_of_time():
    order = np.random.default_rng(0).permutation(80)
    np.testing.assert_array_equal(assign_clusters(make_class_dataset(80, 1, order=order)), order // 10)


def test_integer_cv_on_rows_in_time_order_equals_scikit_learn():
    y = np.random.default_rng(0).integers(2, size=60)
    data = build_dataset(np.zeros((60, 1)), y, order=np.arange(60))
    for (_, test), (_, expected) in zip(
        Splitter(5).build_folds(data), StratifiedKFold(5).split(y, y), strict=True
    ):
        np.testing.assert_array_equal(test, expected)
