"""Missing values, logarithms and ratios."""

import numpy as np
import pandas as pd
import pytest
from reader_data import make_rock_data, round_trip_schema
from scipy import sparse
from scipy.io import savemat

from svmselect import InputError, read_table
from svmselect.io.table import read_like


def test_logarithms_and_ratios_are_recomputed(write_file):
    frame = make_rock_data(site=np.resize(list("uvw"), 40), wet=np.arange(40) // 3 % 2).drop(columns="Y")
    table = read_table(write_file(frame), "kind", log=True, ratios=True)
    schema = round_trip_schema(table.schema)
    assert schema == table.schema
    assert table.names[3:] == ("site=u", "site=v", "site=w", "wet", "Nb/Zr", "Nb/Ti", "Zr/Ti")
    assert schema.is_logged == (True,) * 3 + (False,) * 4 + (True,) * 3
    np.testing.assert_allclose(
        table.frame()[["ln(Zr)", "ln(Nb/Ti)"]], np.log(np.c_[frame.Zr, frame.Nb / frame.Ti])
    )
    model_columns = [4, 8]
    assert schema.get_input_names(model_columns) == ["Nb", "Ti", "site"]
    new_rows = frame[["site", "Ti", "Nb"]]
    indicators = pd.get_dummies(frame, columns=["site"], prefix_sep="=")[list(table.names[:7])]
    for X in (
        read_like(write_file(new_rows, "new.csv"), schema, model_columns).X,
        schema.encode_features(new_rows, model_columns),
        schema.encode_features(indicators[["Nb", "Ti", "site=v"]], model_columns),
        schema.encode_features(indicators.to_numpy(float), model_columns),
    ):
        np.testing.assert_allclose(X[:, model_columns], table.X[:, model_columns])
    with pytest.raises(InputError, match="lacks the columns 'Ti'"):
        schema.encode_features(new_rows.drop(columns="Ti"), model_columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": True}, "0 in row 5, column 'Ti' has no logarithm"),
        ({"ratios": True}, "0 in row 5, column 'Ti' cannot be the denominator"),
    ],
)
def test_value_that_cannot_be_transformed_is_located(write_file, options, message):
    schema = read_table(write_file(make_rock_data()), "kind", **options).schema
    frame = make_rock_data()
    frame.loc[3, "Ti"] = 0
    with pytest.raises(InputError, match=message):
        read_table(write_file(frame), "kind", **options)
    with pytest.raises(InputError, match=message):
        read_like(write_file(frame), schema)
    assert read_like(write_file(frame), schema, [0]).X.shape[0] == 40
    assert read_table(write_file(frame), "kind", log_columns=["nb", "Y"]).schema.logged == ("Nb", "Y")


def test_too_many_ratios(write_file):
    frame = pd.DataFrame(np.random.default_rng(0).random((6, 201))).add_prefix("m").assign(y=[0, 1] * 3)
    with pytest.raises(InputError, match="at most 200 measurements"):
        read_table(write_file(frame), ratios=True)


def test_skewed_columns_get_a_hint(write_file):
    def get_hints(frame, **options):
        return [note for note in read_table(write_file(frame), "kind", **options).notes if "skewed" in note]

    skewed = make_rock_data().assign(Nb=make_rock_data().Nb ** 2, Zr=make_rock_data().Zr ** 2)
    assert "--log may" in get_hints(skewed)[0]
    assert "--log-columns Nb,Zr" in get_hints(skewed.assign(Y=skewed.Y - 1))[0]
    assert not get_hints(skewed, log=True)
    assert not get_hints(
        make_rock_data().drop(columns="kind").map(np.log).add(9).assign(kind=make_rock_data().kind)
    )


@pytest.mark.parametrize(
    "name", ["t.csv", "t.xlsx", "t.parquet", "t.arff", "t.mat", "t.npz", "t.dta", "t.svm"]
)
def test_number_can_mark_missing_values(tmp_path, name):
    frame = make_rock_data(kind=np.arange(40) % 2).drop(columns="Y")
    frame.loc[3, "Zr"] = -999
    X = frame.drop(columns="kind").to_numpy()
    header = "@relation t\n" + "".join(f"@attribute {column} real\n" for column in frame) + "@data\n"
    path = tmp_path / name
    {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".xlsx": lambda: frame.to_excel(path, index=False),
        ".parquet": lambda: frame.to_parquet(path),
        ".dta": lambda: frame.to_stata(path, write_index=False),
        ".arff": lambda: path.write_text(header + frame.to_csv(index=False, header=False)),
        ".mat": lambda: savemat(path, {"X": sparse.csc_array(X), "kind": frame["kind"].to_numpy()}),
        ".npz": lambda: np.savez(path, X=X.astype(np.float32), kind=frame["kind"]),
        ".svm": lambda: path.write_text("".join(f"{k:.0f} 1:{a} 2:{b}\n" for a, b, _, k in frame.to_numpy())),
    }[path.suffix]()
    table = read_table(path, "kind", na=["-999"], missing="drop-rows")
    assert table.rows.tolist() == [1, 2, 3, *range(5, 41)]
    assert table.to_dense().min() > 0


def test_schema_stores_parse_options(write_file):
    text = "id;a;b;y\np1;1.234;-999;u\np2;980;2;u\np3;2.500;3;v\np4;12;4;v\n"
    schema = round_trip_schema(
        read_table(write_file(text), na=["-999"], decimal=",", missing="impute").schema
    )
    new = read_like(write_file("b;a;id\n-999;1.500;q7\n", "new.csv"), schema)
    np.testing.assert_array_equal(new.X, [[1500, np.nan]])
    assert (new.schema.identifier, new.identifiers.tolist()) == ("id", ["q7"])
    np.testing.assert_array_equal(
        read_like(write_file("a,b\n1.500,-999.0\n", "new.csv"), schema).X, [[1.5, np.nan]]
    )
    np.testing.assert_array_equal(
        schema.encode_features(pd.DataFrame({"a": [1], "b": [-999]})), [[1, np.nan]]
    )


def test_missing_value_strategies(write_file):
    frame = make_rock_data()
    frame.loc[[3, 4], "Zr"] = np.nan
    path = write_file(frame)
    with pytest.raises(
        InputError, match=r"2 values are missing.*row 5, column 'Zr'.*drop-rows, drop-columns or impute"
    ):
        read_table(path, "kind")
    shapes = [
        read_table(path, "kind", missing=strategy).X.shape
        for strategy in ("drop-rows", "drop-columns", "impute")
    ]
    assert shapes == [(38, 4), (40, 3), (40, 4)]


def test_log_and_log_columns_conflict(write_file):
    with pytest.raises(InputError, match="Pass only one"):
        read_table(write_file(make_rock_data()), "kind", log=True, log_columns=["Nb"])
