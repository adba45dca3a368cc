import numpy as np
import oracle
import pytest
import tables
from guards import guard_buffers, guard_fields
from hypothesis import given, settings
from hypothesis import strategies as st
from svm_scorers import (
    apply_solvers,
    assert_certified_signs_are_exact,
    build_scorer,
    build_subsets,
    compute_exact_values,
    compute_oracle_values,
    draw_degenerate_data,
)

from svmselect.learners.svm.linear import RANKING_TOLERANCE
from svmselect.solvers.counting import write_scores
from svmselect.solvers.interior import newton, solver


@settings(max_examples=300)
@given(
    data=draw_degenerate_data([9, 14, 20, 33, 70, 200], 5),
    cv=st.sampled_from([3, "loo"]),
    C=st.sampled_from([1e-6, 0.01, 0.1, 1.0, 5.0, 1000.0]),
    scale=st.sampled_from(["none", "standard", "minmax", "auto"]),
    class_weight=st.sampled_from([None, "balanced"]),
)
def test_every_certified_sign_is_exact(data, cv, C, scale, class_weight):
    X, y = data
    scorer = build_scorer(X, y, cv if len(y) < 40 else 3, scale, C=C, class_weight=class_weight)
    subsets = build_subsets(X)
    assert_certified_signs_are_exact(scorer, subsets, apply_solvers(scorer, subsets, scorer.interior_solver))


@settings(max_examples=150)
@given(draw_degenerate_data([12, 40, 90], 5), st.sampled_from([0.001, 0.1, 1.0, 30.0]))
def test_values_for_auc_are_within_their_tolerance_and_in_the_exact_order(data, C):
    scorer = build_scorer(*data, 3, scoring="roc_auc", C=C)
    subsets = build_subsets(scorer.X)
    exact_values = compute_exact_values(scorer, subsets)
    assert not (
        abs(apply_solvers(scorer, subsets, scorer.interior_solver) - exact_values) > RANKING_TOLERANCE
    ).any()
    scorer.estimate_interior = lambda size: 0.0
    expected = np.empty(len(exact_values))
    write_scores(exact_values, scorer.outcomes, expected)
    assert np.array_equal(scorer.compute_scores(subsets), expected)


@pytest.mark.parametrize("kind", tables.KINDS)
def test_certified_signs_agree_with_the_oracle(kind):
    scorer = build_scorer(*tables.make_degenerate_data(kind, 40, 5, 0.5, 1), 4)
    subsets = build_subsets(scorer.X)
    values = apply_solvers(scorer, subsets, scorer.interior_solver)
    for index in (0, 2, 4, 20):
        oracle.assert_same_signs(values[index], compute_oracle_values(scorer, subsets, index))
    assert np.isnan(values).mean() < 0.3


@pytest.mark.parametrize(
    ("row_count", "column_count", "max_size", "class_count", "cv"),
    [(60, 40, 2, 2, 5), (61, 16, 3, 2, 5), (64, 30, 2, 4, 5), (75, 9, None, 2, 5), (14, 9, None, 2, "loo")],
)
def test_nearly_all_signs_are_certified(row_count, column_count, max_size, class_count, cv):
    X, y = tables.make_informative_data(row_count, column_count, range(4), 0.8, 0, class_count)
    scorer = build_scorer(X, y, cv)
    values = apply_solvers(scorer, build_subsets(X, max_features=max_size), scorer.interior_solver)
    assert np.isnan(values).mean() < 0.005


def test_missing_values_are_filled_in_each_fold():
    X, y = tables.make_informative_data(50, 6, shift=1)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    scorer = build_scorer(X, y, 5, impute="median")
    subsets = build_subsets(X)
    values = apply_solvers(scorer, subsets, scorer.interior_solver)
    assert np.isnan(values).mean() < 0.05
    assert_certified_signs_are_exact(scorer, subsets, values)


@pytest.mark.parametrize(
    ("row_count", "column_count", "class_count"), [(13, 1, 2), (23, 3, 3), (42, 7, 4), (9, 10, 2)]
)
def test_nothing_is_written_outside_the_arrays(row_count, column_count, class_count):
    scorer = build_scorer(*tables.make_informative_data(row_count, column_count, (0,), 1, 0, class_count), 3)
    subsets = build_subsets(scorer.X)
    padded = np.full((len(subsets.sizes) + 2, scorer.value_count), -77.0)
    padded[1:-1] = np.nan
    layout = newton.Workspace, newton.view_workspace, newton.get_workspace_size
    with guard_fields(*layout, solver._solve_batch, solver, newton):
        scorer.interior_solver(subsets, padded[1:-1])
    assert (padded[[0, -1]] == -77).all()
    with guard_buffers(solver):
        np.testing.assert_array_equal(padded[1:-1], apply_solvers(scorer, subsets, scorer.interior_solver))
