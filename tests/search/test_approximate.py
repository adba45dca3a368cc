import numpy as np
import pytest
from landscapes import build_problem, build_regression_problem, run_search
from sklearn.svm import SVC

from svmselect.parallel import Runner
from svmselect.search.approximate import search_approximately


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("evaluation_limit", [40, 400])
def test_nonlinear_learner_finds_an_xor_pair(seed, evaluation_limit):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 150))
    first, second = np.sort(rng.choice(150, 2, replace=False))
    problem = build_problem(X, 1 * (X[:, first] * X[:, second] > 0), SVC(), cv=3, max_features=2)
    assert search_approximately(problem, evaluation_limit, Runner(1)).best_columns == (first, second)


def test_finds_the_exhaustive_best_with_few_evaluations():
    problem = build_regression_problem(14, max_features=4)
    approximate = search_approximately(problem, 200, Runner(1))
    assert len(approximate.scores) <= 200
    assert approximate.best_columns == run_search(problem).best_columns


@pytest.mark.parametrize("evaluation_limit", [1, 30, 3000])
@pytest.mark.parametrize("min_features", [1, 3])
def test_keeps_to_the_budget(evaluation_limit, min_features):
    costs = {"x0": 9.0, "x3": 3.0, "x5": 2.0}
    problem = build_regression_problem(14, costs=costs, budget=4.0, min_features=min_features)
    approximate = search_approximately(problem, evaluation_limit, Runner(1))
    for items in approximate.feature_subsets.to_lists():
        assert sum(costs.get(problem.names[column], 1) for column in problem.space.get_columns(items)) <= 4
    if evaluation_limit == 3000:
        assert approximate.best_columns == run_search(problem).best_columns
