import numpy as np
import pytest
import tables
from svm_scorers import (
    build_scorer,
    build_subsets,
    compute_exact_values,
)

from svmselect.solvers.counting import mark_unsolved_problems, write_scores
from svmselect.solvers.problems import run_solvers


@pytest.mark.parametrize("class_count", [2, 3, 5])
def test_vote_is_skipped_only_if_it_cannot_change_a_prediction(class_count):
    scorer = build_scorer(*tables.make_informative_data(45, 5, (0,), 1, 0, class_count), 3)
    subsets = build_subsets(scorer.X)
    exact_values = compute_exact_values(scorer, subsets)
    is_hidden = np.random.default_rng(0).random(exact_values.shape) < 0.04
    values = np.where(is_hidden, np.nan, exact_values)
    run_solvers(scorer.fallback_solvers, subsets, values)
    expected, scores = np.empty((2, len(values)))
    write_scores(exact_values, scorer.outcomes, expected)
    write_scores(values, scorer.outcomes, scores)
    assert np.array_equal(scores, expected)

    values = np.where(is_hidden, np.nan, exact_values)
    mark_unsolved_problems(values, scorer.outcomes, np.arange(scorer.value_count))
    skipped_fraction = 1 - np.isnan(values).sum() / is_hidden.sum()
    assert skipped_fraction == 0 if class_count == 2 else skipped_fraction > 0.2
