import numpy as np
import pytest
import tables
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from svmselect import FisherSVC
from svmselect.models.kernel import compute_inner_products
from svmselect.storage.codec import decode_value, encode_value


@given(st.integers(0, 1000), st.sampled_from([0, 0.05, 0.5]))
def test_sparse_inner_products_match_dense(seed, density):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(11, 60)) * (rng.random((11, 60)) < density)
    products = compute_inner_products(sparse.csr_array(X), sparse.csr_array(X[:4]))
    np.testing.assert_allclose(products, X @ X[:4].T, atol=1e-12)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_kernel_type_is_inferred_from_gamma_if_not_stored(kernel):
    X, y = tables.make_informative_data(30, 5)
    fitted = FisherSVC(kernel=kernel).fit(X, y)
    arrays = encode_value(fitted.model_.inner)
    legacy_arrays = {name: part for name, part in arrays.items() if name != "kernel/value"} | {
        "kind": np.array("kernel")
    }
    assert len(legacy_arrays) == len(arrays) - 1
    for model in map(decode_value, (arrays, legacy_arrays)):
        assert model.kernel == kernel
        np.testing.assert_array_equal(model.predict(X).decisions, fitted.model_.inner.predict(X).decisions)
