import numpy as np
import pytest
import tables
from guards import guard_buffers
from hypothesis import given, settings
from hypothesis import strategies as st
from svm_scorers import (
    apply_solvers,
    build_scorer,
    build_subsets,
    compute_oracle_values,
    compute_solved_fraction,
    draw_degenerate_data,
)

from svmselect.errors import UnsolvedError
from svmselect.learners.svm.linear import LeaveOneOutScorer
from svmselect.solvers.primal import solver


@pytest.mark.parametrize("kind", ["signal", "noise", "binary", "duplicates", "collinear", "outliers"])
def test_first_precision_solves_nearly_all_problems(kind):
    scorer = build_scorer(*tables.make_degenerate_data(kind, 200, 7, 0.4, 0), 5)
    values = apply_solvers(scorer, build_subsets(scorer.X), scorer.warm_start_solvers[0])
    assert compute_solved_fraction(scorer, values) >= 0.99


def test_first_precision_solves_a_category_with_hundreds_of_tied_rows():
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(40)[rng.integers(40, size=1500)], rng.normal(size=(1500, 2))]
    scorer = build_scorer(X, rng.integers(2, size=1500), 3)
    subsets = build_subsets(X, [range(40), range(42)])
    values = apply_solvers(scorer, subsets, scorer.warm_start_solvers[0])
    assert compute_solved_fraction(scorer, values) == 1
    np.testing.assert_allclose(values[1], compute_oracle_values(scorer, subsets, 1), atol=1e-4)


@pytest.mark.parametrize("kind", ["signal", "binary", "outliers"])
def test_row_sampling_agrees_with_the_oracle(kind):
    scorer = build_scorer(*tables.make_degenerate_data(kind, 11_000, 3, 0.3, 1), 2)
    subsets = build_subsets(scorer.X, [[0], [0, 1], [0, 1, 2]])
    values = apply_solvers(scorer, subsets, *scorer.warm_start_solvers[:2])
    np.testing.assert_allclose(values[2], compute_oracle_values(scorer, subsets, 2), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("row_count", [10_001, 10_240])
def test_row_sampling_stays_inside_its_buffer(row_count):
    scorer = build_scorer(*tables.make_informative_data(row_count, 3, shift=1), 2)
    with guard_buffers(solver):
        assert np.isfinite(scorer.compute_decision_values(build_subsets(scorer.X))).all()


@settings(max_examples=60)
@given(
    draw_degenerate_data([33, 48], 4),
    st.sampled_from([2, 3]),
    st.sampled_from(["none", "standard", "minmax", "auto"]),
    st.sampled_from([0.01, 1.0, 100.0]),
    st.sampled_from(["balanced", None]),
)
def test_leave_one_out_from_one_optimum_agrees_with_solving_each_fold(
    data, class_count, scale, C, class_weight
):
    X, y = data
    y = np.where(np.arange(len(y)) % 4, y, class_count - 1)
    scorer = build_scorer(X, y, "loo", scale, C=C, class_weight=class_weight)
    assert isinstance(scorer, LeaveOneOutScorer)
    subsets = build_subsets(X)
    expected = apply_solvers(scorer, subsets, solver.build_primal_solvers(scorer.fold_problems)[-1])
    assert np.array_equal(
        np.sign(apply_solvers(scorer, subsets, *scorer.warm_start_solvers)), np.sign(expected)
    )


def test_problem_that_no_precision_solves_raises_an_error():
    X, y = tables.make_informative_data(40, 3, shift=0.5)
    scorer = build_scorer(X * [1e30, 1, 1e-30], y, 3, "none", "roc_auc", C=1e30)
    with pytest.raises(UnsolvedError):
        scorer.compute_objectives(build_subsets(X))
