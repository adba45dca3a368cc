import numpy as np
import tables
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_selection import SelectKBest

from svmselect import f_score


@given(st.integers(0, 1000), st.integers(2, 4))
def test_f_score_matches_formula_for_dense_and_sparse_input(seed, class_count):
    X, y = tables.make_informative_data(31, 6, seed=seed, class_count=class_count)
    X[abs(X) < 0.5] = 0
    rows_by_class = [X[y == label] for label in range(class_count)]
    expected = sum((class_rows.mean(axis=0) - X.mean(axis=0)) ** 2 for class_rows in rows_by_class) / sum(
        class_rows.var(axis=0, ddof=1) for class_rows in rows_by_class
    )
    for to_matrix in (X, sparse.csc_matrix(X)):
        np.testing.assert_allclose(f_score(to_matrix, y), expected, rtol=1e-9)


def test_f_score_handles_offset_separating_and_constant_columns():
    X, y = tables.make_informative_data(21, 2)
    table = np.c_[X, X[:, 0] + 1e9, 0.1 + 0.2 * y, np.full(21, 0.1)]
    for scores in (f_score(table, y), f_score(sparse.csr_array(table), y)):
        np.testing.assert_allclose(scores[2], scores[0], rtol=1e-5)
        assert (scores.argmax(), scores.argmin(), np.isfinite(scores).all()) == (3, 4, True)
    assert SelectKBest(f_score, k=1).fit(table, y).get_support(indices=True).tolist() == [3]


def test_rounding_of_tied_sparse_columns_is_stable():
    """The order of tied columns determines which ones a seeded forest samples."""
    X = np.zeros((300, 8))
    X[:2] = [135, 117, 3, 7, 11, 50, 91, 260]
    y = np.arange(300) >= 150
    exact = 149 / 22200
    ulp_errors = (f_score(sparse.csr_array(X), y) - exact) / np.spacing(exact)
    assert ulp_errors.tolist() == [3, 1, 1, 2, 1, 1, 2, -2]


def test_rounding_of_tied_dense_columns_is_stable():
    rows = np.arange(15)
    X = np.array([np.r_[np.roll(rows < 4, shift), np.roll(rows < 9, 2 * shift)] for shift in range(10)]).T
    exact = 2 * (1 / 6) ** 2 / ((4 * 11 + 9 * 6) / 210)
    ulp_errors = (f_score(X, np.arange(30) >= 15) - exact) / np.spacing(exact)
    assert ulp_errors.tolist() == [-2, -2, -2, -2, -2, -2, -2, 0, -2, -2]
