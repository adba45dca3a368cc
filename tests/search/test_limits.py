import re

import pytest
import tables
from landscapes import build_problem

from svmselect import InputError
from svmselect.search.exhaustive import Exhaustive
from svmselect.search.monte_carlo import MonteCarlo

OPTIONS = ("max_features=", "MonteCarloSelector")


def build_wide_problem(column_count, **limits):
    return build_problem(*tables.make_informative_data(12, column_count), cv=2, **limits)


@pytest.mark.parametrize("method", [Exhaustive(), MonteCarlo(10**6)])
@pytest.mark.parametrize(
    ("column_count", "limits"), [(900, {}), (20_000, {"min_features": 25}), (20_000, {"fixed": range(12)})]
)
def test_every_suggestion_passes_the_size_check(method, column_count, limits):
    with pytest.raises(InputError) as error:
        method.check_size(build_wide_problem(column_count, **limits), 2, OPTIONS)
    suggestions = str(error.value).split(". ")[-1].split(", or ")
    for suggestion in suggestions:
        size = int(re.search(r"max_features=(\d+)", suggestion)[1])
        suggested_method = MonteCarlo(10**6) if "MonteCarlo" in suggestion else Exhaustive()
        suggested_method.check_size(build_wide_problem(column_count, **limits, max_features=size), 2, OPTIONS)
    assert "MonteCarlo" in suggestions[-1]


def test_size_check_does_not_count_the_subsets_of_a_wide_table():
    problem = build_wide_problem(20_000)
    with pytest.raises(InputError, match="over 1e6020 subsets"):
        Exhaustive().check_size(problem, 2, OPTIONS)
    assert "counts_by_size" not in vars(problem.space)
