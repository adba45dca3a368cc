"""Workbooks, Parquet, SPSS, Stata, MATLAB and NumPy."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from reader_data import GENES, X, Y, assert_expected_table
from scipy.io import savemat

from svmselect import InputError, read_table
from svmselect.io.table import read_like


@pytest.mark.parametrize("name", ["t.sav", "t.dta"])
def test_spss_and_stata(tmp_path, name):
    frame = pd.DataFrame(X, columns=GENES).assign(group=[1, 2] * 4, pain=[1, 3, 5, 2, 2, 4, 3, 1])
    value_labels = {"group": {1: "tumor", 2: "normal"}, "pain": {1: "none", 5: "worst"}}
    write = pyreadstat.write_sav if name == "t.sav" else pyreadstat.write_dta
    write(frame, str(tmp_path / name), variable_value_labels=value_labels)
    assert_expected_table(read_table(tmp_path / name, "group", ignore=["pain"]))
    assert read_table(tmp_path / name, "group").X[:, 3].tolist() == frame["pain"].tolist()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / name, "group")


def test_values_that_spss_declares_missing(tmp_path):
    frame = pd.DataFrame({"a": [1.5, 99, 2.5, 3.5], "y": list("uuvv")})
    pyreadstat.write_sav(frame, str(tmp_path / "t.sav"), missing_ranges={"a": [99]})
    assert read_table(tmp_path / "t.sav", missing="drop-rows").rows.tolist() == [1, 3, 4]


def test_unrelated_matlab_variables_are_skipped(tmp_path):
    cells = np.array([np.eye(2), "text", np.arange(3.0)], object)
    unrelated_variables = {
        "note": "by me",
        "cells": cells,
        "trace": np.zeros(2_100_000, np.int8),
        "about": {"X": 1, "n": 8},
    }
    file = io.BytesIO()
    savemat(file, {"X": X, "y": np.array(Y, object), "names": np.array(GENES, object), **unrelated_variables})
    # An opaque object, as MATLAB saves a table or a string: flags of class 17, three names and a matrix.
    names = b"".join(
        np.array([1, len(name)], "<u2").tobytes() + name.ljust(4, b"\0") for name in (b"T", b"MCOS", b"tab")
    )
    inner = io.BytesIO()
    savemat(inner, {"a": np.uint32([1])})
    opaque = np.array([6, 8, 17, 0], "<u4").tobytes() + names + inner.getvalue()[128:]
    (tmp_path / "t.mat").write_bytes(file.getvalue() + np.array([14, len(opaque)], "<u4").tobytes() + opaque)
    assert_expected_table(read_table(tmp_path / "t.mat"))


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
@pytest.mark.parametrize("options", [{}, {"groups": "patient"}, {"groups": "5", "ignore": ["tags"]}])
def test_long_identifiers_and_lists(tmp_path, name, options):
    frame = pd.DataFrame(X, columns=GENES).assign(
        y=Y, patient=10**18 + np.arange(8) // 2, tags=[["u", "v"]] * 8
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    table = read_table(tmp_path / name, **options)
    assert_expected_table(table)
    assert table.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_named_arrays_and_structs(tmp_path):
    X = np.arange(12.0).reshape(4, 3) ** 2 / 4
    Y = np.array([0, 0, 1, 1])
    np.savez(tmp_path / "t.npz", data=X, target=Y, target_names=list("uvw"), feature_names=list("abc"))
    assert read_table(tmp_path / "t.npz").names == ("a", "b", "c")
    savemat(path := tmp_path / "t.mat", {"train": {"X": X, "y": Y}, "test": {"X": -X, "y": Y}})
    with pytest.raises(InputError, match="Choose a struct"):
        read_table(path)
    schema = (train := read_table(path, sheet="train")).schema
    assert np.array_equal(train.X, X)
    savemat(path, {"X": X[:1]})
    assert np.array_equal(read_like(path, schema).X, X[:1])
    savemat(path, {"M": np.c_[X, Y]})
    assert np.array_equal(read_table(path, "last").y, Y)


def test_workbook_error_cell_is_not_missing(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("a", "y"), (1.5, 0), ("#DIV/0!", 0), (7.5, 1), (8.5, 1)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="'#DIV/0!' in row 3"):
        read_table(tmp_path / "t.xlsx", missing="impute")


def test_arrays_of_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "t.npz", X=np.eye(2), y=np.array([{}, {}]))
    with pytest.raises(InputError, match="could run code"):
        read_table(tmp_path / "t.npz")


@pytest.mark.parametrize("column", [1, 3])
def test_merged_cells_apply_to_all_their_rows(tmp_path, column):
    workbook = openpyxl.Workbook()
    names = ["a", "label"]
    names.insert(column - 1, "donor")
    workbook.active.append(names)
    for row in range(8):
        cells = [X[row, 0], Y[row]]
        cells.insert(column - 1, f"D{row // 2}")
        workbook.active.append(cells)
    for line in range(2, 10, 2):
        workbook.active.merge_cells(start_row=line, end_row=line + 1, start_column=column, end_column=column)
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("name", "date_format"),
    [("t.sav", "MOYR8"), ("t.sav", "QYR8"), ("t.dta", "%tm"), ("t.dta", "%tq"), ("t.dta", "%td")],
)
def test_declared_dates_are_excluded(tmp_path, name, date_format):
    frame = pd.DataFrame(X, columns=GENES).assign(drawn=[640.0, 702, 645, 700] * 2, label=Y)
    write = pyreadstat.write_sav if name == "t.sav" else pyreadstat.write_dta
    write(frame, str(tmp_path / name), variable_format={"drawn": date_format})
    table = read_table(tmp_path / name)
    assert_expected_table(table)
    assert "'drawn': dates" in " ".join(table.notes)


def test_spss_scale_with_value_labels_is_numeric(tmp_path):
    frame = pd.DataFrame({"pain": [1, 3, 4, 2, 2, 4, 3, 1], "group": [1, 2] * 4})
    labels = {
        "pain": dict(enumerate(["none", "mild", "marked", "worst"], 1)),
        "group": {1: "tumor", 2: "normal"},
    }
    measures = dict.fromkeys(frame, "scale")
    pyreadstat.write_sav(
        frame, str(tmp_path / "t.sav"), variable_value_labels=labels, variable_measure=measures
    )
    table = read_table(tmp_path / "t.sav", "group")
    assert (table.X.ravel().tolist(), table.y.tolist()) == (frame["pain"].tolist(), Y)
