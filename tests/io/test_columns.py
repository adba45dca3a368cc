"""Which columns are features, and which are excluded or raise an error."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from svmselect import InputError, read_table
from svmselect.io.options import split_names
from svmselect.io.table import read_like

ROWS = np.arange(40)
IS_CASE = ROWS >= 20
SHUFFLED = np.random.default_rng(0).permutation(40)


def make_data(**extra_columns):
    """Return two noise columns and a label, sorted by class."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)).round(3), columns=["a", "b"])
    return frame.assign(label=np.where(IS_CASE, "case", "control"), **extra_columns)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("q", ROWS + 1),
        ("q", SHUFFLED),
        ("q", ROWS % 20),
        ("q", ROWS * 3 // 2 + 500),
        ("shot", 52_000 + 17 * SHUFFLED),
        ("Scan No", ROWS**2),
        ("SubjectID", ROWS // 2 * 9),
        ("code", [f"P{7 * row}" for row in ROWS]),
        ("slide", ["77a", *(100 + 13 * SHUFFLED[1:])]),
        ("lab_no", ["77a", *(100 + 13 * SHUFFLED[1:])]),
        ("seen", [f"0{1 + row % 3}/02/2024" for row in ROWS]),
        ("seen", 20240101 + 100 * (ROWS % 9)),
        ("outcome", 1 + IS_CASE),
        ("outcome", np.where(IS_CASE, "yes", "no")),
        ("variant", np.where(IS_CASE, np.resize(["basal", "luminal", "her2"], 40), "none")),
        ("variant", np.where(IS_CASE, np.resize(["basal", "luminal"], 40), "")),
        ("in_train", (ROWS % 3 > 0).astype(int)),
        ("part", np.resize(["train", "train", "test"], 40)),
    ],
)
def test_non_measurements_are_excluded_unless_requested(write_file, name, values):
    path = write_file(make_data(**{name: values}))
    table = read_table(path)
    assert table.names == ("a", "b")
    assert f"Left out {name!r}" in " ".join(table.notes)
    if "77a" not in list(values):  # That cell is not a number.
        assert read_table(path, keep=[name], missing="impute").schema.feature_by_column[-1] == name
        assert set(read_table(path, features=[name], missing="impute").schema.feature_by_column) == {name}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("q", 4000 + ROWS**2),
        ("q", 7 + ROWS**2),
        ("q", 90_000 + 1000 * IS_CASE + 7 * SHUFFLED),
        ("day", ROWS + 1),
        ("rock", np.array(["basalt", "granite", "shale", "chalk"])[ROWS % 2 + 2 * IS_CASE]),
        ("grade", [f"G{row // 7}" for row in ROWS + 1]),
    ],
)
def test_possible_leak_raises_with_two_working_options(write_file, name, values):
    path = write_file(make_data(**{name: values}))
    with pytest.raises(InputError, match=f"--ignore {name}.*--keep {name}"):
        read_table(path)
    assert read_table(path, ignore=[name]).names == ("a", "b")
    assert read_table(path, keep=[name]).schema.feature_by_column[-1] == name


def test_measurement_that_sorts_the_file_is_kept(write_file):
    level = np.sort(np.random.default_rng(0).choice(900, 40, replace=False))
    frame = make_data(level=level)
    frame["label"] = level / 10 + frame["a"]
    assert read_table(write_file(frame), "label").names == ("a", "b", "level")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_subsamples_of_bundled_tables_keep_every_feature(write_file, name):
    options = {"scaled": False} if name == "diabetes" else {}
    frame = getattr(datasets, f"load_{name}")(as_frame=True, **options).frame
    rng = np.random.default_rng(0)
    subsamples = [frame, frame.iloc[:130, -10:]]
    for row_count in (15, 20, 30, 50, 100) * 3:
        subsamples.append(frame.sample(row_count, random_state=rng).sort_values(rng.choice(frame.columns)))
    for subsample in subsamples:
        table = read_table(write_file(subsample), "target")
        assert table.names == tuple(subsample.columns.drop("target"))
        assert table.schema.group_column is None


def test_category_is_one_feature(write_file):
    frame = make_data(site=np.resize(["north", "west", "south"], 40), sex=["f", "m"] * 20)
    table = read_table(write_file(frame))
    assert table.names == ("a", "b", "site=north", "site=south", "site=west", "sex=m")
    assert table.feature_groups == [[2, 3, 4]]
    assert read_like(write_file("site\nSouth\n"), table.schema, [3]).to_dense()[0, 2:5].tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="'east' in row 2, column 'site'"):
        read_like(write_file("site\neast\n"), table.schema, [3])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,25-D"], ["1,25-D"]),
        (["age,1,25-d, mass,kg"], ["age", "1,25-D", "mass, kg"]),
        (['age,"1,25-D"'], ["age", "1,25-D"]),
        (["1", "25-D"], ["1", "25-D"]),
        (["age, 25-D,"], ["age", "25-D"]),
    ],
)
def test_exact_name_takes_precedence_over_list(values, expected):
    assert split_names(values, ["age", "25-D", "1,25-D", "mass, kg"]) == expected


def test_list_options_accept_names_with_commas(write_file):
    frame = make_data(**{"1,b": np.exp(SHUFFLED / 9)})
    frame["label"] = np.resize(["ill, mild", "ill", "well"], 40)
    path = write_file(frame)
    assert read_table(path, ignore=["1,b"]).names == ("a", "b")
    assert read_table(path, features=["a,1,b"], log_columns=["1,b"]).schema.logged == ("1,b",)
    assert set(read_table(path, classes=["ill, mild,well"]).y) == {"ill, mild", "well"}
