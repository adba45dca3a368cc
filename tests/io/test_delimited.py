"""Delimited text is read correctly, or rejected with the location of the problem."""

import numpy as np
import pandas as pd
import pytest

from svmselect import InputError, read_table
from svmselect.io.table import read_like

ARFF = "@relation t|@attribute a real|@attribute class {ctl,pat}|@data|"
ROWS = "".join(f"{i}.5,{i * i}.25,{'ab'[i % 2]}\n" for i in range(8))


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("x,y,label\n" + ROWS + "1.5,a\n", "Row 10 has 2 cells", {"skip": [10]}),
        ("x,y,label\n" + ROWS + "1,5,2.5,a\n", "Row 10 has 4 cells", {"skip": [10]}),
        ("x,y,label\n" + ROWS * 20 + "1,5,2.5,a\n", "Row 162 has 4 cells", {"skip": [162]}),
        ("x,y,label\nmg,kg,-\n" + ROWS, "--skip 2", {"skip": [2]}),
        ("x,y,label\nmg,kg,\n" + ROWS, "--skip 2", {"skip": [2]}),
        ("x,y,label\n" + ROWS + "1.5,2.5,A\n", "both 'a' and 'A'.*--fold-case", {"fold_case": True}),
        ("x,y,label\n" + ROWS + "1.5,2.5,NA\n", "no label in 1 row; the first is row 10", {"na": []}),
        ("x;label\n1,234;a\n2,500;b\n12;a\n", "could be 1234 or 1.234.*--decimal", {"decimal": ","}),
        ('x,y,label\n"1,234",0.5,a\n987,0.7,b\n', "could be 1234 or 1.234", {"decimal": "."}),
        ("x,y,label\n", "no rows", None),
        ("", "no table", None),
        ("1 1:2 5000000000:1\n-1 1:3\n", "Line 1 has the index 5000000000", None),
        ("1 1:2\n-1 1:3 2000000000:1\n", "Line 2 has the index 2000000000", None),
        ("1 1:2\n-1 1:?\n", r"Line 2 has '1:\?'", None),
    ],
)
def test_error_names_location_and_working_option(write_file, text, message, remedy):
    with pytest.raises(InputError, match=message):
        read_table(write_file(text), "label")
    if remedy:
        assert len(set(read_table(write_file(text), "label", **remedy).y)) >= 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,<0.01,ctl|2.5,3,ctl|2.1,4,ctl|7.5,5,pat|8.5,6,pat", "'<0.01' in row 1"),
        ("1.5,n.d.,ctl|2.5,3,ctl|2.1,4,ctl|7.5,5,pat|8.5,6,pat", "'n.d.' in row 1"),
        ('note,a,y|n1,1.5,ctl|",2.5,ctl|",2.1,ctl|n4,7.5,pat|n5,8.5,pat', "quotation mark in row 3"),
        ("a;b;y|1;5.640;ctl|4;980;ctl|2;7.120;pat|9;1.300;pat", "could separate thousands"),
        ("a,y|0,u|1,u|x,u|0,u|n.d.,v|1,v|#REF!,v|1,v", "'x' in row 4"),
        (f"{ARFF}1,ctl|2,ctl|3,pat|4,pta", "'pta' in row 8"),
        (f"{ARFF}{{0 1}}|{{0 2}}|{{0 3, 1 pat}}|{{0 3", "Line 8"),
    ],
)
def test_ambiguous_text_raises(write_lines, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write_lines(text), "last")


@pytest.mark.parametrize(
    "text",
    [
        "a,class,|1,1.5,0,|2,2.5,0,|3,7.5,1,|4,8.5,1,",
        "# a class|1.5 0|2.5 0|7.5 1|8.5 1",
        "# a,class|1.5,0|2.5,0|7.5,1|8.5,1",
        "number,a,class|9,1.5,0|7,2.5,0|4,7.5,1|3,8.5,1",
        ARFF.replace("ctl,pat", "0,1") + "1.5,0 % a note|2.5,0|7.5\t1|8.5,1",
    ],
)
def test_unusual_headers(write_lines, text):
    table = read_table(write_lines(text), "class")
    assert (table.names, table.X.ravel().tolist(), table.y.tolist()) == (
        ("a",),
        [1.5, 2.5, 7.5, 8.5],
        [0, 0, 1, 1],
    )


