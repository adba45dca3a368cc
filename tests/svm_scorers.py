"""Build SVM scorers and batches of subsets for the solvers' tests."""

import numpy as np
import oracle
import tables
from hypothesis import strategies as st
from sklearn.model_selection import LeaveOneOut, StratifiedKFold

from svmselect.dataset import ClassTarget, Dataset
from svmselect.landscape.space import FeatureSubsets, build_space
from svmselect.learners.svm.learner import SvmLearner
from svmselect.metrics import get_metric
from svmselect.preprocessing import ScalingRule
from svmselect.solvers.primal.solver import build_primal_solvers
from svmselect.solvers.problems import run_solvers


def build_scorer(X, y, cv, scale="standard", scoring="accuracy", impute=None, **options):
    """`cv` is a fold count, or "loo"."""
    folds = list((LeaveOneOut() if cv == "loo" else StratifiedKFold(cv)).split(X, y))
    data = Dataset(X, ClassTarget.from_labels(y), tuple(map(str, range(X.shape[1]))))
    learner = SvmLearner(scaling_rule=ScalingRule(scale, impute=impute), **options)
    return learner.build_scorer(data, folds, get_metric(scoring))


def build_subsets(X, column_lists=None, ranks=None, **limits):
    """Return the given column lists, or else the subsets with the given ranks, or else all subsets."""
    space = build_space(tuple(map(str, range(X.shape[1]))), **limits)
    if column_lists:
        return space.to_column_subsets(FeatureSubsets.from_lists(column_lists))
    return space.to_column_subsets(
        space.unrank_subsets(np.arange(space.n_subsets) if ranks is None else ranks)
    )


def build_nested_subsets(X):
    """Return one subset of each size, then a smallest and a largest that share no warm start."""
    return build_subsets(X, [range(size) for size in (*range(1, X.shape[1] + 1), 1, X.shape[1])])


def apply_solvers(scorer, subsets, *solvers):
    """Return the decision values after these solvers alone, with NaN where they gave none."""
    values = np.full((len(subsets.sizes), scorer.value_count), np.nan)
    for solver in solvers:
        solver(subsets, values)
    return values


def compute_exact_values(scorer, subsets):
    values = apply_solvers(scorer, subsets)
    run_solvers(build_primal_solvers(scorer.fold_problems), subsets, values)
    return values


def compute_oracle_values(scorer, subsets, index):
    svm = scorer.svm
    X = scorer.X[:, subsets.columns[index, : subsets.sizes[index]]]
    gamma = None if svm.is_linear else svm.gamma
    method = svm.scaling_rule.method
    return oracle.compute_held_out_values(
        X, scorer.labels, scorer.folds, svm.C, method, bool(svm.class_weight), gamma
    )


def compute_solved_fraction(scorer, values):
    return np.isfinite(values[:, scorer.fold_problems.output_offsets]).mean()


def assert_certified_signs_are_exact(scorer, subsets, values):
    is_certified = ~np.isnan(values)
    expected = compute_exact_values(scorer, subsets)
    np.testing.assert_array_equal(np.sign(values[is_certified]), np.sign(expected[is_certified]))


def draw_degenerate_data(row_counts, column_count):
    """Return a Hypothesis strategy for (X, y)."""
    return st.builds(
        tables.make_degenerate_data,
        st.sampled_from(tables.KINDS),
        st.sampled_from(row_counts),
        st.just(column_count),
        st.sampled_from([0.25, 0.5]),
        st.integers(0, 10**6),
    )
