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

from svmselect.solvers import fold_lanes


def draw_subsets(X, sizes):
    rng = np.random.default_rng(0)
    return build_subsets(X, [np.sort(rng.permutation(X.shape[1])[:size]) for size in sizes])


def certify_values(scorer, subsets):
    return apply_solvers(
        scorer, subsets, fold_lanes.FoldLaneSolver(scorer.fold_problems, 2.0 * scorer.labels - 1)
    )


@settings(max_examples=300)
@given(
    data=draw_degenerate_data([7, 9, 14, 15, 16], 24),
    cv=st.sampled_from([3, "loo"]),
    C=st.sampled_from([1e-6, 0.01, 0.1, 1.0, 5.0, 1000.0]),
    scale=st.sampled_from(["none", "standard", "minmax", "auto"]),
    class_weight=st.sampled_from([None, "balanced"]),
)
def test_every_certified_sign_is_exact(data, cv, C, scale, class_weight):
    scorer = build_scorer(*data, cv, scale, C=C, class_weight=class_weight)
    subsets = draw_subsets(scorer.X, range(1, 25))
    assert_certified_signs_are_exact(scorer, subsets, certify_values(scorer, subsets))


@pytest.mark.parametrize("kind", ["signal", "noise", "binary", "collinear", "constant", "outliers"])
def test_nearly_all_signs_of_wide_subsets_are_certified_and_agree_with_the_oracle(kind):
    scorer = build_scorer(*tables.make_degenerate_data(kind, 14, 40, 0.5, 1), "loo")
    subsets = draw_subsets(scorer.X, [16, 20, 30] * 30)
    values = certify_values(scorer, subsets)
    assert np.isnan(values).mean() < 0.02
    oracle.assert_same_signs(values[0], compute_oracle_values(scorer, subsets, 0))


@pytest.mark.parametrize(("C", "stays_selected"), [(1.0, True), (0.005, False)])
def test_solver_is_selected_only_while_it_certifies_most_values(C, stays_selected):
    scorer = build_scorer(*tables.make_informative_data(14, 40, shift=1), "loo", C=C)
    subsets = draw_subsets(scorer.X, [20] * 64)
    assert scorer.select_solvers(subsets)[0] == scorer._solve_in_fold_lanes
    values = scorer.compute_decision_values(subsets)
    assert np.array_equal(np.sign(values), np.sign(compute_exact_values(scorer, subsets)))
    assert (scorer.select_solvers(subsets)[0] == scorer._solve_in_fold_lanes) == stays_selected


def test_wide_subsets_with_a_shared_prefix_use_the_tableau_solver():
    scorer = build_scorer(*tables.make_informative_data(14, 100, shift=1), "loo")
    subsets = build_subsets(scorer.X, [[*range(36), last] for last in range(36, 100)] * 4)
    assert scorer.select_solvers(subsets) == scorer.warm_start_solvers


@pytest.mark.parametrize("row_count", [5, 15, 16])
def test_nothing_is_written_outside_the_arrays(row_count):
    scorer = build_scorer(*tables.make_informative_data(row_count, 20, shift=1), "loo")
    subsets = draw_subsets(scorer.X, [1, 12, 20])
    with guard_buffers(fold_lanes):
        assert not np.isnan(certify_values(scorer, subsets)[2]).any()
    layout = fold_lanes.Workspace, fold_lanes.view_workspace, fold_lanes.get_workspace_size
    with guard_fields(*layout, fold_lanes._solve_batch, fold_lanes):
        assert not np.isnan(certify_values(scorer, subsets)[2]).any()
