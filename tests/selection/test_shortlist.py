import numpy as np
import pytest
import tables
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from svmselect import PanelSelector
from svmselect.dataset import Dataset, Task, build_target
from svmselect.selection.shortlist import rank_columns, select_shortlist


def build_dataset(X, y, task=Task.CLASSIFICATION):
    return Dataset(X, build_target(task, y), tuple(f"x{column}" for column in range(X.shape[1])))


def test_single_marker_among_twenty_thousand_is_the_whole_panel():
    X, y = tables.make_informative_data(50, 20_000, informative_columns=(12_345,))
    assert PanelSelector(n_jobs=1).fit(X, y).get_support(indices=True).tolist() == [12_345]


@pytest.mark.parametrize("seed", range(3))
def test_suppressor_pair_is_shortlisted(seed):
    X, y = tables.make_informative_data(60, 2000, informative_columns=(77,), shift=5, seed=seed)
    X[:, [77, 1500]] += 10 * np.random.default_rng(9).normal(size=(60, 1))
    assert {77, 1500} <= set(select_shortlist(build_dataset(X, y), 10))


def test_each_class_marker_is_shortlisted():
    X, y = tables.make_informative_data(100, 500, informative_columns=(), class_count=5)
    X[:, :40] += 6 * (y[:, None] == 0)
    X[:, 100:104] += 3 * (y[:, None] == [1, 2, 3, 4])
    assert {100, 101, 102, 103} <= set(select_shortlist(build_dataset(X, y), 10))


def test_columns_are_ranked_by_what_they_add_to_the_fixed_ones():
    X, y = tables.make_informative_data(200, 300, informative_columns=(0, 200), shift=1.5)
    X[:, 1:60] = 0.3 * X[:, 1:60] + X[:, [0]]
    X[:, 200] -= 0.5 * y
    assert {0, 200} <= set(select_shortlist(build_dataset(X, y), 3, [0]))


@pytest.mark.parametrize("task", [Task.REGRESSION, Task.SURVIVAL])
def test_informative_columns_of_other_tasks_are_shortlisted(task):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 800))
    y = X[:, 7] - X[:, 300] + X[:, 650] + rng.normal(size=150)
    if task == Task.SURVIVAL:
        y = np.rec.fromarrays([y < 1, np.exp(np.minimum(y, 1))], names="event,time")
    assert {7, 300, 650} <= set(select_shortlist(build_dataset(X, y, task), 10))


def test_regression_columns_are_ranked_by_absolute_correlation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4))
    y = rng.normal(size=30) - X[:, 1]
    associations, _ = rank_columns(build_dataset(np.c_[X + 1e8, np.ones(30)], y, Task.REGRESSION))
    np.testing.assert_allclose(associations, [*abs(np.corrcoef(y, X.T)[0, 1:]), 0], atol=1e-6)


@settings(max_examples=40)
@given(st.sampled_from(tables.KINDS), st.integers(0, 1000), st.integers(1, 32), st.sampled_from([(), (0, 5)]))
def test_shortlist_is_complete_for_dense_and_sparse_tables(kind, seed, count, fixed_columns):
    X, y = tables.make_degenerate_data(kind, 12, 30, 0.3, seed)
    columns = select_shortlist(build_dataset(X, y), count, fixed_columns)
    assert len(set(columns)) == len(columns) == min(30, count + len(fixed_columns))
    assert set(fixed_columns) <= set(columns)
    # These kinds have exact ties, as has the lasso once it has as many columns as rows.
    if kind not in ("binary", "levels", "collinear") and count + len(fixed_columns) < len(X) - 1:
        sparse_columns = select_shortlist(build_dataset(sparse.csr_array(X), y), count, fixed_columns)
        assert set(sparse_columns) == set(columns)
