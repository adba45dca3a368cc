import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from svmselect.landscape.scores import Scores


@given(st.lists(st.sampled_from([2, 300, 900, 10**9]), min_size=1, max_size=4))
def test_encoding_and_concatenation_preserve_scores(level_counts):
    parts = [np.random.default_rng(count).integers(count, size=3000) / count for count in level_counts]
    scores = Scores.concatenate_parts(map(Scores.from_values, parts), 12_000)
    assert np.array_equal(scores[:], np.concatenate(parts))
    assert scores.values.itemsize == {2: 1, 300: 2, 900: 2, 10**9: 8}[max(level_counts)]
