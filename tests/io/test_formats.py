"""Every format and spelling of a table gives the same values."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from svmselect import InputError, read_table
from svmselect.io import source


@st.composite
def draw_frame(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    row_count = draw(st.integers(12, 30))
    column_count = draw(st.integers(2, 5))
    values = (rng.normal(size=(row_count, column_count)) * 10.0 ** rng.integers(-1, 5, column_count)).round(4)
    frame = pd.DataFrame(values, columns=["größe", "µ mol", "a,b", "x;y", "plain"][:column_count])
    classes = draw(st.sampled_from([["None", "mild"], [1, 2], [True, False], ["a b", "é"]]))
    frame.insert(
        draw(st.sampled_from([0, column_count])), "Group", rng.permutation(np.resize(classes, row_count))
    )
    return frame


def assert_reads_as(path, frame, target="group", **options):
    table = read_table(path, target, **options)
    features = frame.drop(columns="Group")
    assert table.names == tuple(features.columns)
    np.testing.assert_allclose(table.to_dense(), features, rtol=1e-13)
    assert list(map(str, table.y)) == list(map(str, frame["Group"]))


@settings(max_examples=400)
@given(
    frame=draw_frame(),
    delimiters=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", "|.", ",,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    preamble=st.sampled_from(
        ["", "\n\n", "Study\n\n", "sep={0}\n", "Study{1}\n{1}\n", "Exported{0}2024-01-02\nBy{0}me\n\n"]
    ),
    index=st.sampled_from([None, "pandas", "R"]),
    quoting=st.sampled_from([0, 1]),
    padding=st.sampled_from(["", "blank rows", "empty rows", "empty columns", "spaces"]),
)
def test_delimited_text_variants(
    tmp_path_factory, frame, delimiters, encoding, line_ending, preamble, index, quoting, padding
):
    separator = delimiters[0]
    if separator == " ":
        preamble = preamble if "{" not in preamble else ""
        padding = padding if padding == "blank rows" else ""
        quoting = 1
    index_label = False if index == "R" else None
    lines = frame.to_csv(
        sep=separator, decimal=delimiters[1], index=bool(index), index_label=index_label, quoting=quoting
    ).splitlines()
    empty_row = separator * (frame.shape[1] - 1)
    if padding in ("blank rows", "empty rows"):
        lines[5:5] = lines[len(lines) :] = ["" if padding == "blank rows" else empty_row] * 2
    elif padding == "empty columns" and index != "R":
        lines = [separator + line + 2 * separator for line in lines]
    elif padding == "spaces" and '"' not in "".join(lines):
        lines = [f" {line.replace(separator, f' {separator} ')} " for line in lines]
    path = tmp_path_factory.mktemp("text") / "table.CSV"
    path.write_bytes(
        (preamble.format(separator, empty_row) + "\n".join(lines)).replace("\n", line_ending).encode(encoding)
    )
    assert_reads_as(path, frame)


def write_in_format(frame, path):
    X, y = frame.drop(columns="Group"), frame["Group"]
    text = frame.to_csv(index=False).encode()
    match path.name.lower():
        case "t.xlsx":
            with pd.ExcelWriter(path, engine="openpyxl") as workbook:
                pd.DataFrame({"About": ["The data is on the next sheet."]}).to_excel(
                    workbook, sheet_name="Notes"
                )
                frame.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
        case "t.parquet":
            frame.to_parquet(path)
        case "t.npz":
            np.savez(path, X=X.to_numpy(), Group=y.to_numpy(str), names=X.columns.to_numpy(str))
        case "t.mat":
            savemat(
                path,
                {
                    "X": sparse.csc_array(X.to_numpy().T),
                    "Group": y.to_numpy(str),
                    "names": X.columns.to_numpy(object),
                },
            )
        case "t.arff":
            declarations = "".join(
                f"@ATTRIBUTE '{name}' {'string' if name == 'Group' else 'real'}\n" for name in frame
            )
            path.write_text(
                f"% é\n@relation t\n{declarations}@data\n{frame.to_csv(index=False, header=False)}", "utf-8"
            )
        case "transposed.csv":
            frame.rename(index=lambda row: f"s{row}").T.to_csv(path)
        case "t.zip":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("t.csv", text)
        case _:
            path.write_bytes({".gz": gzip, ".bz2": bz2, ".xz": lzma}[path.suffix].compress(text))


FILE_NAMES = [
    "T.XLSX",
    "t.parquet",
    "t.npz",
    "t.mat",
    "t.arff",
    "transposed.csv",
    "t.zip",
    "t.csv.gz",
    "t.csv.bz2",
    "t.csv.xz",
]


@pytest.mark.parametrize("name", FILE_NAMES)
@settings(max_examples=15)
@given(frame=draw_frame())
def test_formats(tmp_path_factory, name, frame):
    path = tmp_path_factory.mktemp("formats") / name
    write_in_format(frame, path)
    assert_reads_as(path, frame)


@pytest.mark.parametrize("name", [*FILE_NAMES, "t.csv", "t.libsvm"])
@settings(max_examples=40)
@given(frame=draw_frame(), position=st.floats(0, 1), patch=st.one_of(st.none(), st.binary(max_size=4)))
def test_corrupt_files_are_read_or_raise_input_error(tmp_path_factory, name, frame, position, patch):
    path = tmp_path_factory.mktemp("damaged") / name
    if name == "t.libsvm":
        dump_svmlight_file(frame.drop(columns="Group"), np.arange(len(frame)) % 2, str(path))
    else:
        frame.to_csv(path) if name == "t.csv" else write_in_format(frame, path)
    data = path.read_bytes()
    offset = int(position * len(data))
    path.write_bytes(data[:offset] if patch is None else data[:offset] + patch + data[offset + 2 :])
    try:
        table = read_table(path, "Group")
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert table.X.shape == (len(table.y), len(table.names))
        assert np.isfinite(table.to_dense()).all()


@settings(max_examples=20)
@given(frame=draw_frame(), transposed=st.booleans())
def test_separate_labels_are_matched_by_name(tmp_path_factory, frame, transposed):
    directory = tmp_path_factory.mktemp("labels")
    named = frame.rename(index="s{}".format)
    features = named.drop(columns="Group")
    (features.T if transposed else features).to_csv(directory / "x.tsv", sep="\t")
    named["Group"].iloc[::-1].to_csv(directory / "y.csv", index_label="sample")
    assert_reads_as(directory / "x.tsv", frame, None, labels=directory / "y.csv")


@settings(max_examples=20)
@given(frame=draw_frame())
def test_no_header_from_standard_input(frame):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "sys.stdin", io.TextIOWrapper(io.BytesIO(frame.to_csv(index=False, header=False).encode()))
        )
        table = read_table("-")
    np.testing.assert_allclose(table.X, frame.drop(columns="Group"), rtol=1e-13)
    assert list(map(str, table.y)) == list(map(str, frame["Group"]))


@pytest.mark.parametrize("name", ["t.rds", "t.RData", "t.rda"])
def test_r_files_raise_with_export_instructions(write_file, name):
    with pytest.raises(InputError, match=r"write\.csv"):
        read_table(write_file("X\n", name))


def test_limits_are_enforced(write_file, tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="the limit is"):
        read_table(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="rows; the limit is 1,000,000"):
        read_table(write_file("x,label\n" + "1,a\n" * 1_000_001))
    monkeypatch.setattr(source, "MAX_BYTES", 2**20)
    (tmp_path / "large.csv.gz").write_bytes(gzip.compress(b"0" * 2**22))
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_table(tmp_path / "large.csv.gz")


def test_reading_text_imports_no_other_reader(write_file):
    code = "import sys, svmselect; svmselect.read_table(sys.argv[1]); print(*sys.modules)"
    path = write_file("a,y\n1.5,u\n2.5,v\n")
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    assert "svmselect.io.delimited" in modules
    assert not {"svmselect.io.binary_formats", "sklearn", "scipy.io"}.intersection(modules)
