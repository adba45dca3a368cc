"""ARFF, LIBSVM and the files of the NIPS 2003 challenge."""

import gzip

import numpy as np
import pytest

from svmselect import InputError, read_table
from svmselect.io.table import read_like

X = np.random.default_rng(0).normal(8, 2, (8, 3)).round(2)


@pytest.mark.parametrize(
    "row",
    ["{} {} '{}'", "{}, {}, '{}' % it's 5%, or so", '{} ,{},\t"{}"', "{{0 {}, 1 {}, 2 '{}'}} % {{sparse}}"],
)
def test_arff_syntax_variants(write_file, row):
    header = "% c\n" * 9000 + "@relation t\n@attribute '3\\'UTR' real\n@attribute b real\n"
    labels = ["NA", "5% a, b"] * 4
    rows = "\n".join(row.format(a, b, label) for (a, b, _), label in zip(X, labels, strict=True))
    table = read_table(
        write_file(f"{header}@attribute class {{NA, '5% a, b'}} % two}}\n@data\n{rows}", "t.txt")
    )
    assert (table.names, table.y.tolist(), table.X.tolist()) == (("3'UTR", "b"), labels, X[:, :2].tolist())


def test_libsvm_with_comments_queries_or_several_labels(write_file):
    rows = "".join(f"{row % 2} qid:{row // 2} 1:{value}\n" for row, value in enumerate(X[:, 0]))
    table = read_table(write_file("# a, b\n" * 4000 + rows))
    assert (table.to_dense().tolist(), table.groups.tolist()) == (X[:, :1].tolist(), [0, 0, 1, 1, 2, 2, 3, 3])
    for text in ("1,2 1:0.5\n1 1:2\n", "1 1:0.5\n" * 5 + "1,2 1:2\n"):
        with pytest.raises(InputError, match="several labels, '1,2'"):
            read_table(write_file(text))


def test_libsvm_test_file_keeps_training_columns(write_file):
    schema = read_table(write_file("1 0:5 2:1\n-1 0:4\n", "train")).schema
    assert read_like(write_file("1 2:7\n", "test"), schema).to_dense().tolist() == [[0, 0, 7]]
    assert read_like(write_file("1 0:3\n", "test"), schema).to_dense().tolist() == [[3, 0, 0]]


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("non-sparse", "0 1 0 0 \n1 0 1 0 \n"),
        ("sparse-integer", "2:1 \n1:1 3:1 \n"),
        ("sparse-binary", "2 \n1 3 \n"),
    ],
)
def test_nips_files(tmp_path, kind, lines):
    (tmp_path / "toy.param").write_text(f"Data type: {kind}\nNumber of features: 4\n")
    (tmp_path / "toy_train.labels").write_text("1\n-1\n")
    (tmp_path / "toy_train.data.gz").write_bytes(gzip.compress(lines.encode()))
    table = read_table(tmp_path / "toy_train.data.gz")
    assert (table.to_dense().tolist(), table.y.tolist()) == ([[0, 1, 0, 0], [1, 0, 1, 0]], [1, -1])


@pytest.mark.parametrize(("pattern", "template"), [("yyyyMMdd", "20200{}01"), ("yyyy", "200{}")])
def test_arff_date_is_excluded(write_file, pattern, template):
    header = (
        f'@relation t\n@attribute a real\n@attribute drawn date "{pattern}"\n@attribute c {{0,1}}\n@data\n'
    )
    rows = "".join(f"{X[row, 0]},{template.format(3 - row % 3)},{row % 2}\n" for row in range(8))
    table = read_table(write_file(header + rows, "t.arff"))
    assert table.names == ("a",)
    assert "'drawn': dates" in " ".join(table.notes)
    assert np.argsort(table.candidate_order).tolist() == [2, 5, 1, 4, 7, 0, 3, 6]
