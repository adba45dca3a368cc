import numpy as np
import pytest
from dataset_builders import build_dataset, make_class_dataset
from sklearn.model_selection import KFold, TimeSeriesSplit

from svmselect import InputError
from svmselect.cross_validation import Splitter
from svmselect.validation.outer_folds import build_outer_folds


def list_test_rows(folds):
    return [test.tolist() for _, test in folds]


def test_outer_folds_follow_a_splitter_that_keeps_time_order():
    folds = build_outer_folds(make_class_dataset(80, 3), Splitter(TimeSeriesSplit(3)), 4)
    assert list_test_rows(folds) == np.arange(16, 80).reshape(4, -1).tolist()
    assert all(train.max() < test.min() for train, test in folds)


def test_listed_splits_fix_the_fold_count():
    with pytest.raises(InputError, match="own 4 splits"):
        build_outer_folds(make_class_dataset(80, 3), Splitter(list(KFold(4).split(range(80)))), 5)


@pytest.mark.parametrize("cv", [None, "loo", KFold(5, shuffle=True, random_state=0)])
def test_outer_folds_of_a_series_are_contiguous(cv):
    folds = build_outer_folds(make_class_dataset(60, 3, order=np.arange(60)), Splitter(cv), None)
    assert list_test_rows(folds) == np.arange(60).reshape(5, -1).tolist()


def test_no_group_is_split_at_either_level():
    groups = np.arange(60) // 3
    data = build_dataset(np.zeros((60, 1)), groups % 2, groups=groups)
    for train, test in build_outer_folds(data, Splitter(3), None):
        assert set(groups[train]).isdisjoint(groups[test])
        for inner_train, inner_test in Splitter(3).build_folds(data.take_rows(train)):
            assert set(groups[train[inner_train]]).isdisjoint(groups[train[inner_test]])


def test_each_repeat_has_its_own_reproducible_folds():
    data = make_class_dataset(40, 1)
    first, second, repeated_second = (
        list_test_rows(build_outer_folds(data, Splitter(), None, repeat)) for repeat in (0, 1, 1)
    )
    assert first != second == repeated_second


def test_class_of_two_rows_is_rejected():
    with pytest.raises(InputError, match="class 'True' has 2 rows"):
        build_outer_folds(build_dataset(np.zeros((20, 1)), np.arange(20) < 2), Splitter(), None)
