import numpy as np
import pytest
from dataset_builders import build_dataset, make_class_dataset

from svmselect import pipeline
from svmselect.cross_validation import Splitter
from svmselect.parallel import Runner
from svmselect.selection.subset_search import SearchSelector
from svmselect.selection.wide.strategies import EnsembleStrategy
from svmselect.selection.wide_selectors import StrategySelector
from svmselect.validation.plan import plan_validation


@pytest.mark.parametrize(("row_count", "expected_repeats"), [(24, 20), (48, 10), (120, 4), (600, 1)])
def test_repeats_are_highest_where_rows_are_few(row_count, expected_repeats):
    plan = plan_validation(SearchSelector(), make_class_dataset(row_count, 5))
    assert (plan.fold_count, plan.repeat_count, plan.evaluation_limit) == (5, expected_repeats, 0)
    assert (plan.permutation_count, plan.thinning) == (199, 1)


@pytest.mark.parametrize("shape", [(24, 22), (60, 20), (600, 18)])
def test_long_search_is_validated_with_no_more_subsets_than_it_scores(shape):
    plan = plan_validation(SearchSelector(), make_class_dataset(*shape))
    assert plan.repeat_count >= max(1, 200 // shape[0])
    assert 1000 < plan.evaluation_limit < 2 ** shape[1] / (plan.repeat_count * plan.fold_count)
    assert plan.permutation_count == 199
    assert plan.permutation_count * plan.sample_size < 2 ** shape[1]


def test_wide_strategy_is_repeated_where_rows_are_few():
    plan = plan_validation(StrategySelector(strategy=EnsembleStrategy()), make_class_dataset(24, 5000))
    assert (plan.repeat_count, plan.evaluation_limit) == (8, 0)


def test_permutation_test_subsamples_large_datasets():
    data = make_class_dataset(20_000, 3, shift=0.3)
    plan = plan_validation(SearchSelector(), data, fold_count=0)
    assert 200 <= len(data) / plan.thinning <= 5000
    test = pipeline.run_pipeline(data, SearchSelector(), plan, Runner()).permutation
    assert test.p_value == test.min_p_value == 1 / (plan.permutation_count + 1)


def test_plan_does_not_depend_on_the_solvers_speed(monkeypatch):
    data = make_class_dataset(60, 18)
    expected_plan = plan_validation(SearchSelector(), data)
    scorer_class = type(SearchSelector().build_problem(data).scorer)
    monkeypatch.setattr(scorer_class, "estimate_seconds", lambda *_: 1e-12)
    assert plan_validation(SearchSelector(), data) == expected_plan


def test_given_counts_run_in_full():
    data = make_class_dataset(60, 20)
    plan = plan_validation(SearchSelector(), data, fold_count=3, repeat_count=7, permutation_count=999)
    assert (plan.fold_count, plan.repeat_count, plan.evaluation_limit, plan.permutation_count) == (
        3,
        7,
        0,
        999,
    )


def test_there_are_enough_permutations_for_holms_correction():
    plan = plan_validation(SearchSelector(), make_class_dataset(40, 3), comparison_count=15)
    assert 15 / (plan.permutation_count + 1) <= 0.05


def test_series_has_one_repeat_and_fewer_permutations_than_rows():
    plan = plan_validation(SearchSelector(), make_class_dataset(60, 3, order=np.arange(60)), repeat_count=5)
    assert (plan.repeat_count, plan.permutation_count) == (1, 59)


def test_design_without_a_valid_test_gets_a_reason_and_its_nested_validation():
    groups = np.arange(60) % 10
    data = build_dataset(np.zeros((60, 2)), groups % 2, order=np.arange(60) // 10, groups=groups)
    plan = plan_validation(SearchSelector(), data)
    assert (plan.permutation_count, plan.fold_count) == (0, 5)
    assert "overlap in time" in plan.permutation_skip_reason


def test_seed_has_little_effect_on_the_nested_error_of_24_rows():
    data = make_class_dataset(24, 3, shift=1.0)
    results = []
    for seed in range(3):
        selector = SearchSelector(splitter=Splitter(seed=seed), has_alternatives=False)
        plan = plan_validation(selector, data, permutation_count=0)
        results.append(pipeline.run_pipeline(data, selector, plan, Runner()))
    assert 0 < np.std([result.nested.score for result in results], ddof=1) <= 0.03
    assert len({tuple(result.features) for result in results}) == 1