def test_numeric_header(write_file):
    assert read_table(write_file("400,410,kind\n" + ROWS), "kind").names == ("400", "410")


@pytest.mark.parametrize(
    "text",
    ['x,label\n"1,234.5",a\n"2,000",b\n', "x;label\n1.234,5;a\n2.000;b\n", "x;label\n1 234,5;a\n2 000;b\n"],
)
def test_unambiguous_thousands_separators(write_file, text):
    assert read_table(write_file(text), "label").X[:, 0].tolist() == [1234.5, 2000]


def test_invalid_cell_in_long_table_is_located(tmp_path):
    rows = [f"{'1,5;' * 63}{'ab'[row % 2]}" for row in range(20_000)]
    rows[-1] = rows[-1].replace("1,5", "<0,1", 1)
    header = ";".join([*(f"m{i}" for i in range(63)), "label"])
    (tmp_path / "long.csv").write_text("\n".join([header, *rows]))
    with pytest.raises(InputError, match="'<0,1' in row 20001, column 'm0'"):
        read_table(tmp_path / "long.csv")
    assert (read_table(tmp_path / "long.csv", na=["<0,1"], missing="drop-rows").X == 1.5).all()


@pytest.mark.parametrize("index", [False, True])
def test_default_pandas_header(write_file, index):
    X = np.arange(12.0).reshape(4, 3) ** 2 / 4
    text = pd.DataFrame(np.c_[X, [0, 0, 1, 1]]).to_csv(index=index)
    assert np.array_equal(read_table(write_file(text), "last").X, X)


@pytest.mark.parametrize("cell", ["<0.01", "#DIV/0!", "1,5", "None", "12%"])
def test_invalid_cell_is_located(write_file, cell):
    with pytest.raises(InputError, match=f"'{cell}' in row 10, column 'z' is not a number"):
        read_table(write_file(f'x,z,label\n{ROWS}1.5,"{cell}",a\n'))


@pytest.mark.parametrize("row", [0, 5])
def test_cell_longer_than_default_csv_limit(write_file, row):
    peptides = ["1;2"] * 8
    peptides[row] = ";".join(map(str, range(40_000)))
    frame = pd.DataFrame({"a": np.arange(8) ** 2 / 7, "peptides": peptides, "label": list("uv") * 4})
    table = read_table(write_file(frame.to_csv(sep="\t", index=False)), ignore=["peptides"])
    np.testing.assert_allclose(table.X[:, 0], frame["a"])


def test_unstated_detection_limit_is_column_minimum(write_file):
    path = write_file(f"x,z,label\n{ROWS}<LOD,BLQ,a\n")
    with pytest.raises(InputError, match="--below-limit half"):
        read_table(path)
    assert read_table(path, below_limit="half").X[-1].tolist() == [0.25, 0.125]


@pytest.mark.parametrize(("rule", "expected"), [("half", 0.025), ("limit", 0.05)])
@pytest.mark.parametrize(("separator", "decimal"), [",.", ";,"])
def test_detection_limits(write_file, rule, expected, separator, decimal):
    text = f"x,z,label\n{ROWS}<0.05,>90,a\n".replace(",", separator).replace(".", decimal)
    with pytest.raises(InputError, match="--below-limit half") as error:
        read_table(write_file(text))
    assert "--na" not in str(error.value)
    table = read_table(write_file(text), below_limit=rule)
    assert table.X[-1].tolist() == [expected, 90]
    assert read_like(write_file("x,z\n< 0.05,1.5\n"), table.schema).X.tolist() == [[expected, 1.5]]
