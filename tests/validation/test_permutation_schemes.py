import numpy as np
import pytest
from dataset_builders import build_dataset, make_class_dataset, make_random_walks

from svmselect import InputError
from svmselect.selection.subset_search import SearchSelector
from svmselect.validation.permutation_schemes import build_permutation_scheme


def build_scheme(data, **options):
    return build_permutation_scheme(SearchSelector(**options).build_problem(data))


@pytest.mark.parametrize("group_sizes", [[3] * 10, range(1, 11)])
def test_whole_groups_exchange_their_labels_and_stay_in_one_fold(group_sizes):
    groups = np.repeat(np.arange(10), group_sizes)
    y = groups % 2
    permutation = build_scheme(build_dataset(np.zeros((len(y), 1)), y, groups=groups)).build_permutation(1)
    source_groups = groups[permutation.source_rows]
    pairs = set(zip(source_groups, permutation.target.values, strict=True))
    assert len(pairs) == 10
    assert pairs != set(zip(groups, y, strict=True))
    assert all(set(source_groups[train]).isdisjoint(source_groups[test]) for train, test in permutation.folds)


def test_groups_with_both_classes_keep_their_class_counts():
    data = make_class_dataset(40, 1, groups=np.arange(40) // 4)
    y = data.target.values
    source_rows = build_scheme(data).build_permutation(1).source_rows
    assert (y[source_rows] != y).any()
    assert (np.bincount(data.groups[source_rows], y) == 2).all()


def test_series_surrogate_keeps_the_trend_and_the_covariance_of_the_increments():
    times = np.random.default_rng(0).permutation(50)
    X = make_random_walks(50, 3, seed=0, drift=0.5)
    scheme = build_scheme(build_dataset(X[times], times % 2, order=times))
    surrogate = scheme.build_permutation(1).permute_columns(X[times])[np.argsort(times)]
    assert not np.allclose(surrogate, X, atol=0.1)
    np.testing.assert_allclose(surrogate.mean(axis=0), X.mean(axis=0))
    np.testing.assert_allclose(surrogate[-1] - surrogate[0], X[-1] - X[0])
    np.testing.assert_allclose(np.cov(np.diff(surrogate.T)), np.cov(np.diff(X.T)))


@pytest.mark.parametrize(
    "fields",
    [{}, {"groups": np.arange(30) // 3}, {"order": np.arange(30)[::-1]}, {"order": np.arange(30) % 7}],
)
def test_transpose_gives_the_inner_products_of_the_permuted_columns(fields):
    data = make_class_dataset(30, 4, **fields)
    scheme = build_scheme(data)
    response = scheme.regress_out_fixed(np.random.default_rng(1).normal(size=(30, 2)))
    permutation = scheme.build_permutation(1)
    expected = permutation.permute_columns(data.X).T @ response
    np.testing.assert_allclose(data.X.T @ permutation.apply_transpose(response), expected)


def test_only_the_residuals_on_a_fixed_feature_are_permuted():
    data = make_class_dataset(200, 2)
    data.X[:, 1] += 5 * data.X[:, 0]
    scheme = build_scheme(data, fixed_columns=(0,))
    permuted = scheme.build_columns(scheme.build_permutation(1), np.arange(2))
    np.testing.assert_array_equal(permuted[:, 0], data.X[:, 0])
    assert np.corrcoef(permuted.T)[0, 1] > 0.95
    assert abs(np.corrcoef(permuted @ [-5, 1], data.X @ [-5, 1])[0, 1]) < 0.25


def test_groups_that_overlap_in_time_have_no_scheme():
    with pytest.raises(InputError, match="overlap in time"):
        build_scheme(make_class_dataset(60, 2, order=np.arange(60) // 10, groups=np.arange(60) % 10))
