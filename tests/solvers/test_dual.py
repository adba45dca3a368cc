import numpy as np
import oracle
import pytest
import tables
from guards import guard_buffers, guard_fields
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from svm_scorers import (
    build_nested_subsets,
    build_scorer,
    build_subsets,
    compute_oracle_values,
    draw_degenerate_data,
)

from svmselect.errors import UnsolvedError
from svmselect.solvers.dual import gaussian, smo


@settings(max_examples=120)
@given(
    draw_degenerate_data([10, 16, 35], 3),
    st.sampled_from([0.0, 2.0**-15, 0.01, 1.0, 8.0]),
    st.sampled_from([2.0**-5, 1.0, 100.0, 2.0**15]),
)
def test_path_of_C_ends_at_the_oracles_optimum(data, gamma, C):
    X, y = data
    Z = oracle.scale_columns(X, slice(None), "minmax")
    signs = 2.0 * y - 1
    weights = oracle.compute_row_costs(y, 1, True)
    points = oracle.embed_gaussian(Z, gamma) if gamma else Z
    solver = (
        smo.GramSolver(cdist(Z, Z, "sqeuclidean")).to_gaussian(gamma) if gamma else smo.GramSolver(Z @ Z.T)
    )
    *betas, bias = solver.solve_path(signs, weights, [C / 16, C])[-1]
    w = np.array(betas) @ points
    expected_w, expected_bias = oracle.fit_svm(points, signs, C * weights)
    expected = oracle.compute_objective(points, signs, C * weights, expected_w, expected_bias)
    assert oracle.compute_objective(points, signs, C * weights, w, bias) <= expected * (1 + 1e-6) + 1e-7 * C
    if C <= 100:
        np.testing.assert_allclose(points @ w + bias, points @ expected_w + expected_bias, atol=2e-3)


@settings(max_examples=60)
@given(
    draw_degenerate_data([10, 16, 35], 3),
    st.sampled_from([0.01, 1.0, 1000.0]),
    st.sampled_from([0.03, 2.0]),
    st.integers(0, 6),
    st.sampled_from([3, "loo"]),
)
def test_gaussian_signs_agree_with_the_oracle(data, C, gamma, index, cv):
    scorer = build_scorer(*data, cv, C=C, kernel="rbf", gamma=gamma)
    subsets = build_subsets(scorer.X)
    oracle.assert_same_signs(
        scorer.compute_decision_values(subsets)[index], compute_oracle_values(scorer, subsets, index)
    )


@settings(max_examples=60)
@given(
    st.sampled_from(tables.KINDS),
    st.sampled_from([(16, "loo"), (24, 3), (48, 3)]),
    st.integers(0, 10**6),
    st.sampled_from([1e-5, 0.01, 0.1, 5.0]),
)
def test_bias_that_is_not_unique_is_the_middle_of_its_interval(kind, design, seed, C):
    """With equal class sizes and a small C, no support vector is free."""
    row_count, cv = design
    X, y = tables.make_degenerate_data(kind, row_count, 3, 0.5, seed)
    subsets = build_subsets(X, [[0], [1], [0, 1], [2], [0, 2], [0, 1, 2]] * 2)
    value_scorer = build_scorer(X, y, cv, scoring="roc_auc", C=C, kernel="rbf", gamma=0.3)
    sign_scorer = build_scorer(X, y, cv, C=C, kernel="rbf", gamma=0.3)
    expected = compute_oracle_values(value_scorer, subsets, -1)
    np.testing.assert_allclose(value_scorer.compute_decision_values(subsets)[-1], expected, atol=1e-4)
    oracle.assert_same_signs(sign_scorer.compute_decision_values(subsets)[-1], expected)


def test_float32_certifies_most_gaussian_folds():
    X, y = tables.make_informative_data(40, 7, (0, 1, 2), 1.5)
    subsets = build_subsets(X)
    exact = build_scorer(X, y, "loo", scoring="roc_auc", kernel="rbf").compute_decision_values(subsets)
    approximate = build_scorer(X, y, "loo", kernel="rbf").compute_decision_values(subsets)
    assert np.array_equal(np.sign(approximate), np.sign(exact))
    assert np.mean(abs(approximate - exact) > 1e-5) > 0.8  # These were not refined in float64.


@pytest.mark.parametrize("column_count", [1, 15, 16, 24, 25, 40])
@pytest.mark.parametrize(
    ("row_count", "cv"), [(6, "loo"), (16, "loo"), (17, 2), (33, "loo"), (64, 4), (81, 3)]
)
def test_nothing_is_written_outside_the_buffers(row_count, cv, column_count):
    X, y = tables.make_informative_data(row_count, column_count, shift=1)
    scorer = build_scorer(X, y, cv, "none", kernel="rbf", gamma=0.5)
    subsets = build_nested_subsets(X)
    with guard_buffers(gaussian, smo):
        assert np.isfinite(scorer.compute_objectives(subsets)).all()
        assert np.isfinite(scorer.compute_decision_values(subsets)).all()
        scorer.fit_model(build_subsets(X, [[0]]), np.ones(1))


@pytest.mark.parametrize("column_count", [1, 16, 25])
@pytest.mark.parametrize(("row_count", "cv"), [(6, "loo"), (17, "loo"), (33, "loo"), (64, 4)])
def test_nothing_is_written_between_the_arrays(row_count, cv, column_count):
    """The folds have equal sizes, so their guards have the same offsets."""
    X, y = tables.make_informative_data(row_count, column_count, shift=1)
    scorer = build_scorer(X, y, cv, "none", kernel="rbf", gamma=0.5)
    layout = gaussian.Traversal, gaussian.view_traversal, gaussian.get_traversal_size
    with guard_fields(*layout, gaussian._solve_batch, gaussian):
        assert np.isfinite(scorer.compute_decision_values(build_nested_subsets(X))).all()


@pytest.mark.parametrize(
    ("entry", "gamma", "weight"),
    [(np.nan, None, 1), (np.inf, None, 1), (1, np.nan, 1), (0, np.inf, 1), (1, None, np.nan)],
)
def test_problem_that_is_not_finite_raises_an_error(entry, gamma, weight):
    matrix = np.eye(4) if gamma is None else 1 - np.eye(4)
    matrix[0, 1] = matrix[1, 0] = entry
    with pytest.raises(UnsolvedError):
        solver = smo.GramSolver(matrix) if gamma is None else smo.GramSolver(matrix).to_gaussian(gamma)
        solver.solve_path(np.array([1, -1, 1, -1]), np.array([weight, 1, 1, 1]), [1])
