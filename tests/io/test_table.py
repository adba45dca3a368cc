"""New rows for a model, the order and baseline columns, and cost files."""

import numpy as np
import pandas as pd
import pytest
from reader_data import make_rock_data

from svmselect import InputError, read_table
from svmselect.io.costs import read_costs
from svmselect.io.table import read_like

ROWS = "".join(f"{i}.5,{i * i}.25,{'ab'[i % 2]}\n" for i in range(8))


def test_list_option_accepts_none_or_one_value(write_file):
    table = read_table(write_file("a,b,y\n" + ROWS), features=None, ignore="b", skip=3)
    assert table.names == ("a",)
    assert table.X[:3, 0].tolist() == [0.5, 2.5, 3.5]


def test_new_rows_without_a_header(write_lines):
    schema = read_table(
        write_lines("5.1,4.4,5.3,0|5,4.2,5,0|7,7.5,7,1|7,8,7.2,1"), "last", missing="impute"
    ).schema
    assert read_like(write_lines("5.1,4.4,5.3"), schema).X.tolist() == [[5.1, 4.4, 5.3]]
    assert read_like(write_lines("5.1,4.4,5.3|NA,NA,NA|,,|7,7,7"), schema).X.shape == (3, 3)
    with pytest.raises(InputError, match="empty column"):
        read_like(write_lines("5.1,,4,0|5,,5,0|7,,7,1"), schema)


def test_new_rows_whose_columns_are_named_by_numbers(write_lines):
    schema = read_table(write_lines("400,410,y|1.5,2,u|2.5,3,u|7.5,1,v|8.5,4,v"), "y").schema
    assert read_like(write_lines("410,400|2,1.5|3,2.5"), schema).X.tolist() == [[1.5, 2], [2.5, 3]]


def test_test_file_drops_same_rows_as_training(write_file):
    frame = make_rock_data(kind=np.resize(list("uvw"), 40))
    frame.loc[1, "Nb"] = np.nan
    options = {"classes": ["U", "v"], "missing": "drop-rows"}
    table = read_table(write_file(frame), "kind", **options)
    test = read_like(write_file(frame), table.schema, **options)
    assert (test.rows.tolist(), test.y.tolist()) == (table.rows.tolist(), table.y.tolist())


@pytest.mark.parametrize("row", ["1.5,a", "mg,kg,-", "x,2.5,a"])
def test_test_file_errors_do_not_suggest_skip(write_file, row):
    schema = read_table(write_file("x,y,label\n" + ROWS), "label").schema
    path = write_file(f"x,y,label\n{ROWS}{row}\n")
    with pytest.raises(InputError, match="leave it out with --skip 10"):
        read_like(path, schema, with_target=False)
    with pytest.raises(InputError, match=r"leave it out\."):
        read_like(path, schema)


@pytest.mark.parametrize("empty_row", [",", ""])
def test_rows_keep_their_numbers_after_empty_row(write_file, empty_row):
    schema = read_table(write_file("x,y,label\n" + ROWS), "label").schema
    table = read_like(write_file(f"x,y\n1.5,2\n{empty_row}\n2.5,3\n,\n"), schema, with_target=False)
    assert table.rows.tolist() == [1, 3]
    assert "1 empty row" in " ".join(table.notes)


def test_test_file_needs_only_model_columns(write_file):
    frame = make_rock_data(patient=np.arange(40) // 4)
    training = read_table(write_file(frame), "kind", log=True)
    partial_frame = frame[["kind", "Ti", "patient", "Nb", "Y"]].assign(Y=-1.5)
    test = read_like(write_file(partial_frame), training.schema, [2])
    assert test.available_columns.tolist() == [0, 2]
    np.testing.assert_array_equal(test.X[:, [0, 2]], training.X[:, [0, 2]])
    assert (test.y.tolist(), test.subjects.tolist()) == (training.y.tolist(), training.subjects.tolist())
    with pytest.raises(InputError, match="lacks the column 'Zr'"):
        read_like(write_file(partial_frame), training.schema, [1])


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y %H:%M",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y%m%d",
        "%d%b%Y",
        "%m/%d/%y",
    ],
)
def test_rows_are_ranked_by_dates(write_file, date_format):
    ranks = np.random.default_rng(0).permutation(40)
    dates = pd.date_range("2019-11-03", periods=40, freq="17D")[ranks]
    path = write_file(make_rock_data(drawn=dates.strftime(date_format)))
    table = read_table(path, "kind", order_by="drawn")
    assert (table.order.tolist(), table.candidate_order) == (ranks.tolist(), None)
    assert table.names == ("Nb", "Zr", "Ti", "Y")
    table = read_table(path, "kind")
    assert (table.order, table.candidate_order.tolist()) == (None, ranks.tolist())


def test_tied_order_values_keep_file_order(write_file):
    table = read_table(write_file(make_rock_data(step=[10, 9] * 20)), "Y", order_by="step")
    assert np.argsort(table.order).tolist() == [*range(1, 40, 2), *range(0, 40, 2)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024"], "ambiguous"),
        (["2024-01-02", "later"], "'later' in row 3"),
        (["1", ""], "no value"),
    ],
)
def test_invalid_order_column_raises(write_file, cells, message):
    with pytest.raises(InputError, match=message):
        read_table(write_file(make_rock_data(drawn=cells * 20)), "Y", order_by="drawn")


def test_baseline_is_read_and_excluded(write_file):
    frame = make_rock_data()
    table = read_table(path := write_file(frame), "kind", baseline="zr")
    assert (table.names, table.schema.baseline) == (("Nb", "Ti", "Y"), "Zr")
    np.testing.assert_allclose(table.baseline, frame["Zr"])
    np.testing.assert_allclose(read_like(path, table.schema).baseline, frame["Zr"])
    with pytest.raises(InputError, match="'arc' in row 2, column 'kind' is not a number"):
        read_table(path, "Y", baseline="kind")


@pytest.mark.parametrize(
    "text",
    [
        "feature,cost|a,2.5|b c,0",
        "a,2.5|b c,0",
        "Cost,note,Feature|2.5,u,a|0,v,b c|2.5,,Total",
        "Test;Price (EUR)|a;2,5|b c;0",
        "a\t2.5|b c\t0||",
    ],
)
def test_read_costs(write_lines, text):
    assert read_costs(write_lines(text)) == {"a": 2.5, "b c": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1|b,-2", "'b' in row 2 has a negative cost"),
        ("a,1|b,2|a,1", "'a' in row 3 is listed twice"),
        ("a,|b,2|c,3", "first feature has no cost"),
        ("a,NA|b,2", "first feature has no cost"),
        ("a,1|b,free", "'free' in row 2"),
        ("a,1,2|b,2,3", "found 3"),
        ("feature,cost", "no rows"),
    ],
)
def test_invalid_costs_raise(write_lines, text, message):
    with pytest.raises(InputError, match=message):
        read_costs(write_lines(text))
