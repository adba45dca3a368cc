"""Build problems and landscapes for tests, and score their subsets by brute force."""

from itertools import combinations
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from svmselect import ExhaustiveSelector
from svmselect.cross_validation import Splitter
from svmselect.dataset import Dataset, build_target
from svmselect.landscape.space import FeatureSubsets
from svmselect.learners.registry import translate_estimator
from svmselect.learners.svm.learner import SvmLearner
from svmselect.parallel import Runner
from svmselect.search import exhaustive
from svmselect.search.monte_carlo import MonteCarlo
from svmselect.selection.subset_search import SearchSelector


def fit_landscape(X, y, estimator=None, **options):
    return ExhaustiveSelector(estimator, n_jobs=1, **options).fit(X, y).landscape_


def build_problem(
    X, y, estimator=None, scoring="balanced_accuracy", cv=None, fixed=(), features=(), **options
):
    """`features` names each column's feature, and `options` are fields of `SearchSelector`."""
    learner = SvmLearner() if estimator is None else translate_estimator(estimator, scoring, 0)
    data = Dataset(
        X, build_target(learner.task, y), tuple(f"x{column}" for column in range(X.shape[1])), features
    )
    selector = SearchSelector(
        learner=learner, scoring=scoring, splitter=Splitter(cv), fixed_columns=tuple(fixed), **options
    )
    return selector.build_problem(data)


def build_regression_problem(column_count=14, scoring="r2", unit=1.0, **limits):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, column_count)) + rng.normal(size=(40, 1))
    y = unit * (X[:, 0] - X[:, 3] + 0.5 * X[:, 5] + rng.normal(size=40))
    return build_problem(X, y, Ridge(), scoring, 5, **limits)


def run_search(problem, kind="complete", evaluation_count=100_000, runner=None):
    """Return a landscape of the `kind` "complete", "summary" or "monte_carlo"."""
    method = MonteCarlo(evaluation_count) if kind == "monte_carlo" else exhaustive.Exhaustive()
    with patch.object(exhaustive, "MAX_STORED_SCORES", 0 if kind == "summary" else 2**25):
        return method.load_landscape(problem, method.search(problem, runner or Runner(1)))


def score_by_brute_force(problem):
    """Return every subset's `features`, `size` and `score`, without using ranks or a landscape."""
    space = problem.space
    counts = range(space.min_count, space.max_count + 1)
    lists = sorted(items for count in counts for items in combinations(range(len(space.free)), count))
    return pd.DataFrame(
        {
            "features": [problem.get_feature_names(space.get_columns(items)) for items in lists],
            "size": [len(space.fixed) + len(items) for items in lists],
            "score": problem.compute_scores(FeatureSubsets.from_lists(lists)),
        }
    )


def make_suppressor_pair(y, rng):
    """Return two columns that are uninformative alone, but whose difference gives the class."""
    common = 6 * rng.normal(size=len(y))
    return np.c_[common + (2 * y - 1), common - (2 * y - 1)]
