import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist

from svmselect.preprocessing import to_dense
from svmselect.selection.wide.training import SCALING_DESCRIPTIONS, fit_scaling


def make_count_data(seed):
    """Return mostly zeros, with a constant column, a nonzero column, and a column with a single zero."""
    rng = np.random.default_rng(seed)
    X = rng.exponential(size=(30, 12)) * (rng.random((30, 12)) < 0.3)
    X[:, 0] = 0.1
    X[:, 1:3] = 50 + rng.normal(size=(30, 2))
    X[4, 2] = 0
    return X


@pytest.mark.parametrize("name", SCALING_DESCRIPTIONS)
@given(seed=st.integers(0, 1000), magnitude=st.sampled_from([1e-200, 1, 1e200]))
def test_scaled_distances_are_invariant_to_format_and_magnitude(name, seed, magnitude):
    X = make_count_data(seed)
    columns = np.arange(12)[::-1]
    importance = np.arange(12.0)
    expected = pdist(fit_scaling(name, X, columns, importance)(X))
    for table in (magnitude * X, sparse.csr_array(magnitude * X)):
        Z = fit_scaling(name, table, columns, importance)(table)
        assert sparse.issparse(Z) == sparse.issparse(table)
        np.testing.assert_allclose(pdist(to_dense(Z)), expected, atol=1e-10)


def test_winsorising_clips_at_two_standard_deviations():
    X = np.random.default_rng(0).normal(size=(200, 3))
    clipped = np.clip(X, X.mean(axis=0) - 2 * X.std(axis=0), X.mean(axis=0) + 2 * X.std(axis=0))
    expected = (clipped - clipped.mean(axis=0)) / clipped.std(axis=0)
    np.testing.assert_allclose(fit_scaling("winsorised", X, np.arange(3))(X), expected, atol=1e-12)


def test_winsorised_scale_is_robust_to_an_extreme_outlier():
    X = np.random.default_rng(0).normal(size=(50, 1))
    X[0] = 1e9
    assert fit_scaling("winsorised", X, np.arange(1))(X)[1:].std() > 0.9
