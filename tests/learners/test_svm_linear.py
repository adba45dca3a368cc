import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
import tables
from guards import guard_buffers
from hypothesis import given, settings
from hypothesis import strategies as st
from svm_scorers import (
    apply_solvers,
    build_nested_subsets,
    build_scorer,
    build_subsets,
    compute_exact_values,
    compute_oracle_values,
    draw_degenerate_data,
)

from svmselect.learners.svm import linear
from svmselect.solvers.primal import solver as primal
from svmselect.solvers.tableau import solver as tableau

degenerate_scorers = st.builds(
    lambda data, cv, **options: build_scorer(*data, cv if len(data[1]) < 40 else 3, **options),
    data=draw_degenerate_data([9, 14, 16, 17, 30, 32, 33, 70], 5),
    cv=st.sampled_from([3, "loo"]),
    C=st.sampled_from([0.01, 0.1, 1.0, 5.0, 1000.0]),
    scale=st.sampled_from(["none", "standard", "minmax"]),
    class_weight=st.sampled_from([None, "balanced"]),
    scoring=st.sampled_from(["accuracy", "accuracy", "roc_auc"]),
)


def assert_agrees_with_oracle(scorer, subsets, checked_indices):
    values = scorer.compute_decision_values(subsets)
    assert not np.isnan(values).any()
    for index in checked_indices:
        expected = compute_oracle_values(scorer, subsets, index)
        oracle.assert_same_signs(values[index], expected)
        if scorer.needs_values:
            np.testing.assert_allclose(values[index], expected, rtol=1e-3, atol=1e-3)


@settings(max_examples=250)
@given(degenerate_scorers, st.integers(0, 30))
def test_decision_values_agree_with_the_oracle(scorer, index):
    assert_agrees_with_oracle(scorer, build_subsets(scorer.X), [index])


@settings(max_examples=200)
@given(degenerate_scorers)
def test_every_sign_agrees_with_the_double_double_solver(scorer):
    subsets = build_subsets(scorer.X)
    expected = apply_solvers(scorer, subsets, primal.build_primal_solvers(scorer.fold_problems)[-1])
    assert np.array_equal(np.sign(scorer.compute_decision_values(subsets)), np.sign(expected))


@pytest.mark.parametrize(
    ("row_count", "cv", "scale"),
    [(14, "loo", "none"), (14, "loo", "standard"), (30, "loo", "standard"), (120, 5, "standard")],
)
def test_batch_from_a_large_search_agrees_with_the_oracle(row_count, cv, scale):
    X, y = tables.make_informative_data(row_count, 30, (0, 9, 20), 0.7)
    subsets = build_subsets(X, ranks=300_000_000 + np.arange(3000))
    assert_agrees_with_oracle(build_scorer(10 * X, y, cv, scale, C=5.0), subsets, range(0, 3000, 400))


def test_subsets_can_have_more_columns_than_rows():
    scorer = build_scorer(*tables.make_informative_data(40, 70, shift=1), 4, scoring="roc_auc")
    subsets = build_subsets(scorer.X, [range(70), range(69), [*range(50), 60], [3]])
    for index, values in enumerate(scorer.compute_decision_values(subsets)):
        np.testing.assert_allclose(values, compute_oracle_values(scorer, subsets, index), atol=1e-5)


def test_unscaled_columns_times_100_000_agree_with_the_oracle():
    X, y = tables.make_informative_data(30, 4, shift=1)
    X[:, :2] *= 100_000
    assert_agrees_with_oracle(build_scorer(X, y, "loo", "none"), build_subsets(X), range(15))


@settings(max_examples=60)
@given(degenerate_scorers)
def test_oracle_finds_no_lower_objective(scorer):
    svm = scorer.svm
    Z = oracle.scale_columns(scorer.X, slice(None), svm.scaling_rule.method)
    signs = 2.0 * scorer.labels - 1
    costs = oracle.compute_row_costs(scorer.labels, svm.C, bool(svm.class_weight))
    fits = scorer.fit_weights(build_subsets(scorer.X, [range(5)]))
    objective = oracle.compute_objective(Z, signs, costs, fits.weights[0, 0], fits.biases[0, 0])
    expected = oracle.compute_objective(Z, signs, costs, *oracle.fit_svm(Z, signs, costs))
    assert objective <= expected * (1 + 1e-9) + 1e-9 * svm.C


def test_leave_one_out_on_many_rows_builds_no_fold_problems():
    scorer = build_scorer(*tables.make_informative_data(160, 2, shift=1), "loo", scoring="roc_auc")
    subsets = build_subsets(scorer.X, [[0, 1]])
    values = scorer.compute_decision_values(subsets)
    assert scorer.estimate_seconds(2) > 0
    assert "fold_problems" not in vars(scorer)
    np.testing.assert_allclose(values[0], compute_oracle_values(scorer, subsets, 0), atol=1e-5)


@pytest.mark.parametrize("class_count", [2, 3])
def test_leave_one_out_with_missing_values_builds_the_folds_in_chunks(class_count, monkeypatch):
    monkeypatch.setattr(linear, "MAX_INTERIOR_ROWS", 150)
    monkeypatch.setattr(linear, "MAX_CHUNK_ROWS", 20_000)
    X, y = tables.make_informative_data(160, 2, (0,), 1, 0, class_count)
    X[::7, 0] = np.nan
    scorer = build_scorer(X, y, "loo", impute="mean")
    subsets = build_subsets(X)
    values = scorer.compute_decision_values(subsets)
    assert "fold_problems" not in vars(scorer)
    assert np.array_equal(values, compute_exact_values(scorer, subsets))
    expected_seconds = linear.LinearSvmScorer.estimate_warm_start(scorer, 2, 1)
    assert scorer.estimate_seconds(2) == pytest.approx(expected_seconds, rel=0.01)


@pytest.mark.parametrize("column_count", [1, 15, 16, 24, 25, 40])
@pytest.mark.parametrize(
    ("row_count", "cv"), [(6, "loo"), (16, "loo"), (17, 2), (32, "loo"), (33, "loo"), (64, 4), (81, 3)]
)
def test_no_solver_writes_outside_its_buffer(row_count, cv, column_count):
    scorer = build_scorer(*tables.make_informative_data(row_count, column_count, shift=1), cv, "none")
    subsets = build_nested_subsets(scorer.X)
    with guard_buffers(primal, tableau):
        assert np.isfinite(scorer.compute_objectives(subsets)).all()
        for solver in scorer.warm_start_solvers:
            padded = np.full((len(subsets.sizes) + 2, scorer.value_count), np.nan)
            solver(subsets, padded[1:-1])
            assert np.isnan(padded[[0, -1]]).all()
        assert np.isfinite(scorer.compute_decision_values(subsets)).all()


def test_solvers_agree_with_the_oracle_on_a_generic_cpu(tmp_path):
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    interior_tests = Path(__file__).parents[1] / "solvers" / "test_interior.py"
    selection = "large_search or 100_000 or more_columns or nearly_all or certified_signs_agree"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        "-pno:cacheprovider",
        __file__,
        interior_tests,
        "-k",
        selection,
    ]
    process = subprocess.run(command, env=os.environ | target, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    assert process.stderr.count("is compiling") == 1
