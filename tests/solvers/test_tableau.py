import pytest
import tables
from svm_scorers import (
    apply_solvers,
    assert_certified_signs_are_exact,
    build_scorer,
    build_subsets,
    compute_solved_fraction,
)


@pytest.mark.parametrize(
    ("row_count", "cv", "scale", "pass_count", "min_fraction"),
    [
        pytest.param(14, "loo", "none", 1, 0.97, id="narrow paths"),
        pytest.param(30, "loo", "none", 1, 0.97, id="wide paths"),
        pytest.param(30, "loo", "standard", 1, 0.3, id="bounds"),
        pytest.param(14, "loo", "standard", 2, 0.99, id="bounds, then each fold"),
        pytest.param(32, 4, "standard", 1, 0.99, id="each fold"),
    ],
)
def test_most_folds_are_solved_with_exact_signs(row_count, cv, scale, pass_count, min_fraction):
    scorer = build_scorer(*tables.make_informative_data(row_count, 9, (0, 1, 2), 1.5), cv, scale)
    subsets = build_subsets(scorer.X)
    values = apply_solvers(scorer, subsets, *scorer.warm_start_solvers[:pass_count])
    assert compute_solved_fraction(scorer, values) >= min_fraction
    assert_certified_signs_are_exact(scorer, subsets, values)
