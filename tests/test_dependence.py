import numpy as np
import pandas as pd
import pytest
from dataset_builders import build_dataset, make_random_walks, make_replicates
from scipy import sparse
from sklearn import datasets as bundled

from svmselect.dependence import detect_dependence, find_shared_rows, group_copies


def assert_same_partition(first, second):
    np.testing.assert_array_equal(pd.factorize(np.asarray(first))[0], pd.factorize(np.asarray(second))[0])


def make_survey_answers(row_count, generator):
    """Return answers from 1 to 5 by a few types of respondent, so that many rows match by chance."""
    prototypes = np.random.default_rng(0).integers(1, 6, (4, 10))
    answers = prototypes[generator.integers(4, size=row_count)]
    return np.where(generator.random(answers.shape) < 0.15, generator.integers(1, 6, answers.shape), answers)


def iterate_discrete_tables(generator):
    row_count = generator.choice([20, 60, 300])
    common_factor = generator.normal(size=(row_count, 1))
    yield generator.integers(2, size=(row_count, generator.integers(1, 16)))
    yield generator.random((row_count, 25)) < 0.05
    yield 2 * common_factor + generator.normal(size=(row_count, 16)) > 0
    yield np.clip((common_factor + 0.6 * generator.normal(size=(row_count, 6))).round(), -2, 2)
    yield np.hstack([np.eye(4)[generator.integers(4, size=row_count)] for _ in range(3)])
    yield np.eye(12)[generator.integers(12, size=row_count)]
    yield generator.normal(size=(row_count, 2)).round(1)
    yield make_survey_answers(row_count, generator)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("level_count", "column_count"), [(1000, 2), (3, 8), (2, 14), (2, 3000)])
def test_exact_copies_share_a_group(to_matrix, level_count, column_count):
    X = np.random.default_rng(1).integers(level_count, size=(30, column_count)).astype(float)
    X[0, 0] = np.nan
    rows = np.tile(np.arange(30), 3)
    groups, copy_count = group_copies(to_matrix(X[rows]))
    assert copy_count == 60
    assert_same_partition(groups, rows)


def test_copies_merge_given_groups():
    X = np.random.default_rng(0).normal(size=(12, 6))
    given_groups = np.repeat(list("uvwx"), 3)
    X[1] = X[0]
    assert group_copies(X, given_groups) == (given_groups, 0)
    X[11] = X[0]
    assert_same_partition(group_copies(X, given_groups)[0], np.repeat(list("uvwu"), 3))


def test_rows_that_match_by_chance_are_rarely_copies():
    tables = [X for seed in range(30) for X in iterate_discrete_tables(np.random.default_rng(seed))]
    assert np.mean([group_copies(X)[1] > 0 for X in tables]) <= 0.03


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_test_rows_that_copy_training_rows_are_found(to_matrix):
    X = np.random.default_rng(0).normal(size=(60, 4))
    is_shared = find_shared_rows(to_matrix(X[:40]), to_matrix(X[37:]))
    assert np.flatnonzero(is_shared).tolist() == [0, 1, 2]


def test_survey_answers_are_shared_only_if_the_file_is_a_copy():
    generator = np.random.default_rng(1)
    training_X = make_survey_answers(300, generator)
    test_X = make_survey_answers(300, generator)
    assert (training_X[:, None] == test_X).all(axis=2).any(axis=0).sum() > 50
    assert not find_shared_rows(training_X, test_X).any()
    assert find_shared_rows(training_X, training_X[::-1]).all()


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("sample_count", "column_count", "noise"),
    [(20, 6, 0.03), (20, 40, 0.5), (8, 2000, 0.3), (1200, 12, 0.02)],
)
def test_technical_replicates_share_a_group(to_matrix, sample_count, column_count, noise):
    X, samples = make_replicates(sample_count, column_count, noise, seed=0)
    data, notes = detect_dependence(build_dataset(to_matrix(X), samples % 2))
    assert_same_partition(data.groups, samples)
    assert data.order is None
    assert f"replicates of {sample_count:,} samples" in notes[0]


def test_replicates_within_given_groups_change_nothing():
    X, samples = make_replicates(24, 10, 0.05, seed=0)
    X[5, 3] = np.nan
    data = build_dataset(X, samples % 2, groups=samples // 2)
    assert detect_dependence(data) == (data, [])


def test_well_separated_classes_are_not_replicates():
    X, samples = make_replicates(10, 10, 0.05, seed=0)
    assert detect_dependence(build_dataset(X, samples))[0].groups is None


@pytest.mark.parametrize("task", ["classification", "regression", "survival"])
@pytest.mark.parametrize("drift", [0.0, 1.0])
def test_random_walks_are_a_series(task, drift):
    walks = make_random_walks(80, 5, seed=0, drift=drift)
    response = walks[:, 0]
    y = {
        "classification": response > np.median(response),
        "regression": response,
        "survival": np.rec.fromarrays([np.arange(80) % 3 > 0, response - response.min()], names="event,time"),
    }[task]
    data, notes = detect_dependence(build_dataset(walks[:, 1:], y))
    np.testing.assert_array_equal(data.order, np.arange(80))
    assert "series" in notes[0]


def test_one_random_walk_among_noise_is_a_series_if_the_target_is_one():
    walks = make_random_walks(100, 2, seed=1)
    X = np.c_[walks[:, 0], np.random.default_rng(2).normal(size=(100, 8))]
    assert detect_dependence(build_dataset(X, walks[:, 1]))[0].order is not None


def test_shuffled_series_is_found_in_date_order_and_a_given_order_is_kept():
    dates = np.random.default_rng(0).permutation(80)
    walks = make_random_walks(80, 5, seed=0)[dates]
    data = build_dataset(walks[:, 1:], walks[:, 0])
    assert detect_dependence(data)[0].order is None
    np.testing.assert_array_equal(detect_dependence(data, dates)[0].order, dates)
    ordered_data = build_dataset(walks[:, 1:], walks[:, 0], order=np.arange(80))
    assert detect_dependence(ordered_data, dates) == (ordered_data, [])


@pytest.mark.parametrize("sort_key", ["target", "feature", "class and feature"])
@pytest.mark.parametrize("seed", range(3))
def test_sorted_table_is_not_a_series(sort_key, seed):
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(90, 6)) + 2 * generator.normal(size=(90, 1))
    X = values[:, 1:]
    y = values[:, 0] > 0 if sort_key == "class and feature" else values[:, 0]
    rows = np.lexsort({"target": [y], "feature": [-X[:, 2]], "class and feature": [X[:, 2], y]}[sort_key])
    assert detect_dependence(build_dataset(X[rows], y[rows]))[1] == []


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_bundled_tables_have_independent_rows(name):
    assert detect_dependence(build_dataset(*getattr(bundled, f"load_{name}")(return_X_y=True)))[1] == []


@pytest.mark.parametrize("X", [np.zeros((4, 1)), np.full((40, 3), np.nan), sparse.csr_array((40, 500))])
def test_tables_without_information_have_independent_rows(X):
    assert detect_dependence(build_dataset(X, np.arange(X.shape[0]) % 2))[1] == []


def test_note_reports_no_valid_test_for_groups_that_overlap_in_time():
    walks = make_random_walks(160, 5, seed=0)
    _, notes = detect_dependence(build_dataset(walks[:, 1:], walks[:, 0], groups=np.arange(160) % 80))
    assert "no permutation test is valid" in notes[-1]
