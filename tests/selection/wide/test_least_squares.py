import numpy as np
import pytest
import tables
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from svmselect import InputError
from svmselect.models.base import list_class_pairs
from svmselect.selection.wide.least_squares import solve_least_squares_svms


@given(st.integers(0, 1000), st.integers(2, 4), st.booleans())
def test_linear_kernel_matches_ridge_regression_per_class_pair(seed, class_count, balanced):
    X, y = tables.make_informative_data(23, 30, seed=seed, class_count=class_count)
    y[:7] = 0
    C_values = [0.01, 3.0]
    solutions = solve_least_squares_svms(X @ X.T, y, C_values, balanced=balanced)
    for C, pair_solutions in zip(C_values, solutions, strict=True):
        for solution, (first, second) in zip(pair_solutions, list_class_pairs(class_count), strict=True):
            rows = np.isin(y, [first, second])
            costs = rows.sum() / 2 / np.bincount(y)[y[rows]] if balanced else None
            ridge = Ridge(1 / C).fit(X[rows], np.where(y[rows] == second, 1, -1), costs)
            np.testing.assert_allclose(solution[:-1] @ X, ridge.coef_, atol=1e-9)
            values = X @ ridge.coef_ + solution[-1]
            assert values[y == first].mean() == pytest.approx(-values[y == second].mean())


def test_indefinite_kernel_raises_input_error():
    with pytest.raises(InputError):
        solve_least_squares_svms(-np.eye(4), np.arange(4) % 2, [10.0], balanced=True)
