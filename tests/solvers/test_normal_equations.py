import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from svmselect.solvers.normal_equations import solve_subsets


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_solutions_match_numpy(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(2, 9, 6))
    matrices = rows.transpose(0, 2, 1) @ rows
    vectors = rng.normal(size=(2, 6))
    indices = np.array(sorted(rng.permutation(6)[:4].tolist() for _ in range(60)))
    sizes = rng.integers(0, 5, 60)
    solutions = solve_subsets(matrices, vectors, indices, sizes, with_coefficients=True)
    for subset, system in np.ndindex(60, 2):
        columns = indices[subset, : sizes[subset]]
        matrix = matrices[system][np.ix_(columns, columns)]
        expected = np.zeros(6)
        expected[columns] = np.linalg.solve(matrix, vectors[system, columns])
        np.testing.assert_allclose(solutions.coefficients[subset, system], expected, atol=1e-9)
        assert solutions.explained[subset, system] == pytest.approx(expected @ vectors[system])
        assert solutions.log_determinants[subset, system] == pytest.approx(np.linalg.slogdet(matrix)[1])
