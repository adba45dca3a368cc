"""The target, its task, and the rows that are labelled samples."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from reader_data import make_rock_data, round_trip_schema

from svmselect import InputError, read_table
from svmselect.io.table import read_like


@pytest.mark.parametrize("target", ["kind", "last"])
@pytest.mark.parametrize("labels", [["1.1", "1.10"], ["01", "1"], ["1E1", "10"], ["0.50", "2.0"]])
def test_labels_are_read_as_written(write_file, labels, target):
    table = read_table(write_file(make_rock_data(kind=np.resize(labels, 40))), target)
    assert table.y[:2].tolist() == labels


def test_spellings_of_one_label(write_file):
    assert set(
        read_table(write_file(make_rock_data(kind=np.resize(["+1", "1.0", "-1", "1"], 40))), "kind").y
    ) == {1, -1}
    accents = ["été", unicodedata.normalize("NFD", "été"), "hiver"]
    assert set(read_table(write_file(make_rock_data(kind=np.resize(accents, 40))), "kind").y) == {
        "été",
        "hiver",
    }
    schema = read_table(write_file(make_rock_data(kind=np.resize(["0.50", "2.0"], 40))), "kind").schema
    assert set(read_like(write_file(make_rock_data(kind=np.resize([0.5, 2], 40))), schema).y) == {
        "0.50",
        "2.0",
    }


def test_only_a_named_target_is_a_regression(write_file):
    file = write_file(make_rock_data())
    table = read_table(file, "Y", log_target=True)
    assert table.schema.regression
    assert "regression" in " ".join(table.notes)
    np.testing.assert_allclose(table.y, np.log(make_rock_data()["Y"]))
    np.testing.assert_array_equal(read_like(file, round_trip_schema(table.schema)).y, table.y)
    with pytest.raises(InputError, match="--target Y"):
        read_table(file)
    assert read_table(write_file(make_rock_data().rename(columns={"kind": "class"}))).schema.target == "class"


def test_integer_target(write_file):
    file = write_file(make_rock_data(kind=np.arange(40) % 4))
    assert not read_table(file, "kind").schema.regression
    assert read_table(file, "kind", task="regression").y.dtype == float
    file = write_file(make_rock_data(kind=np.arange(40) * 7 % 23))
    assert read_table(file, "kind").schema.regression
    assert not read_table(file, "kind", task="classification").schema.regression


@pytest.mark.parametrize("transposed", [False, True])
def test_continuous_target_with_a_decimal_comma(write_file, transposed):
    frame = make_rock_data().drop(columns="kind").rename(index="s{}".format)
    table = read_table(write_file((frame.T if transposed else frame).to_csv(sep=";", decimal=",")), "Zr")
    np.testing.assert_allclose(table.y, frame["Zr"])
    np.testing.assert_allclose(table.X, frame.drop(columns="Zr"))


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("", {}, "no value in 1 row; the first is row 5"),
        ("<0.1", {}, "'<0.1' in row 5, column 'Y' is not a number"),
        ("inf", {}, "infinite value in row 5"),
        ("0", {"log_target": True}, "0 in row 5, column 'Y' has no logarithm"),
        ("1", {"classes": ["1"]}, "--classes does not apply to a regression"),
        ("1", {"log_columns": ["Y"]}, "--log-target"),
    ],
)
def test_invalid_continuous_target_raises(write_file, cell, options, message):
    frame = make_rock_data().astype({"Y": object})
    frame.loc[3, "Y"] = cell
    with pytest.raises(InputError, match=message):
        read_table(write_file(frame), "Y", **options)


def test_target_that_contradicts_task_raises(write_file):
    with pytest.raises(InputError, match="is constant"):
        read_table(write_file(make_rock_data(Y=2.5)), "Y", task="regression")
    with pytest.raises(InputError, match="must be numbers"):
        read_table(write_file(make_rock_data()), "kind", task="regression")
    with pytest.raises(InputError, match="--log-target needs a regression"):
        read_table(write_file(make_rock_data()), "kind", log_target=True)


def test_unlabelled_rows_are_counted(write_file):
    with pytest.raises(InputError, match=r"no label in 13 rows.*--missing drop-rows or --missing impute"):
        read_table(write_file(make_rock_data(kind=np.resize(["arc", "rift", ""], 40))), "kind")


def test_numeric_classes_suggest_regression(write_file):
    path = write_file(make_rock_data(kind=np.resize([0, 0.5, 2, 8], 40)))
    assert "--task regression" in " ".join(read_table(path, "kind").notes)
    assert "--task" not in " ".join(read_table(path, "kind", task="classification").notes)


@pytest.mark.parametrize("target", ["kind", "Y"])
def test_final_punctuation_raises_in_labels_and_categories(write_file, target):
    path = write_file(make_rock_data(kind=np.resize(["arc", "rift", "rift", "rift."], 40)))
    with pytest.raises(InputError, match=r"both 'rift' and 'rift\.'.*--fold-case"):
        read_table(path, target)
    schema = read_table(path, target, fold_case=True).schema
    assert (schema.classes or schema.features[-1].levels) == ("arc", "rift")


@pytest.mark.parametrize("misspelling", ["rfit", "rif", "riift", "r ift"])
def test_misspelled_label_raises(write_file, misspelling):
    frame = make_rock_data()
    frame.loc[5, "kind"] = misspelling
    with pytest.raises(InputError, match=f"'rift' and '{misspelling}', which is first in row 7"):
        read_table(write_file(frame), "kind")
    assert len(set(read_table(write_file(frame), "kind", classes=["arc", "rift", misspelling]).y)) == 3


@pytest.mark.parametrize(
    "labels", [("ER+", "ER-"), ("type I", "type II"), ("normal", "abnormal"), ("g1", "g2")]
)
def test_similar_labels_are_distinct_classes(write_file, labels):
    assert len(set(read_table(write_file(make_rock_data(kind=np.repeat(labels, [32, 8]))), "kind").y)) == 2


def test_impute_drops_only_unlabelled_rows(write_file):
    frame = make_rock_data()
    frame.loc[3, "kind"] = frame.loc[5, "Nb"] = np.nan
    table = read_table(write_file(frame), "kind", missing="impute")
    assert table.rows.tolist() == [1, 2, 3, *range(5, 41)]
    assert np.isnan(table.X).sum() == 1


@pytest.mark.parametrize(
    "statistics",
    [
        {"Total": "sum", "Mean": "mean", "Std. Dev.": "std"},
        {"min": "min", "Average:": "mean"},
        {"": "sum"},
        {"all": "mean"},
    ],
)
def test_summary_rows_are_dropped(write_file, statistics):
    samples = make_rock_data().drop(columns="kind").rename(index="r{}".format)
    summary = samples.agg(list(statistics.values())).round(3).set_axis(statistics)
    table = read_table(write_file(pd.concat([samples, summary]).to_csv(index_label="site")), "Y")
    np.testing.assert_allclose(table.y, samples["Y"])
    assert "totals" in " ".join(table.notes)


def test_samples_named_like_statistics_are_kept(write_file):
    frame = make_rock_data(
        state=[*map("r{}".format, range(38)), "SD", "Max"], rating=["good", "average"] * 20
    )
    assert len(read_table(write_file(frame), "Y").y) == 40


def make_survival_data(censored=0, event=1):
    rng = np.random.default_rng(0)
    is_event = rng.random(40) < 0.6
    frame = make_rock_data(days=rng.integers(1, 2000, 40), status=np.where(is_event, event, censored))
    frame.loc[0, "days"] = 0
    return frame, is_event


@pytest.mark.parametrize(
    "codes", [(0, 1), ("Alive", "Dead"), (False, True), ("no", "yes"), ("0:LIVING", "1:DECEASED")]
)
def test_event_spellings(write_file, codes):
    frame, is_event = make_survival_data(*codes)
    table = read_table(path := write_file(frame), "days", event="status")
    assert table.y.tolist() == list(zip(is_event, frame["days"], strict=True))
    assert (table.schema.task, table.schema.event_value) == ("survival", str(codes[1]))
    assert table.names == ("Nb", "Zr", "Ti", "Y", "kind=rift")
    assert f"is the event, in {is_event.sum()} rows" in " ".join(table.notes)
    np.testing.assert_array_equal(read_like(path, round_trip_schema(table.schema)).y, table.y)
    assert len(read_like(write_file(frame.drop(columns="status")), table.schema).y) == 0


@pytest.mark.parametrize(
    ("name", "codes"),
    [("status", (1, 2)), ("status", ("A", "D")), ("status", (0, 1, 2)), ("censored", (0, 1))],
)
def test_ambiguous_event_values_raise(write_file, name, codes):
    values = np.resize(np.repeat(codes, 2), 40)
    path = write_file(make_survival_data()[0].drop(columns="status").assign(**{name: values}))
    with pytest.raises(InputError, match=f"'{codes[0]}'.*'{codes[1]}'.*--positive"):
        read_table(path, "days", event=name)
    table = read_table(path, "days", event=name, positive=str(codes[1]))
    np.testing.assert_array_equal(table.y["event"], values == codes[1])


def test_negative_time_is_located(write_file):
    frame = make_survival_data()[0]
    frame.loc[3, "days"] = -1
    with pytest.raises(InputError, match="-1 in row 5, column 'days' is negative"):
        read_table(write_file(frame), "days", event="status")


def test_columns_derived_from_survival_target_are_excluded(write_file):
    frame, is_event = make_survival_data()
    derived = {
        "months": (frame["days"] / 30.4).round(1),
        "years": np.ceil(frame["days"] / 365),
        "cause": np.where(is_event, np.resize(["heart", "cancer", "other"], 40), ""),
        "code": is_event * np.resize([1, 2, 3], 40),
        "outcome": np.where(is_event, "died", np.resize(["alive", "lost"], 40)),
    }
    table = read_table(write_file(frame.assign(**derived)), "days", event="status")
    assert table.names == ("Nb", "Zr", "Ti", "Y", "kind=rift")
    assert all(repr(name) in " ".join(table.notes) for name in derived)


def test_survival_target_in_label_file(write_file):
    frame, is_event = make_survival_data()
    frame["sample"] = [f"s{row}" for row in range(40)]
    labels = write_file(frame[["sample", "days", "status"]][::-1], "l.csv")
    table = read_table(write_file(frame[["sample", "Nb", "Zr"]]), "days", event="status", labels=labels)
    assert table.y.tolist() == list(zip(is_event, frame["days"], strict=True))


def test_regression_on_a_censored_time_names_the_event_option(write_file):
    path = write_file(make_survival_data()[0])
    assert "--event status" in " ".join(read_table(path, "days").notes)
    assert "--event" not in " ".join(read_table(path, "Nb").notes)
