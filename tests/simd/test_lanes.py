from typing import NamedTuple

import numpy as np
import pytest
from numba import TypingError, njit

from svmselect.simd import lanes, layouts
from svmselect.simd.lanes import LANES, as_vectors, double, get_pointer, iter_blocks, single

X = np.random.default_rng(0).uniform(0.5, 2, 2 * LANES).astype(np.float32)


def test_scalars_keep_a_vector_in_float32_and_float64_vectors_promote_it():
    @njit
    def run_kernel(source, narrow, wide):
        x = get_pointer(source, LANES)[:]
        get_pointer(narrow, LANES)[:] = abs(-x) / 3.0
        get_pointer(wide, LANES)[:] = x / double(3.0)
        return lanes.reduce_max(x), lanes.to_bits(~(x > 1.0))

    narrow, wide = np.zeros(LANES), np.zeros(LANES)
    max_value, small_bits = run_kernel(X, narrow, wide)
    assert np.array_equal(narrow, X[:LANES] / np.float32(3))
    assert np.array_equal(wide, X[:LANES].astype(float) / 3)
    assert max_value == X[:LANES].max()
    assert small_bits == (X[:LANES] <= 1) @ 2 ** np.arange(LANES)


def test_array_of_vectors_is_indexed_by_whole_vectors():
    @njit
    def run_kernel(source, target):
        inputs, outputs = as_vectors(get_pointer(source, LANES)), as_vectors(get_pointer(target, LANES))
        outputs[0] = lanes.approximate_reciprocal(inputs[1])
        (outputs + 1)[0] = single(lanes.sqrt(double(inputs[0])))
        outputs[2] = 7.0
        outputs[2] += inputs[0]

    actual = np.zeros((4, LANES), np.float32)
    run_kernel(X, actual)
    np.testing.assert_allclose(actual[0], 1 / X[LANES:], rtol=1e-3)
    np.testing.assert_allclose(actual[1:], [np.sqrt(X[:LANES]), 7 + X[:LANES], np.zeros(LANES)], rtol=1e-6)


@pytest.mark.parametrize("array", [X[::2], X.reshape(2, -1).T])
def test_pointer_needs_contiguous_memory(array):
    with pytest.raises(TypingError, match="C-contiguous"):
        njit(lambda array: get_pointer(array, 1)[0])(array)


class Record(NamedTuple):
    fill_value: float
    length: int = layouts.declare_derived("pad_length(row_count)")
    count: lanes.Pointer = layouts.INTEGER_FIELD
    table: lanes.Pointer = layouts.declare_matrix("column_count", "length")
    singles: lanes.Pointer = layouts.as_singles(layouts.declare_floats("length"))


view_record, get_record_size = layouts.define_layout(Record, "row_count, column_count")


def test_arrays_of_a_layout_are_consecutive_and_aligned():
    @njit
    def run_kernel(buffer):
        record = view_record(get_pointer(buffer, LANES), LANES + 1, 2, 5.0)
        record.count[0] = 3
        for block in iter_blocks(LANES + 1):
            record.table[1][block] = block.start + 1.0
            record.singles[block] = record.fill_value

    buffer = np.zeros(get_record_size(LANES + 1, 2))
    run_kernel(buffer)
    count, first, second, singles = np.split(buffer, [LANES, 3 * LANES, 5 * LANES])
    assert count.view(np.int64)[0] == 3
    assert not first.any()
    assert np.array_equal(second, np.repeat([1, LANES + 1], LANES))
    assert np.array_equal(singles.view(np.float32), np.full(2 * LANES, 5))
